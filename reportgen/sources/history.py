"""The rows of log_history as columns, apart from the numbers that lie on no curve."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import compress

import numpy as np

from reportgen.run import Final, Flags, Floats, Ints, Series
from reportgen.sources.blocks import Block, check_series_count
from reportgen.sources.prefixes import eval_prefixes
from reportgen.sources.values import as_finite, numbers_in
from reportgen.wording import count, listing, shortened

_AXES = ("step", "global_step", "epoch")


@dataclass
class History:
    series: dict[str, Series] = field(default_factory=dict)
    epochs: Series | None = None
    final: list[Final] = field(default_factory=list)
    last_step: int | None = None
    notices: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class _Piece:
    """Part of a column, from rows that all have the same keys."""

    positions: Ints
    values: Floats
    prefix: str | None


def read_history(blocks: list[Block], row_count: int) -> History:
    history = History()
    skipped: set[str] = set()
    if not row_count:
        history.notices.append("The log is empty: the run may have ended before its first logging step.")
    if strays := row_count - sum(len(block.positions) for block in blocks):
        history.notices.append(f"Passed over {count(strays, 'log item')} that held no keys and values.")
    if unplaced := sum(int((block.steps < 0).sum()) for block in blocks if "loss" in block.keys):
        history.notices.append(f"The loss curve lacks {count(unplaced, 'row')} with no step.")
    steps = np.full(row_count, -1, dtype=np.int64)
    for block in blocks:
        steps[block.positions] = block.steps
    history.last_step = int(steps.max()) if (steps >= 0).any() else None

    off_curve = _off_curve(blocks, steps)
    steps[list(off_curve)] = -1
    rows = {
        int(block.positions[at]): block.row(at)
        for block in blocks
        for at in np.flatnonzero(steps[block.positions] < 0).tolist()
    }
    for position, row in sorted(rows.items()):
        if values := {key: value for key, value in numbers_in(row, skipped).items() if key not in _AXES}:
            history.final.append(Final(off_curve[position], values, eval_prefixes(values), as_finite(row.get("epoch"))))

    columns: dict[str, list[_Piece]] = defaultdict(list)
    for block in blocks:
        for name, piece in _pieces(block, steps[block.positions] >= 0, skipped):
            columns[name].append(piece)
            check_series_count(len(columns))  # A dict under one key can hold many.
    history.series = {name: _joined(name, columns[name], steps) for name in sorted(columns)}
    if epochs := history.series.pop("epoch", None):
        history.epochs = _one_per_step(epochs).finite() or None
    if any(map(_is_disordered, history.series.values())):
        history.series = {name: _one_per_step(series) for name, series in history.series.items()}
        history.notices.append(
            "Some rows were out of order or repeated a step, as after a restart. "
            "They are sorted by step, and the later of two values counts."
        )
    if names := [shortened(name, 60) for name in sorted(skipped)]:
        history.notices.append(f"Text and lists are left out: {listing(names)}.")
    return history


def _off_curve(blocks: list[Block], steps: Ints) -> dict[int, str]:
    """The source label of each row that is no point of a curve, by position."""
    labels = dict.fromkeys((int(at) for block in blocks for at in block.positions[block.steps < 0]), "no-step")
    claimed = sum(len(block.positions) for block in blocks if "train_loss" in block.keys)
    summaries = [int(at) for block in blocks if _is_summary(block.keys, once=claimed == 1) for at in block.positions]
    labels |= dict.fromkeys(summaries, "earlier-summary")
    closing = max(summaries, default=None)
    trained_to = max((block.steps.max() for block in blocks if "loss" in block.keys), default=0)
    if closing is not None and (steps[closing] >= trained_to or steps[closing] < 0):
        for block in blocks:
            if "loss" not in block.keys:
                later = block.positions[(block.positions > closing) & (block.steps >= steps[closing])]
                labels |= dict.fromkeys(later.tolist(), "after-summary")
        labels[closing] = "summary"
    return labels


def _is_summary(keys: tuple[str, ...], *, once: bool) -> bool:
    """Some scripts log a `train_loss` of their own at every interval, with no run time."""
    return "loss" not in keys and ("total_flos" in keys or ("train_loss" in keys and ("train_runtime" in keys or once)))


def _pieces(block: Block, on_curve: Flags, skipped: set[str]) -> Iterator[tuple[str, _Piece]]:
    positions, prefixes = block.positions[on_curve], eval_prefixes(block.keys)
    for key in block.keys if len(positions) else ():
        if key in ("step", "global_step"):
            continue
        if key in block.columns:
            yield key, _Piece(positions, block.columns[key][on_curve], prefixes.get(key))
            continue
        entries: dict[str, dict[int, float]] = defaultdict(dict)
        for position, logged in zip(positions.tolist(), compress(block.others[key], on_curve), strict=True):
            for name, value in numbers_in({key: logged}, skipped).items():
                entries[name][position] = value
        for name, found in entries.items():
            yield name, _Piece(np.array(list(found), dtype=np.int64), np.array(list(found.values())), prefixes.get(key))


def _joined(name: str, pieces: list[_Piece], steps: Ints) -> Series:
    """In the order of the file."""
    positions = np.concatenate([piece.positions for piece in pieces])
    order = np.argsort(positions, kind="stable") if len(pieces) > 1 else slice(None)
    values = np.concatenate([piece.values for piece in pieces])
    return Series(name, steps[positions[order]], values[order], pieces[0].prefix)


def _is_disordered(series: Series) -> bool:
    """Other keys do share a step: a running total rides on every row, and a script may log each micro-batch."""
    once_per_step = series.name == "loss" or series.prefix is not None
    return bool((np.diff(series.steps) < int(once_per_step)).any())


def _one_per_step(series: Series) -> Series:
    by_step = np.argsort(series.steps, kind="stable")
    return series.where(by_step[np.diff(series.steps[by_step], append=math.inf) > 0])
