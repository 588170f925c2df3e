"""Spreads the runs of a build over worker processes, each of which renders whole runs."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from typing import TypeVar

from reportgen.config.schema import Config
from reportgen.errors import InputError, ReportgenError
from reportgen.processes import block_sigint
from reportgen.sources.source import Source

_Returned = TypeVar("_Returned")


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
    with block_sigint():  # Workers start here, and cannot ignore it themselves until they have loaded.
        for source in sources:
            future = executor.submit(_call_and_catch, work, source, config)
            pending[future] = source

    for future in as_completed(pending):
        source = pending.pop(future)
        try:
            yield source, future.result()
        except BrokenExecutor:
            cause = "was not built, because a worker process died (perhaps out of memory)"
            yield source, InputError(source.files.place, cause, "try --jobs 1")


def _call_and_catch(
    work: Callable[[Source, Config], _Returned], source: Source, config: Config
) -> _Returned | ReportgenError:
    """Return the result of the work or its error, so that one bad run does not stop the others."""
    try:
        return work(source, config)
    except ReportgenError as error:
        return error.with_traceback(None)  # The traceback would keep the run's data alive.
    except MemoryError:
        cause = "needs more memory than is available"
        return InputError(source.files.place, cause, "try --jobs 1, or a machine with more memory")
