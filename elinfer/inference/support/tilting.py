"""Empirical likelihood with known limits and known means: weight may lie where no row does.

A limit makes some column non-negative, such as the distance to an end. Call it a slack. The weight
that the rows leave can go to any corner of the support, so it asks of them only that no slack's
weighted sum pass its mean. Slacks number two for each column, where corners would number 2ᵈ.

A row then gets the weight 1/(γ′k + t·d). Here k holds its slacks of known mean, and d is its
distance from the end that the hypothesis moves towards. The pull t is the multiplier of the
hypothesis, and so is common to independent samples. The levels γ cannot fall below 0.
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
from elinfer.resources import spans

_STRONGEST_PULL = 1e300
_MAX_STEPS = 500
#: So many rows' slacks stay in the processor's cache.
_ROWS_AT_ONCE = 2**13


class Slacks:
    """Some rows' non-negative columns, k×n, whose means are known. At least, 1 has the mean 1."""

    def __init__(self, mass: Array, values: Array | None = None, means: Array | None = None):
        self.mass, self.n = mass, float(mass.sum())
        self.shares, means = mass / self.n, np.ones(1) if means is None else means
        self.scaled = np.ones((1, len(mass))) if values is None else values / means[:, None]
        #: With a parameter's own two, how many slacks there are that the others do not add up to.
        self.count = 2 if values is None else 2 + len(means)
        self.levels, denominators = self.solve(0.0, means / means.sum())
        #: Each row's weight over its share, if only the known means are imposed.
        self.ratios, self.misfit = 1 / denominators, self.statistic(denominators)

    def statistic(self, denominators: Array) -> float:
        return float(2 * (self.mass @ np.log(denominators)))

    def solve(self, pulled: Array | float, levels: Array) -> tuple[Array, Array]:
        """Maximize mean log(γ′k + pulled) − Σγ over γ ≥ 0. Return γ and the rows' γ′k + pulled."""
        denominators = levels @ self.scaled + pulled
        for _ in range(_MAX_STEPS):
            slopes, curvature = np.full(len(levels), -1.0), np.zeros((len(levels),) * 2)
            for rows in spans(len(denominators), _ROWS_AT_ONCE):
                ratios = self.scaled[:, rows] / denominators[rows]
                slopes += ratios @ self.shares[rows]
                curvature += (ratios * self.shares[rows]) @ ratios.T
            step = _newton_step(curvature, slopes, levels)
            if (step < -levels / 2).any():  # A step that halves no denominator is sure to rise.
                step /= max(-2 * (step @ self.scaled / denominators).min(), 1.0)
            levels = np.maximum(levels + step, 0.0)
            denominators = levels @ self.scaled
            denominators += pulled
            if slopes @ step <= 1e-15:
                return levels, denominators
        raise ConvergenceError("the weights within the support did not converge")

    @cached_property
    def axes(self) -> Array:
        """Combinations of the slacks that are centred and whitened under the weights."""
        weights = self.shares * self.ratios
        centred = self.scaled - (self.scaled @ weights / weights.sum())[:, None]
        sizes, axes = np.linalg.eigh((centred * weights) @ centred.T)
        is_kept = sizes > 1e-12 * max(sizes[-1], 1.0)
        return (axes[:, is_kept] / np.sqrt(sizes[is_kept])).T @ centred

    def influence(self, centred: Array) -> Array:
        """Return what the known means leave of a column, times each row's relative weight."""
        left = centred - (self.axes @ (centred * self.shares * self.ratios)) @ self.axes
        return left * self.ratios * (np.abs(left).max() > 1e-9 * np.abs(centred).max())


def _newton_step(curvature: Array, slopes: Array, levels: Array) -> Array:
    """Return the step that keeps the levels at 0 or more."""
    from scipy.linalg.lapack import dposv

    step, free = np.zeros(len(levels)), ((levels > 0) | (slopes > 0)).nonzero()[0]
    if free.size:  # Slacks may be collinear, or zero in every row, and so need a small ridge.
        curvature.flat[:: len(levels) + 1] += 1e-11 * np.maximum(curvature.diagonal(), 1.0)
        root, step[free], _ = dposv(curvature[free[:, None], free], slopes[free])
        if (step < -levels).any():
            from scipy.optimize import nnls

            root = np.triu(root)
            step[free] = nnls(root, root @ (levels + step)[free])[0] - levels[free]
    return step


@dataclass(eq=False)
class Bounded:
    """One mean of independent rows, with its limits."""

    slacks: Slacks
    mean: float
    influence: Array
    low: float
    high: float
    #: The two slacks whose means are the distances from this mean to `low` and to `high`.
    distances: tuple[Array, Array]

    @cached_property
    def error(self) -> float:
        size = np.abs(self.influence).max() or 1.0
        return float(size * np.sqrt(self.slacks.shares @ (self.influence / size) ** 2 / self.n))

    @property
    def n(self) -> float:
        return self.slacks.n


class Tilt(NamedTuple):
    """Where a pull has taken a mean."""

    #: From the mean to the end, in units of the support's width.
    distance: float
    statistic: float


class _Approach:
    """One mean on its way to an end. Each solve starts between its neighbours."""

    def __init__(self, column: Bounded, side: int, width: float) -> None:
        self.slacks, self.distances = column.slacks, column.distances[int(side > 0)] / width
        self._levels = {0.0: self.slacks.levels}
        weights = self.slacks.shares * self.slacks.ratios
        self._tilts = {0.0: Tilt(float(self.distances @ weights), 0.0)}

    def denominators(self, pull: float) -> Array:
        pulls, levels = zip(*sorted(self._levels.items()), strict=True)
        start = np.array([np.interp(pull, pulls, each) for each in np.transpose(levels)])
        self._levels[pull], found = self.slacks.solve(pull / self.slacks.n * self.distances, start)
        return found

    def tilt(self, pull: float) -> Tilt:
        if pull not in self._tilts:
            slacks, found = self.slacks, self.denominators(pull)
            distance = float(slacks.shares @ (self.distances / found))
            self._tilts[pull] = Tilt(distance, max(slacks.statistic(found) - slacks.misfit, 0.0))
        return self._tilts[pull]


class Path:
    """The likeliest weights as the sum of independent means moves down (−1) or up (1)."""

    def __init__(self, columns: Sequence[Bounded], side: int) -> None:
        self.columns, self.side = columns, side
        self.end = sum(each.high if side > 0 else each.low for each in columns)
        self.width = sum(each.high - each.low for each in columns)

    def _search(
        self, excess: Callable[[Tilt], float], tolerance: float, errors: float = 3.0
    ) -> tuple[float, Tilt]:
        """Return the pull at which a rising function is zero, about so many standard errors out."""
        approaches = [_Approach(each, self.side, self.width) for each in self.columns]

        def tilt(pull: float) -> Tilt:
            return Tilt(*map(sum, zip(*(each.tilt(pull) for each in approaches), strict=True)))

        def miss(pull: float) -> float:
            return found if abs(found := excess(tilt(pull))) > tolerance else 0.0

        if tilt(0.0).distance == 0:
            return 0.0, tilt(0.0)
        first = errors / np.hypot.reduce([x.error / self.width + 1 / x.n for x in self.columns])
        # At the strongest pull the sum is at the end, as far as floats can tell.
        pull = rising_root(miss, first, _STRONGEST_PULL)[0]
        return pull, tilt(pull)

    def pull_to(self, value: float) -> tuple[float, float]:
        """Return the pull that takes the sum to a value, and its statistic. Both may be inf."""
        room = self.side * (self.end - value) / self.width
        if room <= 0:
            is_there = not room and not self._search(lambda tilt: 1.0, 0.0)[1].distance
            return (0.0, 0.0) if is_there else (math.inf, math.inf)
        pull, tilt = self._search(lambda at: (room - at.distance) / (room + at.distance), 1e-13)
        return pull, tilt.statistic

    def crossing(self, critical: float) -> float:
        """Return the value at which the statistic reaches a critical value."""
        if critical == math.inf:
            return self.end
        goal = math.sqrt(critical)
        pull, tilt = self._search(lambda at: math.sqrt(at.statistic) - goal, 1e-5, 1.1 * goal)
        # The statistic's slope in the distance is −2·pull, which doubles the digits at no cost.
        rest = (critical - tilt.statistic) / (2 * pull) if pull else 0.0
        return self.end - self.side * self.width * (tilt.distance - rest)

    def weights(self, pull: float) -> Array:
        """Return the weight of each row of a single sample."""
        (column,) = self.columns
        return column.slacks.shares / _Approach(column, self.side, self.width).denominators(pull)
