"""Describes mistakes in the config by their key, the bad value and a suggestion.

Each mistake becomes one line:

    titel: is not a known setting (given 'Sweep'). Did you mean 'title'?
    markdown.images: 'pgn' is not allowed; expected 'png', 'svg' or 'embedded'. Did you mean 'png'?
"""

import re
from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from reportgen.config.schema import Bounds, FigureSettings, RunEntry
from reportgen.wording import shortened

# What is expected, in the user's words, by the type of pydantic's error.
_EXPECTED = {
    "model_type": "`key: value` settings",
    "dict_type": "`key: value` settings",
    "list_type": "a list",
    "string_type": "text",
    "path_type": "a path",
    "bool_parsing": "true or false",
    "bool_type": "true or false",
    "float_parsing": "a number such as 0.5",
    "float_type": "a number such as 0.5",
    "int_parsing": "a whole number",
    "tuple_type": "a lower and an upper limit, such as [0, 1] or [null, 1]",
    "too_short": "at least one entry",
}
# How to switch off an entry of these sections. A plain `false` is not accepted there.
_HOW_TO_SWITCH_OFF: dict[str | int, str] = {
    "findings": "{enabled: false}",
    "figures": "{hide: true}",
}
_LISTS_OF_NAMES = ("formats", "sources", "sections", "figure_order")
_MAX_VALUE_LENGTH = 60  # Characters of a bad value that are quoted.

_KeyPath = tuple[str | int, ...]
"""The keys and list indices that lead to a value, such as `("runs", 0, "title")`."""


def describe_schema_errors(
    error: ValidationError, settings: Mapping[str, Any], defaults: Mapping[str, Any]
) -> list[str]:
    """Return a line for each key that the schema refused."""
    details_by_path: dict[_KeyPath, list[ErrorDetails]] = {}
    for detail in error.errors():
        path = _strip_union_member(detail["loc"])
        details_by_path.setdefault(path, []).append(detail)

    problems = []
    for path, details in details_by_path.items():
        if _is_inherited_mistake(path, details_by_path, settings) or _is_unknown_check(path, defaults):
            continue
        # The line quotes the bad value, so its place in a list of names adds nothing.
        key_path = path[:1] if path[0] in _LISTS_OF_NAMES else path
        dotted_key = ".".join(map(str, key_path))
        problems.append(f"{dotted_key}: {_describe_error(path, details, defaults)}")
    return problems


def describe_broken_references(settings: Mapping[str, Any]) -> list[str]:
    """Return a line for each setting that refers to a figure or a folder that does not exist."""
    problems = []
    figures = settings["figures"]
    if not isinstance(figures, Mapping):
        figures = {}
    for name, figure in figures.items():
        # A misspelt name makes a new figure, which then has no series.
        if isinstance(figure, Mapping) and not figure.get("series"):
            advice = f"add one, such as `series: [eval_accuracy]`.{_suggest_close_match(name, figures)}"
            problems.append(f"figures.{name}: has no series; {advice}")

    figure_order = settings["figure_order"]
    if not isinstance(figure_order, list):
        figure_order = [figure_order]
    for name in figure_order:
        if isinstance(name, str) and name not in figures:
            problems.append(f"figure_order: {name!r} is not a known figure.{_suggest_or_list(name, figures)}")

    templates = settings["templates"]
    if isinstance(templates, Path) and not templates.is_dir():
        problems.append(f"templates: {str(templates)!r} is not a folder. Paths are relative to the config.")
    return problems


def describe_unknown_checks(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """Return a line for each check or threshold that config.yaml does not list. The schema does not know them."""
    if not isinstance(settings["findings"], Mapping):
        return []
    known_checks = defaults["findings"]
    problems = []
    for check, thresholds in settings["findings"].items():
        if check not in known_checks:
            problems.append(f"findings.{check}: {_describe_unknown_key(check, thresholds, known_checks)}")
        elif isinstance(thresholds, Mapping):
            known_keys = known_checks[check]
            for key, value in thresholds.items():
                if key not in known_keys:
                    problems.append(f"findings.{check}.{key}: {_describe_unknown_key(key, value, known_keys)}")
    return problems


# Which of the schema's errors are reported


def _strip_union_member(path: _KeyPath) -> _KeyPath:
    """Return the path of the key itself, if the error is about one member of a union.

    A union fails once for each of its members, and pydantic adds its own name for the member to the path, as in
    `figures.loss.smoothing.constrained-float`. Only `smoothing` and `comparison.groups` are such unions.
    """
    if _parent_key(path) == "smoothing":
        return path[:-1]
    if path[:2] == ("comparison", "groups"):
        return path[:2]
    return path


def _parent_key(path: _KeyPath) -> str | int | None:
    return path[-2] if len(path) >= 2 else None


def _is_inherited_mistake(path: _KeyPath, failed_paths: Collection[_KeyPath], settings: Mapping[str, Any]) -> bool:
    """Return whether a figure only repeats a mistake made in figure_defaults."""
    if path[0] != "figures" or len(path) < 3:
        return False
    if ("figure_defaults", *path[2:]) not in failed_paths:
        return False
    _, figure_name, key = path[:3]
    return bool(settings["figures"][figure_name].get(key) == settings["figure_defaults"].get(key))


def _is_unknown_check(path: _KeyPath, defaults: Mapping[str, Any]) -> bool:
    """Return whether `describe_unknown_checks` already reports this key."""
    if path[0] != "findings" or len(path) < 2:
        return False
    known_keys = defaults["findings"].get(path[1])
    if known_keys is None:
        return True
    return len(path) > 2 and path[2] not in known_keys


# The wording


def _describe_error(path: _KeyPath, details: list[ErrorDetails], defaults: Mapping[str, Any]) -> str:
    """Return what is wrong with one key. There are several `details` if its type is a union."""
    error_type = details[0]["type"]
    value = details[0]["input"]
    if error_type == "missing":
        return "is missing."
    if error_type == "extra_forbidden":
        return _describe_unknown_key(path[-1], value, _known_keys(path[:-1], defaults))
    expected = " or ".join(map(_describe_expectation, details))
    hint = _hint(path, error_type, value, expected)
    return f"{_quote_value(value)} is not allowed; expected {expected}.{hint}"


def _describe_expectation(detail: ErrorDetails) -> str:
    if detail["type"] in _EXPECTED:
        return _EXPECTED[detail["type"]]
    return detail["msg"].removeprefix("Input should be ").removeprefix("Value error, ")


def _hint(path: _KeyPath, error_type: str, value: object, expected: str) -> str:
    """Return a sentence, with a space before it, on what the user may have meant. It may be empty."""
    if error_type == "model_type" and _parent_key(path) == "expect":
        return " Write a bound as {max: 0.2} or {min: 0.9}."
    needs_mapping = error_type in ("model_type", "dict_type")
    if needs_mapping and len(path) == 2 and path[0] in _HOW_TO_SWITCH_OFF:
        return f" To switch it off, write {_HOW_TO_SWITCH_OFF[path[0]]}."
    allowed_words = re.findall(r"'(\w+)'", expected)
    return _suggest_close_match(value, allowed_words)


def _describe_unknown_key(key: object, value: object, known_keys: Collection[str]) -> str:
    return f"is not a known setting (given {_quote_value(value)}).{_suggest_or_list(key, known_keys)}"


def _known_keys(section_path: _KeyPath, defaults: Mapping[str, Any]) -> list[str]:
    """Return the keys that a section may have. Where the user names the entries, the defaults cannot show them."""
    if _parent_key(section_path) == "expect":
        return list(Bounds.model_fields)
    if section_path[:1] == ("runs",):
        within_the_run = section_path[2:]  # A run's own `card` has the keys of the `card` at the top.
        if within_the_run:
            return _known_keys(within_the_run, defaults)
        return list(RunEntry.model_fields)
    if section_path[:1] == ("figures",):
        return list(FigureSettings.model_fields)
    section: Any = defaults
    for key in section_path:
        section = section[key]
    return list(section)


def _quote_value(value: object) -> str:
    if value is None:
        return "an empty value"
    return shortened(repr(value), _MAX_VALUE_LENGTH)


def _suggest_or_list(typed: object, known: Collection[object]) -> str:
    """Return a sentence, with a space before it, that names the closest known name, or else all of them."""
    suggestion = _suggest_close_match(typed, known)
    if suggestion:
        return suggestion
    return f" Choose from {', '.join(map(str, known))}."


def _suggest_close_match(typed: object, known: Iterable[object]) -> str:
    """Return a sentence, with a space before it, that names the closest known name. It is empty if none is close."""
    candidates = [str(name) for name in known if name != typed]
    matches = get_close_matches(str(typed).lower(), candidates, n=1)
    if not matches:
        return ""
    return f" Did you mean {matches[0]!r}?"
