"""Defines the command line. Each command imports only what it needs, so that it starts quickly.

Typer makes the flags from a command's parameters, and shows the command's docstring as its help.
"""

import atexit
import gc
import io
import sys
from collections.abc import Sequence
from dataclasses import replace
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer import Argument, Option
from typer.core import TyperArgument, TyperCommand

from reportgen.charts.pictures import Helper
from reportgen.commands import terminal
from reportgen.errors import ReportgenError
from reportgen.processes import default_jobs
from reportgen.version import __version__

if TYPE_CHECKING:
    from reportgen.findings.diagnosis import Diagnosis

_EXIT_FLAGGED = 1  # The command has worked, and found a faulty run, a failed gate or stale output.
_EXIT_BAD_INPUT = 2

# Imports and logs make objects by the million and few cycles, so the default of 700 wastes a tenth of the time.
_GC_THRESHOLD = 200_000

app = typer.Typer(
    help="Turn the Hugging Face Trainer's logs into HTML and Markdown reports. Start with: reportgen build path/to/run",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110},
)

# The parameters that several commands have.
InputsArgument = Annotated[
    list[str] | None,
    Argument(
        metavar="[INPUT]...",
        help="A run or checkpoint folder, a folder of runs, a log such as trainer_state.json, or hf://owner/model. "
        "Default: the config's runs.",
        show_default=False,
    ),
]
ConfigFile = Annotated[
    Path | None,
    Option("--config", "-c", metavar="FILE", help="The config file. Default: ./reportgen.yaml, if present."),
]
Name = Annotated[
    str | None, Option("--name", metavar="NAME", help="The run's name. Default: the name of its folder or file.")
]
Force = Annotated[
    bool,
    Option("--force", help="Rebuild everything, and overwrite edited files and files that reportgen did not write."),
]


class Level(StrEnum):
    """The choices of `--fail-on`."""

    unclear = "unclear"
    warning = "warning"
    error = "error"


class WeightsFlag(StrEnum):
    """The choices of `--weights`."""

    best = "best"
    last = "last"


class _PlainHelp(TyperCommand):
    """Shows each argument by its metavar alone. Typer would add brackets and a Python type, such as `<list[str]>`."""

    # The context and the formatter are Click's or Typer's own, depending on the version of Typer.
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", *self._help_by_argument()]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = self._help_by_argument()
        if arguments:
            with formatter.section("Arguments"):
                formatter.write_dl(list(arguments.items()))
        options = [param for param in self.get_params(ctx) if not isinstance(param, TyperArgument)]
        with formatter.section("Options"):
            formatter.write_dl([option.get_help_record(ctx) for option in options])

    def _help_by_argument(self) -> dict[str, str]:
        return {str(param.metavar): param.help or "" for param in self.params if isinstance(param, TyperArgument)}


def main(helper: Helper | None = None) -> None:
    """Run the command line, and turn a user's mistake into a message and exit code 2."""
    gc.set_threshold(_GC_THRESHOLD)
    atexit.register(gc.freeze)  # The collection at exit then skips all objects.
    # A name may hold letters that the terminal's encoding lacks.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="reportgen", obj=helper)
    except ReportgenError as error:
        terminal.complain(error)
        sys.exit(_EXIT_BAD_INPUT)


def _print_version(wanted: bool) -> None:
    if wanted:
        terminal.say(f"reportgen {__version__}")
        raise typer.Exit


# Typer takes the flags that come before a command from this function.
@app.callback()
def _global_options(
    _: Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    pass


@app.command(cls=_PlainHelp)
def build(
    context: typer.Context,
    inputs: InputsArgument = None,
    config: ConfigFile = None,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="DIR", help="The folder for the reports. Default: ./output.")
    ] = None,
    name: Name = None,
    formats: Annotated[
        str | None, Option("--format", metavar="LIST", help="Any of html,md,json,csv,paper. Default: html,md,json.")
    ] = None,
    jobs: Annotated[
        int | None,
        Option(
            "--jobs", "-j", min=1, metavar="N", help="The number of worker processes. Default: one per core, up to 8."
        ),
    ] = None,
    force: Force = False,
    check: Annotated[bool, Option("--check", help="Write nothing; exit 1 if the output is out of date.")] = False,
    baseline: Annotated[
        str | None, Option(metavar="RUN", help="Show each run's difference from this run or group.")
    ] = None,
    prune: Annotated[bool, Option("--prune", help="Remove the reports of runs that no longer exist.")] = False,
    watch: Annotated[bool, Option("--watch", help="Rebuild whenever a log changes, until Ctrl-C.")] = False,
    open_page: Annotated[bool, Option("--open", help="Open the report in a browser.")] = False,
) -> None:
    """Write a report for each run, and a comparison if there are several."""
    from reportgen.builds.options import Options, load_settings
    from reportgen.commands.build import build_all

    if watch and check:
        raise ReportgenError("--watch and --check cannot be combined.")
    inputs = inputs or []
    format_names = None if formats is None else _parse_formats(formats)
    flags = {"output": output, "formats": format_names, "comparison": {"baseline": baseline}}
    settings = load_settings(config, flags, inputs=bool(inputs))
    options = Options(jobs=jobs or default_jobs(), helper=context.obj, force=force, check=check, prune=prune)

    if watch:
        from reportgen.commands.watch import watch as keep_building

        log = terminal.WatchLog(open_page=open_page)
        result = keep_building(inputs, name, settings, options, log.show)
        terminal.show_build(result)
        _finish(result.errors, flagged=False)
    with terminal.progress_bar() as on_progress:
        options = replace(options, on_progress=on_progress)
        result = build_all(inputs, name, settings, options)

    if check:
        terminal.show_check(result.stale, "The output", complete=not result.errors)
    else:
        terminal.show_build(result)
    if open_page:
        terminal.open_in_browser(result)
    _finish(result.errors, flagged=bool(result.stale))


@app.command(cls=_PlainHelp)
def diagnose(
    inputs: InputsArgument = None,
    config: ConfigFile = None,
    as_json: Annotated[bool, Option("--json", help="Print a list of report.json objects.")] = False,
    fail_on: Annotated[
        Level,
        Option(
            help="When to exit 1. error: a run is faulty or has an error. warning: also if a run has a warning. "
            "unclear: as for error, and also if a run is unclear."
        ),
    ] = Level.error,
) -> None:
    """Print each run's status and findings. Writes no files."""
    from reportgen.builds.options import load_settings
    from reportgen.commands.diagnose import diagnose_all
    from reportgen.render.formats import json_text

    # The terminal is private, so it gets an error's own words. The JSON is what a report would publish.
    flags = {} if as_json else {"quote_errors": True}
    settings = load_settings(config, flags, inputs=bool(inputs))

    errors = []
    reports = []
    flagged = False
    for outcome in diagnose_all(inputs or [], settings):
        if isinstance(outcome, ReportgenError):
            errors.append(outcome)
            continue
        if _fails(outcome.diagnosis, fail_on):
            flagged = True
        if as_json:
            reports.append(outcome.data)
        else:
            terminal.show_diagnosis(outcome)
    if as_json:
        terminal.write(json_text(reports))
    _finish(errors, flagged=flagged)


@app.command(cls=_PlainHelp)
def diff(
    inputs: Annotated[
        list[str] | None,
        Argument(
            metavar="[OLD] [NEW]",
            help="Each is a run, a report.json or a folder of reports. Default for NEW: the output folder.",
        ),
    ] = None,
    against: Annotated[str | None, Option(metavar="REF", help="Take the old reports from this Git commit.")] = None,
    max_regression: Annotated[
        list[str] | None,
        Option(
            metavar="LIMIT",
            help="Exit 1 if a score gets worse by more than LIMIT: 2% (relative, for the main metric), "
            "eval_wer=2% (relative) or eval_wer=0.005 (absolute). Can be repeated.",
        ),
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print JSON instead of Markdown.")] = False,
    config: ConfigFile = None,
) -> None:
    """Compare new runs with old ones, and check for regressions."""
    from reportgen.builds.options import load_settings
    from reportgen.commands.diff import diff_runs
    from reportgen.config.loading import find_gate_config
    from reportgen.render.formats import diff_text, json_text

    inputs = inputs or []
    if len(inputs) > 2:
        raise ReportgenError(f"diff takes one or two inputs, not {len(inputs)}. If you used a glob, put it in quotes.")
    old = inputs[0] if len(inputs) == 2 else None
    new = inputs[-1] if inputs else None

    settings = load_settings(config or find_gate_config())
    report = diff_runs(old, new, against, max_regression or [], settings)
    if as_json:
        terminal.write(json_text(report.data))
    else:
        terminal.write(diff_text(report, settings))
    _finish((), flagged=not report.data["passed"])


@app.command(cls=_PlainHelp)
def card(
    context: typer.Context,
    source: Annotated[str, Argument(metavar="INPUT", help="The run. With --stages: the model's folder.")],
    runs: Annotated[
        list[str] | None, Argument(metavar="[RUN]...", help="With --stages: the runs, oldest first.")
    ] = None,
    stages: Annotated[
        bool, Option("--stages", help="The model was trained in several RUNs. Its folder needs no log.")
    ] = False,
    config: ConfigFile = None,
    readme: Annotated[
        Path | None, Option(metavar="FILE", help="The model card to update. Default: README.md in the run's folder.")
    ] = None,
    name: Name = None,
    task: Annotated[
        str | None, Option(metavar="TASK", help="For the model-index: the task, such as text-classification.")
    ] = None,
    dataset: Annotated[
        str | None, Option(metavar="ID", help="For the model-index: the dataset's id on the Hub.")
    ] = None,
    dataset_config: Annotated[
        str | None, Option(metavar="NAME", help="For the model-index: the dataset's config.")
    ] = None,
    split: Annotated[
        str | None, Option(metavar="SPLIT", help="For the model-index: the split that was evaluated.")
    ] = None,
    weights: Annotated[
        WeightsFlag | None,
        Option(help="Whether the saved model is the best or the last checkpoint. Default: detected."),
    ] = None,
    push: Annotated[
        str | None, Option(metavar="REPO_ID", help="Update the card on the Hub, not the local one.")
    ] = None,
    space: Annotated[bool, Option("--space", help="With --push: host the HTML report in a static Space.")] = False,
    space_id: Annotated[
        str | None, Option(metavar="SPACE_ID", help="The id of the Space. Default: the model's id.")
    ] = None,
    create_pr: Annotated[bool, Option("--create-pr", help="With --push: open a pull request.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Print what would change, and write nothing.")] = False,
    check: Annotated[bool, Option("--check", help="Write nothing; exit 1 if the card is out of date.")] = False,
    force: Force = False,
) -> None:
    """Add a run's report and scores to a model card."""
    from reportgen import api

    if runs and not stages:
        raise ReportgenError("card takes one run. For a model trained in stages, use: card MODEL --stages RUN...")
    if stages and not runs:
        raise ReportgenError("--stages needs the runs that made the model, oldest first: card MODEL --stages RUN...")
    arguments = dict(context.params)  # The flags have the names of the function's arguments.
    del arguments["runs"], arguments["stages"]
    if runs:
        arguments["stages"] = runs
    result = api.card(**arguments)
    if check:
        terminal.show_card_check(result.stale)
    else:
        terminal.show_card(result, dry_run=dry_run)
    _finish((), flagged=bool(result.stale))


@app.command(cls=_PlainHelp)
def init(
    full: Annotated[bool, Option("--full", help="Write every setting, with its default and explanation.")] = False,
) -> None:
    """Write a starter reportgen.yaml."""
    from reportgen.config.loading import USER_CONFIG
    from reportgen.config.starter import SHORT_STARTER, full_starter
    from reportgen.publish.atomic import write_atomically

    if USER_CONFIG.exists() or USER_CONFIG.is_symlink():
        raise ReportgenError(f"{USER_CONFIG}: already exists; edit it, or rename it first")
    starter = full_starter() if full else SHORT_STARTER
    write_atomically(USER_CONFIG, starter.encode())
    terminal.say(f"Wrote {USER_CONFIG}")


def _parse_formats(typed: str) -> list[str]:
    """Return the names in the value of `--format`. A mistake is reported here, where the flag can be named."""
    from reportgen.render.formats import FORMATS

    names = typed.lower().replace(",", " ").split()
    choices = ", ".join(FORMATS)
    if not names:
        raise ReportgenError(f"--format needs at least one of {choices}.")
    for name in names:
        if name not in FORMATS:
            hint = " For figures as PDF, use paper." if name == "pdf" else ""
            raise ReportgenError(f"--format: {name!r} is not a format. Choose from {choices}.{hint}")
    return names


def _fails(diagnosis: "Diagnosis", level: Level) -> bool:
    """Return whether `diagnose` exits 1 for a run."""
    overall = diagnosis.assessment.overall
    if overall == "faulty" or diagnosis.tally["error"]:
        return True
    if level == Level.warning:
        return diagnosis.tally["warning"] > 0
    if level == Level.unclear:
        return overall == "unclear"
    return False


def _finish(errors: Sequence[ReportgenError], *, flagged: bool) -> NoReturn:
    """Print the errors, and end the command with its exit code. An error counts for more than `flagged`."""
    for error in errors:
        terminal.complain(error)
    if errors:
        raise typer.Exit(_EXIT_BAD_INPUT)
    if flagged:
        raise typer.Exit(_EXIT_FLAGGED)
    raise typer.Exit(0)
