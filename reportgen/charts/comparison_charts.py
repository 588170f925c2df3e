"""Makes the charts of a comparison: the result against the settings, and each series that the runs share."""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from reportgen.analysis.comparison.digest import Digest, Track
from reportgen.analysis.comparison.ranking import Group, Section, as_numbers, placed, settings_tried
from reportgen.analysis.comparison.seeds import shared_setting
from reportgen.analysis.smoothing import evenly_spaced
from reportgen.charts.axes import position_axis, setting_axis, value_axis, with_room
from reportgen.charts.chart import SERIES, Axis, Chart, Colour, Curve, Note, Panel
from reportgen.charts.curves import dash_overlapping, edge_notes
from reportgen.config import schema
from reportgen.run import Floats, Setting
from reportgen.wording import natural_order, number

Colours = Mapping[str, Colour]

_LENGTHS_APART = 20
_AXIS_LABELS = {"steps": "step", "epochs": "epoch", "progress": "share of the plan (%)"}
_GRID_POINTS = 60
_MOST_MARKERS = 30
# All grey curves of a figure share this many points, which bounds the page whatever the number of runs.
_GREY_POINTS, _FEWEST_POINTS = 5000, 5

_MOST_CATEGORIES = 6
_MOST_SETTINGS = 4


def group_colours(section: Section, settings: schema.Comparison) -> dict[str, Colour]:
    """Return each group's colour. It follows from the name, so that it stays the same when other runs are added."""
    colours: dict[str, Colour] = {}
    for group in section.groups:
        for name in (group.name, *(run.name for run in group.runs)):
            if name in settings.colours:
                colours.setdefault(group.name, settings.colours[name])
    chosen = section.groups if len(section.groups) <= len(SERIES) else section.groups[: settings.highlight]
    for name in sorted({group.name for group in chosen} - colours.keys(), key=natural_order):
        wish = zlib.crc32(name.encode(errors="replace"))
        in_turn = ((wish + further) % len(SERIES) for further in range(len(SERIES)))
        colours[name] = next(colour for colour in in_turn if colour not in colours.values())
    return colours


def shared_series(section: Section) -> list[str]:
    """Return the series that several runs have: the headline metric, then other outcomes, then settings."""
    having = Counter(name for run in section.runs for name, track in run.tracks.items() if len(track.values) > 1)
    examples = {name: track for run in section.runs for name, track in run.tracks.items()}
    names = [name for name, runs in having.most_common() if runs > 1]
    return sorted(
        names, key=lambda name: (name != section.main, examples[name].direction is None, not examples[name].is_loss)
    )


def overlay(name: str, section: Section, colours: Colours, settings: schema.Comparison) -> Chart | None:
    """Return a chart of one series with a curve for each group. The caller gives it a slug."""
    axis = _axis(section.runs, settings)
    curves = [curve for group in section.groups if (curve := _curve(name, group, colours.get(group.name), axis))]
    if not curves:
        return None
    example = next(run.tracks[name] for run in section.runs if name in run.tracks)
    suffix = "%" if example.in_percent else ""
    y = value_axis(
        value_label(example), [part for one in curves for part in (one.y, *(one.band or ()))], "auto", decades=True
    )
    points = max(_FEWEST_POINTS, _GREY_POINTS // len(curves))
    curves = [_finished(curve, y, suffix, points) for curve in curves]
    x = position_axis(_AXIS_LABELS[axis], max(float(curve.x.max()) for curve in curves), whole=axis == "steps")
    return Chart("", example.wording.title, x, (Panel(y, dash_overlapping(curves, y)),))


def value_label(track: Track) -> str:
    """Return the label of the vertical axis for a series."""
    if track.in_percent:
        return f"{track.wording.phrase} (%)"
    return track.wording.phrase


def _axis(runs: Sequence[Digest], settings: schema.Comparison) -> schema.ComparisonAxis:
    if settings.axis != "auto":
        return settings.axis
    if any(run.unit == "epoch" for run in runs) and all(run.steps_per_epoch for run in runs):
        return "epochs"
    lengths = [run.max_steps or run.global_step or 1 for run in runs]
    are_far_apart = max(lengths) > _LENGTHS_APART * min(lengths)
    if are_far_apart and all(run.max_steps for run in runs):
        return "progress"
    return "steps"


def _line(name: str, run: Digest, axis: schema.ComparisonAxis) -> tuple[Floats, Floats] | None:
    track = run.tracks.get(name)
    steps_per_unit = {"steps": 1, "epochs": run.steps_per_epoch, "progress": run.max_steps and run.max_steps / 100}[
        axis
    ]
    if track is None or not track.values or not steps_per_unit:
        return None
    return np.minimum(np.array(track.steps) / steps_per_unit, 1e100), np.array(track.values)


def _curve(name: str, group: Group, colour: Colour, axis: schema.ComparisonAxis) -> Curve | None:
    """Return a group's curve.

    For several runs it is their mean and deviation, over the steps that all of them reach.
    """
    lines = [line for run in group.counted or group.runs if (line := _line(name, run, axis))]
    if len(lines) <= 1:
        if not lines:
            return None
        return Curve(group.name, group.name, colour, *lines[0])
    grid = np.unique(np.concatenate([x for x, _ in lines]))
    grid = grid[(grid >= max(x[0] for x, _ in lines)) & (grid <= min(x[-1] for x, _ in lines))]
    if not len(grid):
        return None
    grid = grid[evenly_spaced(len(grid), _GRID_POINTS)]
    values = np.array([np.interp(grid, x, y) for x, y in lines])
    mean, deviation = values.mean(axis=0), values.std(axis=0, ddof=1)
    band = None if colour is None else (mean - deviation, mean + deviation)
    return Curve(group.name, group.name, colour, grid, mean, band=band)


def _finished(curve: Curve, axis: Axis, suffix: str, grey_points: int) -> Curve:
    if curve.colour is None:
        kept = evenly_spaced(len(curve.x), grey_points)
        return replace(curve, x=curve.x[kept], y=curve.y[kept], suffix=suffix)
    notes = tuple(edge_notes(curve.x, curve.y, axis, suffix))
    return replace(curve, style="markers" if len(curve.x) <= _MOST_MARKERS else "line", notes=notes, suffix=suffix)


def against_settings(section: Section, colours: Colours) -> list[Chart]:
    """Return one chart with a line for each value if two settings form a grid, and otherwise a chart for each."""
    whole, section = section, placed(section)
    has_failures = any(group.has_failed or not group.scores for group in whole.groups if group not in section.groups)
    tried, track = settings_tried(section), section.example
    if track is None or not any(group.scores for group in section.groups):
        return []
    axes = {name: axis for name, values in tried.items() if (axis := _axis_of_a_setting(name, values))}
    if len(tried) == len(axes) == 2:
        (across, values), (by_line, others) = tried.items()
        is_grid = len(set(zip(values, others, strict=True))) == len(values) > len(set(values))
        if is_grid and len(set(others)) <= len(SERIES):
            return [_lines(section, track, *axes[across], by_line, others, has_failures)]
    return [_points(section, track, colours, *axis) for axis in list(axes.values())[:_MOST_SETTINGS]]


def _axis_of_a_setting(name: str, values: Sequence[Setting]) -> tuple[Axis, list[float]] | None:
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
