"""Starts the other processes of a build, and spreads runs over them. It imports nothing slow.

There are two kinds of process. A worker renders whole runs, if a build has several. The helper only draws figures for
the main process. Both kinds ignore Ctrl-C, which the main process handles, and both end when the main process does.
"""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeVar

from reportgen.charts.pictures import preload_drawing
from reportgen.errors import InputError, ReportgenError

if TYPE_CHECKING:
    from reportgen.config.schema import Config
    from reportgen.sources.source import Source

_MAX_DEFAULT_JOBS = 8  # Each holds a run in memory.

_Returned = TypeVar("_Returned")


def default_jobs() -> int:
    """Return the number of processes to use: one for each core, up to a limit."""
    cores: int | None
    if hasattr(os, "sched_getaffinity"):  # It counts only the cores that this process may use.
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count()
    return min(cores or 1, _MAX_DEFAULT_JOBS)


def map_runs(
    work: Callable[[Source, Config], _Returned],
    sources: Sequence[Source],
    config: Config,
    executor: Executor | None,
) -> Iterator[tuple[Source, _Returned | ReportgenError]]:
    """Call `work` for each run, and yield the run with its result or its error as soon as it finishes.

    With no executor, the work is done in this process. No result is kept, so memory does not grow with the number of
    runs.
    """
    if executor is None:
        for source in sources:
            yield source, _call_and_catch(work, source, config)
        return

    pending = {}
    with _block_sigint():  # Workers start here, and cannot ignore it themselves until they have loaded.
        for source in sources:
            future = executor.submit(_call_and_catch, work, source, config)
            pending[future] = source

    for future in as_completed(pending):
        source = pending.pop(future)
        try:
            yield source, future.result()
        except BrokenExecutor:
            cause = "was lost when a worker died, perhaps out of memory; try --jobs 1"
            yield source, InputError(source.files.place, cause)


def _call_and_catch(
    work: Callable[[Source, Config], _Returned], source: Source, config: Config
) -> _Returned | ReportgenError:
    """Return the result of the work or its error, so that one bad run does not stop the others."""
    try:
        return work(source, config)
    except ReportgenError as error:
        return error.with_traceback(None)  # The traceback would keep the run's data alive.
    except MemoryError:
        cause = "needs more memory than is available; try --jobs 1, or a larger machine"
        return InputError(source.files.place, cause)


@contextmanager
def process_pool(size: int, start_method: str = "spawn") -> Iterator[Executor]:
    """Yield a pool of processes. By default they are spawned, which is safe in any program and on every system."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(size, get_context(start_method), initializer=_prepare_child_process)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


@contextmanager
def drawing_helper() -> Iterator[Executor | None]:
    """Yield a process that loads matplotlib while this one reads the run, or None if the system allows none.

    It is for the command line only, because it ends by killing every child process.
    """
    from multiprocessing import active_children

    # Forking saves a tenth of a build, and is safe here on Linux because no thread has started yet.
    start_method = "fork" if sys.platform == "linux" else "spawn"
    with ExitStack() as stack:
        try:
            helper = stack.enter_context(process_pool(1, start_method))
            with _block_sigint():
                helper.submit(preload_drawing)
        except (OSError, NotImplementedError):
            yield None
            return
        try:
            yield helper
        finally:
            # A build that drew nothing should not wait for matplotlib to load.
            for child in active_children():
                child.kill()


@contextmanager
def _block_sigint() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. A process that is started in the block never gets one."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _prepare_child_process() -> None:
    """Leave Ctrl-C to the parent, and do not outlive the parent if it is killed."""
    from multiprocessing import parent_process

    def exit_with_parent() -> None:
        parent = parent_process()
        if parent:
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
