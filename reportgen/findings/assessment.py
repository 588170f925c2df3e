"""Answers four questions about a run, and calls it sound only if its log shows that."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Scale
from reportgen.findings.check import BREAKDOWNS, Check, Question
from reportgen.findings.checks import all_checks
from reportgen.findings.finding import Ending, Finding
from reportgen.findings.signals.chance import is_near_its_worst
from reportgen.findings.signals.learning import Progress, progress_of
from reportgen.wording import count, listing, uncapitalised, whole

Overall = Literal["sound", "faulty", "unclear"]


class Answer(NamedTuple):
    answer: Literal["yes", "no", "unclear"]
    evidence: str


@dataclass(frozen=True)
class Assessment:
    overall: Overall
    """The judgement on the weights that the run left."""
    answers: Mapping[Question, Answer]
    harm: Finding | None
    """The gravest fault that touches those weights."""
    doubt: str
    """Why a log that shows learning still does not vouch for those weights, or an empty text."""


def assess(facts: Facts, findings: Sequence[Finding], endings: Mapping[Check, Ending], gain: float) -> Assessment:
    """Return the assessment. `findings` has the gravest first, and `gain` is the setting of `no-progress`."""
    faults = [finding for finding in findings if finding.is_fault]
    harmful = [fault for fault in faults if touches_the_weights(fault, facts)]
    escaped = _error_presumably_escaped(facts, faults)
    answers: dict[Question, Answer] = {
        "ended": _ended(facts, findings),
        "learned": _learned(facts, harmful, gain),
        "stable": _stable(facts, faults, endings),
        "kept": _kept(facts, harmful, escaped),
    }
    main = facts.result.main
    is_of_use = main is not None and math.isfinite(main.value) and not is_near_its_worst(main.metric, main.value)
    doubt = _doubt(facts, escaped)
    overall: Overall = "unclear"
    if harmful or (facts.run.crash and not facts.run.crash.is_interruption):
        overall = "faulty"
    elif answers["learned"].answer == "yes" and is_of_use and not doubt:
        overall = "sound"
    return Assessment(overall, answers, next(iter(harmful), None), doubt)


def touches_the_weights(fault: Finding, facts: Facts) -> bool:
    """Return whether a fault is a reason to distrust the weights that the run left."""
    if fault.spares_weights or all_checks()[fault.id].spares_model:
        return False
    step = facts.result.weights.step
    if not fault.spoils_later_weights or step is None or fault.step is None:
        return True
    return step >= fault.step


def _doubt(facts: Facts, escaped: Finding | None) -> str:
    if escaped:
        return f"{escaped.title}, and no file confirms that the weights from before that were kept"
    main, damage = facts.result.main, facts.run.damage
    if main and main.metric.lacks_its_scale:
        readings = (replace(main.metric, scale=scale) for scale in get_args(Scale))
        if any(is_near_its_worst(reading, main.value) for reading in readings):
            return f"Whether that is good depends on the unit of {main.metric.phrase}, which is unknown"
    if damage and (damage.reached or 0) < (facts.result.weights.step or 0):
        return "The part of the log that leads to these weights is missing"
    return ""


def _error_presumably_escaped(facts: Facts, faults: Sequence[Finding]) -> Finding | None:
    """Return an error that ruined the last weights, if we only assume that earlier ones were kept instead."""
    if facts.result.weights.kind != "presumed":
        return None
    ruinous = (fault for fault in faults if fault.severity == "error" and fault.spoils_later_weights)
    return next((fault for fault in ruinous if not touches_the_weights(fault, facts)), None)


def _no(fault: Finding) -> Answer:
    first_sentence = fault.evidence.partition(". ")[0].rstrip(".")
    return Answer("no", f"{fault.title}: {uncapitalised(first_sentence)}.")


def _answering(question: Question, faults: Sequence[Finding]) -> Finding | None:
    return next((fault for fault in faults if all_checks()[fault.id].question == question), None)


def _ended(facts: Facts, findings: Sequence[Finding]) -> Answer:
    run = facts.run
    reached = f"step {whole(run.global_step or 0)}"
    if run.max_steps:
        reached += f" of {whole(run.max_steps)}"
    if run.crash and not (run.crash.is_interruption and run.has_ended):
        crash = next((finding for finding in findings if finding.id == "crash"), None)
        return Answer("no", f"{crash.title}." if crash else f"The log ends in an error at {reached}.")
    if run.status == "finished":
        return Answer("yes", f"It ran all {count(run.global_step or 0, 'step')}.")
    if run.status == "early-stopped":
        return Answer("yes", f"It was stopped early, without an error, at {reached}.")
    if run.damage:
        return Answer("unclear", f"The file is cut off after step {whole(run.damage.reached or 0)}; copy it again.")
    if run.status == "unknown":
        return Answer("unclear", f"The log stops at {reached}, and records neither a plan nor an end.")
    return Answer("unclear", f"The log stops at {reached}; call trainer.save_state() after training to record the end.")


def _learned(facts: Facts, harmful: Sequence[Finding], gain: float) -> Answer:
    if fault := _answering("learned", harmful):
        return _no(fault)
    weights, main = facts.result.weights, facts.result.main
    if main and not math.isfinite(main.value):
        answer: Literal["no", "unclear"] = "no" if any(fault.id in BREAKDOWNS for fault in harmful) else "unclear"
        return Answer(answer, f"{main.metric.label} is not a number for these weights.")
    progress = progress_of(facts, weights.step)
    if weights.is_best and _answering("kept", harmful) is None:
        # These weights beat all later ones, so what training gained on the way counts for them too.
        progress += [one for one in progress_of(facts) if not one.metric.eval_set]
    for one in progress:
        if one.matters(gain):
            return Answer("yes", f"{one}.")
        if one.has_worsened(gain) or _is_no_better_than_untrained(one, facts, gain):
            return Answer("no" if harmful else "unclear", f"{one}.")
    if harmful and (flat := [one for one in progress if one.is_flat(gain)]):
        return Answer("no", f"{flat[0]}.")
    if not (progress := progress or progress_of(facts)):
        return Answer("unclear", "No loss or score was logged twice; lower logging_steps, or set eval_on_start=True.")
    remedy = (
        "eval_on_start=True would show the gain" if facts.scores else "an eval set and eval_on_start=True would tell"
    )
    return Answer("unclear", f"{progress[0]}, which is too little or too noisy to count; {remedy}.")


def _is_no_better_than_untrained(progress: Progress, facts: Facts, gain: float) -> bool:
    """An eval loss from step 0 shows the whole gain, so a training loss that fell cannot make up for it."""
    metric = progress.metric
    return metric in facts.eval_losses and metric.finite.steps[0] == 0 and not progress.has_gained(gain)


def _stable(facts: Facts, faults: Sequence[Finding], endings: Mapping[Check, Ending]) -> Answer:
    if fault := _answering("stable", faults):
        return _no(fault)
    own = {check: ending for check, ending in endings.items() if check.question == "stable"}
    if off := [uncapitalised(check.title) for check, ending in own.items() if ending == "switched-off"]:
        return Answer("unclear", f"The config switches off the check for {listing(off)}.")
    loss, kl = facts.metrics.loss, facts.metrics.about("kl")
    if facts.kind == "reinforcement":
        if kl and endings[all_checks()["kl-jump"]] == "passed":
            return Answer("yes", f"The KL never left its range for long in {count(len(kl.finite), 'row')}.")
        return Answer("unclear", "The log has too few values of the KL; TRL logs it only if beta is not 0.")
    if loss and endings[all_checks()["divergence"]] == "passed":
        return Answer("yes", f"Training loss had no spike or lasting rise in {count(len(loss.finite), 'row')}.")
    if loss is None:
        return Answer("unclear", "No training loss was logged; if a series is one, say so in metrics.roles.")
    rows = count(len(loss.finite), "row")
    return Answer("unclear", f"Training loss has {rows}, too few to show a spike; lower logging_steps.")


def _kept(facts: Facts, harmful: Sequence[Finding], escaped: Finding | None) -> Answer:
    result, main = facts.result, facts.result.main
    if result.weights.kind == "unknown":
        return Answer("unclear", result.weights.words.sentence)
    if not (facts.scores and main):
        return Answer("unclear", "No evaluation during training compares the checkpoints; set eval_strategy.")
    metric, step = main.metric, whole(result.weights.step or 0)
    if result.weights.kind == "unsaved":
        return Answer("unclear", "No checkpoint was found beside the log, so it does not show which weights were kept.")
    better = main.better
    fault = _answering("kept", harmful)
    if better and fault and fault.series != metric.name:
        return _no(fault)
    if better and (fault or any(one.spoils_later_weights for one in harmful)):
        own = f"The weights of step {step} have {metric.phrase} {metric.show(main.value)}"
        return Answer("no", f"{own}, but step {whole(better.step)} reached {metric.show(better.value)}.")
    if escaped:
        return Answer("unclear", f"No file confirms that step {step} was loaded at the end; training_args.bin would.")
    if main.step != result.weights.step or not metric.eval_set:
        return Answer("unclear", f"The weights of step {step} were not evaluated; call trainer.evaluate() on them.")
    if not math.isfinite(main.value) or len(metric.finite) < 2:
        return Answer("unclear", f"{metric.label} has too few values to compare checkpoints; evaluate more often.")
    which = f"The weights of step {step}"
    if result.weights.kind == "presumed":
        which += ", which were presumably kept,"
    if better:
        scores = f"{metric.phrase} {metric.show(main.value)}"
        return Answer("yes", f"{which} have {scores}, not clearly worse than the best, {metric.show(better.value)}.")
    return Answer("yes", f"{which} have the best {metric.phrase} of the run.")
