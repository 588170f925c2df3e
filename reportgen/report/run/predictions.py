"""Makes the Predictions section and its part of report.json. Dataset text appears only in quoted examples."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from reportgen.analysis.predictions.scoring import Scored
from reportgen.report.run.label_tables import label_tables
from reportgen.report.run.transcript_tables import transcript_tables
from reportgen.report.table import Table
from reportgen.run import Ints
from reportgen.wording import count, in_percent, number, percent, sentences, whole


@dataclass(frozen=True)
class PredictionsSection:
    summary: str
    tables: list[Table]


def predictions_section(scored: Scored | None) -> PredictionsSection | None:
    """Return what the report says about the saved predictions, or None if there are none."""
    if scored is None:
        return None
    opening = f"{scored.file} has {count(scored.examples, 'example')}."
    if errors := scored.transcripts:
        wer, cer = (_with_interval(*scored.scores[name]) for name in ("wer", "cer"))
        kinds = (
            f"In {count(int(errors.words.sum()), 'word')} there are {count(errors.substitutions, 'substitution')}, "
            f"{count(errors.deletions, 'deletion')} and {count(errors.insertions, 'insertion')}."
        )
        summary = sentences(opening, f"Their WER is {wer} and their CER {cer}.", _match(scored), kinds, _empty(scored))
        return PredictionsSection(summary, transcript_tables(errors))
    if scored.labels:
        summary = sentences(opening, f"Their accuracy is {_with_interval(*scored.scores['accuracy'])}.", _match(scored))
        return PredictionsSection(summary, label_tables(scored.labels))
    if scored.answers:
        spread = f"The commonest of {len(scored.answers)} classes has {percent(scored.answers[0] / scored.examples)}."
        spread = spread if len(scored.answers) > 1 else "Every one gets the same class."
        return PredictionsSection(sentences(opening, spread, "With no references, they get no score."), [])
    lengths = _lengths("predictions", scored.lengths), _lengths("references", scored.reference_lengths)
    no_score = scored.remark or "They are neither transcripts nor classes with references, so they get no score."
    return PredictionsSection(sentences(opening, *lengths, _empty(scored), no_score), [])


def predictions_data(scored: Scored) -> dict[str, Any]:
    """Return the `predictions` of report.json."""
    data: dict[str, Any] = {
        "file": scored.file,
        "kind": scored.kind,
        "examples": scored.examples,
        "matches": scored.match and scored.match.metric.name,
        "empty": scored.empty,
    }
    if errors := scored.transcripts:
        data |= {"wer": errors.wer, "cer": errors.cer, "interval": list(errors.interval)}
        data |= {"substitutions": errors.substitutions, "deletions": errors.deletions, "insertions": errors.insertions}
    elif labels := scored.labels:
        data |= {"accuracy": labels.accuracy, "interval": list(scored.scores["accuracy"][1])}
        data |= {"labels": labels.names, "confusion": labels.confusion.tolist()}
    return data


def _with_interval(share: float, interval: tuple[float, float]) -> str:
    low, high = (in_percent(100 * end) for end in interval)
    return in_percent(100 * share) + f" (95% interval {low} to {high})" * (low != high)


def _match(scored: Scored) -> str:
    if scored.match:
        return f"That reproduces the logged {scored.match.metric.name}."
    return "That reproduces no logged score: the normalisation, the split or the weights may differ."


def _empty(scored: Scored) -> str:
    if not scored.empty:
        return "No output is empty."
    return f"Empty outputs: {whole(scored.empty)}, or {percent(scored.empty / scored.examples)}."


def _lengths(what: str, lengths: Ints | None) -> str:
    if lengths is None:
        return ""
    extent = f"{whole(lengths.min())} to {count(int(lengths.max()), 'word')}"
    return f"The {what} have {extent}, with a median of {number(float(np.median(lengths)))}."
