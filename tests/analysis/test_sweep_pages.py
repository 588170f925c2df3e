"""What a comparison says and draws of unfinished runs, copies and settings."""

import json
import re
import shutil
from pathlib import Path

import pytest
from support import falling, history, write_arguments, write_state

import reportgen
from reportgen.report.comparison import index


def run(name, score, rate=None, seed=0, rank=None, loss=None, **fields):
    loss = falling(20) + score if loss is None else loss
    path = write_state(history(loss=loss, eval_f1=[0.1, score]), f"runs/{name}/trainer_state.json", **fields)
    if rate:
        write_arguments(path.parent, learning_rate=rate, seed=seed)
    if rank:
        path.with_name("adapter_config.json").write_text(json.dumps({"r": rank}))


@pytest.fixture
def compare(monkeypatch):
    """Build the runs, and return the data of their index."""
    made = []
    make_index = index.make_index

    def keep(*arguments):
        made.append(make_index(*arguments))
        return made[-1]

    def build(**options):
        reportgen.build("runs", formats="json", **options)
        return made[-1]

    monkeypatch.setattr(index, "make_index", keep)
    return build


def column(table, title):
    position = [heading.text for heading in table.columns].index(title)
    return [row[position].text for row in table.rows]


def marks(chart):
    return {(note.kind, note.x, note.y, note.text) for curve in chart.curves for note in curve.notes}


def test_a_grid_marks_a_killed_run_and_a_failed_one_without_words(compare):
    for rank in (2, 8):
        run(f"low-r{rank}", 0.5 + rank / 100, 1e-4, rank=rank)
    run("mid-r2", 0.3, 1e-3, rank=2, max_steps=2000)
    run("mid-r8", 0.7, 1e-3, rank=8)
    run("high-r2", 0.6, 1e-2, rank=2, loss=[*falling(15), *[float("nan")] * 5])
    run("high-r8", 0.61, 1e-2, rank=8)
    figure = compare().figures[0]
    assert marks(figure.chart) == {
        ("unfinished", 1e-3, 0.3, ""),
        ("failed", 1e-2, 0.6, ""),
        ("best", 1e-3, 0.7, "0.7000"),
    }
    assert list(figure.chart.curves[0].x) == [1e-4, 1e-2]
    assert "A square" in figure.caption
    assert "A diamond" in figure.caption


@pytest.mark.parametrize("is_killed", [False, True])
def test_a_killed_run_leads_to_no_advice(compare, is_killed):
    run("a", 0.5, 1e-4)
    run("b", 0.3, 1e-3, **({"max_steps": 2000} if is_killed else {}))
    run("c", 0.6, 1e-2)
    made = compare()
    assert ("Try a higher" in made.summary) != is_killed
    assert (("unfinished", 1e-3, 0.3, "") in marks(made.figures[0].chart)) == is_killed


def test_a_setting_and_a_score_are_written_in_one_way(compare):
    for rate, scores in {3e-4: (0.4, 0.5), 3e-3: (0.7, 0.8)}.items():
        for seed, score in enumerate(scores):
            run(f"lr{rate}-seed{seed}", score, rate, seed)
    made = compare(baseline="learning_rate=3e-3")
    table = made.parts[0].table
    assert made.trouble is None
    assert made.summary.startswith(f"learning_rate=3e-3 has the best F1: {column(table, 'F1')[0]} (")
    assert [cell.text for cell in table.rows[0][:4]] == ["learning_rate=3e-3", "1", "0.7500 ± 0.0707", "baseline"]
    assert column(table, "learning_rate")[0] == "3e-3"
    assert [label for _, label in made.figures[0].chart.x.marks] == ["3e-4", "3e-3"]
    assert [curve.label for curve in made.figures[1].chart.curves] == ["learning_rate=3e-3", "learning_rate=3e-4"]
    assert made.data["groups"][0]["name"] == "learning_rate=0.003"


@pytest.mark.parametrize("copy", ["a-seed3", "a-seed1-backup"])
@pytest.mark.parametrize("rate", [None, 1e-3])
def test_a_copy_is_not_another_seed(compare, copy, rate):
    run("a-seed1", 0.5, rate, seed=1)
    run("a-seed2", 0.7, rate, seed=2)
    shutil.copytree("runs/a-seed1", f"runs/{copy}")
    made = compare()
    (group,) = made.data["groups"]
    assert (group["n"], group["mean"]) == (2, pytest.approx(0.6))
    assert f"not in the mean: {copy}." in made.summary


def test_seeds_with_equal_scores_are_no_copies(compare):
    for seed in (1, 2):
        run(f"a-seed{seed}", 0.5, loss=falling(20) + seed)
    assert compare().data["groups"][0]["n"] == 2


def test_runs_without_an_evaluation_are_not_said_to_be_for_other_tasks(compare):
    run("scored", 0.5)
    for rows in (30, 70):
        write_state(history(loss=falling(rows)), f"runs/plain{rows}/trainer_state.json")
    assert compare().summary == (
        "scored is not ranked, because no other run has an evaluation. "
        "2 runs are not ranked, because they have no evaluation."
    )


def test_a_narrow_page_folds_columns_and_loses_none(compare):
    settings = ("learning_rate", "weight_decay", "warmup_steps", "max_grad_norm", "gradient_accumulation_steps")
    for number in (1, 2):
        run(f"run-{number}", number / 4)
        write_arguments(f"runs/run-{number}", seed=0, **dict.fromkeys(settings, number))
    part = compare().parts[0]
    first, *folded = part.markdown_tables
    assert folded
    assert all(table.folded for table in folded)
    assert [heading.text for heading in first.columns[1:3]] == ["Rank", "F1"]
    shown = [heading.text for table in part.markdown_tables for heading in table.columns[1:]]
    assert sorted([*shown, "Ending"]) == sorted(heading.text for heading in part.table.columns[1:])


def test_an_unread_run_is_named_above_the_ranking():
    write_state(history(loss=falling(3)), "runs/good/trainer_state.json")
    Path("runs/torn").mkdir()
    Path("runs/torn/trainer_state.json").write_text("{x")
    reportgen.build("runs", formats="md")
    top = Path("output/index.md").read_text(encoding="utf-8").partition("\n## ")[0]
    assert re.search(r"1 run .*could not be read.*torn", top)
