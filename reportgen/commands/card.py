"""Putting a run's report into its model card, on disk or on the Hub."""

import difflib
from dataclasses import dataclass, replace
from pathlib import Path

from reportgen.analysis.weights import Choice
from reportgen.commands.outcome import CardResult
from reportgen.commands.pipeline import Rendered, examine, render_examined
from reportgen.config.schema import Config, Markdown
from reportgen.errors import ReportgenError, unreadable
from reportgen.publish import hub
from reportgen.publish.atomic import write_atomically
from reportgen.publish.card.model_index import Unwritable, with_result
from reportgen.publish.card.text import CardText, split_card
from reportgen.render.formats import card_section
from reportgen.report.card import make_card_section
from reportgen.sources.requested import requested_run
from reportgen.sources.source import Source, is_checkpoint


@dataclass(frozen=True)
class CardOptions:
    readme: Path | None
    name: str | None
    weights: Choice | None
    push: str | None
    create_pr: bool
    dry_run: bool
    force: bool


def update_card(typed: str, config: Config, options: CardOptions) -> CardResult:
    _check(typed, options)
    # The section links to both pages, and neither GitHub nor the Hub is known to show an embedded image.
    images = Markdown(images="svg" if config.markdown.images == "svg" else "png")
    config = config.model_copy(update={"formats": ["html", "md", "json"], "markdown": images})
    source = requested_run(typed, options.name or (options.push and options.push.split("/")[-1]), config)
    folder = _model_folder(Path(typed), source)
    remote = hub.read_remote(options.push) if options.push else None
    path = options.readme or folder / hub.CARD
    before = remote.contents if remote else _read(path)
    card = split_card(before, f"{options.push}/{hub.CARD}" if remote else str(path))
    card, rendered = _updated(card, source, config, options.weights)

    after, url = card.encoded(), None
    if remote and not options.dry_run:
        url = hub.push(
            remote, after, rendered.files, rendered.manifest, create_pr=options.create_pr, force=options.force
        )
    elif not options.dry_run:
        rendered.write(path.parent / hub.FOLDER, force=options.force)
        write_atomically(path.resolve(), after)
    old, new = (contents.decode(errors="replace") for contents in (before, after))
    diff = difflib.unified_diff(old.splitlines(), new.splitlines(), f"a/{path.name}", f"b/{path.name}", lineterm="")
    return CardResult(new, "\n".join(diff), None if remote else path, url, rendered.notices)


def _updated(card: CardText, source: Source, config: Config, told: Choice | None) -> tuple[CardText, Rendered]:
    """The card with its section and result, and the report, whose notices gain those about the card."""
    facts, diagnosis = examine(source, config, told)
    weights = facts.result.weights
    if told == "best" and weights.choice != "best":
        raise ReportgenError(f"{source.name}: records no best checkpoint; leave out --weights best")
    rendered, report = render_examined(source, facts, diagnosis, config)
    notices = list(rendered.notices)
    if weights.assumed:
        notices.append("The best checkpoint is assumed to have been loaded at the end; if not, add --weights last.")
    card = card.with_section(card_section(make_card_section(report, facts, config), config))
    try:
        card = with_result(card, source.name, facts.result.publishable, config.card)
    except Unwritable as missing:
        notices.append(f"The model-index is left as it is: {missing}.")
    return card, replace(rendered, notices=tuple(notices))


def _check(typed: str, options: CardOptions) -> None:
    if options.create_pr and not options.push:
        raise ReportgenError("--create-pr needs --push REPO_ID.")
    if options.push and options.readme:
        raise ReportgenError("--push updates the card that is on the Hub; leave out --readme.")
    if typed.startswith("hf://") and not (options.push or options.readme):
        raise ReportgenError(f"{typed}: has no local card; add --readme FILE or --push REPO_ID")
    if options.weights not in (None, "best", "last"):
        raise ReportgenError(f"weights is {options.weights!r}; choose best or last.")


def _model_folder(typed: Path, source: Source) -> Path:
    if typed.is_file():
        return typed.absolute().parent if is_checkpoint(typed.absolute().parent.name) else typed.parent
    if is_checkpoint(typed.resolve().name):
        return typed.resolve()
    folder = source.place if source.place.is_dir() else source.place.parent
    return typed if typed.resolve() == folder.resolve() else folder


def _read(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise unreadable(path, error) from None
