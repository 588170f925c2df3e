"""Writes the run's scores into the `model-index` of a card's metadata."""

import copy
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import yaml

from reportgen.analysis.facts import Facts
from reportgen.analysis.result.score import Doubt, Score, why_not_publishable
from reportgen.config import schema, yaml_text
from reportgen.errors import InputError
from reportgen.publish.card.measurement import (
    Entry,
    Measurement,
    Target,
    Unwritable,
    find_target,
    has_our_form,
    is_test,
    may_be_corrected,
    measurements,
    of_the_split,
    stated_score,
    value_like,
)
from reportgen.publish.card.text import CardText
from reportgen.publish.card.yaml_edit import KeyPath, with_value, without_item

_REMOVED = object()


class _Edit(NamedTuple):
    path: KeyPath
    value: object


def _metadata(card: CardText) -> dict[str, Any]:
    # The blank line makes a line number in an error count from the top of the file.
    metadata = yaml_text.parse(f"\n{card.metadata}", f"{card.where} (metadata)")
    if not isinstance(metadata, dict | None):
        raise InputError(card.where, "has metadata that is not `key: value` lines; mend the part between the ---")
    return metadata or {}


def with_result(
    card: CardText, facts: Facts, outdated: Sequence[Score], settings: schema.Card
) -> tuple[CardText, list[str]]:
    """Return the card with the scores in its metadata, and a line for each value that was changed or had to be left.

    `outdated` has the scores of the run's other weights, which an earlier call may have written.
    """
    remarks: list[str] = []
    splits = _splits_to_write(facts, settings)
    for split in splits:
        metadata = _metadata(card)
        results = _results(metadata, card.where)
        try:
            scores = _publishable(facts, split)
            target = find_target(metadata, results, settings, split)
            ours = measurements(scores, target)
        except Unwritable as missing:
            which = f"{split or 'validation'} " if len(splits) > 1 else ""
            remarks.append(f"No {which}score is written into the model-index: {missing}.")
            continue
        if split is None and len(splits) > 1:  # Beside a test result, a new result has to say which it is.
            target = replace(target, split="validation")
        edits = list(_edits(metadata, results, target, facts.run.name, ours, remarks))
        card = card.with_metadata(_edited(card, metadata, edits))
    if outdated:
        metadata = _metadata(card)
        edits = list(_corrections(_results(metadata, card.where), facts, outdated, settings, remarks))
        card = card.with_metadata(_edited(card, metadata, edits))
    return card, remarks


def _splits_to_write(facts: Facts, settings: schema.Card) -> list[str | None]:
    """Return the split that the user named, or else each that has scores. None stands for the validation set."""
    if settings.split:
        return [settings.split]
    scores = facts.result.scores
    if not of_the_split(scores, "test"):
        return [None]
    return [None, "test"] if of_the_split(scores, None) else ["test"]


def _publishable(facts: Facts, split: str | None) -> list[Score]:
    """Return the scores that may be published for a split. Raise Unwritable if there are none."""
    result = facts.result
    if scores := of_the_split(result.publishable, split):
        return scores
    in_doubt = of_the_split([*result.scores, *result.set_aside], split)
    doubt = why_not_publishable(in_doubt[0]) if in_doubt else result.weights.doubt
    if doubt:
        raise Unwritable(doubt.with_remedy())
    if is_test(split):
        raise Unwritable(
            "these weights have no test scores; run trainer.predict() on the test set and save the metrics, "
            "or leave out --split to publish the validation scores"
        )
    raise Unwritable(Doubt("not-evaluated", "these weights have no validation scores").with_remedy())


def _corrections(
    results: list[Entry], facts: Facts, outdated: Sequence[Score], settings: schema.Card, remarks: list[str]
) -> Iterator[_Edit]:
    """Correct or remove each value that we wrote for other weights. The last goes first, so that indices hold."""
    for index, result in reversed(list(enumerate(results))):
        home: KeyPath = ["model-index", 0, "results", index]
        entries = result.get("metrics") or []
        split = (result.get("dataset") or {}).get("split")
        own = of_the_split(facts.result.publishable, split)
        edits = []
        for place, entry in reversed(list(enumerate(entries))):
            old = stated_score(entry, of_the_split(outdated, split))
            if old is None or stated_score(entry, own) or not may_be_corrected(result, settings):
                continue
            new = next((score for score in own if score.metric.name == old.metric.name), None)
            value = _REMOVED if new is None else value_like(entry["value"], new)
            edits.append(_Edit([*home, "metrics", place, *["value"] * bool(new)], value))
            change = f"-> {value}" if new else "is removed, because it was the score of other weights"
            remarks.append(f"model-index: {entry['name']} {entry['value']} {change}")
        is_emptied = bool(entries) and sum(edit.value is _REMOVED for edit in edits) == len(entries)
        yield from [_Edit(home, _REMOVED)] if is_emptied and has_our_form(result) else edits


def _edited(card: CardText, metadata: Mapping[str, Any], edits: list[_Edit]) -> str:
    """Apply the edits. The text is parsed again after each, to make sure that it changed nothing else."""
    text, expected = card.metadata, _unshared(metadata)
    refusal = InputError(card.where, "has a model-index that cannot be edited in place; write it without YAML aliases")
    for path, value in edits:
        parent = _assign(expected, path, value)
        try:
            if value is _REMOVED:
                text = without_item(text, path, parent, card.newline)
            else:
                text = with_value(text, path, value, card.newline)
            if repr(yaml.safe_load(text)) != repr(expected):
                raise refusal
        except (yaml.YAMLError, AttributeError, ValueError):
            raise refusal from None
    return text


def _results(metadata: Mapping[str, Any], where: str) -> list[dict[str, Any]]:
    try:
        first_model = (metadata.get("model-index") or [{}])[0]
        results = list(first_model.get("results") or [])
        for result in results:
            for part in (result.get("task") or {}, result.get("dataset") or {}, *(result.get("metrics") or [])):
                part.keys()
    except (TypeError, KeyError, AttributeError):
        raise InputError(
            where, "has a model-index that is not a list of models with results; mend or remove it"
        ) from None
    return results


def _edits(
    metadata: Mapping[str, Any],
    results: list[Entry],
    target: Target,
    model: str,
    ours: list[Measurement],
    remarks: list[str],
) -> Iterator[_Edit]:
    result = _new_result(target, ours)
    if not metadata.get("model-index"):
        yield _Edit(["model-index"], [{"name": model, "results": [result]}])
        return
    if "name" not in metadata["model-index"][0]:
        yield _Edit(["model-index", 0, "name"], model)
    home: KeyPath = ["model-index", 0, "results"]
    if not results:
        yield _Edit(home, [result])
    elif target.index is None:
        remarks.append("model-index: no result is the same measurement, so this run's is added beside the others.")
        yield _Edit([*home, len(results)], result)
    else:
        own = results[target.index]
        # The Trainer leaves out what it does not know, which the Hub then refuses.
        yield from (_Edit([*home, target.index, part], result[part]) for part in result if not own.get(part))
        if own.get("metrics"):
            yield from _metric_edits([*home, target.index, "metrics"], list(own["metrics"]), ours, remarks)


def _new_result(target: Target, ours: list[Measurement]) -> Entry:
    dataset = {"name": target.dataset, "type": target.dataset, "config": target.config, "split": target.split}
    return {
        "task": {"type": target.task},
        "dataset": {key: value for key, value in dataset.items() if value},
        "metrics": [measurement.entry() for measurement in ours],
    }


def _metric_edits(home: KeyPath, listed: list[Entry], ours: list[Measurement], remarks: list[str]) -> Iterator[_Edit]:
    for measurement in ours:
        places = [place for place, entry in enumerate(listed) if measurement.is_stated_by(entry)]
        if not places:
            yield _Edit([*home, len(listed)], measurement.entry())
            listed.append(measurement.entry())
            continue
        old = listed[places[0]].get("value") or 0
        if len(places) > 1:
            remarks.append(f"model-index: {measurement.name} is left as it is, because it is listed more than once.")
        elif isinstance(old, bool) or not isinstance(old, int | float):
            remarks.append(f"model-index: {measurement.name} is left as it is, because its value is no plain number.")
        elif (new := value_like(old, measurement.score)) != listed[places[0]].get("value"):
            remarks.append(f"model-index: {measurement.name} {old} -> {new}")
            yield _Edit([*home, places[0], "value"], new)


def _unshared(data: Any) -> Any:
    """Return a copy in which an alias no longer shares its anchor's value, so that an edit of both is noticed."""
    if isinstance(data, dict):
        return {key: _unshared(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_unshared(item) for item in data]
    return data


def _assign(data: Any, path: KeyPath, value: object) -> Any:
    """Make an edit in parsed data, and return the list or mapping that it was made in."""
    for part in path[:-1]:
        data = data[part]
    if value is _REMOVED:
        del data[path[-1]]
    elif isinstance(data, list) and path[-1] == len(data):
        data.append(copy.deepcopy(value))
    else:
        data[path[-1]] = copy.deepcopy(value)
    return data
