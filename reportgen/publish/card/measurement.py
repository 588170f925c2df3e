"""Decides whether a value in a card's `model-index` is the same measurement as one of the run's scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from reportgen.analysis.metrics.eval_sets import VALIDATION, EvalSet, eval_set_of
from reportgen.analysis.metrics.names import words
from reportgen.analysis.metrics.scales import admits_only_percent
from reportgen.analysis.result.score import Score
from reportgen.config import schema
from reportgen.wording import listing, listing_with_verb, printable

Entry = dict[str, Any]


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
        name, kind = words(str(entry.get("name") or entry.get("type"))), words(str(entry.get("type") or ""))
        return name == words(self.name) and kind in words(self.type)


def value_like(old: float, score: Score) -> float:
    """Return the score as it was logged, or in percent if it replaces a value that can only be in percent."""
    if score.metric.scale != "fraction":
        return score.value
    in_percent = _times(score.value, 100)
    # An earlier call may have converted it to a value that is too low to show its unit.
    if admits_only_percent(score.metric, old) or old == in_percent:
        return in_percent
    return score.value


def _times(value: float, factor: float) -> float:
    """Multiply and round, so that 0.7125 gives 71.25 and no trail of digits."""
    return round(value * factor, 12)


def find_target(metadata: Mapping[str, Any], results: list[Entry], wanted: schema.Card, split: str | None) -> Target:
    """Return where the scores of a split belong. A split of None stands for the validation set.

    The task and dataset come from the user, else from the one result that can be ours, else from the card's tags.
    """
    ours = [index for index, result in enumerate(results) if _can_be_ours(result, wanted, split)]
    if len(ours) > 1:
        raise Unwritable("the card has several results that could be meant; choose with --task and --dataset")
    index = next(iter(ours), None)
    # A result of this run on another split names the same task and dataset.
    own = [results[place] for place in ours] or [one for one in results if _can_be_ours(one, wanted, None)]
    task = wanted.task or _only([_part(one, "task", "type") for one in own]) or _only(metadata.get("pipeline_tag"))
    dataset = wanted.dataset or _only([_part(one, "dataset", "type") for one in own]) or _only(metadata.get("datasets"))
    if task and dataset:
        return Target(task, dataset, wanted.dataset_config, split, index)
    if any(_part(result, "dataset", "type") for result in results) and index is None:
        raise Unwritable(
            "nothing shows that its results are this run's measurement; "
            "name that with --task, --dataset, --split and --dataset-config"
        )
    missing = [name for name, value in (("task", task), ("dataset", dataset)) if not value]
    flags = listing([f"--{name}" for name in missing])
    raise Unwritable(f"the {listing_with_verb(missing)} unknown; add {flags}")


def measurements(scores: Sequence[Score], target: Target) -> list[Measurement]:
    """Return the scores that belong in the target, under the names that the `model-index` uses."""
    chosen = [score for score in _scores_for(target, scores) if not score.metric.lacks_its_scale]
    if not chosen:
        raise Unwritable("the unit of the scores is unknown; set metrics.units in the config")
    several_sets = len({_eval_set(score) for score in chosen}) > 1
    found = []
    for score in chosen:
        kind, set_name = printable(score.metric.bare_name), printable(_eval_set(score).name)
        name = kind.replace("_", " ").title()  # As the Trainer writes it.
        if several_sets and set_name:
            name += f" ({set_name})"
        found.append(Measurement(score, name, kind))
    return found


def is_test(split: object) -> bool:
    return isinstance(split, str) and eval_set_of(split).split == "test"


def stated_score(entry: Entry, scores: Sequence[Score]) -> Score | None:
    """Return the score that an entry gives with all its digits, as we write it."""
    value = entry.get("value")
    if isinstance(value, bool) or not isinstance(value, int | float) or "name" not in entry:
        return None
    namesakes = (score for score in scores if words(str(entry.get("type"))) == words(score.metric.bare_name))
    for score in namesakes:
        if value in (score.value, _times(score.value, 100), round(score.value / 100, 12)):
            return score
    return None


def has_our_form(result: Entry) -> bool:
    """Return whether a result looks as we write one. The Trainer and people give the task a name."""
    is_plain = result.keys() == {"task", "dataset", "metrics"} and not _part(result, "task", "name")
    return is_plain and _part(result, "dataset", "name") == _part(result, "dataset", "type")


def may_be_corrected(result: Entry, wanted: schema.Card) -> bool:
    """Return whether we may have written a result's values: it has our form, or it is the one that we would update."""
    is_verified = any(one.get("verified") or one.get("verifyToken") for one in result.get("metrics") or [])
    splits = [wanted.split] if wanted.split else [None, "test"]
    return any(_can_be_ours(result, wanted, split) for split in splits) or (has_our_form(result) and not is_verified)


def of_the_split(scores: Sequence[Score], split: object) -> list[Score]:
    """Return the test scores for a split that is called a test, and otherwise the validation scores."""
    return [score for score in scores if score.metric.is_of_a_test == is_test(split)]


def _scores_for(target: Target, scores: Sequence[Score]) -> list[Score]:
    """Return the scores of the eval set that is named like the dataset, its config or the split, or else all."""
    for name in filter(None, (target.config, target.dataset.split("/")[-1], target.split)):
        named = []
        for score in scores:
            if words(name) in (words(_eval_set(score).name), words(_eval_set(score).qualifier)):
                named.append(score)
        if named:
            return named
    return list(scores)


def _can_be_ours(result: Entry, wanted: schema.Card, split: str | None) -> bool:
    # A leaderboard's result has a source, and what the Hub has verified is not ours to change.
    if result.get("source") or any(
        one.get("verified") or one.get("verifyToken") for one in result.get("metrics") or []
    ):
        return False
    for part, name in (("task", wanted.task), ("dataset", wanted.dataset)):
        if name and _part(result, part, "type") not in (name, None):
            return False
    if (_part(result, "dataset", "config") or "default") != (wanted.dataset_config or "default"):
        return False
    stated = _part(result, "dataset", "split")
    if split is None:  # Then the scores are those of a validation set.
        return stated is None or eval_set_of(stated) == VALIDATION
    return stated == split


def _eval_set(score: Score) -> EvalSet:
    return score.metric.eval_set or VALIDATION


def _part(result: Entry, part: str, key: str) -> str | None:
    value = (result.get(part) or {}).get(key)
    # The Trainer writes an unknown split as the word None, which YAML reads as text.
    return None if value in (None, "None") else str(value)


def _only(candidates: object) -> str | None:
    if isinstance(candidates, list) and len(candidates) == 1:
        candidates = candidates[0]
    return candidates if isinstance(candidates, str) else None
