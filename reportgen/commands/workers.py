"""Runs one function over many runs, in this process or in others."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from typing import TypeVar

from reportgen.commands.processes import deaf_to_ctrl_c
from reportgen.config.schema import Config
from reportgen.errors import InputError, ReportgenError
from reportgen.sources.source import Source

Outcome = TypeVar("Outcome")


def each_run(
    work: Callable[[Source, Config], Outcome], sources: Sequence[Source], config: Config, executor: Executor | None
) -> Iterator[tuple[Source, Outcome | ReportgenError]]:
    """Yield each run's result as it finishes. No result is kept, so memory does not grow with the number of runs."""
    if executor is None:
        yield from ((source, _attempt(work, source, config)) for source in sources)
        return
    with deaf_to_ctrl_c():  # Workers start here, and cannot ignore it themselves until they have loaded.
        pending = {executor.submit(_attempt, work, source, config): source for source in sources}
    for future in as_completed(pending):
        source = pending.pop(future)
        try:
            yield source, future.result()
        except BrokenExecutor:
            yield source, InputError(source.place, "was lost when a worker died, perhaps out of memory; try --jobs 1")


def _attempt(work: Callable[[Source, Config], Outcome], source: Source, config: Config) -> Outcome | ReportgenError:
    try:
        return work(source, config)
    except ReportgenError as error:
        return error.with_traceback(None)  # The traceback would keep the run's data alive.
    except MemoryError:
        return InputError(source.place, "needs more memory than is available; try --jobs 1, or a larger machine")
