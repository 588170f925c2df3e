"""Reads the "Training results" table of a model card that the Trainer wrote."""

from pathlib import Path
from typing import Any

from reportgen.sources.formats.blocks import Row, blocks_of
from reportgen.sources.formats.card_file import closing_loss, results_table
from reportgen.sources.formats.log import Log
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import MAX_SIDE_BYTES
from reportgen.sources.values import as_number

_COLUMNS = {
    "Training Loss": "loss",
    "Epoch": "epoch",
    "Step": "step",
    "Validation Loss": "eval_loss",
    "Input Tokens Seen": "num_input_tokens_seen",
}
_NOTICE = "The numbers are from the model card's table, which has at most 4 decimals and only the evaluated steps."


def read_card_table(path: Path, file_reader: HashingReader) -> list[Log]:
    """Return the table as one Log, or no Log if it has no rows."""
    relevant = file_reader.read(path, MAX_SIDE_BYTES)
    header, *lines = results_table(relevant) or [[]]
    keys = [_COLUMNS.get(title) or "eval_" + title.lower().replace(" ", "_") for title in header]
    rows: list[Row] = []
    previous_loss = None
    for cells in lines:
        row = {key: number for key, cell in zip(keys, cells, strict=False) if (number := as_number(cell)) is not None}
        loss = row.pop("loss", None)
        # The column repeats the latest logged loss until there is a new one.
        if loss is not None and (loss != previous_loss or loss == 0):
            rows.append({"loss": loss} | {key: row[key] for key in ("epoch", "step") if key in row})
        previous_loss = loss
        rows.append(row)
    fields = _best_checkpoint(rows, as_number(closing_loss(relevant)))
    if not rows:
        return []
    return [Log(fields, blocks_of(rows, 0), len(rows), notices=(_NOTICE,))]


def _best_checkpoint(rows: list[Row], closing: float | None) -> dict[str, Any]:
    """If the card's own result repeats an earlier row and not the last, that checkpoint was loaded at the end."""
    matches = [row for row in rows if "step" in row and closing is not None and row.get("eval_loss") == closing]
    if not matches or rows[-1] in matches:
        return {}
    return {"best_metric": closing, "best_model_checkpoint": f"checkpoint-{matches[0]['step']:.0f}"}
