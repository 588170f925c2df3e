"""Writes the callback's reports, and renews them while the script goes on."""

import gc
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from reportgen.builds.options import load_settings
from reportgen.builds.pipeline import examine
from reportgen.builds.stages import StageFinder, status_with_stages
from reportgen.callback.exit_hook import ExitHook
from reportgen.callback.pushes import pushes_in_background, wait_for_pushes
from reportgen.callback.record_file import release_waiting_record
from reportgen.callback.trainer_hooks import log_errors
from reportgen.config.loading import ConfigSource
from reportgen.config.schema import Config
from reportgen.publish.folder import clear_folder
from reportgen.publish.hub import REPORT_FOLDER
from reportgen.publish.manifest import RunManifest
from reportgen.run import Setup
from reportgen.sources.file_names import MANIFEST, STATE
from reportgen.sources.find.discovery import apply_config_defaults, requested_run
from reportgen.sources.find.folders import checkpoint_steps
from reportgen.sources.source import RunFiles, RunOptions, Source
from reportgen.sources.trainer_objects import encode_state

_UNPUSHED_FOLDER = f"_{REPORT_FOLDER}"
"""Holds the report while pushes run in the background. They leave out whatever begins with an underscore."""

_renewal_hooks: dict[Path, ExitHook] = {}
"""For each run's folder, the hook that renews its report until another training begins there."""


def load_callback_settings(source: ConfigSource, by: tuple[str, ...]) -> Config:
    """Return the config, with the callback's `by` among its `predictions.by`."""
    config = load_settings(source)
    if not by or not config.predictions.by:  # The report then groups by the columns that `by` has had saved.
        return config
    columns = list(dict.fromkeys([*config.predictions.by, *by]))
    return load_settings(source, {"predictions": {"by": columns}})


@dataclass(frozen=True)
class RunReport:
    """The report in one run's folder."""

    folder: Path
    name: str | None
    """The name that the user gave the run."""
    config: Config

    def write_at_checkpoint(self, args: Any, state: Any, setup: Setup) -> None:
        """Write the report of a training that goes on."""
        report_folder = _UNPUSHED_FOLDER if pushes_in_background(args) else REPORT_FOLDER
        state_file = self.folder / f"checkpoint-{state.global_step}" / STATE
        self._write(self._source_of_state(state_file, setup), report_folder)

    def write_after_crash(self, state: Any, setup: Setup, error: str) -> None:
        """Write the report after an error, whose traceback is `error`.

        The state goes into a temporary folder, because in the run's folder it would look as if weights had been saved
        with it.
        """
        with TemporaryDirectory() as scratch:
            state_file = Path(scratch, STATE)
            state_file.write_bytes(encode_state(state))
            source = self._source_of_state(state_file, setup).with_options(error=error)
            files = replace(source.files, saved_steps=checkpoint_steps(self.folder)[0])
            self._write(replace(source, files=files), REPORT_FOLDER)

    def write_final(self) -> None:
        """Write the report as `build` would."""
        source = requested_run(str(self.folder), self.name, self.config)
        self._write(status_with_stages(source, self.config, self.folder / REPORT_FOLDER).source, REPORT_FOLDER)
        if (self.folder / _UNPUSHED_FOLDER).is_dir():
            clear_folder(self.folder / _UNPUSHED_FOLDER)

    def renew(self, *, may_push: bool) -> None:
        """Write the report as `build` would, unless it is current or has been deleted."""
        with log_errors("could not renew the report"):
            if may_push:
                wait_for_pushes()
            release_waiting_record(self.folder)
            report_folder = self.folder / REPORT_FOLDER
            if not (report_folder / MANIFEST).exists():
                return
            source = requested_run(str(self.folder), self.name, self.config)
            report_status = status_with_stages(source, self.config, report_folder)
            if report_status.changed_inputs:
                self._write(report_status.source, REPORT_FOLDER)

    def start_renewing(self, *, may_push: bool) -> None:
        """Renew the report when the script or a cell ends."""
        hook = _renewal_hooks.setdefault(self.folder, ExitHook(after_every_cell=True))
        hook.register(lambda _traceback: self.renew(may_push=may_push))

    def _source_of_state(self, state_file: Path, setup: Setup) -> Source:
        name = self.name or self.folder.name
        options = RunOptions(setup=setup, predictions=self.config.predictions)
        source = Source(name, RunFiles(name, self.folder, (state_file,)), options)
        source = apply_config_defaults(source, self.config, alone=True)
        return StageFinder(self.config, [source]).add_to_source(source, RunManifest())

    def _write(self, source: Source, report_folder: str) -> None:
        examine(source, self.config).write(self.folder / report_folder, force=False)
        # An error that was caught on the way can leave a cycle. Through its frames, that would keep the model alive.
        gc.collect()


def stop_renewing(folder: Path) -> None:
    """Leave a folder's report alone, because another training begins there."""
    hook = _renewal_hooks.pop(folder, None)
    if hook:
        hook.cancel()
