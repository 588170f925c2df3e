"""Trains a tiny classifier with the Trainer and W&B. `make.py` runs this, once for each launch."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import torch
from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainerCallback, TrainingArguments
from transformers import set_seed as seed_everything

FAILING_STEP = 35
sys.tracebacklimit = 1  # The other frames would name the folder that the libraries are installed in.


class Witness(TrainerCallback):
    """Writes down each row as the Trainer has it, and ends the launch in the way that was asked for."""

    def __init__(self, ending):
        self.ending = ending

    def on_log(self, args, state, control, **_):
        with Path("truth.jsonl").open("a") as file:
            print(json.dumps(state.log_history[-1]), file=file)

    def on_step_end(self, args, state, control, **_):
        time.sleep(0.11)  # tqdm draws at most ten times a second.
        if state.global_step != FAILING_STEP:
            return
        if self.ending == "crash":
            raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB for /home/private-user/data")
        if self.ending == "interrupt":
            raise KeyboardInterrupt
        if self.ending == "kill":
            time.sleep(3)  # Lets W&B's own process catch up.
            os.kill(os.getpid(), signal.SIGKILL)


def examples(count):
    tokens = torch.randint(2, 20, (count, 6))
    labels = torch.randint(0, 2, (count,))
    tokens[:, 0] = labels
    return [{"input_ids": row, "labels": label} for row, label in zip(tokens, labels, strict=True)]


def accuracy(prediction):
    return {"accuracy": float((prediction.predictions.argmax(-1) == prediction.label_ids).mean())}


def make_trainer(output_dir, ending=None, learning_rate=5e-3):
    seed_everything(0)
    config = BertConfig(vocab_size=20, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16)
    config.name_or_path = "/home/private-user/models/tiny-bert"
    if hasattr(TrainingArguments, "evaluation_strategy"):
        by_version = {"evaluation_strategy": "steps", "logging_dir": "runs/private-host"}
    else:
        by_version = {"eval_strategy": "steps"}
    arguments = TrainingArguments(
        output_dir,
        num_train_epochs=2,
        learning_rate=learning_rate,
        logging_steps=1 if ending == "kill" else 2,  # W&B writes in blocks of 32 KiB, and a kill loses the last.
        eval_steps=10,
        save_steps=20,
        report_to=["wandb"],
        run_name="private-name",
        hub_token="hf_private_token",
        use_cpu=True,
        **by_version,
    )
    return Trainer(
        BertForSequenceClassification(config),
        arguments,
        train_dataset=examples(160),
        eval_dataset=examples(32),
        compute_metrics=accuracy,
        callbacks=[Witness(ending)],
    )


def log_without_trainer():
    import wandb

    wandb.init(config={"learning_rate": 0.01, "data": "/home/private-user/data"})
    for call in range(12):
        wandb.log({"loss": 1 / (call + 1), "note": "private-text"})
        if call % 4 == 3:
            wandb.log({"val": {"loss": 1.5 / (call + 1), "accuracy": call / 12}})


action = sys.argv[1]
if action == "own-loop":
    log_without_trainer()
elif action == "twice":
    make_trainer("first").train()
    make_trainer("second", learning_rate=1e-2).train()
else:
    trainer = make_trainer("tiny-bert", action)
    trainer.train(resume_from_checkpoint=action == "resume")
    trainer.save_state()
    if action == "finish":
        trainer.evaluate()
        trainer.predict(examples(32))
