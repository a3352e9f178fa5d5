"""Made-up reviews. Most mix praise, blame and plain fact, so that a classifier is in doubt about some."""

import itertools
import random

SUBJECTS = ("the film", "the plot", "her performance", "the soundtrack", "the second half", "this sequel", "the ending")
REMARKS = (
    *("is a delight", "moved me to tears", "is clever and warm", "never drags", "is better than I feared"),
    *("has its moments", "rewards patience", "is not bad at all"),
    *("is a mess", "put me to sleep", "feels cheap", "goes nowhere", "is not as funny as it thinks"),
    *("tries too hard", "could have been shorter", "is easy to forget"),
    *("was made in Canada", "is what you would expect", "is strange", "resembles the book", "is very quiet"),
    *("takes its time", "is meant for children", "is about average"),
)
FORMS = ("{}.", "{}, but {}.", "{}, and {}.", "although {}, {}.", "some say that {}; I think that {}.")


def reviews(n_sentences=500):
    """Distinct, and the same on every run."""
    clauses, rng = [" ".join(words) for words in itertools.product(SUBJECTS, REMARKS)], random.Random(0)
    found = {}
    while len(found) < n_sentences:
        found[rng.choice(FORMS).format(*rng.sample(clauses, 2))] = None
    return list(found)
