"""Puts together what a diff says, in no particular format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from reportgen.analysis.diff.changes import RunChange, ScoreChange
from reportgen.analysis.diff.gate import Failure, Limit, failures
from reportgen.analysis.diff.stored import StoredFinding
from reportgen.report.paired import paired_in_words
from reportgen.report.run.details import setting_in_words
from reportgen.report.table import Cell, Table, headings, name_cell, without_empty_columns
from reportgen.wording import count, listing, number, percent, sentences, severity_in_words

SCHEMA = 1
_MOST_SCORES = 30
_MOST_NAMES = 20


@dataclass(frozen=True)
class ChangedRun:
    name: str
    tables: list[Table]
    remarks: list[str]


@dataclass(frozen=True)
class DiffReport:
    data: dict[str, Any]
    """What `--json` prints."""
    answer: str
    failures: list[tuple[str, str]]
    """Each failure of the gate, after the name of its run."""
    changed: list[ChangedRun]
    others: list[str]
    """A sentence each for the runs that were added, removed and unchanged."""


def make_diff(runs: Sequence[RunChange], limits: Sequence[Limit]) -> DiffReport:
    """Return the diff of these runs."""
    failed = {run.name: failures(run, limits, runs) for run in runs}
    passed = not any(failed.values())
    changed = [run for run in runs if run.change == "changed"]
    others = {
        "Added": [_with_score(run) for run in runs if run.change == "added"],
        "Removed": [run.name for run in runs if run.change == "removed"],
        "Unchanged": [run.name for run in runs if run.change == "same"],
    }
    gate = "" if passed and not limits else f"The gate {'passes' if passed else 'fails'}: "
    return DiffReport(
        data={"schema": SCHEMA, "passed": passed, "runs": [_data(run, failed[run.name]) for run in runs]},
        answer=gate + _answer(runs, failed),
        failures=[(name, failure.sentence) for name, own in failed.items() for failure in own],
        changed=[ChangedRun(run.name, _tables(run), _remarks(run, is_alone=len(runs) == 1)) for run in changed],
        others=[f"{what}: {listing(names, _MOST_NAMES)}." for what, names in others.items() if names],
    )


def _answer(runs: Sequence[RunChange], failed: dict[str, list[Failure]]) -> str:
    """Name the run that matters most, with its values: one that fails, or else the one that has fared worst."""
    telling = [run for run in runs if failed[run.name]] or [run for run in runs if run.change == "changed"] or runs
    run = max(telling, key=lambda one: _relative_loss(one.headline))
    reason = min(failed[run.name], key=lambda one: one.score is None, default=None)
    score = (reason and reason.score) or run.headline
    opening = f"{run.name} was {run.change}."
    if score and run.old and run.new:
        opening = f"{run.name} {_compared(score)}."
    elif run.change in ("same", "changed"):
        opening = f"{run.name} has no score."
    outcomes = [_outcome(run.headline) if run.change == "changed" else run.change for run in runs]
    order = ("worse", "better", "not comparable", "as good", "added", "removed", "same")
    tally = [f"{outcomes.count(one)} {one.replace('same', 'unchanged')}" for one in order if one in outcomes]
    on_the_pair = paired_in_words(run.paired) if run.paired and run.change == "changed" else ""
    of_all = f"Of {count(len(runs), 'run')}, {listing(tally, len(order))}." if len(runs) > 1 else ""
    return sentences(opening, reason.sentence if reason else "", on_the_pair, of_all)


def _relative_loss(score: ScoreChange | None) -> float:
    return score.loss / abs(score.old or 1) if score and score.loss is not None else -math.inf


def _compared(score: ScoreChange) -> str:
    old, new = (_value(score, value).text for value in (score.old, score.new))
    values = f"{score.metric.phrase} {new} against {old}"
    if score.loss is None:
        return f"has {values}, which cannot be compared"
    sure = {True: ", which is within the 95% intervals", False: ", which is beyond the 95% intervals", None: ""}
    return f"is {_outcome(score)}, with {values}{sure[score.intervals_overlap]}"


def _outcome(score: ScoreChange | None) -> str:
    if score is None or score.loss is None:
        return "not comparable"
    return {True: "better", False: "worse", None: "as good"}[score.better]


def _tables(run: RunChange) -> list[Table]:
    rows = [
        [name_cell(score.metric), _value(score, score.old), _value(score, score.new), *_change(score)]
        for score in list(run.scores.values())[:_MOST_SCORES]
    ]
    reasons = dict.fromkeys(score.obstacle for score in run.scores.values() if score.obstacle)
    cut = f"These are the first {_MOST_SCORES} scores; --json has all." if len(run.scores) > _MOST_SCORES else ""
    note = sentences(*(f"A score is not comparable where {reason}." for reason in reasons), cut)
    settings = [
        [Cell(name), *(Cell() if value is None else Cell(setting_in_words(value)) for value in pair)]
        for name, pair in run.settings.items()
    ]
    tables = [
        without_empty_columns(Table("Scores", headings("Score", "Old", "New", "Change", "Outcome"), rows, note)),
        Table("Settings", headings("Setting", "Old", "New"), settings),
    ]
    return [table for table in tables if table.rows]


def _value(score: ScoreChange, value: float | None) -> Cell:
    if value is None:
        return Cell()
    # Values that cannot be compared may be in different units, so they are shown as logged.
    return Cell(number(value) if score.obstacle else score.metric.show(value), value)


def _change(score: ScoreChange) -> list[Cell]:
    """Return the cells of a score's change and of its outcome."""
    if score.old is None or score.new is None or score.obstacle:
        return [Cell(), Cell("not comparable") if score.obstacle else Cell()]
    if score.is_same:
        return [Cell("0", 0), Cell("same")]
    change, metric = score.new - score.old, score.metric
    sign = "+" if change > 0 else "−"
    text = sign + metric.show_change(change)
    if score.old:
        text += f" ({percent(abs(change / score.old))})"
    sure = {True: ", within the intervals", False: ", beyond the intervals", None: ""}[score.intervals_overlap]
    outcome = Cell(_outcome(score) + sure, best=score.better is False) if metric.direction else Cell()
    return [Cell(text, change), outcome]


def _remarks(run: RunChange, *, is_alone: bool) -> list[str]:
    remarks = [paired_in_words(run.paired)] if run.paired and not is_alone else []  # Else the first line has it.
    remarks += [f"New {_finding(finding)}" for finding in run.new_findings]
    remarks += [f"Gone {_finding(finding)}" for finding in run.gone_findings]
    if run.old and run.new and run.old.report.status != run.new.report.status:
        remarks.insert(0, f"The status was {run.old.report.status}, and is now {run.new.report.status}.")
    return remarks


def _finding(finding: StoredFinding) -> str:
    return f"{severity_in_words(finding.severity)}: {(finding.title or finding.message).rstrip('.')} ({finding.id})."


def _with_score(run: RunChange) -> str:
    score = run.headline
    if score is None or score.new is None:
        return run.name
    return f"{run.name} ({score.metric.phrase} {score.metric.show(score.new)})"


def _data(run: RunChange, failed: list[Failure]) -> dict[str, Any]:
    pair = run.paired
    return {
        "name": run.name,
        "change": run.change,
        "main": run.headline and run.headline.metric.name,
        "comparable": run.is_comparable,
        "scores": {score.metric.name: _score_data(score) for score in run.scores.values()},
        "settings": {name: {"old": old, "new": new} for name, (old, new) in run.settings.items()},
        "paired": pair and {"p": pair.p, "interval": list(pair.interval), "fixed": pair.fixed, "broken": pair.broken},
        "new_findings": [finding.id for finding in run.new_findings],
        "gone_findings": [finding.id for finding in run.gone_findings],
        "failures": [failure.sentence for failure in failed],
    }


def _score_data(score: ScoreChange) -> dict[str, float | bool | None]:
    data = {"old": score.old, "new": score.new, "better": score.better}
    return data if score.intervals_overlap is None else data | {"within_intervals": score.intervals_overlap}
