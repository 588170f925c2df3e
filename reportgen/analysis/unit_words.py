"""Rewords a report for a log that counts epochs or rows. Every sentence is first written for steps."""

import re
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

from reportgen.run import PositionUnit

Text = TypeVar("Text")

# Not inside a name such as logging_steps, train/step or epoch-steps.
_STEP = re.compile(r"(?<![\w/-])([Aa] )?([Ss])tep(s?)(?![\w/])")


def in_unit(text: Text, unit: PositionUnit) -> Text:
    """Return a string, or a structure that holds strings, with the unit in place of the word "step"."""
    reworded: Text = text if unit == "step" else _reworded(text, unit)
    return reworded


def _reworded(value: Any, unit: PositionUnit) -> Any:
    if isinstance(value, str):
        return _STEP.sub(lambda found: _word(found, unit), value)
    if isinstance(value, list | tuple):
        items = [_reworded(item, unit) for item in value]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, dict):
        return {key: _reworded(item, unit) for key, item in value.items()}
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{one.name: _reworded(getattr(value, one.name), unit) for one in fields(value)})
    return value


def _word(found: re.Match[str], unit: PositionUnit) -> str:
    article, initial, plural = found.groups(default="")
    if article and unit == "epoch":
        article = f"{article[0]}n "
    return article + (unit.capitalize() if initial == "S" else unit) + plural
