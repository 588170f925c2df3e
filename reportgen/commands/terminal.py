"""Prints what the commands have to say. Results go to stdout, and progress and problems to stderr.

Names and messages come from a user's files, and may hold characters that could break a terminal. `say` and `_say_line`
replace those.
"""

import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from reportgen.builds.outcome import BuildResult, BuiltReport, CardResult
from reportgen.errors import ReportgenError
from reportgen.sources.file_names import SUBFOLDERS
from reportgen.wording import printable, sentences, tally_in_words

if TYPE_CHECKING:
    from reportgen.builds.pipeline import Examined

_COLOURS = {
    # The severity of a finding.
    "error": "red",
    "warning": "yellow",
    "info": "blue",
    # The answer to a question of the assessment.
    "yes": "green",
    "no": "red",
    "unclear": "blue",
    # The health of a run, which may also be unclear.
    "healthy": "green",
    "warnings": "yellow",
    "errors": "magenta",
    "faulty": "red",
}

# The width at which a diagnosis is wrapped follows the terminal's, within these limits. They are in columns.
_MIN_WIDTH = 40
_MAX_WIDTH = 110


def write(text: str, *, problem: bool = False) -> None:
    """Print text as it is. A `problem` goes to stderr.

    If stdout does not take the text, that is an error, unless its reader has closed the pipe. If stderr does not take
    it, nobody can be told.
    """
    try:
        typer.echo(text, err=problem, nl=False)
    except OSError as error:
        # Python would try the stream again as it exits, and print a traceback.
        stream = sys.stderr if problem else sys.stdout
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not problem and not isinstance(error, BrokenPipeError):
            raise ReportgenError(
                f"The command succeeded, but its output could not be printed ({error.strerror})."
            ) from None


def say(text: str, *, problem: bool = False) -> None:
    """Print one or more lines without reading any of them as markup. A `problem` goes to stderr."""
    lines = map(printable, text.split("\n"))
    write("\n".join(lines) + "\n", problem=problem)


def _say_line(text: str, *, problem: bool = False) -> None:
    """Print text on a single line, even if a name in it has a line break."""
    say(printable(text), problem=problem)


def complain(error: Exception) -> None:
    """Print an error on one line. The problems of a config are indented, each on a line of its own."""
    indented_break = "\n  "
    lines = map(printable, str(error).split(indented_break))
    say("error: " + indented_break.join(lines), problem=True)


# build


def show_build(result: BuildResult) -> None:
    """Print a line for each report of a build, and the notices."""
    for report in result.reports:
        for notice in report.notices:
            _say_line(f"{report.name}: {notice}", problem=True)
        findings = tally_in_words(report.findings)
        line = f"{report.name}: {report.headline} ({findings}) -> {_path_to_show(report)}"
        if report.skipped:
            line += " (unchanged)"
        _say_line(line)
    if result.index:
        _say_line(f"Comparison -> {result.index[0]}")
    for notice in result.notices:
        _say_line(notice, problem=True)


def _path_to_show(report: BuiltReport) -> Path:
    """Return the report's first page by name, with JSON as the last choice. With no page, return its folder."""
    pages = []
    for file in sorted(report.files):
        if file.stem == "report" and file.parent == report.folder:
            pages.append(file)
    if not pages:
        return report.folder
    for page in pages:
        if page.suffix != ".json":
            return page
    return pages[0]


def open_in_browser(result: BuildResult) -> None:
    """Open the build's first HTML page, if it has one."""
    if result.page:
        import webbrowser

        webbrowser.open(result.page.resolve().as_uri())


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Yield a function that reports progress. A bar is shown only on a terminal and for several runs."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = ("Building", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", visible=False)

        def show_progress(done: int, total: int) -> None:
            progress.update(task, completed=done, total=total, visible=total > 1)

        yield show_progress


class WatchLog:
    """Prints only what is new in each build of a watch."""

    def __init__(self, *, open_page: bool) -> None:
        self._wants_page = open_page
        self._is_first_build = True
        self._previous_errors: set[str] = set()

    def show(self, result: BuildResult) -> None:
        """Print what this build has changed, and any new error."""
        if self._is_first_build:
            show_build(result)
            say("Watching for changes. Press Ctrl-C to stop.", problem=True)
            self._is_first_build = False
        else:
            rebuilt = tuple(report for report in result.reports if not report.skipped)
            show_build(BuildResult(rebuilt))

        errors = set(map(str, result.errors))
        for error in sorted(errors - self._previous_errors):
            _say_line(f"Waiting: {error}", problem=True)
        self._previous_errors = errors

        if self._wants_page and result.page:
            open_in_browser(result)
            self._wants_page = False


def show_check(stale: Mapping[Path, str], subject: str, *, complete: bool = True) -> None:
    """Print what `--check` found, in a line for each report. `complete` is False if some input could not be checked."""
    by_report: dict[Path, dict[Path, str]] = {}
    for path, reason in stale.items():
        by_report.setdefault(_report_folder_of(path), {})[path] = reason
    for reasons in by_report.values():
        _say_line(_summarise_reasons(reasons))

    if stale:
        say(f"{subject} is out of date; run the same command without --check.", problem=True)
    elif complete:
        say(f"{subject} is up to date.")


def _report_folder_of(path: Path) -> Path:
    """Return the folder of the report that a stale path belongs to."""
    if path.is_dir():  # The whole report is stale, because its run is gone.
        return path
    if path.parent.name in SUBFOLDERS:
        return path.parent.parent
    return path.parent


def _summarise_reasons(stale: Mapping[Any, str]) -> str:
    """Return each reason once, after the first file that is stale for that reason."""
    phrases: dict[str, str] = {}
    for path, reason in stale.items():
        phrases.setdefault(reason, f"{path} {reason}")
    return "; ".join(phrases.values())


# card


def show_card(result: CardResult, *, dry_run: bool) -> None:
    """Print what `card` has changed, or with `dry_run` would change."""
    for notice in result.notices:
        _say_line(notice, problem=True)

    if dry_run and (result.diff or result.sent):
        parts = [part for part in (result.diff, *result.sent) if part]
        say("\n".join(parts))
        return

    if result.space_url:
        _say_line(f"The page is at {result.space_url}")
    if result.url:
        _say_line(f"Updated {result.url}")
    elif not result.path:
        _say_line("The card on the Hub is up to date.")
    elif result.diff:
        _say_line(f"Updated {result.path}")
    else:
        _say_line(f"{result.path} is up to date.")


def show_card_check(stale: Mapping[str, str]) -> None:
    """Print what `card --check` found, on one line."""
    if not stale:
        say("The card is up to date.")
        return
    reasons = _summarise_reasons(stale)
    _say_line(f"The card is out of date: {reasons}. Run the same command without --check.")


# diagnose


def show_diagnosis(examined: "Examined") -> None:
    """Print a run's verdict, its four answers, its findings and its notices, with the hints for the author."""
    # Imported here, because they need numpy, which the other commands can print without.
    from reportgen.builds.pipeline import overflow_allowed
    from reportgen.report.run.headline import findings_below_verdict, headline, support_in_words

    run = examined.facts.run
    diagnosis = examined.diagnosis
    with overflow_allowed():
        top = headline(examined.facts, diagnosis)
        support = support_in_words(examined.facts)

    name = typer.style(printable(run.name), bold=True)
    health = typer.style(f"{top.health.word}.", fg=_COLOURS[top.health.id])
    write(f"{name}: {health} {printable(top.summary)}\n")
    for paragraph in (top.advice, support):
        if paragraph:
            say(f"  {printable(paragraph)}")
    for question, (answer, evidence, hint) in top.answers:
        _show_labelled(f"{question}: {answer}.", _COLOURS[answer], _with_hint(evidence, hint))
    for finding in findings_below_verdict(diagnosis):
        label = f"{finding.severity} {finding.id}:"
        text = _with_hint(sentences(f"{finding.title}.", finding.message), finding.hint)
        _show_labelled(label, _COLOURS[finding.severity], text)
    for notice in run.notices:
        say(f"  {printable(notice)}")


def _with_hint(text: str, hint: str) -> str:
    return sentences(text, f"Hint: {hint}" if hint else "")


def _show_labelled(label: str, colour: str, text: str) -> None:
    """Print an indented paragraph that begins with a coloured label."""
    # The label is coloured after wrapping, because the codes for a colour would count towards the width.
    plain_start = f"  {label}"
    paragraph = printable(sentences(plain_start, text))
    wrapped = textwrap.fill(paragraph, _wrap_width(), subsequent_indent="    ", break_on_hyphens=False)
    after_label = wrapped[len(plain_start) :]
    write(f"  {typer.style(label, fg=colour)}{after_label}\n")


def _wrap_width() -> int:
    """Lines are wrapped only for a reader. A pipe gets each on one line."""
    if not sys.stdout.isatty():
        return sys.maxsize
    width = min(shutil.get_terminal_size().columns, _MAX_WIDTH)
    return max(width, _MIN_WIDTH)
