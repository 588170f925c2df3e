"""Runs all checks in order, so that each event is reported once."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.config.schema import Thresholds
from reportgen.findings.assessment import Assessment, assess, touches_the_weights
from reportgen.findings.check import ANY_FAULT, SEVERITIES, Check, Ending, Finding, Need, Outcome
from reportgen.findings.checks import all_checks


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...]
    """The findings, with the gravest first."""
    endings: Mapping[Check, Ending]
    assessment: Assessment

    @property
    def unchecked(self) -> list[Check]:
        """Return the checks that had too little data, apart from those that most runs have no use for."""
        wanting = ("not-logged", "too-short", "inconclusive")
        return [check for check, ending in self.endings.items() if ending in wanting and not check.incidental]

    @property
    def tally(self) -> dict[str, int]:
        """Return the number of findings of each severity."""
        return {severity: sum(one.severity == severity for one in self.findings) for severity in SEVERITIES}


def diagnose(facts: Facts, settings: Mapping[str, Thresholds]) -> Diagnosis:
    """Run the checks in the order of `settings`, which is that of config.yaml, and assess the run."""
    _require_a_line_for_each_check(list(settings))
    endings: dict[Check, Ending] = {}
    reported: list[Finding] = []
    muted: list[Finding] = []
    for check_id, thresholds in settings.items():
        check = all_checks()[check_id]
        outcome = _outcome(check, facts, thresholds, reported, muted)
        if not thresholds["enabled"]:
            endings[check] = "switched-off"
            if isinstance(outcome, Finding):
                muted.append(outcome)
        elif isinstance(outcome, Finding):
            endings[check] = "found"
            reported.append(outcome)
        else:
            endings[check] = outcome
    findings = tuple(sorted(reported, key=_gravity))
    assessment = assess(facts, findings, endings, settings["no-progress"]["gain"])
    may_be_any = facts.result.weights.is_assumed
    wrong = [one for one in findings if may_be_any or touches_the_weights(one, facts)]
    if assessment.answers["kept"].answer == "yes":
        wrong = []
    return Diagnosis(tuple(one if one in wrong else replace(one, way_back="") for one in findings), endings, assessment)


def _require_a_line_for_each_check(lines: list[str]) -> None:
    """Stop a developer who has added a check and forgotten a step, instead of skipping the check in silence."""
    for check_id in lines:
        if check_id not in all_checks():
            raise RuntimeError(f"config.yaml lists the check {check_id!r}, but findings/checks/ has no such record.")
    for check in all_checks().values():
        if check.id not in lines:
            raise RuntimeError(f"The check {check.id!r} would never run. Add a line under `findings` in config.yaml.")
        for earlier in set(check.explained_by).difference(ANY_FAULT):
            if earlier not in lines[: lines.index(check.id)]:
                raise RuntimeError(f"The check {check.id!r} depends on {earlier!r}. List that first in config.yaml.")


def _outcome(
    check: Check, facts: Facts, thresholds: Thresholds, reported: list[Finding], muted: list[Finding]
) -> Outcome:
    """Run one check. `muted` has what the checks that are switched off would have reported."""
    if facts.kind not in check.kinds or _faults(reported, check.explained_by):
        return "not-applicable"
    outcome = _call_if_needs_are_met(check, facts, thresholds)
    if not isinstance(outcome, Finding):
        return outcome
    # An event that the user chose not to hear of must not come back under another name. Another series' fault may.
    if any(fault.series == outcome.series for fault in _faults(muted, check.explained_by)):
        return "not-applicable"
    return replace(outcome, id=check.id)


def _call_if_needs_are_met(check: Check, facts: Facts, thresholds: Thresholds) -> Outcome:
    """Call the check's function with the series that it needs. A missing series counts before a short one."""
    if check.run is None:
        raise RuntimeError(f"The check {check.id!r} has no function. Put its record above one, as a decorator.")
    metrics: list[Metric] = []
    for need in check.needs:
        metric = _find_metric(need, facts.metrics)
        if metric is None:
            return "not-logged"
        metrics.append(metric)
    for need, metric in zip(check.needs, metrics, strict=True):
        if len(metric.finite) < need.min_rows:
            return "too-short"
    return check.run(facts, thresholds, *metrics)


def _find_metric(need: Need, metrics: MetricSet) -> Metric | None:
    for metric in metrics.values():
        if not metric.eval_set and need.series in (metric.role, metric.topic):
            return metric
    return None


def _faults(findings: list[Finding], ids: tuple[str, ...]) -> list[Finding]:
    return [one for one in findings if one.is_fault and (ids == ANY_FAULT or (one.id in ids and one.explains_others))]


def _gravity(finding: Finding) -> tuple[int, bool]:
    return SEVERITIES.index(finding.severity), finding.spoils == "nothing"
