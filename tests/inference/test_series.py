"""The series that spare passes over tall rows, against the searches in memory."""

import dask.array as da
import numpy as np
import pytest

import elinfer

CHI2 = {"calibration": "chi2"}
RNG = np.random.default_rng(0)
N = 100_000
COLUMNS = np.column_stack([
    RNG.normal(size=N), 1e6 + RNG.exponential(size=N), RNG.lognormal(size=N), RNG.integers(2, 5, N),
    2.0 * (RNG.random(N) < 0.01),
])  # fmt: skip


def chunked(values):
    return da.from_array(values, chunks=(len(values) // 2, -1)[: values.ndim], name=False)


def assert_same_ends(found, expected, alpha=0.05):
    errors = (found.conf_int(alpha) - expected.conf_int(alpha)) / expected.bse[:, None]
    np.testing.assert_allclose(errors, 0, atol=1e-7)


@pytest.mark.parametrize(
    "options", [{}, {"divergence": "et"}, {"divergence": -1}, {"freq_weights": np.arange(N) % 3}]
)
def test_all_intervals_of_a_mean_take_two_passes(options, passes):
    found, expected = (elinfer.mean(x, **options, **CHI2) for x in (chunked(COLUMNS), COLUMNS))
    for alpha in (0.05, 0.2):
        assert_same_ends(found, expected, alpha)
    assert len(passes) == 2
    test, other = (fit.test({"x2": 1.64}) for fit in (found, expected))
    assert (test.statistic, len(passes)) == (pytest.approx(other.statistic, rel=1e-8), 2)
    np.testing.assert_allclose(np.asarray(test.weights), other.weights, rtol=1e-6)


def test_the_defaults_intervals_take_no_further_pass(passes):
    assert_same_ends(elinfer.mean(chunked(COLUMNS[:, :4])), elinfer.mean(COLUMNS[:, :4]))
    assert len(passes) == 2


def test_a_mean_that_one_row_carries_is_left_to_newtons_method(passes):
    x = np.random.default_rng(1).pareto(0.9, size=(N, 1))
    assert_same_ends(elinfer.mean(chunked(x), **CHI2), elinfer.mean(x, **CHI2))
    assert len(passes) > 2


@pytest.mark.parametrize("has_tails", [False, True])
def test_a_regressions_series_agrees_with_the_search(has_tails, passes):
    rng, n = np.random.default_rng(2), 20_000 if has_tails else 400_000
    x = np.column_stack([np.ones(n), rng.normal(size=(n, 2))])
    y = x[:, 1] + (rng.lognormal(size=n) if has_tails else rng.uniform(-1, 1, n))
    found, expected = elinfer.lm(chunked(y), chunked(x), **CHI2), elinfer.lm(y, x, **CHI2)
    before = len(passes)
    assert str(found.summary()) == str(expected.summary())
    for alpha in (0.05, 0.01):
        assert_same_ends(found, expected, alpha)
    assert (len(passes) - before == 1) != has_tails
    assert found.tidy(params=[2]).pvalue.item() == pytest.approx(expected.pvalues[2], rel=1e-7)
