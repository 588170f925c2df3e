"""A model card's text, of which only the marked section and the metadata are ever changed."""

import re
from dataclasses import dataclass, replace

from reportgen.errors import InputError

START, END = "<!-- reportgen:start -->", "<!-- reportgen:end -->"

_OPENING = re.compile(r"\ufeff?\s*?---[ \t]*\r?\n")
_CLOSING = re.compile(r"^---[ \t]*(\r?\n|\Z)", re.MULTILINE)
# A card may quote the markers as code.
_CODE = re.compile(r"^(```|~~~).*?^\1|`[^`\n]+`", re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class CardText:
    """Joined in this order, the parts give the card back byte for byte."""

    opening: str
    metadata: str
    closing: str
    body: str
    newline: str
    where: str

    def encoded(self) -> bytes:
        return (self.opening + self.metadata + self.closing + self.body).encode("utf-8", "surrogateescape")

    def with_metadata(self, metadata: str) -> "CardText":
        if self.closing or not metadata:
            return replace(self, metadata=metadata)
        fence = f"---{self.newline}"
        return replace(self, opening=self.opening + fence, metadata=metadata, closing=fence + self.newline)

    def with_section(self, section: str) -> "CardText":
        marked = f"{START}\n\n{section.strip()}\n\n{END}".replace("\n", self.newline)
        prose = _CODE.sub(lambda code: " " * len(code[0]), self.body)
        starts, ends = ([found.start() for found in re.finditer(marker, prose)] for marker in (START, END))
        if not starts and not ends:
            before = self.closing + self.body
            breaks = 2 - before[-2 * len(self.newline) :].count("\n") if before.endswith("\n") else 2 * bool(before)
            return replace(self, body=self.body + self.newline * breaks + marked + self.newline)
        if len(starts) != 1 or len(ends) != 1 or starts > ends:
            raise InputError(self.where, f"needs one {START} and, after it, one {END}; mend or remove the markers")
        return replace(self, body=self.body[: starts[0]] + marked + self.body[ends[0] + len(END) :])


def split_card(contents: bytes, where: str) -> CardText:
    if b"\0" in contents:
        raise InputError(where, "is not UTF-8 text, which the Hub needs; save it as UTF-8")
    text = contents.decode("utf-8", "surrogateescape")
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
