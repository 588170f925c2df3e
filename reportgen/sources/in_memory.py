"""Turns what the Python API is given in place of a path into a Source.

That is a Trainer, a TrainerState, a `log_history` list or a Run. A state goes through a temporary trainer_state.json,
so that it is read exactly as a saved one is. The Source then holds the Run, and no files.
"""

import hashlib
import os
import pickle
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reportgen.config.schema import Config, RunEntry
from reportgen.errors import InputError, ReportgenError
from reportgen.run import Inputs, Run
from reportgen.sources.assemble.reader import read_run
from reportgen.sources.file_names import RECORD, STATE, absolute
from reportgen.sources.find.discovery import discover_one
from reportgen.sources.source import GivenRun, RunFiles, RunOptions, Source
from reportgen.sources.trainer_objects import encode_json, encode_state, is_state, is_trainer, read_setup

_DEFAULT_NAME = "run"


def resolve_object(given: object, config: Config) -> str | Source:
    """Return the Source of an object, or the path of a Trainer's output folder if that holds all that it knows."""
    if isinstance(given, Run):
        return _source_of_run(given, config)
    if is_trainer(given):
        return _resolve_trainer(given, config)

    if is_state(given):
        contents = encode_state(given)
    elif isinstance(given, list | tuple) and all(isinstance(row, dict) for row in given):
        contents = _encode_rows(given)
    else:
        raise ReportgenError(
            f"A run must be a path, a Trainer, a TrainerState, a log_history list or a Run, not {type(given).__name__}."
        )
    return _read_state(contents, Source(_DEFAULT_NAME, _no_files(_DEFAULT_NAME)), config)


def _encode_rows(rows: list[Any] | tuple[Any, ...]) -> bytes:
    try:
        return encode_json({"log_history": rows})
    except (TypeError, ValueError, RecursionError) as error:
        raise ReportgenError(f"The log_history cannot be read: {error}.") from None


def _resolve_trainer(trainer: Any, config: Config) -> str | Source:
    """Read a Trainer's state together with the checkpoints, weights and results in its output folder."""
    folder = absolute(Path(trainer.args.output_dir or _DEFAULT_NAME))
    source = Source(folder.name, _no_files(folder.name), RunOptions(predictions=config.predictions))
    try:
        found = discover_one(RunEntry(path=os.fspath(folder)), config)
    except InputError:  # Nothing has been logged there yet.
        found = source
    if found.files.place == folder:
        # The state in memory has every row, and the other logs may be those of an earlier training.
        source = replace(found, files=replace(found.files, logs=(), parsed={}, unused={}, notices=()))

    contents = encode_state(trainer.state)
    if folder / STATE in source.files.states and (folder / STATE).read_bytes() == contents:
        return os.fspath(folder)
    if folder / RECORD not in source.files.side_files:
        source = source.with_options(setup=read_setup(trainer.args, getattr(trainer, "model", None)))
    return _read_state(contents, source, config)


def _read_state(contents: bytes, source: Source, config: Config) -> Source:
    """Read a source with these contents as its only state."""
    with TemporaryDirectory() as scratch:
        state_file = Path(scratch, STATE)
        state_file.write_bytes(contents)
        try:
            run = read_run(replace(source, files=replace(source.files, states=(state_file,))))
        except InputError as error:
            raise InputError("The log_history", error.cause) from None
    if not run.series and not run.final:
        raise InputError("The log_history", "has no logged values", "call train() first, or lower logging_steps")
    return _source_of_run(run, config)


def _source_of_run(run: Run, config: Config) -> Source:
    run = replace(run, inputs=Inputs())  # The report depends on the Run alone, and no longer on its files.
    given = GivenRun(run, hashlib.sha256(pickle.dumps(run)).hexdigest())
    options = RunOptions(predictions=config.predictions, named_directly=True)
    return Source(run.name, _no_files(run.name), options, given=given)


def _no_files(name: str) -> RunFiles:
    # Nothing lies in or beside this place, so no file is taken for the run's.
    return RunFiles(name, Path(os.devnull, "in-memory", _DEFAULT_NAME), states=())
