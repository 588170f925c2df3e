"""Puts a run's report into its model card, on disk or on the Hub.

The run is examined once, which gives an `_Update`. That is applied to the text of the card, and changes reportgen's
section and the scores in the metadata. The full report goes into a folder beside the card.
With `--stages`, the run is the last stage of the model that the card is for.
"""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from reportgen.analysis.facts import Facts, scores_of_other_trainings, scores_of_other_weights
from reportgen.analysis.result.score import Score
from reportgen.builds.outcome import CardResult
from reportgen.builds.pipeline import Examined, examine
from reportgen.builds.staged_model import StagedModel, find_staged_model
from reportgen.builds.stages import status_with_stages
from reportgen.builds.status import ReportStatus
from reportgen.config.schema import Config, Markdown
from reportgen.errors import InputError, ReportgenError
from reportgen.publish.atomic import write_atomically
from reportgen.publish.card.model_index import update_model_index, withdraw_scores
from reportgen.publish.card.place import model_folder, old_section_file_name, read_card, report_folder
from reportgen.publish.card.text import CardText, split_card
from reportgen.publish.folder import write_folder
from reportgen.publish.hub import REPORT_FOLDER, Remote, has_other_weights, make_model_commit, read_remote
from reportgen.publish.manifest import RunManifest
from reportgen.publish.space import Space, linked_space, read_space
from reportgen.render.formats import card_section
from reportgen.report.run.card import explain_differing_results, make_card_section, make_stages_section
from reportgen.sources.file_names import CARD, is_weights
from reportgen.sources.find.discovery import requested_run
from reportgen.sources.formats.card_file import stated_results
from reportgen.sources.hub.client import is_on_the_hub
from reportgen.sources.source import Source, WeightsChoice
from reportgen.sources.weights.files import weight_files
from reportgen.wording import listing

_MAX_ATTEMPTS = 5  # To get the card written between two saves of an editor.
_DISPROVED_BY_THE_RECORD = ("other-evaluated-weights", "before-training", "validation-set", "not-recorded")
_OUTDATED_CARD = "has a missing or outdated report section or model-index"


@dataclass(frozen=True, kw_only=True)
class CardOptions:
    """The flags of `reportgen card`, except those that are settings of the config."""

    readme: Path | None
    name: str | None
    weights: WeightsChoice | None
    push: str | None
    """The id of the repository whose card is updated, or None for the local card."""
    wants_space: bool
    space_id: str | None
    create_pr: bool
    dry_run: bool
    force: bool
    check: bool
    stages: Sequence[str] = ()
    """The runs that made the model, oldest first, as the user typed them."""

    @property
    def skips_safeguards(self) -> bool:
        """Return whether an edited section or broken weights may pass: the user insists, or nothing is written."""
        return self.force or self.check or self.dry_run


@dataclass(frozen=True)
class _Update:
    """What will be written into a card about a run."""

    status: ReportStatus
    examined: Examined
    notices: tuple[str, ...]
    outdated: list[Score]
    """The scores of other weights, which an earlier call may have written."""
    may_lose_edits: bool
    model: StagedModel | None
    """With `--stages`, the model that the card is for. The run is then its last stage."""

    @property
    def is_of_the_model(self) -> bool:
        """Return whether the run's weights are those that the card is for."""
        return self.model is None or self.model.has_weights_of(self.examined.facts.run, self.status.manifest)

    @property
    def manifest(self) -> RunManifest:
        """Return the manifest of the report beside the card."""
        manifest = self.examined.manifest
        if self.model is None:
            return manifest
        return manifest.model_copy(update={"model_weights": self.model.fingerprint(self.status.manifest)})


class _UpdatedCard(NamedTuple):
    """A card after an update, which has not been written yet."""

    contents: bytes
    backups: dict[str, bytes]
    """The files to write beside the card, by name. They keep the words of an old section."""
    result: CardResult


def update_card(typed: str, config: Config, options: CardOptions) -> CardResult:
    """Update the card and its report, or with `check` or `dry_run` only say what would change.

    `typed` is the run's path as the user gave it.
    """
    _check_options(typed, options)
    # The section links to both pages, and neither GitHub nor the Hub is known to show an embedded image.
    markdown = Markdown(images="svg" if config.markdown.images == "svg" else "png")
    config = config.model_copy(update={"formats": ["html", "md", "json"], "markdown": markdown})

    model = None
    if options.stages:
        model = find_staged_model(typed, options.stages, _run_name(options), config)
        source = model.stages[-1]
    else:
        source = requested_run(typed, _run_name(options), config)
    config = config.model_copy(update={"card": source.options.card or config.card})
    source = source.with_options(weights=options.weights or source.options.weights)

    if options.push is None:
        folder = model.folder if model else model_folder(Path(typed), source)
        return _update_local_card(options.readme or folder / CARD, source, model, config, options)
    return _update_hub_card(options.push, source, model, config, options)


def _check_options(typed: str, options: CardOptions) -> None:
    if options.create_pr and not options.push:
        raise ReportgenError("--create-pr needs --push REPO_ID.")
    if options.wants_space and not options.push:
        raise ReportgenError("--space needs --push REPO_ID.")
    if options.push and options.readme:
        raise ReportgenError("--push updates the card on the Hub, so it cannot be combined with --readme.")
    if is_on_the_hub(typed) and not (options.push or options.readme):
        raise ReportgenError(f"{typed}: has no local card; add --readme FILE or --push REPO_ID")
    if options.weights not in (None, "best", "last"):
        raise ReportgenError(f"weights must be 'best' or 'last', not {options.weights!r}.")


def _run_name(options: CardOptions) -> str | None:
    """Return the name that the user gave, or else that of the repository without its owner."""
    if options.name:
        return options.name
    if options.push is None:
        return None
    return options.push.split("/")[-1]


# A card on disk


def _update_local_card(
    path: Path, source: Source, model: StagedModel | None, config: Config, options: CardOptions
) -> CardResult:
    folder = path.parent / report_folder(path)
    report_status = status_with_stages(source, config, folder, others=model.stages if model else ())
    update = _prepare_update(report_status, model, options)
    # This also raises any error about the card before the report is written.
    preview = _apply_update(update, read_card(path), str(path), folder.name)
    result = replace(preview.result, path=path)

    if options.check:
        stale = {}
        if result.diff:
            stale[str(path)] = _OUTDATED_CARD
        for file, reason in update.status.stale_files.items():
            stale[str(file)] = reason
        return replace(result, stale=stale)
    if options.dry_run:
        return result

    write_folder(folder, update.examined.render(), update.manifest, force=options.force)
    return _write_card(path, update, folder.name)


def _write_card(path: Path, update: _Update, folder_name: str) -> CardResult:
    # Drawing takes seconds, in which the author may have saved an edit. So the card is read again.
    for _ in range(_MAX_ATTEMPTS):
        old_contents = read_card(path)
        updated = _apply_update(update, old_contents, str(path), folder_name)
        for name, words in updated.backups.items():
            write_atomically(path.with_name(name), words)
        if write_atomically(path.resolve(), updated.contents, replacing=old_contents):
            return replace(updated.result, path=path)
    raise InputError(path, "was not updated, because another program keeps changing it", "run the command again")


# A card on the Hub


def _update_hub_card(
    repository: str, source: Source, model: StagedModel | None, config: Config, options: CardOptions
) -> CardResult:
    remote = read_remote(repository)
    if model is None and any(map(is_weights, remote.names)):
        source = replace(source, files=replace(source.files, weights_in_root=True))
    space = None
    if options.wants_space:
        space = read_space(options.space_id or repository, remote, force=options.force)

    report_status = status_with_stages(source, config, manifest=remote.manifest, others=model.stages if model else ())
    update = _prepare_update(report_status, model, options)
    if model:
        _refuse_other_model(remote, model)
    else:
        _refuse_other_weights(remote, source, update.examined.facts.result.weights.step)
    space_url = space.url if space else None
    updated = _apply_update(update, remote.card, f"{remote.repository}/{CARD}", REPORT_FOLDER, space_url)

    if options.check:
        stale = _find_stale_on_hub(remote, space, update, updated.contents)
        return replace(updated.result, stale=stale)
    return _push(remote, space, update, updated, options)


def _refuse_other_weights(remote: Remote, source: Source, step: int | None) -> None:
    """Raise an InputError if the repository holds other weights than those that were scored at `step`."""
    folder = source.files.weights_folder
    if folder is None:
        return
    listed = source.files.listed_weights
    local = weight_files(folder, listed) or weight_files(folder / f"checkpoint-{step}", listed)
    if local and has_other_weights(remote, local):
        cause = f"has different weights from {source.name}, so the card was not pushed"
        raise InputError(remote.where, cause, "upload the run's weights first")


def _refuse_other_model(remote: Remote, model: StagedModel) -> None:
    """Raise an InputError if the repository holds other weights than the model's folder."""
    local = weight_files(model.folder, None)
    if local and has_other_weights(remote, local):
        cause = f"has different weights from {model.folder}, so the card was not pushed"
        raise InputError(remote.where, cause, "upload the model's weights first")


def _find_stale_on_hub(remote: Remote, space: Space | None, update: _Update, new_card: bytes) -> dict[str, str]:
    """Return why the card, the report or the Space is out of date, by its name on the Hub."""
    stale = {}
    if new_card != remote.card:
        stale[f"{remote.where}/{CARD}"] = _OUTDATED_CARD

    report = f"{remote.where}/{REPORT_FOLDER}"
    listed_files = set(remote.manifest.files)
    is_complete = bool(listed_files) and listed_files <= remote.report_files
    if not is_complete:
        stale[report] = "is missing or incomplete"
    elif update.status.changed_inputs:
        stale[report] = f"is out of date: {listing(update.status.changed_inputs)}"

    if space and not space.is_built_from(update.examined.manifest.fingerprint):
        stale[space.remote.where] = "has an outdated report"
    return stale


def _push(
    remote: Remote, space: Space | None, update: _Update, updated: _UpdatedCard, options: CardOptions
) -> CardResult:
    """Send the page to the Space, and the card and report to the model. With `dry_run`, only list what would go."""
    files = update.examined.render()
    manifest = update.manifest
    commit = make_model_commit(remote, updated.contents, files, manifest, force=options.force)
    result = updated.result
    sent = []

    if space:  # First, so that the card cannot link to a Space that failed.
        space_commit = space.make_commit(files["report.html"], manifest.fingerprint)
        sent += space.describe(space_commit)
        if not options.dry_run:
            space.publish(space_commit)
        result = replace(result, space_url=space.url)

    if commit:
        commit = replace(commit, uploads={**commit.uploads, **updated.backups})
        sent += commit.describe()
        if not options.dry_run:
            result = replace(result, url=commit.push(create_pr=options.create_pr))
    return replace(result, sent=tuple(sent))


# Working out the update


def _prepare_update(report_status: ReportStatus, model: StagedModel | None, options: CardOptions) -> _Update:
    """Examine the run. Raise an error if its weights are not those that the user means, or must not be pushed."""
    source = report_status.source
    config = report_status.config
    if model:
        model.check_order(source.stages)
    examined = examine(source, config)
    facts = examined.facts

    if options.weights:
        _check_chosen_weights(source.name, facts, options.weights)
    if options.push and facts.result.weights.defect and not options.skips_safeguards:
        cause = "has saved weights that are broken or differ from the evaluated weights"
        advice = "run `reportgen diagnose` for details, or add --force to push anyway"
        raise InputError(source.name, cause, advice)

    return _Update(
        status=report_status,
        examined=examined,
        notices=(*facts.run.notices, *report_status.notices),
        outdated=_outdated_scores(facts, config, options),
        may_lose_edits=options.skips_safeguards,
        model=model,
    )


def _check_chosen_weights(name: str, facts: Facts, choice: WeightsChoice) -> None:
    """Raise an error if the run's files contradict `--weights`."""
    chosen = facts.result.weights
    saved = facts.run.saved_weights
    if saved and saved.equals and chosen.step not in saved.equals:
        raise ReportgenError(f"{name}: its saved weights equal checkpoint-{saved.equals[-1]}; remove --weights")
    if saved and chosen.step in saved.differs:
        raise ReportgenError(f"{name}: its saved weights differ from checkpoint-{chosen.step}; remove --weights")
    if choice == "best" and not chosen.is_best:
        raise ReportgenError(f"{name}: records no best checkpoint; remove --weights best")


def _outdated_scores(facts: Facts, config: Config, options: CardOptions) -> list[Score]:
    """Return the scores that an earlier call may have written, and that are not those of the published weights."""
    result = facts.result
    outdated = []

    # The scores of the run's other weights are wrong only once it is known which weights are meant.
    has_validation_score = any(not score.metric.is_on_test_set for score in result.publishable)
    if options.weights or has_validation_score:
        outdated += scores_of_other_weights(facts, config)

    doubt = result.weights.doubt
    if doubt and doubt.id == "other-weights":  # The saved files do not hold the weights that were scored.
        outdated += result.own_scores

    outdated += scores_of_other_trainings(facts, config)
    outdated += [score for score in result.set_aside if score.doubts[0].id in _DISPROVED_BY_THE_RECORD]
    return outdated


# Applying it to a card's text


def _apply_update(
    update: _Update, old_contents: bytes, where: str, folder_name: str, space_url: str | None = None
) -> _UpdatedCard:
    """Return the card's new contents, and a result that describes the change. This writes nothing.

    `where` is the card's path for use in messages. `folder_name` is the report's folder, which the section links to.
    """
    card = split_card(old_contents, where)
    card_name = Path(where).name
    if card.is_edited and not update.may_lose_edits:
        advice = "move your text out of the section or to `notes` in the config, then add --force"
        raise InputError(where, "has an edit inside reportgen's section", advice)

    notices = list(update.notices)
    if space_url is None:
        space_url = linked_space(card.section)
        if space_url:
            notices.append("The Space that the card links to was not updated. Add --space to update the Space.")

    backups = {}
    if card.unverified_words:
        words = (card.unverified_words + card.newline).encode()
        backup_name = old_section_file_name(card_name, words)
        backups[backup_name] = words
        notices.append(f"The old section may contain your own text, so a copy is kept next to the card: {backup_name}")

    card = card.with_section(_render_section(update, card, folder_name, space_url))
    card, changes = _update_metadata(update, card)
    notices += changes

    contents = card.encoded()
    text = contents.decode()
    diff = _unified_diff(old_contents.decode(), text, card_name)
    result = CardResult(text=text, diff=diff, path=None, url=None, notices=tuple(notices))
    return _UpdatedCard(contents, backups, result)


def _update_metadata(update: _Update, card: CardText) -> tuple[CardText, list[str]]:
    """Return the card with the scores of its model in the model-index, and a line for each change or omission."""
    facts = update.examined.facts
    settings = update.examined.config.card
    if update.is_of_the_model:
        model_name = update.model.name if update.model else facts.run.name
        return update_model_index(card, facts, update.outdated, settings, model_name)

    changes = [
        f"No score is written into the model-index: the model's weights differ from those saved by {facts.run.name}."
    ]
    # The model may have had the weights of its last stage when the card was last written.
    old = update.status.manifest
    if old.model_weights and old.model_weights == old.weights.get("fingerprint"):
        card, removals = withdraw_scores(card, [*facts.result.publishable, *update.outdated], settings)
        changes += removals
    return card, changes


def _render_section(update: _Update, card: CardText, folder_name: str, space_url: str | None) -> str:
    """Return the Markdown of our section, with remarks on the results that the card states elsewhere."""
    examined = update.examined
    facts = examined.facts
    config = examined.config
    if not update.is_of_the_model:
        chain = [*examined.source.stages, examined.stage()]
        return card_section(make_stages_section(examined.report, chain, folder_name, space_url), config)

    remarks = explain_differing_results(facts, stated_results(card.body))
    section = make_card_section(
        examined.report, facts, examined.diagnosis, config.card, folder_name, space_url, remarks
    )
    return card_section(section, config)


def _unified_diff(old: str, new: str, name: str) -> str:
    lines = difflib.unified_diff(old.splitlines(), new.splitlines(), f"a/{name}", f"b/{name}", lineterm="")
    return "\n".join(lines)
