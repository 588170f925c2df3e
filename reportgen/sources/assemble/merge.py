"""Tells whether two logs belong to one training, and joins them.

No log carries an id of its training, so the logged values have to decide. Two logs can be related in two ways.

They may be two records of the same steps, such as a state and the console output. `logs_agree` tests that, and
`merge_logs` joins them:

    exact     10 20 30
    other     10 20 30 40 50, crash
    merged    10 20 30 from `exact`, and 40 50 and the crash from `other`

Or the later one may be a resume of the earlier one. `resumed_from` finds the checkpoint, and `join_resume` joins them:

    earlier   10 20 30 40
    later           30 40 50      It began one logging interval before its first row, so at step 20.
    joined    10 20 from `earlier`, and 30 40 50 from `later`

`trainings` decides which pairs to compare.
"""

from dataclasses import fields, replace

import numpy as np

from reportgen.run import Crash, Final, Ints, Series, Setup
from reportgen.sources.formats.keys import is_timing
from reportgen.sources.formats.launch import Plan
from reportgen.sources.training import Training
from reportgen.wording import count, whole

# Console output has 4 significant digits or 4 decimals.
_RELATIVE_ROUNDING = 1e-3
_ABSOLUTE_ROUNDING = 5.1e-5

_MIN_SHARE_THAT_AGREES = 0.95  # A step that was inferred may be one off now and then.
_ROWS_FOR_STARTING_LOSS = 3  # The loss at which a resume begins is the median of so many rows.
_SETTINGS_KEPT_BY_A_RESUME = ("seed", "per_device_train_batch_size")


# Do two logs record the same training?


def logs_agree(first: Training, second: Training) -> bool | None:
    """Return whether two logs have the same values at the steps that they share, or None if they share none.

    False shows that they are different trainings. None shows nothing: one may be the resume of the other.
    """
    if first.series is second.series:
        return True
    if first.origin.unit != second.origin.unit:  # Epoch 5 is not step 5.
        return None

    shares = []
    for name in first.series.keys() & second.series.keys():
        if is_timing(name) or name.endswith("_time"):  # Such as eval_model_preparation_time.
            continue
        share = _share_that_agrees(name, first.series[name], second.series[name])
        if share is not None:
            shares.append(share)
    if not shares:
        return None
    return min(shares) >= _MIN_SHARE_THAT_AGREES


def same_training(first: Training, second: Training) -> bool:
    """Return whether two logs show the same training.

    If either only counts its rows, their steps cannot be lined up, so their losses are compared in order.
    """
    if first.origin.can_be_lined_up and second.origin.can_be_lined_up:
        return bool(logs_agree(first, second)) and plans_agree(first, second)

    if "loss" not in first.series or "loss" not in second.series:
        return False
    first_losses = first.series["loss"].values
    second_losses = second.series["loss"].values
    shared_rows = min(len(first_losses), len(second_losses))
    return np.allclose(
        first_losses[:shared_rows],
        second_losses[:shared_rows],
        rtol=_RELATIVE_ROUNDING,
        atol=_ABSOLUTE_ROUNDING,
        equal_nan=True,
    )


def plans_agree(first: Training, second: Training) -> bool:
    """Return whether two logs may have planned the same number of steps."""
    if first.plan.max_steps is None or second.plan.max_steps is None:
        return True
    return first.plan.max_steps == second.plan.max_steps


def _share_that_agrees(name: str, first: Series, second: Series) -> float | None:
    """Return at what share of their common steps two series have the same value, or None if they have no such step."""
    _, first_rows, second_rows = np.intersect1d(first.steps, second.steps, return_indices=True)
    if not len(first_rows):
        return None

    # Learning rates are so small that the absolute tolerance would hide their differences.
    absolute_tolerance = 0 if "learning_rate" in name else _ABSOLUTE_ROUNDING
    with np.errstate(all="ignore"):
        is_same = np.isclose(
            first.values[first_rows],
            second.values[second_rows],
            rtol=_RELATIVE_ROUNDING,
            atol=absolute_tolerance,
            equal_nan=True,
        )
    return float(is_same.mean())


# Does one log resume the other?


def resumed_from(earlier: Training, later: Training) -> int | None:
    """Return the step of the checkpoint from which `later` continued `earlier`, or None if it did not.

    This asks for little evidence, and suits logs that are known to follow one another. For others, `fit_as_a_resume`
    asks for more.
    """
    if earlier.origin.unit != later.origin.unit:
        return None
    steps = _training_steps(later)
    if not len(steps):
        # It logged nothing, but its progress bar may show that it began far in.
        last_logged = int(_training_steps(earlier).max(initial=0))
        if last_logged and later.step >= last_logged:
            return earlier.ending.step
        return None

    interval = _logging_interval(earlier, later)
    checkpoint = int(steps[0]) - interval
    began_afresh = checkpoint <= 0
    # The earlier launch may have saved up to one interval after its last row.
    was_never_reached = checkpoint > earlier.step + interval
    if began_afresh or was_never_reached or _settings_differ(earlier, later):
        return None
    return checkpoint


def fit_as_a_resume(earlier: Training, later: Training) -> float:
    """Return 0 unless `later` may be the resume of `earlier`, and else up to 1, by how well it continues the loss.

    In a sweep, a resume can fit the steps and the plan of several trainings. The loss then tells them apart.
    """
    checkpoint = _surely_resumed_from(earlier, later)
    if checkpoint is None:
        return 0
    if "loss" not in earlier.series or "loss" not in later.series:
        return 1
    earlier_loss = earlier.series["loss"].finite()
    later_loss = later.series["loss"].finite()
    if not earlier_loss or not later_loss:
        return 1

    loss_at_checkpoint = np.interp(checkpoint, earlier_loss.steps, earlier_loss.values)
    starting_loss = np.median(later_loss.values[:_ROWS_FOR_STARTING_LOSS])
    gap = abs(float(loss_at_checkpoint - starting_loss))
    return 1 / (1 + gap)


def first_step(training: Training) -> int:
    """Return the step of the first training row, or 0 if there is none."""
    steps = _training_steps(training)
    return int(steps[0]) if len(steps) else 0


def _surely_resumed_from(earlier: Training, later: Training) -> int | None:
    """Do what `resumed_from` does, for two logs that need not have followed one another. That takes more evidence."""
    if not (earlier.origin.can_be_lined_up and later.origin.can_be_lined_up):
        return None
    checkpoint = resumed_from(earlier, later)
    if checkpoint is None or not 0 < first_step(earlier) <= checkpoint:
        return None

    if earlier.has_ended:  # It can only have been trained further, from its last step.
        return checkpoint if checkpoint == earlier.ending.step else None

    # Where the steps overlap, the losses may differ, but the learning rate follows the same schedule.
    if not plans_agree(earlier, later):
        return None
    if logs_agree(_only_learning_rate(earlier), _only_learning_rate(later)) is False:
        return None
    return checkpoint


def _only_learning_rate(training: Training) -> Training:
    series = {}
    if "learning_rate" in training.series:
        series["learning_rate"] = training.series["learning_rate"]
    return replace(training, series=series)


def _logging_interval(earlier: Training, later: Training) -> int:
    """Return the number of steps between two training rows of `later`, which must have at least one."""
    for training in (later, earlier):
        steps = _training_steps(training)
        if len(steps) > 1:
            return int(np.median(np.diff(steps)))
    return later.plan.logging_steps or first_step(later)


def _settings_differ(earlier: Training, later: Training) -> bool:
    """Return whether both logs state all the settings that a resume keeps, and any of those differs."""
    before = [earlier.setup.hyperparameters.get(name) for name in _SETTINGS_KEPT_BY_A_RESUME]
    after = [later.setup.hyperparameters.get(name) for name in _SETTINGS_KEPT_BY_A_RESUME]
    return None not in before and None not in after and before != after


def _training_steps(training: Training) -> Ints:
    """Return the steps of the series that training logged most often."""
    candidates = [series.steps for series in training.series.values() if not series.prefix]
    return max(candidates, key=len, default=np.zeros(0, dtype=np.int64))


# Joining two logs


def join_resume(earlier: Training, later: Training, checkpoint: int) -> Training:
    """Join a launch and its resume, which gives the ending.

    What the earlier launch logged past the checkpoint was abandoned, and is left out.
    """
    notices = [*earlier.notices, *later.notices]
    abandoned_rows = int((_training_steps(earlier) > checkpoint).sum())
    if abandoned_rows:
        notices.append(
            f"Training was resumed from step {whole(checkpoint)}. "
            f"Left out {count(abandoned_rows, 'row')} that the interrupted launch had logged after that step."
        )

    crashes = list(earlier.earlier_crashes)
    if earlier.ending.crash:
        crashes.append(earlier.ending.crash)
    crashes += later.earlier_crashes

    return replace(
        _fill_gaps(later, earlier, up_to_step=checkpoint),
        launches=(*earlier.launches, *later.launches),
        sources=_unique(*earlier.sources, *later.sources),
        notices=_unique(*notices),
        earlier_crashes=tuple(crashes),
        resumes=(*earlier.resumes, checkpoint, *later.resumes),
    )


def merge_logs(exact: Training, other: Training) -> Training:
    """Join two logs of one training.

    Values in `exact` take priority, and the log that goes further gives the ending. If `other` adds nothing, the result
    is `exact` itself, so that the report does not depend on the file of `other`.
    """
    training = _fill_gaps(exact, other)

    goes_further = _goes_further(other, exact)
    adds_crash = _adds_crash(other, exact)
    if goes_further or (adds_crash and not exact.summary):
        training = _take_ending(training, other)
    elif adds_crash:  # Training had finished, and the script failed afterwards.
        training = replace(training, ending=replace(training.ending, crash=other.ending.crash))
    training = replace(training, earlier_crashes=_earlier_crashes(training, other))

    # Only the console may have the scores of a last evaluate() or predict().
    if other.summary and not goes_further:
        training = replace(training, finals=(*training.finals, *_new_scores_after_training(training, other)))

    adds_rows = _value_count(training) > _value_count(exact)
    adds_facts = (
        len(training.finals) > len(exact.finals)
        or training.setup != exact.setup
        or training.plan.max_steps != exact.plan.max_steps
        or training.earlier_crashes != exact.earlier_crashes
    )
    if not (adds_rows or adds_facts or goes_further or adds_crash):
        return exact

    notices = exact.notices
    if adds_rows:
        notices += other.notices
    return replace(
        training,
        sources=_unique(*exact.sources, *other.sources),
        notices=_unique(*notices),
        resumes=exact.resumes or other.resumes,
    )


def add_later_evaluation(training: Training, evaluation: Training) -> Training:
    """Add the scores of an evaluate() after training, which writes an event file of its own."""
    values = {}
    prefixes = {}
    for name, series in evaluation.series.items():
        if series.prefix:
            values[name] = float(series.values[-1])
            prefixes[name] = series.prefix
    return replace(
        training,
        finals=(*training.finals, Final("after-summary", values, prefixes)),
        launches=(*training.launches, *evaluation.launches),
        sources=_unique(*training.sources, *evaluation.sources),
    )


def merge_setups(first: Setup, second: Setup) -> Setup:
    """Fill the gaps of the first setup from the second. The training arguments all come from the same one."""
    source_of_arguments = first if first.hyperparameters else second
    return replace(
        source_of_arguments,
        model=first.model or second.model,
        choices=first.choices or second.choices,
        class_names=first.class_names or second.class_names,
        stated_rates=first.stated_rates or second.stated_rates,
        provenance=first.provenance or second.provenance,
    )


def _fill_gaps(preferred: Training, fallback: Training, up_to_step: int | None = None) -> Training:
    """Return `preferred`, with the rows, the plan and the settings that it lacks taken from `fallback`.

    With `up_to_step`, the rows of `fallback` after that step are not used.
    """
    series = {}
    for name in sorted(preferred.series.keys() | fallback.series.keys()):
        extended = _extend_series(preferred.series.get(name), fallback.series.get(name), up_to_step)
        if extended:
            series[name] = extended

    plan = {}
    for field in fields(Plan):
        plan[field.name] = getattr(preferred.plan, field.name) or getattr(fallback.plan, field.name)

    ending = replace(
        preferred.ending,
        last_save=preferred.ending.last_save or fallback.ending.last_save,
        best=preferred.ending.best or fallback.ending.best,
    )
    return replace(
        preferred,
        series=series,
        epochs=_extend_series(preferred.epochs, fallback.epochs, up_to_step),
        plan=Plan(**plan),
        ending=ending,
        setup=merge_setups(preferred.setup, fallback.setup),
    )


def _extend_series(
    preferred: Series | None,
    fallback: Series | None,
    up_to_step: int | None,
) -> Series | None:
    """Extend a series by the rows of `fallback` that lie before and after it. Rows are never put between its own."""
    if fallback is None:
        return preferred
    if up_to_step is not None:
        fallback = fallback.where(fallback.steps <= up_to_step)
    if not preferred:
        return fallback or None

    before = fallback.where(fallback.steps < preferred.steps[0])
    after = fallback.where(fallback.steps > preferred.steps[-1])
    return replace(
        preferred,
        steps=np.concatenate([before.steps, preferred.steps, after.steps]),
        values=np.concatenate([before.values, preferred.values, after.values]),
    )


def _goes_further(other: Training, exact: Training) -> bool:
    """Return whether `other` reaches a later step than `exact`, or is the only one with the closing summary."""
    if other.step > exact.step:
        return True
    return other.summary is not None and exact.summary is None


def _adds_crash(other: Training, exact: Training) -> bool:
    """Return whether `other` shows an error that ended the training, and `exact` does not."""
    if not other.ending.crash or exact.ending.crash or other.step < exact.step:
        return False
    # If `exact` has the summary, a crash counts only if it came after that same summary. Else a later launch has got
    # past it.
    return exact.summary is None or other.summary is not None


def _take_ending(training: Training, other: Training) -> Training:
    """Replace everything that describes how a training ended by what `other` says."""
    kept_finals = [final for final in training.finals if final.source in ("no-step", "earlier-summary")]
    ending = replace(
        other.ending,
        best=training.ending.best,
        last_save=training.ending.last_save,
        seconds_left=other.ending.seconds_left or training.ending.seconds_left,
    )
    return replace(training, ending=ending, damage=None, summary=other.summary, finals=(*kept_finals, *other.finals))


def _earlier_crashes(training: Training, other: Training) -> tuple[Crash, ...]:
    """Return the errors that the training has got past, as either log shows them."""
    if crashes := training.earlier_crashes or other.earlier_crashes:
        return crashes
    if other.ending.crash and not training.ending.crash and other.step < training.step:
        return (other.ending.crash,)
    return ()


def _new_scores_after_training(training: Training, other: Training) -> list[Final]:
    """Return the rows after the summary of `other` that have a key which the training's final values lack."""
    known_keys: set[str] = set()
    for final in training.finals:
        known_keys.update(final.values)

    scores = []
    for final in other.finals:
        if final.source == "after-summary" and not known_keys.issuperset(final.values):
            scores.append(final)
    return scores


def _value_count(training: Training) -> int:
    return sum(map(len, training.series.values()))


def _unique(*texts: str) -> tuple[str, ...]:
    """Return each text once, in the order of first appearance."""
    return tuple(dict.fromkeys(texts))
