"""Works out, from the calls of a Trainer's methods, which evaluations were made.

The calls nest. `evaluate()` calls itself for each set of a dict, a subclass calls that of its parent, and another
callback may evaluate again from within `on_evaluate`. Each run of the evaluation loop is one evaluation. It belongs
to the innermost `evaluate()` or `predict()`, whose result has the metrics that the user gets.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

from reportgen.callback.provenance import count_examples
from reportgen.callback.trainer_hooks import Call, log_errors
from reportgen.run import Final, Setup
from reportgen.sources.assemble.public_keys import PublicKeys, remove_private_text

_CONSEQUENCE = "could not record an evaluation"
_DEFAULT_PREFIXES = {"evaluate": "eval", "predict": "test"}


@dataclass(frozen=True)
class Evaluation:
    """An evaluation that has just ended. Its prefix and its keys have no path or address."""

    prefix: str
    metrics: dict[str, float]
    examples: int | None
    dataset: Any
    """As the user gave it, with the columns that the model ignores. It is None if unknown."""
    output: Any
    """The result of the evaluation loop, or None if a subclass has a loop of its own."""


@dataclass
class _OpenCall:
    """An `evaluate()` or `predict()` that has not returned yet."""

    call: Call
    loops: list[Call] = field(default_factory=list)
    """The loops that it ran itself."""
    inner_prefixes: list[str] = field(default_factory=list)
    """The prefixes of the evaluations that the calls within it have made."""
    is_in_loop: bool = False


class EvaluationWatcher:
    """Follows the calls. It refers to no Trainer once they have returned."""

    def __init__(self) -> None:
        self._open: list[_OpenCall] = []

    @contextmanager
    def watch_loop(self, call: Call) -> Iterator[None]:
        """Keep the result of a loop for the call that ran it. A subclass's loop counts, and not its parent's."""
        if not self._open or self._open[-1].is_in_loop:
            yield
            return
        caller = self._open[-1]
        caller.is_in_loop = True
        try:
            yield
        finally:
            caller.is_in_loop = False
        caller.loops.append(call)

    @contextmanager
    def watch_call(
        self, call: Call, add: Callable[[Any, Evaluation], None], amend: Callable[[Any, str, dict[str, float]], None]
    ) -> Iterator[None]:
        """Pass on each evaluation of an `evaluate()` or `predict()` to `add`.

        If a subclass returns the evaluation of its parent, `amend` gets the prefix and the metrics that it returns.
        """
        opened = _OpenCall(call)
        self._open.append(opened)
        try:
            yield
            with log_errors(_CONSEQUENCE):
                self._finish(opened, add, amend)
        finally:
            self._open.pop()
            if self._open:
                self._open[-1].inner_prefixes += opened.inner_prefixes

    def _finish(
        self,
        opened: _OpenCall,
        add: Callable[[Any, Evaluation], None],
        amend: Callable[[Any, str, dict[str, float]], None],
    ) -> None:
        call = opened.call
        prefix = _prefix_of(call)
        returned = _metrics_of(call.result)
        if opened.loops:
            made = [_read_loop(loop, opened) for loop in opened.loops]
        elif opened.inner_prefixes:
            if prefix in opened.inner_prefixes:
                longer = tuple(f"{inner}_" for inner in opened.inner_prefixes if inner.startswith(f"{prefix}_"))
                own = {key: value for key, value in returned.items() if not key.startswith(longer)}
                amend(call.trainer, *self._make_public(prefix, own))
            return
        else:
            made = _read_call_without_loop(call)

        for evaluation in made:
            opened.inner_prefixes.append(evaluation.prefix)
            public_prefix, metrics = self._make_public(evaluation.prefix, evaluation.metrics)
            add(call.trainer, replace(evaluation, prefix=public_prefix, metrics=metrics))

    def _make_public(self, prefix: str, metrics: dict[str, float]) -> tuple[str, dict[str, float]]:
        """Return a prefix and the metrics that have it, under the names that a report gives them."""
        own = {key: value for key, value in metrics.items() if key.startswith(f"{prefix}_")}
        prefixes = [prefix]
        for opened in self._open:
            prefixes += _prefixes_of_sets(_prefix_of(opened.call), _dataset_of(opened.call))
        scores, names = _remove_paths(prefixes, Final("", own, dict.fromkeys(own, prefix)), Setup()).finals
        return next(iter(names.prefixes.values())), dict(scores.values)


def public_setup(setup: Setup, eval_dataset: Any) -> Setup:
    """Return a setup whose selection metric has no path, even if an eval set is named after its file."""
    metric = setup.selection_metric or ""
    prefixes = _prefixes_of_sets("eval", eval_dataset)
    metric_prefixes = {}
    for prefix in prefixes:
        if metric.startswith(f"{prefix}_"):
            metric_prefixes[metric] = prefix
    return _remove_paths(prefixes, Final("", {metric: 0}, metric_prefixes), setup).setup


def _remove_paths(prefixes: Sequence[str], scores: Final, setup: Setup) -> PublicKeys:
    """Clean the scores and the prefixes together, so that sets whose names differ only in a folder stay apart."""
    keys = {f"{prefix}_loss": prefix for prefix in prefixes}
    return remove_private_text({}, [scores, Final("", dict.fromkeys(keys, 0), keys)], [], setup)


def _read_loop(loop: Call, caller: _OpenCall) -> Evaluation:
    metrics = _metrics_of(loop.result)
    if len(caller.loops) == 1:
        # A subclass for question answering computes its metrics after the loop.
        prefix = loop.arguments.get("metric_key_prefix")
        returned = _metrics_of(caller.call.result)
        if not any(key.startswith(f"{prefix}_") for key in returned) and returned:
            prefix = None  # The subclass has renamed the keys.
        prefix = prefix or _prefix_of(caller.call)
        metrics |= returned
    else:
        prefix = loop.arguments.get("metric_key_prefix") or _prefix_of(caller.call)

    loaded = getattr(loop.arguments.get("dataloader"), "dataset", None)
    dataset = _dataset_of(caller.call)
    is_loaded = count_examples(dataset) == count_examples(loaded) or count_examples(loaded) is None
    if len(caller.loops) > 1 or isinstance(dataset, dict) or not is_loaded:  # A subclass has chosen the examples.
        dataset = loaded
    examples = count_examples(dataset) or getattr(loop.result, "num_samples", None)
    return Evaluation(prefix, metrics, examples, dataset, loop.result)


def _read_call_without_loop(call: Call) -> list[Evaluation]:
    """Return the evaluation of a subclass that runs the model itself. Its data may be anything, so it is left out."""
    prefix = _prefix_of(call)
    metrics = _metrics_of(call.result)
    if not any(key.startswith(f"{prefix}_") for key in metrics):
        return []
    return [Evaluation(prefix, metrics, examples=None, dataset=None, output=None)]


def _prefix_of(call: Call) -> str:
    return str(call.arguments.get("metric_key_prefix") or _DEFAULT_PREFIXES[call.method])


def _dataset_of(call: Call) -> Any:
    """Return the dataset of a call, or its dict of datasets."""
    given = next((value for name, value in call.arguments.items() if name.endswith("dataset")), None)
    own = call.trainer.eval_dataset
    if given is None and call.method == "evaluate":
        return own
    if isinstance(given, str) and isinstance(own, dict):
        return own.get(given)
    return given


def _prefixes_of_sets(prefix: str, dataset: Any) -> list[str]:
    if not isinstance(dataset, dict):
        return []
    return [f"{prefix}_{name}" for name in dataset]


def _metrics_of(result: Any) -> dict[str, float]:
    """Return the numbers among the metrics in a method's result. A metric may also be a list, a text or a table."""
    metrics = getattr(result, "metrics", result)
    if not isinstance(metrics, Mapping):
        return {}
    numbers = {}
    for key, value in metrics.items():
        is_scalar_array = getattr(value, "ndim", None) == 0
        number = value.item() if is_scalar_array else value
        if isinstance(number, int | float) and not isinstance(number, bool):
            numbers[str(key)] = float(number)
    return numbers
