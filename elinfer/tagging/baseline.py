"""The baseline that every tagger must beat."""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from nltk.tag.api import TaggerI

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.tagging.sentences import TaggedSentence, Words, as_tagged, as_words, normal_form


class MostFrequentTagger(TaggerI):
    """Gives each word its commonest tag, and unknown words the commonest tag of all.

    Examples
    --------
    >>> from elinfer.tagging import MostFrequentTagger
    >>> corpus = [[("fish", "NOUN"), ("eat", "VERB"), ("flies", "NOUN")]]
    >>> baseline = MostFrequentTagger().fit(corpus)
    >>> baseline.tag(["cows", "eat"])
    [('cows', 'NOUN'), ('eat', 'VERB')]
    """

    def __init__(self) -> None:
        self._tags: dict[str, str] = {}
        self._default = ""

    def fit(self, sentences: Iterable[TaggedSentence]) -> "MostFrequentTagger":
        """Count the tags, and return the tagger. Of two equal counts, the first seen wins."""
        pairs = [(normal_form(word), tag) for s in as_tagged(sentences) for word, tag in s if tag]
        self._tags = dict(pair for pair, _ in reversed(Counter(pairs).most_common()))
        self._default = Counter(tag for _, tag in pairs).most_common(1)[0][0]
        return self

    def tag(self, tokens: Words) -> list[tuple[str, str]]:
        """Return each word with its tag."""
        if not self._tags:
            raise InputError("the tagger is not trained: call fit")
        return [(w, self._tags.get(normal_form(w), self._default)) for w in as_words(tokens)]

    def knows(self, words: Words) -> Array:
        """Return for each word whether it was in the training corpus."""
        return np.array([normal_form(word) in self._tags for word in as_words(words)], dtype=bool)
