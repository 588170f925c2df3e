"""Checks the weights that a run kept: the choice of the best checkpoint, and the saved files."""

from typing import NamedTuple

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.result.selection import competing_evaluations
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.run import Defect, SavedWeights, check_id_of_defect
from reportgen.wording import count, printable

_SAME_SCORE_SHARE = 1e-3  # Within this share of the best, no choice is wrong.


class _Wording(NamedTuple):
    """How a defect is reported. `{model}` stands for the saved file, and `{culprit}` for what shows the defect."""

    title: str
    evidence: str
    advice: str


_SAVE_AGAIN = "Check the free disk space, and save or copy the model again."
_SAVE_AFTER_TRAINING = "Call trainer.save_model() after training."
_CANNOT_LOAD = "from_pretrained cannot load the model."
_SCORES_DO_NOT_APPLY = "The scores in this report do not apply to the saved model."
_DEFECTS: dict[Defect, _Wording] = {
    "missing-shard": _Wording("The shard {culprit} is missing", _CANNOT_LOAD, _SAVE_AGAIN),
    "no-index": _Wording("The shard {culprit} has no readable index file", _CANNOT_LOAD, _SAVE_AGAIN),
    "cut-off": _Wording("The file {culprit} is cut off", _CANNOT_LOAD, _SAVE_AGAIN),
    "invalid-file": _Wording(
        "The file {culprit} is not a valid weights file", _CANNOT_LOAD, "Save or download the model again."
    ),
    "no-tensors": _Wording(
        "The file {culprit} has no tensors",
        "No trained weights were saved.",
        "Save the model again, without overriding its state_dict.",
    ),
    "not-gathered": _Wording(
        "{model} has empty tensors",
        "One example is {culprit}. This happens when ZeRO-3 does not gather the weights for saving.",
        "Set stage3_gather_16bit_weights_on_model_save, or rebuild the weights with zero_to_fp32.py.",
    ),
    "compiled": _Wording(
        "{model} was saved from a compiled model",
        "from_pretrained cannot load keys such as {culprit}.",
        "Save model._orig_mod instead.",
    ),
    "non-finite": _Wording("{model} has NaN or infinite weights", "One affected tensor is {culprit}.", ""),
    "untrained-adapter": _Wording(
        "{model} holds an untrained adapter",
        "Every lora_B matrix that was checked is zero, so the adapter has no effect.",
        "Check that the adapter gets gradients, and that the trained model is the one that is saved.",
    ),
    "mixed": _Wording(
        "{model} mixes the tensors of two checkpoints",
        f"{_SCORES_DO_NOT_APPLY} load_best_model_at_end can skip tensors that are renamed on saving.",
        "Load the best checkpoint with from_pretrained, and save that model.",
    ),
    "earlier-training": _Wording("{model} is from another training run", _SCORES_DO_NOT_APPLY, _SAVE_AFTER_TRAINING),
    "not-the-checkpoint": _Wording("{model} does not match {culprit}", _SCORES_DO_NOT_APPLY, _SAVE_AFTER_TRAINING),
    "not-the-evaluated": _Wording(
        "{model} does not match the model that was evaluated",
        _SCORES_DO_NOT_APPLY,
        f"{_SAVE_AFTER_TRAINING} If you change the model, evaluate it again.",
    ),
}


@Check("wrong-best", "Wrong best checkpoint", incidental=True, question="kept")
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
    rival_costs = metric.sign * competing_evaluations(facts.run, metric, step).values
    if not len(rival_costs):
        return "too-short"
    higher_is_better = metric.direction == "max"
    if facts.run.setup.selected_highest == higher_is_better:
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
    better = "Lower" if metric.direction == "min" else "Higher"
    evidence = (
        f"{metric.label} is {metric.show(value)} at the selected {run.at(step)}, "
        f"{rank} of {count(len(evaluations), 'evaluation')}. "
        f"{better} is better, and the best is {metric.show(best.value)} at {run.at(best.step)}."
    )

    was_kept = facts.result.weights.is_best
    title = "The wrong checkpoint was kept" if was_kept else "The Trainer selected the wrong checkpoint as best"
    return Finding(
        severity="error",
        title=title,
        mark="wrong checkpoint",
        evidence=evidence,
        way_back=f"Use the checkpoint of {run.at(best.step)} if it still exists.",
        advice=f"Set greater_is_better={metric.direction == 'max'}.",
        series=metric.name,
        steps=(step, best.step),
        spoils="all" if was_kept else "nothing",
        explains_others=was_kept,
    )


@Check("broken-weights", "Broken model files", incidental=True, question="kept")
def _broken_weights(facts: Facts, _: Thresholds) -> Outcome:
    return _report_defect(facts, "broken-weights")


@Check("other-weights", "Saved model differs from the evaluated model", incidental=True, question="kept")
def _other_weights(facts: Facts, _: Thresholds) -> Outcome:
    saved = facts.run.saved_weights
    weights = facts.result.weights
    if saved and not saved.equals and not weights.is_recorded and not weights.defect:
        return "inconclusive"
    return _report_defect(facts, "other-weights")


def _report_defect(facts: Facts, check_id: str) -> Outcome:
    """Return a finding for the defect of the saved weights, if it is of the kind that this check reports."""
    saved = facts.run.saved_weights
    if saved is None or not facts.run.has_ended:
        return "not-applicable"
    weights = facts.result.weights
    if weights.defect is None:
        return "passed" if saved.dtype or saved.equals else "inconclusive"
    if check_id_of_defect(weights.defect) != check_id:
        return "not-applicable"

    wording = _DEFECTS[weights.defect]
    culprit = saved.culprit
    if weights.defect == "not-the-checkpoint":
        culprit = f"checkpoint-{weights.step}"
    usable_step = weights.step
    if usable_step not in saved.usable_checkpoints:
        usable_step = max(saved.usable_checkpoints, default=None)
    return Finding(
        severity="error",
        title=wording.title.format(model=_name_saved_model(saved), culprit=culprit),
        evidence=wording.evidence.format(culprit=culprit),
        way_back=f"Use checkpoint-{usable_step} in place of the saved model." if usable_step else "",
        advice=wording.advice,
        remedies=("lower-learning-rate", "bf16") if weights.defect == "non-finite" else (),
    )


def _name_saved_model(saved: SavedWeights) -> str:
    """Name the files as the subject of a title. It starts with a word, so that a file's name keeps its case."""
    first_file = printable(saved.files[0])
    if len(saved.files) == 1:
        return f"The file {first_file}"
    return f"The model in {first_file} and {count(len(saved.files) - 1, 'other file')}"
