"""How good a tagger is on running text, by the measures of the CoNLL 2018 shared task."""

from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import accumulate, islice, pairwise
from typing import NamedTuple

import pandas as pd

from elinfer.errors import InputError
from elinfer.tagging.sentences import TaggedSentence, as_tagged, normal_form, text_of, tokens_of
from elinfer.tagging.tagger import Tagger


class _Layout(NamedTuple):
    """Where tokens and sentences end, counted in characters that are not spaces."""

    characters: str
    token_ends: list[int]
    sentence_ends: list[int]
    pairs: list[TaggedSentence]  # for each token

    @classmethod
    def of(cls, sentences: Sequence[TaggedSentence]) -> "_Layout":
        forms, pairs, lasts = [], [], []
        for sentence in sentences:
            rest = iter(sentence)
            for token in tokens_of(sentence):
                forms.append("".join(token.form.split()))
                pairs.append(list(islice(rest, len(token.words))))
            lasts.append(len(forms))
        ends = list(accumulate(map(len, forms), initial=0))
        return cls("".join(forms), ends, [ends[last] for last in [0, *lasts]], list(pairs))


def _matched_tags(gold: _Layout, found: _Layout) -> Iterator[tuple[str | None, str | None]]:
    """Yield the two tags of each word that was rightly split."""
    places = [{end: i for i, end in enumerate(side.token_ends)} for side in (gold, found)]
    for start, stop in pairwise(sorted(places[0].keys() & places[1].keys())):
        tokens = [s.pairs[p[start] : p[stop]] for s, p in zip((gold, found), places, strict=True)]
        one, other = ([pair for token in side for pair in token] for side in tokens)
        if len(one) == len(other) == 1:
            yield one[0][1], other[0][1]
        elif len(one) > len(tokens[0]) or len(other) > len(tokens[1]):
            # The words of a multiword token have no place in the text, so their forms are matched.
            a, b = ([normal_form(word).lower() for word, _ in side] for side in (one, other))
            for i, j, size in SequenceMatcher(None, a, b, autojunk=False).get_matching_blocks():
                yield from ((one[i + k][1], other[j + k][1]) for k in range(size))


def running_text(gold: Sequence[TaggedSentence]) -> str:
    """Return the sentences as one paragraph."""
    written = list(map(tokens_of, gold))
    if not all(written):
        words = " ".join(word for word, _ in gold[written.index(())][:8])
        raise InputError(
            f"the sentence {words!r} has no text: running text is measured on CoNLL-U with "
            "'# text' comments or SpaceAfter=No"
        )
    return "".join(map(text_of, written))


def score_text(gold: Sequence[TaggedSentence], found: Sequence[TaggedSentence]) -> pd.DataFrame:
    """Compare two ways to split and tag the same text."""
    one, other = _Layout.of(gold), _Layout.of(found)
    if one.characters != other.characters:
        raise InputError("the two sets of sentences do not have the same text")

    def spans(first: list[int], second: list[int]) -> tuple[int, int, int]:
        return len(set(pairwise(first)) & set(pairwise(second))), len(second) - 1, len(first) - 1

    tags, sizes = list(_matched_tags(one, other)), [sum(map(len, s)) for s in (found, gold)]
    counts = {
        "sentences": spans(one.sentence_ends, other.sentence_ends),
        "tokens": spans(one.token_ends, other.token_ends),
        "words": (len(tags), *sizes),
        "tagged words": (sum(right == given for right, given in tags), *sizes),
    }
    rows = [(n, hits / m, hits / n, 2 * hits / (m + n)) for hits, m, n in counts.values()]
    return pd.DataFrame(rows, list(counts), ["count", "precision", "recall", "F1"])


def evaluate_text(tagger: Tagger, gold: Iterable[TaggedSentence]) -> pd.DataFrame:
    """Run the text of `gold` together, tag it, and count what is rightly split and tagged.

    Parameters
    ----------
    tagger : Tagger
    gold : lists of (word, tag)
        What `read_corpus` returns for a fully tagged CoNLL-U file that has its text.

    Returns
    -------
    DataFrame
        Precision, recall and F1 for sentences, tokens, words, and words with their tags.

    Examples
    --------
    >>> from elinfer.tagging import Tagger, evaluate_text
    >>> tagger = Tagger().fit([[("we", "PRON"), ("sing", "VERB"), (".", "PUNCT")]])
    >>> gold = tagger.tag_text("we sing.")
    >>> gold[0][1] = ("sing", "NOUN")
    >>> evaluate_text(tagger, gold)["F1"].round(2).to_dict()
    {'sentences': 1.0, 'tokens': 1.0, 'words': 1.0, 'tagged words': 0.67}
    """
    if not isinstance(tagger, Tagger):
        raise TypeError(f"tagger must be a trained Tagger, got {type(tagger).__name__}")
    sentences = as_tagged(gold, "gold")
    if untagged := [word for each in sentences for word, tag in each if tag is None]:
        raise InputError(
            f"running text is measured on fully tagged sentences; {untagged[0]!r} has no tag"
        )
    return score_text(sentences, tagger.tag_text(running_text(sentences)))
