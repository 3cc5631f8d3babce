"""Quantile regression with its summary, beside statsmodels' QuantReg."""

from functools import partial

import numpy as np
import statsmodels.api as sm

import elinfer


def sample(n, p=10):
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(n), rng.normal(size=(n, p - 1))])
    return x.sum(axis=1) / 10 + (1 + np.abs(x[:, 1]) / 2) * rng.standard_t(3, n), x


def summarized(fit):
    str(fit.summary())
    return fit.params


def ours(y, x, prob):
    return summarized(elinfer.quantile_regression(y, x, prob))


def theirs(y, x, prob):
    return summarized(sm.QuantReg(y, x).fit(prob))


def run(bench):
    y, x = sample(n := bench.size(10_000, 1000))
    for prob in 0.5, 0.9:
        tasks = partial(ours, y, x, prob), partial(theirs, y, x, prob)
        label = f"fit and summary at {prob}, {n:,}×10"
        # The peer's reweighted least squares stops short of the minimum.
        bench.compare(label, *tasks, "statsmodels QuantReg", target=1 / 5, tolerance=1e-2)
