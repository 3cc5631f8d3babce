"""Conditions z·r(y, x′b): the common form of linear, generalized linear and instrumental models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from elinfer.arrays import Array, as_floats
from elinfer.inference.equations.model import (
    ALL,
    Derivatives,
    Model,
    Optimum,
    PooledAffine,
    Stencil,
    Tile,
    row_tiles,
)
from elinfer.program.batch import solve_batch
from elinfer.program.divergences import EL
from elinfer.sampling.design import Pooling
from elinfer.sampling.terms import Form, RegressionTerms, Terms

#: Checking every sign pattern takes time in proportion to the square of the rows.
_MOST_ROWS_FOR_PROOF = 5000
_PATTERNS_AT_ONCE = 64


class Residual(ABC):
    """The scalar r(y, η) that multiplies the instruments. It changes sign where y = μ(η)."""

    #: Whether y can have a tail that a sample has missed.
    has_tail = True
    #: Whether y can be zero in most rows, so that a few events carry the fit.
    has_events = False

    @abstractmethod
    def value(self, y: Array, eta: Array) -> Array:
        """Return r."""

    @abstractmethod
    def slopes(self, y: Array, eta: Array) -> tuple[Array | float, Array | None]:
        """Return the first and second derivatives in η; the second is None if it is zero."""

    def value_and_slope(self, y: Array, eta: Array) -> tuple[Array, Array | float]:
        return self.value(y, eta), self.slopes(y, eta)[0]

    def pearson(self, y: Array, eta: Array) -> tuple[Array | float, Array | None]:
        """Return r over Pearson's residual, and the link's curvature μ″√V/μ′² in those units."""
        return 1.0, None

    def roots(self, y: Array) -> Array | None:
        """Return the η at which each r changes sign (infinite if never), or None if unknown."""
        return None


def reciprocal(values: Any) -> Any:
    """A row that is fitted at the edge of its family's range carries nothing."""
    return (abs(values) > 1e-100) / (values + (abs(values) <= 1e-100))


class LinearResidual(Residual):
    """y − η."""

    def value(self, y: Array, eta: Array) -> Array:
        return y - eta

    def slopes(self, y: Array, eta: Array) -> tuple[float, None]:
        return -1.0, None

    def roots(self, y: Array) -> Array:
        return y


class IndexModel(Model):
    """Regressors (p×n) and instruments (d×n) are stored as rows, and should be whitened."""

    def __init__(
        self,
        y: Array,
        offset: Array,
        x: Array,
        z: Array,
        residual: Residual,
        weights: Array | None = None,
    ) -> None:
        self.y, self.offset = as_floats(y, "C"), as_floats(offset, "C")
        self.x, self.instruments, self.residual = x, z, residual
        self.is_affine = isinstance(residual, LinearResidual)
        #: Weights multiply a row's conditions, and so are part of what multiplies its residual.
        self.z = z if weights is None else z * weights
        self.weights = 1.0 if weights is None else weights

    def moments(self, thetas: Array) -> Array:
        return self.residual.value(self.y, thetas @ self.x + self.offset)[:, None] * self.z

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        first, second = self.residual.slopes(self.y, thetas @ self.x + self.offset)
        projected = multipliers @ self.z
        jacobian = self.z @ ((weights * first)[:, None] * self.x).mT
        if second is None:
            curvature = np.zeros((len(thetas), len(self.x), len(self.x)))
        else:
            curvature = self.x @ ((weights * second * projected)[:, None] * self.x).mT
        return Derivatives((first * projected)[:, None] * self.x, jacobian, curvature)

    def tiles(self, thetas: Array, multipliers: Array, stencil: Stencil) -> Iterator[Tile]:
        def sums(rows: slice, values: Array, slopes: Array, weights: Array) -> tuple[Array, Array]:
            return (weights * values) @ self.z[:, rows].T, (weights * slopes) @ self.x[:, rows].T

        for rows in row_tiles(self.y, len(thetas)):
            eta = thetas @ self.x[:, rows]
            eta += self.offset if len(self.offset) == 1 else self.offset[rows]
            values, first = self.residual.value_and_slope(self.y[rows], eta)
            projected = multipliers @ self.z[:, rows]
            scores = values * projected
            projected *= first
            yield Tile(ALL, rows, scores, partial(sums, rows, values, projected))

    def pooled(self, pooling: Pooling) -> Model:
        """A linear model needs only each unit's cross products, if those are the fewer values."""
        if not self.is_affine or pooling.count * len(self.x) > 2 * len(self.y):
            return super().pooled(pooling)
        return PooledAffine(self, *self.affine_sums(pooling.pool))

    def affine_sums(self, pool: Callable[[Array], Array]) -> tuple[Array, Array]:
        levels = pool(self.moments(np.zeros((1, len(self.x))))[0])
        return levels, -np.array([pool(self.z * x) for x in self.x])

    def terms(self, optimum: Optimum, mass: Array | None) -> Terms:
        eta, roots = optimum.theta @ self.x + self.offset, np.sqrt(self.weights)
        values, slopes = self.residual.value_and_slope(self.y, eta)
        scales, bends = self.residual.pearson(self.y, eta)
        inverse = reciprocal(scales)
        loadings = optimum.inverse.T @ self.instruments * (roots * scales)
        form = Form(
            loadings, (values * roots * inverse)[None], None,
            None if bends is None else (bends * reciprocal(roots))[None], self.residual.has_tail,
            self.events(eta),
        )  # fmt: skip
        return RegressionTerms(self.x * (-slopes * roots * inverse), form, mass, optimum.n)

    def events(self, eta: Array) -> Array | None:
        if not self.residual.has_events:
            return None
        scales = self.residual.pearson(self.y, eta)[0]
        return np.array([self.residual.value(self.y, eta), scales**2]) * self.weights

    def regressors(self, theta: Array, mass: Array) -> Array:
        slopes = self.residual.slopes(self.y, theta @ self.x + self.offset)[0]
        scales = np.sqrt(mass * self.weights * np.abs(slopes))
        if self.instruments is self.x:
            return self.x * scales
        z = self.instruments * scales
        return np.linalg.lstsq(z @ z.T, z @ (self.x * scales).T)[0].T @ z

    def feasible_starts(self, anchor: Array, basis: Array) -> Array | None:
        """With one free parameter, check each pattern of the residuals' signs: only they matter."""
        roots = self.residual.roots(self.y)
        if basis.shape[1] != 1 or roots is None or len(self.y) > _MOST_ROWS_FOR_PROOF:
            return None
        gaps, speeds = roots - anchor @ self.x - self.offset, basis[:, 0] @ self.x
        speeds[np.abs(speeds) < 1e-12 * np.abs(speeds).max()] = 0.0
        with np.errstate(all="ignore"):
            turns = gaps / speeds
        does_turn = np.isfinite(turns)
        ends = np.unique(np.append(turns[does_turn], 0.0))
        between = (np.append(ends[0] - 2, ends) + np.append(ends, ends[-1] + 2)) / 2
        places = np.concatenate([between, ends])
        is_feasible = np.empty(len(places), dtype=bool)
        for start in range(0, len(places), _PATTERNS_AT_ONCE):
            part = slice(start, start + _PATTERNS_AT_ONCE)
            with np.errstate(invalid="ignore"):
                signs = np.sign(np.where(does_turn, (turns - places[part, None]) * speeds, gaps))
            batch = solve_batch((signs[:, None] * self.z).mT, EL)
            is_feasible[part] = batch.statistics != np.inf
        return anchor + places[is_feasible, None] * basis[:, 0]
