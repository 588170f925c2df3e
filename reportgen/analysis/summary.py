"""Checks the Trainer's closing summary against the log, to learn which of its numbers describe the whole run."""

from dataclasses import dataclass

import numpy as np

from reportgen.run import RATE_ROUNDING, VALUE_ROUNDING, Run, Series, Summary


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
    contradicted: bool = False
    resume_step: int | None = None


@dataclass(frozen=True)
class BatchSize:
    size: int
    exact: bool
    recorded: bool = False


def audit_summary(run: Run, loss: Series | None, tolerance: float) -> Audit:
    """Compare the summary with the logged losses and steps. `tolerance` is the share by which the means may differ."""
    summary, steps = run.summary, run.global_step
    if summary is None or not steps:
        return Audit()
    counted = _counted_steps(run, summary)
    resume_step = None
    if counted is not None and counted < steps and counted != run.max_steps:
        resume_step = steps - counted
    logged_mean, contradicted = None, False
    broken = loss is not None and not np.isfinite(loss.values[-1])
    if loss and summary.mean_loss is not None and not broken and _covers(loss, steps):
        loss = loss.finite()
        logged_mean = float(np.average(loss.values, weights=_spans(loss)))
        contradicted = not _explains(loss, steps, summary.mean_loss * steps, tolerance)
        if contradicted and resume_step is None:
            resume_step = _resume_step(run, loss, summary.mean_loss * steps)
    if resume_step is not None:
        return Audit(logged_mean=logged_mean, contradicted=True, resume_step=resume_step)
    done = steps / counted if counted else 1
    return Audit(
        mean_loss=None if contradicted or broken else summary.mean_loss,
        runtime=summary.runtime,
        samples_per_second=summary.samples_per_second and summary.samples_per_second * done,
        steps_per_second=summary.steps_per_second and summary.steps_per_second * done,
        throughput_corrected=done < 1,
        logged_mean=logged_mean,
        contradicted=contradicted,
    )


def effective_batch_size(run: Run) -> BatchSize | None:
    """Return the batch size from the training arguments, or else from the summary's throughput."""
    recorded, derived = run.setup.batch_size, _derived_batch_size(run)
    if not recorded or (derived and _processes_shared_batches(run, recorded, derived)):
        return derived
    return BatchSize(recorded, exact=True, recorded=True)


def _processes_shared_batches(run: Run, recorded: int, derived: BatchSize) -> bool:
    """Return whether the throughput shows a tensor parallelism that no saved argument records."""
    processes = run.setup.hyperparameters.get("num_processes")
    sharing, remainder = divmod(recorded, derived.size)
    return isinstance(processes, int) and sharing > 1 and not remainder and processes % sharing == 0


def _derived_batch_size(run: Run) -> BatchSize | None:
    summary = run.summary
    counted = summary and _counted_steps(run, summary)
    if not (summary and counted and summary.samples_per_second and summary.runtime):
        return None
    size = summary.samples_per_second * summary.runtime / counted
    if not 0.5 < size < 1e9:
        return None
    # A short last batch in each epoch pulls the figure below the true one, a multiple of the device's batch.
    device = run.header.device_batch_size or 1
    multiple = max(1, round(size / device)) * device
    nearest = multiple if abs(multiple - size) <= 0.1 * size else round(size)
    return BatchSize(nearest, exact=abs(size - nearest) <= min(0.2, 0.005 * nearest))


def _counted_steps(run: Run, summary: Summary) -> int | None:
    """Return the steps that the throughput counts: all planned ones up to 5.10, and later those of the last launch."""
    if not (summary.runtime and summary.steps_per_second):
        return None
    product = summary.runtime * summary.steps_per_second
    slack = 1.01 * (RATE_ROUNDING * summary.runtime + VALUE_ROUNDING * summary.steps_per_second) + 0.5
    for known in (run.global_step, run.max_steps):
        if known and abs(known - product) <= slack:
            return known
    steps, interval = run.global_step or 0, run.header.save_steps or 1
    if not product < steps:
        return None
    # The last launch began at a checkpoint, so a save step counts before the rounded figure.
    resumed = round((steps - product) / interval) * interval
    if abs(resumed - (steps - product)) > slack:
        resumed = round(steps - product)
    return steps - resumed or None


def _spans(loss: Series) -> np.ndarray:
    """Return the number of steps that each row is the mean of."""
    return np.diff(loss.steps, prepend=0)


def _covers(loss: Series, steps: int) -> bool:
    """Whether the log runs from the start, with no stretch missing, through at least half of the run."""
    spans = _spans(loss)
    return bool(steps / 2 <= loss.steps[-1] <= steps and spans.max() <= 2 * np.median(spans[-len(spans) // 2 :]))


def _explains(loss: Series, steps: int, total: float, tolerance: float) -> bool:
    """Return whether the logged losses add up to the total. Steps after the last row may add any likely loss."""
    sums = loss.values * _spans(loss)
    recent = loss.values[-max(3, len(loss) // 10) :]
    unlogged = steps - loss.steps[-1]
    slack = tolerance * np.abs(sums).sum() + VALUE_ROUNDING * steps
    least, most = min(0, 2 * recent.min()) * unlogged, max(0, 2 * recent.max()) * unlogged
    return bool(least - slack <= total - sums.sum() <= most + slack)


def _resume_step(run: Run, loss: Series, total: float) -> int | None:
    """Return the step of a resume that would explain the total.

    Up to 5.10, train_loss is the last launch's sum divided by all steps.
    """
    steps = run.global_step or 0
    edges = np.append(0, loss.steps)
    unlogged = (steps - edges[-1]) * loss.values[-1]
    remaining = np.append(np.cumsum((loss.values * _spans(loss))[::-1])[::-1], 0) + unlogged
    if loss.values.min() < 0 or not 0 <= total < remaining[0]:
        return None
    edges, remaining = np.append(edges, steps), np.append(remaining, 0)
    step = float(np.interp(total, remaining[::-1], edges[::-1]))
    # A resume starts from a checkpoint. A sum that points elsewhere has some other cause.
    slack = 0.25 * np.median(_spans(loss)) + 0.25 * (steps - loss.steps[-1]) + 0.001 * steps
    intervals = [run.header.save_steps or float(np.median(_spans(loss)))]
    if run.header.epoch:  # Saves may go by epoch.
        intervals.append(steps / run.header.epoch)
    for interval in intervals:
        if interval and abs(round(step / interval) * interval - step) <= slack:
            return round(round(step / interval) * interval) or None
    return None
