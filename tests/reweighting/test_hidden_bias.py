"""Bounds under hidden confounding, against cvxpy's linear program and the jackknife."""

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import elinfer

N, GAMMA, COVARIATES = 160, 1.8, ["x", "old"]


def _table():
    rng = np.random.default_rng(2)
    d = pd.DataFrame({"x": rng.normal(size=N), "old": rng.integers(2, size=N)})
    d["t"], d["w"] = 1 * (rng.random(N) < expit(d.x / 2 + d.old - 0.5)), rng.uniform(1, 2, N)
    d["y"] = d.x + d.t + rng.exponential(size=N)
    return d.assign(b=1.0 * (d.y > 1.5), arm=rng.integers(3, size=N), some=d.y.where(d.w < 1.8))


D = _table()


def linear_program(effect, y, base, arms):
    """Let each row's odds move by a factor of GAMMA, and keep every arm's sums of covariates."""
    weights, y = effect.weights.to_numpy(), np.asarray(y)
    fixed = {
        "att": weights * arms[0],
        "atc": weights * arms[1],
        "ate": np.minimum(base, weights),
        "ato": weights * (1 - weights / base),
    }[effect.estimand]
    factors, x = cp.Variable(len(y), bounds=[1 / GAMMA, GAMMA]), np.c_[y * 0 + 1, D[COVARIATES]]
    moved = fixed + cp.multiply(factors, weights - fixed)
    balanced = [(moved - weights) @ (x * arm[:, None]) == 0 for arm in arms]
    value = moved @ (y * arms[0] / (weights @ arms[0]) - y * arms[1] / (weights @ arms[1]))
    return [cp.Problem(sense(value), balanced).solve() for sense in (cp.Minimize, cp.Maximize)]


@pytest.mark.parametrize(
    ("estimand", "y"), [("att", "y"), ("att", "b"), ("atc", "y"), ("ate", "y"), ("ato", "y")]
)
def test_the_bounds_are_those_of_the_linear_program(estimand, y):
    effect = elinfer.treatment_effect(D, y, "t", COVARIATES, estimand, design_weights="w")
    expected = linear_program(effect, D[y], D.w.to_numpy(), [D.t.values == 1, D.t.values == 0])
    assert_allclose(effect.hidden_bias(GAMMA).params, expected, atol=1e-6)


def test_one_of_several_comparisons_and_outcomes():
    effect = elinfer.treatment_effect(D, ["b", "y"], "arm", COVARIATES)
    expected = linear_program(effect, D.y, 1.0, [D.arm.values == 2, D.arm.values == 0])
    assert_allclose(effect.hidden_bias(GAMMA, "y | 2 - 0").params, expected, atol=1e-6)
    both = elinfer.treatment_effect(D, ["y", "some"], "t", COVARIATES, missing="drop")
    alone = elinfer.treatment_effect(D.dropna(), "some", "t", COVARIATES)
    assert_allclose(both.hidden_bias(GAMMA, "some").params, alone.hidden_bias(GAMMA).params)


def test_the_errors_follow_the_bounds_response_to_the_rows():
    groups = np.arange(N) % 8

    def bounds(weights):
        options = {"design_weights": weights, "clusters": groups}
        return elinfer.treatment_effect(D, "y", "t", ["x"], "ate", **options).hidden_bias(3)

    own = bounds(np.ones(N))
    slopes = [(bounds(1 + 1e-5 * (groups == k)).params - own.params) / 1e-5 for k in range(8)]
    assert_allclose(own.bse, np.sqrt(8 * np.var(slopes, axis=0, ddof=1)), rtol=1e-3)


def test_without_hidden_bias_it_is_the_effect():
    effect = elinfer.treatment_effect(D, "y", "t", COVARIATES)
    assert_allclose(effect.hidden_bias(1).conf_int(), np.tile(effect.conf_int(), (2, 1)))


def test_the_breakdown_and_each_covariate_s_worth():
    effect = elinfer.treatment_effect(D, "y", "t", COVARIATES)
    bounds = effect.hidden_bias(GAMMA)
    falls, worth = bounds.breakdown(0.5), bounds.benchmarks.loc["old"]
    assert effect.hidden_bias(falls["estimate"]).params["lowest"] == pytest.approx(0.5, 1e-4)
    assert effect.hidden_bias(falls["interval"]).conf_int().lower.min() == pytest.approx(0.5, 1e-4)
    without = elinfer.treatment_effect(D, "y", "t", ["x"]).params["att"]
    assert worth["estimate"] == pytest.approx(without)
    assert np.abs(effect.hidden_bias(worth["gamma"]).params - without).min() < 1e-5
    assert bounds.breakdown(effect.params["att"] + 0.01)["interval"] == 1


def test_the_summary_and_the_plot_show_the_covariates():
    bounds = elinfer.treatment_effect(D, "y", "t", ["old"]).hidden_bias(GAMMA)
    assert "gamma at which the interval reaches 0" in bounds.summary()
    assert [each.get_text() for each in bounds.plot().texts] == ["old"]


@pytest.mark.parametrize(
    ("gamma", "cause"), [(0.5, "gamma must be at least 1"), (np.inf, "finite"), ("2", "number")]
)
def test_a_bad_gamma_is_refused(gamma, cause):
    with pytest.raises(elinfer.InputError, match=cause):
        elinfer.treatment_effect(D, "y", "t", []).hidden_bias(gamma)
