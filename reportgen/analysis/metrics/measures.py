"""Says what a series measures, so that every spelling of an error rate or an accuracy is judged alike."""

import re
from typing import Literal

Measure = Literal[
    "transcript-error", "error-rate", "accuracy", "f1", "precision-or-recall", "overlap", "ranking", "auc",
    "correlation", "explained-variance",
]  # fmt: skip

# By the family of a series, which is the part of its name that the config's `directions` know.
_FAMILIES: dict[Measure, str] = {
    "transcript-error": r"wer|cer",
    "error-rate": r"ter|eer|der|error_rate",
    "accuracy": r"acc(uracy|uracies)?",
    "f1": r"f1",
    "precision-or-recall": r"precision|recall",
    "overlap": r"em|exact(_match)?|m?iou|dice|(sacre)?bleu|chrf|meteor|rouge.*",
    "ranking": r"ma[pr]_?\d*|ap|mrr|ndcg",
    "auc": r"auc|auroc",
    "correlation": r"matthews_correlation|mcc|pearson.*|spearman.*",
    "explained-variance": r"r2",
}
# Other names for a measure, and the short one that the config's patterns use for it.
_SYNONYMS = {
    r"word_?error(_?rate)?": "wer",
    r"char(acter)?_?error(_?rate)?": "cer",
    r"f1score|f_?score|f_?measure": "f1",
    r"matthews(_corr(coef)?)?(?!_corr)": "matthews_correlation",
    r"mean_squared_error": "mse",
    r"mean_absolute_error": "mae",
}


def measure_of(family: str | None) -> Measure | None:
    """Return the measure of a family of series. Each measure is a share, written as a fraction or in percent."""
    return next((measure for measure, names in _FAMILIES.items() if re.fullmatch(names, family or "")), None)


def with_short_names(words: str) -> str:
    """Replace each long name of a measure in a name's words, such as `word_error_rate` by `wer`."""
    for long, short in _SYNONYMS.items():
        words = re.sub(rf"(?<![^_])(?:{long})(?![^_])", short, words)
    return words
