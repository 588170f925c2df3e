"""One log as a Run, before the files beside it add anything."""

from pathlib import Path

from reportgen.errors import InputError
from reportgen.run import Damage, Run, Summary
from reportgen.sources.header import counts_epochs, read_header, read_status
from reportgen.sources.history import History, read_history
from reportgen.sources.keys import bare
from reportgen.sources.ledger import Ledger
from reportgen.sources.log import Log
from reportgen.sources.source import short_name
from reportgen.sources.state_file import read_state
from reportgen.sources.values import MAX_SERIES, TooManySeries, as_finite, as_positive, as_step


def read_log_run(path: Path, name: str, ledger: Ledger) -> tuple[Log, Run]:
    try:
        log = read_state(path, ledger)
        return log, _run(log, read_history(log), name, short_name(path))
    except TooManySeries:
        raise InputError(path, f"logs more than {MAX_SERIES:,} different keys, which is the limit") from None
    except MemoryError:
        raise InputError(path, "needs more memory than is available, up to 4 times its size") from None


def _run(log: Log, history: History, name: str, file: str) -> Run:
    step = as_step(log.fields.get("global_step"))
    if step is None or history.timeline.steps_inferred:
        step = history.timeline.last_step
    planned = as_step(log.fields.get("max_steps")) or None
    if history.timeline.counts_rows:  # A count of rows says nothing of how much of the plan was done.
        planned = None
    summary = _summary(history)
    return Run(
        name=name,
        status=read_status(log.fields, step, planned, has_summary=summary is not None),
        global_step=step,
        max_steps=planned,
        series=history.series,
        sources=(file,),
        epochs=history.epochs if counts_epochs(log.fields) else None,
        header=read_header(log.fields),
        summary=summary,
        final=tuple(history.final),
        damage=Damage(file, log.row_count, history.timeline.last_step) if log.cut_off else None,
        notices=tuple(history.notices),
    )


def _summary(history: History) -> Summary | None:
    row = next((final for final in history.final if final.source == "summary"), None)
    if row is None:
        return None
    values = {bare(key): value for key, value in row.values.items()}
    return Summary(
        mean_loss=as_finite(values.get("train_loss")),
        runtime=as_positive(values.get("train_runtime")),
        samples_per_second=as_positive(values.get("train_samples_per_second")),
        steps_per_second=as_positive(values.get("train_steps_per_second")),
    )
