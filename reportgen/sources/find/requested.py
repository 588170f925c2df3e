"""The runs that a command asks for, with the names, titles and notes that the config gives them."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from reportgen.config.schema import Config, RunEntry
from reportgen.errors import InputError, ReportgenError
from reportgen.sources.find.discovery import discover, discover_one
from reportgen.sources.source import Source


def requested_runs(inputs: Sequence[str], name: str | None, config: Config) -> tuple[list[Source], list[InputError]]:
    """The runs of the inputs, or else of the config, and an error for each that was not found."""
    entries = _entries(inputs, config) or config.runs
    if not entries:
        raise ReportgenError("Name a run folder or a trainer_state.json, or list `runs:` in reportgen.yaml.")
    sources, failures = discover([_named(entry, name) for entry in entries], config.sources)
    if name and len(sources) > 1:
        raise ReportgenError(f"--name needs one run, not {len(sources)}; name them under `runs:` in the config.")
    if not inputs:
        sources = [replace(source, named_directly=False) for source in sources]
    return [with_config_text(source, config, alone=len(sources) + len(failures) == 1) for source in sources], failures


def requested_run(typed: str, name: str | None, config: Config) -> Source:
    return with_config_text(
        discover_one(_named(_entries([typed], config)[0], name), config.sources), config, alone=True
    )


def with_config_text(source: Source, config: Config, *, alone: bool) -> Source:
    """Among several runs, the config's title is the comparison's."""
    title = source.title or (config.title if alone else None)
    return replace(source, title=title, notes=source.notes or config.notes, expect={**config.expect, **source.expect})


def _entries(inputs: Sequence[str], config: Config) -> list[RunEntry]:
    """An input that the config lists gets the first such entry's name, title and notes."""
    listed = {Path(entry.path).resolve(): entry for entry in reversed(config.runs)}
    known = (listed.get(Path(typed).resolve(), RunEntry(path=typed)) for typed in inputs)
    return [entry.model_copy(update={"path": typed}) for entry, typed in zip(known, inputs, strict=True)]


def _named(entry: RunEntry, name: str | None) -> RunEntry:
    return entry.model_copy(update={"name": name or entry.name})
