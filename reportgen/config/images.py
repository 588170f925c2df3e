"""Reads the local images that the notes refer to."""

import html
import re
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
        if Path(address).suffix.lower() not in MEDIA_TYPES:
            raise ReportgenError(f"{problem} is none of {', '.join(MEDIA_TYPES)}")
        if path.stat().st_size > MAX_IMAGE_BYTES:
            raise ReportgenError(f"{problem} is larger than the limit of {MAX_IMAGE_BYTES // 1024**2} MiB")
        return path.read_bytes()
    except (OSError, ValueError, RuntimeError):
        raise ReportgenError(f"{problem} cannot be read; check the path and its permissions") from None
