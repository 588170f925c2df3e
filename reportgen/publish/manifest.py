""".reportgen.json: what a folder was built from, and which of its files are ours."""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from reportgen.render.formats import INDEX_FILES, REPORT_FILES

MANIFEST = ".reportgen.json"
SUBFOLDERS = ("figures", "index-figures", "paper")

_FIGURE_FILE = re.compile(r"paper/[a-z0-9-]+\.pdf|(index-)?figures/[a-z0-9-]+\.(png|svg|jpe?g|gif|webp)")
_BINARY = (".png", ".pdf", ".jpg", ".jpeg", ".gif", ".webp")


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    version: Literal[1] = Field(default=1, alias="schema")
    fingerprint: str | None = None
    """Of `inputs`. None while a build is under way."""
    files: dict[str, str] = {}
    """The hash of each file, by its path in the folder."""
    pending: dict[str, str] = {}
    """The same for what a build that is under way means to write."""
    inputs: dict[str, str] = {}
    """The hash of each file and setting that the folder was built from. For a comparison, also of each run."""
    passed_over: dict[str, str] = {}
    reach: int | None = None
    """These two tell, without reading the run, that a file adds nothing to it."""
    side_by_side: bool = False
    """Whether a comparison's runs lay in one folder, under their own names."""
    live: bool = False
    """Whether `--watch` has added its script to the pages."""
    headline: str = ""
    findings: dict[str, int] = {}
    """With the headline, what a skipped run's line on the terminal needs."""
    digest: str = ""
    """What a comparison needs of the run, packed."""

    @field_validator("files", "pending")
    @classmethod
    def _only_own_paths(cls, files: dict[str, str]) -> dict[str, str]:
        """Keep only paths that reportgen can write, so that a manifest from elsewhere cannot delete other files."""
        pages = REPORT_FILES | INDEX_FILES
        return {name: digest for name, digest in files.items() if name in pages or _FIGURE_FILE.fullmatch(name)}

    def encoded(self) -> bytes:
        # Release 1.0.0 needs these, whatever their values.
        fields: dict[str, object] = {
            "schema": 1,
            "fingerprint": self.fingerprint,
            "files": {},
            "headline": "",
            "findings": {},
        }
        return (json.dumps(fields | self.model_dump(exclude_defaults=True), indent=2) + "\n").encode()

    def with_files(self, files: Mapping[str, bytes]) -> "Manifest":
        return self.model_copy(update={"files": {name: file_hash(name, files[name]) for name in sorted(files)}})

    def wrote(self, name: str, digest: str | None) -> bool:
        """Whether a file with this hash is as reportgen left it."""
        return digest is not None and digest in (self.files.get(name), self.pending.get(name))


def parse_manifest(contents: bytes) -> Manifest:
    """One that cannot be understood owns nothing, which means a rebuild."""
    try:
        return Manifest.model_validate(json.loads(contents))
    except (ValidationError, ValueError, RecursionError):
        return Manifest()


def file_hash(name: str, contents: bytes) -> str:
    """Git may check text out with other line ends, which is no edit."""
    return hashlib.sha256(contents if name.endswith(_BINARY) else contents.replace(b"\r", b"")).hexdigest()
