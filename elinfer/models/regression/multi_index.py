"""The scores of a likelihood in which each row has m linear indices, and their rows' terms.

A row's log-likelihood is y′η ± log D(η), where D is a sum with one term for each index. That is so
for the ordinal and the multinomial model, and all derivatives then follow from those of the terms.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.equations.model import (
    ALL,
    Derivatives,
    Model,
    Optimum,
    Stencil,
    Tile,
    row_tiles,
)
from elinfer.sampling.grouping import Grouping
from elinfer.sampling.leverage import lone_directions
from elinfer.sampling.terms import Form, Terms, padded


class MultiIndex(Model):
    """Index k is ``θ[places] @ z`` for the k-th of the `blocks`, plus an offset.

    Values by index are B×m×n, for B parameter vectors.
    """

    blocks: Sequence[tuple[slice, Array]]
    size: int
    #: Both are m×n.
    offsets: Array
    y: Array
    #: The sign of log D, and each row's weight.
    sign: int
    weights: Array
    #: The least covariance that Student's test assumes.
    least: Array

    @abstractmethod
    def ratios(self, indices: Array) -> tuple[Array, Array | float]:
        """Return D′/D and D″/D′, in each index."""

    @abstractmethod
    def third(self, second: Array | float) -> Array | float:
        """Return D‴/D′, given D″/D′."""

    def lift(self, thetas: Array, rows: slice = ALL) -> Array:
        return np.stack([thetas[:, own] @ z[:, rows] for own, z in self.blocks], axis=1)

    def by_row(self, values: Array) -> Array:
        """Turn derivatives in the indices into those in θ: B×p×n."""
        found = np.zeros((len(values), self.size, values.shape[2]))
        for k, (own, z) in enumerate(self.blocks):
            found[:, own] += values[:, k, None] * z
        return found

    def _sums(self, values: Array, rows: slice = ALL) -> Array:
        found = np.zeros((len(values), self.size))
        for k, (own, z) in enumerate(self.blocks):
            found[:, own] += values[:, k] @ z[:, rows].T
        return found

    def diagonal(self, values: Array) -> Array:
        """Return Σ value·zz′, over the rows and the indices."""
        found = np.zeros((len(values), self.size, self.size))
        for k, (own, z) in enumerate(self.blocks):
            found[:, own, own] += (values[:, k, None] * z) @ z.T
        return found

    @np.errstate(all="ignore")
    def at(self, thetas: Array, rows: slice = ALL) -> tuple[Array, Array, Array | float]:
        """Return the weighted scores of the indices, and the `ratios`."""
        first, second = self.ratios(self.lift(thetas, rows) + self.offsets[:, rows])
        return (self.y[:, rows] + self.sign * first) * self.weights[rows], first, second

    def turned(self, moves: Array, first: Array, second: Array | float, rows: slice = ALL) -> Array:
        """Return the change in those scores along moves of the indices."""
        along = (moves * first).sum(axis=1, keepdims=True)
        return first * (moves * second - along) * (self.sign * self.weights[rows])

    def moments(self, thetas: Array) -> Array:
        return self.by_row(self.at(thetas)[0])

    def score_and_information(self, theta: Array, mass: Array | None) -> tuple[Array, Array]:
        scores, first, second = self.at(theta[None])
        mass = np.ones(len(self.weights)) if mass is None else np.asarray(mass)
        jacobian = self._jacobian(first, second, self.by_row(first), mass[None])
        return self._sums(scores * mass)[0], -jacobian[0]

    def _jacobian(self, first: Array, second: Array | float, spread: Array, mass: Array) -> Array:
        weights = (mass * self.sign * self.weights)[:, None]
        return self.diagonal(weights * first * second) - (spread * weights) @ spread.mT

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        (_, first, second), moves = self.at(thetas), self.lift(multipliers)
        spread, slopes = self.by_row(first), self.by_row(self.turned(moves, first, second))
        jacobian = self._jacobian(first, second, spread, weights)
        if not multipliers.any():
            return Derivatives(slopes, jacobian, np.zeros_like(jacobian))
        along = (moves * first).sum(axis=1, keepdims=True)
        own = first * (moves * self.third(second) - along * second) * (self.sign * self.weights)
        cross = (slopes * weights[:, None]) @ spread.mT
        curvature = self.diagonal(own * weights[:, None]) - cross - cross.mT
        return Derivatives(slopes, jacobian, curvature)

    def tiles(self, thetas: Array, multipliers: Array, stencil: Stencil) -> Iterator[Tile]:
        def sums(rows: slice, scores: Array, slopes: Array, weights: Array) -> tuple[Array, Array]:
            weights = weights[:, None]
            return self._sums(scores * weights, rows), self._sums(slopes * weights, rows)

        for rows in row_tiles(self.weights, len(thetas) * len(self.blocks)):
            (scores, first, second), moves = self.at(thetas, rows), self.lift(multipliers, rows)
            slopes = self.turned(moves, first, second, rows)
            yield Tile(ALL, rows, (scores * moves).sum(axis=1), partial(sums, rows, scores, slopes))

    def terms(self, optimum: Optimum, mass: Array | None) -> Terms:
        return _IndexTerms(self, optimum, mass)


class _IndexTerms(Terms):
    """A row is a small cluster of its indices. With one index these are a regression's terms."""

    has_sides = True

    def __init__(self, model: MultiIndex, optimum: Optimum, mass: Array | None) -> None:
        scores, self._first, self._second = model.at(optimum.theta[None])
        self.model, self.inverse = model, optimum.inverse
        super().__init__(self.inverse.T @ model.by_row(scores)[0], mass, optimum.n)

    def _pulls(self, rows: Array) -> tuple[Array, Array]:
        """Return the indices' loadings, and the same times each row's information."""
        loadings = self.model.lift(rows @ self.inverse.T)
        return loadings, -self.model.turned(loadings, self._first, self._second)

    def forms(self, rows: Array, values: Array) -> list[Form]:
        loadings, pulls = self._pulls(rows)
        shares = (loadings * pulls).sum(axis=1)
        floored = padded(shares)
        sizes = np.copysign(np.sqrt(floored), pulls.sum(axis=1))
        counted = 1.0 * (shares == floored)
        return [Form(sizes * counted, values / sizes * counted, counted, has_tail=False)]

    @cached_property
    def _hat(self) -> Array:
        """z′(information)⁻¹z for each pair of a row's indices."""
        blocks = self.model.blocks
        return np.array([
            [np.einsum("ij,ij->j", self.inverse[i, j] @ z, x) for j, z in blocks] for i, x in blocks
        ])  # fmt: skip

    def leverage(self, rows: Array, shares: Array, grouping: Grouping) -> Array:
        """A unit's leverage on a function is a′Ha/a′a, as in a regression."""
        pulls, add = self._pulls(rows)[1], grouping.add
        if not grouping.is_pooled:
            spanned = (np.einsum("jkn,fkn->fjn", self._hat, pulls) * pulls).sum(axis=1)
            return add(spanned / padded(shares))
        each = (self.model.by_row(pull[None])[0] for pull in pulls)
        spanned = np.array([np.sum(self.inverse @ add(x, 1) * add(x, 2), axis=0) for x in each])
        return spanned / padded(add(shares, 2))

    def lone(self, grouping: Grouping) -> Array | None:
        if grouping.codes is None:
            return None
        model, count = self.model, len(self.model.blocks)
        is_used = model.weights * (1.0 if self.mass is None else np.asarray(self.mass)) > 0
        z = np.hstack(list(model.by_row(np.eye(count)[..., None] * is_used)))
        return lone_directions(np.linalg.solve(z @ z.T, z), np.tile(grouping.codes, count), None)

    def least_variance(self, rows: Array) -> Array:
        share = (self.n_rows if self.mass is None else float(self.mass.sum())) / self.n
        return share * np.sum(rows @ self.model.least * rows, axis=1)
