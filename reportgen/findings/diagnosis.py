"""Runs all checks in order, so that each event is reported once.

A check names the earlier checks that it is `explained_by`. If one of those has found a fault, the check is skipped.
After NaN, for example, a loss that stops falling is not reported as a second fault.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from reportgen.analysis.facts import Facts
from reportgen.analysis.metrics.metric import Metric, MetricSet
from reportgen.config.schema import Thresholds
from reportgen.findings.assessment import Assessment, affects_weights, assess
from reportgen.findings.check import ANY_FAULT, SEVERITIES, Check, Ending, Finding, Need, Outcome
from reportgen.findings.checks import all_checks
from reportgen.findings.remedies import Remedy, describe_remedies
from reportgen.wording import sentences

_TOO_LITTLE_DATA: tuple[Ending, ...] = ("not-logged", "too-short", "inconclusive")


@dataclass(frozen=True)
class Diagnosis:
    findings: tuple[Finding, ...]
    """The findings, with the most serious first."""
    endings: Mapping[Check, Ending]
    assessment: Assessment

    @property
    def unchecked(self) -> list[Check]:
        """Return the checks that had too little data, apart from those that most runs have no use for."""
        checks = []
        for check, ending in self.endings.items():
            if ending in _TOO_LITTLE_DATA and not check.incidental:
                checks.append(check)
        return checks

    @property
    def tally(self) -> dict[str, int]:
        """Return the number of findings of each severity."""
        counts: dict[str, int] = dict.fromkeys(SEVERITIES, 0)
        for finding in self.findings:
            counts[finding.severity] += 1
        return counts


def diagnose(facts: Facts, settings: Mapping[str, Thresholds]) -> Diagnosis:
    """Run the checks in the order of `settings`, which is that of config.yaml, and assess the run."""
    _require_a_line_for_each_check(list(settings))
    endings: dict[Check, Ending] = {}
    reported: list[Finding] = []
    muted: list[Finding] = []
    for check_id, thresholds in settings.items():
        check = all_checks()[check_id]
        outcome = _run_check(check, facts, thresholds, reported, muted)
        if not thresholds["enabled"]:
            endings[check] = "switched-off"
            if isinstance(outcome, Finding):
                muted.append(outcome)
        elif isinstance(outcome, Finding):
            endings[check] = "found"
            reported.append(outcome)
        else:
            endings[check] = outcome

    reported.sort(key=_most_serious_first)
    assessment = assess(facts, reported, endings, settings["no-progress"]["gain"])
    return Diagnosis(_give_advice_once(reported, facts, assessment), endings, assessment)


def _require_a_line_for_each_check(listed_ids: list[str]) -> None:
    """Stop a developer who has added a check and forgotten a step, instead of skipping the check in silence."""
    for check_id in listed_ids:
        if check_id not in all_checks():
            raise RuntimeError(f"config.yaml lists the check {check_id!r}, but findings/checks/ has no such record.")
    for check in all_checks().values():
        if check.id not in listed_ids:
            raise RuntimeError(f"The check {check.id!r} would never run. Add a line under `findings` in config.yaml.")
        listed_earlier = listed_ids[: listed_ids.index(check.id)]
        for other_id in set(check.explained_by).difference(ANY_FAULT):
            if other_id not in listed_earlier:
                raise RuntimeError(f"The check {check.id!r} depends on {other_id!r}. List that first in config.yaml.")


def _run_check(
    check: Check,
    facts: Facts,
    thresholds: Thresholds,
    reported: list[Finding],
    muted: list[Finding],
) -> Outcome:
    """Run one check. `muted` has what the checks that are switched off would have reported."""
    if facts.kind not in check.kinds:
        return "not-applicable"
    if any(_explains(finding, check) for finding in reported):
        return "not-applicable"
    outcome = _call_if_needs_are_met(check, facts, thresholds)
    if not isinstance(outcome, Finding):
        return outcome
    # An event that the user chose not to hear of must not come back under another name. Another series' fault may.
    for finding in muted:
        if _explains(finding, check) and finding.series == outcome.series:
            return "not-applicable"
    return replace(outcome, id=check.id)


def _explains(finding: Finding, check: Check) -> bool:
    """Return whether an earlier finding is a fault that accounts for whatever this check would find."""
    if not finding.is_fault:
        return False
    if check.explained_by == ANY_FAULT:
        return True
    return finding.id in check.explained_by and finding.explains_others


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


def _most_serious_first(finding: Finding) -> tuple[int, bool]:
    """Return a sort key. Within a severity, the findings that leave the weights unharmed come last."""
    return SEVERITIES.index(finding.severity), finding.spoils == "nothing"


def _give_advice_once(findings: list[Finding], facts: Facts, assessment: Assessment) -> tuple[Finding, ...]:
    """Leave each remedy, and the choice of another checkpoint, to the most serious finding that advises it."""
    given: set[Remedy] = set()
    has_way_back = False
    advised = []
    for finding in findings:
        new_remedies = [remedy for remedy in finding.remedies if remedy not in given]
        given.update(new_remedies)
        advice = sentences(finding.advice, describe_remedies(new_remedies, facts))

        way_back = ""
        if finding.way_back and not has_way_back and _needs_other_weights(finding, facts, assessment):
            way_back = finding.way_back
            has_way_back = True
        advised.append(replace(finding, advice=advice, way_back=way_back))
    return tuple(advised)


def _needs_other_weights(finding: Finding, facts: Facts, assessment: Assessment) -> bool:
    """Return whether the kept weights may be the wrong ones because of this finding."""
    if assessment.answers["kept"].answer == "yes":
        return False
    return facts.result.weights.is_assumed or affects_weights(finding, facts)
