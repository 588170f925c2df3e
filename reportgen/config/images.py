"""Reads the logo, and the local images that the notes refer to.

An image's address is its path as the notes give it: `plots/loss.png` in `![Loss](plots/loss.png)`.
"""

import base64
import html
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from reportgen.errors import ReportgenError

IMAGE_TAG = re.compile(r"""<img\b[^<>]*?\bsrc=["']?((?<=["'])[^"'<>]+|[^"'<>\s]+)[^<>]*>""", re.IGNORECASE)
"""Matches an `<img>` tag. Its group is the value of `src`, which may hold spaces only if it is in quotes."""

_MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".svg": "image/svg+xml",
}
_MAX_IMAGE_BYTES = 5 * 1024**2
# The start of a URL, such as `https:` or `//`. A single letter before the colon is a drive on Windows.
_REMOTE_ADDRESS = re.compile(r"\w{2,}:|//")

_SVG_ROOT = re.compile(r"<svg\s[^<>]*>")
_SVG_SIZE_ATTRIBUTE = re.compile(r"""\s(width|height|viewBox)\s*=\s*["']([^"']*)""")
_NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]{1,20})?")
_DEFAULT_SVG_SIZE = ("300", "150")  # The width and height that a browser assumes.


def local_images(notes: str, folder: Path) -> dict[str, bytes]:
    """Return the contents of each local image in the notes, by its address. An address with no file is left out."""
    if "![" not in notes and "<img" not in notes.lower():
        return {}  # Most notes have no image, and can spare the import below.
    from reportgen.config.notes_markdown import notes_to_html

    images = {}
    for tag in IMAGE_TAG.finditer(notes_to_html(notes)):
        address = image_address(tag)
        if _REMOTE_ADDRESS.match(address):
            continue
        contents = _read_local_image(address, folder)
        if contents is not None:
            images[address] = contents
    return images


def read_logo(path: Path) -> bytes:
    """Return the contents of the logo, or raise an error that says what is wrong with it."""
    subject = f"logo: {path}"
    with suppress(OSError, ValueError):
        if path.is_file():
            contents = _read_image(path, path.suffix.lower(), subject)
            if not _holds_an_image(path):
                image_type = path.suffix[1:].upper()
                raise ReportgenError(f"{subject} is not a valid {image_type} image")
            return contents
    raise ReportgenError(f"{subject} cannot be read; give the path of an image, relative to the config")


def image_address(tag: re.Match[str]) -> str:
    """Return the path or address that a match of IMAGE_TAG names, without its escapes."""
    return unquote(html.unescape(tag[1]))


def data_address(suffix: str, contents: bytes) -> str:
    """Return an address that holds the image itself, such as `data:image/png;base64,iVBOR...`."""
    return f"data:{_MEDIA_TYPES[suffix]};base64,{base64.b64encode(contents).decode()}"


def _read_local_image(address: str, folder: Path) -> bytes | None:
    """Return an image's contents, or None if there is no such file.

    A config may come from someone else, so a file outside its folder is refused.
    """
    subject = f"notes: the image {address!r}"
    try:
        path = (folder / address.replace("\\", "/")).resolve()
        is_outside = not path.is_relative_to(folder.resolve())
        if is_outside and (path.exists() or ".." in address):
            raise ReportgenError(f"{subject} is outside the config's folder; copy the image into that folder")
        if not path.is_file():
            return None
        return _read_image(path, Path(address).suffix.lower(), subject)
    except (OSError, ValueError, RuntimeError):
        raise ReportgenError(f"{subject} cannot be read; check the path and its permissions") from None


def _read_image(path: Path, suffix: str, subject: str) -> bytes:
    """Return an image in a form that is safe to publish. `subject` names the image at the start of an error."""
    if suffix not in _MEDIA_TYPES:
        raise ReportgenError(f"{subject} has an unsupported format; use one of {', '.join(_MEDIA_TYPES)}")
    if path.stat().st_size > _MAX_IMAGE_BYTES:
        raise ReportgenError(f"{subject} is larger than the limit of {_MAX_IMAGE_BYTES // 1024**2} MiB")
    contents = path.read_bytes()
    if suffix == ".svg":
        return _wrap_svg(contents)
    return contents


def _holds_an_image(path: Path) -> bool:
    if path.suffix.lower() == ".svg":
        # In UTF-16, each of these characters has a zero byte beside it.
        return b"<svg" in path.read_bytes().replace(b"\0", b"")
    from PIL import Image

    try:
        with Image.open(path, formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
            image.verify()
    except (OSError, SyntaxError, Image.DecompressionBombError):
        return False
    return True


def _wrap_svg(svg: bytes) -> bytes:
    """Return an SVG that only shows this one as an image. There a browser runs no script and makes no request."""
    svg = svg.replace(b"\r\n", b"\n")  # Git may check it out with other line ends.
    width, height = _svg_size(svg)
    size = f'width="{width}" height="{height}"'
    root = f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}">'
    image = f'<image {size} href="{data_address(".svg", svg)}"/>'
    return f"{root}{image}</svg>\n".encode()


def _svg_size(svg: bytes) -> tuple[str, str]:
    """Return the width and height in pixels that an SVG states, or else those of its view box."""
    root = _SVG_ROOT.search(svg.decode(errors="replace"))
    if not root:
        return _DEFAULT_SVG_SIZE
    attributes = dict(_SVG_SIZE_ATTRIBUTE.findall(root[0]))

    width = attributes.get("width", "").removesuffix("px")
    height = attributes.get("height", "").removesuffix("px")
    if _NUMBER.fullmatch(width) and _NUMBER.fullmatch(height):
        return width, height

    view_box = attributes.get("viewBox", "").replace(",", " ").split()
    if len(view_box) == 4:
        _left, _top, width, height = view_box
        if _NUMBER.fullmatch(width) and _NUMBER.fullmatch(height):
            return width, height
    return _DEFAULT_SVG_SIZE
