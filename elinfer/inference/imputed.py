"""Fits to several imputations as one profile: Rubin's rules set its size, and one fit its shape.

A hypothesis lies so many pooled standard errors from the pooled estimate. It is put to the typical
imputation at as many of that one's own errors, so all that a fit knows of skew, of few rows and of
limits carries over. The statistic is the Wald statistic that has the p-value of that test.
"""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.estimates import Estimates
from elinfer.inference.laws import ChiSquare, Fisher, Law
from elinfer.inference.linearization import Linearization
from elinfer.inference.mean_profile import quadratic_profile
from elinfer.inference.profile import Evaluation, Profile
from elinfer.inference.scales import InRange
from elinfer.program.basis import independent_columns
from elinfer.program.status import Status

# A smaller p-value has lost its digits, and then Wald's statistic stands.
_TINY = 1e-200


class Rubin(Calibration):
    """The F law of Rubin's rules."""

    name = "rubin"

    def law(self, profile: Profile) -> Law:
        assert isinstance(profile, ImputedProfile)
        return Fisher(profile.df, profile.rubin_df, profile.df) if profile.df else ChiSquare(0)

    def method(self, profile: Profile) -> str:
        assert isinstance(profile, ImputedProfile)
        return "Rubin's rules" + ", with the fits' skew" * profile.imputations.keeps_skew


@dataclass(eq=False)
class Imputations:
    """The fits, with a row of estimates and a covariance for each."""

    fits: list[Estimates]
    estimates: Array
    covariances: Array
    #: The degrees of freedom that complete data would have.
    complete_df: float
    keeps_skew: bool

    @cached_property
    def limits(self) -> Array:
        """The widest range that the fits give each parameter."""
        ends = np.array([[*map(x._limits, range(len(x.names)))] for x in self.fits])
        return np.column_stack([ends[..., 0].min(axis=0), ends[..., 1].max(axis=0)])


class ImputedProfile(Profile):
    """That of a function of the pooled parameters. A curve takes the shape of its tangent."""

    largest_statistic = np.inf
    linearization: "_OfImputations"

    def __init__(self, imputations: Imputations, contrast: Contrast) -> None:
        self.imputations, self.contrast, first = imputations, contrast, imputations.fits[0]._profile
        self.options, self.n = first.options._replace(calibration=Rubin()), first.n
        self._centre = imputations.estimates.mean(axis=0)
        self.slopes = contrast.jacobian(self._centre[None])[0]
        self.size, self._each = len(self.slopes), imputations.estimates @ self.slopes.T
        self._covariances = self.slopes @ imputations.covariances @ self.slopes.T
        self._within, self._between = _variances(self._each, self._covariances)
        self._free = independent_columns(self._within + self._between)
        self.df, self.linearization = len(self._free), _OfImputations(self)

    @cached_property
    def estimate(self) -> Array:
        return self.contrast.value(self._centre[None])[0]

    @cached_property
    def root(self) -> Array:
        return _root(self._within + self._between)

    def restrict(self, contrast: Contrast) -> Profile:
        return ImputedProfile(self.imputations, self.contrast.then(contrast))

    @cached_property
    def increase(self) -> float:
        """The average share by which the gaps raise the variance."""
        block = np.ix_(self._free, self._free)
        return float(np.trace(np.linalg.solve(self._within[block], self._between[block]))) / self.df

    @cached_property
    def rubin_df(self) -> float:
        """Barnard and Rubin's or, for several restrictions where it is defined, Reiter's."""
        r, t, n = self.increase, self.df * (len(self._each) - 1), self.imputations.complete_df
        complete, a = n * (n + 1) / (n + 3), r * t / max(t - 2, 1)
        c1, c2 = complete - 2 * (1 + a), complete - 4 * (1 + a)
        if self.df == 1 or t <= 4 or c2 <= 0:
            return 1 / ((r / (1 + r)) ** 2 / t + (1 + r) / complete)
        terms = c1 / (1 + a) ** 2 + (8 * c1 / c2 + 4) / (1 + a) + 4 / c1 + 16 * c1 / c2**2 + 8 / c2
        return 4 + c2 / (1 + a**2 * terms / (t - 4))

    @cached_property
    def _typical(self) -> int:
        """The imputation with the median variance."""
        sizes = np.linalg.slogdet(self._covariances[:, self._free][..., self._free])[1]
        return int(np.lexsort((*self._each.T, sizes.round(9)))[len(sizes) // 2])

    @cached_property
    def _complete_law(self) -> Law:
        return Fisher(self.df, self.imputations.complete_df, self.df)

    @cached_property
    def _wald(self) -> Profile:
        """Several restrictions take the fits' own correlations, since few imputations show few."""
        if isinstance(self.contrast, Linear) or self.size > 1:
            return quadratic_profile(self.estimate, _root((1 + self.increase) * self._within))
        total = sum(_variances(self.imputations.estimates, self.imputations.covariances))
        return quadratic_profile(self._centre, _root(np.asarray(total))).restrict(self.contrast)

    @cached_property
    def _link(self) -> InRange:
        """Distances are on the log or logit scale if all estimates lie inside natural limits."""
        limits, fit = self.linearization.limits, self.imputations.fits[0]
        is_inside = np.all((limits[:, :1] < self._each.T) & (limits[:, 1:] > self._each.T))
        is_natural = is_inside and not fit._profile.linearization.may_be_at_limits
        is_used = is_natural and self.size == 1 and self.imputations.keeps_skew
        return InRange(
            limits if is_used else np.tile([-np.inf, np.inf], (self.size, 1)), self.estimate
        )

    def _carried(self, values: Array, way: int) -> Array:
        """Take values of one function to the typical imputation (1), or back from it (−1)."""
        own = self._each[self._typical], np.sqrt(self._covariances[self._typical, 0])
        (start, error), (end, other) = [(self.estimate, self.errors), own][::way]
        link = self._link
        ratio = other / link.slopes(end) / (error / link.slopes(start))
        return link.value(link.index(end) + (link.index(values) - link.index(start)) * ratio)

    def at(self, value: Array) -> Evaluation:
        wald, (low, high) = self._wald.at(value), self.linearization.limits.T
        if np.any((value < low) | (value > high)):
            return Evaluation(np.inf, Status.INFEASIBLE, self.df)
        statistic, free = wald.statistic, self._free
        if self.imputations.keeps_skew and 0 < statistic < np.inf:
            if self.size == 1 and isinstance(self.contrast, Linear):
                goal = self._carried(value, 1).clip(low, high)
            else:
                offset, own = (value - self.estimate)[free], self._covariances[self._typical]
                length = offset @ np.linalg.solve(own[np.ix_(free, free)], offset)
                goal = self._each[self._typical, free] + offset * np.sqrt(statistic / length)
            pvalue = self.imputations.fits[self._typical]._searched_pvalue(self.slopes[free], goal)
            if pvalue > _TINY:
                statistic = self._complete_law.critical(min(pvalue, 1.0))
        return Evaluation(statistic, wald.status, self.df)

    def _accepted(self, critical: float) -> AcceptedSet:
        level, found = self._complete_law.pvalue(critical), AcceptedSet()
        if self.imputations.keeps_skew and level > _TINY:
            with suppress(
                InputError
            ):  # The fit has no test of this function, or not at this level.
                (found,) = self.imputations.fits[self._typical]._checked_sets(self.slopes, level)
        (low, high), ends = self.linearization.limits[0], found.pieces
        if not len(ends):
            return self._wald.accepted(np.eye(1), np.array([critical]))[0].within(low, high)
        if isinstance(self.contrast, Linear):
            ends = np.where(
                (low < ends) & (ends < high), self._carried(ends.clip(low, high), -1), ends
            )
            return AcceptedSet(ends).within(low, high)
        squares = (found.span - self._each[self._typical]) ** 2 / self._covariances[
            self._typical, 0
        ]
        below, above = self._wald.accepted(np.ones((2, 1)), squares)
        return below.within(-np.inf, self.estimate[0]) | above.within(self.estimate[0], np.inf)


class _OfImputations(Linearization):
    limits: Array

    def __init__(self, profile: ImputedProfile) -> None:
        super().__init__(profile)
        self._profile, contrast = profile, profile.contrast
        self.limits = np.tile([-np.inf, np.inf], (profile.size, 1))
        if isinstance(contrast, Linear):
            self.limits = contrast.image(profile.imputations.limits)

    def is_unknown(self, rows: Array | None = None) -> Array:
        own = self._profile.slopes if rows is None else rows @ self._profile.slopes
        return np.any([fit._lacks_error(own) for fit in self._profile.imputations.fits], axis=0)


def _variances(estimates: Array, covariances: Array) -> tuple[Array, Array]:
    """Return the covariance within the imputations, and what their differences add to it."""
    m, deviations = len(estimates), estimates - estimates.mean(axis=0)
    return covariances.mean(axis=0), (1 + 1 / m) * deviations.T @ deviations / (m - 1)


def _root(covariance: Array) -> Array:
    free = independent_columns(covariance)
    return np.linalg.solve(np.linalg.cholesky(covariance[np.ix_(free, free)]), covariance[free])
