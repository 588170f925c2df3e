"""Decides which of the files beside a log are its training's. An earlier training may have left any of them.

The contents of a file are the stronger evidence, and `Ownership` looks at them first:

- A file *contradicts* the log if it has another plan, run time or loss. It is left out.
- A file is *tied* to the log if it repeats a value that no other training would have, such as the exact run time. It is
  used.

If the contents show neither, `FileTimes` checks whether the file was written before the training began. Settings and
predictions that are too old are left out. Results that are too old are kept, and marked as such.
"""

import hashlib
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reportgen.run import ALL_RESULTS, VALUE_ROUNDING, Final, Series, Setup
from reportgen.sources.assemble.eval_size import PRINTED_ROUNDING, eval_sizes, overlap
from reportgen.sources.assemble.merge import merge_setups
from reportgen.sources.file_names import (
    ARGUMENTS,
    CARD,
    RECORD,
    STATE,
    checkpoint_step,
    is_checkpoint,
    name_within_run,
)
from reportgen.sources.hashing_reader import hash_on_disk
from reportgen.sources.setup.side_files import SideFiles
from reportgen.sources.training import Training
from reportgen.wording import number

# Copying a folder spreads its times a little, and with large checkpoints by more. Those take long to train, so the
# run time covers that where it is known.
_MARGIN_SECONDS = 120
_MARGIN_SECONDS_WITHOUT_A_RUN_TIME = 1800

_EPOCH_ROUNDING = 0.0051  # Before 4.40 a results file has the epoch with 2 decimals.
# As a share. Half precision or random masks move the loss of the same weights a little.
_SAME_LOSS_TOLERANCE = 0.01

# No logged learning rate lies above this multiple of the one in the arguments.
_HIGHEST_PEAK_RATE = 1.05
# A whole schedule reaches at least this multiple of it, if enough of its rows were logged.
_LOWEST_PEAK_RATE = 0.5
_ROWS_THAT_SHOW_A_PEAK = 10


class _ReferenceFile(NamedTuple):
    """A file that a training is known to have written, so that its time shows when the training ran."""

    path: Path
    progress: float = 1
    """The share of the training that was done by then."""


@dataclass
class FileTimes:
    """Tells from modification times whether a file is older than a training.

    A clone does not keep those times, so each decision is stored with the report, and later builds repeat it.
    """

    remembered: Collection[str]
    """The decisions of earlier builds."""
    accepted: Collection[tuple[str, str]]
    """The files that earlier builds did not find too old, each as the hashes of the training and of the file."""
    decisions: list[str] = field(default_factory=list)
    """A hash of each file that was found too old, together with the log that it was compared with."""

    def is_older_than(
        self,
        path: Path,
        training: Training,
        log: Path,
        find_references: Callable[[], list[_ReferenceFile]] = list,
    ) -> bool:
        """Return whether a file was written before the training in a log can have begun.

        A log that was touched or edited looks new, so the file also has to be older than the training's other files.
        `find_references` returns those. It has to read them, so it is called only if the answer depends on them.
        """
        try:
            age = _seconds_between(path, log)
        except OSError:
            return False
        margin = _margin_seconds(training, progress=1)
        if age < -margin:  # The file was saved again long after the log, so no earlier decision holds.
            return False
        looks_old = age > margin
        if not looks_old and not self.remembered:
            return False

        file_hash = hash_on_disk(path)
        decision = _short_hash(f"{file_hash} {hash_on_disk(log)}")
        if decision in self.remembered:
            is_older = True
        elif not looks_old or (hash_of_training(training), file_hash) in self.accepted:
            is_older = False
        else:
            is_older = all(_predates(path, reference, training) for reference in find_references())

        if is_older:
            self.decisions.append(decision)
        return is_older


@dataclass
class Ownership:
    """Judges the files beside one run's log. Each file that it leaves out gets a notice in `side_files`.

    An *objection* is the reason not to use a file, worded for that notice. It is "" if there is none.
    """

    training: Training
    log: Path
    side_files: SideFiles
    times: FileTimes
    files: Sequence[Path]
    """All files beside the log. Those that are tied to it show when the training ran."""
    states: Sequence[Path] = ()
    """The states of this training."""
    general_objection: str = ""
    """The objection to the predictions, and to every file of results that is not tied to the log."""
    left_out: list[Final] = field(default_factory=list)
    """The results that `results` has left out."""

    def setup(self, files: Sequence[Path]) -> Setup:
        """Return the setup from the callback's record, and from the Trainer's files. Give the preferred files first."""
        setup = self._setup_saved_by_the_trainer(files)
        record_path = _first_named(RECORD, files)
        if record_path is None:
            return setup

        recorded_setup, first_loss = self.side_files.record(record_path)
        first_loss_matches = self._first_loss_matches(first_loss)
        objection = self._objection_to_arguments(recorded_setup)
        if first_loss_matches is False:
            objection = "its first training loss differs from the log's"

        is_tied = first_loss_matches and not objection
        if is_tied or self._admit(record_path, objection):
            return merge_setups(recorded_setup, setup)
        return setup

    def results(self, files: Sequence[Path]) -> list[Final]:
        """Return the values of the results files that nothing speaks against."""
        results = self.side_files.results(files)
        objections = {}
        tied = set()
        for path, final in results.items():
            if objection := self._objection_to_results(final):
                objections[path] = objection
            elif self._is_tied_to_the_log(final):
                tied.add(path)

        # What is known about some of the files carries over to those whose contents show nothing.
        if objections:
            first_foreign, *_ = objections
            self.general_objection = f"it may belong to another training, as {first_foreign.name} does"
        elif tied:
            self.general_objection = ""

        kept = []
        for path, final in results.items():
            objection = objections.get(path, self.general_objection)
            if path in tied:
                kept.append(final)
            elif objection:
                self._note_left_out(path, objection)
                self.left_out.append(final)
            else:
                kept.append(replace(final, is_older_than_training=self._is_too_old(path)))
        return _drop_stale_values(kept, self.left_out)

    def owns_predictions(self, path: Path) -> bool:
        """Return whether nothing speaks against a file of predictions. Call `results` first."""
        return self._admit(path, self.general_objection)

    def _setup_saved_by_the_trainer(self, files: Sequence[Path]) -> Setup:
        """Return the setup that the Trainer's files give. If its arguments are foreign, try the next file of them."""
        setup = self.side_files.setup(files)
        path = _first_named(ARGUMENTS, files)
        # The arguments in a checkpoint were saved with its state, so only those in the root can be foreign.
        if path is None or is_checkpoint(path.parent.name):
            return setup
        if self._admit(path, self._objection_to_arguments(setup)):
            return setup
        return self._setup_saved_by_the_trainer([other for other in files if other != path])

    def _admit(self, path: Path, objection: str) -> bool:
        """Return whether to use a file. One that has an objection, or is too old, is left out with a notice."""
        if not objection and self._is_too_old(path):
            objection = "it was written before this training began"
        if objection:
            self._note_left_out(path, objection)
            return False
        return True

    def _note_left_out(self, path: Path, objection: str) -> None:
        self.side_files.notices.append(f"{name_within_run(path)} was not used: {objection}.")

    # What the time of a file shows

    def _is_too_old(self, path: Path) -> bool:
        return self.times.is_older_than(path, self.training, self.log, self._reference_files)

    def _reference_files(self) -> list[_ReferenceFile]:
        """Return the training's states, and the files in the root whose contents tie them to the log."""
        references = []
        last_step = self.training.ending.step or 1
        for path in self.states:
            step = checkpoint_step(path.parent.name) or last_step
            references.append(_ReferenceFile(path, progress=step / last_step))

        in_the_root = [path for path in self.files if not is_checkpoint(path.parent.name)]
        for path, final in self.side_files.results(in_the_root).items():
            if self._is_tied_to_the_log(final) and not self._objection_to_results(final):
                references.append(_ReferenceFile(path))
        for path in in_the_root:
            if self._is_tied_record_or_card(path):
                references.append(_ReferenceFile(path))
        return references

    # Contents that contradict the log

    def _objection_to_arguments(self, setup: Setup) -> str:
        arguments = setup.hyperparameters

        steps = arguments.get("max_steps")
        if steps and self.training.plan.max_steps and steps != self.training.plan.max_steps:
            return "its max_steps differs from the log's"

        epochs = arguments.get("num_train_epochs")
        planned = self.training.plan.epochs if self.training.plan.counts_epochs else None
        if isinstance(epochs, int | float) and planned and math.ceil(epochs) != math.ceil(planned):
            return "its num_train_epochs differs from the log's"

        rate = arguments.get("learning_rate")
        if isinstance(rate, float) and self._contradicts_learning_rate(rate):
            return "its learning rate does not match the log"
        return ""

    def _contradicts_learning_rate(self, rate: float) -> bool:
        """Return whether the logged schedule cannot have had this rate as its peak."""
        if "learning_rate" not in self.training.series:
            return False
        logged = self.training.series["learning_rate"].finite().values
        if not len(logged):
            return False

        highest = logged.max()
        if highest > _HIGHEST_PEAK_RATE * rate:
            return True
        # A low rate shows nothing unless the log has passed the peak of its schedule.
        has_whole_schedule = self.training.has_ended and len(logged) >= _ROWS_THAT_SHOW_A_PEAK
        has_peaked = has_whole_schedule and logged[-1] < highest
        return bool(has_peaked and highest < _LOWEST_PEAK_RATE * rate)

    def _objection_to_results(self, results: Final) -> str:
        last_epoch = self.training.ending.epoch
        if not last_epoch and self.training.epochs:
            last_epoch = float(self.training.epochs.values[-1])
        if results.epoch and last_epoch and abs(results.epoch - last_epoch) > _EPOCH_ROUNDING:
            written_at = number(results.epoch)
            return f"it was written at epoch {written_at}, but the log ends at epoch {number(last_epoch)}"

        if self._run_time_matches(results) is False:
            return "its training time differs from the log's"
        if self._contradicts_eval_loss(results):
            return "its eval loss is not in the log"
        return ""

    def _contradicts_eval_loss(self, results: Final) -> bool:
        """Return whether the log must have the eval loss of these results, and does not.

        The log must have it if it has evaluated its last weights on the same data.
        """
        loss = results.values.get("eval_loss", math.nan)
        curve = self.training.series.get("eval_loss")
        if curve is None or not math.isfinite(loss):
            return False
        if self._has_eval_loss(curve, loss, tolerance=_SAME_LOSS_TOLERANCE):
            return False

        size_in_log = eval_sizes(self.training.series, self.training.finals).get("eval")
        size_in_results = eval_sizes({}, [results]).get("eval")
        if size_in_log and size_in_results and not overlap(size_in_log, size_in_results):
            return False
        return bool(curve.steps[-1] == self.training.ending.step)

    # Contents that tie a file to the log

    def _is_tied_to_the_log(self, results: Final) -> bool:
        if self._run_time_matches(results):
            return True
        return self._repeats_an_eval_loss(results.values.get("eval_loss"))

    def _is_tied_record_or_card(self, path: Path) -> bool:
        if path.name == RECORD:
            recorded_setup, first_loss = self.side_files.record(path)
            if not self._first_loss_matches(first_loss):
                return False
            return not self._objection_to_arguments(recorded_setup)
        if path.name == CARD:
            return self._repeats_an_eval_loss(self.side_files.card_eval_loss(path))
        return False

    def _run_time_matches(self, results: Final) -> bool | None:
        """Return whether results have the log's run time, or None if either lacks one."""
        stated = results.values.get("train_runtime")
        logged = _run_time(self.training)
        if not stated or not logged:
            return None
        return math.isclose(stated, logged, rel_tol=PRINTED_ROUNDING, abs_tol=VALUE_ROUNDING)

    def _first_loss_matches(self, first_loss: float | None) -> bool | None:
        """Return whether a record's first loss is the log's, or None if either lacks one or training was resumed."""
        losses = self.training.series.get("loss")
        if not first_loss or not losses or self.training.resumes:
            return None
        logged = losses.values[0]
        if self.log.name == STATE:  # Only other kinds of log round the value.
            return bool(logged == first_loss)
        return bool(np.isclose(logged, first_loss, rtol=PRINTED_ROUNDING, atol=VALUE_ROUNDING))

    def _repeats_an_eval_loss(self, loss: float | None) -> bool:
        """Return whether an eval loss equals one in the log.

        A similar training has similar losses, so this allows for rounding and nothing more.
        """
        curve = self.training.series.get("eval_loss")
        if curve is None or not loss:
            return False
        rounding = 0 if self.log.name == STATE else PRINTED_ROUNDING
        return self._has_eval_loss(curve, loss, tolerance=rounding)

    def _has_eval_loss(self, curve: Series, loss: float, tolerance: float) -> bool:
        """Return whether the curve or a final value has this eval loss, within a relative tolerance."""
        logged = list(curve.values)
        for final in self.training.finals:
            logged.append(final.values.get("eval_loss", math.nan))
        return bool(np.isclose(logged, loss, rtol=tolerance, atol=VALUE_ROUNDING).any())


def hash_of_training(training: Training) -> str:
    """Return a hash that tells one training from another, and stays the same if its log is edited or reformatted.

    It covers the last step, the run time and the last three values of each loss. In a log with neither a loss nor a run
    time, all series stand in for the losses.
    """
    runtime = _run_time(training)
    names = [name for name in sorted(training.series) if name.endswith("loss")]
    if not names and runtime is None:
        names = sorted(training.series)
    last_values = [training.series[name].values[-3:].tolist() for name in names]
    return _short_hash(repr((training.ending.step, runtime, last_values)))


def _drop_stale_values(kept: list[Final], left_out: list[Final]) -> list[Final]:
    """Remove the values that came from a file which was left out.

    save_metrics() carries the keys of earlier trainings on into all_results.json.
    """
    stale = _entries_of_single_files(left_out) - _entries_of_single_files(kept)
    cleaned = []
    for final in kept:
        values = {key: value for key, value in final.values.items() if (key, value) not in stale}
        cleaned.append(replace(final, values=values))
    return cleaned


def _entries_of_single_files(results: list[Final]) -> set[tuple[str, float]]:
    """Return the keys and values of all these results, other than those of all_results.json."""
    entries: set[tuple[str, float]] = set()
    for final in results:
        if final.source != ALL_RESULTS:
            entries.update(final.values.items())
    return entries


def _first_named(file_name: str, files: Sequence[Path]) -> Path | None:
    for path in files:
        if path.name == file_name:
            return path
    return None


def _predates(path: Path, reference: _ReferenceFile, training: Training) -> bool:
    """Return whether a file is older than the start of the training, as far as one reference shows it."""
    try:
        return _seconds_between(path, reference.path) > _margin_seconds(training, reference.progress)
    except OSError:
        return True


def _margin_seconds(training: Training, progress: float) -> float:
    """Return how much older than a reference a file of the same training can be, given the reference's progress."""
    runtime = _run_time(training)
    if not runtime:
        return _MARGIN_SECONDS_WITHOUT_A_RUN_TIME
    return _MARGIN_SECONDS + runtime * progress


def _seconds_between(earlier: Path, later: Path) -> float:
    # A link, as in the Hub's cache, has the time of a download.
    if earlier.is_symlink() or later.is_symlink():
        return 0
    return later.stat().st_mtime - earlier.stat().st_mtime


def _run_time(training: Training) -> float | None:
    return training.summary.runtime if training.summary else None


def _short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
