"""Describes mistakes in the config by their key, the bad value and a suggestion."""

import re
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from reportgen.config.schema import Bounds, FigureSettings, RunEntry
from reportgen.wording import shortened

_SWITCHED_OFF: dict[str | int, str] = {"findings": "{enabled: false}", "figures": "{hide: true}"}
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


def described(error: ValidationError, settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """Return a line for each key that the schema refused."""
    by_key: dict[tuple[str | int, ...], list[ErrorDetails]] = {}
    for detail in error.errors():
        place = detail["loc"]
        # A union fails once for each of its members, each under a name of pydantic's.
        by_key.setdefault(_up_to_the_union(place), []).append(detail)
    return [
        f"{'.'.join(map(str, place))}: {_complaint(place, details, defaults)}"
        for place, details in by_key.items()
        if not _inherited(place, by_key, settings) and not _is_unknown_check(place, defaults)
    ]


def broken_references(settings: Mapping[str, Any]) -> list[str]:
    """Return a line for each setting that refers to a figure or a folder that does not exist."""
    figures = settings["figures"] if isinstance(settings["figures"], Mapping) else {}
    problems = [
        f"figures.{name}: has no series; add for example `series: [eval_accuracy]`.{_suggestion(name, figures)}"
        for name, figure in figures.items()
        if isinstance(figure, Mapping) and not figure.get("series")
    ]
    order = settings["figure_order"]
    if not isinstance(order, list):
        order = [order]
    problems += [
        f"figure_order: {name!r} is no figure.{_suggestion(name, figures) or _choices(figures)}"
        for name in order
        if isinstance(name, str) and name not in figures
    ]
    templates = settings["templates"]
    if isinstance(templates, Path) and not templates.is_dir():
        problems.append(f"templates: {str(templates)!r} is no folder. Paths are relative to the config.")
    return problems


def unknown_checks(settings: Mapping[str, Any], defaults: Mapping[str, Any]) -> list[str]:
    """Return a line for each check or threshold that config.yaml does not list. The schema does not know them."""
    if not isinstance(settings["findings"], Mapping):
        return []
    known, problems = defaults["findings"], []
    for check, own in settings["findings"].items():
        if check not in known:
            problems.append(f"findings.{check}: {_no_setting(check, own, known)}")
        elif isinstance(own, Mapping):
            strays = [key for key in own if key not in known[check]]
            problems += [f"findings.{check}.{key}: {_no_setting(key, own[key], known[check])}" for key in strays]
    return problems


def _inherited(place: tuple[str | int, ...], failed: Mapping[Any, Any], settings: Mapping[str, Any]) -> bool:
    """Whether a figure only repeats a mistake made in figure_defaults."""
    return (
        place[0] == "figures"
        and ("figure_defaults", *place[2:]) in failed
        and len(place) > 2
        and settings["figures"][place[1]].get(place[2]) == settings["figure_defaults"].get(place[2])
    )


def _up_to_the_union(place: tuple[str | int, ...]) -> tuple[str | int, ...]:
    if "smoothing" in place[-2:-1]:
        return place[:-1]
    if place[:2] == ("comparison", "groups"):
        return place[:2]
    return place


def _is_unknown_check(place: tuple[str | int, ...], defaults: Any) -> bool:
    """Return whether `unknown_checks` already reports this key."""
    if place[0] != "findings" or len(place) < 2:
        return False
    known = defaults["findings"].get(place[1])
    return known is None or (len(place) > 2 and place[2] not in known)


def _complaint(place: tuple[str | int, ...], details: list[ErrorDetails], defaults: Mapping[str, Any]) -> str:
    kind, value = details[0]["type"], details[0]["input"]
    if kind == "missing":
        return "is missing."
    if kind == "extra_forbidden":
        return _no_setting(place[-1], value, _known_keys(place[:-1], defaults))
    wanted = " or ".join(
        _EXPECTED.get(detail["type"], detail["msg"].removeprefix("Input should be ").removeprefix("Value error, "))
        for detail in details
    )
    hint = _suggestion(value, re.findall(r"'(\w+)'", wanted))
    if kind in ("model_type", "dict_type") and len(place) == 2 and place[0] in _SWITCHED_OFF:
        hint = f" To switch it off, write {_SWITCHED_OFF[place[0]]}."
    if kind == "model_type" and place[-2:-1] == ("expect",):
        hint = " Write a bound as {max: 0.2} or {min: 0.9}."
    return f"{_shown(value)} is not allowed; expected {wanted}.{hint}"


def _no_setting(key: object, value: object, known: Iterable[str]) -> str:
    return f"is no setting (given {_shown(value)}).{_suggestion(key, known) or _choices(known)}"


def _shown(value: object) -> str:
    if value is None:
        return "an empty value"
    return shortened(repr(value), 60)


def _known_keys(section: tuple[str | int, ...], defaults: Any) -> list[str]:
    if section[-2:-1] == ("expect",):
        return list(Bounds.model_fields)
    if section[:1] == ("runs",):
        return list(RunEntry.model_fields)
    if section[:1] == ("figures",):
        return list(FigureSettings.model_fields)
    for key in section:
        defaults = defaults[key]
    return list(defaults)


def _suggestion(typed: object, known: Iterable[object]) -> str:
    close = get_close_matches(str(typed).lower(), [str(name) for name in known if name != typed], n=1)
    return f" Did you mean {close[0]!r}?" if close else ""


def _choices(known: Iterable[object]) -> str:
    return f" Choose from {', '.join(map(str, known))}."
