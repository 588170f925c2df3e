"""Puts together what a reader sees first: the verdict, how far the run got, and a few tiles."""

import math
from dataclasses import dataclass

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.result import Score
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.run.verdict import STATUS_WORDS, reward_trend, verdict, weights_name
from reportgen.run import Run
from reportgen.wording import duration, number, rough, whole

_MOST_SETS = 3


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str
    key: str = ""
    """The logged name."""


@dataclass(frozen=True)
class Headline:
    verdict: str
    tone: str
    """The gravest severity among the faults; else `sound`, or `unjudged` where the main checks did not run."""
    status: str
    progress: str
    tiles: list[Tile]


def headline(facts: Facts, diagnosis: Diagnosis) -> Headline:
    """Return the top of the report."""
    run = facts.run
    tiles = [*_score_tiles(facts), *_training_tiles(facts), *_effort_tiles(facts)]
    return Headline(verdict(facts, diagnosis), _tone(diagnosis), STATUS_WORDS[run.status], _progress(run), tiles)


def _tone(diagnosis: Diagnosis) -> str:
    if faults := [finding for finding in diagnosis.findings if finding.is_fault]:
        return faults[0].severity
    return "unjudged" if diagnosis.main_checks_missed else "sound"


def _progress(run: Run) -> str:
    if run.global_step is None:
        return "no step logged"
    if run.max_steps is None:
        return f"step {whole(run.global_step)}"
    share = 100 * run.global_step // run.max_steps
    return f"step {whole(run.global_step)} of {whole(run.max_steps)}, {share or 'under 1'}%"


def _score_tiles(facts: Facts) -> list[Tile]:
    result = facts.result
    if result.basis == "training":
        return []
    shown = list(result.leading[:_MOST_SETS])
    if len(shown) == 1 and not shown[0].metric.is_loss:
        own_set = shown[0].metric.eval_set
        shown += [one for one in result.scores if one.metric in facts.eval_losses and one.metric.eval_set == own_set]
    return [_score_tile(score, facts) for score in shown]


def _score_tile(score: Score, facts: Facts) -> Tile:
    result, metric = facts.result, score.metric
    note = weights_name(facts)
    if result.basis == "earlier-evaluation":
        note = "last evaluation"
    if result.scored_at:
        note += f", step {whole(result.scored_at)}"
    if best := result.better_than(score):
        note += f"; best {metric.show(best.value)} at step {whole(best.step)}"
    return Tile(metric.label, metric.show(score.value), note, metric.name)


def _training_tiles(facts: Facts) -> list[Tile]:
    result, metrics = facts.result, facts.metrics
    if result.basis == "training" and result.main:
        return [_training_tile(result.main.metric, result.main.value, result.scored_at or 0, facts)]
    progress = metrics.reward if facts.kind == "reinforcement" else metrics.loss
    if progress is None or not result.weights.known:
        return []
    step, value = progress.series.point(-1)
    return [_training_tile(progress, value, step, facts)]


def _training_tile(metric: Metric, value: float, step: int, facts: Facts) -> Tile:
    note = f"step {whole(step)}"
    if not math.isfinite(value) and metric.last:
        note = f"last finite: {metric.show(metric.last.value)} at step {whole(metric.last.step)}"
    elif metric.role == "reward" and (trend := reward_trend(facts)):
        note += f"; {trend}"
    return Tile(metric.label, metric.show(value), note, metric.name)


def _effort_tiles(facts: Facts) -> list[Tile]:
    run, tiles = facts.run, []
    if facts.audit.runtime:
        tiles.append(Tile("Run time", duration(facts.audit.runtime), "with evaluation and saving"))
    if run.status == "incomplete" and run.seconds_left and not run.crash:
        tiles.append(Tile("Time left", duration(run.seconds_left), "at the log's pace, from its last line"))
    epoch = run.header.epoch
    if not epoch and run.epochs:
        epoch = float(run.epochs.values[-1])
    if epoch:
        note = "trained"
        if run.status != "finished" and run.header.planned_epochs:
            note = f"of {number(run.header.planned_epochs)} planned"
        tiles.append(Tile("Epochs", rough(epoch), note))
    return tiles
