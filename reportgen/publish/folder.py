"""Keeps a folder of generated files in agreement with its manifest."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from reportgen.errors import InputError, ReportgenError
from reportgen.publish.atomic import remove_drafts, unwritable, write_atomically
from reportgen.publish.manifest import PAGES, AnyManifest, Manifest, file_hash, parse_manifest
from reportgen.sources.file_names import MANIFEST, SUBFOLDERS
from reportgen.wording import listing


def read_manifest(folder: Path, kind: type[AnyManifest]) -> AnyManifest:
    """Return a folder's manifest, or an empty one if it has none."""
    try:
        return parse_manifest((folder / MANIFEST).read_bytes(), kind)
    except OSError:
        return kind()


def stale_files(
    folder: Path, manifest: Manifest, changed_inputs: Sequence[str], expected: Sequence[str]
) -> dict[Path, str]:
    """Return why each stale file is out of date. `expected` names the pages that are asked for."""
    reasons = {}
    for name in dict.fromkeys([*expected, *manifest.files]):
        found = _hash_on_disk(folder, name)
        if found is None:
            reasons[folder / name] = "is missing"
        elif manifest.fingerprint is None or name not in manifest.files:
            reasons[folder / name] = f"has no complete record in {MANIFEST}"
        elif found != manifest.files[name]:
            reasons[folder / name] = "was edited"
        elif changed_inputs:
            reasons[folder / name] = f"was built from other inputs: {listing(changed_inputs)}"
    return reasons


def write_folder(folder: Path, files: Mapping[str, bytes], manifest: Manifest, *, force: bool) -> list[str]:
    """Write the files and the manifest. Of an earlier build's other files, keep those that are still current.

    Return a notice that names the pages which were removed, if there are any.
    """
    _refuse_links(folder)
    with _locked(folder):
        manifest, old = manifest.with_files(files), read_manifest(folder, Manifest)
        on_disk = {name: _hash_on_disk(folder, name) for name in {*files, *old.files, *old.pending}}
        changed = [name for name in files if on_disk[name] != manifest.files[name]]
        for name in () if force else changed:
            refuse_to_overwrite(folder / name, old, name, on_disk[name])
        _remove_all_drafts(folder)
        if changed:
            # Claim the files first, so that after a kill the next build knows them as its own.
            written = {name: digest for name, digest in old.pending.items() if on_disk[name] == digest}
            write_atomically(folder / MANIFEST, Manifest(files=old.files | written, pending=manifest.files).encoded())
        for name in changed:
            write_atomically(folder / name, files[name])
        if old.fingerprint == manifest.fingerprint:
            current = {name: digest for name, digest in old.files.items() if on_disk[name] or name not in PAGES}
            manifest = manifest.model_copy(update={"files": dict(sorted((current | manifest.files).items()))})
        notices = _remove_own(folder, old, kept=manifest.files)
        write_atomically(folder / MANIFEST, manifest.encoded())
    return notices


def refuse_to_overwrite(where: object, manifest: Manifest, name: str, digest: str | None) -> None:
    """Raise an error if there is a file with this hash that is not as reportgen left it."""
    if digest is None or manifest.wrote(name, digest):
        return
    if name in manifest.files:
        advice = "move your words to `notes` in the config, and then overwrite it with --force"
        raise InputError(where, "was edited after reportgen wrote it", advice)
    raise InputError(where, "was not written by reportgen", "move it, or overwrite it with --force")


def clear_folder(folder: Path) -> list[str]:
    """Remove what reportgen wrote there, and the folder too if that was all. Return a notice of it."""
    _refuse_links(folder)
    _remove_all_drafts(folder)
    notices = _remove_own(folder, read_manifest(folder, Manifest), kept=())
    _remove(folder / MANIFEST, folder)
    with suppress(OSError):  # It holds other files.
        folder.rmdir()
    return notices


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Let one build write at a time, or each would take the other's files for edits. Not every system has locks."""
    with ExitStack() as cleanup:
        with suppress(ImportError, OSError):
            import fcntl

            folder.mkdir(parents=True, exist_ok=True)
            cleanup.callback(os.close, descriptor := os.open(folder, os.O_RDONLY))
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def _remove_own(folder: Path, manifest: Manifest, kept: Collection[str]) -> list[str]:
    """Remove the files that we wrote, except those in `kept` and those that the user has edited since."""
    others = sorted({*manifest.files, *manifest.pending}.difference(kept))
    own = [name for name in others if manifest.wrote(name, _hash_on_disk(folder, name))]
    for name in own:
        _remove(folder / name, folder)
    pages = listing([name for name in own if name in PAGES])
    return [f"Removed {pages} from {folder}, as out of date and not part of this build."] if pages else []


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
