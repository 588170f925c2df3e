"""The predictions that the callback saves, with the real Trainer on the CPU."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from repositories import git
from support import hub_environment, missing, tree

import reportgen

try:
    import datasets
    import jiwer
    import torch
    import transformers
    from tiny_trainers import (
        CLASSES,
        GROUP_BY_LENGTH,
        SENTENCES,
        classifier,
        saved_rows,
        texts,
        wav2vec2,
        whisper,
        whisper_tokenizer,
    )
except ImportError:
    missing("torch, transformers, accelerate, datasets and jiwer")

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::transformers", "ignore:::accelerate")

BEST = {"load_best_model_at_end": True, "metric_for_best_model": "rank", "max_steps": 8}


def column(prefix, title):
    return [row[title] for row in saved_rows(prefix)]


def accuracy(prefix):
    return np.mean([row["reference"] == row["prediction"] for row in saved_rows(prefix)])


def error_rate(prefix, measure=jiwer.wer):
    rows = [row for row in saved_rows(prefix) for _ in range(row.get("times_scored", 1))]
    return measure([row["transcript"] for row in rows], [row["prediction"] for row in rows])


def reported(score):
    """Return a score that the report computes from the predictions, and the logged key that it reproduces."""
    predictions = reportgen.diagnose("model")["predictions"]
    return pytest.approx(predictions[score]), predictions["matches"]


def ties():
    """Return the time and the step of the evaluation that each file belongs to."""
    evaluations = json.loads(Path("model/training_record.json").read_text()).get("evaluations", [])
    tied = [evaluation for evaluation in evaluations if evaluation.get("predictions")]
    files = Path("model").glob("_predictions/*.jsonl")
    assert sorted(Path("model", evaluation["predictions"]) for evaluation in tied) == sorted(files)
    return {evaluation["prefix"]: (evaluation["when"], evaluation["step"]) for evaluation in tied}


def warnings_in(caplog):
    return [record.getMessage() for record in caplog.records if record.name == "reportgen"]


def best_at(step, *callbacks, **settings):
    """Return a classifier whose best evaluation is at this step, and the classes that it predicts at each step."""
    trainer = classifier(**BEST | {"learning_rate": 0.05} | settings)
    predicted = {}

    def rank(result):
        predicted[trainer.state.global_step] = [CLASSES[number] for number in result.predictions.argmax(-1)]
        return {"rank": -abs(trainer.state.global_step - step)}

    trainer.compute_metrics = rank
    for callback in callbacks:
        trainer.add_callback(callback)
    return trainer, predicted


class Crash(transformers.TrainerCallback):
    def on_step_end(self, args, state, control, **_):
        if state.global_step == 7:
            raise MemoryError


# Decoding


def test_whispers_transcripts_have_the_logged_error_rates(caplog):
    trainer = whisper()
    trainer.train()
    validation = trainer.state.log_history[-2]
    test = trainer.predict(trainer.eval_dataset.select(range(5))).metrics
    assert (column("eval", "transcript"), column("test", "transcript")) == (SENTENCES, SENTENCES[:5])
    for prefix, logged in (("eval", validation), ("test", test)):
        assert 100 * error_rate(prefix) == pytest.approx(logged[f"{prefix}_wer"])
        assert 100 * error_rate(prefix, jiwer.cer) == pytest.approx(logged[f"{prefix}_cer"])
    assert ties() == {"eval": ("during", 4), "test": ("after", 4)}
    wer, matches = reported("wer")
    assert wer == test["test_wer"] / 100
    assert matches in ("test_wer", "test_cer")  # The CER is the proof if the random model's WER is 100%.
    assert not warnings_in(caplog)


@pytest.mark.parametrize("form", ["logits", "ids", "batches", "tuple"])
def test_ctc_keeps_a_doubled_letter_and_reads_no_letter_into_padding(form):
    trainer = wav2vec2(eval_strategy="no", max_steps=1, eval_do_concat_batches=form != "batches")
    trainer.train()
    if form == "ids":
        trainer.preprocess_logits_for_metrics = lambda logits, _: logits.argmax(-1)
    if form == "tuple":
        trainer.preprocess_logits_for_metrics = lambda logits, labels: (logits, labels)
    if form == "batches":
        trainer.compute_metrics = None
    logged = trainer.predict(trainer.eval_dataset).metrics
    assert saved_rows("test") == [{"transcript": sentence, "prediction": "hello"} for sentence in SENTENCES]
    if form != "batches":
        assert error_rate("test") == pytest.approx(logged["test_wer"])
        assert reported("wer") == (logged["test_wer"], "test_wer")


def test_ctc_transcripts_are_the_tokenizers_own():
    trainer = wav2vec2(eval_strategy="no", max_steps=1)
    trainer.train()
    trainer.model.lm_head.register_forward_hook(lambda _module, _inputs, logits: torch.randn_like(logits))
    logits = trainer.predict(trainer.eval_dataset).predictions
    frames = [clip[clip[:, 0] != -100].argmax(-1).tolist() for clip in logits]
    assert column("test", "prediction") == [trainer.data_collator.processor.tokenizer.decode(ids) for ids in frames]


def test_a_classifier_has_the_logged_accuracy_and_returns_what_it_would_without_the_callback():
    plain = classifier(transformers.TrainerCallback(), **GROUP_BY_LENGTH)
    plain.train()
    expected = plain.predict(texts(31))
    trainer = classifier(reportgen.ReportCallback(by=["speaker"]), **GROUP_BY_LENGTH)
    trainer.train()
    output = trainer.predict(texts(31))
    assert np.array_equal(output.predictions, expected.predictions)
    assert np.array_equal(output.label_ids, expected.label_ids)
    assert reported("accuracy") == (output.metrics["test_accuracy"], "test_accuracy")
    assert accuracy("test") == output.metrics["test_accuracy"]
    assert accuracy("eval") == trainer.state.log_history[-2]["eval_accuracy"]


def test_examples_without_labels_have_no_reference():
    trainer = classifier()
    trainer.train()
    trainer.predict([{"input_ids": example["input_ids"]} for example in texts(5)])
    assert [list(row) for row in saved_rows("test")] == [["prediction"]] * 5


@pytest.mark.parametrize("task", ["teacher-forced", "regression", "tokens"])
def test_a_task_that_cannot_be_scored_saves_and_says_nothing(task, caplog):
    callback = reportgen.ReportCallback(by=["absent"])
    trainer = whisper(callback, predict_with_generate=False) if task == "teacher-forced" else classifier(callback)
    trainer.compute_metrics = lambda _: {"accuracy": 0.5}
    if task == "regression":
        trainer.model.config.problem_type = "regression"
        trainer.data_collator = transformers.default_data_collator
        trainer.train_dataset = trainer.eval_dataset = [{"input_ids": [1], "labels": [0.5, 1.0, 0.0]}] * 4
    if task == "tokens":
        trainer.model = trainer.model_wrapped = transformers.BertForTokenClassification(trainer.model.config)
        trainer.train_dataset = trainer.eval_dataset = [{"input_ids": [1], "labels": [1]}] * 4
    trainer.train()
    trainer.predict(trainer.eval_dataset)
    assert not Path("model/_predictions").exists()
    assert not warnings_in(caplog)


@pytest.mark.parametrize("place", ["nowhere", "callback", "base model", "base model with another vocabulary"])
def test_a_tokenizer_that_the_trainer_lacks(place, caplog):
    tokenizer = whisper_tokenizer()
    trainer = whisper(reportgen.ReportCallback(tokenizer=tokenizer if place == "callback" else None))
    trainer.data_collator.processor = None
    if place.endswith("another vocabulary"):
        tokenizer.add_tokens(["more"])
    if place.startswith("base model"):
        tokenizer.save_pretrained("base")
        trainer.model.config.name_or_path = "base"
    trainer.train()
    if place in ("callback", "base model"):
        assert column("eval", "transcript") == SENTENCES
    else:
        [warning] = warnings_in(caplog)
        assert "tokenizer=" in warning
        assert ties() == {}


# Which evaluation is saved


def test_the_best_checkpoints_predictions_are_kept_until_a_later_evaluation_or_training():
    trainer, predicted = best_at(4, transformers.EarlyStoppingCallback(1))
    trainer.train()
    assert column("eval", "prediction") == predicted[4] != predicted[6]
    assert ties() == {"eval": ("during", 4)}

    trainer.evaluate(texts(5))
    trainer.predict(texts(7))
    assert (len(saved_rows("eval")), ties()) == (5, {"eval": ("after", 6), "test": ("after", 6)})
    trainer.compute_metrics = None
    trainer.evaluate()
    assert ties() == {"test": ("after", 6)}

    Path("model/_predictions/mine.jsonl").write_text("{}")
    classifier(eval_strategy="no").train()
    assert [path.name for path in Path("model/_predictions").glob("*.jsonl")] == ["mine.jsonl"]


def test_the_best_predictions_outlast_a_crash_and_two_resumes():
    trainer, predicted = best_at(2, Crash())
    with pytest.raises(MemoryError):
        trainer.train()
    assert (column("eval", "prediction"), ties()) == (predicted[2], {"eval": ("during", 2)})

    for max_steps in (8, 10):
        trainer, later = best_at(2, max_steps=max_steps)
        trainer.train(resume_from_checkpoint=True)
        assert column("eval", "prediction") == predicted[2] != later[max_steps]
        assert ties() == {"eval": ("during", 2)}
        trainer.evaluate()
        trainer.predict(texts(7))


def test_each_of_several_eval_sets_has_a_file():
    trainer = classifier(save_strategy="no", eval_on_start=True)
    trainer.eval_dataset = {"near": texts(5), "../far": texts(7)}
    trainer.train()
    assert (len(saved_rows("eval_near")), len(saved_rows("eval_..%2Ffar"))) == (5, 7)
    assert ties() == {"eval_near": ("during", 4), "eval_../far": ("during", 4)}


# Columns


class Examples(torch.utils.data.Dataset):
    def __len__(self):
        return len(texts())

    def __getitem__(self, index):
        return texts()[index]


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(texts())


@pytest.mark.parametrize("kind", ["list", "arrow", "torch"])
def test_columns_follow_the_order_of_group_by_length(kind, caplog):
    data = {"list": texts(), "torch": Examples(), "arrow": datasets.Dataset.from_list(texts())}[kind]
    if kind == "arrow":
        data = data.class_encode_column("speaker").shuffle(seed=1)
    trainer = classifier(reportgen.ReportCallback(by=["speaker", "absent"]), data, **GROUP_BY_LENGTH)
    trainer.train()
    speakers = column("eval", "speaker")
    in_dataset = [example["speaker"] for example in texts()]
    assert speakers != in_dataset
    assert sorted(speakers) == sorted(in_dataset)
    assert [speaker.split()[1] for speaker in speakers] == column("eval", "reference")
    [warning] = warnings_in(caplog)
    assert "absent" in warning


def test_a_stream_is_saved_without_columns(caplog):
    trainer = classifier(reportgen.ReportCallback(by=["speaker"]), Stream())
    trainer.train()
    assert [list(row) for row in saved_rows("eval")] == [["reference", "prediction"]] * len(texts())
    assert len(warnings_in(caplog)) == 1


TWO_PROCESSES = """
import json
from pathlib import Path
from tiny_trainers import GROUP_BY_LENGTH, reportgen, torch, transformers, whisper

tokenizer = transformers.WhisperTokenizer.from_pretrained("base")
trainer = whisper(reportgen.ReportCallback(by=["speaker"]), tokenizer, ddp_backend="gloo")
trainer.train()
metrics = trainer.predict(trainer.eval_dataset.select(range(8, 1, -1))).metrics

vars(trainer.args).update(GROUP_BY_LENGTH)
torch.manual_seed(0)
trainer.predict(trainer.eval_dataset, metric_key_prefix="grouped")
rank = trainer.args.process_index
trainer._get_eval_sampler = lambda data: list(range(len(data)))[:: 1 if rank else -1]
trainer.predict(trainer.eval_dataset, metric_key_prefix="at_odds")
if rank == 0:
    Path("logged.json").write_text(json.dumps(metrics))
"""


def test_two_processes_save_each_example_once():
    whisper_tokenizer().save_pretrained("base")
    Path("train.py").write_text(TWO_PROCESSES)
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--local-addr=127.0.0.1"]
    meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    done = subprocess.run(
        [*launcher, *meeting, "train.py"], env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stderr

    assert column("eval", "transcript") == column("eval", "speaker") == SENTENCES
    assert column("test", "transcript") == column("test", "speaker") == SENTENCES[:1:-1]
    assert [row.get("times_scored") for row in saved_rows("eval")] == [2] * 3 + [None] * 6
    assert [row.get("times_scored") for row in saved_rows("test")] == [2] + [None] * 6
    analysis = reportgen.diagnose("model")["predictions"]
    assert (analysis["split"], analysis["examples"], analysis["check"]) == ("test", 7, "reproduced")
    assert analysis["wer"] == pytest.approx(jiwer.wer(column("test", "transcript"), column("test", "prediction")))
    logged = json.loads(Path("logged.json").read_text())
    assert 100 * error_rate("test") == pytest.approx(logged["test_wer"])
    assert 100 * error_rate("test", jiwer.cer) == pytest.approx(logged["test_cer"])
    assert column("grouped", "transcript") == column("grouped", "speaker") != SENTENCES
    assert "speaker" not in saved_rows("at_odds")[0]


# The user's data

PUSHING = """
from tiny_trainers import wav2vec2

trainer = wav2vec2(push_to_hub=True, hub_model_id="owner/model", hub_strategy="all_checkpoints")
trainer.train()
trainer.predict(trainer.eval_dataset)
trainer.push_to_hub()
"""


def test_transcripts_reach_neither_the_hub_nor_git_nor_any_other_file(hub):
    environment = hub_environment(hub.url) | {"PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", PUSHING], env=environment, check=True, capture_output=True)
    assert "model.safetensors" in hub.model.files
    assert not [name for name in hub.model.files if "_predictions" in name]
    with_transcripts = {name for name, contents in tree("model").items() if b"sell a shell" in contents}
    assert with_transcripts == {"_predictions/eval.jsonl", "_predictions/test.jsonl"}

    git("init", "--quiet")
    git("add", "model")
    staged = subprocess.run(["git", "ls-files"], check=True, capture_output=True, text=True).stdout
    assert "model/training_record.json" in staged
    assert "_predictions" not in staged


def test_a_file_of_the_users_is_not_replaced(caplog):
    Path("model/_predictions").mkdir(parents=True)
    Path("model/_predictions/eval.jsonl").write_text("mine")
    classifier().train()
    assert Path("model/_predictions/eval.jsonl").read_text() == "mine"
    assert "eval.jsonl" in warnings_in(caplog)[0]
    assert Path("model/report/report.json").exists()


def test_saving_can_be_turned_off():
    trainer = classifier(reportgen.ReportCallback(save_predictions=False))
    trainer.train()
    trainer.predict(texts())
    assert not Path("model/_predictions").exists()
