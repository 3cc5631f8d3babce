import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.optimize import minimize, minimize_scalar

import elinfer
from elinfer import Status
from elinfer.inference.equations.resamples import Resamples
from tests.strategies import SOLVERS

CHI2 = {"calibration": "chi2"}
LINE = pd.DataFrame({"x": np.arange(40.0)}).assign(y=lambda frame: frame.x + np.sin(2.3 * frame.x))
STACKLOSS = sm.datasets.stackloss.load_pandas().data


def simulated(n=150, strength=0.6, seed=0):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(size=(n, 4)), columns=["z1", "z2", "u", "v"])
    frame["x"] = strength * (frame.z1 + frame.z2) + frame.u + 0.5 * frame.v
    frame["y"] = frame.x + frame.u
    frame["a"], frame["exposure"] = rng.uniform(size=n), rng.uniform(1, 3, n)
    frame["event"] = rng.random(n) < 0.2 + 0.6 * frame.a
    frame["count"] = rng.poisson(frame.exposure * np.exp(frame.a))
    frame["size"] = rng.gamma(3, np.exp(frame.a) / 3)
    return frame


DATA = simulated()


def test_the_stackloss_intervals_have_their_full_width():
    ends = elinfer.lm("STACKLOSS ~ .", STACKLOSS, **CHI2).conf_int()
    np.testing.assert_allclose(
        ends.lower, [-52.771288, 0.41969832, 0.60120459, -0.38043132], rtol=1e-6
    )
    np.testing.assert_allclose(
        ends.upper, [-24.116073, 0.98571673, 2.1847079, 0.0069345289], rtol=1e-6
    )


@pytest.mark.parametrize("divergence", ["el", "et", "hellinger", "chi2", 1.5])
def test_a_profile_is_the_minimum_over_the_nuisance(divergence):
    X = sm.add_constant(LINE.x.to_numpy())
    lowest = minimize_scalar(
        lambda a: (
            elinfer.solve(
                X * (LINE.y.to_numpy() - a - 1.02 * X[:, 1])[:, None], divergence
            ).statistic
        ),
        bounds=(-0.8, 0.0),
        options={"xatol": 1e-9},
    )
    fit = elinfer.lm("y ~ x", LINE, divergence=divergence, **CHI2)
    assert fit.test("x = 1.02").statistic == pytest.approx(lowest.fun, rel=1e-7)


@pytest.mark.parametrize(
    "options",
    [{"solver": solver, **CHI2} for solver in SOLVERS]
    + [
        {"calibration": "f"},
        {"augment": "adjusted", **CHI2},
        {"augment": "balanced", **CHI2},
        {"clusters": np.arange(40) // 2, "calibration": "f"},
        {"blocks": 2},
    ],
    ids=str,
)
def test_at_each_end_the_statistic_is_the_critical_value(options):
    fit = elinfer.lm("y ~ x", LINE, **options)
    alpha = 0.001 if "solver" in options else 0.05
    for end in fit.conf_int(alpha, params="x").iloc[0]:
        assert fit.test({"x": end}).pvalue == pytest.approx(alpha, rel=1e-5)


def test_the_bootstrap_profiles_each_resample():
    fit = elinfer.lm("y ~ x", LINE)
    counts = np.random.default_rng(0).multinomial(40, np.full(40, 1 / 40), size=40)
    expected = [
        elinfer.lm("y ~ x", LINE, freq_weights=each, **CHI2).test({"x": fit.params["x"]}).statistic
        for each in counts
    ]
    slope = fit._part(np.array([[0.0, 1.0]])).profile
    resamples = Resamples(slope.setting, slope.contrast)
    np.testing.assert_allclose(
        resamples.statistics(counts.astype(float)), expected, rtol=5e-3, atol=1e-3
    )


def test_the_weights_and_multiplier_of_a_test_speak_of_the_users_conditions():
    test = elinfer.lm("y ~ x", LINE, **CHI2).test([0, 1.01])
    expected = elinfer.solve(sm.add_constant(LINE.x).mul(LINE.y - 1.01 * LINE.x, axis=0))
    np.testing.assert_allclose(test.multiplier, expected.multiplier, rtol=1e-7)
    np.testing.assert_allclose(test.weights, expected.weights, rtol=1e-7)


def test_an_impossible_slope_is_proved_so_and_a_failed_search_invents_nothing():
    test = elinfer.lm("y ~ x", LINE, **CHI2).test("x = 30")
    assert (test.statistic, test.status, test.weights) == (np.inf, Status.OUTSIDE_HULL, None)
    fit = elinfer.lm("STACKLOSS ~ .", STACKLOSS, **CHI2)
    test = fit.test("AIRFLOW = 50")
    assert test.status is Status.NO_FEASIBLE_POINT_FOUND
    assert np.isnan([test.statistic, test.pvalue]).all()
    assert test.lower_bound > 100
    assert not fit.conf_region(params="AIRFLOW").contains(50)


@pytest.mark.parametrize("scale", [1e-8, 1e8])
def test_rescaling_a_regressor_changes_no_test(scale):
    for fit in (
        lambda data: elinfer.lm("y ~ x + a", data, **CHI2),
        lambda data: elinfer.glm("event ~ x + a", data, "binomial", **CHI2),
        lambda data: elinfer.iv("y ~ x + a", data, "z1 + z2 + a", **CHI2),
    ):
        scaled = fit(DATA.assign(a=DATA.a * scale)).test({"a": 0.5 / scale}).statistic
        assert scaled == pytest.approx(fit(DATA).test({"a": 0.5}).statistic, rel=1e-7)


@pytest.mark.parametrize(
    ("response", "family", "offset"),
    [
        ("size", sm.families.Gaussian(), None),
        ("event", sm.families.Binomial(), None),
        ("event", sm.families.Binomial(sm.families.links.Probit()), None),
        ("count", sm.families.Poisson(), "log(exposure)"),
        ("size", sm.families.Gamma(sm.families.links.Log()), None),
        ("count", sm.families.NegativeBinomial(alpha=0.5), "log(exposure)"),
    ],
)
def test_glm_estimates_and_errors_are_statsmodels_robust_ones(response, family, offset):
    fit = elinfer.glm(f"{response} ~ a", DATA, family, offset=offset, **CHI2)
    shift = None if offset is None else np.log(DATA.exposure)
    peer = sm.GLM(DATA[response].astype(float), sm.add_constant(DATA.a), family, offset=shift)
    result = peer.fit(cov_type="HC0", method="newton", tol=1e-12)
    np.testing.assert_allclose(fit.params, result.params, rtol=1e-6)
    np.testing.assert_allclose(fit.bse, result.bse, rtol=1e-5)
    at = result.params.to_numpy() + 0.05
    assert fit.test(at).statistic == pytest.approx(
        elinfer.solve(peer.score_obs(at, scale=1)).statistic, rel=1e-6
    )


def test_an_odds_ratio_has_the_exponentiated_interval():
    fit = elinfer.glm("event ~ a", DATA, "binomial", **CHI2)
    odds = fit.transform(lambda b: np.exp(b["a"]))
    np.testing.assert_allclose(odds.conf_int()[0], np.exp(fit.conf_int().loc["a"]), rtol=1e-6)


def test_clustered_errors_and_influence_match_statsmodels():
    groups, X = np.arange(150) // 5, sm.add_constant(DATA[["x"]])
    peer = sm.OLS(DATA.y, X).fit(
        cov_type="cluster", cov_kwds={"groups": groups, "use_correction": False}
    )
    np.testing.assert_allclose(elinfer.lm(DATA.y, X, clusters=groups).bse, peer.bse)
    influence = sm.OLS(DATA.y, X).fit().get_influence()
    exact = influence.dfbeta * (1 - influence.hat_matrix_diag[:, None]) * 150 / 149
    np.testing.assert_allclose(elinfer.lm(DATA.y, X).influence().change, exact, atol=1e-10)


@pytest.mark.parametrize("divergence", ["el", "et", "chi2"])
def test_iv_minimizes_the_statistic(divergence):
    Z = sm.add_constant(DATA[["z1", "z2"]]).to_numpy()

    def conditions(theta):
        return Z * (DATA.y - theta[0] - theta[1] * DATA.x).to_numpy()[:, None]

    found = minimize(
        lambda t: elinfer.solve(conditions(t), divergence).statistic,
        [0, 1],
        method="Nelder-Mead",
        tol=1e-10,
    )
    fit = elinfer.iv("y ~ x", DATA, "z1 + z2", divergence=divergence, **CHI2)
    np.testing.assert_allclose(fit.params, found.x, atol=1e-6)
    G = conditions(found.x)
    solution = elinfer.solve(G, divergence)
    omega, mean = G.T * solution.weights @ G / solution.weights.sum(), G.mean(axis=0)
    expected = [
        found.fun,
        150 * solution.multiplier @ omega @ solution.multiplier,
        150 * mean @ np.linalg.solve(omega, mean),
    ]
    assert [fit.overid_test(kind).statistic for kind in ("lr", "lm", "j")] == pytest.approx(
        expected, rel=1e-4
    )
    assert fit.overid_test().pvalue == pytest.approx(stats.chi2.sf(found.fun, 1))


def test_bootstrapped_over_identification_tests_are_near_chi2():
    fit = elinfer.iv("y ~ x", DATA, "z1 + z2", calibration=elinfer.Bootstrap(400))
    for test in (fit.overid_test("lr"), fit.overid_test("j"), fit.test("x = 1")):
        assert test.pvalue == pytest.approx(test.chi2_pvalue, abs=0.1)


def test_irrelevant_instruments_give_an_unbounded_interval():
    fit = elinfer.iv("y ~ x", simulated(strength=0.0), "z1", **CHI2)
    assert np.isinf(fit.conf_int().loc["x"]).all()
    assert fit.test("x = 1e4").pvalue > 0.05
    assert "unbounded" in fit.summary()


@pytest.mark.parametrize(
    "penalty", ["auto", elinfer.Ridge(1.0), elinfer.ElasticNet(0.05, 1.0)], ids=repr
)
def test_more_instruments_than_rows_take_a_penalty(penalty):
    rng = np.random.default_rng(0)
    factor, u = rng.normal(size=(2, 60))
    Z, x = factor[:, None] + rng.normal(size=(60, 80)), factor + u
    fit = elinfer.iv(x + u, x, Z, estimator="gel", penalty=penalty)
    assert fit.test(1).pvalue > 0.05 > fit.test(2).pvalue
    assert fit.test(1.5).chi2_pvalue < 0.05  # Least squares tends to 1.5.
    assert fit.overid_test().pvalue > 0.05
    assert "80 conditions were combined" in fit.summary()


def test_missing_rows_and_frequencies_reach_the_formula():
    frame = DATA.assign(
        g=np.where(DATA.a < 0.1, None, np.where(DATA.z1 > 0, "p", "q")), f=np.arange(150) % 3
    )
    with pytest.raises(ValueError, match="column 'g' has a missing value"):
        elinfer.lm("y ~ g", frame)
    fit = elinfer.lm("y ~ x * g", frame, missing="drop", freq_weights="f", **CHI2)
    repeated = elinfer.lm("y ~ x * g", frame.loc[frame.index.repeat(frame.f)].dropna(), **CHI2)
    assert fit.n_dropped == frame.g.isna().sum()
    assert fit.test("x:g[T.q] = 0").statistic == pytest.approx(
        repeated.test("x:g[T.q] = 0").statistic
    )


@pytest.mark.parametrize(
    ("fit", "message"),
    [
        (lambda: elinfer.lm("y ~ x + w", LINE.assign(w=2 * LINE.x)), "'x', 'w' are collinear"),
        (lambda: elinfer.lm("y ~ x", LINE.assign(y=2 * LINE.x)), "exactly"),
        (lambda: elinfer.lm("y ~ w", LINE), "no column 'w'"),
        (lambda: elinfer.lm("y ~ log(x)", LINE), r"'log\(x\)' is -inf in row 0"),
        (lambda: elinfer.lm("y ~ x", LINE.astype({"x": str})), "'x' is text"),
        (lambda: elinfer.lm("y ~", LINE[:1]), "1 row"),
        (lambda: elinfer.lm("x + y", LINE), "form"),
        (lambda: elinfer.lm("y ~ x", LINE, penalty=elinfer.Ridge()), "over-identifying"),
        (lambda: elinfer.lm("y ~ x", LINE).overid_test(), "over-identifying"),
        (lambda: elinfer.glm("k ~ x", LINE.assign(k=LINE.x > 20), "binomial"), "separation"),
        (
            lambda: elinfer.glm(
                "k ~ q", LINE.assign(k=LINE.x % 3 * (LINE.x < 30), q=LINE.x > 35), "poisson"
            ),
            "separation: .*'q'",
        ),
        (lambda: elinfer.glm("y ~ x", LINE, "binomial"), "between 0 and 1"),
        (lambda: elinfer.glm("y ~ x", LINE, "weibull"), "family 'weibull'"),
        (lambda: elinfer.iv("y ~ x + a", DATA, "z1"), "too few conditions"),
        (lambda: elinfer.iv("y ~ x", DATA, "0"), "no terms"),
    ],
)
def test_what_cannot_be_fitted_is_named(fit, message):
    with pytest.raises(ValueError, match=message):
        fit()


def test_a_columns_name_is_never_run(tmp_path):
    name = f"open({str(tmp_path / 'ran')!r}, 'w')"
    frame = LINE.rename(columns={"x": name})
    for formula in ("y ~ .", f"y ~ `{name}`"):
        assert elinfer.lm(formula, frame).params.iloc[1] == pytest.approx(1, abs=0.01)
    for term in (name.replace("'w'", "'a'"), "np.load(y)", "y.__class__", "I([c for c in y])"):
        with pytest.raises(ValueError, match=r"formula|no column"):
            elinfer.lm(f"y ~ {term}", frame)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("seed", "n", "family"), [(0, 12, "poisson"), (1, 15, "gaussian"), (56, 15, "poisson")]
)
def test_tests_and_intervals_follow_one_basin_in_small_skewed_samples(seed, n, family):
    rng = np.random.default_rng(seed)
    data = {"x": rng.gamma(2, size=n), "y": np.round(2 * rng.lognormal(size=n))}
    fit = elinfer.glm("y ~ x", data, family)
    critical = fit.conf_region(params=["x"]).critical_value
    for end in fit._profile.accepted(np.array([[0.0, 1.0]]), np.array([critical]))[0].span:
        assert fit.test({"x": end}).statistic == pytest.approx(critical, rel=1e-5)
        assert fit.test({"x": 0.97 * end + 0.03 * fit.params["x"]}).pvalue > 0.05


def test_a_power_needs_its_wrapper_and_is_tested_as_it_was_typed():
    with pytest.raises(ValueError, match=r"I\(x\*\*2\)"):
        elinfer.lm("y ~ x + x**2", LINE)
    fit = elinfer.lm("y ~ x + I(x**2)", LINE, **CHI2)
    expected = fit.test(lhs=[0, 0, 1]).statistic
    assert fit.test("I(x**2) = 0").statistic == pytest.approx(expected)
    assert fit.compare(["x = 1", "I(x**2) = 0"]).statistic[1] == pytest.approx(expected)
