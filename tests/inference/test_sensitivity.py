"""Worst cases and least shifts, against closed forms, cvxpy, and fits under the weights found."""

import pickle

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, special

import elinfer
from elinfer import ConvergenceError, InputError

N, RADIUS = 150, 0.04


def _table():
    rng = np.random.default_rng(1)
    d = pd.DataFrame(rng.normal(size=(N, 2)), columns=["x", "z"])
    d = d.assign(g=np.arange(N) // 5, f=np.arange(N) % 5, t=rng.integers(2, size=N))
    d["y"], d["k"] = d.x / 2 + d.t + rng.exponential(size=N), rng.poisson(np.exp(d.x / 3))
    d["time"], d["event"] = rng.exponential(np.exp(-d.x / 2)), rng.random(N) < 0.8
    d["law"] = 1 * ((d.g % 3 == 0) & (d.f >= 2 + d.g % 2))
    return d.assign(b=1.0 * (d.y > 1.4), e=d.z + rng.normal(size=N) / 2, w=rng.uniform(1, 3, N))


D = _table()


def under(q):
    return elinfer.survey_design(D, np.ones(N) if q is None else q)


#: Each takes weights or None, and returns a fit. Then comes its parameter.
FITS = {
    "share": (lambda q: elinfer.mean(D.b, design=None if q is None else under(q)), 0),
    "ratio": (lambda q: under(q).ratio("y", "w"), 0),
    "domain": (lambda q: under(q).mean("y", by="t"), 1),
    "lm": (lambda q: elinfer.lm("y ~ x + t", D, weights=q, clusters="g"), "x"),
    "absorbed": (lambda q: elinfer.lm("y ~ x | g + f", D, weights=q), "x"),
    "absorbed poisson": (lambda q: elinfer.glm("k ~ x | f", D, "poisson", weights=q), "x"),
    "iv": (lambda q: elinfer.iv("y ~ e", D, "z", weights=q), "e"),
    "prediction": (lambda q: elinfer.glm("b ~ x", D, "binomial", weights=q).predict(D[:1]), 0),
    "average": (lambda q: elinfer.glm("b ~ x", D, "binomial", weights=q).marginal_effects(), 0),
    "absorbed iv": (lambda q: elinfer.iv("y ~ e | f", D, "z", weights=q), "e"),
    "transform": (lambda q: under(q).mean(["y", "w"]).transform(lambda m: m[0] * m[1]), 0),
    "gini": (lambda q: elinfer.gini(D.time, design=under(q)), 0),
    "cox": (lambda q: elinfer.cox("time ~ x", D, "event", design=under(q)).hazard_ratios(), 0),
    "survival": (lambda q: elinfer.survival(D.time, D.event, design=under(q)).at(1), 0),
    "did": (lambda q: elinfer.did(D, "y", "law", unit="g", time="f", weights=q), 0),
    "treatment": (lambda q: elinfer.treatment_effect(D, "y", "t", ["x"], design_weights=q), 0),
}


def estimate(fit, name):
    return np.asarray(fit.params)[fit._chosen(name)[0]]


def divergence(q):
    return special.rel_entr(q, 1 / len(q)).sum()


@pytest.mark.parametrize("kind", FITS)
def test_the_bound_is_the_fit_under_its_weights_and_no_nearby_weights_beat_it(kind):
    model, name = FITS[kind]
    worst = model(None).worst_case(RADIUS, name)
    q, bound = worst.weights["highest"].to_numpy(), worst.params["highest"]
    assert divergence(q) == pytest.approx(RADIUS, rel=1e-6)
    assert estimate(model(N * q), name) == pytest.approx(bound, rel=1e-5)
    # At an optimum, a move that keeps the divergence has no first-order effect.
    logs = np.column_stack([np.ones(N), np.log(q)])
    move = np.log(q) ** 2 * D.x.to_numpy()
    move -= logs @ np.linalg.solve(logs.T * q @ logs, logs.T * q @ move)
    slope = (estimate(model(N * q * np.exp(1e-4 * move / move.std())), name) - bound) / 1e-4
    assert abs(slope) < 0.05 * worst.bse["highest"]


def test_a_mean_has_the_dual_s_bound_and_its_error():
    x = D.y.to_numpy()
    dual = optimize.minimize_scalar(
        lambda t: t * (RADIUS + np.log(np.exp(x / t).mean())), bounds=(0.5, 50)
    )
    worst, tilted = elinfer.mean(x).worst_case(RADIUS), np.exp(x / dual.x)
    assert worst.params["highest"] == pytest.approx(dual.fun, rel=1e-8)
    error = dual.x * tilted.std() / tilted.mean() / N**0.5
    assert worst.bse["highest"] == pytest.approx(error, rel=1e-4)
    assert elinfer.mean(x).fragility(dual.fun).radius == pytest.approx(RADIUS, rel=1e-6)


def test_a_slope_s_bounds_are_those_of_a_general_optimizer():
    x, y = D.x.to_numpy()[:20], D.y.to_numpy()[:20]
    found = []
    for side in (-1, 1):
        best = optimize.minimize(
            lambda u, s=side: -s * np.polyfit(x, y, 1, w=special.softmax(u) ** 0.5)[0], 0.1 * x,
            constraints={"type": "ineq", "fun": lambda u: 0.1 - divergence(special.softmax(u))},
        )  # fmt: skip
        found.append(-side * best.fun)
    assert_allclose(elinfer.lm("y ~ x", D[:20]).worst_case(0.1).params, found, atol=1e-4)


def test_a_share_s_interval_is_the_image_of_its_own():
    fit = elinfer.mean(D.b, calibration="chi2")
    ends = fit.worst_case(RADIUS).conf_int().loc["highest"].to_numpy()
    shares = fit.conf_int().to_numpy()[0]
    assert_allclose(special.rel_entr([ends, 1 - ends], [shares, 1 - shares]).sum(0), RADIUS, 1e-5)


def test_a_least_shift_s_interval_inverts_the_bound_s():
    fit = elinfer.mean(D.y, calibration="chi2")
    lower, upper = fit.fragility(1.0).conf_int()
    assert fit.worst_case(lower).conf_int().loc["lowest", "lower"] == pytest.approx(1, rel=1e-5)
    assert fit.worst_case(upper).conf_int().loc["lowest", "upper"] == pytest.approx(1, rel=1e-5)
    assert fit.fragility(D.y.mean() + 0.01).conf_int()[0] == 0


def test_a_quantile_s_bounds_are_other_quantiles():
    # A divergence of 0.5·log(25/24) turns a share of 0.4 or 0.6 into a half.
    x, radius = D.y[:101], 0.5 * np.log(25 / 24)
    worst, others = elinfer.quantile(x).worst_case(radius), elinfer.quantile(x, [0.4, 0.6])
    assert_allclose(worst.params, others.params)
    assert_allclose(worst.conf_int(), others.conf_int())
    share = (x < 2).mean()
    least = special.rel_entr(0.5, [share, 1 - share]).sum()
    assert elinfer.quantile(x).fragility(2).radius == pytest.approx(least)


def test_smoothed_planes_are_near_the_exact_bounds():
    exact = elinfer.quantile(D.y).worst_case(RADIUS)
    smoothed = elinfer.quantile_regression("y ~ 1", D).worst_case(RADIUS)
    assert np.all(np.abs(smoothed.params - exact.params) < exact.bse)
    assert "approximate" in smoothed.summary()


def test_designs_change_the_error_and_not_the_bounds():
    twice = pd.concat([D, D])
    plain, copied = elinfer.lm("y ~ x", D), elinfer.lm("y ~ x", twice, clusters=twice.index)
    others = copied, elinfer.lm("y ~ x", D[::-1]), elinfer.lm("y ~ x", D, design=under(None))
    for other in others:
        assert_allclose(other.worst_case(RADIUS).params, plain.worst_case(RADIUS).params, 1e-6)
        assert_allclose(other.worst_case(RADIUS).bse, plain.worst_case(RADIUS).bse, 5e-3)
    counted = elinfer.lm("y ~ x", D, freq_weights=np.full(N, 2)).worst_case(RADIUS)
    assert_allclose(counted.bse * 2**0.5, plain.worst_case(RADIUS).bse, 1e-5)


def test_samples_that_share_clusters_have_the_same_bounds():
    parts = [D[D.t == k] for k in (1, 0)]
    shared = elinfer.two_sample(*(d.y for d in parts), clusters=tuple(d.g for d in parts))
    apart = elinfer.two_sample(*(d.y for d in parts))
    assert_allclose(shared.worst_case(RADIUS).params, apart.worst_case(RADIUS).params)


def test_a_subpopulation_is_shifted_alone():
    own = under(None).subset({"t": 1}).mean("y").worst_case(RADIUS)
    assert_allclose(own.params, elinfer.mean(D.y[D.t == 1]).worst_case(RADIUS).params)
    assert list(own.weights.index) == list(D.index[D.t == 1])


def test_no_shift_leaves_the_fit_as_it_is():
    fit = elinfer.mean(D.y)
    assert_allclose(fit.worst_case(0).conf_int(), np.tile(fit.conf_int(), (2, 1)), 1e-5)


def test_a_bound_keeps_what_a_tiny_group_cannot_know():
    d = D.assign(rare=1.0 * (D.index < 3))
    fit = elinfer.lm("y ~ rare", d)
    ours, own = fit.worst_case(1e-4).conf_int().loc["highest"], fit.conf_int().loc["rare"]
    assert ours.upper > own.upper


def test_bounds_stop_at_the_rows_and_at_limits():
    assert_allclose(elinfer.mean(D.y).worst_case(9).params, [D.y.min(), D.y.max()])
    worst = elinfer.auc(D.y, positive=D.t == 1).worst_case(0.6)
    assert worst.params["highest"] == pytest.approx(1) and np.isnan(worst.bse["highest"])
    assert elinfer.mean(D.b).fragility(1).radius == pytest.approx(-np.log(D.b.mean()))
    assert (least := elinfer.mean(D.y).fragility(99)).radius == np.inf and "No shift" in str(least)


def test_a_pole_within_the_radius_is_refused():
    with pytest.raises(ConvergenceError, match="unbounded"):
        elinfer.mean(D[["y", "x"]]).transform(lambda m: m[0] / m[1]).worst_case(0.1)


def test_shifts_and_benchmarks_of_the_covariates():
    import cvxpy as cp

    found = elinfer.mean(D.y).fragility(1.0, covariates=D[["z", "x", "t"]][::-1])
    q, shifts = found.weights["shifted"], found.shifts
    assert shifts.index[-1] == "z"
    assert_allclose(shifts["shifted"], q @ D[shifts.index])
    q, columns = cp.Variable(N), D[["z", "x", "y"]]
    met = [cp.sum(q) == 1, q @ columns.to_numpy() == columns[D.t == 1].mean().to_numpy()]
    least = cp.Problem(cp.Maximize(cp.sum(cp.entr(q))), met).solve()
    assert found.benchmarks["t = 1"] == pytest.approx(np.log(N) - least, rel=1e-4)


def test_results_print_plot_and_pickle():
    worst = pickle.loads(pickle.dumps(elinfer.lm("y ~ x + C(f)", D).worst_case(0.01, "x")))
    assert "radius of the group" in worst.summary() and worst.to_dict()["radius"] == 0.01
    radii, highest = (ax := elinfer.mean(D.y).worst_case(0.01).plot()).lines[0].get_data()
    assert highest[-1] == pytest.approx(elinfer.mean(D.y).worst_case(radii[-1]).params["highest"])
    assert ax.get_xlabel() == "radius"


@pytest.mark.parametrize(
    ("job", "cause"),
    [
        (lambda: elinfer.mean(D.y).worst_case(-0.1), "radius must be at least 0"),
        (lambda: elinfer.mean(D.y).worst_case(np.nan), "radius must be one finite number"),
        (lambda: elinfer.mean(D.y).fragility([1, 2]), "value must be one finite number"),
        (lambda: elinfer.mean(D[["x", "y"]]).worst_case(0.1), "name one parameter"),
        (lambda: elinfer.mean(D.y).worst_case(0.1, covariates=D[:9]), "9 rows"),
        (lambda: elinfer.mean(D.y).worst_case(0.1).shifts, "covariates="),
        (lambda: elinfer.mean(np.zeros(30)).worst_case(0.1), "all alike"),
        (lambda: under(D.w).total("y").worst_case(0.1), "in place of a total"),
        (lambda: elinfer.survival(D.time, D.event).quantile(0.5).fragility(1), "at a time"),
        (lambda: elinfer.mean(dd.from_pandas(D.y, npartitions=2)).worst_case(0.1), "in memory"),
    ],
)
def test_bad_input_names_its_cause(job, cause):
    with pytest.raises(InputError, match=cause):
        job()


def test_known_limits_leave_the_bounds_as_they_are():
    limited, plain = elinfer.mean(D.w, support=(1, 3)), elinfer.mean(D.w)
    assert_allclose(limited.worst_case(RADIUS).params, plain.worst_case(RADIUS).params)
