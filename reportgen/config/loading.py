"""Finds and reads the user's config, and merges it with the shipped defaults and the flags."""

import glob
import os
import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from reportgen.config import yaml_text
from reportgen.config.images import local_images, read_logo
from reportgen.config.problems import broken_references, described, unknown_checks
from reportgen.config.schema import LOGO, Config
from reportgen.errors import InputError, ReportgenError, unreadable

_PACKAGE = Path(__file__).parent.parent
# A wheel holds them inside the package; a checkout holds them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "config.yaml").is_file() else _PACKAGE.parent

DEFAULT_CONFIG = _ROOT / "config.yaml"
TEMPLATES = _ROOT / "templates"

USER_CONFIG = Path("reportgen.yaml")
_FALLBACK = Path("config.yaml")
ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None


class _TextLoader(yaml.SafeLoader):
    """Reads every value as text and lets the schema convert it, so that `name: 1.10` stays as it was typed."""


_TextLoader.yaml_implicit_resolvers = {
    first: [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
}


def load_config(
    source: ConfigSource, flags: Mapping[str, Any], choices: Mapping[str, Collection[str]], *, inputs: bool
) -> Config:
    """Merge the defaults, the user's settings and the `flags` that are not None.

    Without `source`, ./reportgen.yaml is used; failing that ./config.yaml, but only if there are no `inputs`.
    `choices` has the names that `formats` and `sources` may hold.
    """
    if source is None:
        candidates = [USER_CONFIG] if inputs else [USER_CONFIG, _FALLBACK]
        source = next((path for path in candidates if path.is_file()), {})
    if isinstance(source, Mapping):
        where, folder, typed = "the settings", Path(), source
    else:
        where, folder, typed = str(source), Path(source).parent, _read(Path(source))
    user = _anchored(typed, folder)
    defaults = {**default_settings(), "runs": []}
    settings = _merged(_merged(defaults, user), _given(flags))
    _fill_figures(settings)
    _fill_runs(settings, _given(flags))
    problems = unknown_checks(settings, defaults) + broken_references(settings)
    try:
        config = Config.model_validate(settings, context=choices)
    except ValidationError as error:
        problems = described(error, settings, defaults) + problems
    if problems:
        raise ReportgenError("\n  ".join([f"Please correct {where}:", *problems]))
    for notes in filter(None, [config.notes, *(run.notes for run in config.runs)]):
        config.images.update(local_images(notes, folder))
    if config.logo:
        config.images[LOGO] = read_logo(config.logo)
    return config


def config_of_a_gate() -> Path | None:
    """Return ./config.yaml if a bare `build` would read it and it is ours. A gate must not miss the limits in it."""
    if USER_CONFIG.is_file() or not _FALLBACK.is_file():
        return None
    try:
        keys = _read(_FALLBACK).keys()
    except InputError:
        return _FALLBACK if b"max_regression" in _FALLBACK.read_bytes() else None
    return _FALLBACK if "diff" in keys or keys <= default_settings().keys() else None


@cache
def default_settings() -> Mapping[str, Any]:
    """Return the contents of the config.yaml that ships with reportgen."""
    return dict(yaml.load(DEFAULT_CONFIG.read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def starter_config() -> str:
    """Return the defaults as comments, so that a user's file follows later releases wherever it says nothing."""
    defaults = re.sub(
        r"  - examples/.*\n(?:  .*\n)*", "  - path/to/your/run\n", DEFAULT_CONFIG.read_text(encoding="utf-8")
    )
    intro = (
        "## reportgen's settings at their defaults. To change one, remove the first # from its line and its parents."
    )
    return "\n".join([intro, "", *map(_commented_out, defaults.splitlines()), ""])


def _commented_out(line: str) -> str:
    return f"#{line}" if line else ""


def _read(path: Path) -> Mapping[str, Any]:
    try:
        with path.open("rb") as file:
            settings = yaml_text.parse(file.read(yaml_text.MAX_BYTES + 1), path, _TextLoader)
    except OSError as error:
        raise unreadable(path, error) from None
    if not isinstance(settings, dict | None):
        raise InputError(path, "should hold `key: value` settings; `reportgen init` writes an example")
    return settings or {}


def _anchored(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Make the paths in a config relative to its folder."""
    anchored = dict(settings)
    for key in ("output", "templates", "logo"):
        if isinstance(settings.get(key), str):
            anchored[key] = folder / _expanded(settings[key])
    runs = settings.get("runs")
    if isinstance(runs, str | os.PathLike | Mapping):
        runs = [runs]
    if isinstance(runs, list | tuple):
        anchored["runs"] = [_anchored_run(run, folder) for run in runs]
    return anchored


def _anchored_run(run: object, folder: Path) -> object:
    entry = {"path": run} if isinstance(run, str | os.PathLike) else run
    if not isinstance(entry, Mapping) or not isinstance(entry.get("path"), str | os.PathLike):
        return entry
    if "://" in str(entry["path"]):  # An address is not relative to any folder.
        return entry
    path = _expanded(str(entry["path"]))
    if glob.has_magic(path) and not os.path.lexists(folder / path):
        # The config's own folder may hold brackets, which must not count as part of the glob.
        folder = Path(glob.escape(str(folder)))
    return {**entry, "path": str(folder / path)}


def _expanded(path: str) -> str:
    """Expand `~` and accept backslashes, because a committed config is read on every system."""
    return os.path.expanduser(path.replace("\\", "/"))  # noqa: PTH111 - Path.expanduser raises for an unknown user


def _given(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {key: _given(flag) if isinstance(flag, Mapping) else flag for key, flag in flags.items() if flag is not None}


def _merged(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    merged = dict(base)
    for key, value in changes.items():
        old = base.get(key)
        if isinstance(old, Mapping) and isinstance(value, Mapping):
            merged[key] = _merged(old, value)
        elif value is not None or not isinstance(old, Mapping | list):  # A heading with nothing under it is null.
            merged[key] = value
    return merged


def _fill_runs(settings: dict[str, Any], flags: Mapping[str, Any]) -> None:
    """A run's own sections are added to the general ones, and flags override both."""
    for run in settings["runs"] if isinstance(settings["runs"], list) else ():
        for name in ("card", "predictions"):
            if isinstance(run, dict) and isinstance(run.get(name), Mapping) and isinstance(settings[name], Mapping):
                run[name] = _merged(_merged(settings[name], run[name]), flags.get(name, {}))


def _fill_figures(settings: dict[str, Any]) -> None:
    figures, defaults = settings["figures"], settings["figure_defaults"]
    if isinstance(figures, Mapping) and isinstance(defaults, Mapping):
        settings["figures"] = {
            name: {**defaults, **figure} if isinstance(figure, Mapping) else figure for name, figure in figures.items()
        }
