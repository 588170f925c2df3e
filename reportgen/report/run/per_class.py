"""Makes the table of the metrics that are logged for each class."""

import re

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import in_words, set_suffix
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.after_training import MOST_LISTED
from reportgen.report.table import Cell, Table, by_rows, cut_note, headings, value_cells
from reportgen.wording import capitalised, sentences

ByFamily = dict[str | None, Metric]


def per_class(facts: Facts) -> Table:
    """Return a table with a row for each class."""
    metrics = [metric for metric in facts.metrics.values() if metric.per_class]
    classes: dict[object, ByFamily] = {}
    for metric in metrics:
        classes.setdefault((metric.eval_set, metric.variant), {})[metric.family] = metric
    shown = list(classes.values())[:MOST_LISTED]
    titles, columns = ["Class"], [[_class_name(next(iter(own.values()))) for own in shown]]
    examples = {metric.family: metric for metric in sorted(metrics, key=lambda metric: metric.direction is None)}
    for family, example in examples.items():
        name = in_words(family or "") or str(family)
        members = [own.get(family) for own in shown]
        if example.direction:
            titles += [f"Best {name}", f"Last {name}"]
            columns.append(value_cells(example, [one.best.value if one and one.best else None for one in members]))
        else:
            titles.append(capitalised(name))
        columns.append(value_cells(example, [one.series.values[-1] if one else None for one in members]))
    note = sentences("Each class has its best at a step of its own, which report.json gives.", cut_note(len(classes)))
    return Table("Per-class results", headings(*titles), by_rows(columns), note, folded=True)


def _class_name(metric: Metric) -> Cell:
    # The variant is in lower case, and the class's name may not be.
    written = re.search(metric.variant.replace("_", r"[\W_]+"), metric.bare_name, re.IGNORECASE)
    return Cell((written[0] if written else metric.variant) + set_suffix(metric.eval_set))
