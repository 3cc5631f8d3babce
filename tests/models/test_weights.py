"""Weights and trials, against statsmodels and against the same rows written out."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import elinfer

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=80), "w": RNG.gamma(2, 50, size=80)}, range(100, 180))
DATA["z"], DATA["y"] = DATA.x + RNG.normal(size=80), DATA.x + RNG.normal(size=80)
DATA["n"] = RNG.integers(0, 9, 80)
DATA["cases"] = RNG.binomial(DATA.n, 1 / (1 + np.exp(-DATA.x)))


def test_weighted_least_squares_is_least_squares_on_scaled_rows():
    fit = elinfer.lm("y ~ x", DATA, weights="w")
    peer = smf.wls("y ~ x", DATA, weights=DATA.w).fit(cov_type="HC0")
    assert_allclose([fit.params, fit.bse], [peer.params, peer.bse])
    X, root = sm.add_constant(DATA[["x"]]), np.sqrt(DATA.w)
    for same in [
        elinfer.lm(DATA.y * root, X.mul(root, axis=0)),
        elinfer.lm(DATA.y, X, weights=DATA.w),
        elinfer.lm("y ~ x", DATA, weights=list(DATA.w / 1e9)),
    ]:
        assert_allclose(same.conf_int(), fit.conf_int(), rtol=1e-5)


def test_weighted_instruments_are_scaled_rows_too():
    fit = elinfer.iv("y ~ x", DATA, "z + n", weights="w")
    X, Z = (sm.add_constant(DATA[c]).mul(np.sqrt(DATA.w), axis=0) for c in (["x"], ["z", "n"]))
    assert_allclose(elinfer.iv(DATA.y * np.sqrt(DATA.w), X, Z).conf_int(), fit.conf_int(), 1e-5)


@pytest.mark.parametrize("link", ["logit", "probit"])
def test_trials_agree_with_single_trials_clustered_by_row(link):
    fit = elinfer.glm("cases ~ x", DATA, "binomial", link=link, trials="n")
    single = DATA.loc[DATA.index.repeat(DATA.n)].reset_index(names="row")
    single["case"] = single.groupby("row").cumcount() < single.cases
    same = elinfer.glm("case ~ x", single, "binomial", link=link, clusters="row")
    assert_allclose([fit.params, fit.bse], [same.params, same.bse], rtol=1e-6)


def test_weights_in_chunks():
    frame = pytest.importorskip("dask.dataframe").from_pandas(DATA, 2)
    options = {"family": "binomial", "weights": "w", "trials": "n", "calibration": "chi2"}
    fits = [elinfer.glm("cases ~ x", data, **options) for data in (DATA, frame)]
    assert_allclose(fits[0].bse, fits[1].bse)


def test_bad_weights_and_trials_name_their_row():
    with pytest.raises(ValueError, match="weights must not be negative, got -1 in row 103"):
        elinfer.lm("y ~ x", DATA, weights=DATA.w.mask(DATA.index == 103, -1))
    bad = DATA.assign(cases=DATA.cases.mask(DATA.index == 105, 20))
    with pytest.raises(ValueError, match=r"'cases' .* is 20 of \d trials in row 105"):
        elinfer.glm("cases ~ x", bad, "binomial", trials="n")
    with pytest.raises(ValueError, match="trials belong to family='binomial'"):
        elinfer.glm("cases ~ x", DATA, "poisson", trials="n")
    with pytest.raises(ValueError, match="zero in every row"):
        elinfer.lm("y ~ x", DATA, weights=0 * DATA.w)


@pytest.mark.parametrize("role", ["weights", "offset"])
def test_missing_weights_and_offsets_drop_their_rows_on_request(role):
    values = DATA.w.mask(DATA.index == 101)
    with pytest.raises(ValueError, match=f"{role}.* row 101"):
        elinfer.lm("y ~ x", DATA, **{role: values})
    fit = elinfer.lm("y ~ x", DATA, missing="drop", **{role: values})
    assert_allclose(fit.params, elinfer.lm("y ~ x", DATA.drop(101), **{role: "w"}).params)
