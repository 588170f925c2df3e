"""Matches the word patterns of the config's `metrics` section against the names of series."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import NamedTuple

from reportgen.analysis.metrics.measures import with_short_names
from reportgen.analysis.metrics.roles import bare_name
from reportgen.run import Series


class Match(NamedTuple):
    """Where a pattern matched. The greatest match counts: the one nearest the end of the name, and then the longest."""

    end: int
    length: int
    pattern: str


def words(name: str) -> str:
    """Return a name in lower case, with `_` between its words."""
    return "_".join(re.findall(r"[^\W_]+", name.lower()))


@lru_cache(maxsize=20_000)
def known_words(name: str) -> str:
    """Return the words of a name, with each measure under the short name that patterns use for it."""
    return with_short_names(words(name))


def best_match(series: Series, patterns: Iterable[str]) -> Match | None:
    """Return the match that counts among the patterns, or None if none matches."""
    name = known_words(bare_name(series))
    matches = []
    for pattern in patterns:
        # Compiling all of the config's patterns would take longer than reading a typical log.
        may_match = all(part in name for part in _as_words(pattern).split("*"))
        if may_match and (found := _compiled(pattern).match(name)):
            matches.append(Match(found.end(1), len(found[1]), pattern))
        elif pattern == series.name or (series.prefix and fnmatchcase(series.name, pattern)):
            matches.append(Match(len(name), len(series.name), pattern))
    return max(matches, default=None)


@lru_cache(maxsize=1024)
def _as_words(pattern: str) -> str:
    return with_short_names("_".join(re.findall(r"(?:[^\W_]|\*)+", pattern.lower())))


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:.*_)?({re.sub(r'[*]+', '[^_]*', _as_words(pattern)) or '(?!)'})(?:_|$)")
