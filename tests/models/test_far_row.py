"""A regressor with one value far from the rest, as a code for "missing" is."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import elinfer


@pytest.mark.parametrize(("far", "is_code"), [(30, False), (999, False), (999, True), (1e5, True)])
def test_a_slope_with_one_far_row_has_about_the_interval_of_the_other_rows(far, is_code):
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    y = np.append(x[0] if is_code else far, x[1:]) + noise
    fit = elinfer.lm("y ~ x", {"x": np.append(far, x[1:]), "y": y})
    ((lower, upper),) = fit.conf_set("x")
    ((low, high),) = elinfer.lm("y ~ x", {"x": x[1:], "y": y[1:]}).conf_set("x")
    assert min(low, fit.params["x"]) - (high - low) / 2 < lower < low
    assert high < upper < high + (high - low) / 2
    assert_allclose([fit.test({"x": end}).pvalue for end in (lower, upper)], 0.05, rtol=1e-3)


def test_a_far_row_does_not_open_the_interval_of_a_logit():
    rng = np.random.default_rng(1)
    x = rng.normal(size=60)
    y = 1.0 * (x + rng.logistic(size=60) > 0)
    x[0], y[0] = 5000, 0
    fit = elinfer.glm("y ~ x", {"x": x, "y": y}, "binomial")
    assert np.isfinite(fit.conf_int().to_numpy()).all()
    assert fit.pvalues["x"] > 0.05


@pytest.mark.parametrize("seed", range(3))
def test_a_far_row_that_happens_to_fit_does_not_narrow_the_interval(seed):
    x, y = np.random.default_rng(seed).normal(size=(2, 50))
    y -= np.polyfit(x[1:], y[1:], 1)[0] * x  # The others now predict the far row closely.
    x[0], y[0] = 999, 1.5
    fit = elinfer.lm("y ~ x", {"x": x, "y": y})
    ((lower, upper),) = fit.conf_set("x")
    ((low, high),) = elinfer.lm("y ~ x", {"x": x[1:], "y": y[1:]}).conf_set("x")
    assert 2 * low < lower < low and high < upper < 2 * high
    conditions = np.column_stack([np.ones(50), x])
    least = min(elinfer.solve(conditions * (y - a)[:, None]).statistic for a in np.r_[-1:1:41j])
    assert fit.test({"x": 0}).statistic <= least + 1e-6
