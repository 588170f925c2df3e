"""A Trainer callback that writes the report."""

import dataclasses
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from reportgen.commands.pipeline import render_run
from reportgen.config.loading import ConfigSource, load_config
from reportgen.publish.atomic import write_atomically
from reportgen.publish.hub import FOLDER
from reportgen.run import Setup
from reportgen.sources.header import checkpoint_folder
from reportgen.sources.pickled import attributes
from reportgen.sources.requested import with_config_text
from reportgen.sources.setup import make_setup
from reportgen.sources.source import STATE, Source

_log = logging.getLogger("reportgen")


class ReportCallback(TrainerCallback):  # type: ignore[misc]
    """Writes `<output_dir>/report/` when training ends, and with `every_save` at each checkpoint too.

    It also saves the final trainer_state.json and logs the fp16 loss scale. A failure is logged as
    a warning, and never stops training.
    """

    def __init__(self, *, config: ConfigSource = None, name: str | None = None, every_save: bool = False) -> None:
        self._config = config
        self._name = name
        self._every_save = every_save

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.is_world_process_zero:
            with _survived("will not be able to write its report"):  # Better to hear it now than after days.
                load_config(self._config)

    def on_log(self, args: Any, state: Any, control: Any, optimizer: Any = None, **_: Any) -> None:
        # The row is stored before this event, so a key added to `logs` would never reach the state.
        with _survived("could not record the fp16 loss scale"):
            if (
                state.log_history
                and "loss" in state.log_history[-1]
                and (scale := _loss_scale(args, optimizer)) is not None
            ):
                state.log_history[-1].setdefault("fp16_scale", scale)

    def on_save(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if self._every_save and state.is_world_process_zero:
            with _survived("could not write the report"):
                self._write(args, Path(args.output_dir, f"checkpoint-{state.global_step}", STATE), model)

    def on_train_end(self, args: Any, state: Any, control: Any, model: Any = None, **_: Any) -> None:
        if state.is_world_process_zero:
            with _survived("could not write the report"):
                path = Path(args.output_dir, STATE)
                write_atomically(path, _encoded(state))
                self._write(args, path, model)

    def _write(self, args: Any, state_file: Path, model: Any) -> None:
        config, folder = load_config(self._config), Path(args.output_dir).resolve()
        source = Source(self._name or folder.name, folder, (state_file,), setup=_setup(args, model))
        source = with_config_text(source, config, alone=True)
        render_run(source, config).write(folder / FOLDER, force=False)


@contextmanager
def _survived(consequence: str) -> Iterator[None]:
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
    return float(scale) if isinstance(scale, int | float) else None


def _encoded(state: Any) -> bytes:
    """As save_state() writes it, but without the checkpoint's path: push_to_hub() uploads this file."""
    fields = dataclasses.asdict(state)
    if fields.get("best_model_checkpoint"):
        fields["best_model_checkpoint"] = checkpoint_folder(str(fields["best_model_checkpoint"]))
    return (json.dumps(fields, indent=2, sort_keys=True, default=_plain) + "\n").encode()


def _plain(value: Any) -> object:
    """A script may log tensors and numpy values."""
    return value.tolist() if hasattr(value, "tolist") else None


def _setup(args: Any, model: Any) -> Setup:
    adapter = next(iter(getattr(model, "peft_config", {}).values()), None)
    own = {"architectures": type(model).__name__} if model is not None and adapter is None else {}
    return make_setup(attributes(args), attributes(getattr(model, "config", None)) | own, attributes(adapter))
