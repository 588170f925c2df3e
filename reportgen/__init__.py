"""Reports from the Hugging Face Trainer's logs. Only the names in `__all__` are public."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from reportgen.errors import ReportgenError
from reportgen.version import __version__

if TYPE_CHECKING:
    from reportgen.api import build, card, diagnose, diff, load
    from reportgen.builds.outcome import BuildResult, BuiltReport, CardResult
    from reportgen.callback.report_callback import ReportCallback as ReportCallback
    from reportgen.run import Run, Series

# ReportCallback is public too. It is left out so that `import *` works without transformers.
__all__ = [
    "BuildResult",
    "BuiltReport",
    "CardResult",
    "ReportgenError",
    "Run",
    "Series",
    "__version__",
    "build",
    "card",
    "diagnose",
    "diff",
    "load",
]

_NAMES_BY_MODULE = {
    "api": ("build", "card", "diagnose", "diff", "load"),
    "callback.report_callback": ("ReportCallback",),
    "builds.outcome": ("BuildResult", "BuiltReport", "CardResult"),
    "run": ("Run", "Series"),
}


def __getattr__(name: str) -> Any:
    """Import on first use: numpy is slow to load, and transformers may not be there."""
    for module_name, names in _NAMES_BY_MODULE.items():
        if name in names:
            module = import_module(f"reportgen.{module_name}")
            return getattr(module, name)
    raise AttributeError(f"module 'reportgen' has no attribute {name!r}")
