"""Examples without a label are left out, and numbers that are no classes get no score."""

import json
import math

import pytest
from other_logs import save
from support import history, markdown_of, write_state

import reportgen


def scored(true, predicted, names=(), accuracy=0.123, config=None, folder="run", **columns):
    write_state(history(eval_accuracy=[accuracy]), f"{folder}/trainer_state.json")
    if names:
        save(f"{folder}/config.json", json.dumps({"id2label": dict(enumerate(names))}))
    if true is not None:
        columns["references"] = true
    save(f"{folder}/predictions.json", json.dumps({"predictions": predicted, **columns}))
    return reportgen.diagnose(folder, config=config)


@pytest.mark.parametrize("names", [(), ("no", "yes")])
@pytest.mark.parametrize("mark", [-100, -100.0, "-100.0", -1, -1.0, None, "", " ", math.nan, "NA", "null"], ids=repr)
def test_an_example_without_a_label_is_left_out(mark, names):
    report = scored([0, mark, 1, 1, mark, 0], [0, 1, 1, 0, 0, 0], names, accuracy=0.75)
    found = report["predictions"]
    assert (found["examples"], found["unlabelled"], found["confusion"]) == (4, 2, [[2, 0], [1, 1]])
    assert found["matches"] == "eval_accuracy"
    assert any("2 examples without a label" in notice for notice in report["notices"])


@pytest.mark.parametrize(
    ("true", "predicted", "names", "logged", "accuracy"),
    [
        ([-1, 1, 1, -1], [-1, 1, 1, 1], (), 0.1, 0.75),
        ([-1, 1, 1, -1], [-1, 1, 1, 1], ("LABEL_0",), 0.1, 0.75),
        ([-1, 1, 1, -1], [1, 1, 1, 1], (), 0.1, 0.5),
        ([-1, 0, 1, -1], [-1.0, 0, 1, 1], (), 0.1, 0.75),
        ([-1, 0, 1, -1], [0, 0, 1, 1], (), 0.5, 0.5),
        ([-1, 0, 1, -2], [0, 0, 1, 1], (), 0.1, 0.5),
        ([-1, 0, 1, -1], [0, 0, 1, 1], ("-1", "0", "1"), 0.1, 0.5),
        (["none", "mild"] * 6, ["mild"] * 12, (), 0.1, 0.5),
        (["None", "mild"], [0, 0], ("None", "mild"), 0.1, 0.5),
    ],
)
def test_a_real_class_is_kept(true, predicted, names, logged, accuracy):
    found = scored(true, predicted, names, logged)["predictions"]
    assert (found["unlabelled"], found["accuracy"]) == (0, accuracy)


def test_classes_from_minus_one_do_not_get_the_names_of_other_outputs():
    found = scored([-1, 0, 1], [-1, 0, 1], ("bad", "neutral", "good"))["predictions"]
    assert (sorted(found["labels"]), found["accuracy"]) == (["-1", "0", "1"], 1)


@pytest.mark.parametrize("mark", [-1, -100])
def test_padding_in_both_columns_is_left_out(mark):
    found = scored([0, 1, mark], [0, 0, mark], ("no", "yes"))["predictions"]
    assert (found["labels"], found["accuracy"]) == (["no", "yes"], 0.5)


def test_a_test_set_with_hidden_labels_gets_no_accuracy():
    report = scored([-1] * 4, [0, 1, 1, 1])
    assert (report["predictions"]["kind"], report["predictions"].get("accuracy")) == ("labels", None)
    assert any("no example has a label" in notice for notice in report["notices"])


def test_groups_and_pairs_are_those_of_the_file_without_the_rows():
    config = {"predictions": {"by": ["speaker"]}}
    padded = scored([-100, 0, None, 1, 1], [1, 0, 0, 0, 1], config=config, speaker=list("xaxbb"))["predictions"]
    plain = scored([0, 1, 1], [0, 0, 1], config=config, folder="plain", speaker=list("abb"))["predictions"]
    assert padded == plain | {"unlabelled": 2}
    assert [(group["name"], group["accuracy"]) for group in padded["groups"]] == [("b", 0.5), ("a", 1)]


def test_the_test_set_may_count_the_examples_without_a_label():
    save("run/test_results.json", json.dumps({"test_accuracy": 0.5, "test_samples": 3}))
    report = scored([0, 1, -100], [0, 0, 0])
    assert report["predictions"]["matches"] == "test_accuracy"
    assert not any("but the test set" in notice for notice in report["notices"])


def test_an_empty_reference_among_texts_is_kept():
    found = scored(["a long answer of many words", ""], ["another one", "and more"])["predictions"]
    assert (found["kind"], found["examples"]) == ("texts", 2)


def test_the_limit_on_classes_is_named():
    assert scored(list(range(1000)), list(range(1000)))["predictions"]["accuracy"] == 1
    report = scored(list(range(1001)), list(range(1001)))
    assert (report["predictions"]["kind"], report["predictions"].get("accuracy")) == ("labels", None)
    assert any("more than 1,000 classes" in notice for notice in report["notices"])


@pytest.mark.parametrize(
    ("true", "predicted"),
    [
        ([4.7, -1.0, 0.8], [4.1, -0.9, 1e-05]),
        ([0, 1, 1], [0.2, 0.9, math.nan]),
        (None, [0.2, 0.9, None]),
        (["4,7", "3,5", "1"], ["4,1", "3,3", "0,9"]),
    ],
)
def test_numbers_are_no_texts(true, predicted):
    report = scored(true, predicted)
    assert (report["predictions"]["kind"], report["predictions"]["examples"]) == ("numbers", 3)
    assert any("is not scored" in notice for notice in report["notices"])
    assert "word" not in markdown_of("run")
