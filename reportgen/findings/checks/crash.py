"""Reports why a run died, if its log shows the error."""

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.run import Crash, Run
from reportgen.wording import capitalised, listing, sentences, whole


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
