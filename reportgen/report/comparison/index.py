"""Puts together everything that the comparison of several runs says, in no particular format."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any

from reportgen.analysis.comparison.digest import Digest
from reportgen.analysis.comparison.ranking import (
    Group,
    Section,
    Trouble,
    best_at_an_edge,
    score_of,
    sections_of,
    with_baseline,
)
from reportgen.analysis.comparison.seeds import name_without_seed
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.paired import paired
from reportgen.charts.chart import Chart
from reportgen.charts.comparison_charts import Colours, against_settings, group_colours, overlay, shared_series
from reportgen.charts.run_charts import unique_slug
from reportgen.config.schema import Comparison, Config
from reportgen.findings.checks import all_checks
from reportgen.report.comparison.ranking_table import paper_table, ranking_table, unranked_table
from reportgen.report.figures import Figure, legend_note
from reportgen.report.paired import paired_in_words
from reportgen.report.run.headline import STATUS_WORDS
from reportgen.report.table import Table
from reportgen.run import UNFINISHED
from reportgen.sources.assemble.eval_size import overlap
from reportgen.wording import count, listing, rough, sentences

SCHEMA = 1

# Every figure is drawn again when one run changes, so the more runs there are, the fewer they get.
_MOST_FIGURES, _MOST_FIGURES_OF_MANY_RUNS, _MANY_RUNS = 10, 3, 100
_UNRELATED = "nothing in their logs shows that any two were evaluated on the same task"

_ENOUGH_SEEDS = 4  # The spread of two or three runs is itself mostly luck.
_CLEAR_LEAD = 2.5  # Standard errors: about a t-test's bar for four seeds each.


@dataclass(frozen=True)
class IndexSection:
    title: str
    lead: str
    table: Table
    figures: list[Figure]


@dataclass(frozen=True)
class Index:
    data: dict[str, Any]
    """The contents of index.json."""
    title: str
    summary: str
    trouble: Trouble | None
    parts: list[IndexSection]
    failures: Sequence[tuple[str, str]]
    paper_tables: list[Table]
    statuses: dict[str, str]
    findings: dict[str, str]
    """The findings that the page can filter by, with their words. `statuses` has the same for the status."""

    @property
    def figures(self) -> list[Figure]:
        return [figure for part in self.parts for figure in part.figures]


def make_index(runs: Sequence[Digest], failures: Sequence[tuple[str, str]], config: Config) -> Index:
    """Return the comparison. `failures` has the name of each run that could not be read, and the reason."""
    sections = sections_of(runs, config.comparison)
    trouble = None
    if config.comparison.baseline:
        unread = {spelling for name, _ in failures for spelling in (name, name_without_seed(name))}
        sections, trouble = with_baseline(sections, config.comparison.baseline, unread)
    ranked = [section for section in sections if len(section.runs) > 1]
    alone = [section for section in sections if len(section.runs) == 1]
    parts = _ranked_parts(ranked, config.comparison)
    summary = "No run could be read."
    if alone:
        lead = (
            f"They are not ranked: {_UNRELATED}."
            if len(alone) > 1
            else "Nothing shows that it shares a task with another."
        )
        parts.append(IndexSection("Unrelated runs", lead if ranked else "", unranked_table(alone), []))
        summary = f"These runs are not ranked: {_UNRELATED}."
    if len(ranked) == 1:
        summary, parts[0] = parts[0].lead, replace(parts[0], lead="")
    elif ranked:
        within = sum(len(section.runs) for section in ranked)
        summary = (
            f"{within} runs fall into {len(ranked)} sets that each look like one task. Ranks hold only within a set."
        )
    if ranked and alone:
        summary += (
            f" Not ranked, because nothing shows that they share a task with another: {count(len(alone), 'run')}."
        )
    elif len(alone) == 1:
        summary = "There is only one run to rank."
    statuses = {run.status for run in runs}
    return Index(
        data=_data(sections),
        title=config.title or f"Comparison of {count(len(runs) + len(failures), 'run')}",
        summary=sentences(summary, trouble.sentence if trouble else ""),
        trouble=trouble,
        parts=parts,
        failures=failures,
        paper_tables=[paper_table(section) for section in ranked] or [part.table for part in parts],
        statuses={status: words for status, words in STATUS_WORDS.items() if status in statuses},
        findings=_filters(runs, config),
    )


def _ranked_parts(sections: Sequence[Section], settings: Comparison) -> list[IndexSection]:
    parts: list[IndexSection] = []
    figures: list[Figure] = []
    for position, section in enumerate(sections):
        colours = group_colours(section, settings)
        # Each later section keeps a figure for itself, while there are any.
        room = _MOST_FIGURES - len(figures)
        room = min(room, max(room - (len(sections) - position - 1), 1))
        if len(section.runs) > _MANY_RUNS:
            room = min(room, _MOST_FIGURES_OF_MANY_RUNS)
        own = []
        for name, chart, caption in _charts(section, colours, settings, room):
            chart = replace(chart, slug=unique_slug(name, [figure.slug for figure in figures]))
            own.append(
                Figure(len(figures) + 1, chart, caption, f"{chart.title}, for {count(len(section.runs), 'run')}.")
            )
            figures.append(own[-1])
        measure = section.example.wording.phrase if section.example else "no metric"
        title = f"{count(len(section.runs), 'run')} ranked by {measure}"
        parts.append(IndexSection(title, lead_in_words(section), ranking_table(section, colours), own))
    return parts


def _charts(section: Section, colours: Colours, settings: Comparison, room: int) -> list[tuple[str, Chart, str]]:
    """Return a section's charts, each with a name for its file and its caption."""
    grey = sum(group.name not in colours for group in section.groups)
    on_grey = f"The best are in colour, and the other {grey} are grey." if grey else ""
    charts, said = [], set()
    for by_setting in against_settings(section, colours)[:room]:
        charts.append(("result", by_setting, _caption_by_setting(by_setting, section, on_grey)))
        said.add("" if any(curve.style == "markers" for curve in by_setting.curves) else on_grey)
    for name in shared_series(section):
        if len(charts) < room and (chart := overlay(name, section, colours, settings)):
            notes = {
                "A line is the mean over a setting's runs, and its band one standard deviation.": any(
                    one.band for one in chart.curves
                ),
                "Long logs are smoothed.": any(
                    run.tracks[name].is_smoothed for run in section.runs if name in run.tracks
                ),
            }
            caption = [*(note for note, applies in notes.items() if applies), on_grey]
            charts.append((name, chart, sentences(*(note for note in caption if note not in said), legend_note(chart))))
            said.update(caption)
    return charts


def _caption_by_setting(chart: Chart, section: Section, on_grey: str) -> str:
    styles = {curve.style for curve in chart.curves}
    if "markers" not in styles:
        return sentences("Each point is a run.", "The line joins the means." if "line" in styles else "", on_grey)
    has_crosses = any(note.kind == "nan" for curve in chart.curves for note in curve.notes)
    return sentences(
        "Each point is the mean of a setting's runs." if section.has_seeds else "Each point is a run.",
        "A ring marks the best.",
        "A cross at the top marks a cell with no result, as when its run failed." if has_crosses else "",
    )


def _filters(runs: Sequence[Digest], config: Config) -> dict[str, str]:
    tags = {tag for run in runs for remark in run.remarks for tag in (remark.id, remark.severity)}
    words = {"error": "Any error", "warning": "Any warning"} | {
        name: all_checks()[name].title for name in config.findings
    }
    return {tag: text for tag, text in words.items() if tag in tags}


def _data(sections: Sequence[Section]) -> dict[str, Any]:
    groups = [(section, group) for section in sections for group in section.groups]
    runs = [
        {"name": run.name, "group": group.name, "result": run.result, "assessment": run.assessment}
        for _, group in groups
        for run in group.runs
    ]
    return {"schema": SCHEMA, "runs": runs, "groups": [_group_data(section, group) for section, group in groups]}


def _group_data(section: Section, group: Group) -> dict[str, Any]:
    """In the unit that the section's first run logged."""
    factor = section.example.factor if section.example else 1
    logged_names = (run.result["main"] for run in section.runs if run.main == section.main)
    data = {
        "name": group.name,
        "runs": [run.name for run in group.runs],
        "main": next(logged_names, section.main),
        "n": len(group.scores),
        "mean": group.mean and group.mean / factor,
        "std": group.deviation and group.deviation / factor,
        "rank": group.rank,
    }
    if section.baseline:
        data["difference"] = None if group.mean is None else (group.mean - section.baseline[1]) / factor
    return data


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
    faulty = [run.name for run in counted if run.name not in unfinished and run.has_error]
    parts = {
        "Not counted, as unfinished or without a usable result": uncounted,
        "Counted, though unfinished": unfinished,
        "Counted, despite an error": faulty,
    }
    return " ".join(f"{words}: {listing(names, 4)}." for words, names in parts.items() if names)
