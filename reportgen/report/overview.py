"""The part of a report that needs no table or figure, which is all that `diagnose` shows."""

from dataclasses import dataclass
from typing import Any

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Config
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.data import report_data
from reportgen.report.headline import Headline, caveats, headline, verdict


@dataclass(frozen=True)
class Overview:
    name: str
    data: dict[str, Any]
    """The contents of report.json."""
    headline: Headline
    verdict: str
    diagnosis: Diagnosis
    caveats: list[str]


def make_overview(facts: Facts, diagnosis: Diagnosis, config: Config) -> Overview:
    return Overview(
        name=facts.run.name,
        data=report_data(facts, diagnosis),
        headline=headline(facts, config.metrics),
        verdict=verdict(diagnosis),
        diagnosis=diagnosis,
        caveats=caveats(facts, diagnosis),
    )
