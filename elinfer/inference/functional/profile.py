"""The profile of a functional, or of any function of its values."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.crossings import warn_of_open_end
from elinfer.inference.functional.linearization import FunctionalLinearization
from elinfer.inference.functional.search import Reached, Tangent, TangentSearch
from elinfer.inference.functional.weighting import FAILURES, UnitWeights
from elinfer.inference.linearization import Linearization
from elinfer.inference.options import Options
from elinfer.inference.profile import Evaluation, Kind, Profile, Units
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.program.solution import Solution
from elinfer.program.status import Status
from elinfer.sampling.order import Distinct

# In standard errors, with a gradient and with differences. Steps cost more with many units, and so
# stop sooner. A resample's tolerance is still far below the Monte Carlo error of a bootstrap.
_TOLERANCES, _COSTLY_TOLERANCES, _RESAMPLE_TOLERANCE = (1e-9, 1e-6), (1e-6, 1e-4), 5e-3
_CHEAP = 300
# The share of its distance to which an end is found, if all that counts is a value beyond it.
_ROUGH = 0.02
_ROUNDING = 1e-15
# A search that stops this many standard errors short of a bound has run into it.
_NEAR_BOUND = 0.02
# A value is a function of earlier ones if they leave less than this share of its error.
_DEPENDENT = 1e-5


@dataclass(frozen=True, eq=False)
class Fitted:
    """A functional at the data's own weights."""

    weighting: UnitWeights
    value: Array
    influence: Array
    #: Numbers that tell different rows apart.
    keys: Array
    #: The searches that broke off. They are the slowest, and a table's test asks for them again.
    failures: dict[tuple[object, ...], Reached] = field(default_factory=dict)

    @classmethod
    def of(cls, weighting: UnitWeights, keys: Array) -> "Fitted":
        mass, step = weighting.mass, weighting.functional.step
        if not np.isfinite(value := weighting.value(mass)).all():
            raise InputError(f"the statistic is not finite on these data: it is {value}")
        if not np.isfinite(influence := weighting.influence(mass, value)).all():
            raise InputError("the statistic has no finite derivative in the weights of these rows")
        spread = np.sqrt(mass @ influence**2 / mass.sum())
        is_noise = spread <= 4 * _ROUNDING * np.abs(value) / (step or 0.1)
        return cls(weighting, value, np.where(is_noise, 0.0, influence), keys)


class FunctionalProfile(Profile):
    """The least cost of weights under which a function of a functional has a given value."""

    def __init__(self, fitted: Fitted, options: Options, contrast: Contrast | None = None) -> None:
        self.fitted, self.options, self.weighting = fitted, options, fitted.weighting
        self.contrast = contrast or Linear(np.eye(len(fitted.value)))
        self.design, self.mass = self.weighting.design, self.weighting.mass
        self.size, self.n = len(self.estimate), float(self.mass.sum())
        self.kind = Kind.PARAMETRIC if self.weighting.functional.is_parametric else Kind.SMOOTH
        if not np.isfinite(self._slopes).all():
            raise InputError("the function's derivative at the estimate is not finite")

    @cached_property
    def estimate(self) -> Array:
        return self.contrast.value(self.fitted.value[None])[0]

    @cached_property
    def _slopes(self) -> Array:
        return self.contrast.jacobian(self.fitted.value[None])[0]

    @cached_property
    def _influence(self) -> Array:
        return self.fitted.influence @ self._slopes.T

    @cached_property
    def _factor(self) -> tuple[Array, list[int]]:
        """The influence's Cholesky factor, and the parameters that earlier ones do not fix."""
        scaled = self._influence * np.sqrt(self.mass / self.n)[:, None]
        covariance = scaled.T @ scaled
        left, rows, free = covariance.copy(), [], []
        for j in range(self.size):
            if left[j, j] > _DEPENDENT**2 * covariance[j, j]:
                rows.append(left[j] / math.sqrt(left[j, j]))
                left -= np.outer(rows[-1], rows[-1])
                free.append(j)
        return np.reshape(rows, (len(free), self.size)), free

    @cached_property
    def root(self) -> Array:
        return self._factor[0] / math.sqrt(self.n)

    @cached_property
    def _basis(self) -> Array:
        """Takes offsets from the estimate to the coordinates of a search."""
        (factor, free), basis = self._factor, np.zeros((self.size, self.df))
        basis[free] = np.linalg.inv(np.triu(factor[:, free]))
        return basis

    def restrict(self, contrast: Contrast) -> Profile:
        part = FunctionalProfile(self.fitted, self.options, self.contrast.then(contrast))
        part.linearization = self.linearization.map(contrast)
        return part

    @cached_property
    def linearization(self) -> Linearization:
        return FunctionalLinearization(
            self, self.weighting, self.fitted.influence, self.fitted.keys
        )

    def _touch(self, mass: Array, near: Array) -> Tangent | None:
        try:
            with np.errstate(all="ignore"):
                value = self.weighting.value(mass, near)
                position = (self.contrast.value(value[None])[0] - self.estimate) @ self._basis
                if not np.isfinite(position).all():
                    return None
                slopes = self._basis.T @ self.contrast.jacobian(value[None])[0]
                rows = self.weighting.influence(mass, value, slopes) + position
        except FAILURES:
            return None
        return Tangent(rows.copy(), position, value) if np.isfinite(rows).all() else None

    @cached_property
    def _origin(self) -> Tangent:
        return Tangent(self._influence @ self._basis, np.zeros(self.df), self.fitted.value)

    @cached_property
    def _tolerance(self) -> float:
        is_exact = self.weighting.functional.step is None and "cvxpy" not in self.options.solver
        sizes = np.abs(self._slopes) @ np.abs(self.fitted.value) + np.abs(self.estimate)
        rounding = 10 * _ROUNDING * math.sqrt(self.n) * np.max(sizes @ np.abs(self._basis))
        exact, inexact = _TOLERANCES if len(self.mass) <= _CHEAP else _COSTLY_TOLERANCES
        return max(exact if is_exact else inexact, float(rounding))

    def _search(
        self, offset: Array, goal: float | None = None, rough: float = 0.0
    ) -> tuple[Reached, float]:
        """Search for an offset or, along it, for an end. Also return its length in errors."""
        white = offset @ self._basis
        length = math.sqrt(self.n * white @ white)
        search = TangentSearch(
            self._touch, self._origin, self.mass, self.options, white / length, goal is not None,
            max(self._tolerance, rough),
        )  # fmt: skip
        lhs = self.contrast.lhs
        key = self if lhs is None else lhs.tobytes(), offset.tobytes(), goal, rough
        found = self.fitted.failures.get(key) or search.run(length if goal is None else goal)
        if not found.is_reached:
            self.fitted.failures[key] = found
        return found, length

    @cached_property
    def _bounds(self) -> Array:
        """The lower and the upper limits of the parameters, where the functional knows any."""
        ends = self._image(*self.weighting.functional.bounds)
        if ends is None or self.options.divergence.weight_range[0] < 0:
            return np.outer([-np.inf, np.inf], np.ones(self.size))
        return ends.T

    def _image(self, low: Array | float, high: Array | float) -> Array | None:
        """Return the parameters' range, given that of the functional's values."""
        if not isinstance(self.contrast, Linear):
            return None
        ends = np.broadcast_arrays(low, high, self.fitted.value)[:2]
        return self.contrast.image(np.column_stack(ends))

    def at(self, value: Array) -> Evaluation:
        low, high = self._bounds
        if np.any(((value <= low) | (value >= high)) & (value != self.estimate)):
            return Evaluation(np.inf, Status.OUTSIDE_HULL, self.df)
        offset = value - self.estimate
        rows, mass = self._origin.rows, self.mass
        statistic, multiplier = 0.0, np.zeros(self.df)
        if (offset @ self._basis).any():
            (trial, is_reached), _ = self._search(offset)
            if trial is None or not is_reached:
                bound = 0.0 if trial is None else trial.statistic
                return Evaluation(np.nan, Status.NO_FEASIBLE_POINT_FOUND, self.df, None, bound)
            rows, mass = trial.rows, trial.mass
            statistic, multiplier = trial.statistic, trial.multiplier
        if self.df < self.size:  # The free parameters have fixed the others.
            slack = 1e-4 * self.errors + 1e-12 * np.abs(value)
            if np.any(np.abs(self.linearization.refit(mass) - value) > slack):
                return Evaluation(np.inf, Status.INFEASIBLE, self.df)
        conditions = Rows.of(
            rows @ self._factor[0] - offset @ self._basis @ self._factor[0], self.mass
        )
        solution = Solution(
            statistic, Status.OPTIMAL, "newton", self.df,
            Program(conditions, self.options.divergence), self._basis @ multiplier,
        )  # fmt: skip
        return Evaluation(statistic, Status.OPTIMAL, self.df, solution)

    def reach(self, directions: Array, criticals: Array) -> Array:
        ends = np.where(criticals > 0, np.inf, 0.0)
        for ray in np.flatnonzero(np.isfinite(criticals) & (criticals > 0)):
            (trial, is_reached), length = self._search(directions[ray], math.sqrt(criticals[ray]))
            reached = 0.0 if trial is None else trial.answer / length
            ends[ray] = reached if is_reached else self._bound_near(directions[ray], reached)
        return ends

    def statistics(self, rows: Array, values: Array, ceilings: Array) -> Array:
        """An end takes a few steps, where a value beyond it may take many or have no weights."""
        found = np.empty(len(rows))
        for k, (row, value, ceiling) in enumerate(zip(rows, values, ceilings, strict=True)):
            line = self._line(row)
            assert isinstance(line, FunctionalProfile)
            offset = value - line.estimate
            if line.df and (offset / line.errors)[0] ** 2 > ceiling > 0:
                (trial, is_reached), length = line._search(offset, math.sqrt(ceiling), _ROUGH)
                if trial is not None and is_reached and (1 + 5 * _ROUGH) * trial.answer < length:
                    found[k] = ceiling
                    continue
            found[k] = line.at(np.array([value])).statistic
        return found

    def _bound_near(self, direction: Array, reached: float) -> float:
        """Return the distance to the bound that has stopped a search.

        A divergence that allows weights of zero gets there at a finite cost. After a search that
        broke off sooner, no value up to the bound is known to be rejected.
        """
        (low, high), moves = self._bounds, direction != 0
        room = (np.where(direction > 0, high, low) - self.estimate)[moves] / direction[moves]
        if not 0 < reached <= room.min():
            raise ConvergenceError(
                "an end of the interval could not be certified: the weights did not settle. There "
                "may be too few rows, or the statistic may not be smooth there; a larger alpha or "
                "divergence='el' may help"
            )
        if room.min() - reached >= _NEAR_BOUND:
            warn_of_open_end()
        return float(room.min())

    def units(self) -> Units | None:
        return self._units

    @cached_property
    def _units(self) -> Units:
        strata, ranks = self.weighting.strata, np.arange(len(self.mass))
        if not self.design.is_ordered:
            keys = [_rounded(self.weighting.pooled(self.fitted.keys), 11)]
            keys += [_rounded(self.fitted.influence, 5)]
            keys += [] if strata is None else [strata[:, None]]
            ranks = np.unique(np.hstack(keys), axis=0, return_inverse=True)[1].ravel()
        positions, mass = Distinct.of(ranks, self.mass)

        def statistics(masses: Array) -> Array:
            spread = np.zeros((len(masses), len(self.mass)))
            spread[:, positions] = masses
            return np.array([self._resampled(each) for each in spread])

        is_safe = self.weighting.functional.is_thread_safe and isinstance(self.contrast, Linear)
        return Units(statistics, mass, None if strata is None else strata[positions], is_safe)

    def _resampled(self, mass: Array) -> float:
        """Return the statistic of the estimate in a resample; infinite if no weights are found."""
        if not self.df:
            return 0.0
        if (own := self._touch(mass, self.fitted.value)) is None:
            return np.inf
        if not (length := math.sqrt(self.n * own.position @ own.position)):
            return 0.0

        def touch(moved: Array, near: Array) -> Tangent | None:
            return _seen_from(own.position, self._touch(moved, near))

        origin = _seen_from(own.position, own)
        assert origin is not None
        trial, is_reached = TangentSearch(
            touch, origin, mass, self.options, -own.position / length, False, _RESAMPLE_TOLERANCE
        ).in_stages(length)
        return trial.statistic if trial is not None and is_reached else np.inf


def _seen_from(position: Array, tangent: Tangent | None) -> Tangent | None:
    return tangent and Tangent(tangent.rows - position, tangent.position - position, tangent.value)


def _rounded(columns: Array, digits: int) -> Array:
    return np.round(columns / np.abs(columns).max(axis=0, initial=1e-300), digits)
