"""Gives each training of a notebook the arguments that its source shows.

The source may have been edited since it ran, and the cells may have run in any order. So the arguments count only if
they agree with the bar and the table.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from reportgen.sources.formats.launch import Launch
from reportgen.sources.formats.logged_arguments import setup_from_arguments
from reportgen.sources.formats.notebook.arguments import UNKNOWN, Arguments, common_arguments, is_literal
from reportgen.sources.formats.notebook.outputs import NotebookCell, Widget
from reportgen.sources.formats.notebook.table import parse_lines
from reportgen.sources.formats.notebook.tracing import ARGUMENTS_CLASS, TooComplex, Tracer, TrainCall
from reportgen.sources.values import as_positive, as_step

_SELECTION_ARGUMENTS = ("load_best_model_at_end", "metric_for_best_model", "greater_is_better")


def train_calls_by_cell(cells: Sequence[NotebookCell], order: Sequence[int]) -> dict[int, list[TrainCall]]:
    """Return the calls of `train()` by the number of their cell. `order` has the indices of the parts that ran."""
    if not any(ARGUMENTS_CLASS.search(cell.source) for cell in cells):
        return {}
    by_number = {cells[index].number: cells[index] for index in order}  # The last part of a cell has its error.
    not_yet_reached = sorted(by_number, reverse=True)

    tracer = Tracer()
    calls: dict[int, list[TrainCall]] = {}
    try:
        for number, cell in by_number.items():
            # A cell above that ran later may have run before as well. A notebook keeps only its latest count.
            while not_yet_reached and not_yet_reached[-1] <= number:
                above = not_yet_reached.pop()
                if above != number:
                    tracer.forget_cell(by_number[above].source)
            calls[number] = tracer.trace_cell(cell.source)
            if cell.crash:
                tracer.forget_cell(cell.source)
    except (TooComplex, RecursionError):
        pass  # The remaining trainings have no known arguments.
    return calls


def calls_of_trainings(calls: list[TrainCall], training_count: int) -> list[TrainCall]:
    """Return the call behind each of a cell's trainings. If they cannot be paired, each gets what all calls share."""
    if len(calls) == training_count and not any(call.is_conditional for call in calls):
        return calls
    arguments = common_arguments([call.arguments for call in calls])
    may_resume = any(call.may_resume for call in calls)
    return [TrainCall(arguments, may_resume, is_conditional=True)] * training_count


def add_arguments(launch: Launch, call: TrainCall, widget: Widget | None) -> Launch:
    """Return the launch with the literal arguments that are safe to publish, unless its outputs contradict them."""
    arguments = call.arguments
    known = {name: value for name, value in arguments.values.items() if is_literal(value)}
    if not known:
        return launch
    contradicted = _contradicted_argument(arguments, launch, widget)
    if contradicted:
        notice = (
            f"Left out the training arguments in the notebook's code, because the output contradicts {contradicted}."
        )
        return replace(launch, notices=(*launch.notices, notice))

    if "max_steps" not in known:  # It would override the epochs.
        known.pop("num_train_epochs", None)
    save_steps = None
    if known.get("save_strategy") == "steps":
        save_steps = _interval_in_steps(known.get("save_steps"), launch)
    if known.get("load_best_model_at_end") and not _shows_the_selection(call, save_steps, launch, widget):
        for name in _SELECTION_ARGUMENTS:
            known.pop(name, None)

    notice = "The training arguments are taken from the notebook's code."
    return replace(
        launch,
        plan=replace(launch.plan, save_steps=save_steps),
        setup=setup_from_arguments(known, {}),
        notices=(*launch.notices, notice),
    )


def _shows_the_selection(call: TrainCall, save_steps: int | None, launch: Launch, widget: Widget | None) -> bool:
    """Return whether the notebook shows how the best checkpoint was selected, and all that competed for it."""
    arguments = call.arguments
    if not isinstance(arguments.get("metric_for_best_model"), str) or arguments.get("greater_is_better") is UNKNOWN:
        return False
    if arguments.get("save_strategy") not in ("epoch", "best") and save_steps is None:
        return False
    if call.may_resume or launch.origin.unit == "row":
        return False
    if widget and widget.is_by_epoch and widget.progress:
        # A line that was overwritten may have been the best.
        epochs_begun = math.ceil(widget.progress.epoch)
        if launch.ending.step == launch.plan.max_steps or launch.plan.max_steps is None:
            epochs_begun = widget.progress.planned_epochs or 0
        trained_lines = [line for line in parse_lines(widget, "") if line.get("epoch") or "loss" in line]
        return len(trained_lines) >= epochs_begun
    return True


def _interval_in_steps(interval: object, launch: Launch) -> int | None:
    """Return an interval such as save_steps as a number of steps. One below 1 is a share of the planned steps."""
    value = as_positive(interval)
    if value is None or launch.origin.unit != "step":
        return None
    if value >= 1:
        return as_step(value)
    return math.ceil(value * launch.plan.max_steps) if launch.plan.max_steps else None


def _contradicted_argument(arguments: Arguments, launch: Launch, widget: Widget | None) -> str | None:
    """Return the name of an argument with which the Trainer would have shown something else, or None."""
    progress = widget.progress if widget else None
    total = progress.total if progress else launch.plan.max_steps
    max_steps = arguments.get("max_steps")
    if total and as_positive(max_steps) not in (None, total):
        return "max_steps"
    if widget is None or progress is None:
        return None

    epochs = as_positive(arguments.get("num_train_epochs"))
    if epochs and max_steps == -1 and progress.planned_epochs not in (None, math.ceil(epochs)):
        return "num_train_epochs"

    strategy = arguments.values.get("eval_strategy", arguments.values.get("evaluation_strategy"))
    shown_strategy = "epoch" if widget.is_by_epoch else "steps" if widget.has_evaluations else "no"
    if isinstance(strategy, str) and widget.titles and strategy != shown_strategy:
        return "eval_strategy"

    interval = _interval_in_steps(arguments.get("eval_steps"), launch)
    if interval and shown_strategy == "steps":
        # The last step may be evaluated too, and a callback may ask for the first.
        steps = [line.get("step", 0) for line in parse_lines(widget, "")]
        regular_steps = [step for step in steps if step not in (0, 1, launch.ending.step)]
        if any(step % interval for step in regular_steps) or _skips_a_step(regular_steps, interval):
            return "eval_steps"
    return None


def _skips_a_step(steps: list[float], interval: int) -> bool:
    return any(later - earlier > interval for earlier, later in itertools.pairwise(steps))
