"""Makes a Training of one launch: a series for each key, and the values that lie on no curve.

A log has a row for each logging call, and a Training has a series for each key:

    {"step": 10, "loss": 2.1}              loss:       2.1 at step 10, and 1.7 at step 20
    {"step": 20, "loss": 1.7}
    {"step": 20, "eval_loss": 1.8}         eval_loss:  1.8 at step 20
    {"step": 20, "train_loss": 1.9}        The closing summary, which is a Final and lies on no curve.

`placement` decides where each row belongs. The work is done on the launch's blocks, each of which holds rows with the
same keys as numpy columns, because a log can have millions of rows.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reportgen.notices import for_author
from reportgen.run import Damage, Final, Flags, Floats, Ints, Series, Setup, Summary
from reportgen.sources.assemble.placement import Placement, insert_score_before_training, place_rows
from reportgen.sources.file_names import name_within_run
from reportgen.sources.formats.keys import EPOCH_KEYS, eval_prefixes, has_the_trainers_keys, strip_train_prefix
from reportgen.sources.formats.launch import STEP_KEYS, Block, Launch
from reportgen.sources.public_names import key_in_a_notice
from reportgen.sources.training import Training
from reportgen.sources.values import as_finite, as_positive, check_series_count, numbers_in
from reportgen.wording import count, listing

_POSITION_KEYS = (*STEP_KEYS, *EPOCH_KEYS)


class _History(NamedTuple):
    """What the rows of a launch hold."""

    series: dict[str, Series]
    epochs: Series | None
    finals: list[Final]
    placement: Placement
    notices: list[str]


class _SeriesPiece(NamedTuple):
    """The part of a series that comes from one block."""

    positions: Ints
    values: Floats
    prefix: str | None


def training_from_launch(launch: Launch, path: Path) -> Training:
    """Return the training that this launch describes by itself. `path` is the log that it was read from."""
    as_read = launch
    launch = insert_score_before_training(launch)
    history = _read_history(launch)
    placement = history.placement
    series = _label_series(history.series, launch)

    ending = launch.ending
    if ending.step is None or placement.steps_inferred:
        ending = replace(ending, step=placement.last_step)

    plan = launch.plan
    if placement.counts_rows:  # A count of rows says nothing of how much of the plan was done.
        plan = replace(plan, max_steps=None)

    origin = launch.origin
    if has_the_trainers_keys(series):
        origin = replace(origin, is_trainer_log=True)

    file_name = name_within_run(path)
    sources = [file_name]
    if origin.error_stream:
        sources.append(name_within_run(origin.error_stream))

    damage = None
    if ending.is_cut_off:
        damage = Damage(file_name, launch.row_count, placement.last_step)

    return Training(
        series=series,
        epochs=history.epochs,
        plan=plan,
        ending=ending,
        origin=origin,
        summary=_closing_summary(history.finals),
        finals=(*history.finals, *launch.finals),
        setup=launch.setup or Setup(),
        launches=(as_read,),
        sources=tuple(sources),
        notices=(*launch.notices, *history.notices),
        damage=damage,
    )


def _read_history(launch: Launch) -> _History:
    """Return the log's series and final values, with a notice for whatever had to be left out."""
    placement = place_rows(launch)
    notices = [*_unusable_row_notices(launch), *placement.notices]

    skipped: set[str] = set()  # The keys whose values are not numbers.
    finals = _collect_finals(launch, placement, skipped)
    series = _collect_series(launch, placement.steps, skipped)

    # The epoch is a position and no measurement, so it is kept apart from the series.
    epochs = None
    for key in sorted(series.keys() & EPOCH_KEYS):
        epochs = _sort_by_step(series.pop(key)).finite() or None

    if any(map(_is_disordered, series.values())):
        sorted_series = {name: _sort_by_step(logged) for name, logged in series.items()}
        notices.append(_disorder_notice(launch, series, sorted_series))
        series = sorted_series

    if skipped:
        names = [key_in_a_notice(key) for key in sorted(skipped)]
        notices.append(for_author(f"Left out values that are not numbers, in the keys {listing(names)}."))
    return _History(series, epochs, finals, placement, notices)


def _unusable_row_notices(launch: Launch) -> Iterator[str]:
    if not launch.row_count:
        yield "The log is empty. The run may not have reached its first logging step."

    rows_with_keys = sum(len(block.positions) for block in launch.blocks)
    if other_items := launch.row_count - rows_with_keys:
        yield f"Left out {count(other_items, 'log item')} with no keys and values."

    losses_without_step = 0
    for block in launch.blocks:
        if "loss" in map(strip_train_prefix, block.keys):
            losses_without_step += int((block.steps < 0).sum())
    if losses_without_step:
        yield f"Left out {count(losses_without_step, 'training loss value')} with no step."


def _collect_finals(launch: Launch, placement: Placement, skipped: set[str]) -> list[Final]:
    """Return the values of the rows that lie on no curve, in the order of the log."""
    positions = np.array(list(placement.finals), dtype=np.int64)
    finals = []
    for position, row in launch.rows_at(positions).items():
        numbers = numbers_in(row, skipped)
        values = {key: value for key, value in numbers.items() if key not in _POSITION_KEYS}
        if not values:
            continue
        source = placement.finals[position]
        prefixes = eval_prefixes(values, may_be_summary=source != "after-summary")
        finals.append(Final(source, values, prefixes, as_finite(row.get("epoch"))))
    return finals


def _collect_series(launch: Launch, steps: Ints, skipped: set[str]) -> dict[str, Series]:
    """Return a series for each key, sorted by name. `steps` has the step of each row, as `placement` gives it."""
    shared_keys = _keys_shared_by_sets(launch.blocks)
    pieces: dict[str, list[_SeriesPiece]] = defaultdict(list)
    for block in launch.blocks:
        is_on_curve = steps[block.positions] >= 0
        for name, piece in _split_block(block, is_on_curve, skipped):
            eval_set = _named_eval_set(block.keys) if name in shared_keys else None
            if eval_set:
                # In the rows of the set `eval_math`, `eval_reward` becomes `eval_math_reward`.
                name = eval_set + name.removeprefix("eval")
                piece = piece._replace(prefix=eval_set)
            pieces[name].append(piece)
            check_series_count(len(pieces))  # A dict under one key can hold many.
    return {name: _join_pieces(name, pieces[name], steps) for name in sorted(pieces)}


def _keys_shared_by_sets(blocks: list[Block]) -> set[str]:
    """Return the keys that several eval sets log under one name. TRL leaves the set out of its own metrics' names."""
    sets_by_key: dict[str, set[str]] = defaultdict(set)
    for row_keys in {block.keys for block in blocks}:
        eval_set = _named_eval_set(row_keys)
        if not eval_set:
            continue
        for key, prefix in eval_prefixes(row_keys).items():
            if prefix == "eval":
                sets_by_key[key].add(eval_set)
    return {key for key, eval_sets in sets_by_key.items() if len(eval_sets) > 1}


def _named_eval_set(row_keys: tuple[str, ...]) -> str | None:
    """Return the prefix, such as `eval_math`, of the one named eval set that a row is about, if there is one."""
    prefixes = set(eval_prefixes(row_keys).values()) - {"eval"}
    if len(prefixes) != 1:
        return None
    prefix = prefixes.pop()
    return prefix if prefix.startswith("eval_") else None


def _split_block(
    block: Block,
    is_on_curve: Flags,
    skipped: set[str],
) -> Iterator[tuple[str, _SeriesPiece]]:
    """Yield the name of each series that a block adds to, and the piece that it adds."""
    positions = block.positions[is_on_curve]
    if not len(positions):
        return
    prefixes = eval_prefixes(block.keys, may_be_summary=False)

    for key in block.keys:
        if key in STEP_KEYS:
            continue
        prefix = prefixes.get(key)
        if key in block.columns:
            yield key, _SeriesPiece(positions, block.columns[key][is_on_curve], prefix)
            continue

        # The column holds more than plain numbers, such as text or dicts, so each value is read by itself.
        values_by_name: dict[str, dict[int, float]] = defaultdict(dict)
        logged_values = compress(block.others[key], is_on_curve)
        for position, logged in zip(positions.tolist(), logged_values, strict=True):
            for name, value in numbers_in({key: logged}, skipped).items():
                values_by_name[name][position] = value
            check_series_count(len(values_by_name))

        for name, by_position in values_by_name.items():
            own_positions = np.array(list(by_position), dtype=np.int64)
            values = np.array(list(by_position.values()))
            yield name, _SeriesPiece(own_positions, values, prefix)


def _join_pieces(name: str, pieces: list[_SeriesPiece], steps: Ints) -> Series:
    """Join the pieces of a series in the order of the file."""
    positions = np.concatenate([piece.positions for piece in pieces])
    values = np.concatenate([piece.values for piece in pieces])
    is_in_order = (positions[:-1] <= positions[1:]).all()
    if not is_in_order:
        order = np.argsort(positions, kind="stable")
        positions = positions[order]
        values = values[order]
    return Series(name, steps[positions], values, pieces[0].prefix)


def _is_disordered(series: Series) -> bool:
    """Return whether steps fall, or a loss or score repeats one. Other keys, such as running totals, may repeat."""
    gaps = np.diff(series.steps)
    is_loss_or_score = strip_train_prefix(series.name) == "loss" or series.prefix is not None
    if is_loss_or_score:
        return bool((gaps <= 0).any())
    return bool((gaps < 0).any())


def _sort_by_step(series: Series) -> Series:
    """Sort a series by step. Of several values at one step, keep the one that was logged last."""
    order = np.argsort(series.steps, kind="stable")
    is_last_at_its_step = np.diff(series.steps[order], append=math.inf) > 0
    return series.where(order[is_last_at_its_step])


def _disorder_notice(launch: Launch, logged: dict[str, Series], kept: dict[str, Series]) -> str:
    """Say why the series had to be sorted, and how many rows that has cost."""
    if launch.origin.has_two_writers:
        cause = "Two processes wrote to this log."
    else:
        cause = "Some rows were out of order or repeated a step."

    # Keys with the same prefix share their rows, so each prefix counts once.
    dropped_by_prefix: Counter[str | None] = Counter()
    for name, series in logged.items():
        dropped = len(series) - len(kept[name])
        dropped_by_prefix[series.prefix] = max(dropped_by_prefix[series.prefix], dropped)

    if not dropped_by_prefix.total():
        return f"{cause} The rows are sorted by step."
    rows = count(dropped_by_prefix.total(), "row")
    return f"{cause} Left out {rows}, keeping the last row of each step."


def _label_series(series_by_name: dict[str, Series], launch: Launch) -> dict[str, Series]:
    """Add what the reader knows about each series and its key does not show."""
    labelled = {}
    for name, series in series_by_name.items():
        prefix = series.prefix
        if launch.origin.only_scores and not prefix:
            prefix = "eval"
        labelled[name] = replace(series, prefix=prefix, has_percent_signs=name in launch.origin.in_percent)
    return labelled


def _closing_summary(finals: list[Final]) -> Summary | None:
    """Return the row that the Trainer logs when training ends, or None if the launch has none."""
    for final in finals:
        if final.source == "summary":
            values = {strip_train_prefix(key): value for key, value in final.values.items()}
            return Summary(
                mean_loss=as_finite(values.get("train_loss")),
                runtime=as_positive(values.get("train_runtime")),
                samples_per_second=as_positive(values.get("train_samples_per_second")),
                steps_per_second=as_positive(values.get("train_steps_per_second")),
            )
    return None
