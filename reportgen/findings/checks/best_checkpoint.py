"""Checks whether the Trainer took one of the worst checkpoints for the best."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.selection import rivals
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.wording import count

_SAME_SCORE = 1e-3  # Within this share of the best, no choice is wrong.


@Check("wrong-best", "A wrong choice of the best checkpoint", incidental=True, question="kept")
def _wrong_best(facts: Facts, settings: Thresholds) -> Outcome:
    run, selection = facts.run, facts.selection
    if selection is None:
        return "not-applicable"
    metric, step = selection.metric, selection.step
    if metric is None or step is None or not metric.direction or (value := metric.finite.at(step)) is None:
        return "not-logged"
    if run.setup.selected_highest == (metric.direction == "max"):
        return "passed"
    costs, own = metric.sign * rivals(run, metric, step).values, metric.sign * value
    is_among_worst = (costs > own).sum() <= settings["worst_share"] * (len(costs) - 1)
    if not len(costs) or not is_among_worst or own - costs.min() <= _SAME_SCORE * abs(own):
        return "passed"
    return _finding(facts, metric, step, value)


def _finding(facts: Facts, metric: Metric, step: int, value: float) -> Finding:
    evaluated = metric.finite.where(metric.finite.steps > 0)
    costs = metric.sign * evaluated.values
    best = evaluated.point(costs.argmin())
    rank = "the worst" if metric.sign * value >= costs.max() else "among the worst"
    better = "lower" if metric.direction == "min" else "higher"
    was_kept = facts.result.weights.is_best
    reason = ", because load_best_model_at_end keeps the selected weights" if was_kept else ""
    return Finding(
        severity="error",
        title="The wrong checkpoint was kept" if was_kept else "The Trainer selects the wrong checkpoint as best",
        mark="wrong checkpoint",
        evidence=(
            f"The Trainer selected {facts.run.at(step)}, where {metric.phrase} is {metric.show(value)}, {rank} of "
            f"{count(len(evaluated), 'evaluation')}; {better} is better, and the best is {metric.show(best.value)} "
            f"at {facts.run.at(best.step)}."
        ),
        advice=f"Set greater_is_better={metric.direction == 'max'}{reason}.",
        series=metric.name,
        steps=(step, best.step),
        spoils="all" if was_kept else "nothing",
        explains_others=was_kept,
    )
