"""Gives each series the label that a reader sees.

eval_loss              Validation loss
eval_test_f1_macro     F1 macro (test)
rewards/margins        Reward margin
rewards/format/mean    (no label, so the name is shown as it was logged)
"""

import re
from typing import NamedTuple

from reportgen.analysis.metrics.eval_sets import EvalSet
from reportgen.config.schema import Role

_BY_ROLE: dict[Role, str] = {
    "training-loss": "training loss",
    "learning-rate": "learning rate",
    "gradient-norm": "gradient norm",
    "loss-scale": "fp16 loss scale",
}
# Labels for a whole name, in lower case.
_BY_NAME = {
    "exact": "exact match",
    "gen_len": "generated length",
    "mean_token_accuracy": "token accuracy",
    "map_50": "mAP@50",
    "map_75": "mAP@75",
    "rouge-1": "ROUGE-1",
    "rouge-2": "ROUGE-2",
    "rouge-l": "ROUGE-L",
    # TRL
    "rewards/accuracies": "reward accuracy",
    "rewards/margins": "reward margin",
    "rewards/chosen": "reward of chosen responses",
    "rewards/rejected": "reward of rejected responses",
    "logps/chosen": "log-probability of chosen responses",
    "logps/rejected": "log-probability of rejected responses",
    "logits/chosen": "logits of chosen responses",
    "logits/rejected": "logits of rejected responses",
    "reward_std": "standard deviation of the reward",
    "frac_reward_zero_std": "share of prompts with identical rewards",
    "completions/clipped_ratio": "share of truncated completions",
    "completions/mean_length": "mean completion length",
    "completions/min_length": "shortest completion",
    "completions/max_length": "longest completion",
    "completions/mean_terminated_length": "mean length of untruncated completions",
    "completions/min_terminated_length": "shortest untruncated completion",
    "completions/max_terminated_length": "longest untruncated completion",
    "objective/kl": "KL",
    "objective/rlhf_reward": "RLHF reward",
    "objective/scores": "reward model score",
    "env/reward_mean": "reward",
}
# Words that have capitals of their own.
_SPELLINGS = (
    "WER CER TER EER DER FID MSE RMSE MAE MAPE SMAPE NLL BPB F1 EM AUC AUROC ROC IoU mIoU BLEU SacreBLEU chrF METEOR "
    "COMET BERTScore ROUGE MCC R2 PSNR SSIM mAP mAR AP MRR nDCG KL SFT ASR TTS CTC Matthews Pearson Spearman"
)
# How to write one word of a name, by the word in lower case.
_BY_WORD = {word.lower(): word for word in _SPELLINGS.split()} | {
    "acc": "accuracy",
    "ppl": "perplexity",
    "rouge1": "ROUGE-1",
    "rouge2": "ROUGE-2",
    "rougel": "ROUGE-L",
    "rougelsum": "ROUGE-Lsum",
    "pearsonr": "Pearson correlation",
    "spearmanr": "Spearman correlation",
}
# A plain name starts with a letter or a digit, is short, and has no slash or space. Any other name, such as
# `rewards/format/mean`, is the script's own, and its author knows it best as it was logged.
_PLAIN_NAME = re.compile(r"[^\W_][\w@.-]{0,48}")
# How TRL names the series of one reward function. Its older versions log only the mean, and without `/mean`.
_REWARD_FUNCTION = re.compile(r"rewards/(?P<function>[^\W_][\w.-]{0,60})(/(?P<statistic>mean|std))?")


class Label(NamedTuple):
    """What to call a series, such as "Training loss" as a title and "training loss" as a phrase."""

    title: str
    """The label as it starts a sentence or heads a column."""
    phrase: str
    """The label as it stands inside a sentence."""

    @classmethod
    def verbatim(cls, text: str) -> "Label":
        """Return a label that is written the same way everywhere."""
        return cls(text, text)

    @classmethod
    def of_words(cls, phrase: str) -> "Label":
        """Return a label whose title starts with a capital, unless its first word has a spelling of its own."""
        first_word = phrase.split(" ")[0]
        has_own_case = first_word != first_word.lower() or first_word == "fp16"
        if has_own_case:
            return cls(phrase, phrase)
        return cls(phrase[:1].upper() + phrase[1:], phrase)


def label_of(name: str, role: Role, eval_set: EvalSet | None, *, also_evaluated: bool) -> Label | None:
    """Return the label for a name without its prefix, or None if the name should be shown as it was logged.

    `also_evaluated` says that an evaluation has the same name. A series of training then gets "training" in front.
    """
    if role in _BY_ROLE:
        return Label.of_words(_BY_ROLE[role])
    if role == "eval-loss" and eval_set:
        return Label.of_words(_eval_loss_phrase(eval_set))
    phrase = in_words(name)
    if phrase is None:
        return None
    if eval_set is None and also_evaluated:
        return Label.of_words(f"training {phrase}")
    return Label.of_words(phrase + set_suffix(eval_set))


def reward_function_in_words(name: str) -> str | None:
    """Return `format reward` for `rewards/format_reward_func/mean`, or None for any other kind of name."""
    match = _REWARD_FUNCTION.fullmatch(name)
    if match is None or name.lower() in _BY_NAME:
        return None
    function = re.sub(r"(_rewards?)?(_(func|function|fn))?$", "", match["function"])
    phrase = f"{in_words(function) or function} reward"
    if match["statistic"] == "std":
        return f"standard deviation of the {phrase}"
    return phrase


def in_words(name: str) -> str | None:
    """Write a name in words, such as `F1 macro` for `f1_macro`. Return None unless it consists of plain words."""
    if name.lower() in _BY_NAME:
        return _BY_NAME[name.lower()]
    if not _PLAIN_NAME.fullmatch(name):
        return None
    return " ".join(_spell_word(word) for word in name.split("_") if word)


def set_suffix(eval_set: EvalSet | None) -> str:
    """Return what a label gets for its eval set, such as ` (test)`. The plain validation set adds nothing."""
    if eval_set is None or not eval_set.name:
        return ""
    if eval_set.name == "train":
        return " (training set)"
    return f" ({eval_set.name})"


def _eval_loss_phrase(eval_set: EvalSet) -> str:
    if eval_set.name == "test":
        return "test loss"
    if eval_set.split == "held-out":
        return "validation loss" + set_suffix(eval_set)
    return "loss" + set_suffix(eval_set)


def _spell_word(word: str) -> str:
    """Return the usual spelling of a word. A cutoff is kept, so `ndcg@10` gives `nDCG@10`."""
    stem, at_sign, cutoff = word.partition("@")
    return _BY_WORD.get(stem.lower(), stem) + at_sign + cutoff
