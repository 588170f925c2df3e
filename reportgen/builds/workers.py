"""Starts the other processes of a build, and spreads runs over them. It imports nothing slow."""

from __future__ import annotations

import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, TypeVar

from reportgen.charts.pictures import get_ready_to_draw
from reportgen.errors import InputError, ReportgenError

if TYPE_CHECKING:
    from reportgen.config.schema import Config
    from reportgen.sources.source import Source

_MOST_DEFAULT_JOBS = 8  # Each holds a run in memory.

Returned = TypeVar("Returned")


def default_jobs() -> int:
    """Return the number of processes to use: one for each core, up to a limit."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MOST_DEFAULT_JOBS)


@contextmanager
def process_pool(size: int, start: str = "spawn") -> Iterator[Executor]:
    """Yield a pool of processes. By default they are spawned, which is safe in any program and on every system."""
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(size, get_context(start), _follow_parent)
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

    with ExitStack() as stack:
        try:
            # Forking saves a tenth of a build, and is safe here on Linux because no thread has started yet.
            helper = stack.enter_context(process_pool(1, "fork" if sys.platform == "linux" else "spawn"))
            with block_sigint():
                helper.submit(get_ready_to_draw)
        except (OSError, NotImplementedError):
            yield None
            return
        try:
            yield helper
        finally:
            for child in active_children():  # A build that drew nothing should not wait for matplotlib to load.
                child.kill()


@contextmanager
def block_sigint() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. A process that is started in it never gets one."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    from multiprocessing import parent_process

    def exit_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def map_runs(
    work: Callable[[Source, Config], Returned], sources: Sequence[Source], config: Config, executor: Executor | None
) -> Iterator[tuple[Source, Returned | ReportgenError]]:
    """Yield each run's result as it finishes. No result is kept, so memory does not grow with the number of runs."""
    if executor is None:
        yield from ((source, _attempt(work, source, config)) for source in sources)
        return
    with block_sigint():  # Workers start here, and cannot ignore it themselves until they have loaded.
        pending = {executor.submit(_attempt, work, source, config): source for source in sources}
    for future in as_completed(pending):
        source = pending.pop(future)
        try:
            yield source, future.result()
        except BrokenExecutor:
            yield (
                source,
                InputError(source.files.place, "was lost when a worker died, perhaps out of memory; try --jobs 1"),
            )


def _attempt(work: Callable[[Source, Config], Returned], source: Source, config: Config) -> Returned | ReportgenError:
    try:
        return work(source, config)
    except ReportgenError as error:
        return error.with_traceback(None)  # The traceback would keep the run's data alive.
    except MemoryError:
        return InputError(source.files.place, "needs more memory than is available; try --jobs 1, or a larger machine")
