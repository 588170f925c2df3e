"""Writes the values of settings, so that each setting has one notation in a comparison's text, tables and figures."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from reportgen.analysis.comparison.digest import Digest
from reportgen.run import Setting
from reportgen.wording import in_exponent_form, needs_an_exponent, number

_DIGITS = 6


@dataclass(frozen=True)
class Spelling:
    """If one value of a setting needs an exponent, all get one: 3e-4 and 3e-3, and not 3e-4 and 0.003."""

    with_exponent: frozenset[str] = frozenset()
    """The names of those settings."""

    @classmethod
    def for_runs(cls, runs: Iterable[Digest]) -> "Spelling":
        names = set()
        for run in runs:
            for name, value in run.settings.items():
                if isinstance(value, float) and value and needs_an_exponent(value):
                    names.add(name)
        return cls(frozenset(names))

    def write(self, name: str, value: Setting, digits: int = _DIGITS) -> str:
        """Write a value of the named setting, such as `true`, `5e-5` or `cosine`."""
        if isinstance(value, bool):
            return str(value).lower()
        if isinstance(value, str):
            return value
        if value and math.isfinite(value) and name in self.with_exponent:
            return in_exponent_form(value, digits)
        if isinstance(value, float):
            return number(value, digits)
        return str(value)
