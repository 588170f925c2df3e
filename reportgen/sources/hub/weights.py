"""Learns what the weights on the Hub are from its listing and their headers. They are never downloaded."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from reportgen.errors import InputError
from reportgen.sources.hub.client import ask
from reportgen.sources.source import is_checkpoint


def header_of(repository: str, commit: str, name: str, *, is_offline: bool) -> Mapping[str, Any] | None:
    """Return the header of a safetensors file outside the checkpoints, or None. It is fetched once for each commit."""
    from huggingface_hub import cached_assets_path

    path = PurePosixPath(name)
    if path.suffix != ".safetensors" or is_checkpoint(path.parent.name):
        return None
    with suppress(OSError, ValueError, InputError):
        kept = Path(cached_assets_path("reportgen", repository), f"{commit}-{'--'.join(path.parts)}.json")
        if kept.exists() or is_offline:
            return dict(json.loads(kept.read_bytes()))
        found = ask(repository, lambda hub: hub.parse_safetensors_file_metadata(repository, name, revision=commit))
        header = {tensor: vars(entry) for tensor, entry in found.tensors.items()}
        kept.write_text(json.dumps(header), encoding="utf-8")
        return header
    return None
