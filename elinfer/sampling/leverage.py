"""By how much fitting margins, or just a mean, has shrunk each unit's residual.

With weights c and the hat matrix H = X(X′CX)⁻¹X′C, independent errors of one size leave a squared
residual the share 1 − 2Hᵢᵢ + Σⱼ Hᵢⱼ² of their variance. A cluster counts as its weighted mean row.
"""

from dataclasses import dataclass

import numpy as np

from elinfer.arrays import Array, Matrix, is_sparse, to_dense
from elinfer.data.dataset import Chunk, Lookup, Reader
from elinfer.sampling.design import membership
from elinfer.sampling.stages import Stages

# A residual that is fitted exactly says nothing of its error, however much it is enlarged.
LEAST_KEPT = 1e-10
_CELLS_AT_ONCE = 2**22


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
        return np.sqrt((1 - 1 / max(self.n_units, 2)) / np.maximum(kept, LEAST_KEPT))

    def __call__(self, chunk: Chunk) -> Array:
        return self.factors(self.columns(chunk), chunk[self.weights])


def cluster_leverage(regressors: Array, slopes: Array, clusters: Array) -> Array:
    """Return each cluster's leverage on linear functions of a regression's coefficients.

    The regressors are orthonormal rows. An estimate is Σ aᵢeᵢ, and the fit removes the part of a
    cluster's a that the regressors span. The leverage is 1 on a term that only one cluster has.
    """
    members = membership(clusters, clusters.max() + 1)
    leverage = np.empty((members.shape[0], len(slopes)))
    for column, a in zip(leverage.T, slopes @ regressors, strict=True):
        spanned = np.sum((members @ (regressors * a).T) ** 2, axis=1)
        column[:] = spanned / np.maximum(members @ a**2, 1e-300)
    for cluster in np.flatnonzero(members @ np.sum(regressors**2, axis=0) > 1 - 1e-8):
        own = regressors[:, clusters == cluster]
        values, vectors = np.linalg.eigh(own @ own.T)
        confined = np.linalg.norm(slopes @ vectors[:, values > 1 - 1e-8], axis=1)
        leverage[cluster, confined > 1e-6 * np.linalg.norm(slopes, axis=1)] = 1.0
    return leverage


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
