"""Where one ridge in the given units fails, and what the default does there."""

import numpy as np

from elinfer.simulation import exponential, lognormal, normal
from validation.studies import high_dimension_peers as peers

PROCEDURES = {"default": peers.pvalue, "one ridge": peers.single_ridge, "Chen–Qin": peers.chen_qin}


def run(report):
    size(report)
    power(report)


def size(report):
    held = {
        "normal, uneven scales, 30×600": normal(30, 600, scale=peers.uneven_scales(600)),
        "exponential, uneven scales, 60×120": exponential(60, 120, scale=peers.uneven_scales(120)),
        "lognormal, uneven scales, 60×120": lognormal(60, 120, scale=peers.uneven_scales(120)),
        "0/1, 0.5 events a column, 60×120": peers.zero_one(60, 120, 0.5 / 60),
        "normal, ar, 20×5": normal(20, 5, covariance="ar"),
        "normal, ar, 8×100": normal(8, 100, covariance="ar"),
    }
    hard = {
        "lognormal, uneven scales, 30×600": lognormal(30, 600, scale=peers.uneven_scales(600)),
        "lognormal, factor, 20×5": lognormal(20, 5, covariance="factor"),
        "0/1, 0.5 events a column, factor, 60×120": peers.zero_one(
            60, 120, 0.5 / 60, covariance="factor"
        ),
    }
    replications, rows = report.size(800, 40), []
    for scenarios, high in ((held, peers.SIZE_RANGE[1]), (hard, 0.2)):
        study = peers.run_study(scenarios, PROCEDURES, replications)
        report.check_study("size", study, peers.SIZE_RANGE[0], high, procedures=["default"])
        rows += peers.rates(study)
    note = "Rejection rates of a true hypothesis at 5%. " + peers.error_note(replications)
    report.table("size", rows, note)


def power(report):
    n, d = 100, 200
    shift = peers.detectable_shift(n, d)
    plain = normal(n, d, shift=shift)
    one_large, uneven = np.append(1000.0, np.ones(d - 1)), peers.uneven_scales(d)
    scenarios = {
        "common scale": plain,
        "one column × 1,000": lambda rng: plain(rng) * one_large,
        "uneven scales": lambda rng: plain(rng) * uneven,
        "shift along the leading factor": normal(n, d, covariance="factor", shift=0.28),
    }
    replications = report.size(300, 40)
    study = peers.run_study(scenarios, PROCEDURES, replications)
    for scenario in list(scenarios)[1:]:
        label = f"power over one ridge, {scenario}"
        peers.check_advantage(report, label, study, scenario, "one ridge", 0.3)
    label, scenario = "power over Chen–Qin along the factor", "shift along the leading factor"
    peers.check_advantage(report, label, study, scenario, "Chen–Qin", -0.05)
    pvalues = [study.pvalues("default", name) for name in ("one column × 1,000", "uneven scales")]
    report.check(
        "change of the p-value with the units", np.abs(np.subtract(*pvalues)).max(), high=1e-4
    )
    note = f"Rejection rates at 5% for normal data, {n}×{d}. " + peers.error_note(replications, 0.7)
    report.table("power", peers.rates(study), note)
