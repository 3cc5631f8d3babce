import numpy as np
import pytest
from scipy import stats
from scipy.optimize import minimize_scalar
from statsmodels.emplike.descriptive import DescStat

import elinfer

CHI2 = {"calibration": "chi2"}
RNG = np.random.default_rng(0)
X = RNG.gamma(5, size=80)
Y = X + RNG.normal(size=80)
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def test_estimates_are_the_plug_in_ones():
    fits = [
        elinfer.variance(X),
        elinfer.skewness(X),
        elinfer.kurtosis(X),
        elinfer.correlation(X, Y),
    ]
    expected = [X.var(), stats.skew(X), stats.kurtosis(X), np.corrcoef(X, Y)[0, 1]]
    assert [fit.params.item() for fit in fits] == pytest.approx(expected)


def test_statsmodels_agrees_on_ordinary_data():
    peer = DescStat(X)
    assert elinfer.variance(X, **CHI2).conf_int()[0] == pytest.approx(peer.ci_var(), rel=1e-5)
    assert elinfer.skewness(X, **CHI2).test(0.3).statistic == pytest.approx(
        peer.test_skew(0.3)[0], rel=1e-4
    )
    assert elinfer.kurtosis(X, **CHI2).test(0).statistic == pytest.approx(
        peer.test_kurt(0)[0], rel=1e-4
    )


def test_a_correlation_is_a_function_of_five_means():
    def of_means(m):
        return (m[4] - m[0] * m[1]) / np.sqrt((m[2] - m[0] ** 2) * (m[3] - m[1] ** 2))

    through_means = elinfer.mean(np.column_stack([X, Y, X**2, Y**2, X * Y]), **CHI2).transform(
        of_means
    )
    np.testing.assert_allclose(
        elinfer.correlation(X * 1e9, Y + 1e6, **CHI2).conf_int(),
        through_means.conf_int(),
        rtol=1e-6,
    )


def test_columns_with_two_values_work():
    events = X > 6
    shares = elinfer.mean(events, **CHI2).conf_int()
    np.testing.assert_allclose(
        elinfer.variance(events, **CHI2).conf_int(), shares * (1 - shares), rtol=1e-6
    )
    fit = elinfer.correlation(events, Y, **CHI2)
    assert fit.params.item() == pytest.approx(stats.pointbiserialr(events, Y).statistic)


def test_a_symmetric_saddle_is_not_taken_for_the_minimum():
    x = np.concatenate([[-10, 10], np.linspace(-1, 1, 5) - 6, np.linspace(-1, 1, 5) + 6])
    lowest = minimize_scalar(
        lambda m: elinfer.solve(np.column_stack([x - m, (x - m) ** 2 - 20])).statistic,
        bounds=(2, 7),
    )
    assert elinfer.variance(x, **CHI2).test(20).statistic == pytest.approx(lowest.fun, rel=1e-6)


def test_impossible_values_are_infinite():
    tests = [
        elinfer.variance(X).test(-1),
        elinfer.variance(X).test(1e4),
        elinfer.correlation(X, Y).test(1.5),
    ]
    assert [test.statistic for test in tests] == [np.inf] * 3
    with pytest.raises(ValueError, match="constant"):
        elinfer.skewness(np.ones(9))


@pytest.mark.parametrize("prob", [0.1, 0.5, 0.9])
@pytest.mark.parametrize("x", [X, np.round(X)], ids=["distinct", "tied"])
@pytest.mark.parametrize("calibration", ["auto", "chi2", "bootstrap"])
def test_a_quantiles_interval_is_the_set_that_its_test_accepts(x, prob, calibration):
    fit = elinfer.quantile(x, prob, calibration=calibration)
    accepted = [value for value in np.unique(x) if fit.test(value).pvalue > 0.05]
    assert fit.conf_int()[0].tolist() == [min(accepted), max(accepted)]
    assert fit.test(fit.params).statistic == 0


def test_the_medians_default_is_the_sign_test():
    assert elinfer.quantile(X).test(4).pvalue == pytest.approx(
        stats.binomtest(int(np.sum(X <= 4)), 80).pvalue
    )
    assert elinfer.quantile(X[:10], 0.99).conf_int()[0, 1] == np.inf


def test_quantiles_treat_frequencies_as_repeats():
    counts = RNG.integers(0, 4, 80)
    assert np.array_equal(
        elinfer.quantile(X, freq_weights=counts).conf_int(),
        elinfer.quantile(X.repeat(counts)).conf_int(),
    )


@pytest.mark.parametrize("n", [5, 40, 1500])
def test_the_band_covers_as_often_as_it_says(n):
    band = elinfer.cdf_band(np.arange(n), alpha=0.2)
    uniform = np.sort(np.random.default_rng(1).uniform(size=(4000, n)), axis=1)
    upper = band(np.arange(n) - 0.5)[1]
    assert np.all((uniform >= band.lower) & (uniform <= upper), axis=1).mean() == pytest.approx(
        0.8, abs=0.02
    )


def test_the_bands_limits_invert_the_el_test():
    band = elinfer.cdf_band(X)
    for limit in band(5.0):
        assert elinfer.solve((X <= 5) - limit).statistic == pytest.approx(band.critical_value)
    assert band.plot().get_ylim()[0] == 0


def test_an_extreme_quantile_is_bounded_on_the_side_that_has_data():
    x = np.arange(1.0, 51)
    fit = elinfer.quantile(x, 0.95)
    assert fit.conf_int()[0].tolist() == [
        stats.quantile_test(x, p=0.95).confidence_interval().low,
        np.inf,
    ]
    assert fit.test(-1e6).pvalue == pytest.approx(0.05**50)
