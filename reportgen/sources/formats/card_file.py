"""Picks out the parts of a run's README.md that a report can use, and finds our section in it.

A card that the Trainer wrote has these parts among its prose:

    ---
    base_model: openai/whisper-tiny
    ---
    It achieves the following results on the evaluation set:
    - Loss: 0.3100
    - Wer: 12.5000

    ### Training results

    | Training Loss | Epoch | Step | Validation Loss | Wer     |
    |:-------------:|:-----:|:----:|:---------------:|:-------:|
    | 0.4200        | 1.0   | 100  | 0.3100          | 12.5000 |

Our own section stands between the markers START and END. Nothing in it is read as input.
"""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it.token import Token

START = "<!-- reportgen:start -->"
END = "<!-- reportgen:end -->"

_MARKER = re.compile(f"{START}|{END}")
_CODE_ELEMENT = re.compile(r"<(pre|code|textarea|script|style)\b.*?(</\1>|\Z)", re.DOTALL | re.IGNORECASE)

_METADATA = re.compile(r"\s*---[ \t]*\n(.*?\n)---", re.DOTALL)
# As huggingface_hub writes it: one name, or a list of one.
_BASE_MODEL = re.compile(
    r"^base_model:[ \t]*(?:\n *- +|\[)?"
    r"""["']?([\w./-]+)["']?\]?"""
    r"[ \t]*(?:#.*)?\n"  # A comment may follow,
    r"(?! *- )",  # but no second item.
    re.MULTILINE,
)
_RESULTS_TABLE = re.compile(r"^#{1,6} Training results\s++((?:\|.*+\n){3,}+)", re.MULTILINE | re.IGNORECASE)
_STATED_RESULTS = re.compile(r"It achieves the following results on the evaluation set:\n((?:- .*+\n)++)")
# Such as "a WER of 12.5 %".
_ERROR_RATE = re.compile(r"\b([WC]ER)\b[^\d\n]{0,30}(\d{1,4}(?:\.\d{1,20})?) ?%", re.IGNORECASE)


def relevant_part(card: str) -> str:
    """Return the card's base model, results table and error rates, without its prose, `model-index` or our section."""
    text = _input_text(card)
    parts = []

    metadata = _METADATA.match(text)
    if metadata:
        base_model = _BASE_MODEL.search(metadata[1])
        if base_model:
            parts.append(f"base_model: {base_model[1]}\n")

    table = _RESULTS_TABLE.search(text)
    if table:
        stated = _STATED_RESULTS.search(text)
        if stated:
            parts.append(stated[0])
        parts.append(table[0])

    for name, percent in _ERROR_RATE.findall(text):
        parts.append(f"{name} {percent}%\n")
    return "".join(parts)


def rates_in(relevant: str) -> list[tuple[str, float]]:
    """Return each WER and CER that the relevant part of a card gives in percent, as a fraction."""
    return [(name.lower(), float(percent) / 100) for name, percent in _ERROR_RATE.findall(relevant)]


def base_model_in(relevant: str) -> str | None:
    """Return the base model that the relevant part of a card names, or None."""
    found = _BASE_MODEL.match(relevant)
    return found[1] if found else None


def results_table(relevant: str) -> list[list[str]]:
    """Return the header and rows of the Trainer's "Training results" table, or nothing if it has no steps."""
    table = _RESULTS_TABLE.search(relevant)
    if table is None:
        return []

    lines = []
    for line in table[1].removesuffix("\n").split("\n"):
        cells = line.strip().strip("|").split("|")
        lines.append([cell.strip() for cell in cells])
    header, _alignments, *rows = lines
    if "Step" not in header:
        return []
    return [header, *rows]


def stated_results(card: str) -> list[tuple[str, str]]:
    """Return the name and value of each result that the card states for its last evaluation, in order."""
    found = _STATED_RESULTS.search(_input_text(card))
    if found is None:
        return []

    results = []
    for line in found[1].splitlines():
        name, _, value = line.partition(": ")
        results.append((name.removeprefix("- "), value))
    return results


def find_section_markers(body: str) -> list[re.Match[str]]:
    """Return the markers that CommonMark reads as comments, outside any list, block quote or code."""
    markers = list(_MARKER.finditer(body))
    if not markers:
        return []
    from markdown_it import MarkdownIt  # Most runs have no such card, and can spare the import.

    # The parser gives no positions within a line, so each marker is replaced by a comment that holds its position.
    numbered = _MARKER.sub(lambda marker: f"<!-- reportgen@{marker.start()} -->", body)
    tokens = MarkdownIt("commonmark").parse(numbered)
    html = "".join(_top_level_html(tokens))
    real_positions = set(re.findall(r"<!-- reportgen@(\d+) -->", html))
    return [marker for marker in markers if str(marker.start()) in real_positions]


def _top_level_html(tokens: "list[Token]") -> Iterator[str]:
    """Yield the HTML that is in no list or block quote, without elements such as <code> and their contents."""
    for token in tokens:
        if token.type == "html_block" and token.level == 0:
            yield _CODE_ELEMENT.sub("", token.content)
        elif token.type == "inline" and token.level == 1:  # In a paragraph or a heading.
            children = token.children or []
            tags = [child.content for child in children if child.type == "html_inline"]
            yield _CODE_ELEMENT.sub("", "".join(tags))


def _input_text(card: str) -> str:
    """Return a card without our section, and with a plain line feed at the end of every line."""
    return _remove_our_section(card.replace("\r\n", "\n")) + "\n"


def _remove_our_section(card: str) -> str:
    """Return a card's own text. A section that is never closed reaches to the end."""
    markers = find_section_markers(card)
    if not markers or markers[0].group() != START:
        return card

    before_section = card[: markers[0].start()]
    if markers[-1].group() != END:
        return before_section
    return before_section + card[markers[-1].end() :]
