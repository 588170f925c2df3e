"""One run from several logs, and why it died."""

import json
import shutil
from pathlib import Path

import pytest
from other_logs import bar, console_of, events_of, save, scalar, streams_of, traceback_of
from support import LOGS, falling, finding, history, tree, write_state

import reportgen

ROWS = [
    row | {key: round(value, 4) for key, value in row.items()} for row in history(loss=falling(20), eval_f1=[0.5, 0.8])
]
LAUNCH = "run/runs/Dec26_07-0{0}-00_secret-host/events.out.tfevents.{0}.secret-host.example.org.2.0"


def died_of(ending):
    return reportgen.diagnose(save("run/train.log", console_of(ROWS, 900) + bar(207, 900) + ending).parent)


def test_the_state_is_extended_and_later_scores_belong_to_no_saved_weights():
    report = reportgen.diagnose(LOGS / "killed")
    assert (report["status"], report["global_step"], report["max_steps"]) == ("incomplete", 137, 200)
    assert report["result"]["step"] == 80
    assert report["result"]["values"]["eval_f1"] == pytest.approx(0.4499, abs=1e-4)
    assert report["series"]["eval_f1"]["max"]["step"] == 120
    assert [Path(name).name[:6] for name in report["sources"]] == ["traine", "events", "train."]


def test_logs_that_add_nothing_are_no_sources_and_may_be_left_out_of_a_clone(cli):
    shutil.copytree(LOGS / "finished", "run")
    assert reportgen.diagnose("run")["sources"] == ["trainer_state.json"]
    assert cli("build", "run").code == 0
    shutil.rmtree("run/runs")
    Path("run/train.log").unlink()
    assert cli("build", "run", "--check").code == 0


def test_separate_trainings_are_never_spliced():
    write_state(ROWS)
    save(LAUNCH.format(1), events_of(ROWS))
    save(LAUNCH.format(2), events_of(history(loss=[5, 4, 3])))
    report = reportgen.diagnose("run")
    assert (report["global_step"], list(report["series"])) == (30, ["loss"])
    assert "trainer_state.json and runs/Dec26_07-01-00/" in report["notices"][0]


def test_an_evaluation_after_training_and_a_best_checkpoint_need_no_state():
    arguments = json.dumps({"load_best_model_at_end": True, "metric_for_best_model": "loss", "max_steps": 30})
    rows = [*history(loss=[3, 2, 1], eval_loss=[2, 1, 1.5]), {"step": 30, "train_loss": 2}]
    save(
        LAUNCH.format(1), scalar(0, "args/text_summary", tensor={"string_val": [arguments.encode()]}) + events_of(rows)
    )
    save(LAUNCH.format(2), events_of([{"step": 30, "eval_f1": 0.75}]))
    result = reportgen.diagnose("run")["result"]
    assert (result["weights"], result["step"], result["values"]) == ("best", 20, {"eval_f1": 0.75, "eval_loss": 1})


def test_the_config_limits_the_kinds():
    assert reportgen.diagnose(LOGS / "killed", config={"sources": "state"})["global_step"] == 80


def test_unrelated_logs_and_a_projects_own_are_no_runs():
    write_state(ROWS, "project/out/trainer_state.json")
    save("project/train.log", console_of(ROWS, 200))
    save("project/data/train.jsonl", '{"text": "a step and a loss"}\n')
    save("project/setup/pip.log", "Collecting torch\n")
    assert [report.name for report in reportgen.build("project", formats="json").reports] == ["out"]


@pytest.mark.parametrize(
    ("ending", "says"),
    [
        (traceback_of("torch.OutOfMemoryError: CUDA out of memory."), "GPU ran out of memory"),
        ("slurmstepd: error: Detected 1 oom_kill event in StepId=1.batch.", "host ran out of memory"),
        ("slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***", "time limit"),
        (traceback_of("OSError: [Errno 28] No space left on device"), "disk was full"),
        ("[rank1]:[E] Watchdog caught collective operation timeout: WorkNCCL", "NCCL operation timed out"),
        (traceback_of("RuntimeError: CUDA error: device-side assert triggered"), "device-side assert"),
        (
            traceback_of("Exception: Current loss scale already at minimum - cannot decrease"),
            "scale reached its minimum",
        ),
        ("\njob.sh: line 3: 12 Killed    python train.py\n", "process was killed"),
        (traceback_of("ValueError: bad shape") + traceback_of("a.b.ChildFailedError: "), "ValueError"),
    ],
)
def test_why_it_died(ending, says):
    write_state(ROWS, "run/checkpoint-200/trainer_state.json", max_steps=900)
    report = died_of(ending)
    crash = finding(report, "crash")
    assert (report["status"], crash["severity"], crash["step"]) == ("crashed", "error", 207)
    assert says in crash["message"]
    assert "checkpoint-200" in crash["message"]


@pytest.mark.parametrize(
    ("ending", "findings"),
    [
        (traceback_of("KeyboardInterrupt"), ["info"]),
        ("", []),
        ("Exception ignored in: <function>\n" + traceback_of("OSError: closed"), []),
        (traceback_of("OSError: an upload failed") + console_of(history(every=300, loss=[1]), 900)[60:], []),
        (traceback_of("MemoryError") + console_of([{"step": 210, "loss": 0.5}], 900, start=200), ["info"]),
    ],
    ids=["Ctrl-C", "it just stops", "an ignored error", "a caught error", "a later launch"],
)
def test_what_is_no_crash(ending, findings):
    report = died_of(ending)
    assert report["status"] == "incomplete"
    assert [one["severity"] for one in report["findings"] if one["id"] == "crash"] == findings


TIME_LIMIT = "slurmstepd: error: *** JOB 1 ON n1 CANCELLED AT 2026-01-01 DUE TO TIME LIMIT ***"
BANNER = "***** Running training *****\n  Num Epochs = 9\n  Total optimization steps = 900\n"
DIED = console_of(ROWS, 900) + bar(207, 900) + traceback_of("MemoryError")
ONE_STREAM = {
    "it died": DIED,
    "it just stops": console_of(ROWS, 900) + bar(207, 900),
    "a later launch": DIED
    + console_of([{"step": step, "loss": step / 999} for step in range(160, 220, 10)], 900, start=150),
    "a later launch that died at once": DIED + bar(0, 900) + traceback_of("ValueError: bad shape"),
    "evaluations alone": console_of([row for row in ROWS if "eval_f1" in row], 900) + bar(207, 900) + TIME_LIMIT,
    "no bars": BANNER + console_of(ROWS, 900, bars=False) + TIME_LIMIT,
    **{run: (LOGS / run / "train.log").read_bytes().decode() for run in ("finished", "oom-crash")},
}


def in_two_files(text):
    printed, errors = streams_of(text)
    save("two/run/job.out", printed)
    return save("two/run/job.err", errors).parent


@pytest.mark.parametrize("text", ONE_STREAM.values(), ids=ONE_STREAM)
def test_stdout_and_stderr_in_two_files_give_the_report_of_one(text):
    together = reportgen.diagnose(save("one/run/job.out", text).parent)
    assert reportgen.diagnose(in_two_files(text)) == together | {"sources": ["job.out", "job.err"]}


@pytest.mark.parametrize("rows", [[], ROWS], ids=["before its first row", "with its rows still in the buffer"])
def test_the_bar_tells_where_it_died_if_stdout_has_only_the_banner(rows):
    save("run/job.out", BANNER)
    save("run/job.err", streams_of(console_of(rows, 900))[1] + bar(207, 900) + TIME_LIMIT)
    assert finding(reportgen.diagnose("run"), "crash")["step"] == 207


def test_a_resume_that_stdout_does_not_show_has_its_steps_from_the_epoch():
    log = LOGS / "resumed" / "train.log"
    run = reportgen.load(in_two_files(log.read_bytes().decode()))
    assert run.series["loss"].steps.tolist() == reportgen.load(log).series["loss"].steps.tolist()
    assert "from the epochs" in run.notices[0]


def test_a_schedulers_message_in_a_file_of_its_own_counts_once_it_is_there(cli):
    save("run/job.out", console_of(ROWS, 900) + bar(207, 900))
    save("run/job.err", "Loading modules\n")
    assert reportgen.diagnose("run")["sources"] == ["job.out"]
    assert cli("build", "run").code == 0
    save("run/job.err", "Loading modules\n" + TIME_LIMIT)
    assert cli("build", "run", "--check").code == 1
    crash = finding(reportgen.diagnose("run"), "crash")
    assert crash["step"] == 207
    assert "time limit" in crash["message"]


def test_a_run_that_dies_before_its_first_row():
    report = reportgen.diagnose(save("run/nohup.out", bar(0, 50) + traceback_of("MemoryError")).parent)
    assert (report["status"], report["global_step"]) == ("crashed", 0)
    assert "out of memory" in finding(report, "crash")["message"]


def test_nothing_that_names_a_machine_or_a_person_reaches_a_report():
    save(LAUNCH.format(1), events_of(ROWS))
    error = "OSError: node gpu7-secret, 10.0.0.7:80, secret.example.org, '/home/secret a', KEY=secret hf_secret failed"
    died_of("{'HF_TOKEN': 'hf_secret', 'epoch': 1, 'loss': 'secret'}\n" + traceback_of(error))
    reportgen.build("run")
    published = b"".join(tree("output").values())
    assert b"OSError" in published
    assert not any(word in published for word in (b"secret", b"10.0.0.7", b"/home"))


def test_scores_of_unsaved_weights_are_not_published():
    died_of(traceback_of("MemoryError"))
    assert "model-index" not in reportgen.card("run", task="t", dataset="d").text
