"""Lists the ways in which scripts commonly normalise transcripts before they compute a WER or CER.

Whisper's EnglishTextNormalizer is not among them. It rewrites numbers, and takes its spellings from the tokenizer.
"""

import re
import unicodedata
from collections.abc import Callable
from functools import cache

from reportgen.analysis.predictions.speech_text import NORMALISATION, normalise

# BasicTextNormalizer removes what stands in brackets. The limit keeps a text with unclosed ones from taking long.
_IN_BRACKETS = re.compile(r"[<\[][^>\]]{0,200}[>\]]")
_IN_PARENTHESES = re.compile(r"\([^)]{1,200}\)")
_WHITE_SPACE = re.compile(r"\s+")


@cache
def _space_for_symbol(character: str) -> str:
    is_mark_symbol_or_punctuation = unicodedata.category(character)[0] in "MSP"
    return " " if is_mark_symbol_or_punctuation else character


def whisper_basic(text: str) -> str:
    """Return the text as transformers' BasicTextNormalizer does with its defaults. It may leave a space at each end."""
    text = _IN_PARENTHESES.sub("", _IN_BRACKETS.sub("", text.lower()))
    text = "".join(map(_space_for_symbol, unicodedata.normalize("NFKC", text)))
    return _WHITE_SPACE.sub(" ", text.lower())


def _remove_spaces(text: str) -> str:
    return "".join(text.split())


NORMALISERS: dict[str, Callable[[str], str]] = {
    "Whisper's BasicTextNormalizer": whisper_basic,
    NORMALISATION: normalise,
    "lower case": str.lower,
    "no spaces": _remove_spaces,
}
"""By the name that a report gives each, in the order in which they are tried."""
