"""Checks the weights that a run kept: the choice of the best checkpoint, and the saved files."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.selection import rivals
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.run import Defect, check_of
from reportgen.wording import count

_SAME_SCORE = 1e-3  # Within this share of the best, no choice is wrong.

_BROKEN, _OTHER = "The saved weights are broken", "The saved weights are not those that were scored"
_SAVE_AGAIN = "Free some space, and save or upload the model again."
# What each defect shows, with a place for the file or tensor, and how to repair it.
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
}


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


@Check("broken-weights", "Saved weights that cannot be used", incidental=True, question="kept")
def _broken_weights(facts: Facts, _: Thresholds) -> Outcome:
    return _outcome(facts, "broken-weights", _BROKEN)


@Check("other-weights", "Saved weights that are not the scored ones", incidental=True, question="kept")
def _other_weights(facts: Facts, _: Thresholds) -> Outcome:
    saved = facts.run.saved_weights
    if saved and not (saved.equals or facts.result.weights.defect):
        return "inconclusive"
    return _outcome(facts, "other-weights", _OTHER)


def _outcome(facts: Facts, check: str, title: str) -> Outcome:
    saved, step, defect = facts.run.saved_weights, facts.result.weights.step, facts.result.weights.defect
    if saved is None or not facts.run.has_ended:
        return "not-applicable"
    if defect is None or check_of(defect) != check:
        return "passed" if saved.dtype or saved.equals else "inconclusive"
    evidence, advice = _DEFECTS[defect]
    culprit = f"checkpoint-{step}" if defect == "not-the-checkpoint" else saved.culprit
    instead = step if step in saved.usable_checkpoints else max(saved.usable_checkpoints, default=None)
    return Finding(
        severity="error",
        title=title,
        evidence=evidence.format(culprit),
        way_back=f"Use checkpoint-{instead} instead." if instead else "",
        advice=advice,
    )
