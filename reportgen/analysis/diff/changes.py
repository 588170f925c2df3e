"""Finds what has changed between the old and the new version of a run."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from reportgen.analysis.diff.stored import Measured, Side, StoredFinding
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.paired import Paired, paired
from reportgen.run import Setting
from reportgen.sources.assemble.eval_size import Size, overlap
from reportgen.sources.setup.settings import OF_THE_MODEL, model_of
from reportgen.wording import whole

Change = Literal["same", "changed", "added", "removed"]

_SAME_VALUE = 1e-7  # As a share. Event files keep about seven digits.
_CLOSE = 2


@dataclass(frozen=True)
class ScoreChange:
    """A score on both sides, in the unit of the new one."""

    metric: Metric
    old: float | None
    new: float | None
    per_old_unit: float = 1
    """What 1 in the old report's unit is in the new one's."""
    obstacle: str | None = None
    """Why the two values cannot be compared."""
    intervals_overlap: bool | None = None
    """None unless both sides have an interval."""

    @property
    def is_same(self) -> bool:
        if self.old is None or self.new is None:
            return self.old == self.new
        return math.isclose(self.old, self.new, rel_tol=_SAME_VALUE)

    @property
    def loss(self) -> float | None:
        """Return by how much the score got worse, which is below 0 if it got better. None means that we cannot tell."""
        if self.old is None or self.new is None or self.obstacle or self.metric.direction is None:
            return None
        return 0 if self.is_same else self.metric.sign * (self.new - self.old)

    @property
    def better(self) -> bool | None:
        """Return whether the new score is better, or None if it is neither better nor worse."""
        return self.loss < 0 if self.loss else None


@dataclass(frozen=True)
class RunChange:
    name: str
    old: Side | None
    new: Side | None
    main: str | None
    """The key of the headline among `scores`."""
    scores: dict[str, ScoreChange]
    settings: dict[str, tuple[Setting | None, Setting | None]]
    new_findings: list[StoredFinding]
    gone_findings: list[StoredFinding]
    paired: Paired | None
    doubt: str
    """Why the two sides may not be the old and the new version of the run, or an empty text."""

    @property
    def change(self) -> Change:
        """Return what became of the run between the two versions."""
        if self.old is None or self.new is None:
            return "added" if self.new else "removed"
        scores_differ = any(not score.is_same or score.obstacle for score in self.scores.values())
        others_differ = (
            self.settings
            or self.new_findings
            or self.gone_findings
            or (self.paired and self.paired.fixed + self.paired.broken)
        )
        return (
            "changed" if scores_differ or others_differ or self.old.report.status != self.new.report.status else "same"
        )

    @property
    def headline(self) -> ScoreChange | None:
        """Return the change of the headline metric, if there is one."""
        return self.scores.get(self.main or "")

    @property
    def is_comparable(self) -> bool:
        headline = self.headline
        return headline is not None and None not in (headline.old, headline.new) and not headline.obstacle


def run_change(name: str, old: Side | None, new: Side | None, doubt: str) -> RunChange:
    """Return the changes of a run. The old headline leads, so that a run cannot escape its limit by dropping it."""
    before, after = (side.scores if side else {} for side in (old, new))
    main = (old and old.report.result and old.main) or (new and new.main) or (old and old.main) or None
    other_model = bool(old and new and _have_other_models(old, new))
    keys = sorted({**before, **after}, key=lambda key: key != main)
    scores = {key: _score_change(before.get(key), after.get(key), other_model) for key in keys}
    saved = [side.report.predictions if side else None for side in (old, new)]
    if pair := paired(*(one.per_example if one else None for one in saved)):
        # Overlapping intervals are the wrong test for the same examples.
        tested = {one.matches for one in saved if one}
        scores |= {
            key: replace(one, intervals_overlap=None) for key, one in scores.items() if {one.metric.name} == tested
        }
    return RunChange(
        name=name,
        old=old,
        new=new,
        main=main,
        scores=scores,
        paired=pair,
        settings=_changed_settings(old, new) if old and new else {},
        new_findings=_only_in(new, old),
        gone_findings=_only_in(old, new) if new else [],
        doubt=doubt,
    )


def _score_change(old: Measured | None, new: Measured | None, other_model: bool) -> ScoreChange:
    if old is None or new is None:
        (only,) = filter(None, (old, new))
        return ScoreChange(only.metric, old.value if old else None, new.value if new else None)
    factor = new.metric.whole / old.metric.whole if old.metric.scale and new.metric.scale else 1
    before, after = old.value, new.value
    obstacle = None
    if before == after:  # Two releases may read one log differently.
        factor = 1
    elif old.metric.scale != new.metric.scale and not _can_be_converted(old, new, factor):
        factor, obstacle = 1, "the two may be in different units, which metrics.units in the config can settle"
    if old.size and new.size and not overlap(old.size, new.size):
        counted = "examples" if old.examples else "rows"
        obstacle = f"its eval set had {_in_words(old.size)} {counted} and now has {_in_words(new.size)}"
    elif new.metric.is_loss and other_model:
        obstacle = "a loss depends on the model, which has changed"
    elif old.metric.direction != new.metric.direction:
        obstacle = "the reports disagree on which direction is better"
    overlapping = None
    if old.interval and new.interval:
        overlapping = overlap((old.interval[0] * factor, old.interval[1] * factor), new.interval) is not None
    converted = before if before is None or factor == 1 else round(before * factor, 12)
    return ScoreChange(new.metric, converted, after, factor, obstacle, overlapping)


def _can_be_converted(old: Measured, new: Measured, factor: float) -> bool:
    """A collapse can look like a change of scale, so a conversion is believed only if it brings the scores close."""
    if not (old.metric.scale and new.metric.scale and old.value and new.value):
        return False
    # A failed model's BLEU or ROUGE in percent is just what a good one's is as a fraction.
    may_have_collapsed = new.metric.measure == "overlap" and new.metric.scale == "fraction"
    return not may_have_collapsed and 1 / _CLOSE <= old.value * factor / new.value <= _CLOSE


def _have_other_models(old: Side, new: Side) -> bool:
    return not _changed_settings(old, new).keys().isdisjoint(OF_THE_MODEL)


def _changed_settings(old: Side, new: Side) -> dict[str, tuple[Setting | None, Setting | None]]:
    changed: dict[str, tuple[Setting | None, Setting | None]] = {}
    for before, after in (
        (model_of(old.report.model), model_of(new.report.model)),
        (old.report.hyperparameters, new.report.hyperparameters),
        tuple(side.report.provenance.flattened() if side.report.provenance else {} for side in (old, new)),
    ):
        if before and after:  # A side without that file says nothing about its settings.
            pairs = {name: (before.get(name), after.get(name)) for name in {**before, **after}}
            changed |= {name: pair for name, pair in pairs.items() if pair[0] != pair[1]}
    return {name: pair for name, pair in changed.items() if name not in OF_THE_MODEL or None not in pair}


def _only_in(side: Side | None, other: Side | None) -> list[StoredFinding]:
    """Return the findings that the other side lacks. One that has become an error counts as new."""
    known = {finding.id: finding.severity for finding in other.report.findings} if other else {}
    return [
        finding
        for finding in (side.report.findings if side else [])
        if finding.id not in known or finding.severity == "error" != known[finding.id]
    ]


def _in_words(size: Size) -> str:
    return whole(size[0]) if size[0] == size[1] else f"about {whole(sum(size) / 2)}"
