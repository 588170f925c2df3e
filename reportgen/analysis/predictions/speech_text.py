"""Tells the errors of writing or of decoding in a transcript from the words that were misheard."""

import re
import unicodedata
from collections.abc import Sequence
from itertools import accumulate

NORMALISATION = "lower case, no punctuation"

_UNKNOWN_TOKEN = re.compile(r"(?i)[<\[]unk[>\]]|⁇")
# Thai and Lao, Tibetan, Burmese, Khmer, kana, and Chinese characters.
_UNSPACED_SCRIPT = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")
_LONGEST_MEAN_WORD = 8  # Characters. In such a script, a longer "word" is a whole phrase.
_SAMPLED_TEXTS = 1000
_FEWEST_REPEATS = 4
_CHARACTERS_OF_A_REPEAT = 4


class _Punctuation(dict[int, int | None]):
    """A table for str.translate that drops punctuation. Combining marks stay, because many scripts spell with them."""

    def __missing__(self, code: int) -> int | None:
        self[code] = None if unicodedata.category(chr(code)).startswith("P") else code
        return self[code]


_PUNCTUATION = _Punctuation()


def normalised(text: str) -> str:
    return " ".join(text.lower().translate(_PUNCTUATION).split())


def respaced(heard: list[str], said: list[str]) -> list[str]:
    """Return a prediction with a word split, or several joined, wherever the reference has it that way."""
    if parts := _compounds(heard, said):
        heard = [part for word in heard for part in parts.get(word, [word])]
    for word, pieces in _compounds(said, heard).items():
        heard = f" {'  '.join(heard)} ".replace(f" {'  '.join(pieces)} ", f" {word} ").split()
    return heard


def _compounds(words: list[str], others: list[str]) -> dict[str, list[str]]:
    """Return each word that the other text has as several words in a row, with those."""
    joined, found = "".join(others), {}
    candidates = [word for word in dict.fromkeys(words) if joined.count(word) > others.count(word)]
    boundaries = {end: index for index, end in enumerate(accumulate(map(len, others), initial=0))} if candidates else {}
    for word in candidates:
        for start, index in boundaries.items():
            if boundaries.get(start + len(word), 0) > index + 1 and joined.startswith(word, start):
                found[word] = others[index : boundaries[start + len(word)]]
                break
    return found


def loops(prediction: str, reference: str) -> bool:
    """Return whether a prediction runs on, and most of what it adds is repetition."""
    by_word = [text.split() for text in (prediction, reference)]
    for (own, theirs), size in ((by_word, 2), ((prediction, reference), _CHARACTERS_OF_A_REPEAT)):
        excess = len(own) - len(theirs)
        if excess >= _FEWEST_REPEATS * (size - 1) and 2 * excess >= len(theirs):
            repeats = _repeats(own, size) - _repeats(theirs, size)
            if repeats >= max(_FEWEST_REPEATS * (size - 1), excess / 2):
                return True
    return False


def _repeats(tokens: Sequence[str], size: int) -> int:
    """Return how many runs of this many tokens have occurred before."""
    runs = list(zip(*(tokens[start:] for start in range(size)), strict=False))
    return len(runs) - len(set(runs))


def _sample(texts: Sequence[str]) -> Sequence[str]:
    return texts[:: 1 + len(texts) // _SAMPLED_TEXTS]


def are_unspaced(references: Sequence[str]) -> bool:
    """Return whether texts are in a script that has no spaces, and nobody has put any between their words."""
    sample = _sample(references)
    words = " ".join(sample).split()
    letters = sum(map(len, words))
    is_the_script = 2 * len(_UNSPACED_SCRIPT.findall("".join(words))) > letters
    return is_the_script and (len(words) < 2 * len(sample) or letters > _LONGEST_MEAN_WORD * len(words))


def share_unknown(references: Sequence[str]) -> float:
    """Return the share of the text that the vocabulary lacked, by words or else by characters."""
    text = _UNKNOWN_TOKEN.sub("\0", " ".join(_sample(references)))
    words = text.split()
    by_words = sum(not word.strip("\0") for word in words) / max(len(words), 1)
    return max(by_words, text.count("\0") / max(sum(map(len, words)), 1))
