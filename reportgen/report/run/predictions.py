"""Makes the Predictions section and its part of report.json. Dataset text appears only in quoted examples."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.intervals import Interval
from reportgen.analysis.predictions.groups import FEWEST_RANKED, ExampleGroup
from reportgen.analysis.predictions.labels import Labels
from reportgen.analysis.predictions.paired import Family
from reportgen.analysis.predictions.scored import BANDS, Scored, Transcripts
from reportgen.analysis.predictions.speech_text import NORMALISATION
from reportgen.analysis.result.after_training import MOST_LISTED
from reportgen.analysis.result.score import Score
from reportgen.charts.chart import Chart
from reportgen.charts.run_charts import MOST_BARS, PARTS, groups_chart, parts_chart, unique_slug
from reportgen.report.figures import Figure
from reportgen.report.paired import SCORE_NAMES
from reportgen.report.table import FOLDED_FROM, Cell, Table, by_rows, count_cell, cut_note, headings, number_cells
from reportgen.wording import capitalised, count, in_percent, listing, number, percent, sentences, shortened, whole

_NO_MATCH = "That reproduces no logged score: the normalisation, the split or the weights may differ."

_CLASSES_IN_THE_MATRIX = 12  # More do not fit a page.
_MOST_PAIRS = 10
_LONGEST_NAME = 40

_LONGEST_QUOTATION = 1000


@dataclass(frozen=True)
class PredictionsSection:
    summary: str
    figures: list[Figure]
    tables: list[Table]


def predictions_section(facts: Facts, earlier: Sequence[Figure]) -> PredictionsSection | None:
    """Return what the report says about the saved predictions, if any. `earlier` has the figures so far."""
    scored = facts.predictions
    if scored is None:
        return None
    opening = f"{scored.file} has {count(scored.examples, 'example')}"
    if not scored.scores:
        return PredictionsSection(sentences(f"{opening}.", *_unscored(scored)), [], [])
    family, (score, (low, high)) = next(iter(scored.scores.items()))
    basis = f" over each {scored.resampled_by}" if scored.resampled_by else ""
    interval = f" (95% interval {in_percent(100 * low)} to {in_percent(100 * high)}{basis})" if low < high else ""
    match = f"That reproduces the logged {facts.match.metric.name}." if facts.match else _NO_MATCH
    parts, tables = [f"{opening}, with {SCORE_NAMES[family]} {in_percent(100 * score)}{interval}.", match], []
    captioned: list[tuple[Chart, str]] = []
    if errors := scored.transcripts:
        tables = transcript_tables(scored, errors)
        if score:
            parts.insert(0, _what_dominates(errors))
            if sum(map(bool, errors.parts.values())) > 1:
                captioned.append((parts_chart(errors, SCORE_NAMES[family]), _kinds(errors)))
            else:
                parts.append(_kinds(errors))
    elif scored.labels:
        tables = label_tables(scored.labels)
    for by in dict.fromkeys(group.by for group in scored.groups):
        groups = [group for group in scored.groups if group.by == by]
        tables.append(_group_table(groups, family))
        if len(ranked := [group for group in groups if group.is_ranked]) > 1:
            slug = unique_slug(f"by {by}", [*(one.slug for one in earlier), *(chart.slug for chart, _ in captioned)])
            rate = "error rate" if scored.labels else SCORE_NAMES[family]
            parts.append(_hardest(ranked, rate))
            captioned.append((groups_chart(slug, ranked, rate), _on_the_groups(groups, ranked)))
    figures = [
        Figure(number, chart, caption, f"{chart.title}: {listing([f'{bar.label} {bar.text}' for bar in chart.bars])}.")
        for number, (chart, caption) in enumerate(captioned, len(earlier) + 1)
    ]
    return PredictionsSection(sentences(*parts), figures, tables)


def predictions_data(scored: Scored, match: Score | None) -> dict[str, Any]:
    """Return the `predictions` of report.json."""
    data: dict[str, Any] = {
        "file": scored.file,
        "kind": scored.kind,
        "examples": scored.examples,
        "matches": match and match.metric.name,
        "empty": scored.empty,
    }
    data |= {family: score for family, (score, _) in scored.scores.items()}
    if errors := scored.transcripts:
        data |= {"interval": list(scored.scores["wer"][1]), "substitutions": errors.substitutions}
        data |= {"deletions": errors.deletions, "insertions": errors.insertions, "loops": errors.loops}
        data["normalised"] = {
            "rule": NORMALISATION,
            "wer": errors.normalised_wer,
            "cer": errors.normalised_cer,
            "wer_ignoring_spaces": errors.wer_ignoring_spaces,
        }
    elif labels := scored.labels:
        data |= {"interval": list(scored.scores["accuracy"][1]), "labels": labels.names, "confusion": labels.counts}
    if each := scored.per_example:
        data["groups"] = [
            {"by": one.by, "name": one.name, "examples": one.examples, each.score: score, "interval": list(interval)}
            for one in scored.groups
            for score, interval in [_score_of(one, each.score)]
        ]
        data["per_example"] = asdict(each)
    return data


def _what_dominates(errors: Transcripts) -> str:
    part = max(errors.parts, key=errors.parts.__getitem__)
    share = errors.share_of(part)
    loops = f" Outputs that loop: {whole(errors.loops)}, with {percent(errors.share_of('loops'))} of the errors."
    amount = f"The largest share of the errors, {percent(share)}, comes"
    if share > 1 / 2:
        amount = "All errors come" if share == 1 else f"Most errors, {percent(share)}, come"
    return f"{amount} from {PARTS[part]}.{loops if errors.loops else ''}"


def _kinds(errors: Transcripts) -> str:
    return (
        f"In {count(errors.words, 'word')} there are {count(errors.substitutions, 'substitution')}, "
        f"{count(errors.deletions, 'deletion')} and {count(errors.insertions, 'insertion')}."
    )


def _hardest(ranked: list[ExampleGroup], rate: str) -> str:
    worst, best = ranked[0], ranked[-1]
    ends = [in_percent(100 * group.error_rate) for group in (worst, best)]
    if ends[0] == ends[1]:
        return f"No {worst.by} is harder than another."
    if worst.interval[0] <= best.interval[1]:
        return f"The {worst.by} with the highest {rate} is {worst.name} ({ends[0]}), but none is clearly harder."
    return f"The hardest {worst.by} is {worst.name}, with {rate} {ends[0]} against {ends[1]} for the easiest."


def _on_the_groups(groups: list[ExampleGroup], ranked: list[ExampleGroup]) -> str:
    small = len(groups) - len(ranked)
    return sentences(
        "Lines are 95% intervals, and brackets give the number of examples.",
        f"These are the worst {MOST_BARS} of {whole(len(ranked))}." if len(ranked) > MOST_BARS else "",
        f"Left out {count(small, 'group')} with fewer than {FEWEST_RANKED} examples." if small else "",
    )


def _score_of(group: ExampleGroup, family: Family) -> tuple[float, Interval]:
    if family == "accuracy":
        return 1 - group.error_rate, (1 - group.interval[1], 1 - group.interval[0])
    return group.error_rate, group.interval


def _group_table(groups: list[ExampleGroup], family: Family) -> Table:
    rows = []
    for group in groups[:MOST_LISTED]:
        score, interval = _score_of(group, family)
        name = Cell(group.name, key="" if group.is_ranked else "too few to rank")
        ends = " to ".join(in_percent(100 * end) for end in interval)
        rows.append([name, count_cell(group.examples), Cell(in_percent(100 * score), score), Cell(ends, interval[0])])
    title, score_name = capitalised(groups[0].by), capitalised(SCORE_NAMES[family])
    columns = headings(title, "Examples", score_name, "95% interval")
    return Table(f"{score_name} for each {groups[0].by}", columns, rows, cut_note(len(groups)), folded=True)


def _unscored(scored: Scored) -> Iterator[str]:
    if len(scored.answers) == 1:
        yield "Every one gets the same class."
    elif scored.answers:
        yield f"The commonest of {len(scored.answers)} classes has {percent(scored.answers[0] / scored.examples)}."
    else:
        for what, (fewest, median, most) in scored.lengths.items():
            yield f"The {what} have {whole(fewest)} to {count(most, 'word')}, with a median of {number(median)}."
        if scored.empty:
            yield f"Empty outputs: {whole(scored.empty)}, or {percent(scored.empty / scored.examples)}."
    yield scored.remark or "They are neither transcripts nor classes with references, so they get no score."


def label_tables(labels: Labels) -> list[Table]:
    """Return the confusion matrix, the most confused pairs, and the scores of each class."""
    names = [shortened(name, _LONGEST_NAME) for name in labels.names]
    return [table for table in (_matrix(labels, names), _pairs(labels, names), _by_class(labels, names)) if table.rows]


def _matrix(labels: Labels, names: list[str]) -> Table:
    mistakes = labels.confusion - np.diag(labels.confusion.diagonal())
    shown = np.sort(np.argsort(-(mistakes.sum(axis=0) + mistakes.sum(axis=1)), kind="stable")[:_CLASSES_IN_THE_MATRIX])
    counts, titles = labels.confusion[np.ix_(shown, shown)], [names[index] for index in shown]
    note = "Each row is a true class, and each column a predicted one. Right answers are in bold."
    if len(shown) < len(names):
        counts, titles = np.column_stack([counts, labels.support[shown] - counts.sum(axis=1)]), [*titles, "All others"]
        note += (
            f" These are the {len(shown)} of {whole(len(names))} classes with the most mistakes; report.json has all."
        )
    rows = []
    for row, own in enumerate(counts.tolist()):
        cells = [
            Cell(whole(times), times, best=row == column, shade=times / (sum(own) or 1))
            for column, times in enumerate(own)
        ]
        rows.append([Cell(titles[row]), *cells])
    return Table("Confusion matrix", headings("True class", *titles), rows, note, is_a_matrix=True)


def _pairs(labels: Labels, names: list[str]) -> Table:
    mistakes = labels.confusion - np.diag(labels.confusion.diagonal())
    rows = []
    for place in np.argsort(-mistakes, axis=None, kind="stable")[:_MOST_PAIRS].tolist():
        true, predicted = divmod(place, len(names))
        if times := int(mistakes[true, predicted]):
            share = times / int(labels.support[true])
            rows.append([Cell(names[true]), Cell(names[predicted]), count_cell(times), Cell(percent(share), share)])
    titles = headings("True class", "Taken for", "Times", "Share of the class")
    return Table("Most confused pairs", titles, rows if len(names) > 2 else [])


def _by_class(labels: Labels, names: list[str]) -> Table:
    scores = [number_cells(column.tolist(), decimals=3) for column in labels.by_class()]
    rows = by_rows([headings(*names), *scores, list(map(count_cell, labels.support.tolist()))])
    titles = headings("Class", "Precision", "Recall", "F1", "Support")
    return Table("Scores by class", titles, rows, folded=len(rows) > FOLDED_FROM)


def transcript_tables(scored: Scored, errors: Transcripts) -> list[Table]:
    """Return the error rates under each rule, the spread of errors, the errors by length, and any quoted examples."""
    rate, unit = ("CER", "Characters") if errors.is_unspaced else ("WER", "Words")
    rules = [
        [Cell("As saved"), _share(scored.scores["wer"][0]), _share(scored.scores["cer"][0])],
        [Cell(capitalised(NORMALISATION)), _share(errors.normalised_wer), _share(errors.normalised_cer)],
        [Cell("That, and ignoring spacing"), _share(errors.wer_ignoring_spaces), Cell()],
    ]
    bands = [
        [Cell(band), count_cell(amount), _share(amount / scored.examples, amount / max(errors.bands))]
        for band, amount in zip(BANDS, errors.bands, strict=False)
    ]
    highest = max((own for *_, own in errors.by_length), default=0) or 1
    lengths = [
        [Cell(" to ".join(map(whole, dict.fromkeys([low, high])))), count_cell(amount), _share(own, own / highest)]
        for low, high, amount, own in errors.by_length
    ]
    swaps = [[Cell(said), Cell(heard), count_cell(times)] for (said, heard), times in errors.confusions]
    worst = [
        [count_cell(one.number), count_cell(one.errors), Cell(shortened(one.marked, _LONGEST_QUOTATION))]
        for one in errors.worst
    ]
    marks = "Words in [-these-] marks are missing from the prediction, and those in {+these+} were put there."
    tables = [
        Table("Error rates", headings("Text", "WER", "CER"), rules),
        Table("Errors by utterance", headings(rate, "Utterances", "Share"), bands, folded=True),
        Table("Errors by length", headings(unit, "Utterances", rate), lengths if lengths[1:] else [], folded=True),
        Table("Commonest word confusions", headings("Reference", "Prediction", "Times"), swaps),
        Table("Worst examples", headings("Example", "Errors", "Differences"), worst, marks),
    ]
    return [table for table in tables if table.rows]


def _share(share: float, bar: float = 0) -> Cell:
    return Cell(in_percent(100 * share), share, bar=bar)
