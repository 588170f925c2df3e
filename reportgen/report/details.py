"""Run details, and what the report leaves out. What is unknown gets no line."""

from collections.abc import Mapping, Sequence

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.summary import BatchSize
from reportgen.charts.chart import Chart
from reportgen.report.captions import schedule_in_words
from reportgen.run import Header, Ints, Setting
from reportgen.wording import count, duration, listing, number, shortened, whole

Details = dict[str, list[tuple[str, str]]]


def details(facts: Facts) -> Details:
    setup = facts.run.setup
    groups = {
        "Training": [(label, text) for label, text in (_plan(facts) | _work(facts)).items() if text],
        "Model": _settings(
            {name.replace("_", " ").capitalize().replace("Lora", "LoRA"): value for name, value in setup.model.items()}
        ),
        "Hyperparameters": _settings(setup.hyperparameters),
    }
    return {title: lines for title, lines in groups.items() if lines}


def setting_in_words(value: Setting) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return number(value, 6) if isinstance(value, float) else str(value)


def not_drawn(facts: Facts, charts: Sequence[Chart]) -> str:
    drawn = {curve.label for chart in charts for curve in chart.curves}
    reasons: dict[str, list[str]] = {}
    for metric in (metric for metric in facts.metrics.values() if metric.name not in drawn):
        name, values = shortened(metric.name, 60), metric.finite.values
        if metric.role != "measure":
            reason = "bookkeeping" if metric.role == "bookkeeping" else "in the per-class table"
        elif not len(values):
            reason = "never finite"
        elif (values == values[0]).all():
            reason, name = "logged once" if len(values) == 1 else "constant", f"{name} = {metric.show(values[0])}"
        else:
            reason = "hidden by the config or past its limit of figures"
        reasons.setdefault(reason, []).append(name)
    # Every evaluation logs its timings, and nobody misses them.
    chores = [name for name in reasons.pop("bookkeeping", []) if not name.endswith(("_runtime", "_per_second"))]
    parts = [
        f"{listing(names, 3 if 'class' in why else 8)} ({why})"
        for why, names in (reasons | {"bookkeeping": chores}).items()
        if names
    ]
    return f"Not drawn: {'; '.join(parts)}. report.json summarises every series." if parts else ""


def _settings(settings: Mapping[str, Setting]) -> list[tuple[str, str]]:
    return [(name, setting_in_words(value)) for name, value in settings.items()]


def _plan(facts: Facts) -> dict[str, str | None]:
    run, header, batch = facts.run, facts.run.header, facts.batch_size
    evaluated = np.unique(np.concatenate([np.empty(0, np.int64), *(one.series.steps for one in facts.results)]))
    # The state has a save_steps of 500 even when nothing is saved by it.
    saves_by_step = (
        run.setup.hyperparameters.get("save_strategy", "steps" if header.save_steps != 500 else None) == "steps"
    )
    return {
        "Planned steps": whole(run.max_steps) if run.max_steps else None,
        "Planned epochs": _planned_epochs(header) if header.planned_epochs else None,
        "Training loss logged": _interval(run.loss.steps) if run.loss else None,
        "Evaluated": _interval(evaluated) if len(evaluated) else None,
        "Saved": f"every {count(header.save_steps, 'step')}" if header.save_steps and saves_by_step else None,
        "Early stopping": f"patience of {count(header.patience, 'evaluation')}" if header.patience else None,
        "Learning rate": schedule_in_words(facts.schedule, facts) if facts.schedule and facts.schedule.shape else None,
        "Effective batch size": _batch_size(batch) if batch else None,
        "Batch size per process": whole(header.device_batch_size) if header.device_batch_size else None,
    }


def _work(facts: Facts) -> dict[str, str | None]:
    audit, header, summary = facts.audit, facts.run.header, facts.run.summary
    rates = [(audit.samples_per_second, "samples/s"), (audit.steps_per_second, "steps/s")]
    throughput = ", ".join(f"{number(rate, 3)} {unit}" for rate, unit in rates if rate)
    mean = audit.logged_mean if audit.contradicted else audit.mean_loss
    last_launch = summary.runtime if summary and audit.resume_step is not None else None
    return {
        "Mean training loss": None
        if mean is None or facts.run.reward
        else f"{number(mean)} (over {'the logged rows' if audit.contradicted else 'the whole run'})",
        "Run time": duration(audit.runtime) if audit.runtime else None,
        "Run time of the last launch only": duration(last_launch) if last_launch else None,
        "Throughput": throughput
        + (" (of the steps done; the log's figure counts those planned)" if audit.throughput_corrected else ""),
        "Compute": f"{number(header.flops, 3)} FLOPs (the Trainer's estimate)" if header.flops else None,
        "Input tokens": whole(header.tokens) if header.tokens else None,
    }


def _planned_epochs(header: Header) -> str:
    """The Trainer rounds its plan up to whole epochs."""
    planned = header.planned_epochs or 0.0
    return number(planned) + " (rounded up)" * (planned.is_integer() and abs(planned - (header.epoch or 0)) > 0.01)


def _batch_size(batch: BatchSize) -> str:
    size = whole(batch.size) if batch.exact else f"about {whole(batch.size)}"
    return size if batch.recorded else f"{size} (derived from the throughput)"


def _interval(steps: Ints) -> str:
    """From the log itself: the state's intervals are there even when they were not used."""
    gaps = np.diff(steps)
    times = "once" if len(steps) == 1 else f"{whole(len(steps))} times"
    usual = int(np.median(gaps)) if len(gaps) else 0
    return (
        f"{times}, every {count(usual, 'step').removeprefix('1 ')}" if usual and (gaps == usual).mean() > 0.5 else times
    )
