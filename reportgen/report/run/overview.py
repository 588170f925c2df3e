"""Puts together the part of a report that needs no table or figure, which is all that `diagnose` shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reportgen.analysis.facts import Facts
from reportgen.findings.assessment import Answer, Overall
from reportgen.findings.check import Finding
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.run.data import report_data
from reportgen.report.run.headline import answers_in_words, support_in_words, verdict


@dataclass(frozen=True)
class Overview:
    name: str
    data: dict[str, Any]
    """The contents of report.json."""
    verdict: str
    support: str
    """Sentences on how far the result can be trusted."""
    overall: Overall
    answers: Sequence[tuple[str, Answer]]
    findings: Sequence[Finding]
    notices: Sequence[str]


def make_overview(facts: Facts, diagnosis: Diagnosis) -> Overview:
    """Return a run's verdict, findings, notices and data."""
    run = facts.run
    return Overview(
        name=run.name,
        data=report_data(facts, diagnosis),
        verdict=verdict(facts, diagnosis),
        support=support_in_words(facts),
        overall=diagnosis.assessment.overall,
        answers=answers_in_words(diagnosis),
        findings=diagnosis.findings,
        notices=run.notices,
    )
