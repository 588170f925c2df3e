"""Puts together the section of a model card, for someone who is choosing a model.

The section gives the run's health and any faults, the scores of the saved model, and the first figures.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.labels import in_words
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.score import Score
from reportgen.config.schema import Card
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.figures import Figure
from reportgen.report.run.headline import ending_in_words, named_faults, problems_in_words, selection_bias_note
from reportgen.report.run.report import Report
from reportgen.report.run.results import listed_scores, weights_in_words
from reportgen.report.run.stages import stage_problems, stages_table
from reportgen.report.table import Cell, Table, count_cell, drop_empty_columns, headings, value_cells
from reportgen.run import VALUE_ROUNDING
from reportgen.sources.formats.trainer_table import key_for_title, parse_numeric_cells
from reportgen.sources.stage import Stage
from reportgen.wording import capitalised, count, sentences

# The Trainer's own text rounds its results. The extra hundredth is a margin for float errors.
_STATED_VALUE_TOLERANCE = 1.01 * VALUE_ROUNDING


@dataclass(frozen=True)
class CardStages:
    """What a card says of a model that was trained in stages."""

    lead: str
    table: Table
    problems: list[str]


@dataclass(frozen=True)
class CardSection:
    """What the section of a model card says."""

    report: Report
    faults: str
    """What is wrong or unclear, in one line. It is empty for a healthy run."""
    weights: str
    """Sentences that say which weights the scores are of."""
    scores: Table
    figures: list[Figure]
    folder: str
    """The path of the full report's folder, relative to the card."""
    space_url: str | None
    stages: CardStages | None = None
    is_of_the_model: bool = True
    """False if the run is only the model's last stage, as when its adapter was merged afterwards."""


def make_card_section(
    report: Report, facts: Facts, diagnosis: Diagnosis, settings: Card, folder: str, space_url: str | None, remarks: str
) -> CardSection:
    """Return what the card's section says. `remarks` comes from `explain_differing_results`."""
    if facts.result.weights.kind == "unknown":
        figures = []  # A figure shows scores, which would be taken for those of the unknown weights.
    else:
        figures = [_point_out_weights(figure, facts) for figure in report.figures[: settings.figures]]

    ending = ""
    if not facts.run.has_ended:
        ending = ending_in_words(facts.run)
    weights = sentences(ending, weights_in_words(facts), remarks or selection_bias_note(facts))

    stages = None
    if report.stages:
        stages = CardStages(_count_stages(report.stages), report.stages, report.stage_problems)

    return CardSection(
        report=report,
        faults=_describe_faults(facts, diagnosis),
        weights=weights,
        scores=_scores_table(facts),
        figures=figures,
        folder=folder,
        space_url=space_url,
        stages=stages,
    )


def make_stages_section(report: Report, chain: Sequence[Stage], folder: str, space_url: str | None) -> CardSection:
    """Return the section for a model whose own weights no stage has scored. `report` is that of the last stage."""
    table = stages_table(chain)
    lead = sentences(
        _count_stages(table), "Each score is for the model after that stage, not for the files in this repository."
    )
    return CardSection(
        report=report,
        faults="",
        weights="",
        scores=Table("Results", [], []),
        figures=[],  # A figure shows scores, which would be taken for those of the model.
        folder=folder,
        space_url=space_url,
        stages=CardStages(lead, table, stage_problems(chain)),
        is_of_the_model=False,
    )


def _point_out_weights(figure: Figure, facts: Facts) -> Figure:
    """Add to a figure's caption where on its curves the model of the card is."""
    weights = facts.result.weights
    if figure.chart.bars or weights.step is None:
        return figure
    step = facts.run.at(weights.step)
    are_published = not weights.doubt and not weights.is_changed
    label = next((event.label for event in figure.chart.events if event.id == "kept"), None)

    if label and are_published:
        sentence = f"The line “{label}” marks the published weights ({step})."
    elif label:
        sentence = f"The line “{label}” marks the {weights.words.name} ({step})."
    elif are_published:
        sentence = f"The published weights are from {step}."
    else:
        return figure
    return replace(figure, caption=sentences(figure.caption, sentence))


def _count_stages(table: Table) -> str:
    return f"This model was trained in {count(len(table.rows), 'stage')}."


def explain_differing_results(facts: Facts, stated: Sequence[tuple[str, str]]) -> str:
    """Say why the results in the Trainer's own text higher up the card differ from ours, if they do.

    `stated` has the name and the value of each of those results as the card writes them, such as `("Wer", "0.1234")`.
    """
    stated_by_key = parse_numeric_cells((key_for_title(name), value) for name, value in stated)
    stated_values: list[tuple[Metric, float]] = []
    differs = False
    for score in facts.result.scores:
        stated_value = stated_by_key.get(score.metric.name.lower())
        if stated_value is None:
            continue
        stated_values.append((score.metric, stated_value))
        if not _matches_stated(score.value, stated_value):
            differs = True
    if not differs:
        return ""

    step = _last_step_with_values(stated_values)
    if step is not None:
        return f"The results higher up this card differ, because they are from {facts.run.at(step)}."
    return "The results higher up this card differ, and are from an evaluation that is not in this log."


def _last_step_with_values(stated_values: list[tuple[Metric, float]]) -> int | None:
    """Return the last step at which every metric had its stated value, or None if there is no such step."""
    first_metric, _ = stated_values[0]
    steps: list[int] = first_metric.series.steps.tolist()
    for step in reversed(steps):
        if all(_matches_stated(metric.series.at(step), value) for metric, value in stated_values):
            return step
    return None


def _matches_stated(logged: float | None, stated: float) -> bool:
    return logged is not None and abs(logged - stated) <= _STATED_VALUE_TOLERANCE


def _describe_faults(facts: Facts, diagnosis: Diagnosis) -> str:
    """Return the problems that the verdict names, followed by the title of each other fault."""
    named_ids = [fault.id for fault in named_faults(diagnosis)]
    others = [finding for finding in diagnosis.findings if finding.is_fault and finding.id not in named_ids]
    if diagnosis.assessment.doubt and not diagnosis.assessment.harm:  # The doubt speaks for the faults in the weights.
        others = [fault for fault in others if fault.spoils == "nothing"]
    return sentences(problems_in_words(facts, diagnosis), *(f"{fault.title}." for fault in others))


def _scores_table(facts: Facts) -> Table:
    scores = []
    for score in listed_scores(facts):
        if score.metric.is_score and math.isfinite(score.value):
            scores.append(score)

    # Each split lists its metrics in the same order, which starts with the headline.
    splits = [score.metric.eval_set for score in scores]
    names = [score.metric.bare_name for score in scores]

    def first_appearance(score: Score) -> tuple[int, int]:
        return splits.index(score.metric.eval_set), names.index(score.metric.bare_name)

    rows = [_score_row(score, facts) for score in sorted(scores, key=first_appearance)]
    columns = headings("Metric", "Split", "Examples", "Score", "Before training")
    return drop_empty_columns(Table("Results", columns, rows))


def _score_row(score: Score, facts: Facts) -> list[Cell]:
    metric = score.metric
    split = "validation"
    if metric.eval_set and metric.eval_set.name:
        split = metric.eval_set.name
    return [
        Cell(_name_without_split(metric)),
        Cell(split),
        count_cell(score.data.examples),
        *value_cells(metric, [score.value, _value_before_training(metric, facts)]),
    ]


def _name_without_split(metric: Metric) -> str:
    """Return a metric's name for a table in which the split has its own column: `Loss`, and not `Validation loss`."""
    is_of_plain_validation = metric.eval_set is not None and not metric.eval_set.name
    if is_of_plain_validation and not metric.is_loss and metric.label:
        return metric.label
    return capitalised(in_words(metric.bare_name) or metric.bare_name)


def _value_before_training(metric: Metric, facts: Facts) -> float | None:
    for score in facts.support.before:
        if score.metric.name == metric.name:
            return score.value
    return None
