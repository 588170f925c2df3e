"""Writes numbers, names and lists in the way that a reader expects."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

# Controls, lone surrogates, non-characters and direction overrides: each can break a terminal, an SVG or a table.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
# Outside this range a number is easier to read with an exponent than by counting its zeros.
_SMALLEST_PLAIN = 1e-3
_LARGEST_PLAIN = 1e6
# A column that would need more decimals is written with exponents.
_MOST_DECIMALS = 6
# For sorting, the numbers in a name are padded to this length. It is enough for a time in nanoseconds.
_DIGITS_IN_A_NAME = 20
_SIZE_UNITS = ("bytes", "kB", "MB", "GB")


def printable(text: str) -> str:
    """Replace the characters that could break a terminal, an SVG or a table."""
    return _UNPRINTABLE.sub(_replacement_character, text)


def _replacement_character(match: re.Match[str]) -> str:
    """Return a space for white space, such as a line break, and otherwise Unicode's replacement character."""
    return " " if match[0].isspace() else "\ufffd"


def whole(value: float) -> str:
    """Write a whole number with commas between the thousands."""
    return f"{value:,.0f}"


def number(value: float, digits: int = 4) -> str:
    """Write a number for use in a sentence, rounded to significant digits."""
    if math.isnan(value):
        return "NaN"
    if math.isinf(value):
        return "∞" if value > 0 else "-∞"
    if value == 0:
        return "0"
    if needs_an_exponent(value):
        return in_exponent_form(value, digits)
    # From here on, all significant digits are before the point. The `g` format would write 12345 as 1.234e+04.
    if abs(value) >= 10 ** (digits - 1) - 0.5:
        return whole(value)
    return f"{value:.{digits}g}"


def needs_an_exponent(value: float) -> bool:
    """Return whether a number is too small or too large to be read easily without an exponent."""
    return not _SMALLEST_PLAIN <= abs(value) < _LARGEST_PLAIN


def in_exponent_form(value: float, digits: int = 6) -> str:
    """Write a number in the form 1.5e-4."""
    mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
    return f"{float(mantissa):.{digits}g}e{int(exponent)}"


def rough(value: float) -> str:
    """Write a level or a mean with three digits, because a fourth would be noise."""
    return number(value, 3)


def about(value: float) -> str:
    """Write a rough number with "about" in front."""
    return f"about {rough(value)}"


def times(ratio: float) -> str:
    """Write a ratio, such as "2.5 times"."""
    return f"{number(ratio, 2)} times"


def in_percent(value: float) -> str:
    """Write a score that is already in percent with two decimals, as papers do."""
    if 0.1 <= abs(value) < _LARGEST_PLAIN:
        return f"{value:,.2f}%"
    return f"{number(value, 2)}%"


def column_style(values: Iterable[float], decimals: int = 4) -> Callable[[float], str]:
    """Return a function that writes all these numbers alike, so that they line up.

    Four decimals are the default, as in the Trainer's card.
    """
    sizes = [abs(value) for value in values if value and math.isfinite(value)]
    smallest = min(sizes, default=1)
    largest = max(sizes, default=1)
    if smallest >= 1000:
        decimals = 0
    elif smallest >= 10:
        decimals = min(decimals, 2)
    elif smallest < 10**-decimals:  # It would be shown as zero, so it gets two significant digits.
        decimals = 1 - math.floor(math.log10(smallest))
    uses_exponents = decimals > _MOST_DECIMALS or largest >= _LARGEST_PLAIN

    def style(value: float) -> str:
        if not math.isfinite(value):
            return number(value)
        if uses_exponents:
            mantissa, exponent = f"{value:.2e}".split("e")
            return f"{mantissa}e{int(exponent)}"
        return f"{value:,.{decimals}f}"

    return style


def percent(share: float) -> str:
    """Write a fraction as a percentage with two digits, such as 41% or 4.6%."""
    if abs(share) < 1e-4:
        return "under 0.01%"
    return f"{number(100 * share, 2)}%"


def duration(seconds: float) -> str:
    """Write a length of time, such as "45 s" or "2 h 5 min"."""
    if seconds < 120:
        return f"{number(seconds, 3)} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours:
        return f"{whole(hours)} h {minutes} min"
    return f"{minutes} min"


def file_size(size: int) -> str:
    """Write a number of bytes, such as "151 MB"."""
    digits = len(str(size))
    power = min((digits - 1) // 3, len(_SIZE_UNITS) - 1)
    return f"{rough(size / 1000**power)} {_SIZE_UNITS[power]}"


def count(amount: int, noun: str) -> str:
    """Write an amount with its noun, such as "1 row" or "3 rows"."""
    return f"{whole(amount)} {plural(noun, amount)}"


def plural(noun: str, amount: int) -> str:
    """Return the noun in the form that suits the amount."""
    return noun if amount == 1 else f"{noun}s"


def severity_in_words(severity: str) -> str:
    """Return the word that a reader sees for a severity."""
    return "note" if severity == "info" else severity


def tally_in_words(findings: Mapping[str, int]) -> str:
    """Write how many findings there are of each severity, such as "1 error, 2 notes"."""
    counts = []
    for severity, amount in findings.items():
        if amount:
            counts.append(count(amount, severity_in_words(severity)))
    return ", ".join(counts) or "no findings"


def listing(items: Sequence[str], most: int = 6) -> str:
    """Join items as "a, b and c", or as "a, b and 7 more" if there are too many."""
    shown = list(items)
    if len(items) > most:
        named = most - 1  # The last place goes to the count of the others.
        shown = [*items[:named], f"{whole(len(items) - named)} more"]
    if not shown:
        return ""
    all_but_last = ", ".join(shown[:-1])
    last = shown[-1]
    separator = " and " if all_but_last and last else ""
    return f"{all_but_last}{separator}{last}"


def listing_with_verb(items: Sequence[str]) -> str:
    """Join items and add their verb: "a is" or "a and b are"."""
    if len(items) == 1:
        return f"{items[0]} is"
    return f"{listing(items)} are"


def natural_order(name: str) -> list[str]:
    """Return a sort key that puts seed2 before seed10."""
    # The split puts text at the even places and digits at the odd ones: ["seed", "10", ""].
    parts = re.split(r"(\d+)", name)
    parts[1::2] = [digits.zfill(_DIGITS_IN_A_NAME) for digits in parts[1::2]]
    return [*parts, name]  # The name itself decides between seed2 and seed02.


def shortened(text: str, most: int) -> str:
    """Shorten a long text by cutting out its middle, because related names differ at their ends."""
    if len(text) <= most:
        return text
    start_length = most // 2
    end_length = (most - 1) // 2
    return f"{text[:start_length]}…{text[-end_length:]}"


def capitalised(text: str) -> str:
    """Put the first letter in upper case, and leave the rest as it is."""
    return text[:1].upper() + text[1:]


def uncapitalised(title: str) -> str:
    """Put a title's first letter in lower case for use inside a sentence. A word such as `NaN` stays as it is."""
    first_word = title.partition(" ")[0]
    has_inner_capital = first_word[1:] != first_word[1:].lower()
    if has_inner_capital:
        return title
    return title[:1].lower() + title[1:]


def sentences(*parts: str) -> str:
    """Join the parts that are not empty into one paragraph."""
    return " ".join(part for part in parts if part)
