"""An error in console output belongs to the launch or script that raised it, and a stream can run out."""

import json

import pytest
from other_logs import bar, console_of, save, streams_of, traceback_of
from support import falling, finding, history, write_state

import reportgen

ROWS = history(loss=falling(20), eval_loss=[1, 0.5])
SUMMARY = {"step": 200, "train_runtime": 100.0, "train_steps_per_second": 2.0, "train_loss": 1.0}
FINISHED = console_of([*ROWS, SUMMARY], 200) + "\n"
ERROR = 'Traceback (most recent call last):\n  File "score.py", line 9, in <module>\n    main()\nKeyError: 1\n'
IN_SAVE = ERROR.replace("<module>", "save_model")
KILLED = "job.sh: line 3: 12 Killed    python train.py\n"
RAN_OUT = (
    "\nThere seems not to be a single sample in your epoch_iterator, stopping training at step 200! This is expected "
    "if you're using an IterableDataset and set num_steps (900) higher than the number of available samples.\n"
)
SUMMARY_LINE = "{'train_runtime': 100.0, 'train_steps_per_second': 9.0, 'train_loss': 1.0, 'epoch': 2.0}\n"


def answers(report):
    return report["assessment"]["overall"], report["assessment"]["ended"]["answer"]


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        ("Model saved to ./final\n" + ERROR, ("sound", "yes")),
        ("Model weights saved in out/model.safetensors\n" + KILLED, ("sound", "yes")),
        ("Saved the adapter\n" + bar(0, 7) + bar(3, 7) + ERROR, ("sound", "yes")),
        (ERROR, ("unclear", "yes")),
        (ERROR + "Model saved\n", ("unclear", "yes")),
        (bar(0, 7) + bar(3, 7) + KILLED, ("unclear", "yes")),
        ("Model saved\n" + IN_SAVE, ("unclear", "yes")),
        (IN_SAVE, ("faulty", "no")),
        ("No model was saved\n" + KILLED, ("faulty", "no")),
        (KILLED, ("faulty", "no")),
    ],
)
def test_an_error_after_the_summary_is_reported_and_spoils_only_the_final_save(ending, expected):
    report = reportgen.diagnose(save("job.log", FINISHED + ending))
    assert (report["status"], *answers(report)) == ("finished", *expected)
    assert finding(report, "crash")["severity"] != "info"


@pytest.mark.parametrize("first_launch", ["", bar(0, 200), console_of(history(loss=[9, 8]), 200)])
def test_an_error_before_a_launch_that_completed_is_no_fault_of_its_weights(first_launch):
    log = save("job.log", first_launch + traceback_of("MemoryError") + FINISHED)
    built = reportgen.build(log, formats="json").reports
    reports = [json.loads((report.folder / "report.json").read_bytes()) for report in built]
    assert [answers(report) for report in reports if report["status"] == "finished"] == [("sound", "yes")]


def test_an_old_error_in_an_appended_error_stream_is_no_fault_of_the_weights():
    save("run/job.out", streams_of(FINISHED)[0])
    save("run/job.err", KILLED)
    assert answers(reportgen.diagnose("run")) == ("unclear", "yes")


RAN_DRY = {
    "bars": console_of(ROWS, 900) + RAN_OUT + SUMMARY_LINE,
    "no bars": console_of(ROWS, 900, bars=False) + RAN_OUT + SUMMARY_LINE,
    "at a resume": console_of(ROWS, 900) + "\n" + bar(0, 900) + RAN_OUT + SUMMARY_LINE,
}


@pytest.mark.parametrize("has_two_streams", [False, True])
@pytest.mark.parametrize("text", RAN_DRY.values(), ids=RAN_DRY)
def test_a_run_whose_data_ran_out_did_not_end_as_planned(text, has_two_streams):
    if has_two_streams:
        text, errors = streams_of(text)
        save("run/job.err", errors)
    report = reportgen.diagnose(save("run/job.out", text).parent)
    assert (report["status"], report["global_step"], report["max_steps"]) == ("early-stopped", 200, 900)
    assert answers(report) == ("sound", "no")
    assert report["series"]["loss"]["points"] == 20


@pytest.mark.parametrize(
    ("fields", "ended"),
    [
        ({"max_steps": 900}, "unclear"),
        ({"max_steps": 201}, "yes"),
        (
            {
                "max_steps": 900,
                "stateful_callbacks": {"EarlyStoppingCallback": {"args": {"early_stopping_patience": 2}}},
            },
            "yes",
        ),
    ],
)
def test_a_state_that_ends_far_short_of_its_plan_needs_early_stopping(fields, ended):
    write_state([*ROWS, SUMMARY], **fields)
    assert answers(reportgen.diagnose("run")) == ("sound", ended)


def test_the_checkpoint_that_the_trainer_loaded_is_recorded():
    loaded = "Loading best model from out/checkpoint-200 (score: 0.5).\n"
    best = reportgen.load(save("job.log", console_of(ROWS, 200) + loaded + SUMMARY_LINE)).header.best
    assert (best.checkpoint_step, best.value, best.was_loaded) == (200, 0.5, True)
