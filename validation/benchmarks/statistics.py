"""Default intervals of functionals, beside SciPy's BCa with its defaults."""

from functools import partial

import numpy as np

import elinfer
from validation import bootstrap
from validation.benchmarks.bench import LINEAR_GROWTH, Bench
from validation.benchmarks.measure import Task

NAMES = ("gini", "auc", "trimmed_mean", "spearman")


def samples(name: str, n: int) -> list[np.ndarray]:
    x, noise = np.random.default_rng(0).normal(size=(2, n))
    pairs = {"auc": [x[: n // 2] + 1, x[n // 2 :]], "spearman": [x, x + noise]}
    return pairs.get(name, [np.exp(0.7 * x)])


def interval(name: str, n: int) -> Task:
    data = samples(name, n)
    return lambda: getattr(elinfer, name)(*data).conf_int()


def weighted_variation(x: np.ndarray, weights: np.ndarray) -> float:
    mean = np.average(x, weights=weights)
    return np.sqrt(np.average((x - mean) ** 2, weights=weights)) / mean


def weighted_gini(x: np.ndarray, weights: np.ndarray) -> float:
    order = np.argsort(x)
    x, weights = x[order], weights[order]
    return (weights * x) @ (2 * np.cumsum(weights) - weights - 1) / (weights @ x)


def run(bench: Bench) -> None:
    n = bench.size(full=1000, quick=100)
    peer = partial(bootstrap.bca, rng=0, n_resamples=bench.size(full=9999, quick=999))
    # The methods differ, and BCa has Monte Carlo error.
    compare = partial(bench.compare, tolerance=bench.size(full=0.02, quick=0.2))
    for name in NAMES:
        theirs = partial(peer, getattr(bootstrap, name), samples(name, n))
        compare(f"`{name}`, {n:,} rows", interval(name, n), theirs, "BCa, vectorized", target=20)
    (x,) = samples("gini", n)
    own = {
        "coefficient of variation": (
            weighted_variation,
            lambda x, axis: x.std(axis) / x.mean(axis),
        ),
        "Gini's index": (weighted_gini, bootstrap.gini),
    }
    for label, (weighted, plain) in own.items():
        forms = {"BCa": lambda x, plain=plain: plain(x, -1), "BCa, vectorized": plain}
        for form, statistic in forms.items():
            compare(
                f"`functional`: {label}, {n:,} rows",
                lambda weighted=weighted: elinfer.functional(weighted, x).conf_int(),
                partial(peer, statistic, [x]), form, target=1,
            )  # fmt: skip
    for name in NAMES:
        size = bench.size(full=100_000, quick=1000)
        bench.growth(f"`{name}`, n rows", partial(interval, name), size, limit=LINEAR_GROWTH)
