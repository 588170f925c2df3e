"""Numbers and names as a reader wants to see them."""

import math
import re
from collections.abc import Mapping, Sequence

# Controls, lone surrogates, non-characters and direction overrides: each can break a terminal, an SVG or a table.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    return _UNPRINTABLE.sub(lambda match: " " if match[0].isspace() else "\ufffd", text)


def whole(value: float) -> str:
    """2650, but 48,000."""
    return f"{value:,.0f}" if abs(value) >= 10_000 else f"{value:.0f}"


def number(value: float, digits: int = 4, *, padded: bool = False) -> str:
    """Round to significant digits. `padded` keeps trailing zeros, so that a column lines up."""
    if not math.isfinite(value):
        return "NaN" if math.isnan(value) else "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    if not 1e-3 <= abs(value) < 1e6:
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        return f"{float(mantissa):.{digits}g}e{int(exponent)}"
    if abs(value) >= 10 ** (digits - 1) - 0.5:
        return whole(value)
    # Before 5.0 losses are logged with 4 decimals, so zeros past those would claim too much.
    return re.sub(r"(\.\d{4}\d*?)0+$", r"\1", f"{value:#.{digits}g}") if padded else f"{value:.{digits}g}"


def percent(share: float) -> str:
    """A change or a share, such as 41% or 4.6%."""
    return number(100 * share, 2) + "%" if abs(share) >= 1e-4 else "under 0.01%"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{number(seconds, 3)} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{whole(hours)} h {minutes} min" if hours else f"{minutes} min"


def count(amount: int, noun: str) -> str:
    return f"{whole(amount)} {noun}{'' if amount == 1 else 's'}"


def tally_in_words(findings: Mapping[str, int]) -> str:
    """From the number of findings of each severity."""
    words = [
        count(amount, "note" if severity == "info" else severity) for severity, amount in findings.items() if amount
    ]
    return ", ".join(words) or "no findings"


def listing(items: Sequence[str], most: int = 6) -> str:
    """'a, b and c', or 'a, b and 7 more'."""
    shown = [*items[: most - 1], f"{whole(len(items) - most + 1)} more"] if len(items) > most else list(items)
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def at_steps(steps: Sequence[int]) -> str:
    return f"step{'' if len(steps) == 1 else 's'} {listing([whole(step) for step in steps])}"


def shortened(text: str, most: int) -> str:
    """Cut from the middle: the names in a family differ at either end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def sentences(*parts: str) -> str:
    """Those that are not empty, as one paragraph."""
    return " ".join(part for part in parts if part)
