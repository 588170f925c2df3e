"""A hint for the author reaches the terminal and the API, and stays off the pages."""

import json
from pathlib import Path

import pytest
from support import falling, history, write_state

import reportgen
from reportgen.notices import for_author, for_readers, with_hint


def pages(folder, name):
    return [Path(folder, f"{name}.{suffix}").read_text(encoding="utf-8") for suffix in ("html", "md")]


def test_readers_get_each_notice_once_and_without_its_hint():
    notices = ["Plain.", with_hint("Cause.", "One hint."), with_hint("Cause.", "Another."), for_author("Only a hint.")]
    assert notices == ["Plain.", "Cause. One hint.", "Cause. Another.", "Only a hint."]
    assert for_readers(notices) == ("Plain.", "Cause.")


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_page_names_an_unusable_file_but_not_the_setting_that_would_help(jobs):
    for name in ("a", "b"):
        write_state(history(loss=falling()), f"runs/{name}/trainer_state.json")
        Path(f"runs/{name}/predictions.csv").write_text("one,two\nx,y\n")
    Path("reportgen.yaml").write_text("predictions: {prediction: third}\nmetrics: {main: [eval_nothing]}\n")

    report = reportgen.build("runs", jobs=jobs).reports[0]

    for setting in ("predictions.prediction", "metrics.main"):
        assert any(setting in notice for notice in report.notices)
        assert not any(setting in page for page in pages(report.folder, "report"))
    assert all("predictions.csv" in page for page in pages(report.folder, "report"))
    assert json.loads((report.folder / "report.json").read_text())["notices"] == list(report.notices)


def test_the_comparison_gives_the_cause_of_an_unread_run_without_the_advice():
    for name in ("a", "b", "c"):
        write_state(history(loss=falling()), f"runs/{name}/trainer_state.json")
    Path("runs/c/trainer_state.json").write_text("")

    (error,) = reportgen.build("runs").errors

    assert error.advice in str(error)
    for page in pages("output", "index"):
        assert error.cause in page
        assert error.advice not in page
