"""Recognises a series by its name: its role, what it measures, and the patterns of the config that it matches.

A name is reduced in steps. For the key `eval_Word_Error_Rate_avg`:

    bare_name      Word_Error_Rate_avg    without the eval set
    words          word_error_rate_avg    in lower case, with `_` between the words
    known_words    wer_avg                with the short name of each measure

The patterns of the config match whole words of the last form. So `wer` matches `wer_avg`, but not `answer`.
"""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple

from reportgen.config.schema import Role
from reportgen.run import Series
from reportgen.sources.formats.keys import strip_train_prefix

Measure = Literal[
    "transcript-error", "error-rate", "accuracy", "f1", "precision-or-recall", "overlap", "ranking", "auc",
    "correlation", "explained-variance",
]  # fmt: skip

# The families that belong to each measure. A family is the part of a name that the config's `directions` know.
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

# A run has one series in each of these roles. Where it logs several of the names, the first counts.
SINGLE_ROLES: dict[Role, tuple[str, ...]] = {
    "training-loss": ("loss", "train_loss", "training_loss", "embedding_loss"),  # The last is SetFit's.
    "learning-rate": ("learning_rate", "lr"),
    "gradient-norm": ("grad_norm", "gradient_norm"),
    "loss-scale": ("fp16_scale", "loss_scale"),
    # TRL's GRPO and RLOO, its PPO trainers, and then the names that custom trainers use.
    "reward": (
        "reward", "objective/rlhf_reward", "objective/scores", "env/reward_mean",
        "rewards", "reward_mean", "reward/mean", "rewards/mean", "avg_reward", "mean_reward",
    ),
}  # fmt: skip

# Lightning, Keras and plain loops add these words to a name, to say where and how often it was measured.
_QUALIFIERS = {"train", "training", "step", "batch", "iter", "epoch", "running", "avg", "average", "mean", "total"}
# What remains of a name without those words, for the roles that are often logged under such names.
_ROLE_PATTERNS: dict[Role, re.Pattern[str]] = {
    "training-loss": re.compile("loss(es)?"),
    "learning-rate": re.compile("(lr|learning_?rate)(_.+)?"),  # An optimiser or a group of parameters may follow.
}

# A stretch of letters and digits. Unlike `\w+`, it ends at an underscore.
_WORD = re.compile(r"[^\W_]+")
# The same in a pattern of the config, where `*` is part of a word.
_PATTERN_WORD = re.compile(r"(?:[^\W_]|\*)+")

Topic = Literal[
    "reward-spread", "share-without-spread", "kl", "share-cut-off", "chosen-log-probability", "chosen-reward",
    "reward-accuracy", "reward-margin", "tokens", "token-accuracy", "completion-length",
]  # fmt: skip
"""What a series tells about a trainer's health or progress. Most of these are logged by TRL."""

TOPICS: dict[str, Topic] = {
    "reward_std": "reward-spread",
    "frac_reward_zero_std": "share-without-spread",
    "kl": "kl",
    "objective/kl": "kl",
    "completions/clipped_ratio": "share-cut-off",
    "completions/mean_length": "completion-length",
    "completion_length": "completion-length",
    "logps/chosen": "chosen-log-probability",
    "rewards/chosen": "chosen-reward",
    "rewards/accuracies": "reward-accuracy",
    "rewards/margins": "reward-margin",
    "mean_token_accuracy": "token-accuracy",
    "num_input_tokens_seen": "tokens",
    "num_tokens": "tokens",
    "total_tokens": "tokens",
}


class Match(NamedTuple):
    """Where a pattern matched. The greatest match counts: the one nearest the end of the name, and then the longest."""

    end: int
    """The position in the name's known words at which the match ends."""
    length: int
    pattern: str


def bare_name(series: Series) -> str:
    """Return a series' name without its eval set or a tracker's `train/`."""
    return strip_train_prefix(series.metric)


def words(name: str) -> str:
    """Return a name in lower case, with `_` between its words."""
    return "_".join(_WORD.findall(name.lower()))


@lru_cache(maxsize=20_000)
def known_words(name: str) -> str:
    """Return the words of a name, with each measure under the short name that patterns use for it."""
    return _replace_synonyms(words(name))


def _replace_synonyms(name: str) -> str:
    """Replace each long name of a measure in a name's words, such as `word_error_rate` by `wer`."""
    for long_name, short_name in _SYNONYMS.items():
        # Only `_` or an end of the name may stand on either side.
        name = re.sub(rf"(?<![^_])(?:{long_name})(?![^_])", short_name, name)
    return name


def measure_of(family: str | None) -> Measure | None:
    """Return the measure of a family of series. Each measure is a share, written as a fraction or in percent."""
    for measure, pattern in _FAMILIES.items():
        if re.fullmatch(pattern, family or ""):
            return measure
    return None


def find_single_roles(all_series: list[Series], configured: dict[str, Role]) -> dict[str, Role]:
    """Find the series for each role in SINGLE_ROLES, and return the roles by logged name.

    The series and the roles that the config has assigned are left out.
    """
    # The logged name of each series of training, by that name as SINGLE_ROLES would spell it.
    candidates = {}
    for series in all_series:
        if not series.prefix and series.name not in configured:
            spelling = bare_name(series).lower().replace(" ", "_")
            candidates[spelling] = series.name
    if "margin" in candidates:
        # A reward model logs the rewards that it hands out, which are no measure of success.
        candidates.pop("mean_reward", None)

    # Look for the exact names first.
    roles: dict[str, Role] = {}
    for role, spellings in SINGLE_ROLES.items():
        names = [candidates[spelling] for spelling in spellings if spelling in candidates]
        if names and role not in configured.values():
            roles[names[0]] = role

    # A role that is still open may go to a name such as `train_loss_step`.
    unassigned_names = set(candidates.values()) - set(roles)
    unassigned = [series for series in all_series if series.name in unassigned_names]
    for role, pattern in _ROLE_PATTERNS.items():
        if role in roles.values() or role in configured.values():
            continue
        matching = [series for series in unassigned if pattern.fullmatch(_strip_qualifiers(series))]
        if matching:
            # A value for each step tells more than its mean for each epoch.
            longest = max(matching, key=len)
            roles[longest.name] = role
    return roles


def find_eval_loss_roles(all_series: list[Series]) -> dict[str, Role]:
    """Return the role of losses such as `val_loss_epoch`, in the eval sets that have no plain `loss`.

    Lightning also logs `val_loss_step`, which is the value for one batch, on a counter of its own. An evaluation
    that ends in `_step` is therefore bookkeeping if the log has the same name with `_epoch`.
    """
    names = {series.name for series in all_series}
    prefixes_with_loss = {series.prefix for series in all_series if bare_name(series).lower() == "loss"}
    roles: dict[str, Role] = {}
    for series in all_series:
        if not series.prefix:
            continue
        name_by_epoch = series.name.removesuffix("_step") + "_epoch"
        if series.name.endswith("_step") and name_by_epoch in names:
            roles[series.name] = "bookkeeping"
        elif series.prefix not in prefixes_with_loss and _strip_qualifiers(series) == "loss":
            roles[series.name] = "eval-loss"
            prefixes_with_loss.add(series.prefix)
    return roles


def _strip_qualifiers(series: Series) -> str:
    """Return the words that say what a series is, so that `train_loss_step` and `Loss/train` both give `loss`."""
    name_words = _WORD.findall(series.metric.lower())
    return "_".join(word for word in name_words if word not in _QUALIFIERS)


def best_match(series: Series, patterns: Iterable[str]) -> Match | None:
    """Return the match that counts among the patterns, or None if none matches.

    A pattern matches words of the name, or else the whole logged name. For an evaluation, the whole name may be
    given as a glob, such as `eval_test_*`.
    """
    name = known_words(bare_name(series))
    matches = []
    for pattern in patterns:
        # Compiling all of the config's patterns would take longer than reading a typical log.
        # So a pattern is compiled only if the name has all of its literal parts.
        found = None
        if all(part in name for part in _pattern_words(pattern).split("*")):
            found = _compile_pattern(pattern).match(name)

        if found:
            matches.append(Match(found.end(1), len(found[1]), pattern))
        elif pattern == series.name or (series.prefix and fnmatchcase(series.name, pattern)):
            matches.append(Match(len(name), len(series.name), pattern))
    return max(matches, default=None)


@lru_cache(maxsize=1024)
def _pattern_words(pattern: str) -> str:
    """Return a pattern in the form that `known_words` gives to a name, but keep each `*`."""
    pattern_words = _PATTERN_WORD.findall(pattern.lower())
    return _replace_synonyms("_".join(pattern_words))


@lru_cache(maxsize=1024)
def _compile_pattern(pattern: str) -> re.Pattern[str]:
    """Return a regex whose group 1 is the last place where the pattern matches whole words of a name."""
    # A `*` stands for any letters within one word.
    body = re.sub(r"[*]+", "[^_]*", _pattern_words(pattern))
    if not body:
        body = "(?!)"  # This never matches.
    return re.compile(rf"(?:.*_)?({body})(?:_|$)")
