"""A regressor with one value far from the rest, as a code for "missing" is."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer


@pytest.mark.parametrize(("far", "is_code"), [(30, False), (999, False), (999, True), (1e5, True)])
def test_a_slope_with_one_far_row_is_about_as_unsure_as_the_other_rows(far, is_code):
    x, noise = np.random.default_rng(0).normal(size=(2, 60))
    y = np.append(x[0] if is_code else far, x[1:]) + noise
    fit = elinfer.lm("y ~ x", {"x": np.append(far, x[1:]), "y": y})
    ((lower, upper),) = fit.conf_set("x")
    ((low, high),) = elinfer.lm("y ~ x", {"x": x[1:], "y": y[1:]}).conf_set("x")
    reach = abs(fit.params["x"] - (low + high) / 2) + (high - low) / 2
    assert lower < 1 < upper and 0.7 * reach < (upper - lower) / 2 < 2 * reach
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
    assert 0.7 < lower / low < 2 and 0.7 < upper / high < 2
    conditions = np.column_stack([np.ones(50), x])
    least = min(elinfer.solve(conditions * (y - a)[:, None]).statistic for a in np.r_[-1:1:41j])
    assert fit.test({"x": 0}).statistic <= least + 1e-6


def _fitting_far_row(kind, **options):
    """Return the fits with and without a far row that the others predict exactly."""
    z, noise, v = np.random.default_rng(1).normal(size=(3, 50))
    data = pd.DataFrame({"x": z + v / 2, "z": z, "y": noise, "g": np.arange(1, 51) // 2})
    data = data.assign(w=1 + (data.index + 1) % 3, x=data.x.mask(data.index == 0))
    options |= {
        "iv": {"instruments": "z"},
        "clusters": {"clusters": "g"},
        "survey": {"design": elinfer.survey_design(data, "w")},
    }[kind]
    model = partial(elinfer.iv if kind == "iv" else elinfer.lm, "y ~ x", missing="drop", **options)
    data["y"] -= model(data).params @ [np.ones(50), data.x.fillna(0)]
    others = model(data.copy())
    data.loc[0, ["x", "z", "y"]] = 999, 999, 0.01
    return model(data), others


@pytest.mark.parametrize("kind", ["iv", "clusters", "survey"])
def test_a_far_row_that_fits_leaves_the_others_interval_under_any_design(kind):
    fit, others = _fitting_far_row(kind)
    assert_allclose(fit.conf_set("x"), others.conf_set("x"), rtol=0.3)
    assert_allclose([fit.test({"x": end}).pvalue for end in fit.conf_set("x")[0]], 0.05, rtol=1e-3)
    assert "A few rows or clusters decide 'x'" in str(fit.summary())


@pytest.mark.parametrize("kind", ["iv", "clusters", "survey"])
def test_averages_allow_for_a_far_row_as_the_coefficient_does(kind):
    fit, _ = _fitting_far_row(kind)
    for effect in fit.marginal_effects(), fit.contrast("x", [0, 1]):
        assert_allclose(effect.conf_int(), fit.conf_int(params="x"), rtol=1e-5)
    assert_allclose(
        fit.adjusted_means("x", [3]).conf_int(), fit.predict({"x": [3]}).conf_int(), 1e-5
    )


@pytest.mark.parametrize("code", [9_999, 99_999_999])
def test_a_huge_code_has_the_estimate_of_least_squares_and_an_honest_interval(code):
    x, noise = np.random.default_rng(5).normal(size=(2, 150))
    y, x = 4 * x + noise, np.append(code, 50 + 8 * x[1:])
    fit = elinfer.lm("y ~ x", {"x": x, "y": y})
    assert_allclose(fit.params, np.polyfit(x, y, 1)[::-1], rtol=1e-5)
    assert 0.5 < fit.conf_int().upper["x"] < 1.1


@pytest.mark.parametrize("formula", ["y ~ x + C(visit)", "y ~ x | visit"])
@pytest.mark.parametrize("size", [3, 12])
def test_a_code_on_all_rows_of_one_subject_decides_nothing(formula, size):
    rng, rows = np.random.default_rng(4), np.arange(360)
    x = rng.normal(size=120).repeat(3)
    data = pd.DataFrame({"y": 0.5 * x + rng.normal(size=360), "visit": rows % 3})
    data = data.assign(x=np.where(rows // 3 == 50, 9999, x), g=rows // size).iloc[rows % 12 != 2]
    assert elinfer.lm(formula, data, clusters="g").test({"x": 0.5}).pvalue > 0.05
