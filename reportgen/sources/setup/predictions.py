"""Reads the predictions that were saved in a run's folder. No message here may quote the file, which is private."""

import csv
import io
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from reportgen.config.schema import Predictions
from reportgen.errors import InputError
from reportgen.run import SavedPredictions
from reportgen.sources.formats.state import decoded
from reportgen.sources.setup.side_files import SideFiles
from reportgen.sources.source import MAX_PREDICTIONS_BYTES, Source, is_checkpoint, is_predictions
from reportgen.wording import count, listing

MAX_EXAMPLES = 1_000_000

# The first name that a file has counts. They are compared in lower case, with _ for a space and without a plural s.
_REFERENCES = (
    "reference", "ref", "label", "label_id", "y_true", "true_label", "actual_label", "actual", "true", "gold", "target",
    "ground_truth", "y_test", "norm_target", "manual_transcript", "transcript", "transcription",
)  # fmt: skip
_PREDICTIONS = (
    "prediction", "pred", "predict", "hypothesis", "hypotheses", "hyp", "pred_text", "y_pred", "predicted_label",
    "pred_label", "predicted", "generated", "test_prediction", "base_prediction", "norm_pred",
)  # fmt: skip
_OF_SPEECH = ("pred_text", "norm_pred", "manual_transcript", "transcript")
_TEXT = "text"  # Beside NeMo's pred_text it is the reference, and beside a manual_transcript the prediction.

Table = Mapping[str, Sequence[Any]]


def saved_predictions(source: Source, side_files: SideFiles, is_own: Callable[[Path], bool]) -> SavedPredictions | None:
    """Return the run's predictions, or None. A file that cannot be used adds a notice."""
    usual = [path for path in source.side_files if is_predictions(path.name) and not is_checkpoint(path.parent.name)]
    # The test set tells most, and a text file has no references.
    usual.sort(key=lambda path: (path.suffix == ".txt", "test" not in path.name, len(path.name)))
    candidates = [source.named_predictions] if source.named_predictions else usual
    for number, path in enumerate(candidates):
        try:
            if not path.exists():
                raise InputError(path, "does not exist in the run's folder")
            side_files.file_reader.use(path)
            text = decoded(side_files.file_reader.read(path, MAX_PREDICTIONS_BYTES))
            if not is_own(path):
                continue
            saved = _saved(path, _table(path, text), source.predictions or Predictions(), side_files.notices)
        except InputError as error:
            side_files.notices.append(f"{path.name} was not used: it {error.reason}.")
            continue
        if others := [other.name for other in candidates[number + 1 :]]:
            side_files.notices.append(f"To see {listing(others)} in place of {path.name}, set predictions.file.")
        return saved
    return None


def _table(path: Path, text: str) -> Table:
    if text.count("\n") > 10 * MAX_EXAMPLES:  # Indented JSON takes several lines for an example.
        raise InputError(path, f"has more than {MAX_EXAMPLES:,} examples, which is the limit")
    try:
        if path.suffix.lower() in (".json", ".jsonl") or text.startswith('{"'):
            return _from_json(text)
        if path.suffix.lower() == ".txt" and not text.startswith("index\t"):
            return {"prediction": text.removesuffix("\n").split("\n") if text else []}
        return _from_csv(text)
    except ValueError:
        raise InputError(path, "is not valid JSON") from None
    except csv.Error:
        raise InputError(path, "is not a valid table with a header") from None


def _from_json(text: str) -> Table:
    try:
        saved = from_json(text)
    except ValueError:
        saved = [from_json(line) for line in text.split("\n") if line.strip()]
    if isinstance(saved, dict):
        lists = {key: value for key, value in saved.items() if isinstance(value, list)}
        records = next((value for value in lists.values() if value and isinstance(value[0], dict)), None)
        if lists and not records:
            return lists
        is_one_record = _column(saved, _PREDICTIONS) is not None
        saved = records or ([saved] if is_one_record else list(saved.values()))  # Else they are listed by id.
    if not isinstance(saved, list) or not saved:
        return {"prediction": []}
    if not all(isinstance(record, dict) for record in saved):
        return {"prediction": saved}
    return {key: [record.get(key) for record in saved] for key in list(saved[0])[:100]}


def _from_csv(text: str) -> Table:
    header = text.partition("\n")[0][:10_000]
    delimiter = next((one for one in "\t;," if one in header), ",")
    # Tab-separated files are mostly written by hand, and a quotation mark in them is part of the text.
    quote = None if delimiter == "\t" and '""' not in text else '"'
    lines = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, quotechar=quote)
    titles, *rows = [line for line in lines if any(line)] or [[]]
    return {
        title.strip(): [row[index] if index < len(row) else "" for row in rows]
        for index, title in enumerate(titles[:100])
    }


def _saved(path: Path, table: Table, settings: Predictions, notices: list[str]) -> SavedPredictions:
    predicted = _column(table, [settings.prediction] if settings.prediction else _PREDICTIONS)
    if predicted is None and not settings.prediction and _column(table, ["manual_transcript"]):
        predicted = _column(table, [_TEXT])
    if predicted is None:
        raise InputError(path, "has no column of predictions that we know; name it with predictions.prediction")
    is_of_nemo = _plain(predicted) == "pred_text"
    referred = _column(table, [settings.reference] if settings.reference else [*_REFERENCES, *[_TEXT] * is_of_nemo])
    if settings.reference and referred is None:
        raise InputError(path, "lacks the column that predictions.reference names")
    predictions = _texts(table[predicted], path)
    references = None if referred is None else _texts(table[referred], path)
    if references is not None and len(references) != len(predictions):
        raise InputError(path, f"has {count(len(predictions), 'prediction')} for {count(len(references), 'reference')}")
    if references is None and len(table) > 1 + ("index" in table):
        notices.append(f"{path.name} has no column of references that we know; name it with predictions.reference.")
    are_transcripts = any(_plain(name) in _OF_SPEECH for name in (predicted, referred or ""))
    return SavedPredictions(path.name, predictions, references, are_transcripts)


def _column(table: Mapping[str, object], wanted: Sequence[str]) -> str | None:
    titles = {_plain(title): title for title in table}
    return next((titles[name] for name in map(_plain, wanted) if name in titles), None)


def _plain(title: str) -> str:
    return title.lower().replace(" ", "_").removesuffix("s")


def _texts(values: Sequence[Any], path: Path) -> list[str]:
    if not 0 < len(values) <= MAX_EXAMPLES:
        raise InputError(path, f"has more than {MAX_EXAMPLES:,} examples, which is the limit" if values else "is empty")
    if any(isinstance(value, list | dict) for value in values):
        raise InputError(path, "has a list for an example, where one label or text is needed")
    return ["" if value is None else str(value).strip() for value in values]
