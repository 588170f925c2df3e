"""Reads the built-in templates and those of the user."""

from pathlib import Path

from reportgen.config.loading import TEMPLATES
from reportgen.errors import InputError, unreadable

_SUFFIXES = (".html", ".md", ".css", ".js", ".svg", ".txt", ".j2", ".jinja")
_SUBFOLDERS = ("styles", "scripts", ".")  # Of two files with one name, the later one counts.

TemplateFiles = tuple[tuple[str, str, str], ...]
"""The name, path and text of each template."""


def template_files(user_folder: Path | None) -> TemplateFiles:
    """Return every template. A user's file replaces the built-in one of the same name."""
    roots = [TEMPLATES]
    if user_folder:
        roots.append(user_folder)
    folders = [root / subfolder for root in roots for subfolder in _SUBFOLDERS]
    paths = {path.name: path for folder in folders for path in folder.glob("*") if path.suffix in _SUFFIXES}
    return tuple((name, str(path), _read(path)) for name, path in sorted(paths.items()) if path.is_file())


def _read(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError:
        raise InputError(path, "is not UTF-8 text; save it as UTF-8") from None
