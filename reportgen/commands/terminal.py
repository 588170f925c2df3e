"""Prints what the commands have to say. Results go to stdout, and progress and problems to stderr."""

import os
import shutil
import sys
import textwrap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer

from reportgen.builds.outcome import BuildResult, CardResult
from reportgen.errors import ReportgenError
from reportgen.sources.file_names import SUBFOLDERS
from reportgen.wording import printable, tally_in_words

if TYPE_CHECKING:
    from reportgen.builds.pipeline import Examined

_COLOURS = {"error": "red", "warning": "yellow", "info": "blue", "yes": "green", "no": "red", "unclear": "blue"}


def say(text: str, *, problem: bool = False) -> None:
    """Print text without reading any of it as markup. A `problem` goes to stderr."""
    write("\n".join(map(printable, text.split("\n"))) + "\n", problem=problem)


def write(text: str, *, problem: bool = False) -> None:
    """Print text as it is. If stdout does not take it, that is an error, and if stderr does not, nobody can be told."""
    try:
        typer.echo(text, err=problem, nl=False)
    except OSError as error:
        # Python would try the stream again as it exits, and print a traceback.
        os.dup2(os.open(os.devnull, os.O_WRONLY), (sys.stderr if problem else sys.stdout).fileno())
        if not problem and not isinstance(error, BrokenPipeError):
            raise ReportgenError(f"The work is done, but its output cannot be printed ({error.strerror}).") from None


def complain(error: Exception) -> None:
    """Print an error on one line. The problems of a config are indented, each on a line of its own."""
    say("error: " + "\n  ".join(map(printable, str(error).split("\n  "))), problem=True)


def show_build(result: BuildResult) -> None:
    """Print a line for each report of a build, and the notices."""
    for report in result.reports:
        for notice in report.notices:
            say(printable(f"{report.name}: {notice}"), problem=True)
        pages = sorted(file for file in report.files if file.stem == "report" and file.parent == report.folder)
        page = min(pages, key=lambda file: file.suffix == ".json", default=report.folder)
        unchanged = " (unchanged)" if report.skipped else ""
        say(printable(f"{report.name}: {report.headline} ({tally_in_words(report.findings)}) -> {page}{unchanged}"))
    if result.index:
        say(printable(f"Comparison -> {result.index[0]}"))
    for notice in result.notices:
        say(printable(notice), problem=True)


def open_in_browser(result: BuildResult) -> None:
    """Open the build's first HTML page, if it has one."""
    if result.page:
        import webbrowser

        webbrowser.open(result.page.resolve().as_uri())


class WatchLog:
    """Prints only what is new in each build of a watch."""

    def __init__(self, *, open_page: bool) -> None:
        self._wants_page = open_page
        self._errors: set[str] | None = None

    def show(self, result: BuildResult) -> None:
        """Print what this build has changed, and any new error."""
        if self._errors is None:
            show_build(result)
            say("Watching for changes; Ctrl-C ends it.", problem=True)
        else:
            show_build(BuildResult(tuple(report for report in result.reports if not report.skipped)))
        errors = set(map(str, result.errors))
        for error in sorted(errors - (self._errors or set())):
            say(printable(f"Waiting: {error}"), problem=True)
        self._errors = errors
        if self._wants_page and result.page:
            open_in_browser(result)
            self._wants_page = False


def show_check(stale: Mapping[Path, str], subject: str, *, complete: bool = True) -> None:
    """Print what `--check` found, in a line for each report. `complete` is False if some input could not be checked."""
    by_folder: dict[Path, dict[Path, str]] = {}
    for place, reason in stale.items():
        folder = place if place.is_dir() else place.parents[place.parent.name in SUBFOLDERS]
        by_folder.setdefault(folder, {})[place] = reason
    for own in by_folder.values():
        say(printable(_causes(own)))
    if stale:
        say(f"{subject} is out of date; run the same command without --check.", problem=True)
    elif complete:
        say(f"{subject} is up to date.")


def show_card_check(stale: Mapping[str, str]) -> None:
    """Print what `card --check` found, on one line."""
    if not stale:
        say("The card is up to date.")
        return
    say(printable(f"The card is out of date: {_causes(stale)}. Run the same command without --check."))


def _causes(stale: Mapping[Any, str]) -> str:
    """Of files with the same cause, only the first is named."""
    first_places = {reason: place for place, reason in reversed(list(stale.items()))}
    return "; ".join(f"{place} {reason}" for place, reason in stale.items() if first_places[reason] == place)


def show_card(result: CardResult, *, dry_run: bool) -> None:
    """Print what `card` has changed, or with `dry_run` would change."""
    for notice in result.notices:
        say(printable(notice), problem=True)
    if dry_run and (result.diff or result.sent):
        say("\n".join(filter(None, [result.diff, *result.sent])))
        return
    if result.space_url:
        say(printable(f"The page is at {result.space_url}"))
    if result.url or (result.diff and result.path):
        say(printable(f"Updated {result.url or result.path}"))
    else:
        say(printable(f"{result.path or 'The card on the Hub'} is up to date."))


def show_diagnosis(examined: "Examined") -> None:
    """Print a run's verdict, its four answers, its findings and its notices."""
    # Imported here, because they need numpy, which the other commands can print without.
    from reportgen.builds.pipeline import overflow_allowed
    from reportgen.report.run.headline import answers_in_words, support_in_words

    run, diagnosis = examined.facts.run, examined.diagnosis
    write(f"{typer.style(printable(run.name), bold=True)}: {printable(examined.data['verdict'])}\n")
    with overflow_allowed():
        support = support_in_words(examined.facts)
    if support:
        say(f"  {printable(support)}")
    for question, (answer, evidence) in answers_in_words(diagnosis):
        _show_labelled(f"{question}: {answer}.", _COLOURS[answer], evidence)
    for finding in diagnosis.findings:
        label = f"{finding.severity} {finding.id}:"
        _show_labelled(label, _COLOURS[finding.severity], f"{finding.title}. {finding.message}")
    for notice in run.notices:
        say(f"  {printable(notice)}")


def _show_labelled(label: str, colour: str, text: str) -> None:
    # Lines are wrapped only for a reader. A pipe gets each on one line.
    width = min(shutil.get_terminal_size().columns, 110) if sys.stdout.isatty() else sys.maxsize
    lines = textwrap.fill(
        printable(f"  {label} {text}"), max(width, 40), subsequent_indent="    ", break_on_hyphens=False
    )
    write(f"  {typer.style(label, fg=colour)}{lines[len(label) + 2 :]}\n")


@contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    """Yield a function that reports progress. A bar is shown only on a terminal and for several runs."""
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = "Building", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn()
    with Progress(*columns, console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task("", visible=False)
        yield lambda done, total: progress.update(task, completed=done, total=total, visible=total > 1)
