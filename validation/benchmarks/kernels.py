"""The time and memory of the tests with kernels, up to 100,000 rows."""

import numpy as np

import elinfer
from validation.benchmarks.bench import LINEAR_GROWTH, Bench
from validation.benchmarks.measure import Task

COLUMNS = 3


def two_samples(n: int) -> Task:
    x, y = np.random.default_rng(0).standard_normal((2, n // 2, COLUMNS))
    return lambda: elinfer.same_distribution(x, y).pvalue


def specification(n: int) -> Task:
    rng = np.random.default_rng(0)
    x = np.column_stack([np.ones(n), rng.standard_normal((n, COLUMNS))])
    fit = elinfer.lm(x.sum(axis=1) + rng.standard_normal(n), x)
    return lambda: fit.specification_test().pvalue


def run(bench: Bench) -> None:
    n = bench.size(full=100_000, quick=1000)
    label = f"{COLUMNS} columns"
    bench.growth(f"same_distribution, {label}", two_samples, n // 10, limit=LINEAR_GROWTH)
    task = f"specification_test, {n:,} rows, {label}"
    bench.memory(task, specification(n), 8 * n * (COLUMNS + 2), limit=1e9)
