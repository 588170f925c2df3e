"""What the callback records of each evaluate() and predict(), with the real Trainer and a tiny random model."""

import gc
import json
import math
import os
import pickle
import shutil
import socket
import subprocess
import sys
import threading
import weakref
from pathlib import Path

import pytest
from repositories import commit, git
from support import missing, tree

import reportgen

try:
    import datasets
    import huggingface_hub
    import torch
    import transformers

    from reportgen.callback import reports
    from reportgen.callback.dataset_name import hub_name_of_dataset
    from reportgen.callback.fingerprints import stamp_of_weights
except ImportError:
    missing("torch, transformers, accelerate and datasets")

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::transformers", "ignore:::accelerate")

SETTINGS = {"formats": ["json"]}


def examples(count, seed):
    rows = torch.randint(1, 20, (count, 6), generator=torch.Generator().manual_seed(seed)).tolist()
    return [{"input_ids": ids, "labels": int(ids[0] > 9), "speaker": f"s{ids[1] % 2}"} for ids in rows]


TRAIN, VALIDATION, TEST = examples(64, 0), examples(17, 1), examples(23, 2)


def accuracy(result):
    return {"accuracy": (result.predictions.argmax(-1) == result.label_ids).mean()}


def make_trainer(kind=transformers.Trainer, model=None, validation=VALIDATION, seed=0, callback=None, **settings):
    transformers.set_seed(seed)
    config = transformers.BertConfig(
        vocab_size=20, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16
    )
    usual = {"max_steps": 20, "logging_steps": 5, "eval_strategy": "steps", "eval_steps": 10, "save_steps": 10}
    quiet = {"learning_rate": 5e-3, "use_cpu": True, "report_to": [], "disable_tqdm": True}
    trainer = kind(
        model=model or transformers.BertForSequenceClassification(config),
        args=transformers.TrainingArguments("model", **usual | quiet | settings),
        train_dataset=TRAIN,
        eval_dataset=validation,
        compute_metrics=accuracy,
    )
    trainer.add_callback(callback or reportgen.ReportCallback(config=SETTINGS))
    return trainer


@pytest.fixture(autouse=True)
def _no_renewal_at_exit():
    yield
    for folder in list(reports._renewal_hooks):
        reports.stop_renewing(folder)


def record(folder="model"):
    def refuse(constant):
        raise AssertionError(f"{constant} is not valid JSON")

    return json.loads(Path(folder, "training_record.json").read_text(), parse_constant=refuse)


def timeline(folder="model"):
    return [(entry["prefix"], entry["when"], entry["step"]) for entry in record(folder)["evaluations"]]


def written():
    return json.loads(Path("model/report/report.json").read_text())


def test_a_classifiers_evaluations_are_recorded_and_their_scores_survive_a_copy_and_a_clone():
    trainer = make_trainer()
    start = stamp_of_weights(trainer.model)
    returned = [trainer.predict(TEST).metrics, trainer.evaluate()]
    trainer.train()
    returned += [row for row in trainer.state.log_history if "eval_loss" in row]
    returned += [trainer.predict(TEST).metrics]
    trainer.save_model()

    assert timeline() == [
        ("test", "before", 0),
        ("eval", "before", 0),
        ("eval", "during", 10),
        ("eval", "during", 20),
        ("test", "after", 20),
    ]
    entries = record()["evaluations"]
    for entry, metrics in zip(entries, returned, strict=True):
        assert entry["metrics"] == {key: value for key, value in metrics.items() if key not in ("epoch", "step")}
    assert [entry["examples"] for entry in entries] == [23, 17, 17, 17, 23]
    assert (record()["eval_examples"], record()["starting_weights"], entries[0]["weights"]) == (17, start, start)
    assert entries[3]["weights"] == entries[4]["weights"] != entries[2]["weights"]
    assert entries[0]["data"] == entries[4]["data"] != entries[1]["data"]

    shutil.copytree("model", "repository/model", copy_function=shutil.copy)
    os.chdir("repository")
    git("init", "--quiet")
    commit()
    git("clone", "--quiet", ".", "../clone")
    os.chdir("..")
    for folder in ("model", "repository/model", "clone/model"):
        result = reportgen.diagnose(folder)["result"]
        assert (result["basis"], result["test"]["test_accuracy"]) == ("recorded", returned[-1]["test_accuracy"])


def test_a_score_of_other_weights_than_the_saved_ones_is_left_out():
    trainer = make_trainer(load_best_model_at_end=True)
    trainer.train()
    trainer.save_model()
    with torch.no_grad():
        for tensor in trainer.model.parameters():
            tensor.mul_(0.5)
    trainer.predict(TEST)
    assert timeline()[-1] == ("test", "after", 20)
    assert reportgen.diagnose("model")["result"]["test"] == {}


def test_each_set_of_a_dict_is_recorded_without_its_path():
    sets = {"/home/ann/dev": VALIDATION, "/home/bob/dev": TEST}
    trainer = make_trainer(validation=sets, max_steps=10, metric_for_best_model="eval_/home/bob/dev_accuracy")
    trainer.train()
    trainer.evaluate({"a": TEST, "b": VALIDATION}, metric_key_prefix="test")
    entries = record()["evaluations"]
    sizes = [(entry["prefix"], entry["examples"]) for entry in entries]
    assert sizes == [("eval_1-dev", 17), ("eval_2-dev", 23), ("test_a", 23), ("test_b", 17)]
    assert entries[1]["metrics"]["eval_2-dev_loss"] == written()["series"]["eval_2-dev_loss"]["last"]["value"]
    assert record()["setup"]["selection_metric"] == "eval_2-dev_accuracy"
    assert "home" not in json.dumps(record())


def test_subclasses_have_the_metrics_that_they_return():
    callback = reportgen.ReportCallback(config=SETTINGS)

    class Answering(transformers.Trainer):
        """Like the one for question answering, its predict() scores after the loop and fires no event."""

        def predict(self, predict_dataset, predict_examples, metric_key_prefix="test"):
            loader = self.get_test_dataloader(predict_dataset)
            output = self.evaluation_loop(loader, "Prediction", metric_key_prefix=metric_key_prefix)
            metrics = {"test_exact": math.nan, "test_worst": -math.inf, "test_table": [1, 2]}
            return transformers.trainer_utils.PredictionOutput(output.predictions, output.label_ids, metrics)

        def evaluate(self, *positional, **named):
            return super().evaluate(*positional, **named) | {"eval_perplexity": 3}

    trainer = make_trainer(Answering, callback=callback, max_steps=10)
    trainer.evaluate()
    trainer.train()
    trainer.predict(TEST, None)
    assert timeline() == [("eval", "before", 0), ("eval", "during", 10), ("test", "after", 10)]
    before, during, test = reportgen.load("model").setup.provenance.evaluations
    assert before.metrics["eval_perplexity"] == during.metrics["eval_perplexity"] == 3
    assert math.isnan(test.metrics["test_exact"])
    assert (test.metrics["test_worst"], test.examples, "test_table" in test.metrics) == (-math.inf, 23, False)


def test_another_callback_may_evaluate_from_within_an_evaluation():
    class AlsoOnTrainingSet(transformers.TrainerCallback):
        def on_evaluate(self, args, state, control, metrics, **_):
            if "eval_loss" in metrics:
                trainer.evaluate(TRAIN, metric_key_prefix="train")

    trainer = make_trainer(max_steps=10)
    trainer.add_callback(AlsoOnTrainingSet())
    trainer.add_callback(reportgen.ReportCallback(config=SETTINGS))  # A cell that has run twice.
    trainer.train()
    assert [(entry["prefix"], entry["examples"]) for entry in record()["evaluations"]] == [("train", 64), ("eval", 17)]


class Interrupt(transformers.TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step == 17:
            raise KeyboardInterrupt


@pytest.mark.parametrize("moved", [False, True])
def test_a_crash_keeps_the_evaluations_and_a_resume_those_up_to_its_checkpoint(moved):
    callback = reportgen.ReportCallback(config=SETTINGS)
    first = make_trainer(eval_steps=5, callback=callback)
    first.add_callback(Interrupt())
    first.evaluate()
    with pytest.raises(KeyboardInterrupt):
        first.train()
    callback._crash_hook.cancel()
    first.predict(TEST)
    assert [step for _, _, step in timeline()] == [0, 5, 10, 15, 17]
    assert timeline()[-1] == ("test", "after", 17)
    earlier = record()

    if moved:
        Path("model").rename("first")
    second = make_trainer(eval_steps=5, seed=1)
    second.evaluate()
    second.train(resume_from_checkpoint="first/checkpoint-10" if moved else True)
    assert timeline() == [("eval", "before", 0), *[("eval", "during", step) for step in (5, 10, 15, 20)]]
    assert record()["starting_weights"] == earlier["starting_weights"]
    assert record()["evaluations"][:2] == earlier["evaluations"][:2]


@pytest.mark.parametrize("same_trainer", [True, False])
def test_a_second_training_drops_the_evaluations_of_the_first(same_trainer):
    trainer = make_trainer()
    trainer.train()
    trainer.predict(TEST)
    earlier_start = record()["starting_weights"]
    expected = [("eval", "during", 10), ("eval", "during", 20)]
    if not same_trainer:
        trainer = make_trainer(seed=1)
        trainer.evaluate()
        expected.insert(0, ("eval", "before", 0))
    trainer.train()
    assert timeline() == expected
    assert record()["starting_weights"] != earlier_start
    assert written()["result"]["test"] == {}


def test_a_card_at_each_checkpoint_of_a_second_training_renews_nothing(monkeypatch):
    class LikeTrl(transformers.Trainer):
        def create_model_card(self):
            Path("model/README.md").write_text("A card.")

        def _save_checkpoint(self, *arguments):
            self.create_model_card()
            super()._save_checkpoint(*arguments)

    renewals = []
    monkeypatch.setattr(reports.RunReport, "renew", lambda *_, **__: renewals.append(trainer.is_in_train))
    trainer = make_trainer(LikeTrl)
    trainer.train()
    trainer.train()
    trainer.create_model_card()
    assert renewals == [False]


def test_a_later_trainer_that_only_predicts_adds_to_the_record_and_the_report():
    first = make_trainer()
    first.train()
    first.save_model()
    earlier = record()

    later = make_trainer(model=transformers.BertForSequenceClassification.from_pretrained("model"), max_steps=3)
    score = later.predict(TEST).metrics["test_accuracy"]
    assert timeline()[-1] == ("test", "after", 20)
    assert record() | {"evaluations": record()["evaluations"][:-1]} == earlier
    first.evaluate()
    assert timeline()[-2:] == [("test", "after", 20), ("eval", "after", 20)]

    later.create_model_card()
    assert (written()["result"]["basis"], written()["result"]["test"]["test_accuracy"]) == ("recorded", score)

    predictions = tree("model/_predictions")
    make_trainer(seed=1).predict(TEST[:5])  # A baseline in the same folder.
    assert tree("model/_predictions") == predictions


def test_a_record_of_release_1_3_is_added_to():
    shutil.copytree(Path(__file__).parents[1] / "data/stored-1.3.0/model", "model")
    old_fields = {"commit": "0f3a9c1", "versions": {"python": "3.11.2"}, "first_loss": None, "setup": {}}
    Path("model/training_record.json").write_text(json.dumps(old_fields))
    assert reportgen.diagnose("model")["provenance"]["commit"] == "0f3a9c1"
    earlier = record()
    make_trainer().predict(TEST)
    assert [when for _, when, _ in timeline()] == ["after"]
    assert [record()[key] for key in ("first_loss", "versions")] == [earlier["first_loss"], earlier["versions"]]


def test_the_record_waits_while_a_push_is_under_way():
    trainer = make_trainer(max_steps=10)
    trainer.train()
    trainer.create_model_card()
    upload = threading.Event()
    huggingface_hub.run_as_future(upload.wait, 60)
    uploaded = {name: data for name, data in tree("model").items() if not name.startswith("_")}
    trainer.predict(TEST)
    trainer.evaluate()
    during_push = {name: data for name, data in tree("model").items() if not name.startswith("_")}
    upload.set()
    assert during_push == uploaded

    trainer.create_model_card()
    assert timeline() == [("eval", "during", 10), ("test", "after", 10), ("eval", "after", 10)]
    assert not Path("model/_record").exists()


def test_the_report_is_the_one_that_build_writes_also_with_by():
    trainer = make_trainer(callback=reportgen.ReportCallback(config=SETTINGS, by=["speaker"]))
    trainer.train()
    reportgen.build("model", "built", config=SETTINGS)
    assert written() == json.loads(Path("built/model/report.json").read_text())
    assert {group["by"] for group in written()["predictions"]["groups"]} == {"speaker"}


def test_the_trainer_can_be_pickled_and_is_freed_without_the_garbage_collector():
    trainer = make_trainer(max_steps=10)
    trainer.evaluate()
    pickle.loads(pickle.dumps(trainer)).predict(TEST)
    assert timeline() == [("eval", "before", 0), ("test", "before", 0)]

    callback = reportgen.ReportCallback(config=SETTINGS, by="speaker")
    make_trainer(max_steps=10).train()  # What is imported on first use may keep frames.
    gc.disable()
    try:
        trainer = make_trainer(max_steps=10, callback=callback)
        trainer.train()
        trainer.predict(TEST)
        model = weakref.ref(trainer.model)
        del trainer
        assert model() is None
    finally:
        gc.enable()
    pickle.dumps(callback)


def test_a_record_that_cannot_be_written_stops_nothing(caplog):
    Path("model/training_record.json").mkdir(parents=True)
    trainer = make_trainer(max_steps=10)
    assert "eval_accuracy" in trainer.evaluate()
    assert trainer.train().global_step == 10
    assert "training_record.json: cannot be written" in caplog.text
    assert written()["global_step"] == 10


TWO_PROCESSES = f"""
import json
from {Path(__file__).stem} import TEST, make_trainer, Path

trainer = make_trainer(ddp_backend="gloo", max_steps=10)
trainer.evaluate()
trainer.train()
trainer.save_model()
metrics = trainer.predict(TEST).metrics
Path(f"rank-{{trainer.args.process_index}}.json").write_text(json.dumps(metrics))
"""


def test_two_processes_record_once_with_the_real_sizes():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    environment = os.environ | group | {"PYTHONPATH": os.pathsep.join(sys.path), "LOCAL_WORLD_SIZE": "2"}
    ranks = [
        subprocess.Popen([sys.executable, "-c", TWO_PROCESSES], env=environment | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in "01"
    ]
    try:
        assert [rank.wait(timeout=300) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()

    assert timeline() == [("eval", "before", 0), ("eval", "during", 10), ("test", "after", 10)]
    assert [entry["examples"] for entry in record()["evaluations"]] == [17, 17, 23]
    score = json.loads(Path("rank-1.json").read_text())["test_accuracy"]
    assert (written()["result"]["basis"], written()["result"]["test"]["test_accuracy"]) == ("recorded", score)


def test_only_a_dataset_from_the_hub_has_a_name(monkeypatch):
    Path("ann___private").mkdir()
    Path("ann___private/train.jsonl").write_text('{"text": "a"}\n')
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", "hub")
    local = datasets.load_dataset("./ann___private", split="train", cache_dir="cache")
    assert hub_name_of_dataset(local) is None
    assert hub_name_of_dataset(TRAIN) is None

    revision = "e6" * 20
    cached = Path(f"cache/acme___ward_commands/default/0.0.0/{revision}/ward_commands-train.arrow")
    cached.parent.mkdir(parents=True)
    shutil.copy(local.cache_files[0]["filename"], cached)
    from_hub = datasets.Dataset.from_file(str(cached)).map(lambda row: {"length": 1})
    assert hub_name_of_dataset(from_hub) is None
    Path(f"hub/datasets--acme--WardCommands/snapshots/{revision}").mkdir(parents=True)
    assert hub_name_of_dataset(from_hub) == "acme/WardCommands"
