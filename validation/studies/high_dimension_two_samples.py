"""Two samples with many columns, beside Chen and Qin's test and a test on paired rows."""

import numpy as np

from elinfer.simulation import exponential, lognormal, normal, two_samples
from validation.studies import high_dimension_peers as peers

# A study spreads a pair of samples only over arguments that are required.
PROCEDURES = {
    "default": lambda x, y: peers.pvalue(x, y),
    "paired rows": lambda x, y: peers.single_ridge(peers.paired_rows(x, y)),
    "Chen–Qin": lambda x, y: peers.chen_qin(x, y),
}
D = 300


def run(report):
    size(report)
    power(report)
    many_genes(report)


def size(report):
    uneven, spreads = peers.uneven_scales(D), np.resize([0.5, 2.0], D)
    pairs = {
        "normal, 10 and 10": (normal(10, D), normal(10, D)),
        "normal, 15 (ar, spread × 2) and 45": (
            normal(15, D, covariance="ar", scale=2), normal(45, D)
        ),
        "normal, 15 and 45 (factor, spread × 2)": (
            normal(15, D), normal(45, D, covariance="factor", scale=2)
        ),
        "exponential, 15 (spread × 2) and 45, factor": (
            exponential(15, D, covariance="factor", scale=2),
            exponential(45, D, covariance="factor"),
        ),
        "lognormal, 15 and 45, ar": (
            lognormal(15, D, covariance="ar"), lognormal(45, D, covariance="ar")
        ),
        "0/1, 25 and 50, ar": (
            peers.zero_one(25, D, 0.2, covariance="ar"), peers.zero_one(50, D, 0.2, covariance="ar")
        ),
        "lognormal, uneven scales, 15 (spread × 2) and 45": (
            lognormal(15, D, scale=2 * uneven), lognormal(45, D, scale=uneven)
        ),
    }  # fmt: skip
    hard = {
        "lognormal, uneven scales, 15 (spreads × ½ and × 2) and 45": (
            lognormal(15, D, scale=spreads * uneven),
            lognormal(45, D, scale=uneven),
        )
    }
    replications, rows = report.size(1500, 40), []
    for chosen, high in ((pairs, peers.SIZE_RANGE[1]), (hard, 0.12)):
        scenarios = {name: two_samples(*pair) for name, pair in chosen.items()}
        study = peers.run_study(scenarios, PROCEDURES, replications)
        report.check_study("size", study, peers.SIZE_RANGE[0], high, procedures=["default"])
        rows += peers.rates(study)
    note = f"Rejection rates of a true hypothesis at 5%, d = {D}. " + peers.error_note(replications)
    report.table("size", rows, note)


def power(report):
    n, m = 20, 60
    shift = peers.detectable_shift(n * m / (n + m), D)
    scenarios = {
        covariance: two_samples(
            normal(n, D, covariance=covariance, shift=shift), normal(m, D, covariance=covariance)
        )
        for covariance in peers.COVARIANCES
    }
    plain, uneven = scenarios["independent"], peers.uneven_scales(D)
    scenarios["independent, uneven scales"] = lambda rng: tuple(x * uneven for x in plain(rng))
    replications = report.size(800, 40)
    study = peers.run_study(scenarios, PROCEDURES, replications)
    for scenario in scenarios:
        for peer, gain in (("paired rows", 0.0), ("Chen–Qin", -0.05)):
            peers.check_advantage(
                report, f"power over {peer}, {scenario}", study, scenario, peer, gain
            )
    note = f"Rejection rates at 5% for {n} and {m} normal rows, d = {D}. "
    report.table("power", peers.rates(study, "columns"), note + peers.error_note(replications, 0.7))


def many_genes(report):
    """Estimated scales have a small bias in each column, which very many columns add up."""
    d = 5000
    uneven, spreads = peers.uneven_scales(d), {"equal": 1, "× 2": 2, "× ½ and × 2": [0.5, 2]}
    scenarios = {
        f"{law}, spreads {name}": two_samples(
            peers.LAWS[law](15, d, scale=np.resize(ratios, d) * uneven),
            peers.LAWS[law](25, d, scale=uneven),
        )
        for law in ("normal", "exponential", "lognormal")
        for name, ratios in spreads.items()
    }
    replications = report.size(400, 10)
    procedures = {
        "default": PROCEDURES["default"],
        "scale=1": lambda x, y: peers.pvalue(x, y, scale=1),
    }
    study = peers.run_study(scenarios, procedures, replications)
    report.check_study(f"size, d = {d}", study, high=peers.SIZE_RANGE[1], procedures=["default"])
    note = f"Rejection rates of a true hypothesis at 5%; 15 and 25 rows, {d:,} uneven columns. "
    report.table("many-columns", peers.rates(study), note + peers.error_note(replications))
