"""Finds the training losses of 0.0 that are really NaN.

The Trainer's `logging_nan_inf_filter` logs a window of non-finite losses as exactly 0.0:

    {"step": 10, "loss": 2.31, "grad_norm": 1.8}
    {"step": 20, "loss": 0.94, "grad_norm": NaN}    Some steps of this window were NaN.
    {"step": 30, "loss": 0.0, "grad_norm": NaN}     All of them were.

A zero can be real too (rounding, DPO, GRPO), so it takes other evidence to read it as NaN. That evidence is the
gradient norm, the eval loss, or a sudden fall to zero that lasts to the end of the log.
"""

from dataclasses import replace

import numpy as np

from reportgen.analysis.metrics.metric import MetricSet
from reportgen.config.schema import TrainingKind
from reportgen.run import VALUE_ROUNDING, Flags, Run, Series

# A loss logged with 4 decimals reaches a real 0.0 by way of far smaller values than this.
_CLEARLY_POSITIVE = 0.01
# The level before the zeros is the median of this many rows, which ignores one row that was partly NaN.
_ROWS_BEFORE_THE_ZEROS = 3
# With no gradient norm and no evaluation to confirm a NaN, it takes this many rows.
_MIN_UNCONFIRMED_ZEROS = 3


def restore_hidden_nans(run: Run, metrics: MetricSet, kind: TrainingKind) -> tuple[Run, MetricSet]:
    """Return the run and its metrics with NaN in place of each zero loss that hides a NaN."""
    loss = metrics.loss
    if loss is None or not (loss.logged.values == 0).any():
        return run, metrics

    is_hidden = _find_hidden_nans(run, loss.logged, metrics, kind)
    restored = replace(loss.logged, values=np.where(is_hidden, np.nan, loss.logged.values))
    # A run from `load` has been through this before.
    hidden_steps = tuple(sorted({*run.hidden_nan_steps, *restored.steps[is_hidden].tolist()}))
    run = replace(run, series={**run.series, loss.name: restored}, hidden_nan_steps=hidden_steps)

    is_partly_nan = _find_partly_nan_rows(restored, is_hidden, metrics)
    loss = replace(loss, logged=restored, series=restored.where(~is_partly_nan))
    return run, metrics.updated(loss)


def _find_hidden_nans(run: Run, loss: Series, metrics: MetricSet, kind: TrainingKind) -> Flags:
    """Return for each row of the loss whether it is a zero that hides a NaN."""
    is_zero: Flags = loss.values == 0
    has_bad_gradient = _find_bad_gradients(loss, metrics)
    gradient_stays_bad = _true_to_the_end(has_bad_gradient)

    if kind == "reinforcement":
        # Zeros are usual here, so a single overflow beside one of them shows nothing.
        if gradient_stays_bad.sum() > 1:
            return is_zero & gradient_stays_bad
        return np.zeros(len(loss), dtype=bool)

    # The tail is the stretch at the end of the log in which every loss is zero or not finite.
    in_tail = _true_to_the_end(is_zero | ~np.isfinite(loss.values))
    has_real_zeros = (is_zero & ~has_bad_gradient & ~in_tail).any()
    if has_real_zeros:  # Then a zero beside a passing overflow may be real too.
        is_hidden = is_zero & gradient_stays_bad
    else:
        is_hidden = is_zero & has_bad_gradient

    is_tail_nan = in_tail.any() and _tail_looks_like_nan(loss, in_tail, metrics)
    if is_tail_nan and not _summary_shows_small_losses(run, loss, in_tail):
        is_hidden |= is_zero & in_tail
    return is_hidden


def _tail_looks_like_nan(loss: Series, in_tail: Flags, metrics: MetricSet) -> bool:
    """Return whether the zeros that end the log are NaN, on evidence other than the gradient."""
    earlier_losses = loss.values[~in_tail]
    if len(earlier_losses):
        level_before = np.median(earlier_losses[-_ROWS_BEFORE_THE_ZEROS:])
        if level_before <= _CLEARLY_POSITIVE:
            return False

    # If the model was evaluated during the tail, the eval losses decide.
    tail_start = loss.steps[in_tail][0]
    eval_losses = []
    for metric in metrics.in_role("eval-loss"):
        values = metric.series.values[metric.series.steps >= tail_start]
        if len(values):
            eval_losses.append(values)
    if eval_losses:
        return not np.isfinite(np.concatenate(eval_losses)).any()

    if not len(earlier_losses) or metrics.grad_norm is not None:
        return False
    return bool(in_tail.sum() >= _MIN_UNCONFIRMED_ZEROS)


def _summary_shows_small_losses(run: Run, loss: Series, in_tail: Flags) -> bool:
    """Return whether the summary's mean shows that the zeros of the tail were small losses.

    A loss that was rounded to zero still adds a little to that mean. A filtered NaN adds nothing.
    """
    if run.summary is None or run.summary.mean_loss is None or loss.steps[-1] != run.global_step:
        return False
    steps_per_row = np.diff(loss.steps, prepend=0)
    summary_total = run.summary.mean_loss * loss.steps[-1]
    total_before_tail = (loss.values * steps_per_row)[~in_tail].sum()
    excess = summary_total - total_before_tail

    # The excess must be more than the rounding of the earlier rows explains, but within the rounding of all rows.
    rounding_before_tail = VALUE_ROUNDING * steps_per_row[~in_tail].sum()
    rounding_of_all_rows = VALUE_ROUNDING * steps_per_row.sum()
    return bool(rounding_before_tail < excess <= rounding_of_all_rows)


def _find_partly_nan_rows(loss: Series, is_hidden: Flags, metrics: MetricSet) -> Flags:
    """Mark the rows in which a NaN began. The filter counts their bad steps too low, so they are no real losses."""
    is_next_hidden = np.append(is_hidden[1:], False)
    has_several_steps = np.diff(loss.steps, prepend=0) > 1
    is_partly_nan: Flags = is_next_hidden & np.isfinite(loss.values) & has_several_steps
    if metrics.grad_norm:
        # The logged norm is that of the window's last step. Where it is finite, the whole window was good.
        is_partly_nan &= _find_bad_gradients(loss, metrics)
    return is_partly_nan


def _find_bad_gradients(loss: Series, metrics: MetricSet) -> Flags:
    """Return for each row of the loss whether the gradient norm at its step is NaN or infinite."""
    if metrics.grad_norm is None:
        return np.zeros(len(loss), dtype=bool)
    norms = metrics.grad_norm.series
    bad_steps = norms.steps[~np.isfinite(norms.values)]
    return np.isin(loss.steps, bad_steps)


def _true_to_the_end(flags: Flags) -> Flags:
    """Keep only the unbroken stretch of true flags at the end: [1, 0, 1, 1] gives [0, 0, 1, 1]."""
    return np.logical_and.accumulate(flags[::-1])[::-1]
