"""The search for the statistic's other local minima."""

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.equations.cold_starts import along_weakest
from elinfer.inference.equations.continuation import Continuation, Hypotheses, no_hypotheses
from elinfer.inference.equations.model import LinearForm
from elinfer.inference.equations.objective import State
from elinfer.inference.equations.paths import follow
from elinfer.program.divergences import CHI2

# Lengths are in standard errors.
_DISTANCES = (4.0, 15.0, 50.0, 200.0)
_SAME_BASIN, _SAME_MINIMUM = 1.0, 0.02
_STARTS_PER_DISTANCE, _STEPS_PER_ROUND, _ROUNDS = 4, 2, 10
_FIRST_STEPS = 8
# Conditions this many times larger than at the estimate have blown up.
_SWAMPED = 100
# Rows times conditions, from which each distance gets only its most promising start.
_TALL = 10**5


def from_afar(continuation: Continuation, guesses: Array) -> State:
    """Descend from guesses and from far along each parameter's profile. Return the other minima."""
    objective, basis, stencil = (
        continuation.objective,
        continuation.basis,
        continuation.objective.stencil,
    )
    directions = basis @ basis.T / np.linalg.norm(basis, axis=1)[:, None]
    relaxed = objective.varied(divergence=CHI2, solver="auto")
    count = _STARTS_PER_DISTANCE if objective.n_rows * objective.n_conditions < _TALL else 1
    starts = [guesses]
    for distance in _DISTANCES:
        points = continuation.centre + distance * np.vstack([directions, -directions])
        points = np.clip(points, stencil.lower, stencil.upper)
        starts.append(points[np.argsort(relaxed.statistics(points), kind="stable")[:count]])
    thetas = np.vstack(starts)
    # The χ² statistic is finite everywhere, and leads towards points that have weights.
    is_lost = np.isinf(objective.statistics(thetas))
    guide = Continuation(relaxed, continuation.centre, basis)
    guided = _explore(guide, thetas[is_lost], continuation)
    state = objective.evaluate(_explore(continuation, np.vstack([thetas[~is_lost], guided])))
    minima = follow(continuation, state, no_hypotheses(*state.thetas.shape), steps=_FIRST_STEPS)
    state = state.take(np.isfinite(minima))
    # Far enough out a few rows swamp the others, and hide any misfit. That is no fit.
    sizes = [objective.rows(theta).mean_squares() for theta in (continuation.centre, *state.thetas)]
    return state.take(np.all(np.array(sizes)[1:] < _SWAMPED**2 * sizes[0], axis=1))


def _explore(continuation: Continuation, thetas: Array, goal: Continuation | None = None) -> Array:
    """Descend until a minimum, or until `goal` has weights. Paths that meet or come home end."""
    state, ended = continuation.objective.evaluate(thetas), [continuation.centre[None]]
    for _ in range(_ROUNDS):
        if not len(state.thetas):
            break
        free = no_hypotheses(*state.thetas.shape)
        minima = follow(continuation, state, free, tolerance=1e-4, steps=_STEPS_PER_ROUND)
        is_new = _distinct(continuation, state.thetas, np.vstack(ended), _SAME_BASIN)
        is_new &= ~np.isinf(minima)
        is_done = np.isfinite(minima)
        if goal is not None:
            is_done |= np.isfinite(goal.objective.statistics(state.thetas))
        ended.append(state.thetas[is_new & is_done])
        state = state.take(is_new & ~is_done)
    return np.vstack(ended)[1:]


def _distinct(continuation: Continuation, thetas: Array, known: Array, gap: float) -> Array:
    is_new = np.zeros(len(thetas), dtype=bool)
    for k, theta in enumerate(thetas):
        is_new[k] = continuation.lengths(np.vstack([known, thetas[is_new]]) - theta).min() > gap
    return is_new


def rivals_among(continuation: Continuation, minima: State) -> State:
    """Return the different minima other than the estimate, lowest first."""
    minima = minima.take(np.argsort(minima.statistics))
    known = continuation.centre[None]
    return minima.take(_distinct(continuation, minima.thetas, known, _SAME_MINIMUM))


def dips(
    form: LinearForm, continuation: Continuation, hypotheses: Hypotheses
) -> tuple[Array, Array]:
    """Return the local minima along each hypothesis's weakest line, and whose they are."""
    points = along_weakest(form, continuation, hypotheses)
    heights = continuation.objective.statistics(points.reshape(-1, points.shape[2]))
    padded = np.pad(heights.reshape(points.shape[:2]), ((0, 0), (1, 1)), constant_values=np.inf)
    is_dip = (padded[:, 1:-1] < padded[:, :-2]) & (padded[:, 1:-1] <= padded[:, 2:])
    return points[is_dip], np.nonzero(is_dip)[0]
