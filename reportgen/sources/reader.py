"""A Source's files, read into a Run."""

from dataclasses import replace
from pathlib import Path

from reportgen.errors import InputError
from reportgen.run import RATE_ROUNDING, VALUE_ROUNDING, Damage, Run, Summary
from reportgen.sources.blocks import MAX_SERIES, TooManySeries
from reportgen.sources.header import counts_epochs, read_header, read_status
from reportgen.sources.hidden_nan import unmasked
from reportgen.sources.history import History, read_history
from reportgen.sources.side_files import read_results, read_setup
from reportgen.sources.source import Source, checkpoint_step, is_checkpoint
from reportgen.sources.state_file import read_state
from reportgen.sources.values import as_finite, as_positive, as_step


def read_run(source: Source) -> Run:
    notices: list[str] = []
    path, run = _most_advanced(source, notices)
    beside = [file for file in source.side_files if file.parent == path.parent]
    in_root = [file for file in source.side_files if file.parent == path.parent.parent]
    elsewhere = [file for file in source.side_files if file not in beside + in_root]
    # Results in a root whose own state was left behind are from that earlier launch too.
    root_is_stale = any(state.parent == path.parent.parent for state in source.states)
    results = read_results(beside if root_is_stale else beside + in_root, notices)
    run = replace(run, final=(*run.final, *results))
    return replace(
        run,
        eval_sizes=_eval_sizes(run),
        setup=source.setup or read_setup(beside + in_root + elsewhere, notices),
        notices=(*run.notices, *notices),
    )


def _most_advanced(source: Source, notices: list[str]) -> tuple[Path, Run]:
    """On a tie the earlier candidate wins, unless it is cut off and the other is whole."""
    best: tuple[Path, Run] | None = None
    errors = []
    troubles = {}
    for path in source.states:
        at_most = checkpoint_step(path.parent.name)
        if best and at_most is not None and (at_most, True) <= _reach(best[1]):
            continue
        try:
            run = _read_state(path, source.name)
        except InputError as error:
            errors.append(error)
            troubles[path] = error.reason
            continue
        if run.damage:
            troubles[path] = "is cut off"
        if best is None or _reach(run) > _reach(best[1]):
            best = path, run
    if best is None:
        raise errors[0]
    notices += [
        f"{_short_name(best[0])} was used, because {_short_name(path)} {trouble.split(';')[0]}."
        for path, trouble in troubles.items()
        if path != best[0]
    ]
    return best


def _reach(run: Run) -> tuple[int, bool]:
    return (run.damage.reached if run.damage else run.global_step) or 0, run.damage is None


def _short_name(path: Path) -> str:
    folder = path.absolute().parent.name
    return f"{folder}/{path.name}" if is_checkpoint(folder) else path.name


def _read_state(path: Path, name: str) -> Run:
    try:
        state = read_state(path)
        history = read_history(state.blocks, state.row_count)
    except TooManySeries:
        raise InputError(path, f"logs more than {MAX_SERIES:,} different keys, which is the limit") from None
    except MemoryError:
        raise InputError(path, "needs more memory than is available, up to 4 times its size") from None
    step = as_step(state.fields.get("global_step"))
    step = history.last_step if step is None else step
    planned = as_step(state.fields.get("max_steps")) or None
    summary = _summary(history)
    run = Run(
        name=name,
        status=read_status(state.fields, step, planned, has_summary=summary is not None),
        global_step=step,
        max_steps=planned,
        series=history.series,
        epochs=history.epochs if counts_epochs(state.fields) else None,
        header=read_header(state.fields),
        summary=summary,
        final=tuple(history.final),
        damage=Damage(_short_name(path), state.row_count, history.last_step) if state.cut_off else None,
        notices=tuple(history.notices),
    )
    return unmasked(run)


def _summary(history: History) -> Summary | None:
    values = next((final.values for final in history.final if final.source == "summary"), None)
    if values is None:
        return None
    return Summary(
        mean_loss=as_finite(values.get("train_loss")),
        runtime=as_positive(values.get("train_runtime")),
        samples_per_second=as_positive(values.get("train_samples_per_second")),
        steps_per_second=as_positive(values.get("train_steps_per_second")),
    )


def _eval_sizes(run: Run) -> dict[str, tuple[float, float]]:
    """From the first evaluation's rate and run time, which are rounded to 3 and 4 decimals."""
    logged = {key: value for final in run.final for key, value in final.values.items()}
    logged |= {name: float(series.values[0]) for name, series in run.series.items()}
    sizes = {}
    for key, rate in logged.items():
        prefix = key.removesuffix("_samples_per_second")
        if prefix != key and as_positive(rate) and (runtime := as_positive(logged.get(f"{prefix}_runtime"))):
            doubt = 0.5 + RATE_ROUNDING * runtime + VALUE_ROUNDING * rate
            sizes[prefix] = rate * runtime - doubt, rate * runtime + doubt
    return sizes
