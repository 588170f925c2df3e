"""Writes names in Latin letters where the font of a PNG or PDF lacks their script.

Those files use only DejaVu Sans, which comes with matplotlib, so that they are the same on every machine. An SVG keeps
the names as they are, because the browser chooses its fonts.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

from reportgen.charts.chart import Axis, Chart, Forms
from reportgen.notices import for_author
from reportgen.wording import listing, printable

_MOST_NAMES_IN_NOTICE = 3
_FONT_FILES = ("DejaVuSans.ttf", "DejaVuSans-Bold.ttf")
_LATIN_END = 0x180  # The font has every printable character below this one.


def romanised(chart: Chart) -> Chart:
    """Return a chart whose texts the font can draw. It is the same object if nothing has to change."""
    spellings = _spellings(chart)
    if not spellings:
        return chart
    return _map_texts(chart, lambda text: spellings.get(text, text))


def font_notices(charts: Iterable[Chart], forms: Forms) -> tuple[str, ...]:
    """Return a notice for the author if a PNG or PDF of these charts has a name in Latin letters."""
    if forms.image != "png" and not forms.pdf:
        return ()
    changes = []
    for chart in charts:
        for text, spelling in _spellings(chart).items():
            changes.append(f'"{printable(text)}" as "{spelling}"')
    if not changes:
        return ()
    names = listing(list(dict.fromkeys(changes)), _MOST_NAMES_IN_NOTICE)
    notice = f"The font of PNG and PDF figures lacks some characters, so they show {names}."
    if forms.image == "png":
        notice += " To keep the names in Markdown, set `markdown: {images: svg}`."
    return (for_author(notice),)


def _spellings(chart: Chart) -> dict[str, str]:
    """Return a spelling for each text that the font cannot draw. Different texts stay different."""
    texts = _texts(chart)
    taken = set(texts)
    spellings = {}
    for text in texts:
        if all(map(_is_in_font, printable(text))):
            continue
        stem = "".join(map(_spell, printable(text)))
        spelling = stem
        number = 1
        while spelling in taken:
            number += 1
            spelling = f"{stem} #{number}"
        taken.add(spelling)
        spellings[text] = spelling
    return spellings


def _spell(character: str) -> str:
    from anyascii import anyascii

    return character if _is_in_font(character) else anyascii(character)


def _is_in_font(character: str) -> bool:
    return ord(character) < _LATIN_END or ord(character) in _code_points_in_font()


@cache
def _code_points_in_font() -> frozenset[int]:
    """Read the font's table of characters. This is far quicker than importing matplotlib to ask it."""
    from importlib.metadata import distribution

    from fontTools.ttLib import TTFont  # type: ignore[import-untyped]

    folder = Path(str(distribution("matplotlib").locate_file("matplotlib/mpl-data/fonts/ttf")))
    tables = []
    for name in _FONT_FILES:
        with TTFont(folder / name, lazy=True) as font:
            tables.append(frozenset(font.getBestCmap()))
    return frozenset.intersection(*tables)


def _texts(chart: Chart) -> list[str]:
    """Return each text that can hold a name from a log or a config, once."""
    texts = [chart.title, chart.x.label]
    texts += [label for _, label in chart.x.marks]
    texts += [panel.y.label for panel in chart.panels]
    texts += [curve.label for curve in chart.curves if curve.colour is not None]
    texts += [bar.label for bar in chart.bars]
    return list(dict.fromkeys(texts))


def _map_texts(chart: Chart, change: Callable[[str], str]) -> Chart:
    def change_axis(axis: Axis) -> Axis:
        marks = tuple((place, change(label)) for place, label in axis.marks)
        return replace(axis, label=change(axis.label), marks=marks)

    panels = []
    for panel in chart.panels:
        curves = tuple(replace(curve, label=change(curve.label)) for curve in panel.curves)
        panels.append(replace(panel, y=change_axis(panel.y), curves=curves))
    bars = tuple(replace(bar, label=change(bar.label)) for bar in chart.bars)
    return replace(chart, title=change(chart.title), x=change_axis(chart.x), panels=tuple(panels), bars=bars)
