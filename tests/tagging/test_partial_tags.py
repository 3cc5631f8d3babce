import random

import numpy as np
import pytest

from elinfer.errors import ElinferWarning
from elinfer.tagging import (
    MostFrequentTagger,
    Tagger,
    cross_validate,
    evaluate,
    read_corpus,
    self_train,
)
from elinfer.tagging.sentences import untag
from tests.tagging import toy

TEST = toy.corpus(100, seed=1)


def thinned(sentences, share):
    rng = random.Random(0)
    return [[(word, tag if rng.random() < share else None) for word, tag in s] for s in sentences]


def test_a_given_tag_guides_the_words_before_and_after_it():
    tagger = Tagger().fit([[("x", tag)] * 7 for tag in "AB"] * 15)
    for tag in "AB":
        given = [("x", tag if place == 3 else None) for place in range(7)]
        assert tagger.complete([given]) == [[("x", tag)] * 7]


def test_completing_no_tags_is_tagging_and_all_tags_stay(tagger):
    assert tagger.complete(thinned(TEST, 0)) == tagger.tag_sents(untag(TEST))
    noisy = [*toy.corpus(30, noise=1), [], [("ta", "FOREIGN")]]
    assert tagger.complete(noisy) == noisy


def test_words_without_tags_serve_as_context():
    partly = thinned(toy.corpus(200), 0.3)
    tagger = Tagger().fit(partly)
    assert tagger.tags == ("ADJ", "ADP", "DET", "NOUN", "PUNCT", "VERB")
    dropped = Tagger().fit([[pair for pair in sentence if pair[1]] for sentence in partly])
    assert tagger.accuracy(TEST) > max(0.98, dropped.accuracy(TEST))


def test_sentences_without_tags_change_nothing(tagger):
    found, words = Tagger().fit(toy.corpus(200) + thinned(TEST, 0)), untag(TEST)[0]
    np.testing.assert_array_equal(found.predict_proba(words), tagger.predict_proba(words))


def test_only_tagged_words_are_scored(tagger):
    partly = thinned(toy.corpus(30, seed=1, noise=0.3), 0.5)
    pairs = zip(sum(partly, []), sum(tagger.tag_sents(untag(partly)), []), strict=True)  # noqa: RUF017
    right = [gold == found for gold, found in pairs if gold[1]]
    assert tagger.accuracy(partly) == evaluate(tagger, partly).accuracy == np.mean(right)
    assert len(cross_validate(partly, MostFrequentTagger, folds=3).words) == len(right)
    assert None not in self_train(partly, untag(TEST[:9]), rounds=1).tagger.tags


@pytest.mark.parametrize(
    "content",
    [
        "ta/DET 1/2 and/or\nwa gulien/VERB\n",
        "ta/DET 1/2/_ and/or/_\nwa/_ gulien/VERB\n",
        "ta\tDET\n1/2\nand/or\n\nwa\t_\ngulien\tVERB\n",
        "ta DET\n1/2\nand/or\n\nwa\ngulien VERB\n",
        "word;tag\nta;DET\n1/2;\nand/or;\n;\nwa;\ngulien;VERB\n",
        toy.as_conllu(
            [[("ta", "DET"), ("1/2", "_"), ("and/or", "_")], [("wa", "_"), ("gulien", "VERB")]]
        ),
    ],
)
def test_a_partly_tagged_file_in_any_format(tmp_path, content):
    (tmp_path / "corpus").write_text(content + "\n" + content.replace("word;tag\n", ""))
    with pytest.warns(ElinferWarning, match="6 of 10, first '1/2' in line"):
        found = read_corpus(tmp_path / "corpus")
    assert found == 2 * [
        [("ta", "DET"), ("1/2", None), ("and/or", None)],
        [("wa", None), ("gulien", "VERB")],
    ]
