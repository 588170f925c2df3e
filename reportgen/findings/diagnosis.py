"""All checks together, with each event reported once."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Findings
from reportgen.findings import evaluation, instability, numerics, oddities, progress, records
from reportgen.findings.finding import SEVERITIES, Finding, Outcome, Unchecked

_BREAKDOWNS = ("non-finite", "divergence")

# Each check, and the earlier ones whose warning or error already explains what it would find.
# A check's function, its id and its section of the config share one name.
_CHECKS: dict[Callable[[Facts, Any], Outcome], tuple[str, ...]] = {
    records.damaged_log: (),
    numerics.non_finite: (),
    instability.divergence: ("non-finite",),
    numerics.loss_scale: (),
    progress.no_progress: (*_BREAKDOWNS, "loss-scale"),
    instability.loss_spike: _BREAKDOWNS,
    evaluation.overfitting: (*_BREAKDOWNS, "no-progress"),
    evaluation.metric_regression: (*_BREAKDOWNS, "no-progress", "overfitting"),
    records.wrong_best: (),
    records.misleading_summary: ("non-finite",),
    numerics.grad_spike: (*_BREAKDOWNS, "loss-spike"),
    evaluation.still_improving: (*_BREAKDOWNS, "no-progress", "overfitting", "metric-regression", "damaged-log"),
    oddities.epoch_steps: (*_BREAKDOWNS, "no-progress"),
    oddities.scaled_loss: _BREAKDOWNS,
}


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...]
    """Errors first."""
    unchecked: tuple[str, ...]
    """The ids of checks that had too little data."""


def diagnose(facts: Facts, settings: Findings) -> Diagnosis:
    findings, unchecked = [], []
    faults: set[str] = set()
    for check, explained_by in _CHECKS.items():
        if faults.intersection(explained_by):
            continue
        own = getattr(settings, check.__name__)
        # A check that is switched off still runs, or its event would come back under the next check's name.
        outcome = check(facts, own)
        if isinstance(outcome, Unchecked) and own.enabled:
            unchecked.append(check.__name__.replace("_", "-"))
        elif isinstance(outcome, Finding):
            if outcome.id == "loss-scale" and faults.intersection(_BREAKDOWNS):
                outcome = replace(outcome, severity="info")
            # An eval loss that is NaN by itself explains nothing about training.
            if outcome.severity == "error" or (outcome.severity == "warning" and outcome.id != "non-finite"):
                faults.add(outcome.id)
            findings += [outcome] if own.enabled else []
    return Diagnosis(tuple(sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))), tuple(unchecked))
