"""One run of TRL's DPO or GRPO trainer on a tiny language model, healthy or with its plan's fault."""

import random
from pathlib import Path
from typing import Any

import datasets
import tokenizers
import transformers
import trl

from benchmarks.findings.plan import Plan
from benchmarks.findings.training import arguments_of, train

_WORDS = list("abcdefghijkl")
_GOOD, _BAD = _WORDS[:6], _WORDS[6:]


def run(plan: Plan, fault: str | None, folder: Path) -> dict[str, float]:
    transformers.set_seed(plan.seed)
    vocabulary = {word: index for index, word in enumerate(["<pad>", "<eos>", *_WORDS])}
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<eos>")
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(vocabulary), pad_token_id=0, eos_token_id=1, **sizes)
    transformers.LlamaForCausalLM(config).save_pretrained(folder / "base")
    arguments = arguments_of(plan, fault, folder) | {"gradient_checkpointing": False}
    make_trainer = _dpo if plan.task == "dpo" else _grpo
    trainer = make_trainer(plan, fault, arguments, {"model": str(folder / "base"), "processing_class": tokenizer})
    jump = 30 + 300 * plan.strength
    train(trainer, plan, fault, lambda step: jump if fault == "kl-jump" and step >= plan.onset else 1)
    return {}


def _text(words: list[str], length: int) -> str:
    return " " + " ".join(random.choices(words, k=length))


def _dpo(plan: Plan, fault: str | None, arguments: dict[str, Any], parts: dict[str, Any]) -> Any:
    def pair() -> dict[str, str]:
        chosen, rejected = _text(_GOOD, 6), _text(_BAD, 6)
        if fault == "equal-answers":
            rejected = chosen
        if fault == "chosen-collapse":  # Pairs that differ in one word give no reason to keep the rest likely.
            rejected = chosen[:-2] + _text(_BAD, 1)
        return {"prompt": _text(_WORDS, 3), "chosen": chosen, "rejected": rejected}

    rate = 0.02 + 0.2 * plan.strength if fault == "chosen-collapse" else 5e-4
    training, evaluation = (datasets.Dataset.from_list([pair() for _ in range(count)]) for count in (1600, 32))
    return trl.DPOTrainer(
        args=trl.DPOConfig(**arguments, learning_rate=rate), train_dataset=training, eval_dataset=evaluation, **parts
    )


def _grpo(plan: Plan, fault: str | None, arguments: dict[str, Any], parts: dict[str, Any]) -> Any:
    def reward(completions: list[str], **_: Any) -> list[float]:
        if fault == "constant-reward":
            return [0.0] * len(completions)
        if fault == "rare-reward":
            return [float(text.startswith("a b")) for text in completions]
        if fault == "cut-off":  # The answer would come after the cut, so what is scored is noise.
            return [random.random() / 10 for _ in completions]
        return [sum(word in _GOOD for word in text.split()) / 8 for text in completions]

    arguments |= {"eval_strategy": "no", "learning_rate": 1e-3, "num_generations": 4, "beta": 0.02}
    if fault == "cut-off":
        arguments |= {"generation_kwargs": {"suppress_tokens": [0, 1]}}
    prompts = datasets.Dataset.from_list([{"prompt": _text(_WORDS, 3)} for _ in range(400)])
    config = trl.GRPOConfig(**arguments, max_completion_length=8)
    return trl.GRPOTrainer(args=config, reward_funcs=reward, train_dataset=prompts, **parts)
