"""Puts a run's report into its model card, on disk or on the Hub."""

import difflib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from reportgen.analysis.facts import scores_of_other_trainings, scores_of_other_weights
from reportgen.analysis.result.score import Score
from reportgen.builds.outcome import CardResult
from reportgen.builds.pipeline import Examined, examine
from reportgen.builds.status import ReportStatus, status
from reportgen.config.schema import Config, Markdown
from reportgen.errors import InputError, ReportgenError
from reportgen.publish.atomic import write_atomically
from reportgen.publish.card.model_index import with_result
from reportgen.publish.card.place import model_folder, name_for_a_copy, read_card, report_folder
from reportgen.publish.card.text import split_card
from reportgen.publish.hub import FOLDER, Remote, has_other_weights, model_commit, read_remote, report_files_in
from reportgen.publish.space import Space, linked_space, read_space
from reportgen.render.formats import card_section
from reportgen.report.run.card import card_remarks, make_card_section
from reportgen.sources.file_names import CARD, is_weights
from reportgen.sources.find.discovery import requested_run
from reportgen.sources.formats.card_file import stated_results
from reportgen.sources.hub.client import is_on_the_hub
from reportgen.sources.source import Source, WeightsChoice
from reportgen.sources.weights.files import weight_files
from reportgen.wording import listing

_ATTEMPTS = 5  # To get the card written between two saves of an editor.
_OUTDATED_CARD = "does not have the run's current section and scores"


@dataclass(frozen=True, kw_only=True)
class CardOptions:
    readme: Path | None
    name: str | None
    weights: WeightsChoice | None
    push: str | None
    wants_space: bool
    space_id: str | None
    create_pr: bool
    dry_run: bool
    force: bool
    check: bool


@dataclass(frozen=True)
class _Update:
    """What will be written into a card about a run."""

    status: ReportStatus
    examined: Examined
    notices: tuple[str, ...]
    outdated: list[Score]
    """The scores of other weights, which an earlier call may have written."""
    may_lose_edits: bool

    def applied(self, before: bytes, where: str, folder: str, space_url: str | None = None) -> "_Applied":
        """Return the card's new contents, and a result that describes the change."""
        facts, card = self.examined.facts, split_card(before, where)
        if card.is_edited and not self.may_lose_edits:
            advice = "move your words out of it or to `notes` in the config, and then overwrite it with --force"
            raise InputError(where, "has an edit inside reportgen's section", advice)
        notices = list(self.notices)
        if space_url is None and (space_url := linked_space(card.section)):
            notices.append("The card links to a Space, which is left as it is; add --space to update it too.")
        copies = {}
        if card.unverified_words:
            words = (card.unverified_words + card.newline).encode()
            copy_name = name_for_a_copy(Path(where).name, words)
            copies[copy_name] = words
            notices.append(f"The old section may hold words of yours, so a copy is kept beside the card: {copy_name}")
        remarks = card_remarks(facts, stated_results(card.body))
        section = make_card_section(
            self.examined.report, facts, self.examined.diagnosis, self.examined.config.card, folder, space_url, remarks
        )
        card = card.with_section(card_section(section, self.examined.config))
        card, changes = with_result(card, facts, self.outdated, self.examined.config.card)
        old, new = before.decode(), card.encoded().decode()
        name = Path(where).name
        diff = difflib.unified_diff(old.splitlines(), new.splitlines(), f"a/{name}", f"b/{name}", lineterm="")
        return _Applied(card.encoded(), copies, CardResult(new, "\n".join(diff), None, None, (*notices, *changes)))


class _Applied(NamedTuple):
    card: bytes
    copies: dict[str, bytes]
    """The files to write beside the card, by name."""
    result: CardResult


def update_card(typed: str, config: Config, options: CardOptions) -> CardResult:
    """Update the card and its report, or with `check` or `dry_run` only say what would change."""
    _check_options(typed, options)
    # The section links to both pages, and neither GitHub nor the Hub is known to show an embedded image.
    images = Markdown(images="svg" if config.markdown.images == "svg" else "png")
    config = config.model_copy(update={"formats": ["html", "md", "json"], "markdown": images})
    source = requested_run(typed, options.name or (options.push and options.push.split("/")[-1]), config)
    config = config.model_copy(update={"card": source.options.card or config.card})
    source = source.with_options(weights=options.weights or source.options.weights)
    if options.push is None:
        path = options.readme or model_folder(Path(typed), source) / CARD
        return _on_disk(path, _update(status(source, config, path.parent / report_folder(path)), options), options)
    remote = read_remote(options.push)
    if any(map(is_weights, remote.names)):
        source = replace(source, files=replace(source.files, weights_in_root=True))
    space = read_space(options.space_id or options.push, remote, force=options.force) if options.wants_space else None
    update = _update(status(source, config, manifest=remote.manifest), options)
    _refuse_other_weights(remote, source, update.examined.facts.result.weights.step)
    return _on_the_hub(remote, space, update, options)


def _refuse_other_weights(remote: Remote, source: Source, step: int | None) -> None:
    """Raise an InputError if the repository holds other weights than those that were scored."""
    folder, listed = source.files.weights_folder, source.files.listed_weights
    local = weight_files(folder, listed) or weight_files(folder and folder / f"checkpoint-{step}", listed)
    if local and has_other_weights(remote, local):
        cause = f"has other weights than {source.name}, so that run's scores are not published there"
        raise InputError(remote.where, cause, "upload the run's weights first")


def _update(before: ReportStatus, options: CardOptions) -> _Update:
    source, config = before.source, before.config
    examined = examine(source, config)
    run, result = examined.facts.run, examined.facts.result
    weights = result.weights
    if options.weights == "best" and not weights.is_best:
        raise ReportgenError(f"{source.name}: records no best checkpoint; leave out --weights best")
    if options.weights and (saved := run.saved_weights) and saved.equals and weights.step not in saved.equals:
        raise ReportgenError(
            f"{source.name}: its saved weights equal checkpoint-{saved.equals[-1]}; leave out --weights"
        )
    if options.weights and run.saved_weights and weights.step in run.saved_weights.differs:
        raise ReportgenError(
            f"{source.name}: its saved weights differ from checkpoint-{weights.step}; leave out --weights"
        )
    if options.push and weights.defect and not (options.force or options.check or options.dry_run):
        cause = "has saved weights that are broken, or are not those that were scored"
        raise InputError(source.name, cause, "`reportgen diagnose` says how to repair them, and --force pushes anyway")
    notices = [*run.notices, *before.notices]
    is_settled = options.weights or any(not score.metric.is_of_a_test for score in result.publishable)
    outdated = scores_of_other_weights(examined.facts, config) if is_settled else []
    if weights.doubt and weights.doubt.id == "other-weights":
        outdated += result.own_scores
    outdated += scores_of_other_trainings(examined.facts, config)
    return _Update(before, examined, tuple(notices), outdated, options.force or options.check or options.dry_run)


def _on_disk(path: Path, update: _Update, options: CardOptions) -> CardResult:
    folder = update.status.folder
    result = replace(update.applied(read_card(path), str(path), folder.name).result, path=path)
    if options.check:
        stale = {str(path): _OUTDATED_CARD} if result.diff else {}
        return replace(result, stale=stale | {str(file): reason for file, reason in update.status.stale_files.items()})
    if options.dry_run:
        return result
    update.examined.write(folder, force=options.force)
    # Drawing takes seconds, in which the author may have saved an edit. So the card is read again.
    for _ in range(_ATTEMPTS):
        before = read_card(path)
        after, copies, result = update.applied(before, str(path), folder.name)
        for name, words in copies.items():
            write_atomically(path.with_name(name), words)
        if write_atomically(path.resolve(), after, replacing=before):
            return replace(result, path=path)
    raise InputError(path, "keeps changing, so it was left as it is; run the command again")


def _on_the_hub(remote: Remote, space: Space | None, update: _Update, options: CardOptions) -> CardResult:
    card, copies, result = update.applied(
        remote.card, f"{remote.repository}/{CARD}", FOLDER, space.url if space else None
    )
    if options.check:
        return replace(result, stale=_stale_on_the_hub(remote, space, update, card))
    files, manifest = update.examined.render(), update.examined.manifest
    commit = model_commit(remote, card, files, manifest, force=options.force)
    commit = commit and replace(commit, uploads={**commit.uploads, **copies})
    sent = commit.in_words() if commit else []
    if space:
        page = space.commit(files["report.html"], manifest.fingerprint)
        sent = [*space.in_words(page), *sent]
        if not options.dry_run:
            space.publish(page)  # First, so that the card cannot link to a Space that failed.
        result = replace(result, space_url=space.url)
    if commit and not options.dry_run:
        result = replace(result, url=commit.push(create_pr=options.create_pr))
    return replace(result, sent=tuple(sent))


def _stale_on_the_hub(remote: Remote, space: Space | None, update: _Update, card: bytes) -> dict[str, str]:
    stale = {}
    if card != remote.card:
        stale[f"{remote.where}/{CARD}"] = _OUTDATED_CARD
    if not remote.manifest.files or not report_files_in(remote) >= remote.manifest.files.keys():
        stale[f"{remote.where}/{FOLDER}"] = "is missing, or lacks a file"
    elif changes := update.status.changed_inputs:
        stale[f"{remote.where}/{FOLDER}"] = f"was built from other inputs: {listing(changes)}"
    if space and not space.is_built_from(update.examined.manifest.fingerprint):
        stale[space.remote.where] = "does not have the current page"
    return stale


def _check_options(typed: str, options: CardOptions) -> None:
    if options.create_pr and not options.push:
        raise ReportgenError("--create-pr needs --push REPO_ID.")
    if options.wants_space and not options.push:
        raise ReportgenError("--space needs --push REPO_ID.")
    if options.push and options.readme:
        raise ReportgenError("--push updates the card that is on the Hub; leave out --readme.")
    if is_on_the_hub(typed) and not (options.push or options.readme):
        raise ReportgenError(f"{typed}: has no local card; add --readme FILE or --push REPO_ID")
    if options.weights not in (None, "best", "last"):
        raise ReportgenError(f"weights is {options.weights!r}; choose best or last.")
