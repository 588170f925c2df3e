"""Tells from a row's keys whether it is a training row, an evaluation or the closing summary."""

import re
from collections.abc import Collection, Mapping

from reportgen.sources.values import as_step

EPOCH_KEYS = ("epoch", "train/epoch")
STEP_OF_TOTAL_KEYS = ("global_step/max_steps", "iteration")  # ms-swift and Megatron write these as "5/200".

_USUAL_PREFIXES = ("eval", "test", "predict", "validation", "valid", "val", "dev")
_USUAL_SETS = ("train", "test", "validation", "val", "dev")
_SEPARATORS = "_/"
_TIMINGS = tuple(separator + name for separator in _SEPARATORS for name in ("samples_per_second", "runtime"))
# Other tools write `Validation Loss`, `epoch/val_loss`, `Loss/val` or `acc_test`.
_SET_WORDS = "(?:eval|test|validation|valid|val)"
_SET_ELSEWHERE = re.compile(
    rf"(?i)^{_SET_WORDS}(?=[\W_]+\w)|(?<=^epoch[/_]){_SET_WORDS}(?=_)|(?<=\w[/_ ]){_SET_WORDS}$"
)
SUMMARY_KEYS = {"train_loss", "train_runtime", "train_samples_per_second", "train_steps_per_second"}


def bare(key: str) -> str:
    """Return a key without the `train/` that trackers put in front of everything but evaluations."""
    return key.removeprefix("train/")


def is_timing(key: str) -> bool:
    """Return whether a key is a run time or a speed. Those differ between two launches that are otherwise equal."""
    return key.endswith(("runtime", "_per_second"))


def eval_prefixes(keys: Collection[str], *, may_be_summary: bool = True) -> dict[str, str]:
    """Return the prefix of each key that has one, such as `eval` or `eval_<set>`.

    If the row cannot be the summary, `train_*` keys with a throughput are an evaluation of the training set.
    """
    known = {*_USUAL_PREFIXES, *_set_prefixes(keys)}
    if not may_be_summary and "train_samples_per_second" in keys and not _has_training_loss(keys):
        known.add("train")
    if any(bare(key).startswith("objective/") for key in keys):  # PPO's `val/` is its value function.
        known.remove("val")
    if any(key.startswith("val/") for key in keys):  # Ultralytics measures `metrics/` on the validation set.
        known.add("metrics")
    found = {}
    is_the_trainers = _has_training_loss(keys) or any(bare(key).startswith("objective/") for key in keys)
    for key in keys:
        heads = (key[:end] for end in range(len(key) - 2, 0, -1) if key[end] in _SEPARATORS)
        if prefix := next((head for head in heads if head in known), None):
            found[key] = prefix
        elif (" " in key or not is_the_trainers) and (named := _SET_ELSEWHERE.search(key)):
            found[key] = named[0].lower()
    return found


def is_summary(keys: Collection[str], *, only_one: bool) -> bool:
    """Whether a row with these keys closes a launch. `only_one` says that no other row has the same keys.

    Scripts log a `train_loss` of their own too, and a callback may evaluate the training set under that prefix.
    """
    names = set(map(bare, keys))
    if _has_training_loss(keys):
        return False
    if "total_flos" in names:
        return True
    own_metrics = {name for name in names - SUMMARY_KEYS if name.startswith("train_") and "_per_" not in name}
    return only_one and "train_loss" in names and not own_metrics


def _set_prefixes(keys: Collection[str]) -> set[str]:
    """Return the prefixes of named eval sets. A name may hold underscores, so its timing key shows where it ends."""
    timed = {key.removesuffix(ending) for key in keys for ending in _TIMINGS if key.endswith(ending)}
    timed = {prefix for prefix in timed if bare(prefix) not in ("train", "")}
    if timed and not _has_training_loss(keys):
        return timed
    return {f"{head}{separator}{name}" for head in ("eval", "val") for separator in _SEPARATORS for name in _USUAL_SETS}


def _has_training_loss(keys: Collection[str]) -> bool:
    return "loss" in keys or "train/loss" in keys


def is_training_row(keys: Collection[str]) -> bool:
    """Return whether a row was logged by a training step. Readers use it to tell where a new launch begins."""
    return any(key in keys for key in ("loss", "train/loss", "learning_rate", "lr", "reward", "embedding_loss"))


def stated_position(row: Mapping[str, object]) -> tuple[int | None, int | None]:
    """Return the step and the planned steps that a row states in the form "5/200", or None for each."""
    for key in STEP_OF_TOTAL_KEYS:
        if key in row:
            step, _, planned = str(row[key]).partition("/")
            return as_step(step), as_step(planned)
    return None, None


def has_the_trainers_keys(keys: Collection[str]) -> bool:
    """Return whether a log in a form that any tool can write has keys that only the Trainer gives."""
    names = {bare(key).replace("/", "_") for key in keys}
    return {"loss", "grad_norm", "learning_rate"} <= names or any(name.endswith("_runtime") for name in names)
