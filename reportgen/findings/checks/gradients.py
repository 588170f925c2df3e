"""Checks for very large gradients, and for the fp16 loss scale that backs off when they overflow."""

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check, Finding, Need, Outcome
from reportgen.findings.signals.course import has_barely_begun, progress_courses
from reportgen.findings.signals.excursions import Excursion, find_excursions
from reportgen.run import Series
from reportgen.wording import number, rough, sentences

_MIN_ROWS = 20  # A norm varies more than a loss, so it takes more rows to know its usual level.
_MIN_ROWS_OF_A_LEVEL = 3  # The second half of the log then has two rows, so that no single row decides.
_STARTING_SHARE = 0.05  # Large gradients are usual in this first share of a run.
_SPIKE_NOISE_MULTIPLE = 5
_BACK_OFF_SPIKE_RATIO = 3  # A norm of this many times its level may have caused the back-off in its row.


@Check(
    "grad-spike",
    "Gradient norm spikes",
    needs=(Need("gradient-norm", min_rows=_MIN_ROWS),),
    explained_by=(*BREAKDOWNS, "loss-spike"),
)
def _grad_spike(facts: Facts, settings: Thresholds, grad_norm: Metric) -> Outcome:
    if not grad_norm.finite.values.any():  # Some loggers give 0 throughout.
        return "not-logged"
    norms = grad_norm.finite
    median = float(np.median(norms.values))
    spike_steps = {spike.peak.step for spike in _find_spikes(norms, settings["ratio"])}
    # Spikes that are very frequent hide the level that they rise from.
    after_start = norms.where(np.arange(int(_STARTING_SHARE * len(norms)), len(norms)))
    peak = after_start.point(after_start.values.argmax())
    is_extreme = norms.values[len(norms) // 2 :].max() > settings["ratio"] ** 2 * median > 0
    if not spike_steps and not is_extreme:
        return "passed"

    evidence = f"The gradient norm was {rough(peak.value)} at {facts.run.at(peak.step)}."
    highest = norms.point(norms.values.argmax())
    if highest.step != peak.step:
        evidence += f" Early in training it reached {rough(highest.value)} ({facts.run.at(highest.step)})."
    return Finding(
        severity="info",
        title="The gradient norm spiked",
        mark=f"spike to {rough(peak.value)}",
        focus=peak.step,
        is_peak=True,
        evidence=evidence,
        series=grad_norm.name,
        steps=tuple(sorted({peak.step, *spike_steps})),
    )


def _find_spikes(norms: Series, ratio: float) -> list[Excursion]:
    """Return the spikes that come after the start of the run, and rise from a level above 0."""
    earliest_step = norms.steps[int(_STARTING_SHARE * len(norms))]
    spikes = find_excursions(norms, ratio, _SPIKE_NOISE_MULTIPLE)
    return [spike for spike in spikes if spike.start >= earliest_step and spike.before > 0]


@Check(
    "huge-gradients",
    "Very large gradients with little progress",
    needs=(Need("gradient-norm", min_rows=_MIN_ROWS_OF_A_LEVEL),),
    explained_by=BREAKDOWNS,
    incidental=True,
    question="stable",
)
def _huge_gradients(facts: Facts, settings: Thresholds, grad_norm: Metric) -> Outcome:
    courses = progress_courses(facts)
    if not courses or has_barely_begun(facts):
        return "too-short"
    norms = grad_norm.finite
    if not norms.values.any():
        return "not-logged"
    # Of two middle rows the lower one counts, because their mean would follow a single spike.
    usual_norm = float(np.quantile(norms.values[len(norms) // 2 :], 0.5, method="lower"))
    if usual_norm < settings["norm"]:
        return "passed"
    if any(course.has_gained(settings["gain"]) for course in courses):
        return "passed"
    return Finding(
        severity="warning",
        title="The gradients are very large, and training made little progress",
        mark="large gradients",
        evidence=f"The median gradient norm in the second half of the log is {rough(usual_norm)}. {courses[0]}.",
        advice="Look for a numerical overflow, or for inputs or targets on a very large scale.",
        series=grad_norm.name,
        steps=(int(norms.steps[0]),),
    )


@Check(
    "loss-scale",
    "Drops in the fp16 loss scale",
    needs=(Need("loss-scale", min_rows=2),),
    explained_by=BREAKDOWNS,
    question="stable",
    incidental=True,
)
def _loss_scale(facts: Facts, settings: Thresholds, loss_scale: Metric) -> Outcome:
    scale = loss_scale.finite
    if (scale.values == 1).all():  # DeepSpeed logs a scale of 1 when it does not scale the loss.
        return "not-applicable"
    drop_steps = scale.drops().tolist()
    if not drop_steps:
        return "passed"
    last = scale.values[-1]
    if last <= settings["collapsed_at"] and last < scale.values.max():
        return _collapsed_scale_finding(facts, scale, drop_steps)
    evidence = f"The scale dropped at {facts.run.at(*drop_steps)}. Its last value is {number(last)}."
    return Finding(
        severity="info",
        title="The fp16 loss scale dropped",
        mark="scale halved",
        evidence=sentences(evidence, _describe_coinciding_spike(facts, drop_steps)),
        advice="Occasional drops are normal in fp16 training.",
        series=scale.name,
        steps=tuple(drop_steps),
    )


def _collapsed_scale_finding(facts: Facts, scale: Series, drop_steps: list[int]) -> Finding:
    peak = scale.values.max()
    last_row_at_peak = np.flatnonzero(scale.values == peak)[-1]
    onset = int(scale.steps[last_row_at_peak + 1])
    return Finding(
        severity="warning",
        title="The fp16 loss scale collapsed",
        mark="scale collapses",
        evidence=(
            f"The scale fell from {number(peak)} to {number(scale.values[-1])}, starting at {facts.run.at(onset)}. "
            "The gradients overflowed repeatedly, and each overflow skips an update."
        ),
        remedies=("lower-learning-rate", "bf16"),
        series=scale.name,
        steps=tuple(step for step in drop_steps if step >= onset),
    )


def _describe_coinciding_spike(facts: Facts, drop_steps: list[int]) -> str:
    """Name the highest spike of the gradient norm that is at one of these steps, or return an empty text."""
    grad_norm = facts.metrics.grad_norm
    if grad_norm is None or len(grad_norm.finite) < _MIN_ROWS:
        return ""
    spikes = _find_spikes(grad_norm.finite, _BACK_OFF_SPIKE_RATIO)
    peaks = [spike.peak for spike in spikes if spike.peak.step in drop_steps]
    if not peaks:
        return ""
    step, norm = max(peaks, key=lambda peak: peak.value)
    return f"At {facts.run.at(step)}, the gradient norm also spiked to {rough(norm)}."
