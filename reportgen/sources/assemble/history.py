"""Makes a Run of one launch: a series for each key, and the values that lie on no curve."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path

import numpy as np

from reportgen.run import Damage, Final, Flags, Floats, Ints, Run, Series, Setup, Summary
from reportgen.sources.assemble.header import counts_epochs, read_header, was_told_to_stop
from reportgen.sources.assemble.placement import Placement, place_rows, with_score_before_training
from reportgen.sources.file_names import short_name
from reportgen.sources.formats.keys import EPOCH_KEYS, bare, eval_prefixes, has_the_trainers_keys
from reportgen.sources.formats.launch import STEP_KEYS, Block, Launch
from reportgen.sources.public_names import public_key
from reportgen.sources.values import as_finite, as_positive, as_step, check_series_count, numbers_in
from reportgen.wording import count, listing, shortened


@dataclass(frozen=True)
class History:
    series: dict[str, Series]
    epochs: Series | None
    final: list[Final]
    placement: Placement
    notices: list[str]


@dataclass(frozen=True)
class _Piece:
    """The part of a column that comes from rows with the same keys."""

    positions: Ints
    values: Floats
    prefix: str | None


def read_history(launch: Launch) -> History:
    """Return the log's series and final values, with a notice for whatever had to be left out."""
    placement = place_rows(launch)
    notices = [*_unusable_rows(launch), *placement.notices]
    skipped: set[str] = set()
    final = _final_values(launch, placement, skipped)
    series = _columns(launch, placement.steps, skipped)
    epochs = None
    for key in sorted(series.keys() & EPOCH_KEYS):
        epochs = _one_per_step(series.pop(key)).finite() or None
    if any(map(_is_disordered, series.values())):
        sorted_series = {name: _one_per_step(one) for name, one in series.items()}
        notices.append(_disorder_notice(launch, series, sorted_series))
        series = sorted_series
    if names := [shortened(public_key(name), 60) for name in sorted(skipped)]:
        notices.append(f"Text and lists are left out: {listing(names)}.")
    return History(series, epochs, final, placement, notices)


def _disorder_notice(launch: Launch, logged: dict[str, Series], kept: dict[str, Series]) -> str:
    cause = "Some rows were out of order or repeated a step."
    if launch.has_two_writers:
        cause = "Two processes wrote to this log in turn."
    replaced: Counter[str | None] = Counter()
    for name, series in logged.items():  # Keys with the same prefix share their rows.
        replaced[series.prefix] = max(replaced[series.prefix], len(series) - len(kept[name]))
    if not replaced.total():
        return f"{cause} The rows are sorted by step."
    return f"{cause} Left out {count(replaced.total(), 'row')}, because the later of two at one step counts."


def _unusable_rows(launch: Launch) -> Iterator[str]:
    if not launch.row_count:
        yield "The log is empty: the run may have ended before its first logging step."
    if strays := launch.row_count - sum(len(block.positions) for block in launch.blocks):
        yield f"Passed over {count(strays, 'log item')} that held no keys and values."
    with_loss = [block for block in launch.blocks if "loss" in map(bare, block.keys)]
    if unplaced := sum(int((block.steps < 0).sum()) for block in with_loss):
        yield f"The loss curve lacks {count(unplaced, 'row')} with no step."


def _final_values(launch: Launch, placement: Placement, skipped: set[str]) -> list[Final]:
    finals = []
    for position, row in launch.rows_at(np.array(list(placement.finals), dtype=np.int64)).items():
        numbers = numbers_in(row, skipped)
        values = {key: value for key, value in numbers.items() if key not in (*STEP_KEYS, *EPOCH_KEYS)}
        if values:
            source = placement.finals[position]
            prefixes = eval_prefixes(values, may_be_summary=source != "after-summary")
            finals.append(Final(source, values, prefixes, as_finite(row.get("epoch"))))
    return finals


def _columns(launch: Launch, steps: Ints, skipped: set[str]) -> dict[str, Series]:
    pieces: dict[str, list[_Piece]] = defaultdict(list)
    shared = _keys_shared_by_sets(launch.blocks)
    for block in launch.blocks:
        for name, piece in _pieces(block, steps[block.positions] >= 0, skipped):
            if name in shared and (own_set := _eval_set(block)):
                name, piece = own_set + name.removeprefix("eval"), replace(piece, prefix=own_set)
            pieces[name].append(piece)
            check_series_count(len(pieces))  # A dict under one key can hold many.
    return {name: _joined(name, pieces[name], steps) for name in sorted(pieces)}


def _eval_set(block: Block) -> str | None:
    """Return the prefix of the one named eval set that these rows are about, if there is one."""
    named = set(eval_prefixes(block.keys).values()) - {"eval"}
    return named.pop() if len(named) == 1 and all(prefix.startswith("eval_") for prefix in named) else None


def _keys_shared_by_sets(blocks: list[Block]) -> set[str]:
    """Return the keys that several eval sets log under one name. TRL leaves the set out of its own metrics' names."""
    sets: dict[str, set[str]] = defaultdict(set)
    for block in {block.keys: block for block in blocks}.values():
        if own_set := _eval_set(block):
            for key, prefix in eval_prefixes(block.keys).items():
                if prefix == "eval":
                    sets[key].add(own_set)
    return {key for key, owners in sets.items() if len(owners) > 1}


def _pieces(block: Block, on_curve: Flags, skipped: set[str]) -> Iterator[tuple[str, _Piece]]:
    positions, prefixes = block.positions[on_curve], eval_prefixes(block.keys, may_be_summary=False)
    if not len(positions):
        return
    for key in block.keys:
        if key in STEP_KEYS:
            continue
        if key in block.columns:
            yield key, _Piece(positions, block.columns[key][on_curve], prefixes.get(key))
            continue
        entries: dict[str, dict[int, float]] = defaultdict(dict)
        for position, logged in zip(positions.tolist(), compress(block.others[key], on_curve), strict=True):
            for name, value in numbers_in({key: logged}, skipped).items():
                entries[name][position] = value
            check_series_count(len(entries))
        for name, found in entries.items():
            yield name, _Piece(np.array(list(found), dtype=np.int64), np.array(list(found.values())), prefixes.get(key))


def _joined(name: str, pieces: list[_Piece], steps: Ints) -> Series:
    """Join the pieces of a column in the order of the file."""
    positions = np.concatenate([piece.positions for piece in pieces])
    is_in_order = (positions[:-1] <= positions[1:]).all()
    order = slice(None) if is_in_order else np.argsort(positions, kind="stable")
    values = np.concatenate([piece.values for piece in pieces])
    return Series(name, steps[positions[order]], values[order], pieces[0].prefix)


def _is_disordered(series: Series) -> bool:
    """Return whether steps fall, or a loss or score repeats one. Other keys, such as running totals, may repeat."""
    once_per_step = bare(series.name) == "loss" or series.prefix is not None
    least_gap = 1 if once_per_step else 0
    return bool((np.diff(series.steps) < least_gap).any())


def _one_per_step(series: Series) -> Series:
    by_step = np.argsort(series.steps, kind="stable")
    return series.where(by_step[np.diff(series.steps[by_step], append=math.inf) > 0])


def run_of(launch: Launch, path: Path, name: str) -> Run:
    """Return the run that this launch describes by itself."""
    launch = with_score_before_training(launch)
    history, file = read_history(launch), short_name(path)
    step = as_step(launch.fields.get("global_step"))
    if step is None or history.placement.steps_inferred:
        step = history.placement.last_step
    planned = as_step(launch.fields.get("max_steps")) or None
    if history.placement.counts_rows:  # A count of rows says nothing of how much of the plan was done.
        planned = None
    series = {name: replace(one, has_percent_signs=name in launch.in_percent) for name, one in history.series.items()}
    if launch.only_scores:
        series = {name: replace(one, prefix=one.prefix or "eval") for name, one in series.items()}
    return Run(
        name=name,
        global_step=step,
        max_steps=planned,
        series=series,
        sources=(file, short_name(launch.error_stream)) if launch.error_stream else (file,),
        is_the_trainers=launch.is_the_trainers or has_the_trainers_keys(series),
        has_every_loss=launch.has_every_loss,
        unit=launch.unit,
        has_true_steps=launch.has_true_steps,
        epochs=history.epochs if counts_epochs(launch.fields) else None,
        header=read_header(launch.fields),
        summary=_summary(history),
        final=(*history.final, *launch.finals),
        setup=launch.setup or Setup(),
        end_sign="seen" if was_told_to_stop(launch.fields) else launch.end_sign,
        damage=Damage(file, launch.row_count, history.placement.last_step) if launch.cut_off else None,
        crash=launch.crash,
        last_save=launch.last_save,
        seconds_left=launch.seconds_left,
        notices=(*launch.notices, *history.notices),
    )


def _summary(history: History) -> Summary | None:
    row = next((final for final in history.final if final.source == "summary"), None)
    if row is None:
        return None
    values = {bare(key): value for key, value in row.values.items()}
    return Summary(
        mean_loss=as_finite(values.get("train_loss")),
        runtime=as_positive(values.get("train_runtime")),
        samples_per_second=as_positive(values.get("train_samples_per_second")),
        steps_per_second=as_positive(values.get("train_steps_per_second")),
    )
