"""Stamps in a record against the saved weights of a real run, without torch."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load_file
from support import LOGS, tree

import reportgen
from reportgen.run import Provenance, RecordedEvaluation, Setup
from reportgen.sources.setup.record import encode_record
from reportgen.sources.weights.stamps import Sample, compare_stamps, format_stamp, make_stamp, sampled_ranges

RUN = LOGS.parent / "weights" / "ok-best"  # Its root equals checkpoint-20.


def stamp_of(tensors):
    samples = []
    for name, tensor in tensors.items():
        positions = np.concatenate(sampled_ranges(tensor.size))
        samples.append(Sample(name, tensor.shape, "F32", tensor.reshape(-1)[positions]))
    return format_stamp(make_stamp(samples, adapter=[]))


def stamp_at(step):
    return stamp_of(load_file(RUN / f"checkpoint-{step}" / "model.safetensors"))


def write_record(stamps_by_step):
    rows = json.loads(Path("run/trainer_state.json").read_text())["log_history"]
    losses = {row["step"]: row["eval_loss"] for row in rows if "eval_loss" in row}
    evaluations = tuple(
        RecordedEvaluation("eval", step, "during", {"eval_loss": losses[step]}, weights=stamp)
        for step, stamp in stamps_by_step.items()
    )
    first_loss = next(row["loss"] for row in rows if "loss" in row)
    record = encode_record(Setup(provenance=Provenance(evaluations=evaluations)), first_loss)
    Path("run/training_record.json").write_bytes(record)


@pytest.fixture
def recorded():
    shutil.copytree(RUN, "run")
    write_record({20: stamp_at(20), 60: stamp_at(60)})


def test_the_stamp_of_given_values_never_changes():
    """Records keep their stamps, so a change would deny the weights of every earlier run."""
    assert (
        stamp_of({"weight": np.arange(-500, 500, dtype="float32").reshape(10, 100) / 7})
        == "model:35d2ab8f90073d6866c4585ae8428285a2dd8c3db9f795d0c1dc317332e2bcc6"
    )


@pytest.mark.parametrize(("folder", "has", "lacks"), [("run", 20, 60), ("run/checkpoint-60", 60, 20)])
def test_a_run_and_a_checkpoint_know_their_stamps(recorded, folder, has, lacks):
    shutil.copy("run/training_record.json", "run/checkpoint-60")
    saved = reportgen.load(folder).saved_weights
    assert (saved.has_stamps, saved.lacks_stamps) == ((stamp_at(has),), (stamp_at(lacks),))


@pytest.mark.parametrize("text", ["nonsense", "model:12", "future:" + "0" * 64])
def test_a_text_that_is_no_stamp_proves_nothing(recorded, text):
    write_record({20: text})
    saved = reportgen.load("run").saved_weights
    assert (saved.has_stamps, saved.lacks_stamps) == ((), ())
    assert compare_stamps(text, stamp_at(20)) == "unknown"


def basis(cli):
    assert cli("build", "run", "--format", "json", "--force").code == 0
    return json.loads(next(Path("output").rglob("report.json")).read_text())["result"]["basis"]


def test_a_clone_without_the_weights_keeps_the_answers(cli, recorded):
    assert basis(cli) == "recorded"
    built = tree("output")
    for path in Path("run").rglob("*.safetensors"):
        path.unlink()
    assert basis(cli) == "recorded"
    assert tree("output") == built


def test_a_new_stamp_is_checked_after_the_checkpoints_were_deleted(cli, recorded):
    write_record({20: None})
    assert basis(cli) == "matched"
    for path in Path("run").glob("checkpoint-*/*.safetensors"):
        path.unlink()
    write_record({20: stamp_at(20)})
    assert basis(cli) == "recorded"
