"""Predictions, averages over the rows, tests of terms, and the first stage."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy.special import expit

import elinfer
from elinfer.inference.equations import assembly

RNG, N = np.random.default_rng(2), 240
DATA = pd.DataFrame(RNG.normal(size=(N, 4)), np.arange(N) + 1000, ["x", "u", "z1", "z2"])
DATA["g"], DATA["t"] = RNG.choice(list("abc"), N), RNG.integers(0, 2, N)
DATA["site"], DATA["w"] = RNG.integers(0, 30, N), RNG.integers(1, 4, N)
DATA["y"] = RNG.binomial(1, expit(DATA.x * (1 + DATA.t) + (DATA.g == "b")))
DATA["v"] = DATA.x * (1 + 3 * DATA.t) + RNG.normal(size=N)
FORMULA = "y ~ x * t + I(u**2) + g"
LOGIT = elinfer.glm(FORMULA, DATA, "binomial")
PEER = smf.glm(FORMULA, DATA, family=sm.families.Binomial()).fit(cov_type="HC0", tol=1e-12)


def test_predictions_and_residuals_agree_with_statsmodels():
    ours, theirs = LOGIT.predict(DATA[:5]), PEER.get_prediction(DATA[:5])
    assert ours.names == list(DATA.index[:5])
    assert_allclose([ours.params, ours.bse], [theirs.predicted_mean, theirs.se_mean], rtol=1e-6)
    pd.testing.assert_series_equal(LOGIT.fittedvalues, PEER.fittedvalues)
    pd.testing.assert_series_equal(LOGIT.resid, PEER.resid_response)
    assert_allclose(LOGIT.predict().params, PEER.fittedvalues)


def test_a_prediction_is_the_intercept_of_the_model_centred_on_its_row():
    ours = elinfer.glm("y ~ x", DATA, "binomial", offset="u").predict({"x": [2.0], "u": [0.5]})
    centred = elinfer.glm("y ~ I(x - 2)", DATA, "binomial", offset="I(u - 0.5)")
    ends = ours.conf_int().iloc[0]
    assert_allclose(ends, expit(centred.conf_int().loc["Intercept"]), rtol=1e-6)
    assert ours.test(ends.upper).pvalue == pytest.approx(0.05, rel=1e-3)
    assert ours.test(1.5).pvalue == 0


def test_many_predictions_are_close_to_the_profiled_ones():
    grid = {"x": np.linspace(-1, 1, 5000), "t": 1, "u": 0, "g": "b"}
    curve, some = LOGIT.predict(grid), [0, 2500, 4999]
    assert_allclose(curve.conf_int().loc[some], curve.conf_int(params=some), atol=0.03)
    with pytest.raises(elinfer.InputError, match="determine the others"):
        LOGIT.predict(DATA[:20]).test(np.full(20, 0.5))


def test_repeated_new_rows_get_the_intervals_of_single_ones():
    for count in 3, 300:
        rows = pd.DataFrame({"x": np.linspace(-1, 1, count), "t": 1, "u": 0, "g": "b"})
        repeated = LOGIT.predict(pd.concat([rows] * 150, ignore_index=True)).conf_int()
        assert_allclose(repeated[-count:], LOGIT.predict(rows).conf_int(), atol=1e-3)


def test_values_that_are_known_or_tied_have_their_tests():
    through_zero = elinfer.lm("v ~ 0 + x", DATA)
    assert through_zero.predict({"x": 0}).tidy().iloc[0].tolist() == [0, 0, 1, 0, 0]
    assert "1.0000" in through_zero.predict({"x": [0, 1]}).summary()
    assert elinfer.lm("v ~ x + t", DATA).contrast("x", [0, 1, 2]).test().df == 1
    assert "1.0000" in elinfer.lm("v ~ t + x:t", DATA).marginal_effects(at={"t": 0}).summary()


def test_new_rows_with_an_unknown_level_name_it():
    with pytest.raises(elinfer.InputError, match="'g' has the level 'd' in row 1000"):
        LOGIT.predict(DATA[:2].assign(g="d"))


def effects_under(weights):
    """Refit with statsmodels, and average differences of its predictions."""
    fit = smf.glm(FORMULA, DATA, family=sm.families.Binomial(), var_weights=weights).fit(tol=1e-13)

    def mean(**columns):
        return np.average(fit.predict(DATA.assign(**columns)), weights=weights)

    slopes = {c: (mean(**{c: DATA[c] + 1e-4}) - mean(**{c: DATA[c] - 1e-4})) / 2e-4 for c in "xu"}
    steps = {"t": mean(t=1) - mean(t=0), "g[T.c]": mean(g="c") - mean(g="a")}
    return pd.Series(slopes | steps | {"ratio": mean(t=1) / mean(t=0)})


def test_an_average_moves_with_a_row_as_a_refit_does():
    effects, ratio = LOGIT.marginal_effects(), LOGIT.contrast("t", kind="ratio")
    expected, bump = effects_under(np.ones(N)), 1e-3 * (np.arange(N) == 7)
    names, moved = expected.index[:-1], (effects_under(1 + bump) - effects_under(1 - bump)) / 2e-3
    assert_allclose([*effects.params[names], *ratio.params], expected, rtol=1e-6)
    influence = pd.Series(effects._profile.linearization.influence()[0][7], effects.names)
    assert_allclose(
        [*influence[names], *ratio._profile.linearization.influence()[0][7]], N * moved, rtol=1e-3
    )


def stacked(rows, theta):
    """A logit's conditions, and that of its average slope."""
    y, x = rows.T
    mean = expit(theta[0] + theta[1] * x)
    return np.column_stack([y - mean, (y - mean) * x, theta[1] * mean * (1 - mean) - theta[2]])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"clusters": DATA.site},
        {"blocks": 4},
        {"freq_weights": DATA.w},
        {"design": elinfer.survey_design(DATA, design_weights="w", clusters="site")},
    ],
    ids=["rows", "clusters", "blocks", "counts", "survey"],
)
def test_a_marginal_effect_has_the_error_of_the_stacked_conditions(options):
    ours = elinfer.glm("y ~ x", DATA, "binomial", **options).marginal_effects()
    whole = elinfer.moments(stacked, DATA[["y", "x"]].to_numpy(), [0, 1, 0.2], **options)
    assert_allclose([*ours.params, *ours.bse], [whole.params[2], whole.bse[2]], rtol=1e-5)
    # The two profiles agree to first order, which sets an interval's width but not its skew.
    assert np.ptp(ours.conf_int()) == pytest.approx(np.ptp(whole.conf_int(params=2)), rel=0.1)


def test_counts_order_and_blocks_of_rows_change_no_effect(monkeypatch):
    counted = elinfer.glm("y ~ x + g", DATA, "binomial", freq_weights="w").marginal_effects()
    repeated = DATA.loc[DATA.index.repeat(DATA.w)][::-1]
    effects = elinfer.glm("y ~ x + g", repeated, "binomial").marginal_effects()
    assert_allclose(effects.conf_int(), counted.conf_int(), rtol=1e-6)
    monkeypatch.setattr(assembly, "MEMORY_CELLS", 100)
    assert_allclose(
        elinfer.glm("y ~ x + g", repeated, "binomial").marginal_effects().bse, counted.bse
    )


def test_a_constant_effect_is_its_coefficient():
    fit = elinfer.lm("v ~ x + I(x**2) + u + g", DATA, clusters="site")
    names = ["u", "g[T.b]"]
    assert_allclose(fit.marginal_effects().tidy().loc[names], fit.tidy().loc[names], rtol=1e-4)
    fit = elinfer.glm("w ~ x + t", DATA, "poisson")
    assert_allclose(fit.contrast("t", kind="ratio").tidy(), fit.rate_ratios("t").tidy(), rtol=1e-4)


def test_effects_at_chosen_values_and_of_arrays():
    fit = elinfer.lm("v ~ x * t", DATA)
    assert_allclose(fit.marginal_effects("x", at={"t": 1}).params, fit.params[["x", "x:t"]].sum())
    assert_allclose(fit.contrast("x", [1, 3], at={"t": 0}).params["3 - 1"], 2 * fit.params["x"])
    X = sm.add_constant(DATA[["x", "t"]])
    peer = sm.Probit(DATA.y, X).fit(disp=False).get_margeff(dummy=True)
    effects = elinfer.glm(DATA.y, X, "binomial", link="probit").marginal_effects()
    assert effects.names == ["x", "t"]
    assert_allclose(effects.params, peer.margeff, rtol=1e-6)


def test_a_jump_has_no_slope_but_a_kink_has():
    fit = elinfer.lm("v ~ I(x > 0) + np.maximum(u, 0)", DATA)
    assert_allclose(fit.marginal_effects().params, fit.params.iloc[2] * np.mean(DATA.u > 0))
    assert "jumps with 'x'" in fit.marginal_effects().report()
    with pytest.raises(elinfer.InputError, match="jumps with 'x'"):
        fit.marginal_effects("x")


def test_a_level_with_one_row_costs_only_its_own_effect_an_error():
    data = DATA.assign(g=DATA.g.mask(DATA.index == 1003, "lone"))
    effects = elinfer.glm("w ~ x + g", data, "poisson").marginal_effects()
    assert list(effects.bse.index[effects.bse.isna()]) == ["g[T.lone]"]
    assert np.ptp(effects.conf_int(params="x")) < 5 * effects.bse["x"]


def test_levels_against_a_control():
    means, versus = LOGIT.adjusted_means("g"), LOGIT.contrast("g", control="b")
    assert_allclose(means.params["c"], PEER.predict(DATA.assign(g="c")).mean())
    family = means.pairwise(control="b").table
    assert list(family.index) == versus.names == ["a - b", "c - b"]
    assert_allclose(family[["lower", "upper"]], versus.conf_int(simultaneous=True), rtol=1e-2)
    one, other = (LOGIT.contrast("t", control=base, kind="ratio") for base in (0, 1))
    assert_allclose(one.conf_int(), 1 / other.conf_int().to_numpy()[:, ::-1], rtol=1e-6)


def test_odds_ratios_keep_the_coefficients_tests():
    ratios, plain = LOGIT.odds_ratios().tidy(), LOGIT.tidy()[1:]
    assert_allclose(ratios.pvalue, plain.pvalue, rtol=1e-5)
    assert_allclose(ratios[["lower", "upper"]], np.exp(plain[["lower", "upper"]]), rtol=1e-5)
    logarithm = LOGIT.odds_ratios("t").transform(np.log)
    assert logarithm.test().pvalue == pytest.approx(plain.pvalue["t"])
    with pytest.raises(elinfer.InputError, match="need the log link"):
        LOGIT.rate_ratios()


def test_a_factor_has_one_test_in_any_coding():
    expected = elinfer.lm("v ~ g * x", DATA).test("g[T.b], g[T.c], g[T.b]:x, g[T.c]:x")
    for formula in ["v ~ g * x", "v ~ C(g, Sum) * x", "v ~ 0 + g + g:x"]:
        test = elinfer.lm(formula, DATA).test("g")
        assert (test.statistic, test.df) == (pytest.approx(expected.statistic), 4)
    fit = elinfer.lm("v ~ g * x + ns(u, 3)", DATA)
    assert [fit.test(name).df for name in ("x:g", "u", "ns(u,3)", "x")] == [2, 3, 3, 1]
    assert (fit.test_term("x").df, len(fit.conf_int(params="u"))) == (3, 3)


def test_the_first_stage_is_the_robust_f_of_its_regression():
    data = DATA.assign(e=DATA.z1 + 0.5 * DATA.z2 + DATA.u)
    fit = elinfer.iv("v ~ e + x", data, "x + z1 + z2", weights="w", clusters="site")
    robust = {"groups": data.site, "use_correction": False}
    full = smf.wls("e ~ x + z1 + z2", data, weights=data.w).fit(cov_type="cluster", cov_kwds=robust)
    share = 1 - full.ssr / smf.wls("e ~ x", data, weights=data.w).fit().ssr
    assert_allclose(fit.first_stage().loc["e"], [full.f_test("z1, z2").fvalue, share])
    assert "z1, z2" in fit.report() and "Note" not in fit.report()
    forgotten = elinfer.iv("v ~ e + x", data, "z1 + z2").report()
    assert "instrumented: 'e', 'x'" in forgotten and "weak for" in forgotten


def test_more_instruments_than_rows_leave_a_regressor_endogenous():
    Z = np.random.default_rng(0).normal(size=(40, 60))
    X = np.column_stack([Z[:, 0], Z[:, 1:].sum(axis=1) + DATA.u[:40]])
    stage = elinfer.iv(X.sum(axis=1) + DATA.u[:40].to_numpy(), X, Z).first_stage()
    assert list(stage.index) == ["x1"]


def test_plots_draw_the_intervals():
    from matplotlib.figure import Figure

    curve = LOGIT.predict({"x": [-1, 0, 1] * 2, "t": [0, 0, 0, 1, 1, 1], "u": 0, "g": "a"})
    ax = curve.plot(ax=Figure().add_subplot(), data=False)
    assert_allclose([line.get_ydata() for line in ax.lines], np.reshape(curve.params, (2, 3)))
    assert_allclose(
        ax.collections[1].get_paths()[0].vertices[:, 1].max(), curve.conf_int().upper[5]
    )
    fit = elinfer.lm("v ~ C(time, Treatment(-1))", DATA.assign(time=DATA.site % 4 - 2))
    ax = fit.plot_coefficients("time", ax=Figure().add_subplot())
    segments = np.array(ax.collections[0].get_segments())
    assert_allclose(segments[:, 0, 0], [-2, 0, 1])
    assert_allclose(segments[:, :, 1], fit.conf_int()[1:])
    assert_allclose(ax.lines[-1].get_xydata(), [[-1, 0]])
    with pytest.raises(elinfer.InputError, match="hold the others at one value"):
        LOGIT.predict(DATA[:30]).plot("x", "t")


def test_ratios_and_effects_know_their_regressions_factors():
    rng = np.random.default_rng(0)
    rows = {"y": rng.random(300) < 0.4, "x": rng.normal(size=300), "g": rng.choice([*"abc"], 300)}
    fit = elinfer.glm("y ~ x + g", rows, family="binomial")
    for derived in (fit.odds_ratios(), fit.marginal_effects()):
        assert list(derived.conf_int(params="g").index) == ["g[T.b]", "g[T.c]"]
        assert "Group: c" in elinfer.table([derived], labels={"g": "Group"}).to_text()
