"""Tells our markers in a card from those that its author only quotes."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it.token import Token

START, END = "<!-- reportgen:start -->", "<!-- reportgen:end -->"

_MARKER = re.compile(f"{START}|{END}")
_CODE_ELEMENT = re.compile(r"<(pre|code|textarea|script|style)\b.*?(</\1>|\Z)", re.DOTALL | re.IGNORECASE)


def real_markers(body: str) -> list[re.Match[str]]:
    """Return the markers that CommonMark reads as comments, outside any list, block quote or code."""
    found = list(_MARKER.finditer(body))
    if not found:
        return []
    from markdown_it import MarkdownIt  # Most runs have no such card, and can spare the import.

    # The parser tells no positions within a line, so each marker carries its own through it.
    numbered = _MARKER.sub(lambda marker: f"<!-- reportgen@{marker.start()} -->", body)
    html = "".join(_top_level_html(MarkdownIt("commonmark").parse(numbered)))
    positions = set(re.findall(r"<!-- reportgen@(\d+) -->", html))
    return [marker for marker in found if str(marker.start()) in positions]


def _top_level_html(tokens: "list[Token]") -> Iterator[str]:
    for token in tokens:
        if token.type == "html_block" and token.level == 0:
            yield _CODE_ELEMENT.sub("", token.content)
        elif token.type == "inline" and token.level == 1:  # In a paragraph or a heading.
            tags = [child.content for child in token.children or () if child.type == "html_inline"]
            yield _CODE_ELEMENT.sub("", "".join(tags))
