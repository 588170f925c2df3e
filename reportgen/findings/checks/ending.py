"""Checks how a log ends: in an error, cut off, or with a summary that describes less than the whole run."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome, Severity
from reportgen.run import Crash, Run, Summary
from reportgen.wording import capitalised, count, duration, listing, number, whole


@Check("crash", "An error that ended the run", incidental=True, question="ended")
def _crash(facts: Facts, _: Thresholds) -> Outcome:
    run = facts.run
    if run.crash:
        return _crash_finding(run, run.crash)
    if run.earlier_crashes:
        return _earlier_crashes_finding(run.earlier_crashes)
    if run.has_ended:
        return "not-applicable"
    return "not-logged"


def _crash_finding(run: Run, crash: Crash) -> Finding:
    evidence = _describe_last_save(run)
    error_text = crash.quotation.rstrip(".") or crash.kind
    if error_text:
        evidence = f"{error_text}. {evidence}"
    return Finding(
        severity="info" if crash.is_interruption else "error",
        title=capitalised(_describe_crash(crash)),
        mark="interrupted" if crash.is_interruption else "crashed",
        evidence=evidence,
        advice=crash.advice,
        steps=() if crash.step is None else (crash.step,),
    )


def _earlier_crashes_finding(crashes: tuple[Crash, ...]) -> Finding:
    events = listing([_describe_crash(crash) for crash in crashes])
    return Finding(
        severity="info",
        title="An earlier launch ended before its time",
        mark="earlier launch ended",
        evidence=f"{capitalised(events)}. Training went on later.",
        steps=tuple(crash.step for crash in crashes if crash.step is not None),
    )


def _describe_crash(crash: Crash) -> str:
    if crash.step:
        return f"{crash.event} after step {whole(crash.step)}"
    return f"{crash.event} before the first step"


def _describe_last_save(run: Run) -> str:
    if run.has_ended:
        return "Training itself had ended, but the final save may be missing."
    last_save = run.last_save
    if last_save is None:  # The log does not go on past its last checkpoint.
        last_save = run.global_step
    if last_save:
        return f"The last checkpoint to resume from is checkpoint-{last_save}."
    return "No checkpoint was found to resume from."


@Check("damaged-log", "A log that is cut off")
def _damaged_log(facts: Facts, _: Thresholds) -> Outcome:
    run = facts.run
    damage = run.damage
    if damage is None:
        return "passed"
    evidence = f"{damage.file} is cut off: this report has its {count(damage.rows, 'complete row')}"
    steps: tuple[int, ...] = ()
    if damage.reached is not None:
        steps = (damage.reached,)
        evidence += f", to step {whole(damage.reached)}"
        if run.global_step and run.global_step > damage.reached:
            evidence += f", although its header says step {whole(run.global_step)}"
    if run.max_steps is None:
        evidence += ", and the planned length is lost"
    return Finding(
        severity="warning",
        title="The end of the log is missing",
        mark="cut off",
        evidence=f"{evidence}.",
        advice="Copy the file again, or try a checkpoint's copy, which may be whole.",
        steps=steps,
        spoils="nothing",
    )


@Check(
    "misleading-summary",
    "A closing summary that contradicts the log",
    explained_by=("non-finite",),
    incidental=True,
)
def _misleading_summary(facts: Facts, settings: Thresholds) -> Outcome:
    run = facts.run
    summary = run.summary
    if summary is None:
        return "not-logged"
    if not facts.audit.contradicted:
        return "passed"

    resume_step = facts.audit.resume_step
    if resume_step is None:
        severity: Severity = "warning"
        steps: tuple[int, ...] = ()
        advice = "A resume or a custom training loop could explain it; quote the log, not the summary."
    else:
        severity = "info"  # A resume explains the number, and the report does not use it.
        steps = (resume_step,)
        runtime = f" ({duration(summary.runtime)})" if summary.runtime else ""
        advice = (
            f"A resume at {run.at(resume_step)} would explain it; "
            f"the summary's run time{runtime} then covers only the last launch, "
            "and its throughput may be overstated, so do not quote them for the run."
        )
    return Finding(
        severity=severity,
        title="The Trainer's closing summary does not describe the whole run",
        mark="resumed" if run.resumes else "resumed?",
        evidence=_describe_contradiction(facts, summary, settings["tolerance"]),
        advice=advice,
        series="train_loss",
        steps=steps,
        spoils="nothing",
    )


def _describe_contradiction(facts: Facts, summary: Summary, tolerance: float) -> str:
    """Blame the summary's mean loss if it differs from that of the log, and otherwise its throughput."""
    wrong_throughput = "Its throughput covers fewer steps than the log has."
    stated_mean = summary.mean_loss
    logged_mean = facts.audit.logged_mean
    loss = facts.metrics.loss
    if stated_mean is None or logged_mean is None or loss is None:
        return wrong_throughput
    if abs(stated_mean - logged_mean) <= tolerance * abs(logged_mean):
        return wrong_throughput

    claim = f"Its mean loss of {number(stated_mean)}"
    lowest = np.nanmin(loss.series.values)
    if stated_mean < lowest:
        claim += f" is below every logged loss (lowest {number(lowest)}) and"
    return f"{claim} is not the run's mean: the logged losses average {number(logged_mean)}."
