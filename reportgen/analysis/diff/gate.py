"""Decides whether a change may be merged. Where a limit is set and we cannot tell, it may not.

A new error or an unreadable log always fails the gate. A limit on the regression has one of three forms:

    2%                The headline metric may get worse by 2% of its old value.
    eval_wer=2%       The same for a named score.
    eval_wer=0.005    That score may get worse by 0.005, in the unit of the old report.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import NamedTuple

from reportgen.analysis.diff.changes import RunChange, ScoreChange
from reportgen.analysis.result.score import why_not_publishable
from reportgen.errors import ReportgenError
from reportgen.run import UNFINISHED
from reportgen.wording import number, percent, uncapitalised

_LIMIT = re.compile(
    r"(?:(?P<metric>.+?)\s*=\s*)?"
    r"(?P<amount>(?:\d+\.?\d*|\.\d+)(?:[eE]-?\d\d?)?)"  # Such as 2, 0.5, .5 or 5e-3.
    r"\s*(?P<percent>%?)"
)
_FLOAT_ERROR = 1e-9  # As a share. A change that is exactly at the limit passes.


@dataclass(frozen=True)
class RegressionLimit:
    """By how much a score may get worse."""

    metric: str | None
    """The name of the score. None stands for each run's headline."""
    amount: float
    is_relative: bool
    """Whether the amount is in percent of the old value."""


class Failure(NamedTuple):
    """One reason why a run fails the gate."""

    sentence: str
    score: ScoreChange | None = None
    """The score that missed a limit, if that is the reason."""


def parse_limit(typed: str) -> RegressionLimit:
    """Return the limit that a text such as `2%` or `eval_wer=0.005` stands for."""
    found = _LIMIT.fullmatch(typed.strip())
    if found is None or not (found["metric"] or found["percent"]):
        raise ReportgenError(f"The limit {typed!r} is not valid. Write it as 2%, eval_wer=2% or eval_wer=0.005.")
    return RegressionLimit(found["metric"], float(found["amount"]), bool(found["percent"]))


def find_failures(run: RunChange, limits: Sequence[RegressionLimit], all_runs: Sequence[RunChange]) -> list[Failure]:
    """Return each reason why this run fails the gate. With a limit, it passes only if like was compared with like."""
    if run.doubt and run.is_unread:
        return [Failure(run.doubt.message)]

    failures = []
    for finding in run.new_findings:
        if finding.is_error:
            title = uncapitalised(finding.title or finding.id)
            failures.append(Failure(f"There is a new error: {title}."))
    if limits:
        failures += _check_limits(run, limits, all_runs)

    # Two limits may fail for the same reason.
    by_sentence = {failure.sentence: failure for failure in failures}
    return list(by_sentence.values())


def _check_limits(run: RunChange, limits: Sequence[RegressionLimit], all_runs: Sequence[RunChange]) -> list[Failure]:
    if run.new is None:
        return [Failure("The scores of a removed or renamed run cannot be checked.")]

    failures = []
    if run.change == "changed" and run.new.report.status in UNFINISHED:
        failures.append(Failure("The new run is unfinished, so its final score is not known."))
    elif run.doubt and run.doubt.message:
        failures.append(Failure(run.doubt.message))

    for limit in limits:
        if failure := _check_limit(run, limit, all_runs):
            failures.append(failure)
    return failures


def _check_limit(run: RunChange, limit: RegressionLimit, all_runs: Sequence[RunChange]) -> Failure | None:
    """Hold a run against one limit. An added run passes, and so does a run that lacks a score which others have."""
    if limit.metric:
        score = _find_score(run, limit.metric)
        if score is None and not any(_find_score(other, limit.metric) for other in all_runs):
            return _unknown_score_failure(limit.metric, run)
    else:
        score = run.headline
        if score is None and run.old:
            return Failure("The run has no score to check against the limit.")

    if score is None or run.old is None:
        return None
    if reason := _why_score_fails(score, limit, run):
        return Failure(reason, score)
    return None


def _find_score(run: RunChange, name: str) -> ScoreChange | None:
    """Return the score with this logged name, or else with this usual name. `wer` may stand for `eval_wer`."""
    for score in run.scores.values():
        if score.metric.name == name:
            return score
    return run.scores.get(name) or run.scores.get(f"eval_{name}")


def _unknown_score_failure(name: str, run: RunChange) -> Failure:
    if close := get_close_matches(name, run.scores, n=1):
        return Failure(f"No run has a score called {name}. Did you mean {close[0]}?")
    return Failure(f"No run has a score called {name}.")


def _why_score_fails(score: ScoreChange, limit: RegressionLimit, run: RunChange) -> str | None:
    """Hold each score that the new weights may have against the limit. An unchanged run brings no new weights."""
    if score.after is None or score.new is None or run.change == "same":
        return _why_limit_is_missed(score, limit)

    new_findings = {finding.id for finding in run.new_findings}
    for position, possible in enumerate(score.after.possibilities()):
        doubt = why_not_publishable(possible)
        if doubt and doubt.id not in new_findings:  # Otherwise the new error says it.
            return f"The new score cannot be used: {doubt.with_remedy()}."
        reason = _why_limit_is_missed(replace(score, after=possible), limit)
        if not reason:
            continue
        if position == 0:  # This is the reported score.
            return reason
        return f"It is not known which checkpoint was saved. The other candidate scores {possible}. {reason}"
    return None


def _why_limit_is_missed(score: ScoreChange, limit: RegressionLimit) -> str | None:
    """Return why a score is not known to be within a limit, or None if it is within."""
    label = score.metric.label
    if score.new is None:
        return f"{label} is missing from the new run, or is not a number."
    if score.old is None:
        return f"{label} has no old value to compare with."
    if score.obstacle:
        return f"{label} cannot be compared: {score.obstacle.with_remedy()}."
    if score.regression is None:
        return f"{label} cannot be compared: it is not known whether higher or lower is better. Set metrics.directions."

    if limit.is_relative:
        allowed = limit.amount / 100 * abs(score.old)
        stated = f"{number(limit.amount)}%"
    else:  # A limit was written before the change, and so in the old report's unit.
        allowed = limit.amount * score.unit_factor
        stated = number(limit.amount)
    if score.regression <= allowed * (1 + _FLOAT_ERROR):
        return None

    if limit.is_relative and score.old != 0:
        share = score.regression / abs(score.old)
        return f"{label} is {percent(share)} worse, and the limit is {stated}."
    in_old_unit = score.regression / score.unit_factor
    return f"{label} is worse by {number(in_old_unit)}, and the limit is {stated}."
