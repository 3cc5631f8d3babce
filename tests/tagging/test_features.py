import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

from elinfer.tagging.design import Corpus, build_design
from elinfer.tagging.fitting import merge_private_columns
from elinfer.tagging.hashing import KeyIndex
from elinfer.tagging.sentences import untag
from elinfer.tagging.spelling import spell
from elinfer.tagging.word_vectors import learn_word_vectors
from tests.tagging import toy

REFERENCES = {
    "form": lambda word: word,
    "lower": str.lower,
    "suffix2": lambda word: word.lower()[-2:] if len(word) >= 2 else None,
    "prefix3": lambda word: word.lower()[:3] if len(word) >= 3 else None,
    "without_suffix1": lambda word: word.lower()[:-1] if len(word) >= 4 else None,
    "inner#1": lambda word: word.lower()[1:4] if len(word) >= 5 else None,
    "capital": lambda word: word[:1].isupper(),
    "digit": lambda word: any(map(str.isdigit, word)),
    "hyphen": lambda word: "-" in word,
}


@given(st.lists(st.text("aAжЖⴰ٣-", max_size=6), min_size=2, max_size=12))
def test_hashes_are_equal_just_when_the_strings_are(words):
    text = spell([words])
    for name, reference in REFERENCES.items():
        pairs = set(zip(text.column(name), map(reference, words), strict=True))
        assert len(pairs) == len({left for left, _ in pairs}) == len({right for _, right in pairs})


@given(st.sets(st.integers(1, 40)), st.lists(st.integers(0, 40)))
def test_the_index_is_a_dictionary_even_when_all_keys_collide(keys, queries):
    positions = {key: i for i, key in enumerate(keys)}
    index = KeyIndex(np.array(list(keys), np.uint64) << np.uint64(40))
    found = index.find(np.array(queries, np.uint64) << np.uint64(40))
    assert found.tolist() == [positions.get(query, -1) for query in queries]


def test_no_word_sees_its_own_tag():
    sentences = toy.corpus(20)
    changed = [[(word, "PUNCT") for word, _ in sentences[0]], *sentences[1:]]
    rows = []
    for corpus in (sentences, changed):
        design = build_design(Corpus.join(corpus), "default", 1, None)
        first = design.contexts[: len(sentences[0])]
        rows.append(sorted(zip(design.keys[first.indices], first.data, strict=True)))
    assert rows[0] == rows[1]


def test_merging_private_columns_is_a_rotation():
    contexts = sparse.random_array((30, 200), density=0.04, format="csr", rng=0)
    merged, columns, factors = merge_private_columns(contexts, np.arange(200) % 2)
    assert merged.shape[1] < 190
    np.testing.assert_allclose((merged @ merged.T).toarray(), (contexts @ contexts.T).toarray())
    np.testing.assert_allclose(merged.toarray()[:, columns] * factors, contexts.toarray())


def test_words_of_one_class_get_near_vectors():
    text = spell(untag(toy.corpus(300)))
    vectors = learn_word_vectors(text, np.zeros(len(text.attributes), int))
    is_present, (ta, ti, deg, _) = vectors.attributes(spell([["ta", "ti", "deg", "unseen"]]))
    assert is_present[:, 0].tolist() == [1, 1, 1, 0]
    assert ta @ ti > 0.9 > ta @ deg
