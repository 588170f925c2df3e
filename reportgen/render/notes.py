"""Prepares the user's notes for a page, and removes scripts and other active content from them.

The notes are Markdown. They are converted to HTML, in which each local image gets a path that is made from its
contents, and the HTML is then sanitised:

    ![Loss](plots/loss.png)    ->    <img alt="Loss" src="figures/notes-3f2a9c01de.png">

`images` always has the contents of the local images, by the address that the notes give.
"""

import hashlib
import html
import re
import string
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from urllib.parse import quote

import nh3
from markdown_it import MarkdownIt
from markdown_it.token import Token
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
# Every page loses the white space at the ends of its lines before it is written, and Markdown its runs of blank lines.
_TRAILING_SPACE = re.compile(r"[ \t\f\v](?=\n)")
_BREAK_BEFORE_A_BLANK_LINE = re.compile(r"\n(?=\n)")


def notes_as_html(text: str, images: Mapping[str, bytes]) -> Markup:
    """Return the notes as safe HTML, with their local images embedded."""
    page = _sanitise(_convert(text, images))
    for address, contents in images.items():
        path = _image_path(address, contents)
        if path in page:  # `images` also has those of other runs' notes.
            embedded = data_address(_suffix(address), contents)
            page = page.replace(f'src="{path}"', f'src="{embedded}"')
    return Markup(_encode(_TRAILING_SPACE, page))


def notes_as_markdown(text: str, images: Mapping[str, bytes], folder: str = "") -> Markup:
    """Return the notes as they were typed. `folder` leads from the page to the report's files.

    If they hold HTML or an unsafe link, leave a block open, or need spaces at the end of a line, return safe HTML.
    """
    unsafe_html = _convert(text, images)
    safe_html = _sanitise(unsafe_html)
    has_unsafe_link = safe_html.count(" href=") != unsafe_html.count(" href=")

    markdown = _trim_lines(_relink_images(text, images, folder))
    if not has_unsafe_link and _can_stay_markdown(markdown, typed=text):
        # A line with a space is no blank line to `render`, which would merge it with the next. The space goes later.
        return Markup("\n".join(line or " " for line in markdown.split("\n")))

    page = safe_html.strip().replace(f'src="{_IMAGE_PREFIX}', f'src="{folder}{_IMAGE_PREFIX}')
    # A blank line would also end the block of HTML, and what follows would be read as Markdown.
    return Markup(_encode(_BREAK_BEFORE_A_BLANK_LINE, _encode(_TRAILING_SPACE, page)))


def _encode(characters: re.Pattern[str], page: str) -> str:
    """Write the matching characters as references such as `&#32;`, which no tidying removes."""
    return characters.sub(lambda found: f"&#{ord(found[0])};", page)


def _trim_lines(markdown: str) -> str:
    """Remove the white space at the ends of lines, and blank lines at both ends. The first line keeps its indent."""
    lines = [line.rstrip(string.whitespace) for line in markdown.split("\n")]
    return "\n".join(lines).strip("\n")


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


def _can_stay_markdown(markdown: str, typed: str) -> bool:
    """Return whether the Markdown for the page still says what was typed. GitHub and the Hub follow CommonMark."""
    if _START_OF_HTML.search(markdown):
        return False
    # An open block, such as a fence of code, would swallow the rest of the page, so a heading has to survive after it.
    next_section = "\n\n# The next section"
    parser = MarkdownIt("commonmark")
    tokens = parser.parse(markdown + next_section)
    if tokens[-1].type != "heading_close":
        return False
    return _code_and_line_breaks(tokens) == _code_and_line_breaks(parser.parse(typed + next_section))


def _code_and_line_breaks(tokens: Sequence[Token]) -> list[str]:
    """Return the parts of parsed Markdown in which every character counts."""
    parts = []
    for token in tokens:
        if token.type in ("fence", "code_block", "code_inline", "hardbreak"):
            parts.append(token.content)
        parts += _code_and_line_breaks(token.children or [])
    return parts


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
