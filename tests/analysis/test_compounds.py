"""The quick look for compounds may spare work, but never changes a count."""

import random

from rapidfuzz.distance import Levenshtein

from reportgen.analysis.predictions.spacing import errors_ignoring_spaces, may_have_compounds

WORDS = ["note", "book", "notebook", "in", "to", "into", "a", "long", "along", "way", "alongway", "น้ำ", "ตา", "น้ำตา"]


def test_texts_that_are_said_to_have_no_compounds_keep_all_their_errors():
    choose = random.Random(0)
    spared = 0
    for _ in range(2000):
        reference, predicted = (choose.choices(WORDS, k=choose.randrange(12)) for _ in range(2))
        if not may_have_compounds(" ".join(reference), " ".join(predicted)):
            spared += 1
            assert errors_ignoring_spaces(reference, predicted) == Levenshtein.distance(reference, predicted)
    assert 500 < spared < 1900
