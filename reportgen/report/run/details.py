"""Lists the details of a run, and the series that are not drawn. A detail that is unknown gets no line.

The details are lines of a label and a text, under a few headings:

    {"Training": [("Planned steps", "2,000"), ("Evaluated", "4 times, every 500 steps")], "Model": [...]}
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.summary import Audit, BatchSize
from reportgen.charts.chart import Chart
from reportgen.report.figures import schedule_in_words
from reportgen.report.run.stages import starting_point
from reportgen.run import DEFAULT_SAVE_STEPS, Ints, Provenance, Run, SavedWeights, Setting, Setup
from reportgen.sources.formats.keys import is_timing
from reportgen.sources.stage import Stage
from reportgen.wording import count, duration, file_size, listing, number, percent, rough, shortened, whole

Detail = tuple[str, str]
"""A label and its text."""
Details = dict[str, list[Detail]]
"""The lines under each heading."""

_LONGEST_SERIES_NAME = 60
_MODEL_LABELS = {
    "base_model": "Base model",
    "architecture": "Architecture",
    "adapter": "Adapter",
    "lora_rank": "LoRA rank",
    "lora_alpha": "LoRA alpha",
    "lora_dropout": "LoRA dropout",
    "transformers_version": "Transformers version",
}


def details(facts: Facts, stages: Sequence[Stage] = ()) -> Details:
    """Return the lines about the training, the model and the hyperparameters, by their heading."""
    run = facts.run
    model = {_MODEL_LABELS.get(name, name): value for name, value in run.setup.model.items()}
    groups = {
        "Training": [*_plan_lines(facts), *_summary_lines(facts)],
        "Model": _setting_lines(model),
        "Saved weights": list(_saved_weights_lines(run.saved_weights)),
        "Origin": [*_start_lines(run.setup, stages), *_origin_lines(run.setup.provenance)],
        "Hyperparameters": _setting_lines(run.setup.hyperparameters),
    }
    return {heading: lines for heading, lines in groups.items() if lines}


def setting_in_words(value: Setting) -> str:
    """Write the value of a setting, such as `true`, `5e-5` or `cosine`."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return number(value, 6)
    return str(value)


def not_drawn(facts: Facts, charts: Sequence[Chart]) -> str:
    """Return a sentence that names the series which no figure shows, and says why.

    For example: "Not drawn: num_tokens (bookkeeping); learning_rate = 0.001 (constant)."
    """
    drawn = set()
    for chart in charts:
        for curve in chart.curves:
            drawn.add(curve.key)

    names_by_reason: dict[str, list[str]] = defaultdict(list)
    for metric in facts.metrics.values():
        # Every evaluation logs its timings, and nobody misses them.
        is_routine = metric.role == "bookkeeping" and is_timing(metric.name)
        if metric.name not in drawn and not is_routine:
            reason, name = _why_not_drawn(metric)
            names_by_reason[reason].append(name)
    if not names_by_reason:
        return ""
    parts = [f"{listing(names)} ({reason})" for reason, names in names_by_reason.items()]
    return f"Not drawn: {'; '.join(parts)}."


def _why_not_drawn(metric: Metric) -> tuple[str, str]:
    """Return why a series is not drawn, and how to name it in that list."""
    name = shortened(metric.name, _LONGEST_SERIES_NAME)
    values = metric.finite.values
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


def _plan_lines(facts: Facts) -> Iterator[Detail]:
    """Yield the lines on how the training was set up: its length, its intervals, its schedule and its batches."""
    run = facts.run
    header = run.header
    epochs_trained = header.epoch
    if not epochs_trained and run.epochs:
        epochs_trained = float(run.epochs.values[-1])

    if run.max_steps:
        yield f"Planned {run.unit}s", whole(run.max_steps)
    if epochs_trained:
        yield "Epochs trained", rough(epochs_trained)
    if header.planned_epochs and not (run.max_steps and run.unit == "epoch"):
        yield "Planned epochs", _planned_epochs_in_words(header.planned_epochs, header.epoch)

    if facts.metrics.loss:
        yield "Training loss logged", _how_often(facts.metrics.loss.logged.steps, run)
    if facts.evaluations:
        eval_steps = np.concatenate([metric.series.steps for metric in facts.evaluations])
        yield "Evaluated", _how_often(np.unique(eval_steps), run)
    if header.save_steps and run.unit == "step" and _saves_by_step(run):
        yield "Saved", f"every {count(header.save_steps, 'step')}"
    if run.resumes:
        yield "Resumed", f"from {run.at(*run.resumes)}"
    if header.patience:
        yield "Early stopping", f"patience of {count(header.patience, 'evaluation')}"

    if facts.schedule and facts.schedule.shape:
        yield "Learning rate", schedule_in_words(facts.schedule, facts)
    if facts.batch_size:
        yield "Effective batch size", _batch_size_in_words(facts.batch_size)
    if header.device_batch_size:
        yield "Batch size per process", whole(header.device_batch_size)


def _planned_epochs_in_words(planned: float, reached: float | None) -> str:
    """Write the planned epochs, which the Trainer rounds up to a whole number."""
    if planned.is_integer() and abs(planned - (reached or 0)) > 0.01:
        return f"{number(planned)} (rounded up)"
    return number(planned)


def _how_often(steps: Ints, run: Run) -> str:
    """Say how often something was logged, and at which interval if most gaps are the same.

    The state's intervals cannot tell, as they are there even when unused.
    """
    if len(steps) == 1:
        return "once"
    times = f"{whole(len(steps))} times"
    gaps = np.diff(steps)
    if not len(gaps):
        return times

    usual_gap = int(np.median(gaps))
    is_regular = (gaps == usual_gap).mean() > 0.5
    if not usual_gap or not is_regular:
        return times
    if usual_gap == 1:
        return f"{times}, every {run.unit}"
    return f"{times}, every {count(usual_gap, run.unit)}"


def _saves_by_step(run: Run) -> bool:
    if "save_strategy" in run.setup.hyperparameters:
        return run.setup.hyperparameters["save_strategy"] == "steps"
    return run.header.save_steps != DEFAULT_SAVE_STEPS


def _batch_size_in_words(batch: BatchSize) -> str:
    text = whole(batch.size)
    if not batch.exact:
        text = f"about {text}"
    if not batch.recorded:
        text += " (derived from the throughput)"
    return text


def _summary_lines(facts: Facts) -> Iterator[Detail]:
    """Yield the lines on the training as a whole: its mean loss, its time and compute, and the logs that were read."""
    audit = facts.audit
    header = facts.run.header
    summary = facts.run.summary

    if facts.kind != "reinforcement":
        if audit.contradicted and audit.logged_mean is not None:
            yield "Mean training loss", f"{number(audit.logged_mean)} (over the logged rows)"
        elif audit.mean_loss is not None:
            yield "Mean training loss", f"{number(audit.mean_loss)} (over the whole run)"

    if audit.runtime:
        yield "Run time", duration(audit.runtime)
    if summary and summary.runtime and audit.resume_step is not None:
        yield "Run time of the last launch only", duration(summary.runtime)
    throughput = _throughput_in_words(audit)
    if throughput:
        yield "Throughput", throughput
    if header.flops:
        yield "Compute", f"{rough(header.flops)} FLOPs (the Trainer's estimate)"
    if header.tokens:
        yield "Input tokens", whole(header.tokens)
    yield "Read from", ", ".join(facts.run.sources)


def _throughput_in_words(audit: Audit) -> str:
    """Write the speed of training, or return an empty text if it is unknown."""
    rates = []
    if audit.samples_per_second:
        rates.append(f"{rough(audit.samples_per_second)} samples/s")
    if audit.steps_per_second:
        rates.append(f"{rough(audit.steps_per_second)} steps/s")
    text = ", ".join(rates)
    if text and audit.throughput_corrected:
        text += " (of the steps done; the log's figure counts those planned)"
    return text


def _setting_lines(settings: Mapping[str, Setting]) -> list[Detail]:
    lines = []
    for name, value in settings.items():
        text = setting_in_words(value)
        if name == "warmup_steps" and isinstance(value, float) and value < 1:
            text += f" ({percent(value)} of the steps)"
        lines.append((name, text))
    return lines


def _saved_weights_lines(saved: SavedWeights | None) -> Iterator[Detail]:
    if saved is None:
        return
    if len(saved.files) == 1:
        yield "Files", saved.files[0]
    else:
        yield "Files", count(len(saved.files), "shard")
    yield "Size", file_size(saved.size)
    if saved.parameters:
        yield "Parameters", whole(saved.parameters)
    if saved.dtype:
        yield "Data type", saved.dtype
    if saved.equals:
        label = "A cast of" if saved.is_cast else "Equal to"
        checkpoints = listing([f"checkpoint-{step}" for step in saved.equals])
        if saved.is_sampled:
            checkpoints += ", compared by samples"
        yield label, checkpoints


def _start_lines(setup: Setup, stages: Sequence[Stage]) -> Iterator[Detail]:
    """Yield the line on the weights that the run started from, if those are known."""
    if stages:
        yield "Started from", starting_point(stages[-1])
    # A model with an adapter has the name of its base model, even if that adapter was trained before.
    elif setup.provenance and setup.provenance.parent and "adapter" not in setup.model:
        yield "Started from", setup.provenance.parent


def _origin_lines(provenance: Provenance | None) -> Iterator[Detail]:
    if provenance is None:
        return
    commit = provenance.commit
    if commit and provenance.dirty:
        commit += ", with changes"
    texts = {"Commit": commit, "Dataset": provenance.dataset}

    amounts = {
        "Training examples": provenance.train_examples,
        "Evaluation examples": provenance.eval_examples,
        "Trainable parameters": provenance.trainable_parameters,
    }
    for label, amount in amounts.items():
        texts[label] = whole(amount) if amount else None
    texts.update(provenance.versions or {})

    for label, text in texts.items():
        if text:
            yield label, text
