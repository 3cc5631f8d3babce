"""Each row's influence on an estimate: its weight times what the margins leave unexplained."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array, Matrix, is_sparse
from elinfer.program.basis import independent_columns
from elinfer.reweighting.design import Design
from elinfer.reweighting.encoding import Encoding, moments
from elinfer.reweighting.problem import select
from elinfer.reweighting.table import Chunk, Reader
from elinfer.reweighting.variables import Linearized
from elinfer.reweighting.weighting import Weighting

_HIGHEST_LEVERAGE = 0.9
_NEGLIGIBLE_LEVERAGE = 1e-3
_CELLS_AT_ONCE = 2**22


@dataclass(frozen=True, eq=False)
class Residuals:
    """Reads u − intercept − slopes′g."""

    variable: Linearized
    encoding: Encoding
    intercept: Array
    slopes: Array

    def __call__(self, chunk: Chunk) -> Array:
        return chunk[self.variable] - self.intercept - chunk[self.encoding] @ self.slopes


@dataclass(frozen=True, eq=False)
class Weighted:
    """Reads the rows of a matrix, each multiplied by its weight."""

    weights: Reader
    values: Reader

    def __call__(self, chunk: Chunk) -> Matrix:
        values, weights = chunk[self.values], chunk[self.weights][:, None]
        return values.multiply(weights).tocsr() if is_sparse(values) else values * weights


@dataclass(frozen=True, eq=False)
class Leverage:
    """Reads the factor by which the fit of the margins has shrunk each row's residual."""

    weights: Reader
    encoding: Encoding
    total: float
    columns: Array
    centre: Array
    whitening: Array
    has_intercept: bool
    #: The average weight of a unit, itself weighted.
    typical: float
    n_units: int
    #: With clusters: the reader of each row's cluster, and the factor of each.
    cells: Reader | None = None
    by_cell: Any = None

    def factors(self, rows: Matrix, weights: Array) -> Array:
        """Return the factors of units, given the mean and the weight of each."""
        distances, step = np.zeros(len(weights)), _CELLS_AT_ONCE // max(len(self.columns), 1) + 1
        rows = select(rows, self.columns)
        for start in range(0, len(weights), step):
            white = rows[start : start + step] @ self.whitening - self.centre @ self.whitening
            distances[start : start + step] = np.einsum("ij,ij->i", white, white)
        leverages = weights / self.total * (self.has_intercept + distances)
        leverages = np.minimum(leverages, _HIGHEST_LEVERAGE)
        # A squared residual shrinks by 1 − h, and by (1 − h)² in a unit that outweighs the others.
        excess = 1 - self.typical / np.maximum(weights, self.typical)
        kept = (1 - leverages) * (1 - excess * leverages)
        # The design's variance has already allowed for one mean.
        return np.sqrt((1 - 1 / max(self.n_units, 2)) / kept)

    def __call__(self, chunk: Chunk) -> Array:
        if self.cells is not None:
            return self.by_cell[chunk[self.cells]]
        return self.factors(chunk[self.encoding], chunk[self.weights])


class Regression:
    """Least squares on the margins.

    Its weights are the design weights, as is the custom for surveys, or the weights' curvature,
    which makes the slopes the exact response of an estimate to a change of the targets.
    """

    def __init__(self, weighting: Weighting, design: Design, uses_curvature: bool) -> None:
        from scipy.linalg import cholesky, solve_triangular

        problem = weighting.problem
        self.weighting, self.design = weighting, design
        self._weights, self._moments = problem.mass, problem.moments
        if uses_curvature:
            self._weights = replace(weighting.shares, gives_curvature=True)
            self._moments = moments(problem.table, problem.encoding, self._weights)
        self._has_intercept = problem.targets.has_size
        columns, scales = weighting.columns, problem.scales[weighting.columns]
        gram = self._moments.about(self._has_intercept)[np.ix_(columns, columns)]
        gram = gram / scales / scales[:, None] + (0 if weighting.ridge is None else weighting.ridge)
        kept = independent_columns(gram) if gram.any() else columns[:0]
        self._columns, self._whitening = columns[kept], np.empty((0, 0))
        if kept.size:
            root = cholesky(gram[np.ix_(kept, kept)])
            self._whitening = solve_triangular(root, np.eye(len(kept))) / scales[kept, None]
        self._centre = self._moments.mean[self._columns] * self._has_intercept

    def fit(self, variable: Linearized) -> tuple[Residuals, Array]:
        """Return the residuals, and the standard errors that rounding alone could give."""
        problem, weights, shares = self.weighting.problem, self._weights, self.weighting.shares
        encoding = problem.encoding

        def sums(chunk: Chunk) -> tuple[Any, ...]:
            carried = chunk[weights][:, None] * chunk[variable]
            squares = chunk[shares] ** 2 @ chunk[variable] ** 2
            return carried.sum(axis=0), chunk[encoding].T @ carried, squares

        mean, cross, squares = problem.table.fold(sums)
        mean = mean / self._moments.total * self._has_intercept
        cross = cross[self._columns] / self._moments.total - np.outer(self._centre, mean)
        slopes = np.zeros((encoding.width, len(mean)))
        slopes[self._columns] = self._whitening @ (self._whitening.T @ cross)
        intercept = mean - self._centre @ slopes[self._columns]
        rounding = 2e-15 * np.abs(variable.estimate) * np.sqrt(self.weighting.outcome.squares)
        noise = 1e-10 * np.sqrt(squares) + rounding
        return Residuals(variable, encoding, intercept, slopes), noise

    @cached_property
    def leverage(self) -> Leverage | None:
        design, weights, encoding = self.design, self._weights, self.weighting.problem.encoding
        n = min(design.n_units, self.weighting.effective_sample_size)
        if len(self._columns) + 1 < _NEGLIGIBLE_LEVERAGE * n:
            return None
        if design.has_clusters:
            masses = design.cluster_sums(lambda chunk: chunk[weights])
            squares = masses @ masses
        else:
            squares = design.table.fold(lambda chunk: chunk[weights] @ chunk[weights], np.add)
        total = self._moments.total
        leverage = Leverage(
            weights, encoding, total, self._columns, self._centre, self._whitening,
            self._has_intercept, squares / total, design.n_units,
        )  # fmt: skip
        if not design.has_clusters:
            return leverage
        sums = design.cluster_sums(Weighted(weights, encoding))
        inverse = 1 / np.where(masses > 0, masses, 1.0)[:, None]
        means = sums.multiply(inverse).tocsr() if is_sparse(sums) else sums * inverse
        return replace(leverage, cells=design.cells, by_cell=leverage.factors(means, masses))


@dataclass(frozen=True, eq=False)
class TargetError:
    """Reads a row's influence on estimates through the targets that it helped to estimate."""

    mass: Reader
    total: float
    encoding: Encoding
    mean: Array
    slopes: Array

    def __call__(self, chunk: Chunk) -> Array:
        moved = chunk[self.encoding] @ self.slopes - self.mean @ self.slopes
        return moved * (chunk[self.mass] / self.total)[:, None]


@dataclass(frozen=True, eq=False)
class SizeError:
    """Reads a row's influence on totals through the estimated size of the population."""

    mass: Reader
    per_member: Array

    def __call__(self, chunk: Chunk) -> Array:
        return np.outer(chunk[self.mass], self.per_member)
