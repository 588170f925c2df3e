"""Reads the "Training results" table of a model card that the Trainer wrote."""

from pathlib import Path

from reportgen.run import Final
from reportgen.sources.formats.blocks import blocks_of
from reportgen.sources.formats.card_columns import repeats, with_columns_repaired
from reportgen.sources.formats.card_file import results_table, stated_results
from reportgen.sources.formats.keys import eval_prefixes
from reportgen.sources.formats.launch import Launch
from reportgen.sources.formats.trainer_table import (
    TRAINING_COLUMNS,
    key_of,
    numbers_of,
    rows_of,
)
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.source import CARD, MAX_SIDE_BYTES
from reportgen.wording import number

_NOTICE = "The numbers are from the model card's table, which has at most 4 decimals and only the evaluated steps."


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
