"""The rows of log_history as columns, apart from the numbers that lie on no curve."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any

import numpy as np

from reportgen.run import Final, Floats, Ints, Series
from reportgen.sources.prefixes import eval_prefixes
from reportgen.sources.values import MAX_COUNT, as_finite, as_number, numbers_in
from reportgen.wording import count, listing, shortened

MAX_SERIES = 10_000

Row = dict[str, Any]
_AXES = ("step", "global_step", "epoch")


class TooManySeries(Exception):
    pass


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


def read_history(rows: Sequence[Any]) -> History:
    """Rows with the same keys are converted together, which keeps a million of them to a second."""
    history = History()
    skipped: set[str] = set()
    kinds = _by_keys(rows)
    if strays := len(rows) - sum(map(len, kinds.values())):
        history.notices.append(f"Passed over {count(strays, 'log item')} that held no keys and values.")
    steps = np.full(len(rows), -1, dtype=np.int64)
    for keys, positions in kinds.items():
        steps[positions] = _steps([rows[at] for at in positions.tolist()], keys)
    history.last_step = int(steps.max()) if (steps >= 0).any() else None

    off_curve = _off_curve(kinds, steps)
    for position, source in sorted(off_curve.items()):
        values = {key: value for key, value in numbers_in(rows[position], skipped).items() if key not in _AXES}
        if values:
            history.final.append(Final(source, values, eval_prefixes(values), as_finite(rows[position].get("epoch"))))
    steps[list(off_curve)] = -1

    columns: dict[str, list[_Piece]] = defaultdict(list)
    for keys, positions in kinds.items():
        for name, piece in _pieces(rows, keys, positions[steps[positions] >= 0], skipped):
            columns[name].append(piece)
            if len(columns) > MAX_SERIES:
                raise TooManySeries
    joined = {name: _joined(name, columns[name], steps) for name in sorted(columns)}
    history.epochs = joined.pop("epoch")[0].finite() or None if "epoch" in joined else None
    history.series = {name: series for name, (series, _) in joined.items()}
    if not all(orderly for _, orderly in joined.values()):
        history.notices.append(
            "Some rows were out of order or repeated a step, as after a restart. "
            "They are sorted by step, and the later of two values counts."
        )
    if names := [shortened(name, 60) for name in sorted(skipped)]:
        history.notices.append(f"Text and lists are left out: {listing(names)}.")
    return history


def _by_keys(rows: Sequence[Any]) -> dict[tuple[str, ...], Ints]:
    positions = defaultdict(list)
    for position, row in enumerate(rows):
        if type(row) is dict:
            positions[tuple(row)].append(position)
    return {keys: np.array(found, dtype=np.int64) for keys, found in positions.items()}


def _plain_column(rows: list[Row], key: str) -> Floats | None:
    """The column, if it holds nothing but numbers."""
    values = list(map(itemgetter(key), rows))
    try:
        return np.array(values, dtype=np.float64) if set(map(type, values)) <= {int, float} else None
    except OverflowError:
        return None


def _steps(rows: list[Row], keys: tuple[str, ...]) -> Ints:
    """-1 for a row without one."""
    key = "step" if "step" in keys else "global_step"
    column = _plain_column(rows, key) if key in keys else None
    if column is None:
        column = np.array([as_number(row.get(key)) for row in rows], dtype=np.float64)
    return np.where((column >= 0) & (column < MAX_COUNT), column, -1).astype(np.int64)


def _off_curve(kinds: dict[tuple[str, ...], Ints], steps: Ints) -> dict[int, str]:
    """The source label of each row that is no point of a curve, by position."""
    labels = dict.fromkeys((int(at) for found in kinds.values() for at in found[steps[found] < 0]), "no-step")
    summaries = [int(at) for keys, found in kinds.items() if _is_summary(keys, len(found)) for at in found]
    labels |= dict.fromkeys(summaries, "earlier-summary")
    closing = max(summaries, default=None)
    training = [found for keys, found in kinds.items() if "loss" in keys]
    trained_to = max((steps[found].max() for found in training), default=0)
    if closing is not None and (steps[closing] >= trained_to or steps[closing] < 0):
        for keys, found in kinds.items():
            if "loss" not in keys:
                later = found[(found > closing) & (steps[found] >= steps[closing])]
                labels |= dict.fromkeys(later.tolist(), "after-summary")
        labels[closing] = "summary"
    return labels


def _is_summary(keys: tuple[str, ...], rows: int) -> bool:
    """Some scripts log a `train_loss` of their own at every interval, with no run time."""
    if "loss" in keys:
        return False
    return "total_flos" in keys or ("train_loss" in keys and ("train_runtime" in keys or rows == 1))


def _pieces(
    rows: Sequence[Row], keys: tuple[str, ...], positions: Ints, skipped: set[str]
) -> Iterator[tuple[str, _Piece]]:
    alike = [rows[at] for at in positions.tolist()]
    prefixes = eval_prefixes(keys)
    for key in keys if alike else ():
        if key in ("step", "global_step"):
            continue
        prefix = prefixes.get(key)
        if (column := _plain_column(alike, key)) is not None:
            yield key, _Piece(positions, column, prefix)
            continue
        entries: dict[str, dict[int, float]] = defaultdict(dict)
        for position, row in zip(positions.tolist(), alike, strict=True):
            for name, value in numbers_in({key: row[key]}, skipped).items():
                entries[name][position] = value
        for name, found in entries.items():
            yield name, _Piece(np.array(list(found), dtype=np.int64), np.array(list(found.values())), prefix)


def _joined(name: str, pieces: list[_Piece], steps: Ints) -> tuple[Series, bool]:
    """The series, and whether its rows came in order."""
    positions = np.concatenate([piece.positions for piece in pieces])
    in_file_order = np.argsort(positions, kind="stable")
    own_steps = steps[positions[in_file_order]]
    values = np.concatenate([piece.values for piece in pieces])[in_file_order]
    series = Series(name, own_steps, values, pieces[0].prefix)
    if (np.diff(own_steps) > 0).all():
        return series, True
    by_step = np.argsort(own_steps, kind="stable")
    latest = by_step[np.diff(own_steps[by_step], append=math.inf) > 0]
    # Running totals ride on every row, so a training row and an eval row at one step both have them.
    on_every_row = len(pieces) > 1 and (np.diff(own_steps) >= 0).all() and name != "loss" and not series.prefix
    return series.where(latest), bool(on_every_row) or name == "epoch"
