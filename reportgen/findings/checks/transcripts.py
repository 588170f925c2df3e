"""Checks a speech model's error rate, and what its saved transcripts show that the rate hides."""

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check, Finding, Outcome
from reportgen.findings.signals.chance import find_high_error_rate
from reportgen.wording import percent, whole

_MAX_LOOPING_SHARE = 0.25  # Of the outputs. If more of them loop, the model itself has failed.


@Check(
    "unknown-references",
    "Unknown tokens in the references",
    incidental=True,
    question="learned",
)
def _unknown_references(facts: Facts, settings: Thresholds) -> Outcome:
    predictions = facts.predictions
    if predictions is None or predictions.transcripts is None or not predictions.is_trusted:
        return "not-applicable"
    share_unknown = predictions.transcripts.share_unknown
    if share_unknown < settings["share"]:
        return "passed"
    return Finding(
        severity="error",
        title="The tokenizer's vocabulary does not cover the references",
        evidence=f"{percent(share_unknown)} of the reference text is <unk>, so the error rate is not meaningful.",
        advice="Check the tokenizer's language and alphabet, and the case of the text.",
    )


@Check("decoding-loops", "Decoding loops", explained_by=BREAKDOWNS, incidental=True)
def _decoding_loops(facts: Facts, settings: Thresholds) -> Outcome:
    """Find a few outputs that repeat themselves, and so cause a large share of all errors."""
    predictions = facts.predictions
    if predictions is None or predictions.transcripts is None or not predictions.is_trusted:
        return "not-applicable"
    share_of_errors = predictions.transcripts.share_of("loops")
    if share_of_errors < settings["share"]:
        return "passed"
    loops = predictions.transcripts.loops
    if loops > _MAX_LOOPING_SHARE * predictions.examples:
        return "not-applicable"
    amount = f"{whole(loops)} of {whole(predictions.examples)} transcripts"
    return Finding(
        severity="warning",
        title="Decoding loops cause a large share of the errors",
        evidence=f"Repeated text in {amount} causes {percent(share_of_errors)} of the errors.",
        advice="Limit the generation length, or try no_repeat_ngram_size or a temperature fallback.",
        spoils="nothing",
    )


@Check("high-wer", "A WER of 80% or more", explained_by=(*BREAKDOWNS, "no-progress", "at-chance"))
def _high_wer(facts: Facts, _: Thresholds) -> Outcome:
    """Find a model that gets many letters right and few words. One that gets neither right is `at-chance`."""
    if not any(score.family == "wer" and score.scale for score in facts.scores):
        return "not-applicable"
    high = find_high_error_rate(facts)
    if high is None:
        return "passed" if facts.run.has_ended else "inconclusive"
    return Finding(
        severity="warning",
        title=high.title,
        evidence=high.evidence,
        advice="Read some transcripts, and check their spaces, case and punctuation against the references.",
        series=high.metric.name,
        spoils="nothing",
    )
