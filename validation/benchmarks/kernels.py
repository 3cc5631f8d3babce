"""The tests with kernels, beside MMD with permutations, and up to 100,000 rows."""

from functools import partial

import numpy as np

import elinfer
from validation.benchmarks.bench import LINEAR_GROWTH, Bench
from validation.benchmarks.measure import Task
from validation.studies.kernels import mmd

COLUMNS = 3
#: As many as `same_distribution` draws by default.
PERMUTATIONS = 1999


def samples(n: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((2, n // 2, COLUMNS))


def two_samples(n: int) -> Task:
    x, y = samples(n)
    return lambda: elinfer.same_distribution(x, y).pvalue


def specification(n: int) -> Task:
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(n), rng.standard_normal((n, COLUMNS))])
    fit = elinfer.lm(x.sum(axis=1) + rng.standard_normal(n), x)
    return lambda: fit.specification_test().pvalue


def run(bench: Bench) -> None:
    label = f"{COLUMNS} columns"
    for n in bench.size(full=(200, 1000, 5000), quick=(200,)):
        theirs = partial(mmd, *samples(n), np.random.default_rng(0), PERMUTATIONS)
        task = f"default, same_distribution, {n:,} rows in all, {label}"
        bench.compare(task, two_samples(n), theirs, "MMD with permutations", tolerance=None)
    n = bench.size(full=100_000, quick=1000)
    bench.growth(f"same_distribution, {label}", two_samples, n // 10, limit=LINEAR_GROWTH)
    task = f"specification_test, {n:,} rows, {label}"
    bench.memory(task, specification(n), 8 * n * (COLUMNS + 2), limit=1e9)
