"""Makes the charts of a sweep's result against the settings that it varied."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from reportgen.analysis.comparison.digest import Track
from reportgen.analysis.comparison.ranking import Group, Section
from reportgen.analysis.comparison.seeds import shared_setting
from reportgen.analysis.comparison.settings_tried import as_numbers, placed, settings_tried
from reportgen.charts.axes import setting_axis, value_axis, with_room
from reportgen.charts.chart import Axis, Chart, Curve, Note, Panel
from reportgen.charts.overlays import Colours, value_label
from reportgen.charts.palette import SERIES
from reportgen.run import Setting
from reportgen.wording import natural_order, number

_MOST_CATEGORIES = 6
_MOST_SETTINGS = 4


def against_settings(section: Section, colours: Colours) -> list[Chart]:
    """Return one chart with a line for each value if two settings form a grid, and otherwise a chart for each."""
    whole, section = section, placed(section)
    has_failures = any(group.has_failed or not group.scores for group in whole.groups if group not in section.groups)
    tried, track = settings_tried(section), section.example
    if track is None or not any(group.scores for group in section.groups):
        return []
    axes = {name: axis for name, values in tried.items() if (axis := _axis(name, values))}
    if len(tried) == len(axes) == 2:
        (across, values), (by_line, others) = tried.items()
        is_grid = len(set(zip(values, others, strict=True))) == len(values) > len(set(values))
        if is_grid and len(set(others)) <= len(SERIES):
            return [_lines(section, track, *axes[across], by_line, others, has_failures)]
    return [_points(section, track, colours, *axis) for axis in list(axes.values())[:_MOST_SETTINGS]]


def _axis(name: str, values: Sequence[Setting]) -> tuple[Axis, list[float]] | None:
    """Return a setting's axis and each group's place on it, or None if it has too many words to show."""
    if numbers := as_numbers(values):
        return setting_axis(name, numbers), numbers
    categories = sorted({str(value) for value in values})
    if len(categories) > _MOST_CATEGORIES:
        return None
    axis = Axis(name, -0.5, len(categories) - 0.5, marks=tuple(enumerate(categories)))
    return axis, [categories.index(str(value)) for value in values]


def _lines(
    section: Section, track: Track, x: Axis, places: list[float], name: str, values: list[Setting], has_failures: bool
) -> Chart:
    """With `has_failures`, some failed runs have no known place, and the empty cells are marked for them."""
    means = np.array([np.nan if group.mean is None else group.mean for group in section.groups])
    y = value_axis(value_label(track), [means[np.isfinite(means)]], "linear")
    y = with_room(y, means[0], below=track.direction == "min", labels=1)
    curves = []
    for colour, value in enumerate(
        sorted(set(values), key=lambda one: (as_numbers([one]) or [], natural_order(str(one))))
    ):
        own = sorted((index for index, other in enumerate(values) if other == value), key=places.__getitem__)
        notes = tuple(note for index in own if (note := _note(section.groups[index], places[index], track, y)))
        empty = sorted(set(places) - {places[index] for index in own}) if has_failures else []
        notes += tuple(Note(place, y.high, "nan") for place in empty)
        label = f"{name} {number(value) if isinstance(value, float) else value}"
        curves.append(
            Curve(
                label, label, colour, np.array(places)[own], means[own], "markers", notes=notes, suffix=_suffix(track)
            )
        )
    return Chart("", f"{track.wording.title} by {x.label} and {name}", x, (Panel(y, tuple(curves)),))


def _note(group: Group, place: float, track: Track, y: Axis) -> Note | None:
    if group.mean is None:
        return Note(place, y.high, "nan")
    if group.rank == 1:
        text = track.metric.show(group.mean) + ", failed" * group.has_failed
        return Note(place, group.mean, "best", text, text_below=track.direction == "min")
    return Note(place, group.mean, "finding", "failed") if group.has_failed else None


def _points(section: Section, track: Track, colours: Colours, x: Axis, places: list[float]) -> Chart:
    scored = [(group, place) for group, place in zip(section.groups, places, strict=True) if group.scores]
    curves = []
    for group, place in scored:
        scores = np.array(list(group.scores.values()))
        curve = Curve(
            group.name, group.name, colours.get(group.name), np.full(len(scores), float(place)), scores, "points"
        )
        curves.append(replace(curve, suffix=_suffix(track)))
    if (
        section.has_seeds
        and len(set(places)) == len(places)
        and as_numbers([shared_setting(scored[0][0].runs, x.label) or 0])
    ):
        line = np.array(sorted((place, group.mean or 0) for group, place in scored), dtype=np.float64)
        curves.insert(0, Curve("mean", "mean", None, line[:, 0], line[:, 1], suffix=_suffix(track)))
    y = value_axis(value_label(track), [curve.y for curve in curves], "linear")
    return Chart("", f"{track.wording.title} by {x.label}", x, (Panel(y, tuple(curves)),))


def _suffix(track: Track) -> str:
    return "%" if track.in_percent else ""
