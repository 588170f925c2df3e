"""Estimates how many lines the labels of a chart's events need, so that its axis can leave room for them.

Each label starts at its event's vertical line, and takes the highest line of text that has room for it:

    |spike                    kept|
    |  |diverged                  |

`label_places` chooses the final places, when the curves have been drawn.
"""

from collections.abc import Sequence
from typing import NamedTuple

from reportgen.charts.axes import share_of
from reportgen.charts.chart import Chart, Event

# These are shares of the plot's width.
_CHARACTER_WIDTH = 0.0165
_GAP_BETWEEN_LABELS = 0.03


class EventLabel(NamedTuple):
    """Where the label of an event stands."""

    event: Event
    line: int
    """The line of text, counted from 0 at the top."""
    left: float
    right: float
    """This and `left` are the label's ends, as shares of the plot's width."""
    runs_left: bool
    """Whether the label is left of the event, because there is no room on the right."""


def place_event_labels(events: Sequence[Event], chart: Chart) -> list[EventLabel]:
    """Return a place for the label of each event that has a label and starts within the plot."""
    placed: list[EventLabel] = []
    for event in events:
        if not event.label or not event.steps:
            continue
        position = share_of_width(chart, event.steps[0])
        if not 0 <= position <= 1:
            continue

        width = _CHARACTER_WIDTH * len(event.label) + _GAP_BETWEEN_LABELS
        runs_left = position + width > 1
        if runs_left:
            left, right = position - width, position
        else:
            left, right = position, position + width
        line = _first_free_line(left, right, placed)
        placed.append(EventLabel(event, line, left, right, runs_left))
    return placed


def share_of_width(chart: Chart, step: float) -> float:
    """Return how far across the plot a step lies, from 0 to 1."""
    place = float(chart.place([step])[0])
    return share_of(chart.x, place)


def _first_free_line(left: float, right: float, placed: Sequence[EventLabel]) -> int:
    taken = {label.line for label in placed if left < label.right and label.left < right}
    line = 0
    while line in taken:
        line += 1
    return line
