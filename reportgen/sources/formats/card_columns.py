"""Repairs the table of a model card whose run was resumed.

Rows from before the resume come from a saved state, whose keys are sorted by name. Later rows have the loss first. The
Trainer takes the titles from the first row and writes every row in its own order, so later values are misplaced.
"""

import math

from reportgen.sources.formats.trainer_table import TRAINING_COLUMNS, Scores
from reportgen.wording import count, whole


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
