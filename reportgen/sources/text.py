"""Turns the bytes of a file into text."""

import codecs
import json
from collections.abc import Iterable, Iterator

from reportgen.errors import InputError

LFS_POINTER = "version https://git-lfs"


def decoded(chunks: Iterable[bytes], where: object, *, is_strict: bool = True) -> Iterator[str]:
    """Yield the text of each chunk. It has to be UTF-8, unless the first bytes name UTF-16 or UTF-32.

    Without `is_strict`, bad bytes are replaced. A character that is cut off at the very end is left out.
    """
    decoder = None
    for chunk in chunks:
        decoder = decoder or codecs.getincrementaldecoder(json.detect_encoding(chunk))(
            "strict" if is_strict else "replace"
        )
        try:
            yield decoder.decode(chunk)
        except UnicodeDecodeError:
            raise InputError(where, "is not UTF-8 text", "save it as UTF-8") from None


def text_of(contents: bytes, where: object, *, is_strict: bool = True) -> str:
    """Return the text of a whole file."""
    return "".join(decoded([contents], where, is_strict=is_strict))
