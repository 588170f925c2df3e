"""Checks on what the Trainer recorded: its choice of checkpoint, its summary row, the file itself."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics import Metric
from reportgen.config import schema
from reportgen.findings.finding import Finding, Outcome
from reportgen.run import Run, Series
from reportgen.wording import count, duration, number, whole

_ROUNDING = 1e-3


def wrong_best(facts: Facts, settings: schema.WrongBest) -> Outcome:
    run, selection = facts.run, facts.selection
    if not selection or not (metric := selection.metric) or selection.step is None or not metric.direction:
        return None
    value, highest = metric.finite.at(selection.step), run.setup.selected_highest
    if value is None or (highest is not None and highest == (metric.direction == "max")):
        return None
    rivals = _rivals(run, metric, selection.step)
    costs, own = metric.sign * rivals.values, metric.sign * value
    is_among_worst = (costs > own).sum() <= settings.worst_share * (len(costs) - 1)
    if not len(costs) or not is_among_worst or own - costs.min() <= _ROUNDING * abs(own):
        return None
    evaluated = metric.finite.where(metric.finite.steps > 0)
    best = evaluated.point((metric.sign * evaluated.values).argmin())
    rank = "the worst" if own >= (metric.sign * evaluated.values).max() else "among the worst"
    better, flag = ("lower", False) if metric.direction == "min" else ("higher", True)
    message = (
        f"The Trainer selected step {whole(selection.step)}, where {metric.name} is {metric.show(value)}, {rank} of "
        f"{count(len(evaluated), 'evaluation')}; {better} is better, and the best is {metric.show(best.value)} at step "
        f"{whole(best.step)}. Set greater_is_better={flag}"
    )
    if run.setup.loads_best is not False:
        message += ": with load_best_model_at_end, the final weights are the selected ones"
    return Finding("wrong-best", "error", metric.name, (selection.step, best.step), f"{message}.")


def _rivals(run: Run, metric: Metric, selected: int) -> Series:
    """The evaluations that certainly competed. Before 4.47 only those on a save step did, and step 0 never does."""
    steps = metric.finite.steps
    if run.header.best and run.header.best.step is not None:
        return metric.finite.where(steps > 0)
    interval = run.header.save_steps
    if interval is None:
        # Saves happened at some divisor of the selected step, so its multiples were saved for sure.
        # If it has none, only an error rate is suspected, because only that is misjudged by default.
        suspect = 2 * selected > steps[-1] and metric.direction == "min" and not metric.is_loss
        interval = 1 if suspect else max(selected, 1)
    elif selected % interval:  # Then saves went by epoch, or every evaluation competed.
        interval = 1
    return metric.finite.where((steps > 0) & (steps % interval == 0))


def misleading_summary(facts: Facts, settings: schema.MisleadingSummary) -> Outcome:
    audit, summary = facts.audit, facts.run.summary
    if not audit.contradicted or not summary:
        return None
    claim = "The summary row does not cover the steps of the log"
    stated, true, loss = summary.mean_loss, audit.logged_mean, facts.run.loss
    if stated is not None and true is not None and loss and abs(stated - true) > settings.tolerance * abs(true):
        lowest = np.nanmin(loss.values)
        below = f" is below every logged loss (lowest {number(lowest)}) and" if stated < lowest else ""
        claim = (
            f"The summary's train_loss of {number(stated)}{below} is not the run's mean: "
            f"the logged losses average {number(true)}"
        )
    if audit.resume_step is None:
        message = f"{claim}. A resume or a custom training loop could explain it; quote the log, not the summary."
        return Finding("misleading-summary", "warning", "train_loss", (), message)
    runtime = f" ({duration(summary.runtime)})" if summary.runtime else ""
    message = (
        f"{claim}. A resume at step {whole(audit.resume_step)} would explain it; the summary's run time{runtime} then "
        "covers only the last launch, and its throughput may be overstated, so do not quote them for the run."
    )
    return Finding("misleading-summary", "warning", "train_loss", (audit.resume_step,), message)


def damaged_log(facts: Facts, _: schema.Check) -> Outcome:
    run, damage = facts.run, facts.run.damage
    if damage is None:
        return None
    message = f"{damage.file} is cut off: this report has its {count(damage.rows, 'complete row')}"
    if damage.reached is not None:
        message += f", to step {whole(damage.reached)}"
        if (run.global_step or 0) > damage.reached:
            message += f", although its header says step {whole(run.global_step or 0)}"
    if run.max_steps is None:
        message += ", and the planned length is lost"
    message += ". Copy the file again, or try a checkpoint's copy, which may be whole."
    return Finding("damaged-log", "warning", None, () if damage.reached is None else (damage.reached,), message)
