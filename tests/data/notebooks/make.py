"""Make the notebooks beside this file by running the real Trainer in a real kernel.

Run it once with transformers 4 installed and once with 5. It also needs torch, accelerate, nbclient and ipykernel.
Each notebook trains three times, and the state of each training is saved beside it for the tests to compare with.
"""

import re
import shutil
import tempfile
from pathlib import Path

import nbformat
import transformers
from nbclient import NotebookClient

SETUP = """
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 2)

    def forward(self, x, labels):
        logits = self.layer(x)
        return {"loss": torch.nn.functional.cross_entropy(logits, labels), "logits": logits}

class Failure(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 35:
            state.save_to_json("crashed/trainer_state.json")
            raise RuntimeError("The size of tensor a (9) must match the size of tensor b (8)")

def trainer_for(name, callbacks=None, **settings):
    torch.manual_seed(0)
    data = [{"x": x, "labels": int(x.sum() > 0)} for x in torch.randn(260, 8)]
    arguments = TrainingArguments(name, learning_rate=0.05, save_strategy="no", report_to=[], use_cpu=True, **settings)
    accuracy = lambda result: {"accuracy": (result.predictions.argmax(1) == result.label_ids).mean()}
    return Trainer(
        Model(), arguments, train_dataset=data[:160], eval_dataset=data[160:], compute_metrics=accuracy,
        callbacks=callbacks,
    )
"""
BY_STEP = 'eval_strategy="steps", eval_steps=10, logging_steps=10'
CELLS = [
    SETUP,
    f'trainer = trainer_for("by-step", {BY_STEP})\ntrainer.train()',
    "trainer.evaluate()",
    "trainer.save_state()",
    'trainer = trainer_for("by-epoch", eval_strategy="epoch", logging_strategy="epoch", eval_on_start=True)\n'
    "trainer.train()\ntrainer.save_state()",
    "secret_of_another_cell",
    f'trainer_for("crashed", [Failure()], {BY_STEP}).train()',
]

if __name__ == "__main__":
    target = Path(__file__).with_name(f"transformers-{transformers.__version__.partition('.')[0]}")
    target.mkdir(exist_ok=True)
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, CELLS)))
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(notebook, allow_errors=True, record_timing=False).execute(cwd=folder)
        for state in Path(folder).glob("*/trainer_state.json"):
            shutil.copy(state, target / f"{state.parent.name}.json")
    # The tracebacks name the folders of whoever runs this.
    text = re.sub(r"/[\w./-]*/(?=transformers/|torch/|tqdm/)", "/home/user/venv/", nbformat.writes(notebook))
    (target / "train.ipynb").write_text(text + "\n", encoding="utf-8")
