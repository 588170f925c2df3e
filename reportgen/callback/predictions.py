"""Decides which evaluations have their predictions saved, and ties each file to its evaluation.

There is one file for each prefix. Outside a training, an evaluation is saved at once. In a training, only the ids of
the latest one stay in memory. They are decoded at the next checkpoint and at the end, unless the Trainer will load
another checkpoint as the best. So the files also fit the kept weights after a crash, and a resume finds them there.

The methods change the list `evaluations` in place, so that exactly one evaluation names each file.
"""

import logging
from collections.abc import Iterator, Sequence, Sized
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from reportgen.callback.columns import LABEL_COLUMNS, Columns, labels_confirm_order, read_columns, watch_sampler
from reportgen.callback.decoding import Outputs, decode, read_outputs
from reportgen.callback.prediction_files import delete_files, own_paths, path_for, write_rows
from reportgen.callback.tokenizer import find_tokenizer
from reportgen.run import RecordedEvaluation
from reportgen.sources.setup.prediction_titles import matching_titles

_log = logging.getLogger("reportgen")

_REPEATS_TITLE = "times_scored"
_RESERVED_TITLES = ("prediction", "reference", "transcript", _REPEATS_TITLE)


@dataclass(frozen=True)
class _Unsaved:
    """What is needed to save the predictions of an evaluation later."""

    step: int
    outputs: Outputs
    tokenizer: Any
    dataset: Any
    examples: int
    """Any further rows are repeats that filled the last batch."""
    order: list[int]
    """The dataset's index for each row, as this process drew them. It is empty if unknown."""
    processes: int


class PredictionSaver:
    """Saves predictions in `<output_dir>/_predictions/`, with the dataset's columns that `by` names."""

    def __init__(self, by: Sequence[str] = (), tokenizer: Any = None) -> None:
        self._by = [by] if isinstance(by, str) else list(by)
        self._given_tokenizer = tokenizer
        self._tokenizer: Any = None
        self._order: list[int] = []
        self._unsaved: dict[str, _Unsaved] = {}  # By prefix.
        self._columns: dict[str, tuple[Any, Columns]] = {}  # By prefix: a dataset, and what was read from it.
        self._warnings: set[str] = set()

    @contextmanager
    def watch_order(self, dataloader: Any) -> Iterator[None]:
        """Note the order of the examples while an evaluation loop runs."""
        if not self._by:
            yield
            return
        with watch_sampler(dataloader) as self._order:
            yield

    def begin_training(self, folder: Path, evaluations: list[RecordedEvaluation], state: Any) -> None:
        """Delete the files of earlier weights. A resume keeps those of the evaluations that led to its checkpoint."""
        self._unsaved.clear()
        self._columns.clear()
        self._tokenizer = None
        for saved in [evaluation for evaluation in evaluations if evaluation.predictions]:
            _tie(evaluations, saved.prefix, _find_in_training(evaluations, saved, state.global_step))
        _delete_untied_files(folder, evaluations)

    def add(self, folder: Path, evaluations: list[RecordedEvaluation], trainer: Any, output: Any, dataset: Any) -> None:
        """Take the output of the last of the evaluations. `dataset` still has the columns that the model ignores."""
        order, self._order = self._order, []
        if trainer.state.is_hyper_param_search:  # A push would upload the `_predictions` in a trial's folder.
            return
        evaluation = evaluations[-1]
        self._unsaved.pop(evaluation.prefix, None)
        in_training = evaluation.when == "during" or trainer.is_in_train
        if in_training and evaluation.step == 0:  # The starting weights are never the ones that are kept.
            return
        if not in_training:
            self._columns.clear()  # The script may have changed the dataset.
            _tie(evaluations, evaluation.prefix, None)
            delete_files(folder, [path_for(evaluation.prefix)])

        outputs = read_outputs(trainer, output)
        if outputs is None or not self._can_decode(trainer, outputs):
            return
        # For a stream, `num_samples` counts only the examples of one process.
        examples = len(dataset) if isinstance(dataset, Sized) else len(outputs.predictions)
        processes = trainer.args.world_size
        unsaved = _Unsaved(evaluation.step, outputs, self._tokenizer, dataset, examples, order, processes)
        if in_training:
            self._unsaved[evaluation.prefix] = unsaved
        else:
            self._save(folder, evaluations, evaluation.prefix, unsaved)

    def save_kept(self, folder: Path, evaluations: list[RecordedEvaluation], args: Any, state: Any) -> None:
        """Save the latest evaluations if their weights are kept. Call it at each checkpoint and when training ends."""
        best_step = None
        if args.load_best_model_at_end and state.best_model_checkpoint:
            # `best_global_step` may be a step at which nothing was saved.
            best_step = int(str(state.best_model_checkpoint).rpartition("-")[2])
            for evaluation in list(evaluations):
                if evaluation.predictions and evaluation.step != best_step:
                    _tie(evaluations, evaluation.prefix, None)

        latest, self._unsaved = self._unsaved, {}
        try:
            for prefix, unsaved in latest.items():
                if best_step in (None, unsaved.step):
                    self._save(folder, evaluations, prefix, unsaved)
        finally:
            _delete_untied_files(folder, evaluations)

    def _can_decode(self, trainer: Any, outputs: Outputs) -> bool:
        if outputs.task == "classification":
            return True
        if self._tokenizer is None:
            self._tokenizer = find_tokenizer(trainer, outputs.task, self._given_tokenizer)
        if self._tokenizer is None:
            self._warn_once("found no tokenizer, so it saves no transcripts. Use ReportCallback(tokenizer=processor).")
        return self._tokenizer is not None

    def _save(self, folder: Path, evaluations: list[RecordedEvaluation], prefix: str, unsaved: _Unsaved) -> None:
        rows = decode(unsaved.outputs, unsaved.tokenizer)
        scored_rows = len(rows)
        del rows[unsaved.examples :]
        if not rows:
            return
        for title, values in self._read_groups(prefix, unsaved, len(rows)).items():
            for row, value in zip(rows, values, strict=True):
                row[title] = value
        _mark_repeats(rows, scored_rows)
        labelled_rows = [row for row in rows if "reference" in row]

        write_rows(folder, path_for(prefix), labelled_rows or rows)
        latest = max(index for index, evaluation in enumerate(evaluations) if evaluation.prefix == prefix)
        _tie(evaluations, prefix, latest)

    def _read_groups(self, prefix: str, unsaved: _Unsaved, row_count: int) -> Columns:
        """Return the columns that `by` names, with a value for each row. Warn of each that is left out."""
        if not self._by:
            return {}
        unknown_order = f"cannot tell the order of the {prefix} examples, so it left out the columns in `by`."
        order = unsaved.order[:row_count]
        if unsaved.dataset is None or len(order) < row_count:
            self._warn_once(unknown_order)
            return {}

        # Each process shuffles for itself, and only this one's order was seen.
        needs_proof = unsaved.processes > 1 and order != list(range(row_count))
        dataset, columns = self._columns.get(prefix, (None, {}))
        if dataset is not unsaved.dataset:
            names = dict.fromkeys([*self._by, *LABEL_COLUMNS] if needs_proof else self._by)
            columns = read_columns(unsaved.dataset, list(names))
            self._columns[prefix] = (unsaved.dataset, columns)
        if needs_proof and not labels_confirm_order(columns, order, unsaved.outputs):
            self._warn_once(unknown_order)
            return {}

        groups = {}
        for name in self._by:
            if matching_titles([name], _RESERVED_TITLES):
                self._warn_once(f"left out {name!r} in `by`, because the saved predictions use that title.")
            elif name not in columns:
                self._warn_once(f"left out {name!r} in `by`, because the {prefix} dataset has no such column.")
            elif not all(isinstance(value, str | int | float | None) for value in columns[name]):
                self._warn_once(f"left out {name!r} in `by`, because its values are not texts or numbers.")
            else:
                groups[name] = [columns[name][index] for index in order]
        return groups

    def _warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            _log.warning("reportgen %s", message)


def _mark_repeats(rows: list[dict[str, object]], scored_rows: int) -> None:
    """Mark the rows that filled the last batch on several processes. Seq2SeqTrainer's metrics count them again."""
    full_passes, remainder = divmod(scored_rows, len(rows))
    for index, row in enumerate(rows):
        times_scored = full_passes + (index < remainder)
        if times_scored > 1:
            row[_REPEATS_TITLE] = times_scored


def _find_in_training(evaluations: list[RecordedEvaluation], saved: RecordedEvaluation, last_step: int) -> int | None:
    """Return the index of an evaluation in training, up to this step, that has the same predictions as a saved one."""
    for index, evaluation in enumerate(evaluations):
        if evaluation.when != "during" or not 0 < evaluation.step <= last_step:
            continue
        if evaluation is saved:
            return index
        # An evaluate() after training may have repeated that of the best checkpoint, and replaced its file.
        has_stamps = saved.when == "after" and saved.weights and saved.data
        is_same = (evaluation.prefix, evaluation.weights, evaluation.data) == (saved.prefix, saved.weights, saved.data)
        if has_stamps and is_same:
            return index
    return None


def _tie(evaluations: list[RecordedEvaluation], prefix: str, owner: int | None) -> None:
    """Make the evaluation at the index `owner` the only one that names the file of this prefix."""
    for index, evaluation in enumerate(evaluations):
        path = path_for(prefix) if index == owner else None
        if evaluation.prefix == prefix and evaluation.predictions != path:
            evaluations[index] = replace(evaluation, predictions=path)


def _delete_untied_files(folder: Path, evaluations: list[RecordedEvaluation]) -> None:
    tied_paths = {evaluation.predictions for evaluation in evaluations}
    delete_files(folder, own_paths(folder).difference(tied_paths))
