"""What a result comes with: the score before training, the size of the set, an interval, and the test score."""

import json
import re
from pathlib import Path

import pytest
from support import EXAMPLES, diagnosed, history, markdown_of, write_state

import reportgen


def timed(examples, runtime=2.0, **scores):
    return history(eval_runtime=[runtime], eval_samples_per_second=[round(examples / runtime, 3)], **scores)


def test_every_format_has_what_the_folder_shows(cli):
    source = EXAMPLES / "spoken-digits"
    (report,) = reportgen.build(source, formats="html,md,json,paper").reports
    result = json.loads((report.folder / "report.json").read_bytes())["result"]
    assert (result["before"]["eval_wer"], result["examples"], result["interval"]) == (1.625, 48, None)
    assert result["test"]["test_wer"] == 0.5275
    texts = [
        (report.folder / name).read_text(encoding="utf-8") for name in ("report.html", "report.md", "paper/results.tex")
    ]
    texts += [cli("diagnose", str(source)).out, reportgen.card(source, readme="README.md", dry_run=True).text]
    for text in texts:
        assert all(words in text.replace("\\%", "%") for words in ("162.50%", "48", "52.75%"))
    assert all("46.25%" in text for text in texts[:-1])  # The card gives no interval.


@pytest.mark.parametrize(
    ("scores", "interval"),
    [
        ({"eval_accuracy": [0.8]}, [0.7112, 0.8666]),
        ({"eval_accuracy": [80]}, [71.12, 86.66]),
        ({"eval_accuracy": [1]}, [0.963, 1]),
        ({"eval_accuracy": [0.8123]}, None),
        ({"eval_mean_token_accuracy": [0.8]}, None),
        ({"eval_f1": [0.8]}, None),
        ({"eval_wer": [0.2]}, None),
    ],
)
def test_only_a_share_of_examples_gets_an_interval(scores, interval):
    result = diagnosed(timed(100, **scores))["result"]
    assert result["examples"] == 100
    assert result["interval"] == (interval and pytest.approx(interval, rel=1e-3))


def test_a_size_that_the_rounding_leaves_open_comes_from_the_results_file():
    assert diagnosed(timed(10_001, runtime=0.1234, eval_f1=[0.8]))["result"]["examples"] is None
    Path("run/eval_results.json").write_text('{"eval_samples": 10002}')
    assert reportgen.diagnose("run")["result"]["examples"] == 10_002


def test_a_tool_that_counts_from_0_has_no_score_from_before_training():
    assert diagnosed([{"step": step, "loss": 1, "eval_f1": 0.5} for step in (0, 1)])["result"]["before"] == {}


def test_an_untrained_score_does_not_flatten_the_figure():
    write_state([{"step": 0, "eval_wer": 150}, *history(eval_wer=[9, 5, 4])])
    page = reportgen.build("run", formats="html").page.read_text(encoding="utf-8")
    chart = json.loads(re.search(r'<script type="application/json">(.*?)</script>', page)[1])
    assert chart["panels"][0]["y"]["scale"] == "log"
    assert "150.00%" in markdown_of("run")


@pytest.mark.parametrize(
    ("architecture", "scores", "examples"),
    [
        (None, {"eval_exact_match": [80], "eval_f1": [88]}, None),
        ("BertForQuestionAnswering", {"eval_loss": [1]}, None),
        ("BertForSequenceClassification", {"eval_exact_match": [80], "eval_f1": [88]}, 100),
    ],
)
def test_the_rows_of_question_answering_are_not_called_examples(architecture, scores, examples):
    write_state(timed(100, **scores)).with_name("config.json").write_text(json.dumps({"architectures": [architecture]}))
    assert reportgen.diagnose("run")["result"]["examples"] == examples
    assert ("100 examples" in markdown_of("run")) == bool(examples)
