from itertools import product

import numpy as np
import pytest

from elinfer.errors import ElinferWarning
from elinfer.tagging import Tagger, read_corpus
from elinfer.tagging.sentences import untag
from tests.tagging import toy


def test_features_are_read_learned_and_saved(tmp_path):
    (tmp_path / "corpus").write_text(toy.as_treebank(toy.corpus(100)), encoding="utf-8")
    corpus, test = read_corpus(tmp_path / "corpus", column="feats"), toy.corpus(100, seed=1)
    assert corpus == toy.with_features(toy.corpus(100))
    tagger = Tagger().fit(corpus)
    assert tagger.accuracy(toy.with_features(test)) > 0.98
    tagger.save(tmp_path / "model")
    loaded, words = Tagger.load(tmp_path / "model"), untag(test)[0]
    assert loaded.column == "feats"
    np.testing.assert_array_equal(loaded.predict_proba(words), tagger.predict_proba(words))


def test_the_weights_grow_with_the_values_and_not_with_their_combinations():
    corpus = [
        [(f"{case}ro{number}", f"Case={case}|Number={number}")]
        for case, number in product("abcdefgh", "stuvwxyz")
    ]
    tagger = Tagger().fit(corpus)
    assert len(tagger.tags) == 64 and tagger._model.weights.history.shape[1] <= 17
    assert tagger.tag(["cmimiw"]) == [("cmimiw", "Case=c|Number=w")]


def test_a_word_with_neither_features_nor_a_part_of_speech_is_untagged(tmp_path):
    content = toy.as_treebank([[("wa", "DET"), ("bakat", "_"), (".", "PUNCT")]])
    (tmp_path / "corpus").write_text(content)
    with pytest.warns(ElinferWarning, match="1 of 3"):
        (sentence,) = read_corpus(tmp_path / "corpus", column="feats")
    assert [tag for _, tag in sentence] == ["Definite=Ind", None, "_"]
