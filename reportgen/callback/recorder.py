"""Records a training and its evaluations, and has the predictions saved. It runs on the main process only."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from reportgen.callback.evaluations import Evaluation, public_setup
from reportgen.callback.fingerprints import fingerprint_of_data, stamp_of_weights
from reportgen.callback.predictions import PredictionSaver
from reportgen.callback.provenance import collect_provenance
from reportgen.callback.record_file import Record, first_logged_loss, last_trained_step
from reportgen.callback.trainer_hooks import log_errors
from reportgen.run import RecordedEvaluation
from reportgen.sources.trainer_objects import read_setup
from reportgen.sources.weights.model import inspect_folder
from reportgen.sources.weights.stamp_check import sort_stamps

_NO_PREDICTIONS = "could not save the predictions"


@dataclass(frozen=True)
class Launch:
    """What one call of `train()` works with."""

    args: Any
    state: Any
    model: Any
    train_dataloader: Any
    eval_dataset: Any
    checkpoint: object
    """The argument `resume_from_checkpoint`."""


class Recorder:
    """Decides what the record holds, and when it is written."""

    def __init__(self, saver: PredictionSaver | None) -> None:
        self.record = Record()
        self.is_training = False
        self.may_push = False
        """Whether the Trainer may be uploading its folder in the background."""
        self._saver = saver
        self._before_training: list[RecordedEvaluation] = []
        # By prefix: a dataset, its size and its fingerprint. It is kept only while training.
        self._fingerprints: dict[str, tuple[Any, int | None, str | None]] = {}

    def begin_training(self, folder: Path | None, launch: Launch) -> None:
        """Start a new record, or go on with the earlier launch's. `folder` is None for a trial of a search."""
        state = launch.state
        self.is_training = True
        self.record = Record()  # Even if the next lines fail, nothing of an earlier training may stay.

        setup = public_setup(read_setup(launch.args, launch.model), launch.eval_dataset)
        provenance = collect_provenance(launch.model, launch.train_dataloader, launch.eval_dataset)
        self.record = Record(replace(setup, provenance=provenance))
        if state.global_step == 0:
            self._start_record(stamp_of_weights(launch.model))
        elif folder:
            self._resume_record(folder, launch)
        if folder is None:
            return

        if self._saver:
            with log_errors(_NO_PREDICTIONS):
                self._saver.begin_training(folder, self.record.evaluations, state)
        self.record.evaluations = [evaluation for evaluation in self.record.evaluations if evaluation.when != "after"]
        self.write(folder, state)

    def _start_record(self, starting_weights: str | None) -> None:
        self.record.provenance = replace(self.record.provenance, starting_weights=starting_weights)
        for evaluation in self._before_training:
            if evaluation.weights == starting_weights:  # The script or `model_init` may have replaced the weights.
                self.record.evaluations.append(replace(evaluation, when="before", step=0, predictions=None))

    def _resume_record(self, folder: Path, launch: Launch) -> None:
        checkpoint = launch.checkpoint
        earlier_folder = Path(checkpoint).resolve().parent if isinstance(checkpoint, str | Path) else folder
        earlier = Record.read(earlier_folder)
        if earlier_folder != folder:
            earlier.evaluations = [replace(evaluation, predictions=None) for evaluation in earlier.evaluations]
        self.record.continue_from(earlier, launch.state)

    def save_progress(self, folder: Path, args: Any, state: Any) -> None:
        """Save the predictions of the kept weights, and the record. A resume from this step will need both."""
        if self._saver and not state.is_hyper_param_search:
            with log_errors(_NO_PREDICTIONS):
                self._saver.save_kept(folder, self.record.evaluations, args, state)
        self.write(folder, state)

    def stop_training(self) -> None:
        """Note that training has ended, with or without an error."""
        self.is_training = False
        self._before_training.clear()
        self._fingerprints.clear()

    def write(self, folder: Path, state: Any) -> None:
        """Write the record of the training that is under way."""
        self.record.first_loss = first_logged_loss(state)
        self.record.write(folder, may_push=self.may_push)

    @contextmanager
    def watch_order(self, dataloader: Any) -> Iterator[None]:
        """Let the saver see in which order an evaluation loop draws the examples."""
        with ExitStack() as contexts:
            if self._saver:
                with log_errors(_NO_PREDICTIONS):
                    contexts.enter_context(self._saver.watch_order(dataloader))
            yield

    def add(self, folder: Path | None, trainer: Any, evaluation: Evaluation) -> None:
        """Record an evaluation. `folder` is None while a trial's folder is not known."""
        if folder and not self.is_training and not self.record.is_in(folder):
            self.record = Record.read(folder)

        weights = stamp_of_weights(trainer.model)
        when, step = self._place_in_time(folder, trainer.state, weights)
        data = self._fingerprint(trainer, evaluation)
        recorded = RecordedEvaluation(
            evaluation.prefix, step, when, evaluation.metrics, evaluation.examples, data, weights
        )
        self.record.evaluations.append(recorded)
        if not self.is_training and trainer.state.global_step == 0:
            self._before_training.append(recorded)
        if folder is None:
            return

        with log_errors(_NO_PREDICTIONS):
            if self._saver and not self._is_of_another_model(folder, trainer.state, recorded):
                self._saver.add(folder, self.record.evaluations, trainer, evaluation.output, evaluation.dataset)
        self._write_if_due(folder, trainer.state)

    def amend(self, folder: Path | None, state: Any, prefix: str, metrics: dict[str, float]) -> None:
        """Add metrics to the latest evaluation that has this prefix."""
        evaluations = self.record.evaluations
        for index in reversed(range(len(evaluations))):
            earlier = evaluations[index]
            if earlier.prefix != prefix:
                continue
            merged = {**earlier.metrics, **metrics}
            if merged == earlier.metrics:
                return
            evaluations[index] = replace(earlier, metrics=merged)
            if self._before_training and self._before_training[-1].metrics is earlier.metrics:
                self._before_training[-1] = evaluations[index]
            if folder:
                self._write_if_due(folder, state)
            return

    def _write_if_due(self, folder: Path, state: Any) -> None:
        if not self.is_training:
            self.record.write(folder, may_push=self.may_push)
        elif self.record.is_due():
            self.write(folder, state)

    def _place_in_time(
        self, folder: Path | None, state: Any, weights: str | None
    ) -> tuple[Literal["before", "during", "after"], int]:
        """Return when an evaluation is made, and at which step."""
        if self.is_training:
            return "during", state.global_step
        if state.global_step > 0:
            return "after", state.global_step

        # This Trainer has not trained. It may have loaded the model that an earlier script trained in its folder.
        step = last_trained_step(folder, self.record) if folder else None
        has_starting_weights = weights is not None and weights == self.record.provenance.starting_weights
        if step is None or has_starting_weights:
            return "before", 0
        return "after", step

    def _is_of_another_model(self, folder: Path, state: Any, evaluation: RecordedEvaluation) -> bool:
        """Return whether a new Trainer has evaluated a baseline, whose predictions must not replace the run's own."""
        if self.is_training or state.global_step > 0:
            return False
        if evaluation.when == "before":
            return last_trained_step(folder, self.record) is not None
        saved_model = inspect_folder(folder, None)
        if saved_model is None or evaluation.weights is None:
            return False
        _own_stamps, other_stamps = sort_stamps(saved_model, [evaluation.weights])
        return bool(other_stamps)

    def _fingerprint(self, trainer: Any, evaluation: Evaluation) -> str | None:
        if evaluation.dataset is None:
            return None
        dataset, examples, fingerprint = self._fingerprints.get(evaluation.prefix, (None, None, None))
        if dataset is not evaluation.dataset or examples != evaluation.examples:
            fingerprint = fingerprint_of_data(evaluation.dataset, trainer.processing_class, trainer.model)
        if self.is_training:
            self._fingerprints[evaluation.prefix] = (evaluation.dataset, evaluation.examples, fingerprint)
        return fingerprint
