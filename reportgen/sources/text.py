"""Turns the bytes of a file into text."""

import codecs
import json
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from reportgen.errors import InputError

LFS_POINTER = "version https://git-lfs"
"""The start of the placeholder that Git LFS keeps in place of a large file."""

_WINDOWS_ENCODING = "cp1252"  # Excel's and Python's default on Windows in western Europe and the Americas.


class TableText(NamedTuple):
    utf_8: bytes
    was_windows_1252: bool


def decode_table(contents: bytes, where: object) -> TableText:
    """Return the text of a table or of predictions, which people also save with Excel or with Windows' defaults.

    It is in the encoding that a byte-order mark names, or else in UTF-8 if it is valid as such, or in Windows-1252.
    """
    from charset_normalizer import from_bytes

    # The library would rank the encodings by how much a sample looks like a language. A table has too few words for
    # that, so it gets no sample to speak of, and takes the first encoding in which the whole file is valid.
    match = from_bytes(
        contents,
        cp_isolation=["utf_8", "utf_16", "utf_32", _WINDOWS_ENCODING],
        preemptive_behaviour=False,
        steps=1,
        chunk_size=1,
        threshold=math.inf,
    ).best()
    if match is None:
        raise InputError(where, "is neither UTF-8 nor Windows-1252 text", "save it as UTF-8")
    return TableText(str(match).encode(), match.encoding == _WINDOWS_ENCODING)


def decode_text(contents: bytes, where: object, *, is_strict: bool = True) -> str:
    """Return the text of a whole file that is no table. The rules are those of `decode_chunks`."""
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
