"""Decides whether a change may be merged. Where a limit is set and we cannot tell, it may not."""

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

_LIMIT = re.compile(r"(?:(?P<metric>.+?)\s*=\s*)?(?P<amount>(?:\d+\.?\d*|\.\d+)(?:[eE]-?\d\d?)?)\s*(?P<percent>%?)")
_FLOAT_ERROR = 1e-9  # As a share. A change that is exactly at the limit passes.


@dataclass(frozen=True)
class RegressionLimit:
    metric: str | None
    """None stands for each run's headline."""
    amount: float
    is_relative: bool


def parse_limit(typed: str) -> RegressionLimit:
    """Return the limit that a text such as `2%` or `eval_wer=0.005` stands for."""
    found = _LIMIT.fullmatch(typed.strip())
    if found is None or not (found["metric"] or found["percent"]):
        raise ReportgenError(f"The limit {typed!r} is not understood; write it as 2%, eval_wer=2% or eval_wer=0.005.")
    return RegressionLimit(found["metric"], float(found["amount"]), bool(found["percent"]))


class Failure(NamedTuple):
    sentence: str
    score: ScoreChange | None = None


def failures(run: RunChange, limits: Sequence[RegressionLimit], all_runs: Sequence[RunChange]) -> list[Failure]:
    """Return each reason why this run fails the gate. With a limit, it passes only if like was compared with like."""
    errors = [finding for finding in run.new_findings if finding.is_error]
    found = [Failure(f"There is a new error: {uncapitalised(error.title or error.id)}.") for error in errors]
    if run.doubt and run.is_unread:
        return [Failure(run.doubt.message)]
    if limits and (unlike := _why_unlike(run)):
        found.append(Failure(unlike))
    for limit in limits if run.new else ():
        score = _named(limit.metric, run) if limit.metric else run.headline
        if score and run.old:
            found += [Failure(miss, score) for miss in [_why_it_fails(score, limit, run)] if miss]
        elif limit.metric and not any(_named(limit.metric, other) for other in all_runs):
            close = get_close_matches(limit.metric, run.scores, n=1)
            ending = f"; {close[0]} may be meant." if close else "."
            found.append(Failure(f"No run has a score called {limit.metric}{ending}"))
        elif run.old and not limit.metric:
            found.append(Failure("The run has no score to hold against the limit."))
    return list({failure.sentence: failure for failure in found}.values())


def _why_unlike(run: RunChange) -> str:
    if run.new is None:
        return "The run was removed or renamed, so its scores cannot be checked."
    if run.change == "changed" and run.new.report.status in UNFINISHED:
        return "The new run is unfinished, so its final score is not known."
    return run.doubt.message if run.doubt else ""


def _why_it_fails(score: ScoreChange, limit: RegressionLimit, run: RunChange) -> str | None:
    """Hold each score that the new weights may have against the limit. An unchanged run brings no new weights."""
    if score.after is None or score.new is None or run.change == "same":
        return _past_the_limit(score, limit)
    for position, possible in enumerate(score.after.possibilities()):
        miss = _past_the_limit(replace(score, after=possible), limit)
        doubt = why_not_publishable(possible)
        if doubt and doubt.id not in {finding.id for finding in run.new_findings}:  # Else the error says it.
            return f"The new score cannot be relied on: {doubt.with_remedy()}."
        if miss and position > 0:
            other = f"{score.metric.phrase} {possible}"
            return f"No file shows which weights the run left, and the other candidate has {other}: {miss}"
        if miss:
            return miss
    return None


def _named(name: str, run: RunChange) -> ScoreChange | None:
    logged = (score for score in run.scores.values() if score.metric.name == name)
    return next(logged, None) or run.scores.get(name) or run.scores.get(f"eval_{name}")


def _past_the_limit(score: ScoreChange, limit: RegressionLimit) -> str | None:
    label = score.metric.label
    if score.new is None:
        return f"{label} is no longer logged for the result, or is not a number."
    if score.old is None:
        return f"{label} has no old value to be compared with."
    if score.loss is None:
        reason = score.obstacle.message if score.obstacle else "metrics.directions does not say which way is better"
        return f"{label} cannot be compared: {reason}."
    # A limit was written before the change, and so in the old report's unit.
    allowed = limit.amount / 100 * abs(score.old) if limit.is_relative else limit.amount * score.per_old_unit
    if score.loss <= allowed * (1 + _FLOAT_ERROR):
        return None
    stated = f"{number(limit.amount)}%" if limit.is_relative else number(limit.amount)
    if limit.is_relative and score.old:
        return f"{label} is {percent(score.loss / abs(score.old))} worse, and the limit is {stated}."
    return f"{label} is worse by {number(score.loss / score.per_old_unit)}, and the limit is {stated}."
