"""Puts together what a diff says, in no particular format.

It opens with an answer about the run that matters most, such as:

    The gate fails. asr has a worse WER: 25.00%, up from 18.00% (validation, 200 examples). WER is 39% worse, and the
    limit is 2%.

The other failures follow, then the tables and remarks of each changed run, and last the names of the other runs.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from reportgen.analysis.diff.changes import RunChange, ScoreChange
from reportgen.analysis.diff.gate import Failure, RegressionLimit, find_failures
from reportgen.analysis.diff.stored import Side, StoredFinding
from reportgen.analysis.metrics.labels import in_words
from reportgen.report.health import FAULTY, HAS_ERRORS, HEALTHY, Health, health_of
from reportgen.report.paired import paired_in_words
from reportgen.report.run.details import setting_in_words
from reportgen.report.table import Cell, Table, drop_empty_columns, headings, name_cell
from reportgen.run import UNFINISHED, Setting
from reportgen.sources.assemble.eval_size import overlap
from reportgen.wording import listing, number, percent, sentences, severity_in_words

_SCHEMA = 1  # The version of the format that `--json` prints.
_MOST_SCORES = 30
_MOST_NAMES = 20
_OUTCOMES_IN_ORDER = ("worse", "better", "not comparable", "equal", "added", "removed", "unchanged")


@dataclass(frozen=True)
class ChangedRun:
    """The part of the page about one run that has changed."""

    name: str
    tables: list[Table]
    remarks: list[str]


@dataclass(frozen=True)
class DiffReport:
    """Everything that a diff shows."""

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
    failures = {run.name: find_failures(run, limits, runs) for run in runs}
    passed = not any(failures.values())
    leading = _leading_run(runs, failures)
    # A missed limit is preferred to other reasons.
    stated_failure = min(failures[leading.name], key=lambda failure: failure.score is None, default=None)

    answer = _answer(leading, stated_failure, runs)
    if not passed:
        answer = f"The gate fails. {answer}"
    elif limits:
        answer = f"The gate passes. {answer}"

    other_failures = []
    for name, run_failures in failures.items():
        for failure in run_failures:
            if failure is not stated_failure:
                other_failures.append((name, failure.sentence))

    changed = []
    for run in runs:
        if run.change == "changed" and not run.is_unread:
            remarks = _remarks(run, is_leading=run is leading)
            changed.append(ChangedRun(run.name, _tables(run), remarks))

    runs_data = [_run_data(run, failures[run.name]) for run in runs]
    return DiffReport(
        data={"schema": _SCHEMA, "passed": passed, "runs": runs_data},
        answer=answer,
        failures=other_failures,
        changed=changed,
        others=_list_other_runs(runs),
    )


def _leading_run(runs: Sequence[RunChange], failures: dict[str, list[Failure]]) -> RunChange:
    """Return the run that has fared worst. Failing runs go first, and then changed runs."""
    failing = [run for run in runs if failures[run.name]]
    changed = [run for run in runs if run.change == "changed"]
    candidates = failing or changed or runs
    return max(candidates, key=_relative_regression)


def _relative_regression(run: RunChange) -> float:
    """Return by what share of its old value the headline got worse. If that is unknown, the run sorts last."""
    score = run.headline
    if score is None or score.regression is None:
        return -math.inf
    return score.regression / abs(score.old or 1)


def _list_other_runs(runs: Sequence[RunChange]) -> list[str]:
    added = [_name_and_score(run) for run in runs if run.change == "added"]
    removed = [run.name for run in runs if run.change == "removed"]
    unchanged = [run.name for run in runs if run.change == "same"]
    lists = []
    for title, names in (("Added", added), ("Removed", removed), ("Unchanged", unchanged)):
        if names:
            lists.append(f"{title}: {listing(names, _MOST_NAMES)}.")
    return lists


def _name_and_score(run: RunChange) -> str:
    score = run.headline
    if score is None or score.new is None:
        return run.name
    value = score.metric.show(score.new)
    return f"{run.name} with {_measure_in_words(score)} {value}{_data_in_brackets(score)}"


# The answer, and the phrases that it is made of.


def _answer(run: RunChange, failure: Failure | None, all_runs: Sequence[RunChange]) -> str:
    """Give a run's headline, any other score that fails, and the reason. A count of all runs' outcomes follows."""
    parts = [_headline_in_words(run)]
    if failure:
        if failure.score and failure.score is not run.headline:
            parts.append(_comparison_in_words(run, failure.score))
        parts.append(failure.sentence)
    elif run.headline and run.old and run.new and _run_outcome(run) == "not comparable":
        parts.append("The two runs cannot be compared on this score.")
    if run.change == "changed" and not run.is_unread:
        parts.append(_paired_result(run))
        if _has_bad_status(run):
            parts.append(_status_in_words(run))
    if len(all_runs) > 1:
        parts.append(_count_outcomes(all_runs))
    return sentences(*parts)


def _headline_in_words(run: RunChange) -> str:
    if run.is_unread:
        return f"{run.name} cannot be compared."
    if run.old is None or run.new is None:
        return f"{run.name} was {run.change}."
    if run.headline is None:
        return f"{run.name} has no score."
    parts = [_disagreement(run), _comparison_in_words(run, run.headline)]
    if opposite := _opposite_score(run):
        parts.append(_comparison_in_words(run, opposite))
    return sentences(*parts)


def _opposite_score(run: RunChange) -> ScoreChange | None:
    """Return the headline metric on another split, if it got better on one of the two and worse on the other."""
    headline = run.headline
    if headline is None or headline.better is None:
        return None
    for score in run.scores.values():
        is_on_another_split = score.latest.data.split not in (headline.latest.data.split, "training")
        is_the_same_metric = score.metric.bare_name == headline.metric.bare_name
        if is_on_another_split and is_the_same_metric and score.better == (not headline.better):
            return score
    return None


def _disagreement(run: RunChange) -> str:
    """Say so if another split, or the saved predictions, contradict the headline."""
    headline = run.headline
    if headline is None or headline.better is None:
        return ""
    if opposite := _opposite_score(run):
        return f"The {headline.latest.data.split} and {opposite.latest.data.split} scores disagree."
    if run.paired and run.paired_score is None and run.paired.better == (not headline.better):
        return "The logged score and the saved predictions disagree."
    return ""


def _status_in_words(run: RunChange) -> str:
    """Give the new status, unless the run is still healthy. The reports of early releases have none."""
    old = _health(run.old)
    new = _health(run.new)
    if new is None or (new == HEALTHY and old in (HEALTHY, None)):
        return ""
    if old is None:
        return f"Status: {new.word}."
    if old == new:
        return f"Status: {new.word}, as before."
    return f"Status: {new.word} (was {old.word})."


def _has_bad_status(run: RunChange) -> bool:
    return _health(run.new) in (HAS_ERRORS, FAULTY)


def _health(side: Side | None) -> Health | None:
    if side is None or side.report.assessment is None:
        return None
    return health_of(side.report.assessment.overall, [finding.severity for finding in side.report.findings])


def _paired_result(run: RunChange) -> str:
    """Say what the change did to the same examples, or why that is not known."""
    if run.paired:
        data = run.paired_score.latest.data if run.paired_score else None
        return paired_in_words(run.paired, data, "the new model")
    if run.unpaired:
        return f"There is no paired test, because {run.unpaired}."
    return ""


def _count_outcomes(runs: Sequence[RunChange]) -> str:
    """Say how many runs had each outcome, as in "In total: 1 worse and 2 unchanged"."""
    amounts = Counter(_run_outcome(run) for run in runs)
    tally = [f"{amounts[outcome]} {outcome}" for outcome in _OUTCOMES_IN_ORDER if amounts[outcome]]
    return f"In total: {listing(tally, len(_OUTCOMES_IN_ORDER))}."


def _run_outcome(run: RunChange) -> str:
    if run.change == "same":
        return "unchanged"
    if run.change in ("added", "removed"):
        return run.change
    if run.is_unread or run.headline is None:
        return "not comparable"
    return _score_outcome(run.headline)


def _score_outcome(score: ScoreChange) -> str:
    is_disproved = any(doubt.is_disproof for doubt in score.latest.doubts)
    if score.regression is None or is_disproved:
        return "not comparable"
    if score.better is None:
        return "equal"
    return "better" if score.better else "worse"


def _comparison_in_words(run: RunChange, score: ScoreChange) -> str:
    """Return a sentence such as "asr has a worse WER: 25.00%, up from 18.00% (validation)"."""
    old = _value_cell(score, score.old).text
    new = _value_cell(score, score.new).text
    measure = _measure_in_words(score)
    data = _data_in_brackets(score)
    if score.old is None and score.new is None:
        return f"{run.name} has no {measure}{data}."
    if score.new is None:
        return f"{run.name} has no new {measure}. The old value was {old}{data}."
    if score.old is None:
        return f"{run.name} has no old {measure}. The new value is {new}{data}."

    outcome = _score_outcome(score)
    if outcome == "not comparable":
        return f"The {measure} of {run.name} was {old} and is now {new}{data}."
    if outcome == "equal":
        return f"{run.name} has the same {measure} as before: {new}{data}."
    direction = "up" if score.new > score.old else "down"
    text = f"{run.name} has a {outcome} {measure}: {new}, {direction} from {old}{data}."
    if score.intervals_overlap:
        return f"{text} The 95% intervals overlap, so the difference may be random."
    return text


def _measure_in_words(score: ScoreChange) -> str:
    """Return a metric's name without its eval set, which `_data_in_brackets` gives."""
    metric = score.metric
    phrase_names_the_set = metric.eval_set is not None and (metric.eval_set.name or metric.is_loss)
    if phrase_names_the_set:
        return in_words(metric.bare_name) or metric.bare_name
    return metric.phrase


def _data_in_brackets(score: ScoreChange) -> str:
    if score.metric.eval_set is None:
        return ""
    return f" ({_data_in_words(score)})"


def _data_in_words(score: ScoreChange) -> str:
    """Return the split and the size. If the sizes differ they are left out, because the obstacle gives both."""
    data = score.latest.data
    old_size = score.before.data.size if score.before else None
    if old_size and data.size and not overlap(old_size, data.size):
        data = replace(data, size=None)
    return str(data)


# The tables and remarks of a changed run.


def _tables(run: RunChange) -> list[Table]:
    tables = []
    if run.scores:
        tables.append(_scores_table(list(run.scores.values())))
    if run.settings:
        tables.append(_settings_table(run))
    return tables


def _scores_table(scores: list[ScoreChange]) -> Table:
    rows = []
    for score in scores[:_MOST_SCORES]:
        cells = [
            name_cell(score.metric),
            Cell(_data_in_words(score)),
            _value_cell(score, score.old),
            _value_cell(score, score.new),
            _change_cell(score),
            _outcome_cell(score),
        ]
        rows.append(cells)

    labels_by_obstacle = defaultdict(list)
    for score in scores:
        if score.obstacle:
            labels_by_obstacle[score.obstacle.with_remedy()].append(score.metric.label)
    notes = []
    for obstacle, labels in labels_by_obstacle.items():
        notes.append(f"{listing(labels)} cannot be compared: {obstacle}.")
    if len(scores) > _MOST_SCORES:
        notes.append(f"Only the first {_MOST_SCORES} scores are shown. Add --json to see all.")
    columns = headings("Score", "Data", "Old", "New", "Change", "Outcome")
    return drop_empty_columns(Table("Scores", columns, rows, sentences(*notes)))


def _value_cell(score: ScoreChange, value: float | None) -> Cell:
    if value is None:
        return Cell()
    if score.obstacle:  # The two values may be in different units, so they are shown as logged.
        return Cell(number(value), value)
    return Cell(score.metric.show(value), value)


def _change_cell(score: ScoreChange) -> Cell:
    """Return a cell such as "+7 points (39%)"."""
    if score.old is None or score.new is None or score.obstacle:
        return Cell()
    if score.is_same:
        return Cell("0", 0)
    change = score.new - score.old
    sign = "+" if change > 0 else "−"
    text = sign + score.metric.show_change(change)
    if score.old != 0:
        text += f" ({percent(abs(change / score.old))})"
    return Cell(text, change)


def _outcome_cell(score: ScoreChange) -> Cell:
    """Return a cell such as "better (intervals overlap)". It is in bold if the score got worse."""
    if score.obstacle:
        return Cell("not comparable")
    if score.old is None or score.new is None:
        return Cell()
    if score.is_same:
        return Cell("same")
    if score.metric.direction is None:
        return Cell()
    text = _score_outcome(score)
    if score.intervals_overlap:
        text += " (intervals overlap)"
    return Cell(text, best=score.better is False)


def _settings_table(run: RunChange) -> Table:
    rows = []
    for name, (old, new) in run.settings.items():
        rows.append([Cell(name), _setting_cell(old), _setting_cell(new)])
    return Table("Settings", headings("Setting", "Old", "New"), rows)


def _setting_cell(value: Setting | None) -> Cell:
    if value is None:
        return Cell()
    return Cell(setting_in_words(value))


def _remarks(run: RunChange, *, is_leading: bool) -> list[str]:
    remarks = []
    # For the leading run, the answer has a bad status, the disagreement and the paired result.
    if not (is_leading and _has_bad_status(run)):
        remarks.append(_status_in_words(run))
    if not is_leading:
        remarks += [_disagreement(run), _paired_result(run)]
    if run.old and run.new and run.old.report.status != run.new.report.status:
        remarks.append(f"Ending: {_ending_in_words(run.new)} (was {_ending_in_words(run.old)}).")
    for finding in run.new_findings:
        remarks.append(f"New {severity_in_words(finding.severity)}: {_finding_in_words(finding)}")
    for finding in run.gone_findings:
        if finding.severity != "info" and run.new:  # A note is no fault, so there was nothing to resolve.
            remarks.append(f"{_gone_label(finding, run.new)}: {_finding_in_words(finding)}")
    return [remark for remark in remarks if remark]


def _ending_in_words(side: Side) -> str:
    return side.report.status.replace("early-stopped", "stopped early")


def _gone_label(finding: StoredFinding, new: Side) -> str:
    if any(other.id == finding.id for other in new.report.findings):
        return "No longer an error"
    if new.report.status in UNFINISHED:  # The run may have stopped before the fault could show.
        return "No longer reported"
    return "Resolved"


def _finding_in_words(finding: StoredFinding) -> str:
    title = finding.title or finding.message
    return f"{title.rstrip('.')} ({finding.id})."


# What `--json` prints, which docs/repositories.md describes.


def _run_data(run: RunChange, failures: list[Failure]) -> dict[str, Any]:
    paired = None
    if run.paired:
        paired = {
            "p": run.paired.p,
            "interval": list(run.paired.interval),
            "fixed": run.paired.fixed,
            "broken": run.paired.broken,
        }
    return {
        "name": run.name,
        "change": run.change,
        "main": run.headline.metric.name if run.headline else None,
        "comparable": run.is_comparable,
        "scores": {score.metric.name: _score_data(score) for score in run.scores.values()},
        "settings": {name: {"old": old, "new": new} for name, (old, new) in run.settings.items()},
        "paired": paired,
        "new_findings": [finding.id for finding in run.new_findings],
        "gone_findings": [finding.id for finding in run.gone_findings],
        "failures": [failure.sentence for failure in failures],
    }


def _score_data(score: ScoreChange) -> dict[str, object]:
    data: dict[str, object] = {
        "old": score.old,
        "new": score.new,
        "better": score.better,
        "split": score.latest.data.split,
        "examples": score.latest.data.examples,
    }
    if score.intervals_overlap is not None:
        data["within_intervals"] = score.intervals_overlap
    return data
