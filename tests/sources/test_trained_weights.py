"""The weights that the real Trainer saves are recognised, in each layout."""

from pathlib import Path

import pytest
from support import missing

import reportgen

try:
    import peft
    import torch
    import transformers
except ImportError:
    missing("torch, transformers, accelerate and peft")

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize("loads_best", [True, False])
@pytest.mark.parametrize("layout", ["whole", "shards", "lora"])
def test_the_root_is_the_checkpoint_that_was_loaded(layout, loads_best):
    transformers.set_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=20, **sizes))
    if layout == "lora":
        model = peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules=["q_proj", "v_proj"]))
    if layout == "shards":
        save = model.save_pretrained
        model.save_pretrained = lambda *given, **options: save(*given, **options | {"max_shard_size": "4KB"})
    # It is evaluated on other tokens than it learns, so its first checkpoint is the best.
    train, held_out = (
        [{"input_ids": ids, "labels": ids} for ids in torch.randint(*span, (16, 6))] for span in ((1, 5), (9, 20))
    )
    arguments = transformers.TrainingArguments(
        "run",
        max_steps=30,
        learning_rate=0.02,
        eval_strategy="steps",
        eval_steps=10,
        save_steps=10,
        metric_for_best_model="loss",
        load_best_model_at_end=loads_best,
        label_names=["labels"],
        use_cpu=True,
        report_to=[],
    )
    trainer = transformers.Trainer(model, arguments, train_dataset=train, eval_dataset=held_out)
    trainer.train()
    trainer.save_state()
    trainer.save_model()
    for path in Path("run").rglob("training_args.bin"):  # Then only the weights tell.
        path.unlink()

    report = reportgen.diagnose("run")
    saved, step = report["saved_weights"], trainer.state.best_global_step if loads_best else 30
    assert trainer.state.best_global_step < 30
    assert (saved["step"], report["result"]["step"], report["result"]["assumed"]) == (step, step, False)
    assert (len(saved["files"]) > 1) == (layout == "shards")
    assert saved["parameters"] == sum(one.numel() for one in model.parameters() if one.requires_grad)
    assert (report["checks"]["broken-weights"], report["checks"]["other-weights"]) == ("passed", "passed")
