"""Seeded, healthy logs of any length. Each has one spike and one NaN planted in its loss.

Usage: python -m benchmarks.speed.generate KIND SIZE PATH. The kinds are listed at the end of this file.
"""

import csv
import json
import struct
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from reportgen.sources.formats.events import event_class, masked_checksum

WORDS_OF_RECORDINGS = 60_000
_EVALUATIONS = 20
_SCALARS_PER_ROW = 4
_STEPS_PER_PRINTED_ROW = 100
_BYTES_PER_BAR = 88
_ROWS_OF_A_SWEEP_RUN = 200
_SEEDS_PER_SETTING = 5

Row = dict[str, float]


def planted(rows: int) -> tuple[int, int]:
    """The steps of the spike and the NaN."""
    return rows * 7 // 10 + 1, rows * 2 // 5 + 1


def _history(rows: int, seed: int = 0) -> Iterator[Row]:
    random = np.random.default_rng(seed)
    progress = np.arange(1, rows + 1) / rows
    curve = random.uniform(0.65, 0.75) + 1.8 / (1 + 12 * progress)
    columns = {
        "loss": (curve + random.normal(0, 0.03, rows)).round(4),
        "grad_norm": random.lognormal(0, 0.1, rows),
        "learning_rate": 2e-4 * np.minimum(progress / 0.05, (1 - progress) / 0.95),
        "epoch": progress,
    }
    spike, nan = planted(rows)
    columns["loss"][[spike - 1, nan - 1]] = 8, np.nan
    for step, values in enumerate(zip(*(column.tolist() for column in columns.values()), strict=True), 1):
        yield dict(zip(columns, values, strict=True), step=step)
        if step % (rows // _EVALUATIONS) == 0:
            level = float(curve[step - 1])
            yield {"eval_loss": 1.05 * level, "eval_wer": level / 4, "epoch": step / rows, "step": step}


def write_state(rows: int, path: Path, seed: int = 0) -> None:
    state = {"global_step": rows, "log_history": list(_history(rows, seed)), "max_steps": rows}
    path.write_text(json.dumps(state, indent=2, sort_keys=True), encoding="utf-8")


def write_table(rows: int, path: Path) -> None:
    """The same rows as the state's, as pandas saves them."""
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, ["loss", "grad_norm", "learning_rate", "epoch", "step", "eval_loss", "eval_wer"])
        writer.writeheader()
        writer.writerows(_history(rows))


def write_runs(runs: int, path: Path) -> None:
    """One table with many runs."""
    with path.open("w", encoding="utf-8", newline="") as file:
        titles = ["run", "loss", "grad_norm", "learning_rate", "epoch", "step", "eval_loss", "eval_wer"]
        writer = csv.DictWriter(file, titles)
        writer.writeheader()
        writer.writerows({"run": f"r{run}", **row} for run in range(runs) for row in _history(1000, run))


def write_transcripts(utterances: int, folder: Path) -> None:
    """A run with saved predictions of 5 to 25 words each."""
    random = np.random.default_rng(0)
    _write_speech_run(random.integers(5, 26, utterances).tolist(), folder, random)


def write_recordings(words_each: int, folder: Path) -> None:
    """A run with saved predictions of this length, which have the same number of words in all at any length."""
    _write_speech_run([words_each] * (WORDS_OF_RECORDINGS // words_each), folder, np.random.default_rng(0))


def _write_speech_run(lengths: list[int], folder: Path, random: np.random.Generator) -> None:
    """One word in ten is wrong."""
    folder.mkdir()
    write_state(200, folder / "trainer_state.json")
    saved = []
    for length in lengths:
        said = random.integers(5000, size=length)
        heard = np.where(random.random(length) < 0.1, said + 1, said)
        reference, prediction = (" ".join(f"w{word}" for word in words.tolist()) for words in (said, heard))
        saved.append({"reference": reference, "prediction": prediction})
    if saved:
        (folder / "predictions.json").write_text(json.dumps(saved), encoding="utf-8")


def write_sweep(runs: int, folder: Path) -> None:
    folder.mkdir()
    for run in range(runs):
        setting, seed = divmod(run, _SEEDS_PER_SETTING)
        write_state(_ROWS_OF_A_SWEEP_RUN, folder / f"setting{setting}-seed{seed}.json", run)


def write_events(scalars: int, path: Path) -> None:
    with path.open("wb") as file:
        for row in _history(scalars // _SCALARS_PER_ROW):
            step = row.pop("step")
            for key, value in row.items():
                tag = key.replace("_", "/", 1) if key.startswith("eval_") else f"train/{key}"
                summary = {"value": [{"tag": tag.encode(), "simple_value": value}]}
                record = event_class()(step=step, wall_time=step, summary=summary).SerializeToString()
                for part in (struct.pack("<Q", len(record)), record):
                    file.write(part + struct.pack("<I", masked_checksum(part)))


def _bar(step: int, total: int) -> str:
    return f"\r{100 * step // total:3}%|{'█' * 10}| {step}/{total} [12:34:56<12:34:56, 12.34it/s]"


def write_console(megabytes: int, path: Path) -> None:
    rows = megabytes * 10**6 // _BYTES_PER_BAR // _STEPS_PER_PRINTED_ROW
    total, done = rows * _STEPS_PER_PRINTED_ROW, 0
    with path.open("w", encoding="utf-8", newline="") as file:
        for row in _history(rows):
            step = int(row.pop("step")) * _STEPS_PER_PRINTED_ROW
            file.writelines(_bar(passed, total) for passed in range(done, step + 1))
            file.write(f"\r{' ' * 60}\r{row}\n")
            done = step


def write_line(megabytes: int, path: Path) -> None:
    """Console output that goes on as one line, of what looks like the start of a row or a bar."""
    write_console(1, path)
    piece = b"{'loss': 1.0, 5%| 1/2 ["
    with path.open("ab") as file:
        file.writelines(piece * (10**6 // len(piece)) for _ in range(megabytes))


def write_weights(gigabytes: int, folder: Path) -> None:
    """A run with five checkpoints. The files are sparse, so they cost no disk and reading them waits for none."""
    tensors = 300  # About as many as a model of 7 billion parameters has.
    size = gigabytes * 10**9 // tensors // 2 * 2
    header = {
        f"layer.{index}": {"dtype": "BF16", "shape": [size // 2], "data_offsets": [index * size, (index + 1) * size]}
        for index in range(tensors)
    }
    described = json.dumps(header).encode()
    for step in range(40, _ROWS_OF_A_SWEEP_RUN + 1, 40):
        (folder / f"checkpoint-{step}").mkdir(parents=True)
    write_state(_ROWS_OF_A_SWEEP_RUN, folder / "trainer_state.json")
    for place in (folder, *folder.glob("checkpoint-*")) if gigabytes else ():
        with (place / "model.safetensors").open("wb") as file:
            file.write(struct.pack("<Q", len(described)) + described)
            file.truncate(file.tell() + tensors * size)


if __name__ == "__main__":
    writers: dict[str, Callable[[int, Path], None]] = {
        "state": write_state,
        "table": write_table,
        "runs": write_runs,
        "transcripts": write_transcripts,
        "recordings": write_recordings,
        "weights": write_weights,
        "sweep": write_sweep,
        "events": write_events,
        "console": write_console,
        "line": write_line,
    }
    writers[sys.argv[1]](int(sys.argv[2]), Path(sys.argv[3]))
