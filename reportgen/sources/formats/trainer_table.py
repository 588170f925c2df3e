"""Reads the table that the Trainer shows in a notebook and writes into a model card.

    | Training Loss | Epoch | Step | Accuracy | Validation Loss |
    | 0.6100        | 1.0   | 100  | 0.8100   | 0.4500          |
    | 0.4200        | 2.0   | 200  | 0.3900   | 0.8400          |    <- The first line after a resume.

In a card, a resume can put scores under the wrong titles, as in this second line. Rows from before the resume come
from a saved state, whose keys are sorted by name. Later rows have the loss first. The Trainer takes the titles from
the first row and writes every row in its own order.
"""

import math
from collections.abc import Iterable
from pathlib import Path

from reportgen.run import Final
from reportgen.sources.file_names import CARD, MAX_SIDE_BYTES
from reportgen.sources.formats.card_file import relevant_part, results_table, stated_results
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.formats.launch import Launch, Row, rows_to_blocks
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.text import decode_text
from reportgen.sources.values import as_number
from reportgen.wording import count, number, whole

Scores = dict[str, float]
TRAINING_COLUMNS = ("loss", "epoch", "step")

_KEYS_BY_TITLE = {
    "Training Loss": "loss",
    "Epoch": "epoch",
    "Step": "step",
    "Validation Loss": "eval_loss",
    "Loss": "eval_loss",
    "Num Input Tokens Seen": "num_input_tokens_seen",
    "Input Tokens Seen": "num_input_tokens_seen",
}

_PRECISION_NOTICE = (
    "The values are from the model card's table, which has only the evaluated steps and at most 4 decimals."
)
_AMBIGUITY_NOTICE = "The card's table is ambiguous: its columns may have changed order when training was resumed."


def read_card_table(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return the table as one Launch, or no Launch if it has no rows."""
    relevant = relevant_part(decode_text(file_reader.read(path, MAX_SIDE_BYTES), path))
    header, *body = results_table(relevant) or [[]]
    keys = [key_for_title(title) for title in header]
    score_keys = [key for key in keys if key not in TRAINING_COLUMNS]
    stated = _read_stated_scores(relevant, score_keys)

    table = [parse_numeric_cells(zip(keys, cells, strict=False)) for cells in body]
    table, notices = _repair_columns(table, score_keys, stated)
    rows = split_lines_into_rows(table)
    if not rows:
        return []

    finals: tuple[Final, ...] = ()
    if "eval_loss" in stated:
        finals = (Final(CARD, stated, eval_prefixes(stated)),)
        if not any("step" in line and _matches_stated(line, stated) for line in table):
            notices.append(
                f"The card states a loss of {number(stated['eval_loss'])}, which is not in its table. "
                "That loss may be from later weights or another dataset."
            )
    return [Launch(rows_to_blocks(rows, 0), len(rows), notices=(_PRECISION_NOTICE, *notices), finals=finals)]


def key_for_title(title: str, prefix: str = "eval_") -> str:
    """Return the logged key that a column's title stands for, such as `eval_f1_macro` for `F1 Macro`.

    The title has lost the key's prefix and case.
    """
    if title in _KEYS_BY_TITLE:
        return _KEYS_BY_TITLE[title]
    name = title.lower().replace(" / ", "/").replace(" ", "_")
    return prefix + name.removeprefix("eval_")


def parse_numeric_cells(cells: Iterable[tuple[str, str]]) -> Scores:
    """Return the cells that hold a number, by their key."""
    numbers = {}
    for key, cell in cells:
        value = as_number(cell)
        if value is not None:
            numbers[key] = value
    return numbers


def split_lines_into_rows(table: list[Scores]) -> list[Row]:
    """Split each line of a table of evaluations into a training row and an evaluation."""
    rows: list[Row] = []
    previous_loss = None
    for line in table:
        loss = line.get("loss")
        # The column repeats the latest logged loss until there is a new one.
        if loss is not None and (loss != previous_loss or loss == 0):
            rows.append(_training_part(line))
        previous_loss = loss
        rows.append({key: value for key, value in line.items() if key != "loss"})
    return rows


def _training_part(line: Scores) -> Scores:
    return {key: line[key] for key in TRAINING_COLUMNS if key in line}


def _read_stated_scores(relevant: str, score_keys: list[str]) -> Scores:
    """Return the scores that the card states above its table and that the table has too, in the stated order."""
    cells = [(key_for_title(name), value) for name, value in stated_results(relevant)]
    return {key: value for key, value in parse_numeric_cells(cells).items() if key in score_keys}


def _matches_stated(line: Scores, stated: Scores) -> bool:
    """Return whether a line has the results that the card states. The loss decides if there is one."""
    if "eval_loss" in stated:
        return line.get("eval_loss") == stated["eval_loss"]
    return bool(stated) and all(line.get(key) == value for key, value in stated.items())


def _repair_columns(table: list[Scores], score_keys: list[str], stated: Scores) -> tuple[list[Scores], list[str]]:
    """Return the table with each score under its own title, and notices. Scores that stay in doubt are left out.

    The "switch" is the index of the first line whose columns have changed places. It is the length of the table if
    none has.
    """
    # With the loss first, or in the order of the stated results, the titles fit the later lines too.
    if "eval_loss" not in score_keys[1:] or list(stated) == score_keys or len(table) < 2:
        return table, []

    is_order_stated = sorted(stated) == sorted(score_keys)
    if is_order_stated:
        later_order = list(stated)
    else:
        later_order = sorted(score_keys, key=lambda key: key != "eval_loss")  # The loss comes first.
    reordered = _rename_columns(table, dict(zip(score_keys, later_order, strict=True)))

    gains = _smoothness_gains(table, reordered, score_keys)
    proven_switches = []
    if is_order_stated:
        proven_switches = _switches_that_fit_stated(table, reordered, stated)
    switch = max(proven_switches or gains, key=lambda index: gains[index])

    if switch == len(table):
        if proven_switches:
            return table, []
        return table, [_AMBIGUITY_NOTICE]

    where = f"From step {whole(int(table[switch].get('step', 0)))} on, the card's table"
    if proven_switches:
        notice = f"{where} has scores in the wrong columns. They were reordered to match the card's stated results."
        return table[:switch] + reordered[switch:], [notice]

    unscored_lines = [_training_part(line) for line in table[switch:]]
    notice = (
        f"{where} is ambiguous: its columns seem to change order, which happens when training is resumed. "
        f"Left out the scores of {count(len(unscored_lines), 'row')}."
    )
    return table[:switch] + unscored_lines, [notice]


def _rename_columns(table: list[Scores], new_keys: dict[str, str]) -> list[Scores]:
    renamed = []
    for line in table:
        renamed.append({new_keys.get(key, key): value for key, value in line.items()})
    return renamed


def _smoothness_gains(table: list[Scores], reordered: list[Scores], keys: list[str]) -> dict[int, float]:
    """Return for each possible switch how much smoother the curves become if the columns change places there."""
    gains = {}
    for index in range(1, len(table)):
        change_as_titled = _relative_change(table[index - 1], table[index], keys)
        change_if_reordered = _relative_change(table[index - 1], reordered[index], keys)
        gains[index] = change_as_titled - change_if_reordered
    gains[len(table)] = 0.0  # No switch.
    return gains


def _relative_change(before: Scores, after: Scores, keys: list[str]) -> float:
    """Return the sum of the relative changes between two lines."""
    changes = []
    for key in keys:
        if key in before and key in after:
            old, new = before[key], after[key]
            if old != new and math.isfinite(old - new):
                changes.append(abs(old - new) / (abs(old) + abs(new)))
    return sum(changes)


def _switches_that_fit_stated(table: list[Scores], reordered: list[Scores], stated: Scores) -> list[int]:
    """Return each switch with which some line of the table has the stated results.

    That is a line before the switch as it is titled, or a line from the switch on after reordering.
    """
    first_match_as_titled = len(table)
    last_match_if_reordered = -1
    for index in range(len(table)):
        if _matches_stated(table[index], stated):
            first_match_as_titled = min(first_match_as_titled, index)
        if _matches_stated(reordered[index], stated):
            last_match_if_reordered = index

    switches = []
    for switch in range(1, len(table) + 1):
        if first_match_as_titled < switch or switch <= last_match_if_reordered:
            switches.append(switch)
    return switches
