"""Runs Jinja in its sandbox, and escapes every value for the format that is being written.

A template whose name ends in `.html` is escaped for HTML, and any other for Markdown. A value of the type `Markup`
counts as escaped already.
"""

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
from reportgen.render.markdown_text import escape_markdown, escape_tags, on_one_line
from reportgen.render.template_files import TemplateFile, template_files
from reportgen.report.table import Cell
from reportgen.version import __version__
from reportgen.wording import printable, severity_in_words

# A name may wrap after `_`, `/` or `@`, and after a dot between two letters.
_BREAK_POINT = re.compile(r"(?<=[_/@])|(?<=[a-z]\.)(?=[a-z])")
_MAX_UNBROKEN_LENGTH = 16  # Characters.
# A `//` or `/** */` comment in JavaScript that has its lines to itself.
_COMMENT_LINES = re.compile(r"^ *(//.*|/\*\*(?:[^*]|\*(?!/))*\*/)\n", re.MULTILINE)


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, with a short cut for the cells of a table. Checking those is half the time of a long table."""

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if type(obj) is Cell:  # It is frozen, and holds only text and numbers.
            return not attr.startswith("_")
        return super().is_safe_attribute(obj, attr, value)


def render(name: str, user_folder: Path | None, **context: Any) -> str:
    """Fill a template. A mistake in a user's template becomes an error that names its file and line."""
    files = template_files(user_folder)
    is_html = name.endswith(".html")
    try:
        template = _environment(files, html=is_html).get_template(name)
        text = template.render(version=__version__, **context)
    except TemplateSyntaxError as error:
        raise ReportgenError(f"{error.filename}, line {error.lineno}: {error.message}") from None
    except Exception as error:  # An expression in a template can raise anything.
        frame = _last_frame_in_user_template(error, files, user_folder)
        if frame is None:  # The fault is ours, and keeps its traceback.
            raise
        raise ReportgenError(f"{frame.filename}, line {frame.lineno}: {_describe_error(error)}") from None
    if not is_html:  # Blocks that stayed empty leave runs of blank lines.
        text = re.sub(r"\n{3,}", "\n\n", text)
    return text.strip() + "\n"


def precompile(pages: Sequence[str], user_folder: Path | None) -> None:
    """Compile the templates of these pages ahead of time, which takes longer than filling them."""
    files = template_files(user_folder)
    for page in pages:
        suffix = Path(page).suffix
        names = [page, f"parts{suffix}", f"page{suffix}"]
        if page.startswith("report"):
            names.append(f"base{suffix}")
        for name in names:
            with suppress(TemplateError):  # `render` reports it.
                _environment(files, html=suffix == ".html").get_template(name)


def _last_frame_in_user_template(
    error: Exception, files: Sequence[TemplateFile], user_folder: Path | None
) -> traceback.FrameSummary | None:
    """Return the innermost place in a user's template that led to an error, or None."""
    if not user_folder:
        return None
    user_paths = {file.path for file in files if Path(file.path).is_relative_to(user_folder)}
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.filename in user_paths:
            return frame
    return None


def _describe_error(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "a template includes or extends itself; extend base.html or base.md instead"
    if isinstance(error, TemplateNotFound):
        return f"there is no template {error.name!r}"
    return str(error)


@lru_cache(maxsize=4)
def _environment(files: tuple[TemplateFile, ...], *, html: bool) -> ImmutableSandboxedEnvironment:
    """Return Jinja's environment, which keeps the compiled templates. An edit to any file gives a new one."""
    # A loader returns the text, the path, and a function that says whether the text is still current, or None.
    sources = {file.name: (file.text, file.path, None) for file in files}
    environment = _Sandbox(
        loader=FunctionLoader(sources.get),
        # Markdown has it on as well, so that what a macro returns counts as escaped already.
        autoescape=True,
        finalize=_finalize_for_html if html else _finalize_for_markdown,
        undefined=StrictUndefined,
        optimized=False,  # A template is compiled as often as it is filled, so optimising it only costs time.
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    texts = {file.name: file.text for file in files}
    environment.globals["script"] = lambda name: _strip_comments_and_indents(texts[name])
    environment.filters["breakable"] = _breakable
    environment.filters["in_html"] = lambda text: Markup(escape_tags(printable(text)))
    environment.filters["on_one_line"] = on_one_line
    environment.filters["printable"] = printable
    environment.filters["severity"] = severity_in_words
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    return environment


def _finalize_for_html(value: object) -> object:
    """Jinja passes every value through this before it escapes it. `Markup` is a subclass of str, and is left alone."""
    if type(value) is str:
        return printable(value)
    return value


def _finalize_for_markdown(value: object) -> Markup:
    """Jinja passes every value through this. The result is `Markup`, so that Jinja does not escape it again."""
    if isinstance(value, Markup):
        return value
    return Markup(escape_markdown(str(value)))


def _breakable(name: str) -> Markup:
    """Let a long name wrap after its underscores and slashes, but keep a short one in one piece."""
    if len(name) > _MAX_UNBROKEN_LENGTH:
        parts = _BREAK_POINT.split(printable(name))
    else:
        parts = [printable(name)]
    return Markup("<wbr>").join(parts)  # This escapes each part.


def _strip_comments_and_indents(script: str) -> Markup:
    """Remove a script's indents and its lines of comments, which every page would carry."""
    script = _COMMENT_LINES.sub("", script)
    return Markup(re.sub(r"^\s+", "", script, flags=re.MULTILINE))
