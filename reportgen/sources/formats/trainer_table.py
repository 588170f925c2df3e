"""Reads the table that the Trainer shows in a notebook and writes into a model card.

Rows from before the resume come from a saved state, whose keys are sorted by name. Later rows have the loss first. The
Trainer takes the titles from the first row and writes every row in its own order, so later values are misplaced.
"""

import math
from collections.abc import Iterable
from pathlib import Path

from reportgen.run import Final
from reportgen.sources.file_names import CARD, MAX_SIDE_BYTES
from reportgen.sources.formats.card_file import results_table, stated_results
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.formats.launch import Launch, Row, blocks_of
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.values import as_number
from reportgen.wording import count, number, whole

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

_NOTICE = "The numbers are from the model card's table, which has at most 4 decimals and only the evaluated steps."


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


def read_card_table(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return the table as one Launch, or no Launch if it has no rows."""
    relevant = file_reader.read(path, MAX_SIDE_BYTES).decode()
    header, *lines = results_table(relevant) or [[]]
    keys = list(map(key_of, header))
    stated = numbers_of((key_of(name), value) for name, value in stated_results(relevant))
    stated = {key: value for key, value in stated.items() if key in keys and key not in TRAINING_COLUMNS}
    table, notices = with_columns_repaired(
        [numbers_of(zip(keys, cells, strict=False)) for cells in lines], keys, stated
    )
    if not (rows := rows_of(table)):
        return []
    finals = (Final(CARD, stated, eval_prefixes(stated)),) if "eval_loss" in stated else ()
    if finals and not any("step" in row and repeats(row, stated) for row in table):
        notices.append(
            f"The card states a loss of {number(stated['eval_loss'])}, which no row of its table has. "
            "It may come from later weights or from another data set."
        )
    return [Launch({}, blocks_of(rows, 0), len(rows), notices=(_NOTICE, *notices), finals=finals)]


def repeats(row: Scores, stated: Scores) -> bool:
    """Return whether a row has the results that the card states. The loss decides if there is one."""
    keys = {"eval_loss"} & stated.keys() or stated.keys()
    return bool(keys) and all(row.get(key) == stated[key] for key in keys)


def with_columns_repaired(table: list[Scores], keys: list[str], stated: Scores) -> tuple[list[Scores], list[str]]:
    """Return the table with each score under its own title, and notices. Scores that stay in doubt are left out."""
    titles = [key for key in keys if key not in TRAINING_COLUMNS]
    if "eval_loss" not in titles[1:] or list(stated) == titles or len(table) < 2:
        return table, []
    is_order_stated = sorted(stated) == sorted(titles)
    order = list(stated) if is_order_stated else sorted(titles, key=lambda key: key != "eval_loss")
    renamed = dict(zip(titles, order, strict=True))
    moved = [{renamed.get(key, key): value for key, value in row.items()} for row in table]
    # How much smoother the curves become if the columns change places at each row. The last entry is for no change.
    gains = {
        row: _jump(table[row - 1], table[row], titles) - _jump(table[row - 1], moved[row], titles)
        for row in range(1, len(table))
    } | {len(table): 0.0}
    as_titled = min((index for index, row in enumerate(table) if repeats(row, stated)), default=len(table))
    as_moved = max((index for index, row in enumerate(moved) if repeats(row, stated)), default=-1)
    proven = [row for row in gains if is_order_stated and (as_titled < row or row <= as_moved)]
    turn = max(proven or gains, key=gains.__getitem__)
    if turn == len(table):
        return table, [] if proven else [
            "The card's table is ambiguous: after a resume, its columns may change places."
        ]
    where = f"From step {whole(int(table[turn].get('step', 0)))} on, the card's table"
    if proven:
        notice = f"{where} has its scores under the wrong titles, as after a resume. Its stated results give the order."
        return table[:turn] + moved[turn:], [notice]
    without_scores = [{key: row[key] for key in TRAINING_COLUMNS if key in row} for row in table[turn:]]
    notice = (
        f"{where} is ambiguous: its columns seem to change places, as after a resume. "
        f"Left out the scores of {count(len(without_scores), 'row')}."
    )
    return table[:turn] + without_scores, [notice]


def _jump(before: Scores, after: Scores, keys: list[str]) -> float:
    """Return the sum of the relative changes between two rows."""
    pairs = [(before[key], after[key]) for key in keys if key in before and key in after]
    return sum(abs(old - new) / (abs(old) + abs(new)) for old, new in pairs if old != new and math.isfinite(old - new))
