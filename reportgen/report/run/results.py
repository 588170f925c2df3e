"""Makes the tables of a run's results: the scores, the values from after training, each class, and the history."""

import math
import re
from collections.abc import Sequence

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import in_words, set_suffix
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.after_training import MOST_LISTED, FinalValue, final_values
from reportgen.analysis.result.score import Score
from reportgen.analysis.result.selection import Selection
from reportgen.analysis.smoothing import evenly_spaced
from reportgen.report.figures import unit_note
from reportgen.report.run.headline import support_in_words
from reportgen.report.table import (
    FOLDED_FROM,
    MOST_COLUMNS,
    Cell,
    Table,
    by_rows,
    count_cell,
    cut_note,
    emphasised,
    headings,
    name_cell,
    number_cells,
    value_cells,
    without_empty_columns,
)
from reportgen.run import Ints
from reportgen.wording import capitalised, listing, number, sentences, whole

_BETTER = {"min": "lower", "max": "higher", None: "–"}
_MOST_SCORES = 30

_SOURCES = {"summary": "summary row", "after-summary": "evaluation after training"}
_MOST_UNFOLDED_ROWS_WITHOUT_STEP = 3

ByFamily = dict[str | None, Metric]

_MOST_HISTORY_ROWS = 1000
_MOST_NAMED_STEPS = 4


def curve_results(facts: Facts) -> list[Table]:
    """Return a table of the scores, and one of the values that are neither better when higher nor when lower."""
    judged = [metric for metric in facts.evaluations if metric.direction or metric.is_score]
    others = [metric for metric in facts.evaluations if not (metric.direction or metric.is_score)]
    undirected = "These have no best value; metrics.directions can give them one."
    tables = [
        _table("Evaluation", judged, facts, unit_note(judged), folded=len(judged) > 2 * FOLDED_FROM),
        _table("Other values of the evaluations", others, facts, undirected, folded=bool(judged)),
    ]
    return [table for table in tables if table.rows]


def listed_scores(facts: Facts) -> list[Score]:
    """Return the scores of the result alone, in the order of a table."""
    listed = [one for one in facts.result.scores if one.step == _scored_at(facts)] or facts.result.leading
    scores = {score.metric: score for score in listed}
    return [scores[metric] for metric in facts.in_order(scores)[:_MOST_SCORES]]


def score_table(facts: Facts) -> Table:
    """Return a table of the result for a paper."""
    rows = []
    for score in listed_scores(facts):
        metric, best = score.metric, score.better
        values = value_cells(metric, [score.value, best.value if best else None])
        if best is None or values[0].text == values[1].text:
            rows.append([name_cell(metric), values[0], Cell(), Cell()])
        else:
            rows.append([name_cell(metric), *values, count_cell(best.step)])
    columns = headings("Metric", result_heading(facts), "Best in the run", f"At {facts.run.unit}")
    return without_empty_columns(Table("Results", columns, rows, support_in_words(facts)))


def result_heading(facts: Facts) -> str:
    """Return the heading of the column that holds the result."""
    weights, step = facts.result.weights, _scored_at(facts)
    return capitalised(weights.words.name) if step in (None, weights.step) else capitalised(facts.run.at(step))


def _scored_at(facts: Facts) -> int | None:
    """Return the step of the evaluation that the tables show as the result."""
    return next((score.step for score in facts.result.scores), None)


def weights_in_words(facts: Facts) -> str:
    """Say which weights the result is of, and where their values come from."""
    weights, scores, step = facts.result.weights, facts.result.scores, _scored_at(facts)
    which = weights.words.sentence.format("" if weights.step is None else f" ({facts.run.at(weights.step)})")
    if weights.kind in ("unknown", "unsaved"):
        return which
    if not any(math.isfinite(score.value) for score in scores):
        return f"{which} The log has no usable evaluation of them."
    if not scores[0].is_evaluated:
        lacking = "have only a test score" if facts.support.test else "were not evaluated"
        return f"{which} They {lacking}: the values are from {facts.run.at(step)}."
    if scores[0].metric.series.at(step or 0) is None:
        return f"{which} Their values come from the evaluation after training."
    return which


def selection_in_words(selection: Selection | None) -> str:
    """Say which checkpoint the Trainer selected as best, and by which metric."""
    if selection is None:
        return ""
    basis = _basis_of_selection(selection)
    if selection.saved_step is not None and selection.saved_step == selection.step:
        return f"The Trainer selected checkpoint-{selection.saved_step}{basis}."
    where = "a checkpoint" if selection.step is None else f"step {whole(selection.step)}"
    if selection.saved_step is None:
        return f"The Trainer rated {where} best{basis}, but saved no checkpoint for it."
    return f"The Trainer rated {where} best{basis}, but recorded checkpoint-{selection.saved_step} for it."


def _basis_of_selection(selection: Selection) -> str:
    metric, value = selection.metric, selection.value
    if metric and value is not None:
        return f" by {metric.phrase} ({metric.show(value)})"
    if metric:
        return f" by {metric.phrase}"
    if value is not None:
        return f" by a value of {number(value)} that matches no evaluation"
    return ""


def _table(title: str, metrics: Sequence[Metric], facts: Facts, note: str, *, folded: bool) -> Table:
    """The best and the last values have a column only if some of them are not the result."""
    step, rows, beside = _scored_at(facts), [], []
    scores = {score.metric: score.value for score in facts.result.scores if score.step == step}
    for metric in metrics[:MOST_LISTED]:
        points = [metric.best, metric.series.point(-1)]
        own = scores.get(metric, None if step is None else metric.series.at(step))
        result, *others = value_cells(metric, [own, *(point.value if point else None for point in points)])
        rows.append(
            [name_cell(metric), Cell(_BETTER[metric.direction]), emphasised(result) if metric.direction else result]
        )
        beside.append(list(zip(others, points, strict=True)))
    titles = ["Metric", "Better", result_heading(facts)]
    for title_of_column, column in zip(("Best", "Last"), zip(*beside, strict=True), strict=False):
        if any(point and cell.text != row[2].text for row, (cell, point) in zip(rows, column, strict=True)):
            titles += [title_of_column, f"At {facts.run.unit}"]
            for row, (cell, point) in zip(rows, column, strict=True):
                row += [cell, count_cell(point.step if point else None)]
    columns = headings(*titles)
    return without_empty_columns(Table(title, columns, rows, sentences(note, cut_note(len(metrics))), folded))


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


def history_table(facts: Facts) -> Table | None:
    """Return a table with a row for each evaluated step, or None if there is no evaluation."""
    metrics = facts.evaluations[:MOST_COLUMNS]
    if not metrics:
        return None
    steps = np.unique(np.concatenate([metric.series.steps for metric in metrics]))
    bests = {metric: metric.best.step for metric in metrics if metric.best and len(steps) > 1}
    notes = ["The best value of each column is in bold."] if bests else []
    if len(steps) > _MOST_HISTORY_ROWS:
        notes.append(
            f"Of {whole(len(steps))} evaluations, the best ones and {whole(_MOST_HISTORY_ROWS)} others are shown."
        )
        steps = np.union1d(
            steps[evenly_spaced(len(steps), _MOST_HISTORY_ROWS)], np.array(list(bests.values()), dtype=np.int64)
        )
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
