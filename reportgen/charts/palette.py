"""Defines the colours of a light page. In the HTML, a CSS variable of the same name replaces each."""

from reportgen.charts.chart import Colour

# Okabe and Ito's colour-blind-safe hues, with the pale ones darkened to show on white, and a violet from Paul Tol.
SERIES = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#c48a00", "#3fa2dc", "#332288", "#6b6b00")
ROLES = {
    "paper": "#ffffff",
    "ink": "#1f2328",
    "muted": "#59636e",
    "grid": "#e4e7eb",
    "faint": "#b4bac2",
    "error": "#b42318",
    "warning": "#8f5b00",
    "info": "#4a6785",
}
VARIABLES = ROLES | {f"series-{index}": colour for index, colour in enumerate(SERIES)}


def curve_colour(colour: Colour) -> str:
    """Return a curve's colour as `#rrggbb`."""
    if colour is None:
        return ROLES["faint"]
    if isinstance(colour, str):
        return colour
    return SERIES[colour % len(SERIES)]


def css_colour(colour: Colour) -> str:
    """Return a curve's colour as CSS that follows the page's theme."""
    if isinstance(colour, str):
        return colour
    name = "faint" if colour is None else f"series-{colour % len(SERIES)}"
    return f"var(--{name}, {curve_colour(colour)})"
