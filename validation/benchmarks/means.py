"""Means, proportions and two samples, beside SciPy and statsmodels."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from scipy import optimize, stats

import elinfer
from validation.benchmarks.bench import LINEAR_GROWTH, Bench, relative_difference
from validation.benchmarks.measure import Task

RESAMPLES = 10_000
POINTS = 100


def sample(n: int, d: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((n, d))


def our_test(x: np.ndarray) -> Task:
    null = np.zeros(x.shape[1])

    def task() -> tuple[float, float]:
        test = elinfer.mean(x, calibration="chi2").test(null)
        return test.statistic, test.pvalue

    return task


def their_test(x: np.ndarray, null: np.ndarray) -> tuple[float, float]:
    from statsmodels.emplike.descriptive import DescStat

    # The weights cost nothing more, and without them it warns about its return type.
    statistic, pvalue, _ = DescStat(x).mv_test_mean(null, return_weights=True)
    return statistic, pvalue


def our_bootstrap(x: np.ndarray, resamples: int) -> Task:
    calibration, null = elinfer.Bootstrap(n_resamples=resamples), np.zeros(x.shape[1])
    return lambda: elinfer.mean(x, calibration=calibration).test(null).pvalue


def our_boundary(x: np.ndarray) -> Task:
    return lambda: elinfer.mean(x, calibration="chi2").conf_region(n_points=POINTS).boundary


def bca(*samples: np.ndarray) -> tuple[float, float]:
    def contrast(x: np.ndarray, *other: np.ndarray, axis: int) -> np.ndarray:
        return x.mean(axis) - sum(each.mean(axis) for each in other)

    # Without batches, 10,000 rows would take gigabytes.
    return stats.bootstrap(samples, contrast, batch=500, rng=0).confidence_interval


def t_interval(*samples: np.ndarray) -> tuple[float, float]:
    if len(samples) == 1:
        return stats.ttest_1samp(*samples, 0).confidence_interval()
    return stats.ttest_ind(*samples, equal_var=False).confidence_interval()


def default_interval(*samples: np.ndarray) -> np.ndarray:
    return (elinfer.mean if len(samples) == 1 else elinfer.two_sample)(*samples).conf_int()


def share_of_width(ours: np.ndarray, theirs: tuple[float, float]) -> float:
    return float(np.abs(np.ravel(ours) - theirs).max() / (theirs[1] - theirs[0]))


def compare_interval(
    bench: Bench, task: str, samples: np.ndarray, peer: Callable[..., Any], name: str
) -> None:
    ours, theirs = partial(default_interval, *samples), partial(peer, *samples)
    bench.note("For default intervals, the last column is the gap as a share of the width.")
    bench.compare(f"default, {task}", ours, theirs, name, tolerance=0.2, difference=share_of_width)


def compare_skewed_means(bench: Bench) -> None:
    sizes = bench.size(full=(100, 1000, 10_000, 100_000), quick=(1000,))
    for count, n in [(1, n) for n in sizes] + [(2, n) for n in sizes[:2]]:
        samples = np.random.default_rng(0).exponential(size=(count, n))
        task = f"a skewed mean, {n:,} rows" if count == 1 else f"two skewed samples of {n:,}"
        compare_interval(bench, task, samples, t_interval, "SciPy's t interval")
        if n <= 10_000:  # Its jackknife grows with the square of the rows.
            compare_interval(bench, task, samples, bca, "SciPy's BCa")


def compare_proportions(bench: Bench) -> None:
    from statsmodels.stats.proportion import confint_proportions_2indep

    def exact(x: np.ndarray) -> tuple[float, float]:
        return stats.binomtest(int(x.sum()), len(x)).proportion_ci()

    def newcombe(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
        return confint_proportions_2indep(x.sum(), len(x), y.sum(), len(y))

    events = np.random.default_rng(0).binomial(1, [[0.05], [0.03]], size=(2, 1000))
    compare_interval(bench, "a proportion, 1,000 rows", events[:1], exact, "SciPy's binomtest")
    compare_interval(bench, "two proportions of 1,000", events, newcombe, "statsmodels, Newcombe")


def compare_default_test(bench: Bench, n: int, d: int) -> None:
    from statsmodels.stats.multivariate import test_mvmean

    x, null = sample(n, d), np.zeros(d)
    bench.compare(
        f"default, one test, {n:,}×{d}",
        lambda: elinfer.mean(x).test(null).pvalue,
        lambda: test_mvmean(x, null).pvalue,
        "statsmodels, Hotelling",
        tolerance=None,
    )


def compare_test(bench: Bench, n: int, d: int) -> None:
    x, null = sample(n, d), np.zeros(d)
    task = f"one test, {n:,}×{d}"
    bench.compare(task, our_test(x), lambda: their_test(x, null), "statsmodels", target=4)


def compare_bootstrap(bench: Bench) -> None:
    x, looped = sample(100, 2), bench.size(full=1000, quick=200)

    def loop() -> float:
        rng, centre = np.random.default_rng(0), x.mean(axis=0)
        observed = their_test(x, np.zeros(2))[0]
        drawn = [their_test(rng.choice(x, len(x)), centre)[0] for _ in range(looped)]
        return (1 + np.sum(np.array(drawn) >= observed)) / (looped + 1)

    # The two draw different resamples, so their p-values agree only up to Monte Carlo error.
    error = np.sqrt(0.25 / looped + 0.25 / RESAMPLES)
    bench.note(f"The bootstrap p-values have a Monte Carlo error of up to {error:.0e}.")
    bench.compare(
        f"{RESAMPLES:,} resamples, 100×2",
        our_bootstrap(x, RESAMPLES),
        loop,
        "a loop over statsmodels",
        target=100,
        tolerance=3 * error,
        difference=lambda ours, theirs: abs(ours - theirs),
        peer_share=looped / RESAMPLES,
    )


def compare_boundary(bench: Bench) -> None:
    x, step = sample(1000, 2), bench.size(full=1, quick=10)
    centre, critical = x.mean(axis=0), stats.chi2.ppf(0.95, 2)
    rays = np.asarray(our_boundary(x)())[::step] - centre
    # The peer searches along the same rays, and knows only the normal approximation to their ends.
    rays /= np.sqrt(np.sum(rays @ np.linalg.inv(np.cov(x.T) / len(x)) * rays, axis=1))[:, None]

    def end_of(ray: np.ndarray) -> np.ndarray:
        def excess(length: float) -> float:
            return their_test(x, centre + length * ray)[0] - critical

        guess = np.sqrt(critical)
        return optimize.brentq(excess, guess / 2, guess * 2, xtol=1e-8) * ray

    bench.compare(
        f"{POINTS} boundary points, 1,000×2",
        our_boundary(x),
        lambda: [end_of(ray) for ray in rays],
        "root finding over statsmodels",
        target=30,
        difference=lambda ours, theirs: relative_difference(ours[::step] - centre, theirs),
        peer_share=1 / step,
    )


def run(bench: Bench) -> None:
    tall = bench.size(full=[(10**5, 20), (10**6, 10)], quick=[(10**5, 10)])
    compare_skewed_means(bench)
    if bench.has("statsmodels"):
        compare_proportions(bench)
        for n, d in (100, 2), tall[0]:
            compare_default_test(bench, n, d)
        for n, d in [(100, 2), (1000, 5), *tall]:
            compare_test(bench, n, d)
        compare_bootstrap(bench)
        compare_boundary(bench)
    for n, d in tall:
        x = sample(n, d)
        bench.memory(f"one test, {n:,}×{d}", our_test(x), x.nbytes, limit=x.nbytes)

    limit, rows = LINEAR_GROWTH, bench.size(full=10**5, quick=10**4)
    small = sample(100, 2)
    bench.growth("one test, n×10", lambda n: our_test(sample(n, 10)), rows, limit=limit)
    bench.growth("B resamples, 100×2", lambda count: our_bootstrap(small, count), 2000, limit=limit)
    bench.growth("a boundary, n×2", lambda n: our_boundary(sample(n, 2)), 1000, limit=limit)
