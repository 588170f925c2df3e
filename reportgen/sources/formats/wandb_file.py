"""Reads W&B's own log, `wandb/run-<time>-<id>/run-<id>.wandb`.

`wandb_records.py` splits the file into records, and `wandb_sections.py` sorts those by Trainer. This module makes a
Launch of each section. The recorded console output gives what the rows lack: the step that the bar had reached, and
the error.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from reportgen.errors import InputError
from reportgen.notices import for_author
from reportgen.run import Crash, PrintedProgress, Setup
from reportgen.sources.file_names import MAX_STATE_BYTES, name_within_run
from reportgen.sources.formats.launch import Block, Ending, Launch, Origin, refuse_too_many_rows
from reportgen.sources.formats.logged_arguments import output_dir_in, plan_from_arguments, setup_from_arguments
from reportgen.sources.formats.wandb_records import records_in
from reportgen.sources.formats.wandb_sections import CALL_COUNTER, RecordReader, Section
from reportgen.sources.hashing_reader import HashingReader
from reportgen.sources.public_names import key_in_a_notice
from reportgen.sources.setup.settings import SHOWN_WHEN_SET
from reportgen.sources.values import MAX_COUNT
from reportgen.wording import count, listing

_ROW_MARKER = b"\x05_step"  # The key, after its length.
# Where a script without the Trainer may state its step. The second is Lightning's.
_STEP_KEYS = ("global_step", "trainer/global_step", "step", "iteration", "iter")

_FIRST_ARGUMENT = "output_dir"

_MAX_TRAINERS = 1000  # Each is compared with all the others.
_EXIT_CODE_OF_CTRL_C = 255  # W&B's own choice.


def read_wandb(path: Path, file_reader: HashingReader) -> list[Launch]:
    """Return a Launch for each Trainer in a W&B run, or one for all that a script without the Trainer logged."""
    refuse_too_many_rows(path, _ROW_MARKER)
    reader = RecordReader()
    damaged_count = 0
    for record in records_in(file_reader.stream(path, MAX_STATE_BYTES), path):
        if record is None:
            damaged_count += 1
        else:
            reader.add_record(record)
        if len(reader.sections) > _MAX_TRAINERS:
            raise InputError(path, f"exceeds the limit of {_MAX_TRAINERS:,} trainings")
    reader.close()

    launches = []
    for section in reader.sections:
        if section.config:
            launches.append(_trainer_launch(section, reader.script_config, path))
        elif section.rows.count:
            launches.append(_other_launch(section, reader.script_config, path))

    if not launches:
        if damaged_count:
            raise InputError(path, "is damaged and has no readable rows")
        raise InputError(path, "has no rows", "W&B buffers rows, so a run that is killed early may leave none")
    if damaged_count:
        notice = f"{name_within_run(path)} is damaged in {count(damaged_count, 'place')}, so values may be missing."
        launches = [replace(launch, notices=(*launch.notices, notice)) for launch in launches]
    return launches


# A launch of the Trainer


def _trainer_launch(section: Section, script_config: dict[str, Any], path: Path) -> Launch:
    # A setting that a sweep has chosen is missing from what the Trainer adds.
    arguments = script_config | _training_arguments(section.config)
    plan = plan_from_arguments(arguments, section.rows.blocks())
    ending = Ending(sign="seen" if section.has_summary else "missing")

    has_ended_as_planned = section.exit_code == 0 and section.has_summary and section.last_step == plan.max_steps
    console = None if has_ended_as_planned else _last_printed_launch(section)
    if console:
        bar = console.ending.printed_progress or PrintedProgress(console.ending.step or 0, console.plan.max_steps)
        # A bar that is behind the rows, or that has another total, is not the training's.
        if bar.max_steps and bar.step >= section.last_step and plan.max_steps in (None, bar.max_steps):
            plan = replace(plan, max_steps=bar.max_steps)
            ending = replace(
                ending, step=bar.step, seconds_left=console.ending.seconds_left, last_save=console.ending.last_save
            )

    crash = _find_crash(section, console.ending.crash if console else None, ending.step or section.last_step)
    notices = []
    if section.own_keys:
        names = [key_in_a_notice(key) for key in sorted(section.own_keys)]
        notice = f"Left out keys in {name_within_run(path)} that the Trainer did not log: {listing(names)}."
        notices.append(for_author(notice))
    return Launch(
        blocks=section.rows.blocks(),
        row_count=section.rows.count,
        plan=plan,
        ending=replace(ending, crash=crash),
        origin=Origin(output_dir=output_dir_in(arguments)),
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


def _last_printed_launch(section: Section) -> Launch | None:
    """Return what the end of the recorded console output shows."""
    # Its patterns take a while to compile, and a run that ended well does not need them.
    from reportgen.sources.formats.console.launches import launches_in
    from reportgen.sources.formats.console.reader import convert_launches

    launches = convert_launches(launches_in([bytes(section.console)]), "")
    return launches[-1] if launches else None


def _find_crash(section: Section, printed: Crash | None, step: int | None) -> Crash | None:
    """Return the error that ended the script. The exit code says whether there was one, and the console which."""
    if printed and (section.exit_code != 0 or printed.is_out_of_data):
        return replace(printed, step=step)
    if not section.exit_code:
        return None
    if section.exit_code == _EXIT_CODE_OF_CTRL_C:
        return Crash("training was interrupted", step=step, is_interruption=True)
    return Crash("the script ended with an error", kind=f"The exit code is {section.exit_code}", step=step)


# A script without the Trainer


def _other_launch(section: Section, config: dict[str, Any], path: Path) -> Launch:
    """Return the rows with the best position that they state. They show neither a plan nor its end."""
    blocks = section.rows.blocks()
    origin = Origin(is_trainer_log=False, output_dir=output_dir_in(config))
    notices = []

    step_key = _stated_step_key(blocks)
    first_position = 0
    if step_key is None:
        step_key = CALL_COUNTER
        origin = replace(origin, unit="row", can_be_lined_up=False)
        notices.append(f"{name_within_run(path)} has rows without a step, so the report counts W&B's logging calls.")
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
    counters = [block.columns[CALL_COUNTER] for block in blocks if CALL_COUNTER in block.columns]
    if counters:
        gaps = np.diff(np.sort(np.concatenate(counters)))
        # Damage leaves a leap too, but not between most rows.
        if len(gaps) and np.median(gaps) > 1:
            return CALL_COUNTER
    return None


def _place_block(block: Block, step_key: str, first_position: int) -> Block:
    """Return the block with its steps from one column, and without the columns that only count."""
    steps = np.full(len(block.positions), -1, dtype=np.int64)
    if step_key in block.columns:
        stated = block.columns[step_key] + first_position
        steps = np.where((stated >= 0) & (stated < MAX_COUNT), stated, -1).astype(np.int64)
    counters = {step_key, CALL_COUNTER, "step"}
    keys = [key for key in block.keys if key not in counters]
    columns = {key: column for key, column in block.columns.items() if key not in counters}
    others = {key: values for key, values in block.others.items() if key not in counters}
    return Block((*keys, "step"), block.positions, steps, columns | {"step": steps.astype(float)}, others)
