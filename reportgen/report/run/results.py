"""Makes the Results section, which shows what the weights score beside each metric's best and last value."""

import math
from collections.abc import Sequence
from itertools import groupby

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.eval_sets import VALIDATION, EvalSet
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.final_values import MOST_LISTED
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
    """Return a table for each eval set, and one for the values that are neither better when higher nor when lower."""
    judged = [metric for metric in facts.evaluations if metric.direction or metric.is_score]
    by_set = groupby(judged, lambda metric: metric.eval_set or VALIDATION)
    tables = [_set_table(eval_set, list(metrics), facts) for eval_set, metrics in by_set]
    if others := [metric for metric in facts.evaluations if not (metric.direction or metric.is_score)]:
        tables.append(_table_without_bests(others, facts, folded=bool(tables)))
    return tables


def score_table(facts: Facts, *, published: bool = False) -> Table:
    """Return a table of the result alone, for a card or a paper.

    With `published`, it has only finite evaluations.
    """
    result = facts.result
    listed = [one for one in result.scores if one.step == _scored_at(facts)] or result.leading
    if published:
        listed = [one for one in listed if one.metric.is_score and math.isfinite(one.value)]
    scores = {score.metric: score for score in listed}
    rows = []
    for metric in facts.in_order(scores)[:_MOST_SCORES]:
        best = scores[metric].better
        values = value_cells(metric, [scores[metric].value, best.value if best else None])
        if best is None or values[0].text == values[1].text:
            rows.append([name_cell(metric), values[0], Cell(), Cell()])
        else:
            rows.append([name_cell(metric), *values, count_cell(best.step)])
    columns = headings("Metric", result_heading(facts), "Best in the run", f"At {facts.run.unit}")
    return without_empty_columns(Table("Results", columns, rows, "" if published else support_in_words(facts)))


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
    if step != weights.step:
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


def _set_table(eval_set: EvalSet, metrics: Sequence[Metric], facts: Facts) -> Table:
    title = "Evaluation"
    if eval_set.split == "training":
        title = f"Evaluation on training data: {eval_set.name}"
    elif eval_set.name:
        title = f"Evaluation: {eval_set.name}"
    scores = {score.metric: score.value for score in facts.result.scores if score.step == _scored_at(facts)}
    rows = [_row(metric, scores.get(metric)) for metric in metrics[:MOST_LISTED]]
    columns = headings(
        "Metric", "Better", result_heading(facts), "Best", f"Best {facts.run.unit}", "Last", f"Last {facts.run.unit}"
    )
    note = sentences(unit_note(metrics), cut_note(len(metrics)))
    return without_empty_columns(Table(title, columns, rows, note, folded=len(rows) > 2 * FOLDED_FROM))


def _table_without_bests(metrics: Sequence[Metric], facts: Facts, *, folded: bool) -> Table:
    step, rows = _scored_at(facts), []
    for metric in metrics[:MOST_LISTED]:
        last = metric.series.point(-1)
        values = value_cells(metric, [None if step is None else metric.series.at(step), last.value])
        rows.append([name_cell(metric), *values, count_cell(last.step)])
    columns = headings("Metric", result_heading(facts), "Last", f"Last {facts.run.unit}")
    note = sentences("These have no best value; metrics.directions can give them one.", cut_note(len(metrics)))
    return without_empty_columns(Table("Other values of the evaluations", columns, rows, note, folded))


def _row(metric: Metric, score: float | None) -> list[Cell]:
    best_step, best_value = metric.best or (None, None)
    last_step, last_value = metric.series.point(-1)
    result, best, last = value_cells(metric, [score, best_value, last_value])
    better = Cell(_BETTER[metric.direction])
    return [name_cell(metric), better, emphasised(result), best, count_cell(best_step), last, count_cell(last_step)]
