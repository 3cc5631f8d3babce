"""Where one ridge in the given units fails, and what the default does there."""

import numpy as np

from elinfer.simulation import bernoulli, exponential, lognormal, normal
from validation.claims import SIZE
from validation.studies import high_dimension_peers as peers

PROCEDURES = {"default": peers.pvalue, "one ridge": peers.single_ridge, "Chen–Qin": peers.chen_qin}
PEERS = ["one ridge", "Chen–Qin"]


def run(report):
    size(report)
    power(report)


def rare(n, d, events, **options):
    return peers.zero_one(n, d, events / n, **options)


def size(report):
    scenarios = {
        "normal, uneven scales, 30×600": normal(30, 600, scale=peers.uneven_scales(600)),
        "exponential, uneven scales, 60×120": exponential(60, 120, scale=peers.uneven_scales(120)),
        "lognormal, uneven scales, 60×120": lognormal(60, 120, scale=peers.uneven_scales(120)),
        "normal, ar, 20×5": normal(20, 5, covariance="ar"),
        "normal, ar, 8×100": normal(8, 100, covariance="ar"),
        "0/1, 0.5 events a column, 60×120": rare(60, 120, 0.5),
        "0/1, 0.5 events a column, factor, 60×120": rare(60, 120, 0.5, covariance="factor"),
        "0/1, 0.5 events a column, factor of 0.8, 60×120": rare(
            60, 120, 0.5, covariance="factor", correlation=0.8
        ),
        "0/1, 2 events a column, factor, 60×120": rare(60, 120, 2, covariance="factor"),
        "lognormal, uneven scales, 30×600": lognormal(30, 600, scale=peers.uneven_scales(600)),
        "lognormal, factor, 20×5": lognormal(20, 5, covariance="factor"),
        "0/1, 0.5 events a column, factor, 30×600": rare(30, 600, 0.5, covariance="factor"),
    }
    replications = report.replications(1500)
    study = peers.run_study(scenarios, PROCEDURES, replications)
    table = report.check_study("size", study, *SIZE, procedures=["default"])
    note = "Rejection rates of a true hypothesis at 5%. " + peers.error_note(replications)
    report.table("size", table.rename_axis("data"), note, compared=PEERS)


def power(report):
    n, d = 100, 200
    shift = peers.detectable_shift(n, d)
    plain = normal(n, d, shift=shift)
    one_large, uneven = np.append(1000.0, np.ones(d - 1)), peers.uneven_scales(d)
    busier = bernoulli(n, d, p=np.where(np.arange(d) < 10, 4, 0.5) / n)
    scenarios = {
        "common scale": plain,
        "one column × 1,000": lambda rng: plain(rng) * one_large,
        "uneven scales": lambda rng: plain(rng) * uneven,
        "shift along the leading factor": normal(n, d, covariance="factor", shift=0.28),
        "0/1, 0.5 events a column, ten columns with 4": lambda rng: busier(rng) - 0.5 / n,
    }
    replications = report.replications(600)
    study = peers.run_study(scenarios, PROCEDURES, replications)
    for scenario in list(scenarios)[1:4]:
        label = f"power over one ridge, {scenario}"
        peers.check_advantage(report, label, study, scenario, "one ridge", 0.3)
    table = peers.rates(study).rename_axis("data")
    table["default"] = [
        peers.check_advantage(
            report, f"power over Chen–Qin, {name}", study, name, "Chen–Qin", -0.05
        )
        for name in scenarios
    ]
    pvalues = [study.pvalues("default", name) for name in ("one column × 1,000", "uneven scales")]
    report.check(
        "change of the p-value with the units", np.abs(np.subtract(*pvalues)).max(), high=1e-4
    )
    note = f"Rejection rates at 5%, {n}×{d}; normal data but for the last row. " + peers.error_note(
        replications, 0.7
    )
    report.table("power", table, note, compared=PEERS)
