"""Reads W&B's own log, `wandb/run-<time>-<id>/run-<id>.wandb`. `wandb_records.py` splits it into records.

A training with the Trainer leaves these, among much console output:

    config     the model's config, and then the training arguments
    history    train/loss 0.69, train/epoch 0.5, train/global_step 10, _step 0
    history    eval/loss 0.65, train/epoch 0.5, train/global_step 10, _step 1
    summary    train_runtime 61.2            Since 2024, the closing summary comes one value at a time,
    history    train/epoch 0.5, ...          and its row has only the rest.
    exit       0

Each further Trainer in the script adds a config, which begins another launch. The recorded console output gives what
the rows lack: the step that the bar had reached, and the error.
"""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from reportgen.errors import InputError
from reportgen.run import Crash, Setup
from reportgen.sources.file_names import MAX_STATE_BYTES, name_within_run
from reportgen.sources.formats.keys import SUMMARY_KEYS, TRACKER_PREFIXES, is_training_row, key_as_logged
from reportgen.sources.formats.launch import Block, Ending, Launch, Origin, Row, Rows, refuse_too_many_rows
from reportgen.sources.formats.logged_arguments import output_dir_in, plan_from_arguments, setup_from_arguments
from reportgen.sources.formats.wandb_records import read_items, records_in
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.public_names import public_key
from reportgen.sources.setup.settings import SHOWN_WHEN_SET
from reportgen.sources.values import MAX_COUNT, as_step, check_series_count
from reportgen.wording import count, listing, shortened

_ROW_MARKER = b"\x05_step"  # The key, after its length.
_TRAINER_STEP = "train/global_step"
_TRAINER_EPOCH = "train/epoch"
_CALL_COUNTER = "_step"
# Where a script without the Trainer may state its step. The second is Lightning's.
_STEP_KEYS = ("global_step", "trainer/global_step", "step", "iteration", "iter")

_KEYS_SENT_TO_SUMMARY = {*SUMMARY_KEYS, "total_flos"}
_KEYS_OF_TRAINING_ARGUMENTS = {"logging_first_step", "save_total_limit", "remove_unused_columns"}
_FIRST_ARGUMENT = "output_dir"

_KEPT_CONSOLE_BYTES = 2**17  # The end of the output, with room for the tracebacks of several processes.
_EXIT_CODE_OF_CTRL_C = 255  # W&B's own choice.
_LONGEST_KEY_IN_A_NOTICE = 60


@dataclass
class _Section:
    """The records of one Trainer, or all records of a script that has none."""

    config: dict[str, Any] = field(default_factory=dict)
    """What the Trainer added to the config."""
    rows: Rows = field(default_factory=Rows)
    console: bytearray = field(default_factory=bytearray)
    exit_code: int | None = None
    last_step: int = 0
    has_summary: bool = False
    own_keys: set[str] = field(default_factory=set)
    """The keys that the script logged to W&B by itself, beside the Trainer."""

    def add_output(self, text: bytes) -> None:
        self.console += text
        if len(self.console) > 2 * _KEPT_CONSOLE_BYTES:
            del self.console[:-_KEPT_CONSOLE_BYTES]


class _RecordReader:
    """Sorts the records into sections."""

    def __init__(self) -> None:
        self.sections = [_Section()]
        self.script_config: dict[str, Any] = {}
        """What the script, or a sweep, put into the config."""
        self._summary: Row = {}  # The values that belong to the next row.
        self._has_repeated_config = False

    def add_record(self, record: Any) -> None:
        section = self.sections[-1]
        if record.HasField("output_raw"):
            section.add_output(record.output_raw.line)
        elif record.HasField("summary"):
            self._add_summary(record.summary.items)
        elif record.HasField("history"):
            self._add_history(read_items(record.history.items))
        elif record.HasField("output"):
            section.add_output(record.output.line)
        elif record.HasField("config"):
            self._add_config(read_items(record.config.items))
        elif record.HasField("run"):
            self.script_config |= read_items(record.run.config.items)
        elif record.HasField("exit"):
            section.exit_code = record.exit.exit_code

    def _add_config(self, config: dict[str, Any]) -> None:
        section = self.sections[-1]
        if not config.keys() >= _KEYS_OF_TRAINING_ARGUMENTS:
            self.script_config |= config
        elif not section.config and not section.last_step:
            if section.rows.count:  # What the script logged before it made a Trainer has no step.
                section.own_keys.update(_keys_in(section.rows.blocks()) - {_CALL_COUNTER})
                section.rows = Rows()
            section.config = config
        elif not section.rows.count:
            section.config = config
        elif config.items() <= section.config.items():
            # The next step shows whether this is another Trainer, or the script has only sent the arguments again.
            self._has_repeated_config = True
        else:
            self.sections.append(_Section(config))

    def _add_summary(self, items: Any) -> None:
        # A longer record is W&B's own copy of the latest values.
        if len(items) == 1:
            for key, value in read_items(items).items():
                if key in _KEYS_SENT_TO_SUMMARY:
                    self._summary[key] = value

    def _add_history(self, logged: dict[str, Any]) -> None:
        section = self.sections[-1]
        if section.config:
            self._add_trainer_row(logged)
            return
        section.rows.add(_as_row(logged) | {_CALL_COUNTER: logged.get(_CALL_COUNTER)} | self._take_summary(logged))
        if _TRAINER_STEP in logged:
            section.last_step = as_step(logged[_TRAINER_STEP]) or 0
        else:
            section.console.clear()  # The script has got past any error so far.

    def _add_trainer_row(self, logged: dict[str, Any]) -> None:
        """Add what the Trainer logged, and note the keys of what the script logged by itself."""
        section = self.sections[-1]
        step = as_step(logged.pop(_TRAINER_STEP, None))
        # W&B fills in the last step that it saw, which is out of date while training goes on. The Trainer's own rows
        # have an epoch by then.
        is_training = section.last_step > 0 and not section.has_summary
        may_be_filled_in = is_training and step == section.last_step and _TRAINER_EPOCH not in logged
        has_true_step = step is not None and not may_be_filled_in

        from_trainer = {}
        for key, value in logged.items():
            if has_true_step and key.startswith(TRACKER_PREFIXES):
                from_trainer[key] = value
            elif not key.startswith("_") and not _is_media(value):
                section.own_keys.add(key)
        check_series_count(len(section.own_keys))

        row = _as_row(from_trainer) | self._take_summary(logged)
        if step is None or not row:
            return
        if self._has_repeated_config and step < section.last_step:
            section = _Section(section.config)
            self.sections.append(section)
        self._has_repeated_config = False

        section.rows.add(row | {"step": step})
        section.last_step = step
        section.has_summary = "total_flos" in row or (section.has_summary and not is_training_row(row))

    def _take_summary(self, logged: dict[str, Any]) -> Row:
        """Return the values that the Trainer sent to the summary in place of this row."""
        summary = self._summary
        self._summary = {}
        return summary if _TRAINER_EPOCH in logged else {}


def read_wandb(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return a Launch for each Trainer in a W&B run, or one for all that a script without the Trainer logged."""
    refuse_too_many_rows(path, _ROW_MARKER)
    reader = _RecordReader()
    damaged_count = 0
    for record in records_in(file_reader.stream(path, MAX_STATE_BYTES), path):
        if record is None:
            damaged_count += 1
        else:
            reader.add_record(record)

    launches = []
    for section in reader.sections:
        if section.config:
            launches.append(_trainer_launch(section, reader.script_config, path))
        elif section.rows.count:
            launches.append(_other_launch(section, reader.script_config, path))

    if not launches:
        if damaged_count:
            raise InputError(path, "is damaged, and no row can be read from it")
        raise InputError(path, "has no rows", "W&B writes it in blocks, and a run that is killed loses the last one")
    if damaged_count:
        notice = f"{name_within_run(path)} is damaged in {count(damaged_count, 'place')}, so values may be missing."
        launches = [replace(launch, notices=(*launch.notices, notice)) for launch in launches]
    return launches


# Values


def _is_media(value: object) -> bool:
    """Return whether a value describes a table, an image or a histogram. Its width and height are no scores."""
    return isinstance(value, dict) and any(key.endswith("_type") for key in value)


def _as_row(logged: dict[str, Any]) -> Row:
    """Return the values under the state's key names, without W&B's own. Sorted, because W&B shuffles them."""
    row = {}
    for key in sorted(logged):
        value = logged[key]
        if key.startswith("_") or _is_media(value):
            continue
        if isinstance(value, dict) and not key.startswith(TRACKER_PREFIXES):
            # The outer key may be the only thing that names the set, as in {"val": {"loss": 0.5}}.
            for inner_key in sorted(value):
                row[key_as_logged(f"{key}/{inner_key}")] = value[inner_key]
        else:
            row[key_as_logged(key)] = value
    return row


def _keys_in(blocks: list[Block]) -> set[str]:
    return {key for block in blocks for key in block.keys}


# A launch of the Trainer


def _trainer_launch(section: _Section, script_config: dict[str, Any], path: Path) -> Launch:
    # A setting that a sweep has chosen is missing from what the Trainer adds.
    arguments = script_config | _training_arguments(section.config)
    plan = plan_from_arguments(arguments, section.rows.blocks())
    ending = Ending(sign="missing")

    has_ended_well = section.has_summary and section.exit_code == 0
    console = None
    if not (has_ended_well and plan.max_steps):
        console = _last_printed_launch(section)
    if console:
        total = console.plan.max_steps or 0
        if plan.max_steps is None and total >= max(section.last_step, 1):
            plan = replace(plan, max_steps=total)
        # A bar with another total is not the training's.
        if total == plan.max_steps and (console.ending.step or 0) >= section.last_step:
            ending = replace(console.ending, sign="missing")

    crash = _find_crash(section, console.ending.crash if console else None, ending.step or section.last_step)
    notices = []
    if section.own_keys:
        names = [shortened(public_key(key), _LONGEST_KEY_IN_A_NOTICE) for key in sorted(section.own_keys)]
        notices.append(f"Left out what was logged to {name_within_run(path)} outside the Trainer: {listing(names)}.")
    return Launch(
        blocks=section.rows.blocks(),
        row_count=section.rows.count,
        plan=plan,
        ending=replace(ending, crash=crash),
        origin=Origin(may_restart=True, output_dir=output_dir_in(arguments)),
        setup=_trainer_setup(arguments, section.config),
        notices=tuple(notices),
    )


def _training_arguments(config: dict[str, Any]) -> dict[str, Any]:
    """Return the config without the model's settings that look like arguments, such as its default `max_length`."""
    arguments = dict(config)
    if _FIRST_ARGUMENT in config:
        for key in config:
            if key == _FIRST_ARGUMENT:
                break
            if key in SHOWN_WHEN_SET:
                del arguments[key]
    return arguments


def _trainer_setup(arguments: dict[str, Any], config: dict[str, Any]) -> Setup:
    adapters = config.get("peft_config")
    adapter = adapters.get("default") if isinstance(adapters, dict) else None
    return setup_from_arguments(arguments, config, adapter if isinstance(adapter, dict) else None)


def _last_printed_launch(section: _Section) -> Launch | None:
    """Return what the end of the recorded console output shows."""
    # Its patterns take a while to compile, and a run that ended well does not need them.
    from reportgen.sources.formats.console.launches import launches_in
    from reportgen.sources.formats.console.reader import convert_launches

    launches = convert_launches(launches_in([bytes(section.console)]), "")
    return launches[-1] if launches else None


def _find_crash(section: _Section, printed: Crash | None, step: int | None) -> Crash | None:
    """Return the error that ended the script. The exit code says whether there was one, and the console which."""
    if section.exit_code == 0:
        return None
    if printed:
        return replace(printed, step=step)
    if section.exit_code is None:
        return None
    if section.exit_code == _EXIT_CODE_OF_CTRL_C:
        return Crash("training was interrupted", step=step, is_interruption=True)
    return Crash("the script ended with an error", kind=f"The exit code is {section.exit_code}", step=step)


# A script without the Trainer


def _other_launch(section: _Section, config: dict[str, Any], path: Path) -> Launch:
    """Return the rows with the best position that they state. They show neither a plan nor its end."""
    blocks = section.rows.blocks()
    origin = Origin(is_trainer_log=False, output_dir=output_dir_in(config))
    notices = []

    step_key = _stated_step_key(blocks)
    first_position = 0
    if step_key is None:
        step_key = _CALL_COUNTER
        origin = replace(origin, unit="row", has_true_steps=False)
        notices.append(f"{name_within_run(path)} has no step in every row, so W&B's logging calls are counted.")
        first_position = 1

    placed = [_place_block(block, step_key, first_position) for block in blocks]
    last_step = max((int(block.steps.max()) for block in placed), default=0)
    printed = None
    if section.exit_code:
        from reportgen.sources.formats.console.endings import crash_in

        printed = crash_in(section.console.decode(errors="replace"))

    return Launch(
        blocks=placed,
        row_count=section.rows.count,
        ending=Ending(crash=_find_crash(section, printed, max(last_step, 0))),
        origin=origin,
        setup=setup_from_arguments(config, {}) if config else None,
        notices=tuple(notices),
    )


def _stated_step_key(blocks: list[Block]) -> str | None:
    """Return the key under which every row has its step, or None if the rows can only be counted."""
    blocks_with_values = [block for block in blocks if len(block.columns) > 1]
    for key in _STEP_KEYS:
        if all(key in block.columns for block in blocks_with_values):
            return key

    # `_step` counts the calls, unless the script sets it with `wandb.log(step=...)`. Only then can it leap.
    counters = [block.columns[_CALL_COUNTER] for block in blocks if _CALL_COUNTER in block.columns]
    if counters:
        gaps = np.diff(np.sort(np.concatenate(counters)))
        # Damage leaves a leap too, but not between most rows.
        if len(gaps) and np.median(gaps) > 1:
            return _CALL_COUNTER
    return None


def _place_block(block: Block, step_key: str, first_position: int) -> Block:
    """Return the block with its steps from one column, and without the columns that only count."""
    steps = np.full(len(block.positions), -1, dtype=np.int64)
    if step_key in block.columns:
        stated = block.columns[step_key] + first_position
        steps = np.where((stated >= 0) & (stated < MAX_COUNT), stated, -1).astype(np.int64)
    counters = {step_key, _CALL_COUNTER, "step"}
    keys = [key for key in block.keys if key not in counters]
    columns = {key: column for key, column in block.columns.items() if key not in counters}
    others = {key: values for key, values in block.others.items() if key not in counters}
    return Block((*keys, "step"), block.positions, steps, columns | {"step": steps.astype(float)}, others)
