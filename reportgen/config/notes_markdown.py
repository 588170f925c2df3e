"""Converts the user's notes to HTML with Python-Markdown, so that they look as they would on GitHub.

The result is not safe to publish yet: render/notes.py cleans it.
"""

import re
import string
from functools import lru_cache

import nh3
from markdown import Markdown
from markdown.preprocessors import Preprocessor
from markdown.util import HTML_PLACEHOLDER_RE

_EXTENSIONS: dict[str, dict[str, object]] = {
    "tables": {},
    "md_in_html": {},
    "pymdownx.fancylists": {"additional_ordered_styles": []},
    "pymdownx.highlight": {"use_pygments": False},
    "pymdownx.saneheaders": {},
    "pymdownx.superfences": {},
    "pymdownx.tilde": {"subscript": False},
}
_AFTER_THE_FENCES = 22  # Fenced code is set aside at priority 25, and HTML blocks at 20.
_BLOCK_TAGS = nh3.ALLOWED_TAGS | {"script", "style", "tfoot"}
_LEVEL = " " * 4
_ITEM = re.compile(r" *(?!(?:[-*] *){3,}$)([-+*]|\d{1,9}[.)]) +")
_TABLE_RULE = re.compile(r"(?=.*\|)[ |]*:?-[-:| ]*$")
_LINE_BREAK = re.compile(r"(?<!\\)\\$")
_SPACED_ADDRESS = re.compile(r"(?<=\]: <)[^<>]+(?=>)")  # As in `[name]: <my plot.png>`.
_CONTAINER = re.compile(r"^<(details|div|center)\b")


@lru_cache(maxsize=16)
def notes_to_html(text: str) -> str:
    """Return the notes as HTML, with any HTML that the user typed left in."""
    converter = Markdown(extensions=list(_EXTENSIONS), extension_configs=_EXTENSIONS, output_format="html")
    converter.ESCAPED_CHARS = list(string.punctuation)
    # A tag that the page does not keep, such as <output>, is a model's token and starts no block of HTML.
    converter.block_level_elements = [tag for tag in converter.block_level_elements if tag in _BLOCK_TAGS]
    converter.preprocessors.register(_StrictLayout(converter), "strict_layout", _AFTER_THE_FENCES)
    return converter.convert(text)


class _StrictLayout(Preprocessor):
    """Gives the notes the layout that Python-Markdown needs: four spaces a level, and a blank line between blocks.

    People nest lists by two, three or four spaces. The extensions for lists each accept only one of these widths.
    """

    def run(self, lines: list[str]) -> list[str]:
        laid_out: list[str] = []
        text_columns: list[int] = []  # Where the text of each open list item starts.
        for before, line, after in zip(["", *lines], lines, [*lines[1:], ""], strict=False):
            indent = len(line) - len(line.lstrip())
            item = _ITEM.match(line)
            if item and before and not text_columns and item[1][:-1] not in ("", "1"):
                item = None  # A sentence that merely wraps before a number, such as a year.
            starts_block = _is_code(line) or _is_code(before) or bool(_TABLE_RULE.match(after))
            was_in_a_list = bool(text_columns)
            if line and (item or starts_block or not before):
                text_columns = [column for column in text_columns if column <= indent]
            margin = text_columns[-1] if text_columns else 0
            if item and indent - margin < len(_LEVEL):
                if before and not was_in_a_list:
                    laid_out.append("")
                laid_out.append(_LEVEL * len(text_columns) + line.lstrip())
                text_columns.append(item.end())
                continue
            if starts_block and not text_columns:
                laid_out.append("")
            own = _CONTAINER.sub(r'\g<0> markdown="1"', line[min(indent, margin) :])
            own = _SPACED_ADDRESS.sub(lambda address: address[0].replace(" ", "%20"), own)
            if after:
                own = _LINE_BREAK.sub("  ", own)
            laid_out.append(own and _LEVEL * len(text_columns) + own)
        return laid_out


def _is_code(line: str) -> bool:
    return HTML_PLACEHOLDER_RE.fullmatch(line.strip()) is not None
