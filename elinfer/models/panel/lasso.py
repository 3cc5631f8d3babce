"""The lasso that picks controls, with the penalty of Belloni, Chen, Chernozhukov and Hansen.

Each column's penalty lies just above the noise in its score, so nothing is tuned.
"""

import numpy as np
from scipy import special

from elinfer.arrays import Array, Matrix, to_dense
from elinfer.program.quadratic import minimize_lasso

_MARGIN = 1.1
#: How often the noise is estimated anew, and from how many columns at first.
_ROUNDS, _FIRST_GUESS = 3, 5
_ADDED_AT_ONCE = 20


class PostLasso:
    """Selection and least squares on one set of rows, which have counts and weights."""

    def __init__(self, controls: Matrix, counts: Array, weights: Array) -> None:
        self.controls, self.squares = controls, controls * controls
        self.counts, self.weights, self.masses = counts, weights, counts * weights
        self.means = self.masses @ controls / self.masses.sum()
        spreads = self._centred_squares(self.masses)
        self.spreads = np.where(spreads > 1e-12 * (self.masses @ self.squares), spreads, np.inf)
        n, p = max(counts.sum(), 3), controls.shape[1]
        self.level = -_MARGIN * special.ndtri(0.1 / np.log(n) / (2 * p))

    def _centred_squares(self, masses: Array) -> Array:
        raw = masses @ self.squares - 2 * self.means * (masses @ self.controls)
        return np.maximum(raw + masses.sum() * self.means**2, 0.0)

    def columns(self, chosen: Array) -> Array:
        """Return some columns, centred and scaled."""
        return (to_dense(self.controls[:, chosen]) - self.means[chosen]) / np.sqrt(
            self.spreads[chosen]
        )

    def least_squares(self, chosen: Array, centred: Array) -> Array:
        own = self.columns(chosen)
        weighted = own.T * self.masses
        return np.linalg.lstsq(weighted @ own, weighted @ centred, rcond=1e-12)[0]

    def scores(self, centred: Array) -> Array:
        """Return the products of centred values with each standardized column."""
        return (self.masses * centred) @ self.controls / np.sqrt(self.spreads)

    def select(self, centred: Array) -> Array:
        """Return the positions of the columns that predict a centred target."""
        chosen = np.argsort(-np.abs(self.scores(centred)))[: min(_FIRST_GUESS, len(centred) // 4)]
        for _ in range(_ROUNDS):
            fitted = self.columns(chosen) @ self.least_squares(chosen, centred)
            last, chosen = chosen, self.support(centred, centred - fitted, self.level)
            if np.array_equal(last, chosen):
                break
        return chosen

    def support(self, centred: Array, residuals: Array, level: float) -> Array:
        """Penalize each column by so many standard errors of its score."""
        # An exact fit must not take the penalty to zero.
        floor = 1e-12 * np.average(centred**2, weights=self.masses)
        noise = self._centred_squares(self.masses * self.weights * (residuals**2 + floor))
        return self._support(centred, level * np.sqrt(noise / self.spreads))

    def _support(self, centred: Array, penalties: Array) -> Array:
        """Solve on a working set, which grows until no column outside it would enter."""
        working, slopes, residuals = np.empty(0, dtype=int), np.empty(0), centred
        while True:
            excess = np.abs(self.scores(residuals)) - penalties
            excess[working] = 0.0
            entering = np.argsort(-excess)[: min(np.count_nonzero(excess > 0), _ADDED_AT_ONCE)]
            if not entering.size:
                return np.sort(working[slopes != 0])
            working, slopes = np.append(working, entering), np.append(slopes, 0.0 * entering)
            own = self.columns(working)
            weighted = own.T * self.masses
            products = weighted @ centred
            tolerance = 1e-7 * np.abs(products).max()
            slopes = minimize_lasso(
                weighted @ own, products, penalties[working], slopes, tolerance
            )[0]
            residuals = centred - own @ slopes
