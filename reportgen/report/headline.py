"""The first things that a reader sees: status, a few tiles, and the verdict."""

import math
from collections import Counter
from dataclasses import dataclass

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics import Metric, main_metrics
from reportgen.analysis.smoothing import end_means
from reportgen.config.schema import Metrics
from reportgen.findings.diagnosis import Diagnosis
from reportgen.findings.finding import SEVERITIES
from reportgen.run import Run
from reportgen.wording import count, duration, listing, number, whole

STATUS_WORDS = {
    "finished": "Finished",
    "early-stopped": "Stopped early",
    "incomplete": "Incomplete",
    "unknown": "Status unknown",
}
_MOST_SETS = 3


@dataclass(frozen=True)
class Tile:
    label: str
    value: str
    note: str


@dataclass(frozen=True)
class Headline:
    status: str
    progress: str
    tiles: list[Tile]

    def __str__(self) -> str:
        lead = [
            f"{tile.label[:1].lower()}{tile.label[1:]} {tile.value} ({tile.note})"
            for tile in self.tiles[:1]
            if tile.label != "Epochs"
        ]
        return "; ".join([f"{self.status.lower()}, {self.progress}", *lead])


def headline(facts: Facts, settings: Metrics) -> Headline:
    run = facts.run
    shown = facts.main[:_MOST_SETS]
    if len(shown) == len(facts.eval_losses) == 1 and shown != facts.eval_losses:
        shown += facts.eval_losses
    tiles = [_best_tile(metric) for metric in shown if metric.best] or _final_tiles(facts, settings)
    if run.reward and (rewards := run.reward.finite()):
        start, end, size = end_means(rewards.values)
        note = f"mean of the last {count(size, 'row')}, from {number(start, 3)}" if len(rewards) > 1 else "logged once"
        tiles.insert(0, Tile("Reward", number(end, 3), note))
    elif run.loss:
        tiles.append(_loss_tile(facts.metrics[run.loss.name]))
    if facts.audit.runtime:
        tiles.append(Tile("Run time", duration(facts.audit.runtime), "with evaluation and saving"))
    epoch = run.header.epoch or (run.epochs.values[-1] if run.epochs else None)
    if epoch:
        planned = run.header.planned_epochs if run.status != "finished" else None
        tiles.append(Tile("Epochs", number(epoch, 3), f"of {number(planned)} planned" if planned else "trained"))
    return Headline(STATUS_WORDS[run.status], _progress(run), tiles)


def tally(diagnosis: Diagnosis) -> dict[str, int]:
    counts = Counter(finding.severity for finding in diagnosis.findings)
    return {severity: counts[severity] for severity in SEVERITIES}


def verdict(diagnosis: Diagnosis) -> str:
    return "No problem found in the log." * all(finding.severity == "info" for finding in diagnosis.findings)


def caveats(facts: Facts, diagnosis: Diagnosis) -> list[str]:
    unchecked = f"Too little data to check for {listing(diagnosis.unchecked, 20)}."
    return [*[unchecked] * bool(diagnosis.unchecked), *facts.run.notices]


def _progress(run: Run) -> str:
    if run.global_step is None:
        return "no step logged"
    if run.max_steps is None:
        return f"step {whole(run.global_step)}"
    share = 100 * run.global_step // run.max_steps
    return f"step {whole(run.global_step)} of {whole(run.max_steps)}, {share or 'under 1'}%"


def _best_tile(metric: Metric) -> Tile:
    step, value = metric.best or metric.series.point(-1)
    label = f"Best {metric.name}" if len(metric.series) > 1 else metric.name
    return Tile(label, metric.show(value), f"step {whole(step)}")


def _final_tiles(facts: Facts, settings: Metrics) -> list[Tile]:
    main = main_metrics(facts.after_training, settings)[:_MOST_SETS]
    return [Tile(metric.name, metric.show(metric.series.values[0]), "after training") for metric in main]


def _loss_tile(loss: Metric) -> Tile:
    step, value = loss.series.point(-1)
    if math.isfinite(value) or not loss.last:
        return Tile("Last training loss", number(value), f"step {whole(step)}")
    return Tile(
        "Last training loss", number(value), f"last finite: {number(loss.last.value)} at step {whole(loss.last.step)}"
    )
