"""Finds the runs that a command asks for, and adds the names, titles and notes from the config."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reportgen.config.schema import Config, RunEntry
from reportgen.errors import InputError, ReportgenError
from reportgen.sources.find.discovery import discover, discover_one
from reportgen.sources.source import Source


def requested_runs(inputs: Sequence[str], name: str | None, config: Config) -> tuple[list[Source], list[InputError]]:
    """Return the runs of the inputs, or else of the config, and an error for each input that gave none."""
    entries = _entries(inputs, config) or config.runs
    if not entries:
        raise ReportgenError("Name a run folder or a trainer_state.json, or list `runs:` in reportgen.yaml.")
    sources, failures = discover([_named(entry, name) for entry in entries], config)
    if name and len(sources) > 1:
        raise ReportgenError(f"--name needs one run, not {len(sources)}; name them under `runs:` in the config.")
    if not inputs:
        sources = [replace(source, named_directly=False) for source in sources]
    return [with_config_text(source, config, alone=len(sources) + len(failures) == 1) for source in sources], failures


def requested_run(typed: str, name: str | None, config: Config) -> Source:
    """Return the one run that an input stands for."""
    return with_config_text(discover_one(_named(_entries([typed], config)[0], name), config), config, alone=True)


def with_config_text(source: Source, config: Config, *, alone: bool) -> Source:
    """Add the config's title, notes and expectations to a run. With several runs, the title is the comparison's."""
    title = source.title or (config.title if alone else None)
    source = replace(source, predictions=source.predictions or config.predictions)
    return replace(source, title=title, notes=source.notes or config.notes, expect={**config.expect, **source.expect})


def _entries(inputs: Sequence[str], config: Config) -> list[RunEntry]:
    """Return an entry for each input. An input that the config lists gets its name, title and notes from there."""
    listed = {Path(entry.path).resolve(): entry for entry in reversed(config.runs)}
    known = (listed.get(Path(typed).resolve(), RunEntry(path=typed)) for typed in inputs)
    return [entry.model_copy(update={"path": typed}) for entry, typed in zip(known, inputs, strict=True)]


def _named(entry: RunEntry, name: str | None) -> RunEntry:
    return entry.model_copy(update={"name": name or entry.name})
