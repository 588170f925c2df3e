"""Reads the lines of the table that the Trainer shows in a notebook and writes into a model card."""

from collections.abc import Iterable

from reportgen.sources.formats.blocks import Row
from reportgen.sources.values import as_number

Scores = dict[str, float]
TRAINING_COLUMNS = ("loss", "epoch", "step")

_COLUMNS = {
    "Training Loss": "loss",
    "Epoch": "epoch",
    "Step": "step",
    "Validation Loss": "eval_loss",
    "Loss": "eval_loss",
    "Num Input Tokens Seen": "num_input_tokens_seen",
    "Input Tokens Seen": "num_input_tokens_seen",
}


def key_of(title: str, prefix: str = "eval_") -> str:
    """Return the logged key that a column's title stands for. The title has lost the key's prefix and case."""
    return _COLUMNS.get(title) or prefix + title.lower().replace(" / ", "/").replace(" ", "_").removeprefix("eval_")


def numbers_of(cells: Iterable[tuple[str, str]]) -> Scores:
    """Return the cells that hold a number, by their key."""
    return {key: value for key, cell in cells if (value := as_number(cell)) is not None}


def rows_of(table: list[Scores]) -> list[Row]:
    """Split each line of a table of evaluations into a training row and an evaluation."""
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
