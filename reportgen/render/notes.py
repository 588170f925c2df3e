"""Prepares the user's notes for a page, and removes scripts and other active content from them."""

import hashlib
import html
import re
from collections.abc import Mapping
from pathlib import PurePosixPath
from urllib.parse import quote

import nh3
from markdown_it import MarkdownIt
from markupsafe import Markup

from reportgen.config.images import IMAGE_TAG, data_address, image_address
from reportgen.config.notes_markdown import notes_to_html

_KEPT_TAGS = nh3.ALLOWED_TAGS - {"area", "map"}
_ACTIVE_TAGS = {"script", "style", "iframe", "frame", "object", "embed", "form", "input", "link", "meta", "svg", "math"}
# Any other is a tokenizer's, such as <pad>. So is <s>, far more often than it is a strike-through.
_HTML_TAGS = (nh3.ALLOWED_TAGS | _ACTIVE_TAGS) - {"s"}
_TAG = re.compile(r"</?([A-Za-z][\w-]*)[^<>]*>")
_ALT_TEXT = re.compile(r"""\salt=(["'])(.*?)\1""", re.IGNORECASE | re.DOTALL)


def notes_as_html(text: str, images: Mapping[str, bytes]) -> Markup:
    """Return the notes as safe HTML, with their local images embedded."""
    page = _cleaned(_converted(text, images))
    for address, contents in images.items():
        if image_file(address, contents) not in page:
            continue
        embedded = data_address(_suffix(address), contents)
        page = page.replace(f'src="{image_file(address, contents)}"', f'src="{embedded}"')
    return Markup(page)


def notes_as_markdown(text: str, images: Mapping[str, bytes], folder: str = "") -> Markup:
    """Return the notes as they were typed. `folder` leads from the page to the report's files.

    If they hold HTML or an unsafe link, leave a block open, or break a line with spaces, return safe HTML instead.
    """
    converted = _converted(text, images)
    cleaned = _cleaned(converted)
    keeps_links = cleaned.count(" href=") == converted.count(" href=")
    for address, contents in images.items():
        as_typed = "|".join(map(re.escape, {address, quote(address), f"<{address}>"}))
        text = re.sub(rf"(\]\(|\]: )({as_typed})(?![^\s)])", rf"\g<1>{folder}{image_file(address, contents)}", text)
    if keeps_links and not re.search(r"<[\w/!?]|\S  +\n.", text) and _ends_cleanly(text):
        return Markup(text.strip())
    return Markup(cleaned.strip().replace('src="figures/', f'src="{folder}figures/'))


def image_files(text: str, images: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the local images that these notes show, by their path beside the Markdown."""
    converted = _converted(text, images)
    files = {image_file(address, contents): contents for address, contents in images.items()}
    return {path: contents for path, contents in files.items() if f'src="{path}"' in converted}


def image_file(address: str, contents: bytes) -> str:
    """Return the path at which an image is saved beside the Markdown."""
    return f"figures/notes-{hashlib.sha256(contents).hexdigest()[:10]}{_suffix(address)}"


def _suffix(address: str) -> str:
    return PurePosixPath(address).suffix.lower()


def _ends_cleanly(text: str) -> bool:
    """Return whether GitHub and the Hub, which follow CommonMark, would see a heading that comes after the text."""
    return MarkdownIt("commonmark").parse(f"{text}\n\n# The next section")[-1].type == "heading_close"


def _converted(text: str, images: Mapping[str, bytes]) -> str:
    def replaced(tag: re.Match[str]) -> str:
        if image := IMAGE_TAG.fullmatch(tag[0]):
            return _image_or_link(image, images)
        if tag[1].lower() in _HTML_TAGS:
            return tag[0]
        return html.escape(tag[0])

    return _TAG.sub(replaced, notes_to_html(text))


def _image_or_link(tag: re.Match[str], images: Mapping[str, bytes]) -> str:
    """Keep a local image. Any other would make a request when the page opens, so it becomes a link."""
    address, described = image_address(tag), _ALT_TEXT.search(tag[0])
    text = html.escape(html.unescape(described[2])) if described else ""
    if address in images:
        return f'<img alt="{text}" src="{image_file(address, images[address])}">'
    return f'<a href="{html.escape(html.unescape(tag[1]))}">{text or "image"}</a>'


def _cleaned(converted: str) -> str:
    def allowed(tag: str, attribute: str, value: str) -> str | None:
        if tag == "img" and attribute == "src" and not value.startswith("figures/notes-"):
            return None
        return value

    return nh3.clean(converted, tags=_KEPT_TAGS, attribute_filter=allowed)
