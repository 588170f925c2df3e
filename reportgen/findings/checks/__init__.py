"""The checks, a file for each subject. Every `Check` at the top level of a file here is found by itself."""

from functools import cache
from importlib import import_module
from pkgutil import iter_modules

from reportgen.findings.check import Check


@cache
def all_checks() -> dict[str, Check]:
    """By id."""
    modules = [import_module(f"{__name__}.{module.name}") for module in iter_modules(__path__)]
    return {value.id: value for module in modules for value in vars(module).values() if isinstance(value, Check)}
