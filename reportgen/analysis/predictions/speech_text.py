"""Tells the errors of writing or of decoding in a transcript from its other errors.

    Reference       Prediction                     Cause
    Hello, Ann.     hello ann                      case and punctuation
    my notebook     my note book                   spacing
    thank you       thank you you you you you you  a loop

Most of these functions run once for each example, so they leave the work to the methods of `str` where they can.
"""

import re
import unicodedata
from collections.abc import Sequence

NORMALISATION = "lower case, no punctuation"

_RUN_OF_WHITE_SPACE = re.compile(r"\s\s+")
_UNKNOWN_TOKEN = re.compile(r"(?i)[<\[]unk[>\]]|⁇")
# Thai and Lao, Tibetan, Burmese, Khmer, kana, and Chinese characters.
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_LONGEST_MEAN_WORD = 8  # Characters. In such a script, a longer "word" is a whole phrase.
_MOST_SAMPLED_TEXTS = 1000

# A loop is found by n-grams that occur more than once. N-grams of characters also find a loop that has no spaces.
_WORDS_IN_AN_NGRAM = 2
_CHARACTERS_IN_AN_NGRAM = 4
_FEWEST_REPEATED_WORD_NGRAMS = 4
_FEWEST_REPEATED_CHARACTER_NGRAMS = 12


class _PunctuationTable(dict[int, int | None]):
    """A table for `str.translate` that drops punctuation. It looks up each character when it first meets it.

    Combining marks stay, because many scripts spell with them.
    """

    def __missing__(self, code: int) -> int | None:
        is_punctuation = unicodedata.category(chr(code)).startswith("P")
        self[code] = None if is_punctuation else code
        return self[code]


_DROP_PUNCTUATION = _PunctuationTable()


def split_words(text: str) -> list[str]:
    """Return the words as jiwer counts them.

    A space parts two words, and so does any run of white space. A single tab or line break does not.
    """
    if text.isprintable():  # It has no white space but spaces.
        return text.split()
    words = _RUN_OF_WHITE_SPACE.sub(" ", text).strip().split(" ")
    return [word for word in words if word]


def normalise(text: str) -> str:
    """Return the text in lower case, with no punctuation and with single spaces."""
    text = text.lower().translate(_DROP_PUNCTUATION)
    if text.isprintable() and "  " not in text:  # Its words are parted by single spaces already.
        return text.strip()
    return " ".join(split_words(text))


def is_looping(prediction: str, reference: str) -> bool:
    """Return whether a prediction runs on, and most of what it adds is repetition, of words or of characters."""
    if _adds_repeats(prediction.split(), reference.split(), _WORDS_IN_AN_NGRAM, _FEWEST_REPEATED_WORD_NGRAMS):
        return True
    return _adds_repeats(prediction, reference, _CHARACTERS_IN_AN_NGRAM, _FEWEST_REPEATED_CHARACTER_NGRAMS)


def _adds_repeats(prediction: Sequence[str], reference: Sequence[str], ngram_size: int, fewest_repeats: int) -> bool:
    """Return whether a prediction is longer by half or more, and repeats make up at least half of what it adds."""
    added = len(prediction) - len(reference)
    if added < fewest_repeats or 2 * added < len(reference):
        return False
    added_repeats = _count_repeats(prediction, ngram_size) - _count_repeats(reference, ngram_size)
    return added_repeats >= max(fewest_repeats, added / 2)


def _count_repeats(tokens: Sequence[str], ngram_size: int) -> int:
    """Return how many of the n-grams have occurred before."""
    shifted = [tokens[start:] for start in range(ngram_size)]
    ngrams = list(zip(*shifted, strict=False))
    return len(ngrams) - len(set(ngrams))


def are_unspaced(references: Sequence[str]) -> bool:
    """Return whether texts are in a script that has no spaces, and nobody has put any between their words."""
    sample = _sample(references)
    words = " ".join(sample).split()
    letters = sum(map(len, words))
    unspaced_letters = len(_UNSPACED_SCRIPT.findall("".join(words)))
    if 2 * unspaced_letters <= letters:
        return False
    has_few_words = len(words) < 2 * len(sample)
    has_long_words = letters > _LONGEST_MEAN_WORD * len(words)
    return has_few_words or has_long_words


def share_unknown(references: Sequence[str]) -> float:
    """Return the share of the text that the vocabulary lacked. It is by words or by characters, whichever is larger."""
    # Each token such as `<unk>` becomes one character.
    text = _UNKNOWN_TOKEN.sub("\0", " ".join(_sample(references)))
    words = text.split()
    unknown_words = sum(not word.strip("\0") for word in words)
    characters = sum(map(len, words))
    share_of_words = unknown_words / max(len(words), 1)
    share_of_characters = text.count("\0") / max(characters, 1)
    return max(share_of_words, share_of_characters)


def _sample(texts: Sequence[str]) -> Sequence[str]:
    stride = 1 + len(texts) // _MOST_SAMPLED_TEXTS
    return texts[::stride]
