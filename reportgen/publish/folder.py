"""Keeps a folder of generated files in agreement with its manifest."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from reportgen.errors import ReportgenError
from reportgen.publish.atomic import remove_drafts, unwritable, write_atomically
from reportgen.publish.manifest import SUBFOLDERS, Manifest, file_hash, parse_manifest
from reportgen.sources.source import MANIFEST
from reportgen.wording import listing


def read_manifest(folder: Path) -> Manifest:
    """Return a folder's manifest, or an empty one if it has none."""
    try:
        return parse_manifest((folder / MANIFEST).read_bytes())
    except OSError:
        return Manifest()


def stale_files(
    folder: Path, manifest: Manifest, changed_inputs: Sequence[str], expected: Sequence[str]
) -> dict[Path, str]:
    """Return why each stale file is out of date. `expected` names the files of a folder that was never built."""
    reasons = {}
    for name in manifest.files or expected:
        found = _hash_on_disk(folder, name)
        if found is None:
            reasons[folder / name] = "is missing"
        elif manifest.fingerprint is None:
            reasons[folder / name] = f"has no complete record in {MANIFEST}"
        elif found != manifest.files.get(name):
            reasons[folder / name] = "was edited"
        elif changed_inputs:
            reasons[folder / name] = f"was built from other inputs: {listing(changed_inputs)}"
    return reasons


def write_folder(folder: Path, files: Mapping[str, bytes], manifest: Manifest, *, force: bool) -> None:
    """Write the files and the manifest, and remove the files of an earlier build that this one has not."""
    _refuse_links(folder)
    manifest = manifest.with_files(files)
    # In this order: another build claims its files before it writes them.
    on_disk = {name: _hash_on_disk(folder, name) for name in files}
    old = read_manifest(folder)
    changed = [name for name in files if on_disk[name] != manifest.files[name]]
    owned = _owned(folder, old)
    foreign = [name for name in changed if on_disk[name] and name not in owned]
    if foreign and not force:
        raise ReportgenError(
            f"{folder / foreign[0]}: was not written by reportgen; move it, or overwrite it with --force"
        )
    _remove_all_drafts(folder)
    if changed:
        # Claim the files first, so that after a kill the next build knows them as its own.
        write_atomically(folder / MANIFEST, Manifest(files=owned, pending=manifest.files).encoded())
    for name in changed:
        write_atomically(folder / name, files[name])
    _remove_own(folder, old, kept=files)
    write_atomically(folder / MANIFEST, manifest.encoded())


def clear_folder(folder: Path) -> None:
    """Remove what reportgen wrote there, and the folder too if that was all."""
    _refuse_links(folder)
    _remove_all_drafts(folder)
    _remove_own(folder, read_manifest(folder), kept=())
    _remove(folder / MANIFEST, folder)
    with suppress(OSError):  # It holds other files.
        folder.rmdir()


def _owned(folder: Path, manifest: Manifest) -> dict[str, str]:
    """Return the files that we wrote. One that a failed build only planned to write may be the user's by now."""
    written = {name: digest for name, digest in manifest.pending.items() if _hash_on_disk(folder, name) == digest}
    return manifest.files | written


def _remove_own(folder: Path, manifest: Manifest, kept: Collection[str]) -> None:
    """Remove the files that we wrote, except those in `kept` and those that the user has edited since."""
    for name in {*manifest.files, *manifest.pending}.difference(kept):
        if manifest.wrote(name, _hash_on_disk(folder, name)):
            _remove(folder / name, folder)


def _refuse_links(folder: Path) -> None:
    for name in SUBFOLDERS:
        if (folder / name).is_symlink():
            raise ReportgenError(f"{folder / name}: is a link that leads out of the report's folder; remove it")


def _remove_all_drafts(folder: Path) -> None:
    for name in ("", *SUBFOLDERS):
        remove_drafts(folder / name)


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
