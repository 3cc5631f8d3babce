"""Sums over pairs of different rows or clusters, through a projection P with an n×K factor.

Columns are stored as rows, times the roots of their weights. No n×n matrix is formed.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.design import Design, Pooling, membership
from elinfer.sampling.leverage import kept_share
from elinfer.sampling.variance import Sandwich


class Known(NamedTuple):
    """The exogenous regressors, as orthonormal rows, and whatever was absorbed before them."""

    axes: Array
    absorbed: Absorbed | None

    def residuals(self, column: Array) -> Array:
        if self.absorbed is not None:
            roots = np.sqrt(self.absorbed.weights)
            column = self.absorbed.residuals(column / np.where(roots > 0, roots, 1.0)) * roots
        return column - self.axes @ column @ self.axes

    def spanned(self, column: Array, units: Array) -> Array:
        """Return the squared length of the projection of each unit's part of a column."""
        own = np.sum((membership(units, units.max() + 1, column) @ self.axes.T) ** 2, axis=1)
        return own if self.absorbed is None else own + self.absorbed.spanned(column, units)


class Units:
    """Rows or clusters. Under two-way clusters, the cells of both count with a `sign` of −1."""

    def __init__(self, codes: Array | None, sign: int, counts: Array) -> None:
        #: The copies of a row are units of their own.
        self.copies = counts if codes is None else np.ones(codes.max() + 1)
        self.is_pooled, self.sign = codes is not None, sign
        self.codes = np.arange(len(counts)) if codes is None else np.maximum(codes, 0)

    def sums(self, factor: Array, columns: Array) -> Array:
        """Return each unit's sums of some n×K columns, times one factor."""
        return membership(self.codes, len(self.copies), factor) @ columns

    def variance(self, terms: Array) -> float:
        return self.sign * float(np.sum(np.bincount(self.codes, terms) ** 2 / self.copies))

    def kept(self, factor: Array, known: Known) -> Array:
        """Return the share of each unit's instruments that partialling out leaves to it."""
        if not self.is_pooled:
            return kept_share(known.spanned(np.ones(len(factor)), self.codes) / self.copies)
        sizes = np.bincount(self.codes, np.einsum("ij,ij->i", factor, factor))
        spanned = sum(known.spanned(each, self.codes) for each in factor.T)
        return kept_share(spanned / np.maximum(sizes, 1e-14 * sizes.max()))


def units_of(design: Design, counts: Array) -> list[Units]:
    groupings = [design.clusters]
    if isinstance(design, Sandwich):
        groupings = list(design.groupings)
    elif isinstance(design, Pooling) and design.clusters is None:
        # Units that overlap, as blocks do, are cut into runs that do not.
        places = design.spread(1.0 * np.arange(design.count)) / design.spread(np.ones(design.count))
        groupings = [
            np.rint(places * (1 if design.mass is None else design.mass.mean())).astype(int)
        ]
    return [Units(*each, counts) for each in zip(groupings, (1, 1, -1), strict=False)]


class Pairs:
    """P less each unit's own part, which is enlarged by what partialling out has taken of it."""

    def __init__(self, factor: Array, known: Known, units: list[Units]) -> None:
        self.factor, self.known, self.units = factor, known, units
        self.kept = [each.kept(factor, known) for each in units]
        sizes = np.einsum("ij,ij->i", factor, factor)
        #: The share that partialling out leaves of a typical unit's variance.
        self.typical = float(np.average(self.kept[0][units[0].codes], weights=sizes))

    def others(self, column: Array) -> Array:
        """Return what the instruments fit of a column in each unit, from the other units."""
        own = np.zeros(len(column))
        for units, kept in zip(self.units, self.kept, strict=True):
            sums = units.sums(column / (kept * units.copies)[units.codes], self.factor)
            sums = sums[units.codes] if units.is_pooled else sums
            own += units.sign * np.einsum("ij,ij->i", self.factor, sums)
        return self.factor @ (column @ self.factor) - self.known.residuals(own)

    def products(self, columns: Array) -> Array:
        """Return Σ (a_g′P_gk c_k)(b_k′P_kg d_g) over pairs of units, with the axes a, c, b, d."""
        count, width = len(columns), self.factor.shape[1]
        crossed, found = np.zeros((count, count, width, width)), np.zeros((count,) * 4)
        for units, kept in zip(self.units, self.kept, strict=True):
            scales = 1 / np.sqrt(kept * units.copies)[units.codes]
            sums = [units.sums(each * scales, self.factor) for each in columns]
            own = np.empty((count, count, len(kept)))
            for a, c in combinations_with_replacement(range(count), 2):
                crossed[a, c] += units.sign * (sums[a].T @ sums[c])
                crossed[c, a] = crossed[a, c].T
                own[a, c] = own[c, a] = np.einsum("ij,ij->i", sums[a], sums[c])
            found -= units.sign * np.tensordot(own / units.copies, own, (2, 2))
        return found + np.einsum("adij,cbij->acbd", crossed, crossed)

    def misfit(self, both: Array, products: Array) -> tuple[float, int]:
        """Return Chao and others' J and its df, at the combination of `both` that fits best."""
        from scipy.linalg import eigh

        scales = np.linalg.norm(both, axis=1)
        scales[scales == 0] = 1.0
        form = np.array([*map(self.others, both)]) @ both.T / scales / scales[:, None]
        gram = both @ both.T / scales / scales[:, None] + 1e-14 * np.eye(len(both))
        least, weights = eigh(form, gram, subset_by_index=(0, 0))
        variance = np.einsum("acbd,a,c,b,d", products, *[weights[:, 0] / scales] * 4)
        # After a ridge, the χ² law with the same skewness has fewer degrees of freedom.
        values = np.einsum("ij,ij->j", self.factor, self.factor)
        count = max(round(np.sum(values**2) ** 3 / np.sum(values**3) ** 2), len(both))
        statistic = count + least[0] * np.sqrt(count / variance) if variance > 0 else 0.0
        return max(float(statistic), 0.0), count - len(both) + 1
