"""Writes the run's scores into the `model-index` of a card's metadata.

    model-index:
    - name: whisper-ward
      results:
      - task:
          type: automatic-speech-recognition
        dataset:
          name: acme/ward
          type: acme/ward
          split: test
        metrics:
        - name: Wer
          type: wer
          value: 0.18

Only the first model in the list is changed. The changes are first planned as a list of edits, each a path and a value.
The edits are then made in the text, so that the author's comments and layout stay as they are.
"""

import copy
from collections.abc import Mapping, Sequence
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
    find_stated_score,
    find_target,
    has_our_form,
    is_plain_number,
    is_test_split,
    make_measurements,
    may_be_corrected,
    scores_of_split,
    value_to_write,
)
from reportgen.publish.card.text import CardText
from reportgen.publish.card.yaml_edit import KeyPath, remove_item, set_value

_RESULTS_PATH: KeyPath = ("model-index", 0, "results")

_REMOVE = object()
"""The value of an edit that removes an item from a list."""


class _Edit(NamedTuple):
    """One change to a card's metadata."""

    path: KeyPath
    value: object


def update_model_index(
    card: CardText, facts: Facts, outdated: Sequence[Score], settings: schema.Card, model_name: str
) -> tuple[CardText, list[str]]:
    """Return the card with the scores in its metadata, and a line for each value that was changed or had to be left.

    `outdated` has the scores of the run's other weights, which an earlier call may have written.
    """
    remarks: list[str] = []  # The steps below add to it.
    splits = _splits_to_write(facts, settings)
    has_several_splits = len(splits) > 1
    for split in splits:
        metadata = _parse_metadata(card)
        results = _read_results(metadata, card.where)
        try:
            scores = _publishable_scores(facts, split)
            target = find_target(metadata, results, settings, split)
            measurements = make_measurements(scores, target)
        except Unwritable as reason:
            subject = "score"
            if has_several_splits:
                subject = f"{split or 'validation'} score"
            remarks.append(f"No {subject} is written into the model-index: {reason}.")
            continue
        if split is None and has_several_splits:  # Beside a test result, a new result has to say which it is.
            target = replace(target, split="validation")
        edits = _plan_result(metadata, results, target, model_name, measurements, remarks)
        card = _apply_edits(card, metadata, edits)

    if outdated:
        card, corrections = withdraw_scores(card, outdated, settings, facts.result.publishable)
        remarks += corrections
    return card, remarks


def withdraw_scores(
    card: CardText, outdated: Sequence[Score], settings: schema.Card, current: Sequence[Score] = ()
) -> tuple[CardText, list[str]]:
    """Replace each outdated score with the current one, or else remove it. Return a line for each change too."""
    remarks: list[str] = []
    metadata = _parse_metadata(card)
    results = _read_results(metadata, card.where)
    edits = _plan_corrections(results, current, outdated, settings, remarks)
    return _apply_edits(card, metadata, edits), remarks


def _splits_to_write(facts: Facts, settings: schema.Card) -> list[str | None]:
    """Return the split that the user named, or else each that has scores. None stands for the validation set."""
    if settings.split:
        return [settings.split]
    scores = facts.result.scores
    if not scores_of_split(scores, "test"):
        return [None]
    if not scores_of_split(scores, None):
        return ["test"]
    return [None, "test"]


def _publishable_scores(facts: Facts, split: str | None) -> list[Score]:
    """Return the scores that may be published for a split. Raise Unwritable, with the reason, if there are none."""
    result = facts.result
    scores = scores_of_split(result.publishable, split)
    if scores:
        return scores

    doubtful_scores = scores_of_split([*result.scores, *result.set_aside], split)
    if doubtful_scores:
        doubt = why_not_publishable(doubtful_scores[0])
    else:
        doubt = result.weights.doubt
    if doubt:
        raise Unwritable(doubt.with_remedy())
    if is_test_split(split):
        raise Unwritable(
            "the saved model has no test scores; run trainer.predict() on the test set and save the metrics, "
            "or remove --split to publish the validation scores"
        )
    not_evaluated = Doubt("not-evaluated", "the saved model has no validation scores")
    raise Unwritable(not_evaluated.with_remedy())


# Reading the metadata


def _parse_metadata(card: CardText) -> dict[str, Any]:
    # The blank line makes a line number in an error count from the top of the file.
    metadata = yaml_text.parse(f"\n{card.metadata}", f"{card.where} (metadata)")
    if not isinstance(metadata, dict | None):
        raise InputError(card.where, "has metadata that is not a YAML mapping", "fix the lines between the two ---")
    return metadata or {}


def _read_results(metadata: Mapping[str, Any], where: str) -> list[Entry]:
    """Return the results of the first model. Their shape is checked here, so that later steps can rely on it."""
    try:
        models = metadata.get("model-index") or [{}]
        results = list(models[0].get("results") or [])
        for result in results:
            task = result.get("task") or {}
            dataset = result.get("dataset") or {}
            entries = result.get("metrics") or []
            for part in (task, dataset, *entries):
                part.keys()  # Anything but a mapping raises an AttributeError.
    except (TypeError, KeyError, AttributeError):
        cause = "has a model-index that is not a list of models with results; fix or remove the model-index"
        raise InputError(where, cause) from None
    return results


# Planning the edits that write the current scores


def _plan_result(
    metadata: Mapping[str, Any],
    results: list[Entry],
    target: Target,
    model_name: str,
    measurements: list[Measurement],
    remarks: list[str],
) -> list[_Edit]:
    """Return the edits that add the target's result, or bring the existing one up to date."""
    new_result = _make_result(target, measurements)
    if not metadata.get("model-index"):
        return [_Edit(["model-index"], [{"name": model_name, "results": [new_result]}])]

    edits = []
    if "name" not in metadata["model-index"][0]:
        edits.append(_Edit(["model-index", 0, "name"], model_name))

    if not results:
        edits.append(_Edit(_RESULTS_PATH, [new_result]))
    elif target.index is None:
        remarks.append("model-index: added a new result, because none has the same task, dataset and split.")
        edits.append(_Edit([*_RESULTS_PATH, len(results)], new_result))
    else:
        old_result = results[target.index]
        result_path = [*_RESULTS_PATH, target.index]
        # The Trainer leaves out what it does not know, which the Hub then refuses.
        for part, value in new_result.items():
            if not old_result.get(part):
                edits.append(_Edit([*result_path, part], value))
        old_entries = old_result.get("metrics")
        if old_entries:
            edits += _plan_entries([*result_path, "metrics"], old_entries, measurements, remarks)
    return edits


def _make_result(target: Target, measurements: list[Measurement]) -> Entry:
    dataset = {
        "name": target.dataset,
        "type": target.dataset,
        "config": target.config,
        "split": target.split,
    }
    return {
        "task": {"type": target.task},
        "dataset": {key: value for key, value in dataset.items() if value},
        "metrics": [measurement.entry() for measurement in measurements],
    }


def _plan_entries(
    metrics_path: KeyPath, old_entries: list[Entry], measurements: list[Measurement], remarks: list[str]
) -> list[_Edit]:
    """Return the edits that add each measurement to a result's `metrics`, or update its value there."""
    entries = list(old_entries)  # As they will be after the edits that are planned so far.
    edits = []
    for measurement in measurements:
        name = measurement.name
        matches = [index for index, entry in enumerate(entries) if measurement.is_stated_by(entry)]
        if not matches:
            edits.append(_Edit([*metrics_path, len(entries)], measurement.entry()))
            entries.append(measurement.entry())
            continue
        if len(matches) > 1:
            remarks.append(f"model-index: {name} was not updated, because it is listed more than once.")
            continue

        index = matches[0]
        stated_value = entries[index].get("value")
        old_value = stated_value or 0  # An entry with an empty value is filled in.
        if not is_plain_number(old_value):
            remarks.append(f"model-index: {name} was not updated, because its value is not a plain number.")
            continue
        new_value = value_to_write(old_value, measurement.score)
        if new_value != stated_value:
            remarks.append(f"model-index: {name} {old_value} -> {new_value}")
            edits.append(_Edit([*metrics_path, index, "value"], new_value))
    return edits


# Planning the edits that correct the scores of other weights


def _plan_corrections(
    results: list[Entry], current: Sequence[Score], outdated: Sequence[Score], settings: schema.Card, remarks: list[str]
) -> list[_Edit]:
    """Return the edits that correct or remove each value that we wrote for other weights.

    Lists are edited from their end, so that a removal does not change the index of a later edit.
    """
    edits = []
    for index in reversed(range(len(results))):
        result = results[index]
        if not may_be_corrected(result, settings):
            continue
        result_path = [*_RESULTS_PATH, index]
        corrections = _correct_entries(result_path, result, current, outdated, remarks)

        entries = result.get("metrics") or []
        removals = [edit for edit in corrections if edit.value is _REMOVE]
        is_emptied = bool(entries) and len(removals) == len(entries)
        if is_emptied and has_our_form(result):
            edits.append(_Edit(result_path, _REMOVE))
        else:
            edits += corrections
    return edits


def _correct_entries(
    result_path: KeyPath, result: Entry, current: Sequence[Score], outdated: Sequence[Score], remarks: list[str]
) -> list[_Edit]:
    """Return the edits for those entries of one result that state an outdated score, with the last entry first."""
    dataset = result.get("dataset") or {}
    split = dataset.get("split")
    current_scores = scores_of_split(current, split)
    outdated_scores = scores_of_split(outdated, split)

    entries = list(result.get("metrics") or [])
    edits = []
    for index in reversed(range(len(entries))):
        entry = entries[index]
        old_score = find_stated_score(entry, outdated_scores)
        # Both sets of weights may have the same score, and then the entry is right.
        if old_score is None or find_stated_score(entry, current_scores):
            continue

        entry_path = [*result_path, "metrics", index]
        subject = f"model-index: {entry['name']} {entry['value']}"
        replacements = [score for score in current_scores if score.metric.name == old_score.metric.name]
        if replacements:
            new_value = value_to_write(entry["value"], replacements[0])
            edits.append(_Edit([*entry_path, "value"], new_value))
            remarks.append(f"{subject} -> {new_value}")
        else:
            edits.append(_Edit(entry_path, _REMOVE))
            remarks.append(f"{subject} was removed, because the score belongs to other weights")
    return edits


# Making the edits


def _apply_edits(card: CardText, metadata: Mapping[str, Any], edits: list[_Edit]) -> CardText:
    """Return the card with the edits made in its metadata.

    Each edit is made in the text and in a copy of the parsed data. The text is then parsed again and compared with
    that copy, to make sure that the edit changed nothing else.
    """
    text = card.metadata
    expected = _copy_without_aliases(metadata)
    refusal = InputError(card.where, "has a model-index that cannot be edited in place; write it without YAML aliases")
    for edit in edits:
        parent = _apply_to_data(expected, edit)
        try:
            if edit.value is _REMOVE:
                text = remove_item(text, edit.path, parent, card.newline)
            else:
                text = set_value(text, edit.path, edit.value, card.newline)
            # Unlike ==, this also compares the order of the keys, and takes NaN as equal to itself.
            is_as_expected = repr(yaml.safe_load(text)) == repr(expected)
        except (yaml.YAMLError, AttributeError, ValueError):
            raise refusal from None
        if not is_as_expected:
            raise refusal
    return card.with_metadata(text)


def _copy_without_aliases(data: Any) -> Any:
    """Return a copy in which an alias no longer shares its anchor's value, so that an edit of both is noticed."""
    if isinstance(data, dict):
        return {key: _copy_without_aliases(value) for key, value in data.items()}
    if isinstance(data, list):
        return [_copy_without_aliases(item) for item in data]
    return data


def _apply_to_data(data: Any, edit: _Edit) -> Any:
    """Make an edit in parsed data, and return the list or mapping that it was made in."""
    parent = data
    for part in edit.path[:-1]:
        parent = parent[part]
    last_part = edit.path[-1]
    if edit.value is _REMOVE:
        del parent[last_part]
    elif isinstance(parent, list) and last_part == len(parent):
        parent.append(copy.deepcopy(edit.value))
    else:
        parent[last_part] = copy.deepcopy(edit.value)
    return parent
