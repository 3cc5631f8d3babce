"""Centred rows in their principal axes: at most min(n, d) columns, found once for a fit.

Every ridge statistic is unchanged by a rotation, so none of them needs more than this.
"""

import math
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from elinfer.arrays import Array, Matrix, is_sparse
from elinfer.data.device import computed_beside
from elinfer.inference.penalized.observations import Observations
from elinfer.program import shrinkage
from elinfer.program.blocks import Block
from elinfer.resources import require_memory

#: Takes a vector of the original columns; gives its coordinates and the length of what is left.
Projection = Callable[[Array], tuple[Array, float]]

_EPSILON = np.finfo(float).eps
_LARGEST_WHOLE = 1000
_SMALLEST_BLOCK = 256


class PrincipalAxes:
    """The residuals' principal component scores, in a unit that makes the covariance's trace 1.

    A row seen several times is repeated. The last coordinate is zero for every row: it holds the
    part of a hypothesis that lies outside the rows' span.

    `smallest_rho` is the smallest ridge that will be used, if it is known to be small.
    """

    def __init__(self, rows: Observations, smallest_rho: float | None = None) -> None:
        self.rows, self.n = rows, rows.n
        trace = float(rows.columns.variances.sum())
        self.unit = math.sqrt(trace) or 1.0
        require_memory(self.n, min(rows.matrix.shape), "the penalized test", copies=_copies(rows))
        if trace == 0:
            scores, squares, self._project = _no_axes(rows)
        elif smallest_rho and smallest_rho < 1e-8 * trace:  # The Gram matrix would lose it.
            scores, squares, self._project = _axes_by_svd(rows.densified())
        elif len(rows.counts) <= rows.n_columns:
            scores, squares, self._project = _axes_by_rows(rows)
        else:
            scores, squares, self._project = _axes_by_columns(rows)
        self.rank = len(squares)
        #: The eigenvalues of the scatter matrix.
        self.squares = np.append(squares / self.unit**2, 0.0)
        self.scores = np.zeros((self.n, self.rank + 1))
        scores = scores if self.n == len(scores) else scores[rows.origin]
        np.divide(scores, self.unit, out=self.scores[:, :-1])
        self.sizes, self.group = rows.sizes[rows.origin], rows.group[rows.origin]
        self.loadings, self.members = rows.loadings[rows.origin], rows.members[:, rows.origin]
        #: The squared length of the loadings: n, for one sample without clusters.
        self.information = float(self.loadings @ self.loadings)

    def coordinates(self, departure: Array) -> Array:
        """Return the position on the axes of the estimate less a hypothesis."""
        # Nothing changes this far out, and further on powers would overflow.
        reach = max(np.abs(departure).max() / self.unit / 1e30, 1.0)
        coordinates, rest = self._project(departure / reach / self.unit)
        return np.append(coordinates, 0.0 if self.rank == self.rows.n_columns else rest)

    @cached_property
    def squared_norms(self) -> Array:
        return np.einsum("ij,ij->i", self.scores, self.scores)

    def ledoit_wolf(self, position: Array | None = None) -> float:
        """Return ρ in the data's units: for centred rows, or for those under a hypothesis."""
        norms, square = self.squared_norms, self.squares @ self.squares
        if position is not None:
            length = position @ position
            norms = norms + self.loadings * (2 * self.scores @ position + self.loadings * length)
            square += self.information * (
                2 * self.squares @ position**2 + self.information * length**2
            )
        n, d = self.n, self.rows.n_columns
        rho = shrinkage.ledoit_wolf(norms.mean(), square / n**2, np.mean(norms**2), n, d)
        # It is zero for rows that take only two values, and a ridge must remain.
        return max(rho, 1e-8) * self.unit**2

    def blocks(self, seed: int) -> list[Array]:
        """Split the rows at random, so that no matrix of pairs is much larger than the scores."""
        if self.n <= max(_LARGEST_WHOLE, 2 * self.rank):
            return [np.arange(self.n)]
        rng, count = np.random.default_rng(seed), self.n // max(_SMALLEST_BLOCK, self.rank)
        # A small group is cut into fewer parts, which the blocks then share.
        parts = [
            np.array_split(rng.permutation(group), min(count, max(len(group) // 16, 1)))
            for group in (self.rows.order[each > 0] for each in self.members)
        ]
        return [np.concatenate([each[b % len(each)] for each in parts]) for b in range(count)]


class Metric:
    """The inner product u′(I + scatter/(nρ))⁻¹v, which stays finite when ρ is infinite."""

    def __init__(self, axes: PrincipalAxes, rho: float) -> None:
        self.axes, self.rho = axes, rho
        #: 1/(nρ), which turns an inner product into an entry of the hat matrix.
        self.strength = axes.unit**2 / (axes.n * rho)
        self.damping = 1 / (1 + axes.squares * self.strength)
        self.squared_norms = np.einsum("ij,ij,j->i", axes.scores, axes.scores, self.damping)

    def gram(self, block: Array) -> Array:
        """Return the inner products of some residuals with each other."""
        whitened = self.axes.scores[block] * np.sqrt(self.damping)
        return whitened @ whitened.T

    def products(self, position: Array) -> tuple[Array, float]:
        """Return a position's inner products with each residual, and with itself."""
        damped = self.damping * position
        return self.axes.scores @ damped, float(position @ damped)


def _copies(rows: Observations) -> float:
    """Count the working copies of the scores; matrices of pairs weigh most when they are square."""
    return 3 + 9 * min(rows.matrix.shape) / rows.n


def _leading(matrix: Array, noise: float, home: Any) -> tuple[Array, Array]:
    values, vectors = computed_beside(home, lambda xp, x: xp.linalg.eigh(x), matrix)
    first = np.searchsorted(values, noise)
    return values[first:], vectors[:, first:]


def _project_on_axes(axes: Array, vector: Array) -> tuple[Array, float]:
    coordinates = vector @ axes
    return coordinates, float(np.linalg.norm(vector - axes @ coordinates))


def _project_by_rows(matrix: Matrix, mixing: Array, vector: Array) -> tuple[Array, float]:
    """Project on the axes ``matrix.T @ mixing``, which would be as large as a dense matrix."""
    coordinates = matrix @ vector @ mixing
    return coordinates, math.sqrt(max(vector @ vector - coordinates @ coordinates, 0.0))


def _no_axes(rows: Observations) -> tuple[Array, Array, Projection]:
    axes = np.empty((rows.n_columns, 0))
    return np.empty((len(rows.counts), 0)), np.empty(0), partial(_project_on_axes, axes)


def _kernel(matrix: Matrix, home: Any = None) -> Array:
    """Return the rows' inner products. Sparse columns that many rows share go to BLAS."""
    if not is_sparse(matrix):
        require_memory(len(matrix), len(matrix), "the penalized program", copies=5)
        return computed_beside(home, lambda _, x: [x @ x.T], matrix)[0]
    n = matrix.shape[0]
    is_common = np.bincount(matrix.indices, minlength=matrix.shape[1]) > n / 32
    kernel = Block(matrix[:, ~is_common], None, None, None).kernel()
    common, width = matrix[:, is_common].tocsc(), max(n, 2**20 // n)
    for start in range(0, common.shape[1], width):
        kernel += _kernel(common[:, start : start + width].toarray())
    return kernel


def _axes_by_rows(rows: Observations) -> tuple[Array, Array, Projection]:
    matrix, roots = rows.near_origin(), np.sqrt(rows.counts)
    kernel = _kernel(matrix, rows.home)
    kernel *= roots * roots[:, None]
    noise = 8 * _EPSILON * np.trace(kernel)
    means = rows.design * roots / np.sqrt(rows.information)[:, None]
    kernel -= means.T @ (means @ kernel)
    kernel -= kernel @ means.T @ means
    squares, vectors = _leading(kernel, noise, rows.home)
    lengths = np.sqrt(squares)
    mixing = (vectors - means.T @ (means @ vectors)) * roots[:, None] / lengths
    return vectors * lengths / roots[:, None], squares, partial(_project_by_rows, matrix, mixing)


def _axes_by_columns(rows: Observations) -> tuple[Array, Array, Projection]:
    matrix = rows.near_origin()
    centres = rows.centres_of(matrix)
    scatter = Block(matrix, None, None, None).weighted_gram(rows.counts)
    noise = 8 * _EPSILON * np.trace(scatter)
    squares, axes = _leading(scatter - centres.T * rows.information @ centres, noise, rows.home)
    scores = matrix @ axes
    scores -= rows.design.T @ (centres @ axes)
    return scores, squares, partial(_project_on_axes, axes)


def _axes_by_svd(rows: Observations) -> tuple[Array, Array, Projection]:
    roots = np.sqrt(rows.counts)[:, None]
    vectors, lengths, axes = np.linalg.svd(rows.residuals() * roots, full_matrices=False)
    rank = np.count_nonzero(lengths > 8 * _EPSILON * lengths[0])
    vectors, lengths, axes = vectors[:, :rank], lengths[:rank], axes[:rank]
    return vectors * lengths / roots, lengths**2, partial(_project_on_axes, axes.T)
