"""Quantile regression, several quantiles at once, and the difference of two samples' quantiles."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import optimize, stats
from statsmodels.datasets import engel

import elinfer
from elinfer import InputError, quantile_regression
from elinfer.program.check_loss import minimize_check_loss

ENGEL = engel.load_pandas().data
N, _rng = 120, np.random.default_rng(0)
DATA = pd.DataFrame({"x": _rng.uniform(0, 2, N), "z": _rng.normal(size=N)})
DATA = DATA.assign(y=DATA.x + (1 + DATA.x) * _rng.standard_t(3, N), g=_rng.choice(list("abc"), N))
DATA = DATA.assign(n=_rng.integers(0, 4, N), w=_rng.uniform(1, 4, N), psu=np.arange(N) // 4)
TIED = DATA.assign(x=DATA.x.round(), z=DATA.z.round(), y=DATA.y.round())
X = np.column_stack([np.ones(N), DATA.x, DATA.z])


def highs(x, y, prob, mass):
    """Return the least check loss and the rank scores, from the dual program."""
    bounds = np.outer(mass, [prob - 1, prob])
    found = optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=bounds)
    return -found.fun, found.x


def loss(residuals, prob, mass):
    return mass @ (residuals * (prob - (residuals < 0)))


@pytest.mark.parametrize("kind", ["smooth", "cauchy", "tied", "binary", "mostly zero"])
@pytest.mark.parametrize(("n", "p"), [(12, 3), (60, 1), (600, 8)])
@pytest.mark.parametrize("prob", [0.02, 0.5, 0.75])
def test_the_estimate_has_the_least_loss(kind, n, p, prob):
    rng = np.random.default_rng(n)
    x = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    y, mass = x.sum(axis=1) + rng.normal(size=n), rng.integers(1, 4, n)
    x, y = {
        "smooth": (x, y),
        "cauchy": (x**5, y / rng.normal(size=n)),
        "tied": (x.round(), y.round()),
        "binary": (1.0 * (x > 0), 1.0 * (y > 1)),
        "mostly zero": (x, y * (rng.random(n) < 0.4)),
    }[kind]
    fit = quantile_regression(y, x, prob, freq_weights=mass)
    assert loss(y - x @ fit.params, prob, mass) == pytest.approx(highs(x, y, prob, mass)[0], 1e-9)
    if np.isfinite(fit.bse[-1]):
        lower, upper = fit.conf_int(params=p - 1)[0]
        assert lower <= fit.params[-1] <= upper


def test_a_poor_start_leads_to_the_same_scores():
    x, y = np.random.default_rng(1).normal(size=(900, 4)), np.random.default_rng(2).normal(size=900)
    rest = np.ones(900), np.full(900, 0.3)
    for start in None, np.full(4, 3.0), minimize_check_loss(x, y + x[:, 0] ** 2, *rest):
        scores = minimize_check_loss(x, y, *rest, start).scores
        assert scores == pytest.approx(highs(x, y, 0.3, rest[0])[1], abs=1e-7)


def test_engel_agrees_with_statsmodels():
    fit = quantile_regression("foodexp ~ income", ENGEL, 0.75)
    peer = sm.QuantReg.from_formula("foodexp ~ income", ENGEL).fit(0.75, p_tol=1e-10)
    assert fit.params.to_numpy() == pytest.approx(peer.params.to_numpy(), 1e-5)
    assert fit.resid.to_numpy() == pytest.approx(peer.resid.to_numpy(), abs=1e-3)
    assert fit.predict({"income": [0.0]}).conf_int().to_numpy() == pytest.approx(
        fit.conf_int(params="Intercept").to_numpy()
    )


def test_standard_errors_approach_the_asymptotic_ones():
    rng, n = np.random.default_rng(3), 20_000
    x = np.column_stack([np.ones(n), rng.uniform(0, 2, n)])
    density = stats.t.pdf(stats.t.ppf(0.8, 3), 3) / (0.2 + x[:, 1])
    bread = np.linalg.inv((x.T * density) @ x)
    fit = quantile_regression((0.2 + x[:, 1]) * rng.standard_t(3, n), x, 0.8)
    assert fit.bse == pytest.approx(np.sqrt(np.diag(0.16 * bread @ x.T @ x @ bread)), rel=0.1)


@pytest.mark.parametrize("prob", [0.2, 0.5, 0.9])
def test_the_joint_statistic_is_the_smaller_of_two_closed_forms(prob):
    value = np.array([0.3, 1.0, 0.1]) + stats.t.ppf(prob, 3) * np.array([1, 1, 0])
    rows = X * (prob - (DATA.y.to_numpy() < X @ value))[:, None]
    ratio = elinfer.mean(rows, calibration="chi2").test().statistic
    classical = rows.sum(0) @ np.linalg.solve(prob * (1 - prob) * X.T @ X, rows.sum(0))
    test = quantile_regression(DATA.y, X, prob).test(value)
    assert test.statistic == pytest.approx(min(ratio, classical))


@pytest.mark.parametrize("data", [DATA, TIED], ids=["distinct", "tied"])
@pytest.mark.parametrize("prob", [0.5, 0.8])
def test_intervals_end_where_the_test_turns(data, prob):
    fit = quantile_regression("y ~ x + z", data, prob)
    for name, ends in fit.conf_int().iterrows():
        for end, outward in zip(ends, (-1e-5, 1e-5), strict=True):
            assert fit.test({name: end}).pvalue > 0.05 >= fit.test({name: end + outward}).pvalue
    assert fit.test(fit.params).statistic == 0


@pytest.mark.parametrize("data", [DATA, TIED], ids=["distinct", "tied"])
def test_counts_are_repeats_in_any_order(data):
    counted = quantile_regression("y ~ x + g", data, freq_weights="n").tidy()
    repeated = data.loc[data.index.repeat(data.n)].sample(frac=1, random_state=0)
    pd.testing.assert_frame_equal(counted, quantile_regression("y ~ x + g", repeated).tidy())


def test_results_follow_the_units_the_origin_and_the_sign():
    ends = quantile_regression("y ~ x + z", DATA, 0.3).conf_int(params="x").to_numpy()
    moved = DATA.assign(y=1e6 - 1e-2 * DATA.y, x=1e3 * DATA.x + 1e6)
    other = quantile_regression("y ~ x + z", moved, 0.7).conf_int(params="x").to_numpy()
    assert -1e5 * other[:, ::-1] == pytest.approx(ends, 1e-5)
    shifted = quantile_regression("y ~ x + z", DATA, 0.3, offset="x").conf_int(params="x")
    assert shifted.to_numpy() == pytest.approx(ends - 1, abs=1e-6)


def test_whole_numbers_give_whole_ends_and_keep_a_true_tie():
    y = np.repeat([0.0, 1, 2, 0, 1, 2], [96, 94, 10, 10, 100, 90])
    fit = quantile_regression("y ~ d", {"y": y, "d": np.arange(400) // 200})
    assert fit.test("d = 0").pvalue == 1
    assert fit.conf_int(params="d").to_numpy().tolist() == [[0, 1]]


def test_too_few_rows_beyond_the_plane_leave_that_side_open():
    fit = quantile_regression("y ~ 1", DATA[:20], 0.95)
    assert np.isfinite(fit.conf_int()).to_numpy().tolist() == [[True, False]]
    assert "rough" in str(fit.summary())


def test_copies_within_clusters_add_no_information():
    single = quantile_regression("y ~ x", DATA, 0.4).test("x = 0").statistic
    copies = DATA.assign(id=range(N)).loc[DATA.index.repeat(5)]
    found = quantile_regression("y ~ x", copies, 0.4, clusters="id").test("x = 0").statistic
    assert found == pytest.approx(single, rel=0.1)


def test_a_design_weights_the_loss_and_its_scale_does_not_matter():
    fits = [
        quantile_regression(
            "y ~ x + z", DATA, 0.4, design=elinfer.survey_design(DATA, DATA.w * k, clusters="psu")
        )
        for k in (1, 1000)
    ]
    least = highs(X, DATA.y.to_numpy(), 0.4, DATA.w)[0]
    assert loss(fits[0].resid, 0.4, DATA.w) == pytest.approx(least)
    pd.testing.assert_frame_equal(fits[0].tidy(), fits[1].tidy())
    weighted = quantile_regression("y ~ x + z", DATA, 0.4, weights="w")
    pd.testing.assert_series_equal(weighted.params, fits[0].params)


def test_a_level_with_one_row_has_no_error():
    fit = quantile_regression("y ~ x + g", DATA.assign(g=["d", *DATA.g[1:]]))
    assert fit.bse.isna().tolist() == [False, False, False, False, True]


def test_a_group_without_spread_has_no_error():
    fit = quantile_regression("y ~ 0 + g", DATA.assign(y=DATA.y.where(DATA.g != "a", 1.0)))
    assert fit.bse.isna().tolist() == [True, False, False]


def test_a_ratio_is_tested_as_the_linear_hypothesis_that_it_is():
    fit = quantile_regression("foodexp ~ income", ENGEL)
    ratio = fit.transform(lambda b: b["Intercept"] / b["income"])
    assert ratio.test(250).statistic == pytest.approx(fit.test("Intercept = 250*income").statistic)


def test_a_ratio_is_unbounded_if_its_denominator_may_be_zero():
    fit = quantile_regression("y ~ x + z", DATA, 0.75)
    assert fit.pvalues["z"] > 0.05
    assert np.isinf(fit.transform(lambda b: b["x"] / b["z"]).conf_int()).all()


def test_effects_of_a_linear_term_are_its_coefficient():
    fit = quantile_regression("y ~ x + g", DATA, 0.6)
    pd.testing.assert_frame_equal(fit.marginal_effects("x").tidy(), fit.tidy(params="x"))


def test_several_probabilities_hold_the_single_fits():
    fits = quantile_regression("y ~ x + g", DATA, [0.75, 0.25])
    single = quantile_regression("y ~ x + g", DATA, 0.25)
    pd.testing.assert_frame_equal(fits.at(0.25).tidy(), single.tidy())
    assert fits.tidy(params="x").loc["x[0.25]"].tolist() == pytest.approx(
        single.tidy().loc["x"].tolist()
    )
    assert (fits.test("g").df, fits.test_equal_slopes().df) == (4, 3)
    assert fits.test_equal_slopes("x").pvalue == pytest.approx(
        fits.test("x[0.25] = x[0.75]").pvalue
    )
    panels = fits.plot_quantiles()
    assert [panel.get_ylabel() for panel in panels] == ["x", "g[T.b]", "g[T.c]"]
    assert panels[0].lines[0].get_xydata()[0].tolist() == [0.25, single.params["x"]]
    with pytest.raises(InputError, match=r"no fit at 0\.5"):
        fits.at(0.5)


def test_equal_slopes_are_rejected_when_the_spread_grows_and_seldom_otherwise():
    rng, x = np.random.default_rng(4), X[:, :2]
    fits = (quantile_regression(rng.normal(size=N), x, [0.25, 0.75]) for _ in range(100))
    assert 1 <= sum(fit.test_equal_slopes().pvalue <= 0.05 for fit in fits) <= 11
    fit = quantile_regression("foodexp ~ income", ENGEL, [0.25, 0.5, 0.75])
    assert fit.test_equal_slopes().pvalue < 0.01


@pytest.mark.parametrize("options", [{}, {"clusters": DATA.psu}, {"freq_weights": DATA.n}])
def test_several_quantiles_have_the_intervals_of_each(options):
    fit = elinfer.quantile(DATA.y, [0.25, 0.5, 0.9], **options)
    each = [elinfer.quantile(DATA.y, prob, **options).tidy() for prob in (0.25, 0.5, 0.9)]
    assert fit.names == ["q0.25", "q0.5", "q0.9"]
    assert fit.tidy().to_numpy() == pytest.approx(np.vstack(each))


def test_ties_leave_a_quantile_its_interval():
    x = np.repeat([1.0, 2.0, 3.0], [20, 60, 20])
    assert elinfer.quantile(x, [0.5, 0.99]).conf_int().to_numpy().tolist() == [[2, 2], [3, np.inf]]


def test_the_joint_test_of_quantiles_is_that_of_a_multinomial():
    counts, expected = np.histogram(DATA.y, [-np.inf, 0, 2, np.inf])[0], N * np.array([1, 2, 1]) / 4
    both = [stats.power_divergence(counts, expected, lambda_=k).statistic for k in (0, 1)]
    fit = elinfer.quantile(DATA.y, [0.25, 0.75])
    assert fit.test([0, 2]).statistic == pytest.approx(min(both))
    ranges = fit.pairwise()
    assert ranges.lower[0] < np.ptp(fit.params) < ranges.upper[0]


def test_a_difference_of_quantiles_is_a_regression_on_the_group():
    x, y = DATA.y[DATA.g == "a"], DATA.y[DATA.g != "a"]
    fit, regression = elinfer.quantile_difference(x, y, 0.33), "y ~ I(1 * (g == 'a'))"
    expected = quantile_regression(regression, DATA, 0.33).tidy().to_numpy()[1:]
    assert fit.tidy().to_numpy() == pytest.approx(expected, abs=1e-6)
    both = elinfer.quantile_difference(x, y, [0.25, 0.5])
    quartiles = [np.quantile(each, [0.25, 0.5], method="inverted_cdf") for each in (x, y)]
    assert both.params.tolist() == np.subtract(*quartiles).tolist()


def test_pairs_narrow_a_difference_of_medians():
    x, pairs = DATA.y + 0.3 * DATA.z, np.arange(N)
    paired = elinfer.quantile_difference(x, DATA.y, clusters=(pairs, pairs))
    apart = elinfer.quantile_difference(x, DATA.y)
    assert np.ptp(paired.conf_int().to_numpy()) < 0.6 * np.ptp(apart.conf_int().to_numpy())


@pytest.mark.parametrize(
    ("formula", "given", "cause"),
    [
        ("y ~ x", {"prob": 50}, "prob"),
        ("y ~ x", {"prob": []}, "1 to 100"),
        ("y ~ x", {"prob": [0.5, 0.5]}, "twice"),
        ("y ~ x | g", {}, "cannot absorb"),
        ("y ~ x + I(2 * x)", {}, "collinear"),
        ("I(3 * x + 1) ~ x", {}, "exactly"),
        ("y ~ x", {"penalty": elinfer.Ridge()}, "no penalty"),
    ],
)
def test_what_has_no_answer_is_refused(formula, given, cause):
    with pytest.raises(InputError, match=cause):
        quantile_regression(formula, DATA, **given)


def test_a_test_of_the_mean_is_not_run_on_a_quantile():
    with pytest.raises(InputError, match="model of the mean"):
        quantile_regression("y ~ x", DATA).specification_test()


@pytest.mark.parametrize("weight", [0.1, 1 / 3, 15.1, 44.21])
def test_rounding_in_equal_weights_does_not_move_a_quantile(weight):
    x = np.arange(1.0, 51)
    design = elinfer.survey_design({"x": x, "w": np.full(50, weight)}, "w")
    for prob in (0.1, 0.5, 0.7):
        assert elinfer.quantile(x, prob, design=design).params[0] == round(50 * prob)
