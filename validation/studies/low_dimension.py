"""The level of each calibration for a mean with few columns."""

from functools import partial

import numpy as np
import pandas as pd

import elinfer
from elinfer import simulation

SHAPES = [(20, 1), (30, 2), (50, 5), (200, 5), (100, 20)]
# Near the sizes at which the default changes its calibration.
THRESHOLDS = [(200, 1), (500, 2), (60, 10), (600, 6)]
COSTLY = [(550, 100), (1500, 50), (4400, 50)]
TINY = [(10, 1), (10, 2), (10, 3), (15, 4), (20, 5)]
# Each law, with the range claimed for the default's size.
DATA = {
    "normal": (simulation.normal, 0.03, 0.075),
    "exponential": (simulation.exponential, 0.03, 0.075),
    "lognormal": (simulation.lognormal, 0.0, 0.10),
}


def scenarios(names, shapes, **settings):
    return {f"{name} {n}×{d}": DATA[name][0](n, d, **settings) for name in names for n, d in shapes}


def test_of_zero(x, calibration):
    return elinfer.mean(x, calibration=calibration).test()


def calibrated(*names):
    return {name: partial(test_of_zero, calibration=name) for name in names}


def by_scenario(study):
    table = study.table.pivot(index="scenario", columns="procedure", values="estimate")
    return table.loc[study.table["scenario"].unique(), list(study.procedures)].reset_index()


def check_sizes(report, label, shapes, replications):
    tables = []
    for name, (_, low, high) in DATA.items():
        study = elinfer.simulate(
            scenarios([name], shapes), calibrated("chi2", "f", "bartlett", "auto"), replications
        )
        report.check_study("size", study, low, high, procedures=["auto"])
        tables.append(by_scenario(study))
    note = f"Share of true nulls rejected at 5%, in {replications:,} samples each."
    report.table(label, pd.concat(tables), note=note)


def multivariate_t(n, d):
    return lambda rng: rng.normal(size=(n, d)) * np.sqrt(5 / rng.chisquare(5, size=(n, 1)))


def check_shared_tails(report):
    shapes = {f"multivariate t(5) {n}×{d}": multivariate_t(n, d) for n, d in COSTLY}
    study = elinfer.simulate(shapes, calibrated("f", "auto"), 1000)
    report.check_study("size", study, 0.0, 0.10, procedures=["auto"])
    note = "Share of true nulls rejected at 5%, in 1,000 samples each."
    report.table("shared-tails", by_scenario(study), note=note)


def check_tiny_samples(report):
    size = by_scenario(elinfer.simulate(scenarios(DATA, TINY), calibrated("auto"), 1000))
    power = elinfer.simulate(scenarios(DATA, TINY, shift=2.0), calibrated("auto"), 200)
    report.check_study("power in tiny samples", power, 0.5, 1.0)
    table = size.rename(columns={"auto": "size"}).assign(power=by_scenario(power)["auto"])
    note = "The default at 5%: size in 1,000 samples, and power against 2 sd a column in 200."
    report.table("tiny", table, note=note)


def run(report):
    replications = report.size(full=2000, quick=100)
    check_sizes(report, "size", report.size(full=SHAPES, quick=SHAPES[:3]), replications)
    plain = elinfer.simulate(simulation.lognormal(100, 20), calibrated("chi2"), replications)
    report.check_study("χ² at lognormal 100×20", plain, 0.0, 0.10, control=True)
    if not report.quick:
        check_sizes(report, "thresholds", THRESHOLDS, 1000)
        check_shared_tails(report)
        check_tiny_samples(report)
