"""The default's formulas against statsmodels and closed forms, and what it promises."""

import ast
from functools import partial
from graphlib import TopologicalSorter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

import elinfer

_rng = np.random.default_rng(8)
_x, _z, _e = _rng.normal(size=(3, 48))
DATA = pd.DataFrame({"x": _x, "z": _z, "y": _x + np.exp(_e), "g": np.arange(48) // 4})


def spread(fit):
    return fit._profile.linearization.spread(np.eye(len(fit.names)))


def test_the_restored_error_is_hc2():
    peer = sm.OLS(DATA.y, sm.add_constant(DATA[["x", "z"]])).fit()
    assert_allclose(spread(elinfer.lm("y ~ x + z", DATA)).restored, peer.HC2_se)


def test_one_regressor_has_bell_and_mccaffreys_degrees_of_freedom():
    x = np.exp(_z)
    kept = np.eye(48) - np.outer(x, x) / (x @ x)
    columns = kept * x / np.sqrt(np.diagonal(kept))
    gram = columns.T @ columns
    found = spread(elinfer.lm("y ~ 0 + x", {"x": x, "y": _e}))
    assert found.df[0] == pytest.approx(np.trace(gram) ** 2 / np.sum(gram**2))


def test_two_groups_have_welchs_degrees_of_freedom():
    welch = stats.ttest_ind(3 * _x[:8], _z, equal_var=False)
    assert spread(elinfer.two_sample(3 * _x[:8], _z)).df[0] == pytest.approx(welch.df)


def test_a_clustered_mean_has_the_t_test_of_the_clusters_means():
    found, means = spread(elinfer.mean(DATA.y, clusters=DATA.g)), DATA.y.groupby(DATA.g).mean()
    assert_allclose([found.restored[0], found.df[0]], [means.sem(), 11])


def test_a_balanced_panel_of_pairs_has_the_paired_t_test():
    data = DATA.assign(pair=np.arange(48) // 2, d=np.arange(48) % 2)
    found, changes = spread(elinfer.lm("y ~ d | pair", data)), data.y.diff()[1::2]
    assert_allclose(np.ravel([found.restored, found.jackknife]), changes.sem())
    assert found.df[0] == pytest.approx(23)


def test_the_long_side_of_a_column_of_two_values_is_about_wilsons():
    wilson = stats.binomtest(6, 400).proportion_ci(method="wilson")
    fit = elinfer.mean(7.0 * (np.arange(400) < 6))
    assert fit.conf_int()[0, 1] / 7 == pytest.approx(wilson.high, rel=0.03)


def test_several_means_of_symmetric_rows_get_hotellings_test():
    x = np.random.default_rng(1).normal(size=(4, 3))
    x = np.vstack([x, -x])
    offset = x.mean(axis=0) - 2
    expected = stats.f.sf(8 * offset @ np.linalg.solve(np.cov(x.T), offset) * 5 / 21, 3, 5)
    assert elinfer.mean(x).test([2, 2, 2]).pvalue == pytest.approx(expected)


def test_a_skewed_region_ends_where_its_joint_test_rejects():
    fit = elinfer.mean(np.random.default_rng(2).lognormal(size=(10, 2)))
    boundary = np.asarray(fit.conf_region(n_points=12).boundary)
    assert_allclose([fit.test(point).pvalue for point in boundary], 0.05, rtol=1e-3)


def test_the_default_draws_no_random_numbers():
    first, other = (elinfer.lm("y ~ x", DATA, rng=seed).tidy() for seed in (1, 2))
    pd.testing.assert_frame_equal(first, other)


@pytest.mark.parametrize("sign", [1, -1])
def test_three_discordant_pairs_prove_nothing(sign):
    wins = 1.0 * (np.arange(300) < 3)
    assert 0.05 < elinfer.mean(sign * wins).test(0).pvalue < 0.25  # McNemar's is 0.25.


def test_a_few_large_claims_leave_the_interval_near_the_plain_one():
    claims = np.r_[np.tile([0.0, 1.0, 2.0], 300), 150, 150, 150]
    plain = elinfer.mean(claims, calibration="chi2").conf_int()
    assert 1 < np.ptp(elinfer.mean(claims).conf_int()) / np.ptp(plain) < 1.6


def test_an_arm_without_events_has_a_risk_difference_but_no_risk_of_its_own():
    fit = elinfer.lm("y ~ arm", {"arm": np.arange(100) // 50, "y": 1 * (np.arange(100) >= 90)})
    newcombe = sm.stats.confint_proportions_2indep(10, 50, 0, 50, method="newcomb")
    assert_allclose(fit.conf_int(params="arm").iloc[0], newcombe, atol=0.02)
    assert np.isnan(fit.bse["Intercept"])


def test_rows_of_weight_zero_count_nowhere():
    data = DATA.assign(w=(DATA.g < 5) * (1 + DATA.index % 2))
    for options in {}, {"clusters": "g"}:
        fits = [elinfer.lm("y ~ x", d, weights="w", **options) for d in (data, data[data.w > 0])]
        pd.testing.assert_frame_equal(fits[0].tidy(), fits[1].tidy(), rtol=1e-6)
        assert fits[0].nobs == 20


@pytest.mark.parametrize("role", ["weights", "freq_weights"])
@pytest.mark.parametrize("family", ["poisson", "gamma", "cox"])
def test_a_far_row_of_weight_zero_cannot_overflow(role, family):
    data = DATA.assign(k=np.exp(DATA.x + DATA.z).round() + 1, w=1 * (DATA.index > 2), died=1)
    data.loc[:2, "x"] = 9999, -9999, 99999
    model = partial(elinfer.glm, "k ~ x", family=family, link="log")
    if family == "cox":
        model = partial(elinfer.cox, "k ~ x", event="died")
    assert_allclose(model(data, **{role: "w"}).conf_int(), model(data[3:]).conf_int(), 1e-4)


@pytest.mark.parametrize(("sign", "place"), [(1, 0), (-1, -1), (1, 1)])
def test_a_far_code_on_the_first_or_last_event_does_not_decide_a_hazard_ratio(sign, place):
    time, x = np.exp(_x + _e), sign * _x
    row = np.argsort(time)[place]
    others = elinfer.cox("t ~ x", {"x": np.delete(x, row), "t": np.delete(time, row)}, np.ones(47))
    x[row] = 9999
    low, high = elinfer.cox("t ~ x", {"x": x, "t": time}, np.ones(48)).conf_int().iloc[0]
    assert low < others.conf_int().lower.iloc[0] and others.conf_int().upper.iloc[0] < high


@pytest.mark.parametrize("code", [99, 9999, 999999])
def test_a_slope_written_as_a_functional_allows_for_a_far_code_as_lm_does(code):
    def slope(rows, weights):
        x, y = (rows - weights @ rows).T
        return weights @ (x * y) / (weights @ x**2)

    data = DATA.assign(x=np.append(code, _x[1:]))
    ours = elinfer.functional(slope, data[["x", "y"]].to_numpy()).conf_int()[0]
    assert_allclose(ours, elinfer.lm("y ~ x", data).conf_int().loc["x"], rtol=0.25)


def test_trials_that_are_fitted_exactly_get_the_binomial_interval():
    rows = {"g": [0, 0, 0, 1, 1, 1], "n": [20] * 6, "k": [5, 5, 5, 7, 7, 7]}
    tables = rows, {"g": [0, 1], "n": [60, 60], "k": [15, 21]}
    assert_allclose(*(elinfer.glm("k ~ g", x, "binomial", trials="n").conf_int() for x in tables))


CELLS = pd.DataFrame({"a": [0, 1, 0, 1], "b": [0, 0, 1, 1], "n": [900, 1100, 400, 350]})
CELLS["k"] = [90, 141, 60, 66]


def profile_likelihood_interval(formula, name):
    x = elinfer.glm(formula, CELLS, "binomial", trials="n").model_matrix(CELLS)
    counts, family = np.column_stack([CELLS.k, CELLS.n - CELLS.k]), sm.families.Binomial()
    full = sm.GLM(counts, x, family).fit()

    def excess(value):
        rest = sm.GLM(counts, x.drop(columns=name), family, offset=value * x[name]).fit()
        return rest.deviance - full.deviance - stats.chi2.isf(0.05, 1)

    return [optimize.brentq(excess, full.params[name], full.params[name] + s) for s in (-1, 1)]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("formula", ["k ~ a * b", "k ~ a + b"])
def test_trials_give_at_least_the_binomial_likelihoods_interval(formula):
    fit = elinfer.glm(formula, CELLS, "binomial", trials="n")
    (lower, upper), (low, high) = fit.conf_int().loc["a"], profile_likelihood_interval(formula, "a")
    assert lower <= low + 1e-6 and upper >= high - 1e-6
    if "*" in formula:
        assert_allclose([lower, upper], [low, high], atol=1e-6)
        assert np.isfinite(fit.marginal_effects("a").conf_int()).all(axis=None)


def test_a_prediction_does_not_depend_on_how_many_are_asked_for():
    fit, rows = elinfer.lm("z ~ x", DATA), pd.DataFrame({"x": np.linspace(1, -1, 230)})
    many, few = (fit.predict(each).conf_int()[:2] for each in (rows, rows[:2]))
    assert_allclose(many, few, rtol=1e-5)


def test_an_interval_moves_smoothly_as_a_value_moves_out():
    ends = [elinfer.mean(np.append(far, DATA.y)).conf_int()[0] for far in np.geomspace(3, 300, 200)]
    assert np.abs(np.diff(np.log(np.diff(ends).ravel()))).max() < 0.05


def test_one_sided_intervals_end_at_the_parameters_limits():
    less = {"alternative": "less"}
    assert elinfer.correlation(_x, _z).conf_int(**less)[0, 0] == -1
    assert elinfer.variance(_x).conf_int(**less)[0, 0] == 0
    assert elinfer.mean(_x > 0).conf_int(alternative="greater")[0, 1] == 1
    assert elinfer.mean(_x).transform(np.exp).conf_int(**less)[0, 0] == 0
    risks = elinfer.glm("I(1 * (z > 0)) ~ x", DATA, "binomial").predict({"x": [0.5]})
    assert risks.conf_int(**less).lower.iloc[0] == 0


def test_a_summary_and_a_table_name_the_method():
    fits = elinfer.lm("y ~ x", DATA), elinfer.lm("y ~ x", DATA, clusters="g")
    assert "likelihood ratio or HC2 t" in fits[0].summary()
    assert "LR or CR2 t" in str(elinfer.table(fits))


def test_a_design_of_your_own_must_fit_the_rows():
    class Halved(elinfer.Pooling):
        count = 24

        def pool(self, values):
            return values[..., :24] + values[..., 24:]

        def spread(self, weights):
            return np.repeat(weights, 2, axis=-1)

    with pytest.raises(elinfer.InputError, match="transpose"):
        elinfer.mean(_x, design=Halved())
    with pytest.raises(elinfer.InputError, match="the 40 rows in use"):
        elinfer.mean(_x[:40], design=Halved())


def test_a_profile_has_few_public_members():
    names = {*dir(elinfer.Profile), *elinfer.Profile.__annotations__}
    assert len([name for name in names if not name.startswith("_")]) <= 22


def test_no_files_import_each_other_in_a_circle():
    root = Path(elinfer.__file__).parent
    paths = {
        ".".join(x.relative_to(root.parent).with_suffix("").parts): x for x in root.rglob("*.py")
    }
    graph = {
        name: {
            each
            for node in ast.walk(ast.parse(path.read_bytes()))
            if isinstance(node, ast.ImportFrom)
            for each in (node.module, *(f"{node.module}.{alias.name}" for alias in node.names))
            if each in paths
        }
        for name, path in paths.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == set(paths)


@pytest.mark.parametrize("model", ["logit", "poisson", "effects", "survey", "cox"])
def test_two_events_that_agree_by_chance_keep_the_models_own_error(model):
    x = np.append([0.7, 0.701], np.random.default_rng(0).normal(size=88))
    data = pd.DataFrame({"x": x, "y": np.arange(90) < 2, "t": 1 + np.arange(90), "g": 0}) * 1.0
    fits = {
        "logit": lambda: elinfer.glm("y ~ x", data, "binomial"),
        "poisson": lambda: elinfer.glm("I(y / 1000) ~ x", data, "poisson"),
        "effects": lambda: elinfer.glm("y ~ x | g", data, "poisson"),
        "survey": lambda: elinfer.glm(
            "y ~ x", data, "binomial", design=elinfer.survey_design(data, np.full(90, 50))
        ),
        "cox": lambda: elinfer.cox("t ~ x", data, "y"),
    }
    theirs = sm.Logit(data.y, sm.add_constant(data.x)).fit(disp=False).conf_int().loc["x"]
    assert_allclose(fits[model]().conf_int(params="x").iloc[0], theirs, atol=0.1)
