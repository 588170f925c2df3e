"""Checks how a log ends: in an error, cut off, or with a summary that describes less than the whole run."""

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome, Severity
from reportgen.run import Crash, Run, Summary
from reportgen.wording import capitalised, count, duration, listing, number, sentences, whole


@Check("crash", "Crash", incidental=True, question="ended")
def _crash(facts: Facts, _: Thresholds) -> Outcome:
    run = facts.run
    if run.crash:
        return _crash_finding(run, run.crash)
    if run.earlier_crashes:
        return _earlier_crashes_finding(run)
    if run.has_ended:
        return "not-applicable"
    return "not-logged"


def _crash_finding(run: Run, crash: Crash) -> Finding:
    steps = () if crash.step is None else (crash.step,)
    if crash.is_out_of_data:
        return Finding(
            severity="warning",
            title=f"{capitalised(crash.event)} at {run.progress}",
            mark="out of data",
            evidence="The data loader returned no more examples, so the Trainer stopped early.",
            advice=crash.advice,
            steps=steps,
            spoils="nothing",
        )

    error_text = crash.quotation.rstrip(".") or crash.kind
    error_sentence = f"{error_text}." if error_text else ""
    if crash.stage != "training":
        return _outside_training_finding(crash, error_sentence)

    hint = ""
    if crash.kind and not crash.advice and not crash.quotation:
        hint = "The log has the full error, and `reportgen diagnose` quotes it."
    place = f"step {whole(run.printed_progress.step)}" if run.printed_progress else None
    return Finding(
        severity="info" if crash.is_interruption else "error",
        title=capitalised(_describe_crash(run, crash, place)),
        mark="interrupted" if crash.is_interruption else "crashed",
        evidence=sentences(error_sentence, _describe_last_save(run)),
        advice=crash.advice,
        hint=hint,
        steps=steps,
    )


def _outside_training_finding(crash: Crash, error_sentence: str) -> Finding:
    """Report an error that may be another script's. It marks no step, and does not speak against the weights."""
    severity: Severity
    if crash.stage == "after-save":
        severity = "warning"
        title = "The job failed after the model was saved"
        consequence = "The log shows that the model was saved before the error."
    else:
        severity = "error"
        title = "The job failed outside training"
        consequence = "Training ended normally. Check that the final model was saved."
    if crash.is_interruption:
        severity = "info"
        title = "The job was interrupted after training"
    return Finding(
        severity=severity,
        title=title,
        evidence=sentences(f"{capitalised(crash.event)}.", error_sentence, consequence),
        spoils="nothing",
    )


def _earlier_crashes_finding(run: Run) -> Finding:
    crashes = run.earlier_crashes
    events = listing([_describe_crash(run, crash) for crash in crashes])
    return Finding(
        severity="info",
        title="An earlier launch did not finish",
        mark="earlier launch ended",
        evidence=f"{capitalised(events)}. A later launch continued the training.",
        steps=tuple(crash.step for crash in crashes if crash.step is not None),
    )


def _describe_crash(run: Run, crash: Crash, place: str | None = None) -> str:
    """Say what happened and when. `place` replaces the crash's own position."""
    if crash.stage != "training":
        return f"{crash.event} after training had ended at {run.at(crash.step)}"
    if place or crash.step:
        return f"{crash.event} after {place or run.at(crash.step)}"
    return f"{crash.event} before the first {run.unit}"


def _describe_last_save(run: Run) -> str:
    if run.has_ended:
        return "Training had ended, but the final model may not have been saved."
    if run.unit != "step":  # Checkpoints are named by their step.
        return "Resume from the latest checkpoint, if one was saved."
    last_save = run.last_save
    if last_save is None:  # The log does not go on past its last checkpoint.
        last_save = run.global_step
    if last_save:
        return f"The latest checkpoint to resume from is checkpoint-{last_save}."
    return "No checkpoint was found to resume from."


@Check("damaged-log", "Truncated log file")
def _damaged_log(facts: Facts, _: Thresholds) -> Outcome:
    run = facts.run
    damage = run.damage
    if damage is None:
        # Only a state shows that it is cut off. Other logs may end at any row.
        return "passed" if run.has_final_state else "not-applicable"
    evidence = f"{damage.file} is cut off after {count(damage.rows, 'complete row')}"
    steps: tuple[int, ...] = ()
    if damage.reached is not None:
        steps = (damage.reached,)
        evidence += f", at {run.at(damage.reached)}"
        if run.global_step and run.global_step > damage.reached:
            evidence += f". Training had reached {run.at(run.global_step)}"
    return Finding(
        severity="warning",
        title="The end of the log is missing",
        mark="cut off",
        evidence=f"{evidence}.",
        hint="Copy the file again, or use the copy in a checkpoint folder.",
        steps=steps,
        spoils="nothing",
    )


@Check(
    "misleading-summary",
    "Training summary that contradicts the log",
    explained_by=("non-finite",),
    incidental=True,
)
def _misleading_summary(facts: Facts, settings: Thresholds) -> Outcome:
    run = facts.run
    summary = run.summary
    if summary is None:
        return "not-logged"
    if not facts.audit.contradicted:
        was_compared = summary.mean_loss is not None and facts.audit.logged_mean is not None
        return "passed" if was_compared else "not-logged"

    resume_step = facts.audit.resume_step
    if resume_step is None:
        severity: Severity = "warning"
        steps: tuple[int, ...] = ()
        advice = "A resume or a custom training loop can cause this. Use the logged losses instead of the summary."
    else:
        severity = "info"  # A resume explains the number, and the report does not use it.
        steps = (resume_step,)
        runtime = f" ({duration(summary.runtime)})" if summary.runtime else ""
        advice = (
            f"The run was probably resumed at {run.at(resume_step)}. "
            f"If so, the summary's run time{runtime} covers only the last launch."
        )
    return Finding(
        severity=severity,
        title="The Trainer's summary does not match the log",
        mark="resumed" if run.resumes else "resumed?",
        evidence=_describe_contradiction(facts, summary, settings["tolerance"]),
        advice=advice,
        series="train_loss",
        steps=steps,
        spoils="nothing",
    )


def _describe_contradiction(facts: Facts, summary: Summary, tolerance: float) -> str:
    """Blame the summary's mean loss if it differs from that of the log, and otherwise its throughput."""
    wrong_throughput = "The summary's throughput and run time cover fewer steps than the log has."
    stated_mean = summary.mean_loss
    logged_mean = facts.audit.logged_mean
    if stated_mean is None or logged_mean is None:
        return wrong_throughput
    if abs(stated_mean - logged_mean) <= tolerance * abs(logged_mean):
        return wrong_throughput

    return f"The summary's train_loss is {number(stated_mean)}, but the mean logged loss is {number(logged_mean)}."
