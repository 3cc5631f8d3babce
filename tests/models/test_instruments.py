"""Jackknife instruments, against the same formulas with n×n matrices."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

import elinfer

N, NAMES = 120, [f"z{k}" for k in range(8)]
ALL = " + ".join(NAMES)


def sample(strength=0.4, seed=0):
    rng = np.random.default_rng(seed)
    data = pd.DataFrame(rng.normal(size=(N, 11)), columns=[*NAMES, "w", "u", "v"])
    x = strength * data[NAMES].sum(axis=1) + 0.8 * data.u + 0.6 * data.v
    rows = np.arange(N)
    return data.assign(x=x, y=x + data.w + data.u, g=rows % 6, c=rows // 4, m=1 + rows % 3)


DATA = sample()


def projection(columns):
    return columns @ np.linalg.pinv(columns)


def dense_parts(data, units):
    """Return M, P without the units' own blocks, and the matrix that fits the instrument."""
    rest = np.eye(N) - projection(np.column_stack([pd.get_dummies(data.g), data.w]).astype(float))
    fits, is_own = projection(rest @ data[NAMES].to_numpy()), units == units[:, None]
    own = fits * is_own
    kept = np.bincount(units, (own * rest).sum(axis=1)) / np.bincount(units, np.diagonal(own))
    return rest, fits - own, fits - rest @ (own / kept[units]) @ rest


@pytest.mark.parametrize("clusters", [None, "c"])
def test_the_estimate_leaves_each_unit_out(clusters):
    units = np.arange(N) if clusters is None else DATA.c.to_numpy()
    rest, _, others = dense_parts(DATA, units)
    instrument = others @ DATA.x
    estimate = instrument @ DATA.y / (instrument @ DATA.x)
    terms = np.bincount(units, instrument * (rest @ (DATA.y - estimate * DATA.x)))
    error = np.linalg.norm(terms) / (instrument @ DATA.x)
    absorbed = elinfer.iv("y ~ x + w | g", DATA, f"{ALL} + w", clusters=clusters)
    assert_allclose([absorbed.params["x"], absorbed.bse["x"]], [estimate, error])
    written = elinfer.iv("y ~ x + w + C(g)", DATA, f"{ALL} + w + C(g)", clusters=clusters)
    controlled = elinfer.iv("y ~ x | g", DATA, ALL, controls=["w"], clusters=clusters)
    for fit in (written, controlled):
        assert_allclose(fit.params["x"], estimate)
        assert_allclose(fit.conf_int(params="x"), absorbed.conf_int(params="x"), 1e-6)
        assert "jackknife" in str(elinfer.table([fit])) + str(fit.summary())


def test_the_variance_counts_the_pairs_of_rows():
    data = sample(0.0).assign(g=0, w=1.0)
    rest, pairs, others = dense_parts(data, np.arange(N))
    x, e = rest @ data.x, rest @ (data.y - 0.5 * data.x)
    terms, crossed = others @ x * e, x[:, None] * pairs * e
    variance = N * terms.var() + np.sum(crossed * crossed.T) / (1 - 1 / N)
    wald = terms.sum() ** 2 / variance
    test = elinfer.iv("y ~ x", data, ALL, divergence="chi2").test("x = 0.5")
    assert_allclose(test.statistic, wald / (1 + wald / N), 1e-6)


def test_students_test_is_that_of_the_reduced_form():
    data = sample(0.3)
    fit = elinfer.iv("y ~ x | g", data, "z0")
    (student,) = fit._whole.reference.safeguards
    columns = np.column_stack([data.z0, pd.get_dummies(data.g)]).astype(float)
    for value in (-3.0, 0.5, 10.0):
        theirs = sm.OLS(data.y - value * data.x, columns).fit(cov_type="HC0").tvalues.iloc[0]
        assert_allclose(student._scale.distance(value), abs(theirs))


@pytest.mark.parametrize(("strength", "seed", "n_pieces"), [(0.4, 0, 1), (0.03, 0, 2)])
def test_the_set_holds_what_the_test_accepts(strength, seed, n_pieces):
    fit = elinfer.iv("y ~ x + w | g", sample(strength, seed), f"{ALL} + w")
    pieces = fit.conf_set("x")
    assert len(pieces) == n_pieces
    ends = [end for end in np.ravel(pieces) if np.isfinite(end)]
    assert_allclose([fit.test({"x": end}).pvalue for end in ends], 0.05, 1e-4)
    assert_allclose(fit.pvalues["x"], fit.test({"x": 0}).pvalue)


@pytest.mark.parametrize("clusters", [None, "c", ["c", "g"]])
def test_counts_order_and_units_change_nothing(clusters):
    def fitted(data, **options):
        fit = elinfer.iv("y ~ x + w | g", data, f"{ALL} + w", clusters=clusters, **options)
        return [*fit.conf_int().loc["x"], fit.first_stage().F["x"], fit.overid_test().statistic]

    repeated = DATA.loc[DATA.index.repeat(DATA.m)].sample(frac=1, random_state=0)
    repeated = repeated.assign(z0=1e6 + 1e3 * repeated.z0)
    assert_allclose(fitted(DATA, freq_weights="m"), fitted(repeated), 1e-6)


def test_noise_looks_weak_and_proves_nothing():
    rng = np.random.default_rng(0)
    for count in (80, 150):
        z, (u, v) = rng.normal(size=(100, count)), rng.normal(size=(2, 100))
        fit = elinfer.iv(u, 0.9 * u + 0.4 * v, z)
        assert fit.first_stage().F.iloc[0] < 10
        assert np.isinf(fit.conf_int()).any()
        assert "a ridge fits them" in str(fit)


def judges():
    rng = np.random.default_rng(0)
    judge, (u, v) = np.arange(600) % 20, rng.normal(size=(2, 600))
    x = rng.normal(size=20)[judge] + u + v
    return pd.DataFrame({"y": x + u, "x": x, "judge": judge, "court": judge // 5})


def test_judges_nested_in_courts_lose_one_instrument_in_each():
    absorbed = elinfer.iv("y ~ x | court", judges(), "C(judge)")
    written = elinfer.iv("y ~ x + C(court)", judges(), "C(judge)")
    assert "3 instruments add nothing" in str(absorbed)
    assert absorbed.overid_test().df == written.overid_test().df == 15
    assert list(written.first_stage().index) == ["x"]
    assert_allclose(written.conf_int(params="x"), absorbed.conf_int(), 1e-6)
    with pytest.raises(elinfer.InputError, match="use finer clusters"):
        elinfer.iv("y ~ x | court", judges(), "C(judge)", clusters="judge")


def test_a_redundant_instrument_changes_no_gel_fit():
    fit = elinfer.iv("y ~ x", DATA, "z0 + z1 + I(z0 - z1)")
    assert_allclose(fit.params, elinfer.iv("y ~ x", DATA, "z0 + z1").params)
    assert "1 instrument adds nothing" in str(fit) and "GEL" in str(fit)


def test_the_over_identification_test_finds_an_invalid_instrument():
    valid = elinfer.iv("y ~ x + w", DATA, f"{ALL} + w").overid_test()
    invalid = elinfer.iv("y ~ x + w", DATA.assign(y=DATA.y + DATA.z0), f"{ALL} + w").overid_test()
    assert invalid.pvalue < 1e-3 < 0.05 < valid.pvalue
    assert_allclose(valid.pvalue, stats.chi2.sf(valid.statistic, 7))


def test_each_endogenous_regressor_is_judged_given_the_other():
    second = DATA.z0 - DATA.z1 + DATA.v
    fit = elinfer.iv("y ~ x + b + w", DATA.assign(b=second), f"{ALL} + w")
    assert fit.first_stage().F.min() > 10 and fit.test("x = 1, b = 0").pvalue > 0.05
    alike = elinfer.iv("y ~ x + b + w", DATA.assign(b=DATA.x + DATA.v), f"{ALL} + w")
    assert alike.first_stage().F.max() < 10


@pytest.mark.parametrize("design", ["blocks", "survey"])
def test_other_designs_leave_out_their_own_units(design):
    options = {"blocks": 4}
    if design == "survey":
        options = {"design": elinfer.survey_design(DATA, np.full(N, 50), clusters="c")}
    fit = elinfer.iv("y ~ x + w", DATA, f"{ALL} + w", **options)
    clustered = elinfer.iv("y ~ x + w", DATA, f"{ALL} + w", clusters="c")
    assert_allclose(fit.params, clustered.params, atol=0.02 if design == "blocks" else 1e-9)
    assert_allclose(fit.conf_int(), clustered.conf_int(), atol=0.08)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"estimator": "liml"}, "must be auto"), ({"estimator": "gel"}, "neither absorbed")],
)
def test_an_estimator_that_cannot_be_had_is_refused(options, message):
    with pytest.raises(elinfer.InputError, match=message):
        elinfer.iv("y ~ x | g", DATA, ALL, **options)
