"""Answers four questions about the weights that a run left. They are faulty exactly if a fault gives a "no".

Did the run end as planned? Did it learn? Was it stable? Were the right weights kept? Each question has a function that
tries its rules in order, and the first rule that applies gives the answer. docs/findings.md describes them for users.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, get_args

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric, Scale
from reportgen.analysis.result.result import training_score
from reportgen.analysis.result.score import Score
from reportgen.findings.check import Check, Ending, Finding, Question
from reportgen.findings.checks import all_checks
from reportgen.findings.signals.chance import is_near_its_worst, shows_skill
from reportgen.findings.signals.course import MIN_EVALUATIONS, Course, course_of, progress_courses
from reportgen.findings.signals.curves import negligible_rise, overall_change
from reportgen.findings.signals.shortfall import Shortfall, shortfall_of
from reportgen.run import Run
from reportgen.wording import capitalised, count, listing, rough, sentences, uncapitalised

_CLEARLY_WORSE_SHARE = 0.1  # Of the value at the start.
_STEADY_GAIN_SHARE = 0.1  # Of the value at the start.
# A KL is not called stable if this share of its values is above both limits, although it always came back.
_OFTEN_SHARE = 0.05
_HIGH_KL = 1
_HIGH_KL_OVER_MEDIAN = 10
_EARLY_SHARE_OF_RUN = 0.05  # A headline that was evaluated by then has seen the learning, if there was any.
_NEARLY_GONE_SHARE = 0.05  # Of the first training loss. A CTC loss that only reaches the blank plateau keeps more.
_NEARLY_ZERO_LOSS = 0.1  # A cross-entropy this low gives the right answer a probability of 90%.
_MIN_STEPS_OF_A_STEADY_ROW = 20  # A row that averages this many steps is no longer one odd batch.
_ODD_BATCH_SHARE = 1.5  # How far one batch may be off, as a share. A mean of n steps is off by sqrt(n) times less.
_MIN_FALL_SHARE = 0.1  # Of the first row, however many steps it averages.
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
    """Why the log does not vouch for the weights, apart from a lack of learning, or an empty text."""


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
    doubt = ""
    if has_learned:
        doubt = _find_doubt(facts, faults, min_gain)
    elif facts.result.weights.defect:  # An unfinished run gets no finding about its files.
        doubt = "The saved model is not the model that was evaluated"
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


def _trainer_hint(run: Run, hint: str) -> str:
    """Return a hint that names the Trainer's settings. Another trainer's log gets none."""
    return hint if run.is_trainer_log else ""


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
        return Answer("yes", f"Training completed {count(run.global_step or 0, run.unit)}.")
    if run.status == "early-stopped":
        return _ended_short_of_plan(run)
    if run.damage:
        return Answer("unclear", f"The log file is cut off after {run.at(run.damage.reached)}.")
    hint = ""
    if run.status != "unknown":
        hint = _trainer_hint(run, "Call trainer.save_state() after training to record the end.")
    return Answer("unclear", f"The log stops at {reached}.", hint)


def _ended_short_of_plan(run: Run) -> Answer:
    """Answer for a run that ended with no error before its last step. A stream that runs out ends the same way."""
    if run.header.patience is not None:
        return Answer("yes", f"Training stopped early, without an error, at {run.progress}.")
    step, max_steps = run.printed_progress or (run.global_step, run.max_steps)
    if (step or 0) >= _NEARLY_WHOLE_PLAN * (max_steps or 0):
        return Answer("yes", f"Training ended normally at {run.progress}.")
    return Answer("unclear", f"Training ended without an error at {run.progress}. The log does not show why.")


# Did it learn?


def _answer_learned(facts: Facts, faults: _Faults, min_gain: float) -> Answer:
    fault = _first_about("learned", faults.harmful)
    if fault:
        return Answer("no", f"{fault.title}.")

    # Rows after the kept step say nothing of the kept weights.
    courses = progress_courses(facts, facts.result.weights.step)
    # A bad sign gives a "no" only if training broke down. A bad choice of checkpoint is a matter for "kept".
    has_broken_down = _first_about("stable", faults.harmful) is not None
    if has_broken_down:
        evidence = _find_nothing_left_of_learning(facts, courses, min_gain)
        if evidence:
            return Answer("no", evidence)

    proof = _find_proof_of_learning(facts, courses, has_broken_down, min_gain)
    if proof and facts.result.weights.defect:
        return Answer("unclear", f"{proof}. These values do not apply to the saved model.")
    if proof:
        return Answer("yes", f"{proof}.")
    return _answer_unproven_learning(facts, courses)


def _find_nothing_left_of_learning(facts: Facts, courses: list[Course], min_gain: float) -> str:
    """Return the evidence that the weights are no better than untrained ones, or an empty text."""
    main = facts.result.main
    if main and not math.isfinite(main.value):
        return f"{main.metric.label} is {main} at {facts.run.at(main.step)}."
    loss = facts.metrics.loss
    if loss and loss.series:
        last_loss = training_score(loss, facts.result.weights.step)
        if not math.isfinite(last_loss.value):
            return f"{loss.label} is {last_loss} at {facts.run.at(last_loss.step)}."
    if main and is_near_its_worst(main.metric, main.value, facts):
        return f"{main.metric.label} is {main}, about as bad as for an untrained model."
    for course in courses:
        if course.shows_learning(min_gain):
            return ""
        # A later first evaluation may have come after the learning.
        starts_untrained = not course.metric.eval_set or course.series.steps[0] == 0
        if starts_untrained and (course.has_worsened(_CLEARLY_WORSE_SHARE) or course.is_flat(min_gain)):
            return f"{course}."
    return ""


def _find_proof_of_learning(
    facts: Facts, courses: list[Course], has_broken_down: bool, min_gain: float
) -> Course | None:
    """Return the course that best shows that the kept weights have learned, or None."""
    main = facts.result.main
    has_lost_its_score = main is not None and not math.isfinite(main.value)
    headlines = courses
    if facts.main:
        headlines = [course for course in courses if course.metric in facts.main]
    worsened = None
    for course in headlines:
        if _shows_learning(course, min_gain) and not has_lost_its_score:
            return course
        if course.has_worsened(_CLEARLY_WORSE_SHARE):
            worsened = course
            break

    for course in courses:
        if _has_fallen_to_nearly_zero(course):
            return course
    if has_lost_its_score:
        return None
    if worsened:
        return None if has_broken_down else _find_learning_before_decline(facts, worsened, min_gain)

    # If the headline may have levelled off before its first evaluation, a loss is used instead.
    # So it is if the headline rose steadily, on an eval set that is too small to prove that by itself.
    if all(_may_have_missed_the_learning(course, facts) or _has_risen_steadily(course) for course in headlines):
        for course in courses:
            if _shows_learning(course, min_gain):
                return course
    return None


def _shows_learning(course: Course, min_gain: float) -> bool:
    return course.shows_learning(min_gain) or _has_fallen_in_few_long_rows(course)


def _has_fallen_in_few_long_rows(course: Course) -> bool:
    """Return whether a short training loss, whose rows each average many steps, stays well below its first row."""
    series = course.series
    if course.metric.role != "training-loss" or course.is_long_enough or len(series) < MIN_EVALUATIONS:
        return False
    steps_in_first_row = min(series.steps[0], series.steps[1] - series.steps[0])
    if steps_in_first_row < _MIN_STEPS_OF_A_STEADY_ROW:
        return False
    needed_share = max(_MIN_FALL_SHARE, _ODD_BATCH_SHARE / math.sqrt(steps_in_first_row))
    return bool(0 < series.values[1:].max() < (1 - needed_share) * series.values[0])


def _has_fallen_to_nearly_zero(course: Course) -> bool:
    """Return whether a loss fell so far, as from 1.9 to 0.03, that it shows learning whatever the headline did."""
    if not course.metric.is_loss:
        return False
    end = course.end.value
    # A loss of exactly 0 may hide NaN, or labels that are all masked.
    return bool(0 < end <= min(_NEARLY_ZERO_LOSS, _NEARLY_GONE_SHARE * course.series.values[0]))


def _find_learning_before_decline(facts: Facts, headline: Course, min_gain: float) -> Course | None:
    """Return a course that shows learning up to the best evaluation of a headline that then got worse.

    The training loss that follows is left out, because it also falls while a model memorises its data.
    """
    if not headline.metric.eval_set or headline.series.steps[0] == 0:
        return None
    costs = headline.metric.sign * headline.series.values
    best_step = headline.series.point(costs.argmin()).step
    for course in progress_courses(facts, best_step):
        if _shows_learning(course, min_gain):
            return course
    return None


def _has_risen_steadily(headline: Course) -> bool:
    if not headline.metric.eval_set or not headline.metric.direction or not headline.is_long_enough:
        return False
    change = overall_change(headline.series, headline.metric.sign)
    return change.is_clear_gain and change.share > _STEADY_GAIN_SHARE


def _may_have_missed_the_learning(headline: Course, facts: Facts) -> bool:
    """Return whether a headline that did not move leaves open whether the model learned."""
    metric = headline.metric
    if metric.eval_set is None:
        return False
    if metric.direction == "max" and not headline.series.values.any():  # The metric itself may be broken.
        return True
    first_step = headline.series.point(0).step
    if metric.measure:
        return first_step != 0 and shows_skill(metric, headline.end.value, facts)
    return first_step > _EARLY_SHARE_OF_RUN * (facts.run.global_step or 0)


def _answer_unproven_learning(facts: Facts, courses: list[Course]) -> Answer:
    """Answer for a run in which no series has shown learning. The hint says what would settle it."""
    run = facts.run
    hint = ""
    if not facts.support.before:
        hint = _trainer_hint(run, "Set eval_on_start=True to compare with the model before training.")
    main = facts.result.main
    if main and not math.isfinite(main.value):
        return Answer("unclear", f"{main.metric.label} is {main} at {run.at(main.step)}.")
    if courses:
        return Answer("unclear", f"{courses[0]}.", hint)
    if progress_courses(facts):
        kept_step = run.at(facts.result.weights.step)
        return Answer(
            "unclear", f"The log has no values from before the checkpoint of {kept_step} to compare with.", hint
        )
    hint = _trainer_hint(run, "Lower logging_steps to log the loss more often.")
    return Answer("unclear", "No loss or metric has two values to compare.", hint)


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
        hint = "A check of stability is disabled under `findings` in the config."
        return Answer("unclear", f"The run was not checked for {listing(switched_off)}.", hint)
    if facts.kind == "reinforcement":
        return _stable_by_kl(facts, endings)
    return _stable_by_loss(facts, faults, endings)


def _stable_by_faults(facts: Facts, faults: _Faults) -> Answer | None:
    harmful = _first_about("stable", faults.harmful)
    if harmful:
        return Answer("no", f"{harmful.title}.")
    kept_step = facts.run.at(facts.result.weights.step)
    avoided = faults.presumably_avoided
    if avoided:
        return Answer("unclear", f"Training broke down after {kept_step}.")
    fault = _first_about("stable", faults.all)
    if fault is None:
        return None
    if affects_weights(fault, facts):
        return Answer("unclear", f"{fault.title}. No evaluation shows whether the model was harmed.")
    if fault.spoils != "nothing":
        return Answer("yes", f"{fault.title}. The weights of {kept_step} are earlier, and not affected.")
    if faults.harmful:
        return Answer("unclear", f"{fault.title}.")
    return Answer("yes", f"{fault.title}. The log shows no harm to the model.")


def _stable_by_kl(facts: Facts, endings: Mapping[Check, Ending]) -> Answer:
    kl = facts.metrics.about("kl")
    if kl and endings[all_checks()["kl-jump"]] in ("passed", "found"):  # A fault was handled before.
        if endings[all_checks()["grad-spike"]] == "found":
            return Answer("unclear", "The gradient norm spiked.")
        values = count(len(kl.finite), "logged value")
        median, high = np.quantile(kl.finite.values, [0.5, 1 - _OFTEN_SHARE])
        if high > max(_HIGH_KL, _HIGH_KL_OVER_MEDIAN * median):
            return Answer("unclear", f"The KL divergence was often above {rough(high)}. Its median is {rough(median)}.")
        return Answer("yes", f"No lasting jump was found in {values} of the KL divergence.")
    hint = _trainer_hint(facts.run, "TRL logs the KL divergence unless beta is 0.")
    if kl is None:
        return Answer("unclear", "The KL divergence was not logged.", hint)
    return Answer("unclear", "The log has too few usable values of the KL divergence.", hint)


def _stable_by_loss(facts: Facts, faults: _Faults, endings: Mapping[Check, Ending]) -> Answer:
    loss = facts.metrics.loss
    if loss is None:
        hint = "If the training loss has another name, set its role under metrics.roles in the config."
        return Answer("unclear", "The log has no curve of the training loss.", hint)
    if loss.finite and not loss.finite.values.any():
        return Answer("unclear", "Training loss is always 0.")
    hint = _trainer_hint(facts.run, "Lower logging_steps to log the loss more often.")
    if endings[all_checks()["divergence"]] != "passed":
        values = count(len(loss.finite), "usable value")
        return Answer("unclear", f"Training loss has {values}, too few to check for spikes.", hint)

    kept_step = facts.result.weights.step
    course = course_of(loss, facts, kept_step)
    if len(course.series) < 2:
        evidence = f"The result is for {facts.run.at(kept_step)}, and too few losses were logged by then."
        return Answer("unclear", evidence, hint)
    rose_from_best = course.decline is not None and -course.decline.gain > negligible_rise(facts)
    if rose_from_best or course.has_worsened(_CLEARLY_WORSE_SHARE):
        if course.has_levelled_off and not faults.harmful:
            return Answer("yes", f"Training loss did not diverge, and was {course.quote_end()}.")
        return Answer("unclear", f"Training loss rose to {course.quote_end()}. The log does not show why.")
    values = count(len(course.series), "logged value")
    if len(course.series) < len(loss.finite):
        values += f" up to {facts.run.at(kept_step)}"
    return Answer("yes", f"Training loss has {values}, with no large spike or divergence.")


# Were the right weights kept?


def _answer_kept(facts: Facts, faults: _Faults, learned: Answer) -> Answer:
    run = facts.run
    weights = facts.result.weights
    shortfall = shortfall_of(facts)
    fault = _first_about("kept", faults.harmful)
    can_be_outscored = bool(faults.harmful) and not weights.defect
    if weights.kind == "unstated" and facts.scores and fault is None:
        comparison = f"{shortfall.describe(run)}." if shortfall else ""
        return Answer("unclear", sentences("The log does not show which checkpoint was saved.", comparison))
    if can_be_outscored and shortfall and (shortfall.is_clear or fault):
        return Answer("no", f"{shortfall.describe(run)}.")
    if fault:
        return Answer("no", f"{fault.title}.")
    if weights.kind == "unknown":
        return Answer("unclear", "No file shows which step the saved model is from.")
    if weights.kind == "unsaved":
        return Answer("unclear", "No checkpoint was found.")

    main = facts.result.main
    if not facts.scores or main is None:
        return _kept_without_scores(facts)

    metric = main.metric
    kept_step = run.at(weights.step)
    if faults.harmful and not math.isfinite(main.value) and metric.eval_set and metric.best:
        best = f"{metric.show(metric.best.value)} at {run.at(metric.best.step)}"
        return Answer("no", f"{metric.label} is {main} at {kept_step}, but was {best}.")
    if faults.harmful or learned.answer == "no":
        return Answer("unclear", "The run has a fault, so its checkpoints are not compared.")
    if faults.presumably_avoided:
        hint = _trainer_hint(run, "Keep training_args.bin beside the log to confirm which checkpoint was loaded.")
        return Answer("unclear", f"No file confirms that the saved model is the checkpoint of {kept_step}.", hint)
    return _kept_by_headline(facts, main, shortfall)


def _kept_without_scores(facts: Facts) -> Answer:
    """Answer for a run in which no evaluation during training can rank the checkpoints."""
    run = facts.run
    if _evaluated_without_scores(facts):
        hint = _trainer_hint(run, "The labels may not reach the model during evaluation. Check label_names.")
        return Answer("unclear", "The evaluations logged no loss or metric.", hint)
    if facts.evaluations:
        return Answer("unclear", "No logged metric can be used to rank the checkpoints.")
    hint = _trainer_hint(run, "Set eval_strategy to evaluate during training.")
    return Answer("unclear", "The log has no evaluation during training.", hint)


def _evaluated_without_scores(facts: Facts) -> bool:
    """Return whether evaluations ran, and logged only such things as their runtime."""
    has_evaluated = any(metric.eval_set for metric in facts.metrics.values())
    return has_evaluated and not facts.evaluations


def _kept_by_headline(facts: Facts, main: Score, shortfall: Shortfall | None) -> Answer:
    """Compare weights that have no fault with the other checkpoints."""
    run = facts.run
    weights = facts.result.weights
    metric = main.metric
    kept_step = run.at(weights.step)
    if not metric.eval_set:
        return Answer("unclear", f"{metric.label} is measured in training, and cannot rank the checkpoints.")
    if not main.is_evaluated:
        hint = _trainer_hint(run, "Call trainer.evaluate() after training.")
        return Answer("unclear", f"The log has no evaluation at {kept_step}.", hint)
    if not math.isfinite(main.value):
        return Answer("unclear", f"{metric.label} is {main} at {kept_step}.")
    if len(metric.finite) < 2:
        hint = "Evaluate more often to compare checkpoints."
        return Answer("unclear", f"The log has only one value of {metric.phrase} to compare.", hint)
    if np.ptp(metric.finite.values) == 0 and is_near_its_worst(metric, main.value, facts):
        return Answer("unclear", f"{metric.label} is {main} at every evaluation.")

    caveat = f"The saved model is assumed to be from {kept_step}." if weights.is_assumed else ""
    if shortfall is None:
        if main.better:
            best = f"{metric.show(main.better.value)} at {run.at(main.better.step)}"
            return Answer("unclear", f"The last checkpoint is from {kept_step}, but {metric.phrase} was {best}.")
        return Answer("yes", sentences(f"{metric.label} is {main} at {kept_step}, the best of the run.", caveat))
    comparison = f"{shortfall.describe(run)}."
    if shortfall.matters or shortfall.is_large:
        return Answer("unclear", f"{comparison} The difference may be noise.")
    return Answer("yes", sentences(comparison, "The difference is small.", caveat))


# Can weights that have learned be trusted?


def _find_doubt(facts: Facts, faults: _Faults, min_gain: float) -> str:
    """Return why the log does not vouch for the weights, without a full stop, or an empty text."""
    avoided = faults.presumably_avoided
    if avoided:
        return f"{avoided.title}, and no file confirms that the saved model is an earlier checkpoint"
    for fault in faults.all:
        if not affects_weights(fault, facts):
            continue
        if _may_be_undone(fault, facts):
            return f"{fault.title}, and the log does not show which checkpoint was saved"
        if all_checks()[fault.id].question == "learned":
            return fault.title
        return f"{fault.title}, and no evaluation shows whether the model was harmed"

    crash = facts.run.crash
    if crash and crash.stage == "outside-training" and not crash.is_interruption and not facts.run.saved_weights:
        return "The job failed outside training, and the log does not show that the model was saved"

    weights = facts.result.weights
    damage = facts.run.damage
    if damage and (damage.reached or 0) < (weights.step or 0):
        return "The last steps of training cannot be checked"

    main = facts.result.main
    if main is None or not math.isfinite(main.value):
        return "The model learned, but has no usable score"
    metric = main.metric
    if is_near_its_worst(metric, main.value, facts):
        return f"The model learned, but {metric.phrase} is too poor for practical use"
    if any(fault.id == "high-wer" for fault in faults.all):  # WER need not be the headline.
        return "The model learned, but WER is too poor for practical use"
    if _has_only_memorised(facts, metric, min_gain):
        return f"Training loss fell, but {metric.phrase} did not improve"
    if metric.lacks_its_scale:  # A WER of 0.9 is useless as a fraction, and excellent in percent.
        for scale in get_args(Scale):
            if is_near_its_worst(replace(metric, scale=scale), main.value, facts):
                return f"The log does not show whether {metric.phrase} is a fraction or a percentage"
    return ""


def _has_only_memorised(facts: Facts, headline: Metric, min_gain: float) -> bool:
    """Return whether the training loss made most of its fall during evaluations that stayed poor."""
    loss = facts.metrics.loss
    if loss is None or not loss.finite or not headline.eval_set or not headline.direction or not headline.finite:
        return False
    kept_step = facts.result.weights.step
    evaluations = course_of(headline, facts, kept_step)
    training = course_of(loss, facts, kept_step)
    if len(evaluations.series) < 2 or len(training.series) < 2 or not _has_fallen_to_nearly_zero(training):
        return False
    if evaluations.shows_learning(min_gain):
        return False
    if headline.measure and shows_skill(headline, evaluations.end.value, facts):
        return False
    loss_at_first_evaluation = np.interp(evaluations.series.steps[0], training.series.steps, training.series.values)
    return bool(loss_at_first_evaluation > training.series.values[0] / 2)
