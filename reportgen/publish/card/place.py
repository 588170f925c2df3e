"""Where a local card and its report lie."""

import re
from pathlib import Path

from reportgen.errors import unreadable
from reportgen.publish.card.markers import START
from reportgen.publish.hub import FOLDER
from reportgen.sources.source import CARD, MAX_SIDE_BYTES, Source, is_checkpoint


def model_folder(typed: Path, source: Source) -> Path:
    """As the user typed it, where that is the same folder."""
    if typed.is_file():
        folder = typed.absolute().parent
        if is_checkpoint(folder.name):
            return folder
        return typed.parent
    if is_checkpoint(typed.resolve().name):
        return typed.resolve()
    folder = source.place if source.place.is_dir() else source.place.parent
    if typed.resolve() == folder.resolve():
        return typed
    return folder


def read_card(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise unreadable(path, error) from None


def report_folder(card: Path) -> str:
    """`report`, unless another card in the folder has that: then a name from the card's own."""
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
