"""Makes the tables of the values that lie on no curve."""

import math

from reportgen.analysis.facts import Facts
from reportgen.analysis.result.after_training import MOST_LISTED, FinalValue, final_values
from reportgen.report.run.captions import unit_note
from reportgen.report.table import (
    FOLDED_FROM,
    MOST_COLUMNS,
    Cell,
    Table,
    by_rows,
    cut_note,
    headings,
    name_cell,
    number_cells,
    value_cells,
    without_empty_columns,
)
from reportgen.wording import listing, sentences

_SOURCES = {"summary": "summary row", "after-summary": "evaluation after training"}
_MOST_UNFOLDED_ROWS_WITHOUT_STEP = 3


def final_results(facts: Facts) -> Table:
    """Return the table of the values that were recorded after training."""
    entries = sorted(_distinct(facts), key=lambda entry: entry.metric.per_class)
    rows = [
        [name_cell(one.metric), *value_cells(one.metric, [one.value]), _source_cell(one, facts)]
        for one in entries[:MOST_LISTED]
    ]
    note = sentences(unit_note([entry.metric for entry in entries]), cut_note(len(entries)))
    return Table("After training", headings("Metric", "Value", "From"), rows, note, folded=len(rows) > FOLDED_FROM)


def rows_without_step(facts: Facts) -> Table:
    """Return the table of the rows that were logged without a step."""
    finals = [final for final, _ in facts.final if final.source == "no-step"][:MOST_LISTED]
    measures = {
        metric.name: metric
        for final, metrics in facts.final
        for metric in metrics
        if final.source == "no-step" and metric.deserves_a_curve
    }
    shown, left_out = list(measures.values())[:MOST_COLUMNS], list(measures.values())[MOST_COLUMNS:]
    columns = [value_cells(metric, [final.values.get(metric.name) for final in finals]) for metric in shown]
    rows = by_rows([number_cells([final.epoch for final in finals], decimals=2), *columns]) if shown else []
    note = cut_note(sum(final.source == "no-step" for final in facts.run.final))
    if left_out:
        note = sentences(note, f"There is no room for {listing([metric.phrase for metric in left_out])}.")
    folded = len(rows) > _MOST_UNFOLDED_ROWS_WITHOUT_STEP
    return without_empty_columns(
        Table("Rows logged without a step", [Cell("Epoch"), *map(name_cell, shown)], rows, note, folded)
    )


def _source_cell(closing: FinalValue, facts: Facts) -> Cell:
    in_doubt = {(score.metric.name, score.value) for score in facts.result.set_aside}
    key = "in doubt" if (closing.metric.name, closing.value) in in_doubt else ""
    return Cell(_SOURCES.get(closing.source, closing.source), key=key)


def _distinct(facts: Facts) -> list[FinalValue]:
    """Return each final value once, however many files repeat it. The mean training loss is listed elsewhere."""
    listed: dict[str, list[FinalValue]] = {}
    for closing in final_values(facts.final):
        if closing.metric.role in ("bookkeeping", "training-loss"):
            continue
        namesakes = listed.setdefault(closing.metric.name, [])
        if not any(math.isclose(other.value, closing.value, rel_tol=1e-6) for other in namesakes):
            namesakes.append(closing)
    return [closing for namesakes in listed.values() for closing in namesakes]
