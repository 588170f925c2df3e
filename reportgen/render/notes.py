"""Prepares the user's notes for a page, and removes scripts and other active content from them.

The notes are Markdown. They are converted to HTML, in which each local image gets a path that is made from its
contents, and the HTML is then sanitised:

    ![Loss](plots/loss.png)    ->    <img alt="Loss" src="figures/notes-3f2a9c01de.png">

`images` always has the contents of the local images, by the address that the notes give.
"""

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

_IMAGE_PREFIX = "figures/notes-"
_IMAGE_HASH_LENGTH = 10  # Hexadecimal digits.

_KEPT_TAGS = nh3.ALLOWED_TAGS - {"area", "map"}
_ACTIVE_TAGS = {
    "script", "style", "iframe", "frame", "object", "embed", "form", "input", "link", "meta", "svg", "math",
}  # fmt: skip
# Any other tag is taken for a tokenizer's token, such as <pad>, and shown as text. So is <s>, which is a token far more
# often than it is a strike-through.
_HTML_TAGS = (nh3.ALLOWED_TAGS | _ACTIVE_TAGS) - {"s"}

_TAG = re.compile(r"</?(?P<name>[A-Za-z][\w-]*)[^<>]*>")
_ALT_TEXT = re.compile(r"""\salt=(["'])(?P<text>.*?)\1""", re.IGNORECASE | re.DOTALL)
_START_OF_HTML = re.compile(r"<[\w/!?]")
# Two spaces at the end of a line break it, but every page has such spaces removed before it is written.
_BREAK_BY_SPACES = re.compile(r"\S  +\n.")


def notes_as_html(text: str, images: Mapping[str, bytes]) -> Markup:
    """Return the notes as safe HTML, with their local images embedded."""
    page = _sanitise(_convert(text, images))
    for address, contents in images.items():
        path = _image_path(address, contents)
        if path in page:  # `images` also has those of other runs' notes.
            embedded = data_address(_suffix(address), contents)
            page = page.replace(f'src="{path}"', f'src="{embedded}"')
    return Markup(page)


def notes_as_markdown(text: str, images: Mapping[str, bytes], folder: str = "") -> Markup:
    """Return the notes as they were typed. `folder` leads from the page to the report's files.

    If they hold HTML or an unsafe link, leave a block open, or break a line with spaces, return safe HTML instead.
    """
    unsafe_html = _convert(text, images)
    safe_html = _sanitise(unsafe_html)
    has_unsafe_link = safe_html.count(" href=") != unsafe_html.count(" href=")

    markdown = _relink_images(text, images, folder)
    if not has_unsafe_link and _can_stay_markdown(markdown):
        return Markup(markdown.strip())
    return Markup(safe_html.strip().replace('src="figures/', f'src="{folder}figures/'))


def image_files(text: str, images: Mapping[str, bytes]) -> dict[str, bytes]:
    """Return the local images that these notes show, by their path beside the Markdown."""
    page = _convert(text, images)
    files = {}
    for address, contents in images.items():
        path = _image_path(address, contents)
        if f'src="{path}"' in page:
            files[path] = contents
    return files


def _image_path(address: str, contents: bytes) -> str:
    """Return the path at which an image is saved beside the Markdown."""
    digest = hashlib.sha256(contents).hexdigest()[:_IMAGE_HASH_LENGTH]
    return f"{_IMAGE_PREFIX}{digest}{_suffix(address)}"


def _suffix(address: str) -> str:
    return PurePosixPath(address).suffix.lower()


def _relink_images(markdown: str, images: Mapping[str, bytes], folder: str) -> str:
    """Replace the address of each local image by the path of its copy."""
    for address, contents in images.items():
        spellings = {address, quote(address), f"<{address}>"}
        any_spelling = "|".join(map(re.escape, spellings))
        # The whole address, after the `](` of `![text](address)` or the `]: ` of `[name]: address`.
        pattern = rf"(\]\(|\]: )({any_spelling})(?![^\s)])"
        markdown = re.sub(pattern, rf"\g<1>{folder}{_image_path(address, contents)}", markdown)
    return markdown


def _can_stay_markdown(markdown: str) -> bool:
    if _START_OF_HTML.search(markdown) or _BREAK_BY_SPACES.search(markdown):
        return False
    # An open block, such as a fence of code, would swallow the rest of the page. GitHub and the Hub follow CommonMark,
    # so we test whether its parser still sees a heading that comes after the notes.
    tokens = MarkdownIt("commonmark").parse(f"{markdown}\n\n# The next section")
    return tokens[-1].type == "heading_close"


def _convert(text: str, images: Mapping[str, bytes]) -> str:
    """Return the notes as HTML that is not yet safe, with the images replaced and the tokens escaped."""

    def replace_tag(tag: re.Match[str]) -> str:
        if image := IMAGE_TAG.fullmatch(tag[0]):
            return _image_or_link(image, images)
        if tag["name"].lower() in _HTML_TAGS:
            return tag[0]
        return html.escape(tag[0])

    return _TAG.sub(replace_tag, notes_to_html(text))


def _image_or_link(tag: re.Match[str], images: Mapping[str, bytes]) -> str:
    """Keep a local image. Any other would make a request when the page opens, so it becomes a link."""
    alt_text = ""
    if alt_attribute := _ALT_TEXT.search(tag[0]):
        alt_text = _escape_once(alt_attribute["text"])
    address = image_address(tag)
    if address in images:
        return f'<img alt="{alt_text}" src="{_image_path(address, images[address])}">'
    return f'<a href="{_escape_once(tag[1])}">{alt_text or "image"}</a>'


def _escape_once(text: str) -> str:
    """Escape text for HTML, whether or not it is escaped already."""
    return html.escape(html.unescape(text))


def _sanitise(unsafe_html: str) -> str:
    """Remove active content, unsafe links, and the source of any image that is not one of our copies."""

    def filter_attribute(tag: str, attribute: str, value: str) -> str | None:
        if tag == "img" and attribute == "src" and not value.startswith(_IMAGE_PREFIX):
            return None
        return value

    return nh3.clean(unsafe_html, tags=_KEPT_TAGS, attribute_filter=filter_attribute)
