"""Names the model that a run's result is of, for the top of the report and for its results."""

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.eval_sets import VALIDATION
from reportgen.analysis.result.selection import Selection
from reportgen.run import Run


def model_with_step(facts: Facts) -> str:
    """Return a phrase such as "final model (step 120)"."""
    weights = facts.result.weights
    return weights.words.name + step_in_brackets(facts)


def step_in_brackets(facts: Facts) -> str:
    """Return a text such as " (step 120)", with its leading space, or "" if the step is unknown."""
    step = facts.result.weights.step
    return "" if step is None else f" ({facts.run.at(step)})"


def which_model(facts: Facts) -> str:
    """Say which model the result is of, as in "Saved model: checkpoint-90, selected by validation WER"."""
    weights = facts.result.weights
    if facts.selection and is_selected_checkpoint(facts):
        checkpoint = checkpoint_name(weights.step, facts.run)
        criterion = selection_criterion(facts.selection)
        if weights.is_assumed:
            return f"The Trainer selected {checkpoint}{criterion}. No file confirms that it is the saved model."
        return f"Saved model: {checkpoint}, selected{criterion or ' by the Trainer'}."
    return weights.words.sentence.format(step_in_brackets(facts))


def is_selected_checkpoint(facts: Facts) -> bool:
    """Return whether the result is simply that of the checkpoint which the Trainer selected."""
    weights = facts.result.weights
    if facts.selection is None or weights.defect or weights.is_changed:
        return False
    return weights.is_best and weights.step == facts.selection.step


def checkpoint_name(step: int | None, run: Run) -> str:
    """Return a name such as "checkpoint-90"."""
    if run.unit == "step":
        return f"checkpoint-{step}"
    return f"the checkpoint of {run.at(step)}"  # A checkpoint is named after its step, which the log lacks.


def selection_criterion(selection: Selection) -> str:
    """Return a phrase such as " by validation WER", with its leading space, or "" if the metric is unknown."""
    metric = selection.metric
    if metric is None:
        return ""
    if metric.eval_set == VALIDATION and not metric.is_loss:
        return f" by validation {metric.phrase}"
    return f" by {metric.phrase}"


def missing_evaluation_sentence(model: str, facts: Facts) -> str:
    """Say that the headline is not that of this model. It may have been evaluated elsewhere."""
    if facts.support.test:
        return f"The {model} has only a test score."
    return f"The log has no evaluation of the {model}."
