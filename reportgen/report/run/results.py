"""Makes the tables of a run's results: the scores, the values from after training, each class, and the history.

It also writes the sentences that say which weights the results are of.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import in_words, set_suffix
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.after_training import MOST_LISTED, FinalValue, final_values
from reportgen.analysis.result.score import Score
from reportgen.analysis.smoothing import evenly_spaced
from reportgen.report.figures import unit_note
from reportgen.report.run.headline import support_in_words
from reportgen.report.run.saved_model import (
    checkpoint_name,
    is_selected_checkpoint,
    missing_evaluation_sentence,
    model_with_step,
    selection_criterion,
    step_in_brackets,
    which_model,
)
from reportgen.report.table import (
    MOST_COLUMNS,
    MOST_UNFOLDED_ROWS,
    Cell,
    Table,
    columns_to_rows,
    count_cell,
    drop_empty_columns,
    drop_empty_tables,
    emphasised,
    headings,
    name_cell,
    number_cells,
    row_limit_note,
    value_cells,
)
from reportgen.run import Ints, Point
from reportgen.wording import capitalised, listing, sentences, whole

_BETTER = {"min": "lower", "max": "higher", None: "–"}
# Any other source of a final value is a file, which is shown by its name.
_SOURCES_IN_WORDS = {"summary": "training summary", "after-summary": "evaluation after training"}
_DOUBTS_IN_BRIEF = {
    "validation-set": "validation set",
    "other-set": "different set",
    "other-evaluated-weights": "different weights",
    "before-training": "before training",
}

_MOST_SCORES = 30  # In the table of a paper or a model card.
_MOST_UNFOLDED_ROWS_WITHOUT_STEP = 3
_MOST_HISTORY_ROWS = 1000
_MOST_NAMED_STEPS = 4  # If the training loss was logged no more often than this, a note lists the steps.

_ClassMetrics = dict[str | None, Metric]
"""The metrics of one class by their family, such as `f1` and `recall`."""


class _EvaluationRow(NamedTuple):
    """The cells that a metric can have in a table of evaluations."""

    name: Cell
    better: Cell
    """Says whether higher or lower is better."""
    result: Cell
    best: Cell
    best_step: Cell
    last: Cell
    last_step: Cell


# Which weights the result is of


def weights_in_words(facts: Facts) -> str:
    """Say which model the result is of, and which evaluation its values come from."""
    weights = facts.result.weights
    scores = facts.result.scores
    naming = which_model(facts)

    if weights.kind in ("unknown", "unsaved") or weights.defect:
        return naming
    if weights.kind == "unstated":
        return sentences(_origin_of_values(facts), naming)
    if not any(math.isfinite(score.value) for score in scores):
        return f"The log has no usable evaluation of the {model_with_step(facts)}."
    first = scores[0]
    if not first.is_evaluated:
        missing = missing_evaluation_sentence(model_with_step(facts), facts)
        origin = f"{missing} The values are from {facts.run.at(first.step)}."
        return sentences(naming if weights.is_changed or weights.is_best else "", origin)
    if weights.is_changed or first.metric.series.at(first.step or 0) is None:
        return f"{naming} The values are from the evaluation after training."
    return naming


def _origin_of_values(facts: Facts) -> str:
    """Say which evaluation the values are from, without naming any weights."""
    finite_scores = [score for score in facts.result.scores if math.isfinite(score.value)]
    if not finite_scores:
        return ""
    first = finite_scores[0]
    if first.metric.name not in facts.metrics or first.metric.series.at(first.step or 0) is None:
        return "The values are from the evaluation after training."
    return f"The values are from the last evaluation ({facts.run.at(first.step)})."


def selection_in_words(facts: Facts) -> str:
    """Say which checkpoint the Trainer selected, unless `weights_in_words` already does."""
    selection = facts.selection
    if selection is None or is_selected_checkpoint(facts):
        return ""
    criterion = selection_criterion(selection)
    saved_step = selection.saved_step
    if selection.step is not None and (saved_step == selection.step or facts.run.unit != "step"):
        return f"The Trainer selected {checkpoint_name(selection.step, facts.run)}{criterion}."

    selected = "an evaluation" if selection.step is None else f"step {whole(selection.step)}"
    if saved_step is None:
        return f"The Trainer selected {selected}{criterion}, but saved no checkpoint for it."
    return (
        f"The best evaluation{criterion} was {selected}, but the Trainer recorded checkpoint-{saved_step} as the best."
    )


# The scores of the result


def listed_scores(facts: Facts) -> list[Score]:
    """Return the scores of the result alone, in the order of a table."""
    step = _result_step(facts)
    scores_at_step = [score for score in facts.result.scores if score.step == step]
    by_metric = {score.metric: score for score in scores_at_step or facts.result.leading}
    metrics = facts.in_order(by_metric)[:_MOST_SCORES]
    return [by_metric[metric] for metric in metrics]


def score_table(facts: Facts) -> Table:
    """Return a table of the result for a paper. A metric's best value is given only if it is visibly better."""
    rows = []
    for score in listed_scores(facts):
        name = name_cell(score.metric)
        best = score.better
        result_cell, best_cell = value_cells(score.metric, [score.value, _value_of(best)])
        if best is None or best_cell.text == result_cell.text:
            rows.append([name, result_cell, Cell(), Cell()])
        else:
            rows.append([name, result_cell, best_cell, count_cell(best.step)])
    columns = headings("Metric", _result_heading(facts), "Best in the run", f"At {facts.run.unit}")
    return drop_empty_columns(Table("Results", columns, rows, support_in_words(facts)))


def _result_step(facts: Facts) -> int | None:
    """Return the step of the evaluation that the tables show as the result."""
    if not facts.result.scores:
        return None
    return facts.result.scores[0].step


def _result_heading(facts: Facts) -> str:
    """Return the heading of the result's column: `Saved model`, or `Step 400` if the values are of other weights."""
    weights = facts.result.weights
    step = _result_step(facts)
    if step is None or step == weights.step:
        return capitalised(weights.words.name)
    return capitalised(facts.run.at(step))


def _value_of(point: Point | None) -> float | None:
    return point.value if point else None


# The evaluations during training


def evaluation_tables(facts: Facts) -> list[Table]:
    """Return a table of the scores, and one of the values that are neither better when higher nor when lower."""
    scores = []
    others = []
    for metric in facts.evaluations:
        if metric.direction or metric.is_score:
            scores.append(metric)
        else:
            others.append(metric)

    scores_table = _evaluation_table(
        "Evaluation",
        scores,
        facts,
        note=unit_note(scores),
        folded=len(scores) > 2 * MOST_UNFOLDED_ROWS,
    )
    others_table = _evaluation_table(
        "Other evaluation values",
        others,
        facts,
        note="",
        folded=bool(scores),
    )
    return drop_empty_tables([scores_table, others_table])


def _evaluation_table(title: str, metrics: Sequence[Metric], facts: Facts, *, note: str, folded: bool) -> Table:
    """Return a row for each metric. The best and the last values get columns only if some differ from the result."""
    step = _result_step(facts)
    result_values = {score.metric: score.value for score in facts.result.scores if score.step == step}
    rows = []
    for metric in metrics[:MOST_LISTED]:
        result = result_values.get(metric)
        if result is None and step is not None:
            result = metric.series.at(step)
        rows.append(_evaluation_row(metric, result))

    shows_best = any(row.best != Cell() and row.best.text != row.result.text for row in rows)
    shows_last = any(row.last.text != row.result.text for row in rows)
    result_title = _result_heading(facts)
    if (shows_best or shows_last) and step == facts.result.weights.step:  # Or the other steps seem to be its own.
        result_title += step_in_brackets(facts)
    titles = ["Metric", "Better", result_title]
    if shows_best:
        titles += ["Best", f"At {facts.run.unit}"]
    if shows_last:
        titles += ["Last", f"At {facts.run.unit}"]

    shown_rows = []
    for row in rows:
        cells = [row.name, row.better, row.result]
        if shows_best:
            cells += [row.best, row.best_step]
        if shows_last:
            cells += [row.last, row.last_step]
        shown_rows.append(cells)

    note = sentences(note, row_limit_note(len(metrics)))
    return drop_empty_columns(Table(title, headings(*titles), shown_rows, note, folded))


def _evaluation_row(metric: Metric, result: float | None) -> _EvaluationRow:
    best = metric.best
    last = metric.series.point(-1)  # Unlike `metric.last`, it may be NaN.
    result_cell, best_cell, last_cell = value_cells(metric, [result, _value_of(best), last.value])
    if metric.direction:
        result_cell = emphasised(result_cell)
    return _EvaluationRow(
        name=name_cell(metric),
        better=Cell(_BETTER[metric.direction]),
        result=result_cell,
        best=best_cell,
        best_step=count_cell(best.step if best else None),
        last=last_cell,
        last_step=count_cell(last.step),
    )


# Values that belong to no step


def after_training_table(facts: Facts) -> Table:
    """Return the table of the values that were recorded after training. Those of single classes come last."""
    finals = sorted(_distinct_final_values(facts), key=lambda final: final.metric.per_class)
    in_doubt = {}
    for score in facts.result.set_aside:
        in_doubt[score.metric.name, score.value] = _DOUBTS_IN_BRIEF.get(score.doubts[0].id, "unconfirmed")

    rows = []
    for final in finals[:MOST_LISTED]:
        (value_cell,) = value_cells(final.metric, [final.value])
        source = _SOURCES_IN_WORDS.get(final.source, final.source)
        small_print = in_doubt.get((final.metric.name, final.value), "")
        rows.append([name_cell(final.metric), value_cell, Cell(source, key=small_print)])

    note = sentences(unit_note([final.metric for final in finals]), row_limit_note(len(finals)))
    columns = headings("Metric", "Value", "Source")
    return Table("After training", columns, rows, note, folded=len(rows) > MOST_UNFOLDED_ROWS)


def _distinct_final_values(facts: Facts) -> list[FinalValue]:
    """Return each final value once, however many files repeat it. The mean training loss is listed elsewhere."""
    by_name: dict[str, list[FinalValue]] = {}
    for final in final_values(facts.final):
        if final.metric.role in ("bookkeeping", "training-loss"):
            continue
        same_name = by_name.setdefault(final.metric.name, [])
        is_repeat = any(math.isclose(other.value, final.value, rel_tol=1e-6) for other in same_name)
        if not is_repeat:
            same_name.append(final)

    distinct = []
    for same_name in by_name.values():
        distinct.extend(same_name)
    return distinct


def rows_without_step_table(facts: Facts) -> Table:
    """Return the table of the rows that were logged without a step, with a column for each metric."""
    logged_rows = []
    metrics_by_name = {}
    for final, final_metrics in facts.final:
        if final.source != "no-step":
            continue
        logged_rows.append(final)
        for metric in final_metrics:
            if metric.deserves_a_curve:
                metrics_by_name[metric.name] = metric
    shown_rows = logged_rows[:MOST_LISTED]
    metrics = list(metrics_by_name.values())
    shown_metrics = metrics[:MOST_COLUMNS]

    titles = [Cell("Epoch")]
    columns = [number_cells([row.epoch for row in shown_rows], decimals=2)]
    for metric in shown_metrics:
        titles.append(name_cell(metric))
        columns.append(value_cells(metric, [row.values.get(metric.name) for row in shown_rows]))
    rows = columns_to_rows(columns) if shown_metrics else []

    all_rows = [final for final in facts.run.final if final.source == "no-step"]
    note = sentences(row_limit_note(len(all_rows)), _left_out_columns_note(metrics[MOST_COLUMNS:]))
    folded = len(rows) > _MOST_UNFOLDED_ROWS_WITHOUT_STEP
    return drop_empty_columns(Table("Rows logged without a step", titles, rows, note, folded))


def _left_out_columns_note(left_out: Sequence[Metric]) -> str:
    if not left_out:
        return ""
    phrases = [metric.phrase for metric in left_out]
    return f"Not shown: {listing(phrases)}."


# Each class


def per_class_table(facts: Facts) -> Table:
    """Return a table with a row for each class, and columns for each family of metrics, such as F1 and recall."""
    metrics = [metric for metric in facts.metrics.values() if metric.per_class]
    classes: dict[object, _ClassMetrics] = {}
    for metric in metrics:
        class_metrics = classes.setdefault((metric.eval_set, metric.variant), {})
        class_metrics[metric.family] = metric
    shown_classes = list(classes.values())[:MOST_LISTED]

    # One metric of each family gives the direction and the unit. The families that have a direction come first.
    directed_first = sorted(metrics, key=lambda metric: metric.direction is None)
    example_by_family = {metric.family: metric for metric in directed_first}

    titles = ["Class"]
    columns = [[_class_name_cell(class_metrics) for class_metrics in shown_classes]]
    for family, example in example_by_family.items():
        name = in_words(family or "") or str(family)
        members = [class_metrics.get(family) for class_metrics in shown_classes]
        if example.direction:
            titles += [f"Best {name}", f"Last {name}"]
            columns.append(value_cells(example, [_best_value(metric) for metric in members]))
        else:
            titles.append(capitalised(name))
        columns.append(value_cells(example, [_last_value(metric) for metric in members]))

    has_best = any(metric.direction for metric in metrics)
    note = sentences(
        f"The best values may come from different {facts.run.unit}s." if has_best else "",
        row_limit_note(len(classes)),
    )
    return Table("Per-class results", headings(*titles), columns_to_rows(columns), note, folded=True)


def _class_name_cell(class_metrics: _ClassMetrics) -> Cell:
    """Return a class's name as the log writes it: `B-PER` for `eval_f1_B-PER`, whose variant is `b_per`."""
    metric = next(iter(class_metrics.values()))
    pattern = metric.variant.replace("_", r"[\W_]+")
    as_logged = re.search(pattern, metric.bare_name, re.IGNORECASE)
    name = as_logged[0] if as_logged else metric.variant
    name = re.sub(r"^score[\W_]+", "", name)  # scikit-learn's report calls the metric `f1-score`.
    return Cell(name + set_suffix(metric.eval_set))


def _best_value(metric: Metric | None) -> float | None:
    if metric is None:
        return None
    return _value_of(metric.best)


def _last_value(metric: Metric | None) -> float | None:
    if metric is None:
        return None
    value: float = metric.series.values[-1]
    return value


# The history


def history_table(facts: Facts) -> Table | None:
    """Return a table with a row for each evaluated step, or None if there is no evaluation."""
    metrics = facts.evaluations[:MOST_COLUMNS]
    if not metrics:
        return None
    steps = np.unique(np.concatenate([metric.series.steps for metric in metrics]))

    best_steps = {}
    if len(steps) > 1:
        best_steps = {metric: metric.best.step for metric in metrics if metric.best and np.ptp(metric.finite.values)}

    notes = []
    if best_steps:
        notes.append("Bold marks the best value of each metric.")
    if len(steps) > _MOST_HISTORY_ROWS:
        notes.append(
            f"The table shows {whole(_MOST_HISTORY_ROWS)} of {whole(len(steps))} evaluations, and the best ones."
        )
        sample = steps[evenly_spaced(len(steps), _MOST_HISTORY_ROWS)]
        steps = np.union1d(sample, np.array(list(best_steps.values()), dtype=np.int64))
    notes.append(_left_out_columns_note(facts.evaluations[MOST_COLUMNS:]))
    notes.append(_training_loss_gaps_note(facts, steps))

    if facts.metrics.loss:
        metrics = [facts.metrics.loss, *metrics]
    titles = headings(facts.run.unit.capitalize(), "Epoch")
    columns = [[count_cell(step) for step in steps.tolist()], _epoch_column(facts, steps)]
    for metric in metrics:
        titles.append(name_cell(metric))
        columns.append(_history_column(metric, steps, best_steps.get(metric)))

    table = Table("Evaluation history", titles, columns_to_rows(columns), sentences(*notes), folded=True)
    return drop_empty_columns(table)


def _epoch_column(facts: Facts, steps: Ints) -> list[Cell]:
    epochs = facts.run.epochs
    if not epochs:
        return [Cell()] * len(steps)
    return number_cells([epochs.at(step) for step in steps.tolist()], decimals=2)


def _history_column(metric: Metric, steps: Ints, best_step: int | None) -> list[Cell]:
    """Return a metric's value at each step, with the best one in bold."""
    cells = value_cells(metric, [metric.series.at(step) for step in steps.tolist()])
    for index, step in enumerate(steps.tolist()):
        if step == best_step:
            cells[index] = emphasised(cells[index])
    return cells


def _training_loss_gaps_note(facts: Facts, steps: Ints) -> str:
    """Explain the empty cells in the column of the training loss, if it was not logged at all of these steps."""
    if facts.metrics.loss is None:
        return ""
    loss_steps = facts.metrics.loss.logged.steps
    has_loss = np.isin(steps, loss_steps)
    if has_loss.all():
        return ""

    if len(loss_steps) <= _MOST_NAMED_STEPS:
        return f"Training loss was logged only at {facts.run.at(*loss_steps.tolist())}."
    if has_loss.any():
        return f"A dash means that no value was logged at that {facts.run.unit}."
    return ""  # The column is empty, and is left out.
