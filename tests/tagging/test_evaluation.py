import math

import nltk
import numpy as np
import pytest
from scipy.optimize import brentq

from elinfer.errors import InputError
from elinfer.tagging import MostFrequentTagger, compare, cross_validate, evaluate
from tests.tagging import toy

TRAINING, GOLD = toy.corpus(200), toy.corpus(400, seed=1)
BASELINE = MostFrequentTagger().fit(TRAINING)


def likelihood_ratio(rows):
    """Owen's statistic for a zero mean."""
    ends = -0.9999 / rows.max(), -0.9999 / rows.min()
    return 2 * np.log1p(rows * brentq(lambda t: np.sum(rows / (1 + t * rows)), *ends)).sum()


def test_the_baseline_is_nltks_unigram_tagger():
    unigram = nltk.UnigramTagger(TRAINING, backoff=nltk.DefaultTagger("NOUN"))
    ours, theirs = evaluate(BASELINE, GOLD), evaluate(unigram, GOLD, training=TRAINING)
    assert ours.words.equals(theirs.words)
    assert ours.accuracy == pytest.approx(unigram.accuracy(GOLD))
    with pytest.raises(InputError, match="training"):
        _ = evaluate(unigram, GOLD).known_accuracy


def test_counts():
    baseline = MostFrequentTagger().fit([[("a", "X"), ("a", "X"), ("b", "Y")]])
    gold = [[("a", "X"), ("b", "X"), ("c", "Y"), ("c", "Y")], [], [("d", "X")]]
    result = evaluate(baseline, gold)
    assert (result.accuracy, result.known_accuracy, result.sentence_accuracy) == (0.4, 0.5, 0.5)
    assert result.unknown_accuracy == pytest.approx(1 / 3)
    assert result.confusions().to_numpy().tolist() == [["Y", "X", 2, "c"], ["X", "Y", 1, "b"]]
    assert result.summary()["words"].tolist() == [5, 2, 3]


def test_the_interval_is_empirical_likelihood_on_sentences():
    result = evaluate(BASELINE, GOLD)
    by_sentence = result.words.groupby("sentence")["right"]
    for end in result.conf_int():
        rows = (by_sentence.sum() - end * by_sentence.size()).to_numpy()
        assert likelihood_ratio(rows) == pytest.approx(3.84, rel=0.15)


def test_repeating_words_within_sentences_adds_no_evidence():
    once, thrice = (evaluate(BASELINE, [s * k for s in GOLD]).conf_int() for k in (1, 3))
    assert thrice == pytest.approx(once)


def test_paired_comparison():
    first, second = (evaluate(MostFrequentTagger().fit(TRAINING[:n]), GOLD) for n in (200, 150))
    result, mirrored = compare(first, second), compare(second, first)
    assert result.difference == pytest.approx(first.accuracy - second.accuracy)
    assert 0 < result.lower < result.difference < result.upper and result.pvalue < 0.05
    assert mirrored.upper == pytest.approx(-result.lower)
    assert result.upper - result.lower < np.ptp(first.conf_int())
    assert compare(first, first).pvalue == 1
    with pytest.raises(InputError, match="same sentences"):
        compare(first, evaluate(BASELINE, GOLD[1:]))


def test_a_perfect_score_has_no_interval():
    gold = [[("a", "X")], [("b", "Y")]]
    result = evaluate(MostFrequentTagger().fit(gold), gold)
    assert result.accuracy == 1 and math.isnan(result.unknown_accuracy)
    assert np.isnan(result.conf_int()).all() and result.confusions().empty
    assert "100.00%" in str(result)


@pytest.mark.parametrize("rng", [None, 1])
def test_cross_validation_tests_each_sentence_once_and_unseen(rng):
    corpus = [[(f"w{i}", f"T{i}")] * (i + 1) for i in range(7)]
    result = cross_validate(corpus, MostFrequentTagger, folds=3, rng=rng)
    assert result.fold_accuracies == [0, 0, 0] and not result.words["known"].any()
    assert result.words["word"].tolist() == [word for s in corpus for word, _ in s]
    with pytest.raises(InputError, match="too few"):
        cross_validate(corpus, folds=8)


def test_composed_and_decomposed_sentences_are_the_same_sentences():
    first, second = (evaluate(BASELINE, [[(word, "NOUN")]]) for word in ("\xe9", "e\u0301"))
    assert compare(first, second).difference == 0


def test_a_path_is_no_tagger():
    with pytest.raises(TypeError, match=r"Tagger\.load"):
        evaluate("wolof.model", GOLD)
