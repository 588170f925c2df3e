"""Reads the built-in templates and those of the user.

A template is known by its file name alone, whether it lies in the folder itself, in `styles/` or in `scripts/`.
"""

from pathlib import Path
from typing import NamedTuple

from reportgen.config.loading import TEMPLATES
from reportgen.errors import InputError, unreadable

_SUFFIXES = (".html", ".md", ".css", ".js", ".svg", ".txt", ".j2", ".jinja")
_SUBFOLDERS = ("styles", "scripts", ".")  # Of two files with one name, the later one counts.


class TemplateFile(NamedTuple):
    name: str
    path: str
    text: str


def template_files(user_folder: Path | None) -> tuple[TemplateFile, ...]:
    """Return every template, sorted by name. A user's file replaces the built-in one of the same name."""
    paths_by_name = _find_templates(TEMPLATES)
    if user_folder:
        paths_by_name.update(_find_templates(user_folder))
    templates = []
    for name, path in sorted(paths_by_name.items()):
        if path.is_file():
            templates.append(TemplateFile(name, str(path), _read_template(path)))
    return tuple(templates)


def _find_templates(root: Path) -> dict[str, Path]:
    paths_by_name = {}
    for subfolder in _SUBFOLDERS:
        for path in (root / subfolder).glob("*"):
            if path.suffix in _SUFFIXES:
                paths_by_name[path.name] = path
    return paths_by_name


def _read_template(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise unreadable(path, error) from None
    except UnicodeDecodeError:
        raise InputError(path, "is not UTF-8 text; save it as UTF-8") from None
