"""Runs Jinja in its sandbox, and escapes every value for the format that is being written."""

import re
import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from jinja2 import FunctionLoader, StrictUndefined, TemplateError, TemplateNotFound, TemplateSyntaxError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from markupsafe import Markup

from reportgen.errors import ReportgenError
from reportgen.render.template_files import TemplateFiles, template_files
from reportgen.version import __version__
from reportgen.wording import printable, severity_in_words

# An underscore inside a word starts no emphasis, so eval_loss stays readable in the source.
_MARKDOWN_SYNTAX = re.compile(r"[\\`*\[\]|$~#{}]|(?<![^\W_])_|_(?![^\W_])|^[-+=](?=\s|[-=])")
# A mention, an issue, an e-mail address or a URL. No backslash stops GitHub from linking these.
_LINKED_BY_GITHUB = re.compile(
    r"((?:(?<!\w)@|#(?=\d)|\bGH-(?=\d)|@(?=[\w-]+\.[a-z])|://|\bwww\.)[\w./@#?=%-]*\w)", re.IGNORECASE
)
_ENTITIES = str.maketrans({"&": "&amp;", "<": "&lt;", ">": "&gt;"})


def render(name: str, user_folder: Path | None, **context: Any) -> str:
    """Fill a template. A mistake in a user's template becomes an error that names its file and line."""
    files = template_files(user_folder)
    try:
        text = (
            _environment(files, html=name.endswith(".html")).get_template(name).render(version=__version__, **context)
        )
    except TemplateSyntaxError as error:
        raise ReportgenError(f"{error.filename}, line {error.lineno}: {error.message}") from None
    except Exception as error:  # An expression in a template can raise anything.
        own = {path for _, path, _ in files if user_folder and Path(path).is_relative_to(user_folder)}
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename in own]
        if not frames:
            raise
        problem = f"there is no template {error.name!r}" if isinstance(error, TemplateNotFound) else str(error)
        if isinstance(error, RecursionError):
            problem = "a template includes or extends itself; extend base.html or base.md instead"
        raise ReportgenError(f"{frames[-1].filename}, line {frames[-1].lineno}: {problem}") from None
    if not name.endswith(".html"):  # Blocks that stayed empty leave runs of blank lines.
        text = re.sub(r"\n{3,}", "\n\n", text)
    return text.strip() + "\n"


def prepare(pages: Sequence[str], user_folder: Path | None) -> None:
    """Compile the templates of these pages ahead of time, which takes longer than filling them."""
    files = template_files(user_folder)
    for page in pages:
        suffix = Path(page).suffix
        shared = ["parts", "page", *["base"] * page.startswith("report")]
        for name in (page, *(stem + suffix for stem in shared)):
            with suppress(TemplateError):  # `render` reports it.
                _environment(files, html=suffix == ".html").get_template(name)


def markdown_escaped(text: str) -> str:
    """Escape text so that Markdown shows it as it is. What GitHub would turn into a link is set as code."""
    parts = _LINKED_BY_GITHUB.split(printable(text))
    parts[::2] = [_MARKDOWN_SYNTAX.sub(r"\\\g<0>", part).translate(_ENTITIES) for part in parts[::2]]
    parts[1::2] = [f"`{part}`" for part in parts[1::2]]
    return "".join(parts)


@lru_cache(maxsize=4)
def _environment(files: TemplateFiles, *, html: bool) -> ImmutableSandboxedEnvironment:
    sources = {name: (text, path, None) for name, path, text in files}
    environment = ImmutableSandboxedEnvironment(
        loader=FunctionLoader(sources.get),
        # Markdown has it on as well, so that what a macro returns counts as escaped already.
        autoescape=True,
        finalize=_for_html if html else _for_markdown,
        undefined=StrictUndefined,
        optimized=False,  # A template is compiled as often as it is filled, so optimising it only costs time.
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters["breakable"] = _breakable
    environment.globals["script"] = lambda name: _compact(sources[name][0])
    environment.filters["printable"] = printable
    environment.filters["severity"] = severity_in_words
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _breakable(name: str) -> Markup:
    """Let a long name wrap after its underscores and slashes, but keep a short one in one piece."""
    parts = re.split(r"(?<=[_/@])|(?<=[a-z]\.)(?=[a-z])", printable(name)) if len(name) > 16 else [printable(name)]
    return Markup("<wbr>").join(parts)


def _compact(script: str) -> Markup:
    """Remove a script's indents and its lines of comments, which every page would carry."""
    script = re.sub(r"^ *(//.*|/\*\*(?:[^*]|\*(?!/))*\*/)\n", "", script, flags=re.MULTILINE)
    return Markup(re.sub(r"^\s+", "", script, flags=re.MULTILINE))


def _for_html(value: object) -> object:
    return printable(value) if type(value) is str else value


def _for_markdown(value: object) -> Markup:
    if isinstance(value, Markup):
        return value
    return Markup(markdown_escaped(str(value)))
