"""Reports why a run died, if its log shows the error."""

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check
from reportgen.findings.finding import Finding, Outcome, Severity
from reportgen.run import Cause, Crash, Run
from reportgen.wording import capitalised, listing, sentences, whole

# What happened, and what to try.
_CAUSES: dict[Cause, tuple[str, str]] = {
    "gpu-memory": (
        "the GPU ran out of memory",
        "Try a smaller batch with more gradient accumulation, gradient checkpointing, or shorter sequences.",
    ),
    "host-memory": (
        "the host ran out of memory",
        "Ask for more memory, use fewer data loader workers, or set eval_accumulation_steps.",
    ),
    "time-limit": ("the job reached its time limit", "Ask for more time, or save often and resume in a new job."),
    "disk-full": (
        "the disk was full",
        "Free some space and set save_total_limit. The newest checkpoint may be cut off.",
    ),
    "nccl-timeout": (
        "an NCCL operation timed out",
        "One process likely hung or died: look at the other ranks' logs. Raise ddp_timeout if it was only slow.",
    ),
    "device-assert": (
        "a device-side assert failed",
        "A label or token id out of range is the usual cause: run that batch on the CPU to see which.",
    ),
    "loss-scale": ("the fp16 loss scale reached its minimum", "Try bf16 or a lower learning rate."),
    "preempted": ("the scheduler took the job's node away", "Submit it again."),
    "killed": (
        "the process was killed",
        "A host that ran out of memory is the likely cause: look at the system's log.",
    ),
    "interrupted": ("training was interrupted", ""),
    "other": ("training raised an error", "The log has the full traceback."),
}


@Check("crash", "An error that ended the run", incidental=True)
def _crash(facts: Facts, _: Thresholds) -> Outcome:
    run = facts.run
    if run.crash:
        remedy = _CAUSES[run.crash.cause][1]
        severity: Severity = "error"
        mark = "crashed"
        if run.status != "crashed":  # Ctrl-C was the user's own doing.
            severity, mark = "info", "interrupted"
        return Finding(
            severity=severity,
            title=capitalised(_in_words(run.crash)),
            mark=mark,
            evidence=sentences(run.crash.detail and f"{run.crash.detail.rstrip('.')}.", _way_on(run)),
            advice=remedy,
            steps=() if run.crash.step is None else (run.crash.step,),
        )
    if run.earlier_crashes:
        events = [_in_words(crash) for crash in run.earlier_crashes]
        return Finding(
            severity="info",
            title="An earlier launch ended before its time",
            mark="earlier launch ended",
            evidence=f"{capitalised(listing(events))}. A later launch got past that.",
            steps=tuple(crash.step for crash in run.earlier_crashes if crash.step is not None),
        )
    return "not-applicable" if run.has_ended else "not-logged"


def _in_words(crash: Crash) -> str:
    event = _CAUSES[crash.cause][0]
    if crash.step:
        return f"{event} after step {whole(crash.step)}"
    return f"{event} before the first step"


def _way_on(run: Run) -> str:
    last_save = run.last_save if run.outran_its_saves else run.global_step
    if not last_save:
        return "No checkpoint was found to resume from."
    return f"The last checkpoint to resume from is checkpoint-{last_save}."
