"""Picks the facts about the model and its hyperparameters that are safe to publish."""

import math
import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from reportgen.run import Setting, Setup
from reportgen.sources.public_names import holds_home_folders
from reportgen.sources.setup.pickled import StandIn, attributes
from reportgen.sources.values import MAX_COUNT, as_step

# An allow-list: the arguments also hold hub_token in clear text, and paths that name the user and the host.
_ALWAYS_SHOWN = (
    "learning_rate", "lr_scheduler_type", "optim", "weight_decay", "adam_beta1", "adam_beta2", "adam_epsilon",
    "max_grad_norm", "per_device_train_batch_size", "gradient_accumulation_steps", "per_device_eval_batch_size",
    "seed", "metric_for_best_model", "greater_is_better", "load_best_model_at_end", "save_strategy",
)  # fmt: skip
SHOWN_WHEN_SET = (
    "warmup_steps", "warmup_ratio", "fp16", "bf16", "tf32", "gradient_checkpointing", "label_smoothing_factor",
    "neftune_noise_alpha", "generation_num_beams", "generation_max_length",
    # TRL, LLaMA-Factory and ms-swift
    "beta", "loss_type", "max_length", "max_seq_length", "max_prompt_length", "max_completion_length", "packing",
    "num_generations", "temperature", "kl_coef", "train_type", "tuner_type",
)  # fmt: skip
OF_THE_MODEL = ("base_model", "architecture", "model_type")
"""What tells one model from another. A run that lacks one of them does not differ by it."""
_ADAPTER_KEYS = {"peft_type": "adapter", "r": "lora_rank", "lora_alpha": "lora_alpha", "lora_dropout": "lora_dropout"}

_WORD = re.compile(r"[\w.+@ -]{1,80}")
_METRIC = re.compile(r"[\w/][\w.+@/ -]{0,120}")
_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
_CACHED_MODEL = re.compile(r"models--([\w.-]+?)--([\w.-]+)")
_LANGUAGE_MODEL = re.compile(r"(CausalLM|MaskedLM|LMHeadModel|ConditionalGeneration)$")


def make_setup(arguments: Mapping[str, Any], model: Mapping[str, Any], adapter: Mapping[str, Any]) -> Setup:
    """Return the setup from the training arguments, config.json and adapter_config.json. Each may be empty."""
    shown = _hyperparameters(arguments)
    processes = _process_count(arguments)
    if processes and processes > 1:
        shown["num_processes"] = processes
    return Setup(
        hyperparameters=shown,
        model=_model(model, adapter),
        batch_size=_batch_size(arguments, processes),
        selection_metric=_selection_metric(shown.get("metric_for_best_model")),
        selected_highest=_switch(shown.get("greater_is_better")),
        loads_best=_switch(shown.get("load_best_model_at_end")),
        choices=_choices(model),
        class_names=_class_names(model),
    )


def model_of(model: Mapping[str, Setting]) -> dict[str, Setting]:
    """Return a model's facts for a comparison. Without `architectures` we show its type, which is in lower case."""
    return {"model_type" if name == "architecture" and str(one).islower() else name: one for name, one in model.items()}


def kind_of_model(model: Mapping[str, Setting]) -> dict[str, Setting]:
    """Return only the facts that tell one model from another."""
    return {name: value for name, value in model_of(model).items() if name in OF_THE_MODEL}


def _class_names(model: Mapping[str, Any]) -> dict[str, str]:
    names = model.get("id2label")
    return {str(number): str(name) for number, name in names.items()} if isinstance(names, dict) else {}


def _choices(model: Mapping[str, Any]) -> int | None:
    architecture = str(_setting(model.get("architectures")))
    if _LANGUAGE_MODEL.search(architecture):
        choices = as_step(model.get("vocab_size"))
    elif architecture.endswith("Classification") and model.get("problem_type") in (None, "single_label_classification"):
        labels = model.get("id2label")
        choices = len(labels) if isinstance(labels, dict) else 2  # The default is not saved.
    else:
        return None
    if choices and choices > 1:
        return choices
    return None


def _hyperparameters(arguments: Mapping[str, Any]) -> dict[str, Setting]:
    # Of the two settings for the length of a run, max_steps counts where it is set.
    length = "max_steps" if as_step(arguments.get("max_steps")) else "num_train_epochs"
    shown = {}
    for key in (*_ALWAYS_SHOWN, *SHOWN_WHEN_SET, length):
        allowed_text = _METRIC if key == "metric_for_best_model" else _WORD
        value = _setting(arguments.get(key), allowed_text)
        if value is not None and (value or key not in SHOWN_WHEN_SET):
            shown[key] = value
    return shown


def _process_count(arguments: Mapping[str, Any]) -> int | None:
    processes = as_step(attributes(arguments.get("distributed_state")).get("num_processes"))
    if processes is None and arguments.get("local_rank", -1) == -1:  # How old releases say that there is one process.
        return 1
    return processes


def _selection_metric(name: Setting | None) -> str | None:
    """Return metric_for_best_model as it is logged: the Trainer puts `eval_` in front if it is missing."""
    if not isinstance(name, str):
        return None
    return "eval_" + name.removeprefix("eval_")


def _switch(value: Setting | None) -> bool | None:
    return value if isinstance(value, bool) else None


def _setting(value: object, text: re.Pattern[str] = _WORD) -> Setting | None:
    if isinstance(value, Enum):
        value = value.value
    elif isinstance(value, StandIn) and isinstance(value.given, tuple) and len(value.given) == 1:  # A pickled enum.
        value = value.given[0]
    elif isinstance(value, list) and len(value) == 1:
        value = value[0]
    if isinstance(value, str):
        return value if text.fullmatch(value) else None
    if isinstance(value, int | float) and abs(value) < MAX_COUNT:
        return value
    return None


def _batch_size(arguments: Mapping[str, Any], processes: int | None) -> int | None:
    """Return the effective batch size, or None if the arguments do not settle it."""
    parallelism = attributes(arguments.get("parallelism_config"))
    if arguments.get("auto_find_batch_size") is True or parallelism or not processes:
        return None
    replicas = processes // _processes_of_one_replica(arguments)
    if attributes(arguments.get("accelerator_config")).get("split_batches") is True:
        replicas = 1
    factors = [
        as_step(arguments.get("per_device_train_batch_size")),
        as_step(arguments.get("gradient_accumulation_steps")),
        as_step(arguments.get("_n_gpu")) or 1,
        replicas,
    ]
    return math.prod(factor or 0 for factor in factors) or None


def _processes_of_one_replica(arguments: Mapping[str, Any]) -> int:
    """Return how many processes share one batch, as they do under tensor or sequence parallelism."""
    deepspeed = attributes(attributes(arguments.get("hf_deepspeed_config")).get("config") or arguments.get("deepspeed"))
    tensor = as_step(arguments.get("tp_size")) or as_step(
        attributes(deepspeed.get("tensor_parallel")).get("autotp_size")
    )
    return (tensor or 1) * (as_step(arguments.get("sequence_parallel_size")) or 1)


def _model(model: Mapping[str, Any], adapter: Mapping[str, Any]) -> dict[str, Setting]:
    facts = {
        "base_model": model_name(adapter.get("base_model_name_or_path")) or model_name(model.get("_name_or_path")),
        "architecture": _setting(model.get("architectures")) or _setting(model.get("model_type")),
        **{name: _setting(adapter.get(key)) for key, name in _ADAPTER_KEYS.items()},
        "transformers_version": _setting(model.get("transformers_version")),
    }
    return {name: value for name, value in facts.items() if value is not None}


def model_name(name: object) -> str | None:
    """Return a Hub id as it is, or only the last folder of a local path."""
    if not isinstance(name, str):
        return None
    if cached := _CACHED_MODEL.search(name):
        return f"{cached[1]}/{cached[2]}"
    *folders, last = re.split(r"[\\/]+", name.rstrip("\\/"))
    if folders and holds_home_folders(folders[-1]):
        return None
    if _HUB_ID.fullmatch(name):
        return name
    if _WORD.fullmatch(last) and last.strip("."):
        return last
    return None
