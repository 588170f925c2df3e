"""Draws charts in a process that imports matplotlib while the first one reads and judges the run.

Only the command line starts it. Without it, or if it fails, the charts are drawn here, with the same bytes.
"""

import gc
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from typing import IO, TYPE_CHECKING, NamedTuple

from reportgen.charts.backend import import_matplotlib

if TYPE_CHECKING:
    from reportgen.charts.chart import Chart, Forms, Picture


class _Child(NamedTuple):
    pid: int
    orders: IO[bytes]
    answers: IO[bytes]


_helpers: list[_Child] = []


@contextmanager
def drawing_on_a_second_core() -> Iterator[None]:
    """Keep a helper for the time of the block. It is forked, which is safe only on Linux and without threads."""
    if sys.platform != "linux" or threading.active_count() > 1 or "numpy" in sys.modules:
        yield
        return
    with suppress(OSError):  # No further process is allowed.
        _helpers.append(_forked(_serve))
    try:
        yield
    finally:
        while _helpers:
            _end(_helpers.pop())


def pictures_of(charts: "Sequence[Chart]", forms: "Forms", meanwhile: Callable[[], object]) -> "list[Picture]":
    """Draw the charts. While a helper does that, this process calls `meanwhile`."""
    for helper in _helpers:
        try:
            _send((charts, forms), helper.orders)
            meanwhile()
            pictures: list[Picture] = pickle.load(helper.answers)
            return pictures
        except (OSError, EOFError, pickle.UnpicklingError):
            _end(_helpers.pop())
    import_matplotlib()
    from reportgen.charts.export import export

    return export(charts, forms)


def _serve(orders: IO[bytes], answers: IO[bytes]) -> None:
    gc.disable()  # It lives for one build, and collecting would cost a tenth of the imports' time.
    import_matplotlib()
    for module in ("reportgen.charts.export", "matplotlib.backends.backend_svg"):
        import_module(module)
    while True:  # Until the first process closes the pipe.
        _send(_drawn_on_both_cores(*pickle.load(orders)), answers)


def _drawn_on_both_cores(charts: "Sequence[Chart]", forms: "Forms") -> "list[Picture]":
    """The first process waits by now, so a copy of this one takes its core and every other chart."""
    from reportgen.charts.export import export

    twin = _forked(lambda _, answers: _send(export(charts[1::2], forms), answers))
    halves = export(charts[::2], forms), pickle.load(twin.answers)
    _end(twin)
    return [halves[index % 2][index // 2] for index in range(len(charts))]


def _forked(work: Callable[[IO[bytes], IO[bytes]], None]) -> _Child:
    (their_orders, orders), (answers, their_answers) = os.pipe(), os.pipe()
    if pid := os.fork():
        os.close(their_orders)
        os.close(their_answers)
        return _Child(pid, os.fdopen(orders, "wb"), os.fdopen(answers, "rb"))
    try:
        os.close(orders)
        os.close(answers)
        work(os.fdopen(their_orders, "rb"), os.fdopen(their_answers, "wb"))
    finally:
        os._exit(0)  # Without a word, because the first process meets the same error when it draws by itself.


def _send(message: object, pipe: IO[bytes]) -> None:
    pickle.dump(message, pipe)
    pipe.flush()


def _end(child: _Child) -> None:
    os.kill(child.pid, signal.SIGKILL)
    os.waitpid(child.pid, 0)
    child.answers.close()
    with suppress(OSError):
        child.orders.close()
