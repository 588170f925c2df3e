"""Makes the Results section, which shows what the weights score beside each metric's best and last value."""

import math
from collections.abc import Sequence

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.after_training import MOST_LISTED
from reportgen.analysis.result.score import Score
from reportgen.analysis.result.selection import Selection
from reportgen.report.run.captions import unit_note
from reportgen.report.run.support import support_in_words
from reportgen.report.table import (
    FOLDED_FROM,
    Cell,
    Table,
    count_cell,
    cut_note,
    emphasised,
    headings,
    name_cell,
    value_cells,
    without_empty_columns,
)
from reportgen.wording import capitalised, number, sentences, whole

_BETTER = {"min": "lower", "max": "higher", None: "–"}
_MOST_SCORES = 30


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
