"""Defines a callback that makes the Trainer write the report, and keeps that current while the script goes on.

The report is written at these moments:

- At each checkpoint, if `every_save` is set.
- When training ends.
- When the script or the cell ends, if training has begun and never ended, as after an error.

A script often saves the model or evaluates it after training. So a report that was written when training ended is
renewed if it is stale: when the script or a cell ends, and just before `push_to_hub()` uploads the folder.

The names `args`, `state` and `control` are those of the Trainer's TrainingArguments, TrainerState and TrainerControl.
"""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import transformers

from reportgen.callback.evaluations import Evaluation, EvaluationWatcher
from reportgen.callback.exit_hook import ExitHook
from reportgen.callback.loss_scale import read_loss_scale
from reportgen.callback.predictions import PredictionSaver
from reportgen.callback.pushes import pushes_in_background, wait_for_pushes
from reportgen.callback.record_file import release_waiting_record
from reportgen.callback.recorder import Launch, Recorder
from reportgen.callback.reports import RunReport, load_callback_settings, stop_renewing
from reportgen.callback.trainer_hooks import (
    EVALUATING_METHODS,
    LOOPS,
    Call,
    MethodWatcher,
    log_errors,
    wrap_trainer_classes,
)
from reportgen.callback.trials import create_trial_folder, find_trial_folder
from reportgen.config.loading import ConfigSource
from reportgen.publish.atomic import write_atomically
from reportgen.sources.file_names import STATE
from reportgen.sources.trainer_objects import encode_state

_NO_RECORD = "could not write the training record"
_NO_REPORT = "could not write the report"


class ReportCallback(transformers.TrainerCallback, MethodWatcher):  # type: ignore[misc]
    """Writes `<output_dir>/report/` when training ends, and renews it before a push and when the script ends.

    With `every_save` it writes at each checkpoint too. It records each `evaluate()` and `predict()` in
    training_record.json, and saves their predictions unless `save_predictions` is False. `by` names the dataset's
    columns by which the report groups the errors. `tokenizer` decodes transcripts if the Trainer has none.

    It also saves the final trainer_state.json, and logs the fp16 loss scale. A failure is logged as a warning, and
    never stops training.
    """

    def __init__(
        self,
        *,
        config: ConfigSource = None,
        name: str | None = None,
        every_save: bool = False,
        by: str | Sequence[str] = (),
        save_predictions: bool = True,
        tokenizer: Any = None,
    ) -> None:
        self._config = config
        self._name = name
        self._every_save = every_save
        self._by = (by,) if isinstance(by, str) else tuple(by)
        self._recorder = Recorder(PredictionSaver(self._by, tokenizer) if save_predictions else None)
        self._evaluations = EvaluationWatcher()
        self._crash_hook = ExitHook()
        self._train_call: Call | None = None  # Only while `train()` runs, because it refers to the Trainer.
        self._trial_folder: Path | None = None  # In a hyperparameter search, once it is known.
        self._renewed: tuple[Path, bool] | None = None  # The folder that is being renewed, and `may_push` for it.
        wrap_trainer_classes()

    def __setstate__(self, fields: dict[str, Any]) -> None:
        """A Trainer that is unpickled in another process, as by Ray, finds the classes there unwrapped."""
        self.__dict__.update(fields)
        wrap_trainer_classes()

    # The Trainer's events

    def on_init_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Watch the Trainer, even if its class was defined after this callback was made."""
        with log_errors("cannot watch the Trainer"):
            wrap_trainer_classes()

    def on_train_begin(self, args: Any, state: Any, control: Any, model: Any = None, **given: Any) -> None:
        """Record the setup, check the config, and arrange for a report in case training raises an error."""
        self._trial_folder = None
        if not self._is_in_charge(state):
            return
        eval_dataset = checkpoint = None
        if self._train_call:  # Other libraries fire the same events without being a Trainer.
            eval_dataset = getattr(self._train_call.trainer, "eval_dataset", None)
            checkpoint = self._train_call.arguments.get("resume_from_checkpoint")
        launch = Launch(args, state, model, given.get("train_dataloader"), eval_dataset, checkpoint)
        with log_errors(_NO_RECORD):
            stop_renewing(Path(args.output_dir).resolve())
            self._renewed = None
            self._crash_hook.register(partial(self._write_after_crash, args, state))
            self._recorder.may_push |= pushes_in_background(args)
            self._recorder.begin_training(self._known_folder(args, state), launch)
        with log_errors("will not be able to write its report"):
            # It is better to hear of a mistake in the config now than after days.
            load_callback_settings(self._config, self._by)

    def on_log(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
        """Add the fp16 loss scale to the training row that was just logged."""
        # The row is stored before this event, so a key added to `logs` would never reach the state.
        with log_errors("could not record the fp16 loss scale"):
            if not state.log_history:
                return
            row = state.log_history[-1]
            if "loss" not in row:
                return
            scale = read_loss_scale(args, optimizer)
            if scale is not None:
                row.setdefault("fp16_scale", scale)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Write the record for a new checkpoint, and the report if `every_save` is set."""
        if not self._is_in_charge(state):
            return
        with log_errors(_NO_RECORD):
            if state.is_hyper_param_search and self._trial_folder is None:
                self._trial_folder = find_trial_folder(args, state)
            self._recorder.save_progress(self._run_folder(args, state), args, state)
        if self._every_save:
            with log_errors(_NO_REPORT):
                self._report(args, state).write_at_checkpoint(args, state, self._recorder.record.full_setup())

    def on_train_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        """Save the final state and the record, and write the report."""
        if not self._is_in_charge(state):
            return
        self._crash_hook.cancel()
        self._recorder.stop_training()
        with log_errors(_NO_RECORD):
            self._wait_for_pushes()
            folder = self._run_folder(args, state)
            write_atomically(folder / STATE, encode_state(state))
            self._recorder.save_progress(folder, args, state)
            release_waiting_record(folder)
        with log_errors(_NO_REPORT):
            self._report(args, state).write_final()
            if not state.is_hyper_param_search:
                self._start_renewing(args, state)

    def _is_in_charge(self, state: Any) -> bool:
        return bool(state.is_world_process_zero) and not self.is_replaced

    # The Trainer's methods

    def watch(self, call: Call) -> AbstractContextManager[None]:
        """Return the context in which a method of the Trainer runs."""
        if call.method in EVALUATING_METHODS:
            return self._evaluations.watch_call(call, self._add_evaluation, self._amend_evaluation)
        if call.method in LOOPS:
            return self._watch_loop(call)
        if call.method == "train":
            return self._watch_training(call)
        return self._watch_card(call)

    @contextmanager
    def _watch_loop(self, call: Call) -> Iterator[None]:
        with self._evaluations.watch_loop(call), self._recorder.watch_order(call.arguments.get("dataloader")):
            yield

    @contextmanager
    def _watch_training(self, call: Call) -> Iterator[None]:
        """Save the record at once if training raises an error. The script may catch it, and go on to evaluate."""
        outer_call, self._train_call = self._train_call, call  # A subclass's `train()` calls its parent's.
        try:
            yield
        finally:
            self._train_call = outer_call
            if self._recorder.is_training:
                self._recorder.stop_training()
                with log_errors(_NO_RECORD):
                    state = call.trainer.state
                    self._recorder.write(self._run_folder(call.trainer.args, state), state)

    @contextmanager
    def _watch_card(self, call: Call) -> Iterator[None]:
        """Renew the report before a push. There is no event between its save and its upload, but it writes the card."""
        yield
        if self._recorder.is_training:  # TRL writes the card at each checkpoint too.
            return
        self._recorder.may_push = True  # With `blocking=False`, the upload goes on while the script does.
        if self._renewed:
            with log_errors("could not renew the report"):
                self._start_renewing(call.trainer.args, call.trainer.state)
                self._report(call.trainer.args, call.trainer.state).renew(may_push=True)

    def _add_evaluation(self, trainer: Any, evaluation: Evaluation) -> None:
        self._recorder.add(self._known_folder(trainer.args, trainer.state), trainer, evaluation)
        if self._recorder.record.evaluations[-1].when == "after":
            self._start_renewing(trainer.args, trainer.state)

    def _amend_evaluation(self, trainer: Any, prefix: str, metrics: dict[str, float]) -> None:
        self._recorder.amend(self._known_folder(trainer.args, trainer.state), trainer.state, prefix, metrics)

    # The report

    def _write_after_crash(self, args: Any, state: Any, error: str) -> None:
        with log_errors(_NO_REPORT):
            self._wait_for_pushes()
            release_waiting_record(self._run_folder(args, state))
            self._report(args, state).write_after_crash(state, self._recorder.record.full_setup(), error)

    def _start_renewing(self, args: Any, state: Any) -> None:
        renewed = (self._run_folder(args, state), self._recorder.may_push)
        if renewed != self._renewed:
            self._report(args, state).start_renewing(may_push=self._recorder.may_push)
            self._renewed = renewed

    def _wait_for_pushes(self) -> None:
        if self._recorder.may_push:
            wait_for_pushes()

    def _report(self, args: Any, state: Any) -> RunReport:
        folder = self._run_folder(args, state)
        name = self._name
        if name and state.is_hyper_param_search:
            name = f"{name}-{folder.name}"
        return RunReport(folder, name, load_callback_settings(self._config, self._by))

    def _known_folder(self, args: Any, state: Any) -> Path | None:
        """Return the run's folder, or None for a trial that has not shown its folder yet."""
        if state.is_hyper_param_search:
            return self._trial_folder
        return Path(args.output_dir).resolve()

    def _run_folder(self, args: Any, state: Any) -> Path:
        """Return the run's folder. A trial gets one now if no checkpoint has shown where it is."""
        if known := self._known_folder(args, state):
            return known
        output = Path(args.output_dir).resolve()
        self._trial_folder = output / state.trial_name if state.trial_name else create_trial_folder(output)
        return self._trial_folder
