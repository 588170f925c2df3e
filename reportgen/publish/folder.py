"""A folder of generated files, kept in step with its manifest."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from reportgen.errors import ReportgenError
from reportgen.publish.atomic import draft_of, unwritable, write_atomically
from reportgen.publish.manifest import MANIFEST, Manifest, file_hash, hashes, parse_manifest


def read_manifest(folder: Path) -> Manifest:
    try:
        return parse_manifest((folder / MANIFEST).read_bytes())
    except OSError:
        return Manifest()


def stale_files(folder: Path, fingerprint: str, expected: list[str]) -> dict[Path, str]:
    """Why each file is out of date; empty if none is. `expected` names the files of a folder that was never built."""
    manifest = read_manifest(folder)
    reasons = {}
    for name in manifest.files or expected:
        found = _hash_on_disk(folder, name)
        if found is None:
            reasons[folder / name] = "is missing"
        elif manifest.fingerprint is None:
            reasons[folder / name] = f"has no complete record in {MANIFEST}"
        elif found != manifest.files.get(name):
            reasons[folder / name] = "was edited"
        elif manifest.fingerprint != fingerprint:
            reasons[folder / name] = "was built from other inputs"
    return reasons


def write_folder(folder: Path, files: Mapping[str, bytes], manifest: Manifest, *, force: bool) -> None:
    """Write the files and the manifest, and remove the files of an earlier build that this one has not."""
    old, new = read_manifest(folder), hashes(files)
    on_disk = {name: _hash_on_disk(folder, name) for name in {**old.files, **new}}
    if links := [path for name in ("figures", "index-figures") if (path := folder / name).is_symlink()]:
        raise ReportgenError(f"{links[0]}: is a link that leads out of the report's folder; remove it")
    foreign = [name for name in new if name not in old.files and on_disk[name] not in (None, new[name])]
    if foreign and not force:
        raise ReportgenError(
            f"{folder / foreign[0]}: was not written by reportgen; move it, or overwrite it with --force"
        )
    changed = [name for name in new if on_disk[name] != new[name]]
    if changed:
        # Claim the files first, so that after a kill the next build knows them as its own.
        write_atomically(folder / MANIFEST, Manifest(None, {**new, **old.files}).encoded())
    for name in changed:
        write_atomically(folder / name, files[name])
    for name, found in on_disk.items():
        # A file that the user has since replaced is theirs now.
        if name not in new and (found == old.files[name] or old.fingerprint is None):
            _remove(folder / name, folder)
        _remove(draft_of(folder / name), folder)
    write_atomically(folder / MANIFEST, replace(manifest, files=new).encoded())


def _hash_on_disk(folder: Path, name: str) -> str | None:
    try:
        return file_hash(name, (folder / name).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return "unreadable"


def _remove(path: Path, folder: Path) -> None:
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from None
    if path.parent != folder:
        with suppress(OSError):  # It holds other files.
            path.parent.rmdir()
