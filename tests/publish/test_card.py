import math
import re
from pathlib import Path

import pytest
import yaml
from huggingface_hub import ModelCard
from support import EXAMPLES, history, tree, write_arguments, write_state

import reportgen
from reportgen.charts.export import export

README = Path("run/README.md")
ROWS = history(eval_loss=[0.9, 0.5, 0.7], eval_accuracy=[0.6, 0.8, 0.75])
BEST = {"best_metric": 0.5, "best_model_checkpoint": "out/checkpoint-20"}
TARGET = {"task": "text-classification", "dataset": "imdb"}
NO_FIGURES = {"max_other_figures": 0, "figures": {"loss": {"hide": True}}}
CARD = """---
license: 'mit'   # chosen by legal
model-index:
- name: mine
  results:
  - task: {type: translation}
    dataset: {name: WMT, type: wmt}
    metrics: [{type: bleu, value: 30}]
  # ours
  - task:
      type: text-classification
    dataset:
      name: IMDb
      type: imdb
    metrics:
    - name: Accuracy
      type: accuracy
      value: 0.1  # rounded

tags: [b, a]
---
# Mine

Prose with trailing spaces  \n"""


@pytest.fixture(autouse=True)
def _state():
    write_state(ROWS, **BEST)
    write_arguments(load_best_model_at_end=True)


def without_arguments():
    Path("run/training_args.bin").unlink()


def card(**options):
    return reportgen.card("run", config=NO_FIGURES, **options)


def scores(dataset="imdb"):
    results = ModelCard.load(README).data.eval_results
    return {
        result.metric_name or result.metric_type: result.metric_value
        for result in results
        if result.dataset_type == dataset
    }


def test_a_new_card_has_the_section_its_files_and_valid_metadata(cli):
    assert cli("card", "run", "--task", "text-classification", "--dataset", "imdb").code == 0
    text = README.read_text(encoding="utf-8")
    assert "](report/figures/loss.png)" in text
    assert "](report/report.html)" in text
    assert {"report.html", "report.md", "report.json", "figures/loss.png", ".reportgen.json"} <= tree(
        "run/report"
    ).keys()
    assert scores() == {"Accuracy": 0.8, "Loss": 0.5}


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_every_other_byte_stays_and_a_second_run_changes_nothing(newline):
    README.write_bytes(CARD.replace("\n", newline).encode() + "café".encode())
    card(**TARGET)
    added = "value: 0.8  # rounded\n    - name: Loss\n      type: loss\n      value: 0.5\n"
    expected = CARD.replace("value: 0.1  # rounded\n", added).replace("\n", newline).encode() + "café".encode()
    assert README.read_bytes().startswith(expected + f"{newline}{newline}<!-- reportgen:start -->".encode())
    README.write_bytes(README.read_bytes() + b"More prose.")
    before = tree("run")
    assert card(**TARGET).diff == ""
    assert tree("run") == before


@pytest.mark.parametrize(
    "metadata",
    [
        "",
        "license: mit\n# last words\n",
        "model-index:\ntags: [a]\n",
        "model-index: []  # none yet\n",
        "model-index:\n  - name: m\n    results: []\nlicense: mit\n",
        "model-index:\n- name: m\n",
        "model-index: [{name: m, results: []}]\n",
        "model-index:\n- name: m\n  results:\n  - task: {type: text-classification}\n"
        "    dataset: {name: I, type: imdb}\n    metrics: [{type: f1, value: 1}]\n",
        "model-index:\n- name: m\n  results:\n  - task: {type: qa}\n    dataset: {name: S, type: squad}\n"
        "    metrics:\n    - type: f1\n      value: 1\n      name: |\n        F1\nlicense: mit\n",
    ],
)
def test_metadata_in_any_layout_gains_the_result(metadata):
    README.write_text(f"---\n{metadata}---\nText\n")
    card(**TARGET)
    assert scores().items() >= {"Accuracy": 0.8, "Loss": 0.5}.items()
    assert all(comment.split("\n")[0] in README.read_text(encoding="utf-8") for comment in metadata.split("#")[1:])
    assert card(**TARGET).diff == ""


def test_task_and_dataset_come_from_the_card_or_are_asked_for():
    README.write_text("---\ndatasets: [imdb]\n---\n")
    assert "the task is unknown; add --task" in card().notices[-1]
    assert "model-index" not in README.read_text(encoding="utf-8")
    README.write_text("---\ndatasets: [imdb]\npipeline_tag: text-classification\n---\n")
    card()
    assert scores()["Loss"] == 0.5


def test_several_results_are_not_guessed_between():
    README.write_text(CARD)
    assert "several results" in card().notices[-1]
    assert README.read_text(encoding="utf-8").startswith(CARD)


AFTERWARDS = [{"step": 30, "train_loss": 1}, {"step": 30, "eval_loss": 0.7}]


@pytest.mark.parametrize(
    ("prepare", "options", "loss", "step"),
    [
        (lambda: write_arguments(load_best_model_at_end=True), {}, 0.5, 20),
        (lambda: write_arguments(load_best_model_at_end=False), {}, 0.7, 30),
        (lambda: None, {"weights": "last"}, 0.7, 30),
        (lambda: (write_state(ROWS + AFTERWARDS, **BEST), without_arguments()), {}, 0.7, 30),
        (lambda: write_state(ROWS, max_steps=99, **BEST), {}, 0.7, 30),
    ],
    ids=[
        "loaded",
        "not loaded",
        "told",
        "shown by a later evaluation",
        "unfinished",
    ],
)
def test_the_values_are_those_of_the_published_weights(prepare, options, loss, step):
    prepare()
    assert f"step {step}" in card(**TARGET, **options).text
    assert scores()["Loss"] == loss


@pytest.mark.parametrize(("file", "loss"), [("eval_results.json", 0.1), ("all_results.json", None)])
def test_a_score_that_may_be_an_earlier_launchs_is_not_published(file, loss):
    write_state(ROWS, global_step=35).with_name(file).write_text('{"eval_loss": 0.1}')
    card(**TARGET)
    assert published_values() == [("", loss)] * bool(loss)


@pytest.mark.parametrize(
    ("prepare", "says", "remedy"),
    [
        (without_arguments, "step 20", "--weights best"),
        (lambda: write_state(ROWS, global_step=35), "step 30", "trainer.evaluate()"),
        (lambda: write_state(history(eval_wer=[2.9, 1.1])), "| 1.1", "set metrics.units"),
    ],
    ids=["assumed weights", "not evaluated", "unknown unit"],
)
def test_a_guess_gets_a_section_and_leaves_the_metadata_alone(prepare, says, remedy):
    prepare()
    README.write_text(CARD)
    result = card(**TARGET)
    assert result.text.startswith(CARD)
    assert says in result.text
    assert remedy in result.notices[-1]


def test_broken_weights_get_no_earlier_score():
    write_state(history(eval_loss=[0.5, math.nan]))
    result = card(**TARGET)
    assert "0.5" not in result.text
    assert "model-index:" not in result.text


@pytest.mark.parametrize(("dataset", "expected"), [("org/b", {"F1": 0.2}), ("mix", {"F1 (a)": 0.1, "F1 (b)": 0.2})])
def test_several_eval_sets(dataset, expected):
    write_state(history(eval_a_f1=[0.1], eval_a_runtime=[1], eval_b_f1=[0.2], eval_b_runtime=[1]))
    card(task="t", dataset=dataset)
    assert scores(dataset) == expected


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<!-- reportgen:start -->\n", "markers"),
        ("<!-- reportgen:end -->\n<!-- reportgen:start -->\n", "markers"),
        ("---\nlicense: mit\n", "never closes it"),
        ("---\na: [\n---\n", "not valid YAML"),
        ("---\n- a\n---\n", "YAML mapping"),
        ("---\nmodel-index: mine\n---\n", "model-index"),
        ("---\nmodel-index: [{name: m, results: &r []}]\nshared: *r\n---\n", "without YAML aliases"),
        ("Text\n\n```python\nprint(1)\n", "code block"),
    ],
)
def test_a_broken_card_gives_an_error_and_no_write(cli, text, cause):
    README.write_text(text)
    before = tree(".")
    result = cli("card", "run", "--task", "t", "--dataset", "d")
    assert result.code == 2
    assert cause in result.err
    assert tree(".") == before


def test_a_dry_run_prints_the_diff_and_writes_nothing(cli):
    before = tree(".")
    assert "\n+## Training report\n" in cli("card", "run", "--dry-run").out
    assert tree(".") == before


def test_another_readme_gets_the_report_beside_it():
    card(readme="docs/CARD.md", **TARGET)
    assert Path("docs/report/report.html").exists()
    assert not README.exists()
    assert (
        yaml.safe_load(Path("docs/CARD.md").read_text(encoding="utf-8").split("---\n")[1])["model-index"][0]["name"]
        == "run"
    )


def test_an_edit_saved_while_the_report_is_drawn_survives(monkeypatch):
    README.write_text("Before\n")
    monkeypatch.setattr("reportgen.charts.export.export", lambda *_: README.write_text("Edited\n") and export(*_))
    reportgen.card("run")
    assert README.read_text(encoding="utf-8").startswith("Edited\n\n<!-- reportgen:start -->")


def test_two_cards_in_one_folder_have_a_report_each():
    write_state(history(eval_f1=[0.25]), "other/trainer_state.json")
    for _ in range(2):
        card()
        text = reportgen.card("other", readme="run/Small model.md", config=NO_FIGURES).text
    assert "](report-small-model/report.md)" in text
    assert "](report/report.md)" in README.read_text(encoding="utf-8")
    assert [Path("run", name, "report.md").read_text()[:5] for name in ("report", "report-small-model")] == [
        "# run",
        "# oth",
    ]


def test_the_last_weights_never_get_the_best_ones_scores():
    write_state([*ROWS, {"step": 35, "train_loss": 1}, {"step": 35, "eval_loss": 0.5}], **BEST)
    card(**TARGET, weights="last")
    assert published_values() == []


def test_an_unfinished_checkpoint_beside_weights_gives_no_score_until_told():
    Path("run/trainer_state.json").unlink()
    write_state(ROWS, "run/last-checkpoint/trainer_state.json", max_steps=99)
    Path("run/model.safetensors").touch()
    result = card(**TARGET)
    assert "--weights last" in result.notices[0]
    assert "0.75" not in result.text
    assert "model-index" not in result.text
    card(**TARGET, weights="last")
    assert scores()["Accuracy"] == 0.75


def test_a_card_lists_no_checks():
    assert not re.search("checked|Not logged|grad-spike", card().text)


@pytest.mark.parametrize(
    ("change", "says"),
    [
        (lambda: README.write_text(README.read_text(encoding="utf-8") + "More prose.", encoding="utf-8"), None),
        (lambda: README.write_text("Rewritten by the Trainer"), "README.md"),
        (lambda: write_arguments(seed=1), "training_args.bin changed"),
        (lambda: Path("run/report/report.html").unlink(), "report.html is missing"),
    ],
)
def test_check(cli, change, says):
    assert cli("card", "run", "--check").code == 1
    assert cli("card", "run").code == 0
    change()
    before = tree(".")
    result = cli("card", "run", "--check")
    assert result.code == bool(says)
    assert (says or "up to date") in result.out
    assert tree(".") == before


def test_the_base_model_comes_from_the_card():
    README.write_text("---\nbase_model:\n- google-bert/bert-base-cased\n---\n")
    assert reportgen.diagnose("run")["model"] == {"base_model": "google-bert/bert-base-cased"}


def with_test_scores():
    Path("run/test_results.json").write_text('{"test_accuracy": 0.625}')


def published_values():
    return sorted((one.dataset_split or "", one.metric_value) for one in ModelCard.load(README).data.eval_results or [])


def test_no_score_of_the_other_weights_stays_in_the_model_index():
    with_test_scores()
    card(**TARGET, weights="best", split="test")
    card(**TARGET, weights="best")
    README.write_text(README.read_text().replace("value: 0.625", "value: 0.625  # mine"))
    assert published_values() == [("test", 0.625), ("validation", 0.5), ("validation", 0.8)]
    assert card(**TARGET, weights="last", split="test", check=True).stale
    assert "other weights" in " ".join(card(**TARGET, weights="last", split="test").notices)
    assert published_values() == [("validation", 0.7), ("validation", 0.75)]
    assert "# mine" in README.read_text()
    assert not card(**TARGET, weights="last", check=True).stale


@pytest.mark.parametrize("main", [[], ["test_accuracy"]])
def test_one_call_writes_the_validation_and_the_test_result(main):
    with_test_scores()
    config = NO_FIGURES | {"metrics": {"main": main}}
    reportgen.card("run", config=config, **TARGET)
    assert published_values() == [("test", 0.625), ("validation", 0.5), ("validation", 0.8)]
    assert reportgen.card("run", config=config).diff == ""


def test_the_test_split_gets_the_test_score_and_the_cards_task():
    card(**TARGET)
    with_test_scores()
    card(split="test")
    assert published_values() == [("", 0.5), ("", 0.8), ("test", 0.625)]


def test_the_trainers_result_without_a_split_is_the_validation_result():
    card(**TARGET)
    README.write_text(README.read_text().replace("    dataset:\n", "    dataset:\n      split: None\n"))
    assert "split: None" in README.read_text()
    assert card(**TARGET).diff == ""


def test_weights_with_only_a_test_score_publish_that():
    write_state(ROWS, global_step=35)
    with_test_scores()
    card(**TARGET)
    assert published_values() == [("test", 0.625)]


def test_weights_that_were_never_scored_leave_no_score_behind():
    write_state([*ROWS, {"step": 40, "loss": math.nan}], **BEST)
    card(**TARGET, weights="best")
    card(**TARGET, weights="last")
    assert published_values() == []
    assert "results: []" in README.read_text()


@pytest.mark.parametrize("weights", ["best", "last"])
@pytest.mark.parametrize("split", ["test", "test.clean", "predict"])
def test_validation_scores_are_never_written_under_a_test_split(weights, split):
    result = card(**TARGET, split=split, weights=weights)
    assert "model-index" not in result.text
    assert any("no test scores" in notice for notice in result.notices)


@pytest.mark.parametrize(("loss", "says"), [("0.5", None), ("0.7", "from step 30"), ("0.1", "not in this log")])
def test_the_section_explains_why_the_trainers_text_differs(loss, says):
    README.write_text(f"It achieves the following results on the evaluation set:\n- Loss: {loss}\n")
    text = card().text
    assert (says in text) if says else "higher up" not in text


def test_a_comment_in_an_empty_list_of_results_is_kept():
    README.write_text("---\nmodel-index:\n- name: m\n  results: [  # one\n    # two\n  ]  # three\n---\n")
    text = card(**TARGET).text
    assert all(f"# {word}" in text for word in ("one", "two", "three"))
    assert scores()["Accuracy"] == 0.8


def test_the_section_has_no_tiles_of_effort_and_a_stale_card_takes_one_line(cli):
    write_state([*ROWS, {"step": 30, "train_runtime": 9, "train_loss": 1, "total_flos": 0}], epoch=3)
    assert not re.search("Run time|Epochs", card().text)
    write_state(ROWS[:2])
    done = cli("card", "run", "--check")
    assert done.code == 1
    assert (done.out + done.err).count("\n") == 1


def test_an_edit_inside_the_section_is_overwritten_only_by_force(cli):
    card()
    README.write_text(README.read_text(encoding="utf-8").replace("Full report", "My words\n\nFull report"), "utf-8")
    before = tree(".")
    done = cli("card", "run")
    assert done.code == 2
    assert "`notes`" in done.err
    assert "--force" in done.err
    assert tree(".") == before
    assert cli("card", "run", "--check").code == 1
    assert "My words" not in card(force=True).text


def test_a_formatter_is_no_edit():
    card()
    formatted = README.read_text(encoding="utf-8").replace("| --- |", "|:-------|").replace("\n- ", "\n* ")
    README.write_text(formatted, "utf-8")
    assert card().diff == ""
    write_state(ROWS[:2])
    assert "step 20" in card().diff


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_card_that_is_not_utf_8_is_left_as_it_is(cli, encoding):
    README.write_text("A café model\n", encoding=encoding)
    assert "save it as UTF-8" in cli("card", "run").err
    assert README.read_text(encoding=encoding) == "A café model\n"


def test_the_section_is_short_and_has_each_score_with_its_split_and_size():
    text = reportgen.card(EXAMPLES / "whisper-ward", readme="README.md", dry_run=True).text
    assert "| WER | validation | 160 | 1.56% | 183.71% |" in text
    assert "| WER | test | 400 | 1.31% |" in text
    assert len(re.findall(r"\S*\w\S*", text)) <= 130
    assert "Learned" not in text


def test_a_run_has_its_own_card_settings_and_notes_and_a_block_can_be_replaced():
    Path("look").mkdir()
    Path("look/card.md").write_text('{% extends "card_base.md" %}{% block footer %}Ask us.{% endblock %}')
    Path("plot.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg"/>')
    Path("reportgen.yaml").write_text(
        "templates: look\nruns:\n- {path: run, notes: 'Mine. ![a](plot.svg)', card: {task: t, dataset: own}}"
    )
    text = reportgen.card("run", config="reportgen.yaml").text
    assert "type: own" in text
    assert "Ask us." in text
    assert "Full report" not in text
    assert Path("run", re.search(r"Mine\. !\[a\]\((.*?)\)", text)[1]).exists()


def test_a_marker_in_the_notes_does_not_end_the_section():
    notes = {"notes": "Before <!-- reportgen:end --> after\n\n<!-- reportgen:start -->"}
    assert reportgen.card("run", config=notes).text.count("reportgen:end") == 1
    assert not reportgen.card("run", config=notes).diff
