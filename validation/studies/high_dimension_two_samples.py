"""Two samples with many columns, beside Chen and Qin's test and a test on paired rows."""

import numpy as np

from elinfer.simulation import exponential, lognormal, normal, two_samples
from validation.claims import SIZE
from validation.studies import high_dimension_peers as peers

# A study spreads a pair of samples only over arguments that are required.
PROCEDURES = {
    "default": lambda x, y: peers.pvalue(x, y),
    "paired rows": lambda x, y: peers.single_ridge(peers.paired_rows(x, y)),
    "Chen–Qin": lambda x, y: peers.chen_qin(x, y),
}
PEERS = ["paired rows", "Chen–Qin"]
D = 300


def run(report):
    size(report)
    power(report)
    many_genes(report)


def quick(report):
    draw = two_samples(normal(15, 60, covariance="ar", scale=2), normal(45, 60))
    report.check_size(
        "15 and 45 rows of 60 columns", lambda rng: {"default": peers.pvalue(*draw(rng))}
    )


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
        "lognormal, uneven scales, 15 (spreads × ½ and × 2) and 45": (
            lognormal(15, D, scale=spreads * uneven), lognormal(45, D, scale=uneven)
        ),
    }  # fmt: skip
    replications = report.replications(1500)
    scenarios = {name: two_samples(*pair) for name, pair in pairs.items()}
    study = peers.run_study(scenarios, PROCEDURES, replications)
    table = report.check_study("size", study, *SIZE, procedures=["default"])
    note = f"Rejection rates of a true hypothesis at 5%, d = {D}. " + peers.error_note(replications)
    report.table("size", table.rename_axis("data"), note, compared=PEERS)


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
    replications = report.replications(800)
    study = peers.run_study(scenarios, PROCEDURES, replications)
    table = peers.rates(study).rename_axis("columns")
    for scenario in scenarios:
        for peer, gain in (("paired rows", 0.0), ("Chen–Qin", -0.05)):
            table.loc[scenario, "default"] = peers.check_advantage(
                report, f"power over {peer}, {scenario}", study, scenario, peer, gain
            )
    note = f"Rejection rates at 5% for {n} and {m} normal rows, d = {D}. "
    report.table("power", table, note + peers.error_note(replications, 0.7), compared=PEERS)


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
    replications = report.replications(400)
    procedures = {
        "default": PROCEDURES["default"],
        "scale=1": lambda x, y: peers.pvalue(x, y, scale=1),
    }
    study = peers.run_study(scenarios, procedures, replications)
    table = report.check_study(f"size, d = {d}", study, *SIZE).rename_axis("data")
    note = f"Rejection rates of a true hypothesis at 5%; 15 and 25 rows, {d:,} uneven columns. "
    report.table("many-columns", table, note + peers.error_note(replications))
