"""Turns the bytes of a file into text."""

import codecs
import json
from collections.abc import Iterable, Iterator

from reportgen.errors import InputError

LFS_POINTER = "version https://git-lfs"
"""The start of the placeholder that Git LFS keeps in place of a large file."""


def decode_text(contents: bytes, where: object, *, is_strict: bool = True) -> str:
    """Return the text of a whole file. The rules are those of `decode_chunks`."""
    return "".join(decode_chunks([contents], where, is_strict=is_strict))


def decode_chunks(chunks: Iterable[bytes], where: object, *, is_strict: bool = True) -> Iterator[str]:
    """Yield the text of each chunk. It has to be UTF-8, unless the first bytes name UTF-16 or UTF-32.

    Bad bytes raise an InputError about `where`. Without `is_strict`, they are replaced instead. A character that is
    cut off at the very end is left out.
    """
    on_error = "strict" if is_strict else "replace"
    decoder = None
    for chunk in chunks:
        if decoder is None:
            encoding = json.detect_encoding(chunk)
            decoder = codecs.getincrementaldecoder(encoding)(on_error)
        try:
            yield decoder.decode(chunk)
        except UnicodeDecodeError:
            raise InputError(where, "is not UTF-8 text", "save it as UTF-8") from None
