"""Reads columns such as the speaker from an eval set, in the order in which its examples were evaluated."""

import random
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from reportgen.callback.decoding import Outputs

LABEL_COLUMNS = ("labels", "label")

Columns = dict[str, list[Any]]


# The order of the examples


class _WatchedSampler:
    """Passes on the indices of a sampler, and notes them. Asking it again later would give another order."""

    def __init__(self, sampler: Any, order: list[int]) -> None:
        self._sampler = sampler
        self._order = order

    def __iter__(self) -> Iterator[Any]:
        self._order.clear()
        for index in self._sampler:
            self._order.append(index)
            yield index

    def __len__(self) -> int:
        return len(self._sampler)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._sampler, name)


@contextmanager
def watch_sampler(dataloader: Any) -> Iterator[list[int]]:
    """Give a list that fills with the indices that the dataloader draws. It stays empty if they cannot be seen."""
    order: list[int] = []
    batch_sampler: Any = getattr(dataloader, "batch_sampler", None)
    if type(batch_sampler).__name__ == "BatchSamplerShard":  # It deals the batches out to the processes in turn.
        batch_sampler = batch_sampler.batch_sampler
    keeps_order = getattr(getattr(dataloader, "base_dataloader", dataloader), "in_order", True)
    is_stream = isinstance(getattr(dataloader, "dataset", None), torch.utils.data.IterableDataset)
    if type(batch_sampler) is not torch.utils.data.BatchSampler or is_stream or not keeps_order:
        yield order
        return

    sampler = batch_sampler.sampler
    batch_sampler.sampler = _WatchedSampler(sampler, order)
    try:
        yield order
    finally:
        batch_sampler.sampler = sampler


def labels_confirm_order(columns: Columns, order: Sequence[int], outputs: Outputs) -> bool:
    """Return whether the labels that the Trainer gathered are those of the dataset in this order."""
    stored = next((columns[name] for name in LABEL_COLUMNS if name in columns), None)
    if stored is None or outputs.labels is None:
        return False
    expected = [np.ravel(stored[index]).tolist() for index in order]
    if all(labels == expected[0] for labels in expected):  # They would fit any order.
        return False
    for labels, gathered in zip(expected, outputs.labels, strict=False):
        padded = np.ravel(gathered).tolist()
        is_whole = padded[: len(labels)] == labels
        lacks_start_token = len(labels) > 1 and padded[: len(labels) - 1] == labels[1:]  # Whisper's collator cuts it.
        if not is_whole and not lacks_start_token:
            return False
    return True


# The values


def read_columns(dataset: Any, names: Sequence[str]) -> Columns:
    """Return those of the columns that the dataset has, in the dataset's own order."""
    if isinstance(dataset, torch.utils.data.Subset) and _is_arrow(dataset.dataset):
        return _read_arrow_columns(dataset.dataset.select(dataset.indices), names)
    if _is_arrow(dataset):
        return _read_arrow_columns(dataset, names)

    with _keep_random_state():  # Reading an example may augment it, which must not change the training.
        first = dataset[0]
        columns: Columns = {name: [] for name in names if hasattr(first, "keys") and name in first}
        if not columns:
            return {}
        for index in range(len(dataset)):
            example = dataset[index]
            for name, values in columns.items():
                value = example.get(name)
                values.append(value.tolist() if hasattr(value, "tolist") else value)
    return columns


def _is_arrow(dataset: object) -> bool:
    datasets = sys.modules.get("datasets")
    return isinstance(dataset, getattr(datasets, "Dataset", ()))


def _read_arrow_columns(dataset: Any, names: Sequence[str]) -> Columns:
    """Read the stored values. The Arrow format runs no transform, and decodes no audio."""
    present = [name for name in names if name in dataset.column_names]
    if not present:
        return {}
    columns: Columns = dataset.with_format("arrow").select_columns(present)[:].to_pydict()
    for name in present:
        class_names = getattr(dataset.features[name], "names", None)
        if class_names and name not in LABEL_COLUMNS:
            name_of = dict(enumerate(class_names))
            columns[name] = [name_of.get(number) for number in columns[name]]
    return columns


@contextmanager
def _keep_random_state() -> Iterator[None]:
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
