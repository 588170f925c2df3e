"""Finds what has changed between the old and the new version of a run."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from reportgen.analysis.diff.stored import Side, StoredFinding
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.paired import Paired, paired, why_not_paired
from reportgen.analysis.result.score import Doubt, Score, why_not_comparable
from reportgen.run import Setting
from reportgen.sources.assemble.eval_size import overlap
from reportgen.sources.setup.settings import OF_THE_MODEL, model_of

RunChangeKind = Literal["same", "changed", "added", "removed"]

UNREADABLE = "unreadable-log"
"""The id of the doubt about a report whose run could not be read."""

_SAME_VALUE = 1e-7  # As a share. Event files keep about seven digits.


@dataclass(frozen=True)
class ScoreChange:
    """A score on both sides."""

    before: Score | None
    after: Score | None
    obstacle: Doubt | None = None
    """Why the two values cannot be compared."""
    intervals_overlap: bool | None = None
    """None unless both sides have an interval."""

    @property
    def latest(self) -> Score:
        """Return the new score, or the old one if there is none."""
        (score, *_) = filter(None, (self.after, self.before))
        return score

    @property
    def metric(self) -> Metric:
        return self.latest.metric

    @property
    def per_old_unit(self) -> float:
        """Return what 1 in the old report's unit is in the new one's."""
        if self.before is None or self.after is None or self.obstacle:
            return 1
        return self.after.metric.whole / self.before.metric.whole

    @property
    def old(self) -> float | None:
        """Return the old value in the unit of the new one, or None if there is no finite one."""
        if self.before is None or not math.isfinite(self.before.value):
            return None
        return self.before.value if self.per_old_unit == 1 else round(self.before.value * self.per_old_unit, 12)

    @property
    def new(self) -> float | None:
        return self.after.value if self.after and math.isfinite(self.after.value) else None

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
    unpaired: str
    """Why the predictions of the two sides cannot be paired, or an empty text."""
    doubt: Doubt | None
    """Why the two sides may not be the old and the new version of the run."""

    @property
    def change(self) -> RunChangeKind:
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
        weights_differ = self.old.report.status != self.new.report.status or _left_other_weights(self.old, self.new)
        return "changed" if scores_differ or others_differ or weights_differ or self.is_unread else "same"

    @property
    def is_unread(self) -> bool:
        """Return whether the run's log could not be read, so that its report is still the old one."""
        return self.doubt is not None and self.doubt.id == UNREADABLE

    @property
    def paired_score(self) -> ScoreChange | None:
        """Return the logged score that the new predictions reproduce, which tells their split."""
        saved = self.new.report.predictions if self.new else None
        return next((score for score in self.scores.values() if saved and score.metric.name == saved.matches), None)

    @property
    def headline(self) -> ScoreChange | None:
        """Return the change of the headline metric, if there is one."""
        return self.scores.get(self.main or "")

    @property
    def is_comparable(self) -> bool:
        headline = self.headline
        return headline is not None and None not in (headline.old, headline.new) and not headline.obstacle


def run_change(name: str, old: Side | None, new: Side | None, doubt: Doubt | None) -> RunChange:
    """Return the changes of a run. The old headline leads, so that a run cannot escape its limit by dropping it."""
    before, after = (side.scores if side else {} for side in (old, new))
    main = (old and old.report.result and old.main) or (new and new.main) or (old and old.main) or None
    keys = sorted({**before, **after}, key=lambda key: key != main)
    scores = {key: _score_change(key, old, new) for key in keys}
    saved = [side.report.predictions if side else None for side in (old, new)]
    per_example = [predictions.per_example if predictions else None for predictions in saved]
    if pair := paired(*per_example):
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
        unpaired=why_not_paired(*per_example),
        settings=_changed_settings(old, new) if old and new else {},
        new_findings=_only_in(new, old),
        gone_findings=_only_in(old, new) if new else [],
        doubt=doubt,
    )


def _score_change(key: str, old: Side | None, new: Side | None) -> ScoreChange:
    before, after = (side.scores.get(key) if side else None for side in (old, new))
    if not (old and new and before and after):
        return ScoreChange(before, after)
    if before.value == after.value:  # Two releases may read the unit of one log differently.
        before = replace(before, metric=replace(before.metric, scale=after.metric.scale))
    change = ScoreChange(before, after, why_not_comparable(before, after))
    if key not in old.intervals or key not in new.intervals:
        return change
    low, high = (end * change.per_old_unit for end in old.intervals[key])
    return replace(change, intervals_overlap=overlap((low, high), new.intervals[key]) is not None)


def _left_other_weights(old: Side, new: Side) -> bool:
    """Return whether the weights may differ although the scores do not, as when a run went on without an evaluation."""
    if old.report.global_step != new.report.global_step:
        return True
    before, after = (side.report.result.otherwise if side.report.result else None for side in (old, new))
    return bool(before and after and before != after)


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
    known = {finding.id: finding for finding in other.report.findings} if other else {}
    findings = []
    for finding in side.report.findings if side else []:
        is_new = finding.id not in known
        if is_new or (finding.is_error and not known[finding.id].is_error):
            findings.append(finding)
    return findings
