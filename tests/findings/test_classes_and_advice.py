"""Ignored classes, advice that is possible and given once, and checks that no single row decides."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from curves import changed, level, ramp
from support import diagnosed, falling, faults, finding, history, write_arguments, write_state

import reportgen


def classified(classes, config=None, id2label=None):
    """Diagnose a run whose predictions have, for each class, so many correct ones of so many examples."""
    references, predictions = [], []
    names = list(classes)
    for name, (correct, examples) in classes.items():
        other = names[1] if name == names[0] else names[0]
        references += [name] * examples
        predictions += [name] * correct + [other] * (examples - correct)
    write_state(history(loss=falling(), eval_accuracy=ramp(0.5, 0.85, 5)))
    Path("run/predictions.json").write_text(json.dumps({"references": references, "predictions": predictions}))
    if id2label:
        Path("run/config.json").write_text(json.dumps({"model_type": "bert", "id2label": id2label}))
    return reportgen.diagnose("run", config=config)


@pytest.mark.parametrize(
    ("third_class", "ending"),
    [((0, 26), "found"), ((2, 60), "found"), ((0, 8), "passed"), ((9, 30), "passed")],
)
def test_a_class_is_ignored_if_it_has_enough_examples_and_almost_no_recall(third_class, ending):
    report = classified({0: (180, 200), 1: (90, 100), 2: third_class})
    assert report["checks"]["ignored-class"] == ending
    assert report["assessment"]["overall"] == "sound"


def test_a_long_tail_is_not_ignored_but_a_large_class_beside_it_is():
    head = dict.fromkeys(range(5), (450, 500))
    tail = dict.fromkeys(range(5, 30), (0, 25))
    assert faults(classified(head | tail)) == []
    assert faults(classified(head | tail | {4: (3, 500)})) == ["ignored-class"]


def test_too_few_examples_do_not_pass():
    assert classified({0: (9, 10), 1: (9, 10)})["checks"]["ignored-class"] == "inconclusive"


def test_an_ignored_class_is_named_only_if_its_name_is_public():
    classes = {"alice": (180, 200), "bob": (90, 100), "carol": (0, 30)}
    private = classified(classes)
    assert faults(private) == ["ignored-class"]
    assert "carol" not in json.dumps(private)
    quoted = classified(classes, config={"predictions": {"examples": 1}})
    assert "carol" in finding(quoted, "ignored-class")["title"]
    declared = classified(classes, id2label=dict(enumerate(classes)))
    assert "carol" in finding(declared, "ignored-class")["title"]


@pytest.mark.parametrize(("arguments", "is_advised"), [({"fp16": True}, True), ({"bf16": True}, False)])
def test_bf16_is_not_advised_to_a_run_that_used_it(arguments, is_advised):
    write_state(history(loss=changed(falling(), slice(55, None), math.nan)))
    write_arguments(**arguments)
    message = finding(reportgen.diagnose("run"), "non-finite")["message"]
    assert ("bf16" in message) == is_advised
    assert "lower learning rate" in message


def test_a_remedy_that_two_findings_share_is_given_once():
    norms = changed(np.ones(100), slice(40, None, 2), math.inf)
    report = diagnosed(history(loss=falling(), grad_norm=norms, fp16_scale=2.0 ** -np.arange(-50, 50)))
    assert sorted(faults(report)) == ["loss-scale", "non-finite"]
    messages = " ".join(found["message"] for found in report["findings"])
    assert (messages.count("bf16"), messages.count("lower learning rate")) == (1, 1)


@pytest.mark.parametrize(
    ("chosen", "ending"),
    [
        (changed(level(100, -340, 5), 0, -120), "passed"),
        (changed(level(12, -340, 5), 11, -900), "passed"),
        (ramp(-120, -340, 100), "found"),
    ],
    ids=["short first batch", "long last batch", "collapse"],
)
def test_no_single_row_decides_a_collapse(chosen, ending):
    columns = {"logps/chosen": chosen, "rewards/margins": ramp(0, 2, len(chosen))}
    assert diagnosed(history(loss=ramp(0.69, 0.3, len(chosen)), **columns))["checks"]["chosen-collapse"] == ending


@pytest.mark.parametrize(("rows", "severity"), [(50, "info"), (slice(50, 53), "warning")])
def test_one_extreme_kl_is_only_a_note(rows, severity):
    report = diagnosed(history(reward=ramp(0, 1, 100), kl=changed(level(100, 0.05), rows, 1e6)))
    assert finding(report, "kl-jump")["severity"] == severity


@pytest.mark.parametrize(
    ("check", "column", "value"),
    [("grad-spike", "grad_norm", 0), ("schedule", "learning_rate", 0), ("loss-scale", "loss_scale", 1)],
)
def test_a_series_that_cannot_show_a_fault_does_not_pass(check, column, value):
    report = diagnosed(history(loss=falling(), **{column: np.full(100, value)}))
    assert report["checks"][check] in ("not-logged", "not-applicable")
