"""Makes the table that says how each check ended."""

from reportgen.findings.check import Ending
from reportgen.findings.diagnosis import Diagnosis
from reportgen.report.table import Cell, Table

_ENDINGS: dict[Ending, str] = {
    "found": "Found",
    "passed": "Passed",
    "inconclusive": "The log is too noisy to tell",
    "too-short": "The log is too short",
    "not-logged": "Not logged",
    "not-applicable": "Does not apply",
    "switched-off": "Switched off",
}


def checklist(diagnosis: Diagnosis) -> Table:
    """Return a row for each check, with those that found something first."""
    order = list(_ENDINGS)
    endings = sorted(diagnosis.endings.items(), key=lambda entry: order.index(entry[1]))
    rows = [[Cell(check.title, key=check.id), Cell(_ENDINGS[ending])] for check, ending in endings]
    return Table("What was checked", [Cell("Looking for"), Cell("Outcome")], rows, folded=True)
