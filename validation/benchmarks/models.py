"""Intervals of regressions and an instrumental fit, beside statsmodels and R's gmm."""

import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import elinfer
from validation.benchmarks.bench import LINEAR_GROWTH, Bench, relative_difference
from validation.benchmarks.means import sample, their_test
from validation.benchmarks.measure import Task, Timed

REGRESSORS = [f"x{j}" for j in range(1, 10)]
RIGHT_SIDE = " + ".join(REGRESSORS)
IV_FORMULA = "y ~ x1 + x2 + x3"
INSTRUMENTS = "x2 + x3 + z1 + z2 + z3 + z4 + z5"


def regression_data(n: int) -> pd.DataFrame:
    """Return nine regressors, a continuous response y and a binary one."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, len(REGRESSORS)))
    signal = 0.2 + x @ np.linspace(0.5, -0.5, len(REGRESSORS))
    frame = pd.DataFrame(x, columns=REGRESSORS)
    return frame.assign(y=signal + rng.standard_normal(n), hit=rng.binomial(1, expit(signal)))


def instrumental_data(n: int) -> pd.DataFrame:
    """Return data for 8 conditions on 4 parameters, in which x1 is endogenous."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((n, 7)), columns=INSTRUMENTS.split(" + "))
    error = rng.standard_normal(n)
    frame["x1"] = 0.4 * frame.filter(like="z").sum(axis=1) + 0.5 * error + rng.standard_normal(n)
    return frame.assign(y=1 + frame["x1"] - 0.5 * frame["x2"] + 0.25 * frame["x3"] + error)


def linear_intervals(data: pd.DataFrame) -> Task:
    return lambda: elinfer.lm(f"y ~ {RIGHT_SIDE}", data, calibration="chi2").conf_int()


def logistic_intervals(data: pd.DataFrame) -> Task:
    formula = f"hit ~ {RIGHT_SIDE}"
    return lambda: elinfer.glm(formula, data, family="binomial", calibration="chi2").conf_int()


def instrumental_fit(data: pd.DataFrame) -> Task:
    return lambda: elinfer.iv(IV_FORMULA, data, instruments=INSTRUMENTS, calibration="chi2").params


def on_regression_data(build: Callable[[pd.DataFrame], Task], n: int) -> Task:
    return build(regression_data(n))


def compare_linear(bench: Bench, data: pd.DataFrame) -> None:
    from statsmodels.regression.linear_model import OLS

    design = np.column_stack([np.ones(len(data)), data[REGRESSORS]])
    bench.compare(
        f"all ten intervals, linear, {len(data):,}×10",
        linear_intervals(data),
        lambda: OLS(data["y"].to_numpy(), design).fit().conf_int_el(1),
        "statsmodels, one interval",
        target=60,
        # statsmodels profiles by Nelder–Mead, which stops a little short of the minimum.
        tolerance=1e-4,
        difference=lambda ours, theirs: relative_difference(np.asarray(ours)[1], theirs),
    )


def compare_with_gmm(bench: Bench, data: pd.DataFrame) -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "data.csv"
        data.to_csv(path, index=False)
        script = Path(__file__).with_name("gel.R")
        command = ["Rscript", str(script), str(path), IV_FORMULA, INSTRUMENTS]

        def gel() -> Timed:
            printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
            seconds, *coefficients = map(float, printed.split())
            return Timed(seconds, coefficients)

        # gel's default search is also Nelder–Mead.
        task = f"instrumental fit, {len(data):,} rows"
        bench.compare(task, instrumental_fit(data), gel, "R's gmm::gel", tolerance=1e-4)


def run(bench: Bench) -> None:
    regression = regression_data(bench.size(full=1000, quick=200))
    instrumental = instrumental_data(bench.size(full=5000, quick=1000))
    if bench.has("statsmodels"):
        compare_linear(bench, regression)
        conditions = sample(len(instrumental), 8)
        bench.compare(
            f"instrumental fit, {len(instrumental):,} rows",
            instrumental_fit(instrumental),
            lambda: their_test(conditions, np.zeros(8)),
            "statsmodels, one test of 8 means",
            target=1 / 10,
            tolerance=None,
        )
    bench.compare(
        f"all ten intervals, logistic, {len(regression):,}×10",
        logistic_intervals(regression),
        linear_intervals(regression),
        "elinfer, linear",
        target=1 / 2,
        tolerance=None,
    )
    if bench.has_r("gmm"):
        compare_with_gmm(bench, instrumental)

    for name, build in (("linear", linear_intervals), ("logistic", logistic_intervals)):
        sized = partial(on_regression_data, build)
        bench.growth(f"ten intervals, {name}, n×10", sized, len(regression), limit=LINEAR_GROWTH)
    bench.growth(
        "instrumental fit, n rows",
        lambda n: instrumental_fit(instrumental_data(n)),
        len(instrumental),
        limit=LINEAR_GROWTH,
    )
