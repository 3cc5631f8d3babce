"""Tests and intervals for weighted estimates: a GEL statistic, scaled to the design's variance."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.calibrations.automatic import BY_NAME
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.contrasts import Contrast
from elinfer.inference.laws import ChiSquare, Fisher, Law
from elinfer.inference.options import Options
from elinfer.inference.profile import Evaluation, Profile
from elinfer.program.status import Status
from elinfer.reweighting.design import Design
from elinfer.reweighting.residuals import Regression, Residuals, Weighted
from elinfer.reweighting.table import Chunk, Reader
from elinfer.reweighting.tilt import Tilt
from elinfer.reweighting.variables import Linearized
from elinfer.reweighting.weighting import Weighting


@dataclass(frozen=True)
class Part:
    """One source of error. It adds ``loading @ influence`` of every row to the estimates."""

    design: Design
    influence: Reader
    loading: Array
    #: The influence that serves small samples best, if that is another one.
    corrected: Reader | None = None
    #: For the error of a weighted sum: the weights and residuals behind it.
    weighted: tuple[Weighting, Residuals] | None = None
    noise: Any = 0.0

    @classmethod
    def of(
        cls,
        exact: Regression,
        variable: Linearized,
        loading: Array,
        shown: Regression | None = None,
    ) -> tuple["Part", Array]:
        """Return the sampling error of a weighted sum, and its slopes on the targets.

        The standard errors come from the regression `shown`, if there is one.
        """
        shares, (residuals, noise) = exact.weighting.shares, exact.fit(variable)
        influence = Weighted(shares, residuals if shown is None else shown.fit(variable)[0])
        corrected = exact.corrected(residuals)
        part = cls(exact.design, influence, loading, corrected, (exact.weighting, residuals), noise)
        return part, residuals.slopes


@dataclass(frozen=True, eq=False)
class _Stacked:
    """Reads the whole influence, the corrected one, and that of each part."""

    parts: list[tuple[Reader, Reader, Array]]

    def __call__(self, chunk: Chunk) -> Array:
        each = [chunk[influence] @ loading.T for influence, _, loading in self.parts]
        corrected = sum(chunk[influence] @ loading.T for _, influence, loading in self.parts)
        return np.hstack([sum(each), corrected, *(each if len(each) > 1 else [])])


class Variance(NamedTuple):
    whole: Array
    corrected: Array
    by_part: list[Array]
    #: For each parameter: the degrees of freedom by counting units, and by Satterthwaite's rule.
    counted_df: Array
    estimated_df: Array


class DesignProfile(Profile):
    """Estimates whose error is a sum of parts.

    The statistic is Wald's, from the design's variance, times the factor by which each part's GEL
    statistic departs from its own quadratic approximation. With one part that is the GEL
    statistic, times the ratio of the variance that it assumes to the design's.
    """

    def __init__(self, estimate: Array, parts: list[Part], options: Options) -> None:
        self._estimate, self.options = estimate, options
        self.size, self.n = len(estimate), sum(d.n_units for d in {p.design for p in parts})
        self._designs = list(dict.fromkeys(part.design for part in parts))
        self._parts = sorted(parts, key=lambda part: self._designs.index(part.design))

    @property
    def estimate(self) -> Array:
        return self._estimate

    @property
    def largest_statistic(self) -> float:
        return np.inf

    @cached_property
    def variance(self) -> Variance:
        p, by_part = self.size, []
        (whole, corrected), (counted, estimated) = np.zeros((2, p, p)), np.zeros((2, p))
        for design in self._designs:
            parts = (part for part in self._parts if part.design is design)
            own = [(a.influence, a.corrected or a.influence, a.loading) for a in parts]
            covariance, df = design.spread(_Stacked(own))
            starts = range(0, len(covariance), p)
            plain, raised, *rest = (covariance[i : i + p, i : i + p] for i in starts)
            whole += plain
            corrected += raised
            by_part += rest or [plain]
            counted += np.diagonal(plain) ** 2 / design.df
            estimated += np.diagonal(raised) ** 2 / df[p : 2 * p]
        return Variance(whole, corrected, by_part, _df(whole, counted), _df(corrected, estimated))

    @cached_property
    def _noise(self) -> Array:
        return np.sum([(np.abs(a.loading) * a.noise).sum(axis=1) for a in self._parts], axis=0)

    @cached_property
    def errors(self) -> Array:
        errors = np.sqrt(np.diagonal(self.variance.whole))
        return np.where(errors > self._noise, errors, 0.0)

    @cached_property
    def _inverse_errors(self) -> Array:
        return 1 / np.where(self.errors > 0, self.errors, np.inf)

    def _standardized(self, covariance: Array) -> Array:
        return covariance * self._inverse_errors * self._inverse_errors[:, None]

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        values, vectors = np.linalg.eigh(self._standardized(self.variance.whole))
        return values[values > 1e-11], vectors[:, values > 1e-11]

    @cached_property
    def root(self) -> Array:
        values, vectors = self._spectrum
        return (vectors * np.sqrt(values)).T * self.errors

    @property
    def correction(self) -> float:
        """The corrected variance over the plain one, on average."""
        values, vectors = self._spectrum
        raised = vectors.T @ self._standardized(self.variance.corrected) @ vectors
        return float(np.mean(np.diagonal(raised) / values))

    @cached_property
    def _tilts(self) -> list[Tilt | None]:
        return [
            Tilt(*part.weighted, part.loading)
            if part.weighted is not None and Tilt.applies(part.weighted[0])
            else None
            for part in self._parts
        ]

    def at(self, value: Array) -> Evaluation:
        (values, vectors), offset = self._spectrum, value - self.estimate
        standard = offset * self._inverse_errors
        projected = vectors @ (vectors.T @ standard)
        slack = 1e-7 * self.errors * (1 + np.abs(standard).max()) + 1e-14 * np.abs(value)
        if np.any(np.abs(offset - projected * self.errors) > slack + 1e3 * self._noise):
            return Evaluation(np.inf, Status.INFEASIBLE, self.df)
        wald = float(np.sum((vectors.T @ standard) ** 2 / values))
        if not wald > 0:
            return Evaluation(0.0, Status.OPTIMAL, self.df)
        # Each part takes the share of the offset that makes the quadratic cost smallest.
        parts = [self._standardized(each) for each in self.variance.by_part]
        pull = np.linalg.pinv(np.sum(parts, axis=0), rcond=1e-11, hermitian=True) @ projected
        factor, solutions = 0.0, []
        for covariance, tilt in zip(parts, self._tilts, strict=True):
            own, inflation = covariance @ pull, 1.0
            if (share := (own @ pull) / (projected @ pull)) < 1e-12:
                continue
            if tilt is not None:
                inflation, solution = tilt.inflation(own * self.errors)
                if solution is not None and not solution.status.has_weights:
                    return Evaluation(solution.statistic, solution.status, self.df, solution)
                solutions.append(solution)
            factor += share * inflation
        only = solutions[0] if len(solutions) == 1 else None
        return Evaluation(wald * factor, Status.OPTIMAL, self.df, only)

    def restrict(self, contrast: Contrast) -> "DesignProfile":
        """Return the profile of a function of the parameters, linearized at the estimate."""
        at = self.estimate[None]
        jacobian = contrast.jacobian(at)[0]
        parts = [replace(part, loading=jacobian @ part.loading) for part in self._parts]
        return DesignProfile(contrast.value(at)[0], parts, self.options)


def _df(covariance: Array, shares: Array) -> Array:
    squared = np.diagonal(covariance) ** 2
    return np.divide(squared, shares, out=np.full(len(squared), np.inf), where=shares > 0)


def _hotelling(profile: DesignProfile, df: Array, correction: float = 1.0) -> Law:
    """Return the law of Wald's statistic when its variance has so many degrees of freedom."""
    counted = float(profile.variance.counted_df[profile.errors > 0].min())
    if counted < profile.df - 1e-6:
        raise InputError(
            f"the design has {counted:.3g} degrees of freedom, too few to test {profile.df} "
            "parameters at once"
        )
    harmonic = 1 / float(np.mean(1 / df[profile.errors > 0]))
    # Hotelling's correction uses the units that there are; heavy tails thin out what remains.
    residual = (counted - profile.df + 1) * min(harmonic / counted, 1.0)
    scale = correction * profile.df * counted / (counted - profile.df + 1)
    return Fisher(profile.df, residual, scale, profile.n, is_uncentred=False)


class DesignF(Calibration):
    """F, with the units less the strata as its degrees of freedom."""

    name = "f"

    def law(self, profile: Any) -> Law:
        return _hotelling(profile, profile.variance.counted_df) if profile.df else ChiSquare(0)


class Satterthwaite(Calibration):
    """F, with fewer degrees of freedom when a few units carry the variance, and with leverage."""

    name = "satterthwaite"

    def law(self, profile: Any) -> Law:
        if not profile.df:
            return ChiSquare(0)
        return _hotelling(profile, profile.variance.estimated_df, profile.correction)


_CALIBRATIONS = {"auto": Satterthwaite(), "satterthwaite": Satterthwaite(), "f": DesignF()}


def design_calibration(name: Any) -> Calibration:
    known = _CALIBRATIONS | {"chi2": BY_NAME["chi2"]}
    if not isinstance(name, str) or name.lower() not in known:
        raise InputError(
            f"calibration {name!r} does not apply to weighted estimates: use {', '.join(known)}"
        )
    return known[name.lower()]
