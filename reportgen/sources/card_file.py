"""What a run's README.md knows about it."""

import json
import re

# As huggingface_hub writes it: one name, or a list of one.
_BASE_MODEL = re.compile(r"""^base_model:[ \t]*(?:\n *- +|\[)?["']?([\w./-]+)["']?\]?[ \t]*(?:#.*)?\n(?! *- )""", re.M)
_METADATA = re.compile(r"\s*---[ \t]*\n(.*?\n)---", re.DOTALL)


def relevant_part(contents: bytes) -> bytes:
    """The card without its prose, its scores and our own section. Empty if nothing else is in it."""
    text = contents.decode(json.detect_encoding(contents), "replace").replace("\r\n", "\n")
    metadata = _METADATA.match(text)
    base_model = metadata and _BASE_MODEL.search(metadata[1])
    return f"base_model: {base_model[1]}\n".encode() if base_model else b""


def base_model_in(relevant: bytes) -> str | None:
    found = _BASE_MODEL.match(relevant.decode())
    return found[1] if found else None
