from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import elinfer

N = 600


@cache
def table():
    rng, row = np.random.default_rng(0), np.arange(N)
    x, z, error, noise = rng.normal(size=(4, N))
    y = z + x / 2 + error
    return pd.DataFrame({
        "y": np.where(rng.logistic(size=N) > 0.7 * y - 1, y, np.nan), "whole": y, "x": x, "z": z,
        "noise": noise, "g": np.array([*"abc"])[row % 3], "psu": row // 20, "w": 1 + row % 4 / 2,
    })  # fmt: skip


def weighted(data=None, response="y + x", **options):
    options = options if "margins" in options else {"instruments": "z + x"} | options
    return elinfer.nonresponse(table() if data is None else data, "y", response, **options)


def stacked(rows, theta):
    """The response model's conditions, and then those of a regression of y on x."""
    is_seen, y, x, z = np.asarray(rows).T
    weights = is_seen * (1 + np.exp(-theta[0] - theta[1] * y - theta[2] * x))
    own, residuals = weights - 1, weights * (y - theta[3] - theta[4] * x)
    return np.column_stack([own, own * z, own * x, residuals, residuals * x])


@pytest.mark.parametrize("plan", [{}, {"design_weights": "w", "clusters": "psu"}])
def test_errors_are_those_of_the_stacked_equations(plan):
    data, design = table(), weighted(**plan)
    rows = np.column_stack([data.y.notna(), data.y.fillna(0), data.x, data.z])
    base = elinfer.survey_design(data, **plan)
    whole = elinfer.moments(stacked, rows, [1, -0.7, 0, 0, 0.5], design=base)
    fits = design.response_model(), elinfer.lm("y ~ x", data, design=design)
    assert fits[0].names == ["Intercept", "x", "y"]
    for name in ("params", "bse"):
        found = np.concatenate([getattr(fit, name) for fit in fits])
        assert_allclose(found[[0, 2, 1, 3, 4]], getattr(whole, name), rtol=1e-4)


def test_without_the_outcome_it_weights_by_class():
    """All of class a responded, so its odds are 0."""
    data = table().assign(y=lambda d: d.y.where(d.g != "a", d.whole))
    design, is_seen = elinfer.nonresponse(data, "y", "g"), data.y.notna()
    assert_allclose(design.weights, is_seen / is_seen.groupby(data.g).transform("mean"), atol=1e-8)
    means = data.y.groupby(data.g).transform("mean")
    terms = (design.weights * (data.y - means)).fillna(0) + means
    assert_allclose(design.mean("y").bse, terms.sem(), rtol=1e-6)


def test_known_margins_are_met_and_identify_the_model():
    data = table().assign(z=lambda d: d.z.where(d.y.notna()))
    design = weighted(data, "y", margins={"z": 0.0, "g": dict.fromkeys("abc", 1 / 3)})
    assert_allclose(design.mean(["z", "g"]).params, [0, 1 / 3, 1 / 3, 1 / 3], atol=1e-9)
    assert design.mean("y").test(0).pvalue > 0.05 > elinfer.mean(data.y.dropna()).test(0).pvalue
    assert design.response_model().overid_test().df == 2


def test_a_census_keeps_the_error_of_its_nonresponse():
    y = table().y.dropna()
    variance = (1 - len(y) / N) * y.var(ddof=0) / len(y)
    assert_allclose(elinfer.nonresponse(table(), "y", "1", fpc=N).mean("y").bse ** 2, variance)
    sample, census = weighted(), weighted(fpc=N)
    assert_allclose(census.response_model().bse, sample.response_model().bse, rtol=0.01)


def test_replicates_agree_with_their_own_refits():
    design = weighted(clusters="psu", replicates="jackknife")
    fit, weights = design.mean("y"), design.replicate_weights
    moves = table().y.fillna(0) @ weights / weights.sum() - fit.params["y"]
    assert_allclose(fit.bse, np.sqrt(design.replicate_scale * moves @ moves), rtol=0.05)


def test_it_builds_on_raked_weights():
    raked = elinfer.reweight(table(), means={"z": 0.0}, population=6000)
    design = weighted(design=raked)
    assert_allclose([design.population, design.mean("z").params["z"]], [6000, 0], atol=1e-6)
    assert design.mean("y").bse["y"] < weighted().mean("y").bse["y"]


@pytest.mark.parametrize("instruments", ["noise + x", "noise + g + x"])
def test_useless_instruments_give_wide_intervals(instruments):
    design = weighted(instruments=instruments)
    for fit in (design.mean("y"), elinfer.quantile(table().y, design=design)):
        low, high = np.ravel(fit.conf_int())
        assert low < -0.5 < 0.5 < high
        assert "weak" in str(fit)


def test_the_order_of_the_rows_and_the_units_do_not_matter():
    other = table().sample(frac=1, random_state=0).eval("y = 1000 * y + 1e6\nx = x + 2000")
    own, moved = (weighted(x, instruments="z + x + g").mean("y") for x in (table(), other))
    assert_allclose(moved.conf_int(), 1000 * own.conf_int() + 1e6, atol=0.01)


def test_the_mean_of_a_margin_is_that_margin():
    found = weighted(response="y", margins={"z": 0.1}).mean("z").tidy()
    assert_allclose(found[["estimate", "lower", "upper"]], 0.1)


def test_a_spline_of_a_known_column_is_its_own_instrument():
    design = elinfer.nonresponse(table(), "y", "bs(x, df=4)")
    assert_allclose(design.mean("x").params, table().x.mean())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"instruments": None}, "not identified"),
        ({"instruments": "x + I(2 * x)"}, "not identified"),
        ({"margins": {"x": 0.0}}, "not identified"),
        ({"instruments": "y + x"}, "instrument must be known for every row"),
        ({"response": "y + I(2 * y)"}, "determine"),
        ({"response": "y ~ x"}, "must be terms"),
        ({"data": table().dropna()}, "use reweight"),
        ({"data": table().assign(z=table().y.isna())}, "no respondent can stand for"),
        ({"data": table().assign(x=np.where(table().y.isna(), "a", "b"))}, "no respondent can"),
        ({"data": table().assign(z=table().z + 9 * table().y.isna())}, "balance|agree"),
        ({"data": table()[1:], "design": elinfer.survey_design(table())}, "599 rows"),
    ],
)
def test_bad_input_names_its_cause(options, cause):
    with pytest.raises(elinfer.InputError, match=cause):
        weighted(**options)
