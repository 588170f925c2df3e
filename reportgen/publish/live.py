"""Makes pages reload themselves while `--watch` runs, and restores the plain pages afterwards.

Each built folder has a stamp, which changes whenever the folder is built from other inputs. A live page ends with a
script that knows the stamp of its own build:

    <!-- reportgen:live --><script data-beacon="../.reportgen-live.js" data-stamp="3f2a9c1e07d2">…</script>

The beacon is a file in the output folder that lists the current stamps:

    reportgenLive(["3f2a9c1e07d2", "b41ab5f30e3b"]);

The script loads the beacon again and again, and reloads its page when its stamp is no longer listed.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from reportgen.config.loading import TEMPLATES
from reportgen.publish.atomic import write_atomically
from reportgen.publish.folder import read_manifest, write_folder
from reportgen.publish.manifest import Manifest, file_hash
from reportgen.sources.file_names import MANIFEST

# A page that was opened from disk may not fetch, but it may load a script.
_BEACON = ".reportgen-live.js"
_SCRIPT_MARKER = b"<!-- reportgen:live -->"
_STAMP_DIGITS = 12


def make_live(output: Path) -> None:
    """Give each page the script that reloads it, then tell the open ones which have changed."""
    stamps = []
    for folder in _built_folders(output):
        manifest = read_manifest(folder, Manifest)
        if manifest.fingerprint is None:  # Its build is not complete.
            continue
        stamp = _make_stamp(folder, output, manifest)
        stamps.append(stamp)
        if not manifest.live:
            _set_page_ending(folder, manifest, _live_ending(folder, output, stamp))
    if stamps:
        beacon = f"reportgenLive({json.dumps(stamps)});\n"
        write_atomically(output / _BEACON, beacon.encode())


def make_plain(output: Path) -> None:
    """Take the reloading script out of every page."""
    for folder in _built_folders(output):
        manifest = read_manifest(folder, Manifest)
        if manifest.live:
            _set_page_ending(folder, manifest, b"")
    remove_beacon(output)


def remove_beacon(output: Path) -> None:
    """Remove the file that tells open pages what has changed."""
    with suppress(OSError):
        (output / _BEACON).unlink()


def _built_folders(output: Path) -> list[Path]:
    """Return the folders that have a manifest, of the output folder itself and those directly in it."""
    manifests = [*output.glob(MANIFEST), *output.glob(f"*/{MANIFEST}")]
    return [path.parent for path in manifests]


def _make_stamp(folder: Path, output: Path, manifest: Manifest) -> str:
    identity = f"{folder.relative_to(output)}{manifest.fingerprint}"
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()
    return digest[:_STAMP_DIGITS]


def _live_ending(folder: Path, output: Path, stamp: str) -> bytes:
    """Return the marker and the script that are appended to a folder's pages."""
    beacon = _BEACON if folder == output else f"../{_BEACON}"
    script = (TEMPLATES / "scripts" / "live.js").read_text(encoding="utf-8")
    tag = f'<script data-beacon="{beacon}" data-stamp="{stamp}">\n{script}</script>\n'
    return _SCRIPT_MARKER + tag.encode()


def _set_page_ending(folder: Path, manifest: Manifest, ending: bytes) -> None:
    """Replace the end of each HTML page. A folder with an edited file is left for the next build to repair."""
    files = {}
    for name, recorded_hash in manifest.files.items():
        try:
            contents = (folder / name).read_bytes()
        except OSError:
            return
        if file_hash(name, contents) != recorded_hash:
            return
        if name.endswith(".html"):
            plain_page, _, _ = contents.partition(_SCRIPT_MARKER)
            contents = plain_page + ending
        files[name] = contents
    manifest = manifest.model_copy(update={"live": bool(ending)})
    write_folder(folder, files, manifest, force=False)
