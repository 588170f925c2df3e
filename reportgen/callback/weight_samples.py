"""Reads a few values of each tensor of a model in memory.

It never calls `state_dict()`, with which FSDP gathers from all processes.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from reportgen.sources.weights.stamps import Sample, sampled_ranges

_DTYPE_NAMES = {torch.float64: "F64", torch.float32: "F32", torch.float16: "F16", torch.bfloat16: "BF16"}
# A tensor on `meta` has no values, and reading one on `xla` compiles a graph.
_UNREADABLE_DEVICES = ("meta", "xla")
# The attributes with which DeepSpeed's ZeRO-3, FSDP and DTensor mark a parameter that holds only a shard.
_MARKS_OF_A_SHARD = ("ds_id", "_is_flat_param", "_fsdp_flattened", "placements")


def sample_weights(model: Any) -> tuple[list[Sample], list[Sample]]:
    """Return the samples of the base model and of the active adapter. A sharded or offloaded model has none."""
    model = getattr(model, "_orig_mod", model)  # torch.compile wraps the model.
    tensors = dict(_saved_tensors(model))
    if not all(map(_is_held_here, tensors.values())):
        return [], []
    samples = _read_samples({name: tensor for name, tensor in tensors.items() if _holds_floats(tensor)})

    # peft keeps the tensors of each adapter under its name, as in `q_proj.lora_A.default.weight`.
    adapter_names = set(getattr(model, "peft_config", None) or ())
    owners_of_each = [adapter_names.intersection(sample.name.split(".")) for sample in samples]
    # A merged model may keep the config of an adapter that it no longer has.
    active_names = _active_adapters(model) if any(owners_of_each) else set()
    base = []
    adapter = []
    for sample, owners in zip(samples, owners_of_each, strict=True):
        if not owners:
            base.append(sample)
        elif owners & active_names:
            adapter.append(sample)
    return base, adapter


def _saved_tensors(model: Any) -> Iterator[tuple[str, Any]]:
    """Yield the parameters and the buffers that a save would hold. Tied weights come once."""
    unsaved_names = set(getattr(model, "_keys_to_ignore_on_save", None) or ())
    seen = set()
    for prefix, module in model.named_modules():
        for key, tensor in (module._parameters | module._buffers).items():
            name = f"{prefix}.{key}" if prefix else key
            if tensor is None or key in module._non_persistent_buffers_set or name in unsaved_names:
                continue
            if id(tensor) not in seen:
                seen.add(id(tensor))
                yield name, tensor


def _is_held_here(tensor: Any) -> bool:
    is_shard = any(hasattr(tensor, mark) for mark in _MARKS_OF_A_SHARD)
    return not is_shard and tensor.device.type not in _UNREADABLE_DEVICES


def _holds_floats(tensor: Any) -> bool:
    """Quantised weights may claim a dtype of floats: those of bitsandbytes have a state, and torchao's a class."""
    is_quantised = hasattr(tensor, "quant_state") or type(tensor.data) is not torch.Tensor
    return tensor.dtype in _DTYPE_NAMES and tensor.numel() > 0 and not is_quantised


def _active_adapters(model: Any) -> set[str]:
    """Return the names of the adapters that a forward pass uses. There are none inside `disable_adapter()`."""
    for module in model.modules():
        if getattr(module, "disable_adapters", None) is True:
            return set()
    active = model.active_adapters  # A property in peft, and a method in transformers.
    return set(active() if callable(active) else active)


def _read_samples(tensors: dict[str, Any]) -> list[Sample]:
    """Each copy from a GPU waits for it, so all samples on a device are copied at once."""
    samples = []
    for device in {tensor.device for tensor in tensors.values()}:
        on_device = {name: tensor for name, tensor in tensors.items() if tensor.device == device}
        sizes = {tensor.numel() for tensor in on_device.values()}
        positions = {size: torch.from_numpy(_positions(size)).to(device) for size in sizes}
        pieces = [tensor.detach().reshape(-1)[positions[tensor.numel()]].float() for tensor in on_device.values()]
        values = torch.cat(pieces).cpu().numpy()
        start = 0
        for (name, tensor), piece in zip(on_device.items(), pieces, strict=True):
            end = start + piece.numel()
            samples.append(Sample(name, tuple(tensor.shape), _DTYPE_NAMES[tensor.dtype], values[start:end]))
            start = end
    return samples


def _positions(elements: int) -> Any:
    return np.concatenate([np.arange(piece.start, piece.stop) for piece in sampled_ranges(elements)])
