"""Finds and reads the predictions in a run's folder. No message here may quote the file, which is private.

A file is first read into columns, and then the titles say which column is which. These layouts are understood:

    {"references": [0, 1], "predictions": [0, 0]}    JSON with a list for each column
    [{"label": 0, "prediction": 0}, ...]             JSON records: in a list, under a key, or one to a line
    {"clip-1": "lights on", ...}                     JSON with a prediction or a record for each id
    ["lights on", ...]                               JSON with predictions only
    reference,prediction                             a table with a header, separated by commas, semicolons or tabs
    lights on                                        a .txt file with one prediction to a line
"""

import unicodedata
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.config.schema import Predictions
from reportgen.errors import InputError
from reportgen.run import SavedPredictions
from reportgen.sources.file_names import MAX_PREDICTIONS_BYTES, is_checkpoint, is_predictions
from reportgen.sources.formats.delimited import TableHeader, possible_headers, rows_in
from reportgen.sources.setup.side_files import SideFiles
from reportgen.sources.source import Source
from reportgen.sources.text import TableText, decode_table
from reportgen.wording import count

_READABLE_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt")
_MARKDOWN_FENCE = "```"  # It ends a table that was copied from Markdown.

_MAX_EXAMPLES = 1_000_000
_MAX_TEXT_LENGTH = 1_000_000  # Characters.
_MAX_VALUES = 5_000_000  # Each takes up to 100 bytes in memory.
_MAX_COLUMNS = 100  # Further columns are ignored.
_MAX_GROUPS = 10_000
_MAX_GROUP_NAME_LENGTH = 200  # Characters. A longer name is cut.

# The known titles of columns, in tiers. A tier counts only if the file has no title of an earlier tier, because a
# `target` or a `hypothesis` may also be an input of the task. Titles are compared after `_normalise_title`.
_REFERENCE_TITLES = (
    (
        "reference", "ref", "y_true", "true_label", "actual_label", "actual", "true", "gold",
        "ground_truth", "y_test",
    ),
    ("manual_transcript", "transcript", "transcription"),
    ("label", "label_id"),
    ("target",),
    ("norm_target",),
)  # fmt: skip
_PREDICTION_TITLES = (
    (
        "prediction", "pred", "predict", "pred_text", "y_pred", "predicted_label", "pred_label",
        "predicted",
    ),
    ("generated", "test_prediction"),
    ("hypothesis", "hypotheses", "hyp"),
    ("base_prediction",),
    ("norm_pred",),
)  # fmt: skip
# Beside NeMo's `pred_text` this column is the reference, and beside a `manual_transcript` it is the prediction.
_TEXT_TITLE = "text"
# The titles that mark a file as one of speech recognition.
_SPEECH_TITLES = ("pred_text", "norm_pred", "manual_transcript", "transcript")
# The titles for which a notice suggests a breakdown of the score.
_GROUP_TITLES = (
    "speaker", "speaker_id", "client_id", "voice", "accent", "dialect", "gender", "age",
    "language", "locale", "domain", "source", "group",
)  # fmt: skip

_ColumnsByTitle = Mapping[str, Sequence[Any]]


def saved_predictions(source: Source, side_files: SideFiles, is_own: Callable[[Path], bool]) -> SavedPredictions | None:
    """Return the predictions in the first file that can be used, or None. Each file that fails adds a notice.

    `is_own` says whether a file belongs to this training.
    """
    settings = source.options.predictions
    candidates = _candidate_files(source)
    for path in candidates:
        try:
            text = _read_file(path, side_files, settings)
            if not is_own(path):
                continue
            table = _parse_table(text.utf_8, path, settings)
            saved = _pick_columns(table, path, settings)
        except InputError as error:
            side_files.notices.append(f"{path.name} was not used: it {error.reason}.")
            continue

        notices = list(saved.notices)
        if text.was_windows_1252:
            notices.append(f"{path.name} was read as Windows-1252. If it is in another encoding, save it as UTF-8.")
        return replace(saved, notices=tuple(notices))
    return None


# Finding the file


def _candidate_files(source: Source) -> list[Path]:
    """Return the file that the config names, or else the files with a usual name, with the most useful first."""
    if source.named_predictions:
        return [source.named_predictions]
    candidates = []
    for path in source.files.side_files:
        if is_predictions(path.name) and not is_checkpoint(path.parent.name):
            candidates.append(path)
    # A .txt file comes last, because it has no references. The test set comes first, because it tells most.
    candidates.sort(key=lambda path: (path.suffix == ".txt", "test" not in path.name, len(path.name)))
    return candidates


def _is_readable(path: Path) -> bool:
    return path.suffix.lower() in _READABLE_SUFFIXES


def _read_file(path: Path, side_files: SideFiles, settings: Predictions) -> TableText:
    """Return the file's text. A file that the config names is read whatever its suffix."""
    if not path.exists():
        raise InputError(path, "does not exist in the run's folder")
    if not _is_readable(path) and not settings.file:
        raise InputError(path, "is in a format that is not read", "save it as JSON or CSV")
    side_files.file_reader.use(path)
    return decode_table(b"".join(side_files.file_reader.stream(path, MAX_PREDICTIONS_BYTES)), path)


# Parsing it into columns


def _parse_table(data: bytes, path: Path, settings: Predictions) -> _ColumnsByTitle:
    """Return the columns of a JSON, CSV or text file in UTF-8. A file without titles has only `prediction`."""
    suffix = path.suffix.lower()
    is_json = suffix in (".json", ".jsonl") or data.startswith(b'{"')

    # The separators give an estimate of the number of values, before any of them takes up memory.
    separators = b",[{" if is_json else b",;\t\n\r"
    if sum(map(data.count, separators)) > _MAX_VALUES:
        raise _too_many_values(path)

    if is_json:
        try:
            return _parse_json(data, settings)
        except ValueError:
            raise InputError(path, "is not valid JSON") from None
    # The classification examples of transformers write a table with the header `index<tab>prediction` as .txt.
    if suffix == ".txt" and not data.startswith(b"index\t"):
        return {"prediction": [line.decode() for line in data.splitlines()]}
    return _parse_csv(data, path, settings)


def _too_many_values(path: Path) -> InputError:
    return InputError(path, f"has more than {_MAX_VALUES:,} values, which is the limit")


def _parse_json(data: bytes, settings: Predictions) -> _ColumnsByTitle:
    """Return the columns of JSON or JSON lines. Raise a ValueError if the data is neither."""
    try:
        parsed = from_json(data)
    except ValueError:
        parsed = [from_json(line) for line in data.splitlines() if line.strip()]
    if isinstance(parsed, dict):
        return _columns_of_object(parsed, settings)
    if isinstance(parsed, list):
        return _columns_of_examples(parsed)
    return {"prediction": []}


def _columns_of_object(parsed: dict[str, Any], settings: Predictions) -> _ColumnsByTitle:
    """Return the columns of a file that is a single JSON object."""
    lists = {key: value for key, value in parsed.items() if isinstance(value, list)}
    for items in lists.values():
        if items and isinstance(items[0], dict):  # Records under a key, as in {"results": [{...}, {...}]}.
            return _columns_of_examples(items)
    if lists:
        return lists
    if _prediction_titles(parsed.keys(), settings):  # The object is the only record.
        return _columns_of_examples([parsed])
    return _columns_of_examples(list(parsed.values()))  # The keys are the ids of the examples.


def _columns_of_examples(examples: list[Any]) -> _ColumnsByTitle:
    """Return a column for each key of the first record. Examples that are not all records are the predictions."""
    if not examples or not all(isinstance(example, dict) for example in examples):
        return {"prediction": examples}
    max_columns = min(_MAX_COLUMNS, _MAX_VALUES // len(examples))
    columns = {}
    for key in list(examples[0])[:max_columns]:
        columns[key] = [record.get(key) for record in examples]
    return columns


def _parse_csv(data: bytes, path: Path, settings: Predictions) -> _ColumnsByTitle:
    """Return the columns below the header, or no columns if no line names a column of predictions."""
    header = _find_header(data, settings)
    if header is None:
        return {}
    titles = header.titles[:_MAX_COLUMNS]
    columns: list[list[str]] = [[] for _ in titles]
    row_number = 0
    for row in rows_in(data[header.end :], header.delimiter):
        if not any(row) or row == [_MARKDOWN_FENCE]:
            continue
        row_number += 1
        if any(row[len(header.titles) :]):
            advice = "put quotation marks around each text"
            raise InputError(path, f"has more cells in row {row_number:,} than in its header", advice)
        if row_number * len(titles) > _MAX_VALUES:
            raise _too_many_values(path)
        for index, column in enumerate(columns):
            column.append(row[index] if index < len(row) else "")

    table = {}
    for index, title in enumerate(titles):
        # A repeated title gets a trailing space. Both columns are then kept, and `_read_alternatives` compares them.
        earlier_uses = titles[:index].count(title)
        table[title + " " * earlier_uses] = columns[index]
    return table


def _find_header(data: bytes, settings: Predictions) -> TableHeader | None:
    for header in possible_headers(data):
        if _prediction_titles(header.titles, settings):
            return header
    return None


# Telling the columns apart


def _pick_columns(table: _ColumnsByTitle, path: Path, settings: Predictions) -> SavedPredictions:
    """Return the predictions, references and groups in a table. Raise an InputError if they are missing or unclear."""
    prediction_titles = _prediction_titles(table, settings)
    if not prediction_titles:
        advice = "name it with predictions.prediction"
        raise InputError(path, f"has no column of predictions that we know; {advice}")
    prediction_columns = _read_alternatives(table, prediction_titles, path, "prediction")

    reference_titles = _reference_titles(table, prediction_titles, settings)
    if settings.reference and not reference_titles:
        raise InputError(path, "lacks the column that predictions.reference names")
    reference_columns = _read_alternatives(table, reference_titles, path, "reference")

    used_titles = prediction_titles + reference_titles
    are_transcripts = any(_normalise_title(title) in _SPEECH_TITLES for title in used_titles)
    if not reference_columns:
        notices = _missing_reference_notices(table, path)
        return SavedPredictions(path.name, prediction_columns[0], None, are_transcripts, {}, notices)

    # Classes may be there both by number and by name, and the predictions and references have to use the same.
    predictions, references = max(product(prediction_columns, reference_columns), key=_count_shared_values)
    if len(references) != len(predictions):
        lengths = f"{count(len(predictions), 'prediction')} for {count(len(references), 'reference')}"
        raise InputError(path, f"has {lengths}")
    groups, notices = _read_groups(table, settings, path, len(references))
    return SavedPredictions(path.name, predictions, references, are_transcripts, groups, notices)


def _count_shared_values(pair: tuple[list[str], list[str]]) -> int:
    predictions, references = pair
    return len(set(predictions).intersection(references))


def _missing_reference_notices(table: _ColumnsByTitle, path: Path) -> tuple[str, ...]:
    """Return a notice if the table has a column that may hold references under a title that we do not know."""
    explained_columns = 2 if "index" in table else 1  # The predictions, and perhaps the numbers of the rows.
    if len(table) <= explained_columns:
        return ()
    advice = "name it with predictions.reference"
    return (f"{path.name} has no column of references that we know; {advice}.",)


def _prediction_titles(titles: Collection[str], settings: Predictions) -> list[str]:
    """Return the titles of the columns that may hold the predictions."""
    if settings.prediction:
        return _matching_titles(titles, [settings.prediction])
    normalised_titles = set(map(_normalise_title, titles))
    if "premise" in normalised_titles:  # In natural language inference, the hypothesis is an input.
        hypothesis = _normalise_title("hypothesis")
        titles = [title for title in titles if _normalise_title(title) != hypothesis]
    tiers: list[Sequence[str]] = list(_PREDICTION_TITLES)
    if "manual_transcript" in normalised_titles:
        tiers.append([_TEXT_TITLE])
    return _titles_of_first_tier(titles, tiers)


def _reference_titles(titles: Collection[str], prediction_titles: list[str], settings: Predictions) -> list[str]:
    """Return the titles of the columns that may hold the references."""
    if settings.reference:
        return _matching_titles(titles, [settings.reference])
    tiers: list[Sequence[str]] = list(_REFERENCE_TITLES)
    if "pred_text" in map(_normalise_title, prediction_titles):
        tiers.append([_TEXT_TITLE])
    return _titles_of_first_tier(titles, tiers)


def _titles_of_first_tier(titles: Collection[str], tiers: Iterable[Sequence[str]]) -> list[str]:
    """Return the titles that match the first tier that has any match."""
    for tier in tiers:
        matches = _matching_titles(titles, tier)
        if matches:
            return matches
    return []


def _matching_titles(titles: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """Return the titles that are among the wanted ones, as the file spells and orders them."""
    normalised_wanted = set(map(_normalise_title, wanted))
    return [title for title in titles if _normalise_title(title) in normalised_wanted]


def _normalise_title(title: str) -> str:
    """Return a title in lower case, with `_` for a space and without a plural s: `True Labels` gives `true_label`."""
    return title.strip().lower().replace(" ", "_").removesuffix("s")


# Reading their values


def _read_alternatives(table: _ColumnsByTitle, titles: list[str], path: Path, setting: str) -> list[list[str]]:
    """Return the texts of each of these columns. Raise an InputError unless the columns all say the same.

    `setting` is the key under `predictions` in the config with which the user can choose among them.
    """
    columns = [_read_texts(table[title], path) for title in titles]
    if len(columns) > 1 and not _are_equivalent(columns):
        raise InputError(path, f"has several columns that may be the {setting}", f"set predictions.{setting}")
    return columns


def _are_equivalent(columns: list[list[str]]) -> bool:
    """Return whether the columns are copies, or hold the same classes under other names, such as `0` and `cat`."""
    if all(column == columns[0] for column in columns):
        return True
    distinct_rows = len(set(zip(*columns, strict=False)))
    map_one_to_one = all(len(set(column)) == distinct_rows for column in columns)
    # Any two columns of unique texts map one to one. Classes repeat, so each has to occur twice on average.
    values_repeat = 2 * distinct_rows <= len(columns[0])
    return map_one_to_one and values_repeat


def _read_texts(values: Sequence[Any], path: Path) -> list[str]:
    """Return a column's values as text. Raise an InputError if it is empty, nested or too large."""
    if not values:
        raise InputError(path, "is empty")
    if len(values) > _MAX_EXAMPLES:
        raise InputError(path, f"has more than {_MAX_EXAMPLES:,} examples, which is the limit")
    if any(isinstance(value, list | dict) for value in values):
        raise InputError(path, "has a list for an example, where one label or text is needed")
    texts = ["" if value is None else _normalise_text(str(value)) for value in values]
    if max(map(len, texts)) > _MAX_TEXT_LENGTH:
        raise InputError(path, f"has a text of more than {_MAX_TEXT_LENGTH:,} characters, which is the limit")
    return texts


def _normalise_text(text: str) -> str:
    """Join accents that were saved apart from their letters, and make no-break spaces plain. Nobody sees either."""
    if not text.isascii():
        composed = unicodedata.normalize("NFC", text)
        if len(composed) < len(text):  # NFC also splits or replaces some characters, which joins nothing.
            text = composed
        text = text.replace("\xa0", " ")
    return text.strip()


def _read_groups(
    table: _ColumnsByTitle, settings: Predictions, path: Path, example_count: int
) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    """Return the columns to break the score down by, and notices.

    The values may be the names of people, so a column is used only if the user asks for it under `predictions.by`.
    """
    if not settings.by:
        return {}, _suggest_groups(table)
    groups = {}
    notices = []
    for wanted in settings.by:
        titles = _matching_titles(table, [wanted])
        values = table[titles[0]] if titles else ()
        names = ["" if value is None else str(value).strip()[:_MAX_GROUP_NAME_LENGTH] for value in values]
        if len(names) == example_count and len(set(names)) <= _MAX_GROUPS:
            groups[wanted] = [name or "(none)" for name in names]
        else:
            limit = f"{_MAX_GROUPS:,} groups or fewer"
            notices.append(f"{path.name} has no column {wanted} with {limit} (predictions.by).")
    return groups, tuple(notices)


def _suggest_groups(table: _ColumnsByTitle) -> tuple[str, ...]:
    """Return a notice if the table has a column that people often break a score down by."""
    titles = _matching_titles(table, _GROUP_TITLES)
    if not titles:
        return ()
    title = _normalise_title(titles[0])
    return (f"To see the score for each {title}, set predictions.by: [{title}].",)
