"""Writes the sentences that open a comparison."""

import math
from statistics import fmean

from reportgen.analysis.comparison.ranking import Group, Section, score_of
from reportgen.analysis.comparison.settings_tried import best_at_an_edge
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.paired import paired
from reportgen.report.paired import paired_in_words
from reportgen.run import UNFINISHED
from reportgen.sources.assemble.eval_size import overlap
from reportgen.wording import count, listing, rough, sentences

_ENOUGH_SEEDS = 4  # The spread of two or three runs is itself mostly luck.
_CLEAR_LEAD = 2.5  # Standard errors: about a t-test's bar for four seeds each.


def lead_in_words(section: Section) -> str:
    """Say which setting is best and how sure that is."""
    ranked = [group for group in section.groups if group.scores]
    if not ranked or section.example is None:
        return "None of these runs has a result."
    metric, best = section.example.metric, ranked[0]
    measure = metric.phrase
    if section.by_best:
        measure = f"best-evaluation {measure}"
    if data := section.data_of(section.main):
        measure += f" ({data})"
    tied = [group.name for group in ranked if group.rank == best.rank]
    if len(ranked) == 1:
        opening = f"{best.name} has {measure} {mean_in_words(best, metric)}."
    elif len(tied) > 1:
        opening = f"{listing(tied, 3)} share the best {measure}, {metric.show(best.mean or 0)}."
    else:
        opening = (
            f"{best.name} has the best {measure}, {mean_in_words(best, metric)}. {_certainty(best, ranked[1], metric)}"
        )
    edges = [
        f"The best {name} is the {end} that was tried, so a better one may lie beyond it."
        for name, end in best_at_an_edge(section).items()
    ]
    return sentences(_disagreement(section, ranked), opening, *edges, _left_out(section))


def _disagreement(section: Section, ranked: list[Group]) -> str:
    """Say so if the group that leads on the headline is behind another on the test set."""
    name = next((run.main_test for run in ranked[0].counted if run.main_test), None)
    means = {}
    for group in ranked:
        if scores := [score for run in group.counted if (score := score_of(run, name, by_best=False)) is not None]:
            means[group] = fmean(scores)
    if name is None or ranked[0] not in means:
        return ""
    metric = next(run.tracks[name].metric for run in section.runs if name in run.tracks)
    best = min(means, key=lambda group: metric.sign * means[group])
    if best.rank == ranked[0].rank or metric.show(means[best]) == metric.show(means[ranked[0]]):
        return ""
    return f"The splits disagree. {best.name} leads with {metric.show(means[best])} ({section.data_of(name)})."


def mean_in_words(group: Group, metric: Metric) -> str:
    """Write a group's mean score, with its spread if it has several runs."""
    text = metric.show(group.mean or 0)
    if group.deviation is None:
        return text
    return f"{text} ± {_amount(group.deviation, metric)} over {count(len(group.scores), 'run')}"


def _certainty(best: Group, second: Group, metric: Metric) -> str:
    size = abs((best.mean or 0) - (second.mean or 0))
    lead = f"Its lead of {_amount(size, metric)} over {second.name}"
    if best.deviation is None or second.deviation is None:
        runs = [*second.counted, *best.counted]
        if len(runs) == 2 and (pair := paired(*(run.per_example for run in runs))):
            return f"{lead} is from one seed. {paired_in_words(pair, runs[-1].predicted)}"
        intervals = [run.interval for group in (best, second) for run in group.counted]
        known = [interval for interval in intervals if interval]
        if len(intervals) == len(known) == 2 and overlap(*known):
            return f"{lead} is within their 95% intervals, so these runs do not show which is better."
        if len(intervals) == len(known) == 2:
            return f"{lead} is beyond their 95% intervals, but one seed cannot tell whether it would recur."
        return f"{lead} may be luck: one seed cannot tell."
    error = math.hypot(best.deviation / math.sqrt(len(best.scores)), second.deviation / math.sqrt(len(second.scores)))
    if size <= max(best.deviation, second.deviation):
        return f"{lead} is within the spread between seeds, so these runs do not show which is better."
    if (fewest := min(len(best.scores), len(second.scores))) < _ENOUGH_SEEDS:
        return f"{lead} is larger than the spread between seeds, but {fewest} seeds are too few to be sure."
    if size < _CLEAR_LEAD * error:
        return f"{lead} is only a little larger than the spread between seeds, so it is not certain."
    return f"{lead} is well beyond the spread between seeds."


def _amount(difference: float, metric: Metric) -> str:
    if metric.in_percent:
        return f"{rough(difference)} points"
    return rough(difference)


def _left_out(section: Section) -> str:
    uncounted = [run.name for group in section.groups for run in group.runs if run.name not in group.scores]
    counted = [run for group in section.groups for run in group.counted]
    unfinished = [run.name for run in counted if run.status in UNFINISHED]
    faulty = [
        run.name
        for run in counted
        if run.name not in unfinished and any(one.severity == "error" for one in run.remarks)
    ]
    parts = {
        "Not counted, as unfinished or without a usable result": uncounted,
        "Counted, though unfinished": unfinished,
        "Counted, despite an error": faulty,
    }
    return " ".join(f"{words}: {listing(names, 4)}." for words, names in parts.items() if names)
