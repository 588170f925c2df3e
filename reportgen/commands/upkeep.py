"""Keeps the callback's report current while the script goes on to evaluate, predict, save and push."""

from dataclasses import dataclass
from pathlib import Path

from reportgen.commands.fingerprint import changed_inputs, run_settings, shared_settings
from reportgen.commands.memory import with_memory
from reportgen.commands.pipeline import render_run
from reportgen.config.schema import Config
from reportgen.publish.folder import read_manifest
from reportgen.publish.hub import FOLDER
from reportgen.publish.manifest import RunManifest
from reportgen.sources.find.discovery import requested_run


@dataclass(frozen=True)
class Upkeep:
    folder: Path
    name: str
    config: Config

    def renew(self) -> None:
        """Write the report as `build` would, unless it is current or has been deleted."""
        manifest = read_manifest(self.folder / FOLDER, RunManifest)
        if manifest.fingerprint is None:
            return
        source, _ = with_memory(requested_run(str(self.folder), self.name, self.config), self.config, manifest)
        if changed_inputs(source, run_settings(source, shared_settings(self.config)), manifest):
            render_run(source, self.config).write(self.folder / FOLDER, force=False)
