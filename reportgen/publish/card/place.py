"""Finds the folders of a local card and of its report."""

import re
import zlib
from pathlib import Path

from reportgen.errors import unreadable
from reportgen.publish.hub import FOLDER
from reportgen.sources.file_names import CARD, MAX_SIDE_BYTES, is_checkpoint
from reportgen.sources.formats.card_file import START
from reportgen.sources.source import Source


def model_folder(typed: Path, source: Source) -> Path:
    """Return the folder in which the run's card belongs, spelled as the user typed it if possible."""
    if typed.is_file():
        folder = typed.absolute().parent
        if is_checkpoint(folder.name):
            return folder
        return typed.parent
    if is_checkpoint(typed.resolve().name):
        return typed.resolve()
    folder = source.files.place if source.files.place.is_dir() else source.files.place.parent
    if typed.resolve() == folder.resolve():
        return typed
    return folder


def read_card(path: Path) -> bytes:
    """Return a card's contents, or nothing if it does not exist yet."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise unreadable(path, error) from None


def report_folder(card: Path) -> str:
    """Return the name of a card's report folder: `report`, or a name from the card's own if another card uses that."""
    own = f"{FOLDER}-{re.sub(r'[^a-z0-9._]+', '-', card.stem.lower())}"
    if _links_to(card, own):
        return own
    rivals = [path for path in card.parent.glob("*.md") if path.resolve() != card.resolve() and _links_to(path, FOLDER)]
    # Release 1.0.0 let cards share it. Of those, README.md keeps it.
    if not rivals or (card.name == CARD and _links_to(card, FOLDER)):
        return FOLDER
    return own


def _links_to(card: Path, folder: str) -> bool:
    try:
        contents = card.read_bytes() if card.is_file() and card.stat().st_size <= MAX_SIDE_BYTES else b""
    except OSError:
        return False
    return f"]({folder}/report.md)".encode() in contents.partition(START.encode())[2]


def name_for_a_copy(card_name: str, words: bytes) -> str:
    """Return the name of the file that keeps an old section beside its card. Other words get another name."""
    return f"{Path(card_name).stem}.old-section-{zlib.crc32(words):08x}.md"
