"""Proposition 2.1: the primal equals the dual, and the optimal weights are 1 + φ′(λ′g)."""

from collections.abc import Callable
from functools import partial

import numpy as np

import elinfer
from elinfer import Solution
from elinfer.program.divergences import DivergenceLike
from elinfer.simulation import Study, Value, exponential
from validation.report import Report

# Both sides are optima of one sample's programs, so only the solvers' precision parts them.
GAP_TOLERANCE = 1e-6
# The primal is flat at its minimum: a gap of ε leaves the weights free by about √ε.
WEIGHT_TOLERANCE = GAP_TOLERANCE**0.5


def cressie_read_weight(alpha: float, x: np.ndarray) -> np.ndarray:
    return np.maximum(1 + (alpha - 1) * x, 0) ** (1 / (alpha - 1))


def logit_weight(low: float, high: float, x: np.ndarray) -> np.ndarray:
    growth = (1 - low) * np.exp((high - low) / ((high - 1) * (1 - low)) * x)
    return (low * (high - 1) + high * growth) / (high - 1 + growth)


# The weights are written out here, apart from the package's own formulas.
DIVERGENCES: dict[str, tuple[DivergenceLike, Callable]] = {
    "EL": ("el", lambda x: 1 / (1 - x)),
    "Hellinger": ("hellinger", lambda x: 4 / (2 - x) ** 2),
    "ET": ("et", np.exp),
    "χ²": ("chi2", lambda x: 1 + x),
    "α = −1": (-1.0, partial(cressie_read_weight, -1.0)),
    "α = 1.5": (1.5, partial(cressie_read_weight, 1.5)),
    "α = 3": (3.0, partial(cressie_read_weight, 3.0)),
    "logit": (elinfer.Logit(0.1, 4), partial(logit_weight, 0.1, 4)),
}


def half_of_mean(rows: np.ndarray, order: float) -> float:
    """Return a radius at which the penalty binds, and does not make the program trivial."""
    return float(np.linalg.norm(rows.mean(axis=0), order)) / 2


PROGRAMS: dict[str, Callable[[np.ndarray], dict]] = {
    "none": lambda rows: {},
    "none, Σq = 1": lambda rows: {"probability": True},
    "Ridge": lambda rows: {"penalty": elinfer.Ridge(0.5)},
    "Margin": lambda rows: {"penalty": elinfer.Margin(half_of_mean(rows, 2))},
    "Lasso": lambda rows: {"penalty": elinfer.Lasso(half_of_mean(rows, np.inf))},
    "LInf": lambda rows: {"penalty": elinfer.LInf(half_of_mean(rows, 1))},
    "ElasticNet": lambda rows: {"penalty": elinfer.ElasticNet(half_of_mean(rows, np.inf), 0.5)},
    "Bartolucci": lambda rows: {"penalty": elinfer.Bartolucci(0.7)},
    "LahiriMukhopadhyay": lambda rows: {"penalty": elinfer.LahiriMukhopadhyay(10)},
}
NEED_MORE_ROWS_THAN_COLUMNS = ("none", "none, Σq = 1", "Bartolucci")
TALL, WIDE = "40×3", "20×30"
SAMPLES = {
    TALL: exponential(40, 3, covariance="ar", shift=0.15),
    WIDE: exponential(20, 30, covariance="ar", shift=0.15),
}


def relative_gap(first: float, second: float) -> float:
    return 0.0 if first == second else abs(first - second) / max(1.0, min(first, second))


def weight_error(rows: np.ndarray, primal: Solution, dual: Solution, formula: Callable) -> float:
    """Compare the primal's own weights with the formula at the dual's own multipliers."""
    if primal.weights is None or dual.point is None:
        return 0.0 if primal.status is dual.status else np.inf
    offset = dual.point[rows.shape[1] :].sum()  # The multiplier of Σq = 1, if that is imposed.
    expected = formula(rows @ dual.multiplier + offset)
    return float(np.max(abs(len(rows) * primal.weights - expected) / np.maximum(1, expected)))


def discrepancies(divergence: str, program: str, rows: np.ndarray) -> dict[str, Value]:
    choice, formula = DIVERGENCES[divergence]
    certificate = elinfer.certify(rows, choice, **PROGRAMS[program](rows))
    primal, dual, newton = certificate.primal, certificate.dual, certificate.newton
    gaps = [relative_gap(primal.statistic, each.statistic) for each in (dual, newton) if each]
    return {"gap": Value(np.max(gaps)), "weights": Value(weight_error(rows, primal, dual, formula))}


def mismatched(rows: np.ndarray) -> dict[str, Value]:
    primal = elinfer.solve(rows, "el", solver="cvxpy-primal")
    dual = elinfer.solve(rows, "et", solver="cvxpy-dual")
    return {
        "gap": Value(relative_gap(primal.statistic, dual.statistic)),
        "weights": Value(weight_error(rows, primal, dual, np.exp)),
    }


def largest(study: Study, procedure: str, measure: str) -> float:
    """Return the worst replication's value; NaN, which fails a check, if any replication failed."""
    name = f"{procedure} {measure}"
    return float(study.values(name).max()) if name in study.procedures else np.nan


def run(report: Report) -> None:
    replications, n_jobs = report.size(full=(20, -1), quick=(1, 1))
    tables: dict[str, list[dict]] = {"gap": [], "weights": []}
    for shape, generate in SAMPLES.items():
        for program in PROGRAMS:
            if shape == WIDE and program in NEED_MORE_ROWS_THAN_COLUMNS:
                continue
            procedures = {name: partial(discrepancies, name, program) for name in DIVERGENCES}
            study = elinfer.simulate(generate, procedures, replications, n_jobs=n_jobs)
            for measure, tolerance in (("gap", GAP_TOLERANCE), ("weights", WEIGHT_TOLERANCE)):
                label = f"largest {'duality gap' if measure == 'gap' else 'error of the weights'}"
                row = {"n×d": shape, "penalty": program}
                for name in DIVERGENCES:
                    worst = largest(study, name, measure)
                    check = report.check(
                        f"{label}, {shape}, {program}, {name}", worst, high=tolerance
                    )
                    row[name] = check.showing(f"{worst:.0e}")
                tables[measure].append(row)

    control = elinfer.simulate(SAMPLES[TALL], mismatched, replications, n_jobs=1)
    for measure, tolerance in (("gap", GAP_TOLERANCE), ("weights", WEIGHT_TOLERANCE)):
        value = control.values(f"mismatched {measure}").max()
        report.check(f"{measure}: EL's primal, ET's dual", value, high=tolerance, control=True)

    method = f"The worst case in {replications} replications, on correlated exponential rows."
    report.table(
        "gap",
        tables["gap"],
        "The optimum of cvxpy's primal against those of cvxpy's dual and of Newton's method, "
        f"relative to the larger of 1 and the statistic. {method}",
    )
    report.table(
        "weights",
        tables["weights"],
        "The weights nq of cvxpy's primal against 1 + φ′(λ′g) at the λ of cvxpy's dual, "
        f"relative to the larger of 1 and the weight. {method}",
    )


def quick(report: Report) -> None:
    """The proposition holds in every sample, so one is an exact check."""
    run(report)
