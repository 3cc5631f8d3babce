"""The finite-sample bounds, against every pattern of signs and in simulation."""

import itertools
from functools import partial

import numpy as np
from scipy import stats

from elinfer.inference.calibrations.symmetry import pinelis_bound, ridge_bound
from elinfer.simulation import exponential, normal, random_direction, student_t
from validation.claims import BOUNDED_SIZE
from validation.studies import high_dimension_peers as peers


def run(report):
    enumeration(report)
    simulation(report)


def quick(report):
    enumeration(report)


def matrices(n, count):
    """Yield rows of many kinds: equal, heavy-tailed, with one factor, and mostly zero."""
    rng = np.random.default_rng(0)
    for rows in range(2, n + 1):
        yield np.ones((rows, 1))
    for d, _ in itertools.product((1, 2, 5, 40), range(count)):
        yield rng.normal(size=(n, d))
        yield rng.standard_cauchy(size=(n, d))
        yield rng.normal(size=(n, d)) + 3 * rng.normal(size=(n, 1))
        yield (rng.random((n, d)) < 0.3) + np.eye(n, d)


def worst_ratio(rows, rho, bound):
    """Return the largest exact tail probability over its bound, given the rows up to sign."""
    n, d = rows.shape
    hat = rows @ np.linalg.pinv(rows.T @ rows + n * rho * np.eye(d)) @ rows.T
    signs = np.array([(1, *rest) for rest in itertools.product((1, -1), repeat=n - 1)])
    values, counts = np.unique(np.sum(signs @ hat * signs, axis=1).round(9), return_counts=True)
    tails, spectrum = np.cumsum(counts[::-1])[::-1] / len(signs), np.linalg.eigvalsh(hat)
    ratios = [tail / bound(value, spectrum) for value, tail in zip(values, tails, strict=True)]
    return max((ratio for ratio, tail in zip(ratios, tails, strict=True) if tail <= 0.5), default=0)


def _rank(spectrum):
    return round(spectrum.sum())


BOUNDS = {
    "Pinelis, ρ = 0": (0.0, lambda t, a: pinelis_bound(t, _rank(a))),
    "ridge, ρ = 0.01": (0.01, lambda t, a: ridge_bound(t, a.sum(), np.linalg.norm(a), a[-1])),
    "ridge, ρ = 10": (10.0, lambda t, a: ridge_bound(t, a.sum(), np.linalg.norm(a), a[-1])),
}


def enumeration(report):
    n, count = report.size((13, 5), (9, 2))
    cases, table = list(matrices(n, count)), []
    for name, (rho, bound) in BOUNDS.items():
        ratio = max(worst_ratio(rows, rho, bound) for rows in cases)
        ratio = report.check(f"exact tail over its bound, {name}", ratio, high=1)
        table.append({"bound": name, "matrices": len(cases), "largest tail ÷ bound": ratio})
    plain = max(worst_ratio(rows, 0, lambda t, a: stats.chi2.sf(t, _rank(a))) for rows in cases[:n])
    report.check(
        "exact tail over the χ² tail, without Pinelis's constant", plain, high=1, control=True
    )
    report.table("enumeration", table, f"All sign patterns of up to {n} rows; tails up to 0.5.")


def simulation(report):
    replications, rows = report.replications(500), []
    bound = {"bound": partial(peers.pvalue, calibration="bound")}
    for n, d, length in ((20, 2, 1.0), (30, 60, 1.8)):
        true = {
            "normal": normal(n, d),
            "t(2.5)": student_t(n, d, df=2.5),
            "normal, factor": normal(n, d, covariance="factor"),
            "exponential, factor": exponential(n, d, covariance="factor"),
        }
        false = {"power, normal": normal(n, d, shift=random_direction(length))}
        null, shifted = (peers.run_study(each, bound, replications) for each in (true, false))
        sizes = report.check_study(f"size, {n}×{d}", null, *BOUNDED_SIZE)["bound"]
        powers = report.check_study(f"{n}×{d}", shifted, low=0.5)["bound"]
        rows.append({"shape": f"{n}×{d}", **sizes, **powers, "‖μ‖ for the power": length})
    note = "Rejection rates at 5%. Exponential rows are not symmetric, so no bound covers them. "
    report.table(
        "size", rows, note + peers.error_note(replications), compared=["‖μ‖ for the power"]
    )
