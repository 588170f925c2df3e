"""Finds the folders of a local card and of its report."""

import re
import zlib
from pathlib import Path

from reportgen.errors import unreadable
from reportgen.publish.hub import REPORT_FOLDER
from reportgen.sources.file_names import CARD, MAX_SIDE_BYTES, is_checkpoint
from reportgen.sources.formats.card_file import START
from reportgen.sources.source import Source


def model_folder(typed: Path, source: Source) -> Path:
    """Return the folder in which the run's card belongs, spelled as the user typed it if possible.

    If the user has named a checkpoint or a file in one, the card belongs in that checkpoint.
    """
    if typed.is_file():
        parent = typed.absolute().parent
        if is_checkpoint(parent.name):
            return parent
        return typed.parent
    if is_checkpoint(typed.resolve().name):
        return typed.resolve()

    place = source.files.place
    run_folder = place if place.is_dir() else place.parent
    if typed.resolve() == run_folder.resolve():
        return typed
    return run_folder


def read_card(path: Path) -> bytes:
    """Return a card's contents, or nothing if it does not exist yet."""
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise unreadable(path, error) from None


def report_folder(card: Path) -> str:
    """Return the name of a card's report folder: `report`, or a name from the card's own if another card uses that.

    For example, a second card called `Model Card.md` gets `report-model-card`.
    """
    safe_name = re.sub(r"[^a-z0-9._]+", "-", card.stem.lower())
    separate_folder = f"{REPORT_FOLDER}-{safe_name}"
    if _links_to(card, separate_folder):
        return separate_folder
    if not _other_cards_using_report_folder(card):
        return REPORT_FOLDER
    # Release 1.0.0 let cards share the folder. Of those cards, README.md keeps it.
    if card.name == CARD and _links_to(card, REPORT_FOLDER):
        return REPORT_FOLDER
    return separate_folder


def _other_cards_using_report_folder(card: Path) -> list[Path]:
    others = []
    for path in card.parent.glob("*.md"):
        if path.resolve() != card.resolve() and _links_to(path, REPORT_FOLDER):
            others.append(path)
    return others


def _links_to(card: Path, folder: str) -> bool:
    """Return whether a card links to the report in a folder, anywhere after the start of our section."""
    try:
        if not card.is_file() or card.stat().st_size > MAX_SIDE_BYTES:
            return False
        contents = card.read_bytes()
    except OSError:
        return False
    _, _, after_start = contents.partition(START.encode())
    return f"]({folder}/report.md)".encode() in after_start


def old_section_file_name(card_name: str, words: bytes) -> str:
    """Return the name of the file that keeps an old section beside its card. Other words get another name."""
    return f"{Path(card_name).stem}.old-section-{zlib.crc32(words):08x}.md"
