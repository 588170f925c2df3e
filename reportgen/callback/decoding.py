"""Turns the arrays of an evaluation into classes or transcripts.

This takes two steps. `read_outputs` copies the ids out of the Trainer's arrays, which is quick and leaves little in
memory. `decode` turns ids into text, and is called only for the evaluations that are saved.
"""

from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Task = Literal["classification", "ctc", "seq2seq"]
Ids = NDArray[np.int32]

_PADDING = -100  # The Trainer pads labels, generated ids and logits with it.
_CLASSIFIER_HEADS = (
    "ForSequenceClassification",
    "ForAudioClassification",
    "ForImageClassification",
    "ForVideoClassification",
)
_AUDIO_INPUTS = ("input_features", "input_values", "inputs")  # The last is SpeechEncoderDecoderModel's.
_TRANSLATION_METRICS = {"bleu", "sacrebleu", "chrf"}
_TRANSCRIPTION_METRICS = {"wer", "cer"}


@dataclass(frozen=True)
class Outputs:
    """The ids of an evaluation, in the order of its batches. An example has one class, or a padded row of tokens."""

    task: Task
    predictions: list[Any]
    labels: list[Any] | None
    class_names: tuple[str, ...] = ()
    """Empty if the classes have only numbers."""


def unwrap_model(model: Any) -> Any:
    """Return the model inside the wrappers of torch.compile and PEFT."""
    model = getattr(model, "_orig_mod", model)
    if hasattr(model, "get_base_model"):
        return model.get_base_model()
    return model


def read_outputs(trainer: Any, output: Any) -> Outputs | None:
    """Return a copy of the ids in the output of an evaluation loop, or None if they cannot be scored."""
    if output is None or output.predictions is None:
        return None
    model = unwrap_model(trainer.model)
    task = _find_task(model, trainer.args, output.metrics or {})
    if task is None:
        return None

    config = getattr(model, "config", None)
    predictions: list[Any] = []
    for batch in _batches(output.predictions, trainer.args):
        ids = _predicted_ids(batch, task, config)
        if ids is None:
            return None
        predictions.extend(ids)

    labels: list[Any] | None = None
    if output.label_ids is not None:
        labels = []
        for batch in _batches(output.label_ids, trainer.args):
            ids = _label_ids(batch, task)
            if ids is None:
                return None
            labels.extend(ids)
        if len(labels) != len(predictions):
            return None
    return Outputs(task, predictions, labels, _class_names(config) if task == "classification" else ())


def _find_task(model: Any, args: Any, metrics: dict[str, float]) -> Task | None:
    config = getattr(model, "config", None)
    class_names = [model_class.__name__ for model_class in type(model).__mro__]
    metric_words = {word for key in metrics for word in key.lower().split("_")}

    if any(name.endswith("ForCTC") for name in class_names):
        return "ctc"
    if getattr(args, "predict_with_generate", False):  # Without it, a decoder's logits are teacher-forced.
        hears_audio = getattr(model, "main_input_name", None) in _AUDIO_INPUTS
        translates = metric_words & _TRANSLATION_METRICS and not metric_words & _TRANSCRIPTION_METRICS
        return "seq2seq" if hears_audio and not translates else None

    has_head = any(name.endswith(_CLASSIFIER_HEADS) for name in class_names)
    is_plain_module = "PreTrainedModel" not in class_names
    if has_head or (is_plain_module and "accuracy" in metric_words):
        is_single_label = getattr(config, "problem_type", None) in (None, "single_label_classification")
        if is_single_label and getattr(config, "num_labels", None) != 1:
            return "classification"
    return None


def _batches(gathered: Any, args: Any) -> list[Any]:
    """Return the arrays of each batch. By default the Trainer has joined them into one."""
    batches = [gathered] if args.eval_do_concat_batches else gathered
    # A model may return hidden states or attentions after its logits.
    return [batch[0] if isinstance(batch, tuple | list) else batch for batch in batches]


def _predicted_ids(array: Any, task: Task, config: Any) -> Ids | None:
    """Return the ids in a batch. After `preprocess_logits_for_metrics` it may hold logits, ids or anything else."""
    if not isinstance(array, np.ndarray):
        return None
    id_dimensions = 1 if task == "classification" else 2
    if _holds_integers(array):
        return array.astype(np.int32) if array.ndim == id_dimensions else None
    if task == "seq2seq" or array.ndim != id_dimensions + 1:
        return None

    width = array.shape[-1]
    expected_width = getattr(config, "num_labels" if task == "classification" else "vocab_size", width)
    if width != expected_width or width < 2:
        return None
    ids: Ids = array.argmax(axis=-1).astype(np.int32)
    if task == "ctc":
        # The argmax of a frame of padding is 0, which may be a letter.
        is_padding = array[..., 0] == _PADDING
        is_padding[is_padding] = (array[is_padding] == _PADDING).all(axis=-1)
        ids[is_padding] = _PADDING
    return ids


def _label_ids(array: Any, task: Task) -> Ids | None:
    if not isinstance(array, np.ndarray) or not _holds_integers(array):
        return None
    if task != "classification":
        return array.astype(np.int32) if array.ndim == 2 else None
    has_one_label_each = array.size == len(array)
    return array.astype(np.int32).ravel() if has_one_label_each else None


def _holds_integers(array: NDArray[Any]) -> bool:
    return array.dtype.kind in "iu"


def _class_names(config: Any) -> tuple[str, ...]:
    id2label = {int(number): str(name) for number, name in (getattr(config, "id2label", None) or {}).items()}
    names = tuple(id2label.get(number, "") for number in range(len(id2label)))
    are_placeholders = all(name == f"LABEL_{number}" for number, name in enumerate(names))
    if are_placeholders or "" in names or len(set(names)) < len(names):
        return ()
    return names


def decode(outputs: Outputs, tokenizer: Any) -> list[dict[str, object]]:
    """Return a row for each example, under titles that `prediction_titles.py` knows.

    A row has no reference if its example has no label. Classes need no tokenizer.
    """
    rows = []
    for index, predicted in enumerate(outputs.predictions):
        label = None if outputs.labels is None else outputs.labels[index]
        row: dict[str, object] = {}
        if outputs.task == "classification":
            if label is not None and label >= 0:  # GLUE's test sets have the label -1.
                row["reference"] = _class_name(int(label), outputs.class_names)
            row["prediction"] = _class_name(int(predicted), outputs.class_names)
        else:
            if label is not None:
                row["transcript"] = _text(label, outputs.task, tokenizer, is_label=True)
            row["prediction"] = _text(predicted, outputs.task, tokenizer, is_label=False)
        rows.append(row)
    return rows


def _class_name(number: int, names: tuple[str, ...]) -> str | int:
    return names[number] if 0 <= number < len(names) else number


def _text(padded_ids: Ids, task: Task, tokenizer: Any, *, is_label: bool) -> str:
    ids = padded_ids[padded_ids != _PADDING]
    if task == "seq2seq":
        return str(tokenizer.decode(ids.tolist(), skip_special_tokens=True))

    # Merging the repeats of a label, or dropping the blanks first, would turn "hello" into "helo". The tokenizer could
    # do both steps, but takes a few microseconds for each frame.
    if not is_label:
        ids = ids[np.diff(ids, prepend=_PADDING) != 0]
    letters = ids[ids != tokenizer.pad_token_id]
    return str(tokenizer.decode(letters.tolist(), group_tokens=False))
