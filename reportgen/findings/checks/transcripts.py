"""Checks what saved transcripts show and the error rate hides."""

from reportgen.analysis.facts import Facts
from reportgen.config.schema import Thresholds
from reportgen.findings.check import BREAKDOWNS, Check, Finding, Outcome
from reportgen.wording import percent, whole

_FEW = 0.25  # Of the outputs. If more of them loop, the model itself has failed.


@Check("unknown-references", "References that the vocabulary cannot spell", incidental=True, question="learned")
def _unknown_references(facts: Facts, settings: Thresholds) -> Outcome:
    if not (facts.predictions and (transcripts := facts.predictions.transcripts)):
        return "not-applicable"
    if transcripts.share_unknown < settings["share"]:
        return "passed"
    return Finding(
        severity="error",
        title="The vocabulary does not fit the text",
        evidence=f"{percent(transcripts.share_unknown)} of the references is <unk>, so the score means nothing.",
        advice="Check the tokenizer's language and alphabet, and the case of the text.",
    )


@Check("decoding-loops", "Outputs that loop", explained_by=BREAKDOWNS, incidental=True)
def _decoding_loops(facts: Facts, settings: Thresholds) -> Outcome:
    if not (facts.predictions and (transcripts := facts.predictions.transcripts)):
        return "not-applicable"
    examples, share = facts.predictions.examples, transcripts.share_of("loops")
    if share < settings["share"] or transcripts.loops > _FEW * examples:
        return "passed"
    amount = f"{whole(transcripts.loops)} of {whole(examples)}"
    return Finding(
        severity="warning",
        title="Decoding loops make most of the errors",
        evidence=f"Outputs that repeat themselves, {amount}, make {percent(share)} of the errors.",
        advice="Mend the decoding: limit the length, or try no_repeat_ngram_size or a temperature fallback.",
        spoils="nothing",
    )
