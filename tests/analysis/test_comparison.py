import re
from pathlib import Path

import pytest
from support import EXAMPLES, falling, history, tree, write_arguments, write_state

import reportgen


def sweep_run(name, wer, samples=500, **fields):
    rows = history(
        loss=falling(40), eval_wer=wer, eval_runtime=[10] * len(wer), eval_samples_per_second=[samples / 10] * len(wer)
    )
    return write_state(
        [row | {"epoch": row["step"] / 200} for row in rows], f"runs/{name}/trainer_state.json", **fields
    )


def index(source="runs", suffix="md", **config):
    reportgen.build(
        source,
        config=config
        | {
            "max_other_figures": 0,
            "figures": {name: {"hide": True} for name in ("loss", "error-rate", "learning-rate", "grad-norm")},
        },
        formats=[suffix],
    )
    return Path(f"output/index.{suffix}").read_text(encoding="utf-8")


def test_error_rates_are_ranked_in_one_unit_with_only_the_settings_that_differ():
    for name, wer, rate in [("a", [0.5, 0.3], 1e-4), ("b", [40, 20, 25], 3e-4)]:
        write_arguments(sweep_run(name, wer).parent, learning_rate=rate, seed=1, bf16=name == "b")
    assert "are not ranked" in index()
    text = index(comparison={"comparable": True})
    assert "b has the best WER: 25.00% (validation, 500 examples)" in text
    assert "| [b](b/report.md) | **1** | 25.00% | 3e-4 | true | " in text
    assert "| Rank | WER <sub>validation, 500 examples</sub> | learning_rate | bf16 | Best evaluation " in text
    assert "| seed" not in text


def test_unrelated_runs_have_no_winner():
    text = index(EXAMPLES)
    assert "not ranked" in text
    assert "Rank" not in text
    assert "the best" not in text


def test_another_eval_set_is_another_group():
    for name, samples in [("a", 500), ("b", 500), ("c", 900)]:
        sweep_run(name, [0.5, 100 / samples], samples)
    text = index()
    assert "a and b share the best WER of the 2 ranked runs" in text
    assert "[c](c/report.md)" in text.partition("## Runs without a rank")[2]


def test_scores_from_results_files_are_ranked():
    for name, score in [("a", 0.5), ("b", 0.7)]:
        write_state([], f"runs/{name}/trainer_state.json").with_name("eval_results.json").write_text(
            f'{{"eval_f1": {score}}}'
        )
    assert "b has the best F1: 0.7000 (validation)." in index()


def test_the_best_few_of_many_keep_one_colour_each():
    for number in range(10):
        sweep_run(f"r{number}", [0.9, 0.5 - number / 100])
    figures = re.findall(r"<figure.*?</ul>", index(suffix="html", comparison={"highlight": 2}), re.DOTALL)
    first, second = (re.findall(r"--series-(\d).*?</span>(\w+)", figure) for figure in figures)
    assert first == second
    assert [name for _, name in first] == ["r9", "r8"]
    assert first[0][0] != first[1][0]


@pytest.mark.parametrize(
    ("axis", "label", "end"),
    [("steps", "step", 400), ("epochs", "epoch", 2), ("progress", "share of the plan (%)", 50)],
)
def test_axes(axis, label, end):
    for name in "ab":
        sweep_run(name, [0.5, 0.3], max_steps=800)
    page = index(suffix="html", comparison={"axis": axis})
    assert f'"x":{{"label":"{label}"' in page
    assert f',{end}],"y":[50,30]' in page


def test_a_run_that_cannot_be_read_is_listed_with_its_reason():
    sweep_run("a", [0.5])
    sweep_run("b", [0.5]).write_text("")
    assert "- **b**: is empty" in index()


def test_the_index_follows_its_runs_and_one_run_leaves_it_alone(cli):
    for name in "ab":
        sweep_run(name, [0.5, 0.3])
    assert cli("build", "runs").code == cli("build", "runs", "--check").code == 0
    sweep_run("a", [0.5, 0.1])
    before = Path("output/index.md").read_bytes()
    assert cli("build", "runs/a").code == 0
    assert Path("output/index.md").read_bytes() == before
    assert "index.html" in cli("build", "runs", "--check").out
    assert cli("build", "runs").out.count("(unchanged)") == 2
    reportgen.build("runs", "fresh")
    assert tree("output") == tree("fresh")
