"""The variance that a score gains when each unit's instrument is fitted to the other units.

With P projecting on the instruments, the score Σ x_g′P_gk e_k runs over pairs of different units.
A unit enters once with its residual and once with its regressor, and the two are correlated.
"""

from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array


class Overlap(NamedTuple):
    """That variance for m endogenous regressors, as a quadratic in their coefficients."""

    #: Where those are among the p coefficients.
    places: Array
    #: The p×m weights of the fitted instruments in the coefficients' loadings.
    loadings: Array
    #: The m×(1 + m)×m×(1 + m) sums over pairs. Each second axis holds the residual and the
    #: regressors. The unit is the plain variance of the first endogenous coefficient.
    products: Array

    def variances(self, rows: Array, offsets: Array) -> Array:
        """Return B×q×q variances of some linear functions, at B offsets from the estimate."""
        residuals = np.column_stack([np.ones(len(offsets)), -offsets[:, self.places]])
        own = np.einsum("acbd,nc,nd->nab", self.products, residuals, residuals)
        values, vectors = np.linalg.eigh(own + own.mT)
        # Noise must not take variance away.
        roots = rows @ self.loadings @ vectors * np.sqrt(np.maximum(values / 2, 0))[:, None]
        return np.asarray(roots @ roots.mT)
