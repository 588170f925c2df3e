"""Runs one function over many runs, in this process or in others."""

import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import contextmanager
from typing import TypeVar

from reportgen.config.schema import Config
from reportgen.errors import InputError, ReportgenError
from reportgen.sources.source import Source

Outcome = TypeVar("Outcome")


@contextmanager
def process_pool(jobs: int) -> Iterator[Executor | None]:
    """Yield a pool of processes, or None for a single job. They are spawned, so they behave alike on every system."""
    if jobs < 2:
        yield None
        return
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context

    pool = ProcessPoolExecutor(jobs, get_context("spawn"), _follow_parent)
    try:
        yield pool
    finally:
        pool.shutdown(cancel_futures=True)


def each_run(
    work: Callable[[Source, Config], Outcome], sources: Sequence[Source], config: Config, executor: Executor | None
) -> Iterator[tuple[Source, Outcome | ReportgenError]]:
    """Yield each run's result as it finishes. No result is kept, so memory does not grow with the number of runs."""
    if executor is None:
        yield from ((source, _attempt(work, source, config)) for source in sources)
        return
    with _deaf_to_ctrl_c():  # Workers start here, and cannot ignore it themselves until they have loaded.
        pending = {executor.submit(_attempt, work, source, config): source for source in sources}
    for future in as_completed(pending):
        source = pending.pop(future)
        try:
            yield source, future.result()
        except BrokenExecutor:
            yield source, InputError(source.place, "was lost when a worker died, perhaps out of memory; try --jobs 1")


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Hold Ctrl-C back until the block ends. A process that is started in it never gets one."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _attempt(work: Callable[[Source, Config], Outcome], source: Source, config: Config) -> Outcome | ReportgenError:
    try:
        return work(source, config)
    except ReportgenError as error:
        return error.with_traceback(None)  # The traceback would keep the run's data alive.
    except MemoryError:
        return InputError(source.place, "needs more memory than is available; try --jobs 1, or a larger machine")


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and do not outlive it if it is killed."""
    from multiprocessing import parent_process

    def exit_with_parent() -> None:
        if parent := parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()
