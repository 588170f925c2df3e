"""Decides whether a value in a card's `model-index` is the same measurement as one of the run's scores.

In this package, a result is one item of the `results` of a `model-index`, and an entry is one of its `metrics`:

    - task: {type: automatic-speech-recognition}
      dataset: {name: acme/ward, type: acme/ward, config: en, split: test}
      metrics:
      - {name: Wer, type: wer, value: 0.18}

A value is the same measurement if the result has our task, dataset, config and split, and the entry has our metric.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reportgen.analysis.metrics.eval_sets import VALIDATION, EvalSet, eval_set_of
from reportgen.analysis.metrics.names import words
from reportgen.analysis.metrics.scales import is_too_large_for_a_fraction
from reportgen.analysis.result.score import Score
from reportgen.config import schema
from reportgen.wording import listing, listing_with_verb, printable

_DECIMALS = 12  # A converted value is rounded, so that 0.7125 gives 71.25 and no trail of digits.

Entry = dict[str, Any]
"""A result or one of its entries, as it was parsed from YAML."""


class Unwritable(Exception):
    """No valid result can be written. The message says what is missing."""


@dataclass(frozen=True)
class Target:
    """The task, dataset and split of the result that is to be written."""

    task: str
    dataset: str
    config: str | None
    split: str | None
    index: int | None
    """The position of the result to update, or None to add a new one."""


@dataclass(frozen=True)
class Measurement:
    """A score as the `model-index` names it."""

    score: Score
    name: str
    type: str

    def entry(self) -> Entry:
        """Return the score as an entry of a result's `metrics`."""
        return {"name": self.name, "type": self.type, "value": self.score.value}

    def is_stated_by(self, entry: Entry) -> bool:
        """Return whether an entry is this measurement.

        Its name has to match too, because a type such as `rouge` covers several metrics.
        """
        if entry.get("args") or entry.get("config"):  # The metric was computed with options of its own.
            return False
        entry_name = words(str(entry.get("name") or entry.get("type")))
        entry_type = words(str(entry.get("type") or ""))
        # The entry's type may be a part of ours, as `rouge` is of `rouge1`.
        return entry_name == words(self.name) and entry_type in words(self.type)


# Choosing the result


def find_target(metadata: Mapping[str, Any], results: list[Entry], settings: schema.Card, split: str | None) -> Target:
    """Return where the scores of a split belong. A split of None stands for the validation set.

    The task and dataset come from the user, else from the one result that can be ours, else from the card's tags.
    """
    positions = []
    for position, result in enumerate(results):
        if _can_be_ours(result, settings, split):
            positions.append(position)
    if len(positions) > 1:
        raise Unwritable("several results in the card could belong to this run; choose one with --task and --dataset")

    if positions:
        index = positions[0]
        our_results = [results[index]]
    else:
        index = None
        # A result of this run on another split names the same task and dataset.
        our_results = [result for result in results if _can_be_ours(result, settings, None)]

    task = settings.task or _infer_type("task", our_results, metadata.get("pipeline_tag"))
    dataset = settings.dataset or _infer_type("dataset", our_results, metadata.get("datasets"))
    if task and dataset:
        return Target(task, dataset, settings.dataset_config, split, index)

    if index is None and any(_get_field(result, "dataset", "type") for result in results):
        raise Unwritable(
            "the card's results may be for another task or dataset; "
            "describe this run's evaluation with --task, --dataset, --split and --dataset-config"
        )
    missing = []
    if not task:
        missing.append("task")
    if not dataset:
        missing.append("dataset")
    flags = listing([f"--{name}" for name in missing])
    raise Unwritable(f"the {listing_with_verb(missing)} unknown; add {flags}")


def _infer_type(part: str, our_results: list[Entry], tag: object) -> str | None:
    """Return the `task` or the `dataset` that our one result names, or else the one that the card's tag names."""
    stated_types = [_get_field(result, part, "type") for result in our_results]
    return _single_string(stated_types) or _single_string(tag)


def _single_string(value: object) -> str | None:
    """Return a value that is a string or a list of exactly one string, as that string. Otherwise return None."""
    if isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, str):
        return value
    return None


def _can_be_ours(result: Entry, settings: schema.Card, split: str | None) -> bool:
    """Return whether a result may be this run's on a split. A task or dataset that one side lacks is no conflict."""
    # A leaderboard's result has a source, and what the Hub has verified is not ours to change.
    if result.get("source") or _is_verified(result):
        return False
    if settings.task and _get_field(result, "task", "type") not in (settings.task, None):
        return False
    if settings.dataset and _get_field(result, "dataset", "type") not in (settings.dataset, None):
        return False

    stated_config = _get_field(result, "dataset", "config") or "default"
    if stated_config != (settings.dataset_config or "default"):
        return False

    stated_split = _get_field(result, "dataset", "split")
    if split is None:  # Then the scores are those of a validation set.
        return stated_split is None or eval_set_of(stated_split) == VALIDATION
    return stated_split == split


def may_be_corrected(result: Entry, settings: schema.Card) -> bool:
    """Return whether we may have written a result's values: it has our form, or it is the one that we would update."""
    splits = [settings.split] if settings.split else [None, "test"]
    if any(_can_be_ours(result, settings, split) for split in splits):
        return True
    return has_our_form(result) and not _is_verified(result)


def has_our_form(result: Entry) -> bool:
    """Return whether a result looks as we write one. The Trainer and people give the task a name."""
    if result.keys() != {"task", "dataset", "metrics"}:
        return False
    if _get_field(result, "task", "name"):
        return False
    return _get_field(result, "dataset", "name") == _get_field(result, "dataset", "type")


def _is_verified(result: Entry) -> bool:
    entries = result.get("metrics") or []
    return any(entry.get("verified") or entry.get("verifyToken") for entry in entries)


def _get_field(result: Entry, part: str, key: str) -> str | None:
    """Return a field of a result's `task` or `dataset` as text, or None if it is not given."""
    fields = result.get(part) or {}
    value = fields.get(key)
    # The Trainer writes an unknown split as the word None, which YAML reads as text.
    if value in (None, "None"):
        return None
    return str(value)


# Choosing and naming the scores


def make_measurements(scores: Sequence[Score], target: Target) -> list[Measurement]:
    """Return the scores that belong in the target, under the names that the `model-index` uses."""
    candidates = _scores_for_target(scores, target)
    chosen = [score for score in candidates if not score.metric.lacks_its_scale]
    if not chosen:
        raise Unwritable("the unit of the scores is unknown; set metrics.units in the config")

    has_several_sets = len({_eval_set(score) for score in chosen}) > 1
    measurements = []
    for score in chosen:
        metric_type = printable(score.metric.bare_name)
        name = metric_type.replace("_", " ").title()  # As the Trainer writes it.
        set_name = printable(_eval_set(score).name)
        if has_several_sets and set_name:
            name += f" ({set_name})"
        measurements.append(Measurement(score, name, metric_type))
    return measurements


def _scores_for_target(scores: Sequence[Score], target: Target) -> list[Score]:
    """Return the scores of the eval set that is named like the config, the dataset or the split, or else all."""
    dataset_name = target.dataset.split("/")[-1]
    for name in (target.config, dataset_name, target.split):
        if not name:
            continue
        matching = [score for score in scores if _is_called(_eval_set(score), name)]
        if matching:
            return matching
    return list(scores)


def _is_called(eval_set: EvalSet, name: str) -> bool:
    return words(name) in (words(eval_set.name), words(eval_set.qualifier))


def _eval_set(score: Score) -> EvalSet:
    return score.metric.eval_set or VALIDATION


def scores_of_split(scores: Sequence[Score], split: object) -> list[Score]:
    """Return the test scores for a split that is called a test, and otherwise the validation scores."""
    wants_test = is_test_split(split)
    return [score for score in scores if score.metric.is_on_test_set == wants_test]


def is_test_split(split: object) -> bool:
    """Return whether a split is called a test. It may be any value that a card's YAML holds."""
    return isinstance(split, str) and eval_set_of(split).split == "test"


# Comparing values


def find_stated_score(entry: Entry, scores: Sequence[Score]) -> Score | None:
    """Return the score that an entry gives with all its digits, as we write it.

    The entry may have the score as it was logged, or converted to or from percent.
    """
    value = entry.get("value")
    if not is_plain_number(value) or "name" not in entry:
        return None
    entry_type = words(str(entry.get("type")))
    for score in scores:
        if entry_type != words(score.metric.bare_name):
            continue
        if value in (score.value, _to_percent(score.value), _to_fraction(score.value)):
            return score
    return None


def value_to_write(old_value: float, score: Score) -> float:
    """Return the score as it was logged, or in percent if it replaces a value that can only be in percent."""
    if score.metric.scale != "fraction":
        return score.value
    in_percent = _to_percent(score.value)
    # An earlier call may have converted it to a value that is too low to show its unit.
    if is_too_large_for_a_fraction(score.metric, old_value) or old_value == in_percent:
        return in_percent
    return score.value


def is_plain_number(value: object) -> bool:
    """Return whether a value from YAML is a number. To Python, `true` is an int too."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def _to_percent(fraction: float) -> float:
    return round(fraction * 100, _DECIMALS)


def _to_fraction(percent: float) -> float:
    return round(percent / 100, _DECIMALS)
