"""Checks the weights that a run kept: the choice of the best checkpoint, and the saved files."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.selection import competing_evaluations
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.run import Defect, check_id_of_defect
from reportgen.wording import count

_SAME_SCORE_SHARE = 1e-3  # Within this share of the best, no choice is wrong.

_SAVE_AGAIN = "Free some space, and save or upload the model again."
# For each defect: the evidence, with a place for the file or tensor, and then the advice.
_DEFECTS: dict[Defect, tuple[str, str]] = {
    "missing-shard": ("The index names {}, which is gone.", _SAVE_AGAIN),
    "no-index": ("{} is a shard, but its index is missing or unreadable.", _SAVE_AGAIN),
    "cut-off": ("{} is cut off.", _SAVE_AGAIN),
    "invalid-file": ("{} is not a valid file of weights.", "Save or download the model again."),
    "no-tensors": ("{} holds no tensors.", "Do not replace the model's state_dict before you save it."),
    "not-gathered": (
        "Tensors such as {} are empty, as when a ZeRO-3 save does not gather them.",
        "Set stage3_gather_16bit_weights_on_model_save, or rebuild them with zero_to_fp32.py.",
    ),
    "compiled": (
        "Keys such as {} are those of a compiled model, so from_pretrained will not find them.",
        "Save the model inside it, or take _orig_mod. out of the keys.",
    ),
    "non-finite": ("{} holds NaN or infinity.", "Train or save in bf16 or float32, or lower the learning rate."),
    "untrained-adapter": (
        "Every lora_B that was read is still zero, so LoRA changes nothing.",
        "Check that the adapter gets gradients, and that you save the model that was trained.",
    ),
    "mixed": (
        "Some tensors are those of one checkpoint and the rest another's, so no logged score is theirs.",
        "load_best_model_at_end can skip the tensors that are renamed on saving.",
    ),
    "earlier-training": ("They equal a checkpoint of another training.", "Call trainer.save_model() after training."),
    "not-the-checkpoint": (
        "They have the tensors of {}, but with other values, as if left from another training.",
        "Call trainer.save_model() after training.",
    ),
    "not-the-evaluated": (
        "They differ from the weights that the callback saw in the evaluation.",
        "Call trainer.save_model() after training, and evaluate the model again if you change it.",
    ),
}


@Check("wrong-best", "A wrong choice of the best checkpoint", incidental=True, question="kept")
def _wrong_best(facts: Facts, settings: Thresholds) -> Outcome:
    """Find a selection that went in the wrong direction, such as by the highest WER."""
    selection = facts.selection
    if selection is None:
        return "not-applicable"
    metric = selection.metric
    step = selection.step
    if metric is None or step is None or not metric.direction:
        return "not-logged"
    value = metric.finite.at(step)
    if value is None:
        return "not-logged"
    higher_is_better = metric.direction == "max"
    if facts.run.setup.selected_highest == higher_is_better:
        return "passed"

    rival_costs = metric.sign * competing_evaluations(facts.run, metric, step).values
    if not len(rival_costs):
        return "passed"
    selected_cost = metric.sign * value
    worse_rivals = (rival_costs > selected_cost).sum()
    is_among_worst = worse_rivals <= settings["worst_share"] * (len(rival_costs) - 1)
    is_near_best = selected_cost - rival_costs.min() <= _SAME_SCORE_SHARE * abs(selected_cost)
    if is_near_best or not is_among_worst:
        return "passed"
    return _wrong_best_finding(facts, metric, step, value)


def _wrong_best_finding(facts: Facts, metric: Metric, step: int, value: float) -> Finding:
    run = facts.run
    evaluations = metric.finite.where(metric.finite.steps > 0)
    costs = metric.sign * evaluations.values
    best = evaluations.point(costs.argmin())
    rank = "the worst" if metric.sign * value >= costs.max() else "among the worst"
    better = "lower" if metric.direction == "min" else "higher"
    evidence = (
        f"The Trainer selected {run.at(step)}, where {metric.phrase} is {metric.show(value)}, "
        f"{rank} of {count(len(evaluations), 'evaluation')}; {better} is better, "
        f"and the best is {metric.show(best.value)} at {run.at(best.step)}."
    )

    setting = f"greater_is_better={metric.direction == 'max'}"
    was_kept = facts.result.weights.is_best
    if was_kept:
        title = "The wrong checkpoint was kept"
        advice = f"Set {setting}, because load_best_model_at_end keeps the selected weights."
    else:
        title = "The Trainer selects the wrong checkpoint as best"
        advice = f"Set {setting}."
    return Finding(
        severity="error",
        title=title,
        mark="wrong checkpoint",
        evidence=evidence,
        advice=advice,
        series=metric.name,
        steps=(step, best.step),
        spoils="all" if was_kept else "nothing",
        explains_others=was_kept,
    )


@Check("broken-weights", "Saved weights that cannot be used", incidental=True, question="kept")
def _broken_weights(facts: Facts, _: Thresholds) -> Outcome:
    return _report_defect(facts, "broken-weights", "The saved weights are broken")


@Check("other-weights", "Saved weights that are not the scored ones", incidental=True, question="kept")
def _other_weights(facts: Facts, _: Thresholds) -> Outcome:
    saved = facts.run.saved_weights
    weights = facts.result.weights
    if saved and not saved.equals and not weights.is_recorded and not weights.defect:
        return "inconclusive"
    return _report_defect(facts, "other-weights", "The saved weights are not those that were scored")


def _report_defect(facts: Facts, check_id: str, title: str) -> Outcome:
    """Return a finding for the defect of the saved weights, if it is of the kind that this check reports."""
    saved = facts.run.saved_weights
    if saved is None or not facts.run.has_ended:
        return "not-applicable"
    weights = facts.result.weights
    if weights.defect is None or check_id_of_defect(weights.defect) != check_id:
        if saved.dtype or saved.equals:
            return "passed"
        return "inconclusive"

    evidence, advice = _DEFECTS[weights.defect]
    culprit = saved.culprit
    if weights.defect == "not-the-checkpoint":
        culprit = f"checkpoint-{weights.step}"
    usable_step = weights.step
    if usable_step not in saved.usable_checkpoints:
        usable_step = max(saved.usable_checkpoints, default=None)
    return Finding(
        severity="error",
        title=title,
        evidence=evidence.format(culprit),
        way_back=f"Use checkpoint-{usable_step} instead." if usable_step else "",
        advice=advice,
    )
