"""Finds what has changed between the old and the new version of a run: its scores, settings and findings."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from reportgen.analysis.diff.stored import Side, StoredFinding, StoredReport
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.paired import Paired, compare_paired, why_not_paired
from reportgen.analysis.result.score import Doubt, Score, why_not_comparable
from reportgen.run import Setting
from reportgen.sources.assemble.eval_size import overlap
from reportgen.sources.setup.settings import IDENTIFYING_FACTS, comparable_model_facts

UNREADABLE = "unreadable-log"
"""The id of the doubt about a report whose run could not be read."""

_SAME_VALUE = 1e-7  # As a share. Event files keep about seven digits.
_DECIMALS_AFTER_CONVERTING = 12  # Without rounding, 0.07 * 100 gives 7.000000000000001.

_RunChangeKind = Literal["same", "changed", "added", "removed"]
_ChangedSettings = dict[str, tuple[Setting | None, Setting | None]]


@dataclass(frozen=True)
class ScoreChange:
    """A score in the old and in the new report. One of the two may be missing."""

    before: Score | None
    after: Score | None
    obstacle: Doubt | None = None
    """Why the two values cannot be compared."""
    intervals_overlap: bool | None = None
    """Whether the two 95% intervals overlap. It is None unless both sides have an interval."""

    @property
    def latest(self) -> Score:
        """Return the new score, or the old score if there is no new one."""
        score = self.after or self.before
        if score is None:
            raise ValueError("A ScoreChange needs a score on at least one side.")
        return score

    @property
    def metric(self) -> Metric:
        return self.latest.metric

    @property
    def unit_factor(self) -> float:
        """Return the factor from the old report's unit to the new one's, such as 100 from a fraction to percent."""
        if self.before is None or self.after is None or self.obstacle:
            return 1
        return self.after.metric.whole / self.before.metric.whole

    @property
    def old(self) -> float | None:
        """Return the old value in the unit of the new one, or None if it is missing or not finite."""
        if self.before is None or not math.isfinite(self.before.value):
            return None
        if self.unit_factor == 1:
            return self.before.value
        return round(self.before.value * self.unit_factor, _DECIMALS_AFTER_CONVERTING)

    @property
    def new(self) -> float | None:
        """Return the new value, or None if it is missing or not finite."""
        if self.after is None or not math.isfinite(self.after.value):
            return None
        return self.after.value

    @property
    def is_same(self) -> bool:
        if self.old is None or self.new is None:
            return self.old == self.new
        return math.isclose(self.old, self.new, rel_tol=_SAME_VALUE)

    @property
    def regression(self) -> float | None:
        """Return by how much the score got worse, which is below 0 if it got better. None means that we cannot tell."""
        if self.old is None or self.new is None:
            return None
        if self.obstacle or self.metric.direction is None:
            return None
        if self.is_same:
            return 0
        return self.metric.sign * (self.new - self.old)

    @property
    def better(self) -> bool | None:
        """Return whether the new score is better, or None if it is neither better nor worse."""
        if not self.regression:
            return None
        return self.regression < 0


@dataclass(frozen=True)
class RunChange:
    """Everything that differs between two versions of a run."""

    name: str
    old: Side | None
    """The old version, or None if the run was added."""
    new: Side | None
    """The new version, or None if the run was removed."""
    main: str | None
    """The key of the headline among `scores`."""
    scores: dict[str, ScoreChange]
    """All scores of either side, by their usual names, with the headline first."""
    settings: _ChangedSettings
    """The old and the new value of each setting that has changed."""
    new_findings: list[StoredFinding]
    gone_findings: list[StoredFinding]
    paired: Paired | None
    unpaired: str
    """Why the predictions of the two sides cannot be paired, or an empty text."""
    doubt: Doubt | None
    """Why the two sides may not be the old and the new version of the run."""

    @property
    def change(self) -> _RunChangeKind:
        """Return what became of the run between the two versions."""
        if self.new is None:
            return "removed"
        if self.old is None:
            return "added"
        if self.is_unread or self.settings or self.new_findings or self.gone_findings:
            return "changed"
        if any(score.obstacle or not score.is_same for score in self.scores.values()):
            return "changed"
        if self.paired and (self.paired.fixed or self.paired.broken):
            return "changed"
        if _weights_may_differ(self.old.report, self.new.report):
            return "changed"
        return "same"

    @property
    def is_unread(self) -> bool:
        """Return whether the run's log could not be read, so that its report is still the old one."""
        return self.doubt is not None and self.doubt.id == UNREADABLE

    @property
    def paired_score(self) -> ScoreChange | None:
        """Return the logged score that the new predictions reproduce, which tells their split."""
        if self.new is None or self.new.report.predictions is None:
            return None
        for score in self.scores.values():
            if score.metric.name == self.new.report.predictions.matches:
                return score
        return None

    @property
    def headline(self) -> ScoreChange | None:
        """Return the change of the headline metric, if there is one."""
        return self.scores.get(self.main or "")

    @property
    def is_comparable(self) -> bool:
        """Return whether the headline metric has a value on both sides, and the two can be compared."""
        headline = self.headline
        if headline is None or headline.obstacle:
            return False
        return headline.old is not None and headline.new is not None


def compare_run(name: str, old: Side | None, new: Side | None, doubt: Doubt | None) -> RunChange:
    """Return the changes of a run. A side is None if the run does not exist in that version."""
    main = _choose_headline(old, new)
    scores = _compare_scores(old, new, main)

    paired = None
    unpaired = ""
    old_predictions = old.report.predictions if old else None
    new_predictions = new.report.predictions if new else None
    if old_predictions and new_predictions:
        paired = compare_paired(old_predictions.per_example, new_predictions.per_example)
        unpaired = why_not_paired(old_predictions.per_example, new_predictions.per_example)
        if paired and old_predictions.matches == new_predictions.matches:
            # Overlapping intervals are the wrong test for a score on the same examples.
            for key, score in scores.items():
                if score.metric.name == new_predictions.matches:
                    scores[key] = replace(score, intervals_overlap=None)

    return RunChange(
        name=name,
        old=old,
        new=new,
        main=main,
        scores=scores,
        paired=paired,
        unpaired=unpaired,
        settings=_changed_settings(old.report, new.report) if old and new else {},
        new_findings=_findings_only_in(new, old),
        gone_findings=_findings_only_in(old, new) if new else [],
        doubt=doubt,
    )


def _choose_headline(old: Side | None, new: Side | None) -> str | None:
    """Return the headline metric. The old one leads, so that a run cannot escape its limit by dropping it.

    A report with no `result` does not name its headline, so the guess at it counts only if the new side has none.
    """
    if old and old.main and old.report.result:
        return old.main
    if new and new.main:
        return new.main
    if old and old.main:
        return old.main
    return None


def _compare_scores(old: Side | None, new: Side | None, main: str | None) -> dict[str, ScoreChange]:
    old_scores = old.scores if old else {}
    new_scores = new.scores if new else {}
    headline_first = sorted(old_scores | new_scores, key=lambda key: key != main)
    changes = {}
    for key in headline_first:
        if old and new and key in old_scores and key in new_scores:
            changes[key] = _compare_score(key, old, new)
        else:
            changes[key] = ScoreChange(old_scores.get(key), new_scores.get(key))
    return changes


def _compare_score(key: str, old: Side, new: Side) -> ScoreChange:
    """Return the change of a score that both sides have."""
    before = old.scores[key]
    after = new.scores[key]
    if before.value == after.value:  # Two releases may read the unit of one log differently.
        before = replace(before, metric=replace(before.metric, scale=after.metric.scale))
    change = ScoreChange(before, after, why_not_comparable(before, after))
    if key not in old.intervals or key not in new.intervals:
        return change

    low, high = old.intervals[key]
    old_interval = (low * change.unit_factor, high * change.unit_factor)
    shared = overlap(old_interval, new.intervals[key])
    return replace(change, intervals_overlap=shared is not None)


def _weights_may_differ(old: StoredReport, new: StoredReport) -> bool:
    """Return whether the weights may differ although the scores do not, as when a run went on without an evaluation."""
    if old.status != new.status or old.global_step != new.global_step:
        return True
    if old.result is None or new.result is None:
        return False
    # If it is only assumed which weights were left, `otherwise` has the scores of the other candidate.
    if not old.result.otherwise or not new.result.otherwise:
        return False
    return old.result.otherwise != new.result.otherwise


def _changed_settings(old: StoredReport, new: StoredReport) -> _ChangedSettings:
    changed = _changed_values(comparable_model_facts(old.model), comparable_model_facts(new.model))
    changed |= _changed_values(old.hyperparameters, new.hyperparameters)
    if old.provenance and new.provenance:
        changed |= _changed_values(old.provenance.flattened(), new.provenance.flattened())

    # A run does not differ by a fact about its model that only one side knows.
    for name in IDENTIFYING_FACTS:
        if name in changed and None in changed[name]:
            del changed[name]
    return changed


def _changed_values(before: Mapping[str, Setting], after: Mapping[str, Setting]) -> _ChangedSettings:
    """Compare the settings from one kind of file. A side without that file says nothing about its settings."""
    if not before or not after:
        return {}
    changed = {}
    for name in {**before, **after}:
        if before.get(name) != after.get(name):
            changed[name] = (before.get(name), after.get(name))
    return changed


def _findings_only_in(side: Side | None, other: Side | None) -> list[StoredFinding]:
    """Return the findings that the other side lacks. An error counts too if the other side has it as a lesser kind."""
    if side is None:
        return []
    if other is None:
        return list(side.report.findings)
    in_other = {finding.id: finding for finding in other.report.findings}
    findings = []
    for finding in side.report.findings:
        counterpart = in_other.get(finding.id)
        if counterpart is None or (finding.is_error and not counterpart.is_error):
            findings.append(finding)
    return findings
