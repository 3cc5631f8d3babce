"""A regressor with one value far from the rest, as a code for "missing" is."""

from functools import partial

import numpy as np
import pandas as pd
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


def _fitting_far_row(kind, **options):
    """Return the fits with and without a far row that the others predict exactly."""
    z, noise, v = np.random.default_rng(1).normal(size=(3, 50))
    data = pd.DataFrame({"x": z + v / 2, "z": z, "y": noise, "g": np.arange(1, 51) // 2})
    data = data.assign(w=1 + data.index % 3, x=data.x.mask(data.index == 0))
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
    assert_allclose(fit.conf_set("x"), others.conf_set("x"), rtol=1e-6)
    assert_allclose([fit.test({"x": end}).pvalue for end in fit.conf_set("x")[0]], 0.05, rtol=1e-3)
    assert "with 'x' at 999" in str(fit)


def test_what_follows_a_fit_works_with_a_far_row():
    (fit, others), new = _fitting_far_row("iv"), {"x": np.linspace(1, 2, 300)}
    whole = _fitting_far_row("iv", calibration="influence")[0]
    ends = np.hstack([each.predict(new).conf_int() for each in (whole, others)])
    assert_allclose(fit.predict(new).conf_int(), np.sort(ends)[:, [0, -1]])
    assert_allclose(fit.first_stage(), whole.first_stage())
    assert_allclose(fit.marginal_effects().bse, whole.marginal_effects().bse)


@pytest.mark.parametrize("kind", ["iv", "clusters", "survey"])
def test_averages_allow_for_a_far_row_as_the_coefficient_does(kind):
    fit, _ = _fitting_far_row(kind)
    for effect in fit.marginal_effects(), fit.contrast("x", [0, 1]):
        assert_allclose(effect.conf_int(), fit.conf_int(params="x"), rtol=1e-5)
    assert_allclose(
        fit.adjusted_means("x", [3]).conf_int(), fit.predict({"x": [3]}).conf_int(), 1e-5
    )


def test_the_fit_without_a_far_row_has_its_own_dispersion():
    rng = np.random.default_rng(2)
    x = np.append(40, rng.normal(size=59))
    data = {"x": x, "y": rng.negative_binomial(2, 2 / (2 + np.exp(1 + x.clip(max=2) / 2)))}
    fit, whole = (
        elinfer.glm("y ~ x", data, "negative-binomial", clusters=np.arange(60) // 2, calibration=c)
        for c in ("auto", "influence")
    )
    assert fit.calibration == "far rows" and fit.family.alpha == whole.family.alpha
