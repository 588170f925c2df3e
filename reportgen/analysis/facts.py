"""Computes everything that later stages need to know about a run, once.

`analyse` is the entry point. Each of its steps builds on the ones before:

1. Work out what each series and each final value means, and score the saved predictions.
2. Find the checkpoint that the Trainer selected, and the headline metric.
3. Find the weights that the run left.
4. Find the scores of those weights, which are the result.
5. Find the logged score that the predictions reproduce.
"""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from reportgen.analysis.metrics.describe import (
    clear_loss_directions,
    describe,
    detect_training_kind,
    is_named_by,
    mark_validation_scores,
)
from reportgen.analysis.metrics.eval_sets import VALIDATION
from reportgen.analysis.metrics.hidden_nan import restore_hidden_nans
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.analysis.metrics.scales import KnownFractions, assign_scales, unknown_scale_notices
from reportgen.analysis.metrics.ties import drop_tied_accuracies
from reportgen.analysis.predictions.recorded import choose_recorded
from reportgen.analysis.predictions.scored import Scored
from reportgen.analysis.predictions.scoring import find_reproduced_score, prediction_notices, score_predictions
from reportgen.analysis.result.after_training import (
    AfterTraining,
    DescribedFinals,
    FinalValue,
    Resume,
    describe_finals,
    scores_after_training,
    split_by_trust,
)
from reportgen.analysis.result.result import PickMain, Result, Scorer, find_result, main_metrics
from reportgen.analysis.result.score import Score
from reportgen.analysis.result.selection import Selection, find_selection, promote_selecting_metric, steps_repeated
from reportgen.analysis.result.stamps import Relation, find_stamps, unevaluated_weights_notices
from reportgen.analysis.result.support import Support, find_support
from reportgen.analysis.result.weights import Weights, WeightsEvidence, find_weights
from reportgen.analysis.schedule import Schedule, find_schedule
from reportgen.analysis.summary import Audit, BatchSize, audit_summary, effective_batch_size
from reportgen.config.schema import Bounds, Config, Metrics, TrainingKind
from reportgen.notices import for_author, not_used
from reportgen.run import UNFINISHED, Provenance, RecordedEvaluation, Run, Series, check_id_of_defect
from reportgen.sources.assemble.recorded import evaluations_of_starting_weights, final_of
from reportgen.sources.source import WeightsChoice
from reportgen.sources.values import MAX_COUNT
from reportgen.wording import capitalised, listing, shortened

# A score with one of these doubts may be of earlier weights, and so may the predictions that reproduce it.
_DOUBTS_ABOUT_AGE = (
    "older-than-training",
    "before-resume",
    "before-training",
    "other-evaluated-weights",
    "not-recorded",
)
# A notice shortens a name from the config to this many characters.
_LONGEST_NAME_IN_A_NOTICE = 60


@dataclass(frozen=True, eq=False)
class Facts:
    """What the analysis has worked out about one run."""

    run: Run
    """The run, with its hidden NaN restored and with the notices of the analysis."""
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
    """The values that belong to no step of a curve."""
    selection: Selection | None
    schedule: Schedule | None
    audit: Audit
    """Which numbers of the Trainer's closing summary hold for the whole run."""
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
        rulers = {}
        if self.run.epochs and _can_be_an_axis(self.run.epochs):
            rulers["epoch"] = _start_at_zero("epoch", self.run.epochs)
        tokens = self.metrics.about("tokens")
        if tokens and tokens.finite and _can_be_an_axis(tokens.finite):
            rulers["tokens"] = _start_at_zero("tokens", tokens.finite)
        return rulers

    def score_named(self, name: str) -> Score | None:
        """Return the result's score for a logged or usual name, or None.

        A series that is no score, such as the training loss, gives its value at the result's weights.
        """
        for score in self.result.scores:
            if _has_name(score.metric, name):
                return score
        for metric in self.metrics.values():
            if _has_name(metric, name) and not metric.is_score:
                return Scorer(self.run, self.result.weights).of_training(metric)
        for score in self.result.set_aside:
            if _has_name(score.metric, name):
                return score
        # As in metric_for_best_model, `wer` stands for `eval_wer`.
        for score in self.result.scores:
            if score.metric.usual_name == f"eval_{name}":
                return score
        return None

    def in_order(self, metrics: Iterable[Metric]) -> list[Metric]:
        """Sort by eval set. Within a set, the headline comes first, then task metrics, losses and unknown series."""

        def sort_key(metric: Metric) -> tuple[object, ...]:
            eval_set = metric.eval_set or VALIDATION
            return (
                eval_set.order,
                metric not in self.main,
                metric.direction is None,
                metric.is_loss,
                len(metric.variant),
            )

        return sorted(metrics, key=sort_key)


class _DescribedRun(NamedTuple):
    """A run in which every value has its meaning and its scale."""

    run: Run
    kind: TrainingKind
    metrics: MetricSet
    finals: DescribedFinals
    at_start: DescribedFinals
    """The recorded evaluations of the weights from which the training began."""
    predictions: Scored | None


class _MatchedPredictions(NamedTuple):
    """The predictions that a report may use, and the logged score that they reproduce."""

    run: Run
    predictions: Scored | None
    match: Score | None


def analyse(
    run: Run,
    config: Config,
    requested_weights: WeightsChoice | None = None,
    expected: Mapping[str, Bounds] | None = None,
) -> Facts:
    """Return the facts of a run.

    `requested_weights` is which weights the user means, if not those that the run left. `expected` replaces the
    config's bounds for the result.
    """
    facts = _analyse(run, config, requested_weights, expected, recorded=None)
    recorded, notices = choose_recorded(
        facts.run, facts.result, facts.support.main_test, facts.predictions, facts.match, config.predictions
    )
    if recorded:
        # The result decides among the callback's predictions, which in turn are evidence for units and the headline.
        facts = _analyse(run, config, requested_weights, expected, recorded)
    return replace(facts, run=_add_notices(facts.run, notices)) if notices else facts


def _analyse(
    run: Run,
    config: Config,
    requested_weights: WeightsChoice | None,
    expected: Mapping[str, Bounds] | None,
    recorded: Scored | None,
) -> Facts:
    """Return the facts with the callback's predictions in `recorded`, or else with the user's own."""
    if run.crash and not config.quote_errors:
        run = replace(run, crash=replace(run.crash, quotation=""))

    run, kind, metrics, finals, at_start, predictions = _describe_run(run, config, recorded)

    final_scores = scores_after_training(finals)
    after = split_by_trust(final_scores, run, metrics)
    selection = find_selection(run, metrics, after.trusted)
    pick_main = _make_headline_picker(kind, selection, predictions, config.metrics)
    main = pick_main(metrics.values())

    evidence = _gather_weights_evidence(run, metrics, main, selection, after.trusted)
    weights = find_weights(run, evidence, requested_weights)
    weights = _ignore_disabled_defect(weights, config)

    audit = _audit(run, metrics, config)
    # The final scores are sorted again, because the rules about stamps and resumes need the step of the weights.
    after = _scores_of_weights_after_training(final_scores, weights, run, metrics, evidence, audit)
    result = find_result(Scorer(run, weights), metrics, after, pick_main)
    run = _add_notices(run, [*unevaluated_weights_notices(run, evidence.stamps), *_set_aside_notices(result)])

    run, predictions, match = _match_predictions(run, predictions, result, _all_metrics(metrics, finals))

    learning_rate = metrics.learning_rate
    return Facts(
        run=run,
        kind=kind,
        metrics=metrics,
        main=main,
        result=result,
        support=find_support(run, result, metrics, at_start, selection, pick_main),
        predictions=predictions,
        match=match,
        final=finals,
        selection=selection,
        schedule=find_schedule(run, learning_rate.series) if learning_rate else None,
        audit=audit,
        batch_size=effective_batch_size(run),
        expected=expected or config.expect,
    )


def interpret(run: Run, settings: Metrics) -> tuple[Run, MetricSet, TrainingKind]:
    """Work out what the series mean and the kind of training.

    Return both together with the run, in which each hidden NaN is restored.
    """
    metrics = describe(run.series.values(), settings)
    marked_run = mark_validation_scores(run, metrics)
    if marked_run is not run:
        run = marked_run
        metrics = describe(run.series.values(), settings)

    kind = detect_training_kind(metrics)
    if kind == "reinforcement":
        metrics = clear_loss_directions(metrics)
    run, metrics = restore_hidden_nans(run, metrics, kind)
    if kind == "preference":
        metrics = drop_tied_accuracies(metrics)
    return run, metrics, kind


def scores_of_other_weights(facts: Facts, config: Config) -> list[Score]:
    """Return the scores of the last weights if the result is of the best ones, and the other way round."""
    if facts.selection is None:
        return []
    weights = facts.result.weights
    other_result = analyse(facts.run, config, "last" if weights.is_best else "best").result
    if other_result.weights.step == weights.step:
        return []
    return other_result.own_scores


def scores_of_other_trainings(facts: Facts, config: Config) -> list[Score]:
    """Return the scores in the results files that were left out."""
    finals = describe_finals(facts.run.foreign_results, facts.metrics, config.metrics)
    return [Score(score.metric, score.value, step=None) for score in scores_after_training(finals)]


def _describe_run(run: Run, config: Config, recorded: Scored | None) -> _DescribedRun:
    """Give each series and each final value its meaning and its scale. What stays unclear becomes a notice."""
    run, metrics, kind = interpret(run, config.metrics)
    metrics = promote_selecting_metric(run, metrics)
    finals = describe_finals(run.final, metrics, config.metrics)

    # The predictions are scored first, because their scores are evidence for the scales.
    predictions = recorded or score_predictions(run, _all_metrics(metrics, finals), config.predictions)
    starting_evaluations = evaluations_of_starting_weights(run.setup.provenance or Provenance())
    at_start = describe_finals([final_of(evaluation) for evaluation in starting_evaluations], metrics, config.metrics)
    metrics, scaled = _assign_all_scales(run, metrics, finals + at_start, predictions, config.metrics)
    finals, at_start = scaled[: len(finals)], scaled[len(finals) :]

    all_metrics = _all_metrics(metrics, finals)
    notices = [
        *unknown_scale_notices(all_metrics),
        *prediction_notices(predictions, run),
        *_missing_headline_notices(all_metrics, config.metrics),
    ]
    return _DescribedRun(_add_notices(run, notices), kind, metrics, finals, at_start, predictions)


def _all_metrics(curves: MetricSet, finals: DescribedFinals) -> list[Metric]:
    """Return the metrics of the curves, followed by those of the final values."""
    metrics = list(curves.values())
    for _, final_metrics in finals:
        metrics += final_metrics
    return metrics


def _assign_all_scales(
    run: Run, curves: MetricSet, finals: DescribedFinals, predictions: Scored | None, settings: Metrics
) -> tuple[MetricSet, DescribedFinals]:
    """Return the curves and the final values with their scales, which are decided for all of them together."""
    computed: dict[str, float] = {}
    if predictions and predictions.is_trusted:
        for family, (fraction, _interval) in predictions.scores.items():
            computed[family] = fraction
    evidence = KnownFractions(computed, run.setup.stated_rates)

    metrics = _all_metrics(curves, finals)
    scaled = dict(zip(metrics, assign_scales(metrics, settings, evidence), strict=True))

    scaled_curves = MetricSet({name: scaled[metric] for name, metric in curves.items()})
    scaled_finals = []
    for final, final_metrics in finals:
        scaled_finals.append((final, [scaled[metric] for metric in final_metrics]))
    return scaled_curves, scaled_finals


def _missing_headline_notices(metrics: list[Metric], settings: Metrics) -> list[str]:
    """Return a notice if the run logged none of the names in `metrics.main`, which lists alternatives."""
    if not settings.main:
        return []
    for name in settings.main:
        if any(is_named_by(metric, name) for metric in metrics):
            return []
    names = listing([shortened(name, _LONGEST_NAME_IN_A_NOTICE) for name in settings.main])
    return [for_author(f"metrics.main lists {names}, which this run did not log.")]


def _make_headline_picker(
    kind: TrainingKind, selection: Selection | None, predictions: Scored | None, settings: Metrics
) -> PickMain:
    """Return the function that picks this run's headline among any metrics, such as those of the test sets."""
    selecting_metric = selection.metric if selection else None
    is_unspaced = bool(predictions and predictions.transcripts and predictions.transcripts.is_unspaced)

    def pick_main(metrics: Iterable[Metric]) -> list[Metric]:
        candidates = list(metrics)
        if is_unspaced and any(metric.family == "cer" for metric in candidates):
            # In a language without spaces, WER counts whole sentences. It leads only if the user has chosen it.
            candidates = [metric for metric in candidates if metric.family != "wer" or metric.chosen is not None]
        return main_metrics(candidates, kind, selecting_metric, settings)

    return pick_main


def _gather_weights_evidence(
    run: Run, metrics: MetricSet, main: list[Metric], selection: Selection | None, trusted: list[FinalValue]
) -> WeightsEvidence:
    eval_losses = [metric for metric in metrics.in_role("eval-loss") if metric.is_score]
    stamps = find_stamps(run)
    return WeightsEvidence(
        selection=selection,
        stamps=stamps,
        repeated_steps=stamps.steps_in_memory(run.global_step) or steps_repeated(metrics, trusted),
        likely_selecting_metrics=[*eval_losses, *main],
    )


def _ignore_disabled_defect(weights: Weights, config: Config) -> Weights:
    """Return the weights without their defect, if the user has switched off the check that reports it."""
    if weights.defect and not config.findings[check_id_of_defect(weights.defect)]["enabled"]:
        return replace(weights, defect=None)
    return weights


def _audit(run: Run, metrics: MetricSet, config: Config) -> Audit:
    """Check the Trainer's summary. Its mean loss can be checked only if the log has every row of the loss."""
    tolerance = config.findings["misleading-summary"]["tolerance"]
    if metrics.loss and run.has_every_loss:
        return audit_summary(run, metrics.loss.series, tolerance)
    return audit_summary(run, None, tolerance)


def _scores_of_weights_after_training(
    values: list[FinalValue], weights: Weights, run: Run, curves: MetricSet, evidence: WeightsEvidence, audit: Audit
) -> AfterTraining:
    """Sort the scores from after training by whether they can be trusted as those of these weights."""

    def relate_weights(evaluation: RecordedEvaluation) -> Relation:
        return evidence.stamps.relation(evaluation, weights.step, are_saved=weights.is_recorded)

    if not _were_in_memory_after_training(weights, run, evidence):
        # Only a stamp can still show whose scores they are.
        values = [value for value in values if value.recorded and relate_weights(value.recorded) != "unknown"]
    return split_by_trust(values, run, curves, _last_resume(run, audit, weights), relate_weights)


def _were_in_memory_after_training(weights: Weights, run: Run, evidence: WeightsEvidence) -> bool:
    """Return whether an evaluation after training measured these weights, and not others."""
    if run.status in UNFINISHED:
        return False
    # The log says what was in memory. The saved files are asked only if the log leaves that open.
    run_without_files = replace(run, saved_weights=None)
    evidence_without_files = replace(evidence, stamps=find_stamps(run_without_files))
    in_memory = find_weights(run_without_files, evidence_without_files, requested=None)
    if in_memory.is_assumed:
        in_memory = find_weights(run, evidence, requested=None)
    return weights.step == in_memory.step


def _last_resume(run: Run, audit: Audit, weights: Weights) -> Resume | None:
    """Return the last resume that the log or the summary shows, or None."""
    step = max([*run.resumes, audit.resume_step or 0])
    if not step:
        return None
    return Resume(step, kept_step=weights.step or 0)


def _set_aside_notices(result: Result) -> list[str]:
    """Return a sentence for each doubt about a score that was set aside."""
    notices = []
    for score in result.set_aside:
        for doubt in score.doubts:
            message = doubt.message
            # A message may also begin with a file's name, which keeps its case.
            if message.startswith("the "):
                message = capitalised(message)
            notices.append(f"{message}.")
    return notices


def _match_predictions(
    run: Run, predictions: Scored | None, result: Result, all_metrics: list[Metric]
) -> _MatchedPredictions:
    """Find the logged score that the predictions reproduce. Drop them if that score may be of earlier weights."""
    if predictions is None:
        return _MatchedPredictions(run, predictions=None, match=None)
    match = find_reproduced_score(predictions, run, result, all_metrics)
    if match and any(doubt.id in _DOUBTS_ABOUT_AGE for doubt in match.doubts):
        notice = not_used(predictions.file, f"reproduces {match.metric.name}, which may be from earlier weights")
        return _MatchedPredictions(_add_notices(run, [notice]), predictions=None, match=None)
    return _MatchedPredictions(run, predictions, match)


def _add_notices(run: Run, notices: list[str]) -> Run:
    """Return the run with these notices after its own. A notice that comes twice is kept once."""
    distinct = dict.fromkeys([*run.notices, *notices])
    return replace(run, notices=tuple(distinct))


def _has_name(metric: Metric, name: str) -> bool:
    return name in (metric.name, metric.usual_name)


def _can_be_an_axis(counter: Series) -> bool:
    """Return whether a counter that has values never falls, and ends above 0 at a plausible size."""
    if not 0 < counter.values[-1] < MAX_COUNT:
        return False
    return bool((np.diff(counter.values, prepend=0) >= 0).all())


def _start_at_zero(name: str, counter: Series) -> Series:
    """Return a counter under a new name, with the value 0 at step 0 in front."""
    return Series(name, np.append(0, counter.steps), np.append(0, counter.values))
