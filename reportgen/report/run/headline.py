"""Puts together what a reader sees first: the verdict, the main scores, and the four answers.

A verdict gives the run's health, any fault, how far an unfinished run got, and the scores, in this order:

    Healthy. Validation WER is 1.56% for the saved model (step 90). Test WER is 1.31%.

The terminal and report.json give the verdict whole. A page shows its parts, with each score only in its tile.
"""

import math
from dataclasses import dataclass, replace

from reportgen.analysis.facts import Facts
from reportgen.analysis.intervals import Interval
from reportgen.analysis.metrics.eval_sets import VALIDATION
from reportgen.analysis.metrics.labels import in_words
from reportgen.analysis.predictions.scoring import interval_of_a_match
from reportgen.analysis.result.score import DISPROOFS, Score
from reportgen.analysis.result.support import are_far_apart, interval_of
from reportgen.findings.assessment import Answer
from reportgen.findings.check import Finding, Question
from reportgen.findings.checks import all_checks
from reportgen.findings.diagnosis import Diagnosis
from reportgen.findings.signals.chance import cer_of_unspaced_text
from reportgen.findings.signals.shortfall import measure_shortfall
from reportgen.report.health import Health, health_of
from reportgen.report.run.saved_model import checkpoint_name, missing_evaluation_sentence, model_with_step, which_model
from reportgen.run import UNFINISHED, Point, Run
from reportgen.wording import capitalised, count, duration, in_percent, rough, sentences

_TINY_SET_EXAMPLES = 10  # With fewer, a reader must know that a single example can decide the verdict.

_QUESTIONS = {
    "ended": "Finished",
    "learned": "Learned",
    "stable": "Stable",
    "kept": "Best checkpoint saved",
}

STATUS_WORDS = {
    "finished": "Finished",
    "early-stopped": "Stopped early",
    "incomplete": "Incomplete",
    "crashed": "Crashed",
    "unknown": "Status unknown",
}


@dataclass(frozen=True)
class Tile:
    """One prominent number at the top of the report, such as the test score."""

    label: str
    value: str
    note: str


@dataclass(frozen=True)
class Headline:
    """The top of a run's report."""

    health: Health
    summary: str
    """The sentences of the verdict that follow the word for the health."""
    problem: str
    """The fault or the doubt, and how far an unfinished run got. It is empty if there is nothing to say."""
    about: str
    """The model, the dataset, the steps and the run time, as far as they are known."""
    result: str
    """Which model the tiles are of, and what else a reader needs to weigh them."""
    advice: str
    """What to do about a crash. A page shows it beneath the verdict, and not again among the findings."""
    tiles: list[Tile]
    answers: list[tuple[str, Answer]]
    """Each question of the assessment in words, with its answer."""

    @property
    def verdict(self) -> str:
        """Return the whole verdict as plain text."""
        return f"{self.health.word}. {self.summary}"


def headline(facts: Facts, diagnosis: Diagnosis) -> Headline:
    """Return the top of the report."""
    problem = sentences(problems_in_words(facts, diagnosis), ending_in_words(facts.run))
    remarks = sentences(
        _better_step_sentence(facts, diagnosis), _tiny_set_sentence(facts), _unspaced_script_sentence(facts)
    )
    test_gap = _test_gap_sentence(facts)
    summary = sentences(problem, _result_sentence(facts), remarks, _test_sentence(facts), test_gap)

    answers = []
    for question, answer in diagnosis.assessment.answers.items():
        if _verdict_gives_evidence(question, answer, facts, diagnosis):
            answer = answer._replace(evidence="")
        answers.append((_question_label(question, answer, facts, diagnosis), answer))
    crash = _decisive_crash(diagnosis)
    advice = sentences(crash.way_back, crash.advice) if crash else ""
    return Headline(
        health=run_health(diagnosis),
        summary=summary,
        problem=problem,
        about=_about(facts),
        result=sentences(_result_below_tiles(facts), remarks, test_gap),
        advice=advice,
        tiles=_tiles(facts),
        answers=answers,
    )


def run_health(diagnosis: Diagnosis) -> Health:
    """Return the health of a diagnosed run."""
    return health_of(diagnosis.assessment.overall, [finding.severity for finding in diagnosis.findings])


def findings_below_verdict(diagnosis: Diagnosis) -> list[Finding]:
    """Return the findings to list, without the advice that the top of the report has already given."""
    quoted = _fault_in_saved_files(diagnosis) or _decisive_crash(diagnosis)
    findings = []
    for finding in diagnosis.findings:
        findings.append(replace(finding, advice="", way_back="") if finding is quoted else finding)
    return findings


def _question_label(question: Question, answer: Answer, facts: Facts, diagnosis: Diagnosis) -> str:
    """Return the label of an answer. A "yes" is shown without its evidence, so its label must be true by itself."""
    if question == "kept" and answer.answer == "yes":
        weights = facts.result.weights
        if any(score.better for score in facts.result.leading):
            return f"{capitalised(weights.words.name)} is near the best"
        if not weights.is_best:  # The Trainer may have selected another checkpoint, by another metric.
            return f"{capitalised(weights.words.name)} is the best"
        return "Best checkpoint selected" if weights.is_assumed else "Best checkpoint saved"
    if question == "stable" and answer.answer == "yes":  # Scores may swing all the same.
        if facts.kind == "reinforcement":
            return "No lasting KL jump"
        has_fault = any(fault.is_fault and all_checks()[fault.id].question == "stable" for fault in diagnosis.findings)
        return "No lasting harm" if has_fault else "Stable training loss"
    # A better checkpoint may well have been saved too.
    if question == "kept" and answer.answer == "no" and not facts.result.weights.defect:
        return f"{capitalised(facts.result.weights.words.name)} is the best"
    if question == "ended" and answer.answer == "yes" and facts.run.status == "early-stopped":
        return "Ended without error"
    return _QUESTIONS[question]


def _verdict_gives_evidence(question: Question, answer: Answer, facts: Facts, diagnosis: Diagnosis) -> bool:
    """Return whether an answer's evidence would only repeat the verdict."""
    run = facts.run
    if question == "ended":
        return run.status in UNFINISHED or (run.damage is not None and not run.has_ended)
    if answer.answer == "no":
        return any(all_checks()[fault.id].question == question for fault in named_faults(diagnosis))
    if answer.answer == "yes" or question != "kept":
        return False
    main = facts.result.main
    return main is not None and not main.is_evaluated and facts.result.weights.kind in ("final", "latest")


def _about(facts: Facts) -> str:
    """Return a line such as "openai/whisper-tiny trained on acme/ward · 120 steps · 3 min"."""
    run = facts.run
    parts = [_model_and_dataset(run)]
    if run.global_step and run.unit != "row" and not ending_in_words(run):  # The ending gives the step itself.
        parts.append(count(run.global_step, run.unit))
    if facts.audit.runtime:
        parts.append(duration(facts.audit.runtime))
    return " · ".join(part for part in parts if part)


def _model_and_dataset(run: Run) -> str:
    """Name what was trained on what. It may be no fine-tune: a model made from a config alone has that name too."""
    provenance = run.setup.provenance
    parent = provenance.parent if provenance else None
    dataset = provenance.dataset if provenance else None
    model = run.setup.model.get("base_model") or parent or run.setup.model.get("architecture")
    if model and dataset:
        return f"{model} trained on {dataset}"
    if dataset:
        return f"Trained on {dataset}"
    return str(model or "")


def _tiles(facts: Facts) -> list[Tile]:
    """Return tiles for the test score, the headline score, the score before training and the time left."""
    run = facts.run
    main = _score_in_tile(facts)
    before = facts.support.main_before
    test = facts.support.main_test
    test_before = facts.support.test_before

    tiles = []
    if test:
        tiles.append(Tile(_test_label(test), str(test), _size_and_interval(test, facts)))
    if main:
        tiles.append(Tile(_main_label(main, facts), str(main), _size_and_interval(main, facts)))
    if before:  # There is no room for a fourth tile.
        note = f"{_test_label(test)} {test_before}" if test and test_before else ""
        label = "Before training" if main else f"{before.metric.label} before training"
        tiles.append(Tile(label, str(before), note))
    elif test and test_before:
        tiles.append(Tile("Before training", str(test_before), _test_label(test)))
    if run.status == "incomplete" and run.seconds_left and not run.crash:
        tiles.append(Tile("Time left", duration(run.seconds_left), "estimated"))
    return tiles


def _score_in_tile(facts: Facts) -> Score | None:
    """Return the headline if it is a held-out score. Any other headline needs a sentence."""
    main = facts.result.main
    if main is None or not main.metric.is_score:
        return None
    if facts.result.weights.kind == "unknown" or _has_only_later_evaluations(facts):
        return None
    return main


# The faults


def named_faults(diagnosis: Diagnosis) -> list[Finding]:
    """Return the faults whose titles the verdict gives. The assessment's doubt may name another."""
    assessment = diagnosis.assessment
    decisive = _fault_in_saved_files(diagnosis) or assessment.harm
    if decisive:
        return [decisive]

    faults = [finding for finding in diagnosis.findings if finding.is_fault]
    named = [] if assessment.doubt else faults[:1]
    # A fault such as an ignored class does not count against the weights, but their user has to know of it.
    for fault in faults:
        if fault.spoils == "nothing" and fault not in named:
            return [*named, fault]
    return named


def problems_in_words(facts: Facts, diagnosis: Diagnosis) -> str:
    """Return the sentences that explain the run's health. They are empty for a healthy run."""
    in_saved_files = _fault_in_saved_files(diagnosis)
    if in_saved_files:
        return sentences(f"{in_saved_files.title}.", in_saved_files.message)

    assessment = diagnosis.assessment
    parts = []
    if assessment.doubt and not assessment.harm:
        parts.append(f"{assessment.doubt}.")
    for fault in named_faults(diagnosis):
        if fault.id == "damaged-log" and ending_in_words(facts.run):  # The ending says the same, with the step.
            continue
        parts.append(f"{fault.title}.")
        if assessment.overall == "sound" and fault.spoils != "nothing":
            parts.append(f"This does not affect the {facts.result.weights.words.name}.")
    if assessment.overall == "unclear" and not assessment.doubt:
        parts.append("The logged values are not enough to prove that the model learned.")
    return sentences(*parts)


def _fault_in_saved_files(diagnosis: Diagnosis) -> Finding | None:
    for finding in diagnosis.findings:
        if finding.id in DISPROOFS:
            return finding
    return None


def _decisive_crash(diagnosis: Diagnosis) -> Finding | None:
    """Return the crash, if the verdict names it."""
    named_ids = [fault.id for fault in named_faults(diagnosis)]
    for finding in diagnosis.findings:  # Unlike the assessment's, these have their final advice.
        if finding.id == "crash" and finding.id in named_ids:
            return finding
    return None


def ending_in_words(run: Run) -> str:
    """Return a sentence on how far a run got. It is empty if the run finished, or if its log shows no plan."""
    if run.damage and run.damage.reached is not None and not run.has_ended:
        return f"The log is cut off after {run.at(run.damage.reached)}."
    if run.status in ("finished", "unknown"):
        return ""
    if run.global_step is None:
        return "Training stopped early." if run.has_ended else "The log does not reach the end of training."
    if run.has_ended:
        return f"Training stopped early, at {run.progress}."
    return f"The log stops at {run.progress}."


# The scores


def _result_sentence(facts: Facts, *, repeats_end: bool = True) -> str:
    """Give the headline score, and say which model it is of. A page has already given the step where the log ends."""
    run = facts.run
    weights = facts.result.weights
    main = facts.result.main
    model = f"{weights.words.name} ({run.at(weights.step)})" if weights.step else weights.words.name

    if weights.kind == "unknown":
        return "The saved model may be from another step or run, so no score is given."
    if main is None:
        return "The log has no curve of a loss or score."
    if _has_only_later_evaluations(facts):
        return f"The log has no evaluation of the {model}."
    if not main.metric.is_score:
        return _training_value_sentence(facts, main, repeats_end=repeats_end)

    score = f"{_main_label(main, facts)} is {main}"
    step = run.at(main.step)
    if weights.defect:
        return f"Before the model was saved, {main.metric.phrase} was {main} at {step}."
    if weights.kind == "unstated":
        return f"{score} {_last_evaluation_phrase(facts, main)}."
    if weights.kind == "unsaved":
        return f"{score} at {step}. No checkpoint was found."
    if not math.isfinite(main.value):
        return f"The {model} has no usable {main.metric.phrase}."
    if main.is_evaluated:
        return f"{score} for the {model}."
    if weights.is_changed:
        return f"{score} at {step}, but the model was changed before it was saved."
    return f"{score} at {step}. {missing_evaluation_sentence(model, facts)}"


def _result_below_tiles(facts: Facts) -> str:
    """Say what `_result_sentence` says, without the score that a tile shows."""
    main = _score_in_tile(facts)
    if main is None:
        return _result_sentence(facts, repeats_end=False)

    run = facts.run
    weights = facts.result.weights
    label = _main_label(main, facts)
    measured = f"{label} was measured at {run.at(main.step)}"
    # The step at which the log ends is given above the tiles.
    is_at_end = weights.step == run.global_step
    model = weights.words.name if is_at_end else model_with_step(facts)

    if weights.defect:
        return f"{measured}, before the model was saved."
    if weights.kind == "unstated":
        when = "at the end of the log" if main.step == run.global_step else _last_evaluation_phrase(facts, main)
        return f"{label} was measured {when}. {weights.words.sentence}"
    if weights.kind == "unsaved":
        return f"{measured}. No checkpoint was found."
    if not math.isfinite(main.value):
        return f"The {model} has no usable {main.metric.phrase}."
    if main.is_evaluated and weights.kind == "final" and weights.is_matched and not weights.is_changed:
        return f"Saved model: {checkpoint_name(weights.step, run)}, the final model."
    if main.is_evaluated and is_at_end and not weights.is_best:
        return weights.words.sentence.format("")
    if main.is_evaluated:
        return which_model(facts)
    if weights.is_changed:
        return f"{measured}, but the model was changed before it was saved."
    return f"{measured}. {missing_evaluation_sentence(model, facts)}"


def _has_only_later_evaluations(facts: Facts) -> bool:
    """Return whether the first evaluation came after the last checkpoint."""
    return not facts.result.scores and bool(facts.main) and facts.result.weights.kind == "checkpoint"


def _last_evaluation_phrase(facts: Facts, main: Score) -> str:
    """Say when a score was measured, for a log that does not show which model was saved."""
    metric = main.metric
    if metric.name in facts.metrics and metric.series.at(main.step or 0) is not None:
        return f"at the last evaluation ({facts.run.at(main.step)})"
    if math.isfinite(main.value):
        return "in the evaluation after training"
    return f"at {facts.run.at(main.step)}"


def _training_value_sentence(facts: Facts, main: Score, *, repeats_end: bool) -> str:
    """Give a headline that is no held-out score, such as the training loss."""
    step = facts.run.at(main.step)
    if main.step == facts.run.global_step and not repeats_end:
        step = "the end of the log"
    if not math.isfinite(main.value):  # A finding says since when.
        value = ""
    elif main.rows > 1:
        steps = main.metric.series.steps
        first_step = int(steps[steps <= (main.step or 0)][-main.rows :][0])
        value = f"{main.metric.label} averages {main} from {facts.run.at(first_step)} to {step}."
    else:
        value = f"{main.metric.label} is {main} at {step}."

    if facts.result.scores:  # The user has chosen it as the headline.
        return value
    if any(metric.eval_set for metric in facts.metrics.values()):  # An evaluation may log only its run time.
        return sentences(value, "The log has no usable validation score.")
    return sentences(value, "The log has no evaluation.")


def _better_step_sentence(facts: Facts, diagnosis: Diagnosis) -> str:
    """Give the run's best score, if it is better than the headline by a gap that matters."""
    score = facts.result.main
    if score is None or diagnosis.assessment.answers["kept"].answer == "yes":
        return ""
    if _has_only_later_evaluations(facts):
        score = Score(facts.main[0], math.nan, None)  # Any evaluation counts as better than NaN.
    best = score.better
    if best is None or not _gap_matters(score, best, facts):
        return ""

    sentence = f"The best {score.metric.phrase} was {score.metric.show(best.value)} at {facts.run.at(best.step)}"
    if best.step > facts.result.weights.saved_until:
        return f"{sentence}, after the last checkpoint."
    return f"{sentence}."


def _gap_matters(score: Score, best: Point, facts: Facts) -> bool:
    if not math.isfinite(score.value):
        return True
    shortfall = measure_shortfall(score, best, facts)
    return shortfall.matters or shortfall.is_large


def _tiny_set_sentence(facts: Facts) -> str:
    main = facts.result.main
    if main is None or not main.data.examples or main.data.examples >= _TINY_SET_EXAMPLES:
        return ""
    return f"The {main.data.split} set has only {count(main.data.examples, 'example')}."


def _unspaced_script_sentence(facts: Facts) -> str:
    """Give the CER if the headline is the WER of a text that seems to have no spaces between its words."""
    main = facts.result.main
    if main is None or main.metric.family != "wer":
        return ""
    cer = cer_of_unspaced_text(facts)
    if cer is None:
        return ""
    return f"CER is {in_percent(100 * cer)}. WER is misleading if the language has no spaces between words."


def _test_sentence(facts: Facts) -> str:
    test = facts.support.main_test
    return f"{_test_label(test)} is {test}." if test else ""


def _test_gap_sentence(facts: Facts) -> str:
    main = facts.result.main
    test = facts.support.main_test
    if main and test and _differs_clearly_from_test(main, test, facts):
        return "The validation and test scores are far apart."
    return ""


def _differs_clearly_from_test(main: Score, test: Score, facts: Facts) -> bool:
    """Return whether two comparable scores are far apart, and have intervals that exclude each other."""
    is_same_metric = test.metric.bare_name == main.metric.bare_name
    is_matching_set = test.data.name == main.data.name  # As `test_clean` matches `eval_clean`.
    if not (is_same_metric and is_matching_set and main.is_evaluated and are_far_apart(main, test)):
        return False
    _, main_interval = _examples_and_interval(main, facts)
    _, test_interval = _examples_and_interval(test, facts)
    if main_interval is None or test_interval is None:
        return False
    return main_interval[1] < test_interval[0] or test_interval[1] < main_interval[0]


# How far a score can be trusted


def support_in_words(facts: Facts) -> str:
    """Return what the tiles add to the verdict as sentences, for the formats that have no tiles."""
    main = facts.result.main
    if main is None:
        return ""
    support = facts.support
    test = support.main_test

    parts = [_support_sentences(_main_label(main, facts), main, support.main_before, facts)]
    if test:
        parts.append(_support_sentences(_test_label(test), test, support.test_before, facts))
    return sentences(*parts, selection_bias_note(facts))


def _support_sentences(label: str, score: Score, before: Score | None, facts: Facts) -> str:
    parts = []
    basis = _size_and_interval(score, facts)
    if basis:
        parts.append(f"{label} was measured on {basis}.")
    if before:
        parts.append(f"{label} was {before} before training.")
    return sentences(*parts)


def selection_bias_note(facts: Facts) -> str:
    """Return a sentence if the headline is optimistic, and otherwise an empty text."""
    main = facts.result.main
    if main is None or not facts.support.is_optimistic:
        return ""
    split = main.data.split
    return f"The {split} scores may be optimistic, because the {split} set was used to select the checkpoint."


def _size_and_interval(score: Score, facts: Facts) -> str:
    """Write what is known of a score's precision, such as "400 examples; 95% interval 0.81% to 1.88%"."""
    examples, interval = _examples_and_interval(score, facts)
    parts = []
    if examples:
        parts.append(count(examples, "example"))
    if interval:
        low, high = interval
        show = score.metric.show if score.metric.in_percent else rough
        parts.append(f"95% interval {show(low)} to {show(high)}")
    return "; ".join(parts)


def _examples_and_interval(score: Score, facts: Facts) -> tuple[int | None, Interval | None]:
    """Return a score's number of examples and its 95% interval, preferably from predictions that reproduce it."""
    predictions = facts.predictions
    match = facts.match
    if predictions and match and _is_same_score(match, score):
        return predictions.examples, interval_of_a_match(match, predictions) or interval_of(score)
    return score.data.examples, interval_of(score)


def _main_label(main: Score, facts: Facts) -> str:
    """Beside `Test WER`, a plain `WER` would not say which set it is of. The label of a loss already says so."""
    if facts.support.main_test and main.metric.eval_set == VALIDATION and not main.metric.is_loss:
        return f"Validation {main.metric.phrase}"
    return main.metric.label


def _is_same_score(first: Score, second: Score) -> bool:
    return (first.metric.name, first.value) == (second.metric.name, second.value)


def _test_label(test: Score) -> str:
    """Return what to call a score on a test set, such as `Test WER` or `Test F1 (clean)`."""
    name = in_words(test.metric.bare_name) or test.metric.bare_name
    if test.data.name:
        return f"Test {name} ({test.data.name})"
    return f"Test {name}"
