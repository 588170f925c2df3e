"""A hash of everything that decides what a report says. Paths and times are no part of it."""

import hashlib
import json
from pathlib import Path

from reportgen.config.schema import Config
from reportgen.render.template_files import template_files
from reportgen.sources.source import ARGUMENTS, MAX_STATE_BYTES, Source, short_name
from reportgen.version import __version__


def settings_fingerprint(config: Config) -> str:
    """The title and notes reach a report through its Source, and the comparison adds its own settings."""
    elsewhere = {"runs", "output", "templates", "title", "notes", "comparison", "card"}
    settings = config.model_dump(mode="json", exclude=elsewhere) | {"formats": sorted(set(config.formats))}
    return combined(__version__, settings, [(name, text) for name, _, text in template_files(config.templates)])


def run_fingerprint(source: Source, settings: str) -> str:
    files = [(short_name(path), _content_hash(path)) for path in (*source.states, *source.side_files)]
    return combined(
        settings, source.name, source.title, source.notes, repr(source.setup), source.checkpoint_only, files
    )


def combined(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _content_hash(path: Path) -> str | None:
    """None for a file that reading will refuse, and then explain."""
    digest = hashlib.sha256()
    try:
        if not path.is_file() or path.stat().st_size > MAX_STATE_BYTES:
            return None
        with path.open("rb") as file:
            while chunk := file.read(2**20):
                # Git may check text out with other line ends.
                digest.update(chunk if path.name == ARGUMENTS else chunk.replace(b"\r", b""))
    except OSError:
        return None
    return digest.hexdigest()
