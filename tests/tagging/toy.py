"""A made-up language, tagged by the grammar that generates it."""

import random

_SYLLABLES = [consonant + vowel for consonant in "bdgklmnrst" for vowel in "aiué"]


def _words(seed, count, ending):
    rng = random.Random(seed)
    return ["".join(rng.choices(_SYLLABLES, k=2)) + ending for _ in range(count)]


# Some words are nouns or verbs, as only their neighbours tell.
_EITHER = _words(0, 30, "")
_VOCABULARY = {
    "DET": ["ta", "ti", "wa"],
    "ADP": ["deg", "ar"],
    "ADJ": _words(1, 60, "an"),
    "NOUN": _words(2, 300, "t") + 5 * _EITHER,
    "VERB": _words(3, 200, "en") + 5 * _EITHER,
    "PUNCT": [".", "!"],
}


def corpus(size, seed=0, noise=0.0):
    """Return tagged sentences, in which a share `noise` of the tags is drawn at random."""
    rng = random.Random(seed)

    def phrase():
        return ["DET"] * (rng.random() < 0.6) + ["NOUN"] + ["ADJ"] * (rng.random() < 0.4)

    def token(tag):
        word = rng.choice(_VOCABULARY[tag])
        return word, rng.choice(list(_VOCABULARY)) if rng.random() < noise else tag

    def sentence():
        ending = ["ADP", *phrase()] * (rng.random() < 0.4)
        return [token(tag) for tag in [*phrase(), "VERB", *phrase(), *ending, "PUNCT"]]

    return [sentence() for _ in range(size)]


def as_conllu(sentences):
    rows = [
        [f"{i}\t{word}\t_\t{tag}\tx{tag}\t_\t0\tdep\t_\t_\n" for i, (word, tag) in enumerate(s, 1)]
        for s in sentences
    ]
    return "".join(f"# sent_id = {n}\n{''.join(lines)}\n" for n, lines in enumerate(rows))
