"""Lists the details of a run, and the series that are not drawn. A detail that is unknown gets no line."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.summary import BatchSize
from reportgen.charts.chart import Chart
from reportgen.report.figures import schedule_in_words
from reportgen.run import Ints, Provenance, Run, SavedWeights, Setting
from reportgen.sources.formats.keys import is_timing
from reportgen.wording import count, duration, file_size, listing, number, percent, rough, shortened, whole

Detail = tuple[str, str]
Details = dict[str, list[Detail]]

_DEFAULT_SAVE_STEPS = 500  # The state has it even when nothing is saved by step.
_MODEL_LABELS = {
    "base_model": "Base model",
    "architecture": "Architecture",
    "adapter": "Adapter",
    "lora_rank": "LoRA rank",
    "lora_alpha": "LoRA alpha",
    "lora_dropout": "LoRA dropout",
    "transformers_version": "Transformers version",
}


def details(facts: Facts) -> Details:
    """Return the lines about the training, the model and the hyperparameters, by their heading."""
    setup = facts.run.setup
    groups = {
        "Training": [*_plan(facts), *_work(facts)],
        "Model": _settings({_MODEL_LABELS.get(name, name): value for name, value in setup.model.items()}),
        "Saved weights": list(_saved_weights(facts.run.saved_weights)),
        "Origin": _origin(setup.provenance) if setup.provenance else [],
        "Hyperparameters": _settings(setup.hyperparameters),
    }
    return {title: lines for title, lines in groups.items() if lines}


def setting_in_words(value: Setting) -> str:
    """Write the value of a setting."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return number(value, 6)
    return str(value)


def not_drawn(facts: Facts, charts: Sequence[Chart]) -> str:
    """Return a sentence that names the series which no figure shows, and says why."""
    drawn = {curve.key for chart in charts for curve in chart.curves}
    reasons: dict[str, list[str]] = defaultdict(list)
    for metric in facts.metrics.values():
        # Every evaluation logs its timings, and nobody misses them.
        is_routine = metric.role == "bookkeeping" and is_timing(metric.name)
        if metric.name not in drawn and not is_routine:
            reason, name = _why_not_drawn(metric)
            reasons[reason].append(name)
    if not reasons:
        return ""
    parts = [f"{listing(names)} ({reason})" for reason, names in reasons.items()]
    return f"Not drawn: {'; '.join(parts)}."


def _why_not_drawn(metric: Metric) -> tuple[str, str]:
    """Return why a series is not drawn, and how to name it in that list."""
    name, values = shortened(metric.name, 60), metric.finite.values
    if metric.role == "bookkeeping":
        return "bookkeeping", name
    if metric.per_class:
        return "in the per-class table", name
    if not len(values):
        return "never finite", name
    if len(values) == 1:
        return "logged once", f"{name} = {metric.show(values[0])}"
    if (values == values[0]).all():
        return "constant", f"{name} = {metric.show(values[0])}"
    return "hidden by the config or past its limit of figures", name


def _settings(settings: Mapping[str, Setting]) -> list[Detail]:
    lines = {name: setting_in_words(value) for name, value in settings.items()}
    if isinstance(warmup := settings.get("warmup_steps"), float) and warmup < 1:
        lines["warmup_steps"] += f" ({percent(warmup)} of the steps)"
    return list(lines.items())


def _plan(facts: Facts) -> Iterator[Detail]:
    run, header = facts.run, facts.run.header
    epoch = header.epoch or (float(run.epochs.values[-1]) if run.epochs else None)
    if run.max_steps:
        yield "Planned steps", whole(run.max_steps)
    if epoch:
        yield "Epochs trained", rough(epoch)
    if header.planned_epochs:
        yield "Planned epochs", _planned_epochs(header.planned_epochs, header.epoch)
    if facts.metrics.loss:
        yield "Training loss logged", _interval(facts.metrics.loss.logged.steps, run)
    if facts.evaluations:
        yield "Evaluated", _interval(np.unique(np.concatenate([one.series.steps for one in facts.evaluations])), run)
    if header.save_steps and _saves_by_step(run):
        yield "Saved", f"every {count(header.save_steps, 'step')}"
    if run.resumes:
        yield "Resumed", f"from {run.at(*run.resumes)}"
    if header.patience:
        yield "Early stopping", f"patience of {count(header.patience, 'evaluation')}"
    if facts.schedule and facts.schedule.shape:
        yield "Learning rate", schedule_in_words(facts.schedule, facts)
    if facts.batch_size:
        yield "Effective batch size", _batch_size(facts.batch_size)
    if header.device_batch_size:
        yield "Batch size per process", whole(header.device_batch_size)


def _work(facts: Facts) -> Iterator[Detail]:
    audit, header, summary = facts.audit, facts.run.header, facts.run.summary
    if facts.kind != "reinforcement" and audit.contradicted and audit.logged_mean is not None:
        yield "Mean training loss", f"{number(audit.logged_mean)} (over the logged rows)"
    elif facts.kind != "reinforcement" and audit.mean_loss is not None:
        yield "Mean training loss", f"{number(audit.mean_loss)} (over the whole run)"
    if audit.runtime:
        yield "Run time", duration(audit.runtime)
    if summary and summary.runtime and audit.resume_step is not None:
        yield "Run time of the last launch only", duration(summary.runtime)
    rates = [(audit.samples_per_second, "samples/s"), (audit.steps_per_second, "steps/s")]
    if throughput := ", ".join(f"{rough(rate)} {unit}" for rate, unit in rates if rate):
        if audit.throughput_corrected:
            throughput += " (of the steps done; the log's figure counts those planned)"
        yield "Throughput", throughput
    if header.flops:
        yield "Compute", f"{rough(header.flops)} FLOPs (the Trainer's estimate)"
    if header.tokens:
        yield "Input tokens", whole(header.tokens)
    yield "Read from", ", ".join(facts.run.sources)


def _origin(provenance: Provenance) -> list[Detail]:
    commit = provenance.commit and provenance.commit + (", with changes" if provenance.dirty else "")
    lines = {
        "Started from": provenance.parent,
        "Commit": commit,
        "Dataset": provenance.dataset,
        "Training examples": provenance.train_examples and whole(provenance.train_examples),
        "Evaluation examples": provenance.eval_examples and whole(provenance.eval_examples),
        "Trainable parameters": provenance.trainable_parameters and whole(provenance.trainable_parameters),
        **(provenance.versions or {}),
    }
    return [(label, text) for label, text in lines.items() if text]


def _saved_weights(saved: SavedWeights | None) -> Iterator[Detail]:
    if saved is None:
        return
    yield "Files", saved.files[0] if len(saved.files) == 1 else count(len(saved.files), "shard")
    yield "Size", file_size(saved.size)
    if saved.parameters:
        yield "Parameters", whole(saved.parameters)
    if saved.dtype:
        yield "Data type", saved.dtype
    if saved.equals:
        checkpoints = listing([f"checkpoint-{step}" for step in saved.equals])
        yield (
            "A cast of" if saved.is_cast else "Equal to",
            f"{checkpoints}, compared by samples" if saved.is_sampled else checkpoints,
        )


def _saves_by_step(run: Run) -> bool:
    if "save_strategy" in run.setup.hyperparameters:
        return run.setup.hyperparameters["save_strategy"] == "steps"
    return run.header.save_steps != _DEFAULT_SAVE_STEPS


def _planned_epochs(planned: float, reached: float | None) -> str:
    """Write the planned epochs, which the Trainer rounds up to a whole number."""
    if planned.is_integer() and abs(planned - (reached or 0)) > 0.01:
        return f"{number(planned)} (rounded up)"
    return number(planned)


def _batch_size(batch: BatchSize) -> str:
    size = whole(batch.size) if batch.exact else f"about {whole(batch.size)}"
    if batch.recorded:
        return size
    return f"{size} (derived from the throughput)"


def _interval(steps: Ints, run: Run) -> str:
    """Say how often something was logged. The state's intervals cannot tell, as they are there even when unused."""
    gaps = np.diff(steps)
    times = "once" if len(steps) == 1 else f"{whole(len(steps))} times"
    usual = int(np.median(gaps)) if len(gaps) else 0
    if usual and (gaps == usual).mean() > 0.5:
        return f"{times}, every {run.unit if usual == 1 else count(usual, run.unit)}"
    return times
