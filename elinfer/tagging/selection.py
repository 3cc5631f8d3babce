"""Which self-tagged sentences to learn from."""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from elinfer.tagging.sentences import Words, normal_form
from elinfer.tagging.tagger import Prediction, Tagger

SELECTIONS = ("confidence", "confidence-length", "unknown-words", "random")


def select(
    tagger: Tagger, pool: Sequence[Words], selection: str, length_weight: float
) -> dict[int, Sequence]:
    """Tag a shuffled pool, and return its sentences by position, the best first."""
    predictions = tagger.predict_sents(pool)
    scores = np.array([prediction.confidences.mean() for prediction in predictions])
    if selection == "unknown-words":
        return _by_unknown_words(tagger, predictions, scores.tolist())
    if selection == "confidence-length":
        lengths = np.array([len(words) for words in pool])
        scores += length_weight * lengths / lengths.max(initial=1)
    order = range(len(pool)) if selection == "random" else np.argsort(-scores, kind="stable")
    return {int(i): list(zip(pool[i], predictions[i].tags, strict=True)) for i in order}


def _by_unknown_words(
    tagger: Tagger, predictions: Sequence[Prediction], scores: Sequence[float]
) -> dict[int, Sequence]:
    places: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for i, prediction in enumerate(predictions):
        for j in np.flatnonzero(~tagger.knows(prediction.words)):
            places[normal_form(prediction.words[j])].append((i, int(j)))
    commonest, support = {}, {}
    for word, found in places.items():
        votes = Counter(predictions[i].tags[j] for i, j in found)
        tag = commonest[word] = votes.most_common(1)[0][0]
        agreeing = (
            predictions[i].confidences[j] for i, j in found if predictions[i].tags[j] == tag
        )
        # One imaginary dissenter puts a word seen often ahead of one seen once.
        support[word] = sum(agreeing) / (len(found) + 1)
    chosen: dict[int, Sequence] = {}
    for word in sorted(places, key=support.__getitem__, reverse=True):
        i = max((i for i, _ in places[word]), key=scores.__getitem__)
        pairs = zip(predictions[i].words, predictions[i].tags, strict=True)
        chosen.setdefault(i, [(w, commonest.get(normal_form(w), tag)) for w, tag in pairs])
    return chosen
