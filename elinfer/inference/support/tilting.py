"""Empirical likelihood for a sum of independent means, with weight allowed at the support's ends.

To move a mean towards an end, a row at distance d from that end gets the weight 1/(γ + t·d). The
pull t is the multiplier of the hypothesis, and so is common to the samples. γ makes the weights sum
to 1, but cannot fall below 0: what the rows then lack goes to the end itself.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError
from elinfer.inference.crossings import rising_root

_STRONGEST_PULL = 1e300
_MAX_STEPS = 200


@dataclass(eq=False)
class Bounded:
    """One column of independent rows, with their counts and their support."""

    values: Array
    mass: Array
    low: float
    high: float

    @cached_property
    def n(self) -> float:
        return float(self.mass.sum())

    @cached_property
    def distinct(self) -> tuple[Array, Array]:
        """The values that were seen, in order, and the share of each."""
        is_seen = self.mass > 0
        values, places = np.unique(self.values[is_seen], return_inverse=True)
        return values, np.bincount(places, self.mass[is_seen]) / self.n

    @cached_property
    def mean(self) -> float:
        values, shares = self.distinct
        return float(min(values[0] + shares @ (values - values[0]), values[-1]))

    @cached_property
    def error(self) -> float:
        values, shares = self.distinct
        return float(np.hypot.reduce(np.sqrt(shares / self.n) * np.abs(values - self.mean)))

    def end(self, side: int) -> float:
        return self.high if side > 0 else self.low


class Tilt(NamedTuple):
    """Where a pull has taken a mean."""

    #: From the mean to the end, in units of the support's width.
    distance: float
    statistic: float


class _Approach:
    """One column on its way to an end. Distances count from the nearest row, to keep digits."""

    def __init__(self, column: Bounded, side: int, width: float) -> None:
        values, self.shares = column.distinct
        first = -1 if side > 0 else 0
        self.n, self.nearest, self.least = column.n, values[first], self.shares[first]
        self.distances = np.abs(values - self.nearest) / width
        self.gap = abs(column.end(side) - self.nearest) / width
        self.typical = self.shares @ self.distances

    def level(self, pull: float) -> float:
        """Return c, such that the weights are share/(c + pull·distance/n)."""
        slope = pull / self.n
        # The harmonic mean of the denominators is concave in c, so Newton's method rises to 1.
        level = max(self.least, 1 - slope * self.typical, slope * self.gap)
        for _ in range(_MAX_STEPS):
            ratios = 1 / (level + slope * self.distances)
            if (total := self.shares @ ratios) <= 1:
                return float(level)
            step = total * (total - 1) / (self.shares @ ratios**2)
            if step <= 1e-14 * level:
                return float(level + step)
            level += step
        raise ConvergenceError("the weights within the support did not converge")

    def tilt(self, pull: float) -> Tilt:
        denominators = self.level(pull) + pull / self.n * self.distances
        distance = self.shares @ ((self.distances + self.gap) / denominators)
        return Tilt(float(distance), float(2 * self.n * (self.shares @ np.log(denominators))))


class Path:
    """The likeliest weights as the sum of the columns' means moves down (−1) or up (1)."""

    def __init__(self, columns: Sequence[Bounded], side: int) -> None:
        self.columns, self.side = columns, side
        self.end = sum(each.end(side) for each in columns)
        self.width = sum(each.high - each.low for each in columns)
        self._approaches = [_Approach(each, side, self.width) for each in columns]

    def _tilt(self, pull: float) -> Tilt:
        return Tilt(*map(sum, zip(*(each.tilt(pull) for each in self._approaches), strict=True)))

    def _pull(self, excess: Callable[[Tilt], float]) -> float:
        """Return the pull at which an increasing function reaches zero."""
        # At the strongest pull the sum is at the end, as far as floats can tell.
        first = min(each.n for each in self.columns)
        return rising_root(lambda pull: excess(self._tilt(pull)), first, _STRONGEST_PULL)[0]

    def pull_to(self, value: float) -> float:
        """Return the pull that takes the sum to a value; infinite if none does."""
        room = self.side * (self.end - value) / self.width
        if room < 0 or (room == 0 and self._tilt(0.0).distance > 0):
            return math.inf
        return self._pull(lambda tilt: room - tilt.distance)

    def statistic(self, value: float) -> float:
        pull = self.pull_to(value)
        if pull in (0, math.inf):
            return pull
        return max(self._tilt(pull).statistic, 0.0)

    def crossing(self, critical: float) -> float:
        """Return the value at which the statistic reaches a critical value."""
        if critical == math.inf or self._tilt(0.0).distance == 0:
            return self.end
        pull = self._pull(lambda tilt: tilt.statistic - critical)
        return self.end - self.side * self.width * self._tilt(pull).distance

    def weights(self, pull: float) -> Array:
        """Return the weight of each row of a single column."""
        (column,), (approach,) = self.columns, self._approaches
        distances = np.abs(column.values - approach.nearest) / self.width
        return column.mass / (column.n * approach.level(pull) + pull * distances)
