"""Picks out the parts of a run's README.md that a report can use, and finds our section in it."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it.token import Token

START, END = "<!-- reportgen:start -->", "<!-- reportgen:end -->"

_MARKER = re.compile(f"{START}|{END}")
_CODE_ELEMENT = re.compile(r"<(pre|code|textarea|script|style)\b.*?(</\1>|\Z)", re.DOTALL | re.IGNORECASE)

# As huggingface_hub writes it: one name, or a list of one.
_BASE_MODEL = re.compile(r"""^base_model:[ \t]*(?:\n *- +|\[)?["']?([\w./-]+)["']?\]?[ \t]*(?:#.*)?\n(?! *- )""", re.M)
_METADATA = re.compile(r"\s*---[ \t]*\n(.*?\n)---", re.DOTALL)
_TABLE = re.compile(r"^#{1,6} Training results\s++((?:\|.*+\n){3,}+)", re.MULTILINE | re.IGNORECASE)
_STATED = re.compile(r"It achieves the following results on the evaluation set:\n((?:- .*+\n)++)")
_RATE = re.compile(r"\b([WC]ER)\b[^\d\n]{0,30}(\d{1,4}(?:\.\d{1,20})?) ?%", re.IGNORECASE)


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


def relevant_part(card: str) -> str:
    """Return the card's base model, results table and error rates, without its prose, `model-index` or our section."""
    text = _without_section(card.replace("\r\n", "\n")) + "\n"
    parts = []
    if (metadata := _METADATA.match(text)) and (base_model := _BASE_MODEL.search(metadata[1])):
        parts.append(f"base_model: {base_model[1]}\n")
    if table := _TABLE.search(text):
        parts += [stated[0], table[0]] if (stated := _STATED.search(text)) else [table[0]]
    parts += [f"{name} {value}%\n" for name, value in _RATE.findall(text)]
    return "".join(parts)


def rates_in(relevant: str) -> list[tuple[str, float]]:
    """Return each WER and CER that the relevant part of a card gives in percent, as a fraction."""
    return [(name.lower(), float(value) / 100) for name, value in _RATE.findall(relevant)]


def base_model_in(relevant: str) -> str | None:
    """Return the base model that the relevant part of a card names, or None."""
    found = _BASE_MODEL.match(relevant)
    return found[1] if found else None


def results_table(relevant: str) -> list[list[str]]:
    """Return the header and rows of the Trainer's "Training results" table, or nothing if it has no steps."""
    table = _TABLE.search(relevant)
    if table is None:
        return []
    header, _, *rows = (
        [cell.strip() for cell in line.strip().strip("|").split("|")] for line in table[1].split("\n")[:-1]
    )
    return [header, *rows] if "Step" in header else []


def stated_results(card: str) -> list[tuple[str, str]]:
    """Return the name and value of each result that the card states for its last evaluation, in order."""
    found = _STATED.search(_without_section(card.replace("\r\n", "\n")) + "\n")
    lines = found[1].splitlines() if found else []
    return [(name.removeprefix("- "), value) for name, _, value in (line.partition(": ") for line in lines)]


def _without_section(card: str) -> str:
    """Return a card's own text. A section that is never closed reaches to the end."""
    markers = real_markers(card)
    if not markers or markers[0][0] != START:
        return card
    return card[: markers[0].start()] + (card[markers[-1].end() :] if markers[-1][0] == END else "")
