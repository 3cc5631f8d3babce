"""The hat matrix H = G(G′G + nρI)⁻¹G′ of Theorem 2.2, which is never formed whole."""

import math
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.penalized.principal_axes import Metric


class Hat:
    """nρH under one hypothesis, as a rank-two change to that of the centred rows.

    The factor nρ keeps it finite when ρ is infinite, where it becomes GG′. No step subtracts
    numbers that grow with the distance to the hypothesis.
    """

    def __init__(self, metric: Metric, position: Array) -> None:
        axes, self.metric = metric.axes, metric
        self._position = math.sqrt(axes.information) * position
        products, length = metric.products(self._position)
        self._shrink = 1 / (1 + metric.strength * length)
        self._vectors = np.column_stack([axes.loadings / math.sqrt(axes.information), products])
        self._core = self._shrink * np.array([[length, 1.0], [1.0, -metric.strength]])

    def quadratic(self, vectors: Array, block: Array | slice = slice(None)) -> Array:
        """Return nρ v′Hv for each row v of `vectors`, which may cover only a block of rows."""
        sums, ends = vectors @ self.metric.axes.scores[block], vectors @ self._vectors[block]
        return sums**2 @ self.metric.damping + np.sum(ends @ self._core * ends, axis=-1)

    @cached_property
    def total(self) -> float:
        """nρT, where T is the regularized Hotelling statistic."""
        return float(self.quadratic(np.ones(self.metric.axes.n)))

    @property
    def statistic(self) -> float:
        """T itself."""
        return self.metric.strength * self.total

    @cached_property
    def diagonal(self) -> Array:
        change = np.sum(self._vectors @ self._core * self._vectors, axis=1)
        return self.metric.squared_norms + change

    @cached_property
    def _spectral_parts(self) -> tuple[Array, Array]:
        """D and u such that diag(D) + uu′ has the eigenvalues of nρH."""
        damping, squares = self.metric.damping, self.metric.axes.squares
        return squares * damping, math.sqrt(self._shrink) * damping * self._position

    @cached_property
    def norms(self) -> tuple[float, float]:
        """The sum of the eigenvalues of nρH, and the root of the sum of their squares."""
        base, vector = self._spectral_parts
        length = vector @ vector
        squares = base @ base + 2 * base @ vector**2 + length**2
        return float(base.sum() + length), math.sqrt(squares)

    @cached_property
    def largest_eigenvalue(self) -> float:
        base, vector = self._spectral_parts
        return float(np.linalg.eigvalsh(np.diag(base) + np.outer(vector, vector))[-1])

    @property
    def effective_dimensions(self) -> tuple[float, float]:
        return self.metric.strength * self.norms[0], self.metric.strength * self.norms[1]

    @property
    def normalized_statistic(self) -> float:
        """(T − tr H)/√(2 tr H²)."""
        trace, norm = self.norms
        return (self.total - trace) / (math.sqrt(2) * norm) if norm else 0.0

    @property
    def diagonal_share(self) -> float:
        """The part of tr H² that the diagonal holds, and so T − tr H lacks in variance."""
        norm = self.norms[1]
        return float(self.diagonal @ self.diagonal / norm**2) if norm else 1.0

    def zscore(self, blocks: list[Array]) -> float:
        """Return ΣO/√(2ΣO²), where O_ij = g_i′A⁻¹g_j and A is G′G + nρI without both rows.

        Several blocks correct the sum of H_ij/((1 − h_i)(1 − h_j)), which needs no pairs.
        """
        n, strength = self.metric.axes.n, self.metric.strength
        slack = np.maximum(1 - strength * self.diagonal, 1e-15)
        total = squares = seen = 0.0
        for block in blocks:
            ends = self._vectors[block]
            entries = self.metric.gram(block) + ends @ self._core @ ends.T
            np.fill_diagonal(entries, 0.0)
            slacks = np.outer(slack[block], slack[block])
            products = entries / np.maximum(slacks - (strength * entries) ** 2, 1e-15 * slacks)
            total += products.sum() - (len(blocks) > 1) * np.sum(entries / slacks)
            squares += np.vdot(products, products)
            seen += len(block) * (len(block) - 1) / (n * (n - 1))
        total /= seen
        if len(blocks) > 1:
            total += float(self.quadratic(1 / slack)) - self.diagonal @ slack**-2
        return float(total / math.sqrt(2 * squares / seen)) if squares else 0.0
