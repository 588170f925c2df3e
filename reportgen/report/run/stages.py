"""Describes a run as a stage, and makes the table of the stages that led to its weights.

For example:

    Stage    Started from   Kind         Score                   Steps   Data
    1. sft   tiny-base      Supervised   Token accuracy 0.8229   120     640 examples
    2. dpo   sft            Preference   Reward accuracy 0.855   90      480 examples
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from urllib.parse import quote

from reportgen.analysis.facts import Facts
from reportgen.analysis.result.score import why_not_publishable
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.run.headline import ending_in_words, problems_in_words
from reportgen.report.table import Cell, Table, count_cell, drop_empty_columns, headings
from reportgen.sources.find.naming import folder_name
from reportgen.sources.stage import Stage, StageScore
from reportgen.wording import count, listing, sentences

STAGE_COLUMNS = ("Stage", "Started from", "Kind", "Score", "Steps", "Data")


def describe_stage(facts: Facts, diagnosis: Diagnosis, checkpoint: int | None = None) -> Stage:
    """Describe a run up to its result, or up to the checkpoint that a later stage started from."""
    run = facts.run
    provenance = run.setup.provenance
    result_step = facts.result.weights.step
    if checkpoint == result_step and not facts.result.weights.doubt:
        checkpoint = None

    steps = checkpoint
    if steps is None and run.unit == "step":
        steps = result_step or run.global_step

    base_model = run.setup.model.get("base_model") or (provenance and provenance.parent)
    return Stage(
        name=run.name,
        kind=facts.kind,
        base_model=str(base_model) if base_model else None,
        dataset=provenance.dataset if provenance else None,
        train_examples=provenance.train_examples if provenance else None,
        steps=steps,
        checkpoint=checkpoint,
        score=_result_score(facts) if checkpoint is None else _checkpoint_score(facts, checkpoint),
        problem=_problem(facts, diagnosis),
    )


def _result_score(facts: Facts) -> StageScore | None:
    score = facts.result.main
    if score is None or not math.isfinite(score.value):
        return None
    doubt = why_not_publishable(score)
    if doubt and doubt.is_disproof:
        return None
    # A training loss is never published, but that is no doubt about which weights it is of.
    message = doubt.message if doubt and score.metric.eval_set else ""
    return StageScore(score.metric.name, score.value, score.metric.label, str(score), message)


def _checkpoint_score(facts: Facts, step: int) -> StageScore | None:
    """Return the headline metric at a step, or None if that step was not evaluated."""
    main = facts.result.main
    if main is None or not main.metric.eval_set:
        return None
    metric = main.metric
    value = metric.finite.at(step)
    if value is None:
        return None
    return StageScore(metric.name, value, metric.label, metric.show(value))


def _problem(facts: Facts, diagnosis: Diagnosis) -> str:
    ending = "" if facts.run.has_ended else ending_in_words(facts.run)
    return sentences(problems_in_words(facts, diagnosis), ending)


def stages_data(stages: Sequence[Stage]) -> list[dict[str, Any]]:
    """Return the `stages` of report.json."""
    entries = []
    for stage in stages:
        score = stage.score
        entry = {
            "name": stage.name,
            "kind": stage.kind,
            "steps": stage.steps,
            "main": score and score.series,
            "value": score and score.value,
            "basis": stage.basis,
        }
        entries.append(entry)
    return entries


def stages_table(chain: Sequence[Stage]) -> Table:
    """Return the table of a chain of stages, which are given oldest first."""
    rows = []
    for position, stage in enumerate(chain):
        link = f"../{quote(folder_name(stage.name))}/report" if stage.has_report else None
        rows.append(stage_row(stage, chain[:position], link))
    table = Table("Stages", headings(*STAGE_COLUMNS), rows, note=stages_note(chain))
    return drop_empty_columns(table)


def stage_row(stage: Stage, earlier: Sequence[Stage], link: str | None) -> list[Cell]:
    """Return the cells under `STAGE_COLUMNS`. `earlier` has the stages before this one."""
    return [
        Cell(f"{len(earlier) + 1}.\N{NO-BREAK SPACE}{stage.name}", link=link),
        _start_cell(stage, earlier),
        Cell(stage.kind.capitalize()),
        _score_cell(stage.score),
        count_cell(stage.steps),
        _data_cell(stage),
    ]


def starting_point(earlier_stage: Stage) -> str:
    """Name the weights that a stage passed on, such as `sft` or `sft/checkpoint-500`."""
    if earlier_stage.checkpoint is None:
        return earlier_stage.name
    return f"{earlier_stage.name}/checkpoint-{earlier_stage.checkpoint}"


def _start_cell(stage: Stage, earlier: Sequence[Stage]) -> Cell:
    if earlier:
        return Cell(starting_point(earlier[-1]))
    return Cell(stage.base_model) if stage.base_model else Cell()


def _data_cell(stage: Stage) -> Cell:
    parts = []
    if stage.dataset:
        parts.append(stage.dataset)
    if stage.train_examples:
        parts.append(count(stage.train_examples, "example"))
    return Cell(", ".join(parts)) if parts else Cell()


def _score_cell(score: StageScore | None) -> Cell:
    if score is None:
        return Cell()
    cell = Cell(f"{score.label} {score.text}")
    return replace(cell, key="unconfirmed") if score.doubt else cell


def stages_note(stages: Sequence[Stage]) -> str:
    """Say which links between stages the weights do not prove."""
    stated = [stage.name for stage in stages if stage.basis == "stated"]
    if not stated:
        return ""
    return f"The order after {listing(list(dict.fromkeys(stated)))} is stated by the author, and was not verified."


def stage_problems(stages: Sequence[Stage]) -> list[str]:
    """Return a line for each stage with a fault or a doubt."""
    return [f"Stage {stage.name}: {stage.problem}" for stage in stages if stage.problem]
