"""Finds and reads the predictions in a run's folder. No message here may quote the file, which is private."""

import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.config.schema import Predictions
from reportgen.errors import InputError
from reportgen.run import SavedPredictions
from reportgen.sources.file_names import MAX_PREDICTIONS_BYTES, is_checkpoint, is_predictions
from reportgen.sources.formats.delimited import possible_headers, rows_in
from reportgen.sources.setup.side_files import SideFiles
from reportgen.sources.source import Source
from reportgen.wording import count, listing

MAX_EXAMPLES = 1_000_000
_LONGEST_TEXT = 1_000_000  # Characters.
_TEXT_FILES = (".json", ".jsonl", ".csv", ".tsv", ".txt")

# Titles are compared in lower case, with _ for a space and without a plural s. Each group of them counts only if the
# file has none of an earlier group, because a `target` or a `hypothesis` may also be an input of the task.
_REFERENCES = (
    ("reference", "ref", "y_true", "true_label", "actual_label", "actual", "true", "gold", "ground_truth", "y_test"),
    ("manual_transcript", "transcript", "transcription"),
    ("label", "label_id"),
    ("target",),
    ("norm_target",),
)
_PREDICTIONS = (
    ("prediction", "pred", "predict", "pred_text", "y_pred", "predicted_label", "pred_label", "predicted"),
    ("generated", "test_prediction"),
    ("hypothesis", "hypotheses", "hyp"),
    ("base_prediction",),
    ("norm_pred",),
)
_OF_SPEECH = ("pred_text", "norm_pred", "manual_transcript", "transcript")
_USUAL_GROUPS = (
    "speaker", "speaker_id", "client_id", "voice", "accent", "dialect", "gender", "age", "language", "locale", "domain",
    "source", "group",
)  # fmt: skip
_MOST_GROUPS, _LONGEST_GROUP_NAME = 10_000, 200
_TEXT = "text"  # Beside NeMo's pred_text it is the reference, and beside a manual_transcript the prediction.

PredictionColumns = Mapping[str, Sequence[Any]]

_MOST_VALUES = 5_000_000  # Each takes up to 100 bytes in memory.
_MOST_COLUMNS = 100
_FENCE = "```"  # It ends a table that was copied from Markdown.


def saved_predictions(source: Source, side_files: SideFiles, is_own: Callable[[Path], bool]) -> SavedPredictions | None:
    """Return the run's predictions, or None. A file that cannot be used adds a notice."""
    usual = [
        path for path in source.files.side_files if is_predictions(path.name) and not is_checkpoint(path.parent.name)
    ]
    # The test set tells most, and a text file has no references.
    usual.sort(key=lambda path: (path.suffix == ".txt", "test" not in path.name, len(path.name)))
    candidates = [source.named_predictions] if source.named_predictions else usual
    settings = source.options.predictions
    for number, path in enumerate(candidates):
        try:
            if not path.exists():
                raise InputError(path, "does not exist in the run's folder")
            if path.suffix.lower() not in _TEXT_FILES and not settings.file:
                raise InputError(path, "is in a format that is not read", "save it as JSON or CSV")
            side_files.file_reader.use(path)
            data = b"".join(side_files.file_reader.stream_text(path, MAX_PREDICTIONS_BYTES))
            if not is_own(path):
                continue
            table = table_in(data, path, lambda titles: bool(_predicted(titles, settings)))
            saved = _saved(path, table, settings)
        except InputError as error:
            side_files.notices.append(f"{path.name} was not used: it {error.reason}.")
            continue
        if others := [other.name for other in candidates[number + 1 :] if other.suffix.lower() in _TEXT_FILES]:
            notice = f"To see {listing(others)} in place of {path.name}, set predictions.file."
            return replace(saved, notices=(*saved.notices, notice))
        return saved
    return None


def _saved(path: Path, table: PredictionColumns, settings: Predictions) -> SavedPredictions:
    predicted = _alternatives(table, _predicted(table, settings), path, "prediction")
    if not predicted:
        raise InputError(path, "has no column of predictions that we know; name it with predictions.prediction")
    known = [*_REFERENCES, [_TEXT] if "pred_text" in map(_plain, predicted) else []]
    titles = _titled(table, [[settings.reference]] if settings.reference else known)
    referred = _alternatives(table, titles, path, "reference")
    if settings.reference and not referred:
        raise InputError(path, "lacks the column that predictions.reference names")
    are_transcripts = any(_plain(title) in _OF_SPEECH for title in (*predicted, *referred))
    if not referred:
        notice = f"{path.name} has no column of references that we know; name it with predictions.reference."
        notices = (notice,) if len(table) > 1 + ("index" in table) else ()
        return SavedPredictions(path.name, next(iter(predicted.values())), None, are_transcripts, {}, notices)
    # Classes may be there by number and by name, and both sides have to use the same.
    pairs = product(predicted.values(), referred.values())
    predictions, references = max(pairs, key=lambda pair: len(set(pair[0]).intersection(pair[1])))
    if len(references) != len(predictions):
        raise InputError(path, f"has {count(len(predictions), 'prediction')} for {count(len(references), 'reference')}")
    return SavedPredictions(
        path.name, predictions, references, are_transcripts, *_groups(table, settings, path, len(references))
    )


def _groups(
    table: PredictionColumns, settings: Predictions, path: Path, examples: int
) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    """Return the columns to break the score down by, and notices. Their values may be names, so the user has to ask."""
    if not settings.by and (usual := _titled(table, [_USUAL_GROUPS])):
        return {}, (f"To see the score for each {_plain(usual[0])}, set predictions.by: [{_plain(usual[0])}].",)
    groups, notices = {}, []
    for wanted in settings.by:
        values = next((table[title] for title in _titled(table, [[wanted]])), ())
        names = ["" if value is None else str(value).strip()[:_LONGEST_GROUP_NAME] for value in values]
        if len(names) == examples and len(set(names)) <= _MOST_GROUPS:
            groups[wanted] = [name or "(none)" for name in names]
        else:
            notices.append(
                f"{path.name} has no column {wanted} with {_MOST_GROUPS:,} groups or fewer (predictions.by)."
            )
    return groups, tuple(notices)


def _predicted(titles: Iterable[str], settings: Predictions) -> list[str]:
    if settings.prediction:
        return _titled(titles, [[settings.prediction]])
    plain = set(map(_plain, titles))
    inputs = {_plain("hypothesis")} if "premise" in plain else set()
    known = [*_PREDICTIONS, [_TEXT] if "manual_transcript" in plain else []]
    return _titled([title for title in titles if _plain(title) not in inputs], known)


def _titled(titles: Iterable[str], groups: Iterable[Sequence[str]]) -> list[str]:
    """Return the titles that are in the first group that has any."""
    found = ([title for title in titles if _plain(title) in map(_plain, group)] for group in groups)
    return next(filter(None, found), [])


def _alternatives(table: PredictionColumns, titles: list[str], path: Path, setting: str) -> dict[str, list[str]]:
    """Return the texts of columns that say the same in other words. Raise an InputError if they differ."""
    columns = {title: _texts(table[title], path) for title in titles}
    if len(columns) > 1:
        combinations = len(set(zip(*columns.values(), strict=False)))
        distinct = {len(set(texts)) for texts in columns.values()}
        are_copies = len(set(map(tuple, columns.values()))) == 1
        if not are_copies and (distinct != {combinations} or 2 * combinations > len(columns[titles[0]])):
            raise InputError(path, f"has several columns that may be the {setting}", f"set predictions.{setting}")
    return columns


def _as_seen(text: str) -> str:
    """Join accents that were saved apart from their letters, and make no-break spaces plain. Nobody sees either."""
    if not text.isascii():
        text = min(text, unicodedata.normalize("NFC", text), key=len).replace("\xa0", " ")
    return text.strip()


def _plain(title: str) -> str:
    return title.strip().lower().replace(" ", "_").removesuffix("s")


def _texts(values: Sequence[Any], path: Path) -> list[str]:
    if not 0 < len(values) <= MAX_EXAMPLES:
        raise InputError(path, f"has more than {MAX_EXAMPLES:,} examples, which is the limit" if values else "is empty")
    if any(isinstance(value, list | dict) for value in values):
        raise InputError(path, "has a list for an example, where one label or text is needed")
    texts = ["" if value is None else _as_seen(str(value)) for value in values]
    if max(map(len, texts)) > _LONGEST_TEXT:
        raise InputError(path, f"has a text of more than {_LONGEST_TEXT:,} characters, which is the limit")
    return texts


def table_in(data: bytes, path: Path, is_a_header: Callable[[Sequence[str]], bool]) -> PredictionColumns:
    """Return the columns of a JSON, CSV or text file in UTF-8. A file without titles has only `prediction`."""
    is_json = path.suffix.lower() in (".json", ".jsonl") or data.startswith(b'{"')
    if sum(map(data.count, b",[{" if is_json else b",;\t\n\r")) > _MOST_VALUES:
        raise InputError(path, f"has more than {_MOST_VALUES:,} values, which is the limit")
    if is_json:
        try:
            return _from_json(data, is_a_header)
        except ValueError:
            raise InputError(path, "is not valid JSON") from None
    if path.suffix.lower() == ".txt" and not data.startswith(b"index\t"):
        return {"prediction": [line.decode() for line in data.splitlines()]}
    return _from_csv(data, path, is_a_header)


def _from_json(data: bytes, is_a_header: Callable[[Sequence[str]], bool]) -> PredictionColumns:
    try:
        saved = from_json(data)
    except ValueError:
        saved = [from_json(line) for line in data.splitlines() if line.strip()]
    if isinstance(saved, dict):
        lists = {key: value for key, value in saved.items() if isinstance(value, list)}
        records = next((value for value in lists.values() if value and isinstance(value[0], dict)), None)
        if lists and not records:
            return lists
        saved = records or ([saved] if is_a_header(list(saved)) else list(saved.values()))  # Else they are by id.
    if not isinstance(saved, list) or not saved:
        return {"prediction": []}
    if not all(isinstance(record, dict) for record in saved):
        return {"prediction": saved}
    keys = list(saved[0])[: min(_MOST_COLUMNS, _MOST_VALUES // len(saved))]
    return {key: [record.get(key) for record in saved] for key in keys}


def _from_csv(data: bytes, path: Path, is_a_header: Callable[[Sequence[str]], bool]) -> PredictionColumns:
    header = next((one for one in possible_headers(data) if is_a_header(one.titles)), None)
    if header is None:
        return {}
    titles = header.titles[:_MOST_COLUMNS]
    columns: list[list[str]] = [[] for _ in titles]
    rows = (row for row in rows_in(data[header.end :], header.delimiter) if any(row) and row != [_FENCE])
    for number, row in enumerate(rows, 1):
        if any(row[len(header.titles) :]):
            advice = "put quotation marks around each text"
            raise InputError(path, f"has more cells in row {number:,} than in its header", advice)
        if number * len(titles) > _MOST_VALUES:
            raise InputError(path, f"has more than {_MOST_VALUES:,} values, which is the limit")
        for index, column in enumerate(columns):
            column.append(row[index] if index < len(row) else "")
    # Of two columns with one title, the second gets a space, so that the doubt between them is noticed.
    return {title + " " * titles[:index].count(title): columns[index] for index, title in enumerate(titles)}
