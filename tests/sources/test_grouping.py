"""Logs with the same values are one run wherever they lie, and each other training is a run of its own."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from other_logs import bar, console_of, events_of, save, traceback_of
from support import falling, write_state

import reportgen


def rows_of(seed, total=100):
    losses = falling(total // 10, seed=seed).round(4).tolist()
    return [{"loss": loss, "learning_rate": 1e-4, "step": 10 * number} for number, loss in enumerate(losses, 1)]


def finished(rows):
    return [*rows, {"train_runtime": 60.0, "train_loss": 1.0, "step": rows[-1]["step"]}]


def printed(seed, total=100):
    return console_of(finished(rows_of(seed, total)), total) + "\n"


def as_events(folder, rows, time=1):
    save(f"{folder}/events.out.tfevents.{time}.secret-host.1.0", events_of(rows))


def as_console(folder, rows, time=1):
    save(f"{folder}/job-{time}.out", console_of(rows, 100))


def as_json_lines(folder, rows, time=1):
    save(f"{folder}/rows-{time}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))


def as_state(folder, rows, time=1):
    write_state(rows, f"{folder}/trainer_state.json")


@pytest.fixture
def runs_at(cli):
    def reports_by_name(*inputs):
        printed_json = cli("diagnose", "--json", *inputs).out
        assert "secret" not in printed_json
        return {report["name"]: report for report in json.loads(printed_json)}

    return reports_by_name


def last_losses(reports):
    return sorted(report["series"]["loss"]["last"]["value"] for report in reports.values())


def last_losses_of(*seeds):
    return sorted(rows_of(seed)[-1]["loss"] for seed in seeds)


@pytest.mark.parametrize("typed", ["project/night.log", "project", "project/*.log"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_each_training_in_a_console_log_is_a_run(runs_at, typed, encoding):
    save("project/night.log", (printed(1, 100) + printed(2, 200) + printed(3, 50)).encode(encoding))
    steps = {name: report["global_step"] for name, report in runs_at(typed).items()}
    assert steps == {"night-1": 100, "night-2": 200, "night-3": 50}
    assert reportgen.load(typed).global_step == reportgen.diagnose(typed)["global_step"] == 50


@pytest.mark.parametrize("bars", [True, False])
@pytest.mark.parametrize("ending", ["", "\n" + traceback_of("MemoryError")])
def test_a_training_that_died_keeps_its_own_ending(runs_at, bars, ending):
    log = save("train.log", console_of(rows_of(1)[:6], 100, bars=bars) + ending + console_of(finished(rows_of(2)), 100))
    died, last = runs_at(log).values()
    assert died["status"] == ("crashed" if ending else "incomplete")
    assert last["status"] == "finished"
    assert "crash" not in [finding["id"] for finding in last["findings"]]


def test_a_resume_joins_its_own_training_within_a_log(runs_at):
    resume = console_of(finished(rows_of(1)[5:]), 100, start=50)
    log = save("night.log", console_of(rows_of(1)[:6], 100) + "\n" + printed(2, 200) + resume)
    assert [report["series"]["loss"]["points"] for report in runs_at(log).values()] == [20, 10]


@pytest.mark.parametrize(
    "before",
    [printed(1), console_of(rows_of(1)[:4], 100) + "\n", bar(0, 100) + "\n" + traceback_of("MemoryError")],
    ids=["a repeat", "a first attempt with the same values", "a launch without rows"],
)
def test_launches_that_are_no_other_training(runs_at, before):
    reports = runs_at(save("train.log", before + printed(1)))
    assert [report["status"] for report in reports.values()] == ["finished"]


def test_each_training_in_json_lines_is_a_run(runs_at):
    as_json_lines(".", rows_of(1) + rows_of(2))
    assert last_losses(runs_at("rows-1.jsonl")) == last_losses_of(1, 2)


def test_an_output_folder_stays_one_run(runs_at):
    save("out/train.log", printed(1) + printed(2))
    save("out/config.json", "{}")
    assert last_losses(runs_at("out")) == last_losses_of(2)


def test_a_log_is_shared_among_output_folders(runs_at):
    as_state("project/a", rows_of(1))
    as_state("project/c", rows_of(3))
    save("project/night.log", printed(1) + printed(2) + printed(3))
    reports = runs_at("project")
    assert list(reports) == ["a", "c", "night"]
    assert last_losses(reports) == last_losses_of(1, 2, 3)


@pytest.mark.parametrize("folder", ["logs", "tb_out", "tensorboard/exp1", "runs/Jan05_12-30-00_secret", "."])
@pytest.mark.parametrize("write", [as_events, as_console, as_json_lines])
@pytest.mark.parametrize("seed", [1, 2])
def test_logs_beside_an_output_folder_join_it_by_their_values(runs_at, folder, write, seed):
    write_state(rows_of(1)[:5], "project/results/checkpoint-50/trainer_state.json", max_steps=100)
    write(f"project/{folder}", finished(rows_of(seed)))
    reports = runs_at("project")
    assert len(reports) == seed
    assert reports["results"]["global_step"] == (100 if seed == 1 else 50)


def test_two_kinds_of_log_need_no_state_to_be_one_run(runs_at):
    as_events("project/tb_out", finished(rows_of(1)))
    as_console("project/slurm", finished(rows_of(1)))
    assert len(runs_at("project")) == 1


def test_the_other_trainings_in_a_logging_dir_are_runs(runs_at):
    save("project/config.json", "{}")
    as_state("project/results", finished(rows_of(3)))
    for seed in (1, 2, 3):
        as_events("project/logs", finished(rows_of(seed)), time=10 * seed)
        as_events("project/logs", [{"eval_loss": seed, "step": 100}], time=10 * seed + 1)
    reports = runs_at("project")
    assert last_losses(reports) == last_losses_of(1, 2, 3)
    assert sorted(report["result"]["values"]["eval_loss"] for report in reports.values()) == [1, 2, 3]
    assert reportgen.load("project").name == "results"


def test_a_launch_with_abandoned_rows_is_no_run_of_its_own(runs_at):
    rows = rows_of(1)
    as_state("project/results", finished(rows))
    as_events("project/logs", rows[:5] + rows_of(2)[5:8], time=1)
    as_events("project/logs", finished(rows[5:]), time=2)
    assert list(runs_at("project")) == ["results"]


def test_an_equal_schedule_and_untrained_score_do_not_make_one_run(runs_at):
    untrained = {"eval_loss": 2.5, "step": 0}
    as_state("project/results", [untrained, *rows_of(1)])
    as_events("project/logs", [untrained, *({"loss": 1.0, "step": step} for step in (3, 6, 9))])
    assert len(runs_at("project")) == 2


def test_a_table_that_repeats_one_of_several_runs_is_no_run(runs_at):
    as_state("project/a", rows_of(1))
    as_state("project/b", rows_of(2))
    Path("project/plots").mkdir()
    for seed in (2, 3):
        with Path(f"project/plots/curve-{seed}.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, rows_of(seed)[0])
            writer.writeheader()
            writer.writerows(rows_of(seed))
    assert list(runs_at("project")) == ["a", "b", "curve-3"]


def test_the_reports_of_one_log_are_current_after_a_build():
    save("night.log", printed(1) + printed(2))
    assert len(reportgen.build("night.log", formats=["json"]).reports) == 2
    assert not reportgen.build("night.log", formats=["json"], check=True).stale


@pytest.mark.parametrize("ending", ["", traceback_of("MemoryError")])
def test_a_check_parses_no_log_that_holds_one_training(ending):
    save("train.log", printed(1) + ending)
    reportgen.build("train.log", formats=["json"])
    check = "reportgen.build('train.log', formats=['json'], check=True)"
    subprocess.run(
        [sys.executable, "-c", f"import reportgen, sys; {check}; assert 'numpy' not in sys.modules"], check=True
    )


def test_of_two_logs_with_one_name_the_later_gives_the_ending(runs_at):
    rows = rows_of(1)
    write_state(rows[:5], "project/results/checkpoint-50/trainer_state.json", max_steps=100)
    save("project/jobs/1/train.log", console_of(rows[:6], 100))
    save("project/jobs/2/train.log", console_of(rows[5:8], 100, start=50) + "\n" + traceback_of("MemoryError"))
    (report,) = runs_at("project").values()
    assert (report["status"], report["global_step"]) == ("crashed", 80)
