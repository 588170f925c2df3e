"""Reads the logo, and the local images that the notes refer to."""

import base64
import html
import re
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from reportgen.errors import ReportgenError

MEDIA_TYPES = {
    ".png": "image/png",
    ".jpg": "image/jpeg",
    ".jpeg": "image/jpeg",
    ".gif": "image/gif",
    ".webp": "image/webp",
    ".svg": "image/svg+xml",
}
MAX_IMAGE_BYTES = 5 * 1024**2
IMAGE_TAG = re.compile(r"""<img\b[^<>]*?\bsrc=["']?((?<=["'])[^"'<>]+|[^"'<>\s]+)[^<>]*>""", re.IGNORECASE)
_SVG_ROOT = re.compile(r"<svg\s[^<>]*>")
_SVG_ATTRIBUTE = re.compile(r"""\s(width|height|viewBox)\s*=\s*["']([^"']*)""")
_NUMBER = re.compile(r"[0-9]{1,9}(\.[0-9]{1,20})?")


def local_images(notes: str, folder: Path) -> dict[str, bytes]:
    """Return the contents of each local image in the notes, by its address. An address with no file is left out."""
    if "![" not in notes and "<img" not in notes.lower():
        return {}
    from reportgen.config.notes_markdown import notes_to_html

    images = {}
    for address in map(image_address, IMAGE_TAG.finditer(notes_to_html(notes))):
        is_remote = re.match(r"\w{2,}:|//", address)
        if not is_remote and (contents := _read(address, folder)) is not None:
            images[address] = contents
    return images


def image_address(tag: re.Match[str]) -> str:
    """Return the path or address that a match of IMAGE_TAG names, without its escapes."""
    return unquote(html.unescape(tag[1]))


def _read(address: str, folder: Path) -> bytes | None:
    """Return an image's contents, or None if there is no such file.

    A config may come from someone else, so a file outside its folder is refused.
    """
    problem = f"notes: the image {address!r}"
    try:
        path = (folder / address.replace("\\", "/")).resolve()
        if not path.is_relative_to(folder.resolve()) and (path.exists() or ".." in address):
            raise ReportgenError(f"{problem} lies outside the config's folder; copy it there")
        if not path.is_file():
            return None
        return _contents(path, Path(address).suffix.lower(), problem)
    except (OSError, ValueError, RuntimeError):
        raise ReportgenError(f"{problem} cannot be read; check the path and its permissions") from None


def read_logo(path: Path) -> bytes:
    """Return the contents of the logo, or raise an error that says what is wrong with it."""
    problem = f"logo: {path}"
    with suppress(OSError, ValueError):
        if path.is_file():
            contents = _contents(path, path.suffix.lower(), problem)
            if not _is_an_image(path):
                raise ReportgenError(f"{problem} is no {path.suffix[1:].upper()} image, although its name says so")
            return contents
    raise ReportgenError(f"{problem} cannot be read; name an image file, relative to the config")


def _is_an_image(path: Path) -> bool:
    if path.suffix.lower() == ".svg":
        return b"<svg" in path.read_bytes().replace(b"\0", b"")
    from PIL import Image

    try:
        with Image.open(path, formats=("PNG", "JPEG", "GIF", "WEBP")) as image:
            image.verify()
    except (OSError, SyntaxError, Image.DecompressionBombError):
        return False
    return True


def _contents(path: Path, suffix: str, problem: str) -> bytes:
    if suffix not in MEDIA_TYPES:
        raise ReportgenError(f"{problem} is none of {', '.join(MEDIA_TYPES)}")
    if path.stat().st_size > MAX_IMAGE_BYTES:
        raise ReportgenError(f"{problem} is larger than the limit of {MAX_IMAGE_BYTES // 1024**2} MiB")
    return _inert(path.read_bytes()) if suffix == ".svg" else path.read_bytes()


def data_address(suffix: str, contents: bytes) -> str:
    """Return an address that holds the image itself."""
    return f"data:{MEDIA_TYPES[suffix]};base64,{base64.b64encode(contents).decode()}"


def _inert(svg: bytes) -> bytes:
    """Return an SVG that only shows this one as an image. There a browser runs no script and makes no request."""
    svg = svg.replace(b"\r\n", b"\n")  # Git may check it out with other line ends.
    root = _SVG_ROOT.search(svg.decode(errors="replace"))
    attributes = dict(_SVG_ATTRIBUTE.findall(root[0])) if root else {}
    stated = [attributes.get(name, "").removesuffix("px") for name in ("width", "height")]
    boxed = attributes.get("viewBox", "").replace(",", " ").split()[2:]
    usable = (pair for pair in (stated, boxed) if len(pair) == 2 and all(map(_NUMBER.fullmatch, pair)))
    width, height = next(usable, ("300", "150"))  # What a browser assumes.
    size = f'width="{width}" height="{height}"'
    image = f'<image {size} href="{data_address(".svg", svg)}"/>'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} viewBox="0 0 {width} {height}">{image}</svg>\n'.encode()
