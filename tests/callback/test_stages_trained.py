"""Two real trainings in a row, with the callback, on a tiny random language model."""

import json
from pathlib import Path

import pytest
from support import missing

import reportgen

try:
    import datasets
    import peft
    import tokenizers
    import transformers
except ImportError:
    missing("torch, transformers, peft and datasets")

pytestmark = pytest.mark.filterwarnings("ignore")

WORDS = ["<pad>", "<end>", "one", "two", "three", "yes", "no"]
FAST = {"formats": ["json"]}
ARGUMENTS = {"max_steps": 4, "save_steps": 2, "logging_steps": 1, "learning_rate": 0.01, "use_cpu": True}


@pytest.fixture(autouse=True)
def _base_model():
    transformers.set_seed(0)
    config = transformers.GPT2Config(vocab_size=len(WORDS), n_embd=16, n_layer=1, n_head=2, n_positions=32)
    transformers.GPT2LMHeadModel(config).save_pretrained("runs/base")


def load(path):
    return transformers.AutoModelForCausalLM.from_pretrained(path)


def lora(model):
    return peft.get_peft_model(model, peft.LoraConfig(r=2, task_type="CAUSAL_LM"))


def finish(trainer):
    trainer.add_callback(reportgen.ReportCallback(config=FAST))
    trainer.train()
    trainer.save_model()
    trainer.save_state()
    return trainer.model


def train(model, name):
    data = [{"input_ids": [2, 3, 4, 5], "labels": [2, 3, 4, 5]}] * 16
    arguments = transformers.TrainingArguments(f"runs/{name}", report_to=[], **ARGUMENTS)
    return finish(transformers.Trainer(model, arguments, train_dataset=data))


def chain(name):
    """Return the stages in the callback's own report, which a later command has to agree with."""
    stages = json.loads(Path("runs", name, "report/report.json").read_text())["stages"]
    assert reportgen.diagnose(f"runs/{name}")["stages"] == stages
    return [(stage["name"], stage["steps"], stage["basis"]) for stage in stages]


def test_full_fine_tunes_from_a_model_a_checkpoint_and_the_base():
    first = train(load("runs/base"), "first")
    train(first, "second")
    train(lora(load("runs/second")), "third")
    train(load("runs/first/checkpoint-2"), "branch")
    train(lora(load("runs/base")), "rival")

    assert chain("first") == chain("rival") == []
    assert chain("third") == [("first", 4, "proven"), ("second", 4, "proven")]
    assert chain("branch") == [("first", 2, "proven")]


def test_an_adapter_that_is_trained_further():
    train(lora(load("runs/base")), "first")
    train(peft.PeftModel.from_pretrained(load("runs/base"), "runs/first", is_trainable=True), "second")
    assert chain("second") == [("first", 4, "proven")]


@pytest.mark.skipif(transformers.__version__.startswith("4."), reason="Current TRL needs transformers 5.")
@pytest.mark.parametrize("prepare", [lambda model: model, lora], ids=["full", "lora"])
def test_sft_and_then_dpo(prepare):
    try:
        import trl
    except ImportError:
        missing("trl")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<pad>"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="<pad>", eos_token="<end>")
    settings = ARGUMENTS | {"report_to": [], "bf16": False}

    texts = datasets.Dataset.from_list([{"text": "one two three yes"}] * 16)
    arguments = trl.SFTConfig("runs/sft", **settings)
    model = prepare(load("runs/base"))
    model = finish(trl.SFTTrainer(model, arguments, train_dataset=texts, processing_class=tokenizer))

    pairs = datasets.Dataset.from_list([{"prompt": "one two", "chosen": " yes", "rejected": " no"}] * 16)
    arguments = trl.DPOConfig("runs/dpo", **settings)
    finish(trl.DPOTrainer(model, args=arguments, train_dataset=pairs, processing_class=tokenizer))

    assert chain("dpo") == [("sft", 4, "proven")]
    assert reportgen.diagnose("runs/dpo")["kind"] == "preference"
