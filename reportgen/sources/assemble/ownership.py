"""Decides which of the files beside a log are its training's. An earlier training may have left any of them."""

import hashlib
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from reportgen.run import ALL_RESULTS, VALUE_ROUNDING, Final, Run, Setup
from reportgen.sources.assemble.eval_size import PRINTED_ROUNDING, eval_sizes, overlap
from reportgen.sources.assemble.merge import merge_setups
from reportgen.sources.file_names import ARGUMENTS, CARD, RECORD, STATE, checkpoint_step, is_checkpoint, short_name
from reportgen.sources.hashing_reader import hash_on_disk
from reportgen.sources.setup.side_files import SideFiles
from reportgen.wording import number

# Seconds. Copying a folder spreads its times a little, and with large checkpoints by more. Those take long to train,
# so the run time covers that where it is known.
_MARGIN, _MARGIN_WITHOUT_A_RUN_TIME = 120, 1800

_EPOCH_ROUNDING = 0.0051  # Before 4.40 a results file has the epoch with 2 decimals.
_SAME_LOSS = 0.01  # As a share. Half precision or random masks move the loss of the same weights a little.
_SAME_RATE = 1.05  # No logged learning rate lies above this multiple of the one in the arguments,
_LOWEST_PEAK, _ROWS_THAT_SHOW_A_PEAK = 0.5, 10  # and so many rows of a whole schedule come at least this near it.


class Dating(NamedTuple):
    """A file that a training is known to have written."""

    path: Path
    progress: float = 1
    """The share of the training that was done by then."""


@dataclass
class FileTimes:
    remembered: Collection[str]
    """The decisions of earlier builds."""
    accepted: Collection[tuple[str, str]]
    """The files that earlier builds did not find too old, each as the hashes of the training and of the file."""
    decisions: list[str] = field(default_factory=list)
    """A hash of each file that was found too old, together with the log that it was held against."""

    def is_older_than(self, path: Path, run: Run, log: Path, own_files: Callable[[], list[Dating]] = list) -> bool:
        """Return whether a file was written before the training in a log can have begun.

        A log that was touched or edited looks new, so the training's `own_files` date it too.
        """
        try:
            age = _seconds_between(path, log)
        except OSError:
            return False
        margin = _margin(run, 1)
        was_saved_again = age < -margin
        if was_saved_again or (age <= margin and not self.remembered):
            return False
        digest = hash_on_disk(path)
        decision = hashlib.sha256(f"{digest} {hash_on_disk(log)}".encode()).hexdigest()[:16]
        is_old = age > margin and (hash_of_training(run), digest) not in self.accepted
        if decision in self.remembered or (is_old and all(_is_before(path, dating, run) for dating in own_files())):
            self.decisions.append(decision)
            return True
        return False


def hash_of_training(run: Run) -> str:
    """Return a hash that tells one training from another, and stays the same if its log is edited or reformatted."""
    losses = [series.values[-3:].tolist() for name, series in sorted(run.series.items()) if name.endswith("loss")]
    runtime = run.summary.runtime if run.summary else None
    if not losses and runtime is None:
        losses = [series.values[-3:].tolist() for _, series in sorted(run.series.items())]
    return hashlib.sha256(repr((run.global_step, runtime, losses)).encode()).hexdigest()[:16]


def _is_before(path: Path, dating: Dating, run: Run) -> bool:
    try:
        return _seconds_between(path, dating.path) > _margin(run, dating.progress)
    except OSError:
        return True


def _margin(run: Run, progress: float) -> float:
    runtime = run.summary.runtime if run.summary else None
    return _MARGIN + runtime * progress if runtime else _MARGIN_WITHOUT_A_RUN_TIME


def _seconds_between(earlier: Path, later: Path) -> float:
    if earlier.is_symlink() or later.is_symlink():  # A link, as in the Hub's cache, has the time of a download.
        return 0
    return later.stat().st_mtime - earlier.stat().st_mtime


@dataclass
class Ownership:
    """Judges the files beside one run's log. Each file that it leaves out costs a notice."""

    run: Run
    log: Path
    side_files: SideFiles
    times: FileTimes
    files: Sequence[Path]
    """All files beside the log, which may date the training."""
    states: Sequence[Path] = ()
    """The states of this training."""
    doubt: str = ""
    """What speaks against every file of results that its own contents do not tie to this training."""
    left_out: list[Final] = field(default_factory=list)

    def setup(self, files: Sequence[Path]) -> Setup:
        """Return the setup from the callback's record, and from the nearest of the Trainer's files."""
        setup = self._saved_by_the_trainer(files)
        path = next((path for path in files if path.name == RECORD), None)
        if path is None:
            return setup
        recorded, first_loss = self.side_files.record(path)
        has_the_first_loss = self._has_the_first_loss(first_loss)
        sign = self._against_the_arguments(recorded)
        if has_the_first_loss is False:
            sign = "its first loss is not the log's"
        if has_the_first_loss and not sign:
            return merge_setups(recorded, setup)
        return setup if self._leaves_out(path, sign) else merge_setups(recorded, setup)

    def _has_the_first_loss(self, first_loss: float | None) -> bool | None:
        """Return whether a record's first loss is the log's, or None if either lacks one."""
        losses = self.run.series.get("loss")
        if not first_loss or not losses or self.run.resumes:
            return None
        rounding = (0, 0) if self.log.name == STATE else (PRINTED_ROUNDING, VALUE_ROUNDING)
        return bool(np.isclose(losses.values[0], first_loss, *rounding))

    def _saved_by_the_trainer(self, files: Sequence[Path]) -> Setup:
        """The arguments in a checkpoint were saved with its state, so only those in the root can be foreign."""
        setup = self.side_files.setup(files)
        path = next((path for path in files if path.name == ARGUMENTS), None)
        if path is None or is_checkpoint(path.parent.name):
            return setup
        if self._leaves_out(path, self._against_the_arguments(setup)):
            return self._saved_by_the_trainer([other for other in files if other != path])
        return setup

    def results(self, files: Sequence[Path]) -> list[Final]:
        """Return the values of the results files that nothing speaks against."""
        results = self.side_files.results(files)
        signs = {path: self._against_the_results(final) for path, final in results.items()}
        tied = {path for path, final in results.items() if not signs[path] and self._is_tied_to_the_log(final)}
        if foreign := [path.name for path, sign in signs.items() if sign]:
            self.doubt = f"it lies among results of another training, such as {foreign[0]}; delete those if it is new"
        elif tied:
            self.doubt = ""
        own: list[Final] = []
        for path, final in results.items():
            if path in tied:
                own.append(final)
            elif sign := signs[path] or self.doubt:
                self._leaves_out(path, sign)
                self.left_out.append(final)
            else:
                own.append(replace(final, is_older_than_training=self._is_older(path)))
        # save_metrics() carries the keys of earlier trainings on into all_results.json.
        stale = {entry for final in self.left_out if final.source != ALL_RESULTS for entry in final.values.items()}
        stale -= {entry for final in own if final.source != ALL_RESULTS for entry in final.values.items()}
        return [replace(one, values=dict(item for item in one.values.items() if item not in stale)) for one in own]

    def owns_predictions(self, path: Path) -> bool:
        """Return whether nothing speaks against a file of predictions. Ask for the results first."""
        return not self._leaves_out(path, self.doubt)

    def _leaves_out(self, path: Path, sign: str) -> bool:
        if not sign and self._is_older(path):
            sign = "it was written before this training began"
        if sign:
            self.side_files.notices.append(f"{short_name(path)} was not used: {sign}.")
        return bool(sign)

    def _is_older(self, path: Path) -> bool:
        return self.times.is_older_than(path, self.run, self.log, self._own_files)

    def _own_files(self) -> list[Dating]:
        """Return the files whose contents tie them to this training."""
        steps = self.run.global_step or 1
        own = [Dating(path, (checkpoint_step(path.parent.name) or steps) / steps) for path in self.states]
        in_the_root = [path for path in self.files if not is_checkpoint(path.parent.name)]
        results = self.side_files.results(in_the_root)
        for path, final in results.items():
            if self._is_tied_to_the_log(final) and not self._against_the_results(final):
                own.append(Dating(path))
        for path in in_the_root:
            if path.name == RECORD:
                recorded, first_loss = self.side_files.record(path)
                if self._has_the_first_loss(first_loss) and not self._against_the_arguments(recorded):
                    own.append(Dating(path))
            elif path.name == CARD and self._repeats_a_logged_loss(self.side_files.loss_in_the_card(path)):
                own.append(Dating(path))
        return own

    def _against_the_arguments(self, setup: Setup) -> str:
        run, arguments = self.run, setup.hyperparameters
        steps, epochs, rate = (arguments.get(name) for name in ("max_steps", "num_train_epochs", "learning_rate"))
        if steps and run.max_steps and steps != run.max_steps:
            return "it plans another number of steps than the log"
        planned = run.header.planned_epochs
        if isinstance(epochs, int | float) and planned and math.ceil(epochs) != math.ceil(planned):
            return "it plans another number of epochs than the log"
        rates = run.series["learning_rate"].finite().values if "learning_rate" in run.series else np.empty(0)
        if isinstance(rate, float) and len(rates):
            has_peaked = run.has_ended and len(rates) >= _ROWS_THAT_SHOW_A_PEAK and rates[-1] < rates.max()
            if rates.max() > _SAME_RATE * rate or (has_peaked and rates.max() < _LOWEST_PEAK * rate):
                return "its learning rate is not the log's"
        return ""

    def _against_the_results(self, results: Final) -> str:
        run = self.run
        epoch = run.header.epoch or (float(run.epochs.values[-1]) if run.epochs else None)
        if results.epoch and epoch and abs(results.epoch - epoch) > _EPOCH_ROUNDING:
            return f"it was written at epoch {number(results.epoch)}, and the log ends at {number(epoch)}"
        if self._has_the_run_time(results) is False:
            return "its run time is not the log's"
        if self._has_a_logged_loss(results) is False:
            return "it has an eval loss that this log does not have"
        return ""

    def _is_tied_to_the_log(self, results: Final) -> bool:
        return bool(self._has_the_run_time(results)) or self._repeats_a_logged_loss(results.values.get("eval_loss"))

    def _repeats_a_logged_loss(self, loss: float | None) -> bool:
        """Return whether an eval loss equals one in the log. A similar training has similar ones, so near is no tie."""
        curve = self.run.series.get("eval_loss")
        if curve is None or not loss:
            return False
        logged = [*curve.values, *(final.values.get("eval_loss", math.nan) for final in self.run.final)]
        rounding = 0 if self.log.name == STATE else PRINTED_ROUNDING
        return bool(np.isclose(logged, loss, rtol=rounding, atol=VALUE_ROUNDING).any())

    def _has_the_run_time(self, results: Final) -> bool | None:
        own, logged = results.values.get("train_runtime"), self.run.summary and self.run.summary.runtime
        if not (own and logged):
            return None
        return math.isclose(own, logged, rel_tol=PRINTED_ROUNDING, abs_tol=VALUE_ROUNDING)

    def _has_a_logged_loss(self, results: Final) -> bool | None:
        """Return None unless the log must have that loss, as it has evaluated its last weights on the same data."""
        run, loss = self.run, results.values.get("eval_loss", math.nan)
        curve = run.series.get("eval_loss")
        if curve is None or not math.isfinite(loss):
            return None
        logged = [*curve.values, *(final.values.get("eval_loss", math.nan) for final in run.final)]
        if np.isclose(logged, loss, rtol=_SAME_LOSS, atol=VALUE_ROUNDING).any():
            return True
        own, other = (eval_sizes(one).get("eval") for one in (run, replace(run, series={}, final=(results,))))
        is_other_data = own and other and not overlap(own, other)
        return None if is_other_data or curve.steps[-1] != run.global_step else False
