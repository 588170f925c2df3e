"""With the real Trainer and a tiny random model, on the CPU."""

import json
import os
import random
import subprocess
import sys
import time
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from repositories import commit, git
from support import history, hub_environment, missing, tree, write_state

import reportgen

try:
    import optuna
    import torch
    import transformers
except ImportError:
    missing("torch, transformers, accelerate and optuna")

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::transformers", "ignore:::accelerate")


def make_trainer(*callbacks, search=False, **settings):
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
    config.transformers_version = "4.0.0"
    model = {"model": transformers.BertForSequenceClassification(config)}
    if search:
        model = {"model_init": lambda: transformers.BertForSequenceClassification(config)}
    return transformers.Trainer(
        **model, args=arguments, train_dataset=data, eval_dataset=data[:16], callbacks=list(callbacks)
    )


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
    assert report["model"]["architecture"] == "BertForSequenceClassification"
    assert "fp16_scale" not in report["series"]
    assert report["model"]["transformers_version"] == transformers.__version__

    assert f"checkpoint-{state.best_global_step}" in reportgen.card("model").text
    assert [written()[key] for key in ("series", "final", "hyperparameters")] == [
        report[key] for key in ("series", "final", "hyperparameters")
    ]
    published = b"".join([*tree("model/report").values(), Path("model/trainer_state.json").read_bytes()])
    assert b"SECRET" not in published
    assert str(tmp_path).encode() not in published


def test_the_scale_of_a_grad_scaler_is_recorded():
    trainer = make_trainer(reportgen.ReportCallback(), save_strategy="no")
    scaler = trainer.accelerator.scaler = torch.amp.GradScaler("cpu", init_scale=256, growth_interval=10)
    trainer.train()
    scale = written()["series"]["fp16_scale"]
    assert (scale["points"], scale["min"]["value"], scale["last"]["value"]) == (6, 256, scaler.get_scale())
    assert scaler.get_scale() == 2048
    assert Path("model/report/figures/fp16-scale.png").exists()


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
    def snapshot():
        legacy = np.random.get_state()  # noqa: NPY002
        return (
            random.getstate(),
            legacy[1].tolist(),
            legacy[2],
            torch.get_rng_state().tolist(),
            repr(matplotlib.rcParams),
        )

    def train_and_predict(*callbacks, is_main=True):
        trainer = make_trainer(*callbacks, save_strategy="no")
        trainer.is_world_process_zero = lambda: is_main
        trainer.train()
        loss = trainer.predict(trainer.train_dataset).metrics["test_loss"]
        return loss, snapshot()

    with matplotlib.rc_context({"font.size": 31, "backend": "svg"}):
        without_callback = train_and_predict()
        for is_main in (False, True):
            assert train_and_predict(reportgen.ReportCallback(), is_main=is_main) == without_callback
            assert bool(tree("model")) == is_main


@pytest.mark.parametrize(("saves", "folder"), [("steps", "run"), ("no", "trial")])
def test_each_trial_of_a_search_has_its_own_report(caplog, saves, folder):
    trainer = make_trainer(reportgen.ReportCallback(every_save=True), search=True, max_steps=10, save_strategy=saves)
    rates = {"learning_rate": [1e-3, 1e-2]}
    trainer.hyperparameter_search(
        lambda trial: {name: trial.suggest_categorical(name, values) for name, values in rates.items()},
        n_trials=2,
        backend="optuna",
        sampler=optuna.samplers.GridSampler(rates),
    )
    reports = [json.loads(Path(f"model/{folder}-{number}/report/report.json").read_text()) for number in (0, 1)]
    assert sorted(report["hyperparameters"]["learning_rate"] for report in reports) == rates["learning_rate"]
    assert "reportgen could not" not in caplog.text


PUSHING = """
from test_callback import make_trainer, reportgen
pushing = {"push_to_hub": True, "hub_model_id": "owner/model", "hub_always_push": True}
trainer = make_trainer(reportgen.ReportCallback(every_save=True), **pushing)
trainer.train()
assert [job.exception() for job in trainer.push_in_progress.jobs] == [None] * len(trainer.push_in_progress.jobs)
"""


def test_nothing_changes_under_the_trainers_background_push(hub):
    def pushed_files():
        return {name: data for name, data in tree("model").items() if name.startswith(("report/", "trainer_state"))}

    def dawdle(_):
        time.sleep(2)
        seen.append(pushed_files())

    reportgen.build(write_state(history(fp16_scale=[4, 2]), "model/trainer_state.json"), "model", name="report")
    earlier, seen = pushed_files(), []
    hub.mishaps["/preupload/"] = [dawdle] * 3
    environment = hub_environment(hub.url) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", PUSHING], env=environment, check=True, capture_output=True)
    assert seen == [earlier] * 3
    assert "model.safetensors" in hub.model.files
    assert written()["global_step"] == 30
    assert not Path("model/_report").exists()


WHOLE_SCRIPT = """
import json
from pathlib import Path
from test_callback import make_trainer, reportgen

trainer = make_trainer(reportgen.ReportCallback(), hub_model_id="owner/model")
trainer.compute_metrics = lambda result: {"accuracy": (result.predictions.argmax(-1) == result.label_ids).mean()}
trainer.train()
output = trainer.predict(trainer.train_dataset)
trainer.save_metrics("test", output.metrics)
trainer.push_to_hub()
saved = {"references": output.label_ids.tolist(), "predictions": output.predictions.argmax(-1).tolist()}
Path("model/predictions.json").write_text(json.dumps(saved))
"""


def test_a_push_and_the_end_of_the_script_each_get_a_current_report(hub, tmp_path):
    Path("train.py").write_text(WHOLE_SCRIPT)
    git("init", "--quiet")
    commit()
    Path("train.py").write_text(f"{WHOLE_SCRIPT}# An edit.")
    environment = hub_environment(hub.url) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "train.py"], env=environment, check=True, capture_output=True)
    pushed = json.loads(hub.model.files["report/report.json"])
    assert pushed["result"]["test"]
    assert pushed["saved_weights"]["step"] == 30
    assert pushed["predictions"]["file"] == "_predictions/test.jsonl"
    assert not [name for name in hub.model.files if name.startswith("_")]

    reportgen.build("model", "built")
    own, built = (tree(folder) | {".reportgen.json": None} for folder in ("model/report", "built/model"))
    assert own == built
    assert written()["predictions"]["matches"] == "test_accuracy"
    origin = written()["provenance"]
    assert (len(origin["commit"]), origin["dirty"], origin["train_examples"], origin["eval_examples"]) == (
        12,
        True,
        64,
        16,
    )
    assert origin["trainable_parameters"] == pushed["saved_weights"]["parameters"]
    assert origin["versions"]["transformers"] == transformers.__version__
    assert str(tmp_path) not in Path("model/training_record.json").read_text()


def test_the_record_of_an_earlier_training_is_left_out_and_a_diff_shows_what_changed(cli):
    for folder, examples in (("old", 32), ("new", 64)):
        trainer = make_trainer(reportgen.ReportCallback(), save_strategy="no")
        trainer.train_dataset = trainer.train_dataset[:examples]
        trainer.train()
        Path("model").rename(folder)
    assert "| train_examples | 32 | 64 |" in cli("diff", "old", "new").out
    Path("old/training_record.json").replace("new/training_record.json")
    assert reportgen.diagnose("new")["provenance"] is None


DYING = """
import sys
from test_callback import make_trainer, reportgen, transformers

class Die(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 27:
            raise MemoryError

settings = {"report_to": "tensorboard", "save_strategy": "no", "log_level": "info"}
settings["disable_tqdm"] = sys.argv[1] == "off"
trainer = make_trainer(reportgen.ReportCallback(), Die(), max_steps=40, **settings)
try:
    trainer.train()
finally:
    trainer.state.save_to_json("truth.json")
"""


@pytest.mark.parametrize(
    ("bars", "flags"), [("on", []), ("on", ["-u"]), ("off", [])], ids=["buffered", "unbuffered", "no bars"]
)
def test_a_run_that_raises_leaves_a_report_and_logs_that_read_rightly(bars, flags):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONUNBUFFERED": ""}
    with Path("train.log").open("wb") as log:
        subprocess.run([sys.executable, *flags, "-c", DYING, bars], env=environment, stdout=log, stderr=log)
    assert (written()["status"], written()["global_step"]) == ("crashed", 27)
    assert "host ran out" in written()["verdict"]
    truth = reportgen.load("truth.json").series
    for source, rounding in (("model", 1e-6), ("train.log", 1e-3)):
        series = reportgen.load(source).series
        for key in ("loss", "eval_loss", "learning_rate"):
            assert series[key].steps.tolist() == truth[key].steps.tolist()
            assert series[key].values == pytest.approx(truth[key].values, rel=rounding)
    assert reportgen.load("train.log").status == "crashed"


def test_the_manuals_lines_save_predictions_that_reproduce_the_test_score():
    trainer = make_trainer()
    trainer.compute_metrics = lambda result: {"accuracy": (result.predictions.argmax(-1) == result.label_ids).mean()}
    trainer.train()
    trainer.save_state()
    manual = (Path(__file__).parents[2] / "docs/predictions.md").read_text(encoding="utf-8")
    exec(manual.partition("```python")[2].partition("```")[0], {"trainer": trainer, "test_set": trainer.train_dataset})
    report = reportgen.diagnose(trainer.args.output_dir)
    assert report["predictions"]["matches"] == "test_accuracy"
    assert "test_accuracy" in report["result"]["test"]


def test_a_second_training_in_the_folder_does_not_get_the_test_score_of_the_first():
    first = make_trainer(max_steps=40)
    first.save_metrics("train", first.train().metrics)
    first.save_metrics("test", first.predict(first.train_dataset[16:]).metrics)
    first.save_state()
    assert reportgen.diagnose("model")["result"]["test"]
    second = make_trainer(max_steps=20, learning_rate=1e-3)
    second.train()
    for source in ("checkpoint-20/trainer_state.json", "trainer_state.json"):
        report = reportgen.diagnose("model")
        assert (report["sources"], report["global_step"], report["result"]["test"]) == ([source], 20, {})
        assert "test_results.json was not used" in " ".join(report["notices"])
        assert "model-index" not in reportgen.card("model", task="t", dataset="d", split="test", dry_run=True).text
        second.save_state()
