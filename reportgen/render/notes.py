"""The user's Markdown notes, cleaned of active content."""

import html
import re
from collections.abc import Sequence
from typing import Any

import nh3
from markdown_it import MarkdownIt
from markdown_it.token import Token
from markupsafe import Markup

_KEPT_TAGS = nh3.ALLOWED_TAGS - {"img", "area", "map"}
_ACTIVE_TAGS = {"script", "style", "iframe", "frame", "object", "embed", "form", "input", "link", "meta", "svg", "math"}
# Any other is a tokenizer's, such as <pad>. So is <s>, far more often than it is a strike-through.
_HTML_TAGS = (nh3.ALLOWED_TAGS | _ACTIVE_TAGS) - {"s"}
_TAG = re.compile(r"</?([A-Za-z][\w-]*)[^<>]*>")


def notes_as_html(text: str) -> Markup:
    return Markup(_cleaned(_parser().render(text)))


def notes_as_markdown(text: str) -> Markup:
    """As typed, unless they hold HTML or a link that had to be removed, or leave a block open: then as clean HTML."""
    converted = _parser().render(text)
    cleaned = _cleaned(converted)
    keeps_links = cleaned.count(" href=") == converted.count(" href=")
    if keeps_links and not re.search(r"<[\w/!?]", text) and _ends_cleanly(text):
        return Markup(text.strip())
    return Markup(cleaned.strip())


def _ends_cleanly(text: str) -> bool:
    return _parser().parse(f"{text}\n\n# The next section")[-1].type == "heading_close"


def _parser() -> MarkdownIt:
    parser = MarkdownIt("commonmark").enable(["table", "strikethrough"])
    parser.validateLink = lambda url: True  # type: ignore[method-assign]  # nh3 judges them.
    parser.add_render_rule("html_inline", _raw_html)
    parser.add_render_rule("html_block", _raw_html)
    parser.add_render_rule("image", _image_as_link)
    return parser


def _raw_html(renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    return _TAG.sub(lambda tag: tag[0] if tag[1].lower() in _HTML_TAGS else html.escape(tag[0]), tokens[index].content)


def _image_as_link(renderer: Any, tokens: Sequence[Token], index: int, *_: Any) -> str:
    """An image would make a request when the page opens."""
    image = tokens[index]
    return f'<a href="{html.escape(str(image.attrs["src"]))}">{html.escape(image.content or "image")}</a>'


def _cleaned(converted: str) -> str:
    return nh3.clean(converted, tags=_KEPT_TAGS)
