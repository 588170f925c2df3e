"""Writes runs with the callback's record by hand, so that tests of what is made of it need no torch."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from support import falling, history, write_arguments, write_state

from reportgen.run import SavedWeights
from reportgen.sources.assemble import reader
from reportgen.sources.data_fingerprint import DataFingerprint
from reportgen.sources.weights.stamps import Sample, format_stamp, make_stamp


def stamp_of(name):
    """Return the stamp of made-up weights."""
    values = np.random.default_rng(list(name.encode())).normal(size=16).astype(np.float32)
    return format_stamp(make_stamp([Sample("weight", (16,), "F32", values)], []))


def fingerprint(name, examples):
    """Return the fingerprint of a made-up dataset."""
    return str(DataFingerprint(size=str(examples), sample=name, encoder="bert", rows=name, tokens=name))


def evaluation(prefix, weights, data, *, step=300, when="after", examples=200, **metrics):
    return {
        "prefix": prefix,
        "step": step,
        "when": when,
        "metrics": {f"{prefix}_{name}": value for name, value in metrics.items()},
        "examples": examples,
        "data": data and fingerprint(data, examples),
        "weights": weights and stamp_of(weights),
    }


def write_record(folder, evaluations, **fields):
    record = {"starting_weights": stamp_of("start"), "evaluations": evaluations, **fields}
    Path(folder, "training_record.json").write_text(json.dumps(record))


def evaluations_of(rows, data="dev"):
    """Return the record of each evaluation among the rows. The weights of step 100 are called `w100`."""
    recorded = []
    for row in rows:
        metrics = {key.removeprefix("eval_"): value for key, value in row.items() if key.startswith("eval_")}
        if metrics:
            recorded.append(evaluation("eval", f"w{row['step']}", data, step=row["step"], when="during", **metrics))
    return recorded


def recorded_run(*others, folder="run", data="dev", loads_best=True, end=300, accuracy=(0.7, 0.9, 0.85), **fields):
    """Write a run that was evaluated at three steps, of which the second was the best."""
    rows = history(loss=falling(30), eval_loss=[0.9, 0.6, 0.62], eval_accuracy=accuracy)
    best = {"best_metric": accuracy[1], "best_model_checkpoint": "checkpoint-200"}
    write_state(rows, f"{folder}/trainer_state.json", global_step=end, max_steps=end, **best)
    if loads_best is not None:
        write_arguments(folder, load_best_model_at_end=loads_best)
    before = [other for other in others if other["when"] == "before"]
    later = [other for other in others if other["when"] != "before"]
    write_record(folder, [*before, *evaluations_of(rows, data), *later], **fields)
    return folder


def save_weights(monkeypatch, name):
    """Make every run's saved weights those of this name, in place of the check of real files."""
    stamp = stamp_of(name)
    saved = SavedWeights(("model.safetensors",), 1000, 250, "float32", False, (), (), None, "")

    def read_saved_weights(training, *_):
        provenance = training.setup.provenance
        stamps = {provenance.starting_weights, *(recorded.weights for recorded in provenance.evaluations)} - {None}
        return replace(saved, has_stamps=tuple(stamps & {stamp}), lacks_stamps=tuple(stamps - {stamp}))

    monkeypatch.setattr(reader, "read_saved_weights", read_saved_weights)
