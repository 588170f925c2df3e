"""The `model-index` result in a card's metadata."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import yaml

from reportgen.analysis.metric import Metric
from reportgen.analysis.patterns import words
from reportgen.config import schema, yaml_text
from reportgen.errors import InputError
from reportgen.publish.card.text import CardText
from reportgen.publish.card.yaml_edit import Path, with_value
from reportgen.wording import listing, printable

Scores = Sequence[tuple[Metric, float]]


class Unwritable(Exception):
    """What is missing for a valid result."""


@dataclass(frozen=True)
class _Target:
    task: str
    dataset: str
    split: str | None
    index: int | None
    """Of the result to update."""


def _metadata(card: CardText) -> dict[str, Any]:
    # The blank line makes a line number in an error count from the top of the file.
    metadata = yaml_text.parse(f"\n{card.metadata}", f"{card.where} (metadata)")
    if not isinstance(metadata, dict | None):
        raise InputError(card.where, "has metadata that is not `key: value` lines; mend the part between the ---")
    return metadata or {}


def with_result(card: CardText, model: str, scores: Scores, settings: schema.Card) -> CardText:
    """Raise Unwritable if there is no valid result to write."""
    metadata = _metadata(card)
    results = _results(metadata, card.where)
    target = _target(metadata, results, settings)
    if not scores:
        raise Unwritable("the log has no evaluation of the published weights")
    text, expected = card.metadata, _unshared(metadata)
    refusal = InputError(card.where, "has a model-index that cannot be edited in place; write it without YAML aliases")
    for path, value in list(_edits(metadata, results, target, model, _entries(scores, target.dataset))):
        _assign(expected, path, value)
        try:
            text = with_value(text, path, value, card.newline)
            if repr(yaml.safe_load(text)) != repr(expected):
                raise refusal
        except (yaml.YAMLError, AttributeError, ValueError):
            raise refusal from None
    return card.with_metadata(text)


def _results(metadata: Mapping[str, Any], where: str) -> list[dict[str, Any]]:
    try:
        results = list(metadata["model-index"][0].get("results") or []) if metadata.get("model-index") else []
        for result in results:
            for part in (result.get("task", {}), result.get("dataset", {}), *(result.get("metrics") or [])):
                part.keys()
    except (TypeError, KeyError, AttributeError):
        raise InputError(
            where, "has a model-index that is not a list of models with results; mend or remove it"
        ) from None
    return results


def _target(metadata: Mapping[str, Any], results: list[dict[str, Any]], settings: schema.Card) -> _Target:
    given = {
        ("task", "type"): settings.task,
        ("dataset", "type"): settings.dataset,
        ("dataset", "split"): settings.split,
    }
    matches = {
        index: result
        for index, result in enumerate(results)
        if all(value in (None, result.get(part, {}).get(key)) for (part, key), value in given.items())
        # What the Hub has verified is not ours to change.
        and not any(metric.get("verified") for metric in result.get("metrics") or [])
    }
    if len(matches) > 1:
        raise Unwritable("the card has several results that could be meant; choose with --task, --dataset and --split")
    index = next(iter(matches), None)
    known = [matches[index]] if index is not None else results
    task = (
        settings.task
        or _only([one.get("task", {}).get("type") for one in known])
        or _only(metadata.get("pipeline_tag"))
    )
    dataset = (
        settings.dataset
        or _only([one.get("dataset", {}).get("type") for one in known])
        or _only(metadata.get("datasets"))
    )
    if not task or not dataset:
        missing = [name for name, value in (("task", task), ("dataset", dataset)) if not value]
        flags = listing([f"--{name}" for name in missing])
        raise Unwritable(f"the {listing(missing)} {'is' if len(missing) == 1 else 'are'} unknown; add {flags}")
    return _Target(task, dataset, settings.split, index)


def _only(candidates: object) -> str | None:
    names = {name for name in (candidates if isinstance(candidates, list) else [candidates]) if isinstance(name, str)}
    return names.pop() if len(names) == 1 else None


def _entries(scores: Scores, dataset: str) -> list[dict[str, Any]]:
    """Of several eval sets, the one named like the dataset; if none is, all of them, each under its name."""
    sets = {metric.series.prefix: (metric.series.prefix or "").removeprefix("eval").lstrip("_") for metric, _ in scores}
    named = [prefix for prefix, name in sets.items() if words(name) == words(dataset.split("/")[-1])]
    entries = []
    for metric, value in scores:
        prefix, kind = metric.series.prefix, printable(metric.series.metric)
        if not named or prefix in named:
            which = f" ({printable(sets[prefix])})" if len(sets) > 1 and not named and sets[prefix] else ""
            entries.append({"name": kind.replace("_", " ").title() + which, "type": kind, "value": value})
    return entries


def _edits(
    metadata: Mapping[str, Any],
    results: list[dict[str, Any]],
    target: _Target,
    model: str,
    entries: list[dict[str, Any]],
) -> Iterator[tuple[Path, object]]:
    dataset = {"name": target.dataset, "type": target.dataset} | ({"split": target.split} if target.split else {})
    result = {"task": {"type": target.task}, "dataset": dataset, "metrics": entries}
    if not metadata.get("model-index"):
        yield ["model-index"], [{"name": model, "results": [result]}]
        return
    if "name" not in metadata["model-index"][0]:
        yield ["model-index", 0, "name"], model
    home: Path = ["model-index", 0, "results"]
    if target.index is None:
        yield ([*home, len(results)], result) if results else (home, [result])
        return
    home, own = [*home, target.index], results[target.index]
    # The Trainer leaves out what it does not know, which the Hub then refuses.
    yield from (([*home, part], result[part]) for part in result if not own.get(part))
    listed = list(own.get("metrics") or [])
    for entry in entries if listed else ():
        at = _position(listed, entry, alone=sum(other["type"] == entry["type"] for other in entries) == 1)
        if at is None:
            yield [*home, "metrics", len(listed)], entry
            listed.append(entry)
        elif listed[at].get("value") != entry["value"]:
            yield [*home, "metrics", at, "value"], entry["value"]


def _position(listed: list[dict[str, Any]], entry: dict[str, Any], *, alone: bool) -> int | None:
    """By name first: the Trainer files Rouge1 under the type `rouge`."""
    for key in ("name", "type") if alone else ("name",):
        for at, metric in enumerate(listed):
            if words(str(metric.get(key))) == words(entry[key]):
                return at
    return None


def _unshared(data: Any) -> Any:
    """A copy in which an alias no longer shares its anchor's value, so that an edit which changes both is noticed."""
    if isinstance(data, dict):
        return {key: _unshared(value) for key, value in data.items()}
    return [_unshared(item) for item in data] if isinstance(data, list) else data


def _assign(data: Any, path: Path, value: object) -> None:
    for part in path[:-1]:
        data = data[part]
    if isinstance(data, list) and path[-1] == len(data):
        data.append(None)
    data[path[-1]] = copy.deepcopy(value)
