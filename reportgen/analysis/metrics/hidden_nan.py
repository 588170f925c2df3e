"""Losses of 0.0 that are really NaN.

The Trainer's `logging_nan_inf_filter` logs a window of non-finite losses as exactly 0.0. A zero
can be real too (rounding, DPO, GRPO), so it takes other evidence to read it as NaN.
"""

from dataclasses import replace

import numpy as np

from reportgen.analysis.metrics.metric import MetricSet
from reportgen.config.schema import TrainingKind
from reportgen.run import VALUE_ROUNDING, Flags, Run, Series

# A loss logged with 4 decimals reaches a real 0.0 by way of far smaller values than this.
_CLEARLY_POSITIVE = 0.01
_ROWS_BEFORE_THE_ZEROS = 3  # Their median passes over one row that was partly NaN.
_MIN_UNWITNESSED_ZEROS = 3


def restore_hidden_nans(run: Run, metrics: MetricSet, kind: TrainingKind) -> tuple[Run, MetricSet]:
    """Return the run and its metrics with NaN in place of each zero loss that hides a NaN."""
    loss = metrics.loss
    if loss is None or not (loss.logged.values == 0).any():
        return run, metrics
    hidden = _hidden(run, loss.logged, metrics, kind)
    series = replace(loss.logged, values=np.where(hidden, np.nan, loss.logged.values))
    run = replace(run, series={**run.series, loss.name: series}, hidden_nan_steps=tuple(series.steps[hidden].tolist()))
    measured = series.where(~_partly_nan(series, hidden, metrics))
    return run, metrics.updated(replace(loss, logged=series, series=measured))


def _hidden(run: Run, loss: Series, metrics: MetricSet, kind: TrainingKind) -> Flags:
    zero: Flags = loss.values == 0
    bad_gradient = _has_bad_gradient(loss, metrics)
    lastingly_bad = _final_stretch(bad_gradient)
    if kind == "reinforcement":  # Zeros are usual, so one overflow beside one of them shows nothing.
        lasts: Flags = lastingly_bad & (lastingly_bad.sum() > 1)
        return zero & lasts
    dead = _final_stretch(zero | ~np.isfinite(loss.values))
    has_real_zeros = (zero & ~bad_gradient & ~dead).any()
    hidden: Flags = zero & bad_gradient
    if has_real_zeros:  # Then a zero beside a passing overflow may be real too.
        hidden = zero & lastingly_bad
    if dead.any() and _died(loss, dead, metrics) and not _summary_counts_them(run, loss, dead):
        hidden |= zero & dead
    return hidden


def _died(loss: Series, dead: Flags, metrics: MetricSet) -> bool:
    """Whether the zeros that end the log are NaN, on evidence other than the gradient."""
    onset, alive = loss.steps[dead][0], loss.values[~dead]
    if len(alive) and np.median(alive[-_ROWS_BEFORE_THE_ZEROS:]) <= _CLEARLY_POSITIVE:
        return False
    evaluations = [one.series.values[one.series.steps >= onset] for one in metrics.in_role("eval-loss")]
    if any(map(len, evaluations)):
        return not np.isfinite(np.concatenate(evaluations)).any()
    return bool(len(alive) and metrics.grad_norm is None and dead.sum() >= _MIN_UNWITNESSED_ZEROS)


def _summary_counts_them(run: Run, loss: Series, dead: Flags) -> bool:
    """Return whether the summary's mean shows that the zeros were small losses. A filtered NaN adds nothing to it."""
    if run.summary is None or run.summary.mean_loss is None or loss.steps[-1] != run.global_step:
        return False
    spans = np.diff(loss.steps, prepend=0)
    excess = run.summary.mean_loss * loss.steps[-1] - (loss.values * spans)[~dead].sum()
    return bool(VALUE_ROUNDING * spans[~dead].sum() < excess <= VALUE_ROUNDING * spans.sum())


def _partly_nan(loss: Series, hidden: Flags, metrics: MetricSet) -> Flags:
    """Mark the row in which the NaN began. The filter counts its bad steps too low, so it is no real loss."""
    before_hidden = np.append(hidden[1:], False) & np.isfinite(loss.values)
    several_steps = np.diff(loss.steps, prepend=0) > 1
    partly: Flags = before_hidden & several_steps
    if metrics.grad_norm:  # That of the window's last step: where it is finite, the window was whole.
        partly &= _has_bad_gradient(loss, metrics)
    return partly


def _has_bad_gradient(loss: Series, metrics: MetricSet) -> Flags:
    if metrics.grad_norm is None:
        return np.zeros(len(loss), dtype=bool)
    norms = metrics.grad_norm.series
    return np.isin(loss.steps, norms.steps[~np.isfinite(norms.values)])


def _final_stretch(flags: Flags) -> Flags:
    return np.logical_and.accumulate(flags[::-1])[::-1]
