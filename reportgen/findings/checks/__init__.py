"""Has a file of checks for each subject. Every `Check` at the top level of a file is found automatically."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from reportgen.findings.check import Check


@cache
def all_checks() -> dict[str, Check]:
    """Return every check, by its id."""
    checks = {}
    for module_info in iter_modules(__path__):
        module = import_module(f"{__name__}.{module_info.name}")
        for value in vars(module).values():
            if isinstance(value, Check):
                checks[value.id] = value
    return checks
