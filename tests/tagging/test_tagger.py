import pickle
import unicodedata

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nltk.tag.api import TaggerI

from elinfer.errors import InputError, TooLargeError
from elinfer.program.divergences import Logit
from elinfer.program.penalties import Ridge
from elinfer.tagging import MostFrequentTagger, Tagger
from elinfer.tagging.sentences import untag
from tests.tagging import toy

TEST = toy.corpus(100, seed=1)


def respell(sentences, change):
    return [[(change(word), tag) for word, tag in sentence] for sentence in sentences]


def test_it_learns_the_grammar_and_is_an_nltk_tagger(tagger):
    assert MostFrequentTagger().fit(toy.corpus(200)).accuracy(TEST) < 0.9
    assert tagger.accuracy(TEST) > 0.99
    assert isinstance(tagger, TaggerI)
    assert tagger.accuracy(TEST) == TaggerI.accuracy(tagger, TEST)
    assert tagger.f_measure(TEST)["DET"] == 1


@pytest.mark.parametrize(
    "options",
    [
        *({"divergence": name} for name in ["et", "el", "hellinger", "chi2", 1.5, 3.0, -0.5]),
        *({"penalty": value} for value in ["held-out", "ledoit-wolf", 3, Ridge(1e-3)]),
        {"features": "paper"},
        {"min_count": 3},
        {"history": False},
        {"beam": 1},
    ],
    ids=str,
)
def test_every_option_gives_a_good_tagger(options):
    assert Tagger(**options).fit(toy.corpus(50)).accuracy(TEST) > 0.9


def test_history_carries_what_no_window_of_words_can():
    chains = [[(start, tag)] + [("x", tag)] * 8 for start, tag in [("a", "A"), ("b", "B")]] * 15
    assert Tagger().fit(chains).accuracy(chains) == 1
    assert Tagger(history=False).fit(chains).accuracy(chains) < 0.8


@pytest.mark.parametrize("first_letter", [0x2D30, 0x0627], ids=["Tifinagh", "Arabic"])
def test_another_script_gives_the_same_probabilities(tagger, first_letter):
    table = {ord(letter): first_letter + i for i, letter in enumerate("abdegiklmnrstuwé")}
    training, test = (respell(s, lambda w: w.translate(table)) for s in (toy.corpus(200), TEST))
    found = Tagger().fit(training).predict_proba(untag(test)[0])
    np.testing.assert_allclose(found, tagger.predict_proba(untag(TEST)[0]), atol=1e-4)


def test_normal_forms_are_one_word_and_come_back_as_given(tagger):
    words = ["ta", "bédét", "kélien", "."]
    decomposed = [unicodedata.normalize("NFD", word) for word in words]
    assert decomposed != words
    np.testing.assert_array_equal(tagger.predict_proba(words), tagger.predict_proba(decomposed))
    assert [word for word, _ in tagger.tag(decomposed)] == decomposed


def test_probabilities_are_calibrated():
    tagger = Tagger().fit(toy.corpus(1200, noise=0.1))
    gold = toy.corpus(600, seed=1, noise=0.1)
    predictions = tagger.predict_sents(untag(gold))
    right = [np.equal(p.tags, [t for _, t in s]) for p, s in zip(predictions, gold, strict=True)]
    confidence = np.concatenate([p.confidences for p in predictions]).mean()
    assert confidence == pytest.approx(np.concatenate(right).mean(), abs=0.025)
    wholes = np.mean([p.probability for p in predictions])
    assert wholes == pytest.approx(np.mean([each.all() for each in right]), abs=0.08)


@settings(max_examples=40)
@given(st.lists(st.lists(st.text(st.characters(), max_size=9), max_size=5), max_size=4))
def test_any_words_are_tagged_alike_by_every_method(tagger, sentences):
    tagged = tagger.tag_sents(iter(sentences))
    assert untag(tagged) == sentences
    for words, pairs, found in zip(sentences, tagged, tagger.predict_sents(sentences), strict=True):
        table = tagger.predict_proba(words)
        assert tagger.tag(words) == pairs == list(zip(words, found.tags, strict=True))
        assert table.idxmax(axis=1).tolist() == found.tags
        np.testing.assert_allclose(table.sum(axis=1).to_numpy(float), 1)
        assert 0 < tagger.sentence_probability(words) <= found.confidences.min(initial=1)


def test_a_sentence_of_ten_thousand_words(tagger):
    long = [token for sentence in toy.corpus(1400, seed=2) for token in sentence][:10_000]
    assert len(long) == 10_000 and tagger.accuracy([long]) > 0.95
    assert np.isfinite(tagger.predict_proba(untag([long])[0])).all(axis=None)
    assert Tagger().fit([long]).accuracy(TEST) > 0.9


@pytest.mark.parametrize(
    "corpus",
    [
        [[("a", "X")]],
        [[("a", "X")], [("b", "X")]],
        [[("a", "X")], [("b", "Y")]],
        [[], [("", "EMPTY"), ("#", "SYM"), ("1/2", "NUM"), ("\ud800", "X")], []],
        [[("a", "X"), ("b", "Y")], [("c", "Z")] * 50],
    ],
)
@pytest.mark.parametrize("unlabelled", [None, [["a"], []]])
def test_tiny_corpora_are_learned_by_heart(corpus, unlabelled):
    assert Tagger().fit(corpus, unlabelled=unlabelled).accuracy(corpus) == 1


def test_a_second_corpus_supplies_the_moments():
    swap = {"ADJ": "ADP", "ADP": "ADJ"}
    first, second, test = toy.corpus(150), toy.corpus(150, seed=2), TEST
    second, test = ([[(w, swap.get(t, t)) for w, t in s] for s in c] for c in (second, test))
    assert Tagger().fit(first).accuracy(test) < 0.9
    assert Tagger().fit(first, theta_from=second).accuracy(test) > 0.93


def test_training_again_forgets_and_is_repeatable(tagger):
    other = Tagger().fit([[("ta", "OLD")]])
    assert other.recall(TEST)["DET"] == 0
    other.fit(iter(toy.corpus(200)))
    assert other.recall(TEST)["DET"] == 1
    words = untag(TEST)[0]
    for twin in (other, pickle.loads(pickle.dumps(tagger))):
        np.testing.assert_array_equal(twin.predict_proba(words), tagger.predict_proba(words))


def test_known_words(tagger):
    assert tagger.knows(["ta", "Ta", "zzz"]).tolist() == [True, False, False]


@pytest.mark.parametrize(
    ("method", "argument", "error", "message"),
    [
        ("tag", "ta bat", TypeError, "not the string"),
        ("predict_proba", "ta bat", TypeError, "not the string"),
        ("tag_sents", ["ta", "bat"], TypeError, r"sentences\[0\] must be a list of words"),
        ("tag", ["ta", None], TypeError, "None"),
        ("tag", [("ta", "DET")], TypeError, "strings"),
        ("tag", {"ta"}, TypeError, "set"),
        ("accuracy", [], InputError, "no tagged word"),
        ("fit", "corpus.conllu", TypeError, "not the string"),
        ("fit", [["ta", "wa"]], TypeError, "pairs"),
        ("fit", [("ta", "DET")], TypeError, "pairs"),
        ("fit", [[("ta", 1)]], TypeError, "strings"),
        ("fit", [[("ta", None)]], InputError, "no tagged word"),
        ("tag_text", ["ta"], TypeError, "must be a string"),
        ("fit", [[("ta", "")]], InputError, "empty tag"),
        ("fit", [[]], InputError, "no tagged word"),
        ("fit", [[("a", str(i)) for i in range(2001)]], TooLargeError, "wrong way round"),
    ],
)
def test_bad_input(tagger, method, argument, error, message):
    with pytest.raises(error, match=message):
        getattr(tagger, method)(argument)


@pytest.mark.parametrize(
    "options",
    [
        {"beam": 0},
        {"beam": 10**6},
        {"min_count": 1.5},
        {"features": "rich"},
        {"penalty": -1},
        {"penalty": "lasso"},
        {"divergence": "kl"},
        {"divergence": Logit(0.5, 2)},
        {"rng": None},
    ],
    ids=str,
)
def test_bad_options(options):
    with pytest.raises(InputError, match=next(iter(options))):
        Tagger(**options)


def test_an_untrained_tagger_says_so():
    with pytest.raises(InputError, match="not trained"):
        Tagger().tag(["ta"])
