"""Lists the details of a run, and the series that are not drawn. A detail that is unknown gets no line.

The details are lines of a label and a text, under a few headings:

    {"Training": [("Planned steps", "2,000"), ("Evaluated", "4 times, every 500 steps")], "Model": [...]}
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.schedule import Schedule, Shape
from reportgen.analysis.summary import Audit
from reportgen.charts.chart import Chart
from reportgen.report.run.stages import starting_point
from reportgen.run import Ints, Provenance, Run, SavedWeights, Setting, Setup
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
# A schedule of any other shape is left to its figure.
_SHAPES_IN_WORDS: dict[Shape | None, str] = {
    "constant": "constant",
    "linear": "linear decay",
    "cosine": "cosine decay",
    "warmup-stable-decay": "a stable phase and a decay",
    "cyclic": "decay with restarts",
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

    For example: "Not plotted: num_tokens; learning_rate = 0.001 (constant)."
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
    parts = []
    for reason, names in names_by_reason.items():
        parts.append(f"{listing(names)} ({reason})" if reason else listing(names))
    return f"Not plotted: {'; '.join(parts)}."


def _why_not_drawn(metric: Metric) -> tuple[str, str]:
    """Return why a series is not drawn, if that tells the reader something, and how to name it in the list."""
    name = shortened(metric.name, _LONGEST_SERIES_NAME)
    values = metric.finite.values
    if metric.role == "bookkeeping":
        return "", name
    if metric.per_class:
        return "in the per-class table", name
    if not len(values):
        return "NaN or infinite", name
    if len(values) < len(metric.logged):
        return "", name
    if len(values) == 1:
        return "logged once", f"{name} = {metric.show(values[0])}"
    if (values == values[0]).all():
        return "constant", f"{name} = {metric.show(values[0])}"
    return "", name


def _plan_lines(facts: Facts) -> Iterator[Detail]:
    """Yield the lines on how the training was set up: its length, its intervals, its schedule and its batches."""
    run = facts.run
    header = run.header

    if run.max_steps:
        yield f"Planned {run.unit}s", whole(run.max_steps)
    elif header.planned_epochs:  # Only without the planned steps, because the Trainer's state rounds the epochs up.
        yield "Planned epochs", number(header.planned_epochs)
    epoch_fell_back = run.epochs is not None and len(run.epochs.drops()) > 0  # As after a change of the batch size.
    if header.epoch and not epoch_fell_back:
        yield "Epochs trained", number(header.epoch)
    elif run.epochs and run.epochs.values[-1]:  # Training may have gone on, and some tools count from 0.
        yield "Last logged epoch", number(run.epochs.values[-1])

    if facts.metrics.loss:
        yield "Training loss logged", _how_often(facts.metrics.loss.logged.steps, run)
    if facts.evaluations:
        eval_steps = np.concatenate([metric.logged.steps for metric in facts.evaluations])
        yield "Evaluated", _how_often(np.unique(eval_steps), run)
    # The state has a `save_steps` even if checkpoints were saved by epoch, or never.
    saves_by_step = run.setup.hyperparameters.get("save_strategy") == "steps"
    if header.save_steps and run.unit == "step" and saves_by_step:
        yield "Checkpoint interval", count(header.save_steps, "step")
    if run.resumes:
        yield "Resumed", f"from {run.at(*run.resumes)}"
    if header.patience:
        yield "Early stopping patience", count(header.patience, "evaluation")

    schedule = _schedule_in_words(facts.schedule, run) if facts.schedule else ""
    if schedule:
        yield "Learning rate schedule", schedule
    batch = facts.batch_size
    if batch and batch.recorded:
        yield "Effective batch size", whole(batch.size)
    elif batch:  # This is below the batch size if each epoch ends with a short batch.
        yield "Examples per step", f"about {whole(batch.size)} (estimated from the throughput)"
    if header.device_batch_size:
        yield "Batch size per process", whole(header.device_batch_size)


def _how_often(steps: Ints, run: Run) -> str:
    """Say how often something was logged, and at which interval if the whole log keeps to one.

    The state's intervals cannot tell, as they are there even when unused.
    """
    if len(steps) == 1:
        return "once"
    times = f"{whole(len(steps))} times"
    gaps = np.diff(steps)
    # The Trainer may log an extra row at the first step, and another at the last.
    if len(gaps) > 1 and steps[0] <= 1 and gaps[0] < gaps[1]:
        gaps = gaps[1:]
    if len(gaps) > 1 and gaps[-1] < gaps[-2]:
        gaps = gaps[:-1]

    is_regular = len(gaps) > 1 and (gaps == gaps[0]).all()
    if not is_regular or run.unit == "row":
        return times
    if gaps[0] == 1:
        return f"{times}, every {run.unit}"
    return f"{times}, every {count(int(gaps[0]), run.unit)}"


def _schedule_in_words(schedule: Schedule, run: Run) -> str:
    """Describe a schedule, such as "warm-up of 500 steps to 1e-4, then linear decay". The text may be empty.

    Only the training arguments give a peak and the length of the warm-up. Fitted ones are left out.
    """
    shape = _SHAPES_IN_WORDS.get(schedule.shape, "")
    if schedule.shape == "constant" and run.status != "finished":
        shape = "constant so far"

    if schedule.recorded and schedule.warmup_steps:
        warmup = f"warm-up of {count(schedule.warmup_steps, run.unit)} to {number(schedule.peak)}"
        return f"{warmup}, then {shape}" if shape else warmup
    if schedule.recorded or not shape:
        return shape
    if schedule.warmup_steps:
        shape = f"warm-up, then {shape}"
    return f"{shape} (estimated from the logged rates)"


def _summary_lines(facts: Facts) -> Iterator[Detail]:
    """Yield the lines on the training as a whole: its mean loss, its time and compute, and the logs that were read."""
    audit = facts.audit
    header = facts.run.header
    summary = facts.run.summary

    if facts.kind != "reinforcement":
        if audit.contradicted and audit.logged_mean is not None:
            yield "Mean training loss", f"{number(audit.logged_mean)} (of the logged losses)"
        elif audit.mean_loss is not None:
            yield "Mean training loss", f"{number(audit.mean_loss)} (the Trainer's train_loss)"

    if audit.runtime:
        yield "Run time", duration(audit.runtime)
    if summary and summary.runtime and not audit.runtime and (audit.resume_step is not None or facts.run.resumes):
        yield "Run time since the last resume", duration(summary.runtime)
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
        text += " (corrected for the planned steps that were not run)"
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
        label = "Cast from" if saved.is_cast else "Same weights as"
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
        commit += ", with uncommitted changes"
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
