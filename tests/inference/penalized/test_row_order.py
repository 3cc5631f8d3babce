"""Neither the order of the rows, nor counts in place of repeated rows, changes a result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import elinfer
from elinfer.inference.penalized import principal_axes


def forms(n, d, seed=0, is_binary=False):
    """Return the same rows repeated, shuffled, and with counts, each as rows and weights."""
    rng = np.random.default_rng(seed)
    x = rng.exponential(size=(n, d)) + rng.normal(size=(n, 1)) / 2
    x = (x > 1.5) * 1.0 if is_binary else x
    counts, order = rng.integers(1, 4, n), rng.permutation(n)
    repeated = np.repeat(x, counts, axis=0)
    return [(repeated, None), (rng.permutation(repeated), None), (x[order], counts[order])]


def assert_same(results):
    for other in results[1:]:
        assert_allclose(other, results[0], rtol=1e-7)


@pytest.mark.parametrize(
    "options",
    [
        {"scale": "estimate"},
        {"calibration": elinfer.SignFlip(99), "penalty": elinfer.Ridge(1.0)},
        {"calibration": elinfer.SignFlip(199), "penalty": elinfer.Ridge(1.0), "divergence": "chi2"},
        {"calibration": elinfer.Subsampling(49), "penalty": elinfer.Ridge()},
    ],
)
def test_joint_test(options):
    fits = [elinfer.mean(x, freq_weights=w, **options) for x, w in forms(16, 8)]
    pvalues = [[fit.test(np.full(8, null)).pvalue for null in (0.8, 0.9, 1.2)] for fit in fits]
    assert len(set(pvalues[0])) > 1
    assert_same(pvalues)


@pytest.mark.parametrize("scale", [1, "estimate"])
def test_blocks_of_pairs(monkeypatch, scale):
    monkeypatch.setattr(principal_axes, "_LARGEST_WHOLE", 20)
    monkeypatch.setattr(principal_axes, "_SMALLEST_BLOCK", 20)
    fits = [elinfer.mean(x, freq_weights=w, scale=scale) for x, w in forms(40, 18)]
    assert_same([(test.pvalue, test.zscore) for test in (fit.test(np.ones(18)) for fit in fits)])


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("is_binary", [False, True])
def test_column_tests(layout, is_binary):
    null = np.full(30, 0.15 if is_binary else 0.7)
    fits = [elinfer.mean(layout(x), freq_weights=w) for x, w in forms(15, 30, 0, is_binary)]
    assert_same([fit.test(null).column_tests(99) for fit in fits])


@pytest.mark.parametrize("n", [6, 15])
def test_two_samples(n):
    units, results = np.geomspace(0.01, 100, 60), []
    for (x, wx), (y, wy) in zip(forms(n, 60), forms(14, 60, 1), strict=True):
        weights = {} if wx is None else {"freq_weights": (wx, wy)}
        test = elinfer.two_sample((x + 0.5) * units, y * units, **weights).test()
        results.append(np.append(test.column_tests(99), test.pvalue))
    assert_same(results)


def test_clusters():
    x, labels = forms(30, 40)[0][0][:45], np.arange(45) % 18
    order = np.random.default_rng(0).permutation(45)
    fits = elinfer.mean(x, clusters=labels), elinfer.mean(x[order], clusters=-labels[order])
    assert_same([fit.test(np.full(40, 0.7)).column_tests(99) for fit in fits])
