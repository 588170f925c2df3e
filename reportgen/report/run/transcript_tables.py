"""Makes the tables that show where a speech model's errors lie."""

from reportgen.analysis.predictions.scored import BANDS, Scored, Transcripts
from reportgen.analysis.predictions.speech_text import NORMALISATION
from reportgen.report.table import Cell, Table, count_cell, headings
from reportgen.wording import capitalised, in_percent, shortened, whole

_LONGEST_QUOTATION = 1000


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
