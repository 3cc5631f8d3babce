"""A regressor with one value far from the rest, as a code for "missing" is."""

import numpy as np
import pytest

import elinfer


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_a_slope_that_rests_on_one_far_row_is_unbounded(family):
    rng = np.random.default_rng(1)
    x = rng.normal(size=60)
    y = 1.0 * (x + rng.logistic(size=60) > 0)
    x[0], y[0] = 5000, 0
    fit = elinfer.glm("y ~ x", {"x": x, "y": y}, family)
    intercept, slope = fit.conf_int().to_numpy()
    assert np.isfinite(intercept).all()
    assert slope.tolist() == [-np.inf, np.inf]
    assert fit.pvalues["x"] > 0.05
