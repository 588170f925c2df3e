"""The comparison page."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from reportgen.analysis.comparison import Digest, Group, comparable_groups, cost
from reportgen.analysis.metric import Metric
from reportgen.charts.chart import Chart
from reportgen.charts.overlays import overlays, run_colours
from reportgen.charts.palette import css_colour
from reportgen.config.schema import Config
from reportgen.report.captions import legend_note
from reportgen.report.details import setting_in_words
from reportgen.report.figure import Figure
from reportgen.report.table import Cell, Table, headings, step_cell, value_cells, without_empty_columns
from reportgen.report.verdict import STATUS_WORDS
from reportgen.sources.naming import folder_name
from reportgen.sources.setup import SHOWN_WHEN_SET
from reportgen.wording import count, listing, sentences, tally_in_words, whole


@dataclass(frozen=True)
class Index:
    data: dict[str, Any]
    title: str
    summary: str
    table: Table
    failures: Sequence[tuple[str, str]]
    figures: list[Figure]
    colours_note: str


def make_index(
    runs: Sequence[Digest],
    tallies: Mapping[str, Mapping[str, int]],
    failures: Sequence[tuple[str, str]],
    config: Config,
) -> Index:
    """`tallies` has each run's count of findings, and `failures` the name and reason of each unreadable run."""
    runs = sorted(runs, key=lambda run: run.name)  # The order of the arguments must not matter.
    groups = comparable_groups(runs)
    colours = run_colours(runs, groups, config.comparison.highlight)
    charts = overlays(runs, colours, config.comparison)
    chosen = "The best of the ranked runs" if len(groups) < len(runs) else "The first runs"
    grey = len(runs) - len(colours)
    return Index(
        data={
            "schema": 1,
            "runs": [{"name": run.name, "group": run.name, "result": run.result} for run in runs],
            "groups": [],
        },
        title=config.title or f"Comparison of {count(len(runs) + len(failures), 'run')}",
        summary=_summary(groups),
        table=_table(groups, tallies, colours),
        failures=failures,
        figures=[_captioned(number, chart, runs, colours) for number, chart in enumerate(charts, 1)],
        colours_note=f"{chosen} are in colour, and the other {grey} are grey." if grey else "",
    )


def _captioned(number: int, chart: Chart, runs: Sequence[Digest], colours: Mapping[str, int]) -> Figure:
    drawn = {curve.label for curve in chart.curves}
    metrics = {
        run.name: one for run in runs if run.name in drawn for one in run.metrics.values() if one.label == chart.title
    }
    lasts = [f"{name} {one.show(one.series.values[-1])}" for name, one in metrics.items() if name in colours]
    course = f"{chart.title} of {count(len(metrics), 'run')}."
    if lasts:
        course += f" Last logged values: {listing(lasts, 8)}."
    smoothed = "Long logs are smoothed." if any(curve.trend for curve in chart.curves) else ""
    return Figure(number, chart, sentences(course, smoothed, legend_note(chart)), course)


def _summary(groups: Sequence[Group]) -> str:
    basis = "the same metrics on evaluation sets of the same size"
    if all(len(group.runs) == 1 for group in groups):
        return "These runs are not ranked: nothing in their logs shows that any two were evaluated on the same task."
    if len(groups) > 1:
        return f"Runs are ranked only within a group that logs {basis}. Ranks of different groups cannot be compared."
    name, top = groups[0].metric or "", groups[0].runs[0]
    leaders = [run.name for run in groups[0].runs if cost(run, name) == cost(top, name)]
    metric = top.metrics[name]
    lead = f"{listing(leaders, 3)} {'has' if len(leaders) == 1 else 'share'} the best {metric.phrase}"
    return f"{lead}, {metric.show(top.scores.get(name, math.nan))}. The runs look comparable: they log {basis}."


def _table(groups: Sequence[Group], tallies: Mapping[str, Mapping[str, int]], colours: Mapping[str, int]) -> Table:
    runs = [run for group in groups for run in group.runs]
    names = dict.fromkeys(name for run in runs for name in run.settings)
    differing = [name for name in names if _differs(name, runs)]
    rows = []
    for number, group in enumerate(groups, 1):
        for run in group.runs:
            name = group.metric or next(iter(run.scores), "")
            metric = run.metrics.get(name)
            colour = css_colour(colours[run.name]) if run.name in colours else None
            rows.append(
                [
                    Cell(run.name, link=f"{quote(folder_name(run.name))}/report", colour=colour),
                    step_cell(number if len(groups) > 1 and len(group.runs) > 1 else None),
                    _rank(run, group),
                    Cell(STATUS_WORDS[run.status]),
                    step_cell(run.global_step),
                    _findings_cell(tallies[run.name]),
                    Cell(metric.label) if metric else Cell(),
                    *_result_and_best(metric, run.scores.get(name)),
                    *(_setting_cell(run, name) for name in differing),
                ]
            )
    columns = ["Run", "Group", "Rank", "Status", "Steps", "Findings", "Main metric", "Result", "Best"]
    return without_empty_columns(Table("Runs", headings(*columns, *differing), rows))


def _differs(setting: str, runs: Sequence[Digest]) -> bool:
    """A switch such as fp16 is recorded only where it is on, so among runs with arguments its absence counts."""
    recorded = [
        run for run in runs if setting in run.settings or ("seed" in run.settings and setting in SHOWN_WHEN_SET)
    ]
    return len({run.settings.get(setting) for run in recorded}) > 1


def _findings_cell(counts: Mapping[str, int]) -> Cell:
    """Sorted by errors, then warnings, then notes."""
    weight = sum(amount * 100**place for place, amount in enumerate(reversed([*counts.values()])))
    return Cell(tally_in_words(counts), weight, numeric=False)


def _rank(run: Digest, group: Group) -> Cell:
    if len(group.runs) < 2 or not group.metric:
        return Cell()
    own = cost(run, group.metric)
    rank = 1 + sum(cost(other, group.metric) < own for other in group.runs)
    return Cell(whole(rank), rank, best=rank == 1)


def _result_and_best(metric: Metric | None, score: float | None) -> list[Cell]:
    if metric is None:
        return [Cell(), Cell()]
    return value_cells(metric, [score, metric.best.value if metric.best and metric.eval_set else None])


def _setting_cell(run: Digest, name: str) -> Cell:
    value = run.settings.get(name)
    return Cell() if value is None else Cell(setting_in_words(value), None if isinstance(value, str | bool) else value)
