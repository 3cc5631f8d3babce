import itertools
import math

import numpy as np
import pandas as pd
import pytest
from scipy import special

import elinfer
from elinfer.inference.support.bound import log_regret
from tests.models.test_margins import on_corners

_rng = np.random.default_rng(0)
REWARDS = 1 + 2 * _rng.random(30)
WEIGHTS = pd.DataFrame(_rng.choice([0, 0.5, 4], (30, 2), p=[0.3, 0.6, 0.1]), columns=["a", "b"])
LIMITS = {"max_weight": 20, "support": (1, 4)}


@pytest.mark.parametrize("lhs", [(1, 0), (1, -1)])
@pytest.mark.parametrize("shift", [-0.7, 1.2])
def test_the_statistic_is_that_of_the_program_on_all_corners(lhs, shift):
    fit, w = elinfer.policy_value(REWARDS, WEIGHTS, **LIMITS), WEIGHTS.to_numpy()
    rows = np.column_stack([w, w @ lhs * REWARDS])
    corners = np.array([
        [a, b, lhs[0] * a * r + lhs[1] * b * s]
        for a, b, r, s in itertools.product((0, 20), (0, 20), (1, 4), (1, 4))
    ])  # fmt: skip
    value = fit.params @ lhs + shift
    expected = on_corners(rows, corners, [1, 1, value]) - on_corners(w, corners[:, :2], [1, 1])
    assert fit.test(value, lhs).statistic == pytest.approx(expected, abs=1e-4)


def test_weight_that_was_never_logged_may_earn_anything():
    rewards, weights = [0, 1] * 100, [1.0] * 160 + [0.0] * 40
    for most in (1000, np.inf):
        fit = elinfer.policy_value(rewards, weights, max_weight=most)
        assert fit.params[0] == pytest.approx(0.5)
        assert fit.test(0.41).pvalue == fit.test(0.59).pvalue == 1
        assert fit.test(0.3).pvalue < 0.05
    assert elinfer.policy_value(rewards, weights, max_weight=2).overid_test().pvalue < 1e-6


def test_the_logging_policy_has_the_rewards_mean():
    ours = elinfer.policy_value(REWARDS, np.ones(30), support=(1, 4), max_weight=1 + 1e-9)
    assert ours.conf_int() == pytest.approx(elinfer.mean(REWARDS, support=(1, 4)).conf_int())


def test_the_bound_pays_for_three_assets():
    counts = np.array([each for each in itertools.product(range(13), repeat=3) if sum(each) == 12])
    mixture = special.gammaln(counts + 0.5).sum(axis=1) - math.lgamma(13.5) - math.log(2 * math.pi)
    best = special.xlogy(counts, counts / 12).sum(axis=1)
    assert log_regret(12, 3) == pytest.approx((best - mixture).max())
    test = elinfer.policy_value(REWARDS, WEIGHTS.a, calibration="bound", **LIMITS).test(1.05)
    assert test.pvalue == pytest.approx(61 * math.exp(-test.statistic / 2))


def test_order_counts_and_missing_rows_do_not_matter():
    counts, weights = np.arange(30) % 3, WEIGHTS.to_numpy()
    expected = elinfer.policy_value(REWARDS, weights, freq_weights=counts, **LIMITS).conf_int()
    rewards = np.append(REWARDS.repeat(counts)[::-1], np.nan)
    weights = np.vstack([weights.repeat(counts, axis=0)[::-1], [1, 1]])
    fit = elinfer.policy_value(rewards, weights, missing="drop", **LIMITS)
    assert fit.conf_int() == pytest.approx(expected) and fit.n_dropped == 1


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"max_weight": 3}, "column '.' has 4 in row .* max_weight"),
        ({"max_weight": 1}, "above 1"),
        ({"support": (1, 2)}, "column 'rewards' has 2.27.* in row 0, outside the support"),
        ({"support": None}, "need their limits"),
        ({"importance_weights": -WEIGHTS.a}, "has -.* from 0 to 20"),
        ({"importance_weights": 0 * WEIGHTS.b}, "'b' is 0 in every row"),
        ({"rewards": REWARDS[1:]}, "one value for each of 30 rows"),
    ],
)
def test_refusals(options, words):
    with pytest.raises(elinfer.InputError, match=words):
        elinfer.policy_value(
            **{"rewards": REWARDS, "importance_weights": WEIGHTS} | LIMITS | options
        )


def test_a_weight_may_pass_its_limit_by_rounding():
    fits = [elinfer.policy_value(REWARDS > 2, WEIGHTS * k, max_weight=4) for k in (1, 1 + 1e-15)]
    np.testing.assert_allclose(fits[0].conf_int(), fits[1].conf_int())
