"""Where a model's statistic reaches its critical values, along rays from its minima."""

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.contrasts import Linear
from elinfer.inference.crossings import HORIZON
from elinfer.inference.equations.continuation import Hypotheses
from elinfer.inference.equations.estimation import Estimate
from elinfer.inference.equations.objective import State
from elinfer.inference.equations.paths import follow

# A function whose slope has changed by these factors is at a pole, or at an extreme.
_STEEP, _FLAT = 100.0, 1e-3
# In standard errors. A path that a bound stops has come nearer to it than this.
_LAST_STEP = 1e-5


def ray_ends(
    fitted: Estimate, starts: State, origins: Hypotheses, directions: Array, criticals: Array
) -> tuple[Array, Array]:
    """Return the distances at which the test starts to reject, and which paths broke off.

    `origins` holds each ray's hypothesis at its start, and `directions` its step.
    """
    continuation, floor = fitted.continuation, fitted.minimum
    state = starts.take(np.arange(len(directions)))
    state.statistics[is_trivial := (criticals == 0) | np.isinf(criticals)] = np.inf

    def ahead(distances: Array) -> Hypotheses:
        return origins._replace(values=origins.values + distances[:, None] * directions)

    def gone(thetas: Array) -> Array:
        """Measure in the coordinates of the search, where no parameter's unit counts."""
        step = continuation.split(starts.thetas, ahead(1 + 0 * directions[:, 0]))[0]
        way = continuation.split(starts.thetas, origins._replace(values=origins.at(thetas)))[0]
        return np.vecdot(way, step) / np.vecdot(step, step)

    horizon = ahead(np.full(len(directions), HORIZON))
    minima = follow(continuation, state, horizon, floor + criticals, floor=floor)
    fitted.excess(state.statistics, state.thetas)
    with np.errstate(all="ignore"):
        ends = np.where(np.isfinite(minima), np.inf, np.nan_to_num(gone(state.thetas)))
        ends[is_trivial], is_stalled = criticals[is_trivial], np.isnan(minima)
        if continuation.has_bounds and is_stalled.any():
            last, is_allowed = continuation.restore(state.thetas, ahead(ends + _LAST_STEP))
            at_bound = gone(last).clip(ends, ends + _LAST_STEP)
            ends = np.where(is_stalled & ~is_allowed, at_bound, ends)
            is_stalled &= is_allowed
    if directions.shape[1] == 1 and not isinstance(origins.contrast, Linear):
        for k in np.flatnonzero(is_stalled):
            own = origins.take([k]), starts.thetas[[k]], state.thetas[[k]]
            is_at_pole, is_at_extreme = _obstacles(fitted, *own, criticals[k])
            ends[k] = np.inf if is_at_pole else ends[k]
            is_stalled[k] = not (is_at_pole or is_at_extreme)
    return ends, is_stalled


def _obstacles(
    fitted: Estimate, origin: Hypotheses, start: Array, reached: Array, critical: float
) -> tuple[bool, bool]:
    """Say whether a path has stalled at a pole that the test accepts, or at an extreme."""
    continuation = fitted.continuation
    slope, first = (
        np.linalg.norm(origin.rows @ origin.contrast.jacobian(thetas) @ continuation.basis)
        for thetas in (reached, start)
    )
    if not slope > _STEEP * first:
        return False, bool(slope < _FLAT * first)
    # A ratio's pole is its value over its slope away, so a few times that is past it.
    onward = max(4 * abs(origin.misses(reached)[0, 0]) / slope, 1e-3)
    past = reached + onward * (reached - fitted.theta) / continuation.distances(reached)
    statistic = continuation.objective.evaluate(past).statistics[0] - fitted.minimum
    return bool(statistic < critical), False
