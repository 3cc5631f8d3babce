"""The level of each calibration for a mean with few columns."""

import elinfer
from elinfer import simulation

SHAPES = [(20, 1), (30, 2), (50, 5), (200, 5), (100, 20)]
LARGER = [(200, 1), (500, 2), (60, 10), (1000, 10)]
TINY = [(10, 1), (10, 2), (10, 3), (15, 4), (20, 5)]
DATA = {
    "normal": (simulation.normal, 0.075),
    "exponential": (simulation.exponential, 0.075),
    "lognormal": (simulation.lognormal, 0.10),
}


def scenarios(name, shapes, **settings):
    return {f"{name} {n}×{d}": DATA[name][0](n, d, **settings) for n, d in shapes}


def default(x):
    return elinfer.mean(x).test()


def every_calibration(x):
    names = ["chi2", "f", "bartlett", "auto"]
    return {name: elinfer.mean(x, calibration=name).test() for name in names}


def wide_table(study):
    table = study.table.pivot(index="scenario", columns="procedure", values="estimate")
    return table.loc[study.table["scenario"].unique()].reset_index()


def run(report):
    import pandas as pd

    replications, tables = report.size(full=2000, quick=100), []
    shapes = SHAPES + LARGER if replications > 100 else SHAPES[:3]
    for name, (_, high) in DATA.items():
        study = elinfer.simulate(scenarios(name, shapes), every_calibration, replications)
        low = 0.03 if name != "lognormal" else 0.0
        report.check_study(f"default size, {name}", study, low, high, procedures=["auto"])
        tables.append(wide_table(study))
    note = f"Share of true nulls rejected at 5%, in {replications:,} samples each."
    report.table("size", pd.concat(tables), note=note)

    plain = elinfer.simulate(
        simulation.lognormal(100, 20),
        lambda x: elinfer.mean(x, calibration="chi2").test(),
        replications,
    )
    report.check_study("χ² at lognormal 100×20", plain, 0.0, 0.10, control=True)

    if replications > 100:
        tiny = {key: value for name in DATA for key, value in scenarios(name, TINY).items()}
        shifted = {key: value for name in DATA for key, value in scenarios(name, TINY, shift=2.0).items()}
        size = wide_table(elinfer.simulate(tiny, default, 1000))
        power = elinfer.simulate(shifted, default, 300)
        size = size.rename(columns={"default": "size"}).assign(power=wide_table(power)["default"])
        report.check_study("power in tiny samples", power, 0.5, 1.0)
        note = "The default at 5%: size in 1,000 samples, power against 2 sd a column in 300."
        report.table("tiny", size, note=note)
