"""Starts child processes that ignore Ctrl-C, which the parent handles, and that end when the parent does.

It imports nothing slow, because the helper that draws should start as early as possible.
"""

import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager

_MAX_DEFAULT_JOBS = 8  # Each holds a run in memory.


def default_jobs() -> int:
    """Return the number of processes to use: one for each core, up to a limit."""
    cores: int | None
    if hasattr(os, "sched_getaffinity"):  # It counts only the cores that this process may use.
        cores = len(os.sched_getaffinity(0))
    else:
        cores = os.cpu_count()
    return min(cores or 1, _MAX_DEFAULT_JOBS)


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
def block_sigint() -> Iterator[None]:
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
