"""Defines a callback that makes the Trainer write the report, and keeps that current while the script goes on."""

import dataclasses
import json
import logging
import sys
import traceback
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import transformers

from reportgen.builds.options import load_settings
from reportgen.builds.pipeline import examine
from reportgen.builds.status import status
from reportgen.callback.exit_hook import ExitHook
from reportgen.callback.provenance import examples_in, provenance_of
from reportgen.config.loading import ConfigSource
from reportgen.config.schema import Config
from reportgen.publish.atomic import write_atomically
from reportgen.publish.folder import clear_folder
from reportgen.publish.hub import FOLDER
from reportgen.run import Setup
from reportgen.sources.assemble.header import checkpoint_folder
from reportgen.sources.file_names import MANIFEST, RECORD, STATE
from reportgen.sources.find.discovery import apply_config_defaults, requested_run
from reportgen.sources.find.folders import checkpoint_steps
from reportgen.sources.setup.pickled import attributes
from reportgen.sources.setup.record import encoded_record
from reportgen.sources.setup.settings import make_setup
from reportgen.sources.source import RunFiles, RunOptions, Source
from reportgen.sources.values import as_finite

_log = logging.getLogger("reportgen")

_UNPUSHED_FOLDER = f"_{FOLDER}"  # The Trainer's pushes leave out whatever begins with an underscore.
_upkeeps: dict[Path, ExitHook] = {}
"""For each folder, what renews its report until another training begins there."""


@dataclass(frozen=True)
class Upkeep:
    folder: Path
    name: str
    config: Config

    def renew(self) -> None:
        """Write the report as `build` would, unless it is current or has been deleted."""
        if not (self.folder / FOLDER / MANIFEST).exists():
            return
        before = status(requested_run(str(self.folder), self.name, self.config), self.config, self.folder / FOLDER)
        if before.changed_inputs:
            examine(before.source, self.config).write(before.folder, force=False)


class ReportCallback(transformers.TrainerCallback):  # type: ignore[misc]
    """Writes `<output_dir>/report/` when training ends, and renews it before a push and when the script ends.

    With `every_save` it writes at each checkpoint too. It also saves the final trainer_state.json and
    training_record.json, and logs the fp16 loss scale. A failure is logged as a warning, and never stops training.
    """

    def __init__(self, *, config: ConfigSource = None, name: str | None = None, every_save: bool = False) -> None:
        self._config = config
        self._name = name
        self._every_save = every_save
        self._exit_hook = ExitHook()
        self._trial_folder: Path | None = None
        self._setup = Setup()

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **given: Any) -> None:
        """Record the setup, check the config, and arrange for a report in case training raises an error."""
        self._trial_folder = None
        if state.is_world_process_zero:
            with _log_errors("will not be able to write its report"):  # Better to hear it now than after days.
                if earlier := _upkeeps.pop(Path(args.output_dir).resolve(), None):
                    earlier.cancel()
                self._exit_hook.register(partial(self._write_after_death, args, state))
                provenance = provenance_of(model, given.get("train_dataloader"), given.get("eval_dataloader"))
                self._setup = dataclasses.replace(_setup(args, model), provenance=provenance)
                if not state.is_hyper_param_search:  # A trial's folder is not known yet.
                    self._write_record(self._run_folder(args, state), state)
                load_settings(self._config)

    def on_evaluate(self, args: Any, state: Any, control: Any, eval_dataloader: Any = None, **_: Any) -> None:
        """Record the size of the first eval set."""
        if (known := self._setup.provenance) and known.eval_examples is None:
            provenance = dataclasses.replace(known, eval_examples=examples_in(eval_dataloader))
            self._setup = dataclasses.replace(self._setup, provenance=provenance)

    def on_log(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
        """Add the fp16 loss scale to the training row that was just logged."""
        # The row is stored before this event, so a key added to `logs` would never reach the state.
        with _log_errors("could not record the fp16 loss scale"):
            if (
                state.log_history
                and "loss" in state.log_history[-1]
                and (scale := _loss_scale(args, optimizer)) is not None
            ):
                state.log_history[-1].setdefault("fp16_scale", scale)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Write the report for a new checkpoint, if `every_save` is set."""
        if not state.is_world_process_zero:
            return
        with _log_errors("could not write the report"):
            if state.is_hyper_param_search:
                self._trial_folder = self._trial_folder or _folder_of_newest_save(args, state)
            if self._every_save:
                folder = self._run_folder(args, state)
                target = _UNPUSHED_FOLDER if _pushes_in_background(args) else FOLDER
                saved = folder / f"checkpoint-{state.global_step}" / STATE
                self._write(self._source(folder, saved), folder / target)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Save the final state and write the report."""
        if not state.is_world_process_zero:
            return
        self._exit_hook.cancel()
        with _log_errors("could not write the report"):
            if _pushes_in_background(args):
                _wait_for_pushes()
            folder = self._run_folder(args, state)
            write_atomically(folder / STATE, _encoded(state))
            self._write_record(folder, state)
            source = self._source(folder, folder / STATE)
            self._write(source, folder / FOLDER)
            if (folder / _UNPUSHED_FOLDER).is_dir():
                clear_folder(folder / _UNPUSHED_FOLDER)
            if not state.is_hyper_param_search:
                _keep_up(Upkeep(folder, source.name, load_settings(self._config)), args)

    def _write_record(self, folder: Path, state: Any) -> None:
        first_loss = next((as_finite(row["loss"]) for row in state.log_history if "loss" in row), None)
        write_atomically(folder / RECORD, encoded_record(self._setup, first_loss))

    def _run_folder(self, args: Any, state: Any) -> Path:
        """Return the run's folder. In a search, each trial has one that the Trainer does not tell a callback."""
        output = Path(args.output_dir).resolve()
        if not state.is_hyper_param_search:
            return output
        if self._trial_folder is None:
            self._trial_folder = output / state.trial_name if state.trial_name else _new_trial_folder(output)
        return self._trial_folder

    def _write_after_death(self, args: Any, state: Any, error: str) -> None:
        """Write the report after an error.

        The state goes into a temporary folder, because in the run's folder it would look as if weights had been saved
        with it.
        """
        with _log_errors("could not write the report"), TemporaryDirectory() as scratch:
            if _pushes_in_background(args):
                _wait_for_pushes()
            folder, unsaved = self._run_folder(args, state), Path(scratch, STATE)
            unsaved.write_bytes(_encoded(state))
            source = self._source(folder, unsaved).with_options(error=error)
            files = dataclasses.replace(source.files, saved_steps=checkpoint_steps(folder)[0])
            source = dataclasses.replace(source, files=files)
            self._write(source, folder / FOLDER)

    def _source(self, folder: Path, state_file: Path) -> Source:
        name = self._name or folder.name
        if self._name and self._trial_folder:
            name = f"{self._name}-{folder.name}"
        return Source(name, RunFiles(name, folder, (state_file,)), RunOptions(setup=self._setup))

    def _write(self, source: Source, target: Path) -> None:
        config = load_settings(self._config)
        source = source.with_options(predictions=config.predictions)
        examine(apply_config_defaults(source, config, alone=True), config).write(target, force=False)


def _keep_up(upkeep: Upkeep, args: Any) -> None:
    """Renew the report when the script or a cell ends, and just before `push_to_hub()` uploads the folder."""
    in_background = _pushes_in_background(args)

    def renew(_: str = "") -> None:
        with _log_errors("could not renew the report"):
            if in_background:
                _wait_for_pushes()
            upkeep.renew()

    _upkeeps[upkeep.folder] = ExitHook(after_every_cell=True)
    _upkeeps[upkeep.folder].register(renew)
    # The Trainer has no event between its last save and the upload. But it writes the card there.
    callers = (frame.f_locals.get("self") for frame, _ in traceback.walk_stack(sys._getframe()))
    if trainer := next((one for one in callers if isinstance(one, transformers.Trainer)), None):
        own = weakref.ref(trainer)  # A cycle would keep the model in the GPU's memory.

        def create_model_card(*arguments: Any, **options: Any) -> None:
            type(own()).create_model_card(own(), *arguments, **options)  # type: ignore[union-attr]
            renew()

        trainer.create_model_card = create_model_card


def _pushes_in_background(args: Any) -> bool:
    return bool(args.push_to_hub and args.hub_strategy != "end")


def _wait_for_pushes() -> None:
    """Wait for the Trainer's background pushes, which fail if a file changes during the upload.

    A client runs its jobs in order, so an empty job of ours ends after all of them.
    """
    import huggingface_hub

    with suppress(RuntimeError):  # At exit they take no more jobs, and have finished theirs.
        huggingface_hub.run_as_future(int).result()  # The client that transformers 4 uses,
        if own_client := getattr(transformers.trainer, "hf_api", None):  # and that of later releases.
            own_client().run_as_future(int).result()


def _folder_of_newest_save(args: Any, state: Any) -> Path | None:
    """Return the folder of this trial's newest checkpoint. Other trials may save at the same time."""
    saves = Path(args.output_dir).resolve().glob(f"*/checkpoint-{state.global_step}/{STATE}")
    own = json.loads(_encoded(state))["trial_params"]
    for path in sorted(saves, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        if json.loads(path.read_bytes()).get("trial_params") == own:
            return path.parent.parent
    return None


def _new_trial_folder(output: Path) -> Path:
    output.mkdir(parents=True, exist_ok=True)
    number = 0
    while True:
        try:
            (output / f"trial-{number}").mkdir()
        except FileExistsError:
            number += 1
        else:
            return output / f"trial-{number}"


@contextmanager
def _log_errors(consequence: str) -> Iterator[None]:
    """Log any error as a warning, so that the report can never stop a training."""
    try:
        yield
    except Exception as error:
        _log.warning("reportgen %s: %s", consequence, error)


def _loss_scale(args: Any, optimizer: Any) -> float | None:
    scaler = getattr(optimizer, "scaler", None)
    if scaler is not None and scaler.is_enabled():
        return float(scaler.get_scale())
    # DeepSpeed keeps the scale in its own optimizer, and has one of 1 under bf16 too.
    inner = getattr(optimizer, "optimizer", None) if args.fp16 else None
    scale = getattr(inner, "loss_scale", getattr(inner, "cur_scale", None))
    if isinstance(scale, int | float):
        return float(scale)
    return None


def _encoded(state: Any) -> bytes:
    """Return the state as save_state() writes it, but without the checkpoint's path, which a push would publish."""
    fields = dataclasses.asdict(state)
    if fields.get("best_model_checkpoint"):
        fields["best_model_checkpoint"] = checkpoint_folder(str(fields["best_model_checkpoint"]))
    return (json.dumps(fields, indent=2, sort_keys=True, default=_plain) + "\n").encode()


def _plain(value: Any) -> object:
    """Convert a tensor or a numpy value that a script has logged into plain numbers."""
    return value.tolist() if hasattr(value, "tolist") else None


def _setup(args: Any, model: Any) -> Setup:
    adapter = next(iter(getattr(model, "peft_config", {}).values()), None)
    # The config's own version is the one that saved the base model.
    config = attributes(getattr(model, "config", None)) | {"transformers_version": transformers.__version__}
    if model is not None and adapter is None:
        config["architectures"] = type(model).__name__
    arguments = attributes(args)
    if tensor_parallel := getattr(model, "_tp_size", None):
        arguments = arguments | {"tp_size": tensor_parallel}
    return make_setup(arguments, config, attributes(adapter))
