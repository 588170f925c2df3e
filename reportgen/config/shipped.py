"""Locates the config.yaml and the templates that ship with the package."""

from pathlib import Path

_PACKAGE = Path(__file__).parent.parent
# A wheel holds them inside the package; a checkout holds them beside it.
_ROOT = _PACKAGE if (_PACKAGE / "config.yaml").is_file() else _PACKAGE.parent

DEFAULT_CONFIG = _ROOT / "config.yaml"
TEMPLATES = _ROOT / "templates"
