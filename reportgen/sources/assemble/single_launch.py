"""Makes a Run of one launch, before other launches and the files beside it add anything."""

from dataclasses import replace
from pathlib import Path

from reportgen.run import Damage, Run, Setup, Summary
from reportgen.sources.assemble.header import counts_epochs, read_header, was_told_to_stop
from reportgen.sources.assemble.history import History, read_history
from reportgen.sources.assemble.placement import with_score_before_training
from reportgen.sources.formats.keys import bare, has_the_trainers_keys
from reportgen.sources.formats.launch import Launch
from reportgen.sources.source import short_name
from reportgen.sources.values import as_finite, as_positive, as_step


def run_of(launch: Launch, path: Path, name: str) -> Run:
    """Return the run that this launch describes by itself."""
    launch = with_score_before_training(launch)
    history, file = read_history(launch), short_name(path)
    step = as_step(launch.fields.get("global_step"))
    if step is None or history.placement.steps_inferred:
        step = history.placement.last_step
    planned = as_step(launch.fields.get("max_steps")) or None
    if history.placement.counts_rows:  # A count of rows says nothing of how much of the plan was done.
        planned = None
    series = {name: replace(one, has_percent_signs=name in launch.in_percent) for name, one in history.series.items()}
    if launch.only_scores:
        series = {name: replace(one, prefix=one.prefix or "eval") for name, one in series.items()}
    return Run(
        name=name,
        global_step=step,
        max_steps=planned,
        series=series,
        sources=(file, short_name(launch.error_stream)) if launch.error_stream else (file,),
        is_the_trainers=launch.is_the_trainers or has_the_trainers_keys(series),
        has_every_loss=launch.has_every_loss,
        unit=launch.unit,
        has_true_steps=launch.has_true_steps,
        epochs=history.epochs if counts_epochs(launch.fields) else None,
        header=read_header(launch.fields),
        summary=_summary(history),
        final=(*history.final, *launch.finals),
        setup=launch.setup or Setup(),
        end_sign="seen" if was_told_to_stop(launch.fields) else launch.end_sign,
        damage=Damage(file, launch.row_count, history.placement.last_step) if launch.cut_off else None,
        crash=launch.crash,
        last_save=launch.last_save,
        seconds_left=launch.seconds_left,
        notices=(*launch.notices, *history.notices),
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
