import numpy as np
import pytest

from elinfer.errors import InputError
from elinfer.tagging import Prediction, Tagger, self_train
from elinfer.tagging.selection import SELECTIONS, select
from elinfer.tagging.sentences import untag
from tests.tagging import toy

LABELLED, HELD_OUT = toy.corpus(10, noise=0.2), toy.corpus(60, seed=1)
TEXT = untag(toy.corpus(100, seed=2))


class Scripted:
    """Reads tags and confidences off words such as "cat N 0.9". It knows only "the"."""

    def predict_sents(self, pool):
        rows = [list(zip(*map(str.split, sentence), strict=True)) for sentence in pool]
        return [Prediction(list(w), list(t), np.array(c, float), 0.0) for w, t, c in rows]

    def knows(self, words):
        return np.equal(words, "the")


POOL = [
    ["the D 0.99"],
    ["the D 0.9", "cat V 0.9"],
    ["the D 0.8", "cat N 0.8", "emu N 0.3", "the D 0.8"],
    ["cat N 0.7"],
]


def test_the_selections():
    assert list(select(Scripted(), POOL, "confidence", 3)) == [0, 1, 3, 2]
    assert list(select(Scripted(), POOL, "confidence-length", 3)) == [2, 1, 0, 3]
    chosen = select(Scripted(), POOL, "unknown-words", 3)
    assert list(chosen) == [1, 2]
    assert chosen[1] == [("the", "D"), ("cat", "N")]


@pytest.mark.parametrize("selection", SELECTIONS)
def test_the_result_is_never_worse_on_held_out_sentences(selection):
    options = {"selection": selection, "word_features": selection == "confidence"}
    result = self_train(LABELLED, TEXT, held_out=HELD_OUT, **options)
    assert result.start_accuracy == Tagger().fit(LABELLED).accuracy(HELD_OUT)
    assert result.accuracy == result.tagger.accuracy(HELD_OUT) >= result.start_accuracy


def test_harmful_steps_are_dropped(monkeypatch):
    def mislabel(tagger, pool, **_):
        return {i: [(word, "ADJ") for word in words] for i, words in enumerate(pool)}

    monkeypatch.setattr("elinfer.tagging.self_training.select", mislabel)
    options = {"held_out": HELD_OUT, "word_features": False, "words_per_round": 300, "rounds": 2}
    guarded = self_train(LABELLED, TEXT, **options)
    assert guarded.history["kept"].tolist() == [True, False, False]
    assert guarded.tagger.accuracy(HELD_OUT) == guarded.start_accuracy
    assert self_train(LABELLED, TEXT, guarded=False, **options).accuracy < guarded.accuracy


def test_word_features_recognize_words_that_only_the_text_has():
    words = [[(chr(0x4E00 + i), "AB"[i % 2])] for i in range(80)]
    labelled, test = words[:40], words[40:]
    text = [[tag.lower(), word] for [(word, tag)] in words]
    assert Tagger().fit(labelled).accuracy(test) < 0.7
    assert Tagger().fit(labelled, unlabelled=text).accuracy(test) == 1


def test_all_labelled_sentences_are_used_in_the_end():
    template = Tagger(beam=2)
    result = self_train(LABELLED, TEXT[:3], tagger=template, rounds=5, guarded=False)
    assert all(result.tagger.knows(words).all() for words in untag(LABELLED))
    assert result.tagger.settings.beam == 2 and "untrained" in repr(template)
    assert result.history["words_added"].sum() == sum(map(len, TEXT[:3]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"selection": "best"}, "unknown"),
        ({"rounds": -1}, "rounds"),
        ({"words_per_round": 0}, "words_per_round"),
        ({"length_weight": np.nan}, "length_weight"),
        ({"unlabelled": [[]]}, "no words"),
        ({"labelled": LABELLED[:2]}, "give held_out"),
    ],
)
def test_bad_input(options, message):
    with pytest.raises(InputError, match=message):
        self_train(**{"labelled": LABELLED, "unlabelled": TEXT} | options)


def test_the_class_is_no_tagger():
    with pytest.raises(TypeError, match="must be a Tagger"):
        self_train(LABELLED, TEXT, tagger=Tagger)
