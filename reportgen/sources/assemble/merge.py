"""Tells whether two logs belong to one training, and joins them into one Run."""

from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from reportgen.run import Final, Header, Ints, Run, Series, Setup
from reportgen.sources.formats.keys import is_timing
from reportgen.wording import count, whole

# Console output has 4 significant digits or 4 decimals.
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-3, 5.1e-5
_SHARE_THAT_AGREES = 0.95  # A step that was inferred may be one off now and then.
_ROWS_OF_A_LEVEL = 3
_SETTINGS_OF_ONE_TRAINING = ("seed", "per_device_train_batch_size")


def logs_agree(one: Run, other: Run) -> bool | None:
    """Return whether two runs logged the same values at the steps that they share, or None if they share none."""
    if one.series is other.series:
        return True
    shares = []
    for name in one.series.keys() & other.series.keys():
        if is_timing(name) or name.endswith("_time"):  # Such as eval_model_preparation_time.
            continue
        _, own, theirs = np.intersect1d(one.series[name].steps, other.series[name].steps, return_indices=True)
        if len(own):
            tolerance = 0 if "learning_rate" in name else _ABSOLUTE_ROUNDING
            with np.errstate(all="ignore"):
                same = np.isclose(
                    one.series[name].values[own],
                    other.series[name].values[theirs],
                    _RELATIVE_ROUNDING,
                    tolerance,
                    equal_nan=True,
                )
            shares.append(same.mean())
    if not shares:
        return None
    return bool(min(shares) >= _SHARE_THAT_AGREES)


def same_training(one: Run, other: Run) -> bool:
    """Return whether two logs show the same training. If one only counts its rows, they are compared in order."""
    if one.has_true_steps and other.has_true_steps:
        return bool(logs_agree(one, other)) and have_one_plan(one, other)
    if "loss" not in one.series or "loss" not in other.series:
        return False
    shared = min(len(one.series["loss"]), len(other.series["loss"]))
    first, second = (run.series["loss"].values[:shared] for run in (one, other))
    return bool(np.allclose(first, second, _RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING, equal_nan=True))


def surely_resumed_from(earlier: Run, later: Run) -> int | None:
    """Do what `resumed_from` does, for two logs that need not have followed one another. That takes more evidence."""
    checkpoint = resumed_from(earlier, later) if earlier.has_true_steps and later.has_true_steps else None
    if checkpoint is None or not 0 < first_step(earlier) <= checkpoint:
        return None
    if earlier.has_ended:  # It can only have been trained further.
        return checkpoint if checkpoint == earlier.global_step else None
    schedules = [
        replace(run, series={name: run.series[name] for name in run.series.keys() & {"learning_rate"}})
        for run in (earlier, later)
    ]
    return checkpoint if have_one_plan(earlier, later) and logs_agree(*schedules) is not False else None


def fit_as_a_resume(earlier: Run, later: Run) -> float:
    """Return 0 unless `later` may be the resume of `earlier`, and else up to 1, by how well it continues the loss."""
    checkpoint = surely_resumed_from(earlier, later)
    if checkpoint is None:
        return 0
    before, after = (run.series["loss"].finite() if "loss" in run.series else None for run in (earlier, later))
    if not (before and after):
        return 1
    left_at = np.interp(checkpoint, before.steps, before.values)
    return 1 / (1 + abs(float(left_at - np.median(after.values[:_ROWS_OF_A_LEVEL]))))


def first_step(run: Run) -> int:
    """Return the step of the first training row, or 0 if there is none."""
    return int(_training_steps(run)[:1].sum())


def resumed_from(earlier: Run, later: Run) -> int | None:
    """Return the step of the checkpoint from which `later` continued `earlier`, or None if it did not."""
    steps = _training_steps(later)
    if not len(steps):
        # It logged nothing, but its bar may show that it began far in.
        if (later.global_step or 0) >= (_last_step(earlier) or np.inf):
            return earlier.global_step
        return None
    known = steps if len(steps) > 1 else _training_steps(earlier)
    interval = int(np.median(np.diff(known))) if len(known) > 1 else later.header.logging_steps or int(steps[0])
    start = int(steps[0]) - interval
    settings = [[run.setup.hyperparameters.get(name) for name in _SETTINGS_OF_ONE_TRAINING] for run in (earlier, later)]
    if (
        start <= 0
        or start > (earlier.global_step or 0) + interval
        or (None not in settings[0] + settings[1] and settings[0] != settings[1])
    ):
        return None
    return start


def join_resume(earlier: Run, later: Run, checkpoint: int) -> Run:
    """Join a launch and its resume. What the earlier one logged past the checkpoint was abandoned, and is left out."""
    abandoned = int((_training_steps(earlier) > checkpoint).sum())
    notice = (
        f"Training was resumed from step {whole(checkpoint)}. Left out {count(abandoned, 'row')} logged past it before."
    )
    return replace(
        _combined(later, earlier, lambda own, other: _joined(other.where(other.steps <= checkpoint), own)),
        sources=_both(earlier.sources, later.sources),
        notices=_both(earlier.notices, (*later.notices, notice) if abandoned else later.notices),
        earlier_crashes=(*earlier.earlier_crashes, *filter(None, [earlier.crash]), *later.earlier_crashes),
        resumes=(*earlier.resumes, checkpoint, *later.resumes),
    )


def merge_logs(exact: Run, other: Run) -> Run:
    """Join two logs of one training.

    Values in `exact` take priority, and the log that goes further gives the ending.
    """
    run = _combined(exact, other, lambda own, theirs: _joined(theirs, own))
    adds_rows = sum(map(len, run.series.values())) > sum(map(len, exact.series.values()))
    goes_further = (other.global_step or 0) > (exact.global_step or 0) or (other.summary and not exact.summary)
    knows_the_end = bool(other.crash) and not exact.crash and (other.global_step or 0) >= (exact.global_step or 0)
    if exact.summary and not goes_further:
        # A crash counts only if it came after that same summary. Else a later launch has got past it.
        knows_the_end = knows_the_end and other.summary is not None
        run = replace(run, crash=other.crash) if knows_the_end else run
    elif goes_further or knows_the_end:
        header = replace(run.header, epoch=None, flops=None, tokens=None)
        run = replace(
            run, header=header, damage=None, final=(*_not_closing(exact), *other.final), summary=other.summary
        )
        run = replace(run, end_sign=other.end_sign, global_step=other.global_step, crash=other.crash)
        run = replace(run, seconds_left=other.seconds_left or exact.seconds_left)
    crashes = exact.earlier_crashes or other.earlier_crashes
    if other.crash and not run.crash and not crashes and (other.global_step or 0) < (run.global_step or 0):
        crashes = (other.crash,)
    run = replace(run, earlier_crashes=crashes)
    if other.summary and not goes_further:  # Only the console may have the scores of a last evaluate() or predict().
        known = {key for final in run.final for key in final.values}
        later_scores = [
            final for final in other.final if final.source == "after-summary" and final.values.keys() - known
        ]
        run = replace(run, final=(*run.final, *later_scores))
    adds_facts = len(run.final) > len(exact.final) or (run.setup, run.max_steps, crashes) != (
        exact.setup,
        exact.max_steps,
        exact.earlier_crashes,
    )
    if not (adds_rows or adds_facts or goes_further or knows_the_end):
        return exact
    notices = other.notices if adds_rows else ()
    run = replace(run, sources=_both(exact.sources, other.sources), notices=_both(exact.notices, notices))
    return replace(run, resumes=exact.resumes or other.resumes)


def merge_setups(first: Setup, second: Setup) -> Setup:
    """Fill the gaps of the first setup from the second. The training arguments all come from the same one."""
    arguments = first if first.hyperparameters else second
    return replace(
        arguments,
        model=first.model or second.model,
        choices=first.choices or second.choices,
        class_names=first.class_names or second.class_names,
        stated_rates=first.stated_rates or second.stated_rates,
        provenance=first.provenance or second.provenance,
    )


def with_later_evaluation(run: Run, evaluation: Run) -> Run:
    """Add the scores of an evaluate() after training, which writes an event file of its own."""
    values = {name: float(series.values[-1]) for name, series in evaluation.series.items() if series.prefix}
    prefixes = {name: series.prefix for name, series in evaluation.series.items() if series.prefix}
    final = (*run.final, Final("after-summary", values, prefixes))
    return replace(run, final=final, sources=_both(run.sources, evaluation.sources))


def _combined(first: Run, second: Run, join: Callable[[Series, Series], Series]) -> Run:
    """Return the first run, with its gaps filled from the second."""

    def both(own: Series | None, other: Series | None) -> Series | None:
        if other is None:
            return own
        if own is None:
            own = other.where(np.zeros(0, dtype=np.int64))
        return join(own, other) or None

    names = sorted(first.series.keys() | second.series.keys())
    series = {name: joined for name in names if (joined := both(first.series.get(name), second.series.get(name)))}
    header = {one.name: getattr(first.header, one.name) or getattr(second.header, one.name) for one in fields(Header)}
    return replace(
        first,
        series=series,
        epochs=both(first.epochs, second.epochs),
        max_steps=first.max_steps or second.max_steps,
        last_save=first.last_save or second.last_save,
        header=Header(**header),
        setup=merge_setups(first.setup, second.setup),
    )


def _joined(weaker: Series, stronger: Series) -> Series:
    """Extend the stronger series by the rows of the weaker one that lie before and after it."""
    if not stronger:
        return weaker
    before, after = weaker.steps < stronger.steps[0], weaker.steps > stronger.steps[-1]
    steps = np.concatenate([weaker.steps[before], stronger.steps, weaker.steps[after]])
    return replace(
        stronger, steps=steps, values=np.concatenate([weaker.values[before], stronger.values, weaker.values[after]])
    )


def have_one_plan(one: Run, other: Run) -> bool:
    """Return whether two runs may have planned the same number of steps."""
    return None in (one.max_steps, other.max_steps) or one.max_steps == other.max_steps


def _training_steps(run: Run) -> Ints:
    """Return the steps of the series that training logged most often."""
    training = [series.steps for series in run.series.values() if not series.prefix]
    return max(training, key=len, default=np.zeros(0, dtype=np.int64))


def _last_step(run: Run) -> int:
    return int(_training_steps(run).max(initial=0))


def _not_closing(run: Run) -> list[Final]:
    return [final for final in run.final if final.source in ("no-step", "earlier-summary")]


def _both(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*first, *second)))
