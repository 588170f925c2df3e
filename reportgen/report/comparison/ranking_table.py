"""Makes the tables of a comparison: the ranking, a shorter form of it for a paper, and the list of unranked runs.

In the ranking, a group of several runs has a row of its own above the rows of its members:

    Setting or run       Rank   WER             learning_rate   Runs   Status
    learning_rate=0.003  1      12.00% ± 1.41   0.003           2
      lr0.003-seed1             11.00%                                 Healthy
      lr0.003-seed2             13.00%                                 Healthy
    lr0.01-seed1         2      20.00%          0.01                   Unclear

The columns that matter most come first, so that a phone shows the score and a narrow page can fold the last ones.

The ranking and the paper's table are made column by column, because the numbers of a column are written in one style.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from typing import NamedTuple
from urllib.parse import quote

from reportgen.analysis.comparison.digest import Digest, Track
from reportgen.analysis.comparison.ranking import Group, Section, SectionBaseline, score_of, scores_of
from reportgen.analysis.comparison.seeds import shared_setting
from reportgen.analysis.comparison.settings_tried import drop_groups_with_unknown_settings, settings_tried
from reportgen.analysis.comparison.spelling import Spelling
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.paired import compare_paired
from reportgen.analysis.result.score import why_not_publishable
from reportgen.charts.chart import css_colour
from reportgen.charts.comparison_charts import Colours
from reportgen.findings.check import SEVERITIES
from reportgen.findings.checks import all_checks
from reportgen.report.comparison.fitting import ENDING, FINDINGS, STATUS, UNKNOWN_ENDING
from reportgen.report.health import BEST_TO_WORST, Health, health_of
from reportgen.report.paired import p_in_words
from reportgen.report.run.headline import STATUS_WORDS
from reportgen.report.table import (
    Cell,
    RunRow,
    Table,
    columns_to_rows,
    count_cell,
    drop_empty_columns,
    headings,
    number_cells,
    value_cells,
    value_style,
)
from reportgen.run import PositionUnit, Setting
from reportgen.sources.find.naming import folder_name
from reportgen.wording import count, tally_in_words, uncapitalised, whole

_MOST_OTHER_METRICS = 3
_UNCONFIRMED = "unconfirmed"
_DECIMALS_OF_A_TIE = 12  # A difference that is only floating-point error is neither better nor worse.


@dataclass(frozen=True)
class _RankingRow:
    group: Group
    run: Digest | None
    """The run, or None for the row of a group of several runs."""

    @property
    def is_member(self) -> bool:
        """Return whether this is the row of a run beneath the row of its group."""
        return self.run is not None and len(self.group.runs) > 1

    @property
    def name(self) -> str:
        if self.run and self.is_member:
            return self.run.name
        return self.group.label

    @property
    def runs(self) -> list[Digest]:
        """Return the runs whose scores the row shows."""
        if self.run:
            return [self.run]
        return self.group.counted


class _RankingColumn(NamedTuple):
    heading: Cell
    cells: list[Cell]


def ranking_table(section: Section, colours: Colours) -> Table:
    """Return a table with a row for each group, and the group's runs beneath it."""
    rows = []
    for group in section.groups:
        rows += _rows_of(group)

    def column(heading: Cell, make_cell: Callable[[_RankingRow], Cell]) -> _RankingColumn:
        return _RankingColumn(heading, [make_cell(row) for row in rows])

    units = {run.unit for run in section.runs}
    name_title = "Setting or run" if section.has_seeds else "Run"
    main_scores, other_scores = _score_columns(section, rows)
    settings = _setting_columns(section, rows, _varied_settings_first(section))
    if all(group.is_named_after_settings and len(group.runs) > 1 for group in section.groups):
        details = [*other_scores, *settings]  # The first column has the settings already.
    else:
        details = [*settings, *other_scores]
    columns = [
        column(Cell(name_title), lambda row: _name_cell(row, colours)),
        column(Cell("Rank"), _rank_cell),
        *main_scores,
        *details,
        column(Cell("Runs"), _run_count_cell),
        column(STATUS, _status_cell),
        column(ENDING, _ending_cell),
        column(Cell(_length_title(units)), lambda row: _length_cell(row, units)),
        column(FINDINGS, _findings_cell),
    ]
    table = _join_columns("Runs", columns)
    table = replace(table, subjects=[_subject_of(row) for row in rows], note=_unconfirmed_note(table.rows))
    if section.has_seeds:
        # Half of the columns are a group's and half a run's, so a dash in each of the others would be noise.
        table = replace(table, rows=[_remove_dashes(cells) for cells in table.rows])
    return table


def paper_table(section: Section) -> Table:
    """Return a table for a paper, with a row for each group and the best score in bold."""
    rows = [_rows_of(group)[0] for group in section.groups]
    columns = _setting_columns(section, rows, section.differing)
    if _count_distinct_rows(columns) < len(rows):  # The settings do not tell all groups apart.
        names = [Cell(row.group.label) for row in rows]
        columns.insert(0, _RankingColumn(Cell("Run"), names))

    for name, metric in _metrics_to_show(section).items():
        cells = _mean_cells(metric, _scores_by_row(rows, name, by_best=section.by_best))
        for index, row in enumerate(rows):
            if name == section.main and row.group.rank == 1:
                cells[index] = replace(cells[index], best=True)
        columns.append(_RankingColumn(Cell(metric.label), cells))

    note = ""
    if section.has_seeds:
        run_counts = [count_cell(len(row.group.scores)) for row in rows]
        columns.append(_RankingColumn(Cell("Runs"), run_counts))
        note = "Mean ± sample standard deviation of the runs with the same settings."
    return replace(_join_columns("Results", columns), note=note)


def unranked_table(sections: Sequence[Section]) -> Table:
    """Return the table of the runs that are like no other. Each row names its own metric."""
    rows = []
    subjects = []
    units = {section.runs[0].unit for section in sections}
    for section in sections:
        run = section.runs[0]
        row = _RankingRow(section.groups[0], run)
        headline = section.headline_track
        cells = [
            _name_cell(row, colours={}),
            Cell(headline.wording.title) if headline else Cell(),
            _unranked_score_cell(run, section.main),
            _unranked_score_cell(run, run.main_test),
            _status_cell(row),
            _ending_cell(row),
            _length_cell(row, units),
            _findings_cell(row),
        ]
        rows.append(cells)
        subjects.append(_subject_of(row))
    columns = headings("Run", "Main metric", "Score", "Test score")
    columns += [STATUS, ENDING, Cell(_length_title(units)), FINDINGS]
    return drop_empty_columns(Table("Runs", columns, rows, _unconfirmed_note(rows), subjects=subjects))


def write_score(section: Section, name: str | None, score: float) -> str:
    """Write a score, or a mean of scores, as its column in the ranking does."""
    metric = section.tracks_of(name)[0].metric
    column = scores_of(section.runs, name, by_best=section.by_best)
    return value_cells(metric, [score, *column])[0].text


def write_deviation(section: Section, deviation: float) -> str:
    """Write a standard deviation of the headline score as the ranking does."""
    metric = section.tracks_of(section.main)[0].metric
    column = scores_of(section.runs, section.main, by_best=section.by_best)
    return value_style(metric, column)(deviation)


def outcome_cells(run: Digest) -> list[Cell]:
    """Return a run's status, ending and findings."""
    row = _row_of_run(run)
    return [_status_cell(row), _ending_cell(row), _findings_cell(row)]


def subject_of_run(run: Digest) -> RunRow:
    """Return what the page needs to filter the row of a run."""
    return _subject_of(_row_of_run(run))


def health_of_run(run: Digest) -> Health:
    """Return the status that the run's own page shows."""
    return health_of(run.assessment["overall"], [remark.severity for remark in run.remarks])


def _row_of_run(run: Digest) -> _RankingRow:
    return _RankingRow(Group(run.name, run.name, [run], {}), run)


def _rows_of(group: Group) -> list[_RankingRow]:
    rows = [_RankingRow(group, run) for run in group.runs]
    if len(rows) > 1:
        rows.insert(0, _RankingRow(group, None))
    return rows


def _join_columns(title: str, columns: Sequence[_RankingColumn]) -> Table:
    """Return a table of the columns that are not empty."""
    titles = [column.heading for column in columns]
    rows = columns_to_rows([column.cells for column in columns])
    return drop_empty_columns(Table(title, titles, rows))


def _count_distinct_rows(columns: Sequence[_RankingColumn]) -> int:
    texts = set()
    for cells in columns_to_rows([column.cells for column in columns]):
        texts.add(tuple(cell.text for cell in cells))
    return len(texts)


def _remove_dashes(cells: list[Cell]) -> list[Cell]:
    return [Cell("") if cell == Cell() else cell for cell in cells]


def _subject_of(row: _RankingRow) -> RunRow:
    """Return what a row stands for, by which the page filters it."""
    if row.run is None:
        return RunRow(row.group.label, "group")
    tags = []
    for remark in row.run.remarks:
        tags += [remark.severity, remark.id]
    return RunRow(
        group=row.group.label,
        kind="member" if row.is_member else "run",
        name=row.run.name,
        status=f"{health_of_run(row.run).id} {row.run.status}",
        findings=" ".join(dict.fromkeys(tags)),
    )


# The columns of settings.


def _varied_settings_first(section: Section) -> list[str]:
    """Return the settings that differ. One that only follows another, as lora_alpha may, comes last."""
    varied = settings_tried(drop_groups_with_unknown_settings(section))
    return [*varied, *(name for name in section.differing if name not in varied)]


def _setting_columns(section: Section, rows: list[_RankingRow], names: Sequence[str]) -> list[_RankingColumn]:
    return [_RankingColumn(Cell(name), _setting_cells(name, rows, section.spelling)) for name in names]


def _setting_cells(name: str, rows: list[_RankingRow], spelling: Spelling) -> list[Cell]:
    cells = []
    for row in rows:
        value = _setting_to_show(name, row)
        if value is None:
            cells.append(Cell())
        elif isinstance(value, str | bool):
            cells.append(Cell(spelling.write(name, value)))
        else:
            cells.append(Cell(spelling.write(name, value), value))
    return cells


def _setting_to_show(name: str, row: _RankingRow) -> Setting | None:
    """Return a row's value of a setting. A member shows its own value only if its group has no common one."""
    common = shared_setting(row.group.runs, name)
    if not row.is_member:
        return common
    if common is None:
        return shared_setting(row.runs, name)
    return None


# The columns of scores.


def _metrics_to_show(section: Section) -> dict[str, Metric]:
    """Return the headline metric, followed by its test score and a few other eval metrics."""
    tracks: dict[str, Track] = {}
    if section.main and section.headline_track:  # It comes first, and is shown even if no run has a score.
        tracks[section.main] = section.headline_track
    for run in section.runs:
        for name, track in run.tracks.items():
            if track.score is not None:
                tracks[name] = track

    candidates = [name for name, track in tracks.items() if name == section.main or track.is_evaluated]
    test_names = {run.main_test for run in section.runs}
    tested = [name for name in candidates if name in test_names]
    names = [*candidates[:1], *tested, *candidates[1 : 1 + _MOST_OTHER_METRICS]]
    return {name: tracks[name].metric for name in names}


def _score_columns(section: Section, rows: list[_RankingRow]) -> tuple[list[_RankingColumn], list[_RankingColumn]]:
    """Return the columns of the headline score and its test score, and those of the other scores."""
    main_names = {section.main, *(run.main_test for run in section.runs)}
    main_columns: list[_RankingColumn] = []
    other_columns: list[_RankingColumn] = []
    for name, metric in _metrics_to_show(section).items():
        title = f"Best {metric.phrase}" if section.by_best else metric.label
        heading = Cell(title, key=str(section.data_of(name) or ""))
        scores = _scores_by_row(rows, name, by_best=section.by_best)
        cells = _mean_cells(metric, scores)
        for index, row in enumerate(rows):
            if row.run:
                cells[index] = _mark_if_unconfirmed(cells[index], row.run, name)
        columns = main_columns if name in main_names else other_columns
        columns.append(_RankingColumn(heading, cells))
        if name != section.main:
            continue

        if section.baseline:
            columns.append(_difference_column(section.baseline, metric, rows, scores))
            columns.append(_paired_column(section.baseline, section, rows))
        # Of the result and the best evaluation, the one that does not rank the runs is shown only if it differs.
        other_scores = _scores_by_row(rows, name, by_best=not section.by_best)
        if other_scores != scores:
            other_title = "Result" if section.by_best else "Best evaluation"
            other_heading = Cell(other_title, key=metric.phrase)
            other_columns.append(_RankingColumn(other_heading, _mean_cells(metric, other_scores)))
    return main_columns, other_columns


def _scores_by_row(rows: list[_RankingRow], name: str, *, by_best: bool) -> list[list[float]]:
    return [scores_of(row.runs, name, by_best=by_best) for row in rows]


def _mean_cells(metric: Metric, scores_by_row: list[list[float]]) -> list[Cell]:
    """Return each row's mean score, with the standard deviation if the row has several scores."""
    means = [fmean(scores) if scores else None for scores in scores_by_row]
    cells = value_cells(metric, means)
    style = value_style(metric, [mean for mean in means if mean is not None])
    for index, scores in enumerate(scores_by_row):
        if len(scores) > 1:
            text = f"{cells[index].text} ± {style(stdev(scores))}"
            cells[index] = replace(cells[index], text=text)
    return cells


def _mark_if_unconfirmed(cell: Cell, run: Digest, name: str) -> Cell:
    """Mark a run's score if it is not known to be that of the saved weights."""
    if cell.value is None or name not in run.scores:
        return cell
    if why_not_publishable(run.scores[name]):
        return replace(cell, key=_UNCONFIRMED, tone=_UNCONFIRMED)
    return cell


def _unconfirmed_note(rows: list[list[Cell]]) -> str:
    """Explain the mark of an unconfirmed score, if a cell has it."""
    for cells in rows:
        if any(cell.tone == _UNCONFIRMED for cell in cells):
            return "An unconfirmed score may not be that of the saved model. The run's report says why."
    return ""


def _difference_column(
    baseline: SectionBaseline, metric: Metric, rows: list[_RankingRow], scores_by_row: list[list[float]]
) -> _RankingColumn:
    """Return each row's difference from the baseline, marked as better or worse."""
    differences: list[float | None] = []
    for scores in scores_by_row:
        if scores:
            differences.append(round(fmean(scores) - baseline.score, _DECIMALS_OF_A_TIE))
        else:
            differences.append(None)
    decimals = 2 if metric.in_percent else 4

    cells = []
    for row, cell in zip(rows, number_cells(differences, decimals), strict=True):
        # A run that is alone in its group has one row, under the name of the group.
        if row.name == baseline.name or (row.run and row.run.name == baseline.name):
            cell = Cell("baseline", 0)
        elif cell.value:
            verdict = "better" if metric.sign * cell.value < 0 else "worse"
            plus = "+" if cell.value > 0 else ""
            cell = replace(cell, text=f"{plus}{cell.text} {verdict}", tone=verdict)
        cells.append(cell)
    return _RankingColumn(Cell("Difference", key=f"from {baseline.name}"), cells)


def _paired_column(baseline: SectionBaseline, section: Section, rows: list[_RankingRow]) -> _RankingColumn:
    """Return each run's paired test against the baseline. The column is empty unless the baseline names a run."""
    baseline_runs = [run for run in section.runs if run.name == baseline.name]
    cells = []
    for row in rows:
        if baseline_runs and row.run:
            cells.append(_paired_cell(baseline_runs[0], row.run))
        else:
            cells.append(Cell())
    predicted = [run.predicted for run in section.runs if run.predicted]
    data = str(predicted[0]) if predicted else ""
    return _RankingColumn(Cell("Paired test", key=data), cells)


def _paired_cell(baseline: Digest, run: Digest) -> Cell:
    if run is baseline:
        return Cell()
    pair = compare_paired(baseline.per_example, run.per_example)
    if pair is None:
        return Cell()
    return Cell(p_in_words(pair), pair.p, key=f"better on {whole(pair.fixed)}, worse on {whole(pair.broken)}")


def _unranked_score_cell(run: Digest, name: str | None) -> Cell:
    """Return a score with its data in small print, because each unranked run has other data."""
    score = score_of(run, name, by_best=False)
    if name is None or score is None:
        return Cell()
    track = run.tracks[name]
    cell = _mark_if_unconfirmed(Cell(track.metric.show(score), score), run, name)
    small_print = []
    if track.is_evaluated:
        small_print.append(str(track.data))
    if cell.key:
        small_print.append(cell.key)
    return replace(cell, key=", ".join(small_print))


# The cells that describe a run or a group. A cell that does not apply to its row is empty.


def _name_cell(row: _RankingRow, colours: Colours) -> Cell:
    colour = None
    if row.group.name in colours and not row.is_member:
        colour = css_colour(colours[row.group.name])
    if row.run is None:
        return Cell(row.group.label, colour=colour, best=True)
    folder = quote(folder_name(row.run.name))
    return Cell(row.run.name, link=f"{folder}/report", colour=colour)


def _rank_cell(row: _RankingRow) -> Cell:
    rank = row.group.rank
    if row.is_member or rank is None:
        return Cell()
    return Cell(whole(rank), rank, best=rank == 1)


def _run_count_cell(row: _RankingRow) -> Cell:
    """Return how many runs enter a group's mean, as in "3" or "2 of 3"."""
    if row.run:
        return Cell()
    counted = len(row.group.scores)
    total = len(row.group.runs)
    if counted == total:
        return Cell(whole(total), counted)
    return Cell(f"{whole(counted)} of {whole(total)}", counted)


def _status_cell(row: _RankingRow) -> Cell:
    """Return a cell such as "Healthy", which sorts from the best status to the worst."""
    if row.run is None:
        return Cell()
    health = health_of_run(row.run)
    return Cell(health.word, BEST_TO_WORST.index(health), tone=health.id, numeric=False)


def _ending_cell(row: _RankingRow) -> Cell:
    if row.run is None:
        return Cell()
    text = UNKNOWN_ENDING.text if row.run.status == "unknown" else STATUS_WORDS[row.run.status]
    if row.run.name in row.group.copies:
        text += ", a copy, not in the mean"
    elif row.is_member and row.run.name not in row.group.scores:
        text += ", not in the mean"
    return Cell(text, tone="error" if row.run.status == "crashed" else "")


def _length_title(units: set[PositionUnit]) -> str:
    """Return the heading for the lengths of runs that are counted in these units."""
    if len(units) != 1:
        return "Length"
    (unit,) = units
    return f"{unit.capitalize()}s"


def _length_cell(row: _RankingRow, units: set[PositionUnit]) -> Cell:
    """Return how far a run got. If the table's runs have several units, the cell names its own."""
    if row.run is None or row.run.global_step is None:
        return Cell()
    cell = count_cell(row.run.global_step)
    if len(units) == 1:
        return cell
    return replace(cell, text=count(row.run.global_step, row.run.unit))


def _findings_cell(row: _RankingRow) -> Cell:
    """Return a cell that names the gravest fault, and that sorts by errors, then warnings, then notes."""
    if row.run is None or not row.run.remarks:
        return Cell()
    severities = [remark.severity for remark in row.run.remarks]
    tally: dict[str, int] = {severity: severities.count(severity) for severity in SEVERITIES}
    # Each severity takes two digits, so 1 error, 2 warnings and 3 notes give 10203.
    sort_value = 0
    for amount in tally.values():
        sort_value = 100 * sort_value + amount

    faults = [remark for remark in row.run.remarks if remark.severity != "info"]
    if not faults:
        return Cell(tally_in_words(tally), sort_value, numeric=False)
    gravest = faults[0]
    title = uncapitalised(all_checks()[gravest.id].title)
    text = f"{gravest.severity.capitalize()}: {title}"
    if len(faults) > 1:
        text += f" (and {len(faults) - 1} more)"
    return Cell(text, sort_value, tone=gravest.severity, numeric=False)
