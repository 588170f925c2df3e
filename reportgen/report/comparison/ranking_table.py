"""Makes the tables of a comparison."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean, stdev
from urllib.parse import quote

from reportgen.analysis.comparison.digest import Digest
from reportgen.analysis.comparison.ranking import Group, Section, score_of
from reportgen.analysis.comparison.seeds import shared_setting
from reportgen.analysis.metrics.metric import Metric
from reportgen.analysis.predictions.paired import paired
from reportgen.analysis.result.score import why_not_publishable
from reportgen.charts.chart import css_colour
from reportgen.charts.comparison_charts import Colours
from reportgen.findings.check import SEVERITIES
from reportgen.findings.checks import all_checks
from reportgen.report.paired import p_in_words
from reportgen.report.run.details import setting_in_words
from reportgen.report.run.headline import STATUS_WORDS
from reportgen.report.table import (
    Cell,
    RunRow,
    Table,
    by_rows,
    count_cell,
    headings,
    number_cells,
    value_cells,
    value_style,
    without_empty_columns,
)
from reportgen.sources.find.naming import folder_name
from reportgen.wording import count, needs_an_exponent, tally_in_words, uncapitalised, whole, with_exponent

_MOST_OTHER_METRICS = 3


@dataclass(frozen=True)
class _RankingRow:
    group: Group
    run: Digest | None
    """The run, or None for the line of a group of several runs."""

    @property
    def is_member(self) -> bool:
        return self.run is not None and len(self.group.runs) > 1

    @property
    def name(self) -> str:
        if self.run and self.is_member:
            return self.run.name
        return self.group.name

    @property
    def runs(self) -> list[Digest]:
        return [self.run] if self.run else self.group.counted


def ranking_table(section: Section, colours: Colours) -> Table:
    """Return a table with a line for each group, and the group's runs beneath it."""
    lines = [line for group in section.groups for line in _lines(group)]
    columns: list[tuple[Cell, list[Cell]]] = [
        (Cell("Setting or run" if section.has_seeds else "Run"), [_name(line, colours) for line in lines]),
        (Cell("Rank"), [_rank(line) for line in lines]),
        *((Cell(name), _settings(name, lines)) for name in section.differing),
        *_score_columns(section, lines),
        (Cell("Runs"), [Cell() if line.run else _tally_of_runs(line.group) for line in lines]),
        (Cell("Status"), [_status(line) for line in lines]),
        (Cell("Steps"), [count_cell(line.run.global_step if line.run else None) for line in lines]),
        (Cell("Assessment"), [_assessment(line.run) if line.run else Cell() for line in lines]),
        (Cell("Findings"), [_findings(line.run) if line.run else Cell() for line in lines]),
    ]
    titles, cells = zip(*columns, strict=True)
    table = without_empty_columns(Table("Runs", list(titles), by_rows(cells), subjects=list(map(_subject, lines))))
    if not section.has_seeds:
        return table
    # Half of the columns are a group's and half a run's, so a dash in each of the others would be noise.
    return replace(table, rows=[[Cell("") if cell == Cell() else cell for cell in row] for row in table.rows])


def unranked_table(sections: Sequence[Section]) -> Table:
    """Return the table of the runs that are like no other. Each line names its own metric."""
    rows, subjects = [], []
    for section in sections:
        line, track = _RankingRow(section.groups[0], section.runs[0]), section.example
        run = section.runs[0]
        scores = [Cell(track.wording.title) if track else Cell()]
        scores += [_score_with_its_data(run, name) for name in (section.main, run.main_test)]
        rows.append(
            [_name(line, {}), *scores, _status(line), count_cell(run.global_step), _assessment(run), _findings(run)]
        )
        subjects.append(_subject(line))
    columns = headings("Run", "Main metric", "Result", "Test", "Status", "Steps", "Assessment", "Findings")
    return without_empty_columns(Table("Runs", columns, rows, subjects=subjects))


def _score_with_its_data(run: Digest, name: str | None) -> Cell:
    score = score_of(run, name, by_best=False)
    if name is None or score is None:
        return Cell()
    track = run.tracks[name]
    cell = _with_its_doubt(Cell(track.metric.show(score), score), run, name)
    return replace(cell, key=", ".join(filter(None, [str(track.data) if track.is_evaluated else "", cell.key])))


def paper_table(section: Section) -> Table:
    """Return a table for a paper, with a line for each group and the best score in bold."""
    lines = [_lines(group)[0] for group in section.groups]
    columns = [(Cell(name), _settings(name, lines)) for name in section.differing]
    if len({tuple(cell.text for cell in row) for row in by_rows([cells for _, cells in columns])}) < len(lines):
        columns.insert(0, (Cell("Run"), [Cell(line.group.name) for line in lines]))
    for name, metric in _metrics(section).items():
        cells = _means(metric, [_scores(line, name, by_best=section.by_best) for line in lines])
        is_main = name == section.main
        columns.append(
            (
                Cell(metric.label),
                [replace(one, best=is_main and line.group.rank == 1) for one, line in zip(cells, lines, strict=True)],
            )
        )
    if section.has_seeds:
        columns.append((Cell("Runs"), [count_cell(len(line.group.scores)) for line in lines]))
    titles, cells_by_column = zip(*columns, strict=True)
    note = "Mean and sample standard deviation over the runs of each setting." if section.has_seeds else ""
    return without_empty_columns(Table("Results", list(titles), by_rows(cells_by_column), note))


def _lines(group: Group) -> list[_RankingRow]:
    members = [_RankingRow(group, run) for run in group.runs]
    if len(members) > 1:
        return [_RankingRow(group, None), *members]
    return members


def _metrics(section: Section) -> dict[str, Metric]:
    """Return the headline metric, followed by its test score and a few others."""
    tracks = {name: track for run in section.runs for name, track in run.tracks.items() if track.score is not None}
    if section.main and section.example:
        tracks = {section.main: section.example} | tracks
    evaluated = [name for name, track in tracks.items() if name == section.main or track.is_evaluated]
    tested = [name for name in evaluated if name in {run.main_test for run in section.runs}]
    shown = dict.fromkeys([*evaluated[:1], *tested, *evaluated[1 : 1 + _MOST_OTHER_METRICS]])
    return {name: tracks[name].metric for name in shown}


def _score_columns(section: Section, lines: list[_RankingRow]) -> list[tuple[Cell, list[Cell]]]:
    columns = []
    for name, metric in _metrics(section).items():
        title, other_title = metric.label, "Best evaluation"
        if section.by_best:
            title, other_title = f"Best {metric.phrase}", "Result"
        scores = [_scores(line, name, by_best=section.by_best) for line in lines]
        cells = [
            _with_its_doubt(cell, line.run, name) for cell, line in zip(_means(metric, scores), lines, strict=True)
        ]
        columns.append((Cell(title, key=str(section.data_of(name) or "")), cells))
        if name != section.main:
            continue
        if section.baseline:
            columns.append(
                (Cell("Difference", key=f"from {section.baseline[0]}"), _differences(section, metric, lines, scores))
            )
            predicted = next((run.predicted for run in section.runs if run.predicted), "")
            columns.append(
                (Cell("On the same examples", key=str(predicted)), _paired_with_the_baseline(section, lines))
            )
        other = [_scores(line, name, by_best=not section.by_best) for line in lines]
        if other != scores:
            columns.append((Cell(other_title), _means(metric, other)))
    return columns


def _with_its_doubt(cell: Cell, run: Digest | None, name: str) -> Cell:
    """Mark a run's score if it is not known to be that of the saved weights."""
    if run is None or cell.value is None or name not in run.scores or why_not_publishable(run.scores[name]) is None:
        return cell
    return replace(cell, key="unconfirmed")


def _scores(line: _RankingRow, name: str, *, by_best: bool) -> list[float]:
    return [score for run in line.runs if (score := score_of(run, name, by_best=by_best)) is not None]


def _means(metric: Metric, scores: list[list[float]]) -> list[Cell]:
    cells = value_cells(metric, [fmean(own) if own else None for own in scores])
    style = value_style(metric, [fmean(own) for own in scores if own])
    for index, own in enumerate(scores):
        if len(own) > 1:
            cells[index] = replace(cells[index], text=f"{cells[index].text} ± {style(stdev(own))}")
    return cells


def _differences(section: Section, metric: Metric, lines: list[_RankingRow], scores: list[list[float]]) -> list[Cell]:
    name, base = section.baseline or ("", 0)
    differences = [round(fmean(own) - base, 12) if own else None for own in scores]
    cells = []
    for line, cell in zip(lines, number_cells(differences, 2 if metric.in_percent else 4), strict=True):
        if name == line.name:
            cell = Cell("baseline", 0)
        elif cell.value:
            verdict = "better" if metric.sign * cell.value < 0 else "worse"
            plus = "+" if cell.value > 0 else ""
            cell = replace(cell, text=f"{plus}{cell.text} {verdict}", tone=verdict)
        cells.append(cell)
    return cells


def _paired_with_the_baseline(section: Section, lines: list[_RankingRow]) -> list[Cell]:
    base = next((run for run in section.runs if section.baseline and run.name == section.baseline[0]), None)
    cells = []
    for line in lines:
        pair = paired(base.per_example, line.run.per_example) if base and line.run and line.run is not base else None
        cells.append(
            Cell(p_in_words(pair), pair.p, key=f"{pair.fixed} fixed, {pair.broken} broken") if pair else Cell()
        )
    return cells


def _name(line: _RankingRow, colours: Colours) -> Cell:
    colour = css_colour(colours[line.group.name]) if line.group.name in colours and not line.is_member else None
    if line.run is None:
        return Cell(line.group.short_name, colour=colour, best=True)
    return Cell(line.run.name, link=f"{quote(folder_name(line.run.name))}/report", colour=colour)


def _rank(line: _RankingRow) -> Cell:
    if line.is_member or line.group.rank is None:
        return Cell()
    return Cell(whole(line.group.rank), line.group.rank, best=line.group.rank == 1)


def _settings(name: str, lines: list[_RankingRow]) -> list[Cell]:
    """Return the cells of a setting. A run shows its own value only if its group has no common one."""
    cells = []
    for line in lines:
        value = shared_setting(line.group.runs, name)
        if line.is_member:
            value = shared_setting(line.runs, name) if value is None else None
        if value is None:
            cells.append(Cell())
        else:
            cells.append(Cell(setting_in_words(value), None if isinstance(value, str | bool) else value))
    if any(needs_an_exponent(cell.value) for cell in cells if cell.value):  # One notation for the column.
        return [replace(cell, text=with_exponent(cell.value)) if cell.value else cell for cell in cells]
    return cells


def _tally_of_runs(group: Group) -> Cell:
    counted, total = len(group.scores), len(group.runs)
    return Cell(whole(total) if counted == total else f"{whole(counted)} of {whole(total)}", counted)


def _status(line: _RankingRow) -> Cell:
    if line.run is None:
        return Cell()
    text = STATUS_WORDS[line.run.status]
    if line.is_member and line.run.name not in line.group.scores:
        text += ", not in the mean"
    return Cell(text, tone="error" if line.run.status == "crashed" else "")


def _assessment(run: Digest) -> Cell:
    answers = dict(run.assessment)
    overall = answers.pop("overall")
    reservations = [f"{question}:\N{NO-BREAK SPACE}{answer}" for question, answer in answers.items() if answer != "yes"]
    return Cell(overall.capitalize(), key=", ".join(reservations))


def _findings(run: Digest) -> Cell:
    """Return a cell that names the gravest fault, and that sorts by errors, then warnings, then notes."""
    tally: dict[str, int] = {
        severity: sum(remark.severity == severity for remark in run.remarks) for severity in SEVERITIES
    }
    weight = sum(amount * 100**place for place, amount in enumerate(reversed(tally.values())))
    faults = [remark for remark in run.remarks if remark.severity != "info"]
    if not faults:
        return Cell(tally_in_words(tally), weight, numeric=False)
    more = f" (and {count(len(faults) - 1, 'more fault')})" if len(faults) > 1 else ""
    return Cell(
        f"{faults[0].severity.capitalize()}: {uncapitalised(all_checks()[faults[0].id].title)}{more}",
        weight,
        tone=faults[0].severity,
        numeric=False,
    )


def _subject(line: _RankingRow) -> RunRow:
    if line.run is None:
        return RunRow(line.group.name, "group")
    tags = dict.fromkeys(tag for remark in line.run.remarks for tag in (remark.severity, remark.id))
    return RunRow(
        line.group.name, "member" if line.is_member else "run", line.run.name, line.run.status, " ".join(tags)
    )
