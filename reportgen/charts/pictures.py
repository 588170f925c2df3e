"""Draws charts either in this process or in a helper process, with the same bytes.

Importing matplotlib takes as long as reading a run and planning its report, and drawing takes as long again. So the
command line starts a helper that imports matplotlib in the meantime. On Linux, the helper then forks a copy of itself
for each core, and the copies share the figures.

    main      imports, reads, plans | compiles templates | fills them in
    helper    imports matplotlib    | waits
    copies                          | draw
"""

import gc
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from reportgen.processes import block_sigint, process_pool

if TYPE_CHECKING:
    from reportgen.charts.chart import Chart, Forms, Picture

# The garbage collector runs after about as many new objects as one figure has. A figure is full of reference cycles,
# so only a collection frees its memory for the next figure.
_OBJECTS_PER_FIGURE = 20_000
_CAN_FORK = sys.platform == "linux"  # Windows cannot, and on macOS the system's libraries may crash in a fork.


class Helper(NamedTuple):
    """A process that draws figures for this one."""

    executor: Executor
    processes: int
    """How many figures it may draw at the same time."""


@contextmanager
def drawing_helper(jobs: int) -> Iterator[Helper | None]:
    """Yield a helper that has begun to load matplotlib, or None if the system allows no other process.

    It is for the command line only, because it forks, and ends by killing every child process.
    """
    from multiprocessing import active_children

    with ExitStack() as stack:
        try:
            executor = stack.enter_context(process_pool(1, "fork" if _CAN_FORK else "spawn"))
            with block_sigint():
                executor.submit(_preload_drawing)
        except (OSError, NotImplementedError):
            yield None
            return
        try:
            yield Helper(executor, processes=jobs if _CAN_FORK else 1)
        finally:
            # A build that drew nothing should not wait for matplotlib to load.
            for child in active_children():
                child.kill()


def _preload_drawing() -> None:
    """Load all that drawing needs, in a helper process that lives for one build."""
    gc.disable()  # Collecting would cost a tenth of the imports' time.
    _import_matplotlib()
    import matplotlib.backends.backend_svg  # noqa: F401

    import reportgen.charts.export  # noqa: F401

    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_FIGURE)
    gc.enable()


def start_drawing(charts: "Sequence[Chart]", forms: "Forms", helper: Helper | None) -> "Callable[[], list[Picture]]":
    """Give the charts to the helper, and return a function that waits for the pictures.

    If there is no helper, or it has died, that function draws them.
    """
    draw_here = partial(_draw_pictures, charts, forms)
    if helper is None:
        return draw_here
    try:
        future = helper.executor.submit(_draw_in_copies, charts, forms, helper.processes)
    except BrokenExecutor:
        return draw_here

    def wait() -> "list[Picture]":
        with suppress(BrokenExecutor):
            return future.result()
        return draw_here()

    return wait


def _draw_in_copies(charts: "Sequence[Chart]", forms: "Forms", processes: int) -> "list[Picture]":
    """Share the charts among forks of this process. If the system allows none, or one dies, draw them all here."""
    copies = min(processes, len(charts))
    if copies > 1:
        with suppress(OSError, BrokenExecutor), process_pool(copies, "fork") as pool:
            futures = [pool.submit(_draw_pictures, [chart], forms) for chart in charts]
            return [future.result()[0] for future in futures]
    return _draw_pictures(charts, forms)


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
