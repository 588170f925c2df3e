"""Reports saved weights that cannot be used, or that are not the ones which the log describes."""

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import Check, Finding, Outcome
from reportgen.run import Defect, check_of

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
