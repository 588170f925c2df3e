"""With a limit, the gate passes only when it has compared like with like."""

import json
import shutil
from pathlib import Path

import pytest
from repositories import commit, git, train
from support import LOGS, history, write_state

import reportgen


def build(*inputs, output="reports", **options):
    reportgen.build(inputs or "runs", output, formats="json", **options)


@pytest.fixture
def gate(cli):
    git("init", "--quiet", "--initial-branch=main")
    git("commit", "--quiet", "--allow-empty", "--message", "Start")

    def run(reports="reports"):
        done = cli("diff", reports, "--against", "main", "--max-regression", "2%")
        assert done.code == done.out.startswith("**The gate fails"), done
        return done.out.partition("\n")[0]

    return run


def committed(*names):
    for name in names:
        train(0.2, name=name)
    build()
    commit()


@pytest.mark.parametrize("loss", [None, 0.02, 0.3, 1.5, 5])
@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("wer", 1.2, 2.4), ("wer", 0.18, 1.62), ("bleu", 28, 0.7), ("bleu", 28, 0.3), ("f1", 40, 0.9)],
)
def test_no_regression_passes_as_a_change_of_unit(name, old, new, loss):
    for side, value in (("old", old), ("new", new)):
        write_state(history(**{f"eval_{name}": [value]}, **({"eval_loss": [loss]} if loss else {})), f"{side}.json")
    assert not reportgen.diff("old.json", "new.json", max_regression="2%")["passed"]


def test_a_first_report_and_an_added_run_pass(gate):
    train(0.2)
    build()
    assert gate() == "**The gate passes. asr was added.**"
    commit()
    train(0.3, name="other")
    build("runs/other")
    assert "passes" in gate()


def test_reports_that_were_moved(gate):
    committed("asr")
    shutil.move("reports", "site")
    assert "such as reports/asr" in gate("site")


def test_reports_that_git_ignores(gate):
    Path(".gitignore").write_text("reports/\n")
    committed("asr")
    assert "Git ignores" in gate()


@pytest.mark.parametrize("others", [[], ["b"], ["b", "c"]])
def test_a_run_that_was_renamed(gate, others):
    committed("asr", *others)
    shutil.rmtree("runs/asr")
    train(0.3, name="renamed")
    build()
    assert gate().startswith("**The gate fails. asr ")


def test_a_run_that_was_built_under_another_name(gate):
    committed("asr")
    train(0.3)
    build("runs/asr", name="asr-2")
    assert "older than the run" in gate()


def test_reports_that_are_older_than_their_runs(gate, cli):
    committed("asr", "b")
    assert "passes" in gate()
    train(0.3)
    assert "trainer_state.json changed" in gate()
    shutil.copytree("reports", "old")
    assert cli("diff", "old", "reports", "--max-regression", "2%").code == 1


def test_an_unfinished_run(gate):
    committed("asr")
    write_state(history(eval_wer=[0.3, 0.1]), "runs/asr/trainer_state.json", max_steps=99)
    build()
    assert "asr has a better WER: 10.00%, down from 20.00% (validation). The new run is unfinished" in gate()
    commit()
    assert "passes" in gate()


@pytest.mark.parametrize(("config", "code"), [("diff: {max_regression: 2%}\nruns: runs", 1), ("batch_size: 8", 0)])
def test_the_limit_in_config_yaml(cli, config, code):
    train(0.2, name="old")
    train(0.3)
    Path("config.yaml").write_text(config)
    assert cli("diff", "runs/old", "runs/asr").code == code


def test_the_first_line_names_the_worst_of_several_runs(gate):
    committed("a", "b", "c")
    for name, wer in (("a", 0.21), ("b", 0.3), ("c", 0.1)):
        train(wer, name=name)
    build()
    assert gate().startswith("**The gate fails. b has a worse WER: 30.00%, up from 20.00% (validation, 200 examples).")


@pytest.mark.parametrize("name", ["@team", "#12", "www.example.org", "GH-12"])
def test_a_name_becomes_no_mention_or_link(cli, name):
    train(0.2, name="old")
    train(0.3, name=name)
    text = cli("diff", "runs/old", f"runs/{name}", "--max-regression", "2%").out
    assert text.count(name) == text.count(f"`{name}`") == 2


def test_a_runs_own_file_of_predictions_is_not_taken_for_gone(cli):
    write_state(history(eval_wer=[0.9, 0.25]))
    Path("run/heard.csv").write_text("reference,prediction\none two,one two\nthree four,three for\n")
    Path("reportgen.yaml").write_text("formats: [json]\nruns:\n- {path: run, predictions: {file: heard.csv}}")
    assert cli("build").code == 0
    assert cli("diff", "output", "output", "--max-regression", "2%").code == 0


def test_an_empty_config_is_not_replaced_by_the_one_in_the_working_folder():
    train(0.2, name="old")
    train(0.3)
    Path("reportgen.yaml").write_text("diff: {max_regression: 2%}")
    assert not reportgen.diff("runs/old", "runs/asr")["passed"]
    assert reportgen.diff("runs/old", "runs/asr", config={})["passed"]


def failures(limit="2%"):
    (run,) = reportgen.diff("runs/old", "runs/asr", max_regression=limit)["runs"]
    return run["failures"]


def test_new_weights_that_were_not_evaluated():
    train(0.2, name="old")
    write_state(history(eval_wer=[0.6, 0.2]), "runs/asr/trainer_state.json", global_step=25, max_steps=25)
    (failure,) = failures()
    assert "trainer.evaluate()" in failure
    assert failures(limit=()) == []


@pytest.mark.parametrize(("last", "end", "passes"), [(0.2, 30, True), (0.3, 30, False), (0.2, 35, False)])
def test_assumed_weights_pass_only_if_either_would(last, end, passes):
    train(0.2, name="old")
    best = {"best_metric": 0.19, "best_model_checkpoint": "checkpoint-20", "global_step": end, "max_steps": end}
    write_state(history(eval_wer=[0.6, 0.19, last]), "runs/asr/trainer_state.json", **best)
    assert (failures() == []) is passes


def classifier(*names):
    return {"architectures": ["BertForSequenceClassification"], "id2label": dict(enumerate(names))}


@pytest.mark.parametrize(
    ("file", "old", "new", "is_other_data"),
    [
        ("config.json", classifier("bad", "good"), classifier("sport", "trade"), True),
        ("config.json", classifier("bad", "good"), classifier("LABEL_0", "LABEL_1", "LABEL_2"), True),
        ("config.json", classifier("bad", "good"), classifier("Good", "Bad"), False),
        ("config.json", classifier("bad", "good"), classifier("LABEL_0", "LABEL_1"), False),
        ("training_record.json", {"dataset": "acme/news"}, {"dataset": "acme/reviews"}, True),
        ("training_record.json", {"dataset": "acme/news"}, {"train_examples": 9}, False),
    ],
)
def test_another_dataset_is_neither_compared_nor_ranked(file, old, new, is_other_data):
    for name, wer, contents in (("old", 0.2, old), ("asr", 0.1, new)):
        train(wer, name=name)
        Path("runs", name, file).write_text(json.dumps(contents))
    assert bool(failures()) is is_other_data
    build()
    ranks = [group["rank"] for group in json.loads(Path("reports/index.json").read_bytes())["groups"]]
    assert ranks == ([None, None] if is_other_data else [1, 2])


@pytest.mark.parametrize(("wer", "passes"), [(0.2, True), (0.1, False)])
def test_equal_weights_have_equal_scores_on_the_same_data(wer, passes):
    train(0.2, name="old")
    train(wer)
    for name in ("old", "asr"):
        shutil.copy(LOGS.parent / "weights/ok-best/model.safetensors", f"runs/{name}")
    assert (failures() == []) is passes


def test_one_of_two_runs_was_removed(gate):
    committed("a", "b")
    shutil.rmtree("runs/b")
    build()
    assert gate().startswith("**The gate fails. b was removed")


@pytest.mark.parametrize("others", [[], ["b"]])
@pytest.mark.parametrize("limit", [[], "2%"])
def test_a_log_that_cannot_be_read_is_not_unchanged(gate, cli, others, limit):
    committed("asr", *others)
    Path("runs/asr/trainer_state.json").write_text("<<<<<<< HEAD")
    assert cli("build", "runs", "-o", "reports", "--format", "json").code == 2
    compared = reportgen.diff("reports", against="main", max_regression=limit)
    assert (compared["passed"], compared["runs"][0]["change"]) == (False, "changed")
    assert "could not be read" in compared["runs"][0]["failures"][0]


def with_predictions(name, heard, said=("one", "two", "three", "four")):
    wer = sum(map(str.__ne__, said, heard)) / len(said)
    Path("runs", name, "predictions.json").write_text(json.dumps({"references": said, "predictions": heard}))
    Path("runs", name, "test_results.json").write_text(json.dumps({"test_wer": wer, "test_samples": len(said)}))


def test_each_number_names_its_split_and_a_disagreement_comes_first(cli):
    train(0.2, name="old")
    train(0.1)
    with_predictions("old", ["one", "two", "three", "for"])
    with_predictions("asr", ["won", "too", "three", "for"])
    answer = cli("diff", "runs/old", "runs/asr").out.partition("\n")[0]
    assert answer.startswith("**The validation and test scores disagree.")
    assert "75.00%, up from 25.00% (test, 4 examples)" in answer
    assert "10.00%, down from 20.00% (validation, 200 examples)" in answer
    assert "Of the same 4 test examples" in answer


def test_examples_in_another_order_are_not_paired_and_the_diff_says_why(cli):
    train(0.2, name="old")
    train(0.1)
    with_predictions("old", ["one", "too"], ["one", "two"])
    with_predictions("asr", ["two", "one"], ["two", "one"])
    assert "same references in a different order" in cli("diff", "runs/old", "runs/asr").out


def test_a_failure_is_stated_once_after_the_headlines_change(cli):
    for name, wer, cer in (("old", 0.2, 0.05), ("asr", 0.19, 0.1)):
        write_state(history(eval_wer=[wer], eval_cer=[cer]), f"runs/{name}/trainer_state.json")
    text = cli("diff", "runs/old", "runs/asr", "--max-regression", "cer=2%").out
    assert text.count("the limit is 2%") == 1
    assert text.index("WER: 19.00%") < text.index("CER: 10.00%")


def test_a_score_that_the_files_disprove_is_not_called_better(cli):
    train(0.2, name="old")
    train(0.1)
    Path("runs/asr/model.safetensors").write_bytes(b"cut off")
    text = cli("diff", "runs/old", "runs/asr", "--max-regression", "2%").out
    assert text.startswith("**The gate fails. The WER of asr was")
    assert "better" not in text
