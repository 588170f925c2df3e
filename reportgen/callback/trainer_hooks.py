"""Lets a callback watch the Trainer's methods, where the Trainer's events say too little.

No event has the Trainer, the predictions or the dataset as the user gave it. `add_callback()` fires no event, and
neither does the `predict()` of some subclasses. So a few methods are wrapped. A wrapper passes on the arguments, the
result and any error as they are, and does nothing else for a Trainer that has no `MethodWatcher` among its callbacks.

The classes are wrapped, and not one Trainer. A wrapper on the instance would come too late for the first evaluation,
would make a cycle that keeps the model in memory, and could not be pickled.
"""

import functools
import inspect
import logging
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Any

import transformers

_log = logging.getLogger("reportgen")

EVALUATING_METHODS = ("evaluate", "predict")
LOOPS = ("evaluation_loop", "prediction_loop")  # The second is the legacy loop of transformers 4.
_WATCHED_METHODS = (*EVALUATING_METHODS, *LOOPS, "train", "create_model_card")

_wrappers: weakref.WeakSet[Callable[..., Any]] = weakref.WeakSet()


@dataclass
class Call:
    """One call of a Trainer's method."""

    trainer: Any
    method: str
    arguments: dict[str, Any]
    """By name, in the order of the signature. It has the defaults, and not `self`."""
    has_returned: bool = False
    """It stays False if the method raises an error."""
    result: Any = None


class MethodWatcher(ABC):
    """A callback that is told of the calls of its Trainer's methods, on the main process."""

    is_replaced = False
    """Whether the Trainer has a later watcher, as when a notebook's cell has run twice. Only the last one works."""

    @abstractmethod
    def watch(self, call: Call) -> AbstractContextManager[None]:
        """Return the context in which the method runs. It must raise no error of its own."""


@contextmanager
def log_errors(consequence: str) -> Iterator[None]:
    """Log any error as a warning, so that the report can never stop a training."""
    try:
        yield
    except Exception as error:
        _log.warning("reportgen %s: %s", consequence, error)


def wrap_trainer_classes() -> None:
    """Wrap the methods of the Trainer and of each subclass that exists now, unless they are already wrapped."""
    unvisited = [transformers.Trainer]
    while unvisited:
        trainer_class = unvisited.pop()
        unvisited += trainer_class.__subclasses__()
        for owner in trainer_class.__mro__:  # A mixin may have the method.
            for name in _WATCHED_METHODS:
                _replace_method(owner, name, _make_watched)
    _replace_method(transformers.Trainer, "add_callback", _make_wrap_new_classes)


def _replace_method(owner: type, name: str, make_wrapper: Callable[[Any, str], Callable[..., Any]]) -> None:
    method = vars(owner).get(name)
    if inspect.isfunction(method) and method not in _wrappers:
        wrapper = functools.wraps(method)(make_wrapper(method, name))
        _wrappers.add(wrapper)
        setattr(owner, name, wrapper)


def _make_wrap_new_classes(method: Callable[..., Any], _name: str) -> Callable[..., Any]:
    """A subclass of the Trainer may have been defined since the callback was made."""

    def wrapper(*positional: Any, **named: Any) -> Any:
        with log_errors("cannot watch the Trainer"):
            wrap_trainer_classes()
        return method(*positional, **named)

    return wrapper


def _make_watched(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    def wrapper(self: Any, *positional: Any, **named: Any) -> Any:
        watcher = _choose_watcher(self)
        if watcher is None or not self.is_world_process_zero():
            return method(self, *positional, **named)

        call = Call(self, name, _name_arguments(method, positional, named))
        with watcher.watch(call):
            call.result = method(self, *positional, **named)
            call.has_returned = True
        return call.result

    return wrapper


def _choose_watcher(trainer: Any) -> MethodWatcher | None:
    """Return the Trainer's last watcher, and tell any others that it replaces them."""
    handler = getattr(trainer, "callback_handler", None)
    watchers = [callback for callback in getattr(handler, "callbacks", ()) if isinstance(callback, MethodWatcher)]
    for watcher in watchers:
        watcher.is_replaced = watcher is not watchers[-1]
    return watchers[-1] if watchers else None


def _name_arguments(method: Callable[..., Any], positional: tuple[Any, ...], named: dict[str, Any]) -> dict[str, Any]:
    try:
        bound = inspect.signature(method).bind(None, *positional, **named)
    except (TypeError, ValueError):  # The method itself will tell the user what is wrong.
        return {}
    bound.apply_defaults()
    return dict(list(bound.arguments.items())[1:]) | named
