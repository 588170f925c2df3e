"""The Python API. Each function imports what it needs when called, so that `import reportgen` is quick."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Protocol, Union

from reportgen.builds.options import Options, load_settings
from reportgen.builds.outcome import BuildResult, CardResult
from reportgen.commands.build import build_all
from reportgen.config.loading import ConfigSource, find_gate_config
from reportgen.config.schema import Config, RunEntry
from reportgen.errors import ReportgenError
from reportgen.sources.find.discovery import apply_config_defaults, discover_one, requested_run
from reportgen.sources.source import Source

if TYPE_CHECKING:
    from reportgen.run import Run

Input = str | os.PathLike[str]


class _TrainerState(Protocol):
    log_history: list[dict[str, Any]]


class _Trainer(Protocol):
    @property
    def state(self) -> _TrainerState: ...


RunInput = Union[Input, _Trainer, _TrainerState, list[dict[str, Any]], "Run"]


def load(source: RunInput) -> "Run":
    """Read one run: a log, a run or checkpoint folder, `hf://owner/model`, a Trainer, its state or its log_history."""
    from reportgen.analysis.facts import interpret
    from reportgen.sources.assemble.reader import read_run

    defaults = load_settings({})
    found = _resolve(source, defaults)
    if isinstance(found, str):
        found = discover_one(RunEntry(path=found), defaults)
    run, _, _ = interpret(read_run(found), defaults.metrics)
    return run


def diagnose(source: RunInput, *, config: ConfigSource = None) -> dict[str, Any]:
    """Return what one run's report.json would hold, and write nothing."""
    from reportgen.commands.diagnose import diagnose_run

    settings = load_settings(config)
    found = _resolve(source, settings)
    if isinstance(found, str):
        found = requested_run(found, None, settings)
    else:
        found = apply_config_defaults(found, settings, alone=True)
    return diagnose_run(found, settings).data


def build(
    inputs: RunInput | Iterable[RunInput] = (),
    output: Input | None = None,
    *,
    config: ConfigSource = None,
    name: str | None = None,
    formats: Iterable[str] | None = None,
    jobs: int = 1,
    executor: Executor | None = None,
    force: bool = False,
    check: bool = False,
    prune: bool = False,
    baseline: str | None = None,
) -> BuildResult:
    """Write a report for each run, and a comparison if there are several.

    An input is anything that `load` takes, or a Run. `config` is a file or a mapping of settings. With no `inputs`,
    its `runs` are built. A run that fails is listed in the result's `errors`. If every run fails, the first error is
    raised.
    """
    given = _split_inputs(inputs)
    if isinstance(formats, str):
        formats = formats.split(",")
    elif formats is not None:
        formats = list(formats)
    if output:
        output = Path(output)

    flags = {"output": output, "formats": formats, "comparison": {"baseline": baseline}}
    settings = load_settings(config, flags, inputs=bool(given))
    options = Options(jobs=jobs, executor=executor, force=force, check=check, prune=prune)
    result = build_all([_resolve(run, settings) for run in given], name, settings, options)
    if result.errors and not result.reports and not result.stale:
        raise result.errors[0]
    return result


def diff(
    old: Input | None = None,
    new: Input | None = None,
    *,
    against: str | None = None,
    max_regression: str | Iterable[str] = (),
    config: ConfigSource = None,
) -> dict[str, Any]:
    """Compare two versions of the same runs, and return what `diff --json` prints. Its `passed` is the gate.

    Each of `old` and `new` is a run, a report.json or a folder of reports. With `against`, a Git commit, name one
    or none, which stands for the config's `output`.
    """
    from reportgen.commands.diff import diff_runs

    if new is None:  # A single input is the new side.
        old, new = None, old
    if isinstance(max_regression, str):
        limits = [max_regression]
    else:
        limits = list(max_regression or ())
    old_path = None if old is None else _path(old)
    new_path = None if new is None else _path(new)
    if config is None:
        config = find_gate_config()
    settings = load_settings(config)
    return diff_runs(old_path, new_path, against, limits, settings).data


def card(
    source: Input,
    *,
    config: ConfigSource = None,
    readme: Input | None = None,
    name: str | None = None,
    task: str | None = None,
    dataset: str | None = None,
    split: str | None = None,
    weights: Literal["best", "last"] | None = None,
    push: str | None = None,
    create_pr: bool = False,
    dry_run: bool = False,
    force: bool = False,
    check: bool = False,
    dataset_config: str | None = None,
    space: bool | str = False,
    space_id: str | None = None,
    stages: Iterable[Input] | Input = (),
) -> CardResult:
    """Put the run's report into its model card: the local README.md, or with `push` the one on the Hub.

    `space` also puts the HTML page into a static Space: the one with that id, or if True with the model's own.
    With `stages`, `source` is a model's folder, and those are the runs that made it, oldest first.
    """
    from reportgen.commands.card import CardOptions, update_card

    if isinstance(space, str):
        space_id = space_id or space
    options = CardOptions(
        readme=Path(readme) if readme else None,
        name=name,
        weights=weights,
        push=push,
        wants_space=bool(space or space_id),
        space_id=space_id,
        create_pr=create_pr,
        dry_run=dry_run,
        force=force,
        check=check,
        stages=[_path(run) for run in _split_inputs(stages)],
    )
    path = _path(source)
    card_flags = {"task": task, "dataset": dataset, "dataset_config": dataset_config, "split": split}
    settings = load_settings(config, {"card": card_flags})
    return update_card(path, settings, options)


def _split_inputs(inputs: object) -> list[object]:
    """Return each run that `build` is given. A list of dicts is the log_history of one."""
    if isinstance(inputs, str | bytes | Mapping) or not isinstance(inputs, Iterable):
        return [inputs]
    items = list(inputs)
    if items and isinstance(items[0], dict):
        return [items]
    return items


def _resolve(given: object, config: Config) -> str | Source:
    """Return a path as text, and for any other object the Source that stands for it."""
    if isinstance(given, str | os.PathLike):
        return _path(given)
    from reportgen.sources.in_memory import resolve_object

    return resolve_object(given, config)


def _path(given: object) -> str:
    if not isinstance(given, str | os.PathLike):
        raise ReportgenError(f"Expected a path, not {type(given).__name__}.")
    return os.fsdecode(given)
