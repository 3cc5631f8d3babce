"""Ordinal and multinomial tables beside statsmodels, and cumulative incidence beside lifelines."""

import warnings

import numpy as np
import pandas as pd
from statsmodels.datasets import anes96, randhie
from statsmodels.discrete.discrete_model import MNLogit
from statsmodels.miscmodels.ordinal_model import OrderedModel

import elinfer
from validation.benchmarks.bench import LINEAR_GROWTH, Bench, relative_difference
from validation.benchmarks.measure import Task, on_processor
from validation.populations import data_set

VOTERS, VISITS = "PID ~ age + educ + income + selfLR", "band ~ lncoins + idp + lpi + physlm + disea"


def visits(n: int) -> pd.DataFrame:
    data = randhie.load_pandas().data
    data = data.sample(n, replace=n > len(data), random_state=0)
    return data.assign(band=np.digitize(data["mdvis"], [1, 3, 6]))


def table(formula: str, data: pd.DataFrame, family: str) -> Task:
    def task() -> pd.Series:
        fit = elinfer.glm(formula, data, family)
        fit.summary()
        return fit.params

    return on_processor(task)


def regressions(bench: Bench, formula: str, data: pd.DataFrame, label: str) -> None:
    def ordered() -> np.ndarray:
        model = OrderedModel.from_formula(formula, data, distr="logit")
        fit = model.fit(method="bfgs", disp=False)
        fit.summary()
        cuts = model.transform_threshold_params(fit.params.to_numpy())[1:-1]
        return np.append(fit.params[: -len(cuts)], cuts)

    def unordered() -> np.ndarray:
        fit = MNLogit.from_formula(formula, data).fit(disp=False)
        fit.summary()
        return fit.params.to_numpy().T

    ours = table(formula, data, "ordinal")
    # BFGS stops a little short of the maximum.
    bench.compare(
        f"ordinal table, {label}",
        ours,
        on_processor(ordered),
        "OrderedModel",
        target=1,
        tolerance=1e-3,
    )
    ours = table(formula, data, "multinomial")
    bench.compare(f"multinomial table, {label}", ours, on_processor(unordered), "MNLogit", target=1)


def patients(n: int) -> pd.DataFrame:
    """Return months that are spread out, because lifelines would break ties at random."""
    data = data_set("survival/mgus2")
    data = data.sample(n, replace=n > len(data), random_state=0, ignore_index=True)
    cause = data["pstat"].where(data["pstat"] == 1, 2 * data["death"]).astype(int)
    return pd.DataFrame(
        {"time": data["ptime"] - np.random.default_rng(0).random(n), "cause": cause}
    )


def curve(data: pd.DataFrame) -> Task:
    return on_processor(lambda: elinfer.incidence(data["time"], data["cause"]).table())


def incidences(bench: Bench, data: pd.DataFrame) -> None:
    from lifelines import AalenJohansenFitter

    def theirs() -> pd.Series:
        with warnings.catch_warnings(action="ignore"):
            fitter = AalenJohansenFitter().fit(data["time"], data["cause"], 1)
        return fitter.cumulative_density_.iloc[:, 0]

    bench.compare(
        f"incidence with intervals at 100 times, {len(data):,} rows",
        curve(data),
        on_processor(theirs),
        "AalenJohansenFitter, at all times",
        target=1,
        difference=lambda ours, other: relative_difference(ours["incidence"], other[ours["time"]]),
    )


def run(bench: Bench) -> None:
    bench.note("Times are those of the processor.")
    if not bench.quick:
        regressions(bench, VOTERS, anes96.load_pandas().data, "7 levels, 944 rows")
    n = bench.size(full=20_190, quick=300)
    regressions(bench, VISITS, visits(n), f"4 levels, {n:,} rows")
    if bench.has("lifelines"):
        for n in bench.size(full=(1384, 5000), quick=(200,)):
            incidences(bench, patients(n))
    some = patients(bench.size(full=1384, quick=200))
    bench.time(
        f"one incidence's interval, {len(some):,} rows",
        on_processor(lambda: elinfer.incidence(some["time"], some["cause"]).at(120).conf_int()),
    )
    if not bench.quick:
        bench.growth(
            "ordinal table",
            lambda n: table(VISITS, visits(n), "ordinal"),
            10_000,
            limit=LINEAR_GROWTH,
        )
