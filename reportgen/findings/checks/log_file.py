"""Reports a log that could not be read to its end."""

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.wording import count, whole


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
