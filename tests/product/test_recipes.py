"""A check, a kind of log and a format are each one record, and a forgotten step fails with its name."""

from dataclasses import replace
from pathlib import Path

import pytest
from support import diagnosed, falling, history, tree, write_state

import reportgen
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
