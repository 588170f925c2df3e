"""Losses of 0.0 that are really NaN.

The Trainer's `logging_nan_inf_filter` logs a window of non-finite losses as exactly 0.0. A zero
can be real too (rounding, DPO, GRPO), so it takes other evidence to read it as NaN.
"""

from dataclasses import replace

import numpy as np

from reportgen.run import Flags, Run, Series

# A loss logged with 4 decimals reaches a real 0.0 by way of far smaller values than this.
_CLEARLY_POSITIVE = 0.01
_MIN_UNWITNESSED_ZEROS = 3


def unmasked(run: Run) -> Run:
    loss = run.loss
    if loss is None or not (loss.values == 0).any():
        return run
    hidden = _hidden(run, loss)
    series = {**run.series, loss.name: replace(loss, values=np.where(hidden, np.nan, loss.values))}
    return replace(run, series=series, hidden_nan_steps=tuple(loss.steps[hidden].tolist()))


def _hidden(run: Run, loss: Series) -> Flags:
    zero = loss.values == 0
    dead = _final_stretch(zero | ~np.isfinite(loss.values))
    bad_gradient = np.zeros(len(loss), dtype=bool)
    if run.grad_norm is not None:
        bad_gradient = np.isin(loss.steps, run.grad_norm.steps[~np.isfinite(run.grad_norm.values)])
    lasting = _final_stretch(bad_gradient)
    if run.reward is not None:
        return zero & lasting if lasting.sum() > 1 else np.zeros_like(lasting)
    hidden: Flags = zero & (bad_gradient if not (zero & ~bad_gradient & ~dead).any() else lasting)
    if dead.any() and _died(run, loss, dead):
        hidden |= zero & dead
    return hidden


def _died(run: Run, loss: Series, dead: Flags) -> bool:
    """Whether the zeros that end the log are NaN, on evidence other than the gradient."""
    onset, alive = loss.steps[dead][0], loss.values[~dead]
    abrupt = len(alive) == 0 or np.median(alive[-3:]) > _CLEARLY_POSITIVE
    evaluations = [series.values[series.steps >= onset] for series in run.eval_losses]
    if any(map(len, evaluations)):
        return bool(abrupt and not np.isfinite(np.concatenate(evaluations)).any())
    return bool(abrupt and len(alive) and run.grad_norm is None and dead.sum() >= _MIN_UNWITNESSED_ZEROS)


def _final_stretch(flags: Flags) -> Flags:
    return np.logical_and.accumulate(flags[::-1])[::-1]
