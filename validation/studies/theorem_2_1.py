"""Theorem 2.1: 2β tends to χ²(d) for each divergence, and √n‖λ + S⁻¹ḡ‖ tends to zero."""

from typing import Any

import numpy as np
from matplotlib import pyplot
from scipy import stats

import elinfer
from elinfer.simulation import Study, Value, exponential, normal
from validation.report import Report
from validation.small_forms import QuickReport

D = 3
LIMIT = stats.chi2(D)
LEVEL = 0.95
DIVERGENCES: dict[str, Any] = {
    "EL": "el",
    "Hellinger": "hellinger",
    "ET": "et",
    "χ²": "chi2",
    "α = −1": -1.0,
}
CURVED = [name for name in DIVERGENCES if name != "χ²"]
LAWS = {"normal": normal, "exponential": exponential}
SIZES = [25, 100, 400, 1600, 6400]
# The first term that the approximation leaves out is of order 1/n times the third moments.
# Symmetric data have none, and their sample moments are themselves of order 1/√n.
RATES = {"normal": -1.0, "exponential": -0.5}
FITTED_SIZES = SIZES[-2:]
# The law's error is of order 1/n. It is claimed to be at most d/n, and then too small to be seen.
ALLOWED = {n: D / n if n <= 100 else 0.0 for n in SIZES}


def measure(rows: np.ndarray) -> dict[str, Value]:
    n = len(rows)
    approximation = -np.linalg.solve(rows.T @ rows / n, rows.mean(axis=0))

    def miss(multiplier: np.ndarray | None) -> Value:
        if multiplier is None:  # Outside the hull the dual has no maximizer.
            return Value(np.inf)
        return Value(np.sqrt(n) * np.linalg.norm(multiplier - approximation))

    outcomes = {}
    for name, divergence in DIVERGENCES.items():
        solution = elinfer.solve(rows, divergence)
        outcomes[name] = Value(solution.statistic)
        outcomes[f"{name} miss"] = miss(solution.multiplier)
    outcomes["wrong sign miss"] = miss(-approximation)
    return outcomes


def values(study: Study, name: str, n: int) -> np.ndarray:
    return study.values(f"measure {name}", n)


def coverage(statistics: np.ndarray, law: Any = LIMIT) -> float:
    return np.nan if np.isnan(statistics).any() else float(np.mean(statistics <= law.ppf(LEVEL)))


def fitted_rate(study: Study, name: str) -> tuple[float, float]:
    """Return the slope of the mean log miss on log n, and its standard error."""
    misses = np.log([values(study, f"{name} miss", n) for n in FITTED_SIZES])
    # Sizes share their random numbers, so the slopes of single replications are the sample.
    slopes = np.polyfit(np.log(FITTED_SIZES), misses, 1)[0]
    return float(slopes.mean()), float(stats.sem(slopes))


def check_limit(report: Report, law: str, study: Study) -> tuple[list[dict], list[dict]]:
    """Return the rows of the table of distances, and of that of coverage."""
    count, distances, coverages = study.replications, [], []
    for name in DIVERGENCES:
        distance, covered = ({"data": law, "divergence": name} for _ in range(2))
        for n, allowed in ALLOWED.items():
            label, statistics = f"{name}, {law}, n = {n:,}", values(study, name, n)
            distance[f"n = {n:,}"] = report.check_law(
                f"distance to χ²({D}), {label}", statistics, LIMIT.cdf, allowed
            )
            claim = LEVEL - allowed, min(LEVEL + allowed, 1)
            covered[f"n = {n:,}"] = report.check_rate(
                f"coverage, {label}", coverage(statistics), count, *claim
            )
        distances.append(distance)
        coverages.append(covered)
    statistics, wrong = values(study, "EL", SIZES[-1]), stats.chi2(D - 1)
    label = f"χ²({D - 1}), the wrong degrees of freedom, EL, {law}"
    report.check_law(f"distance to {label}", statistics, wrong.cdf, control=True)
    rate = coverage(statistics, wrong)
    report.check_rate(f"coverage by {label}", rate, count, LEVEL, LEVEL, control=True)
    return distances, coverages


def check_multiplier(report: Report, law: str, study: Study) -> list[dict]:
    rows, expected = [], RATES[law]
    for name in CURVED:
        rate, error = fitted_rate(study, name)
        label = f"λ's error, {name}, {law}"
        slope = report.check(f"rate of {label}", rate, expected, expected, mc_error=error)
        medians = np.array([np.median(values(study, f"{name} miss", n)) for n in SIZES])
        falls = report.check(f"largest step of {label}", np.diff(medians).max(), high=0)
        cells = {f"n = {n:,}": falls.showing(x) for n, x in zip(SIZES, medians, strict=True)}
        fit = {
            "fitted rate": slope.showing(f"{rate:.3f} ± {error:.3f}"),
            "expected": f"{expected:g}",
        }
        rows.append({"data": law, "divergence": name, **cells, **fit})
    exact = np.max([values(study, "χ² miss", n) for n in SIZES])
    report.check(f"λ's error, χ², {law}: the approximation is exact", exact, high=1e-9)
    rate, error = fitted_rate(study, "wrong sign")
    label = f"rate of λ's error with the wrong sign, {law}"
    report.check(label, rate, expected, expected, mc_error=error, control=True)
    return rows


def draw_quantiles(studies: dict[str, Study]) -> pyplot.Figure:
    sizes, levels = SIZES[::2], np.linspace(0.005, 0.995, 199)
    figure, panels = pyplot.subplots(
        len(studies), len(sizes), figsize=(9, 6), sharex=True, sharey=True, layout="constrained"
    )
    for row, (law, study) in zip(panels, studies.items(), strict=True):
        for ax, n in zip(row, sizes, strict=True):
            for name in DIVERGENCES:
                quantiles = np.quantile(values(study, name, n), levels, method="inverted_cdf")
                ax.plot(LIMIT.ppf(levels), quantiles, label=name, linewidth=1.2)
            ax.axline((0, 0), slope=1, color="0.4", linestyle="--", linewidth=1)
            ax.set(title=f"{law}, n = {n:,}", xlim=(0, 13), ylim=(0, 24))
    panels[0, -1].legend(frameon=False)
    figure.supxlabel(f"quantile of χ²({D})")
    figure.supylabel("quantile of 2β")
    return figure


def draw_misses(studies: dict[str, Study]) -> pyplot.Figure:
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 3.5), sharey=True, layout="constrained")
    for ax, (law, study) in zip(panels, studies.items(), strict=True):
        for name in CURVED:
            medians = [np.median(values(study, f"{name} miss", n)) for n in SIZES]
            colour = f"C{list(DIVERGENCES).index(name)}"
            ax.loglog(SIZES, medians, marker="o", markersize=4, color=colour, label=name)
        guide = 2 * medians[-1] * (np.array(SIZES) / SIZES[-1]) ** RATES[law]
        ax.loglog(SIZES, guide, "--", color="0.4", linewidth=1, label=f"slope {RATES[law]:g}")
        ax.set(title=law, xlabel="n")
        ax.legend(frameon=False)
    panels[0].set_ylabel("median of √n ‖λ + S⁻¹ḡ‖")
    return figure


def run(report: Report) -> None:
    replications, n_jobs = report.replications(5000), report.size(-1, 1)
    studies = {
        law: elinfer.simulate(
            {n: sampler(n, D, covariance="ar") for n in SIZES}, measure, replications, n_jobs=n_jobs
        )
        for law, sampler in LAWS.items()
    }
    distances, coverages, misses = [], [], []
    for law, study in studies.items():
        report.check_completed(law, len(study.failures), replications * len(SIZES))
        near, covered = check_limit(report, law, study)
        distances += near
        coverages += covered
        misses += check_multiplier(report, law, study)

    method = f"{replications:,} replications, with d = {D} correlated columns."
    noise = stats.kstwo.median(replications)
    report.table(
        "distance",
        distances,
        f"Kolmogorov's distance from 2β to χ²({D}); noise alone gives about {noise:.3f}. {method}",
    )
    error = np.sqrt(LEVEL * (1 - LEVEL) / replications)
    report.table(
        "coverage",
        coverages,
        f"Coverage of the 95% region calibrated by χ²({D}); near 95% its Monte Carlo error is "
        f"{error:.3f}. {method}",
    )
    report.table(
        "multiplier",
        misses,
        f"The median of √n‖λ + S⁻¹ḡ‖, and its power of n from n = {FITTED_SIZES[0]:,} to "
        f"{FITTED_SIZES[-1]:,}, with one standard error. For χ² it is zero. {method}",
        digits=4,
        compared=["expected"],
    )
    report.figure("quantiles", draw_quantiles(studies))
    report.figure("multiplier", draw_misses(studies))


def quick(report: QuickReport) -> None:
    draw = exponential(1600, D, covariance="ar")

    def pvalues(rng: np.random.Generator) -> dict[str, float]:
        rows = draw(rng)
        return {k: LIMIT.sf(elinfer.solve(rows, each).statistic) for k, each in DIVERGENCES.items()}

    report.check_size("χ² law, exponential, n = 1,600", pvalues)
