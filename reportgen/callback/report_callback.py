"""Defines a callback that makes the Trainer write the report, and keeps that current while the script goes on.

The report is written at these moments:

- At each checkpoint, if `every_save` is set.
- When training ends.
- When the script or the cell ends, if training has begun and never ended, as after an error.

A script often saves the model or its test scores after training. So a report that was written when training ended is
renewed if it is stale: when the script or a cell ends, and just before `push_to_hub()` uploads the folder.

The names `args`, `state` and `control` are those of the Trainer's TrainingArguments, TrainerState and TrainerControl.
"""

import dataclasses
import json
import logging
import sys
import traceback
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import transformers

from reportgen.builds.options import load_settings
from reportgen.builds.pipeline import examine
from reportgen.builds.status import status
from reportgen.callback.exit_hook import ExitHook
from reportgen.callback.provenance import collect_provenance, count_examples
from reportgen.config.loading import ConfigSource
from reportgen.config.schema import Config
from reportgen.publish.atomic import write_atomically
from reportgen.publish.folder import clear_folder
from reportgen.publish.hub import REPORT_FOLDER
from reportgen.run import Setup
from reportgen.sources.file_names import MANIFEST, RECORD, STATE
from reportgen.sources.find.discovery import apply_config_defaults, requested_run
from reportgen.sources.find.folders import checkpoint_steps
from reportgen.sources.formats.state_fields import checkpoint_folder
from reportgen.sources.setup.pickled import attributes
from reportgen.sources.setup.record import encode_record
from reportgen.sources.setup.settings import make_setup
from reportgen.sources.source import RunFiles, RunOptions, Source
from reportgen.sources.values import as_finite

_log = logging.getLogger("reportgen")

_UNPUSHED_FOLDER = f"_{REPORT_FOLDER}"
"""Holds the report while pushes run in the background. They leave out whatever begins with an underscore."""

_renewal_hooks: dict[Path, ExitHook] = {}
"""For each run's folder, the hook that renews its report until another training begins there."""


class ReportCallback(transformers.TrainerCallback):  # type: ignore[misc]
    """Writes `<output_dir>/report/` when training ends, and renews it before a push and when the script ends.

    With `every_save` it writes at each checkpoint too. It also saves the final trainer_state.json and
    training_record.json, and logs the fp16 loss scale. A failure is logged as a warning, and never stops training.
    """

    def __init__(self, *, config: ConfigSource = None, name: str | None = None, every_save: bool = False) -> None:
        self._config = config
        self._name = name
        self._every_save = every_save
        self._crash_hook = ExitHook()
        self._trial_folder: Path | None = None  # In a hyperparameter search, once it is known.
        self._setup = Setup()

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **given: Any) -> None:
        """Record the setup, check the config, and arrange for a report in case training raises an error."""
        self._trial_folder = None
        if not state.is_world_process_zero:
            return
        with _log_errors("will not be able to write its report"):
            _stop_renewing(Path(args.output_dir).resolve())
            self._crash_hook.register(partial(self._write_after_crash, args, state))

            provenance = collect_provenance(model, given.get("train_dataloader"), given.get("eval_dataloader"))
            self._setup = dataclasses.replace(_read_setup(args, model), provenance=provenance)
            if not state.is_hyper_param_search:  # A trial's folder is not known yet.
                self._write_record(self._run_folder(args, state), state)

            load_settings(self._config)  # It is better to hear of a mistake in the config now than after days.

    def on_evaluate(self, args: Any, state: Any, control: Any, eval_dataloader: Any = None, **_: Any) -> None:
        """Record the size of the first eval set."""
        provenance = self._setup.provenance
        if provenance and provenance.eval_examples is None:
            provenance = dataclasses.replace(provenance, eval_examples=count_examples(eval_dataloader))
            self._setup = dataclasses.replace(self._setup, provenance=provenance)

    def on_log(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
        """Add the fp16 loss scale to the training row that was just logged."""
        # The row is stored before this event, so a key added to `logs` would never reach the state.
        with _log_errors("could not record the fp16 loss scale"):
            if not state.log_history:
                return
            row = state.log_history[-1]
            if "loss" not in row:
                return
            scale = _read_loss_scale(args, optimizer)
            if scale is not None:
                row.setdefault("fp16_scale", scale)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Write the report for a new checkpoint, if `every_save` is set."""
        if not state.is_world_process_zero:
            return
        with _log_errors("could not write the report"):
            if state.is_hyper_param_search and self._trial_folder is None:
                self._trial_folder = _find_trial_folder(args, state)
            if not self._every_save:
                return
            folder = self._run_folder(args, state)
            report_folder = _UNPUSHED_FOLDER if _pushes_in_background(args) else REPORT_FOLDER
            state_file = folder / f"checkpoint-{state.global_step}" / STATE
            self._write_report(self._make_source(folder, state_file), folder / report_folder)

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Save the final state and write the report."""
        if not state.is_world_process_zero:
            return
        self._crash_hook.cancel()
        with _log_errors("could not write the report"):
            if _pushes_in_background(args):
                _wait_for_pushes()
            folder = self._run_folder(args, state)
            write_atomically(folder / STATE, _encode_state(state))
            self._write_record(folder, state)

            source = self._make_source(folder, folder / STATE)
            self._write_report(source, folder / REPORT_FOLDER)
            if (folder / _UNPUSHED_FOLDER).is_dir():
                clear_folder(folder / _UNPUSHED_FOLDER)
            if not state.is_hyper_param_search:
                _start_renewing(folder, source.name, load_settings(self._config), args)

    def _write_after_crash(self, args: Any, state: Any, error: str) -> None:
        """Write the report after an error, whose traceback is `error`.

        The state goes into a temporary folder, because in the run's folder it would look as if weights had been saved
        with it.
        """
        with _log_errors("could not write the report"), TemporaryDirectory() as scratch:
            if _pushes_in_background(args):
                _wait_for_pushes()
            folder = self._run_folder(args, state)
            state_file = Path(scratch, STATE)
            state_file.write_bytes(_encode_state(state))

            source = self._make_source(folder, state_file).with_options(error=error)
            saved_steps = checkpoint_steps(folder)[0]
            files = dataclasses.replace(source.files, saved_steps=saved_steps)
            source = dataclasses.replace(source, files=files)
            self._write_report(source, folder / REPORT_FOLDER)

    def _run_folder(self, args: Any, state: Any) -> Path:
        """Return the run's folder. In a search, each trial has one that the Trainer does not tell a callback."""
        output = Path(args.output_dir).resolve()
        if not state.is_hyper_param_search:
            return output
        if self._trial_folder is None:  # No checkpoint has shown where it is.
            if state.trial_name:
                self._trial_folder = output / state.trial_name
            else:
                self._trial_folder = _create_trial_folder(output)
        return self._trial_folder

    def _make_source(self, folder: Path, state_file: Path) -> Source:
        if not self._name:
            name = folder.name
        elif self._trial_folder:
            name = f"{self._name}-{folder.name}"
        else:
            name = self._name
        files = RunFiles(name, folder, (state_file,))
        return Source(name, files, RunOptions(setup=self._setup))

    def _write_report(self, source: Source, report_folder: Path) -> None:
        config = load_settings(self._config)
        source = source.with_options(predictions=config.predictions)
        source = apply_config_defaults(source, config, alone=True)
        examine(source, config).write(report_folder, force=False)

    def _write_record(self, folder: Path, state: Any) -> None:
        """Write training_record.json, which has the setup and the first logged loss."""
        first_loss = None
        for row in state.log_history:
            if "loss" in row:
                first_loss = as_finite(row["loss"])
                break
        write_atomically(folder / RECORD, encode_record(self._setup, first_loss))


@contextmanager
def _log_errors(consequence: str) -> Iterator[None]:
    """Log any error as a warning, so that the report can never stop a training."""
    try:
        yield
    except Exception as error:
        _log.warning("reportgen %s: %s", consequence, error)


# Renewing the report after training


def _start_renewing(folder: Path, name: str, config: Config, args: Any) -> None:
    """Renew the report when the script or a cell ends, and just before `push_to_hub()` uploads the folder."""
    in_background = _pushes_in_background(args)

    def renew(_traceback: str = "") -> None:
        with _log_errors("could not renew the report"):
            if in_background:
                _wait_for_pushes()
            _renew_report(folder, name, config)

    hook = ExitHook(after_every_cell=True)
    _renewal_hooks[folder] = hook
    hook.register(renew)

    # The Trainer has no event between its last save and the upload. But it writes the card there.
    trainer = _find_calling_trainer()
    if trainer:
        _call_after_create_model_card(trainer, renew)


def _stop_renewing(folder: Path) -> None:
    hook = _renewal_hooks.pop(folder, None)
    if hook:
        hook.cancel()


def _renew_report(folder: Path, name: str, config: Config) -> None:
    """Write the report as `build` would, unless it is current or has been deleted."""
    report_folder = folder / REPORT_FOLDER
    if not (report_folder / MANIFEST).exists():
        return
    source = requested_run(str(folder), name, config)
    report_status = status(source, config, report_folder)
    if report_status.changed_inputs:
        examine(report_status.source, config).write(report_folder, force=False)


def _find_calling_trainer() -> Any:
    """Return the Trainer whose method has led to this call, or None. The Trainer does not pass itself to a callback."""
    # The walk starts at the caller. A frame that refers to itself is a cycle, which would keep the Trainer alive.
    for frame, _ in traceback.walk_stack(sys._getframe(1)):
        caller = frame.f_locals.get("self")
        if isinstance(caller, transformers.Trainer):
            return caller
    return None


def _call_after_create_model_card(trainer: Any, function: Callable[[], None]) -> None:
    """Replace this one Trainer's `create_model_card` by a version that also calls the function."""
    get_trainer = weakref.ref(trainer)  # A cycle would keep the model in the GPU's memory.

    def create_model_card(*arguments: Any, **options: Any) -> None:
        instance: Any = get_trainer()
        type(instance).create_model_card(instance, *arguments, **options)
        function()

    trainer.create_model_card = create_model_card


# The Trainer's pushes


def _pushes_in_background(args: Any) -> bool:
    """Return whether the Trainer uploads its folder while training goes on."""
    return bool(args.push_to_hub and args.hub_strategy != "end")


def _wait_for_pushes() -> None:
    """Wait for the Trainer's background pushes, which fail if a file changes during the upload.

    A client runs its jobs in order, so an empty job of ours ends after all of them.
    """
    import huggingface_hub

    empty_job = int  # Calling it without arguments does nothing.
    with suppress(RuntimeError):  # At exit the clients take no more jobs, and have finished theirs.
        # transformers 4 uses the default client of huggingface_hub. Later releases have their own.
        huggingface_hub.run_as_future(empty_job).result()
        get_client = getattr(transformers.trainer, "hf_api", None)
        if get_client:
            get_client().run_as_future(empty_job).result()


# The folder of a trial in a hyperparameter search


def _find_trial_folder(args: Any, state: Any) -> Path | None:
    """Return the folder that has this trial's newest checkpoint.

    Other trials may save at the same time, so the checkpoint must also have this trial's parameters.
    """
    output = Path(args.output_dir).resolve()
    state_files = output.glob(f"*/checkpoint-{state.global_step}/{STATE}")
    trial_params = json.loads(_encode_state(state))["trial_params"]  # As they are after a trip through JSON.
    newest_first = sorted(state_files, key=lambda path: path.stat().st_mtime_ns, reverse=True)
    for path in newest_first:
        saved_state = json.loads(path.read_bytes())
        if saved_state.get("trial_params") == trial_params:
            return path.parent.parent
    return None


def _create_trial_folder(output: Path) -> Path:
    """Create the first of trial-0, trial-1 and so on that does not exist, and return it."""
    output.mkdir(parents=True, exist_ok=True)
    number = 0
    while True:
        folder = output / f"trial-{number}"
        try:
            folder.mkdir()
        except FileExistsError:
            number += 1
        else:
            return folder


# Reading the Trainer's objects


def _read_setup(args: Any, model: Any) -> Setup:
    """Return the setup from the live objects. Without a callback, it is read from the files that they save."""
    adapters = list(getattr(model, "peft_config", {}).values())
    adapter = adapters[0] if adapters else None

    model_config = attributes(getattr(model, "config", None))
    # The config's own version is the one that saved the base model. `|` makes a copy, so the model stays as it is.
    model_config = model_config | {"transformers_version": transformers.__version__}
    if model is not None and adapter is None:
        model_config["architectures"] = type(model).__name__

    arguments = attributes(args)
    tensor_parallel_size = getattr(model, "_tp_size", None)
    if tensor_parallel_size:
        arguments = arguments | {"tp_size": tensor_parallel_size}
    return make_setup(arguments, model_config, attributes(adapter))


def _read_loss_scale(args: Any, optimizer: Any) -> float | None:
    """Return the current fp16 loss scale, or None if the loss is not scaled."""
    scaler = getattr(optimizer, "scaler", None)
    if scaler is not None and scaler.is_enabled():
        return float(scaler.get_scale())

    # DeepSpeed keeps the scale in its own optimizer, and has one of 1 under bf16 too.
    if not args.fp16:
        return None
    inner_optimizer = getattr(optimizer, "optimizer", None)
    fallback = getattr(inner_optimizer, "cur_scale", None)
    scale = getattr(inner_optimizer, "loss_scale", fallback)
    if isinstance(scale, int | float):
        return float(scale)
    return None


def _encode_state(state: Any) -> bytes:
    """Return the state as save_state() writes it, but without the checkpoint's path, which a push would publish."""
    fields = dataclasses.asdict(state)
    best_checkpoint = fields.get("best_model_checkpoint")
    if best_checkpoint:
        fields["best_model_checkpoint"] = checkpoint_folder(str(best_checkpoint))
    text = json.dumps(fields, indent=2, sort_keys=True, default=_to_plain_numbers)
    return (text + "\n").encode()


def _to_plain_numbers(value: Any) -> object:
    """Convert a tensor or a numpy value that a script has logged into plain numbers. Anything else becomes None."""
    if hasattr(value, "tolist"):
        return value.tolist()
    return None
