"""One block of rows, dense or sparse, and the products that the solvers need from it."""

from functools import cached_property

import numpy as np

from elinfer.arrays import Array, Matrix, as_floats, is_sparse, to_dense
from elinfer.resources import require_memory


class Block:
    """The rows ``(matrix - shift) @ basis`` that have mass. A sparse matrix stays sparse."""

    def __init__(
        self, matrix: Matrix, mass: Array | None, shift: Array | None, basis: Matrix | None
    ) -> None:
        self._kept = None if mass is None or mass.all() else mass > 0
        if mass is not None and self._kept is not None:
            matrix, mass = matrix[self._kept], mass[self._kept]
        self.matrix, self.shift = matrix, shift
        self.has_unit_mass = mass is None
        self._mass = mass
        if basis is None:
            return
        if is_sparse(matrix):
            self.matrix, self.shift = matrix @ basis, None if shift is None else shift @ basis
        else:
            self.matrix, self.shift = (matrix if shift is None else matrix - shift) @ basis, None

    @cached_property
    def mass(self) -> Array:
        return np.ones(self.matrix.shape[0]) if self._mass is None else self._mass

    @cached_property
    def dense(self) -> Array:
        """The rows as an array, which must not be written to."""
        if is_sparse(self.matrix):
            require_memory(self.matrix.shape[0], self.matrix.shape[1], "a dense copy of the rows")
        matrix = as_floats(to_dense(self.matrix))
        return matrix if self.shift is None else matrix - self.shift

    @property
    def _offset(self) -> Array:
        return np.zeros(self.matrix.shape[1]) if self.shift is None else self.shift

    def scores(self, multiplier: Array) -> Array:
        """Return λ′g for each row."""
        if is_sparse(self.matrix):
            return self.matrix @ multiplier - self._offset @ multiplier
        return self.dense @ multiplier

    def weighted_sum(self, weights: Array) -> Array:
        """Return Σ weights_i g_i."""
        if is_sparse(self.matrix):
            return weights @ self.matrix - weights.sum() * self._offset
        return weights @ self.dense

    def weighted_squares(self, weights: Array) -> Array:
        """Return Σ weights_i g_i², column by column."""
        if not is_sparse(self.matrix):
            return np.einsum("i,ij,ij->j", weights, self.dense, self.dense)
        stored = self.matrix.copy()
        stored.data = (stored.data - self._offset[stored.indices]) ** 2
        squares = weights @ stored
        stored.data = np.ones_like(stored.data)
        return squares + np.maximum(weights.sum() - weights @ stored, 0) * self._offset**2

    def weighted_gram(self, weights: Array) -> Array:
        """Return Σ weights_i g_i g_i′ for weights that are not negative."""
        if not is_sparse(self.matrix) or self._is_nearly_full:
            scaled = self.dense * np.sqrt(weights)[:, None]
            return scaled.T @ scaled
        gram = (self.matrix.T @ self.matrix.multiply(weights[:, None]).tocsr()).toarray()
        if self.shift is not None:
            cross = np.outer(weights @ self.matrix - weights.sum() * self.shift / 2, self.shift)
            gram -= cross + cross.T
        return gram

    @property
    def _is_nearly_full(self) -> bool:
        return bool(4 * self.matrix.nnz > self.matrix.shape[0] * self.matrix.shape[1])

    def squared_norms(self) -> Array:
        """Return ‖g‖² for each row."""
        if not is_sparse(self.matrix):
            return np.einsum("ij,ij->i", self.dense, self.dense)
        squares = self.matrix.multiply(self.matrix) @ np.ones(self.matrix.shape[1])
        return squares - 2 * (self.matrix @ self._offset) + self._offset @ self._offset

    def kernel(self) -> Array:
        """Return the matrix of inner products of the rows."""
        require_memory(len(self.mass), len(self.mass), "the penalized program", copies=5)
        if not is_sparse(self.matrix):
            return self.dense @ self.dense.T
        cross = self.matrix @ self._offset - self._offset @ self._offset / 2
        return (self.matrix @ self.matrix.T).toarray() - cross - cross[:, None]

    def scatter(self, values: Array) -> Array:
        """Put one value for each row with mass back among all rows, with zeros for the others."""
        if self._kept is None:
            return values
        if not len(values):
            return 0.0 * self._kept
        return np.where(self._kept, np.take(values, np.cumsum(self._kept) - 1, mode="clip"), 0.0)
