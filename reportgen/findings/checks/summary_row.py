"""Checks for a closing summary that describes less than the whole run."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.run import Summary
from reportgen.wording import duration, number


@Check(
    "misleading-summary",
    "A closing summary that contradicts the log",
    explained_by=("non-finite",),
    incidental=True,
)
def _misleading_summary(facts: Facts, settings: Thresholds) -> Outcome:
    audit, summary = facts.audit, facts.run.summary
    if summary is None:
        return "not-logged"
    if not audit.contradicted:
        return "passed"
    steps: tuple[int, ...] = ()
    advice = "A resume or a custom training loop could explain it; quote the log, not the summary."
    if audit.resume_step is not None:
        steps = (audit.resume_step,)
        runtime = f" ({duration(summary.runtime)})" if summary.runtime else ""
        advice = (
            f"A resume at {facts.run.at(audit.resume_step)} would explain it; the summary's run time{runtime} then "
            "covers only the last launch, and its throughput may be overstated, so do not quote them for the run."
        )
    return Finding(
        severity="warning" if audit.resume_step is None else "info",  # The report does not use that number.
        title="The Trainer's closing summary does not describe the whole run",
        mark="resumed" if facts.run.resumes else "resumed?",
        evidence=_evidence(facts, summary, settings["tolerance"]),
        advice=advice,
        series="train_loss",
        steps=steps,
        spoils="nothing",
    )


def _evidence(facts: Facts, summary: Summary, tolerance: float) -> str:
    stated, true, loss = summary.mean_loss, facts.audit.logged_mean, facts.metrics.loss
    if stated is None or true is None or loss is None or abs(stated - true) <= tolerance * abs(true):
        return "Its throughput covers fewer steps than the log has."
    claim = f"Its mean loss of {number(stated)}"
    if stated < (lowest := np.nanmin(loss.series.values)):
        claim += f" is below every logged loss (lowest {number(lowest)}) and"
    return f"{claim} is not the run's mean: the logged losses average {number(true)}."
