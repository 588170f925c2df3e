"""Chooses the headline metric, which is the one that a reader asks about first."""

import math
from collections.abc import Iterable

from reportgen.analysis.metrics.describe import is_aggregate
from reportgen.analysis.metrics.eval_sets import SPLITS
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.metrics.names import best_match
from reportgen.config.schema import Metrics, TrainingKind


def main_metrics(
    metrics: Iterable[Metric], kind: TrainingKind, selected: Metric | None, settings: Metrics
) -> list[Metric]:
    """Return the headline metric, followed by the same metric on the other eval sets of its split."""
    scores = [metric for metric in metrics if metric.is_score and metric.finite]
    usual = settings.headline[kind]
    has_several_sets = len({metric.eval_set for metric in scores}) > 1

    def precedence(metric: Metric) -> tuple[object, ...]:
        listed = (place for place, pattern in enumerate(usual) if best_match(metric.series, [pattern]))
        selected_the_checkpoint = selected is not None and metric.name == selected.name
        return (
            math.inf if metric.chosen is None else metric.chosen,
            _split_rank(metric),
            has_several_sets and metric.topic == "token-accuracy",  # TRL logs it without saying for which set.
            metric.is_loss,  # A task metric says more than a loss,
            metric.is_loss and metric.role != "eval-loss",  # and the whole loss more than one of its terms.
            not selected_the_checkpoint,
            next(listed, len(usual)),
            not is_aggregate(metric, settings),
            len(metric.variant),
            metric.usual_name,
        )

    candidates = sorted(scores, key=precedence)
    if not candidates:
        return []
    lead = candidates[0]
    return [one for one in candidates if one.bare_name == lead.bare_name and _split_rank(one) == _split_rank(lead)]


def _split_rank(metric: Metric) -> int:
    if metric.eval_set:
        return SPLITS.index(metric.eval_set.split)
    return len(SPLITS)
