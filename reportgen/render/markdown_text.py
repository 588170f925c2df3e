"""Escapes text for Markdown, and no more of it than is needed, because the file is also read as plain text."""

import re

from reportgen.wording import printable

# The characters that need a backslash in Markdown.
_MARKDOWN_SYNTAX = re.compile(
    r"[\\`*\[\]|$~#{}]"
    # An underscore at either end of a word. One inside a word starts no emphasis, so eval_loss stays readable.
    r"|(?<![^\W_])_|_(?![^\W_])"
    # The start of a list item, a rule or a heading's underline.
    r"|^[-+=](?=\s|[-=])"
    # The start of a quotation.
    r"|^>"
)
# Text that GitHub turns into a link, which no backslash prevents.
_LINKED_BY_GITHUB = re.compile(
    r"((?:"
    r"(?<!\w)@"  # A mention.
    r"|#(?=\d)|\bGH-(?=\d)"  # An issue.
    r"|@(?=[\w-]+\.[a-z])"  # An e-mail address.
    r"|://|\bwww\."  # A URL.
    r")[\w./@#?=%-]*\w)",
    re.IGNORECASE,
)
_START_OF_AN_ENTITY = re.compile(r"&(?=#?\w+;)")
_START_OF_A_TAG = re.compile(r"<(?!=? )")  # No tag starts as `p < 0.001` does.


def escape_markdown(text: str) -> str:
    """Escape text so that Markdown shows it as it is. What GitHub would turn into a link is set as code."""
    escaped = []
    # The pattern has one group, so the parts alternate between plain text and a link.
    for position, part in enumerate(_LINKED_BY_GITHUB.split(printable(text))):
        if position % 2 == 0:
            escaped.append(escape_tags(_MARKDOWN_SYNTAX.sub(r"\\\g<0>", part)))
        else:
            escaped.append(f"`{part}`")
    return "".join(escaped)


def escape_tags(text: str) -> str:
    """Escape what would be read as HTML. This takes entities, because some renderers ignore a backslash before `<`."""
    return _START_OF_A_TAG.sub("&lt;", _START_OF_AN_ENTITY.sub("&amp;", text))


def on_one_line(text: str) -> str:
    """Keep a text such as `0.58 ± 0.03` from wrapping. GitHub removes styles, so only its spaces can do that."""
    return text.replace(" ", "\N{NO-BREAK SPACE}")
