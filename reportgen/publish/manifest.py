"""Defines .reportgen.json, which records what a folder was built from and which of its files are ours.

    {
      "schema": 1,
      "fingerprint": "9c1e…",
      "files": {"figures/loss.png": "db31…", "report.md": "c953…"},
      "inputs": {"reportgen's version": "1.4.0", "trainer_state.json": "e3b0…"}
    }

A field that has its default value is left out. `builds/status.py` explains how a manifest shows that a report is stale.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from reportgen.render.formats import INDEX_FILES, REPORT_FILES
from reportgen.sources.stage import Stage

PAGES = REPORT_FILES | INDEX_FILES
"""The main file of each format, as opposed to the figures."""

_FIGURE_FILE = re.compile(r"paper/[a-z0-9-]+\.pdf|(index-)?figures/[a-z0-9-]+\.(png|svg|jpe?g|gif|webp)")
_BINARY_SUFFIXES = (".png", ".pdf", ".jpg", ".jpeg", ".gif", ".webp")


class Manifest(BaseModel):
    """What every folder of ours records, and all that a Space does. Other fields are kept as they are."""

    model_config = ConfigDict(frozen=True, defer_build=True, extra="allow")

    version: Literal[1] = Field(default=1, alias="schema")
    fingerprint: str | None = None
    """The hash of `inputs`. It is None while a build is under way."""
    files: dict[str, str] = {}
    """The hash of each file, by its path in the folder."""
    pending: dict[str, str] = {}
    """The hash of each file that a build which is under way plans to write."""
    inputs: dict[str, str] = {}
    """The hash of each file and setting that the folder was built from. A comparison also lists its runs."""
    live: bool = False
    """Whether `--watch` has added its script to the pages."""

    @field_validator("files", "pending")
    @classmethod
    def _drop_foreign_paths(cls, files: dict[str, str]) -> dict[str, str]:
        """Keep only paths that reportgen can write, so that a manifest from elsewhere cannot delete other files."""
        kept = {}
        for name, digest in files.items():
            if name in PAGES or _FIGURE_FILE.fullmatch(name):
                kept[name] = digest
        return kept

    def encoded(self) -> bytes:
        """Return the contents of the file."""
        fields = {"schema": 1} | self.model_dump(exclude_defaults=True)
        return (json.dumps(fields, indent=2) + "\n").encode()

    def with_files(self, files: Mapping[str, bytes]) -> Self:
        """Return a copy that lists the hashes of these files."""
        hashes = {name: file_hash(name, files[name]) for name in sorted(files)}
        return self.model_copy(update={"files": hashes})

    def wrote(self, name: str, digest: str | None) -> bool:
        """Return whether a file with this hash is as reportgen left it."""
        if digest is None:
            return False
        return digest in (self.files.get(name), self.pending.get(name))


class RunManifest(Manifest):
    """The manifest of one run's report. It also caches what a later build needs without reading the run."""

    passed_over: dict[str, str] = {}
    """The hash of each file that was read but added nothing."""
    unused: list[str] = []
    """The key of each file that a notice names as unused. A clone may lack these files."""
    too_old: list[str] = []
    """The decisions that a file is older than the training, for a clone in which all files are new."""
    training: str = ""
    """A hash of the training, which an edit of its log does not change."""
    arguments: dict[str, Any] = {}
    """The settings from training_args.bin, for a clone that lacks that file."""
    weights: dict[str, Any] = {}
    """What the saved weights showed, for a clone that lacks them."""
    predictions: str = ""
    """What the predictions showed, for a clone that lacks them. It is packed as text, and has no private text."""
    headline: str = ""
    """The verdict."""
    findings: dict[str, int] = {}
    """The number of findings of each severity. With `headline`, it gives a skipped run's line on the terminal."""
    digest: str = ""
    """What a comparison needs of the run, packed as text."""
    stages: list["EarlierStage"] = []
    """The stages before the run, oldest first."""
    own_stage: Stage | None = None
    """The run as the last of those stages, for the index."""
    model_weights: str = ""
    """In the card of a model that was made in stages, the fingerprint of that model's weights."""


class EarlierStage(BaseModel):
    """What a report knows of a stage before its run, for a clone that lacks that stage or its weights."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    stage: Stage
    checkpoint: int | None = None
    """The step of the checkpoint in which the next stage's starting weights were found."""
    manifest: RunManifest
    """What `stage` was made from."""


class IndexManifest(Manifest):
    """The manifest of an output folder, which holds the comparison. `builds/index.py` has a sample."""

    gone: list[str] = []
    """The runs that have left the comparison, and whose reports have not been pruned."""
    search: str = ""
    """A hash of where its runs were looked for."""
    side_by_side: bool = False
    """Whether its runs lay in one folder, under their own names."""
    trouble: str = ""
    """What is wrong with the baseline, so that a build with nothing to do can repeat it."""
    is_a_mistake: bool = False
    """Whether that trouble is a wrong name, which is an error. A broken baseline run gives only a notice."""


AnyManifest = TypeVar("AnyManifest", bound=Manifest)


def parse_manifest(contents: bytes, kind: type[AnyManifest]) -> AnyManifest:
    """Parse a manifest. One that cannot be understood counts as empty, which leads to a rebuild."""
    try:
        return kind.model_validate(json.loads(contents))
    except (ValidationError, ValueError, RecursionError):
        return kind()


def file_hash(name: str, contents: bytes) -> str:
    """Return a file's hash. Line ends do not count, because Git may change them."""
    if not name.endswith(_BINARY_SUFFIXES):
        contents = contents.replace(b"\r", b"")
    return hashlib.sha256(contents).hexdigest()
