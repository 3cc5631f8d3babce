"""The program of exponential tilting, read the other way: what a given cost can buy.

Its statistic is 2n(1 − exp(−r)) for a Kullback–Leibler divergence r. So the worst case is the end
of an interval with that critical value, and the least shift is the statistic of a test.
"""

import math
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError
from elinfer.inference.functional.search import Tangent, TangentSearch, Trial
from elinfer.inference.functional.weighting import FAILURES
from elinfer.inference.options import Options
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.program.divergences import ET

#: More than all weight on one row costs.
FARTHEST = 30.0
# In standard errors; and per standard deviation, where a tilt has left only the largest values.
_TOLERANCE, _STEEPEST = 1e-7, 1e9


class Tilt(NamedTuple):
    """Weights exp(λ·values), relative to the sample's. Their mean is 1."""

    ratios: Array
    multiplier: float
    radius: float
    mean: float
    #: Whether the weight has all gone to the largest values, before the goal was reached.
    is_spent: bool = False


def tilt(values: Array, shares: Array, radius: float = np.inf, mean: float = np.inf) -> Tilt:
    """Raise the mean of one column until the divergence or the mean reaches its goal."""
    from scipy.optimize import brentq

    top = values[shares > 0].max()
    below = np.minimum(values - top, 0.0)

    @cache
    def at(multiplier: float) -> Tilt:
        ratios = np.exp(multiplier * below)
        ratios /= (total := shares @ ratios)
        gap = shares @ (ratios * below)
        return Tilt(ratios, multiplier, max(multiplier * gap - math.log(total), 0.0), top + gap)

    def excess(multiplier: float) -> float:
        found = at(multiplier)
        return max(math.sqrt(found.radius) - math.sqrt(radius), found.mean - mean)

    spread = math.sqrt(shares @ (below - shares @ below) ** 2)
    if not spread or excess(0.0) >= 0:
        return at(0.0)
    low, high = 0.0, min(2 * math.sqrt(radius), 1.0) / spread
    while excess(high) <= 0:
        if not high * spread < _STEEPEST:
            return at(high)._replace(is_spent=True)
        low, high = high, 4 * high
    return at(brentq(excess, low, high, xtol=1e-11 * high))


class _Search(TangentSearch):
    """One column's program has a closed form, which also holds at the edge of the rows' range."""

    def _solve(self, rows: Array, goal: float, near: Trial | None) -> Trial | None:
        n, (unit,) = self.mass.sum(), self.direction
        radius = -math.log1p(-(goal**2) / (2 * n)) if self.seeks_end and goal**2 < 2 * n else np.inf
        found = tilt(rows[:, 0] / unit, self.mass / n, radius, np.inf if self.seeks_end else goal)
        if not self.seeks_end and found.mean < goal * (1 - 1e-9):
            return None
        if found.is_spent and near and near.mass @ (found.mean - rows[:, 0] / unit) < _TOLERANCE:
            return near._replace(rows=rows)  # It is at a limit already, as an area of 1 is.
        statistic = -2 * n * math.expm1(-found.radius)
        mass = self.mass * found.ratios * math.exp(-found.radius)
        answer = found.mean if self.seeks_end else math.sqrt(statistic)
        return Trial(rows, found.mean, statistic, np.array([found.multiplier / unit]), mass, answer)


class Shifted(NamedTuple):
    """One estimate in a shifted population."""

    shares: Array
    value: float
    #: Each row's influence there. Its mean under the shares is zero.
    influence: Array

    @classmethod
    def of(cls, rows: Reweighted, shares: Array) -> "Shifted":
        with np.errstate(all="ignore"):
            (value,), (gradient,) = rows.touch(shares)
            gradient = np.where(rows.mass > 0, gradient, 0.0)
            return cls(shares, float(value), gradient - shares @ gradient)


def shift(rows: Reweighted, own: Shifted, side: int, radius: float, value: float) -> Shifted | None:
    """Go to one side until a value, which is the parameter's limit if the radius is finite.

    Return None if no weights reach the value, and no radius ends the way sooner.
    """
    n, spread = rows.mass.sum(), math.sqrt(own.shares @ own.influence**2)

    def tangent(found: Shifted) -> Tangent:
        position = np.array([(found.value - own.value) / spread])
        return Tangent(found.influence[:, None] / spread + position, position, position)

    def touch(mass: Array, near: Array) -> Tangent | None:
        try:
            found = tangent(Shifted.of(rows, mass / mass.sum()))
        except FAILURES:
            return None
        # A ratio that passes its pole comes back from the other side.
        is_sound = np.isfinite(found.rows).all() and side * found.position[0] > -_TOLERANCE
        return found if is_sound else None

    seeks_end, unit = radius < np.inf, np.array([side / math.sqrt(n)])
    goal = (value - own.value) / spread / unit[0]
    goal = math.sqrt(-2 * n * math.expm1(-min(radius, FARTHEST))) if seeks_end else goal
    if not goal:
        return own
    search = _Search(touch, tangent(own), rows.mass, Options(ET), unit, seeks_end, _TOLERANCE)
    trial, is_reached = search.run(goal)
    if trial is not None and is_reached:
        # At a kink the weights belong to a mixture of tangents, which only the trial has.
        shares, influence = trial.mass / trial.mass.sum(), trial.rows[:, 0] * spread
        return Shifted.of(rows, shares)._replace(influence=influence - shares @ influence)
    reached = own if trial is None else Shifted.of(rows, trial.mass / trial.mass.sum())
    if seeks_end and abs(reached.value - value) < 1e-4 * spread:
        return reached._replace(influence=0 * own.influence)
    with suppress(ConvergenceError):
        farthest = None if seeks_end else shift(rows, own, side, FARTHEST, np.nan)
        if farthest is not None and side * (farthest.value - value) < 0:
            return None
    raise ConvergenceError(
        f"the estimate could be followed only to {reached.value:.6g}, at a radius of "
        f"{divergence(reached.shares, own.shares):.4g}. Further out it may be at its limit, or "
        "unbounded, as when a shift makes an instrument irrelevant or leaves a group no weight"
    )


def divergence(shares: Array, own: Array) -> float:
    from scipy.special import rel_entr

    return max(float(rel_entr(shares, own).sum()), 0.0)
