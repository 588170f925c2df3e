"""Makes the tables that show which classes a model confuses."""

import numpy as np

from reportgen.analysis.predictions.labels import Labels
from reportgen.report.table import FOLDED_FROM, Cell, Table, by_rows, count_cell, headings, number_cells
from reportgen.wording import percent, shortened, whole

_CLASSES_IN_THE_MATRIX = 12  # More do not fit a page.
_MOST_PAIRS = 10
_LONGEST_NAME = 40


def label_tables(labels: Labels) -> list[Table]:
    """Return the confusion matrix, the most confused pairs, and the scores of each class."""
    names = [shortened(name, _LONGEST_NAME) for name in labels.names]
    return [table for table in (_matrix(labels, names), _pairs(labels, names), _by_class(labels, names)) if table.rows]


def _matrix(labels: Labels, names: list[str]) -> Table:
    mistakes = labels.confusion - np.diag(labels.confusion.diagonal())
    shown = np.sort(np.argsort(-(mistakes.sum(axis=0) + mistakes.sum(axis=1)), kind="stable")[:_CLASSES_IN_THE_MATRIX])
    counts, titles = labels.confusion[np.ix_(shown, shown)], [names[index] for index in shown]
    note = "Each row is a true class, and each column a predicted one. Right answers are in bold."
    if len(shown) < len(names):
        counts, titles = np.column_stack([counts, labels.support[shown] - counts.sum(axis=1)]), [*titles, "All others"]
        note += (
            f" These are the {len(shown)} of {whole(len(names))} classes with the most mistakes; report.json has all."
        )
    rows = []
    for row, own in enumerate(counts.tolist()):
        cells = [
            Cell(whole(times), times, best=row == column, shade=times / (sum(own) or 1))
            for column, times in enumerate(own)
        ]
        rows.append([Cell(titles[row]), *cells])
    return Table("Confusion matrix", headings("True class", *titles), rows, note, is_a_matrix=True)


def _pairs(labels: Labels, names: list[str]) -> Table:
    mistakes = labels.confusion - np.diag(labels.confusion.diagonal())
    rows = []
    for place in np.argsort(-mistakes, axis=None, kind="stable")[:_MOST_PAIRS].tolist():
        true, predicted = divmod(place, len(names))
        if times := int(mistakes[true, predicted]):
            share = times / int(labels.support[true])
            rows.append([Cell(names[true]), Cell(names[predicted]), count_cell(times), Cell(percent(share), share)])
    titles = headings("True class", "Taken for", "Times", "Share of the class")
    return Table("Most confused pairs", titles, rows if len(names) > 2 else [])


def _by_class(labels: Labels, names: list[str]) -> Table:
    scores = [number_cells(column.tolist(), decimals=3) for column in labels.by_class()]
    rows = by_rows([headings(*names), *scores, list(map(count_cell, labels.support.tolist()))])
    titles = headings("Class", "Precision", "Recall", "F1", "Support")
    return Table("Scores by class", titles, rows, folded=len(rows) > FOLDED_FROM)
