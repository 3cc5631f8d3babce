"""Least squares on absorbed effects and on controls, whose coefficients nobody asks for."""

from collections.abc import Sequence

import numpy as np

from elinfer.arrays import Array
from elinfer.program.basis import whiten
from elinfer.program.rows import Rows
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.design import membership


class Controlled(Absorbed):
    """The span of some factors' dummies and of p×n controls, which may be collinear."""

    def __init__(self, codes: Sequence[Array], weights: Array, controls: Array) -> None:
        super().__init__(codes, weights)
        self.controls = controls
        left = self.within(controls)
        #: Rows that are orthonormal under the weights.
        self.axes = left = left[left.any(axis=1)]
        if len(left):
            self.axes = whiten(Rows.of(left.T, weights / weights.mean())).basis.T @ left
            self.axes /= np.sqrt(weights.sum())

    def without(self, rows: Array) -> "Controlled":
        return Controlled(self.codes, super().without(rows).weights, self.controls)

    def residuals(self, column: Array) -> Array:
        left = super().residuals(column)
        return left - self.axes @ (left * self.weights) @ self.axes

    def spanned(
        self, values: Array, units: Array, is_nested: bool = False, weights: Array | None = None
    ) -> Array:
        members = membership(units, units.max() + 1, values * np.sqrt(self.weights))
        own = np.sum((members @ self.axes.T) ** 2, axis=1)
        return own + super().spanned(values, units, is_nested)
