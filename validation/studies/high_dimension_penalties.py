"""The level of each penalty under the calibrations that it accepts, and of the column tests."""

from functools import partial

import numpy as np
from scipy import stats

import elinfer
from elinfer import SignFlip, Subsampling
from elinfer.simulation import exponential, normal, two_samples
from validation.claims import BOUNDED_SIZE, SIZE
from validation.studies import high_dimension_peers as peers

# 19 resamples give an exact test at 5%, and keep a study of solved statistics affordable.
FLIPS, SUBSAMPLES = SignFlip(19), Subsampling(19)
# Each entry: n, d, penalty, calibration, replications.
PAIRINGS = [
    (30, 60, elinfer.Ridge(), "leave-two-out", 600),
    (30, 60, elinfer.Ridge(), FLIPS, 400),
    (30, 60, elinfer.Ridge(), Subsampling(39), 150),
    (30, 60, elinfer.LahiriMukhopadhyay(1.0), "leave-two-out", 600),
    (60, 12, elinfer.Bartolucci(1.0), "leave-two-out", 600),
    (20, 30, elinfer.Margin(0.5), FLIPS, 120),
    (20, 30, elinfer.Lasso(0.3), FLIPS, 120),
    (20, 30, elinfer.ElasticNet(0.1, 1.0), FLIPS, 120),
    (20, 30, elinfer.LInf(2.5), FLIPS, 120),
    (60, 3, elinfer.Lasso(0.05), SUBSAMPLES, 120),
]


def run(report):
    penalties(report)
    columns(report)


def penalties(report):
    rows = []
    for n, d, penalty, calibration, replications in PAIRINGS:
        replications = report.replications(replications)
        scenarios = {
            "normal": normal(n, d, covariance="ar"),
            "exponential": exponential(n, d, covariance="ar"),
        }
        test = partial(peers.pvalue, penalty=penalty, calibration=calibration)
        name = getattr(calibration, "name", calibration)
        study = peers.run_study(scenarios, {name: test}, replications)
        sizes = report.check_study(f"size, {penalty!r}", study, *SIZE)[name]
        facts = {"penalty": repr(penalty), "calibration": name, "shape": f"{n}×{d}"}
        rows.append({**facts, **sizes, "replications": replications})
    note = (
        "Rejection rates of a true hypothesis at 5%, with EL and autoregressive columns. "
        "The standard error is 0.009 with 600 replications and 0.02 with 120."
    )
    report.table("size", rows, note)


def found(*samples):
    """Test columns whose mean, or difference of means, is zero except for the first three."""
    x, *other = samples
    x[:, :3] += 1.5 * x[:, :3].std(axis=0)
    fit = elinfer.two_sample(x, *other) if other else elinfer.mean(x)
    table = fit.test(np.zeros(x.shape[1])).column_tests(n_resamples=199)
    is_rejected = table["pvalue"].to_numpy() <= 0.05
    return {
        "any false rejection": bool(is_rejected[3:].any()),
        "shifted columns found": elinfer.simulation.Value(is_rejected[:3].mean()),
        "any false rejection, uncorrected": bool(np.any(np.abs(table["t"][3:]) > 2)),
    }


def columns(report):
    scenarios = {law: generator(40, 100, covariance="ar") for law, generator in peers.LAWS.items()}
    for law in ("normal", "exponential"):
        draw = partial(peers.LAWS[law], d=100, covariance="ar")
        scenarios[f"{law}, 40 (spread × 2) and 80 rows"] = two_samples(draw(40, scale=2), draw(80))
    replications = report.replications(600)
    study = peers.run_study(scenarios, lambda *samples: found(*samples), replications)
    table = report.check_study(
        "columns",
        study,
        *BOUNDED_SIZE,
        procedures=["any false rejection"],
        controls=["any false rejection, uncorrected"],
    )
    shares = {name: study.values("shifted columns found", name) for name in scenarios}
    table["shifted columns found"] = [
        report.check(f"shifted columns found, {name}", x.mean(), low=0.9, mc_error=stats.sem(x))
        for name, x in shares.items()
    ]
    note = "40×100, with three columns shifted by 1.5 standard deviations. "
    report.table("columns", table.rename_axis("data"), note + peers.error_note(replications))
