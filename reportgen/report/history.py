"""The evaluation history: one row for each step."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.report.table import FOLDED_FROM, MOST_COLUMNS, Cell, Table, step_cell, value_cell, without_empty_columns
from reportgen.wording import at_steps, listing, number, whole

_MOST_ROWS = 1000


def history_table(facts: Facts) -> Table | None:
    run, metrics = facts.run, facts.results[:MOST_COLUMNS]
    if not metrics:
        return None
    steps = np.unique(np.concatenate([metric.series.steps for metric in metrics]))
    bests = {metric: metric.best.step for metric in metrics if metric.best and len(steps) > 1}
    notes = ["The best value of each column is in bold."] if bests else []
    if len(steps) > _MOST_ROWS:
        notes.append(f"Of {whole(len(steps))} evaluations, the best ones and {_MOST_ROWS} evenly spaced are shown.")
        spaced = steps[np.linspace(0, len(steps) - 1, _MOST_ROWS).astype(np.int64)]
        steps = np.union1d(spaced, np.array(list(bests.values()), dtype=np.int64))
    if left_out := [metric.name for metric in facts.results[MOST_COLUMNS:]]:
        notes.append(f"There is no room for {listing(left_out)}.")
    if run.loss and not np.isin(steps, run.loss.steps).all():
        when = f"at {at_steps(run.loss.steps.tolist())}" if len(run.loss) <= 4 else "at some of these steps"
        when = when if len(run.loss) <= 4 or np.isin(steps, run.loss.steps).any() else "between these steps"
        interval = f" (logging_steps is {whole(run.header.logging_steps)})" if run.header.logging_steps else ""
        notes.append(f"Training loss was logged only {when}{interval}.")
    rows = []
    for step in steps.tolist():
        epoch = run.epochs.at(step) if run.epochs else None
        rows.append(
            [
                step_cell(step),
                Cell() if epoch is None else Cell(f"{epoch:.2f}" if abs(epoch) < 1e6 else number(epoch), epoch),
                value_cell(facts.metrics[run.loss.name], run.loss.at(step)) if run.loss else Cell(),
                *(value_cell(metric, metric.series.at(step), best=bests.get(metric) == step) for metric in metrics),
            ]
        )
    columns = ["Step", "Epoch", "Training loss", *(metric.name for metric in metrics)]
    return without_empty_columns(Table("Evaluation history", columns, rows, " ".join(notes), len(rows) > FOLDED_FROM))
