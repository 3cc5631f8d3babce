"""Raking, beside empirical_calibration and R's survey."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import elinfer
from validation.benchmarks.bench import LINEAR_GROWTH, Bench
from validation.benchmarks.means import sample
from validation.benchmarks.measure import Task, Timed

MARGINS = 50
#: Every column's mean has to move by this many standard deviations.
TARGET = 0.1


def raking(x: np.ndarray) -> Task:
    return lambda: elinfer.reweight(x, means=np.full(x.shape[1], TARGET)).weights


def entropy_balancing(x: np.ndarray) -> Task:
    from empirical_calibration import Objective, calibrate

    target = np.full((1, x.shape[1]), TARGET)
    return lambda: len(x) * calibrate(x, target, objective=Objective.ENTROPY)[0]


def outcome(x: np.ndarray) -> np.ndarray:
    return x.sum(axis=1) + np.random.default_rng(1).exponential(size=len(x))


def mean_with_interval(x: np.ndarray) -> Task:
    y, means = outcome(x), np.full(x.shape[1], TARGET)
    return lambda: elinfer.reweight(x, means=means).mean(y).conf_int()


def compare_with_survey(bench: Bench, task: str, x: np.ndarray) -> None:
    """One run of R takes long enough to be timed."""
    with tempfile.TemporaryDirectory() as folder:
        rows, path = Path(folder) / "rows.bin", Path(folder) / "weights.bin"
        np.vstack([x.T, outcome(x)]).tofile(rows)
        arguments = [Path(__file__).with_name("rake.R"), rows, x.shape[1], TARGET, path]
        command = ["Rscript", *map(str, arguments)]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        weights = np.fromfile(path)
    seconds, further, *ends = map(float, printed.split())
    bench.compare(task, raking(x), lambda: Timed(seconds, weights), "R's survey::calibrate")
    bench.compare(
        f"default, {task}, then a mean with its interval",
        mean_with_interval(x),
        lambda: Timed(seconds + further, ends),
        "R's survey::calibrate and svymean",
        tolerance=1e-3,  # Its interval is Wald's.
    )


def raking_to_cells(n: int, cells: int) -> Task:
    """Rake to two categories that have so many levels between them."""
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.integers(cells // 2, size=(n, 2)), columns=["a", "b"])
    hidden = pd.Series(rng.lognormal(size=n))
    totals = {name: hidden.groupby(data[name]).sum() for name in data}
    return lambda: elinfer.reweight(data, totals).weights


def run(bench: Bench) -> None:
    n, cells = bench.size(full=(10**5, 2000), quick=(10**4, 200))
    x, task = sample(n, MARGINS), f"raking {n:,} rows to {MARGINS} margins"
    if bench.has("empirical_calibration"):
        bench.compare(task, raking(x), entropy_balancing(x), "empirical_calibration", target=10)
    if bench.has_r("survey"):
        compare_with_survey(bench, task, x)
    bench.time(f"raking {n:,} rows to {cells:,} categories", raking_to_cells(n, cells))
    bench.memory(task, raking(x), x.nbytes)
    bench.memory(f"raking {n:,} rows to {cells:,} categories", raking_to_cells(n, cells), 16 * n)
    bench.growth(
        f"raking n rows to {MARGINS} margins",
        lambda rows: raking(sample(rows, MARGINS)),
        n,
        limit=LINEAR_GROWTH,
    )
