"""A score from after training counts only for the split and the weights that it is of."""

import json
from pathlib import Path

import pytest
from support import falling, history, write_state

import reportgen


def speed(prefix, examples):
    return {f"{prefix}_runtime": 2.00001, f"{prefix}_samples_per_second": examples / 2}


def train(*later_rows, **fields):
    timing = {key: [value] * 4 for key, value in speed("eval", 317).items()}
    rows = history(loss=falling(40), eval_loss=[1.2, 0.9, 0.7, 0.6], eval_f1=[0.2, 0.4, 0.6, 0.7], **timing)
    write_state([*rows, *later_rows], **fields)


def save(name, **values):
    Path("run", f"{name}_results.json").write_text(json.dumps(values))


def doubts():
    return [doubt["id"] for doubt in reportgen.diagnose("run")["result"]["doubts"]]


@pytest.mark.parametrize(
    ("values", "is_validation"),
    [
        ({"test_loss": 0.6, "test_f1": 0.7}, True),
        ({"test_loss": 0.7, "test_f1": 0.6}, True),
        ({"test_f1": 0.7, **speed("test", 317)}, True),
        ({"test_f1": 0.7}, False),
        ({"test_loss": 0.61, "test_f1": 0.7, **speed("test", 317)}, False),
        ({"test_loss": 0.6, "test_f1": 0.7, **speed("test", 400)}, False),
    ],
)
def test_a_test_result_that_repeats_a_validation_row_is_the_validation_set(values, is_validation):
    train()
    save("test", **values)
    assert doubts() == ["validation-set"] * is_validation
    assert ("split: test" in reportgen.card("run", task="t", dataset="d").text) is not is_validation


@pytest.mark.parametrize(
    ("examples", "scored_at", "found"), [(317, 405, []), (411, 400, ["not-evaluated", "other-set"])]
)
def test_an_evaluation_of_another_size_is_of_another_set(examples, scored_at, found):
    train(global_step=405, max_steps=405)
    save("eval", eval_loss=0.8, eval_f1=0.5, **speed("eval", examples))
    assert reportgen.diagnose("run")["result"]["scored_at"] == scored_at
    assert doubts() == found


def test_a_test_set_that_was_also_evaluated_as_eval_stays_a_test_set():
    train()
    save("eval", eval_loss=0.8, eval_f1=0.5, **speed("eval", 411))
    save("test", test_loss=0.8, test_f1=0.5, **speed("test", 411))
    assert reportgen.diagnose("run")["result"]["test"] == {"test_f1": 0.5, "test_loss": 0.8}


@pytest.mark.parametrize(
    ("steps_of_the_last_launch", "values", "is_in_doubt"),
    [
        (200, {"test_loss": 0.92, "test_f1": 0.38}, True),
        (200, {"test_loss": 0.65, "test_f1": 0.66}, False),
        (200, {"test_loss": 0.92, "test_f1": 0.38, "epoch": 4}, False),
        (400, {"test_loss": 0.92, "test_f1": 0.38}, False),
    ],
    ids=["earlier launch", "final weights", "stamped", "no resume"],
)
def test_a_result_from_before_a_resume_is_in_doubt(steps_of_the_last_launch, values, is_in_doubt):
    summary = {
        "step": 400,
        "train_loss": 0.4,
        "train_runtime": 100,
        "train_steps_per_second": steps_of_the_last_launch / 100,
    }
    train(summary, epoch=4, save_steps=100)
    save("test", **values)
    assert doubts() == ["before-resume"] * is_in_doubt


def test_the_test_set_that_is_shown_is_named_and_goes_with_the_headlines():
    write_state(history(eval_noisy_f1=[0.3, 0.5], eval_noisy_runtime=[1, 1]))
    save("test_clean", test_clean_f1=0.9, test_clean_runtime=1)
    save("test_noisy", test_noisy_f1=0.49, test_noisy_runtime=1)
    assert "Test F1 (noisy) is 0.49." in reportgen.diagnose("run")["verdict"]


@pytest.mark.parametrize(("losses", "other_loss"), [([0.9, 0.5, 0.7], 0.5), ([0.9, 0.7, 0.5], 0.5)])
def test_console_output_does_not_show_whether_the_best_checkpoint_was_loaded(losses, other_loss):
    lines = []
    for epoch, loss in enumerate(losses, 1):
        lines += [{"loss": 2 / epoch, "epoch": epoch}, {"eval_loss": loss, "eval_runtime": 1, "epoch": epoch}]
    lines.append({"train_runtime": 9, "train_loss": 1.2, "epoch": 3})
    Path("train.log").write_text("".join(f"{line}\n" for line in lines))
    report = reportgen.diagnose("train.log")
    result = report["result"]
    assert (result["assumed"], result["basis"], result["otherwise"]) == (True, "unconfirmed", {"eval_loss": other_loss})
    assert "the last evaluation" in report["verdict"]
    assert "weights" not in report["verdict"].partition(". ")[0]


def test_sizes_that_waver_are_of_one_set_whose_size_is_not_exact():
    write_state(history(eval_loss=[3, 2, 1], eval_runtime=[2.00001] * 3, eval_samples_per_second=[124, 126, 125]))
    save("eval", eval_loss=1, **speed("eval", 249))
    result = reportgen.diagnose("run")["result"]
    assert (result["examples"], result["sets"][0]["size"], result["doubts"]) == (None, [248, 252], [])


@pytest.mark.parametrize(
    ("logged", "name"), [("covost2-en-de", "covost2-en-de"), ("dev_en-de", "en-de"), ("a_dev", "a")]
)
def test_a_sets_name_keeps_its_spelling(logged, name):
    write_state(history(**{f"eval_{logged}_loss": [1], f"eval_{logged}_runtime": [1]}))
    assert reportgen.diagnose("run")["result"]["sets"][0]["name"] == name
