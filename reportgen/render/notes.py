"""The user's Markdown notes, cleaned of active content."""

import re

import markdown
import nh3
from markupsafe import Markup

# An image would make a request when the page opens, so it becomes a link.
_IMAGE = re.compile(r'<img alt="([^"]*)" src="([^"]*)"[^>]*>')


def notes_as_html(text: str) -> Markup:
    return Markup(_cleaned(_converted(text)))


def notes_as_markdown(text: str) -> Markup:
    """Markdown that holds HTML, or a link that had to be removed, is passed on in its cleaned form."""
    converted = _converted(text)
    html = _cleaned(converted)
    is_plain = not re.search(r"<[\w/!?]", text) and html.count(" href=") == converted.count(" href=")
    return Markup(text.strip() if is_plain else html)


def _converted(text: str) -> str:
    raw = markdown.markdown(text, extensions=["tables", "fenced_code", "sane_lists"])
    return _IMAGE.sub(lambda image: f'<a href="{image[2]}">{image[1] or "image"}</a>', raw)


def _cleaned(html: str) -> str:
    return nh3.clean(html, tags=nh3.ALLOWED_TAGS - {"img", "area", "map"})
