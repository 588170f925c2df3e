"""Makes the Predictions section and its part of report.json.

Transcripts get error rates and the causes of their errors, and classes get a confusion matrix. Both can also be
broken down by a column such as the speaker. Other outputs get no score, only a short description.

Text from the dataset appears only in quoted examples.
"""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from reportgen.analysis.facts import Facts
from reportgen.analysis.intervals import Interval
from reportgen.analysis.predictions.groups import FEWEST_RANKED, ExampleGroup
from reportgen.analysis.predictions.labels import Labels
from reportgen.analysis.predictions.paired import Family
from reportgen.analysis.predictions.scored import BANDS, Change, Recorded, Scored, Transcripts
from reportgen.analysis.predictions.speech_text import NORMALISATION
from reportgen.analysis.result.after_training import MOST_LISTED
from reportgen.analysis.result.score import Score
from reportgen.charts.chart import Chart
from reportgen.charts.run_charts import CAUSES_IN_WORDS, MOST_BARS, causes_chart, groups_chart, unique_slug
from reportgen.report.figures import Figure
from reportgen.report.paired import SCORE_NAMES
from reportgen.report.score_forms import ScoreForms
from reportgen.report.table import (
    MOST_UNFOLDED_ROWS,
    Cell,
    Table,
    columns_to_rows,
    count_cell,
    drop_empty_tables,
    headings,
    number_cells,
    row_limit_note,
)
from reportgen.run import Ints
from reportgen.wording import capitalised, count, in_percent, listing, number, percent, sentences, shortened, whole

_MOST_MATRIX_CLASSES = 12  # More do not fit a page.
_MOST_CONFUSED_PAIRS = 10
_NEARLY_ALL = 0.99  # A larger share may be rounded to "100%".
# Texts are shortened to this many characters.
_LONGEST_CLASS_NAME = 40
_LONGEST_QUOTATION = 1000


@dataclass(frozen=True)
class PredictionsSection:
    """What the report says about the saved predictions."""

    summary: str
    figures: list[Figure]
    tables: list[Table]


class _SectionBuilder:
    """Collects the sentences, figures and tables of the section."""

    def __init__(self, earlier_figures: Sequence[Figure], forms: ScoreForms) -> None:
        self.forms = forms
        self.earlier_figures = earlier_figures
        self.summary: list[str] = []
        self.figures: list[Figure] = []
        self.tables: list[Table] = []

    def free_slug(self, name: str) -> str:
        """Return a slug that no figure of the report has yet."""
        taken = [figure.slug for figure in (*self.earlier_figures, *self.figures)]
        return unique_slug(name, taken)

    def add_bar_chart(self, chart: Chart, caption: str) -> None:
        """Add a chart as the report's next figure."""
        figure_number = len(self.earlier_figures) + len(self.figures) + 1
        bars = [f"{bar.label} {bar.text}" for bar in chart.bars]
        alt = f"{chart.title}: {listing(bars)}."
        self.figures.append(Figure(figure_number, chart, caption, alt))


def predictions_section(facts: Facts, earlier: Sequence[Figure]) -> PredictionsSection | None:
    """Return what the report says about the saved predictions, if any. `earlier` has the figures so far."""
    scored = facts.predictions
    if scored is None:
        return None
    if not scored.scores:
        return PredictionsSection(_describe_unscored(scored), figures=[], tables=[])

    family = next(iter(scored.scores))  # The leading score is the first.
    forms = ScoreForms(facts)
    section = _SectionBuilder(earlier, forms)
    section.summary.append(_score_sentence(scored, family, forms))
    if scored.recorded:
        section.summary += _check_sentences(scored.recorded)
    else:
        section.summary.append(_match_sentence(facts.match))

    if scored.transcripts:
        section.tables += _transcript_tables(scored, scored.transcripts, forms)
        error_rate, _ = scored.scores[family]
        if error_rate:
            section.summary.append(_describe_main_cause(scored.transcripts))
            _add_error_causes(section, scored.transcripts, family)
    elif scored.labels:
        section.summary.append(_hidden_names_note(scored.labels))
        section.tables += _class_tables(scored.labels)

    for column in dict.fromkeys(group.by for group in scored.groups):
        _add_breakdown(section, scored, column, family)
    if scored.recorded and scored.recorded.check == "not-the-logged-score":
        return _disputed_section(scored, _logged_sentence(scored.recorded, facts), section)
    # A figure also goes on a card, away from the sentence that says that the decoding is unchecked.
    figures = section.figures if scored.is_trusted else []
    return PredictionsSection(sentences(*section.summary), figures, section.tables)


def _disputed_section(scored: Scored, logged_sentence: str, section: _SectionBuilder) -> PredictionsSection:
    """Return the section of predictions that may be wrongly decoded. It draws nothing and concludes nothing."""
    summary = [
        "These predictions do not match the logged score.",
        _score_sentence(scored, next(iter(scored.scores)), section.forms),
        logged_sentence,
        "The training script may decode or score differently, so the tables may not show the model's real errors.",
    ]
    if scored.labels:
        summary.append(_hidden_names_note(scored.labels))
    marked = [replace(table, title=f"{table.title}, not the logged score", folded=True) for table in section.tables]
    return PredictionsSection(sentences(*summary), figures=[], tables=marked)


def predictions_data(scored: Scored, match: Score | None) -> dict[str, Any]:
    """Return the `predictions` of report.json. `match` is the logged score that the predictions reproduce."""
    data: dict[str, Any] = {
        "file": scored.file,
        "kind": scored.kind,
        "examples": scored.examples,
        "matches": match.metric.name if match else None,
        "empty": scored.empty,
    }
    if recorded := scored.recorded:
        data["split"] = recorded.split
        data["set"] = recorded.set_name or None
        data["check"] = recorded.check
        data["normalisation"] = recorded.normalisation
    for family, (score, _) in scored.scores.items():
        data[family] = score

    if scored.transcripts:
        errors = scored.transcripts
        _, interval = scored.scores["wer"]
        data["interval"] = list(interval)
        data["substitutions"] = errors.substitutions
        data["deletions"] = errors.deletions
        data["insertions"] = errors.insertions
        data["loops"] = errors.loops
        data["normalised"] = {
            "rule": NORMALISATION,
            "wer": errors.normalised_wer,
            "cer": errors.normalised_cer,
            "wer_ignoring_spaces": errors.wer_ignoring_spaces,
        }
    elif scored.labels:
        _, interval = scored.scores["accuracy"]
        data["interval"] = list(interval)
        data["unlabelled"] = scored.unlabelled
        data["labels"] = scored.labels.names
        data["confusion"] = scored.labels.counts

    if scored.scores:
        data["groups"] = [_group_data(group, next(iter(scored.scores))) for group in scored.groups]
    if scored.per_example:
        data["per_example"] = asdict(scored.per_example)
    return data


def _group_data(group: ExampleGroup, family: Family) -> dict[str, Any]:
    score, interval = _group_score(group, family)
    return {
        "by": group.by,
        "name": group.name,
        "examples": group.examples,
        family: score,
        "interval": list(interval),
    }


# The summary


def _describe_unscored(scored: Scored) -> str:
    """Describe predictions that have no score: the classes that were predicted, or else the lengths of the texts."""
    parts = [f"{scored.file} has {count(scored.examples, 'example')}."]
    if len(scored.answers) == 1:
        parts.append("All are predicted as the same class.")
    elif scored.answers:
        share = percent(scored.answers[0] / scored.examples)
        parts.append(
            f"The model predicts {len(scored.answers)} classes, and the most frequent one for {share} of the examples."
        )
    elif scored.kind == "texts":
        for texts, (fewest, median, most) in scored.lengths.items():
            words = f"{whole(fewest)} to {count(most, 'word')}"
            parts.append(f"The {texts} have {words}, with a median of {number(median)}.")
        if scored.empty:
            share = percent(scored.empty / scored.examples)
            parts.append(f"Empty outputs: {whole(scored.empty)} ({share}).")

    if scored.remark:
        parts.append(scored.remark)
    else:
        parts.append("No score is computed, because that needs transcripts or class labels with references.")
    return sentences(*parts)


def _score_sentence(scored: Scored, family: Family, forms: ScoreForms) -> str:
    score, (low, high) = scored.scores[family]
    noun = "labelled example" if scored.unlabelled else "example"
    examples = count(scored.examples, noun)
    source = scored.file
    if recorded := scored.recorded:
        source = f"the {recorded.split} set {recorded.set_name}".strip()
    text = f"{capitalised(SCORE_NAMES[family])} is {forms.text(family, score)} on the {examples} of {source}"
    if low < high and scored.is_trusted:
        interval = f"95% interval {forms.text(family, low)} to {forms.text(family, high)}"
        if scored.resampled_by:
            interval += f", resampled by {scored.resampled_by}"
        text += f" ({interval})"
    return f"{text}."


def _check_sentences(recorded: Recorded) -> list[str]:
    """Say which logged score the callback's predictions reproduce, and how."""
    if recorded.logged is None:
        return ["The evaluation logged no score, so the decoding of these predictions is unchecked."]
    key, _ = recorded.logged
    parts = [f"The predictions reproduce the logged {key}."]
    if recorded.normalisation:
        parts.append(f"Normalisation: {recorded.normalisation}.")
    if recorded.empty_references:
        parts.append(f"Both scores leave out {count(recorded.empty_references, 'example')} with an empty reference.")
    if recorded.repeats:
        parts.append(
            f"The logged score also counts {count(recorded.repeats, 'duplicate')} added to fill the last batch."
        )
    return parts


def _logged_sentence(recorded: Recorded, facts: Facts) -> str:
    """Give the logged score that the callback's predictions fail to reproduce, as the rest of the report shows it."""
    if recorded.logged is None:
        return ""
    key, value = recorded.logged
    score = facts.score_named(key)
    return f"The logged {key} is {score.metric.show(value) if score else number(value)}."


def _match_sentence(match: Score | None) -> str:
    if match:
        return f"The predictions reproduce the logged {match.metric.name}."
    return "The predictions reproduce no logged score."


def _percentage(fraction: float) -> str:
    """Write 0.1234 as 12.34%."""
    return in_percent(100 * fraction)


def _percentage_cell(fraction: float, bar: float = 0) -> Cell:
    return Cell(_percentage(fraction), fraction, bar=bar)


# Transcripts


def _add_error_causes(section: _SectionBuilder, errors: Transcripts, family: Family) -> None:
    """Count the errors by kind, and add a chart if they have several causes."""
    edits = (
        f"Word errors: {count(errors.substitutions, 'substitution')}, {count(errors.deletions, 'deletion')} "
        f"and {count(errors.insertions, 'insertion')} in {count(errors.words, 'word')}."
    )
    causes = [cause for cause, rate in errors.parts.items() if rate]
    if len(causes) > 1:
        section.add_bar_chart(causes_chart(errors, SCORE_NAMES[family]), caption=edits)
    else:
        section.summary.append(edits)


def _describe_main_cause(errors: Transcripts) -> str:
    """Name a known cause of most errors, and count the loops. Nothing is known about the other errors."""
    parts = []
    cause = max(errors.parts, key=lambda cause: errors.parts[cause])
    share = errors.share_of(cause)
    if cause not in ("wrong-text", "loops") and share > 1 / 2:
        parts.append(f"{capitalised(_share_of_errors(share))} come from {CAUSES_IN_WORDS[cause]}.")
    if errors.loops:
        verb = "accounts" if errors.loops == 1 else "account"
        outputs = count(errors.loops, "output")
        parts.append(f"{outputs} with a repetition loop {verb} for {_share_of_errors(errors.share_of('loops'))}.")
    return sentences(*parts)


def _share_of_errors(share: float) -> str:
    if share == 1:
        return "all errors"
    if share > _NEARLY_ALL:
        return "almost all errors"
    return f"{percent(share)} of the errors"


def _transcript_tables(scored: Scored, errors: Transcripts, forms: ScoreForms) -> list[Table]:
    """Return the error rates under each rule, the spread of errors, the errors by length, and any quoted examples."""
    if errors.is_unspaced:
        rate_name, length_unit = "CER", "Characters"
    else:
        rate_name, length_unit = "WER", "Words"
    tables = [
        _error_rates_table(scored, errors, forms),
        _errors_by_utterance_table(scored, errors, rate_name),
        _errors_by_length_table(errors, rate_name, length_unit, forms),
        _word_confusions_table(errors),
        _worst_examples_table(errors),
    ]
    return drop_empty_tables(tables)


def _error_rates_table(scored: Scored, errors: Transcripts, forms: ScoreForms) -> Table:
    """Return WER and CER for the text as it was saved, and under two ever more lenient rules."""
    wer, _ = scored.scores["wer"]
    cer, _ = scored.scores["cer"]
    is_normalised = scored.recorded and scored.recorded.normalisation
    rows = [
        [
            Cell("As in the logged score" if is_normalised else "As saved"),
            forms.cell("wer", wer),
            forms.cell("cer", cer),
        ],
        [
            Cell(capitalised(NORMALISATION)),
            forms.cell("wer", errors.normalised_wer),
            forms.cell("cer", errors.normalised_cer),
        ],
    ]
    if errors.wer_ignoring_spaces != errors.normalised_wer:
        rows.append([Cell("Also ignoring spaces"), forms.cell("wer", errors.wer_ignoring_spaces), Cell()])
    return Table("Error rates", headings("Text", "WER", "CER"), rows)


def _errors_by_utterance_table(scored: Scored, errors: Transcripts, rate_name: str) -> Table:
    """Return how many utterances fall into each band of the error rate, such as "Over 10 to 25%"."""
    rows = []
    for band, utterances in zip(BANDS, errors.bands, strict=False):
        share = _percentage_cell(utterances / scored.examples, bar=utterances / max(errors.bands))
        rows.append([Cell(band), count_cell(utterances), share])
    columns = headings(rate_name, "Utterances", "Share")
    return Table("Errors by utterance", columns, rows, folded=True)


def _errors_by_length_table(errors: Transcripts, rate_name: str, length_unit: str, forms: ScoreForms) -> Table:
    """Return the error rate for each range of lengths. With one range there is nothing to compare, so no rows."""
    rows = []
    if len(errors.by_length) > 1:
        highest_rate = max(rate for _, _, _, rate in errors.by_length) or 1
        for shortest, longest, utterances, rate in errors.by_length:
            lengths = whole(shortest)
            if longest != shortest:
                lengths += f" to {whole(longest)}"
            rate_cell = forms.cell("cer" if errors.is_unspaced else "wer", rate, bar=rate / highest_rate)
            rows.append([Cell(lengths), count_cell(utterances), rate_cell])
    columns = headings(length_unit, "Utterances", rate_name)
    return Table("Errors by length", columns, rows, folded=True)


def _word_confusions_table(errors: Transcripts) -> Table:
    rows = []
    for (reference, prediction), times in errors.confusions:
        rows.append([Cell(reference), Cell(prediction), count_cell(times)])
    return Table("Most frequent substitutions", headings("Reference", "Prediction", "Count"), rows)


def _worst_examples_table(errors: Transcripts) -> Table:
    rows = []
    for example in errors.worst:
        differences = Cell(shortened(example.marked, _LONGEST_QUOTATION), changes=_first_changes(example.changes))
        rows.append([count_cell(example.number), count_cell(example.errors), differences])
    if all(example.changes for example in errors.worst):
        note = "Words that are struck out are only in the reference, and underlined words are only in the prediction."
    else:  # Examples that an earlier release remembered have only their marked text.
        note = "[-word-] is only in the reference, and {+word+} is only in the prediction."
    return Table("Worst examples", headings("Example", "Errors", "Differences"), rows, note)


def _first_changes(changes: Sequence[Change]) -> list[tuple[str, str]]:
    """Return as many parts of an example as fit in a quotation. An ellipsis stands for the rest."""
    kept: list[tuple[str, str]] = []
    room = _LONGEST_QUOTATION
    for kind, words in changes:
        if room <= 0:
            return [*kept, ("same", "…")]
        # No part takes all the room, or a long start without an error would hide every difference.
        quoted = shortened(words, _LONGEST_QUOTATION // 4)
        kept.append((kind, quoted))
        room -= len(quoted) + 1
    return kept


# Classes


def _hidden_names_note(labels: Labels) -> str:
    if not labels.hidden:
        return ""
    return (
        f"Class names are hidden for privacy. Letters replace them in order of size, starting with {labels.hidden[0]}."
    )


def _class_tables(labels: Labels) -> list[Table]:
    """Return the confusion matrix, the most confused pairs, and the scores of each class."""
    names = [shortened(name, _LONGEST_CLASS_NAME) for name in labels.names]
    # The confusion matrix without the right answers, which are on its diagonal.
    mistakes = labels.confusion - np.diag(labels.confusion.diagonal())
    tables = [
        _confusion_matrix_table(labels, names, mistakes),
        _confused_pairs_table(labels, names, mistakes),
        _scores_by_class_table(labels, names),
    ]
    return drop_empty_tables(tables)


def _confusion_matrix_table(labels: Labels, names: list[str], mistakes: Ints) -> Table:
    """Return the confusion matrix. Of many classes, it shows those that take part in the most mistakes."""
    mistakes_by_class = mistakes.sum(axis=0) + mistakes.sum(axis=1)
    worst_first = np.argsort(-mistakes_by_class, kind="stable")
    shown = np.sort(worst_first[:_MOST_MATRIX_CLASSES])
    counts = labels.confusion[np.ix_(shown, shown)]
    titles = [names[index] for index in shown]

    note = "Rows are true classes, and columns are predicted classes. Correct predictions are in bold."
    if len(shown) < len(names):
        taken_for_others = labels.support[shown] - counts.sum(axis=1)
        counts = np.column_stack([counts, taken_for_others])
        titles.append("All others")
        note += f" Of {whole(len(names))} classes, the {len(shown)} with the most errors are shown."

    rows = []
    for true, row_counts in enumerate(counts.tolist()):
        row_total = sum(row_counts) or 1
        cells = [Cell(titles[true])]
        for predicted, times in enumerate(row_counts):
            cells.append(Cell(whole(times), times, best=predicted == true, shade=times / row_total))
        rows.append(cells)
    return Table("Confusion matrix", headings("True class", *titles), rows, note, is_a_matrix=True)


def _confused_pairs_table(labels: Labels, names: list[str], mistakes: Ints) -> Table:
    """Return the commonest mistakes. With two classes it has no rows, and the matrix shows both kinds of mistake."""
    rows = []
    if len(names) > 2:
        # These are indices into the flattened matrix.
        commonest_first = np.argsort(-mistakes, axis=None, kind="stable")
        for index in commonest_first[:_MOST_CONFUSED_PAIRS].tolist():
            true, predicted = divmod(index, len(names))
            times = int(mistakes[true, predicted])
            if times:
                share = times / int(labels.support[true])
                share_cell = Cell(percent(share), share)
                rows.append([Cell(names[true]), Cell(names[predicted]), count_cell(times), share_cell])
    columns = headings("True class", "Predicted as", "Count", "Share of true class")
    return Table("Most confused pairs", columns, rows)


def _scores_by_class_table(labels: Labels, names: list[str]) -> Table:
    precision, recall, f1 = labels.by_class()
    columns = [
        [Cell(name) for name in names],
        number_cells(precision.tolist(), decimals=3),
        number_cells(recall.tolist(), decimals=3),
        number_cells(f1.tolist(), decimals=3),
        [count_cell(examples) for examples in labels.support.tolist()],
    ]
    rows = columns_to_rows(columns)
    titles = headings("Class", "Precision", "Recall", "F1", "Support")
    return Table("Scores by class", titles, rows, folded=len(rows) > MOST_UNFOLDED_ROWS)


# Groups of examples


def _add_breakdown(section: _SectionBuilder, scored: Scored, column: str, family: Family) -> None:
    """Add a table of the score for each value of a column, such as each speaker.

    If at least two groups are large enough to rank, a sentence and a chart compare them.
    """
    groups = [group for group in scored.groups if group.by == column]
    section.tables.append(_groups_table(groups, family, section.forms))

    ranked = [group for group in groups if group.is_ranked]
    if len(ranked) > 1:
        rate_name = "error rate" if scored.labels else SCORE_NAMES[family]
        section.summary.append(_describe_hardest_group(ranked, rate_name))
        chart = groups_chart(section.free_slug(f"by {column}"), ranked, rate_name)
        section.add_bar_chart(chart, _groups_caption(groups, ranked))


def _groups_table(groups: list[ExampleGroup], family: Family, forms: ScoreForms) -> Table:
    rows = []
    for group in groups[:MOST_LISTED]:
        score, (low, high) = _group_score(group, family)
        name = Cell(group.name, key="" if group.is_ranked else "too few examples to rank")
        interval = Cell(f"{forms.text(family, low)} to {forms.text(family, high)}", low)
        rows.append([name, count_cell(group.examples), forms.cell(family, score), interval])

    column = groups[0].by
    score_name = capitalised(SCORE_NAMES[family])
    titles = headings(capitalised(column), "Examples", score_name, "95% interval")
    note = row_limit_note(len(groups))
    return Table(f"{score_name} by {column}", titles, rows, note, folded=True)


def _group_score(group: ExampleGroup, family: Family) -> tuple[float, Interval]:
    """Return a group's score and its interval. A group stores its error rate, and accuracy is 1 minus that."""
    if family == "accuracy":
        low, high = group.interval
        return 1 - group.error_rate, (1 - high, 1 - low)
    return group.error_rate, group.interval


def _describe_hardest_group(ranked: list[ExampleGroup], rate_name: str) -> str:
    """Name the groups with the highest and the lowest error rate, and say so if their intervals overlap."""
    worst, best = ranked[0], ranked[-1]
    worst_rate = _percentage(worst.error_rate)
    best_rate = _percentage(best.error_rate)
    if worst_rate == best_rate:
        return ""
    text = (
        f"By {worst.by}, the highest {rate_name} is {worst_rate} ({worst.name}), "
        f"and the lowest is {best_rate} ({best.name})."
    )
    if worst.interval[0] <= best.interval[1]:
        return f"{text} Their 95% intervals overlap, so the difference may be random."
    return text


def _groups_caption(groups: list[ExampleGroup], ranked: list[ExampleGroup]) -> str:
    parts = ["Lines show 95% intervals. The number of examples is in brackets."]
    if len(ranked) > MOST_BARS:
        parts.append(f"The worst {MOST_BARS} of {whole(len(ranked))} groups are shown.")
    too_small = len(groups) - len(ranked)
    if too_small:
        parts.append(f"Not shown: {count(too_small, 'group')} with fewer than {FEWEST_RANKED} examples.")
    return sentences(*parts)
