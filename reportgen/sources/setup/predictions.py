"""Finds and reads the predictions in a run's folder. No message here may quote the file, which is private.

`prediction_columns.py` reads a file into columns, and `prediction_titles.py` says which column is which.
"""

import math
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

from reportgen.config.schema import Predictions
from reportgen.errors import InputError
from reportgen.notices import for_author, not_used, with_hint
from reportgen.run import SavedPredictions, Setup
from reportgen.sources.file_names import (
    MAX_PREDICTIONS_BYTES,
    is_checkpoint,
    is_predictions,
    name_within_run,
    public_predictions_name,
)
from reportgen.sources.setup.prediction_columns import ColumnsByTitle, parse_table
from reportgen.sources.setup.prediction_titles import (
    GROUP_TITLES,
    SPEECH_TITLES,
    find_prediction_titles,
    find_reference_titles,
    matching_titles,
    normalise_title,
)
from reportgen.sources.setup.side_files import SideFiles
from reportgen.sources.source import Source
from reportgen.sources.text import TableText, decode_table
from reportgen.wording import count

_READABLE_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".txt")

_MAX_EXAMPLES = 1_000_000
_MAX_TEXT_LENGTH = 1_000_000  # Characters.
# Western languages stay below 20%. Chinese or Russian that is misread as Windows-1252 is nearly all accents.
_MAX_SHARE_OF_ACCENTS = 0.6
_MAX_GROUPS = 10_000
_MAX_GROUP_NAME_LENGTH = 200  # Characters. A longer name is cut.

# The columns that the callback writes. Any other is one that its `by` has asked for.
_CALLBACKS_TITLES = ("prediction", "reference", "transcript", "times_scored")
_MAX_TIMES_SCORED = 100_000  # The examples in one batch of all processes.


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
            table, notices = parse_table(text.utf_8, path, settings)
            saved = _pick_columns(table, path, settings)
            if text.was_windows_1252:
                _refuse_other_scripts(saved.predictions, path)
        except InputError as error:
            side_files.notices.append(not_used(path.name, error.cause, error.advice))
            continue

        notices += saved.notices
        if text.was_windows_1252:
            hint = "If the file has another encoding, save it as UTF-8."
            notices.append(with_hint(f"{path.name} was read as Windows-1252.", hint))
        return replace(saved, notices=tuple(notices))
    return None


def _refuse_other_scripts(predictions: Sequence[str], path: Path) -> None:
    """Raise an InputError if these cannot be texts in a language of Windows-1252. Their CER would be wrong."""
    characters = "".join(predictions).replace(" ", "")
    accents = len(characters) - len(characters.encode("ascii", errors="ignore"))
    if accents > _MAX_SHARE_OF_ACCENTS * len(characters):
        raise InputError(path, "is neither UTF-8 nor Windows-1252 text", "save it as UTF-8")


# The callback's files


def recorded_predictions(source: Source, setup: Setup, side_files: SideFiles) -> tuple[SavedPredictions, ...]:
    """Return the predictions that the record's evaluations name, as far as they are here and have references.

    The record only selects among the files in the callback's folder, so it cannot lead to any other file.
    """
    if setup.provenance is None:
        return ()
    named = {public_predictions_name(evaluation.predictions or "") for evaluation in setup.provenance.evaluations}
    found = []
    for path in source.recorded_predictions:
        name = name_within_run(path)
        if name not in named:
            continue
        try:
            text = _read_file(path, side_files, Predictions())
            table, _ = parse_table(text.utf_8, path, Predictions())
            if "transcript" in table or "reference" in table:
                found.append(_pick_recorded_columns(table, path, source.options.predictions))
        except InputError as error:
            side_files.notices.append(not_used(name, error.cause, error.advice))
    return tuple(found)


def _pick_recorded_columns(table: ColumnsByTitle, path: Path, settings: Predictions) -> SavedPredictions:
    are_transcripts = "transcript" in table
    references = _read_texts(table["transcript" if are_transcripts else "reference"], path)
    predictions = _read_texts(table.get("prediction", ()), path)
    if len(references) != len(predictions):
        raise InputError(path, "does not have a prediction for each reference")

    by = settings.by or [title for title in table if title not in _CALLBACKS_TITLES]
    groups, notices = _read_groups(table, Predictions(by=by), path, len(references))

    times_scored = [times or 1 for times in table.get("times_scored", ())]
    are_counts = all(isinstance(times, int) and 0 < times <= _MAX_TIMES_SCORED for times in times_scored)
    if not are_counts or len(times_scored) not in (0, len(references)):
        raise InputError(path, "has a times_scored that is not a valid count")
    name = name_within_run(path)
    return SavedPredictions(name, predictions, references, are_transcripts, groups, notices, times_scored)


# Finding the file


def _candidate_files(source: Source) -> list[Path]:
    """Return the file that the config names, or else the files with a usual name, with the most useful first."""
    if named := source.named_predictions:
        is_remembered = source.cached.predictions and not named.exists()
        return [] if is_remembered else [named]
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
        raise InputError(path, "is in an unsupported format", "save it as JSON or CSV")
    side_files.file_reader.use(path)
    return decode_table(b"".join(side_files.file_reader.stream(path, MAX_PREDICTIONS_BYTES)), path)


# Telling the columns apart


def _pick_columns(table: ColumnsByTitle, path: Path, settings: Predictions) -> SavedPredictions:
    """Return the predictions, references and groups in a table. Raise an InputError if they are missing or unclear."""
    prediction_titles = find_prediction_titles(table, settings)
    if not prediction_titles:
        raise InputError(path, "has no recognised column of predictions", "set predictions.prediction in the config")
    prediction_columns = _read_alternatives(table, prediction_titles, path, "prediction")

    reference_titles = find_reference_titles(table, prediction_titles, settings)
    if settings.reference and not reference_titles:
        raise InputError(path, "lacks the configured column of references", "check predictions.reference in the config")
    reference_columns = _read_alternatives(table, reference_titles, path, "reference")

    used_titles = prediction_titles + reference_titles
    are_transcripts = any(normalise_title(title) in SPEECH_TITLES for title in used_titles)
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


def _missing_reference_notices(table: ColumnsByTitle, path: Path) -> tuple[str, ...]:
    """Return a notice if the table has a column that may hold references under a title that we do not know."""
    explained_columns = 2 if "index" in table else 1  # The predictions, and perhaps the numbers of the rows.
    if len(table) <= explained_columns:
        return ()
    hint = "Set predictions.reference in the config."
    return (with_hint(f"{path.name} has no recognised column of references.", hint),)


# Reading their values


def _read_alternatives(table: ColumnsByTitle, titles: list[str], path: Path, setting: str) -> list[list[str]]:
    """Return the texts of each of these columns. Raise an InputError unless the columns all say the same.

    `setting` is the key under `predictions` in the config with which the user can choose among them.
    """
    columns = [_read_texts(table[title], path) for title in titles]
    if len(columns) > 1 and not _are_equivalent(columns):
        raise InputError(
            path, f"has several columns that may be the {setting}", f"set predictions.{setting} in the config"
        )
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
        raise InputError(path, f"exceeds the limit of {_MAX_EXAMPLES:,} examples")
    if all(map(_is_list_of_one, values)):  # A regression's output has the shape (n, 1).
        values = [value[0] for value in values]
    types = set(map(type, values))
    if types & {list, dict}:
        raise InputError(path, "has a list where a single label or text is expected")
    texts = list(map(_normalise_text, values if types == {str} else map(_as_text, values)))
    if max(map(len, texts)) > _MAX_TEXT_LENGTH:
        raise InputError(path, f"has a text longer than the limit of {_MAX_TEXT_LENGTH:,} characters")
    return texts


def _is_list_of_one(value: object) -> bool:
    return isinstance(value, list) and len(value) == 1


def _as_text(value: object) -> str:
    """Return a value as text. Null, and the NaN that pandas has for a missing value, give an empty text."""
    if value is None or (isinstance(value, float) and math.isnan(value)):
        return ""
    return str(value)


def _normalise_text(text: str) -> str:
    """Join accents that were saved apart from their letters, and make no-break spaces plain. Nobody sees either."""
    if not text.isascii():
        composed = unicodedata.normalize("NFC", text)
        if len(composed) < len(text):  # NFC also splits or replaces some characters, which joins nothing.
            text = composed
        text = text.replace("\xa0", " ")
    return text.strip()


def _read_groups(
    table: ColumnsByTitle, settings: Predictions, path: Path, example_count: int
) -> tuple[dict[str, list[str]], tuple[str, ...]]:
    """Return the columns to break the score down by, and notices.

    The values may be the names of people, so a column is used only if the user asks for it under `predictions.by`.
    """
    if not settings.by:
        return {}, _suggest_groups(table)
    groups = {}
    notices = []
    for wanted in settings.by:
        titles = matching_titles(table, [wanted])
        values = table[titles[0]] if titles else ()
        names = [_as_text(value).strip()[:_MAX_GROUP_NAME_LENGTH] for value in values]
        if len(names) == example_count and len(set(names)) <= _MAX_GROUPS:
            groups[wanted] = [name or "(none)" for name in names]
        else:
            problem = f"that column of {path.name} is missing or has more than {_MAX_GROUPS:,} distinct values"
            notices.append(for_author(f"predictions.by lists {wanted}, but {problem}."))
    return groups, tuple(notices)


def _suggest_groups(table: ColumnsByTitle) -> tuple[str, ...]:
    """Return a notice if the table has a column that people often break a score down by."""
    titles = matching_titles(table, GROUP_TITLES)
    if not titles:
        return ()
    title = normalise_title(titles[0])
    return (for_author(f"To see the score for each {title}, set predictions.by: [{title}]."),)
