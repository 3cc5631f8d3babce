"""By how much fitting margins, or just a mean, has shrunk each unit's residual.

With weights c and the hat matrix H = X(X′CX)⁻¹X′C, independent errors of one size leave a squared
residual the share 1 − 2Hᵢᵢ + Σⱼ Hᵢⱼ² of their variance. A cluster counts as its weighted mean row.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, Matrix, is_sparse, to_dense
from elinfer.data.dataset import Chunk, Lookup, Reader
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.stages import Stages

# A residual that is fitted exactly says nothing of its error, however much it is enlarged.
_LEAST_KEPT = 1e-10
#: Outside a regression a leverage is rough, so no unit gets more than this.
ROUGH_LEVERAGE = 0.75
_CELLS_AT_ONCE = 2**22
_LEAST_SHARE = 0.1
_MOST_FAR_UNITS = 5


@dataclass(frozen=True, eq=False)
class _ByRow:
    """Reads the factor of each row."""

    weights: Reader
    columns: Reader
    n_units: int
    #: (X′CX)⁻¹, and the same on both sides of X′C²X. The intercept comes first.
    inverse: Array
    sandwich: Array

    def factors(self, rows: Matrix, weights: Array) -> Array:
        kept = 1 - 2 * weights * _quadratic(rows, self.inverse) + _quadratic(rows, self.sandwich)
        # The design's variance has already allowed for one mean.
        return np.sqrt((1 - 1 / max(self.n_units, 2)) / np.maximum(kept, _LEAST_KEPT))

    def __call__(self, chunk: Chunk) -> Array:
        return self.factors(self.columns(chunk), chunk[self.weights])


class Leverage:
    """The rows' or the clusters' leverage on linear functions of a regression's coefficients.

    The regressors are orthonormal rows, free of any absorbed effects. An estimate is Σ aᵢeᵢ, and
    the fit removes the part of a cluster's a that the regressors and the effects span.
    """

    def __init__(
        self, regressors: Array, clusters: Array | None, absorbed: Absorbed | None = None
    ) -> None:
        self.regressors, self.clusters, self.absorbed = regressors, clusters, absorbed
        self._own = np.einsum("ij,ij->j", regressors, regressors)
        if clusters is not None:
            # Rows of no cluster have no mass, and so add nothing to the one they join.
            self._codes = np.maximum(clusters, 0)
            self._is_nested = absorbed is not None and absorbed.is_nested(self._codes)

    def of(self, slopes: Array) -> Array:
        """Return a column for each function, or one for all. It is 1 where a unit has a term."""
        if self.clusters is None:
            return self._of_rows
        from scipy.sparse import csc_array

        codes, ends = self._codes, np.arange(len(self._codes) + 1)
        leverage = np.empty((codes.max() + 1, len(slopes)))
        for column, a in zip(leverage.T, slopes @ self.regressors, strict=True):
            members = csc_array((a, codes, ends), (len(leverage), len(codes)))
            spanned = np.sum((members @ self._columns) ** 2, axis=1)
            if self.absorbed is not None:
                spanned += self.absorbed.spanned(a, codes, self._is_nested)
            # A cluster that the estimate does not use has an a of mere rounding.
            column[:] = spanned / np.maximum(members @ a, 1e-14 * (a @ a) + 1e-300)
        units, directions = self.confined
        found, functions = np.nonzero(
            np.abs(directions @ slopes.T) > 1e-6 * np.linalg.norm(slopes, axis=1)
        )
        leverage[units[found], functions] = 1.0
        return leverage

    @cached_property
    def _columns(self) -> Array:
        return np.ascontiguousarray(self.regressors.T)

    @cached_property
    def _of_rows(self) -> Array:
        if self.absorbed is None:
            return self._own[:, None]
        n = len(self._own)
        return (self._own + self.absorbed.spanned(np.ones(n), np.arange(n)))[:, None]

    @cached_property
    def confined(self) -> tuple[Array, Array]:
        """Units, and for each a combination of the regressors that only it tells anything about."""
        # Absorbing spreads one unit's term over the others, but leaves it a fair share.
        least = 1 - 1e-8 if self.absorbed is None else _LEAST_SHARE
        shares = self._own if self.clusters is None else np.bincount(self._codes, self._own)
        units, directions = [], [np.empty((0, len(self.regressors)))]
        for unit in np.flatnonzero(shares > least):
            rows = [unit] if self.clusters is None else np.flatnonzero(self.clusters == unit)
            _, values, vectors = np.linalg.svd(self.regressors[:, rows].T, full_matrices=False)
            found = vectors[values**2 > least]
            if len(found) and self.absorbed is not None:
                found = self._lost_without(rows, self.absorbed)
            units += [unit] * len(found)
            directions.append(found)
        return np.array(units, dtype=int), np.vstack(directions)

    def _lost_without(self, rows: Any, absorbed: Absorbed) -> Array:
        """Return the combinations that the effects absorb, once some rows are left out."""
        rest, roots = absorbed.without(rows), np.sqrt(absorbed.weights)
        left = np.array([*map(rest.residuals, self.regressors / np.where(roots > 0, roots, 1.0))])
        values, vectors = np.linalg.eigh((left * rest.weights) @ left.T)
        return vectors[:, values < 1e-8].T


def orthonormal(regressors: Array) -> tuple[Array, Array]:
    """Return orthonormal rows with the same span, and the matrix that made them so."""
    values, vectors = np.linalg.eigh(regressors @ regressors.T)
    is_signal = values > 1e-14 * values[-1]
    whitening = vectors[:, is_signal] / np.sqrt(values[is_signal])
    return whitening.T @ regressors, whitening


def kept_share(leverage: Array, copies: Array | float = 1.0) -> Array:
    """Return the share of a unit's variance that fitting leaves. Copies share their leverage."""
    return np.maximum(1 - leverage / np.maximum(copies, 1), _LEAST_KEPT)


class FarUnits(NamedTuple):
    """Some units, their leverages, and the highest leverage in the regression without them."""

    places: Array
    leverages: Array
    highest: float
    #: Their part in the variance of some functions of the coefficients, if all errors were alike.
    share: float = 0.0


def far_units(regressors: Array, clusters: Array | None, copies: Array | None) -> FarUnits | None:
    """Take out the units with a leverage above one half, each of which may hide the next.

    Return None if there are none, or if the regression cannot do without them. A cluster's
    leverage is that on its most exposed combination of the regressors.
    """
    far: dict[int, float] = {}
    while len(far) <= _MOST_FAR_UNITS:
        leverage = np.einsum("ij,ij->j", regressors, regressors)
        if clusters is not None:
            leverage = np.bincount(clusters, leverage)
            for unit in np.flatnonzero(leverage > 0.5):
                leverage[unit] = np.linalg.norm(regressors[:, clusters == unit], 2) ** 2
        elif copies is not None:
            leverage /= np.maximum(copies, 1)
        if (highest := float(leverage.max())) <= 0.5:
            return FarUnits(np.array([*far]), np.array([*far.values()]), highest) if far else None
        if highest > 1 - _LEAST_KEPT:
            break
        far[int(leverage.argmax())] = highest
        units = np.arange(regressors.shape[1]) if clusters is None else clusters
        regressors = np.linalg.qr((regressors * (units != leverage.argmax())).T).Q.T
    return None


def is_negligible(n_columns: int, n: float) -> bool:
    """Whether a fit of an intercept and so many columns to n units hardly shrinks a residual."""
    return n_columns + 1 < 1e-3 * n


def unshrinking(stages: Stages, weights: Reader, columns: Reader, inverse: Array) -> Reader:
    """Return a reader of the factors that undo the shrinkage, given (X′CX)⁻¹."""

    def weighted(chunk: Chunk) -> Matrix:
        return _scaled(columns(chunk), chunk[weights])

    def by_row(gram: Array) -> _ByRow:
        return _ByRow(weights, columns, stages.n_units, inverse, inverse @ gram @ inverse)

    if not stages.has_clusters:
        return by_row(stages.table.fold(lambda c: _gram(c[weights], weighted(c)), np.add))
    masses, sums = stages.cluster_sums(lambda chunk: chunk[weights]), stages.cluster_sums(weighted)
    means = _scaled(sums, 1 / np.where(masses > 0, masses, 1.0))
    return Lookup(by_row(_gram(masses, sums)).factors(means, masses), stages.clusters)


def _scaled(rows: Matrix, factors: Array) -> Matrix:
    return rows.multiply(factors[:, None]).tocsr() if is_sparse(rows) else rows * factors[:, None]


def _gram(first: Array, others: Matrix) -> Array:
    """Return the inner products of a column and a matrix's columns."""
    cross = first @ others
    return np.block([[first @ first, cross], [cross[:, None], to_dense(others.T @ others)]])


def _quadratic(rows: Matrix, form: Array) -> Array:
    """Return (1, x)′ form (1, x) for each row x."""
    values, step = form[0, 0] + 2 * (rows @ form[0, 1:]), _CELLS_AT_ONCE // len(form) + 1
    inner = np.ascontiguousarray(form[1:, 1:])
    for start in range(0, len(values), step):
        some = rows[start : start + step]
        values[start : start + step] += (some * (some @ inner)).sum(axis=1)
    return values
