"""Theorem 2.2: the multiplier's approximation and the normal limit, where they hold and fail."""

import numpy as np
from matplotlib import pyplot
from scipy import stats

import elinfer
from elinfer.simulation import Value, normal
from validation.claims import SIZE
from validation.studies import high_dimension_peers as peers

REGIMES = {
    # Each gives the columns' standard deviations and ρ, for n rows and d = 2n columns.
    "√n large eigenvalues": lambda n: (np.where(np.arange(2 * n) < n**0.5, 1, 0.01), 0.1),
    "eigenvalues j⁻²": lambda n: (1 / np.arange(1, 2 * n + 1), 0.3 / n),
    "flat spectrum": lambda n: (np.ones(2 * n), 1.0),
}


def run(report):
    multiplier(report)
    normal_limit(report)


def multiplier_errors(x):
    """Compare λ* with −(S + ρI)⁻¹ḡ at ρ = 1. The theorem says that √n‖error‖/ρ vanishes."""
    n, ridge = len(x), elinfer.Ridge(1.0)
    explicit = -x.T @ np.linalg.solve(x @ x.T + n * np.eye(n), np.ones(n))
    return {
        name: Value(
            np.sqrt(n) * np.linalg.norm(elinfer.solve(x, name, ridge).multiplier - explicit)
        )
        for name in ("el", "et", "chi2")
    }


def multiplier(report):
    sizes, replications = [25, 50, 100, 200], report.replications(60)
    rows, bounded = [], "eigenvalues j⁻²"
    for regime in (bounded, "flat spectrum"):
        scenarios = {n: normal(n, 2 * n, scale=REGIMES[regime](n)[0]) for n in sizes}
        study = peers.run_study(scenarios, lambda x: multiplier_errors(x), replications)
        report.check(f"χ² is exact, {regime}", study.values("chi2", sizes[-1]).max(), high=1e-8)
        for divergence in ("el", "et"):
            logs = np.log([study.values(divergence, n) for n in sizes])
            slopes = np.polyfit(np.log(sizes), logs, 1)[0]
            label = f"rate of √n‖λ* + (S + ρI)⁻¹ḡ‖, {divergence}, {regime}"
            rate = report.check(
                label,
                slopes.mean(),
                high=-0.4,
                mc_error=stats.sem(slopes),
                control=regime != bounded,
            )
            medians = {
                f"n = {n}": rate.showing(np.median(study.values(divergence, n))) for n in sizes
            }
            rows.append({"regime": regime, "divergence": divergence, **medians, "rate": rate})
    note = f"Medians of √n‖λ* + (S + ρI)⁻¹ḡ‖ over {replications} samples, with d = 2n and ρ = 1."
    report.table("multiplier", rows, note, digits=4)


def statistics(x, rho):
    test = elinfer.mean(x, penalty=elinfer.Ridge(rho)).test(np.zeros(x.shape[1]))
    trace, norm = test.effective_dimensions
    return {
        "normalized": Value(test.normalized_statistic),
        "normalized EL": Value((test.statistic - trace) / (np.sqrt(2) * norm)),
        "z-score": Value(test.zscore),
        "leave-two-out": test.pvalue,
    }


def normal_limit(report):
    sizes = {50: report.replications(1500), 300: report.replications(600)}
    figure, axes = pyplot.subplots(1, len(REGIMES), figsize=(11, 3.6), sharey=True)
    rows = []
    for (regime, settings), ax in zip(REGIMES.items(), axes, strict=True):
        for n, replications in sizes.items():
            scale, rho = settings(n)
            study = peers.run_study(
                normal(n, 2 * n, scale=scale), lambda x, rho=rho: statistics(x, rho), replications
            )
            rows.append({"regime": regime, "n": n, **summary(report, f"{regime}, n = {n}", study)})
        if regime != "eigenvalues j⁻²":
            label, values = (
                f"the normalized statistic is normal, {regime}",
                study.values("normalized"),
            )
            report.check_law(label, values, stats.norm.cdf, 0.06, control=regime == "flat spectrum")
        draw(ax, study, f"{regime}, n = {n}")
    axes[0].set_ylabel("sample quantile")
    axes[0].legend(frameon=False)
    report.figure("qq", figure)
    counts = " and ".join(f"{count:,} replications at n = {n}" for n, count in sizes.items())
    note = f"Normal data, d = 2n, true hypothesis, 5% level; {counts}."
    theorem = ["sd, normalized", "size, theorem with χ²", "size, theorem with EL"]
    report.table("normal-limit", rows, note, compared=theorem)


def summary(report, label, study):
    """Set our test beside the theorem's, whose statistic is said to be further off with EL."""
    normalized, critical = study.values("normalized"), stats.norm.isf(0.05)
    plain, el = (np.mean(study.values(name) > critical) for name in ("normalized", "normalized EL"))
    report.check(
        f"EL's error of size less χ²'s, {label}", abs(el - 0.05) - abs(plain - 0.05), low=0
    )
    spread = study.values("z-score").std()
    sizes = report.check_study(f"size, {label}", study, *SIZE, procedures=["leave-two-out"])
    return {
        "sd, normalized": normalized.std(),
        "sd, z-score": report.check(f"sd of the z-score, {label}", spread, 0.9, 1.1),
        "size, theorem with χ²": plain,
        "size, theorem with EL": el,
        "size, leave-two-out": sizes["leave-two-out"].iloc[0],
    }


def draw(ax, study, title):
    quantiles = stats.norm.ppf((np.arange(study.replications) + 0.5) / study.replications)
    ax.axline((0, 0), slope=1, color="grey", linewidth=1)
    names = {
        "normalized": "theorem, χ²",
        "normalized EL": "theorem, EL",
        "z-score": "leave-two-out",
    }
    for name, label in names.items():
        ax.plot(quantiles, np.sort(study.values(name)), ".", markersize=3, label=label)
    ax.set(title=title, xlabel="normal quantile")
