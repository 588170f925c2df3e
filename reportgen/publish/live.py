"""Makes pages reload themselves while `--watch` runs, and restores the plain pages afterwards."""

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
_MARK = b"<!-- reportgen:live -->"


def make_live(output: Path) -> None:
    """Give each page the script that reloads it, then tell the open ones which have changed."""
    stamps = []
    for folder in _built_folders(output):
        manifest = read_manifest(folder, Manifest)
        if manifest.fingerprint is None:
            continue
        stamps.append(_stamp(folder, output, manifest))
        if not manifest.live:
            beacon = _BEACON if folder == output else f"../{_BEACON}"
            script = (TEMPLATES / "scripts" / "live.js").read_text(encoding="utf-8")
            tag = f'<script data-beacon="{beacon}" data-stamp="{stamps[-1]}">\n{script}</script>\n'
            _rewrite(folder, manifest, _MARK + tag.encode())
    if stamps:
        write_atomically(output / _BEACON, f"reportgenLive({json.dumps(stamps)});\n".encode())


def make_plain(output: Path) -> None:
    """Take the reloading script out of every page."""
    for folder in _built_folders(output):
        if (manifest := read_manifest(folder, Manifest)).live:
            _rewrite(folder, manifest, b"")
    remove_beacon(output)


def remove_beacon(output: Path) -> None:
    """Remove the file that tells open pages what has changed."""
    with suppress(OSError):
        (output / _BEACON).unlink()


def _built_folders(output: Path) -> list[Path]:
    return [path.parent for path in (*output.glob(MANIFEST), *output.glob(f"*/{MANIFEST}"))]


def _stamp(folder: Path, output: Path, manifest: Manifest) -> str:
    return hashlib.sha256(f"{folder.relative_to(output)}{manifest.fingerprint}".encode(errors="replace")).hexdigest()[
        :12
    ]


def _rewrite(folder: Path, manifest: Manifest, ending: bytes) -> None:
    """Replace the end of each page. A folder with an edited file is left for the next build to repair."""
    try:
        files = {name: (folder / name).read_bytes() for name in manifest.files}
    except OSError:
        return
    if any(file_hash(name, contents) != manifest.files[name] for name, contents in files.items()):
        return
    pages = {name: contents.partition(_MARK)[0] + ending for name, contents in files.items() if name.endswith(".html")}
    write_folder(folder, files | pages, manifest.model_copy(update={"live": bool(ending)}), force=False)
