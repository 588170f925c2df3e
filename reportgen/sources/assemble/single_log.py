"""Makes a Run of one log, before other logs and the files beside it add anything."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from reportgen.errors import InputError
from reportgen.run import Damage, Run, Setup, Status, Summary
from reportgen.sources.assemble.header import counts_epochs, read_header, read_status
from reportgen.sources.assemble.history import History, read_history
from reportgen.sources.formats.keys import bare, has_the_trainers_keys
from reportgen.sources.formats.log import MAX_ROWS, Log
from reportgen.sources.source import short_name
from reportgen.sources.values import MAX_SERIES, TooManyRows, TooManySeries, as_finite, as_positive, as_step


@contextmanager
def limits_explained(path: Path) -> Iterator[None]:
    """Turn a log that exceeds a limit into an InputError that names the file and the limit."""
    try:
        yield
    except TooManySeries:
        raise InputError(path, f"logs more than {MAX_SERIES:,} different keys, which is the limit") from None
    except TooManyRows:
        raise InputError(
            path, f"has more than {MAX_ROWS:,} rows, or one in every ten bytes, which is the limit"
        ) from None
    except MemoryError:
        raise InputError(path, "needs more memory than is available, up to 4 times its size") from None


def run_of(log: Log, path: Path, name: str) -> Run:
    """Return the run that this log describes by itself."""
    history, file = read_history(log), short_name(path)
    step = as_step(log.fields.get("global_step"))
    if step is None or history.placement.steps_inferred:
        step = history.placement.last_step
    planned = as_step(log.fields.get("max_steps")) or None
    if history.placement.counts_rows:  # A count of rows says nothing of how much of the plan was done.
        planned = None
    summary = _summary(history)
    series = {name: replace(one, has_percent_signs=name in log.in_percent) for name, one in history.series.items()}
    if log.only_scores:
        series = {name: replace(one, prefix=one.prefix or "eval") for name, one in series.items()}
    return Run(
        name=name,
        status=_status(log, step, planned, summary),
        global_step=step,
        max_steps=planned,
        series=series,
        sources=(file, short_name(log.error_stream)) if log.error_stream else (file,),
        is_the_trainers=log.is_the_trainers or has_the_trainers_keys(series),
        has_every_loss=log.has_every_loss,
        unit=log.unit,
        has_true_steps=log.has_true_steps,
        epochs=history.epochs if counts_epochs(log.fields) else None,
        header=read_header(log.fields),
        summary=summary,
        final=(*history.final, *log.finals),
        setup=log.setup or Setup(),
        damage=Damage(file, log.row_count, history.placement.last_step) if log.cut_off else None,
        crash=log.crash,
        seconds_left=log.seconds_left,
        notices=(*log.notices, *history.notices),
    )


def _status(log: Log, step: int | None, planned: int | None, summary: Summary | None) -> Status:
    if log.status:
        return log.status
    if log.crash and summary is None:
        return log.crash.status
    status = read_status(log.fields, step, planned, has_summary=summary is not None)
    if status == "unknown" and log.stops_at_its_end:
        return "finished" if summary else "incomplete"
    return status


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
