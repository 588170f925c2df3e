"""Tells whether two logs belong to one training, and joins them into one Run."""

from collections.abc import Callable
from dataclasses import fields, replace

import numpy as np

from reportgen.run import Final, Header, Ints, Run, Series, Setup

# Console output has 4 significant digits or 4 decimals.
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-3, 5.1e-5
_SHARE_THAT_AGREES = 0.95  # A step that was inferred may be one off now and then.
_SETTINGS_OF_ONE_TRAINING = ("seed", "per_device_train_batch_size")


def agree(one: Run, other: Run) -> bool | None:
    """Return whether two runs logged the same values at the steps that they share, or None if they share none."""
    if one.series is other.series:
        return True
    shares = []
    for name in one.series.keys() & other.series.keys():
        if name.endswith(("runtime", "_per_second", "_time")):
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


def resumed_from(earlier: Run, later: Run) -> int | None:
    """Return the step of the checkpoint from which `later` continued `earlier`, or None if it did not."""
    steps = _pace(later)
    if not len(steps):
        # It logged nothing, but its bar may show that it began far in.
        if (later.global_step or 0) >= (_last_step(earlier) or np.inf):
            return earlier.global_step
        return None
    known = steps if len(steps) > 1 else _pace(earlier)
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


def spliced(earlier: Run, later: Run, checkpoint: int) -> Run:
    """Join a launch and its resume. What the earlier one logged past the checkpoint was abandoned, and is left out."""
    return replace(
        _combined(later, earlier, lambda own, other: _joined(other.where(other.steps <= checkpoint), own)),
        sources=_both(earlier.sources, later.sources),
        notices=_both(earlier.notices, later.notices),
        earlier_crashes=(*earlier.earlier_crashes, *filter(None, [earlier.crash])),
        resumes=(*earlier.resumes, checkpoint),
    )


def extended(exact: Run, other: Run) -> Run:
    """Join two logs of one training.

    Values in `exact` take priority, and the log that goes further gives the ending.
    """
    run = _combined(exact, other, lambda own, theirs: _joined(theirs, own))
    adds_rows = sum(map(len, run.series.values())) > sum(map(len, exact.series.values()))
    goes_further = (other.global_step or 0) > (exact.global_step or 0) or (other.summary and not exact.summary)
    knows_the_end = (
        other.crash and not (exact.crash or exact.summary) and (other.global_step or 0) >= (exact.global_step or 0)
    )
    if goes_further or knows_the_end:
        header = replace(run.header, epoch=None, flops=None, tokens=None)
        run = replace(
            run, header=header, damage=None, final=(*_not_closing(exact), *other.final), summary=other.summary
        )
        run = replace(run, status=other.status, global_step=other.global_step, crash=other.crash)
        run = replace(run, seconds_left=other.seconds_left or exact.seconds_left)
    crashes = exact.earlier_crashes or other.earlier_crashes
    if other.crash and not run.crash and not crashes and (other.global_step or 0) < (run.global_step or 0):
        crashes = (other.crash,)
    run = replace(run, earlier_crashes=crashes)
    adds_facts = (run.setup, run.max_steps, crashes) != (exact.setup, exact.max_steps, exact.earlier_crashes)
    if not (adds_rows or adds_facts or goes_further or knows_the_end):
        return exact
    notices = other.notices if adds_rows else ()
    run = replace(run, sources=_both(exact.sources, other.sources), notices=_both(exact.notices, notices))
    return _with_status_of_its_plan(replace(run, resumes=exact.resumes or other.resumes))


def completed(first: Setup, second: Setup) -> Setup:
    """Fill the gaps of the first setup from the second. The training arguments all come from the same one."""
    arguments = first if first.hyperparameters else second
    return replace(arguments, model=first.model or second.model, choices=first.choices or second.choices)


def with_later_evaluation(run: Run, evaluation: Run) -> Run:
    """Add the scores of an evaluate() after training, which writes an event file of its own."""
    values = {name: float(series.values[-1]) for name, series in evaluation.series.items()}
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
        header=Header(**header),
        setup=completed(first.setup, second.setup),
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


def _with_status_of_its_plan(run: Run) -> Run:
    """Work out the status again, because one log may have given the plan and another the last step."""
    if run.crash or run.max_steps is None or run.global_step is None:
        return run
    if run.global_step >= run.max_steps:
        return replace(run, status="finished")
    return replace(run, status="early-stopped" if run.has_ended else "incomplete")


def _pace(run: Run) -> Ints:
    """Return the steps of the series that training logged most often."""
    training = [series.steps for series in run.series.values() if not series.prefix]
    return max(training, key=len, default=np.zeros(0, dtype=np.int64))


def _last_step(run: Run) -> int:
    return int(_pace(run).max(initial=0))


def _not_closing(run: Run) -> list[Final]:
    return [final for final in run.final if final.source in ("no-step", "earlier-summary")]


def _both(first: tuple[str, ...], second: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(dict.fromkeys((*first, *second)))
