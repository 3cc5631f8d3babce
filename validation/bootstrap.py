"""The built-in statistics as users write them for SciPy's bootstrap: without weights, by axis."""

import numpy as np
from scipy import stats


def gini(x, axis=-1):
    n = x.shape[axis]
    return np.sort(x, axis) @ (2 * np.arange(n) + 1.0 - n) / (n * x.sum(axis))


def auc(x, y, axis=-1):
    n, m = x.shape[axis], y.shape[axis]
    rows = np.broadcast_shapes(x.shape[:-1], y.shape[:-1])
    both = np.concatenate([np.broadcast_to(x, (*rows, n)), np.broadcast_to(y, (*rows, m))], axis)
    return (stats.rankdata(both, axis=axis)[..., :n].sum(axis) - n * (n + 1) / 2) / (n * m)


def trimmed_mean(x, axis=-1):
    return stats.trim_mean(x, 0.1, axis)


def spearman(x, y, axis=-1):
    a, b = (stats.rankdata(each, axis=axis) - (x.shape[axis] + 1) / 2 for each in (x, y))
    return (a * b).sum(axis) / np.sqrt((a * a).sum(axis) * (b * b).sum(axis))


def bca(statistic, samples, **options):
    found = stats.bootstrap(samples, statistic, paired=statistic is spearman, **options)
    return np.array(found.confidence_interval)
