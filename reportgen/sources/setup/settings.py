"""Picks the facts about the model and its hyperparameters that are safe to publish.

They come from three mappings: the training arguments, the model's `config.json` and PEFT's `adapter_config.json`.
Any key may be missing, and any value may have an unexpected type.
"""

import re
from collections.abc import Mapping
from enum import Enum
from typing import Any

from reportgen.run import Setting, Setup
from reportgen.sources.public_names import holds_home_folders
from reportgen.sources.setup.pickled import StandIn, attributes
from reportgen.sources.values import MAX_COUNT, as_step

# Only the listed arguments are shown. The others include hub_token in clear text, and paths that name the user and the
# host.
_ALWAYS_SHOWN = (
    "learning_rate", "lr_scheduler_type", "optim", "weight_decay",
    "adam_beta1", "adam_beta2", "adam_epsilon", "max_grad_norm",
    "per_device_train_batch_size", "gradient_accumulation_steps", "per_device_eval_batch_size",
    "seed", "metric_for_best_model", "greater_is_better", "load_best_model_at_end", "save_strategy",
)  # fmt: skip
SHOWN_WHEN_SET = (
    "warmup_steps", "warmup_ratio", "fp16", "bf16", "tf32", "gradient_checkpointing",
    "label_smoothing_factor", "neftune_noise_alpha", "generation_num_beams", "generation_max_length",
    # TRL, LLaMA-Factory and ms-swift
    "beta", "loss_type", "max_length", "max_seq_length", "max_prompt_length", "max_completion_length",
    "packing", "num_generations", "temperature", "kl_coef", "train_type", "tuner_type",
)  # fmt: skip
"""The arguments that are left out when they are 0 or False."""

IDENTIFYING_FACTS = ("base_model", "architecture", "model_type")
"""The facts that tell one model from another. A run that lacks one of them does not differ by it."""

# The keys of adapter_config.json, and the names under which they are shown.
_ADAPTER_KEYS = {
    "peft_type": "adapter",
    "r": "lora_rank",
    "lora_alpha": "lora_alpha",
    "lora_dropout": "lora_dropout",
}

# Text is published only if it is short and cannot be a path. A metric's name may have slashes, as in `rewards/margins`.
_SAFE_TEXT = re.compile(r"[\w.+@ -]{1,80}")
_SAFE_METRIC_NAME = re.compile(r"[\w/][\w.+@/ -]{0,120}")

_HUB_ID = re.compile(r"\w[\w.-]*(/[\w.-]+)?")
# A model's folder in huggingface_hub's cache, such as `models--openai--whisper-tiny`.
_CACHED_MODEL = re.compile(r"models--([\w.-]+?)--([\w.-]+)")
# The end of the name of an architecture that predicts tokens, such as `LlamaForCausalLM`.
_LANGUAGE_MODEL = re.compile(r"(CausalLM|MaskedLM|LMHeadModel|ConditionalGeneration)$")
# transformers does not save `id2label` while it has its default, which is two classes.
_DEFAULT_CLASSES = 2


def make_setup(arguments: Mapping[str, Any], model: Mapping[str, Any], adapter: Mapping[str, Any]) -> Setup:
    """Return the setup from the training arguments, config.json and adapter_config.json. Each may be empty."""
    hyperparameters = _hyperparameters(arguments)
    processes = _process_count(arguments)
    if processes and processes > 1:
        hyperparameters["num_processes"] = processes
    return Setup(
        hyperparameters=hyperparameters,
        model=_model_facts(model, adapter),
        batch_size=_effective_batch_size(arguments, processes),
        selection_metric=_selection_metric(hyperparameters.get("metric_for_best_model")),
        selected_highest=_as_bool(hyperparameters.get("greater_is_better")),
        loads_best=_as_bool(hyperparameters.get("load_best_model_at_end")),
        choices=_count_choices(model),
        class_names=_class_names(model),
    )


def comparable_model_facts(model: Mapping[str, Setting]) -> dict[str, Setting]:
    """Return a model's facts in the form in which two models can be compared.

    Where config.json has no `architectures`, the fact `architecture` holds the model's type, which is in lower case.
    That fact is renamed to `model_type` here, so that `bert` is not compared with `BertForMaskedLM`.
    """
    facts = {}
    for name, value in model.items():
        if name == "architecture" and str(value).islower():
            facts["model_type"] = value
        else:
            facts[name] = value
    return facts


def identifying_model_facts(model: Mapping[str, Setting]) -> dict[str, Setting]:
    """Return only the facts that tell one model from another."""
    return {name: value for name, value in comparable_model_facts(model).items() if name in IDENTIFYING_FACTS}


def public_model_name(name: object) -> str | None:
    """Return the name of a model that is safe to publish, or None.

    openai/whisper-tiny                                 ->  openai/whisper-tiny
    /cache/models--openai--whisper-tiny/snapshots/1a2b  ->  openai/whisper-tiny
    /data/models/whisper-tiny                           ->  whisper-tiny
    /home/alice                                         ->  None
    """
    if not isinstance(name, str):
        return None
    if cached := _CACHED_MODEL.search(name):
        return f"{cached[1]}/{cached[2]}"
    *parents, last_folder = re.split(r"[\\/]+", name.rstrip("\\/"))
    if parents and holds_home_folders(parents[-1]):  # The last folder is a user's name.
        return None
    if _HUB_ID.fullmatch(name):
        return name
    if _SAFE_TEXT.fullmatch(last_folder) and last_folder.strip("."):
        return last_folder
    return None


def _hyperparameters(arguments: Mapping[str, Any]) -> dict[str, Setting]:
    # Two arguments set the length of a run, and max_steps counts where it is set.
    if as_step(arguments.get("max_steps")):
        length_key = "max_steps"
    else:
        length_key = "num_train_epochs"

    shown = {}
    for key in (*_ALWAYS_SHOWN, *SHOWN_WHEN_SET, length_key):
        allowed_text = _SAFE_METRIC_NAME if key == "metric_for_best_model" else _SAFE_TEXT
        value = _as_setting(arguments.get(key), allowed_text)
        if value is None:
            continue
        if key in SHOWN_WHEN_SET and not value:
            continue
        shown[key] = value
    return shown


def _process_count(arguments: Mapping[str, Any]) -> int | None:
    """Return the number of processes that trained, or None if the arguments do not say."""
    distributed_state = attributes(arguments.get("distributed_state"))
    processes = as_step(distributed_state.get("num_processes"))
    # Old releases of transformers say with a local_rank of -1 that there is one process.
    if processes is None and arguments.get("local_rank", -1) == -1:
        return 1
    return processes


def _model_facts(model: Mapping[str, Any], adapter: Mapping[str, Any]) -> dict[str, Setting]:
    """Return what is known about the model and its adapter, in the order in which it is shown."""
    base_of_adapter = public_model_name(adapter.get("base_model_name_or_path"))
    architecture = _as_setting(model.get("architectures"))
    facts: dict[str, Setting | None] = {
        "base_model": base_of_adapter or public_model_name(model.get("_name_or_path")),
        "architecture": architecture or _as_setting(model.get("model_type")),
    }
    for key, name in _ADAPTER_KEYS.items():
        facts[name] = _as_setting(adapter.get(key))
    facts["transformers_version"] = _as_setting(model.get("transformers_version"))
    return {name: value for name, value in facts.items() if value is not None}


def _effective_batch_size(arguments: Mapping[str, Any], processes: int | None) -> int | None:
    """Return the number of examples in one optimiser step, or None if the arguments do not settle it."""
    if not processes or arguments.get("auto_find_batch_size") is True:
        return None
    if attributes(arguments.get("parallelism_config")):
        return None

    accelerator_config = attributes(arguments.get("accelerator_config"))
    replicas = processes // _processes_per_replica(arguments)
    if accelerator_config.get("split_batches") is True:  # The processes divide one batch among them.
        replicas = 1
    per_device = as_step(arguments.get("per_device_train_batch_size"))
    accumulation_steps = as_step(arguments.get("gradient_accumulation_steps"))
    gpus_per_process = as_step(arguments.get("_n_gpu")) or 1
    if not per_device or not accumulation_steps or not replicas:
        return None
    return per_device * accumulation_steps * gpus_per_process * replicas


def _processes_per_replica(arguments: Mapping[str, Any]) -> int:
    """Return how many processes share one batch, as they do under tensor or sequence parallelism."""
    loaded_config = attributes(arguments.get("hf_deepspeed_config")).get("config")
    deepspeed = attributes(loaded_config or arguments.get("deepspeed"))
    tensor_parallel_size = as_step(arguments.get("tp_size"))
    if not tensor_parallel_size:
        tensor_parallel = attributes(deepspeed.get("tensor_parallel"))
        tensor_parallel_size = as_step(tensor_parallel.get("autotp_size")) or 1
    sequence_parallel_size = as_step(arguments.get("sequence_parallel_size")) or 1
    return tensor_parallel_size * sequence_parallel_size


def _selection_metric(name: Setting | None) -> str | None:
    """Return metric_for_best_model as it is logged: the Trainer puts `eval_` in front if it is missing."""
    if not isinstance(name, str):
        return None
    return "eval_" + name.removeprefix("eval_")


def _count_choices(model: Mapping[str, Any]) -> int | None:
    """Return the number of tokens or classes that the model chooses among, or None for any other kind of model."""
    architecture = str(_as_setting(model.get("architectures")))
    is_single_label = model.get("problem_type") in (None, "single_label_classification")
    if _LANGUAGE_MODEL.search(architecture):
        choices = as_step(model.get("vocab_size"))
    elif architecture.endswith("Classification") and is_single_label:
        labels = model.get("id2label")
        choices = len(labels) if isinstance(labels, dict) else _DEFAULT_CLASSES
    else:
        return None
    if choices and choices > 1:
        return choices
    return None


def _class_names(model: Mapping[str, Any]) -> dict[str, str]:
    names = model.get("id2label")
    if not isinstance(names, dict):
        return {}
    return {str(number): str(name) for number, name in names.items()}


def _as_setting(value: object, allowed_text: re.Pattern[str] = _SAFE_TEXT) -> Setting | None:
    """Return the value if it is a finite number, a boolean or text that may be published. Otherwise return None."""
    value = _unwrap(value)
    if isinstance(value, str) and allowed_text.fullmatch(value):
        return value
    if isinstance(value, int | float) and abs(value) < MAX_COUNT:
        return value
    return None


def _unwrap(value: object) -> object:
    """Return the value of an enum or the only item of a list. Anything else is returned as it is."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, StandIn) and isinstance(value.given, tuple) and len(value.given) == 1:
        return value.given[0]  # An enum is pickled as a call of its class with the value.
    if isinstance(value, list) and len(value) == 1:
        return value[0]
    return value


def _as_bool(value: Setting | None) -> bool | None:
    return value if isinstance(value, bool) else None
