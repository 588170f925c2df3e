"""Computes everything that later stages need to know about a run, once."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np

from reportgen.analysis.metrics.describe import describe, for_kind, is_named_by, kind_of, with_held_out_scores
from reportgen.analysis.metrics.eval_sets import VALIDATION
from reportgen.analysis.metrics.hidden_nan import restore_hidden_nans
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.metrics.scales import Evidence, assign_scales, unknown_scales
from reportgen.analysis.predictions.scored import Scored
from reportgen.analysis.predictions.scoring import matched_score, notices_on, score_predictions
from reportgen.analysis.result.after_training import (
    AfterTraining,
    DescribedFinals,
    Resume,
    describe_finals,
    scores_after_training,
    sort_out,
)
from reportgen.analysis.result.result import Result, Scorer, find_result, main_metrics
from reportgen.analysis.result.score import Score
from reportgen.analysis.result.selection import Selection, find_selection, steps_repeated, with_selecting_metric
from reportgen.analysis.result.support import Support, find_support
from reportgen.analysis.result.weights import Weights, WeightsEvidence, weights_of
from reportgen.analysis.schedule import Schedule, schedule_of
from reportgen.analysis.summary import Audit, BatchSize, audit_summary, effective_batch_size
from reportgen.config.schema import Bounds, Config, Metrics, TrainingKind
from reportgen.run import UNFINISHED, Run, Series, check_of
from reportgen.sources.source import WeightsChoice
from reportgen.sources.values import MAX_COUNT
from reportgen.wording import capitalised, listing, shortened


@dataclass(frozen=True, eq=False)
class Facts:
    run: Run
    kind: TrainingKind
    metrics: MetricSet
    main: list[Metric]
    """The series of the headline metric, one for each eval set."""
    result: Result
    support: Support
    predictions: Scored | None
    match: Score | None
    """The logged score that the predictions reproduce."""
    final: DescribedFinals
    selection: Selection | None
    schedule: Schedule | None
    audit: Audit
    batch_size: BatchSize | None
    expected: Mapping[str, Bounds]
    """The bounds that the user has set for the result."""
    measured: dict[Hashable, Any] = field(default_factory=dict)
    """What later stages have measured of its curves, so that each is measured once."""

    @cached_property
    def evaluations(self) -> list[Metric]:
        """Return the series of all eval sets, in the order in which a table lists them."""
        return self.in_order(metric for metric in self.metrics.values() if metric.is_result)

    @property
    def scores(self) -> list[Metric]:
        """Return the evaluations that can be judged: they have a direction and are not of the training set."""
        return [metric for metric in self.evaluations if metric.is_score and metric.direction]

    @property
    def eval_losses(self) -> list[Metric]:
        """Return the eval losses that measure progress. In reinforcement learning none does."""
        return [metric for metric in self.scores if metric.role == "eval-loss" and metric.direction == "min"]

    @cached_property
    def rulers(self) -> dict[str, Series]:
        """Return the series that can replace the step on an axis: `epoch` and `tokens`, if they never fall."""
        tokens = next((one.finite for one in self.metrics.values() if one.topic == "tokens" and not one.eval_set), None)
        rulers = {}
        for name, series in (("epoch", self.run.epochs), ("tokens", tokens)):
            if series and 0 < series.values[-1] < MAX_COUNT and (np.diff(series.values, prepend=0) >= 0).all():
                rulers[name] = Series(name, np.append(0, series.steps), np.append(0, series.values))
        return rulers

    def score_named(self, name: str) -> Score | None:
        """Return a score of the result. Any other series, such as the training loss, counts as at those weights."""
        for score in self.result.scores:
            if name in (score.metric.name, score.metric.usual_name):
                return score
        for metric in self.metrics.values():
            if name in (metric.name, metric.usual_name) and not metric.is_score:
                return Scorer(self.run, self.result.weights).of_training(metric)
        for score in self.result.set_aside:
            if name in (score.metric.name, score.metric.usual_name):
                return score
        # As in metric_for_best_model, `wer` stands for `eval_wer`.
        return next((score for score in self.result.scores if score.metric.usual_name == f"eval_{name}"), None)

    def in_order(self, metrics: Iterable[Metric]) -> list[Metric]:
        """Sort by eval set. Within a set, the headline comes first, then task metrics, losses and unknown series."""

        def place(metric: Metric) -> tuple[object, ...]:
            return (
                (metric.eval_set or VALIDATION).order,
                metric not in self.main,
                metric.direction is None,
                metric.is_loss,
                len(metric.variant),
            )

        return sorted(metrics, key=place)


def interpret(run: Run, settings: Metrics) -> tuple[Run, MetricSet, TrainingKind]:
    """Work out what the series mean and the kind of training.

    Return them with the run, in which hidden NaN is now NaN.
    """
    metrics = describe(run.series.values(), settings)
    if (marked := with_held_out_scores(run, metrics)) is not run:
        run, metrics = marked, describe(marked.series.values(), settings)
    kind = kind_of(metrics)
    run, metrics = restore_hidden_nans(run, for_kind(metrics, kind), kind)
    return run, metrics, kind


def analyse(
    run: Run,
    config: Config,
    said: WeightsChoice | None = None,
    expected: Mapping[str, Bounds] | None = None,
) -> Facts:
    """Return the facts of a run. `said` is which weights the user means, if not those that it left."""
    if run.crash and not config.quote_errors:
        run = replace(run, crash=replace(run.crash, quotation=""))
    run, metrics, kind = interpret(run, config.metrics)
    metrics = with_selecting_metric(run, metrics)
    final = describe_finals(run.final, metrics, config.metrics)
    predictions = score_predictions(run, _logged(metrics, final), config.predictions)
    metrics, final = _scaled(run, metrics, final, predictions, config.metrics)
    logged = _logged(metrics, final)
    run = replace(
        run,
        notices=(
            *run.notices,
            *unknown_scales(logged),
            *notices_on(predictions, run),
            *_unmatched_choices(logged, config.metrics),
        ),
    )
    closing = scores_after_training(final)
    trusted = sort_out(closing, run, metrics).trusted
    selection = find_selection(run, metrics, trusted)
    is_unspaced = bool(predictions and predictions.transcripts and predictions.transcripts.is_unspaced)

    def pick_main(candidates: Iterable[Metric]) -> list[Metric]:
        candidates = list(candidates)
        if is_unspaced and any(metric.family == "cer" for metric in candidates):  # WER then counts whole sentences.
            candidates = [metric for metric in candidates if metric.family != "wer" or metric.chosen is not None]
        return main_metrics(candidates, kind, selection.metric if selection else None, config.metrics)

    main = pick_main(metrics.values())
    choosers = [*(metric for metric in metrics.in_role("eval-loss") if metric.is_score), *main]
    clues = WeightsEvidence(selection, steps_repeated(metrics, trusted), choosers)
    weights = weights_of(run, clues, said)
    if weights.defect and not config.findings[check_of(weights.defect)]["enabled"]:
        weights = replace(weights, defect=None)
    tolerance = config.findings["misleading-summary"]["tolerance"]
    audit = audit_summary(run, metrics.loss.series if metrics.loss and run.has_every_loss else None, tolerance)
    after = AfterTraining()
    if _were_in_memory(weights, run, clues):
        resumed_at = max([*run.resumes, audit.resume_step or 0])
        after = sort_out(closing, run, metrics, Resume(resumed_at, weights.step or 0) if resumed_at else None)
    result = find_result(Scorer(run, weights), metrics, after, pick_main)
    notices = [f"{_as_a_sentence(doubt.message)}." for score in result.set_aside for doubt in score.doubts]
    match = matched_score(predictions, run, result, logged) if predictions else None
    if predictions and match and any(doubt.id in ("older-than-training", "before-resume") for doubt in match.doubts):
        notices.append(f"{predictions.file} was not used: it reproduces {match.metric.name}, which is in doubt.")
        predictions = match = None
    run = replace(run, notices=tuple(dict.fromkeys([*run.notices, *notices])))
    return Facts(
        run=run,
        kind=kind,
        metrics=metrics,
        main=main,
        result=result,
        support=find_support(run, result, metrics, selection, pick_main),
        predictions=predictions,
        match=match,
        final=final,
        selection=selection,
        schedule=schedule_of(run, metrics.learning_rate.series) if metrics.learning_rate else None,
        audit=audit,
        batch_size=effective_batch_size(run),
        expected=expected or config.expect,
    )


def _were_in_memory(weights: Weights, run: Run, clues: WeightsEvidence) -> bool:
    """Return whether an evaluation after training measured these weights, and not others."""
    in_memory = weights_of(replace(run, saved_weights=None), clues, None)
    if in_memory.is_assumed:
        in_memory = weights_of(run, clues, None)
    return weights.step == in_memory.step and run.status not in UNFINISHED


def _as_a_sentence(clause: str) -> str:
    """A clause may begin with a file's name, which keeps its case."""
    return capitalised(clause) if clause.startswith("the ") else clause


def scores_of_other_weights(facts: Facts, config: Config) -> list[Score]:
    """Return the scores of the last weights if the result is of the best ones, and the other way round."""
    weights = facts.result.weights
    if facts.selection is None:
        return []
    other = analyse(facts.run, config, "last" if weights.is_best else "best").result
    return [] if other.weights.step == weights.step else other.own_scores


def scores_of_other_trainings(facts: Facts, config: Config) -> list[Score]:
    """Return the scores in the results files that were left out."""
    finals = scores_after_training(describe_finals(facts.run.foreign_results, facts.metrics, config.metrics))
    return [Score(one.metric, one.value, None) for one in finals]


def _logged(metrics: MetricSet, final: DescribedFinals) -> list[Metric]:
    return [*metrics.values(), *(metric for _, described in final for metric in described)]


def _scaled(
    run: Run, metrics: MetricSet, final: DescribedFinals, predictions: Scored | None, settings: Metrics
) -> tuple[MetricSet, DescribedFinals]:
    """Return the curves and the final values with their scales, which are decided for all of them together."""
    computed: dict[str, float] = (
        {family: share for family, (share, _) in predictions.scores.items()} if predictions else {}
    )
    logged = _logged(metrics, final)
    scaled = dict(zip(logged, assign_scales(logged, settings, Evidence(computed, run.setup.stated_rates)), strict=True))
    curves = MetricSet({name: scaled[metric] for name, metric in metrics.items()})
    return curves, [(values, [scaled[metric] for metric in described]) for values, described in final]


def _unmatched_choices(logged: list[Metric], settings: Metrics) -> list[str]:
    """Return a notice if the run logged none of the names in `metrics.main`, which lists alternatives."""
    if not settings.main or any(is_named_by(metric, name) for name in settings.main for metric in logged):
        return []
    return [
        f"metrics.main names {listing([shortened(name, 60) for name in settings.main])}, which this run did not log."
    ]
