"""Checks how a log ends: in an error, cut off, or with a summary that describes less than the whole run."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.run import Crash, Run, Summary
from reportgen.wording import capitalised, count, duration, listing, number, sentences, whole


@Check("crash", "An error that ended the run", incidental=True, question="ended")
def _crash(facts: Facts, _: Thresholds) -> Outcome:
    run, crash = facts.run, facts.run.crash
    if crash:
        what = crash.quotation.rstrip(".") or crash.kind
        return Finding(
            severity="info" if crash.is_interruption else "error",
            title=capitalised(_in_words(crash)),
            mark="interrupted" if crash.is_interruption else "crashed",
            evidence=sentences(what and f"{what}.", _way_on(run)),
            advice=crash.advice,
            steps=() if crash.step is None else (crash.step,),
        )
    if run.earlier_crashes:
        return Finding(
            severity="info",
            title="An earlier launch ended before its time",
            mark="earlier launch ended",
            evidence=f"{capitalised(listing(list(map(_in_words, run.earlier_crashes))))}. Training went on later.",
            steps=tuple(crash.step for crash in run.earlier_crashes if crash.step is not None),
        )
    return "not-applicable" if run.has_ended else "not-logged"


def _in_words(crash: Crash) -> str:
    return f"{crash.event} after step {whole(crash.step)}" if crash.step else f"{crash.event} before the first step"


def _way_on(run: Run) -> str:
    if run.has_ended:
        return "Training itself had ended, but the final save may be missing."
    if last_save := run.global_step if run.last_save is None else run.last_save:
        return f"The last checkpoint to resume from is checkpoint-{last_save}."
    return "No checkpoint was found to resume from."


@Check("damaged-log", "A log that is cut off")
def _damaged_log(facts: Facts, _: Thresholds) -> Outcome:
    run, damage = facts.run, facts.run.damage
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
