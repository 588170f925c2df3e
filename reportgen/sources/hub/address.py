"""Tells an address on the Hub from a path, and splits it into its parts."""

import re
from pathlib import PurePosixPath
from typing import NamedTuple
from urllib.parse import unquote

from reportgen.errors import InputError

_PREFIX = "hf://"
_ADDRESS = re.compile(_PREFIX + r"(?:models/(?=[^/@]+/))?([^/@]+/[^/@]+)(?:@(refs/pr/\d+|[^/]+))?(?:/(.*))?")


class Address(NamedTuple):
    repository: str
    revision: str
    path: PurePosixPath


def is_on_the_hub(typed: str) -> bool:
    """Return whether an input names something on the Hub, and not a local path."""
    return typed.startswith(_PREFIX)


def parse_address(typed: str) -> Address:
    """Split an address. Raise an InputError that shows the right form if it has another."""
    match = _ADDRESS.fullmatch(typed)
    if not match:
        raise InputError(typed, f"is no Hub address; write {_PREFIX}owner/model[@revision][/subfolder]")
    return Address(match[1], unquote(match[2] or "main"), PurePosixPath((match[3] or "").strip("/")))
