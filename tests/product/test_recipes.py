"""A check, a kind of log and a format are each one record, and a forgotten step fails with its name."""

import math
from dataclasses import replace
from pathlib import Path

import pytest
from support import ROOT, diagnosed, falling, finding, history, tree, write_state

import reportgen
from reportgen.findings.check import Check, Need
from reportgen.findings.checks import all_checks
from reportgen.render.formats import FORMATS
from reportgen.sources.formats.kinds import LOG_KINDS, kind_on_the_hub

ROWS = history(loss=falling())


def test_a_check_without_a_line_in_the_config(monkeypatch):
    monkeypatch.setitem(all_checks(), "new", replace(all_checks()["crash"], id="new"))
    with pytest.raises(RuntimeError, match=r"'new' would never run.*config\.yaml"):
        diagnosed(ROWS)


def test_a_check_that_comes_before_the_one_that_explains_it(monkeypatch):
    monkeypatch.setitem(all_checks(), "crash", replace(all_checks()["crash"], explained_by=("overfitting",)))
    with pytest.raises(RuntimeError, match="'crash' depends on 'overfitting'"):
        diagnosed(ROWS)


def stand_in(monkeypatch, check):
    """Run a new check under the id and the settings of one that config.yaml lists."""
    monkeypatch.setitem(all_checks(), "stall", replace(check, id="stall"))


def test_the_check_in_the_manual(monkeypatch):
    recipe = (ROOT / "docs/architecture.md").read_text(encoding="utf-8").partition("### A check")[2]
    example = {}
    exec(recipe.partition("```python")[2].partition("```")[0], example)
    stand_in(monkeypatch, example["_negative_loss"])
    report = diagnosed(history(loss=[2, 1, 0.5, -0.5, -1]))
    assert finding(report, "stall")["message"].endswith("It is first below zero at step 40.")
    assert diagnosed(ROWS)["checks"]["stall"] == "passed"


@pytest.mark.parametrize(
    ("columns", "ending"),
    [
        ({"loss": [3, 2, 1], "kl": [0.1, 0.2]}, "passed"),
        ({"loss": [3, 2, 1], "kl": [0.1]}, "too-short"),
        ({"loss": [3, math.nan, 1], "kl": [0.1, 0.2]}, "too-short"),
        ({"loss": [3]}, "not-logged"),
        ({"loss": [3, 2, 1], "eval_kl": [0.1, 0.2]}, "not-logged"),
    ],
)
def test_a_check_is_called_only_if_its_needs_are_met(monkeypatch, columns, ending):
    calls = []

    @Check("new", "A new check", needs=(Need("training-loss", min_rows=3), Need("kl", min_rows=2)))
    def check(facts, settings, loss, kl):
        calls.append((loss.name, kl.name))
        return "passed"

    stand_in(monkeypatch, check)
    assert diagnosed(history(**columns))["checks"]["stall"] == ending
    assert calls == ([("loss", "kl")] if ending == "passed" else [])


def test_a_check_without_an_argument_for_its_need():
    record = Check("new", "A new check", needs=(Need("training-loss"),))
    with pytest.raises(TypeError, match=r"'new' must take.*a metric for each need"):
        record(lambda facts, settings: "passed")


def test_a_kind_of_log_that_the_config_does_not_list(monkeypatch):
    monkeypatch.setitem(LOG_KINDS, "new", replace(LOG_KINDS["jsonl"], name="new"))
    with pytest.raises(RuntimeError, match=r"'new' would never be read.*config\.yaml"):
        diagnosed(ROWS)


@pytest.mark.parametrize("kind", LOG_KINDS.values(), ids=LOG_KINDS)
def test_each_kind_of_log_is_fetched_from_the_hub(kind):
    assert {kind_on_the_hub(glob.replace("*", "x")) for glob in kind.on_the_hub} == {kind.name}


def test_a_new_format_gets_the_form_of_figure_that_it_asks_for(monkeypatch):
    def links(name, report, figures, config):
        return "\n".join(figure.image for figure in figures)

    monkeypatch.setitem(FORMATS, "new", replace(FORMATS["md"], report_file="report.txt", text=links))
    reportgen.build(write_state(ROWS), formats="new")
    assert Path("output/run/report.txt").read_text() == "figures/loss.png"
    assert "figures/loss.png" in tree("output/run")
