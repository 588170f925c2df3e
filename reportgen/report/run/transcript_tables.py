"""Makes the tables that show where a speech model's errors lie."""

from itertools import pairwise

import numpy as np

from reportgen.analysis.predictions.transcripts import Transcripts
from reportgen.report.table import Cell, Table, count_cell, headings
from reportgen.wording import in_percent, shortened, whole

_BANDS = {"None": 0, "Up to 10%": 0.1, "Up to 25%": 0.25, "Up to 50%": 0.5, "Up to 100%": 1, "Over 100%": np.inf}
_GROUPS_BY_LENGTH = 5
_LONGEST_QUOTATION = 1000


def transcript_tables(errors: Transcripts) -> list[Table]:
    """Return the spread of errors, the errors by length, and any quoted examples."""
    swaps = [[Cell(said), Cell(heard), count_cell(times)] for (said, heard), times in errors.confusions]
    worst = [
        [count_cell(one.number), count_cell(one.errors), Cell(shortened(one.marked, _LONGEST_QUOTATION))]
        for one in errors.worst
    ]
    marks = "Words in [-these-] marks are missing from the prediction, and those in {+these+} were put there."
    tables = [
        _spread(errors),
        _by_length(errors),
        Table("Commonest word confusions", headings("Reference", "Prediction", "Times"), swaps),
        Table("Worst examples", headings("Example", "Errors", "Differences"), worst, marks),
    ]
    return [table for table in tables if table.rows]


def _spread(errors: Transcripts) -> Table:
    bands = np.searchsorted(list(_BANDS.values()), errors.errors / np.maximum(errors.words, 1))
    counts = np.bincount(bands, minlength=len(_BANDS)).tolist()
    rows = [
        [Cell(band), count_cell(amount), _share(amount / len(bands), amount / max(counts))]
        for band, amount in zip(_BANDS, counts, strict=True)
    ]
    return Table("Errors by utterance", headings("Word errors", "Utterances", "Share"), rows)


def _by_length(errors: Transcripts) -> Table:
    """Group the utterances by their length, so that each group has about as many."""
    edges = np.quantile(errors.words, np.linspace(0, 1, _GROUPS_BY_LENGTH + 1)[1:], method="higher")
    groups = [
        (errors.words > low) & (errors.words <= high) for low, high in pairwise([0, *np.unique(edges[edges > 0])])
    ]
    rates = [float(errors.errors[group].sum() / errors.words[group].sum()) for group in groups]
    rows = []
    for group, rate in zip(groups, rates, strict=True):
        ends = dict.fromkeys([whole(errors.words[group].min()), whole(errors.words[group].max())])
        rows.append([Cell(" to ".join(ends)), count_cell(int(group.sum())), _share(rate, rate / (max(rates) or 1))])
    return Table("Errors by length", headings("Words in the reference", "Utterances", "WER"), rows if rows[1:] else [])


def _share(share: float, bar: float) -> Cell:
    return Cell(in_percent(100 * share), share, bar=bar)
