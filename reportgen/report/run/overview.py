"""Puts together the part of a report that needs no table or figure, which is all that `diagnose` shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reportgen.analysis.facts import Facts
from reportgen.findings.diagnosis import Diagnosis
from reportgen.findings.finding import Finding
from reportgen.report.run.data import report_data
from reportgen.report.run.verdict import verdict


@dataclass(frozen=True)
class Overview:
    name: str
    data: dict[str, Any]
    """The contents of report.json."""
    verdict: str
    findings: Sequence[Finding]
    notices: Sequence[str]


def make_overview(facts: Facts, diagnosis: Diagnosis) -> Overview:
    """Return a run's verdict, findings, notices and data."""
    run = facts.run
    return Overview(run.name, report_data(facts, diagnosis), verdict(facts, diagnosis), diagnosis.findings, run.notices)
