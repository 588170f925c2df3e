"""Recognises a series by its name: its role, what it measures, and the patterns of the config that it matches."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Literal, NamedTuple

from reportgen.config.schema import Role
from reportgen.run import Series
from reportgen.sources.formats.keys import bare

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
_SPELLED_OTHERWISE: dict[Role, re.Pattern[str]] = {
    "training-loss": re.compile("loss(es)?"),
    "learning-rate": re.compile("(lr|learning_?rate)(_.+)?"),  # An optimiser or a group of parameters may follow.
}

Topic = Literal[
    "reward-spread", "share-without-spread", "kl", "share-cut-off", "chosen-log-probability", "chosen-reward",
    "reward-accuracy", "reward-margin", "tokens", "token-accuracy",
]  # fmt: skip
"""What a series tells about a trainer's health or progress. Most of these are logged by TRL."""

TOPICS: dict[str, Topic] = {
    "reward_std": "reward-spread",
    "frac_reward_zero_std": "share-without-spread",
    "kl": "kl",
    "objective/kl": "kl",
    "completions/clipped_ratio": "share-cut-off",
    "logps/chosen": "chosen-log-probability",
    "rewards/chosen": "chosen-reward",
    "rewards/accuracies": "reward-accuracy",
    "rewards/margins": "reward-margin",
    "mean_token_accuracy": "token-accuracy",
    "num_input_tokens_seen": "tokens",
    "num_tokens": "tokens",
    "total_tokens": "tokens",
}


def measure_of(family: str | None) -> Measure | None:
    """Return the measure of a family of series. Each measure is a share, written as a fraction or in percent."""
    return next((measure for measure, names in _FAMILIES.items() if re.fullmatch(names, family or "")), None)


def with_short_names(words: str) -> str:
    """Replace each long name of a measure in a name's words, such as `word_error_rate` by `wer`."""
    for long, short in _SYNONYMS.items():
        words = re.sub(rf"(?<![^_])(?:{long})(?![^_])", short, words)
    return words


def bare_name(series: Series) -> str:
    """Return a series' name without its eval set or a tracker's `train/`."""
    return bare(series.metric)


def single_roles(series: list[Series], configured: dict[str, Role]) -> dict[str, Role]:
    """Return the role of each series whose name is in SINGLE_ROLES, unless the config gives that role to another."""
    candidates = {
        bare_name(one).lower().replace(" ", "_"): one.name
        for one in series
        if not one.prefix and one.name not in configured
    }
    if "margin" in candidates:  # A reward model logs the rewards that it hands out, which are no measure of success.
        candidates.pop("mean_reward", None)
    roles = {}
    for role, names in SINGLE_ROLES.items():
        logged = [candidates[name] for name in names if name in candidates]
        if logged and role not in configured.values():
            roles[logged[0]] = role
    unclaimed = [one for one in series if one.name in candidates.values() and one.name not in roles]
    for role, pattern in _SPELLED_OTHERWISE.items():
        fitting = [one for one in unclaimed if pattern.fullmatch(plain_name(one))]
        if fitting and role not in (*roles.values(), *configured.values()):
            roles[max(fitting, key=len).name] = role  # Of a value by step and its mean by epoch, the first tells more.
    return roles


def plain_name(series: Series) -> str:
    """Return the words that say what a series is, so that `train_loss_step` and `Loss/train` both give `loss`."""
    return "_".join(word for word in re.findall(r"[^\W_]+", series.metric.lower()) if word not in _QUALIFIERS)


def eval_losses_spelled_otherwise(series: list[Series]) -> dict[str, Role]:
    """Return the role of losses such as `val_loss_epoch`, in the eval sets that have no plain one."""
    roles: dict[str, Role] = {}
    names = {one.name for one in series}
    with_a_loss = {one.prefix for one in series if bare_name(one).lower() == "loss"}
    for one in series:
        if one.prefix and one.name.endswith("_step") and f"{one.name.removesuffix('_step')}_epoch" in names:
            # Lightning's value for one batch, on a counter of its own.
            roles[one.name] = "bookkeeping"
        elif one.prefix and one.prefix not in with_a_loss and plain_name(one) == "loss":
            roles[one.name] = "eval-loss"
            with_a_loss.add(one.prefix)
    return roles


class Match(NamedTuple):
    """Where a pattern matched. The greatest match counts: the one nearest the end of the name, and then the longest."""

    end: int
    length: int
    pattern: str


def words(name: str) -> str:
    """Return a name in lower case, with `_` between its words."""
    return "_".join(re.findall(r"[^\W_]+", name.lower()))


@lru_cache(maxsize=20_000)
def known_words(name: str) -> str:
    """Return the words of a name, with each measure under the short name that patterns use for it."""
    return with_short_names(words(name))


def best_match(series: Series, patterns: Iterable[str]) -> Match | None:
    """Return the match that counts among the patterns, or None if none matches."""
    name = known_words(bare_name(series))
    matches = []
    for pattern in patterns:
        # Compiling all of the config's patterns would take longer than reading a typical log.
        may_match = all(part in name for part in _as_words(pattern).split("*"))
        if may_match and (found := _compiled(pattern).match(name)):
            matches.append(Match(found.end(1), len(found[1]), pattern))
        elif pattern == series.name or (series.prefix and fnmatchcase(series.name, pattern)):
            matches.append(Match(len(name), len(series.name), pattern))
    return max(matches, default=None)


@lru_cache(maxsize=1024)
def _as_words(pattern: str) -> str:
    return with_short_names("_".join(re.findall(r"(?:[^\W_]|\*)+", pattern.lower())))


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> re.Pattern[str]:
    return re.compile(rf"(?:.*_)?({re.sub(r'[*]+', '[^_]*', _as_words(pattern)) or '(?!)'})(?:_|$)")
