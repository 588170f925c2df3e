"""Splits a model card into parts, so that only its marked section and its metadata are ever changed.

    ---                                    The opening.
    license: mit                           The metadata.
    ---                                    The closing.
    # My model                             The body, which goes on to the end of the file.

    <!-- reportgen:start -->               Our section, from this marker to the other.
    ...
    <!-- reportgen:checksum 1c291ca3 -->
    <!-- reportgen:end -->

The checksum is that of the section's words. It shows whether the author has edited them since we wrote them.
"""

import codecs
import re
import zlib
from dataclasses import dataclass, replace

from reportgen.errors import InputError
from reportgen.sources.formats.card_file import END, START, find_section_markers
from reportgen.sources.text import decode_text

_BYTE_ORDER_MARK = "\ufeff"
_OPENING = re.compile(r"\ufeff?\s*?---[ \t]*\r?\n")
_CLOSING = re.compile(r"^---[ \t]*(\r?\n|\Z)", re.MULTILINE)
_CHECKSUM = re.compile(r"<!-- reportgen:checksum (\w+) -->")
# What a Markdown formatter may add, drop or swap. A dash before a digit may be a minus sign, so it is not layout.
_LAYOUT = re.compile(r"[\s|:*_\\]|-(?!\d)")


@dataclass(frozen=True)
class CardText:
    """The parts of a card. The first four, joined in this order, give the card back byte for byte."""

    opening: str
    """The `---` line before the metadata. Without metadata, it is empty or a byte order mark."""
    metadata: str
    closing: str
    body: str
    newline: str
    """The line break that most of the card's lines end with."""
    where: str
    """The card's name for use in a message."""

    def encoded(self) -> bytes:
        """Return the contents of the file."""
        return (self.opening + self.metadata + self.closing + self.body).encode()

    @property
    def section(self) -> str:
        """Return our section with its markers, or nothing if the card has none yet."""
        span = self._find_section()
        if span is None:
            return ""
        return self.body[span]

    @property
    def is_edited(self) -> bool:
        """Return whether our section's words differ from those that we wrote. One without a checksum cannot tell."""
        section = self.section
        recorded = _CHECKSUM.search(section)
        if recorded is None:
            return False
        words = _strip_markers(_CHECKSUM.sub("", section))
        return recorded[1] != _checksum(words)

    @property
    def unverified_words(self) -> str:
        """Return the words of a section from before 1.3. It has no checksum, so some may be the author's."""
        section = self.section
        if _CHECKSUM.search(section):
            return ""
        return _strip_markers(section).strip()

    def with_metadata(self, metadata: str) -> "CardText":
        """Return the card with this YAML as its metadata. A card that had none also gets the `---` lines."""
        if self.closing or not metadata:
            return replace(self, metadata=metadata)
        fence = f"---{self.newline}"
        return replace(self, opening=self.opening + fence, metadata=metadata, closing=fence + self.newline)

    def with_section(self, section: str) -> "CardText":
        """Return the card with our section replaced, or added at the end. A formatter's changes to it are kept."""
        checksum_line = f"<!-- reportgen:checksum {_checksum(section)} -->"
        if checksum_line in self.section and not self.is_edited:
            return self

        marked = f"{START}\n\n{section.strip()}\n\n{checksum_line}\n\n{END}"
        marked = marked.replace("\n", self.newline)
        span = self._find_section()
        if span is None:
            body = self.body + self._missing_line_breaks() + marked + self.newline
        else:
            body = self.body[: span.start] + marked + self.body[span.stop :]

        card = replace(self, body=body)
        if card.section != marked:  # Markers inside a block of code do not count.
            raise InputError(self.where, "ends inside a code block", "close the block so that the report can follow it")
        return card

    def _find_section(self) -> slice | None:
        """Return the part of the body that our section and its markers take, or None if there is no section."""
        markers = find_section_markers(self.body)
        if not markers:
            return None
        if [marker[0] for marker in markers] != [START, END]:
            raise InputError(self.where, f"needs one {START} and, after it, one {END}; fix or remove the markers")
        start_marker, end_marker = markers
        return slice(start_marker.start(), end_marker.end())

    def _missing_line_breaks(self) -> str:
        """Return the line breaks that are needed for the card to end in a blank line."""
        text = self.closing + self.body
        if not text or text.endswith(("\n\n", "\n\r\n")):
            return ""
        if text.endswith("\n"):
            return self.newline
        return self.newline + self.newline


def split_card(contents: bytes, where: str) -> CardText:
    """Split a card into its parts. Raise an InputError if it is not UTF-8 or its metadata is never closed."""
    text = _decode_exactly(contents, where)
    newline = _usual_newline(text)

    opening = _OPENING.match(text)
    if not opening:
        # A byte order mark has to stay at the start of the file, even if metadata is added.
        body = text.removeprefix(_BYTE_ORDER_MARK)
        mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
        return CardText(opening=mark, metadata="", closing="", body=body, newline=newline, where=where)

    closing = _CLOSING.search(text, opening.end())
    if not closing:
        raise InputError(where, "opens its metadata with --- and never closes it; add the closing --- line")
    return CardText(
        opening=opening[0],
        metadata=text[opening.end() : closing.start()],
        closing=closing[0],
        body=text[closing.end() :],
        newline=newline,
        where=where,
    )


def _decode_exactly(contents: bytes, where: str) -> str:
    """Return the text that gives exactly these bytes in UTF-8, or raise an InputError if there is none."""
    text = decode_text(contents, where)
    if contents.startswith(codecs.BOM_UTF8):  # Decoding has dropped it.
        text = _BYTE_ORDER_MARK + text
    if text.encode() != contents:
        raise InputError(where, "is not UTF-8 text, which the Hub needs; save it as UTF-8")
    return text


def _usual_newline(text: str) -> str:
    """Return the Windows line break if more than half of the lines end with it, and otherwise the Unix one."""
    if 2 * text.count("\r\n") > text.count("\n"):
        return "\r\n"
    return "\n"


def _strip_markers(section: str) -> str:
    return section.removeprefix(START).removesuffix(END)


def _checksum(text: str) -> str:
    """Return a checksum of a text's words, which a change of its layout leaves the same."""
    words = _LAYOUT.sub("", text)
    return f"{zlib.crc32(words.encode()):08x}"
