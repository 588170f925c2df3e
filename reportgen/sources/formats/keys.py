"""Tells from a row's keys whether it is a training row, an evaluation or the closing summary.

These are the keys of three typical rows:

    training      loss, grad_norm, learning_rate, epoch
    evaluation    eval_loss, eval_f1, eval_runtime, eval_samples_per_second, epoch
    summary       train_loss, train_runtime, train_samples_per_second, total_flos, epoch
"""

import re
from collections.abc import Collection, Mapping
from itertools import product

from reportgen.sources.values import as_step

EPOCH_KEYS = ("epoch", "train/epoch")
# ms-swift and Megatron write these as "5/200".
STEP_OF_TOTAL_KEYS = ("global_step/max_steps", "iteration")
SUMMARY_KEYS = {"train_loss", "train_runtime", "train_samples_per_second", "train_steps_per_second"}

TRACKER_PREFIXES = ("train/", "eval/", "test/")
"""The Trainer gives every key one of these before it hands the key to a tracker."""

_TRAINING_KEYS = ("loss", "train/loss", "learning_rate", "lr", "reward", "embedding_loss")
_USUAL_PREFIXES = ("eval", "test", "predict", "validation", "valid", "val", "dev")
_USUAL_SET_NAMES = ("train", "test", "validation", "val", "dev")
_SEPARATORS = "_/"
_USUAL_SET_PREFIXES = frozenset(map("".join, product(("eval", "val"), _SEPARATORS, _USUAL_SET_NAMES)))
_TIMING_SUFFIXES = ("_samples_per_second", "_runtime", "/samples_per_second", "/runtime")

# Other tools name the set in other ways than with the Trainer's prefix.
_SET_WORDS = "(?:eval|test|validation|valid|val)"
_SET_IN_OTHER_TOOLS = re.compile(
    rf"(?i)^{_SET_WORDS}(?=[\W_]+\w)"  # Validation Loss
    rf"|(?<=^epoch[/_]){_SET_WORDS}(?=_)"  # epoch/val_loss
    rf"|(?<=\w[/_ ]){_SET_WORDS}$"  # Loss/val, acc_test
)


def strip_train_prefix(key: str) -> str:
    """Return a key without the `train/` that trackers put in front of everything but evaluations."""
    return key.removeprefix("train/")


def key_as_logged(tracker_key: str) -> str:
    """Return the key that the Trainer logged: `loss` for a tracker's `train/loss`, and `eval_f1` for `eval/f1`."""
    if tracker_key.startswith(("eval/", "test/")):
        return tracker_key.replace("/", "_", 1)
    return strip_train_prefix(tracker_key)


def is_timing(key: str) -> bool:
    """Return whether a key is a run time or a speed. Those differ between two launches that are otherwise equal."""
    return key.endswith(("runtime", "_per_second"))


def is_training_row(keys: Collection[str]) -> bool:
    """Return whether a row was logged by a training step. Readers use it to tell where a new launch begins."""
    return any(key in keys for key in _TRAINING_KEYS)


def is_summary(keys: Collection[str], *, only_one: bool) -> bool:
    """Return whether a row with these keys closes a launch. `only_one` says that no other row has the same keys.

    `train_loss` alone is no proof. Scripts log a `train_loss` of their own too, and a callback may evaluate the
    training set under that prefix. Such a row comes more than once, or has scores such as `train_accuracy`.
    """
    names = set(map(strip_train_prefix, keys))
    if _has_training_loss(keys):
        return False
    if "total_flos" in names:
        return True
    if not only_one or "train_loss" not in names:
        return False
    other_names = names - SUMMARY_KEYS
    has_scores = any(name.startswith("train_") and "_per_" not in name for name in other_names)
    return not has_scores


def has_the_trainers_keys(keys: Collection[str]) -> bool:
    """Return whether a log in a form that any tool can write has keys that only the Trainer gives."""
    names = {strip_train_prefix(key).replace("/", "_") for key in keys}
    if {"loss", "grad_norm", "learning_rate"} <= names:
        return True
    return any(name.endswith("_runtime") for name in names)


def stated_position(row: Mapping[str, object]) -> tuple[int | None, int | None]:
    """Return the step and the planned steps that a row states in the form "5/200", or None for each."""
    for key in STEP_OF_TOTAL_KEYS:
        if key in row:
            step, _, planned_steps = str(row[key]).partition("/")
            return as_step(step), as_step(planned_steps)
    return None, None


def eval_prefixes(keys: Collection[str], *, may_be_summary: bool = True) -> dict[str, str]:
    """Return the prefix of each key that has one, such as `eval` or `eval_<set>`.

    If the row cannot be the summary, `train_*` keys with a throughput are an evaluation of the training set.
    """
    has_training_loss = _has_training_loss(keys)
    is_ppo_row = any(strip_train_prefix(key).startswith("objective/") for key in keys)

    known_prefixes = {*_USUAL_PREFIXES, *_named_set_prefixes(keys)}
    if not may_be_summary and "train_samples_per_second" in keys and not has_training_loss:
        known_prefixes.add("train")
    if is_ppo_row:  # PPO's `val/` is its value function.
        known_prefixes.remove("val")
    if any(key.startswith("val/") for key in keys):
        known_prefixes.add("metrics")  # Ultralytics measures `metrics/` on the validation set.

    is_from_trainer = has_training_loss or is_ppo_row
    prefixes = {}
    for key in keys:
        prefix = _longest_prefix(key, known_prefixes)
        if prefix:
            prefixes[key] = prefix
        elif " " in key or not is_from_trainer:
            set_word = _SET_IN_OTHER_TOOLS.search(key)
            if set_word:
                prefixes[key] = set_word[0].lower()
    return prefixes


def _named_set_prefixes(keys: Collection[str]) -> Collection[str]:
    """Return the prefixes of named eval sets.

    A name may hold underscores, so its timing key shows where it ends: `eval_my_set_runtime` gives `eval_my_set`.
    A row without such a key, or with a training loss, gets the usual ones, such as `eval_test` and `val/dev`.
    """
    timed_prefixes = set()
    for key in keys:
        for suffix in _TIMING_SUFFIXES:
            if key.endswith(suffix):
                prefix = key.removesuffix(suffix)
                if strip_train_prefix(prefix) not in ("train", ""):
                    timed_prefixes.add(prefix)
    if timed_prefixes and not _has_training_loss(keys):
        return timed_prefixes
    return _USUAL_SET_PREFIXES


def _longest_prefix(key: str, known_prefixes: set[str]) -> str | None:
    """Return the longest of the known prefixes that is followed in the key by a separator and a name."""
    for end in range(len(key) - 2, 0, -1):
        if key[end] in _SEPARATORS and key[:end] in known_prefixes:
            return key[:end]
    return None


def _has_training_loss(keys: Collection[str]) -> bool:
    return "loss" in keys or "train/loss" in keys
