"""Ways to correlate independent columns of unit variance. The named ones cost O(nd)."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from elinfer.errors import InputError

# Draws an array of the given shape, with independent entries of mean 0 and variance 1.
Noise = Callable[[tuple[int, int]], np.ndarray]
Dependence = Callable[[Noise, int, int], np.ndarray]

DEFAULT_CORRELATION = {"ar": 0.7, "factor": 0.5}


def dependence(covariance: str | ArrayLike, correlation: float | None, d: int) -> Dependence:
    """Return the function that draws n×d noise with the covariance asked for."""
    name = covariance if isinstance(covariance, str) else "matrix"
    if name not in DEFAULT_CORRELATION and correlation is not None:
        raise InputError('correlation needs covariance="ar" or covariance="factor"')
    if not isinstance(covariance, str):
        return partial(_mixed, _square_root(covariance, d))
    if name == "independent":
        return _independent
    if name not in DEFAULT_CORRELATION:
        raise InputError(
            f'covariance must be "independent", "ar", "factor" or a matrix, not {covariance!r}'
        )
    correlation = DEFAULT_CORRELATION[name] if correlation is None else correlation
    lowest = -1 if name == "ar" else 0
    if not lowest <= correlation <= 1:
        raise InputError(f"correlation must lie between {lowest} and 1, not {correlation}")
    return partial(_autoregressive if name == "ar" else _one_factor, correlation)


def _independent(noise: Noise, n: int, d: int) -> np.ndarray:
    return noise((n, d))


def _autoregressive(correlation: float, noise: Noise, n: int, d: int) -> np.ndarray:
    from scipy.signal import lfilter

    innovations = noise((n, d))
    innovations[:, 1:] *= np.sqrt(1 - correlation**2)
    return lfilter([1.0], [1.0, -correlation], innovations, axis=1)


def _one_factor(correlation: float, noise: Noise, n: int, d: int) -> np.ndarray:
    rows = noise((n, d))
    rows *= np.sqrt(1 - correlation)
    rows += np.sqrt(correlation) * noise((n, 1))
    return rows


def _mixed(root: np.ndarray, noise: Noise, n: int, d: int) -> np.ndarray:
    return noise((n, d)) @ root


def _square_root(covariance: ArrayLike, d: int) -> np.ndarray:
    matrix = np.asarray(covariance, dtype=float)
    if matrix.shape != (d, d):
        raise InputError(f"covariance has shape {matrix.shape}, but the data have {d} columns")
    if not np.isfinite(matrix).all() or np.abs(matrix - matrix.T).max() > 1e-10 * abs(matrix).max():
        raise InputError("covariance must be finite and symmetric")
    values, vectors = np.linalg.eigh(matrix)
    if values[0] < -1e-10 * values[-1]:
        raise InputError(f"covariance has a negative eigenvalue, {values[0]:.3g}")
    return (vectors * np.sqrt(values.clip(0))) @ vectors.T
