""".reportgen.json: what a folder was built from, and which of its files are ours."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field

MANIFEST = ".reportgen.json"
SCHEMA = 1

# A manifest is committed with its report, so it is no authority on which paths may be removed.
_OWN_PATH = re.compile(r"(report|index)\.(html|md|json)|(index-)?figures/[a-z0-9-]+\.(png|svg)")


@dataclass(frozen=True)
class Manifest:
    fingerprint: str | None = None
    """Of the inputs. None while a build is under way."""
    files: Mapping[str, str] = field(default_factory=dict)
    """The hash of each file, by its path in the folder."""
    headline: str = ""
    findings: Mapping[str, int] = field(default_factory=dict)
    """With the headline, what a skipped run's line on the terminal needs."""

    def encoded(self) -> bytes:
        return (json.dumps({"schema": SCHEMA, **asdict(self)}, indent=2) + "\n").encode()


def parse_manifest(contents: bytes) -> Manifest:
    """One that cannot be understood owns nothing, which means a rebuild."""
    try:
        stored = json.loads(contents)
        files = {name: str(digest) for name, digest in stored["files"].items() if _OWN_PATH.fullmatch(name)}
        findings = {str(severity): int(amount) for severity, amount in stored["findings"].items()}
        return Manifest(
            stored["fingerprint"] if stored["schema"] == SCHEMA else None, files, str(stored["headline"]), findings
        )
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError, OverflowError):
        return Manifest()


def file_hash(name: str, contents: bytes) -> str:
    """Git may check text out with other line ends, which is no edit."""
    return hashlib.sha256(contents if name.endswith(".png") else contents.replace(b"\r", b"")).hexdigest()


def hashes(files: Mapping[str, bytes]) -> dict[str, str]:
    return {name: file_hash(name, files[name]) for name in sorted(files)}
