"""The analysis of the callback's predictions, from the real Trainer to the report."""

import json
import shutil
from pathlib import Path

import pytest
from support import missing

import reportgen
from reportgen.analysis.predictions.normalisers import whisper_basic

try:
    from tiny_trainers import classifier, texts, wav2vec2, whisper
    from transformers.models.whisper.english_normalizer import BasicTextNormalizer
except ImportError:
    missing("torch, transformers, accelerate, datasets and jiwer")

pytestmark = pytest.mark.filterwarnings("ignore:::torch", "ignore:::transformers", "ignore:::accelerate")


def own_report():
    return json.loads(Path("model/report/report.json").read_text())


@pytest.mark.parametrize(("make", "score"), [(classifier, "accuracy"), (whisper, "wer"), (wav2vec2, "wer")])
def test_the_validation_set_reproduces_its_logged_score(make, score):
    trainer = make(load_best_model_at_end=True)
    trainer.train()
    trainer.save_model()
    found = own_report()["predictions"]
    assert (found["split"], found["matches"]) == ("validation", f"eval_{score}")
    assert reportgen.diagnose("model")["predictions"] == found


def test_a_test_set_is_analysed_by_its_columns_also_in_a_clone(cli):
    trainer = classifier(reportgen.ReportCallback(by=["speaker"]))
    trainer.train()
    trainer.save_model()
    metrics = trainer.predict(texts(15)).metrics
    found = reportgen.diagnose("model")["predictions"]
    assert (found["split"], found["accuracy"], len(found["groups"])) == ("test", metrics["test_accuracy"], 15)

    build = ["build", "model", "-o", "out", "--format", "json"]
    assert cli(*build).code == 0
    shutil.rmtree("model/_predictions")
    assert cli(*build, "--check").code == 0
    assert cli(*build, "--force").code == 0
    assert json.loads(Path("out/model/report.json").read_text())["predictions"] == found


def test_predictions_of_weights_that_were_not_saved_are_left_out():
    trainer = classifier()
    trainer.train()
    trainer.save_model()
    trainer.model.classifier.weight.data += 0.5
    trainer.predict(texts(15))
    assert reportgen.diagnose("model")["predictions"]["split"] == "validation"


@pytest.mark.parametrize(
    "text", ["Don't [noise] stop (now)!", " <unk> İß ﬁ ½ €5\t", "नमस्ते दुनिया", "你好。", "a ( b [ c"]
)
def test_whispers_normaliser_is_reproduced(text):
    assert whisper_basic(text) == BasicTextNormalizer()(text)
