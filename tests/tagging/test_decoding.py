from itertools import product

import numpy as np
import pytest

from elinfer.tagging.decoding import Decoder

TAGS = 3
RNG = np.random.default_rng(0)
PAIRS = np.array([pair for pair in product(range(TAGS + 1), repeat=2) if sum(pair) % 3])
WEIGHTS = 2 * RNG.normal(size=(TAGS + 1 + len(PAIRS), TAGS))
SCORES = 2 * RNG.normal(size=(6, TAGS))


def step_scores(i, before, last):
    seen = (np.array([before, last]) == PAIRS).all(axis=1)
    return SCORES[i] + WEIGHTS[last] + WEIGHTS[TAGS + 1 :][seen].sum(axis=0)


@pytest.mark.parametrize("given", [[-1] * 6, [-1, 2, -1, -1, 0, -1], [1, 1, -1, -1, -1, 0]])
def test_a_wide_beam_sums_over_every_sequence_that_has_the_given_tags(given):
    expected = np.zeros(SCORES.shape)
    for tags in product(*(range(TAGS) if tag < 0 else [tag] for tag in given)):
        padded, mass = (TAGS, TAGS, *tags), 1.0
        for i, tag in enumerate(tags):
            odds = np.exp(step_scores(i, *padded[i : i + 2]))
            mass *= odds[tag] / np.sqrt(odds.sum())
        expected[np.arange(len(tags)), tags] += mass
    expected /= expected.sum(axis=1, keepdims=True)
    found = Decoder(PAIRS, WEIGHTS, TAGS**2).marginals(SCORES, np.array([0, 6]), np.array(given))
    np.testing.assert_allclose(found, expected, atol=1e-10)
    narrow = Decoder(PAIRS, WEIGHTS, 5).marginals(SCORES, np.array([0, 6]), np.array(given))
    np.testing.assert_allclose(narrow, expected, atol=0.05)


def test_a_beam_of_one_is_greedy():
    tags = [TAGS, TAGS]
    for i in range(len(SCORES)):
        tags.append(step_scores(i, *tags[-2:]).argmax())
    found = Decoder(PAIRS, WEIGHTS, 1).marginals(SCORES, np.array([0, 6]))
    assert found.argmax(axis=1).tolist() == tags[2:]


@pytest.mark.parametrize("scale", [0, 30, 1e6])
def test_extreme_scores_give_distributions(scale):
    scores = scale * np.random.default_rng(1).normal(size=(3000, TAGS))
    found = Decoder(PAIRS, scale * WEIGHTS, 5).marginals(scores, np.array([0, 0, 3000]))
    assert (found > 0).all()
    np.testing.assert_allclose(found.sum(axis=1), 1)
