"""Finds a place for each label of a panel, clear of the curves, the markers and the other labels.

A label has a few possible places, in order of preference, and takes the first of those that cover the least. It never
covers a marker, a bold line or another label. If no place nearby is free, it stands further off, with a leader line.
Lengths are in points, from the panel's lower left corner.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np
from matplotlib.path import Path
from matplotlib.transforms import Bbox

from reportgen.run import Floats

# What it costs to cover a line.
LINE_COST = math.inf
FAINT_LINE_COST = 5
EVENT_LINE_COST = 3
_LEADER_COST = 20
_PARTED_COST = 15  # For a curve between a label and its point: the label would seem to be that curve's.

_CLEARANCE = 1  # Around a label.
_OVERHANG = 9  # How far a label may reach into the figure's right margin, which holds no ticks.
_GAP_TO_EVENT = 4
_GAPS_TO_POINT = (6.5, 12)  # The first just clears the largest marker.
_LEADER_LENGTHS = (16, 28, 42, 60)

Side = Literal["left", "center", "right"]


class Place(NamedTuple):
    """Where a label stands."""

    x: float
    y: float
    """The height of the label's middle."""
    side: Side
    """The part of the label that is at `x`. So it stays beside its point in a font of another width."""
    has_leader: bool = False


@dataclass
class Space:
    """The area of a panel, and what has been drawn in it."""

    width: float
    height: float
    line_height: float
    _lines: list[tuple[Path, float]] = field(default_factory=list)
    _markers: list[Floats] = field(default_factory=list)
    """For each series of markers, their left, lower, right and upper edges."""
    _labels: list[Bbox] = field(default_factory=list)

    def add_line(self, points: Floats, cost: float) -> None:
        """Note a line through these points, which has a gap at each point that is not finite."""
        is_finite = np.isfinite(points).all(axis=1)
        for stretch in np.split(points, np.flatnonzero(np.diff(is_finite)) + 1):
            if len(stretch) > 1 and np.isfinite(stretch[0]).all():
                self._lines.append((Path(stretch), cost))

    def add_markers(self, points: Floats, size: float) -> None:
        """Note a marker at each of these points."""
        self._markers.append(np.hstack([points - size / 2, points + size / 2]).T)

    def beside_event(self, x: float) -> Iterator[Place]:
        """Yield the places on either side of a vertical line, from the top down."""
        heights = np.arange(self.height - 3 - self.line_height / 2, 0, -self.line_height - 2 * _CLEARANCE).tolist()
        for y in heights:
            yield Place(x + _GAP_TO_EVENT, y, "left")
            yield Place(x - _GAP_TO_EVENT, y, "right")
        yield from self._further_off(x, heights)

    def beside_point(self, x: float, y: float, *, below: bool) -> Iterator[Place]:
        """Yield the places around a point, the nearest and those on the preferred side first."""
        for gap in _GAPS_TO_POINT:
            rise = gap + self.line_height / 2
            for height in (y - rise, y + rise) if below else (y + rise, y - rise):
                yield Place(x, height, "center")
                yield Place(x + 3, height, "left")
                yield Place(x - 3, height, "right")
                yield Place(x - 3, height, "left")
                yield Place(x + 3, height, "right")
            yield Place(x + gap + _CLEARANCE, y, "left")
            yield Place(x - gap - _CLEARANCE, y, "right")
        yield from self._further_off(x, [y + lines * 1.25 * self.line_height for lines in (0, -1, 1, -2, 2, -3, 3)])

    def _further_off(self, x: float, heights: list[float]) -> Iterator[Place]:
        for length in _LEADER_LENGTHS:
            for y in heights:
                yield Place(x + length, y, "left", has_leader=True)
                yield Place(x - length, y, "right", has_leader=True)

    def take(self, places: Iterable[Place], label_width: float, point: Floats | None = None) -> Place | None:
        """Reserve the best of these places for the label of a point or an event. Return None if none is free."""
        best = None
        least_cost = math.inf
        for place in places:
            cost: float = _LEADER_COST if place.has_leader else 0
            if least_cost <= cost:
                break
            box = self._box(place, label_width)
            if not self._is_inside(box) or box.count_overlaps(self._labels):
                continue
            cost += self._cost(box.padded(_CLEARANCE / 2))
            if point is not None and not place.has_leader and self._is_parted(point, box):
                cost += _PARTED_COST
            if cost < least_cost:
                best, least_cost = place, cost
        if best:
            self._labels.append(self._box(best, label_width).padded(_CLEARANCE))
        return best

    def _box(self, place: Place, label_width: float) -> Bbox:
        left = place.x - {"left": 0, "center": 0.5, "right": 1}[place.side] * label_width
        return Bbox.from_bounds(left, place.y - self.line_height / 2, label_width, self.line_height)

    def _is_inside(self, box: Bbox) -> bool:
        return bool(box.x0 >= 0 and box.x1 <= self.width + _OVERHANG and box.y0 >= 0 and box.y1 <= self.height)

    def _is_parted(self, point: Floats, box: Bbox) -> bool:
        """Return whether a bold line runs between a point and the middle of its label."""
        middle = box.get_points().mean(axis=0)
        start = point + (middle - point) / np.linalg.norm(middle - point)  # Just off the point's own line.
        link = Path([start, middle])
        return any(cost == LINE_COST and path.intersects_path(link, filled=False) for path, cost in self._lines)

    def _cost(self, box: Bbox) -> float:
        cost = 0.0
        x0, y0, x1, y1 = box.extents
        for left, lower, right, upper in self._markers:
            if ((left < x1) & (right > x0) & (lower < y1) & (upper > y0)).any():
                return math.inf
        for path, line_cost in self._lines:
            if path.intersects_bbox(box, filled=False):
                cost += line_cost
        return cost
