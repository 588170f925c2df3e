"""Answers four questions about the weights that a run left. They are faulty exactly if a fault gives a "no".

Did the run end as planned? Did it learn? Was it stable? Were the right weights kept? Each question has a function that
tries its rules in order, and the first rule that applies gives the answer. docs/findings.md describes them for users.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Scale
from reportgen.analysis.result.score import Score
from reportgen.findings.check import Check, Ending, Finding, Question
from reportgen.findings.checks import all_checks
from reportgen.findings.signals.chance import is_near_its_worst, shows_skill
from reportgen.findings.signals.course import Course, course_of, progress_courses
from reportgen.findings.signals.curves import negligible_rise
from reportgen.findings.signals.shortfall import Shortfall, shortfall_of
from reportgen.run import Run
from reportgen.wording import capitalised, count, listing, sentences, uncapitalised

_CLEARLY_WORSE_SHARE = 0.1  # Of the value at the start.
_EARLY_SHARE_OF_RUN = 0.05  # A headline that was evaluated by then has seen the learning, if there was any.
_NEARLY_WHOLE_PLAN = 0.95  # With gradient accumulation, some versions of the Trainer end a few steps short.

Overall = Literal["sound", "faulty", "unclear"]


class Answer(NamedTuple):
    answer: Literal["yes", "no", "unclear"]
    evidence: str
    hint: str = ""
    """How the author can get a clear answer. Only the terminal shows it."""


@dataclass(frozen=True)
class Assessment:
    overall: Overall
    answers: Mapping[Question, Answer]
    harm: Finding | None
    """The most serious fault that speaks against the weights."""
    doubt: str
    """Why a log that shows learning still does not vouch for the weights, or an empty text."""


class _Faults(NamedTuple):
    """The warnings and errors of a run by what they mean for its weights, with the most serious first."""

    all: list[Finding]
    harmful: list[Finding]
    """Those that are known to affect the weights."""
    presumably_avoided: Finding | None
    """An error that ruined the last weights, if we only assume that earlier ones were kept instead."""


def assess(
    facts: Facts,
    findings: Sequence[Finding],
    endings: Mapping[Check, Ending],
    min_gain: float,
) -> Assessment:
    """Return the assessment. `findings` has the most serious first, and `min_gain` is the `gain` of `no-progress`."""
    faults = _classify_faults(facts, findings)
    learned = _answer_learned(facts, faults, min_gain)
    answers: dict[Question, Answer] = {
        "ended": _answer_ended(facts, findings),
        "learned": learned,
        "stable": _answer_stable(facts, faults, endings),
        "kept": _answer_kept(facts, faults, learned),
    }
    has_learned = learned.answer == "yes"
    doubt = _find_doubt(facts, faults) if has_learned else ""
    harm = faults.harmful[0] if faults.harmful else None

    crash = facts.run.crash
    overall: Overall
    if harm or (crash and crash.is_failure_of_training):
        overall = "faulty"
    elif has_learned and not doubt:
        overall = "sound"
    else:
        overall = "unclear"
    return Assessment(overall, answers, harm, doubt)


def affects_weights(fault: Finding, facts: Facts) -> bool:
    """Return whether a fault is a reason to distrust the weights that the run left."""
    if fault.spoils == "nothing":
        return False
    weights_step = facts.result.weights.step
    if fault.spoils == "all" or weights_step is None or fault.step is None:
        return True
    return weights_step >= fault.step


def _classify_faults(facts: Facts, findings: Sequence[Finding]) -> _Faults:
    faults = [finding for finding in findings if finding.is_fault]
    harmful = []
    for fault in faults:
        if affects_weights(fault, facts) and fault.spoils != "perhaps-later" and not _may_be_undone(fault, facts):
            harmful.append(fault)
    return _Faults(faults, harmful, _find_presumably_avoided_error(facts, faults))


def _may_be_undone(fault: Finding, facts: Facts) -> bool:
    """Return whether the fault is one that loading the best checkpoint mends, in a log that would not show that."""
    weights = facts.result.weights
    is_about_the_checkpoint = all_checks()[fault.id].question == "kept" and not weights.defect
    return is_about_the_checkpoint and weights.kind == "unstated" and weights.is_assumed


def _find_presumably_avoided_error(facts: Facts, faults: Sequence[Finding]) -> Finding | None:
    weights = facts.result.weights
    if not (weights.is_assumed and weights.is_best):
        return None
    for fault in faults:
        ruins_later_weights = fault.severity == "error" and fault.spoils == "later"
        if ruins_later_weights and not affects_weights(fault, facts):
            return fault
    return None


def _first_about(question: Question, findings: Sequence[Finding]) -> Finding | None:
    """Return the first finding whose check belongs to this question."""
    for finding in findings:
        if all_checks()[finding.id].question == question:
            return finding
    return None


# Did it end as planned?


def _answer_ended(facts: Facts, findings: Sequence[Finding]) -> Answer:
    run = facts.run
    reached = run.progress
    if run.crash and run.crash.stage == "training" and not (run.crash.is_interruption and run.has_ended):
        crash = _first_about("ended", findings)
        if crash:
            return Answer("no", f"{crash.title}.")
        return Answer("no", f"{capitalised(run.crash.event)} at {reached}.")
    if run.status == "finished" and run.max_steps is None:
        return Answer("yes", f"Training ended normally at {reached}.")
    if run.status == "finished":
        return Answer("yes", f"It ran all {count(run.global_step or 0, run.unit)}.")
    if run.status == "early-stopped":
        return _ended_short_of_plan(run)
    if run.damage:
        last_step = run.at(run.damage.reached)
        return Answer("unclear", f"The file is cut off after {last_step}; copy it again.")
    if run.status == "unknown":
        return Answer("unclear", f"The log stops at {reached}, and records neither a plan nor an end.")
    hint = run.hint("trainer.save_state() would")
    return Answer("unclear", f"The log stops at {reached}, and records no end{hint}.")


def _ended_short_of_plan(run: Run) -> Answer:
    """Answer for a run that ended with no error before its last step. A stream that runs out ends the same way."""
    if run.header.patience is not None:
        return Answer("yes", f"It was stopped early, without an error, at {run.progress}.")
    step, max_steps = run.printed_progress or (run.global_step, run.max_steps)
    if (step or 0) >= _NEARLY_WHOLE_PLAN * (max_steps or 0):
        return Answer("yes", f"Training ended normally at {run.progress}.")
    return Answer("unclear", f"Training ended without an error at {run.progress}, and the log does not show why.")


# Did it learn?


def _answer_learned(facts: Facts, faults: _Faults, min_gain: float) -> Answer:
    fault = _first_about("learned", faults.harmful)
    if fault:
        return Answer("no", f"{fault.title}.")

    # A bad sign gives a "no" only if a harmful fault backs it up.
    bad_answer: Literal["no", "unclear"] = "no" if faults.harmful else "unclear"
    main = facts.result.main
    if main and not math.isfinite(main.value):
        return Answer(bad_answer, f"{main.metric.label} is not a number for these weights.")
    if main and faults.harmful and is_near_its_worst(main.metric, main.value, facts):
        return Answer("no", f"{main.metric.label} is {main}, which is near its worst.")

    courses = _courses_of_kept_weights(facts)
    headlines = courses
    if facts.main:
        headlines = [course for course in courses if course.metric in facts.main]
    for course in headlines:
        if course.shows_learning(min_gain):
            return Answer("yes", f"{course}.")
        if course.has_worsened(_CLEARLY_WORSE_SHARE):
            return Answer(bad_answer, f"{course}.")

    # If the headline may have levelled off before its first evaluation, a loss is used instead.
    if all(_may_have_missed_the_learning(course, facts) for course in headlines):
        for course in courses:
            if course.shows_learning(min_gain):
                return Answer("yes", f"{course}.")

    return _answer_unproven_learning(facts, faults, courses or progress_courses(facts), min_gain)


def _courses_of_kept_weights(facts: Facts) -> list[Course]:
    """Return the courses that can show whether the kept weights have learned, with the best evidence first."""
    weights = facts.result.weights
    courses = progress_courses(facts, weights.step)
    if weights.is_best:  # They beat all later ones, so what training gained on the way counts for them too.
        courses += [course for course in progress_courses(facts) if not course.metric.eval_set]
    return courses


def _may_have_missed_the_learning(headline: Course, facts: Facts) -> bool:
    """Return whether a headline that did not move may have been learned before it was first evaluated."""
    metric = headline.metric
    if metric.eval_set is None:
        return False
    first_step = headline.series.point(0).step
    if metric.measure:
        return first_step != 0 and shows_skill(metric, headline.end.value, facts)
    return first_step > _EARLY_SHARE_OF_RUN * (facts.run.global_step or 0)


def _answer_unproven_learning(facts: Facts, faults: _Faults, courses: list[Course], min_gain: float) -> Answer:
    """Answer for a run in which no series has shown learning, and say what would settle it."""
    run = facts.run
    remedy = ""
    if not courses:
        if not faults.harmful:
            remedy = f"; log more often{run.hint('logging_steps')}"
        return Answer("unclear", f"No loss or score has two usable values{remedy}.")
    course = courses[0]
    if faults.harmful and course.is_flat(min_gain) and not course.metric.eval_set:
        return Answer("no", f"{course}.")
    if not facts.support.before:
        remedy = f"; an evaluation before training would tell{run.hint('eval_on_start=True')}"
    return Answer("unclear", f"{course}, which does not prove learning{remedy}.")


# Was it stable?


def _answer_stable(facts: Facts, faults: _Faults, endings: Mapping[Check, Ending]) -> Answer:
    answer = _stable_by_faults(facts, faults)
    if answer is not None:
        return answer

    # No fault was found. That shows stability only if the checks were able to look for one.
    switched_off = []
    for check, ending in endings.items():
        if check.question == "stable" and ending == "switched-off":
            switched_off.append(uncapitalised(check.title))
    if switched_off:
        return Answer("unclear", f"The config switches off the check for {listing(switched_off)}.")
    if facts.kind == "reinforcement":
        return _stable_by_kl(facts, endings)
    return _stable_by_loss(facts, endings)


def _stable_by_faults(facts: Facts, faults: _Faults) -> Answer | None:
    harmful = _first_about("stable", faults.harmful)
    if harmful:
        return Answer("no", f"{harmful.title}.")
    avoided = faults.presumably_avoided
    if avoided:
        return Answer("unclear", f"{avoided.title}, which presumably came after these weights.")
    fault = _first_about("stable", faults.all)
    if fault is None:
        return None
    if affects_weights(fault, facts):
        return Answer("unclear", f"{fault.title}, and no evaluation shows whether that harmed the weights.")
    if fault.spoils != "nothing":
        return Answer("yes", f"{fault.title}, but that came after these weights.")
    if faults.harmful:
        return Answer("unclear", f"{fault.title}.")
    return Answer("yes", f"{fault.title}, but that is no reason to distrust these weights.")


def _stable_by_kl(facts: Facts, endings: Mapping[Check, Ending]) -> Answer:
    kl = facts.metrics.about("kl")
    if kl and endings[all_checks()["kl-jump"]] == "passed":
        rows = count(len(kl.finite), "row")
        return Answer("yes", f"The KL never left its range for long in {rows}.")
    hint = facts.run.hint("TRL logs it unless beta is 0")
    return Answer("unclear", f"The log has too few values of the KL{hint}.")


def _stable_by_loss(facts: Facts, endings: Mapping[Check, Ending]) -> Answer:
    loss = facts.metrics.loss
    if loss is None:
        return Answer("unclear", "No training loss was logged; if a series is one, say so in metrics.roles.")
    rows = count(len(loss.finite), "row")
    if endings[all_checks()["divergence"]] != "passed":
        hint = facts.run.hint("lower logging_steps")
        return Answer("unclear", f"Training loss has {rows}, too few to show a spike{hint}.")
    course = course_of(loss, facts)
    rose_from_best = course.decline is not None and -course.decline.gain > negligible_rise(facts)
    if rose_from_best or course.has_worsened(_CLEARLY_WORSE_SHARE):
        return Answer("unclear", f"{course}, which may be harder data or the start of a divergence.")
    return Answer("yes", f"Training loss had no large spike or rise in {rows}.")


# Were the right weights kept?


def _answer_kept(facts: Facts, faults: _Faults, learned: Answer) -> Answer:
    run = facts.run
    weights = facts.result.weights
    shortfall = shortfall_of(facts)
    fault = _first_about("kept", faults.harmful)
    can_be_outscored = bool(faults.harmful) and not weights.defect
    if weights.kind == "unstated" and facts.scores and fault is None:
        comparison = f"{shortfall.describe(run)}." if shortfall else ""
        return Answer("unclear", sentences(weights.words.sentence, comparison))
    if can_be_outscored and shortfall and (shortfall.is_clear or fault):
        return Answer("no", f"{shortfall.describe(run)}.")
    if fault:
        return Answer("no", f"{fault.title}.")
    if weights.kind in ("unknown", "unsaved"):
        return Answer("unclear", weights.words.sentence.format(""))

    main = facts.result.main
    if not facts.scores or main is None:
        hint = run.hint("set eval_strategy")
        return Answer("unclear", f"No evaluation during training compares the checkpoints{hint}.")

    metric = main.metric
    kept_step = run.at(weights.step)
    if faults.harmful and not math.isfinite(main.value) and metric.eval_set and metric.best:
        best_step = run.at(metric.best.step)
        return Answer("no", f"The weights of {kept_step} have no usable {metric.phrase}, but {best_step} had one.")
    if faults.harmful or learned.answer == "no":
        return Answer("unclear", "These weights have a fault, and no other checkpoint is known to be clearly better.")
    if faults.presumably_avoided:
        return Answer("unclear", f"No file confirms that {kept_step} was loaded; training_args.bin would.")
    return _kept_by_headline(facts, main, shortfall)


def _kept_by_headline(facts: Facts, main: Score, shortfall: Shortfall | None) -> Answer:
    """Compare weights that have no fault with the other checkpoints."""
    run = facts.run
    weights = facts.result.weights
    metric = main.metric
    subject = f"The weights of {run.at(weights.step)}"
    if not main.is_evaluated or not metric.eval_set:
        hint = run.hint("call trainer.evaluate()")
        return Answer("unclear", f"{subject} were not evaluated{hint}.")
    if not math.isfinite(main.value) or len(metric.finite) < 2:
        return Answer("unclear", f"{metric.label} has too few values to compare checkpoints; evaluate more often.")

    caveat = "They were presumably kept." if weights.is_assumed else ""
    if shortfall is None:
        if main.better:
            return Answer("unclear", f"{subject} are the last that were saved, but later ones scored better.")
        evidence = f"{subject} have the best {metric.phrase} of the run."
        return Answer("yes", sentences(evidence, caveat))
    comparison = shortfall.describe(run)
    if shortfall.is_clear or shortfall.is_large:
        return Answer("unclear", f"{comparison}; the log cannot tell whether that is noise.")
    size = "within the noise" if shortfall.matters else "a small gap"
    return Answer("yes", sentences(f"{comparison}, which is {size}.", caveat))


# Can weights that have learned be trusted?


def _find_doubt(facts: Facts, faults: _Faults) -> str:
    """Return why the log does not vouch for the weights, without a full stop, or an empty text."""
    avoided = faults.presumably_avoided
    if avoided:
        return f"{avoided.title}, and no file confirms that the weights from before that were kept"
    for fault in faults.all:
        if affects_weights(fault, facts) and _may_be_undone(fault, facts):
            return f"{fault.title}, and the log does not show which weights were saved"
        if affects_weights(fault, facts):
            return f"{fault.title}, and no evaluation shows whether that harmed the weights"

    crash = facts.run.crash
    if crash and crash.stage == "outside-training" and not crash.is_interruption and not facts.run.saved_weights:
        return "The job failed outside training, and the log does not show that the model was saved"

    weights = facts.result.weights
    damage = facts.run.damage
    if weights.defect:  # An unfinished run gets no finding about its files.
        return "The weights beside the log are not the ones that were scored"
    if damage and (damage.reached or 0) < (weights.step or 0):
        return "The part of the log that leads to these weights is missing"

    main = facts.result.main
    if main is None or not math.isfinite(main.value):
        return "It learned, but these weights have no score"
    metric = main.metric
    if is_near_its_worst(metric, main.value, facts):
        return f"It is learning, but {metric.phrase} is still near its worst"
    if metric.lacks_its_scale:  # A WER of 0.9 is useless as a fraction, and excellent in percent.
        for scale in get_args(Scale):
            if is_near_its_worst(replace(metric, scale=scale), main.value, facts):
                return f"Whether that is good depends on the unit of {metric.phrase}, which is unknown"
    return ""
