"""Packs data as compressed text, so that it can be stored in a JSON file.

The text is the data compressed with zlib, and then encoded as Base64.
"""

import base64
import zlib

# 32 MiB. Without a limit, a short text could unpack to enough data to fill the memory.
_MOST_UNPACKED_BYTES = 2**25


def pack(data: bytes) -> str:
    """Return the data as a text that `unpack` can read."""
    return base64.b64encode(zlib.compress(data)).decode()


def unpack(text: str) -> bytes:
    """Return the data in a packed text. Raise a ValueError if the text is damaged or too large."""
    unpacker = zlib.decompressobj()
    try:
        data = unpacker.decompress(base64.b64decode(text), _MOST_UNPACKED_BYTES)
    except zlib.error:
        data = b""
    # The end of the stream is not reached after an error, in a text that is cut off, or at the size limit.
    if not unpacker.eof:
        raise ValueError("The packed text is damaged.")
    return data
