"""W&B's own log. The real files come from tests/data/wandb/make.py."""

import json
import math
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from other_logs import bar, console_of, save, traceback_of
from support import ROOT, falling, history, tree
from wandb_files import ARGUMENTS, arguments, exited, items, printed, trainer_row, wandb_file

import reportgen
from reportgen.sources.file_names import MAX_STATE_BYTES
from reportgen.sources.formats.wandb_file import read_wandb
from reportgen.sources.formats.wandb_records import BLOCK_BYTES, MAGIC, output_dir_of, record_class
from reportgen.sources.hashing_reader import HashingReader

PROJECTS = ROOT / "tests/data/wandb"
VERSIONS = ["current", "2023"]
NAME = "run-abc.wandb"

ROWS = history(loss=falling(10))
TRAINING = [trainer_row(row) for row in ROWS]
SUMMARY = trainer_row({"step": 100, "train_loss": 1.0, "train_runtime": 9.0, "total_flos": 1e9})


def real_files(project):
    return sorted((PROJECTS / project).glob("wandb/*/*.wandb"))


def true_rows(project):
    return [json.loads(line) for line in (PROJECTS / project / "truth.rows").read_text().splitlines()]


def launches_of(path):
    return read_wandb(path, HashingReader())


def rows_of(launch):
    return list(launch.rows_at(launch.steps.argsort()).values())


def loaded(*records):
    return reportgen.load(save(NAME, wandb_file(records)))


def loaded_alone(project):
    """The run of a project's only file, away from the output folder and the console output."""
    (path,) = real_files(project)
    return reportgen.load(shutil.copy(path, NAME))


# Real files


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("name", ["finished", "crashed", "resumed", "twice"])
def test_the_rows_are_exactly_the_trainers(version, name):
    project = f"{version}/{name}"
    rows = [row for path in real_files(project) for launch in launches_of(path) for row in rows_of(launch)]
    assert [row for row in rows if "test_loss" not in row] == true_rows(project)


@pytest.mark.parametrize("version", [*VERSIONS, "2024"])
def test_a_finished_run(version):
    run = loaded_alone(f"{version}/finished")
    assert (run.status, run.global_step, run.max_steps, run.crash) == ("finished", 40, 40, None)
    assert run.series["eval_loss"].steps.tolist() == [10, 20, 30, 40]
    (summary,) = [row for row in true_rows(f"{version}/finished") if "train_loss" in row]
    assert run.summary.mean_loss == summary["train_loss"]
    assert run.setup.hyperparameters["learning_rate"] == 5e-3
    assert "max_length" not in run.setup.hyperparameters  # In transformers 4, every model's config has one.
    assert run.setup.model["base_model"] == "tiny-bert"
    assert run.notices == ()


def test_a_summary_that_is_written_at_the_exit_is_the_last_trainers():
    (path,) = real_files("2024/twice")
    first, second = launches_of(path)
    assert rows_of(second) == true_rows("2024/twice")[first.row_count :]
    assert "train_loss" not in rows_of(first)[-1]
    assert first.ending.sign == "seen"


@pytest.mark.parametrize("version", ["current", "2024"])
def test_the_scores_of_predict_follow_the_training(version):
    run = loaded_alone(f"{version}/finished")
    assert [final.source for final in run.final if "test_loss" in final.values] == ["after-summary"]


@pytest.mark.parametrize("version", VERSIONS)
def test_a_crashed_run(version):
    run = loaded_alone(f"{version}/crashed")
    assert (run.status, run.global_step, run.max_steps) == ("crashed", 34, 40)
    assert run.crash.event == "the GPU ran out of memory"


def test_an_interrupted_run():
    run = loaded_alone("current/interrupted")
    assert (run.status, run.crash.is_interruption) == ("incomplete", True)


@pytest.mark.parametrize("version", VERSIONS)
def test_a_killed_run_has_the_rows_that_were_written(version):
    (path,) = real_files(f"{version}/killed")
    (launch,) = launches_of(path)
    assert launch.row_count > 20
    assert rows_of(launch) == true_rows(f"{version}/killed")[: launch.row_count]
    run = loaded_alone(f"{version}/killed")
    assert (run.status, run.max_steps, run.crash, run.notices) == ("incomplete", 40, None, ())


@pytest.mark.parametrize("version", VERSIONS)
def test_each_trainer_has_its_own_arguments(version):
    (path,) = real_files(f"{version}/twice")
    launches = launches_of(path)
    assert [launch.origin.output_dir for launch in launches] == ["first", "second"]
    assert [launch.setup.hyperparameters["learning_rate"] for launch in launches] == [5e-3, 1e-2]
    assert output_dir_of(path) == "first"


def test_the_calls_of_a_script_without_the_trainer_are_only_counted():
    run = loaded_alone("current/own-loop")
    assert (run.unit, run.status, run.max_steps) == ("row", "unknown", None)
    assert run.series["loss"].values.tolist() == [1 / call for call in range(1, 13)]
    assert run.series["val/loss"].steps.tolist() == [5, 10, 15]
    assert run.series["val/loss"].prefix == "val"


@pytest.mark.parametrize("project", ["current/finished", "current/crashed", "2023/crashed", "current/own-loop"])
def test_nothing_private_reaches_a_report(project):
    (path,) = real_files(project)
    assert b"private-host" in path.read_bytes()
    assert b"/home/private-user" in path.read_bytes()
    result = reportgen.build(shutil.copy(path, NAME), "out", formats=["html", "md", "json"])
    assert len(result.reports) == 1
    assert [name for name, contents in tree("out").items() if b"private-" in contents] == []


# The Trainer's rows


def test_values_keep_their_names_and_nan():
    evaluation = {("eval/f1", "macro"): 0.5, ("eval/f1", "micro"): 0.6, "train/epoch": 1, "train/global_step": 100}
    run = loaded(arguments(), *TRAINING, items("history", evaluation), trainer_row({"step": 110, "loss": math.nan}))
    assert set(run.series) == {"loss", "eval_f1/macro", "eval_f1/micro"}
    assert math.isnan(run.series["loss"].values[-1])


def test_what_the_script_logs_beside_the_trainer_is_left_out_with_a_notice():
    early = items("history", {"examples": 9, "_step": 0})
    own = {"loss": 7, "eval/wer": 0.3, ("table", "_type"): "table-file", ("table", "ncols"): 3}
    run = loaded(early, arguments(), *TRAINING[:5], items("history", own | {"train/global_step": 50}), *TRAINING[5:])
    assert list(run.series) == ["loss"]
    assert run.series["loss"].values.tolist() == [row["loss"] for row in ROWS]
    (notice,) = run.notices
    assert notice.endswith("eval/wer, examples and loss.")


def test_predict_needs_no_step_after_training():
    run = loaded(arguments(), *TRAINING, SUMMARY, items("history", {"test/f1": 0.5}))
    assert (run.final[-1].source, run.final[-1].values, run.notices) == ("after-summary", {"test_f1": 0.5}, ())


def test_a_summary_without_its_values_still_ends_the_training():
    evaluation = trainer_row({"step": 100, "eval_loss": 0.5})
    run = loaded(arguments(max_steps=200), *TRAINING, trainer_row({"step": 100}), evaluation)
    assert (run.status, list(run.series)) == ("early-stopped", ["loss"])
    assert [(final.source, final.values) for final in run.final] == [("after-summary", {"eval_loss": 0.5})]


def test_rows_that_keep_lacking_their_values_are_no_summary():
    """The Trainer sends a script's own `train_loss` to the summary too."""
    records = [record for row in ROWS for record in (trainer_row(row), trainer_row({"step": row["step"]}))]
    assert loaded(arguments(max_steps=200), *records).status == "incomplete"


def test_a_copy_of_the_summary_is_no_second_summary():
    copy = items("summary", {"train_loss": 1.0, "total_flos": 1e9})
    run = loaded(arguments(), *TRAINING, SUMMARY, copy, trainer_row({"step": 100, "eval_loss": 0.5}))
    assert [final.source for final in run.final] == ["summary", "after-summary"]


def test_arguments_that_are_sent_again_begin_no_launch():
    path = save(NAME, wandb_file([arguments(), *TRAINING[:5], arguments(), *TRAINING[5:], SUMMARY, arguments()]))
    assert [launch.row_count for launch in launches_of(path)] == [11]


def test_a_second_trainer_that_only_evaluates_gives_no_score_before_training():
    run = loaded(arguments(), *TRAINING, SUMMARY, arguments(), trainer_row({"step": 0, "eval_loss": 0.1}), exited(0))
    assert (run.status, list(run.series)) == ("finished", ["loss"])


def test_the_settings_of_a_sweep_and_of_an_adapter():
    chosen = {"config": {"items": [{"key": b"learning_rate", "value_json": b"0.003"}]}}
    adapter = {"peft_type": "LORA", "r": 8, "base_model_name_or_path": "acme/base"}
    config = {"peft_config": {"default": adapter}, "temperature": 1.0} | ARGUMENTS | {"beta": 0.1}
    run = loaded(record_class()(run=chosen).SerializeToString(), items("config", config), *TRAINING)
    assert run.setup.hyperparameters == {"learning_rate": 0.003, "beta": 0.1}
    assert run.setup.model == {"base_model": "acme/base", "adapter": "LORA", "lora_rank": 8}


@pytest.mark.parametrize(("epoch", "planned"), [(1000 / 7500, 15_000), (0.13, None)])
def test_a_rounded_epoch_gives_no_plan(epoch, planned):
    run = loaded(arguments(num_train_epochs=2), trainer_row({"step": 1000, "loss": 1, "epoch": epoch}))
    assert run.max_steps == planned


# The ending

ERROR = printed(console_of(ROWS, 200) + bar(104, 200) + traceback_of("OSError: No space left on device"))


@pytest.mark.parametrize(
    ("ending", "status", "step"),
    [
        ([], "incomplete", 100),
        ([exited(0)], "incomplete", 100),  # As after `finally: wandb.finish()`.
        ([exited(1)], "crashed", 100),
        ([exited(255)], "incomplete", 100),
        ([ERROR], "crashed", 104),
        ([ERROR, exited(1)], "crashed", 104),
        ([ERROR, exited(0)], "incomplete", 104),
        ([SUMMARY, exited(0)], "early-stopped", 100),
    ],
)
def test_the_exit_code_and_the_console_give_the_ending(ending, status, step):
    run = loaded(arguments(max_steps=200), *TRAINING, *ending)
    assert (run.status, run.global_step) == (status, step)


def test_the_end_of_a_long_console_output_is_enough():
    rows = history(loss=falling(3000))
    error = bar(30_004, 40_000) + traceback_of("OSError: No space left on device")
    output = [printed(line) for line in (console_of(rows, 40_000) + error).splitlines(keepends=True)]
    run = loaded(arguments(), *map(trainer_row, rows), *output, exited(1))
    assert (run.global_step, run.max_steps, run.crash.event) == (30_004, 40_000, "the disk was full")


def test_an_error_belongs_to_the_trainer_that_raised_it():
    records = [arguments(), *TRAINING, SUMMARY, arguments(output_dir="next"), *TRAINING, ERROR, exited(1)]
    first, second = launches_of(save(NAME, wandb_file(records)))
    assert first.ending.crash is None
    assert second.ending.crash.event == "the disk was full"


# Scripts without the Trainer


@pytest.mark.parametrize(
    ("position", "unit", "steps"),
    [
        (lambda call: {"_step": call}, "row", [1, 2, 3]),
        (lambda call: {"_step": 50 * call + 50}, "step", [50, 100, 150]),
        (lambda call: {"_step": call, "trainer/global_step": 5 * call + 4}, "step", [4, 9, 14]),
        (lambda call: {"_step": call, "train/step": 5 * call + 5}, "step", [5, 10, 15]),
    ],
    ids=["counted", "set", "lightning", "own key"],
)
def test_the_position_of_a_row(position, unit, steps):
    run = loaded(*[items("history", {"train/loss": 3 - call} | position(call)) for call in range(3)], exited(0))
    assert (run.unit, run.status, list(run.series)) == (unit, "unknown", ["loss"])
    assert run.series["loss"].steps.tolist() == steps


def test_the_error_of_a_script_is_the_one_after_its_last_row():
    rows = [items("history", {"loss": 2 - call, "_step": call}) for call in range(2)]
    caught, fatal = printed(traceback_of("KeyError: 1")), printed(traceback_of("OSError: No space left on device"))
    run = loaded(rows[0], caught, rows[1], fatal, exited(1))
    assert (run.status, run.crash.event) == ("crashed", "the disk was full")
    assert run.crash.quotation.startswith("OSError")


# Bad files

LONG = wandb_file([arguments(), *[trainer_row({"step": step, "loss": 1 / step}) for step in range(1, 2001)]])


def test_damage_costs_one_block_and_gets_a_notice():
    place = BLOCK_BYTES + 100
    run = reportgen.load(save(NAME, LONG[:place] + b"?" + LONG[place + 1 :]))
    loss = run.series["loss"]
    assert loss.values.tolist() == [1 / step for step in loss.steps.tolist()]
    assert (loss.steps[0], loss.steps[-1]) == (1, 2000)
    assert 2000 * (1 - 1.1 * BLOCK_BYTES / len(LONG)) < len(loss) < 2000
    (notice,) = run.notices
    assert notice.startswith(f"{NAME} is damaged in 1 ")


@pytest.mark.parametrize("data", [LONG[:-1], LONG[:-60], LONG[: 2 * BLOCK_BYTES], LONG + bytes(10**5)], ids=len)
def test_a_half_written_end_is_no_damage(data):
    run = reportgen.load(save(NAME, data))
    assert run.series["loss"].steps.tolist() == list(range(1, run.global_step + 1))
    assert run.notices == ()


def test_a_record_may_span_several_blocks():
    run = loaded(arguments(seed=7, notes="x" * 3 * BLOCK_BYTES), *TRAINING)
    assert (run.setup.hyperparameters["seed"], run.notices) == (7, ())


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b"", "has no rows"),
        (MAGIC + b"\0", "has no rows"),
        (b"\x89PNG", "not a W&B log"),
        (MAGIC + b"\x09", "version 9"),
        (MAGIC + b"\0" + b"?" * 10**5, "is damaged"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (wandb_file([part for seed in range(1001) for part in (arguments(seed=seed), SUMMARY)]), "1,000 trainings"),
        (wandb_file([b""] * 10**4), "limit"),
        (wandb_file([arguments(), items("history", dict.fromkeys(map(str, range(10_001)), 1))]), "10,000 different"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_without_usable_rows_gets_a_clear_error(cli, data, says):
    result = cli("diagnose", save(NAME, data))
    assert result.code == 2
    assert says in result.err
    assert output_dir_of(Path(NAME)) in (None, "out")


def test_a_huge_file_is_refused(cli):
    with save(NAME, LONG).open("ab") as file:
        file.truncate(MAX_STATE_BYTES + 1)
    assert "larger than the limit" in cli("diagnose", NAME).err


def check_report_or_clear_error(data):
    with tempfile.TemporaryDirectory() as folder:
        path = save(Path(folder, NAME), data)
        assert isinstance(output_dir_of(path), str | None)
        try:
            assert json.dumps(reportgen.diagnose(path), allow_nan=False)
        except reportgen.ReportgenError as error:
            assert str(error).startswith(folder)


@pytest.mark.parametrize("project", ["current/finished", "2023/crashed"])
@settings(max_examples=60)
@given(cut=st.floats(0, 1), damage=st.lists(st.tuples(st.floats(0, 1), st.integers(0, 9), st.binary()), max_size=3))
def test_a_cut_or_corrupted_file_gives_a_report_or_a_clear_error(project, cut, damage):
    whole = real_files(project)[0].read_bytes()
    data = bytearray(whole[: round((1 - cut**3) * len(whole))])
    for place, length, piece in damage:
        start = int(place * len(data))
        data[start : start + length] = piece
    check_report_or_clear_error(bytes(data))


# Checksums keep such damage from the parser, so these records are wrong inside a file that is whole.
KEYS = ["train/loss", "train/epoch", "train/global_step", "eval/loss", "_step", "step", "loss", "total_flos", "train/"]
SETTINGS = ["output_dir", "max_steps", "num_train_epochs", "peft_config", "architectures", "id2label", "logging_steps"]
values = st.recursive(
    st.floats() | st.integers(-1, 30) | st.sampled_from([None, True, "x", 10**400]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["default", "_type", "r"]), inner),
    max_leaves=3,
)
keys = st.sampled_from(KEYS) | st.tuples(st.sampled_from(KEYS), st.sampled_from(["a", "_type"]))
any_record = st.one_of(
    st.builds(items, st.sampled_from(["history", "summary", "config"]), st.dictionaries(keys, values, max_size=5)),
    st.builds(lambda given: arguments(**given), st.dictionaries(st.sampled_from(SETTINGS), values, max_size=3)),
    st.sampled_from([*TRAINING[::4], trainer_row({"step": 100}), SUMMARY, ERROR, exited(0), exited(-9)]),
    st.binary(max_size=12),
)


@settings(max_examples=300)
@given(st.lists(any_record, max_size=8))
def test_any_records_give_a_report_or_a_clear_error(records):
    check_report_or_clear_error(wandb_file(records))
