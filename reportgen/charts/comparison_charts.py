"""Makes the charts of a comparison: the result against the settings, and each series that the runs share.

A curve stands for a group, which is the runs that have the same settings. If a section has more groups than the
palette has colours, only the best groups get a colour and the others are grey.
"""

import zlib
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from reportgen.analysis.comparison.digest import Digest, Track
from reportgen.analysis.comparison.ranking import Group, Section
from reportgen.analysis.comparison.seeds import shared_setting
from reportgen.analysis.comparison.settings_tried import as_numbers, drop_groups_with_unknown_settings, settings_tried
from reportgen.analysis.comparison.spelling import Spelling
from reportgen.analysis.smoothing import evenly_spaced
from reportgen.charts.axes import make_room_for_labels, position_axis, setting_axis, value_axis
from reportgen.charts.chart import SERIES, Axis, Chart, Colour, Curve, Note, Panel, Style
from reportgen.charts.curves import dash_overlapping, edge_notes
from reportgen.config import schema
from reportgen.run import UNFINISHED, Floats, Setting
from reportgen.wording import natural_order

Colours = Mapping[str, Colour]
"""The colour of each group, by its name. A group that is missing is grey."""

_XUnit = schema.ComparisonAxis | Literal["rows", "log"]
_X_LABELS: dict[_XUnit, str] = {
    "steps": "step",
    "epochs": "epoch",
    "rows": "row",
    "progress": "share of the plan (%)",
    "log": "share of the log (%)",
}
_MAX_LENGTH_RATIO = 20  # Runs whose lengths differ by a larger factor are drawn by their progress, not by step.
_POINTS_OF_A_MEAN = 60  # The mean of several runs is drawn at no more steps than this.
_MOST_MARKERS = 30  # A curve with more points is drawn as a plain line.
# All grey curves of a figure share this many points, which bounds the page whatever the number of runs.
_GREY_POINTS = 5000
_FEWEST_GREY_POINTS = 5  # For each curve.

_MOST_CATEGORIES = 6  # A setting that is not a number gets no chart if it has more values.
_MOST_SETTING_CHARTS = 4
_DIGITS_OF_A_TICK = 3


class _SettingAxis(NamedTuple):
    """The horizontal axis for a setting."""

    axis: Axis
    places: list[float]
    """The place of each group on the axis, in the order of the section's groups."""


def group_colours(section: Section, settings: schema.Comparison) -> dict[str, Colour]:
    """Return each group's colour. It follows from the name, so that it stays the same when other runs are added.

    A colour that the user has given to a group, or to one of its runs, comes first.
    """
    colours: dict[str, Colour] = {}
    for group in section.groups:
        run_names = [run.name for run in group.runs]
        for name in (group.name, group.label, *run_names):
            if name in settings.colours:
                colours.setdefault(group.name, settings.colours[name])

    highlighted = section.groups
    if len(highlighted) > len(SERIES):
        highlighted = highlighted[: settings.highlight]
    uncoloured = {group.name for group in highlighted} - colours.keys()
    for name in sorted(uncoloured, key=natural_order):
        colours[name] = _free_colour(name, colours.values())
    return colours


def _free_colour(name: str, taken: Collection[Colour]) -> int:
    """Return the colour of the palette that a name hashes to or, if that is taken, the next free one."""
    start = zlib.crc32(name.encode(errors="replace"))
    in_order = [(start + offset) % len(SERIES) for offset in range(len(SERIES))]
    return next(colour for colour in in_order if colour not in taken)


# One series over the course of training


def shared_series(section: Section) -> list[str]:
    """Return the series that several runs have: the headline metric, then other outcomes, then settings."""
    run_counts: Counter[str] = Counter()
    example_tracks = {}
    for run in section.runs:
        for name, track in run.tracks.items():
            example_tracks[name] = track
            if len(track.values) > 1:
                run_counts[name] += 1

    def priority(name: str) -> tuple[bool, bool, bool]:
        track = example_tracks[name]
        return name != section.main, track.direction is None, not track.is_loss

    names = [name for name, run_count in run_counts.most_common() if run_count > 1]
    return sorted(names, key=priority)


def series_chart(name: str, section: Section, colours: Colours, settings: schema.Comparison) -> Chart | None:
    """Return a chart of one series with a curve for each group. The caller gives it a slug."""
    unit = _choose_x_unit(section.runs, settings)
    curves = []
    for group in section.groups:
        curve = _group_curve(name, group, colours.get(group.name), unit)
        if curve is not None:
            curves.append(curve)
    if not curves:
        return None

    tracks = [run.tracks[name] for run in section.runs if name in run.tracks]
    track = tracks[0]  # It gives the label and the unit.
    values_to_fit = []
    for curve in curves:
        values_to_fit.append(curve.y)
        if curve.band:
            values_to_fit.extend(curve.band)
    y = value_axis(_y_label(track), values_to_fit, "auto", log_if_far_apart=True)

    grey_points = max(_FEWEST_GREY_POINTS, _GREY_POINTS // len(curves))
    curves = [_finish_curve(curve, y, _suffix(track), grey_points) for curve in curves]
    end = max(float(curve.x.max()) for curve in curves)
    x = position_axis(_X_LABELS[unit], end, whole=unit in ("steps", "rows"))
    panel = Panel(y, dash_overlapping(curves, y))
    return Chart("", track.wording.title, x, (panel,))


def _choose_x_unit(runs: Sequence[Digest], settings: schema.Comparison) -> _XUnit:
    """Return the unit of the horizontal axis. Epochs and rows are never drawn as if they were steps."""
    if settings.axis in ("epochs", "progress"):
        return settings.axis
    units = {run.unit for run in runs}
    if units != {"step"}:
        if all(run.steps_per_epoch for run in runs):
            return "epochs"
        return "rows" if units == {"row"} else "log"
    if settings.axis == "steps":
        return "steps"
    lengths = [run.max_steps or run.global_step or 1 for run in runs]
    are_far_apart = max(lengths) > _MAX_LENGTH_RATIO * min(lengths)
    if are_far_apart and all(run.max_steps for run in runs):
        return "progress"
    return "steps"


def _group_curve(name: str, group: Group, colour: Colour, unit: _XUnit) -> Curve | None:
    """Return a group's curve, or None if it has nothing to draw.

    For several runs it is their mean and deviation, over the steps that all of them reach.
    """
    lines = []
    for run in group.counted or group.runs:
        line = _run_line(name, run, unit)
        if line is not None:
            lines.append(line)
    if not lines:
        return None
    if len(lines) == 1:
        x, y = lines[0]
        return Curve(group.label, group.label, colour, x, y)

    shared_x = _shared_places([x for x, _ in lines])
    if not len(shared_x):
        return None
    shared_x = shared_x[evenly_spaced(len(shared_x), _POINTS_OF_A_MEAN)]
    values = np.array([np.interp(shared_x, x, y) for x, y in lines])
    mean = values.mean(axis=0)
    deviation = values.std(axis=0, ddof=1)
    band = None
    if colour is not None:
        band = (mean - deviation, mean + deviation)
    return Curve(group.label, group.label, colour, shared_x, mean, band=band)


def _run_line(name: str, run: Digest, unit: _XUnit) -> tuple[Floats, Floats] | None:
    """Return the x and y of a run's series, or None if the run lacks the series or cannot be placed in this unit."""
    track = run.tracks.get(name)
    steps_per_unit = _steps_per_unit(run, unit)
    if track is None or not track.values or not steps_per_unit:
        return None
    x = np.minimum(np.array(track.steps) / steps_per_unit, 1e100)
    return x, np.array(track.values)


def _steps_per_unit(run: Digest, unit: _XUnit) -> float | None:
    if unit in ("steps", "rows"):
        return 1
    if unit == "log":
        return (run.global_step or 0) / 100
    if unit == "epochs":
        return run.steps_per_epoch
    if run.max_steps:
        return run.max_steps / 100  # Progress is in percent.
    return None


def _shared_places(places_by_run: list[Floats]) -> Floats:
    """Return each place at which a run has a value, within the stretch that all runs cover."""
    latest_start = max(places[0] for places in places_by_run)
    earliest_end = min(places[-1] for places in places_by_run)
    all_places = np.unique(np.concatenate(places_by_run))
    shared: Floats = all_places[(all_places >= latest_start) & (all_places <= earliest_end)]
    return shared


def _finish_curve(curve: Curve, axis: Axis, suffix: str, grey_points: int) -> Curve:
    """Thin a grey curve. Give a coloured curve its style, and marks for its values beyond the axis."""
    if curve.colour is None:
        kept = evenly_spaced(len(curve.x), grey_points)
        return replace(curve, x=curve.x[kept], y=curve.y[kept], suffix=suffix)
    style: Style = "markers" if len(curve.x) <= _MOST_MARKERS else "line"
    notes = tuple(edge_notes(curve.x, curve.y, axis, suffix))
    return replace(curve, style=style, notes=notes, suffix=suffix)


def _y_label(track: Track) -> str:
    if track.in_percent:
        return f"{track.wording.phrase} (%)"
    return track.wording.phrase


def _suffix(track: Track) -> str:
    return "%" if track.in_percent else ""


# The result against the settings


def setting_charts(section: Section, colours: Colours, write_score: Callable[[float], str]) -> list[Chart]:
    """Return one chart with a line for each value if two settings form a grid, and otherwise a chart for each.

    `write_score` writes a headline score as the ranking does.
    """
    all_groups = section.groups
    section = drop_groups_with_unknown_settings(section)  # Drops the groups whose settings are unknown.
    unplaced = [group for group in all_groups if group not in section.groups]
    has_unplaced_failures = any(group.has_failed or not group.scores for group in unplaced)

    tried = settings_tried(section)
    track = section.headline_track
    if track is None or not any(group.scores for group in section.groups):
        return []

    axes = {}
    for name, values in tried.items():
        axis = _make_setting_axis(name, values, section.spelling)
        if axis is not None:
            axes[name] = axis

    if len(tried) == 2 and len(axes) == 2:
        x_setting, line_setting = tried
        line_values = tried[line_setting]
        if _form_a_grid(tried[x_setting], line_values) and len(set(line_values)) <= len(SERIES):
            x = axes[x_setting]
            return [_grid_chart(section, track, x, line_setting, line_values, has_unplaced_failures, write_score)]

    shown_axes = list(axes.values())[:_MOST_SETTING_CHARTS]
    return [_scatter_chart(section, track, colours, x) for x in shown_axes]


def _make_setting_axis(name: str, values: Sequence[Setting], spelling: Spelling) -> _SettingAxis | None:
    """Return a setting's axis and each group's place on it, or None if it has too many words to show."""
    numbers = as_numbers(values)
    if numbers:
        axis = setting_axis(name, numbers)
        value_at = dict(zip(numbers, values, strict=True))
        marks = tuple((place, spelling.write(name, value_at[place], _DIGITS_OF_A_TICK)) for place, _ in axis.marks)
        return _SettingAxis(replace(axis, marks=marks), numbers)

    words = [spelling.write(name, value) for value in values]
    categories = sorted(set(words))
    if len(categories) > _MOST_CATEGORIES:
        return None
    axis = Axis(name, -0.5, len(categories) - 0.5, marks=tuple(enumerate(categories)))
    return _SettingAxis(axis, [categories.index(word) for word in words])


def _form_a_grid(x_values: list[Setting], line_values: list[Setting]) -> bool:
    """Return whether each group has a pair of values of its own, and some groups share their x value."""
    pairs = set(zip(x_values, line_values, strict=True))
    return len(pairs) == len(x_values) and len(set(x_values)) < len(x_values)


def _grid_chart(
    section: Section,
    track: Track,
    x: _SettingAxis,
    line_setting: str,
    line_values: list[Setting],
    mark_empty_cells: bool,
    write_score: Callable[[float], str],
) -> Chart:
    """Return the groups' mean scores against one setting, with a line for each value of `line_setting`.

    `line_values` has each group's value of that setting. `mark_empty_cells` is for a grid in which some failed runs
    have no known place: each cell without a group then gets a cross.
    """
    means = np.array([np.nan if group.mean is None else group.mean for group in section.groups])
    y = value_axis(_y_label(track), [means[np.isfinite(means)]], "linear")
    best_mean = means[0]
    y = make_room_for_labels(y, best_mean, below=track.direction == "min")

    curves = []
    for colour, value in enumerate(sorted(set(line_values), key=_setting_order)):
        # The indices of the groups on this line, from left to right.
        members = [index for index, other in enumerate(line_values) if other == value]
        members.sort(key=lambda index: x.places[index])

        notes = []
        for index in members:
            notes += _group_notes(section.groups[index], x.places[index], track, y, write_score)
        if mark_empty_cells:
            filled = {x.places[index] for index in members}
            for place in sorted(set(x.places) - filled):
                notes.append(Note(place, y.high, "nan"))

        # The score of an unfinished run is no result of its settings, so the line does not pass through it.
        finished = [index for index in members if not section.groups[index].is_unfinished]
        joined = finished or members
        label = f"{line_setting} {section.spelling.write(line_setting, value)}"
        curve = Curve(
            key=label,
            label=label,
            colour=colour,
            x=np.array(x.places)[joined],
            y=means[joined],
            style="markers",
            notes=tuple(notes),
            suffix=_suffix(track),
        )
        curves.append(curve)

    title = f"{track.wording.title} by {x.axis.label} and {line_setting}"
    return Chart("", title, x.axis, (Panel(y, tuple(curves)),))


def _setting_order(value: Setting) -> tuple[list[float], list[str]]:
    """Return a sort key that puts words and switches first, in natural order, and then numbers by their size."""
    return as_numbers([value]) or [], natural_order(str(value))


def _group_notes(group: Group, place: float, track: Track, y: Axis, write_score: Callable[[float], str]) -> list[Note]:
    """Return the marks of a group that has no score, is the best, is unfinished or has failed.

    Only the best gets a text, because in a crowded grid a word would seem to belong to a neighbour.
    """
    if group.mean is None:
        return [Note(place, y.high, "nan")]
    notes = []
    if group.rank == 1:
        notes.append(Note(place, group.mean, "best", write_score(group.mean), text_below=track.direction == "min"))
    if group.is_unfinished:
        notes.append(Note(place, group.mean, "unfinished"))
    elif all(run.has_error for run in group.counted):
        notes.append(Note(place, group.mean, "failed"))
    return notes


def _run_notes(group: Group, place: float) -> tuple[Note, ...]:
    """Return a mark for each run in a group's mean that is unfinished or has an error."""
    notes = []
    for run in group.counted:
        if run.status in UNFINISHED:
            notes.append(Note(place, group.scores[run.name], "unfinished"))
        elif run.has_error:
            notes.append(Note(place, group.scores[run.name], "failed"))
    return tuple(notes)


def _scatter_chart(section: Section, track: Track, colours: Colours, x: _SettingAxis) -> Chart:
    """Return each run's score against one setting, as a dot in the colour of its group.

    With several seeds, a grey line joins the groups' means, if the setting is a number that differs for each group.
    """
    scored_groups = []
    mean_points = []
    curves = []
    places_without_score = set()
    for group, place in zip(section.groups, x.places, strict=True):
        if not group.scores:
            places_without_score.add(place)
            continue
        scored_groups.append(group)
        if not group.is_unfinished:
            mean_points.append((place, group.mean or 0))
        scores = np.array(list(group.scores.values()))
        curve = Curve(
            key=group.label,
            label=group.label,
            colour=colours.get(group.name),
            x=np.full(len(scores), float(place)),
            y=scores,
            style="points",
            notes=_run_notes(group, place),
            suffix=_suffix(track),
        )
        curves.append(curve)

    are_places_distinct = len(set(x.places)) == len(x.places)
    example_value = shared_setting(scored_groups[0].runs, x.axis.label) or 0
    is_number = as_numbers([example_value]) is not None
    if section.has_seeds and are_places_distinct and is_number and len(mean_points) > 1:
        places, means = np.array(sorted(mean_points), dtype=np.float64).T
        curves.insert(0, Curve("mean", "mean", None, places, means, suffix=_suffix(track)))

    y = value_axis(_y_label(track), [curve.y for curve in curves], "linear")
    # A cross has no curve's colour, so any curve can carry it.
    crosses = tuple(Note(place, y.high, "nan") for place in sorted(places_without_score))
    curves[-1] = replace(curves[-1], notes=curves[-1].notes + crosses)
    title = f"{track.wording.title} by {x.axis.label}"
    return Chart("", title, x.axis, (Panel(y, tuple(curves)),))
