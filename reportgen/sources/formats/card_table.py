"""Reads the "Training results" table of a model card that the Trainer wrote."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from reportgen.run import Final
from reportgen.sources.formats.blocks import Row, blocks_of
from reportgen.sources.formats.card_columns import TRAINING_COLUMNS, Scores, repeats, with_columns_repaired
from reportgen.sources.formats.card_file import results_table, stated_results
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.formats.log import Log
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import CARD, MAX_SIDE_BYTES
from reportgen.sources.values import as_number
from reportgen.wording import number

_COLUMNS = {
    "Training Loss": "loss",
    "Epoch": "epoch",
    "Step": "step",
    "Validation Loss": "eval_loss",
    "Loss": "eval_loss",
    "Num Input Tokens Seen": "num_input_tokens_seen",
    "Input Tokens Seen": "num_input_tokens_seen",
}
_NOTICE = "The numbers are from the model card's table, which has at most 4 decimals and only the evaluated steps."


def read_card_table(path: Path, file_reader: HashingReader) -> list[Log]:
    """Return the table as one Log, or no Log if it has no rows."""
    relevant = file_reader.read(path, MAX_SIDE_BYTES)
    header, *lines = results_table(relevant) or [[]]
    keys = list(map(_key, header))
    stated = _numbers((_key(name), value) for name, value in stated_results(relevant))
    stated = {key: value for key, value in stated.items() if key in keys and key not in TRAINING_COLUMNS}
    table, notices = with_columns_repaired([_numbers(zip(keys, cells, strict=False)) for cells in lines], keys, stated)
    if not (rows := _rows(table)):
        return []
    matches = [row for row in table if "step" in row and repeats(row, stated)]
    finals: tuple[Final, ...] = ()
    if "eval_loss" in stated and not matches:
        finals = (Final(CARD, stated, eval_prefixes(stated)),)
        notices.append(
            f"The card states a loss of {number(stated['eval_loss'])}, which no row of its table has. "
            "It may come from later weights or from another data set."
        )
    fields = _best_checkpoint(matches, table[-1])
    return [Log(fields, blocks_of(rows, 0), len(rows), notices=(_NOTICE, *notices), finals=finals)]


def _key(title: str) -> str:
    return _COLUMNS.get(title) or "eval_" + title.lower().replace(" ", "_").removeprefix("eval_")


def _numbers(cells: Iterable[tuple[str, str]]) -> Scores:
    return {key: value for key, cell in cells if (value := as_number(cell)) is not None}


def _rows(table: list[Scores]) -> list[Row]:
    """Split each line of the table into a training row and an evaluation."""
    rows: list[Row] = []
    previous_loss = None
    for line in table:
        loss = line.get("loss")
        # The column repeats the latest logged loss until there is a new one.
        if loss is not None and (loss != previous_loss or loss == 0):
            rows.append({key: line[key] for key in TRAINING_COLUMNS if key in line})
        previous_loss = loss
        rows.append({key: value for key, value in line.items() if key != "loss"})
    return rows


def _best_checkpoint(matches: list[Scores], last: Scores) -> dict[str, Any]:
    """If the card's own result repeats an earlier row and not the last, that checkpoint was loaded at the end."""
    if not matches or last in matches:
        return {}
    return {"best_metric": matches[0].get("eval_loss"), "best_model_checkpoint": f"checkpoint-{matches[0]['step']:.0f}"}
