"""What a kernel is asked to predict: the sample that a row came from, or its residual."""

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.kernels.combined import Signal
from elinfer.resources import spans
from elinfer.sampling.design import membership

#: Long data are resampled in random groups, of which there are at least this many.
_ENOUGH_UNITS = 500
_ROWS_AT_ONCE = 4096


class Membership(Signal):
    """Which of two samples a row is in. Under the hypothesis, any other split is as likely."""

    calibration = "permutation"
    emptiness = "the kernel cannot tell any two rows apart, so there is nothing to compare"

    def __init__(self, is_first: Array, count: int, rng: np.random.Generator) -> None:
        from scipy.sparse import csr_array

        self.values = (is_first - is_first.mean()) / is_first.std()
        small, large = sorted([np.flatnonzero(is_first), np.flatnonzero(~is_first)], key=len)
        self._factor = self.values[small[0]] - self.values[large[0]]
        size = max(len(small) // _ENOUGH_UNITS, 1)
        drawn, self._units, self._fixed = len(small) // size, None, small[:0]
        units = drawn + len(large) // size
        if size > 1:
            # Permuting whole groups is as exact as permuting rows. The few left over stay put.
            small, large = rng.permutation(small), rng.permutation(large)
            groups = np.full(len(is_first), -1)
            grouped = np.append(small[: drawn * size], large[: (units - drawn) * size])
            groups[grouped] = np.arange(len(grouped)) // size
            self._units, self._fixed = membership(groups, units), small[drawn * size :]
        draws = np.ravel([rng.choice(units, drawn, replace=False) for _ in range(count)])
        starts = drawn * np.arange(count + 1)
        self._draws = csr_array((np.ones(len(draws)), draws, starts), (count, units))

    def freed(self, features: Array) -> Array:
        features -= features.mean(axis=0)
        return features

    def resampled(self, features: Array) -> Array:
        units = features if self._units is None else self._units @ features
        return self._factor * (self._draws @ units + features[self._fixed].sum(axis=0))


class Residuals(Signal):
    """A regression's residuals. Each row's or cluster's sum is given a random sign.

    `residuals` have unit variance if the model's own variances hold, and `scales` are what the
    regressors and instruments must be multiplied by to match them.
    """

    calibration = "wild bootstrap"
    emptiness = (
        "the model is saturated: it can fit any function of its regressors or instruments, so "
        "there is no misfit to test"
    )

    def __init__(
        self, residuals: Array, scales: Array, regressors: Array, instruments: Array | None,
        clusters: Array | None, count: int, rng: np.random.Generator,
    ) -> None:  # fmt: skip
        x = self._axes = np.linalg.qr(regressors * scales[:, None]).Q
        if instruments is not None:
            z = np.linalg.qr(instruments * scales[:, None]).Q
            self._axes = z @ np.linalg.qr(z.T @ x).Q
        # The fitted values are `_response @ _axes.T` times the response.
        self._response = x @ np.linalg.inv(self._axes.T @ x)
        residuals = residuals - self._response @ (self._axes.T @ residuals)
        #: The residuals' root mean square.
        self.size = float(np.sqrt(np.mean(residuals**2)))
        self.values, self._clusters = residuals / self.size, clusters
        self._scales = scales / np.sqrt(np.mean(scales**2))
        units = np.arange(len(residuals)) if clusters is None else clusters
        if (total := units.max() + 1) > 2 * _ENOUGH_UNITS:
            units, total = rng.permutation(total)[units] % (2 * _ENOUGH_UNITS), 2 * _ENOUGH_UNITS
            clusters = None  # Among so many, a cluster's leverage is little more than its rows'.
        self._units = membership(units, total, _unshrunk(self.values, self._axes, clusters))
        self._signs = rng.choice([-1.0, 1.0], (count, total))

    def freed(self, features: Array) -> Array:
        """Make the features orthogonal to the regressors: no error in a coefficient then counts."""
        features *= self._scales[:, None]
        slopes = self._response.T @ features
        for span in spans(len(features), _ROWS_AT_ONCE):
            features[span] -= self._axes[span] @ slopes
        return features

    def resampled(self, features: Array) -> Array:
        return self._signs @ (self._units @ features)

    def conditions(self, features: Array) -> Array:
        if self._clusters is None:
            return super().conditions(features)
        return membership(self._clusters, self._clusters.max() + 1, self.values) @ features


def _unshrunk(residuals: Array, axes: Array, clusters: Array | None) -> Array:
    """Undo what leverage takes from the residuals, as HC2 does for rows and CR2 for clusters."""
    if clusters is None:
        return residuals * _inflation(np.einsum("ij,ij->i", axes, axes))
    restored, order = residuals.copy(), np.argsort(clusters, kind="stable")
    for rows in np.split(order, np.cumsum(np.bincount(clusters))[:-1]):
        vectors, lengths, _ = np.linalg.svd(axes[rows], full_matrices=False)
        restored[rows] += vectors @ ((_inflation(lengths**2) - 1) * (residuals[rows] @ vectors))
    return restored


def _inflation(leverage: Array) -> Array:
    """What is fitted exactly has no residual to restore."""
    return np.where(leverage < 1 - 1e-9, 1 / np.sqrt(np.maximum(1 - leverage, 1e-9)), 0.0)
