"""Counts the word errors that are left if "note book" for "notebook" is no error.

A compound is a word that the other text writes as several words in a row.
"""

from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate, pairwise
from operator import add

from rapidfuzz.distance import Levenshtein

# A long transcript may rightly have both "into" and "in to", so its compounds are matched one passage at a time.
_LONGEST_PASSAGE = 40  # Words, or about two sentences. A text that is no longer is not cut.
_MARGIN = 1  # Words. A piece of a compound may be aligned with an equal word by chance.


def may_have_compounds(reference: str, prediction: str) -> bool:
    """Return False if a quick look shows that neither text has a compound, as is true of most short texts."""
    reference_words = reference.split()
    if len(reference_words) > _LONGEST_PASSAGE:  # The look takes time by the square of the length.
        return True
    return _joins_neighbours(prediction, reference_words) or _joins_neighbours(reference, prediction.split())


def _joins_neighbours(text: str, words: list[str]) -> bool:
    """Return whether a text has any two neighbours among these words with nothing between them."""
    for joined in map(add, words, words[1:]):  # noqa: SIM110 - any() is slower, and this runs for each example
        if joined in text:
            return True
    return False


def errors_ignoring_spaces(reference: list[str], predicted: list[str]) -> int:
    """Return the word errors that are left after matching the prediction's spacing to the reference's."""
    if len(reference) <= _LONGEST_PASSAGE:
        return Levenshtein.distance(reference, _match_spacing(reference, predicted))

    respaced = []
    done = 0
    for in_reference, in_prediction in _passages_with_errors(reference, predicted):
        respaced += predicted[done : in_prediction.start]
        respaced += _match_spacing(reference[in_reference], predicted[in_prediction])
        done = in_prediction.stop
    respaced += predicted[done:]
    return Levenshtein.distance(reference, respaced)


def _passages_with_errors(reference: list[str], predicted: list[str]) -> Iterator[tuple[slice, slice]]:
    """Yield where each cluster of errors lies in the two texts, with a margin of right words on both sides."""
    clusters: list[list[tuple[int, int]]] = []
    previous = None
    for _, reference_index, predicted_index, *_ in Levenshtein.editops(reference, predicted).as_list():
        if previous is None or reference_index - previous > 2 * _MARGIN + 1:
            clusters.append([])
        clusters[-1].append((reference_index, predicted_index))
        previous = reference_index

    for errors in clusters:
        if len(errors) > 1:  # Each compound makes two errors or more.
            first_in_reference, first_in_prediction = errors[0]
            last_in_reference, last_in_prediction = errors[-1]
            yield (
                _with_margin(first_in_reference, last_in_reference),
                _with_margin(first_in_prediction, last_in_prediction),
            )


def _with_margin(first: int, last: int) -> slice:
    return slice(max(first - _MARGIN, 0), last + 1 + _MARGIN)


def _match_spacing(reference: list[str], predicted: list[str]) -> list[str]:
    """Return the predicted words, split or joined wherever the reference writes the same letters that way."""
    pieces: dict[str, list[str]] = {}
    for first, end, compound in _find_compounds(predicted, reference):
        if compound not in pieces:
            pieces[compound] = reference[first:end]
    if pieces:
        split_words = []
        for word in predicted:
            split_words += pieces.get(word, [word])
        predicted = split_words

    joined_words = []
    done = 0
    for first, end, compound in _find_compounds(reference, predicted):
        if first >= done:
            joined_words += [*predicted[done:first], compound]
            done = end
    return joined_words + predicted[done:]


def _find_compounds(words: list[str], other_words: list[str]) -> Iterator[tuple[int, int, str]]:
    """Yield `(first, end, word)` wherever several `other_words[first:end]` spell one of the words.

    They come from left to right, and the longest at a place comes first.
    """
    vocabulary = sorted(set(words))
    size = len(vocabulary)
    letters = ""
    for first, (word, next_word) in enumerate(pairwise(other_words)):
        # The words that start with these two are neighbours in the sorted vocabulary. Nearly always there are none.
        start = word + next_word
        low = bisect_left(vocabulary, start)
        high = low
        while high < size and vocabulary[high].startswith(start):
            high += 1
        if high == low:
            continue

        if not letters:
            letters = "".join(other_words)
            # Where each word starts in `letters`, and where the last one ends.
            offsets = list(accumulate(map(len, other_words), initial=0))
            index_at = {offset: index for index, offset in enumerate(offsets)}
        for candidate in reversed(vocabulary[low:high]):
            end = index_at.get(offsets[first] + len(candidate))
            if end and letters.startswith(candidate, offsets[first]):
                yield first, end, candidate
