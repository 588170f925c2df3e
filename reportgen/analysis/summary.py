"""Checks the Trainer's closing summary against the log, to learn which of its numbers describe the whole run.

The summary is the row that the Trainer logs when training ends:

    {"train_loss": 0.41, "train_runtime": 250.0, "train_samples_per_second": 64.0, "train_steps_per_second": 4.0}

The run time and the speeds show how many steps the summary counts, here 1,000, and the batch size, here 16.
Two things make a summary misleading:

- After a resume, it may describe only the last launch.
- After an early stop, its speeds may count planned steps that were never done.
"""

from dataclasses import dataclass

import numpy as np

from reportgen.run import RATE_ROUNDING, VALUE_ROUNDING, Ints, Run, Series, Summary


@dataclass(frozen=True)
class Audit:
    """What the check found. A number of the summary is None here unless it holds for the whole run."""

    mean_loss: float | None = None
    runtime: float | None = None
    samples_per_second: float | None = None
    steps_per_second: float | None = None
    throughput_corrected: bool = False
    """Whether the logged speeds counted planned steps that an early stop left undone."""
    logged_mean: float | None = None
    """The mean of the logged training losses, if they could be compared with the summary."""
    contradicted: bool = False
    """Whether the log contradicts the summary."""
    resume_step: int | None = None
    """The step from which the last launch went on, if the summary shows a resume."""


@dataclass(frozen=True)
class BatchSize:
    """The number of examples in one step of the optimiser."""

    size: int
    exact: bool
    recorded: bool = False
    """Whether it comes from the training arguments, and not from the throughput."""


def audit_summary(run: Run, loss: Series | None, tolerance: float) -> Audit:
    """Compare the summary with the logged losses and steps. `tolerance` is the share by which the means may differ."""
    summary = run.summary
    steps = run.global_step
    if summary is None or not steps:
        return Audit()
    if run.unit != "step":  # The summary counts steps, so such a log cannot check its mean loss or its speeds.
        return Audit(runtime=summary.runtime)

    # A throughput that counts too few steps is that of a resumed launch.
    counted_steps = _counted_steps(run, summary)
    resume_step = None
    if counted_steps is not None and counted_steps < steps and counted_steps != run.max_steps:
        resume_step = steps - counted_steps

    # So may be a mean loss that the logged losses do not add up to.
    logged_mean = None
    contradicted = False
    ends_non_finite = loss is not None and not np.isfinite(loss.values[-1])
    if loss and summary.mean_loss is not None and not ends_non_finite and _covers_the_run(loss, steps):
        loss = loss.finite()
        logged_mean = float(np.average(loss.values, weights=_steps_per_row(loss)))
        total_loss = summary.mean_loss * steps
        contradicted = not _adds_up_to(loss, steps, total_loss, tolerance)
        if contradicted and resume_step is None:
            resume_step = _resume_step_from_loss(run, loss, total_loss)

    if resume_step is not None:
        return Audit(logged_mean=logged_mean, contradicted=True, resume_step=resume_step)
    mean_loss = None if contradicted or ends_non_finite else summary.mean_loss
    if run.resumes:  # The Trainer times each launch on its own.
        return Audit(mean_loss=mean_loss, logged_mean=logged_mean, contradicted=contradicted)

    share_done = steps / counted_steps if counted_steps else 1
    return Audit(
        mean_loss=mean_loss,
        runtime=summary.runtime,
        samples_per_second=_correct_speed(summary.samples_per_second, share_done),
        steps_per_second=_correct_speed(summary.steps_per_second, share_done),
        throughput_corrected=share_done < 1,
        logged_mean=logged_mean,
        contradicted=contradicted,
    )


def effective_batch_size(run: Run) -> BatchSize | None:
    """Return the batch size from the training arguments, or else from the summary's throughput."""
    recorded = run.setup.batch_size
    derived = _batch_size_from_throughput(run)
    if not recorded:
        return derived
    if derived and _shows_tensor_parallelism(run, recorded, derived):
        return derived
    return BatchSize(recorded, exact=True, recorded=True)


def _counted_steps(run: Run, summary: Summary) -> int | None:
    """Return the number of steps that the throughput counts, or None if that is unknown.

    Up to transformers 5.10 those are all planned steps. Later versions count the steps of the last launch.
    """
    runtime = summary.runtime
    speed = summary.steps_per_second
    if not runtime or not speed or run.unit != "step":
        return None
    estimate = runtime * speed
    # Both factors were rounded before they were logged.
    slack = 1.01 * (RATE_ROUNDING * runtime + VALUE_ROUNDING * speed) + 0.5
    for known_steps in (run.global_step, run.max_steps):
        if known_steps and abs(known_steps - estimate) <= slack:
            return known_steps

    steps = run.global_step or 0
    if not estimate < steps:
        return None
    # The last launch began at a checkpoint, so prefer a save step to the rounded estimate.
    uncounted_steps = steps - estimate
    save_interval = run.header.save_steps or 1
    resume_step = round(uncounted_steps / save_interval) * save_interval
    if abs(resume_step - uncounted_steps) > slack:
        resume_step = round(uncounted_steps)
    if resume_step == steps:
        return None
    return steps - resume_step


def _correct_speed(speed: float | None, share_done: float) -> float | None:
    """Return the speed for the steps that were really done, which are this share of the counted ones."""
    if not speed:
        return speed
    return speed * share_done


def _steps_per_row(loss: Series) -> Ints:
    """Return the number of steps that each row is the mean of."""
    return np.diff(loss.steps, prepend=0)


def _covers_the_run(loss: Series, steps: int) -> bool:
    """Return whether the log runs from the start, with no stretch missing, through at least half of the run."""
    if not steps / 2 <= loss.steps[-1] <= steps:
        return False
    spans = _steps_per_row(loss)
    second_half = spans[-len(spans) // 2 :]
    return bool(spans.max() <= 2 * np.median(second_half))


def _adds_up_to(loss: Series, steps: int, total_loss: float, tolerance: float) -> bool:
    """Return whether the logged losses add up to the total."""
    row_sums = loss.values * _steps_per_row(loss)
    slack = tolerance * np.abs(row_sums).sum() + VALUE_ROUNDING * steps

    # Each step after the last row may add any loss between zero and twice a recent value.
    recent = loss.values[-max(3, len(loss) // 10) :]
    unlogged_steps = steps - loss.steps[-1]
    least_unlogged = min(0, 2 * recent.min()) * unlogged_steps
    most_unlogged = max(0, 2 * recent.max()) * unlogged_steps

    unexplained = total_loss - row_sums.sum()
    return bool(least_unlogged - slack <= unexplained <= most_unlogged + slack)


def _resume_step_from_loss(run: Run, loss: Series, total_loss: float) -> int | None:
    """Return the step of a resume that would explain the summary's total loss, or None.

    Up to transformers 5.10, `train_loss` is the last launch's sum divided by all steps. For example, a constant
    loss of 2.0 gives a `train_loss` of 0.5 if the last launch did steps 750 to 1,000.
    """
    steps = run.global_step or 0
    row_sums = loss.values * _steps_per_row(loss)
    # The steps after the last row are taken to have the loss of that row.
    starts = np.append(0, loss.steps)
    unlogged_loss = (steps - starts[-1]) * loss.values[-1]
    # remaining[i] is the sum of the losses from step starts[i] to the end of the run.
    sums_to_last_row = np.cumsum(row_sums[::-1])[::-1]
    remaining = np.append(sums_to_last_row, 0) + unlogged_loss
    if loss.values.min() < 0 or not 0 <= total_loss < remaining[0]:
        return None

    starts = np.append(starts, steps)
    remaining = np.append(remaining, 0)
    # np.interp needs rising values, so both arrays are reversed.
    estimate = float(np.interp(total_loss, remaining[::-1], starts[::-1]))
    # A resume starts from a checkpoint. A total that points to another step has some other cause.
    return _nearby_save_step(run, loss, estimate)


def _nearby_save_step(run: Run, loss: Series, step: float) -> int | None:
    """Return the step near this one at which a checkpoint may have been saved, or None. Step 0 does not count."""
    steps = run.global_step or 0
    logging_interval = np.median(_steps_per_row(loss))
    unlogged_steps = steps - loss.steps[-1]
    slack = 0.25 * logging_interval + 0.25 * unlogged_steps + 0.001 * steps

    save_intervals = [run.header.save_steps or float(logging_interval)]
    if run.header.epoch:  # Saves may go by epoch.
        save_intervals.append(steps / run.header.epoch)
    for interval in save_intervals:
        if not interval:
            continue
        save_step = round(step / interval) * interval
        if abs(save_step - step) <= slack:
            return round(save_step) or None
    return None


def _batch_size_from_throughput(run: Run) -> BatchSize | None:
    """Return the samples that the summary counts, divided by the steps that it counts."""
    summary = run.summary
    if summary is None:
        return None
    counted_steps = _counted_steps(run, summary)
    if not (counted_steps and summary.samples_per_second and summary.runtime):
        return None
    estimate = summary.samples_per_second * summary.runtime / counted_steps
    if not 0.5 < estimate < 1e9:
        return None

    # The true size is a multiple of the device's batch. A short last batch in each epoch pulls the estimate below it.
    device_size = run.header.device_batch_size or 1
    size = max(1, round(estimate / device_size)) * device_size
    if abs(size - estimate) > 0.1 * estimate:
        return BatchSize(round(estimate), exact=False)
    is_exact = abs(estimate - size) <= min(0.2, 0.005 * size)
    return BatchSize(size, exact=is_exact)


def _shows_tensor_parallelism(run: Run, recorded: int, derived: BatchSize) -> bool:
    """Return whether the throughput shows that several processes shared each batch. No saved argument records that.

    For example, 4 processes with a batch of 8 give a recorded size of 32. If they work in pairs, the size is 16.
    """
    processes = run.setup.hyperparameters.get("num_processes")
    group_size, remainder = divmod(recorded, derived.size)
    if not isinstance(processes, int) or remainder:
        return False
    return group_size > 1 and processes % group_size == 0
