"""Chooses what is marked on a run's figures: its findings, the checkpoint that it kept, and its resumes."""

from collections.abc import Sequence

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.charts.chart import Event
from reportgen.findings.check import Finding

_MOST_PLACES = 16


def finding_events(findings: Sequence[Finding], metrics: Sequence[Metric], facts: Facts) -> list[Event]:
    """Return a mark for each finding that concerns one of these metrics."""
    shown = {metric.name for metric in metrics}
    return [_event(finding) for finding in findings if concerned_series(finding, facts) & shown]


def run_events(metrics: Sequence[Metric], facts: Facts, marked: Sequence[Event]) -> list[Event]:
    """Return marks for the kept checkpoint and the resumes, if they matter here and are not marked yet."""
    if not any(metric.direction or metric.is_loss for metric in metrics):
        return []
    events, weights = [], facts.result.weights
    if weights.step is not None and weights.is_best:
        events.append(Event("kept", "kept", "muted", (weights.step,)))
    elif weights.step is not None and weights.kind in ("checkpoint", "earlier"):
        events.append(Event("kept", "last checkpoint", "muted", (weights.step,)))
    taken = {step for event in marked for step in event.steps}
    if resumes := tuple(step for step in facts.run.resumes if step not in taken):
        events.append(Event("resumed", "resumed", "muted", resumes[:_MOST_PLACES]))
    return events


def concerned_series(finding: Finding, facts: Facts) -> set[str | None]:
    """Return the series on which a finding is marked.

    Errors in training, and findings about the log itself, are also marked on the training loss.
    """
    own = facts.metrics.get(finding.series or "")
    progress = facts.metrics.reward if own is None and facts.kind == "reinforcement" else facts.metrics.loss
    if progress and (own is None or (own.eval_set is None and finding.severity == "error")):
        return {finding.series, progress.name}
    return {finding.series}


def _event(finding: Finding) -> Event:
    places = finding.steps[:: 1 + len(finding.steps) // _MOST_PLACES]
    focus = () if finding.focus_step is None else (finding.focus_step,)
    return Event(finding.id, finding.mark, finding.severity, tuple(dict.fromkeys((*focus, *places))), finding.is_peak)
