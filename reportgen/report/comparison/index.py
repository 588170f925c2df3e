"""Puts together everything that the comparison of several runs says, in no particular format.

The index has a summary, and a part for each section of the ranking: an opening paragraph, a table and figures. The
runs that are like no other share one last part. Runs that were trained in stages get a first part.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, NamedTuple

from reportgen.analysis.comparison.digest import Digest
from reportgen.analysis.comparison.ranking import BaselineProblem, Group, Section, mark_baseline, rank_runs, scores_of
from reportgen.analysis.comparison.seeds import name_without_seed
from reportgen.analysis.comparison.settings_tried import best_at_an_edge
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.paired import compare_paired
from reportgen.charts.chart import Chart
from reportgen.charts.comparison_charts import Colours, group_colours, series_chart, setting_charts, shared_series
from reportgen.charts.run_charts import unique_slug
from reportgen.config.schema import Comparison, Config
from reportgen.findings.checks import all_checks
from reportgen.report.comparison.chains import Chains, chains_in_words, chains_table, names_in_chains
from reportgen.report.comparison.ranking_table import paper_table, ranking_table, unranked_table
from reportgen.report.figures import Figure, legend_note
from reportgen.report.paired import paired_in_words
from reportgen.report.run.headline import STATUS_WORDS
from reportgen.report.table import Table
from reportgen.run import UNFINISHED
from reportgen.sources.assemble.eval_size import overlap
from reportgen.wording import count, listing, rough, sentences

_SCHEMA = 1  # The version of the format of index.json.

# Every figure is drawn again when one run changes, so a section with many runs gets fewer figures.
_MOST_FIGURES = 10  # In the whole index.
_MANY_RUNS = 100
_MOST_FIGURES_OF_MANY_RUNS = 3

_ENOUGH_SEEDS = 4  # The spread of two or three runs is itself mostly luck.
_CLEAR_LEAD = 2.5  # Standard errors. That is about the threshold of a t-test with four seeds each.

_UNRELATED = "nothing in their logs shows that any two were evaluated on the same task"


@dataclass(frozen=True)
class IndexSection:
    """One part of the page."""

    title: str
    lead: str
    """The opening paragraph. It is empty if the page's summary already says it."""
    table: Table
    figures: list[Figure]


@dataclass(frozen=True)
class Index:
    """Everything that the pages of a comparison show."""

    data: dict[str, Any]
    """The contents of index.json."""
    title: str
    summary: str
    trouble: BaselineProblem | None
    parts: list[IndexSection]
    failures: Sequence[tuple[str, str]]
    """The name of each run that could not be read, and the reason."""
    paper_tables: list[Table]
    statuses: dict[str, str]
    """The statuses that the page can filter by, with their words."""
    findings: dict[str, str]
    """The findings and severities that the page can filter by, with their words."""

    @property
    def figures(self) -> list[Figure]:
        figures = []
        for part in self.parts:
            figures += part.figures
        return figures


class _CaptionedChart(NamedTuple):
    name: str
    """What the chart's file is named after."""
    chart: Chart
    caption: str


def make_index(
    runs: Sequence[Digest], failures: Sequence[tuple[str, str]], config: Config, chains: Chains | None = None
) -> Index:
    """Return the comparison. `failures` has the name of each run that could not be read, and the reason."""
    chains = chains or {}
    earlier = {name: [stage.name for stage in chain[:-1]] for name, chain in chains.items()}
    sections = rank_runs(runs, config.comparison, earlier)
    trouble = None
    if config.comparison.baseline:
        unread = set()
        for name, _ in failures:
            unread |= {name, name_without_seed(name)}  # The baseline may be the run or its group.
        sections, trouble = mark_baseline(sections, config.comparison.baseline, unread)

    ranked = [section for section in sections if len(section.runs) > 1]
    staged = names_in_chains(chains)
    unranked = [section for section in sections if len(section.runs) == 1 and section.runs[0].name not in staged]
    parts = _ranked_parts(ranked, config.comparison)
    if len(ranked) == 1:  # The opening of the only ranking moves to the top of the page.
        summary = parts[0].lead + _unranked_note(unranked)
        parts[0] = replace(parts[0], lead="")
    elif chains and not ranked:
        summary = ""
    else:
        summary = _overview(ranked, unranked)
    if chains:
        summary = sentences(chains_in_words(chains), summary)
        ranked_names = {run.name for section in ranked for run in section.runs}
        parts.insert(0, IndexSection("Stages", "", chains_table(chains, runs, ranked_names), []))
    if trouble:
        summary = sentences(summary, trouble.sentence)
    if unranked:
        parts.append(_unranked_part(unranked, is_whole_page=not parts))

    if ranked:
        paper_tables = [paper_table(section) for section in ranked]
    else:
        paper_tables = [part.table for part in parts]

    return Index(
        data=_index_data(sections, earlier),
        title=config.title or f"Comparison of {count(len(runs) + len(failures), 'run')}",
        summary=summary,
        trouble=trouble,
        parts=parts,
        failures=failures,
        paper_tables=paper_tables,
        statuses=_status_filters(runs),
        findings=_finding_filters(runs, config),
    )


def _overview(ranked: Sequence[Section], unranked: Sequence[Section]) -> str:
    """Return the summary of a page that has several rankings, or none."""
    if ranked:
        ranked_runs = sum(len(section.runs) for section in ranked)
        return (
            f"{ranked_runs} runs fall into {len(ranked)} sets that each look like one task. "
            f"Ranks hold only within a set.{_unranked_note(unranked)}"
        )
    if not unranked:
        return "No run could be read."
    if len(unranked) == 1:
        return "There is only one run to rank."
    return f"These runs are not ranked: {_UNRELATED}."


def _unranked_note(unranked: Sequence[Section]) -> str:
    """Return a sentence to append to the summary, with a space in front, or "" if every run is ranked."""
    if not unranked:
        return ""
    runs = count(len(unranked), "run")
    return f" Not ranked, because nothing shows that they share a task with another: {runs}."


def _unranked_part(unranked: Sequence[Section], *, is_whole_page: bool) -> IndexSection:
    if is_whole_page:  # The summary says it.
        lead = ""
    elif len(unranked) == 1:
        lead = "Nothing shows that it shares a task with another."
    else:
        lead = f"They are not ranked: {_UNRELATED}."
    return IndexSection("Unrelated runs", lead, unranked_table(unranked), [])


def _ranked_parts(sections: Sequence[Section], settings: Comparison) -> list[IndexSection]:
    """Return a part for each section. The figures are numbered and named across all of them."""
    parts = []
    slugs: list[str] = []
    for position, section in enumerate(sections):
        colours = group_colours(section, settings)
        runs = count(len(section.runs), "run")
        later_sections = len(sections) - position - 1
        most_figures = _figure_allowance(section, _MOST_FIGURES - len(slugs), later_sections)

        figures = []
        for name, chart, caption in _section_charts(section, colours, settings, most_figures):
            chart = replace(chart, slug=unique_slug(name, slugs))
            slugs.append(chart.slug)
            figures.append(Figure(len(slugs), chart, caption, f"{chart.title}, for {runs}."))

        measure = section.headline_track.wording.phrase if section.headline_track else "no metric"
        title = f"{runs} ranked by {measure}"
        parts.append(IndexSection(title, _opening(section), ranking_table(section, colours), figures))
    return parts


def _status_filters(runs: Sequence[Digest]) -> dict[str, str]:
    present = {run.status for run in runs}
    return {status: words for status, words in STATUS_WORDS.items() if status in present}


def _finding_filters(runs: Sequence[Digest], config: Config) -> dict[str, str]:
    present = set()
    for run in runs:
        for remark in run.remarks:
            present |= {remark.id, remark.severity}

    filters = {"error": "Any error", "warning": "Any warning"}
    for name in config.findings:
        filters[name] = all_checks()[name].title
    return {tag: words for tag, words in filters.items() if tag in present}


# The figures of a section.


def _figure_allowance(section: Section, remaining: int, later_sections: int) -> int:
    """Return how many of the remaining figures a section may have."""
    if remaining == 0:
        return 0
    # One figure is kept for each later section, but this section gets at least one.
    allowance = max(remaining - later_sections, 1)
    if len(section.runs) > _MANY_RUNS:
        return min(allowance, _MOST_FIGURES_OF_MANY_RUNS)
    return allowance


def _section_charts(section: Section, colours: Colours, settings: Comparison, most: int) -> list[_CaptionedChart]:
    """Return the charts of the result against the settings, and then a chart of each series that the runs share.

    The caption of a series leaves out what an earlier caption has explained.
    """
    grey_groups = [group for group in section.groups if group.name not in colours]
    grey_note = ""
    if grey_groups:
        grey_note = f"The best are in colour, and the other {len(grey_groups)} are grey."

    charts = []
    explained = set()
    for chart in setting_charts(section, colours)[:most]:
        is_grid = any(curve.style == "markers" for curve in chart.curves)
        if is_grid:
            caption = _grid_caption(chart, section)
        else:
            caption = _setting_caption(chart, grey_note)
            explained.add(grey_note)
        charts.append(_CaptionedChart("result", chart, caption))

    for name in shared_series(section):
        if len(charts) >= most:
            break
        shared_chart = series_chart(name, section, colours, settings)
        if shared_chart is None:
            continue
        notes = [*_series_notes(shared_chart, section, name), grey_note]
        new_notes = [note for note in notes if note not in explained]
        explained.update(notes)
        caption = sentences(*new_notes, legend_note(shared_chart))
        charts.append(_CaptionedChart(name, shared_chart, caption))
    return charts


def _grid_caption(chart: Chart, section: Section) -> str:
    """Return the caption of a chart that shows the result against two settings."""
    points = "Each point is the mean of a setting's runs." if section.has_seeds else "Each point is a run."
    crosses = ""
    for curve in chart.curves:
        if any(note.kind == "nan" for note in curve.notes):
            crosses = "A cross at the top marks a cell with no result, as when its run failed."
    return sentences(points, "A ring marks the best.", crosses)


def _setting_caption(chart: Chart, grey_note: str) -> str:
    """Return the caption of a chart that shows the result against one setting."""
    parts = ["Each point is a run."]
    if any(curve.style == "line" for curve in chart.curves):
        parts.append("The line joins the means.")
    return sentences(*parts, grey_note)


def _series_notes(chart: Chart, section: Section, name: str) -> list[str]:
    notes = []
    if any(curve.band for curve in chart.curves):
        notes.append("A line is the mean over a setting's runs, and its band one standard deviation.")
    if any(track.is_smoothed for track in section.tracks_of(name)):
        notes.append("Long logs are smoothed.")
    return notes


# The opening paragraph of a section.


def _opening(section: Section) -> str:
    """Say which setting is best and how sure that is."""
    ranked = [group for group in section.groups if group.scores]
    if not ranked or section.headline_track is None:
        return "None of these runs has a result."

    parts = [_split_disagreement(section, ranked), _name_the_best(section, ranked, section.headline_track.metric)]
    for name, end in best_at_an_edge(section).items():
        parts.append(f"The best {name} is the {end} that was tried, so a better one may lie beyond it.")
    parts += _notes_on_counting(section)
    return sentences(*parts)


def _split_disagreement(section: Section, ranked: list[Group]) -> str:
    """Say so if the group that leads on the headline is behind another on the test set."""
    leader = ranked[0]
    test_names = [run.main_test for run in leader.counted if run.main_test]
    if not test_names:
        return ""
    name = test_names[0]

    test_means = {}
    for group in ranked:
        if scores := scores_of(group.counted, name, by_best=False):
            test_means[group] = fmean(scores)
    if leader not in test_means:
        return ""

    metric = section.tracks_of(name)[0].metric
    test_leader = min(test_means, key=lambda group: metric.sign * test_means[group])
    best_score = metric.show(test_means[test_leader])
    if test_leader.rank == leader.rank or best_score == metric.show(test_means[leader]):
        return ""
    return f"The splits disagree. {test_leader.name} leads with {best_score} ({section.data_of(name)})."


def _name_the_best(section: Section, ranked: list[Group], metric: Metric) -> str:
    measure = metric.phrase
    if section.by_best:
        measure = f"best-evaluation {measure}"
    if data := section.data_of(section.main):
        measure += f" ({data})"

    best = ranked[0]
    if len(ranked) == 1:
        return f"{best.name} has {measure} {_mean_in_words(best, metric)}."
    tied = [group.name for group in ranked if group.rank == best.rank]
    if len(tied) > 1:
        return f"{listing(tied, 3)} share the best {measure}, {metric.show(best.mean or 0)}."
    certainty = _judge_lead(best, ranked[1], metric)
    return f"{best.name} has the best {measure}, {_mean_in_words(best, metric)}. {certainty}"


def _mean_in_words(group: Group, metric: Metric) -> str:
    """Write a group's mean score, with its spread if it has several runs."""
    mean = metric.show(group.mean or 0)
    if group.deviation is None:
        return mean
    deviation = _difference_in_words(group.deviation, metric)
    return f"{mean} ± {deviation} over {count(len(group.scores), 'run')}"


def _difference_in_words(difference: float, metric: Metric) -> str:
    if metric.in_percent:
        return f"{rough(difference)} points"
    return rough(difference)


def _judge_lead(best: Group, second: Group, metric: Metric) -> str:
    """Say how sure it is that the best group is really better than the second."""
    size = abs((best.mean or 0) - (second.mean or 0))
    lead = f"Its lead of {_difference_in_words(size, metric)} over {second.name}"
    if best.deviation is None or second.deviation is None:
        return _judge_lead_from_one_seed(lead, best, second)

    if size <= max(best.deviation, second.deviation):
        return f"{lead} is within the spread between seeds, so these runs do not show which is better."
    fewest_seeds = min(len(best.scores), len(second.scores))
    if fewest_seeds < _ENOUGH_SEEDS:
        return f"{lead} is larger than the spread between seeds, but {fewest_seeds} seeds are too few to be sure."

    error_of_best = best.deviation / math.sqrt(len(best.scores))
    error_of_second = second.deviation / math.sqrt(len(second.scores))
    standard_error = math.hypot(error_of_best, error_of_second)
    if size < _CLEAR_LEAD * standard_error:
        return f"{lead} is only a little larger than the spread between seeds, so it is not certain."
    return f"{lead} is well beyond the spread between seeds."


def _judge_lead_from_one_seed(lead: str, best: Group, second: Group) -> str:
    """Finish the sentence that starts with `lead`, if one of the groups has only one run.

    If both have only one, their saved predictions or their intervals show whether the eval set can tell them apart.
    """
    runs = [*second.counted, *best.counted]
    if len(runs) == 2:
        second_run, best_run = runs
        if pair := compare_paired(second_run.per_example, best_run.per_example):
            return f"{lead} is from one seed. {paired_in_words(pair, best_run.predicted)}"
        if best_run.interval and second_run.interval:
            if overlap(best_run.interval, second_run.interval):
                return f"{lead} is within their 95% intervals, so these runs do not show which is better."
            return f"{lead} is beyond their 95% intervals, but one seed cannot tell whether it would recur."
    return f"{lead} may be luck: one seed cannot tell."


def _notes_on_counting(section: Section) -> list[str]:
    """Name the runs that enter no mean, and those that enter one although something is wrong with them."""
    uncounted = []
    unfinished = []
    faulty = []
    for group in section.groups:
        for run in group.runs:
            if run.name not in group.scores:
                uncounted.append(run.name)
            elif run.status in UNFINISHED:
                unfinished.append(run.name)
            elif run.has_error:
                faulty.append(run.name)

    notes = []
    if uncounted:
        notes.append(f"Not counted, as unfinished or without a usable result: {listing(uncounted, 4)}.")
    if unfinished:
        notes.append(f"Counted, though unfinished: {listing(unfinished, 4)}.")
    if faulty:
        notes.append(f"Counted, despite an error: {listing(faulty, 4)}.")
    return notes


# The contents of index.json, which docs/report-json.md describes.


def _index_data(sections: Sequence[Section], earlier: Mapping[str, Sequence[str]]) -> dict[str, Any]:
    runs = []
    groups = []
    for section in sections:
        for group in section.groups:
            groups.append(_group_data(section, group))
            for run in group.runs:
                entry = {"name": run.name, "group": group.name, "result": run.result, "assessment": run.assessment}
                runs.append(entry | {"stages": list(earlier.get(run.name, ()))})
    return {"schema": _SCHEMA, "runs": runs, "groups": groups}


def _group_data(section: Section, group: Group) -> dict[str, Any]:
    """Return a group's entry. Its numbers are in the unit that the section's first run logged."""
    factor = section.headline_track.factor if section.headline_track else 1

    def as_logged(shown: float | None) -> float | None:
        return None if shown is None else shown / factor

    data = {
        "name": group.name,
        "runs": [run.name for run in group.runs],
        "main": _logged_name_of_headline(section),
        "n": len(group.scores),
        "mean": as_logged(group.mean),
        "std": as_logged(group.deviation),
        "rank": group.rank,
    }
    if section.baseline:
        difference = None if group.mean is None else group.mean - section.baseline.score
        data["difference"] = as_logged(difference)
    return data


def _logged_name_of_headline(section: Section) -> str | None:
    """Return the headline metric as a run logged it, such as `val_loss`. `Section.main` is the usual name."""
    for run in section.runs:
        if run.main == section.main:
            name: str | None = run.result["main"]
            return name
    return section.main
