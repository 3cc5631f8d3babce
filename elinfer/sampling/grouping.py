"""Which rows make up each independent unit, for sums over a unit's terms."""

from functools import cached_property

import numpy as np

from elinfer.arrays import Array, Matrix
from elinfer.sampling.design import Design, Pooling


class Grouping:
    """Every row is a unit. Its mass counts copies of it, or else is a survey's weight."""

    is_pooled = False
    #: Each row's cluster, if the units are clusters.
    codes: Array | None = None
    weights: Array | None = None

    def __init__(self, mass: Array | None, is_weighted: bool = False) -> None:
        self.weights = mass if is_weighted else None
        #: How many units each stands for, or None for one.
        self.mass = mass if self.weights is None else 1.0 * (self.weights > 0)

    def add(self, values: Array, power: int = 1) -> Array:
        """Return each unit's sum of values that hold so many factors of a survey's weight."""
        return values if self.weights is None else values * self.weights**power

    def products(self, factor: Array, columns: Array, power: int) -> Array:
        """Return each unit's sums of some n×p columns times one factor."""
        return self.add(columns.T * factor, power).T

    def rows_of(self, unit: int) -> Array | None:
        """Return the positions of a cluster's rows, if they are at hand."""
        return None if self.codes is None else np.flatnonzero(self.codes == unit)

    def total(self, values: Array, factors: Array | None = None) -> Array:
        """Sum each row of values over the units, times factors that have one row or as many."""
        if factors is None:
            return values.sum(axis=1) if self.mass is None else values @ self.mass
        if len(factors) > 1:
            return self.total(values * factors)
        return values @ (factors[0] if self.mass is None else factors[0] * self.mass)


class Clustered(Grouping):
    """Clusters, numbered from 0. A row numbered -1 has no mass."""

    is_pooled = True
    codes: Array

    def __init__(self, codes: Array, mass: Array | None, is_weighted: bool = False) -> None:
        self.codes = np.maximum(codes, 0)
        self._row_mass = (codes >= 0) * (1.0 if mass is None else mass)
        self.weights = mass if is_weighted else None
        is_present = np.bincount(self.codes, self._row_mass) > 0
        self.mass, self._count = None if is_present.all() else 1.0 * is_present, len(is_present)

    def _members(self, factor: Array | float, power: int) -> Matrix:
        from scipy.sparse import csc_array

        mass = self._row_mass
        entries = factor * (mass if self.weights is None else mass**power * (mass > 0))
        return csc_array((entries, self.codes, self._ends), (self._count, len(mass)))

    @cached_property
    def _ends(self) -> Array:
        return np.arange(len(self.codes) + 1)

    def add(self, values: Array, power: int = 1) -> Array:
        return (self._members(1.0, power) @ values.T).T

    def products(self, factor: Array, columns: Array, power: int) -> Array:
        return self._members(factor, power) @ columns


class Pools(Grouping):
    """The units of any pooling design, scaled so that they add up to the rows' sum."""

    is_pooled = True

    def __init__(self, design: Pooling, mass: Array | None, n_rows: int) -> None:
        self.design, self.mass = design, design.mass
        total = n_rows if mass is None else mass.sum()
        self._scale = total / self.total(design.pool(np.ones((1, n_rows))))[0]

    def add(self, values: Array, power: int = 1) -> Array:
        return self._scale * self.design.pool(values)

    def rows_of(self, unit: int) -> Array:
        shares = np.abs(self.design.spread(np.eye(1, self.design.count, unit))[0])
        return np.flatnonzero(shares > 1e-6 * shares.max())


def grouping_of(design: Design, mass: Array | None, n_rows: int) -> Grouping:
    """Return the units that a design gives the program."""
    if not isinstance(design, Pooling):
        return Grouping(mass)
    if design.clusters is None:
        return Pools(design, mass, n_rows)
    return Clustered(design.clusters, mass)
