"""The penalized test of a difference of means."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse, stats

import elinfer
from elinfer import InputError, Ridge
from elinfer.simulation import exponential, lognormal, normal, two_samples

X, Y = two_samples(exponential(12, 60, covariance="factor"), normal(20, 60, scale=1.2))(0)
UNEVEN = np.geomspace(0.01, 100, 60)


def results(test):
    return [test.pvalue, test.statistic, test.rho, test.zscore, *test.effective_dimensions]


@pytest.mark.parametrize("scales", [1.0, UNEVEN], ids=["even", "uneven"])
def test_order_origin_and_which_sample_comes_first_do_not_matter(scales):
    x, y, shift = X * scales, Y * scales, np.arange(60.0)
    test = elinfer.two_sample(x, y).test()
    assert test.calibration == "leave-two-out"
    others = [
        elinfer.two_sample(x[::-1], np.roll(y, 7, axis=0)).test(),
        elinfer.two_sample(y, x).test(),
        elinfer.two_sample(x + 1e6 + shift, y + 1e6).test(shift),
    ]
    for other in others:
        assert_allclose(results(other), results(test), rtol=1e-4)


def test_the_statistic_is_that_of_the_joined_rows():
    test = elinfer.two_sample(X, Y, penalty=Ridge(0.4)).test(np.full(60, 0.1))
    pooled = np.vstack([X - 0.1, Y]).mean(axis=0)
    rows = np.vstack([(X - 0.1 - pooled) * (20 / 12) ** 0.5, (pooled - Y) * (12 / 20) ** 0.5])
    joined = elinfer.mean(rows, penalty=Ridge(0.4)).test()
    for name in ("statistic", "normalized_statistic", "effective_dimensions", "weights"):
        assert_allclose(getattr(test, name), getattr(joined, name), rtol=1e-6)
    assert_allclose(test.multiplier, joined.multiplier, rtol=1e-5, atol=1e-9)


def test_frequencies_and_sparse_rows():
    x, y = np.maximum(X - 0.5, 0), np.maximum(Y - 0.5, 0)
    counts = 1 + np.arange(12) % 2, np.arange(20) % 3
    packed = elinfer.two_sample(sparse.csr_array(x), y, freq_weights=counts).test()
    repeated = elinfer.two_sample(np.repeat(x, counts[0], 0), np.repeat(y, counts[1], 0)).test()
    assert_allclose(results(packed), results(repeated), rtol=1e-6)
    assert len(packed.weights) == 32 and packed.weights[12] == 0


def test_clusters_of_one_size_are_their_means():
    codes = np.arange(12) // 2, 6 + np.arange(20) // 2
    clustered = elinfer.two_sample(X, Y, clusters=codes, scale=1).test()
    means = elinfer.two_sample(*(z.reshape(-1, 2, 60).mean(axis=1) for z in (X, Y)), scale=1).test()
    assert_allclose(results(clustered)[:2], results(means)[:2], rtol=1e-6)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_sites_in_both_samples_are_tested_by_their_differences(form):
    sites, levels = np.arange(24) // 2, 5 * normal(12, 60)(1)
    x, y = (levels[sites] + normal(24, 60, covariance="factor")(seed) for seed in (2, 3))
    fit = elinfer.two_sample(form(x), form(y[::-1]), clusters=(sites, sites[::-1]))
    paired = elinfer.mean((x - y).reshape(12, 2, 60).mean(axis=1))
    assert_allclose(results(fit.test()), results(paired.test()), rtol=1e-6)
    assert_allclose(fit.bse, paired.bse)
    alone = elinfer.two_sample(x[:, 3], y[:, 3], clusters=(sites, sites))
    assert_allclose(fit.conf_int(params=3), alone.conf_int(), rtol=1e-6)


def test_partly_shared_clusters_add_no_bias_over_many_columns():
    sites = np.arange(30) // 3, 8 + np.arange(40) // 4
    x, y = (normal(len(each), 40_000)(seed) for seed, each in enumerate(sites))
    assert abs(elinfer.two_sample(x, y, clusters=sites).test().components[-1].zscore) < 3


def test_unequal_sizes_and_covariances_keep_the_level():
    generate = two_samples(normal(8, 40, covariance="ar", scale=3), exponential(24, 40))
    pvalues = [elinfer.two_sample(*generate(seed)).test().pvalue for seed in range(300)]
    assert stats.kstest(pvalues, "uniform").statistic < 0.1
    assert 0.015 < np.mean(np.less(pvalues, 0.05)) < 0.1


def test_estimated_scales_add_no_bias_with_unequal_spreads():
    x, y = two_samples(lognormal(10, 20_000, scale=2), lognormal(10, 20_000))(0)
    assert abs(elinfer.two_sample(x, y, scale="estimate").test().components[-1].zscore) < 3


@pytest.mark.parametrize("ratios", [[1], [0.5, 2]])
def test_scales_are_kept_where_estimating_them_would_mislead(ratios):
    scales = np.geomspace(0.1, 10, 10_000)
    first = lognormal(10, 10_000, scale=np.resize(ratios, 10_000) * scales)
    fit = elinfer.two_sample(*two_samples(first, lognormal(14, 10_000, scale=scales))(0))
    test = fit.test()
    assert (test.scales is None) == ("were kept" in repr(fit)) == (len(ratios) == 2)
    assert test.pvalue > 0.001


def test_drivers_have_welchs_statistic():
    x, y = (pd.DataFrame(z).add_prefix("g") for z in (X, Y))
    x["g9"] += 4
    fit = elinfer.two_sample(x, y)
    test = fit.test()
    assert list(test.drivers().index) == ["g9"]
    assert_allclose(test.column_tests(9)["t"], stats.ttest_ind(x, y, equal_var=False).statistic)
    alone = elinfer.two_sample(x["g9"], y["g9"])
    pd.testing.assert_frame_equal(fit.conf_int(params="g9"), alone.conf_int())
    assert fit.conf_region().contains(fit.params) and not fit.conf_region().contains(np.zeros(60))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (3, {}, "needs 4 independent rows"),
        (12, {"calibration": "sign-flip"}, "one sample"),
        (12, {"penalty": elinfer.Lasso(0.1)}, "needs a ridge"),
        (12, {"penalty": Ridge(np.ones(3))}, "size 3"),
    ],
)
def test_refusals(rows, options, message):
    with pytest.raises(InputError, match=message):
        elinfer.two_sample(X[:rows], Y, **options).test()


def test_swapping_skewed_samples_changes_nothing():
    rng = np.random.default_rng(0)
    levels = rng.lognormal(0, 1.5, 300)
    x, y = rng.poisson(1.6 * levels, (20, 300)), rng.poisson(levels, (30, 300))
    forward, back = (
        elinfer.two_sample(*pair, scale="estimate").test() for pair in [(x, y), (y, x)]
    )
    assert forward.zscore == pytest.approx(back.zscore, rel=1e-4)
