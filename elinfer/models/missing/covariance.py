"""Generalized least squares with a free covariance between visits, by (restricted) likelihood.

Arrays have a row for each subject and a column for each visit, with zeros where it was missed.
"""

from contextlib import suppress
from functools import cached_property

import numpy as np

from elinfer.arrays import Array

_MOST_STEPS, _HALVINGS, _TOLERANCE = 300, 30, 1e-15


class Gls:
    """The fit under one covariance Σ. `x` and `residuals` are whitened, visit after visit."""

    def __init__(self, x: Array, y: Array, is_seen: Array, sigma: Array, is_reml: bool) -> None:
        self._data, self.sigma, self.is_reml = (x, y, is_seen), sigma, is_reml
        is_pair = is_seen[:, :, None] & is_seen[:, None]
        #: Two visits that no subject has both of have no covariance to estimate.
        self.is_shown = is_pair.any(axis=0)
        roots = np.linalg.cholesky(np.where(is_pair, sigma, np.eye(len(sigma))))
        self.whitening = np.linalg.inv(roots) * is_pair
        self.x, white = self.whitening @ x, (self.whitening @ y[..., None])[..., 0]
        flat = self.x.reshape(white.size, -1)
        self._inverse = np.linalg.inv(flat.T @ flat)
        self.coefficients = self._inverse @ (white.ravel() @ flat)
        self.residuals = white - self.x @ self.coefficients
        self.deviance = 2 * np.log(np.einsum("ijj->ij", roots)).sum() + np.sum(self.residuals**2)
        self.deviance -= is_reml * np.linalg.slogdet(self._inverse)[1]

    @cached_property
    def _axes(self) -> Array:
        """Σ's derivative in each of its free entries, flattened."""
        (rows, columns), unit = np.nonzero(np.tril(self.is_shown)), np.eye(len(self.sigma))
        halves = unit[rows, :, None] * unit[columns, None]
        return np.maximum(halves, halves.mT).reshape(len(rows), -1)

    @cached_property
    def excess(self) -> Array:
        """Each subject's products of residuals, less what Σ expects of them."""
        fitted = self.is_reml * self.x @ self._inverse @ self.x.mT
        return (
            self.residuals[..., None] * self.residuals[:, None] + fitted - np.eye(len(self.sigma))
        )

    def _information(self, excess: Array) -> Array:
        """Return that on Σ's entries: the observed one or, without an excess, the expected."""
        w, size = self.whitening, len(self.sigma)
        left, right = (each.reshape(len(w), -1) for each in (w.mT @ w, w.mT @ excess @ w))
        pairs = (left.T @ (right + left / 2)).reshape((size,) * 4).swapaxes(1, 2)
        return self._axes @ pairs.reshape(size**2, -1) @ self._axes.T

    @cached_property
    def _cross(self) -> Array:
        """The observed information between Σ and the coefficients. Dropout keeps it from zero."""
        w = self.whitening.mT
        sums = np.tensordot((w @ self.residuals[..., None])[..., 0], w @ self.x, (0, 0))
        return self._axes @ sums.reshape(self.sigma.size, -1)

    def _curvature(self) -> Array:
        """Return the information on Σ that is left once the coefficients are fitted."""
        left = self._information(self.excess) - self._cross @ self._inverse @ self._cross.T
        if not self.is_reml:
            return left
        x = self.whitening.mT @ self.x @ np.linalg.cholesky(self._inverse)
        moves = self._axes @ np.tensordot(x, x, (0, 0)).swapaxes(1, 2).reshape(self.sigma.size, -1)
        return left - moves @ moves.T / 2

    def _as_matrices(self, entries: Array) -> Array:
        return (entries.T @ self._axes).reshape(*entries.shape[1:], *self.sigma.shape)

    def tilts(self) -> Array:
        """Return a matrix A for each coefficient, in the units of Σ.

        Its score less tr(Σ⁻¹AΣ⁻¹(ee′ − Σ))/2 no longer moves with Σ, so the estimate's error in Σ
        is counted and Σ needs no conditions of its own.
        """
        return self._as_matrices(np.linalg.solve(self._information(self.excess), self._cross))

    def maximized(self) -> "Gls | None":
        """Climb by Newton's method or, far from the top, by scoring. None if there is no top."""
        from scipy.linalg import cho_factor, cho_solve

        fit = self
        for _ in range(_MOST_STEPS):
            w = fit.whitening
            score = fit._axes @ np.sum(w.mT @ fit.excess @ w, axis=0).ravel() / 2
            try:
                step = cho_solve(cho_factor(fit._curvature()), score)
            except np.linalg.LinAlgError:
                step = np.linalg.solve(fit._information(0 * fit.excess), score)
            else:
                if step @ score < _TOLERANCE * len(w):
                    return fit
            if (better := fit._moved(fit._as_matrices(step))) is None:
                break
            fit = better
        return None

    def _moved(self, change: Array) -> "Gls | None":
        for share in 0.5 ** np.arange(_HALVINGS):
            with suppress(np.linalg.LinAlgError):
                other = Gls(*self._data, self.sigma + share * change, self.is_reml)
                if other.deviance < self.deviance + 1e-12 * self.residuals.size:
                    return other
        return None
