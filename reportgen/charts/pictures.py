"""Draws charts either in this process or in a helper process, with the same bytes.

Importing matplotlib is slow, so only the process that draws imports it.
"""

import gc
import os
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from reportgen.charts.chart import Chart, Forms, Picture

# The garbage collector runs after about as many new objects as one figure has. A figure is full of reference cycles,
# so only a collection frees its memory for the next figure.
_OBJECTS_PER_FIGURE = 20_000


def preload_drawing() -> None:
    """Load all that drawing needs, in a helper process that lives for one build."""
    gc.disable()  # Collecting would cost a tenth of the imports' time.
    _import_matplotlib()
    import matplotlib.backends.backend_svg  # noqa: F401

    import reportgen.charts.export  # noqa: F401

    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_FIGURE)
    gc.enable()


def start_drawing(charts: "Sequence[Chart]", forms: "Forms", helper: Executor | None) -> "Callable[[], list[Picture]]":
    """Give the charts to the helper, and return a function that waits for the pictures.

    If there is no helper, or it has died, that function draws them.
    """
    draw_here = partial(_draw_pictures, charts, forms)
    if helper is None:
        return draw_here
    try:
        future = helper.submit(draw_here)
    except BrokenExecutor:
        return draw_here

    def wait() -> "list[Picture]":
        with suppress(BrokenExecutor):
            return future.result()
        return draw_here()

    return wait


def _draw_pictures(charts: "Sequence[Chart]", forms: "Forms") -> "list[Picture]":
    _import_matplotlib()
    from reportgen.charts.export import export

    return export(charts, forms)


def _import_matplotlib() -> None:
    """Import matplotlib even if MPLBACKEND names a missing backend, as it can in a process started by Jupyter."""
    backend = os.environ.pop("MPLBACKEND", None)
    is_first_import = "matplotlib" not in sys.modules
    try:
        import matplotlib
    finally:
        if backend is not None:
            os.environ["MPLBACKEND"] = backend
    if backend and is_first_import:
        # The caller's own figures still get the backend that was asked for, if that backend exists.
        with suppress(ValueError):
            matplotlib.rcParams["backend"] = backend
