"""Every output gives the same number, and the scale of a rate changes no conclusion."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pytest
import yaml
from records import evaluation, evaluations_of, save_weights, write_record
from support import falling, history, write_arguments, write_state

import reportgen

EVALUATED = ("eval_wer", "eval_cer", "eval_accuracy", "eval_f1", "eval_loss")
NO_FIGURES = {"sections": ["results"], "card": {"figures": 0}}


def made_up_run(seed, folder, factor=1, is_finished=False, names=(*EVALUATED, "loss")):
    """Write a run of any length, headline, kind of weights and ending. `factor` scales its rate."""
    random = np.random.default_rng(seed)
    evaluations = int(random.integers(2, 9))
    errors = random.uniform(0.05, 0.9, evaluations)
    if random.random() < 0.6:
        errors[:-1] = np.sort(errors[:-1])[::-1]
    name = random.choice(names)
    columns = {"loss": falling(int(random.choice([10, 60])), 0.05, seed)}
    if name != "loss":
        rates = factor * (errors if name.endswith("er") else 1 - errors)
        columns |= {name: rates, "eval_loss": 2 * errors}
    rows, fields = history(**columns), {}
    scored = [row for row in rows if name in row]
    if name != "loss" and random.random() < 0.6:
        best = scored[int(errors.argmin())]
        fields = {"best_metric": best[name], "best_model_checkpoint": f"checkpoint-{best['step']}"}
    end = rows[-1]["step"] + int(random.choice([0, 0, 5]))
    shutil.rmtree(folder, ignore_errors=True)
    planned = end if is_finished else end * int(random.choice([1, 1, 2]))
    write_state(rows, f"{folder}/trainer_state.json", global_step=end, max_steps=planned, **fields)
    if random.random() < 0.7:
        write_arguments(folder, load_best_model_at_end=bool(fields and random.random() < 0.7))


@pytest.mark.parametrize("seed", range(40))
def test_every_output_gives_the_same_number(seed):
    for name in "ab":
        made_up_run(seed, f"runs/{name}", factor=100 if seed % 2 else 1)
    reportgen.build(
        "runs",
        formats="json,md",
        config=NO_FIGURES
        | {"comparison": {"comparable": True}, "figure_defaults": {"hide": True}, "max_other_figures": 0},
    )
    report, index = (json.loads(Path("output", name).read_bytes()) for name in ("a/report.json", "index.json"))
    result = report["result"]
    main, value = result["main"], result["values"][result["main"]]
    shown = re.findall(r" (\d+\.\d+%?)", Path("output/index.md").read_text(encoding="utf-8"))[0]
    factor = 100 if shown.endswith("%") and report["series"][main]["unit"] == "fraction" else 1
    assert float(shown.rstrip("%")) == pytest.approx(value * factor, rel=1e-3)
    # The index gives a score the decimals of its column, so only the value and the unit have to agree.
    in_the_verdict = re.findall(r" (\d+\.\d+%?)", report["verdict"])
    said = next(text for text in in_the_verdict if float(text.rstrip("%")) == pytest.approx(value * factor, rel=1e-3))
    assert said.endswith("%") == shown.endswith("%")
    assert f" {said}" in Path("output/a/report.md").read_text(encoding="utf-8").replace("**", "")
    assert index["runs"][0]["result"] == result
    assert index["groups"][0]["mean"] == pytest.approx(value)
    compared = reportgen.diff("output/a", "runs/b")["runs"][0]["scores"][main]
    assert (compared["old"], compared["new"], compared["better"]) == (value, value, None)
    card = reportgen.card("runs/a", task="t", dataset="d", dry_run=True, config=NO_FIGURES).text
    is_known = main != "loss" and not result["assumed"] and result["scored_at"] == result["step"]
    in_the_card = [float(cell) for cell in re.findall(r"\| (\d[\d.]*)%? ", card)]
    assert main == "loss" or pytest.approx(value * factor, rel=1e-3) in in_the_card
    assert card.startswith("---") == is_known
    if is_known:
        (published,) = yaml.safe_load(card.split("---")[1])["model-index"][0]["results"]
        assert {one["type"]: one["value"] for one in published["metrics"]}[main.removeprefix("eval_")] == value


def conclusions(report):
    answers = [one if isinstance(one, str) else one["answer"] for one in report["assessment"].values()]
    findings = [(one["id"], one["severity"], one["steps"]) for one in report["findings"]]
    return answers, findings, report["checks"], report["notices"], report["result"]["step"], report["result"]["main"]


@pytest.mark.parametrize("seed", range(100))
def test_a_rate_in_percent_changes_no_conclusion(seed):
    made_up_run(seed, "fraction")
    made_up_run(seed, "percent", factor=100)
    fraction, percent = reportgen.diagnose("fraction"), reportgen.diagnose("percent")
    assert conclusions(fraction) == conclusions(percent)
    assert fraction["verdict"] == percent["verdict"] or not fraction["result"]["main"].endswith("er")


def record_made_up_evaluations(seed, monkeypatch):
    """Record the evaluations of both runs, and a test of any weights. Return their name and that of the saved ones."""
    random = np.random.default_rng(seed)
    state = json.loads(Path("runs/b/trainer_state.json").read_bytes())
    recorded = evaluations_of(state["log_history"])
    stamps = ["start", "changed", f"w{state['global_step']}", *(f"w{one['step']}" for one in recorded[-3:])]
    tested = str(random.choice(stamps))
    recorded.append(evaluation("test", tested, "test", step=state["global_step"], f1=0.5))
    for name in "ab":
        write_record(f"runs/{name}", recorded)
    if random.random() < 0.3:
        return tested, None
    saved = str(random.choice([tested, tested, *stamps]))
    save_weights(monkeypatch, saved)
    return tested, saved


@pytest.mark.parametrize("seed", range(30))
def test_a_recorded_test_score_is_used_only_for_its_own_weights(seed, monkeypatch):
    for name in "ab":
        made_up_run(seed, f"runs/{name}", is_finished=True, names=EVALUATED)
    tested, saved = record_made_up_evaluations(seed, monkeypatch)
    report = reportgen.diagnose("runs/b", config={"expect": {"test_f1": {"max": 1}}})
    is_used = bool(report["result"]["test"])
    if saved:
        assert is_used == (tested == saved)
    else:
        assert report["result"]["basis"] != "recorded"
        assert not is_used or tested in ("changed", f"w{report['result']['step']}")
    assert (report["checks"]["expectation"] == "passed") == is_used
    assert ("split: test" in reportgen.card("runs/b", task="t", dataset="d", config=NO_FIGURES).text) == is_used


@pytest.mark.parametrize(("seed", "is_recorded"), [(seed, seed >= 40) for seed in range(70)])
def test_the_card_expect_the_gate_and_the_ranking_agree_on_whether_a_score_can_be_used(seed, is_recorded, monkeypatch):
    for name in "ab":
        made_up_run(seed, f"runs/{name}", is_finished=True, names=EVALUATED)
    if is_recorded:
        record_made_up_evaluations(seed, monkeypatch)
    elif seed % 4 == 0:
        Path("runs/b/model.safetensors").write_bytes(b"cut off")
    report = reportgen.diagnose("runs/b")
    result, main = report["result"], report["result"]["main"]
    is_confirmed = result["basis"] != "unconfirmed"
    doubts = [doubt["id"] for doubt in result["doubts"] if main in doubt["series"]]
    assert is_confirmed == (doubts == [])
    card = reportgen.card("runs/b", task="t", dataset="d", split="validation", config=NO_FIGURES).text
    assert ("model-index" in card) == is_confirmed

    # A bound that every value meets is also met by either of two assumed weights.
    is_only_assumed = doubts == ["assumed-weights"]
    can_be_checked = is_confirmed or (is_only_assumed and result["otherwise"][main] is not None)
    expected = reportgen.diagnose("runs/b", config={"expect": {main: {"max": 100}}})
    assert (expected["checks"]["expectation"] == "passed") == can_be_checked
    old = report | {"global_step": 1}  # The same scores, but not the same run.
    Path("report.json").write_text(json.dumps(old))
    assert reportgen.diff("report.json", "runs/b", max_regression="10000%")["passed"] == can_be_checked

    reportgen.build("runs", formats="json,md", config=NO_FIGURES | {"comparison": {"comparable": True}})
    row = next(line for line in Path("output/index.md").read_text(encoding="utf-8").splitlines() if "[b]" in line)
    groups = json.loads(Path("output/index.json").read_bytes())["groups"]
    is_ranked = next(group["rank"] for group in groups if group["name"] == "b") is not None
    assert (is_ranked and "unconfirmed" not in row) == is_confirmed
