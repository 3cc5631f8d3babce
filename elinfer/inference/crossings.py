"""The interval search: where a statistic reaches its critical value, along many rays at once."""

import warnings
from collections.abc import Callable

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError, ElinferWarning
from elinfer.progress import count_step

#: Takes the numbers of some rays and a distance on each, and returns the statistics there:
#: infinity where there are no weights, and NaN where the solver failed.
RayStatistics = Callable[[Array, Array], Array]

#: In standard errors. A ray that is still accepted here is unbounded.
HORIZON = 1e7
_TOLERANCE = 1e-8
_STALLED_TOLERANCE = 1e-5
_MAX_ROUNDS = 200
UNCERTIFIED = (
    "an end of the interval could not be certified: the statistic does not pass through its "
    "critical value there. There may be too few rows; another divergence, a larger alpha or "
    "augment='adjusted' may help"
)


def find_crossings(statistics: RayStatistics, criticals: Array, *, may_jump: bool) -> Array:
    """Return the distance on each ray at which the statistic equals its critical value.

    Distances are in standard errors, so the root of the statistic is nearly the distance, and the
    secant method converges in a few steps. A bracket guards it. Unless `may_jump`, a statistic
    that skips its critical value has stalled.
    """
    count, goal = len(criticals), np.sqrt(criticals)
    ends = np.where(goal > 0, np.inf, 0.0)
    inner, outer = np.zeros(count), np.full(count, np.inf)
    last, last_miss, distance = np.zeros(count), -goal, goal.copy()
    was_rechecked = np.zeros(count, dtype=bool)
    rays = np.flatnonzero(np.isfinite(goal) & (distance > 0))
    for _ in range(_MAX_ROUNDS):
        if not rays.size:
            return ends
        count_step()
        here = distance[rays]
        miss = np.sqrt(np.maximum(statistics(rays, here), 0)) - goal[rays]
        is_inside = miss < 0
        low = inner[rays] = np.where(is_inside, here, inner[rays])
        # A rejection that a nearer start overturns came from a poor local optimum.
        high = np.where(is_inside & (here >= outer[rays]), np.inf, outer[rays])
        high = outer[rays] = np.where(is_inside, high, here)

        is_found = np.abs(miss) <= _TOLERANCE * goal[rays]
        is_closed = (high - low <= 1e-12 * high) & np.isfinite(high) & ~is_found
        is_found |= is_closed & (np.abs(miss) <= _STALLED_TOLERANCE * goal[rays])
        is_jump = is_closed & was_rechecked[rays] & ~is_found
        if np.any(is_jump & (np.isnan(miss) | (not may_jump))):
            raise ConvergenceError(UNCERTIFIED)
        ends[rays[is_found]], ends[rays[is_jump]] = here[is_found], low[is_jump]
        is_endless = is_inside & (here >= HORIZON)

        step = _next_distance(here, miss, last[rays], last_miss[rays], low, high)
        distance[rays] = np.where(is_closed, high, step)
        was_rechecked[rays] = is_closed
        is_finite = np.isfinite(miss)
        last[rays[is_finite]], last_miss[rays[is_finite]] = here[is_finite], miss[is_finite]
        rays = rays[~(is_found | is_jump | is_endless)]
    raise ConvergenceError("the search for the ends of the interval did not converge")


def warn_of_open_end() -> None:
    warnings.warn(
        "The search for an end of an interval broke off among values that are still accepted. "
        "That side is left open, as far as values are possible.",
        ElinferWarning,
        stacklevel=2,
    )


def _next_distance(
    here: Array, miss: Array, last: Array, last_miss: Array, low: Array, high: Array
) -> Array:
    with np.errstate(all="ignore"):
        secant = here - miss * (here - last) / (miss - last_miss)
    furthest = low * np.where(low < 1e3, 2.0, 10.0)
    outward = np.where(secant > low, np.minimum(secant, furthest), furthest)
    is_useful = (secant > low) & (secant < high) & (np.abs(miss) < 0.7 * np.abs(last_miss))
    return np.where(np.isinf(high), outward, np.where(is_useful, secant, (low + high) / 2))


def root_between(function: Callable[[float], float], low: float, high: float) -> float:
    """Return where a function rises through zero, or the end that is nearest to that."""
    from scipy.optimize import brentq

    if function(low) >= 0:
        return low
    if function(high) <= 0:
        return high
    return brentq(function, low, high, xtol=1e-15 * high, maxiter=500)


def rising_root(function: Callable[[float], float], high: float, most: float) -> tuple[float, bool]:
    """Widen a bracket from 0 until it holds a root. Also say if that happened below `most`."""
    low = 0.0
    while function(high) < 0 and high < most:
        low, high = high, 8 * high
    return root_between(function, low, high), high < most


def last_holding(
    holds: Callable[[float], bool], inner: float, outer: float, tolerance: float = 0.0
) -> tuple[float, float]:
    """Halve a bracket around where a condition ends. The first of its ends still meets it."""
    while abs(outer - inner) > tolerance and (middle := (inner + outer) / 2) not in (inner, outer):
        inner, outer = (middle, outer) if holds(middle) else (inner, middle)
    return inner, outer
