"""Text outcomes, natural splines, and families with a parameter of their own."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import elinfer

RNG = np.random.default_rng(1)
DATA = pd.DataFrame({"x": RNG.normal(size=200)})
DATA["y"] = RNG.poisson(np.exp(1 + DATA.x / 2) * RNG.gamma(2, 1 / 2, 200))
DATA["said"] = np.where(DATA.y > 2, RNG.choice(["Yes", "yes ", "YES"], 200), "no")


def test_yes_and_no_are_one_and_zero():
    expected = elinfer.glm("I(y > 2) ~ x", DATA, "binomial").params
    X = sm.add_constant(DATA[["x"]])
    for model in [
        ("said ~ x", DATA),
        ("said ~ x", DATA.astype({"said": "category"})),
        (DATA.said, X),
        (list(DATA.said), X),
    ]:
        assert_allclose(elinfer.glm(*model, "binomial").params, expected)


def test_other_text_must_say_which_value_is_the_event():
    data = DATA.assign(fate=np.where(DATA.y > 2, "died", "lived"))
    with pytest.raises(ValueError, match=r"'died', 'lived'.* I\(fate == '"):
        elinfer.glm("fate ~ x", data, "binomial")


def test_natural_splines_span_those_of_scipy_beside_an_intercept():
    knots = np.quantile(DATA.x, np.linspace(0, 1, 5))
    expected = sm.OLS(DATA.y, CubicSpline(knots, np.eye(5), bc_type="natural")(DATA.x)).fit()
    for term in ["ns(x, df=4)", "ns(x, 4)", f"cr(x, knots={knots[1:-1].tolist()})"]:
        fit = elinfer.lm(f"y ~ {term}", DATA)
        assert_allclose(fit.model_matrix(DATA[:9]) @ fit.params, expected.fittedvalues[:9])


def test_the_dispersion_is_the_maximum_likelihood_one():
    fit = elinfer.glm("y ~ x", DATA, "negative-binomial")
    peer = smf.negativebinomial("y ~ x", DATA).fit(method="newton", disp=False, tol=1e-12)
    assert_allclose([*fit.params, fit.family.alpha], peer.params, rtol=1e-6)
    assert "(estimated)" in fit.report()
    given = elinfer.glm("y ~ x", DATA, "negative-binomial", dispersion=2)
    peer = smf.glm("y ~ x", DATA, family=sm.families.NegativeBinomial(alpha=2)).fit(tol=1e-12)
    assert_allclose(given.params, peer.params, rtol=1e-6)


def test_counts_without_extra_spread_get_poissons_fit():
    fits = [elinfer.glm("I(y > 2) ~ x", DATA, name) for name in ("negative-binomial", "poisson")]
    assert fits[0].family.alpha == 0
    assert_allclose(fits[0].params, fits[1].params)


def test_tweedie_asks_for_its_power():
    with pytest.raises(ValueError, match="needs the power"):
        elinfer.glm("y ~ x", DATA, "tweedie")
    with pytest.raises(ValueError, match="power belongs to family='tweedie'"):
        elinfer.glm("y ~ x", DATA, "poisson", power=1.5)
    peer = smf.glm("y ~ x", DATA, family=sm.families.Tweedie(var_power=1.5)).fit(tol=1e-12)
    assert_allclose(elinfer.glm("y ~ x", DATA, "tweedie", power=1.5).params, peer.params, 1e-6)
