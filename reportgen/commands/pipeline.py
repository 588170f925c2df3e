"""One run, from its files to those of its report. Nothing here writes, so it can run in any worker."""

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from reportgen.analysis.comparison import Digest, digest
from reportgen.analysis.facts import Facts, analyse
from reportgen.config.schema import Config
from reportgen.findings.diagnosis import Diagnosis, diagnose
from reportgen.publish.manifest import Manifest
from reportgen.report.data import json_text, report_data
from reportgen.report.headline import headline, tally
from reportgen.sources.reader import read_run
from reportgen.sources.source import Source

if TYPE_CHECKING:
    from reportgen.render.report import Report

# A run that blew up logs values whose sums and squares overflow. That is data, and no cause for a library's warning.
overflow_allowed = partial(np.errstate, all="ignore")


@dataclass(frozen=True)
class Rendered:
    files: dict[str, bytes]
    headline: str
    findings: dict[str, int]
    notices: tuple[str, ...]
    digest: Digest

    def manifest(self, fingerprint: str) -> Manifest:
        return Manifest(fingerprint, headline=self.headline, findings=self.findings)


def examine(source: Source, config: Config) -> tuple[Facts, Diagnosis]:
    with overflow_allowed():
        facts = analyse(read_run(source), config)
        return facts, diagnose(facts, config.findings)


def digest_run(source: Source, config: Config) -> Digest:
    with overflow_allowed():
        return digest(analyse(read_run(source), config), config.metrics)


def render_run(source: Source, config: Config) -> Rendered:
    return render_examined(source, *examine(source, config), config)[0]


def render_examined(
    source: Source, facts: Facts, diagnosis: Diagnosis, config: Config
) -> "tuple[Rendered, Report | None]":
    """The Report is there when a page was asked for."""
    files, report = {}, None
    with overflow_allowed():
        if "json" in config.formats:
            files["report.json"] = json_text(report_data(facts, diagnosis)).encode()
        if set(config.formats) - {"json"}:
            from reportgen.render.report import make_report, report_pages  # Slow to import, and JSON needs none of it.

            report = make_report(facts, diagnosis, config, source.title, source.notes)
            files |= report_pages(report, config)
        line = str(headline(facts, config.metrics))
        return Rendered(files, line, tally(diagnosis), facts.run.notices, digest(facts, config.metrics)), report
