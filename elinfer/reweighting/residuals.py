"""Each row's influence on an estimate: its weight times what the margins leave unexplained."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.program.basis import independent_columns
from elinfer.program.divergences import CressieRead
from elinfer.reweighting.design import Design
from elinfer.reweighting.encoding import Encoding, moments
from elinfer.reweighting.leverage import leverage_of
from elinfer.reweighting.table import Chunk, Reader
from elinfer.reweighting.variables import Linearized
from elinfer.reweighting.weighting import Weighting

_NEGLIGIBLE_LEVERAGE = 1e-3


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

    def __call__(self, chunk: Chunk) -> Array:
        return chunk[self.values] * chunk[self.weights][:, None]


class Regression:
    """Weighted least squares on the margins."""

    def __init__(self, weighting: Weighting, design: Design, weights: Reader) -> None:
        from scipy.linalg import cholesky, solve_triangular

        problem = weighting.problem
        self.weighting, self.design = weighting, design
        self._weights, self._moments = weights, problem.moments
        if weights is not problem.mass:
            self._moments = moments(problem.table, problem.encoding, weights)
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

    @classmethod
    def customary(cls, weighting: Weighting, design: Design) -> "Regression":
        """Use the design weights, as survey software does."""
        return cls(weighting, design, weighting.problem.mass)

    @classmethod
    def exact(cls, weighting: Weighting, design: Design) -> "Regression":
        """Use the weights' curvature: the slopes are then an estimate's response to the targets."""
        return cls(weighting, design, replace(weighting.shares, gives_curvature=True))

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

    def corrected(self, residuals: Residuals) -> Reader:
        """Return each row's influence, allowing for what a small sample hides of its error."""
        shares = self.weighting.shares
        n = min(self.design.n_units, self.weighting.effective_sample_size)
        if len(self._columns) + 1 < _NEGLIGIBLE_LEVERAGE * n:
            return Weighted(shares, residuals)
        if (steady := self._steady) is not None:
            return Weighted(steady.leverage, Weighted(shares, steady.fit(residuals.variable)[0]))
        return Weighted(self.leverage, Weighted(shares, residuals))

    @cached_property
    def _steady(self) -> "Regression | None":
        """Where curvature outgrows the weights, as EL's does, it fits the heaviest rows exactly."""
        divergence = self.weighting.problem.divergence
        if isinstance(divergence, CressieRead) and divergence.alpha < 1:
            return Regression(self.weighting, self.design, self.weighting.shares)
        return None

    @cached_property
    def leverage(self) -> Reader:
        """Reads the factors that undo the residuals' shrinkage."""
        basis = np.zeros((len(self._columns) + 1,) * 2)
        basis[0] = np.append(self._has_intercept, -self._centre @ self._whitening)
        basis[1:, 1:] = self._whitening
        inverse = basis @ basis.T / self._moments.total
        encoding = self.weighting.problem.encoding
        return leverage_of(self.design, self._weights, encoding, self._columns, inverse)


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
