"""Puts together what a diff says, in no particular format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from reportgen.analysis.diff.changes import RunChange, ScoreChange
from reportgen.analysis.diff.gate import Failure, RegressionLimit, failures
from reportgen.analysis.diff.stored import StoredFinding
from reportgen.analysis.metrics.labels import in_words
from reportgen.report.paired import paired_in_words
from reportgen.report.run.details import setting_in_words
from reportgen.report.table import Cell, Table, headings, name_cell, without_empty_columns
from reportgen.sources.assemble.eval_size import overlap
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
    """Each failure of the gate that the answer does not state, after the name of its run."""
    changed: list[ChangedRun]
    others: list[str]
    """A sentence each for the runs that were added, removed and unchanged."""


def make_diff(runs: Sequence[RunChange], limits: Sequence[RegressionLimit]) -> DiffReport:
    """Return the diff of these runs."""
    failed = {run.name: failures(run, limits, runs) for run in runs}
    passed = not any(failed.values())
    changed = [run for run in runs if run.change == "changed" and not run.is_unread]
    others = {
        "Added": [_with_score(run) for run in runs if run.change == "added"],
        "Removed": [run.name for run in runs if run.change == "removed"],
        "Unchanged": [run.name for run in runs if run.change == "same"],
    }
    gate = "" if passed and not limits else f"The gate {'passes' if passed else 'fails'}: "
    leading = _leading_run(runs, failed)
    reason = min(failed[leading.name], key=lambda failure: failure.score is None, default=None)
    return DiffReport(
        data={"schema": SCHEMA, "passed": passed, "runs": [_data(run, failed[run.name]) for run in runs]},
        answer=gate + _answer(leading, reason, runs),
        failures=[(name, failure.sentence) for name, own in failed.items() for failure in own if failure is not reason],
        changed=[ChangedRun(run.name, _tables(run), _remarks(run, is_leading=run is leading)) for run in changed],
        others=[f"{what}: {listing(names, _MOST_NAMES)}." for what, names in others.items() if names],
    )


def _leading_run(runs: Sequence[RunChange], failed: dict[str, list[Failure]]) -> RunChange:
    """Return the run that matters most: one that fails, or else the one that has fared worst."""
    telling = [run for run in runs if failed[run.name]] or [run for run in runs if run.change == "changed"] or runs
    return max(telling, key=lambda run: _relative_loss(run.headline))


def _answer(run: RunChange, reason: Failure | None, runs: Sequence[RunChange]) -> str:
    """Give a run's headline, any other score that fails, and the reason."""
    headline, failing = run.headline, reason.score if reason else None
    if run.is_unread:
        parts = [f"{run.name} cannot be compared."]
    elif headline and run.old and run.new:
        parts = [_disagreement(run), f"{run.name} {_compared(headline)}."]
    elif run.change in ("same", "changed"):
        parts = [f"{run.name} has no score."]
    else:
        parts = [f"{run.name} was {run.change}."]
    if failing and failing is not headline:
        parts.append(f"It {_compared(failing)}.")
    if reason:
        parts.append(reason.sentence)
    if run.change == "changed" and not run.is_unread:
        parts.append(_on_the_pairs(run))
    if len(runs) > 1:
        outcomes = list(map(_outcome_of_a_run, runs))
        order = ("worse", "better", "not comparable", "as good", "added", "removed", "unchanged")
        tally = [f"{outcomes.count(outcome)} {outcome}" for outcome in order if outcome in outcomes]
        parts.append(f"Of {count(len(runs), 'run')}, {listing(tally, len(order))}.")
    return sentences(*parts)


def _outcome_of_a_run(run: RunChange) -> str:
    if run.change != "changed":
        return "unchanged" if run.change == "same" else run.change
    return "not comparable" if run.is_unread else _outcome(run.headline)


def _disagreement(run: RunChange) -> str:
    """Say so if the headline metric got better on one split and worse on another."""
    headline = run.headline
    if headline is None or headline.better is None:
        return ""
    for score in run.scores.values():
        is_on_another_split = score.latest.data.split not in (headline.latest.data.split, "training")
        is_the_same_metric = score.metric.bare_name == headline.metric.bare_name
        if is_on_another_split and is_the_same_metric and score.better not in (None, headline.better):
            return f"The splits disagree. {run.name} {_compared(score)}. But"
    if run.paired and run.paired_score is None and run.paired.better not in (None, headline.better):
        return "The logged score and the saved predictions disagree."
    return ""


def _on_the_pairs(run: RunChange) -> str:
    if run.paired:
        return paired_in_words(run.paired, run.paired_score.latest.data if run.paired_score else None)
    return f"There is no paired result, because {run.unpaired}." if run.unpaired else ""


def _relative_loss(score: ScoreChange | None) -> float:
    return score.loss / abs(score.old or 1) if score and score.loss is not None else -math.inf


def _compared(score: ScoreChange) -> str:
    old, new = (_value(score, value).text for value in (score.old, score.new))
    values = f"{_measure(score)} {new} against {old}{_where(score)}"
    if _outcome(score) == "not comparable":
        return f"has {values}"
    sure = {True: ", which is within the 95% intervals", False: ", which is beyond the 95% intervals", None: ""}
    return f"is {_outcome(score)}, with {values}{sure[score.intervals_overlap]}"


def _measure(score: ScoreChange) -> str:
    """Return a metric's name without its eval set, which `_where` gives."""
    metric = score.metric
    if metric.eval_set is None or (not metric.eval_set.name and not metric.is_loss):
        return metric.phrase
    return in_words(metric.bare_name) or metric.bare_name


def _where(score: ScoreChange) -> str:
    """Return the split and the size in brackets. Where the sizes differ, the obstacle gives both."""
    return f" ({_data_in_words(score)})" if score.metric.eval_set else ""


def _data_in_words(score: ScoreChange) -> str:
    data = score.latest.data
    if score.before and score.before.data.size and data.size and not overlap(score.before.data.size, data.size):
        return str(replace(data, size=None))
    return str(data)


def _outcome(score: ScoreChange | None) -> str:
    if score is None or score.loss is None or any(doubt.is_disproof for doubt in score.latest.doubts):
        return "not comparable"
    return {True: "better", False: "worse", None: "as good"}[score.better]


def _tables(run: RunChange) -> list[Table]:
    rows = [
        [
            name_cell(score.metric),
            Cell(_data_in_words(score)),
            _value(score, score.old),
            _value(score, score.new),
            *_change(score),
        ]
        for score in list(run.scores.values())[:_MOST_SCORES]
    ]
    reasons = dict.fromkeys(score.obstacle.message for score in run.scores.values() if score.obstacle)
    cut = f"These are the first {_MOST_SCORES} scores; --json has all." if len(run.scores) > _MOST_SCORES else ""
    note = sentences(*(f"A score is not comparable where {reason}." for reason in reasons), cut)
    settings = [
        [Cell(name), *(Cell() if value is None else Cell(setting_in_words(value)) for value in pair)]
        for name, pair in run.settings.items()
    ]
    tables = [
        without_empty_columns(
            Table("Scores", headings("Score", "Data", "Old", "New", "Change", "Outcome"), rows, note)
        ),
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


def _remarks(run: RunChange, *, is_leading: bool) -> list[str]:
    remarks = []
    if not is_leading:  # Else the answer has these.
        if _disagreement(run):
            remarks.append("The splits disagree on whether it is better.")
        remarks += filter(None, [_on_the_pairs(run)])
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
    return f"{run.name} with {_measure(score)} {score.metric.show(score.new)}{_where(score)}"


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


def _score_data(score: ScoreChange) -> dict[str, object]:
    data: dict[str, object] = {"old": score.old, "new": score.new, "better": score.better}
    data |= {"split": score.latest.data.split, "examples": score.latest.data.examples}
    return data if score.intervals_overlap is None else data | {"within_intervals": score.intervals_overlap}
