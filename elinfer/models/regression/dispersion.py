"""The negative binomial's dispersion α, in the variance μ + αμ², by maximum likelihood.

The coefficients' conditions have mean zero at any α, so its error does not reach their intervals.
"""

from collections.abc import Callable

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.sources import Source
from elinfer.errors import ConvergenceError
from elinfer.models.regression.index_model import IndexModel

_MAX_ROUNDS = 100
# Bounds on α times the mean. Below the first, the variance is Poisson's to rounding.
_LEAST, _MOST = 1e-5, 1e12


def estimate_dispersion(
    source: Source,
    build: Callable[[Array], IndexModel],
    inverse_link: Callable[[Array], Array],
    fit_at: Callable[[float], Array],
) -> float:
    """Alternate between α and the coefficients, which `fit_at` finds for a given α."""
    dispersion = 0.0
    for _ in range(_MAX_ROUNDS):
        last, dispersion = dispersion, _given_means(source, build, inverse_link, fit_at(dispersion))
        if abs(dispersion - last) <= 1e-7 * dispersion:
            return dispersion
    raise ConvergenceError("the negative binomial's dispersion did not settle; give dispersion=")


def _given_means(
    source: Source,
    build: Callable[[Array], IndexModel],
    inverse_link: Callable[[Array], Array],
    theta: Array,
) -> float:
    from scipy.optimize import brentq

    def total(term: Callable[[Array, Array], Array]) -> float:
        def task(block: Array, mass: Array | None) -> tuple[Array]:
            model = build(block)
            values = model.weights * term(model.y, inverse_link(theta @ model.x + model.offset))
            return (values.sum() if mass is None else mass @ values,)

        return float(source.fold(task)[0])

    def score(log_dispersion: float) -> float:
        size = np.exp(-log_dispersion)
        return -size * total(
            lambda y, mean: (
                _digamma_rise(size, y) - np.log1p(mean / size) + (mean - y) / (size + mean)
            )
        )

    mean = total(lambda y, _: y) / total(lambda y, _: np.ones_like(y))
    low, high = np.log(_LEAST / mean), np.log(_MOST / mean)
    # The first is the score's sign at α = 0: the counts vary no more than Poisson's do.
    if total(lambda y, mean: (y - mean) ** 2 - y) <= 0 or score(low) <= 0:
        return 0.0
    return float(np.exp(brentq(score, low, high, xtol=1e-10)))


def _digamma_rise(size: float, y: Array) -> Array:
    """Return ψ(size + y) − ψ(size), without the rounding of two large and close values."""
    if size < 1e3:
        return special.digamma(size + y) - special.digamma(size)
    end = size + y
    return np.log1p(y / size) + y / (2 * size * end) + y * (size + end) / (12 * (size * end) ** 2)
