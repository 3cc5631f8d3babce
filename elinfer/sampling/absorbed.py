"""Least squares on the dummies of several factors, without a matrix of dummies.

The factor with most levels is taken out by its means. The others leave a small system, the Schur
complement, which is inverted or, if it is large too, solved by conjugate gradients.
"""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from elinfer.arrays import Array, Matrix, to_dense
from elinfer.errors import ConvergenceError

#: The other factors' levels, up to which their system is inverted.
_MOST_INVERTED = 1000
#: Multiplications that one coefficient's exact leverage may take.
_DEAREST_LEVERAGE = 2e9
_ROUGH_LEVERAGE = 0.75
_DENSE_CELLS = 2**22
_TOLERANCE = 1e-12
_MAX_STEPS = 20_000


class Absorbed:
    """The span of some factors' dummies, under weights. Codes are numbered from 0."""

    def __init__(self, codes: Sequence[Array], weights: Array) -> None:
        self.codes, self.weights = codes, weights
        self._sizes = [np.bincount(each, weights) for each in codes]
        self._first, *self._others = np.argsort([-len(each) for each in self._sizes], stable=True)
        self._shares = [np.divide(1, s, out=np.zeros(len(s)), where=s > 0) for s in self._sizes]
        self._starts = np.cumsum([0, *(len(self._sizes[k]) for k in self._others)])

    def without(self, rows: Array) -> "Absorbed":
        weights = self.weights.copy()
        weights[rows] = 0.0
        return Absorbed(self.codes, weights)

    def coefficients(self, column: Array, weights: Array | None = None) -> list[Array]:
        """Return each level's least-squares effect. Other `weights` change only the right side."""
        weighted, first = column * (self.weights if weights is None else weights), self._first
        found = [np.bincount(each, weighted) for each in self.codes]
        found[first] *= self._shares[first]
        if self._others:
            sums = np.concatenate([found[k] for k in self._others])
            effects = self._solve(sums - found[first] @ self._cross, weighted @ column)
            found[first] -= self._shares[first] * (self._cross @ effects)
            for k, own in zip(self._others, np.split(effects, self._starts[1:-1]), strict=True):
                found[k] = own
        return found

    def effects_by_row(self, column: Array, weights: Array) -> Array:
        """Return the sum of each row's `coefficients`."""
        pairs = zip(self.coefficients(column, weights), self.codes, strict=True)
        return np.sum([effects[codes] for effects, codes in pairs], axis=0)

    def residuals(self, column: Array) -> Array:
        """Return what the effects leave of a column."""
        left = column - self.weights @ column / self.weights.sum()  # A large mean costs digits.
        for effects, codes in zip(self.coefficients(left), self.codes, strict=True):
            left -= effects[codes]
        return left

    def within(self, columns: Array) -> Array:
        """Return what the effects alone leave of some rows of values, or 0 if that is rounding."""
        left = np.array([Absorbed.residuals(self, each) for each in columns]).reshape(columns.shape)
        centred = columns - (means := columns @ self.weights / self.weights.sum())[:, None]
        noise = 1e-18 * (centred**2 @ self.weights + 1e-10 * self.weights.sum() * means**2)
        return left * (left**2 @ self.weights > noise)[:, None]

    def identifies(self, codes: Sequence[Array]) -> Array:
        """Whether the rows determine the sum of the effects at some combinations of levels.

        They do if a fit to the sums of arbitrary effects gives that sum back.
        """
        rng = np.random.default_rng(0)
        given = [rng.uniform(1, 2, len(size)) for size in self._sizes]
        sums = np.sum([own[k] for own, k in zip(given, self.codes, strict=True)], axis=0)
        found = self.coefficients(sums)
        misses = [(a - b)[k] for a, b, k in zip(given, found, codes, strict=True)]
        return np.abs(np.sum(misses, axis=0)) < 1e-6

    def is_nested(self, units: Array) -> bool:
        """Whether each level of the largest factor lies within one unit."""
        codes = self.codes[self._first]
        homes = np.empty(len(self._sizes[self._first]), dtype=int)
        homes[codes] = units
        return np.array_equal(homes[codes], units)

    def spanned(
        self, values: Array, units: Array, is_nested: bool = False, weights: Array | None = None
    ) -> Array:
        """Return the squared length of the projection of each unit's part of a column.

        The column is in the scale of rows times the roots of their weights. With the `weights` of
        rows outside the fit, this is the variance of the column's sum of their predictions.
        """
        from scipy.sparse import csr_array

        column, count, first = values, units.max() + 1, self._first
        values = column * np.sqrt(self.weights if weights is None else weights)
        shape = count, len(self._sizes[first])
        # A residual sums to zero within each level, so a nested factor spans none of it.
        own = csr_array(shape) if is_nested else _table(units, self.codes[first], values, *shape)
        lengths = (own * own) @ self._shares[first]
        if not self._others:
            return lengths
        sums, width = self._table_of_others(units, values, count), self._starts[-1]
        if width > _MOST_INVERTED or count * width**2 > _DEAREST_LEVERAGE:
            # Each factor's own projection is exact only if they are orthogonal, so limit their sum.
            added = (sums * sums) @ self._scales**2
            return np.clip(
                _ROUGH_LEVERAGE * np.bincount(units, column**2), lengths, lengths + added
            )
        step = _DENSE_CELLS // width
        for part in (slice(start, start + step) for start in range(0, count, step)):
            shared = 0.0 if is_nested else to_dense(own[part] @ self._means)
            left = (to_dense(sums[part]) - shared) @ self._inverse_root
            lengths[part] += np.einsum("ij,ij->i", left, left)
        return lengths

    def _table_of_others(self, groups: Array, values: Array, count: int) -> Matrix:
        from scipy import sparse

        tables = [
            _table(groups, self.codes[k], values, count, len(self._sizes[k])) for k in self._others
        ]
        if all(isinstance(each, np.ndarray) for each in tables):
            return tables[0] if len(tables) == 1 else np.hstack(tables)
        return sparse.hstack([sparse.csr_array(each) for each in tables], format="csr")

    @cached_property
    def _cross(self) -> Matrix:
        """The weight that each level of the first factor shares with each level of the others."""
        first = self._first
        return self._table_of_others(self.codes[first], self.weights, len(self._sizes[first]))

    @cached_property
    def _means(self) -> Matrix:
        return self._cross * self._shares[self._first][:, None]

    @cached_property
    def _gram(self) -> Matrix:
        from scipy import sparse

        tables = (
            self._table_of_others(self.codes[k], self.weights, len(self._sizes[k]))
            for k in self._others
        )
        return sparse.vstack([sparse.csr_array(each) for each in tables], format="csr")

    @cached_property
    def _scales(self) -> Array:
        return np.sqrt(np.concatenate([self._shares[k] for k in self._others]))

    @cached_property
    def _inverse_root(self) -> Array:
        """R with RR′ a generalized inverse of the Schur complement."""
        complement, scales = (
            self._gram.toarray() - to_dense(self._cross.T @ self._means),
            self._scales,
        )
        values, vectors = np.linalg.eigh(complement * scales * scales[:, None])
        is_signal = values > 1e-11
        return scales[:, None] * vectors[:, is_signal] / np.sqrt(values[is_signal])

    def _solve(self, sums: Array, square: float) -> Array:
        """Solve the other factors' system, for a column with the given sum of squares."""
        from scipy.sparse.linalg import LinearOperator, cg

        if len(sums) <= _MOST_INVERTED:
            return self._inverse_root @ (sums @ self._inverse_root)
        scales, shares, cross = self._scales, self._shares[self._first], self._cross
        transposed = cross.T

        def product(scaled: Array) -> Array:
            effects = scaled * scales
            return scales * (self._gram @ effects - transposed @ (shares * (cross @ effects)))

        system = LinearOperator((len(sums), len(sums)), product, dtype=float)
        tolerance = _TOLERANCE * np.sqrt(square)
        scaled, failure = cg(system, sums * scales, rtol=0, atol=tolerance, maxiter=_MAX_STEPS)
        if failure:
            raise ConvergenceError(
                f"the absorbed effects were not found in {_MAX_STEPS:,} steps: too few rows link "
                "the levels of different factors"
            )
        return scaled * scales


def _table(rows: Array, columns: Array, values: Array, height: int, width: int) -> Matrix:
    """Add up values by two codes. The table is dense only where that takes little memory."""
    from scipy.sparse import csr_array

    if height * width <= 4 * len(values):
        cells = np.bincount(rows * width + columns, values, height * width)
        return cells.reshape(height, width)
    return csr_array((values, (rows, columns)), (height, width))
