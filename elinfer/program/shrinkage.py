"""The Ledoit–Wolf choice of a ridge."""

import math

import numpy as np

from elinfer.arrays import Array


def ledoit_wolf(trace: float, trace_of_square: float, fourth: float, n: float, d: int) -> float:
    """Return ρ from tr S, tr S² and the mean of ‖g‖⁴, for n rows and d columns.

    It is infinite when S is no further from a multiple of the identity than noise explains.
    """
    dispersion = trace_of_square - trace**2 / d
    noise = max(fourth - trace_of_square, 0.0) / n
    if dispersion <= noise + 1e-14 * trace_of_square:
        return math.inf
    return float(trace / d * noise / (dispersion - noise))


def ledoit_wolf_from_kernel(kernel: Array, d: int, mass: Array | None = None) -> float:
    """Return ρ from the n×n matrix GG′. `mass` holds the rows' frequencies."""
    mass = np.ones(len(kernel)) if mass is None else mass
    share, squared_norms = mass / mass.sum(), np.diagonal(kernel)
    return ledoit_wolf(
        share @ squared_norms, share @ kernel**2 @ share, share @ squared_norms**2, mass.sum(), d
    )


def centre_kernel(kernel: Array, mass: Array | None = None) -> Array:
    """Return GG′ of the centred rows from GG′ of the rows."""
    means = np.average(kernel, axis=1, weights=mass)
    return kernel - means[:, None] - means + np.average(means, weights=mass)
