"""Splits a model card into parts, so that only its marked section and its metadata are ever changed."""

import codecs
import re
import zlib
from dataclasses import dataclass, replace

from reportgen.errors import InputError
from reportgen.sources.formats.card_file import END, START, real_markers
from reportgen.sources.text import text_of

_OPENING = re.compile(r"\ufeff?\s*?---[ \t]*\r?\n")
_CLOSING = re.compile(r"^---[ \t]*(\r?\n|\Z)", re.MULTILINE)
_CHECKSUM = re.compile(r"<!-- reportgen:checksum (\w+) -->")
_LAYOUT = re.compile(r"[\s|:*_\\]|-(?!\d)")  # What a Markdown formatter may add, drop or swap.


@dataclass(frozen=True)
class CardText:
    """The parts of a card. Joined in this order, they give the card back byte for byte."""

    opening: str
    metadata: str
    closing: str
    body: str
    newline: str
    where: str

    def encoded(self) -> bytes:
        """Return the contents of the file."""
        return (self.opening + self.metadata + self.closing + self.body).encode()

    def with_metadata(self, metadata: str) -> "CardText":
        """Return the card with this YAML as its metadata."""
        if self.closing or not metadata:
            return replace(self, metadata=metadata)
        fence = f"---{self.newline}"
        return replace(self, opening=self.opening + fence, metadata=metadata, closing=fence + self.newline)

    @property
    def section(self) -> str:
        """Return our section with its markers, or nothing if the card has none yet."""
        return self.body[self._section_span() or slice(0)]

    @property
    def is_edited(self) -> bool:
        """Return whether our section's words differ from those that we wrote. One without a checksum cannot tell."""
        recorded = _CHECKSUM.search(self.section)
        words = _CHECKSUM.sub("", self.section).removeprefix(START).removesuffix(END)
        return recorded is not None and recorded[1] != _checksum(words)

    @property
    def unverified_words(self) -> str:
        """Return the words of a section from before 1.3. It has no checksum, so some may be the author's."""
        if _CHECKSUM.search(self.section):
            return ""
        return self.section.removeprefix(START).removesuffix(END).strip()

    def with_section(self, section: str) -> "CardText":
        """Return the card with our section replaced, or added at the end. A formatter's changes to it are kept."""
        checksum = f"<!-- reportgen:checksum {_checksum(section)} -->"
        if checksum in self.section and not self.is_edited:
            return self
        marked = f"{START}\n\n{section.strip()}\n\n{checksum}\n\n{END}".replace("\n", self.newline)
        if span := self._section_span():
            body = self.body[: span.start] + marked + self.body[span.stop :]
        else:
            body = self.body + self._blank_line() + marked + self.newline
        card = replace(self, body=body)
        if card.section != marked:
            raise InputError(self.where, "ends inside a block of code, which would swallow the report; close it")
        return card

    def _section_span(self) -> slice | None:
        markers = real_markers(self.body)
        if not markers:
            return None
        if [marker[0] for marker in markers] != [START, END]:
            raise InputError(self.where, f"needs one {START} and, after it, one {END}; mend or remove the markers")
        return slice(markers[0].start(), markers[1].end())

    def _blank_line(self) -> str:
        """Return the line breaks that are needed for the card to end in a blank line."""
        text = self.closing + self.body
        if not text or text.endswith(("\n\n", "\n\r\n")):
            return ""
        if text.endswith("\n"):
            return self.newline
        return self.newline + self.newline


def _checksum(text: str) -> str:
    return f"{zlib.crc32(_LAYOUT.sub('', text).encode()):08x}"


def split_card(contents: bytes, where: str) -> CardText:
    """Split a card into its parts. Raise an InputError if it is not UTF-8 or its metadata is never closed."""
    text = "\ufeff" * contents.startswith(codecs.BOM_UTF8) + text_of(contents, where)
    if text.encode() != contents:
        raise InputError(where, "is not UTF-8 text, which the Hub needs; save it as UTF-8")
    newline = "\r\n" if 2 * text.count("\r\n") > text.count("\n") else "\n"
    opening = _OPENING.match(text)
    if not opening:
        mark = "\ufeff" if text.startswith("\ufeff") else ""
        return CardText(mark, "", "", text[len(mark) :], newline, where)
    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise InputError(where, "opens its metadata with --- and never closes it; add the closing --- line")
    return CardText(
        opening[0], text[opening.end() : closing.start()], closing[0], text[closing.end() :], newline, where
    )
