"""Means with a known support, against closed forms and a general-purpose optimizer."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, sparse, special, stats

import elinfer
from elinfer.cli import main
from elinfer.inference.support.bound import log_regret

_rng = np.random.default_rng(0)
X, Y = 10 * _rng.beta(0.5, 4, 25), 10 * _rng.beta(1, 2, 18)
TABLE = pd.DataFrame({"a": X, "b": _rng.random(25), "c": 0.0}, index=np.arange(25) + 100)
BOUND = {"support": (0, 10), "calibration": "bound"}


def constant(n):
    return 4**n / math.comb(2 * n, n)


def by_betting(x, mean, low=0, high=10):
    """Return twice the log of the best wealth from a constant bet: the statistic's dual."""

    def loss(bet):
        with np.errstate(divide="ignore"):
            return -2 * np.log(np.maximum(1 + bet * (x - mean), 0)).sum()

    ends = -1 / (high - mean), 1 / (mean - low)
    inner = optimize.minimize_scalar(loss, bounds=ends, options={"xatol": 1e-12}).fun
    return -min(inner, *map(loss, ends))


@pytest.mark.parametrize("n", [1, 2, 7, 60, 3000])
def test_the_constant_is_the_worst_ratio_of_a_likelihood_to_its_arcsine_mixture(n):
    k = np.arange(n + 1)
    best = special.xlogy(k, k / n) + special.xlogy(n - k, 1 - k / n)
    mixture = special.betaln(k + 0.5, n - k + 0.5) - math.log(math.pi)
    assert log_regret(n) == pytest.approx((best - mixture).max())
    assert log_regret(n) == pytest.approx(math.log(constant(n)))


@pytest.mark.parametrize("mean", [1e-3, 0.4, 1.0, 1.6, 3.0, 9.9])
def test_statistic_pvalue_and_weights(mean):
    test = elinfer.mean(X, **BOUND).test(mean)
    assert test.statistic == pytest.approx(by_betting(X, mean), abs=1e-8)
    assert test.pvalue == pytest.approx(min(1, constant(25) * math.exp(-test.statistic / 2)))
    weights, end = test.weights, 10 * (mean > X.mean())
    assert weights.sum() <= 1 + 1e-12
    assert weights @ X + (1 - weights.sum()) * end == pytest.approx(mean)
    assert -2 * np.log(25 * weights).sum() == pytest.approx(test.statistic)
    assert weights == pytest.approx(1 / (25 * (1 - test.multiplier * (X - mean))))


def test_near_the_estimate_it_is_plain_empirical_likelihood():
    value = X.mean() + 0.05
    ours, plain = (
        elinfer.mean(X, calibration="chi2", support=s).test(value) for s in [(0, 10), None]
    )
    assert (ours.statistic, ours.pvalue) == pytest.approx((plain.statistic, plain.pvalue))


@pytest.mark.parametrize(("calibration", "regret"), [("bound", constant(30)), ("auto", 1)])
def test_rows_without_spread_have_a_closed_form(calibration, regret):
    keep = (0.05 / regret) ** (1 / 30)
    for value in (0.0, 0.1, 10.0):
        fit = elinfer.mean([value] * 30, support=(0, 10), calibration=calibration)
        assert np.isnan(fit.bse[0]) and fit.test(value).pvalue == 1
        assert fit.conf_int()[0] == pytest.approx([value * keep, 10 - (10 - value) * keep])


def test_hypotheses_at_and_past_the_ends_are_rejected():
    fit = elinfer.mean(X, **BOUND)
    assert [fit.test(value).pvalue for value in (-1, 0, 10, 11)] == [0] * 4
    assert fit.test(1e-305).pvalue == 0 and fit.test(11).weights is None


def test_zeros_and_ones_are_the_special_case():
    x = [1] * 3 + [0] * 17
    assert elinfer.mean(x, support=(0, 1)).calibration == "binomial"
    ratio = stats.binom.logpmf(3, 20, 0.15) - stats.binom.logpmf(3, 20, 0.5)
    test = elinfer.mean(x, support=(0, 1), calibration="bound").test(0.5)
    assert test.statistic == pytest.approx(2 * ratio)


@pytest.mark.parametrize("calibration", ["bound", "chi2", "f"])
def test_intervals_invert_tests(calibration):
    options = {"support": (0, 10), "calibration": calibration}
    two = elinfer.two_sample(X, Y, **options)
    for fit in (elinfer.mean(X, **options), two, two.means.transform(lambda m: m["x"] / m["y"])):
        ends = np.asarray(fit.conf_int(0.1))[0]
        assert [fit.test(end).pvalue for end in ends] == pytest.approx([0.1, 0.1])
        upper = np.asarray(fit.conf_int(0.1, alternative="less"))[0, 1]
        assert fit.test(upper, alternative="less").pvalue == pytest.approx(0.1)


def test_one_side_of_the_bound_costs_as_much_as_both():
    fit = elinfer.mean(X, **BOUND)
    assert fit.test(4, alternative="less").pvalue == fit.test(4).pvalue < 0.05
    assert fit.test(4, alternative="greater").pvalue == 1


def test_the_default_only_widens_the_plain_likelihood_ratios_interval():
    fit = elinfer.mean(X, support=(0, 100))
    ours, critical = fit.conf_int()[0], np.array([fit.conf_region().critical_value])
    plain = elinfer.mean(X)._profile.accepted(np.eye(1), critical)[0].span
    assert ours[0] <= plain[0] + 1e-7 and ours[1] > plain[1] + 1


def test_order_counts_units_and_storage_do_not_matter():
    counts = np.arange(25) % 3
    expected = elinfer.mean(np.repeat(X, counts), **BOUND).conf_int()
    unseen = np.where(counts, X, 99.0)
    assert elinfer.mean(unseen, freq_weights=counts, **BOUND).conf_int() == pytest.approx(expected)
    rows = np.repeat(X, counts)[::-1, None]
    assert elinfer.mean(sparse.csr_array(rows), **BOUND).conf_int() == pytest.approx(expected)
    moved = elinfer.mean(1e-9 * (7 - rows), support=(-3e-9, 7e-9), calibration="bound")
    assert 7 - 1e9 * moved.conf_int()[:, ::-1] == pytest.approx(expected)


@pytest.mark.parametrize("difference", [-7.0, -2.0, 0.0, 4.0])
def test_two_samples_profile_out_the_common_level(difference):
    limits = max(0, -difference) + 1e-9, min(10, 10 - difference) - 1e-9
    best = optimize.minimize_scalar(
        lambda m: by_betting(X, m + difference) + by_betting(Y, m), bounds=limits
    ).fun
    test = elinfer.two_sample(X, Y, **BOUND).test(difference)
    assert test.statistic == pytest.approx(best, abs=1e-6)
    expected = min(1, constant(25) * constant(18) * math.exp(-best / 2))
    assert test.pvalue == pytest.approx(expected)


def test_a_sample_at_an_end_stays_there():
    upper = elinfer.two_sample(X, np.zeros(9), **BOUND).conf_int()[0, 1]
    assert by_betting(X, upper) == pytest.approx(2 * math.log(constant(25) * constant(9) / 0.05))


def test_columns_are_joined_by_a_union_bound():
    support = {"c": (-1, 1), "a": (0, 10), "b": (0, 1)}
    fit = elinfer.mean(TABLE, support=support, calibration="bound")
    alone = [elinfer.mean(TABLE[k], support=support[k], calibration="bound") for k in TABLE]
    box = np.vstack([each.conf_int(0.05 / 3) for each in alone])
    assert fit.conf_int(simultaneous=True).to_numpy() == pytest.approx(box)
    assert fit.test([4, 0.5, 0]).pvalue == pytest.approx(3 * alone[0].test(4).pvalue)
    assert fit.bse[:2].to_numpy() == pytest.approx(TABLE.std(ddof=0)[:2] / 5)
    boundary = fit.conf_region(0.1 / 3, params=["a", "c"]).boundary
    assert np.column_stack([boundary.min(0), boundary.max(0)]) == pytest.approx(box[[0, 2]])
    paired = elinfer.mean(TABLE.a - 2 * TABLE.b, support=(-2, 10), calibration="bound")
    assert fit.test("a = 2*b + 3").pvalue == pytest.approx(paired.test(3).pvalue)


def test_more_columns_than_rows():
    x = np.random.default_rng(1).random((30, 40))
    fit = elinfer.mean(x, support=(0, 1), calibration="bound")
    assert fit.test(np.full(40, 0.5)).pvalue > 0.05 > fit.test([0.05] + [0.5] * 39).pvalue


def test_monotone_functions_map_the_box():
    fit = elinfer.mean(TABLE[["a", "b"]], **BOUND)
    (a_low, a_high), (b_low, b_high) = fit.conf_int(simultaneous=True).to_numpy()
    ratio = fit.transform(lambda m: m["a"] / m["b"])
    assert ratio.conf_int()[0] == pytest.approx([a_low / b_high, a_high / b_low])
    assert ratio.calibration == "bound" and "guaranteed" in str(ratio.summary())
    logs = fit.transform(np.log)
    assert logs.conf_int().to_numpy() == pytest.approx(np.log(fit.conf_int().to_numpy()))
    assert logs.bse.to_numpy() == pytest.approx(fit.bse / fit.params)
    for function in (lambda m: (m["a"] - 1.5) ** 2, lambda m: 1 / (m["a"] - 1.5)):
        with pytest.raises(elinfer.InputError, match="monotone"):
            fit.transform(function).conf_int()


def test_a_value_outside_is_refused_with_its_row():
    with pytest.raises(elinfer.InputError, match=r"column 0 has 10.5 in row 2, outside"):
        elinfer.mean([np.nan, 1, 10.5], missing="drop", **BOUND)
    with pytest.raises(elinfer.InputError, match=r"y: column 'c' has -1 in row 103"):
        elinfer.two_sample(TABLE, TABLE.assign(c=-1.0 * (TABLE.index == 103)), **BOUND)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"support": (1, 1)}, "low below high"),
        ({"support": (0, np.inf)}, "finite"),
        ({"support": (0, None)}, "finite"),
        ({"support": 10}, "must be a pair"),
        ({"support": [(0, 10)] * 2}, "each of the 3 columns"),
        ({"support": {"a": (0, 10)}}, "no limits for 'b'"),
        ({"clusters": np.arange(25) // 2}, "no clusters"),
        ({"blocks": 3}, "no blocks"),
        ({"penalty": elinfer.Ridge()}, "no penalty"),
        ({"divergence": "et"}, "divergence='el'"),
        ({"calibration": "sign-flip"}, "does not apply with a support"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(elinfer.InputError, match=message):
        elinfer.mean(TABLE, **BOUND | options)


def test_command_line(tmp_path, capsys):
    TABLE[["a", "b"]].to_csv(path := str(tmp_path / "rows.csv"), index=False)
    words = ["mean", path, "--calibration", "bound", "--json", "--support"]
    assert not main([*words, "0", "10", "-1", "1"])
    fit = elinfer.mean(TABLE[["a", "b"]], support=[(0, 10), (-1, 1)], calibration="bound")
    found = json.loads(capsys.readouterr().out)["conf_int"]
    assert found == pytest.approx(fit.conf_int().to_numpy())
    assert main([*words, "0", "1"]) and "outside the support" in capsys.readouterr().err
    assert main([*words, "0", "1", "2"]) and "pairs" in capsys.readouterr().err
