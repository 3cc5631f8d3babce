"""Absorbed effects, many dummies and two-way clusters, against statsmodels and invariances."""

import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups

import elinfer
from elinfer.sampling import absorbed

SLOPES = ["x", "v"]


def panel(firms=15, years=8, seed=0):
    """Return an unbalanced panel with shocks to firms and years, in which x is endogenous."""
    rng = np.random.default_rng(seed)
    firm, year = np.divmod(np.arange(firms * years), years)
    z1, z2, u, v, noise = rng.normal(size=(5, len(firm)))
    level = rng.normal(size=firms)[firm] + rng.normal(size=years)[year]
    x = z1 + z2 + level + noise
    data = pd.DataFrame({"firm": firm, "year": year, "z1": z1, "z2": z2, "x": x, "v": v})
    data = data.assign(y=x - v + 2 * level + u + noise / 2, k=rng.poisson(np.exp(1 + x / 4)))
    data = data.assign(w=rng.uniform(1, 4, len(firm)), third=rng.integers(4, size=len(firm)))
    return data[rng.random(len(firm)) < 0.9]


DATA = panel()


def clustered(data):
    return {"cov_type": "cluster", "cov_kwds": {"groups": data.firm, "use_correction": False}}


@pytest.mark.parametrize("factors", [["firm"], ["year", "firm"], ["firm", "year", "third"]])
@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("clusters", [None, "firm"])
def test_absorbing_is_least_squares_with_dummies(factors, weights, clusters):
    fit = elinfer.lm(f"y ~ x + v | {' + '.join(factors)}", DATA, weights=weights, clusters=clusters)
    dummies = " + ".join(f"C({each})" for each in factors)
    model = smf.wls(f"y ~ x + v + {dummies}", DATA, weights=DATA.w if weights else 1.0)
    theirs = model.fit(**clustered(DATA) if clusters else {"cov_type": "HC0"})
    assert fit.names == SLOPES
    assert_allclose(fit.params, theirs.params[SLOPES], 1e-10)
    assert_allclose(fit.cov_params(), theirs.cov_params().loc[SLOPES, SLOPES], 1e-8)
    effects = sum(fit.effects[each][DATA[each]].to_numpy() for each in factors)
    assert_allclose(DATA[SLOPES] @ fit.params + effects, theirs.fittedvalues, atol=1e-9)
    pd.testing.assert_series_equal(fit.fittedvalues, theirs.fittedvalues)
    pd.testing.assert_series_equal(fit.resid, theirs.resid)


@pytest.mark.parametrize("model", ["lm", "poisson", "iv"])
@pytest.mark.parametrize("clusters", ["firm", "year"])
def test_dummies_that_outnumber_the_clusters_give_the_same_intervals(model, clusters):
    def fitted(dummies, bar):
        options = {"clusters": clusters, "weights": "w"}
        if model == "iv":
            return elinfer.iv(
                f"y ~ x + v {dummies}{bar}", DATA, f"z1 + z2 + v {dummies}", **options
            )
        if model == "poisson":
            return elinfer.glm(f"k ~ x + v {dummies}{bar}", DATA, "poisson", **options)
        return elinfer.lm(f"y ~ x + v {dummies}{bar}", DATA, **options)

    short, long = fitted("", "| firm + year"), fitted("+ C(firm) + C(year)", "")
    assert_allclose(short.conf_int(), long.conf_int(params=SLOPES), 1e-6)
    assert_allclose(short.test("x = 1, v = -1").pvalue, long.test("x = 1, v = -1").pvalue, 1e-5)
    if model == "lm":
        assert_allclose(short.marginal_effects().conf_int(), short.conf_int())
        assert_allclose(long.predict().params, short.fittedvalues)
    assert np.isnan(long.bse[f"C({clusters})[T.3]"])
    with pytest.raises(elinfer.InputError, match=r"cannot support a test of 1[0-9] coefficients"):
        elinfer.lm("y ~ C(third):(x + v + z1) | firm", DATA, clusters="year").test()


def test_the_statistic_is_that_of_the_partialled_condition():
    x, y = (smf.ols(f"{each} ~ v + C(firm) + C(year)", DATA).fit().resid for each in "xy")
    sums = (x * (y - 1.05 * x)).groupby(DATA.firm).sum()
    fit = elinfer.lm("y ~ x + v | firm + year", DATA, clusters="firm")
    assert_allclose(fit.test("x = 1.05").statistic, elinfer.mean(sums).test(0).statistic, 1e-7)
    for end in fit.conf_int(0.1).loc["x"]:
        assert_allclose(fit.test({"x": end}).pvalue, 0.1, 1e-5)
    ratio = fit.transform(lambda b: b["x"] / b["v"])
    assert_allclose(ratio.test(-1).statistic, fit.test("x + v = 0").statistic, 0.1)
    assert_allclose(fit.transform(np.exp).conf_int(), np.exp(fit.conf_int()))
    assert_allclose(pickle.loads(pickle.dumps(fit)).conf_int(), fit.conf_int())


def test_conjugate_gradients_agree_with_the_inverse(monkeypatch):
    formula = "y ~ x + v | firm + year + third"
    exact = elinfer.lm(formula, DATA, clusters="firm")
    ends = exact.conf_int()
    monkeypatch.setattr(absorbed, "_MOST_INVERTED", 0)
    fit = elinfer.lm(formula, DATA, clusters="firm")
    assert_allclose(fit.params, exact.params, 1e-10)
    assert_allclose(fit.conf_int(), ends, 0.01)


def test_poisson_leaves_out_a_level_without_events():
    data = DATA.assign(k=DATA.k * (DATA.firm != 2))
    fit = elinfer.glm("k ~ x + v | firm + year", data, "poisson", offset="log(w)", clusters="firm")
    rest = data[data.firm != 2]
    model = smf.poisson("k ~ x + v + C(firm) + C(year)", rest, offset=np.log(rest.w))
    theirs = model.fit(disp=False, **clustered(rest))
    assert_allclose(fit.params, theirs.params[SLOPES], 1e-7)
    assert_allclose(fit.bse, theirs.bse[SLOPES], 1e-6)
    assert f"{len(data) - len(rest)} of the rows" in str(fit)
    assert np.isnan(fit.effects["firm"][2])
    assert_allclose(fit.fittedvalues[rest.index], theirs.predict(), 1e-6)
    assert_allclose(fit.rate_ratios().conf_int(), np.exp(fit.conf_int()))
    for rows in (None, data):
        assert_allclose(fit.predict(rows).params, fit.fittedvalues)
    assert not fit.predict(data[data.firm == 2]).params.any()
    assert "hold absorbed effects" in str(fit.predict(data[data.firm == 2]).summary())
    with pytest.raises(elinfer.InputError, match=r"separation.*'none'"):
        elinfer.glm("k ~ x + none | firm", DATA.assign(none=1.0 * (DATA.k == 0)), "poisson")


def test_two_stage_least_squares_and_a_single_instrument():
    first = smf.ols("x ~ z1 + z2 + v + C(firm)", DATA).fit().fittedvalues
    theirs = smf.ols("y ~ x + v + C(firm)", DATA.assign(x=first)).fit()
    fit = elinfer.iv("y ~ x + v | firm", DATA, "z1 + z2 + v", clusters="firm", estimator="2sls")
    assert_allclose(fit.params, theirs.params[SLOPES], 1e-9)
    assert fit.overid_test().df == 1
    stage = smf.ols("x ~ z1 + v + C(firm)", DATA).fit(**clustered(DATA))
    single = elinfer.iv("y ~ x + v | firm", DATA, "z1 + v", clusters="firm")
    assert_allclose(single.first_stage().F["x"], stage.f_test("z1 = 0").fvalue)
    invalid = elinfer.iv("y ~ x + v | firm", DATA.assign(y=DATA.y + 3 * DATA.z2), "z1 + z2 + v")
    assert invalid.overid_test().pvalue < 1e-3 < fit.overid_test().pvalue
    weak = elinfer.iv("y ~ x | firm", DATA.assign(y=DATA.y + 3 * DATA.third), "third")
    (low, first_end), (second_end, high) = weak.conf_set("x")
    assert (low, high) == (-np.inf, np.inf)
    assert_allclose([weak.test(end).pvalue for end in (first_end, second_end)], 0.05, 1e-5)


@pytest.mark.parametrize("clusters", [None, "firm", ["firm", "year"]])
def test_order_and_counts_change_nothing(clusters):
    counts, formula = np.arange(len(DATA)) % 3, "y ~ x + v | firm + year"
    repeated = DATA.loc[DATA.index.repeat(counts)].sample(frac=1, random_state=0)
    counted = elinfer.lm(formula, DATA, clusters=clusters, freq_weights=counts)
    assert_allclose(counted.conf_int(), elinfer.lm(formula, repeated, clusters=clusters).conf_int())


def test_a_row_alone_in_its_level_is_named_and_blocks_nothing():
    extra = pd.concat([DATA, DATA.iloc[[0]].assign(firm=99).set_axis(["odd"])])
    fit, plain = (elinfer.lm("y ~ x | firm + year", each) for each in (extra, DATA))
    assert_allclose([fit.params, fit.bse], [plain.params, plain.bse])
    assert_allclose(fit.conf_int(), plain.conf_int(), 0.01)
    assert "('odd') are alone" in " ".join(str(fit).split())


@pytest.mark.parametrize("clusters", [None, ["firm", "year"]])
@pytest.mark.parametrize("most_inverted", [0, 1000])
def test_tiny_levels_hide_no_error(clusters, most_inverted, monkeypatch):
    monkeypatch.setattr(absorbed, "_MOST_INVERTED", most_inverted)
    apart = DATA.iloc[:3].assign(firm=[98, 99, 99], third=[0, 9, 9])
    plain, fit = (
        elinfer.lm("y ~ x | firm + year + third", each, clusters=clusters)
        for each in (DATA, pd.concat([DATA, apart]))
    )
    assert_allclose(fit.conf_int(), plain.conf_int(), 0.1)


@pytest.mark.parametrize("clusters", ["firm", ["firm", "year"], ["year", "firm"]])
@pytest.mark.parametrize("effects", ["| firm + year", "+ C(firm) + C(year)"])
def test_one_treated_cluster_leaves_no_error(effects, clusters):
    data = DATA.assign(law=1.0 * ((DATA.firm == 3) & (DATA.year > 3)))
    fit = elinfer.lm(f"y ~ law + x {effects}", data, clusters=clusters)
    with pytest.warns(elinfer.ElinferWarning, match="rests on one row or cluster"):
        ends = fit.conf_int(params=["law", "x"])
    assert np.isnan([*ends.loc["law"], fit.bse["law"], fit.test("law = 0").pvalue]).all()
    assert np.isfinite(ends.loc["x"]).all()
    for name in ("law", "x"):
        assert ("cannot show" in str(elinfer.table(fit, params=name))) == (name == "law")
    data["law"] += (DATA.firm == 5) & (DATA.year > 2)
    assert elinfer.lm(f"y ~ law + x {effects}", data, clusters=clusters).bse["law"] > 0


def test_hundreds_of_levels():
    rng = np.random.default_rng(1)
    data = pd.DataFrame({"g": np.append(np.arange(600) % 120, 120), "x": rng.normal(size=601)})
    data["y"] = data.x + data.g % 3 + rng.normal(size=601)
    fit, theirs = elinfer.lm("y ~ x + C(g)", data), smf.ols("y ~ x + C(g)", data).fit("qr", "HC0")
    known = [name for name in fit.names if name != "C(g)[T.120]"]
    assert_allclose(fit.params, theirs.params[fit.names], atol=1e-9)
    assert_allclose(fit.bse[known], theirs.bse[known])
    assert np.isnan(fit.bse["C(g)[T.120]"])
    assert_allclose(fit.conf_int(params="x"), elinfer.lm("y ~ x | g", data).conf_int(), 1e-6)


def test_two_way_errors_are_those_of_statsmodels():
    theirs = smf.ols("y ~ x", DATA).fit()
    covariance = cov_cluster_2groups(theirs, DATA.firm, DATA.year, use_correction=False)[0]
    fit = elinfer.lm("y ~ x", DATA, clusters=["firm", "year"])
    assert_allclose(fit.cov_params(), covariance)
    assert_allclose(fit.conf_int(), elinfer.lm("y ~ x", DATA, clusters=["year", "firm"]).conf_int())
    assert_allclose(fit.test({"x": fit.conf_int().loc["x", "upper"]}).pvalue, 0.05, 1e-5)
    labels = [f"firm {each}" for each in DATA.firm]
    one_way = (elinfer.lm("y ~ x", DATA, clusters=each).bse for each in (labels, ["firm"]))
    assert_allclose(*one_way)


def test_any_labels_can_be_absorbed_and_missing_ones_dropped():
    data = DATA.assign(day=pd.to_datetime(DATA.year, unit="D"), half=DATA.firm > 7)
    data["a|b"] = data.firm.astype(str).where(data.index != data.index[5])
    options = {"clusters": ["year", "a|b"], "missing": "drop"}
    fit = elinfer.lm("y ~ x | `a|b` + half^day", data, **options)
    rest = data.dropna().assign(cell=lambda d: 10 * d.year + d.half)
    assert fit.n_dropped == 1
    assert_allclose(fit.conf_int(), elinfer.lm("y ~ x | firm + cell", rest, **options).conf_int())
    assert elinfer.lm("y ~ . | firm", DATA[["y", "x", "firm"]]).names == ["x"]
    assert len(elinfer.lm("y ~ 0 + C(third) | firm", DATA).names) == 3


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x + I(firm / 7) | firm + year", {}, r"absorb the regressor 'I\(firm / 7\)'"),
        ("y ~ x + v + I(x + year) | year", {}, r"'x', 'I\(x \+ year\)' are collinear"),
        ("firm ~ x | firm", {}, "fits the response exactly"),
        ("y ~ 1 | firm", {}, "no regressors"),
        ("y ~ x | frim", {}, "frim"),
        ("y ~ x |", {}, "must have the form"),
        ("y ~ v | firm | x ~ z1", {}, "elinfer.iv"),
        ("y ~ v | firm[x]", {}, "slopes are not absorbed"),
        ("y ~ x | firm", {"subsample": 50}, "takes no subsample"),
        ("y ~ x", {"clusters": ["firm", "year", "third"]}, "one column or two"),
        ("y ~ x", {"clusters": ["firm", "yaer"]}, "yaer"),
        ("I(k > 2) ~ x | firm", {"family": "binomial"}, "cannot absorb effects"),
    ],
)
def test_refusals_name_the_cause(formula, options, message):
    with pytest.raises(elinfer.InputError, match=message):
        elinfer.glm(formula, DATA, **options)


@pytest.mark.parametrize("term", ["I(firm < 6):C(year)", "C(year):t", "C(firm):year"])
def test_an_interaction_has_a_base_level_where_the_effects_span_its_margin(term):
    data = DATA.assign(t=1.0 * (DATA.firm < 6))
    fit = elinfer.lm(f"y ~ {term} | firm + year", data, clusters="firm")
    dummies = smf.ols(f"y ~ {term} + C(firm) + C(year)", data).exog
    assert_allclose(fit.fittedvalues, dummies @ np.linalg.lstsq(dummies, data.y)[0])
    assert len(fit.names) == np.linalg.matrix_rank(dummies) - (15 + 8 - 1)


def test_an_event_study_by_interaction_is_drawn_by_year():
    data = DATA.assign(t=1.0 * (DATA.firm < 6))
    fit = elinfer.lm("y ~ t:C(year, Treatment(3)) | firm + year", data, clusters="firm")
    years = [0, 1, 2, 4, 5, 6, 7]
    by_hand = data.assign(**{f"d{k}": data.t * (data.year == k) for k in years})
    theirs = smf.ols(f"y ~ C(firm) + C(year) + {' + '.join(f'd{k}' for k in years)}", by_hand).fit()
    assert_allclose(fit.params, theirs.params[-7:])
    assert fit.plot_coefficients("year").get_xlabel() == "year"


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_predictions_are_those_of_the_dummies_but_have_no_errors(family):
    options = {"offset": "log(w)", "weights": "w"}
    fit = elinfer.glm("k ~ x + v | firm + year", DATA, family, **options)
    long = elinfer.glm("k ~ x + v + C(firm) + C(year)", DATA, family, **options)
    new = pd.DataFrame({"x": [0, 2, 0, 2], "v": 1, "w": 2, "firm": [3, 3, 7, 7], "year": 5.0})
    found = fit.predict(new)
    assert_allclose(found.params, long.predict(new).params, 1e-7)
    assert_allclose(fit.predict(new.iloc[1]).params, found.params[1])
    assert_allclose(*(each.predict(new, scale="link").params for each in (fit, long)), 1e-7)
    with pytest.warns(elinfer.ElinferWarning, match="whose errors the fit does not have"):
        assert found.tidy().drop(columns="estimate").isna().all(axis=None)
    assert np.isnan([found.test({0: 1}).pvalue, *found.transform(np.exp).bse]).all()
    ax = found.plot()
    assert (len(ax.lines), ax.get_ylabel()) == (2, "k: mean")
    with pytest.raises(elinfer.InputError, match="'firm' has the level 99 in row 2"):
        fit.predict(new.assign(firm=[3, 3, 99, 7]))
    with pytest.raises(elinfer.InputError, match="no column 'year'"):
        fit.predict(new.drop(columns="year"))


def test_levels_that_no_rows_link_have_no_prediction():
    data = DATA.assign(half=DATA.firm > 7, w=DATA.w * (DATA.firm != 4))
    fit = elinfer.lm("y ~ x | firm + half:year", data, weights="w")
    seen = data[data.firm != 4]
    assert_allclose(fit.predict(seen).params, fit.fittedvalues[seen.index])
    assert fit.resid[data.firm == 4].isna().all()
    for firm, half in [(0, True), (4, False)]:
        with pytest.raises(elinfer.InputError, match="no rows with weight link its levels"):
            fit.predict({"x": 0, "firm": firm, "half": half, "year": 2})


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
@pytest.mark.parametrize("clusters", [None, "firm", ["firm", "year"]])
def test_averages_are_those_of_the_dummies(family, clusters):
    data, options = DATA.assign(d=1 * (DATA.v > 0)), {"clusters": clusters, "weights": "w"}
    short = elinfer.glm("k ~ x + d | firm + year", data, family, **options)
    long = elinfer.glm("k ~ x + d + C(firm) + C(year)", data, family, **options)
    for ask in (
        lambda fit: fit.marginal_effects(["x", "d"]),
        lambda fit: fit.adjusted_means("d"),
        lambda fit: fit.contrast("d", kind="ratio"),
    ):
        ours, theirs = ask(short), ask(long)
        assert_allclose(ours.params, theirs.params, 1e-7)
        # Under a log link the two weigh the residuals differently, and both are consistent.
        assert_allclose(ours.bse, theirs.bse, 1e-6 if family == "gaussian" else 0.15)
        assert np.isfinite(ours.conf_int()).all(axis=None)


def test_a_column_that_the_effects_absorb_has_no_effect_to_report():
    data = DATA.assign(t=1 * (DATA.firm < 6), age=DATA.year + 2.0 * DATA.firm)
    fit = elinfer.lm("y ~ x + x:t + I(age**2) | firm + year", data, clusters="firm")
    effects = fit.marginal_effects()
    assert effects.names == ["x"] and "absorb 'age', 't'" in str(effects)
    assert_allclose(fit.marginal_effects("x", at={"t": 1}).params, fit.params[["x", "x:t"]].sum())
    for ask in (
        lambda: fit.marginal_effects("age"),
        lambda: fit.contrast("t"),
        lambda: fit.adjusted_means("x", [0], at={"t": 1}),
    ):
        with pytest.raises(elinfer.InputError, match="The effects absorb"):
            ask()
