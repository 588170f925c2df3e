"""Packs data as compressed text, so that it can be stored in a JSON file."""

import base64
import zlib

_MOST_UNPACKED_BYTES = 2**25


def pack(data: bytes) -> str:
    return base64.b64encode(zlib.compress(data)).decode()


def unpack(text: str) -> bytes:
    """Return the data in a packed text. Raise a ValueError if that is damaged or too large."""
    unpacker = zlib.decompressobj()
    try:
        data = unpacker.decompress(base64.b64decode(text), _MOST_UNPACKED_BYTES)
    except zlib.error:
        data = b""
    if not unpacker.eof:
        raise ValueError("The packed text is damaged.")
    return data
