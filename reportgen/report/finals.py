"""The tables of results that lie on no curve."""

import math

from reportgen.analysis.facts import MOST_LISTED, Facts
from reportgen.analysis.metrics import Metric
from reportgen.report.captions import unit_note
from reportgen.report.table import FOLDED_FROM, MOST_COLUMNS, Cell, Table, cut_note, value_cell, without_empty_columns
from reportgen.wording import listing, number

_SOURCES = {"summary": "summary row", "after-summary": "evaluation after training"}


def final_results(facts: Facts) -> Table:
    entries = sorted(_distinct(facts), key=lambda entry: entry[0].role != "measure")
    rows = [[Cell(metric.name), _only_value(metric), Cell(source)] for metric, source in entries[:MOST_LISTED]]
    caveat = "These measure the weights left after training, which are the selected ones if they were loaded."
    notes = [caveat * bool(facts.selection), unit_note([metric for metric, _ in entries]), cut_note(len(entries))]
    note = " ".join(filter(None, notes))
    return Table("Final results", ["Metric", "Value", "From"], rows, note, len(rows) > FOLDED_FROM)


def rows_without_step(facts: Facts) -> Table:
    entries = [(final, metrics) for final, metrics in facts.final if final.source == "no-step"][:MOST_LISTED]
    names = list(dict.fromkeys(one.name for _, metrics in entries for one in metrics if one.role == "measure"))
    names, left_out = names[:MOST_COLUMNS], names[MOST_COLUMNS:]
    rows = []
    for final, metrics in entries if names else ():
        cells = {metric.name: _only_value(metric) for metric in metrics}
        epoch = Cell() if final.epoch is None else Cell(number(final.epoch), final.epoch)
        rows.append([epoch, *(cells.get(name, Cell()) for name in names)])
    note = cut_note(sum(final.source == "no-step" for final in facts.run.final))
    note += f" There is no room for {listing(left_out)}." * bool(left_out)
    table = Table("Rows logged without a step", ["Epoch", *names], rows, note.strip(), folded=len(rows) > 3)
    return without_empty_columns(table)


def _distinct(facts: Facts) -> list[tuple[Metric, str]]:
    """Each value with its source, once however many files repeat it."""
    listed: dict[str, list[tuple[Metric, str]]] = {}
    for metric, source in facts.closing_values:
        if metric.role != "bookkeeping" and metric.name != "train_loss":
            same, value = listed.setdefault(metric.name, []), metric.series.values[0]
            if not any(math.isclose(other.series.values[0], value, rel_tol=1e-6) for other, _ in same):
                same.append((metric, _SOURCES.get(source, source)))
    return [entry for same in listed.values() for entry in same]


def _only_value(metric: Metric) -> Cell:
    return value_cell(metric, metric.series.values[0])
