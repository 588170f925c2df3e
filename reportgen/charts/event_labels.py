"""Places the labels of a chart's events so that none covers another."""

from collections.abc import Sequence

from reportgen.charts.axes import share_of
from reportgen.charts.chart import Chart, Event

# The widths of a label's character and of the gap between labels, as shares of the plot's.
_CHARACTER, _GAP = 0.0165, 0.03


def label_places(events: Sequence[Event], chart: Chart) -> list[tuple[Event, int, bool]]:
    """Return each labelled event, its line counted from the top, and whether its label runs to the left."""
    taken: list[tuple[int, float, float]] = []
    placed = []
    for event in events:
        if not (event.label and event.steps) or not 0 <= (along := across(chart, event.steps[0])) <= 1:
            continue
        width = _CHARACTER * len(event.label) + _GAP
        is_leftward = along + width > 1
        left, right = (along - width, along) if is_leftward else (along, along + width)
        line = 0
        while any(line == other and left < end and start < right for other, start, end in taken):
            line += 1
        taken.append((line, left, right))
        placed.append((event, line, is_leftward))
    return placed


def across(chart: Chart, step: float) -> float:
    """Return how far across the plot a step lies, from 0 to 1."""
    return share_of(chart.x, float(chart.place([step])[0]))
