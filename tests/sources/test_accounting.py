"""Every file and every row is either in a report or named in one of its notices."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from other_logs import bar, console_of, events_of, save, traceback_of
from support import falling, finding, history, write_state

import reportgen
from reportgen.sources.formats import launch


def training(seed, rows=20):
    return history(loss=np.round(falling(rows, seed=seed), 4).tolist())


def finished(rows):
    summary = {"step": rows[-1]["step"], "train_runtime": 9.0, "train_loss": 1.0}
    return console_of([*rows, summary], rows[-1]["step"])


def built(*inputs):
    result = reportgen.build(inputs, formats="json")
    assert result.errors == ()
    return {one.name: json.loads((one.folder / "report.json").read_bytes()) for one in result.reports}


def rows_accounted_for(report):
    left_out = re.findall(r"(?:Left out|branch \() ?([\d,]+) ", " ".join(report["notices"]))
    return report["series"]["loss"]["points"] + sum(int(rows.replace(",", "")) for rows in left_out)


def steps_of_a_messy_log(random):
    """Steps with resumes, rows written twice and a second writer, in any mix."""
    steps = list(range(10, 10 * random.integers(8, 60), 10))
    if random.random() < 0.5:
        died, checkpoint = sorted(random.integers(2, len(steps), 2), reverse=True)
        steps = steps[:died] + steps[checkpoint:]
    if random.random() < 0.3:
        twice = random.integers(len(steps))
        steps.insert(twice, steps[twice])
    elif random.random() < 0.5 and steps == sorted(steps):
        lag = random.integers(2, 6)
        turns = [*enumerate(steps), *((turn + lag + 0.5, step) for turn, step in enumerate(steps))]
        steps = [step for _, step in sorted(turns)]
    return steps


@pytest.mark.parametrize("seed", range(40))
def test_rows_read_equal_rows_kept_plus_rows_named_in_a_notice(seed):
    random = np.random.default_rng(seed)
    rows = [{"step": step, "loss": round(random.uniform(1, 2), 4)} for step in steps_of_a_messy_log(random)]
    logs = [
        write_state(rows),
        save("lines/log.jsonl", "".join(json.dumps(row) + "\n" for row in rows)),
    ]
    assert [rows_accounted_for(reportgen.diagnose(path)) for path in logs] == [len(rows)] * len(logs)


@pytest.mark.parametrize("seed", range(20))
def test_rows_that_share_a_rounded_epoch_are_all_kept(seed):
    random = np.random.default_rng(seed)
    rows, per_epoch = random.integers(20, 300), random.integers(100, 3000)
    banner = f"***** Running training *****\n  Num Epochs = 1\n  Total optimization steps = {max(per_epoch, rows)}\n"
    printed = [
        {"loss": round(2 - step / 999, 4), "epoch": round(step / float(max(per_epoch, rows)), 2)}
        for step in range(1, rows + 1)
    ]
    report = reportgen.diagnose(save("run/train.log", banner + "\n".join(map(str, printed))))
    assert report["series"]["loss"]["points"] == rows
    assert report["global_step"] == rows


@pytest.mark.parametrize("typed", ["logs", "logs/*.out"])
def test_a_pile_of_logs_gives_a_run_for_each_training(typed):
    first, second = training(1), training(2)
    save("logs/slurm-1.out", console_of(first[:12], 200) + traceback_of("MemoryError"))
    save("logs/slurm-2.out", finished(second))
    save("logs/slurm-3.out", console_of(first[10:], 200, start=100))
    save("logs/slurm-4.out", console_of(second[:5], 200))
    reports = built(typed)
    assert {name: one["series"]["loss"]["points"] for name, one in reports.items()} == {"slurm-1": 20, "slurm-2": 20}
    assert reports["slurm-1"]["sources"] == ["logs/slurm-1.out", "logs/slurm-3.out"]
    assert Path("output/index.html").exists() or Path("output/index.json").exists()


def test_a_function_that_takes_one_run_takes_the_latest_and_names_the_others():
    save("pile/a.log", "2026-03-02 10:00:00 start\n" + finished(training(1, 10)))
    save("pile/b.log", "03/01/2026 10:00:00 start\n" + finished(training(2)))
    report = reportgen.diagnose("pile")
    assert (report["name"], report["global_step"]) == ("pile", 100)
    assert any("b.log" in notice for notice in report["notices"])
    assert reportgen.load("pile").global_step == 100
    assert reportgen.card("pile").path == Path("pile/README.md")


@pytest.mark.parametrize("second", ["resume.log", "train2.log"])
@pytest.mark.parametrize("is_output_folder", [False, True])
def test_a_resume_is_joined_whatever_its_file_is_called(second, is_output_folder):
    rows = training(1)
    save("run/train.log", console_of(rows[:12], 200))
    save(f"run/{second}", console_of(rows[10:], 200, start=100))
    if is_output_folder:
        save("run/config.json", "{}")
    assert built("run")["run"]["series"]["loss"]["points"] == 20


def test_an_output_folder_stays_one_run():
    write_state(training(1))
    save("run/old.log", finished(training(2)))
    save("run/rank1.log", "***** Running training *****\n")
    notices = " ".join(built("run")["run"]["notices"])
    assert "old.log" in notices
    assert "rank1.log was not used" in notices


def test_the_log_of_a_sweep_gives_each_run_its_own_ending():
    rows = {"a": training(1), "b": training(2)}
    write_state(rows["a"][:10], "project/a/checkpoint-100/trainer_state.json", max_steps=200)
    write_state(rows["b"], "project/b/trainer_state.json")
    save("project/sweep.log", console_of(rows["a"][:15], 200) + traceback_of("MemoryError") + finished(rows["b"]))
    reports = built("project")
    assert {name: one["status"] for name, one in reports.items()} == {"a": "crashed", "b": "finished"}
    assert finding(reports["a"], "crash")["step"] == 150
    assert not any("crash" in str(one) for one in reports["b"]["findings"])


def test_an_unrelated_log_beside_a_run_is_a_run_and_load_still_gives_the_first():
    write_state(training(1), "project/out/trainer_state.json")
    save("project/other.log", finished(training(2)))
    assert built("project").keys() == {"out", "other"}
    assert reportgen.load("project").name == "out"


def test_a_file_without_rows_costs_only_a_notice():
    save("sweep/a/runs/Mar12_14-16-02_secret/events.out.tfevents.1.secret", events_of(training(1)))
    save("sweep/b/runs/Mar12_14-16-03_secret/events.out.tfevents.2.secret", b"")
    (report,) = built("sweep").values()
    (notice,) = report["notices"]
    assert notice.startswith("b/runs/Mar12_14-16-03/events.out.tfevents.2 was not used")


def test_an_error_after_the_summary_reaches_a_run_that_has_a_state():
    rows = training(1)
    write_state([*rows, {"step": 200, "train_runtime": 9.0, "train_loss": 1.0}])
    save("run/train.log", finished(rows) + traceback_of("OSError: [Errno 28] No space left on device"))
    report = reportgen.diagnose("run")
    assert report["status"] == "finished"
    assert "disk was full" in finding(report, "crash")["message"]


def test_the_bar_that_tqdm_draws_on_exit_is_no_progress():
    text = console_of(training(1), 900) + traceback_of("ValueError: bad") + bar(203, 900) + "\n"
    assert finding(reportgen.diagnose(save("run/train.log", text)), "crash")["step"] == 203


def test_eval_sets_that_log_a_metric_under_one_name_keep_a_curve_each():
    sets = {"a": 0.25, "b": 0.75}
    rows = [
        {"step": step, f"eval_{name}_loss": 1.0, f"eval_{name}_runtime": 1.0, "eval_mean_token_accuracy": value}
        for step in (10, 20)
        for name, value in sets.items()
    ]
    series = reportgen.load(write_state(rows)).series
    assert {name: series[f"eval_{name}_mean_token_accuracy"].values[-1] for name in sets} == sets


SWAPPED = """### Training results

| Training Loss | Epoch | Step | Accuracy | Validation Loss |
|:-:|:-:|:-:|:-:|:-:|
| 0.6 | 1 | 10 | 0.8 | 0.5 |
| 0.5 | 2 | 20 | 0.9 | 0.4 |
| 0.4 | 3 | 30 | 0.3 | 0.91 |
| 0.3 | 4 | 40 | 0.2 | 0.92 |
"""
STATED = "It achieves the following results on the evaluation set:\n- Loss: {}\n- Accuracy: {}\n\n"


@pytest.mark.parametrize(
    ("stated", "accuracies", "says"),
    [
        (STATED.format(0.2, 0.92), [0.8, 0.9, 0.91, 0.92], "step 30"),
        (STATED.format(0.4, 0.9), [0.8, 0.9, 0.91, 0.92], "reordered"),
        (STATED.format(0.7, 0.7), [0.8, 0.9], "ambiguous"),
        ("", [0.8, 0.9], "ambiguous"),
    ],
)
def test_the_columns_of_a_card_are_repaired_only_with_proof(stated, accuracies, says):
    save("run/README.md", stated + SWAPPED)
    assert reportgen.load("run").series["eval_accuracy"].values.tolist() == accuracies
    assert says in " ".join(reportgen.diagnose("run")["notices"])


@pytest.mark.parametrize(
    ("name", "contents"),
    [
        ("train.log", console_of(training(1), 200)),
        ("log.jsonl", "".join(json.dumps(row) + "\n" for row in training(1))),
        ("events.out.tfevents.1", events_of(training(1))),
    ],
    ids=["console", "jsonl", "events"],
)
def test_too_many_rows_are_refused_before_any_is_parsed(name, contents, monkeypatch):
    monkeypatch.setattr(launch, "MAX_ROWS", 10)
    monkeypatch.setattr(launch.Rows, "add", lambda *_: pytest.fail("A row was parsed."))
    with pytest.raises(reportgen.ReportgenError, match="5,000,000 rows"):
        reportgen.load(save(name, contents))
