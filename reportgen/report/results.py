"""The Results section: best and last values, the selected checkpoint and per-class values."""

import re
from itertools import groupby

from reportgen.analysis.facts import MOST_LISTED, Facts
from reportgen.analysis.metrics import Metric
from reportgen.report.captions import unit_note
from reportgen.report.finals import final_results, rows_without_step
from reportgen.report.table import FOLDED_FROM, Cell, Table, cut_note, step_cell, value_cell, without_empty_columns
from reportgen.wording import number, whole

_BETTER = {"min": "lower", "max": "higher", None: "–"}


def curve_results(facts: Facts) -> list[Table]:
    """One table for each eval set."""
    tables = []
    for prefix, members in groupby(facts.results, lambda metric: metric.series.prefix or ""):
        metrics = list(members)
        rows = [_result_row(metric) for metric in metrics[:MOST_LISTED]]
        note = f"{unit_note(metrics)} {cut_note(len(metrics))}".strip()
        title = "Evaluation" if prefix == "eval" else f"Evaluation: {prefix.removeprefix('eval_')}"
        columns = ["Metric", "Better", "Best", "Best step", "Last", "Last step"]
        tables.append(without_empty_columns(Table(title, columns, rows, note, len(rows) > 2 * FOLDED_FROM)))
    return tables


def selection_in_words(facts: Facts) -> str:
    selection = facts.selection
    if selection is None:
        return "The Trainer recorded no best checkpoint." if facts.results and not facts.run.damage else ""
    metric, value = selection.metric, selection.value
    basis = f" by {metric.name}" if metric else ""
    if value is not None:
        basis += f" ({metric.show(value)})" if metric else f" by a value of {number(value)} that matches no evaluation"
    if selection.checkpoint_step is not None and selection.checkpoint_step == selection.step:
        text = f"The Trainer selected checkpoint-{selection.checkpoint_step}{basis}."
    else:
        where = "a checkpoint" if selection.step is None else f"step {whole(selection.step)}"
        saved = "no checkpoint" if selection.checkpoint_step is None else f"checkpoint-{selection.checkpoint_step}"
        text = f"The Trainer selected {where}{basis}, and recorded {saved} for it."
    return text


def other_results(facts: Facts) -> list[Table]:
    tables = [final_results(facts), rows_without_step(facts), _per_class(facts)]
    return [table for table in tables if table.rows]


def _result_row(metric: Metric) -> list[Cell]:
    best_step, best = metric.best or (None, None)
    last_step, last = metric.series.point(-1)
    better = Cell(_BETTER[metric.direction])
    return [
        Cell(metric.name),
        better,
        value_cell(metric, best, best=True),
        step_cell(best_step),
        value_cell(metric, last),
        step_cell(last_step),
    ]


def _per_class(facts: Facts) -> Table:
    metrics = [metric for metric in facts.metrics.values() if metric.role == "per-class"]
    kinds = {metric.kind: metric.direction for metric in sorted(metrics, key=lambda metric: not metric.direction)}
    classes: dict[tuple[str | None, str], dict[str | None, Metric]] = {}
    for metric in metrics:
        classes.setdefault((metric.series.prefix, metric.variant), {})[metric.kind] = metric
    several_sets = len({prefix for prefix, _ in classes}) > 1
    rows = []
    for (prefix, variant), own in list(classes.items())[:MOST_LISTED]:
        # The variant is in lower case, and the class's name may not be.
        written = re.search(variant.replace("_", r"[\W_]+"), next(iter(own.values())).name, re.IGNORECASE)
        name = written[0] if written else variant
        row = [Cell(f"{prefix}: {name}" if several_sets else name)]
        for kind, direction in kinds.items():
            one = own.get(kind)
            row += [value_cell(one, one.best and one.best.value) if one else Cell()] * bool(direction)
            row.append(value_cell(one, one.series.values[-1]) if one else Cell())
        rows.append(row)
    columns = [
        title
        for kind, direction in kinds.items()
        for title in ([f"Best {kind}", f"Last {kind}"] if direction else [str(kind)])
    ]
    note = f"Each class has its best at a step of its own, which report.json gives. {cut_note(len(classes))}".strip()
    return Table("Per-class results", ["Class", *columns], rows, note, folded=True)
