"""Tells from their titles which columns hold the predictions and the references."""

from collections.abc import Collection, Iterable, Sequence

from reportgen.config.schema import Predictions

# The known titles of columns, in tiers. A tier counts only if the file has no title of an earlier tier, because a
# `target` or a `hypothesis` may also be an input of the task. Titles are compared after `normalise_title`.
_REFERENCE_TITLES = (
    (
        "reference", "ref", "y_true", "true_label", "actual_label", "actual", "true", "gold",
        "ground_truth", "y_test",
    ),
    ("manual_transcript", "transcript", "transcription"),
    ("label", "label_id"),
    ("target",),
    ("norm_target",),
)  # fmt: skip
_PREDICTION_TITLES = (
    (
        "prediction", "pred", "predict", "pred_text", "y_pred", "predicted_label", "pred_label",
        "predicted",
    ),
    ("generated", "test_prediction"),
    ("hypothesis", "hypotheses", "hyp"),
    ("base_prediction",),
    ("norm_pred",),
)  # fmt: skip
# Beside NeMo's `pred_text` this column is the reference, and beside a `manual_transcript` it is the prediction.
_TEXT_TITLE = "text"
# The titles that mark a file as one of speech recognition.
SPEECH_TITLES = ("pred_text", "norm_pred", "manual_transcript", "transcript")
# The titles for which a notice suggests a breakdown of the score.
GROUP_TITLES = (
    "speaker", "speaker_id", "client_id", "voice", "accent", "dialect", "gender", "age",
    "language", "locale", "domain", "source", "group",
)  # fmt: skip


def find_prediction_titles(titles: Collection[str], settings: Predictions) -> list[str]:
    """Return the titles of the columns that may hold the predictions."""
    if settings.prediction:
        return matching_titles(titles, [settings.prediction])
    normalised_titles = set(map(normalise_title, titles))
    if "premise" in normalised_titles:  # In natural language inference, the hypothesis is an input.
        hypothesis = normalise_title("hypothesis")
        titles = [title for title in titles if normalise_title(title) != hypothesis]
    tiers: list[Sequence[str]] = list(_PREDICTION_TITLES)
    if "manual_transcript" in normalised_titles:
        tiers.append([_TEXT_TITLE])
    return _titles_of_first_tier(titles, tiers)


def find_reference_titles(titles: Collection[str], prediction_titles: list[str], settings: Predictions) -> list[str]:
    """Return the titles of the columns that may hold the references."""
    if settings.reference:
        return matching_titles(titles, [settings.reference])
    tiers: list[Sequence[str]] = list(_REFERENCE_TITLES)
    if "pred_text" in map(normalise_title, prediction_titles):
        tiers.append([_TEXT_TITLE])
    return _titles_of_first_tier(titles, tiers)


def _titles_of_first_tier(titles: Collection[str], tiers: Iterable[Sequence[str]]) -> list[str]:
    """Return the titles that match the first tier that has any match."""
    for tier in tiers:
        matches = matching_titles(titles, tier)
        if matches:
            return matches
    return []


def matching_titles(titles: Iterable[str], wanted: Iterable[str]) -> list[str]:
    """Return the titles that are among the wanted ones, as the file spells and orders them."""
    normalised_wanted = set(map(normalise_title, wanted))
    return [title for title in titles if normalise_title(title) in normalised_wanted]


def normalise_title(title: str) -> str:
    """Return a title in lower case, with `_` for a space and without a plural s: `True Labels` gives `true_label`."""
    return title.strip().lower().replace(" ", "_").removesuffix("s")
