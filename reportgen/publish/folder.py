"""Keeps a folder of generated files in agreement with its manifest.

A file is ours if the manifest lists it and it still has the listed hash. Any other file is the user's, or has an edit
of the user's. Such a file is never removed, and is overwritten only with `--force`.

A folder is written in four steps, so that the next build can complete it after a kill at any moment:

1. Write a manifest that has no fingerprint, and lists the new files as `pending`.
2. Write each file that has changed.
3. Remove those of our old files that are out of date.
4. Write the complete manifest.
"""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from reportgen.errors import InputError, ReportgenError
from reportgen.publish.atomic import remove_drafts, unwritable, write_atomically
from reportgen.publish.manifest import PAGES, AnyManifest, Manifest, file_hash, parse_manifest
from reportgen.sources.file_names import MANIFEST, SUBFOLDERS
from reportgen.wording import listing

_HashesOnDisk = Mapping[str, str | None]
"""The current hash of each file, by its path in the folder. It is None for a file that does not exist."""


def read_manifest(folder: Path, kind: type[AnyManifest]) -> AnyManifest:
    """Return a folder's manifest, or an empty one if it has none."""
    try:
        return parse_manifest((folder / MANIFEST).read_bytes(), kind)
    except OSError:
        return kind()


def find_stale_files(
    folder: Path, manifest: Manifest, changed_inputs: Sequence[str], expected_pages: Sequence[str]
) -> dict[Path, str]:
    """Return why each stale file is out of date. The result is empty if the folder is current.

    This looks at the pages that are asked for, and at every file that the manifest lists. If there are any
    `changed_inputs`, all of those files are stale.
    """
    names = dict.fromkeys([*expected_pages, *manifest.files])  # Each name once, in this order.
    reasons = {}
    for name in names:
        path = folder / name
        current_hash = _hash_on_disk(folder, name)
        if current_hash is None:
            reasons[path] = "is missing"
        elif manifest.fingerprint is None or name not in manifest.files:
            reasons[path] = f"is not fully recorded in {MANIFEST}"
        elif current_hash != manifest.files[name]:
            reasons[path] = "was edited"
        elif changed_inputs:
            reasons[path] = f"is out of date: {listing(changed_inputs)}"
    return reasons


def write_folder(folder: Path, files: Mapping[str, bytes], manifest: Manifest, *, force: bool) -> list[str]:
    """Write the files and the manifest. Of an earlier build's other files, keep those that are still current.

    Return a notice that names the pages which were removed, if there are any.
    """
    _refuse_links(folder)
    with _lock_folder(folder):
        new = manifest.with_files(files)
        old = read_manifest(folder, Manifest)
        all_names = {*files, *old.files, *old.pending}
        on_disk = {name: _hash_on_disk(folder, name) for name in all_names}

        changed = [name for name in files if on_disk[name] != new.files[name]]
        if not force:
            for name in changed:
                refuse_to_overwrite(folder / name, old, name, on_disk[name])

        _remove_all_drafts(folder)
        if changed:
            _claim_files(folder, old, new, on_disk)
        for name in changed:
            write_atomically(folder / name, files[name])

        if old.fingerprint == new.fingerprint:
            new = _adopt_old_files(old, new, on_disk)
        notices = _remove_our_files(folder, old, keep=new.files)
        write_atomically(folder / MANIFEST, new.encoded())
    return notices


def _claim_files(folder: Path, old: Manifest, new: Manifest, on_disk: _HashesOnDisk) -> None:
    """List the new files before they are written, so that after a kill the next build knows them as its own."""
    our_files = dict(old.files)
    for name, digest in old.pending.items():
        if on_disk[name] == digest:  # An earlier build wrote this file, and was then killed.
            our_files[name] = digest
    claim = Manifest(files=our_files, pending=new.files)
    write_atomically(folder / MANIFEST, claim.encoded())


def _adopt_old_files(old: Manifest, new: Manifest, on_disk: _HashesOnDisk) -> Manifest:
    """Return the new manifest with the old files added. They were built from the same inputs, so they are current.

    For example, `--format json` keeps the HTML page of an earlier build.
    """
    files = {}
    for name, digest in old.files.items():
        is_deleted_page = name in PAGES and not on_disk[name]
        if not is_deleted_page:
            files[name] = digest
    files.update(new.files)
    return new.model_copy(update={"files": dict(sorted(files.items()))})


def refuse_to_overwrite(where: object, manifest: Manifest, name: str, digest: str | None) -> None:
    """Raise an error if a file is not as reportgen left it. `digest` is its hash, or None if it does not exist."""
    if digest is None or manifest.wrote(name, digest):
        return
    if name in manifest.files:
        advice = "move your text to `notes` in the config, then add --force to overwrite the file"
        raise InputError(where, "was edited after reportgen wrote it", advice)
    raise InputError(where, "was not written by reportgen", "move it, or overwrite it with --force")


def clear_folder(folder: Path) -> list[str]:
    """Remove what reportgen wrote there, and the folder too if that was all. Return a notice of it."""
    _refuse_links(folder)
    _remove_all_drafts(folder)
    manifest = read_manifest(folder, Manifest)
    notices = _remove_our_files(folder, manifest, keep=())
    _remove_file(folder / MANIFEST, folder)
    with suppress(OSError):  # It holds other files.
        folder.rmdir()
    return notices


def _remove_our_files(folder: Path, manifest: Manifest, keep: Collection[str]) -> list[str]:
    """Remove the files that we wrote, except those in `keep` and those that the user has edited since.

    Return a notice that names the pages which were removed, if there are any.
    """
    listed = {*manifest.files, *manifest.pending}
    candidates = sorted(listed.difference(keep))
    unedited = [name for name in candidates if manifest.wrote(name, _hash_on_disk(folder, name))]
    for name in unedited:
        _remove_file(folder / name, folder)

    pages = listing([name for name in unedited if name in PAGES])
    if not pages:
        return []
    return [f"Removed {pages} from {folder}: out of date, and not part of this build."]


def _remove_file(path: Path, folder: Path) -> None:
    """Remove a file. If that leaves a subfolder of `folder` empty, remove the subfolder too."""
    try:
        path.unlink(missing_ok=True)
    except OSError as error:
        raise unwritable(path, error) from None
    if path.parent != folder:
        with suppress(OSError):  # It holds other files.
            path.parent.rmdir()


def _remove_all_drafts(folder: Path) -> None:
    remove_drafts(folder)
    for name in SUBFOLDERS:
        remove_drafts(folder / name)


def _refuse_links(folder: Path) -> None:
    """Raise an error if a subfolder is a link, through which files elsewhere could be written or removed."""
    for name in SUBFOLDERS:
        subfolder = folder / name
        if subfolder.is_symlink():
            raise ReportgenError(f"{subfolder}: is a link to a path outside the report's folder; remove the link")


@contextmanager
def _lock_folder(folder: Path) -> Iterator[None]:
    """Let one build write at a time, or each would take the other's files for edits."""
    with ExitStack() as cleanup:
        with suppress(ImportError, OSError):  # Not every system has locks.
            import fcntl

            folder.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(folder, os.O_RDONLY)
            cleanup.callback(os.close, descriptor)  # Closing it releases the lock.
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _hash_on_disk(folder: Path, name: str) -> str | None:
    """Return a file's hash, or None if it does not exist."""
    try:
        return file_hash(name, (folder / name).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError:
        return "unreadable"  # This equals no hash, so the file does not count as ours.
