"""Answers four questions about the weights that a run left. They are faulty exactly if a fault gives a "no"."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Scale
from reportgen.findings.check import Check, Ending, Finding, Question
from reportgen.findings.checks import all_checks
from reportgen.findings.signals.chance import is_near_its_worst, shows_skill
from reportgen.findings.signals.course import Course, course_of, progress_of
from reportgen.findings.signals.curves import negligible_rise
from reportgen.findings.signals.shortfall import Shortfall, shortfall_of
from reportgen.wording import count, listing, sentences, uncapitalised

Overall = Literal["sound", "faulty", "unclear"]

_CLEARLY_WORSE = 0.1
_EARLY_IN_THE_RUN = 0.05  # A headline that was evaluated by then has seen the learning, if there was any.


class Answer(NamedTuple):
    answer: Literal["yes", "no", "unclear"]
    evidence: str


@dataclass(frozen=True)
class Assessment:
    overall: Overall
    answers: Mapping[Question, Answer]
    harm: Finding | None
    """The gravest fault that speaks against the weights."""
    doubt: str
    """Why a log that shows learning still does not vouch for the weights, or an empty text."""


def assess(facts: Facts, findings: Sequence[Finding], endings: Mapping[Check, Ending], gain: float) -> Assessment:
    """Return the assessment. `findings` has the gravest first, and `gain` is the setting of `no-progress`."""
    faults = [finding for finding in findings if finding.is_fault]
    harmful = [fault for fault in faults if touches_the_weights(fault, facts) and fault.spoils != "perhaps-later"]
    escaped = _error_presumably_escaped(facts, faults)
    learned = _learned(facts, harmful, gain)
    answers: dict[Question, Answer] = {
        "ended": _ended(facts, findings),
        "learned": learned,
        "stable": _stable(facts, faults, harmful, escaped, endings),
        "kept": _kept(facts, harmful, escaped, learned, shortfall_of(facts)),
    }
    doubt = _doubt(facts, faults, escaped) if learned.answer == "yes" else ""
    overall: Overall = "sound" if learned.answer == "yes" and not doubt else "unclear"
    if harmful or (facts.run.crash and not facts.run.crash.is_interruption):
        overall = "faulty"
    return Assessment(overall, answers, next(iter(harmful), None), doubt)


def touches_the_weights(fault: Finding, facts: Facts) -> bool:
    """Return whether a fault is a reason to distrust the weights that the run left."""
    step = facts.result.weights.step
    if fault.spoils in ("nothing", "all") or step is None or fault.step is None:
        return fault.spoils != "nothing"
    return step >= fault.step


def _doubt(facts: Facts, faults: Sequence[Finding], escaped: Finding | None) -> str:
    main, damage = facts.result.main, facts.run.damage
    if escaped:
        return f"{escaped.title}, and no file confirms that the weights from before that were kept"
    if possible := next((fault for fault in faults if touches_the_weights(fault, facts)), None):
        return f"{possible.title}, and no evaluation shows whether that harmed the weights"
    if facts.result.weights.defect:  # An unfinished run gets no finding about its files.
        return "The weights beside the log are not the ones that were scored"
    if damage and (damage.reached or 0) < (facts.result.weights.step or 0):
        return "The part of the log that leads to these weights is missing"
    if main is None or not math.isfinite(main.value):
        return "It learned, but these weights have no score"
    if is_near_its_worst(main.metric, main.value, facts):
        return f"It is learning, but {main.metric.phrase} is still near its worst"
    readings = [replace(main.metric, scale=scale) for scale in get_args(Scale) if main.metric.lacks_its_scale]
    if any(is_near_its_worst(reading, main.value, facts) for reading in readings):
        return f"Whether that is good depends on the unit of {main.metric.phrase}, which is unknown"
    return ""


def _error_presumably_escaped(facts: Facts, faults: Sequence[Finding]) -> Finding | None:
    """Return an error that ruined the last weights, if we only assume that earlier ones were kept instead."""
    if not (facts.result.weights.is_assumed and facts.result.weights.is_best):
        return None
    ruinous = (fault for fault in faults if fault.severity == "error" and fault.spoils == "later")
    return next((fault for fault in ruinous if not touches_the_weights(fault, facts)), None)


def _answering(question: Question, faults: Sequence[Finding]) -> Finding | None:
    return next((fault for fault in faults if all_checks()[fault.id].question == question), None)


def _ended(facts: Facts, findings: Sequence[Finding]) -> Answer:
    run, reached = facts.run, facts.run.progress
    if run.crash and not (run.crash.is_interruption and run.has_ended):
        crash = _answering("ended", findings)
        return Answer("no", f"{crash.title}." if crash else f"The log ends in an error at {reached}.")
    if run.status == "finished" and run.max_steps is None:
        return Answer("yes", f"It ended without an error at {reached}.")
    if run.status == "finished":
        return Answer("yes", f"It ran all {count(run.global_step or 0, run.unit)}.")
    if run.status == "early-stopped":
        return Answer("yes", f"It was stopped early, without an error, at {reached}.")
    if run.damage:
        return Answer("unclear", f"The file is cut off after {run.at(run.damage.reached)}; copy it again.")
    if run.status == "unknown":
        return Answer("unclear", f"The log stops at {reached}, and records neither a plan nor an end.")
    return Answer("unclear", f"The log stops at {reached}, and records no end{run.hint('trainer.save_state() would')}.")


def _learned(facts: Facts, harmful: Sequence[Finding], gain: float) -> Answer:
    weights, main, run = facts.result.weights, facts.result.main, facts.run
    if fault := _answering("learned", harmful):
        return Answer("no", f"{fault.title}.")
    failure: Literal["no", "unclear"] = "no" if harmful else "unclear"
    if main and not math.isfinite(main.value):
        return Answer(failure, f"{main.metric.label} is not a number for these weights.")
    if main and harmful and is_near_its_worst(main.metric, main.value, facts):
        return Answer("no", f"{main.metric.label} is {main}, which is near its worst.")
    courses = progress_of(facts, weights.step)
    if weights.is_best:  # They beat all later ones, so what training gained on the way counts for them too.
        courses += [one for one in progress_of(facts) if not one.metric.eval_set]
    headline = [one for one in courses if one.metric in facts.main or not facts.main]
    for one in headline:
        if one.matters(gain):
            return Answer("yes", f"{one}.")
        if one.has_worsened(_CLEARLY_WORSE):
            return Answer(failure, f"{one}.")
    if all(_came_too_late(one, facts) for one in headline):
        for one in courses:
            if one.matters(gain):
                return Answer("yes", f"{one}.")
    if not (courses := courses or progress_of(facts)):
        remedy = "" if harmful else f"; log more often{run.hint('logging_steps')}"
        return Answer("unclear", f"No loss or score has two usable values{remedy}.")
    if harmful and courses[0].is_flat(gain) and not courses[0].metric.eval_set:
        return Answer("no", f"{courses[0]}.")
    remedy = f"; an evaluation before training would tell{run.hint('eval_on_start=True')}"
    return Answer("unclear", f"{courses[0]}, which does not prove learning{'' if facts.support.before else remedy}.")


def _came_too_late(headline: Course, facts: Facts) -> bool:
    """Return whether a headline that did not move may have been learned before it was first evaluated."""
    metric, first = headline.metric, headline.series.point(0)
    is_late = first.step > _EARLY_IN_THE_RUN * (facts.run.global_step or 0)
    if metric.measure:
        return bool(metric.eval_set and first.step and shows_skill(metric, headline.end.value, facts))
    return metric.eval_set is not None and is_late


def _stable(
    facts: Facts,
    faults: Sequence[Finding],
    harmful: Sequence[Finding],
    escaped: Finding | None,
    endings: Mapping[Check, Ending],
) -> Answer:
    if fault := _answering("stable", harmful):
        return Answer("no", f"{fault.title}.")
    if escaped:
        return Answer("unclear", f"{escaped.title}, which presumably came after these weights.")
    if fault := _answering("stable", faults):
        if touches_the_weights(fault, facts):
            return Answer("unclear", f"{fault.title}, and no evaluation shows whether that harmed the weights.")
        if harmful and fault.spoils == "nothing":
            return Answer("unclear", f"{fault.title}.")
        outcome = "is no reason to distrust" if fault.spoils == "nothing" else "came after"
        return Answer("yes", f"{fault.title}, but that {outcome} these weights.")
    own = {check: ending for check, ending in endings.items() if check.question == "stable"}
    if off := [uncapitalised(check.title) for check, ending in own.items() if ending == "switched-off"]:
        return Answer("unclear", f"The config switches off the check for {listing(off)}.")
    loss, kl, run = facts.metrics.loss, facts.metrics.about("kl"), facts.run
    if facts.kind == "reinforcement":
        if kl and endings[all_checks()["kl-jump"]] == "passed":
            return Answer("yes", f"The KL never left its range for long in {count(len(kl.finite), 'row')}.")
        return Answer("unclear", f"The log has too few values of the KL{run.hint('TRL logs it unless beta is 0')}.")
    if loss is None:
        return Answer("unclear", "No training loss was logged; if a series is one, say so in metrics.roles.")
    rows = count(len(loss.finite), "row")
    if endings[all_checks()["divergence"]] != "passed":
        return Answer("unclear", f"Training loss has {rows}, too few to show a spike{run.hint('lower logging_steps')}.")
    course = course_of(loss, facts)
    if course.has_worsened(_CLEARLY_WORSE) or (course.turn and -course.turn.gain > negligible_rise(facts)):
        return Answer("unclear", f"{course}, which may be harder data or the start of a divergence.")
    return Answer("yes", f"Training loss had no large spike or rise in {rows}.")


def _kept(
    facts: Facts, harmful: Sequence[Finding], escaped: Finding | None, learned: Answer, shortfall: Shortfall | None
) -> Answer:
    weights, main, run = facts.result.weights, facts.result.main, facts.run
    fault = _answering("kept", harmful)
    if harmful and shortfall and not weights.defect and (shortfall.is_clear or fault):
        return Answer("no", f"{shortfall.in_words(run)}.")
    if fault:
        return Answer("no", f"{fault.title}.")
    if weights.kind in ("unknown", "unsaved"):
        return Answer("unclear", weights.words.sentence.format(""))
    if not (facts.scores and main):
        return Answer(
            "unclear", f"No evaluation during training compares the checkpoints{run.hint('set eval_strategy')}."
        )
    metric, which = main.metric, f"The weights of {run.at(weights.step)}"
    if harmful and not math.isfinite(main.value) and metric.eval_set and metric.best:
        return Answer("no", f"{which} have no usable {metric.phrase}, but {run.at(metric.best.step)} had one.")
    if harmful or learned.answer == "no":
        return Answer("unclear", "These weights have a fault, and no other checkpoint is known to be clearly better.")
    if escaped:
        return Answer("unclear", f"No file confirms that {run.at(weights.step)} was loaded; training_args.bin would.")
    if not main.is_evaluated or not metric.eval_set:
        return Answer("unclear", f"{which} were not evaluated{run.hint('call trainer.evaluate()')}.")
    if not math.isfinite(main.value) or len(metric.finite) < 2:
        return Answer("unclear", f"{metric.label} has too few values to compare checkpoints; evaluate more often.")
    presumably = "They were presumably kept." if weights.is_assumed else ""
    if shortfall is None and main.better:
        return Answer("unclear", f"{which} are the last that were saved, but later ones scored better.")
    if shortfall is None:
        return Answer("yes", sentences(f"{which} have the best {metric.phrase} of the run.", presumably))
    if shortfall.is_clear or shortfall.is_large:
        return Answer("unclear", f"{shortfall.in_words(run)}; the log cannot tell whether that is noise.")
    size = "within the noise" if shortfall.matters else "a small gap"
    return Answer("yes", sentences(f"{shortfall.in_words(run)}, which is {size}.", presumably))
