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
from markdown_it import MarkdownIt

_EXTENSIONS: dict[str, dict[str, object]] = {
    "tables": {},
    "md_in_html": {},
    "pymdownx.fancylists": {"additional_ordered_styles": []},
    "pymdownx.highlight": {"use_pygments": False},
    "pymdownx.saneheaders": {},
    "pymdownx.superfences": {},
    "pymdownx.tilde": {"subscript": False},
}
# Our preprocessor runs after fenced code has been set aside, at priority 25, and before HTML blocks are, at 20.
_LAYOUT_PRIORITY = 22
_BLOCK_TAGS = nh3.ALLOWED_TAGS | {"script", "style", "tfoot"}
_INDENT = " " * 4  # One level of nesting, as Python-Markdown needs it.

_FRAGILE_WHITE_SPACE = re.compile(r"\t| $")
_STAND_INS = "\ufdd0\ufdd1"  # Unicode keeps these noncharacters for a program's own use.
_HIDE_WHITE_SPACE = str.maketrans("\t ", _STAND_INS)
_RESTORE_WHITE_SPACE = str.maketrans(_STAND_INS, "\t ")

# The start of a list item, such as `- ` or `12. `. A horizontal rule, such as `* * *`, is none.
_LIST_ITEM = re.compile(r" *(?!(?:[-*] *){3,}$)(?P<marker>[-+*]|\d{1,9}[.)]) +")
# The line below a table's header, such as `| --- | :-: |`.
_TABLE_RULE = re.compile(r"(?=.*\|)[ |]*:?-[-:| ]*$")
# GitHub breaks a line after a final backslash, and Python-Markdown only after two spaces.
_LINE_BREAK = re.compile(r"(?<!\\)\\$")
# The address in `[name]: <my plot.png>`, which may hold spaces.
_BRACKETED_ADDRESS = re.compile(r"(?<=\]: <)[^<>]+(?=>)")
# Python-Markdown converts what is inside these tags only if they have the attribute markdown="1".
_CONTAINER_TAG = re.compile(r"^<(details|div|center)\b")


@lru_cache(maxsize=16)
def notes_to_html(text: str) -> str:
    """Return the notes as HTML, with any HTML that the user typed left in."""
    converter = Markdown(extensions=list(_EXTENSIONS), extension_configs=_EXTENSIONS, output_format="html")
    converter.ESCAPED_CHARS = list(string.punctuation)  # On GitHub, a backslash escapes any of these.
    # A tag that the page does not keep, such as <output>, is a model's token and starts no block of HTML.
    converter.block_level_elements = [tag for tag in converter.block_level_elements if tag in _BLOCK_TAGS]
    converter.preprocessors.register(_StrictLayout(converter), "strict_layout", _LAYOUT_PRIORITY)
    return converter.convert(_protect_code(text)).translate(_RESTORE_WHITE_SPACE)


def _protect_code(text: str) -> str:
    """Put stand-ins for the tabs and the trailing spaces in blocks of code, which Python-Markdown would change."""
    lines = re.split(r"\r\n?|\n", text)
    for token in MarkdownIt("commonmark").parse(text):
        is_pre = token.type == "html_block" and token.content.lstrip().lower().startswith("<pre")
        if not token.map or not (is_pre or token.type in ("fence", "code_block")):
            continue
        first_line = token.map[0] + 1 if token.type == "fence" else token.map[0]
        for number, code in enumerate(token.content.split("\n"), first_line):
            # What comes before the code is an indent, or the marker of a quote or a list.
            if code and lines[number].endswith(code):
                protected = _FRAGILE_WHITE_SPACE.sub(lambda found: found[0].translate(_HIDE_WHITE_SPACE), code)
                lines[number] = lines[number].removesuffix(code) + protected
    return "\n".join(lines)


class _StrictLayout(Preprocessor):
    """Gives the notes the layout that Python-Markdown needs: four spaces a level, and a blank line between blocks.

    People nest lists by two, three or four spaces. The extensions for lists each accept only one of these widths.

        As typed:        As laid out:

        Changes:         Changes:
        - data
          - more         - data
                             - more
    """

    def run(self, lines: list[str]) -> list[str]:
        laid_out: list[str] = []
        # For each list item that the current line is inside, the column at which the item's text starts.
        open_items: list[int] = []
        previous_lines = ["", *lines]
        next_lines = [*lines[1:], ""]
        for previous_line, line, next_line in zip(previous_lines, lines, next_lines, strict=False):
            indent = len(line) - len(line.lstrip())
            was_in_list = bool(open_items)
            item = _match_list_item(line, follows_paragraph=bool(previous_line) and not was_in_list)
            starts_block = _starts_block(previous_line, line, next_line)

            # A line that only continues a paragraph closes no item, however little it is indented.
            if line and (item or starts_block or not previous_line):
                open_items = [column for column in open_items if column <= indent]
            margin = open_items[-1] if open_items else 0
            new_indent = _INDENT * len(open_items)

            # An item that is indented by a whole level more is code.
            if item and indent - margin < len(_INDENT):
                if previous_line and not was_in_list:
                    laid_out.append("")
                laid_out.append(new_indent + line.lstrip())
                open_items.append(item.end())
                continue

            if starts_block and not open_items:
                laid_out.append("")
            text = _translate_github_syntax(line[min(indent, margin) :], ends_paragraph=not next_line)
            laid_out.append(new_indent + text if text else "")
        return laid_out


def _match_list_item(line: str, *, follows_paragraph: bool) -> re.Match[str] | None:
    """Return the match of a list item's start, or None if the line is no item.

    Right after a paragraph, only a bullet or the number 1 starts a list. A line that starts with `2024. ` there is a
    sentence that wraps before a number.
    """
    item = _LIST_ITEM.match(line)
    if item and follows_paragraph:
        number = item["marker"][:-1]  # It is empty for a bullet.
        if number not in ("", "1"):
            return None
    return item


def _starts_block(previous_line: str, line: str, next_line: str) -> bool:
    """Return whether a line is fenced code, comes right after such code, or is the header of a table."""
    if _is_fenced_code(line) or _is_fenced_code(previous_line):
        return True
    return _TABLE_RULE.match(next_line) is not None


def _is_fenced_code(line: str) -> bool:
    """Each block of fenced code has already been replaced by a placeholder on a line of its own."""
    return HTML_PLACEHOLDER_RE.fullmatch(line.strip()) is not None


def _translate_github_syntax(text: str, *, ends_paragraph: bool) -> str:
    """Rewrite what GitHub understands in one line, and Python-Markdown does not."""
    text = _CONTAINER_TAG.sub(r'\g<0> markdown="1"', text)
    text = _BRACKETED_ADDRESS.sub(lambda address: address[0].replace(" ", "%20"), text)
    if not ends_paragraph:
        text = _LINE_BREAK.sub("  ", text)
    return text
