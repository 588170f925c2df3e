"""With the real Trainer and a tiny random model, on the CPU."""

import json
import random
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from support import missing, tree

import reportgen

try:
    import torch
    import transformers
except ImportError:
    missing("torch, transformers and accelerate")

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::transformers", "ignore:::accelerate")


def make_trainer(*callbacks, **settings):
    transformers.set_seed(0)
    config = transformers.BertConfig(
        vocab_size=20, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    data = [{"input_ids": ids, "labels": int(ids[0] > 9)} for ids in torch.randint(1, 20, (64, 6))]
    usual = {
        "max_steps": 30,
        "logging_steps": 5,
        "eval_strategy": "steps",
        "eval_steps": 10,
        "save_steps": 10,
        "learning_rate": 5e-3,
        "per_device_train_batch_size": 4,
        "gradient_accumulation_steps": 2,
        "use_cpu": True,
        "report_to": [],
        "disable_tqdm": True,
    }
    arguments = transformers.TrainingArguments(str(Path("model").resolve()), **usual | settings)
    model = transformers.BertForSequenceClassification(config)
    return transformers.Trainer(model, arguments, train_dataset=data, eval_dataset=data[:16], callbacks=list(callbacks))


def written():
    return json.loads(Path("model/report/report.json").read_text())


def test_the_report_has_the_trainers_numbers_and_a_later_card_sees_the_whole_run(tmp_path):
    trainer = make_trainer(reportgen.ReportCallback(), load_best_model_at_end=True, hub_token="hf_SECRET")
    outcome = trainer.train()
    report, state = written(), trainer.state
    for key in ("loss", "eval_loss", "grad_norm"):
        logged = [(row[key], row["step"]) for row in state.log_history if key in row]
        assert report["series"][key]["points"] == len(logged)
        assert report["series"][key]["min"] == {"value": min(logged)[0], "step": min(logged)[1]}
    assert (report["name"], report["status"], report["effective_batch_size"]) == ("model", "finished", 8)
    assert (report["selection"]["value"], report["selection"]["step"]) == (state.best_metric, state.best_global_step)
    assert report["final"][0]["values"]["train_loss"] == outcome.training_loss
    assert report["model"]["architecture"] == "BertForSequenceClassification" and "fp16_scale" not in report["series"]

    assert f"selected as best (step {state.best_global_step})" in reportgen.card("model").text
    assert [written()[key] for key in ("series", "final", "hyperparameters")] == [
        report[key] for key in ("series", "final", "hyperparameters")
    ]
    published = b"".join([*tree("model/report").values(), Path("model/trainer_state.json").read_bytes()])
    assert b"SECRET" not in published and str(tmp_path).encode() not in published


def test_the_scale_of_a_grad_scaler_is_recorded():
    trainer = make_trainer(reportgen.ReportCallback(), save_strategy="no")
    scaler = trainer.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=256, growth_interval=10)
    trainer.train()
    scale = written()["series"]["fp16_scale"]
    assert (scale["points"], scale["min"]["value"], scale["last"]["value"]) == (6, 256, scaler.get_scale())
    assert scaler.get_scale() == 2048 and Path("model/report/figures/fp16-scale.png").exists()


def test_a_report_at_each_save():
    seen = []

    class Watcher(transformers.TrainerCallback):
        def on_save(self, *_, **__):
            seen.append((written()["global_step"], written()["status"]))

    make_trainer(reportgen.ReportCallback(every_save=True), Watcher(), max_steps=20).train()
    assert seen == [(10, "incomplete"), (20, "finished")]


def test_a_failure_is_a_warning_and_training_goes_on(caplog):
    trainer = make_trainer(reportgen.ReportCallback(config="gone.yaml", every_save=True))
    assert trainer.train().global_step == 30
    assert "reportgen could not write the report: gone.yaml" in caplog.text


def test_other_ranks_write_nothing_and_global_state_is_left_alone():
    trainer = make_trainer(save_strategy="no")
    trainer.train()

    def snapshot():
        legacy = np.random.get_state()  # noqa: NPY002
        return (
            random.getstate(),
            legacy[1].tolist(),
            legacy[2],
            torch.get_rng_state().tolist(),
            repr(matplotlib.rcParams),
        )

    with matplotlib.rc_context({"font.size": 31, "backend": "svg"}):
        before = snapshot()
        for is_main in (False, True):
            trainer.state.is_world_process_zero = is_main
            reportgen.ReportCallback().on_train_end(trainer.args, trainer.state, trainer.control, model=trainer.model)
            assert bool(tree("model")) == is_main
        assert snapshot() == before
