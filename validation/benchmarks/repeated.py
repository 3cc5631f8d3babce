"""Repeated measures with all intervals, beside nlme's gls."""

import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import elinfer
from validation.benchmarks.bench import Bench
from validation.benchmarks.measure import Timed, on_processor

FORMULA = "y ~ 0 + C(visit) + C(visit):before + C(visit):arm"


def trial(n: int, visits: int) -> pd.DataFrame:
    """Return skewed outcomes. After a high one, a subject is likelier to leave."""
    rng, (subject, visit) = np.random.default_rng(0), np.indices((n, visits)).reshape(2, -1)
    before = rng.gamma(2, size=n)
    y = before[:, None] + (rng.gamma(2, size=(n, visits)) - 2).cumsum(axis=1)
    y[:, 1:][np.cumsum(rng.logistic(size=(n, visits - 1)) < y[:, :-1] / 2 - 3.5, axis=1) > 0] = (
        np.nan
    )
    columns = {"id": subject, "visit": visit + 1, "arm": subject % 2, "before": before[subject]}
    return pd.DataFrame({"y": y.ravel(), **columns})


def summarized(data: pd.DataFrame) -> np.ndarray:
    fit = elinfer.repeated_measures(FORMULA, data, subject="id", time="visit")
    fit.summary()
    return fit.params.to_numpy()


@cache  # One run takes long enough to be timed.
def gls(rows: Path) -> Timed:
    command = ["Rscript", Path(__file__).with_name("gls.R"), rows, rows.with_suffix(".bin")]
    seconds = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return Timed(float(seconds), np.fromfile(rows.with_suffix(".bin")))


def run(bench: Bench) -> None:
    has_peer = bench.has_r("nlme")
    for n, visits in bench.size(full=[(100, 4), (1000, 6)], quick=[(60, 3)]):
        task, data = f"fit and summary, {n:,} subjects with {visits} visits", trial(n, visits)
        ours = on_processor(partial(summarized, data))
        if not has_peer:
            bench.time(task, ours)
            continue
        with tempfile.TemporaryDirectory() as folder:
            data.to_csv(rows := Path(folder) / "rows.csv", index=False)
            bench.compare(
                task, ours, partial(gls, rows), "R's nlme::gls", target=1, tolerance=1e-3,
                difference=lambda a, b: np.abs(a - b).max(),
            )  # fmt: skip
