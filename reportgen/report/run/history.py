"""Makes the table of the evaluation history."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.smoothing import evenly_spaced
from reportgen.report.table import (
    MOST_COLUMNS,
    Cell,
    Table,
    by_rows,
    count_cell,
    emphasised,
    headings,
    name_cell,
    number_cells,
    value_cells,
    without_empty_columns,
)
from reportgen.run import Ints
from reportgen.wording import listing, sentences, whole

_MOST_ROWS = 1000
_MOST_NAMED_STEPS = 4


def history_table(facts: Facts) -> Table | None:
    """Return a table with a row for each evaluated step, or None if there is no evaluation."""
    metrics = facts.evaluations[:MOST_COLUMNS]
    if not metrics:
        return None
    steps = np.unique(np.concatenate([metric.series.steps for metric in metrics]))
    bests = {metric: metric.best.step for metric in metrics if metric.best and len(steps) > 1}
    notes = ["The best value of each column is in bold."] if bests else []
    if len(steps) > _MOST_ROWS:
        notes.append(f"Of {whole(len(steps))} evaluations, the best ones and {whole(_MOST_ROWS)} others are shown.")
        steps = np.union1d(steps[evenly_spaced(len(steps), _MOST_ROWS)], np.array(list(bests.values()), dtype=np.int64))
    if left_out := [metric.phrase for metric in facts.evaluations[MOST_COLUMNS:]]:
        notes.append(f"There is no room for {listing(left_out)}.")
    notes.append(_gaps_in_training_loss(facts, steps))
    if facts.metrics.loss:
        metrics = [facts.metrics.loss, *metrics]
    epochs = facts.run.epochs
    columns = [
        [count_cell(step) for step in steps.tolist()],
        number_cells([epochs.at(step) if epochs else None for step in steps.tolist()], decimals=2),
        *(_column(metric, steps, bests.get(metric)) for metric in metrics),
    ]
    titles = [*headings(facts.run.unit.capitalize(), "Epoch"), *map(name_cell, metrics)]
    table = Table("Evaluation history", titles, by_rows(columns), sentences(*notes), folded=True)
    return without_empty_columns(table)


def _column(metric: Metric, steps: Ints, best_step: int | None) -> list[Cell]:
    cells = value_cells(metric, [metric.series.at(step) for step in steps.tolist()])
    return [emphasised(cell) if step == best_step else cell for step, cell in zip(steps, cells, strict=True)]


def _gaps_in_training_loss(facts: Facts, steps: Ints) -> str:
    if facts.metrics.loss is None:
        return ""
    logged = facts.metrics.loss.logged.steps
    has_loss = np.isin(steps, logged)
    if has_loss.all():
        return ""
    if len(logged) <= _MOST_NAMED_STEPS:
        when = f"at {facts.run.at(*logged.tolist())}"
    elif has_loss.any():
        when = f"at some of these {facts.run.unit}s"
    else:
        when = f"between these {facts.run.unit}s"
    if interval := facts.run.header.logging_steps:
        when += f" (logging_steps is {whole(interval)})"
    return f"Training loss was logged only {when}."
