"""Reads the fp16 loss scale, which the Trainer never logs."""

from typing import Any


def read_loss_scale(args: Any, optimizer: Any) -> float | None:
    """Return the current fp16 loss scale, or None if the loss is not scaled."""
    scaler = getattr(optimizer, "scaler", None)
    if scaler is not None and scaler.is_enabled():
        return float(scaler.get_scale())

    # DeepSpeed keeps the scale in its own optimizer, and has one of 1 under bf16 too.
    if not args.fp16:
        return None
    inner_optimizer = getattr(optimizer, "optimizer", None)
    fallback = getattr(inner_optimizer, "cur_scale", None)
    scale = getattr(inner_optimizer, "loss_scale", fallback)
    if isinstance(scale, int | float):
        return float(scale)
    return None
