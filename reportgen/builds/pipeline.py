"""Takes one run from its logs to the files of its report.

`examine` reads, analyses and checks a run. Its result can then be turned into report.json, the pages or a digest.
Rendering writes nothing, so any worker can do it.
"""

from dataclasses import asdict, dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from reportgen.analysis.comparison.digest import Digest, FindingTag, make_digest
from reportgen.analysis.facts import Facts, analyse
from reportgen.builds.status import arguments_to_cache, hash_of, hash_run_settings, hash_shared_settings
from reportgen.charts.pictures import Helper
from reportgen.config.schema import Config
from reportgen.findings.diagnosis import Diagnosis, diagnose
from reportgen.publish.folder import write_folder
from reportgen.publish.manifest import EarlierStage, RunManifest
from reportgen.render.formats import Files, figure_notices, report_files
from reportgen.report.run.data import report_data, result_data
from reportgen.report.run.report import Report, make_report
from reportgen.report.run.stages import describe_stage
from reportgen.sources.assemble.reader import read_run
from reportgen.sources.source import Source
from reportgen.sources.stage import Stage

# A run that blew up logs values whose sums and squares overflow. That is data, and no cause for a library's warning.
overflow_allowed = partial(np.errstate, all="ignore")


@dataclass(frozen=True)
class Examined:
    """A run that has been read, analysed and checked. Each view of it is worked out when it is first asked for."""

    source: Source
    config: Config
    facts: Facts
    diagnosis: Diagnosis

    @cached_property
    def data(self) -> dict[str, Any]:
        """Return the contents of report.json, which need no table or figure."""
        with overflow_allowed():
            return report_data(self.facts, self.diagnosis, self.source.stages)

    @cached_property
    def report(self) -> Report:
        """Return what the report says, in no particular format."""
        with overflow_allowed():
            return make_report(self.facts, self.diagnosis, self.config, self.source)

    @cached_property
    def manifest(self) -> RunManifest:
        """Return the record of what the report is built from, which `builds/status.py` later compares with.

        The hashes of the report's own files are added when those are written.
        """
        stages = [EarlierStage.model_validate(record) for record in self.source.cached.stages]
        summary = {
            "headline": self.report.headline.verdict,
            "findings": self.diagnosis.tally,
            "stages": stages,
            "own_stage": self.stage() if stages else None,
        }
        return self.inputs_manifest.model_copy(update=summary)

    @cached_property
    def inputs_manifest(self) -> RunManifest:
        """Return the part of the manifest that says what was read. It needs no table or figure."""
        run = self.facts.run
        predictions = self.facts.predictions
        settings = hash_run_settings(self.source, hash_shared_settings(self.config))
        inputs = settings | dict(run.inputs.used)
        return RunManifest(
            fingerprint=hash_of(inputs),
            inputs=inputs,
            passed_over=dict(run.inputs.passed_over),
            unused=sorted(run.inputs.unused),
            too_old=list(run.inputs.too_old),
            training=run.inputs.training,
            arguments=arguments_to_cache(run),
            weights=asdict(run.saved_weights) if run.saved_weights else {},
            predictions=predictions.packed() if predictions else "",
        )

    def stage(self, checkpoint: int | None = None) -> Stage:
        """Describe the run as a stage, up to its result or up to a checkpoint."""
        with overflow_allowed():
            return describe_stage(self.facts, self.diagnosis, checkpoint)

    @cached_property
    def digest(self) -> Digest:
        """Return what a comparison needs of the run."""
        tags = [FindingTag(finding.id, finding.severity) for finding in self.diagnosis.findings]
        assessment = self.diagnosis.assessment
        answers: dict[str, str] = {"overall": assessment.overall}
        for question, answer in assessment.answers.items():
            answers[question] = answer.answer
        with overflow_allowed():
            return make_digest(self.facts, result_data(self.facts), tags, answers)

    def render(self, helper: Helper | None = None) -> Files:
        """Draw the figures and return the report's files."""
        with overflow_allowed():
            return report_files(self.report, self.config, helper)

    def write(self, folder: Path, *, force: bool) -> None:
        """Write the report into a folder that is part of no comparison, as that of a card is."""
        write_folder(folder, self.render(), self.manifest, force=force)


class Rendered(NamedTuple):
    """What a worker sends back. It is much smaller than the run."""

    files: Files
    manifest: RunManifest
    notices: tuple[str, ...]


def examine(source: Source, config: Config) -> Examined:
    """Read, analyse and check one run."""
    options = source.options
    run_config = config.model_copy(update={"predictions": options.predictions})
    with overflow_allowed():
        run = read_run(source)
        facts = analyse(run, run_config, options.weights, options.expect)
        diagnosis = diagnose(facts, config.findings)
    return Examined(source, config, facts, diagnosis)


def render_run(source: Source, config: Config, helper: Helper | None = None) -> Rendered:
    """Read one run of a build, and return its report's files and a manifest that has what a comparison needs."""
    examined = examine(source, config)
    files = examined.render(helper)
    manifest = examined.manifest.model_copy(update={"digest": examined.digest.packed()})
    notices = examined.facts.run.notices + figure_notices(examined.report, config, for_run=True)
    return Rendered(files, manifest, notices)
