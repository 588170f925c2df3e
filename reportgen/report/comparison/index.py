"""Puts together everything that the comparison of several runs says, in no particular format.

The index has a summary, and a part for each section of the ranking: an opening paragraph, a table and figures. The
runs that are like no other share one last part. Runs that were trained in stages get a first part.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean
from typing import Any, NamedTuple

from reportgen.analysis.comparison.digest import Digest
from reportgen.analysis.comparison.ranking import (
    BaselineProblem,
    Group,
    Section,
    mark_baseline,
    rank_runs,
    score_of,
    scores_of,
)
from reportgen.analysis.comparison.seeds import name_without_seed
from reportgen.analysis.comparison.settings_tried import best_at_an_edge
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.paired import compare_paired
from reportgen.charts.chart import Chart
from reportgen.charts.comparison_charts import Colours, group_colours, series_chart, setting_charts, shared_series
from reportgen.charts.run_charts import unique_slug
from reportgen.config.schema import Comparison, Config
from reportgen.findings.checks import all_checks
from reportgen.notices import for_readers
from reportgen.report.comparison.chains import Chains, chains_in_words, chains_table, names_in_chains
from reportgen.report.comparison.fitting import fit_to_html, fit_to_markdown
from reportgen.report.comparison.ranking_table import (
    health_of_run,
    paper_table,
    ranking_table,
    unranked_table,
    write_deviation,
    write_score,
)
from reportgen.report.figures import Figure, legend_note
from reportgen.report.health import BEST_TO_WORST, FAULTY
from reportgen.report.paired import paired_in_words
from reportgen.report.run.headline import STATUS_WORDS
from reportgen.report.table import Table
from reportgen.run import UNFINISHED
from reportgen.sources.assemble.eval_size import overlap
from reportgen.wording import capitalised, count, listing, listing_with_verb, natural_order, sentences

_SCHEMA = 1  # The version of the format of index.json.

# Every figure is drawn again when one run changes, so a section with many runs gets fewer figures.
_MOST_FIGURES = 10  # In the whole index.
_MANY_RUNS = 100
_MOST_FIGURES_OF_MANY_RUNS = 3

_ENOUGH_SEEDS = 4  # The spread of two or three runs is itself mostly luck.
_CLEAR_LEAD = 2.5  # Standard errors. That is about the threshold of a t-test with four seeds each.
_MOST_NAMES = 3  # In one sentence.

_MARKS = {
    "best": "A ring marks the best.",
    "unfinished": "A square marks a run that crashed or did not finish, so its score is not final.",
    "failed": "A diamond marks a run that has an error.",
    "nan": "A cross at the top marks settings that failed or have no score.",
}


@dataclass(frozen=True)
class IndexSection:
    """One part of the page."""

    title: str
    lead: str
    """The opening paragraph. It is empty if the page's summary already says it."""
    table: Table
    """The table with all its columns."""
    figures: list[Figure]

    @property
    def html_tables(self) -> list[Table]:
        """Return the table with the columns that fit on the HTML page, and then folded tables with the others."""
        return fit_to_html(self.table)

    @property
    def markdown_tables(self) -> list[Table]:
        """Return the same for the Markdown page, which is narrower."""
        return fit_to_markdown(self.table)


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
    def failed_names(self) -> str:
        """Name the first few runs that could not be read."""
        return listing([name for name, _ in self.failures], _MOST_NAMES + 1)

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
    unranked.sort(key=lambda section: natural_order(section.runs[0].name))
    parts = _ranked_parts(ranked, config.comparison)
    if len(ranked) == 1:  # The opening of the only ranking moves to the top of the page.
        # A run outside the ranking may have a better score.
        scope = f" of the {len(ranked[0].runs)} ranked runs" if len(sections) > 1 else ""
        summary = sentences(_opening(ranked[0], scope), _unranked_note(unranked, runs))
        parts[0] = replace(parts[0], lead="")
    elif chains and not ranked:
        summary = _unranked_note(unranked, runs)
    else:
        summary = _overview(ranked, unranked, runs)
    if chains:
        summary = sentences(chains_in_words(chains), summary)
        ranked_names = {run.name for section in ranked for run in section.runs}
        parts.insert(0, IndexSection("Stages", "", chains_table(chains, runs, ranked_names), []))
    if trouble:
        summary = sentences(summary, *for_readers([trouble.sentence]))
    if unranked:
        parts.append(IndexSection("Runs without a rank", "", unranked_table(unranked), []))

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


def _overview(ranked: Sequence[Section], unranked: Sequence[Section], runs: Sequence[Digest]) -> str:
    """Return the summary of a page that has several rankings, or none."""
    if ranked:
        ranked_runs = sum(len(section.runs) for section in ranked)
        rankings = f"{ranked_runs} runs are ranked in {len(ranked)} separate tables, one for each task."
        return sentences(rankings, _unranked_note(unranked, runs))
    if not unranked:
        return "No run could be read."
    if len(unranked) == 1:
        return "There is only one run, so there is no ranking."
    return _unranked_note(unranked, runs)


def _unranked_note(unranked: Sequence[Section], all_runs: Sequence[Digest]) -> str:
    """Say why some runs are not ranked. Return "" if all are."""
    evaluated = []
    unevaluated = []
    for section in unranked:
        run = section.runs[0]
        if run.has_evaluation:
            evaluated.append(run.name)
        else:
            unevaluated.append(run.name)

    notes = []
    if len(evaluated) > 1:
        runs = count(len(evaluated), "run")
        notes.append(f"{runs} are not ranked, because they seem to be for different tasks or datasets.")
    elif evaluated and sum(run.has_evaluation for run in all_runs) == 1:
        notes.append(f"{evaluated[0]} is not ranked, because no other run has an evaluation.")
    elif evaluated:
        notes.append(f"{evaluated[0]} is not ranked, because it seems to be for a different task or dataset.")

    if len(unevaluated) > 1:
        notes.append(f"{count(len(unevaluated), 'run')} are not ranked, because they have no evaluation.")
    elif unevaluated:
        notes.append(f"{unevaluated[0]} is not ranked, because it has no evaluation.")
    return sentences(*notes)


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

        track = section.headline_track
        title = f"{runs} ranked by {track.wording.phrase}" if track else f"{runs} without a score"
        parts.append(IndexSection(title, _opening(section), ranking_table(section, colours), figures))
    return parts


def _status_filters(runs: Sequence[Digest]) -> dict[str, str]:
    """Return the words of the columns Status and Ending that occur, by their ids."""
    filters = {health.id: health.word for health in BEST_TO_WORST} | STATUS_WORDS
    present = set()
    for run in runs:
        present |= {health_of_run(run).id, run.status}
    return {tag: words for tag, words in filters.items() if tag in present}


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
    grey_note = ""
    if any(group.name not in colours for group in section.groups):
        grey_note = f"The best {'settings' if section.has_seeds else 'runs'} are in colour, and the others are grey."

    charts = []
    explained = set()
    for chart in setting_charts(section, colours, partial(write_score, section, section.main))[:most]:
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
    points = (
        "Each point is the mean of the runs with the same settings." if section.has_seeds else "Each point is a run."
    )
    return sentences(points, *_explain_marks(chart))


def _explain_marks(chart: Chart) -> list[str]:
    """Return a sentence for each kind of mark in a chart of the result against the settings."""
    kinds: set[str] = set()
    for curve in chart.curves:
        kinds.update(note.kind for note in curve.notes)
    return [sentence for kind, sentence in _MARKS.items() if kind in kinds]


def _setting_caption(chart: Chart, grey_note: str) -> str:
    """Return the caption of a chart that shows the result against one setting."""
    parts = ["Each point is a run."]
    if any(curve.style == "line" for curve in chart.curves):
        parts.append("The line joins the means.")
    return sentences(*parts, *_explain_marks(chart), grey_note)


def _series_notes(chart: Chart, section: Section, name: str) -> list[str]:
    notes = []
    if any(curve.band for curve in chart.curves):
        notes.append("Each line is the mean of the runs with the same settings. Bands show one standard deviation.")
    if any(track.is_smoothed for track in section.tracks_of(name)):
        notes.append("Long curves are smoothed.")
    return notes


# The opening paragraph of a section.


def _opening(section: Section, scope: str = "") -> str:
    """Say which setting is best and how sure that is. `scope` follows words such as "the best WER"."""
    ranked = [group for group in section.groups if group.scores]
    if not ranked or section.headline_track is None:
        return "None of these runs has a score."

    metric = section.headline_track.metric
    parts = [_name_the_best(section, ranked, metric, scope)]
    if best_on_test := _other_best_on_test(section, ranked):
        data = section.data_of(section.main)
        parts.insert(0, f"The {data.split if data else 'training'} and test scores disagree.")
        parts.append(best_on_test)

    winners = [run for group in ranked if group.rank == ranked[0].rank for run in group.counted]
    faulty_winners = [run.name for run in winners if health_of_run(run) == FAULTY]
    if faulty_winners:
        parts.append(f"{listing_with_verb(faulty_winners)} faulty.")
    elif not best_on_test:  # Otherwise it is not clear in which direction to search.
        parts.append(_advice_on_range(section))
    parts += _notes_on_counting(section, already_named=faulty_winners)
    return sentences(*parts)


def _advice_on_range(section: Section) -> str:
    """Advise a wider search if the best value of a setting is the lowest or the highest that was tried."""
    edges = best_at_an_edge(section)
    if not edges:
        return ""
    values = listing([f"the {end} {name}" for name, end in edges.items()])
    if len(edges) > 1:
        return f"{capitalised(values)} were best. Try a wider range."
    direction = "higher" if "highest" in edges.values() else "lower"
    return f"{capitalised(values)} was best. Try a {direction} one."


def _other_best_on_test(section: Section, ranked: list[Group]) -> str:
    """Name the group with the best test score, unless that is the group that leads on the headline."""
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
    best_score = write_score(section, name, test_means[test_leader])
    if test_leader.rank == leader.rank or best_score == write_score(section, name, test_means[leader]):
        return ""
    return f"{test_leader.label} has the best test score: {best_score} ({section.data_of(name)})."


def _name_the_best(section: Section, ranked: list[Group], metric: Metric, scope: str) -> str:
    """Give the best score and the next, and say whether the difference may be random."""
    best = ranked[0]
    tied = [group.label for group in ranked if group.rank == best.rank]
    measure = metric.phrase + scope
    if section.by_best:
        measure += " at any evaluation"

    score = write_score(section, section.main, best.mean or 0)
    details = []
    if best.deviation is not None and len(tied) == 1:
        score += f" ± {write_deviation(section, best.deviation)}"
        if metric.in_percent:
            score += " points"
        details.append(f"mean ± standard deviation of {count(len(best.scores), 'run')}")
    if data := section.data_of(section.main):
        details.append(str(data))
    if details:
        score += f" ({'; '.join(details)})"

    if len(ranked) == 1:
        which = "best " if section.by_best else ""
        return f"The {which}{metric.phrase} of {best.label} is {score}."
    if len(tied) > 1:
        return f"{listing(tied, _MOST_NAMES)} share the best {measure}: {score}."

    second = ranked[1]
    next_names = [group.label for group in ranked if group.rank == second.rank]
    verb = "is" if len(next_names) == 1 else "are"
    return sentences(
        f"{best.label} has the best {measure}: {score}.",
        f"Next {verb} {listing(next_names, _MOST_NAMES)}, with {write_score(section, section.main, second.mean or 0)}.",
        _judge_lead(best, second),
    )


def _judge_lead(best: Group, second: Group) -> str:
    """Say how sure it is that the best group is really better than the second."""
    if best.deviation is None or second.deviation is None:
        return _judge_lead_from_one_seed(best, second)

    lead = abs((best.mean or 0) - (second.mean or 0))
    if lead <= max(best.deviation, second.deviation):
        return "The difference is within the variation between seeds, so it may be random."
    fewest_seeds = min(len(best.scores), len(second.scores))
    if fewest_seeds < _ENOUGH_SEEDS:
        too_few = f"{fewest_seeds} seeds are too few to be sure"
        return f"The difference is larger than the variation between seeds, but {too_few}."

    error_of_best = best.deviation / math.sqrt(len(best.scores))
    error_of_second = second.deviation / math.sqrt(len(second.scores))
    standard_error = math.hypot(error_of_best, error_of_second)
    if lead < _CLEAR_LEAD * standard_error:
        return "The difference is only a little larger than the variation between seeds, so it may be random."
    return "The difference is clearly larger than the variation between seeds."


def _judge_lead_from_one_seed(best: Group, second: Group) -> str:
    """Judge the lead if one of the groups has only one run.

    If both have only one, their saved predictions or their intervals show whether the eval set can tell them apart.
    """
    other_seeds = "Another seed may give a different result."
    runs = [*second.counted, *best.counted]
    if len(runs) == 2:
        second_run, best_run = runs
        if pair := compare_paired(second_run.per_example, best_run.per_example):
            paired = paired_in_words(pair, best_run.predicted, best_run.name)
            return sentences(paired, other_seeds if pair.is_significant else "")
        if best_run.interval and second_run.interval:
            if overlap(best_run.interval, second_run.interval):
                return "Their 95% intervals overlap, so the difference may be random."
            return f"Their 95% intervals do not overlap. {other_seeds}"
    return "With one seed, the difference may be random."


def _notes_on_counting(section: Section, already_named: Sequence[str]) -> list[str]:
    """Name the runs that enter no mean, and those that enter one although something is wrong with them."""
    without_score = []
    copies = []
    left_out = []
    unfinished = []
    with_errors = []
    for group in section.groups:
        for run in group.runs:
            if score_of(run, section.main, by_best=section.by_best) is None:
                without_score.append(run.name)
            elif run.name in group.copies:
                copies.append(run.name)
            elif run.name not in group.scores:
                left_out.append(run.name)
            elif run.status in UNFINISHED:
                unfinished.append(run.name)
            elif run.has_error and run.name not in already_named:
                with_errors.append(run.name)

    names_by_label = {
        "No usable score": without_score,
        "A copy of another run, and not in the mean": copies,
        "Unfinished, and not in the mean": left_out,
        "Unfinished, but ranked": unfinished,
        "Ranked despite an error": with_errors,
    }
    return [f"{label}: {listing(names, _MOST_NAMES + 1)}." for label, names in names_by_label.items() if names]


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
