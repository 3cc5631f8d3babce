import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import elinfer
from elinfer import reweight


def slopes(estimate, n, step=1e-6):
    """Differentiate an estimate by each row's design weight: the infinitesimal jackknife."""
    moves = step * np.eye(n)
    return np.array([(estimate(1 + each) - estimate(1 - each)) / (2 * step) for each in moves])


def variance(influence):
    return len(influence) * np.var(influence, ddof=1)


def test_the_stratified_cluster_formula(people, means, columns):
    people["size"] = people["stratum"].map({0: 20, 1: 40, 2: 10})
    design = {"design_weights": "w", "clusters": "village", "strata": "stratum", "fpc": "size"}
    result = reweight(people, means=means, population=1000, **design)
    x, root = columns[0], np.sqrt(people["w"].to_numpy())
    residuals = people["y"] - x @ np.linalg.lstsq(x * root[:, None], people["y"] * root)[0]
    sums = (result.weights * residuals).groupby([people["stratum"], people["village"]]).sum()
    expected = np.sqrt(sums.groupby(level=0).var() @ (10 * (1 - 10 / np.array([20, 40, 10]))))
    total = result.total("y")
    assert total.params["y"] == pytest.approx(result.weights @ people["y"])
    assert total.bse["y"] == pytest.approx(expected)
    assert result.mean("y").bse["y"] == pytest.approx(expected / 1000)

    people["village"] %= 10  # Labels may start again in each stratum.
    assert reweight(people, means=means, population=1000, **design).total("y").bse["y"] == (
        pytest.approx(expected)
    )


def test_a_simple_random_sample_from_a_finite_population(people):
    total = reweight(people, fpc=1200).total("y")
    assert total.params["y"] == pytest.approx(1200 * people["y"].mean())
    assert total.bse["y"] == pytest.approx(1200 * people["y"].sem() * np.sqrt(0.8))
    assert reweight(people, fpc=0.2).total("y").bse["y"] == pytest.approx(total.bse["y"])


def test_a_total_counts_the_error_of_an_estimated_population(people):
    total = reweight(people, design_weights="w").total("y")
    assert total.bse["y"] ** 2 == pytest.approx(variance(people["w"] * people["y"]))


def test_the_ratio_estimator_is_a_calibration_without_a_population(people):
    x, y = people["age"], people["y"]
    result = reweight(people, {"age": 5e4}, design_weights="w", divergence="chi2")
    slope = (people["w"] * x) @ y / ((people["w"] * x) @ x)
    assert result.total("y").bse["y"] ** 2 == pytest.approx(
        variance(result.weights * (y - slope * x))
    )


def test_a_single_cluster_can_be_centred(people):
    people["unit"] = np.where(people["stratum"] == 0, -1, people["village"])
    fit = reweight(people, strata="stratum", clusters="unit", single_unit="centre").mean("y")
    sums = ((people["y"] - people["y"].mean()) / 240).groupby([people["stratum"], people["unit"]])
    sums = sums.sum()
    expected = sums[0].item() ** 2 + variance(sums[1]) + variance(sums[2])
    assert fit.bse["y"] ** 2 == pytest.approx(expected)


def test_domains_ratios_and_shares(people):
    result, w = reweight(people, design_weights="w"), people["w"]
    by_region = result.mean("y", by="region")
    assert by_region.names == ["north", "south", "west"]
    inside = people["region"] == "west"
    mean = np.average(people["y"][inside], weights=w[inside])
    influence = w * inside * (people["y"] - mean) / w[inside].sum()
    assert by_region.params["west"] == pytest.approx(mean)
    assert by_region.bse["west"] ** 2 == pytest.approx(variance(influence))
    as_ratio = result.ratio(people["y"] * inside, inside)
    assert_allclose(as_ratio.conf_int(), by_region.conf_int(params="west"))
    dropped = result.mean(people["y"].where(inside), missing="drop")
    assert_allclose(dropped.conf_int(), as_ratio.conf_int())
    assert dropped.n_dropped == np.sum(~inside)
    shares = result.mean("region")
    assert shares.params["region = west"] == pytest.approx(w[inside].sum() / w.sum())
    assert shares.test([0.5, 0.3, 0.2]).df == 2
    assert shares.test([0.5, 0.3, 0.3]).pvalue == 0


def test_a_margin_has_no_error(people, means):
    fit = reweight(people, means=means).mean("age")
    assert fit.bse["age"] == 0
    assert (fit.test(42).pvalue, fit.test(42.01).pvalue) == (1, 0)


def test_without_margins_the_statistic_is_that_of_a_mean(people):
    statistic = reweight(people).mean("y").test(5.5).statistic
    assert statistic == pytest.approx(elinfer.solve(people["y"] - 5.5).statistic * 239 / 240)


def test_the_statistic_is_the_weighted_likelihood_ratio_rescaled(people, means):
    result, y = reweight(people, means=means, design_weights="w"), people["y"].to_numpy()
    fit, w = result.mean("y"), result.weights.to_numpy()
    value = fit.params["y"] + 0.15
    weighted = elinfer.solve(y - value, base_weights=w, solver="cvxpy-primal").statistic
    assumed = np.cov(y, aweights=w, ddof=0) / 240
    test = fit.test(value)
    assert test.statistic == pytest.approx(weighted * assumed / fit.bse["y"] ** 2, rel=1e-5)
    assert test.weights @ y == pytest.approx(value)


def test_linear_weights_give_the_t_interval(people, means):
    result = reweight(people, means=means, divergence="chi2", clusters="village", strata="stratum")
    fit = result.mean("y", calibration="f")
    expected = stats.t.interval(0.9, 27, fit.params["y"], fit.bse["y"])
    assert_allclose(fit.conf_int(0.1).to_numpy()[0], expected)


@pytest.mark.parametrize("divergence", ["et", "el", elinfer.Logit(0.5, 1.6)])
def test_intervals_follow_the_skew_and_agree_with_tests(people, means, divergence):
    fit = reweight(people, means=means, divergence=divergence).mean(people["y"] > 9)
    (lower, upper), share = fit.conf_int().to_numpy()[0], fit.params.item()
    assert 0 < share - lower < upper - share
    assert lower > 0
    assert [fit.test(end).pvalue for end in (lower, upper)] == pytest.approx([0.05, 0.05])


def test_the_outcomes_units_do_not_matter(people, means):
    result = reweight(people, means=means)
    expected = result.mean("y").conf_int().to_numpy()
    assert_allclose(result.mean(people["y"] * 1e-9).conf_int() * 1e9, expected, rtol=1e-7)
    assert_allclose(result.mean(people["y"] + 1e9).conf_int() - 1e9, expected, rtol=1e-5)


@pytest.mark.parametrize("kind", ["mean", "total"])
def test_a_reference_adds_the_error_of_its_targets(people, kind):
    sample, trusted = people[:30], people[100:125]

    def fit(own, other):
        reference = elinfer.Reference(trusted, design_weights=trusted["w"] * other)
        result = reweight(
            sample, reference=reference, columns=["age", "sex"], design_weights=sample["w"] * own
        )
        return getattr(result, kind)("y")

    own = slopes(lambda each: fit(each, 1).params["y"], 30)
    other = slopes(lambda each: fit(1, each).params["y"], 25)
    assert fit(1, 1).bse["y"] ** 2 == pytest.approx(variance(own) + variance(other), rel=1e-5)


def test_a_margin_from_a_reference_has_the_references_error(people):
    result = reweight(people[:200], reference=people[200:], columns="age", divergence="linear")
    fit, trusted = result.mean("age", calibration="f"), people["age"][200:]
    expected = stats.t.interval(0.95, 39, trusted.mean(), trusted.sem())
    assert_allclose(fit.conf_int().to_numpy()[0], expected)


def test_the_error_under_a_ridge(people):
    sample = people[:30].assign(sex=lambda data: pd.Categorical(data["sex"]))

    def fit(weights):
        means = {"sex": {"f": 0.7, "m": 0.3}}
        return reweight(sample, means=means, design_weights=weights, penalty=elinfer.Ridge(0.5))

    influence = slopes(lambda each: fit(each).mean("y").params["y"], 30)
    assert fit(None).mean("y").bse["y"] ** 2 == pytest.approx(variance(influence), rel=1e-5)


@pytest.mark.parametrize("clusters", [None, "village"])
def test_leverage_restores_the_variance_of_each_residual(people, means, columns, clusters):
    # The rule is exact for errors that are the same throughout a cluster.
    members = pd.get_dummies(people[clusters] if clusters else people.index).to_numpy(float)
    result = reweight(people, means=means, design_weights="w", clusters=clusters)
    x, w = columns[0], result.weights.to_numpy()
    residuals = members - x @ np.linalg.solve(x.T * w @ x, x.T * w @ members)
    by_unit = members.T * w @ residuals / (w @ members)[:, None]
    factors = result._survey.table.fold(result._survey._regressions[0][0].leverage)
    kept = members @ np.sum(by_unit**2, axis=1)
    assert_allclose(factors**2 * kept, 1 - 1 / members.shape[1])


def test_a_row_that_carries_an_el_estimate_widens_its_interval():
    rng = np.random.default_rng(7)
    x = np.append(rng.uniform(0, 1, 199), 10)
    y = x + np.append(rng.normal(size=199), 4)
    result = reweight({"x": x, "y": y}, means={"x": 1.5}, divergence="el")
    assert result.weights[-1] / 200 > 0.1
    lower, upper = result.mean("y").conf_int().to_numpy()[0]
    assert lower < 1.5 < upper
