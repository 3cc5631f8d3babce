"""The default test with many columns: its size, its power, and that evidence never shrinks."""

from functools import partial

import numpy as np

import elinfer
from elinfer.simulation import Value, normal
from validation.claims import SIZE
from validation.studies import high_dimension_peers as peers

# The number of replications for each shape.
SHAPES = {
    (30, 7): 2500,
    (30, 60): 2500,
    (30, 600): 1500,
    (100, 25): 1500,
    (100, 200): 1000,
    (200, 50): 1000,
    (200, 4000): 600,
}
POWER_SHAPES = {(30, 7): 2000, (30, 60): 2000, (100, 200): 1500, (100, 2000): 400}


def run(report):
    size(report)
    power(report)
    monotonicity(report)


def quick(report):
    skewed, factor = peers.LAWS["exponential"](30, 60), normal(30, 60, covariance="factor")
    report.check_size(
        "30×60",
        lambda rng: {"exponential": peers.pvalue(skewed(rng)), "factor": peers.pvalue(factor(rng))},
    )


def size(report):
    table, strict, counts = {}, {}, []
    for (n, d), count in SHAPES.items():
        replications = report.replications(count)
        scenarios = {
            f"{law}, {covariance}": generator(n, d, covariance=covariance)
            for law, generator in peers.LAWS.items()
            for covariance in peers.COVARIANCES
        }
        study = peers.run_study(scenarios, {"default": peers.pvalue}, replications)
        sizes = report.check_study(f"size, {n}×{d}", study, *SIZE)["default"]
        for name in scenarios:
            table.setdefault(name, {"data": name})[f"{n}×{d}"] = sizes[name]
            strict.setdefault(name, []).extend(study.pvalues(scenario=name) <= 0.01)
        counts.append(f"{replications:,}")
    for name, row in table.items():
        label, rejects = f"size at 1%, {name}", strict[name]
        claim = (end / 5 for end in SIZE)
        row["all shapes, at 1%"] = report.check_rate(label, np.mean(rejects), len(rejects), *claim)
    note = (
        f"Rejection rates of a true hypothesis at 5%. The shapes have {', '.join(counts)} "
        "replications; the standard error is 0.004 with 2,500 and 0.009 with 600."
    )
    report.table("size", table.values(), note)

    def standardized(x):
        return peers.single_ridge(x / x.std(axis=0))

    skewed, replications = peers.LAWS["lognormal"](30, 600), report.replications(100)
    control = peers.run_study(skewed, {"naive": standardized}, replications)
    label = "size after dividing lognormal columns by their standard deviations"
    report.check_study(label, control, *SIZE, controls=["naive"])


def shifted(n, d, shift):
    scenarios = {
        f"normal, {covariance}": normal(n, d, covariance=covariance, shift=shift)
        for covariance in peers.COVARIANCES
    }
    return scenarios | {"lognormal, independent": peers.LAWS["lognormal"](n, d, shift=shift)}


def equal_level(null, scenario):
    """Return the level at which the peer has the default's size."""
    return np.quantile(null.pvalues("Chen–Qin", scenario), null.estimate("default", scenario))


def power(report):
    rows, procedures = [], {"default": peers.pvalue, "Chen–Qin": peers.chen_qin}
    shapes = {shape: report.replications(count) for shape, count in POWER_SHAPES.items()}
    for (n, d), replications in shapes.items():
        study, null = (
            peers.run_study(shifted(n, d, shift), procedures, replications)
            for shift in (peers.detectable_shift(n, d), 0.0)
        )
        sizes = report.check_study(
            f"size beside power, {n}×{d}", null, *SIZE, procedures=["default"]
        )
        for scenario in study.scenarios:
            gain = -0.05 if scenario != "normal, factor" else 0.5 if d > n else 0.2
            # With few columns the peer's normal law rejects 8% of true hypotheses.
            equal = equal_level(null, scenario)
            level = study.alpha if d > n else equal
            label = f"power over Chen–Qin{' at equal size' * (d <= n)}, {n}×{d}, {scenario}"
            ours = peers.check_advantage(report, label, study, scenario, "Chen–Qin", gain, level)
            theirs = study.pvalues("Chen–Qin", scenario)
            rows.append(
                {
                    "shape": f"{n}×{d}",
                    "data": scenario,
                    "default": ours,
                    "Chen–Qin": study.estimate("Chen–Qin", scenario),
                    **sizes.loc[scenario].add_prefix("size, "),
                    "Chen–Qin at the default's size": np.mean(theirs <= equal),
                }
            )
        if (n, d) == (100, 200):
            rate = study.estimate("default", "normal, factor")
            report.check_rate("power with one factor, 100×200", rate, replications, low=0.9)
    counts = ", ".join(f"{count:,}" for count in shapes.values())
    note = (
        "Rejection rates at 5%, for a mean in a random direction with ‖μ‖² = 2.5·√(2d)/n. "
        f"The shapes have {counts} replications."
    )
    report.table("power", rows, note, compared=[name for name in rows[0] if "Chen–Qin" in name])


def walk(x, rng):
    """Move the hypothesis away from the estimate, and watch the p-value once it is below 0.9."""
    fit, (n, d) = elinfer.mean(x), x.shape
    directions = [rng.normal(size=d), np.ones(d), -np.ones(d), np.eye(d)[0], -np.eye(d)[0]]
    direction = directions[rng.integers(len(directions))]
    direction = direction / np.linalg.norm(direction) * x.std(axis=0).clip(1e-3)
    lengths = np.sqrt(d / n) * np.append(np.geomspace(0.1, 30, 36), [1e2, 1e3, 1e6, 1e9])
    tests = [fit.test(fit.params + t * direction) for t in lengths]
    pvalues = np.array([test.pvalue for test in tests])
    ratios = (pvalues[1:] / pvalues[:-1])[pvalues[:-1] < 0.9]
    return {
        "rise": Value(ratios.max(initial=1.0) - 1),
        "rescaled": tests[0].scales is not None,
        "rejects": bool(pvalues[-1] < 1e-6),
    }


def monotonicity(report):
    laws = peers.LAWS | {"rare": partial(peers.zero_one, p=0.03)}
    scenarios = {
        f"{law}, {covariance}, {scales} scales, 30×{d}": laws[law](
            30, d, covariance=covariance, **({"scale": peers.uneven_scales(d)} if is_uneven else {})
        )
        for law, is_uneven, scales in (
            ("normal", False, "equal"),
            ("lognormal", False, "equal"),
            ("0/1", False, "equal"),
            ("rare", False, "equal"),
            ("normal", True, "uneven"),
            ("lognormal", True, "uneven"),
        )
        for covariance in ("independent", "factor")
        for d in (7, 60)
    }
    study = peers.run_study(scenarios, lambda x, rng: walk(x, rng), report.replications(25))
    report.check_study("a distant hypothesis is rejected", study, low=1, procedures=["rejects"])
    rises, is_rescaled = (
        np.concatenate([study.values(name, scenario) for scenario in scenarios])
        for name in ("rise", "rescaled")
    )
    rows = []
    for columns, rescaled in (("as given", 0), ("rescaled", 1)):
        chosen = rises[is_rescaled == rescaled]
        label = f"largest relative rise of p, columns {columns}"
        largest = report.check(label, chosen.max(), high=1e-9)
        counts = {"rays": len(chosen), "rays with a rise": int(np.sum(chosen > 1e-9))}
        rows.append({"columns": columns, **counts, "largest relative rise": largest})
    note = "40 hypotheses a ray; normal, lognormal, 0/1 and rare 0/1 data of 30×7 and 30×60."
    report.table("monotonicity", rows, note)
