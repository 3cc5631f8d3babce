"""Intervals for the means of many domains, beside R's svyby."""

import subprocess
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np
import pandas as pd

import elinfer
from validation.benchmarks.bench import Bench
from validation.benchmarks.measure import Timed

DOMAINS = 51
PLAN = {"design_weights": "w", "strata": "stratum", "clusters": "psu"}


def survey(n: int, domains: int = DOMAINS) -> pd.DataFrame:
    rng, psu = np.random.default_rng(0), np.arange(n) // 250
    data = pd.DataFrame(rng.integers([domains, 2, 6], size=(n, 3)), columns=["state", "sex", "age"])
    data = data.assign(psu=psu, stratum=psu // 10, w=rng.lognormal(4, 0.5, n))
    return data.assign(y=rng.gamma(2, size=n) + data.age, target=data.w * (1 + data.age / 10))


def intervals(design: elinfer.SurveyDesign) -> np.ndarray:
    fit = design.mean("y", by="state")
    fit.conf_int()
    return fit.bse.to_numpy()


@cache  # One run takes long enough to be timed.
def svyby(rows: Path, is_raked: bool) -> Timed:
    errors = rows.with_suffix(".bin")
    arguments = [Path(__file__).with_name("svyby.R"), rows, is_raked, errors]
    command = ["Rscript", *map(str, arguments)]
    seconds = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return Timed(float(seconds), np.fromfile(errors))


def run(bench: Bench) -> None:
    data = survey(n := bench.size(full=250_000, quick=5_000))
    totals = {name: data.target.groupby(data[name]).sum() for name in ("sex", "age")}
    designs = elinfer.survey_design(data, **PLAN), elinfer.reweight(data, totals, **PLAN)
    with tempfile.TemporaryDirectory() as folder:
        data.to_csv(rows := Path(folder) / "rows.csv", index=False)
        for is_raked, design in zip((False, True), designs, strict=True):
            task = f"intervals for {DOMAINS} domains in {n:,} {'raked ' * is_raked}rows"
            ours, theirs = partial(intervals, design), partial(svyby, rows, is_raked)
            if bench.has_r("survey"):
                bench.compare(task, ours, theirs, "R's survey::svyby", target=3)
            else:
                bench.time(task, ours)
