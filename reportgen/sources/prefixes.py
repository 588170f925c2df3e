"""Which evaluation each key of a row belongs to."""

from collections.abc import Collection

_USUAL = ("eval", "test", "predict", "validation", "valid", "dev")
_TIMINGS = ("_samples_per_second", "_runtime")


def eval_prefixes(keys: Collection[str]) -> dict[str, str]:
    """The prefix of each key that has one. A set's name may hold underscores, so its timing key shows where it ends."""
    timed = {key.removesuffix(ending) for key in keys for ending in _TIMINGS if key.endswith(ending)}
    known = {*_USUAL, *(timed - {"train", ""} if "loss" not in keys else ())}
    found = {}
    for key in keys:
        heads = (key[:end] for end in range(len(key) - 2, 0, -1) if key[end] in "_/")
        if prefix := next((head for head in heads if head in known), None):
            found[key] = prefix
    return found
