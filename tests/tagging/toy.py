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


_FUSED = {("deg", "ta"): "dat", ("ar", "wa"): "ara"}


def _tokens(sentence):
    """Yield the form, the words and the following space of each token.

    Two pairs of words fuse, "ti" fuses with a verb before it, and nothing stands before a mark.
    """
    rest = list(sentence)
    while rest:
        words = tuple(word for word, _ in rest[:2])
        is_clitic = rest[0][1] == "VERB" and words[0].endswith("en") and words[1:] == ("ti",)
        form = words[0][:-1] + "tti" if is_clitic else _FUSED.get(words)
        taken, rest = (rest[:2], rest[2:]) if form else (rest[:1], rest[1:])
        yield form or words[0], taken, "" if rest and rest[0][1] == "PUNCT" else " "


def as_text(sentence):
    return "".join(form + space for form, _, space in _tokens(sentence)).strip()


def _features(word, tag):
    if tag == "DET":
        return "Definite=Ind" if word == "wa" else f"Definite=Def|Gender={word[1].upper()}"
    return {"VERB": "Mood=Ind|VerbForm=Fin", "NOUN": "Number=Sing"}.get(tag, "_")


def with_features(sentences):
    return [[(word, _features(word, tag)) for word, tag in sentence] for sentence in sentences]


def as_treebank(sentences):
    """Return CoNLL-U with text, range lines and features."""
    lines = []
    for sentence in sentences:
        lines.append(f"# text = {as_text(sentence)}")
        number = 1
        for form, words, space in _tokens(sentence):
            misc = "_" if space else "SpaceAfter=No"
            if len(words) > 1:
                lines.append("\t".join([f"{number}-{number + 1}", form, *"_" * 7, misc]))
                misc = "_"
            for word, tag in words:
                fields = [str(number), word, "_", tag, "_", _features(word, tag), *"___", misc]
                lines.append("\t".join(fields))
                number += 1
        lines.append("")
    return "\n".join(lines) + "\n"
