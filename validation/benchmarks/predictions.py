"""Average marginal effects and predictions with their default intervals, beside statsmodels."""

import numpy as np
import pandas as pd

import elinfer
from validation.benchmarks.bench import Bench
from validation.benchmarks.models import RIGHT_SIDE, regression_data

FORMULA = f"hit ~ {RIGHT_SIDE}"


def compare_effects(bench: Bench, data: pd.DataFrame) -> None:
    import statsmodels.formula.api as smf

    def ours() -> np.ndarray:
        effects = elinfer.glm(FORMULA, data, "binomial").marginal_effects()
        effects.conf_int()
        return effects.params

    def theirs() -> np.ndarray:
        effects = smf.logit(FORMULA, data).fit(disp=False).get_margeff()
        effects.conf_int()
        return effects.margeff

    task = f"a logit and its nine marginal effects, {len(data):,} rows"
    bench.compare(task, ours, theirs, "statsmodels", target=1 / 5)


def compare_predictions(bench: Bench, data: pd.DataFrame, new_rows: pd.DataFrame) -> None:
    import statsmodels.formula.api as smf

    def ours() -> np.ndarray:
        means = elinfer.glm(FORMULA, data, "binomial").predict(new_rows)
        means.conf_int()
        return means.params

    def theirs() -> np.ndarray:
        means = smf.logit(FORMULA, data).fit(disp=False).get_prediction(new_rows)
        means.conf_int()
        return means.predicted

    task = f"a logit of {len(data):,} rows, and intervals at {len(new_rows):,} new ones"
    bench.compare(task, ours, theirs, "statsmodels", target=1 / 5)


def run(bench: Bench) -> None:
    if bench.has("statsmodels"):
        for n in bench.size(full=(1000, 10_000, 100_000), quick=(1000,)):
            compare_effects(bench, regression_data(n))
        for count in bench.size(full=(50, 100_000), quick=(1000,)):
            compare_predictions(bench, regression_data(1000), regression_data(count))
