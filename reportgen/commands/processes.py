"""Starts the other processes of a build. It imports nothing slow, because the helper should start early."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import ExitStack, contextmanager

from reportgen.charts.pictures import get_ready_to_draw

_MOST_DEFAULT_JOBS = 8  # Each holds a run in memory.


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
            with deaf_to_ctrl_c():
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
def deaf_to_ctrl_c() -> Iterator[None]:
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
