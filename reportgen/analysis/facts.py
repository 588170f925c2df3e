"""Everything that is computed from a run, once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from reportgen.analysis.metrics import Metric, describe, describe_final, main_metrics
from reportgen.analysis.schedule import Schedule, recover_schedule
from reportgen.analysis.selection import Selection, find_selection
from reportgen.analysis.summary import Audit, BatchSize, audit_summary, effective_batch_size
from reportgen.config.schema import Config
from reportgen.run import ALL_RESULTS, Final, Run

MOST_LISTED = 500


@dataclass(frozen=True, eq=False)
class Facts:
    run: Run
    metrics: Mapping[str, Metric]
    main: list[Metric]
    """The headline metric, for each eval set."""
    final: list[tuple[Final, list[Metric]]]
    selection: Selection | None
    schedule: Schedule | None
    audit: Audit
    batch_size: BatchSize | None

    @property
    def results(self) -> list[Metric]:
        """The eval metrics by set: the headline one, other task metrics, losses, then those of unknown meaning."""
        results = [metric for metric in self.metrics.values() if metric.is_result]
        return sorted(
            results,
            key=lambda one: (one.series.prefix, one not in self.main, not one.direction, one.is_loss, len(one.variant)),
        )

    @property
    def closing_values(self) -> list[tuple[Metric, str]]:
        """What was recorded once training had ended, each with its source, the most trustworthy first."""
        closing = [entry for entry in self.final if entry[0].source not in ("no-step", "earlier-summary")]
        closing.sort(key=lambda entry: entry[0].source == ALL_RESULTS)
        return [(metric, final.source) for final, metrics in closing for metric in metrics]

    @property
    def after_training(self) -> list[Metric]:
        """Each result of the first evaluation after training, which measured whatever weights were left in memory."""
        first: dict[str, Metric] = {}
        for metric, _ in self.closing_values:
            if metric.is_result and metric.direction:
                first.setdefault(metric.name, metric)
        return list(first.values())

    @property
    def eval_losses(self) -> list[Metric]:
        """Those that measure progress, which in reinforcement learning none does."""
        losses = [self.metrics[series.name] for series in self.run.eval_losses]
        return [metric for metric in losses if metric.direction == "min"]


def _listed(finals: Sequence[Final]) -> list[Final]:
    """A log whose rows all lack a step may have a million of them, which no page could show."""
    return list(finals) if len(finals) <= 2 * MOST_LISTED else [*finals[:MOST_LISTED], *finals[-MOST_LISTED:]]


def analyse(run: Run, config: Config) -> Facts:
    metrics = describe(list(run.series.values()), config.metrics, reinforcement=run.reward is not None)
    selection = find_selection(run, metrics)
    return Facts(
        run=run,
        metrics={metric.name: metric for metric in metrics},
        main=main_metrics(metrics, config.metrics, selection.metric if selection else None),
        final=[(final, describe_final(final, metrics, config.metrics)) for final in _listed(run.final)],
        selection=selection,
        schedule=recover_schedule(run.learning_rate, run.max_steps) if run.learning_rate else None,
        audit=audit_summary(run, config.findings.misleading_summary.tolerance),
        batch_size=effective_batch_size(run),
    )
