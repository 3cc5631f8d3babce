"""Absorbed effects beside pyfixest, and a factor of many levels beside statsmodels."""

import numpy as np
import pandas as pd

import elinfer
from validation.benchmarks.bench import LINEAR_GROWTH, Bench, relative_difference
from validation.benchmarks.measure import Task

ABSORBED = "y ~ x1 + x2 + x3 | firm + year"


def panel(n: int, n_firms: int) -> pd.DataFrame:
    """Return an unbalanced panel of 20 years in random order."""
    rng = np.random.default_rng(0)
    firm, year = rng.integers(n_firms, size=n), rng.integers(20, size=n)
    level = rng.normal(size=n_firms)[firm] + rng.normal(size=20)[year]
    x = rng.normal(size=(n, 3)) + level[:, None]
    y = x @ [1, -0.5, 0] + 2 * level + rng.normal(size=n)
    return pd.DataFrame(x, columns=["x1", "x2", "x3"]).assign(y=y, firm=firm, year=year)


def intervals(formula: str, data: pd.DataFrame, clusters: str | None) -> Task:
    def task() -> pd.DataFrame:
        fit = elinfer.lm(formula, data, clusters=clusters)
        return fit.conf_int().assign(estimate=fit.params)

    return task


def cases(n: int, n_judges: int) -> pd.DataFrame:
    """Return cases whose judges, ten to a court, differ in how often they detain."""
    rng = np.random.default_rng(0)
    judge, (u, v) = rng.integers(n_judges, size=n), rng.normal(size=(2, n))
    detained = 1.0 * (0.4 * rng.normal(size=n_judges)[judge] + u + v > 0)
    return pd.DataFrame({"y": detained + u, "x": detained, "judge": judge, "court": judge // 10})


def judges(bench: Bench) -> None:
    import pyfixest

    n, count = bench.size(full=(100_000, 500), quick=(5000, 50))
    data = cases(n, count)
    bench.compare(
        f"iv, {n:,} rows, {count} judges in {count // 10} courts",
        lambda: elinfer.iv("y ~ x | court", data, "C(judge)").tidy(),
        lambda: pyfixest.feols("y ~ 1 | court | x ~ C(judge)", data, vcov="hetero").tidy(),
        "pyfixest, 2SLS", target=1 / 3, tolerance=None,
    )  # fmt: skip


def compare(bench: Bench, name: str, ours: Task, theirs: Task, peer: str, target: float) -> None:
    def difference(found: pd.DataFrame, estimates: pd.Series) -> float:
        return relative_difference(found["estimate"][["x1", "x2"]], estimates[["x1", "x2"]])

    bench.compare(name, ours, theirs, peer, target=target, difference=difference)


def run(bench: Bench) -> None:
    n = bench.size(full=1_000_000, quick=20_000)
    data = panel(n, n // 20)
    if bench.has("pyfixest"):
        import pyfixest

        def feols() -> pd.Series:
            return pyfixest.feols(ABSORBED, data, vcov={"CRV1": "firm"}).tidy()["Estimate"]

        name = f"3 intervals, {n:,} rows, {n // 20:,} + 20 effects, clustered"
        compare(bench, name, intervals(ABSORBED, data, "firm"), feols, "pyfixest", 1)
        judges(bench)
    if bench.has("statsmodels"):
        from statsmodels.formula.api import ols

        levels = bench.size(full=500, quick=100)
        rows, formula = panel(10 * levels, levels), "y ~ x1 + x2 + C(firm)"

        def robust() -> pd.Series:
            fit = ols(formula, rows).fit(cov_type="HC3")
            return fit.conf_int().assign(estimate=fit.params)["estimate"]

        name = f"all intervals, a factor of {levels} levels, {len(rows):,} rows"
        compare(bench, name, intervals(formula, rows, None), robust, "statsmodels, HC3", 1 / 5)

    def sized(rows: int) -> Task:
        return intervals(ABSORBED, panel(rows, rows // 20), "firm")

    bench.growth("absorbed effects, n rows", sized, n // 10, limit=LINEAR_GROWTH)
    size = int(data.memory_usage(index=False).sum())
    bench.memory(f"absorbed effects, {n:,} rows", intervals(ABSORBED, data, "firm"), size)
