"""The checks of a Monte Carlo study, each with a tolerance from its Monte Carlo error.

Every check takes ``control=True`` to make it a negative control, which has to fail.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import stats

from elinfer.simulation import Study
from validation.output import Output, markdown

# The chance that a check fails on one side although its claim is true.
FALSE_ALARM = 0.001
STANDARD_ERRORS = float(stats.norm.isf(FALSE_ALARM))


@dataclass(frozen=True)
class Check:
    """A measured value, the range claimed for it, and that range widened by the tolerance."""

    label: str
    value: float
    claim: tuple[float, float]
    accepted: tuple[float, float]
    basis: str
    control: bool

    @property
    def passed(self) -> bool:
        inside = self.accepted[0] <= self.value <= self.accepted[1]
        return not math.isnan(self.value) and bool(inside) != self.control

    @property
    def verdict(self) -> str:
        if self.control:
            return "control fails, as it must" if self.passed else "CONTROL DID NOT FAIL"
        if not self.passed:
            return "FAIL"
        low, high = self.claim
        return "pass" if low == high or low <= self.value <= high else "pass, within tolerance"

    def row(self) -> dict[str, str]:
        return {
            "check": self.label,
            "measured": f"{self.value:.4g}",
            "claim": _span(*self.claim),
            "accepted": _span(*self.accepted),
            "tolerance from": self.basis,
            "verdict": self.verdict,
        }

    def __str__(self) -> str:
        line = "{verdict}: {check}: {measured} (claim {claim}; accepted {accepted}; {basis})"
        return line.format(basis=self.basis, **self.row())


@dataclass
class Report(Output):
    """What ``run(report)`` records: tables, figures and checks."""

    checks: list[Check] = field(default_factory=list)

    def check_rate(
        self,
        label: str,
        rate: float,
        replications: int,
        low: float = 0.0,
        high: float = 1.0,
        *,
        control: bool = False,
    ) -> bool:
        """Check that a true rate lies in [low, high], by exact binomial quantiles."""
        accepted = (
            stats.binom.ppf(FALSE_ALARM, replications, low) / max(replications, 1),
            stats.binom.isf(FALSE_ALARM, replications, high) / max(replications, 1),
        )
        basis = f"binomial, {replications:,} replications"
        return self._record(Check(label, rate, (low, high), accepted, basis, control))

    def check_study(
        self,
        label: str,
        study: Study,
        low: float = 0.0,
        high: float = 1.0,
        *,
        procedures: list[str] | None = None,
        control: bool = False,
    ) -> bool:
        """Check each rate of a study, or those of some procedures, and that none of them failed."""
        table = study.table
        if unknown := set(procedures or []) - set(study.procedures):
            raise ValueError(f"the study has no procedure {unknown}: {study.failure_notes()}")
        passed = []
        for row in table[table["procedure"].isin(procedures or study.procedures)].itertuples():
            name = ", ".join(filter(None, (label, str(row.scenario), row.procedure)))
            rate, count = row.estimate, row.completed
            passed.append(self.check_rate(name, rate, count, low, high, control=control))
            if row.failed:
                passed.append(self.check(f"{name}: failed replications", row.failed, high=0))
        return all(passed)

    def check_law(
        self,
        label: str,
        sample: np.ndarray,
        cdf: Callable[[np.ndarray], Any],
        distance: float = 0.0,
        *,
        control: bool = False,
    ) -> bool:
        """Check that a sample's law is within a Kolmogorov `distance` of a continuous `cdf`."""
        accepted = (-math.inf, distance + stats.kstwo.isf(FALSE_ALARM, len(sample)))
        basis = f"Kolmogorov's law, {len(sample):,} replications"
        value = kolmogorov_distance(sample, cdf)
        claim = (-math.inf if distance else 0.0, distance)
        return self._record(Check(label, value, claim, accepted, basis, control))

    def check(
        self,
        label: str,
        value: float,
        low: float = -math.inf,
        high: float = math.inf,
        *,
        mc_error: float = 0.0,
        control: bool = False,
    ) -> bool:
        """Check that a quantity lies in [low, high], given the standard error of its estimate."""
        slack = STANDARD_ERRORS * mc_error
        basis = f"{STANDARD_ERRORS:.1f} × standard error {mc_error:.2g}" if mc_error else "exact"
        accepted = (low - slack, high + slack)
        return self._record(Check(label, float(value), (low, high), accepted, basis, control))

    def finish(self) -> list[str]:
        """Write NAME-checks.md, and return the checks that failed."""
        if not self.checks:
            return ["the study checked nothing"]
        failed = [str(check) for check in self.checks if not check.passed]
        controls = sum(check.control for check in self.checks)
        command = f"python -m validation {'--quick ' * self.quick}{self.name}"
        note = (
            f"`{command}`: {len(self.checks) - len(failed)} of {len(self.checks)} checks passed "
            f"(negative controls: {controls})."
        )
        self._write("checks", f"{markdown(check.row() for check in self.checks)}\n{note}\n")
        return failed

    def _record(self, check: Check) -> bool:
        self.checks.append(check)
        print(f"  {check}", flush=True)
        return check.passed


def kolmogorov_distance(sample: np.ndarray, cdf: Callable[[np.ndarray], Any]) -> float:
    """Return the largest gap between a sample's distribution function and `cdf`; NaN for NaN."""
    return float(stats.ks_1samp(sample, cdf, method="asymp").statistic)


def _span(low: float, high: float) -> str:
    if low == high:
        return f"{low:.4g}"
    if math.isinf(low):
        return f"≤ {high:.4g}"
    return f"≥ {low:.4g}" if math.isinf(high) else f"{low:.4g} to {high:.4g}"
