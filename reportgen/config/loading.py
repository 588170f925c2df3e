"""Finds and reads the user's config, and merges it with the shipped defaults and the flags.

The defaults are in config.yaml. The user's file overrides them, and the flags override both. The user's file needs to
hold only what differs:

    runs:
      - outputs/*
      - {path: outputs/baseline, title: Baseline}
    formats: [html]
    findings:
      overfitting: {rise: 0.1}

Until the schema has validated the settings, any value may have the wrong type. The steps before that leave such a
value as it is, so that the schema can report it.
"""

import glob
import os
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from reportgen.config import yaml_text
from reportgen.config.images import local_images, read_logo
from reportgen.config.problems import describe_broken_references, describe_schema_errors, describe_unknown_checks
from reportgen.config.schema import LOGO, Config
from reportgen.errors import InputError, ReportgenError, unreadable

_PACKAGE = Path(__file__).parent.parent
# A wheel holds config.yaml and templates/ inside the package, and a checkout holds them beside it.
_SHIPPED_FILES = _PACKAGE if (_PACKAGE / "config.yaml").is_file() else _PACKAGE.parent
DEFAULT_CONFIG = _SHIPPED_FILES / "config.yaml"
TEMPLATES = _SHIPPED_FILES / "templates"

USER_CONFIG = Path("reportgen.yaml")
_FALLBACK_CONFIG = Path("config.yaml")  # A file with this name may also belong to another program.

_PATH_KEYS = ("output", "templates", "logo")
_SECTIONS_OF_A_RUN = ("card", "predictions")  # An entry under `runs` can change these for that run alone.

ConfigSource = str | os.PathLike[str] | Mapping[str, Any] | None
"""The path of a config file, the settings themselves, or None to look for a file in the current folder."""


def _null_and_merge_resolvers() -> dict[Any, list[Any]]:
    """Return PyYAML's rules that guess the type of a value, but only those for `null` and for the merge key `<<`."""
    kept = {}
    for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items():
        kept[first_character] = [(tag, pattern) for tag, pattern in resolvers if tag.endswith((":null", ":merge"))]
    return kept


class _TextLoader(yaml.SafeLoader):
    """Reads every value as text and lets the schema convert it, so that `name: 1.10` stays as it was typed."""

    yaml_implicit_resolvers = _null_and_merge_resolvers()


def load_config(
    source: ConfigSource, flags: Mapping[str, Any], choices: Mapping[str, Collection[str]], *, inputs: bool
) -> Config:
    """Merge the defaults, the user's settings and the `flags` that are not None.

    Without `source`, ./reportgen.yaml is used; failing that ./config.yaml, but only if there are no `inputs`.
    `choices` has the names that `formats` and `sources` may hold.
    """
    if source is None:
        source = _find_config_file(has_inputs=inputs) or {}
    if isinstance(source, Mapping):
        where = "the settings"
        folder = Path()
        user_settings = source
    else:
        where = str(source)
        folder = Path(source).parent
        user_settings = _read_config_file(Path(source))

    defaults = {**default_settings(), "runs": []}  # The shipped file lists our own examples as its runs.
    given_flags = _drop_unset_flags(flags)
    settings = _merge(defaults, _resolve_paths(user_settings, folder))
    settings = _merge(settings, given_flags)
    _apply_figure_defaults(settings)
    _complete_run_sections(settings, given_flags)

    config = _validate(settings, defaults, choices, where)
    _load_images(config, folder)
    return config


def find_gate_config() -> Path | None:
    """Return ./config.yaml if a bare `build` would read it and it is ours. A gate must not miss the limits in it."""
    if USER_CONFIG.is_file() or not _FALLBACK_CONFIG.is_file():
        return None
    try:
        keys = _read_config_file(_FALLBACK_CONFIG).keys()
    except InputError:  # A damaged file with a limit in it is ours, and loading it will report the damage.
        is_ours = b"max_regression" in _FALLBACK_CONFIG.read_bytes()
    else:
        is_ours = "diff" in keys or keys <= default_settings().keys()
    return _FALLBACK_CONFIG if is_ours else None


@cache
def default_settings() -> Mapping[str, Any]:
    """Return the contents of the config.yaml that ships with reportgen."""
    loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # The faster one exists only if PyYAML has libyaml.
    return dict(yaml.load(DEFAULT_CONFIG.read_bytes(), loader))


# Reading the user's file


def _find_config_file(*, has_inputs: bool) -> Path | None:
    if USER_CONFIG.is_file():
        return USER_CONFIG
    if not has_inputs and _FALLBACK_CONFIG.is_file():
        return _FALLBACK_CONFIG
    return None


def _read_config_file(path: Path) -> Mapping[str, Any]:
    try:
        with path.open("rb") as file:
            text = file.read(yaml_text.MAX_BYTES + 1)  # One byte more shows that the file is past the limit.
    except OSError as error:
        raise unreadable(path, error) from None
    settings = yaml_text.parse(text, path, _TextLoader)
    if settings is None:  # The file is empty, or has only comments.
        return {}
    if not isinstance(settings, dict):
        raise InputError(path, "must contain `key: value` settings; `reportgen init` writes an example")
    return settings


def _resolve_paths(settings: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """Return the settings with each path joined to the config's folder."""
    resolved = dict(settings)
    for key in _PATH_KEYS:
        if isinstance(settings.get(key), str):
            resolved[key] = folder / _expand_path(settings[key])
    runs = settings.get("runs")
    if isinstance(runs, str | os.PathLike | Mapping):  # A single run needs no list around it.
        runs = [runs]
    if isinstance(runs, list | tuple):
        resolved["runs"] = [_resolve_run(run, folder) for run in runs]
    return resolved


def _resolve_run(entry: object, folder: Path) -> object:
    """Return an entry under `runs` as a mapping, with its path joined to the config's folder."""
    if isinstance(entry, str | os.PathLike):
        entry = {"path": entry}
    if not isinstance(entry, Mapping) or not isinstance(entry.get("path"), str | os.PathLike):
        return entry
    if "://" in str(entry["path"]):  # An address is not relative to any folder.
        return entry
    path = _expand_path(str(entry["path"]))
    is_glob = glob.has_magic(path) and not os.path.lexists(folder / path)
    if is_glob:
        # The config's own folder may hold brackets, which must not count as part of the glob.
        folder = Path(glob.escape(str(folder)))
    return {**entry, "path": str(folder / path)}


def _expand_path(path: str) -> str:
    """Expand `~` and accept backslashes, because a committed config is read on every system."""
    return os.path.expanduser(path.replace("\\", "/"))  # noqa: PTH111 - Path.expanduser raises for an unknown user


# Merging


def _drop_unset_flags(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Return the flags without those that are None, at any depth."""
    given = {}
    for key, value in flags.items():
        if isinstance(value, Mapping):
            given[key] = _drop_unset_flags(value)
        elif value is not None:
            given[key] = value
    return given


def _merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Return `base` with the changes applied. Mappings are merged key by key, and any other value is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        old_value = base.get(key)
        if value is None and isinstance(old_value, Mapping | list):
            continue  # YAML reads a heading with nothing under it as null, which must not erase the defaults.
        if isinstance(old_value, Mapping) and isinstance(value, Mapping):
            merged[key] = _merge(old_value, value)
        else:
            merged[key] = value
    return merged


def _apply_figure_defaults(settings: dict[str, Any]) -> None:
    """Give each figure the values of `figure_defaults` that it does not set itself."""
    figures = settings["figures"]
    defaults = settings["figure_defaults"]
    if not isinstance(figures, Mapping) or not isinstance(defaults, Mapping):
        return
    completed = dict(figures)  # The original may belong to the cached defaults, which must not change.
    for name, figure in figures.items():
        if isinstance(figure, Mapping):
            completed[name] = {**defaults, **figure}
    settings["figures"] = completed


def _complete_run_sections(settings: dict[str, Any], flags: Mapping[str, Any]) -> None:
    """Merge each section that a run has of its own with the general one. The flags override both."""
    if not isinstance(settings["runs"], list):
        return
    for run in settings["runs"]:
        if not isinstance(run, dict):
            continue
        for name in _SECTIONS_OF_A_RUN:
            if isinstance(run.get(name), Mapping) and isinstance(settings[name], Mapping):
                section = _merge(settings[name], run[name])
                run[name] = _merge(section, flags.get(name, {}))


# Making the Config


def _validate(
    settings: Mapping[str, Any], defaults: Mapping[str, Any], choices: Mapping[str, Collection[str]], where: str
) -> Config:
    """Return the settings as a Config, or raise one error that lists all their problems."""
    problems = describe_unknown_checks(settings, defaults) + describe_broken_references(settings)
    try:
        config = Config.model_validate(settings, context=choices)
    except ValidationError as error:
        problems = describe_schema_errors(error, settings, defaults) + problems
    if problems:
        raise ReportgenError("\n  ".join([f"Please correct {where}:", *problems]))
    return config


def _load_images(config: Config, folder: Path) -> None:
    """Read the images of all notes and the logo into `config.images`."""
    all_notes = [config.notes] + [run.notes for run in config.runs]
    for notes in all_notes:
        if notes:
            config.images.update(local_images(notes, folder))
    if config.logo:
        config.images[LOGO] = read_logo(config.logo)
