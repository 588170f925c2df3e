"""Has a file of checks for each subject. Every `Check` at the top level of a file is found automatically."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from reportgen.findings.check import Check


@cache
def all_checks() -> dict[str, Check]:
    """Return every check, by its id."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    return {value.id: value for module in modules for value in vars(module).values() if isinstance(value, Check)}
