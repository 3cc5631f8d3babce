"""The default test with many columns: beside one Gram product and t tests, and its memory."""

import numpy as np
from scipy import sparse, stats

import elinfer
from elinfer.simulation import normal


def default_test(x, hypothesis=0.0):
    return elinfer.mean(x).test(np.full(x.shape[1], hypothesis))


def run(bench):
    beside_t_tests(bench)
    dense(bench)
    mostly_zero(bench)
    tall(bench)
    refusal(bench)


def beside_t_tests(bench):
    n, d = bench.size((200, 20_000), (50, 2000))
    x = normal(n, d, covariance="factor")(0)
    halves, peer = np.split(x, 2), "SciPy's t tests, Bonferroni"
    bench.compare(
        f"default test, {n}×{d:,}, one factor",
        lambda: default_test(x).pvalue,
        lambda: d * stats.ttest_1samp(x, 0).pvalue.min(),
        peer,
        tolerance=None,
    )
    bench.compare(
        f"default test, two samples of {n // 2}×{d:,}, one factor",
        lambda: elinfer.two_sample(*halves).test().pvalue,
        lambda: d * stats.ttest_ind(*halves, equal_var=False).pvalue.min(),
        peer,
        tolerance=None,
    )


def dense(bench):
    n, d = bench.size((200, 20_000), (50, 2000))
    plain, factor = normal(n, d)(0), normal(n, d, covariance="factor")(0)
    uneven = factor * np.geomspace(0.01, 100, d)
    tasks = [
        ("independent columns", plain, lambda: default_test(plain).pvalue, 1 / 3),
        ("one factor", factor, lambda: default_test(factor).pvalue, 1 / 3),
        (
            "one factor, reading `statistic` too",
            factor,
            lambda: default_test(factor).statistic,
            None,
        ),
        ("uneven scales", uneven, lambda: default_test(uneven).pvalue, None),
    ]
    for name, x, task, target in tasks:
        label = f"default test, {n}×{d:,}, {name}"
        bench.compare(label, task, lambda x=x: x @ x.T, "G @ G.T", target=target, tolerance=None)


def mostly_zero(bench):
    n, d, per_row = bench.size((2000, 10**6, 1000), (200, 10**5, 100))
    rng = np.random.default_rng(0)
    # Column frequencies follow Zipf's law, as words do.
    columns = np.exp(rng.uniform(0, np.log(d), n * per_row)).astype(int) - 1
    rows = np.repeat(np.arange(n), per_row)
    x = sparse.csr_array((rng.normal(size=n * per_row), (rows, columns)), shape=(n, d))
    label = f"default test, sparse {n:,}×{d:,}, {x.nnz:,} entries"
    bench.time(label, lambda: default_test(x).pvalue)
    size = x.data.nbytes + x.indices.nbytes
    bench.memory(f"{label}, with its summary", lambda: repr(default_test(x)), size, limit=2e9)


def tall(bench):
    n, d = bench.size((20_000, 1000), (3000, 100))
    x = normal(n, d, covariance="factor")(0)

    def task():
        return elinfer.mean(x, calibration="leave-two-out").test(np.zeros(d)).pvalue

    label = f"leave-two-out test, {n:,}×{d:,}"
    bench.compare(label, task, lambda: x.T @ x, "G.T @ G", tolerance=None)
    bench.memory(label, task, x.nbytes, limit=4 * n * n)


def refusal(bench):
    x = sparse.eye_array(10**6, format="csr")

    def task():
        try:
            default_test(x)
        except elinfer.TooLargeError:
            return
        raise AssertionError("a matrix of 8,000 GB was not refused")

    bench.time("refusing a sparse 1,000,000×1,000,000 matrix", task, limit=2.0)
