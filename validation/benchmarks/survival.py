"""A survival curve with its pointwise intervals, and a table of Cox's model, beside lifelines."""

import numpy as np
import pandas as pd

import elinfer
from validation.benchmarks.bench import LINEAR_GROWTH, Bench, relative_difference
from validation.benchmarks.measure import Task

REGRESSORS = [f"x{j}" for j in range(1, 6)]
FORMULA = f"time ~ {' + '.join(REGRESSORS)}"


def trial(n: int) -> pd.DataFrame:
    """Return times without ties, of which about a third are censored."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((n, len(REGRESSORS)))
    life = rng.exponential(np.exp(x @ np.linspace(0.4, -0.4, len(REGRESSORS))))
    seen = rng.exponential(2, n)
    return pd.DataFrame(x, columns=REGRESSORS).assign(
        time=np.minimum(life, seen), died=life <= seen
    )


def curve(data: pd.DataFrame) -> Task:
    return lambda: elinfer.survival(data["time"], data["died"]).table()


def cox_table(data: pd.DataFrame) -> Task:
    def task() -> pd.Series:
        fit = elinfer.cox(FORMULA, data, "died")
        fit.summary()
        return fit.params

    return task


def compare(bench: Bench, data: pd.DataFrame, label: str) -> None:
    from lifelines import CoxPHFitter, KaplanMeierFitter

    bench.compare(
        f"curve with pointwise intervals, {label}",
        curve(data),
        lambda: KaplanMeierFitter().fit(data["time"], data["died"]),
        "lifelines",
        target=1,
        difference=lambda ours, theirs: relative_difference(
            ours["survival"], theirs.survival_function_at_times(ours["time"])
        ),
    )
    bench.compare(
        f"Cox table, {len(REGRESSORS)} regressors, {label}",
        cox_table(data),
        lambda: CoxPHFitter().fit(data, "time", "died").summary["coef"],
        "lifelines, without robust errors",
        target=1,
        tolerance=1e-4,  # lifelines stops a little short of the maximum.
    )


def run(bench: Bench) -> None:
    n = bench.size(full=10_000, quick=1000)
    if bench.has("lifelines"):
        data = trial(n)
        compare(bench, data, f"{n:,} rows")
        compare(bench, data.assign(time=np.ceil(365 * data["time"])), f"{n:,} rows in whole days")
    small = trial(228)
    bench.time(
        "one restricted mean's interval, 228 rows",
        lambda: elinfer.survival(small["time"], small["died"]).restricted_mean(1).conf_int(),
    )
    size = bench.size(full=20_000, quick=1000)
    bench.growth("curve with intervals", lambda n: curve(trial(n)), size, limit=LINEAR_GROWTH)
