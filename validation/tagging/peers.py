"""NLTK's perceptron and CRFsuite behind the same two methods as elinfer's tagger."""

import random
import tempfile
from pathlib import Path

import numpy as np
from nltk.tag.perceptron import PerceptronTagger

from elinfer.tagging.design import Corpus, build_design
from elinfer.tagging.hashing import KeyIndex
from elinfer.tagging.spelling import spell


class Perceptron(PerceptronTagger):
    """NLTK's averaged perceptron with its default five passes."""

    def __init__(self) -> None:
        super().__init__(load=False)

    def fit(self, sentences) -> "Perceptron":
        random.seed(0)  # NLTK shuffles with the global generator.
        self.train(list(sentences))
        return self


class CRF:
    """CRFsuite on the very features of elinfer's tagger, with tag transitions as its history.

    Its penalties were chosen on development sentences.
    """

    def __init__(self, c1: float = 0.05, c2: float = 0.05) -> None:
        self._settings = {
            "c1": c1,
            "c2": c2,
            "max_iterations": 150,
            "feature.possible_transitions": True,
        }

    def fit(self, sentences) -> "CRF":
        import pycrfsuite

        corpus = Corpus.join(sentences)
        design = build_design(corpus, "default", 1, None)
        self._encoder, self._index = design.encoder, KeyIndex(design.keys)
        trainer = pycrfsuite.Trainer(params=self._settings, verbose=False)
        rows = zip(
            np.split(design.contexts.indices, design.contexts.indptr[1:-1]),
            np.split(design.contexts.data, design.contexts.indptr[1:-1]),
            strict=True,
        )
        for sentence in filter(None, sentences):
            trainer.append([_item(*next(rows)) for _ in sentence], [tag for _, tag in sentence])
        self._tagger = pycrfsuite.Tagger()
        with tempfile.TemporaryDirectory() as folder:
            trainer.train(str(Path(folder, "model")))
            self._model = Path(folder, "model").read_bytes()
        self._tagger.open_inmemory(self._model)
        return self

    def tag(self, words):
        keys, values = self._encoder.encode(spell([words]))
        items = [_item(*row) for row in zip(self._index.find(keys), values, strict=True)]
        return list(zip(words, self._tagger.tag(items), strict=True))

    def tag_sents(self, sentences):
        return [self.tag(words) for words in sentences]


def _item(columns: np.ndarray, values: np.ndarray) -> dict[str, float]:
    item: dict[str, float] = {}
    for column, value in zip(columns.tolist(), values.tolist(), strict=True):
        if column >= 0:
            item[str(column)] = item.get(str(column), 0.0) + value
    return item
