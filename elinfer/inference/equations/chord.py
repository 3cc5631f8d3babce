"""Many interval ends, or tests of one equation, at once, where the statistic is nearly quadratic.

Each is a saddle point in θ and λ. The chord method holds the second derivatives at the estimate,
so a step needs only first-order sums, and one pass over the rows serves the whole batch. What does
not settle near its prediction is NaN, and is left to the continuation.
"""

from functools import partial

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.equations.estimation import Estimate
from elinfer.inference.equations.objective import first_order_sums, solve_each

# Lengths are in standard errors. An answer's error is the square of the last step, times the share
# by which the second derivatives have changed.
_TOLERANCE, _MARGIN = 1e-4, 0.1
_MAX_STEPS = 25
# Steps must shrink at this rate. They may start long where many cells make the continuation dear.
_RATE, _LONGEST_START, _CELLS_PER_ERROR = 0.6, 4.0, 10_000
# The length that a step out of the divergence's domain counts as.
_LOST = 3.0
# The earlier steps that Anderson's acceleration combines.
_MEMORY = 8
# How far the other parameters may lie from their prediction, as a share of the way gone. At 0.35,
# heavy-tailed samples have a second basin now and then.
_DRIFT = 0.25
# By what factor the root of the statistic may differ from the way gone.
_BEND = 2.0


class Chord:
    """Steps in coordinates (u, v) of θ and λ, in which both have unit curvature at the estimate."""

    def __init__(self, fitted: Estimate) -> None:
        self.fitted, self.objective = fitted, fitted.continuation.objective
        state, basis = fitted.state, fitted.continuation.basis
        self._theta_axes = basis @ _inverse_root(basis.T @ state.hessians[0] @ basis)
        inner = self.objective.multiplier_curvature(state)
        self._multiplier_axes = _inverse_root(inner)
        #: dv/du.
        self._coupling = self._multiplier_axes.T @ inner @ state.sensitivities[0] @ self._theta_axes

    @classmethod
    def of(cls, fitted: Estimate) -> "Chord | None":
        """Return None where the method does not apply, or the user has chosen another solver."""
        continuation, objective = fitted.continuation, fitted.continuation.objective
        is_newton = objective.options.solver in ("auto", "newton")
        # Few units seldom give a quadratic statistic, and the method cannot tell a saddle.
        is_small = fitted.has_few_units and objective.n_cells < _CELLS_PER_ERROR
        if continuation.has_bounds or is_small or not is_newton:
            return None
        try:
            return cls(fitted)
        except np.linalg.LinAlgError:  # The minimum is flat in some direction.
            return None

    def reach(self, slopes: Array, criticals: Array) -> Array:
        """Return how far each ``slope @ θ`` can rise before the statistic is critical."""
        normals, lengths = self.normals(slopes)
        goals = np.column_stack([np.sqrt(criticals), np.full(len(slopes), np.inf)])
        return lengths * self._solve(normals, goals)[:, 1]

    def statistics(self, slopes: Array, rises: Array, ceilings: Array) -> Array:
        """Return the statistic of each ``slope @ (θ − estimate) = rise``, up to its ceiling."""
        normals, lengths = self.normals(slopes * np.where(rises < 0, -1, 1)[:, None])
        goals = np.column_stack([np.sqrt(ceilings), np.abs(rises) / lengths])
        return self._solve(normals, goals)[:, 0] ** 2

    def roots(self, normals: Array, distances: Array) -> Array:
        """Return the statistic's signed root at the same signed distances along each normal."""
        rays = np.kron(normals, np.sign(distances)[:, None])
        goals = np.column_stack([np.full(len(rays), np.inf), np.tile(abs(distances), len(normals))])
        return self._solve(rays, goals)[:, 0].reshape(len(normals), -1) * np.sign(distances)

    def normals(self, slopes: Array) -> tuple[Array, Array]:
        normals = slopes @ self._theta_axes
        lengths = np.hypot.reduce(normals, axis=1, initial=0.0)
        lengths[lengths == 0] = np.nan
        return normals / lengths[:, None], lengths

    @np.errstate(all="ignore")
    def _solve(self, normals: Array, goals: Array) -> Array:
        """Go until the statistic's root or the distance meets its goal.

        Return both, as columns. They are NaN unless near enough to their prediction to be trusted.
        """
        found, size, first = np.full(goals.shape, np.nan), normals.shape[1], goals.min(axis=1)
        active = np.flatnonzero(np.isfinite(first) & (first > 0) & np.isfinite(normals[:, 0]))
        drifts, tolerances = np.full(len(goals), np.nan), _TOLERANCE * np.minimum(first, 1)
        moves = first[active, None] * normals[active]
        points, ways = np.hstack([moves, moves @ self._coupling.T]), np.maximum(first, 1)
        history, longest = (
            _History(points),
            max(_LONGEST_START, self.objective.n_cells / _CELLS_PER_ERROR),
        )
        for turn in range(_MAX_STEPS):
            if not active.size:
                break
            own = normals[active]
            steps, reached = self._step(points, own, goals[active])
            margins, lengths = goals[active, 1] - reached[:, 1], np.linalg.norm(steps, axis=1)
            if not turn:  # The first step shows that share, because it starts from a straight line.
                tolerances[active] /= np.sqrt(np.fmin(4 * lengths / ways[active], 1).clip(1e-4))
            # That a hypothesis lies beyond its ceiling can be seen with few digits.
            margins = np.where(margins < np.inf, margins, 0).clip(max=2)
            allowed = np.maximum(tolerances[active], _MARGIN * margins)
            if (is_done := lengths <= allowed).any():
                offsets_across = points[:, :size] - reached[:, 1:] * own
                drifts[active[is_done]] = np.linalg.norm(offsets_across[is_done], axis=1)
                found[active[is_done]] = reached[is_done]
            is_open = ~is_done & (
                np.where(lengths < np.inf, lengths, _LOST) <= longest * _RATE**turn
            )
            if not is_open.all():
                active, points, steps = active[is_open], points[is_open], steps[is_open]
                history.keep(is_open)
            points = history.advance(points, steps)
        is_near = drifts <= _DRIFT * found[:, 1]
        is_near &= found.max(axis=1) <= _BEND * found.min(axis=1)
        return np.where(is_near[:, None], found, np.nan)

    def _step(self, points: Array, normals: Array, goals: Array) -> tuple[Array, Array]:
        """Return Newton's steps, and the statistics' roots and the distances after them."""
        state, objective = self.fitted.state, self.objective
        u, v = points[:, : normals.shape[1]], points[:, normals.shape[1] :]
        task = partial(
            first_order_sums, thetas=state.thetas + u @ self._theta_axes.T,
            multipliers=state.multipliers + v @ self._multiplier_axes.T,
            divergence=objective.options.divergence, stencil=objective.stencil,
        )  # fmt: skip
        gains, imbalances, theta_slopes = objective.fold(task)
        imbalances = imbalances @ self._multiplier_axes
        gradients = -theta_slopes @ self._theta_axes - imbalances @ self._coupling
        slopes = np.einsum("ij,ij->i", gradients, normals)
        moves = slopes[:, None] * normals - gradients
        # What λ would still gain, and the free parameters still save, leaves a second-order error.
        corrections = np.sum(imbalances**2, axis=1) - np.sum(moves**2, axis=1)
        roots = np.sqrt(2 * gains + corrections - self.fitted.minimum)
        distances = np.einsum("ij,ij->i", u, normals)
        rates = np.where(slopes > 0, slopes / roots, np.nan)
        onward = np.minimum((goals[:, 0] - roots) / rates, goals[:, 1] - distances)
        moves += onward[:, None] * normals
        steps = np.hstack([moves, moves @ self._coupling.T - imbalances])
        return steps, np.column_stack([roots + rates * onward, distances + onward])


class _History:
    """Anderson's acceleration: go where a linear fit of the last steps says that they vanish."""

    def __init__(self, points: Array) -> None:
        count, size = points.shape
        #: The last point whose step was defined, and that step.
        self.points, self.steps = np.zeros((count, size)), np.full((count, size), np.nan)
        #: The changes in the steps, and in the points that they lead to.
        self.turns, self.shifts = np.zeros((2, count, _MEMORY, size))
        self.count = 0

    def advance(self, points: Array, steps: Array) -> Array:
        """Return the next points."""
        is_defined, slot = np.isfinite(steps.sum(axis=1, keepdims=True)), self.count % _MEMORY
        turns = steps - self.steps
        sizes = np.linalg.norm(turns, axis=1, keepdims=True)
        self.turns[:, slot] = np.where(sizes > 0, turns / sizes, 0.0)
        self.shifts[:, slot] = np.where(sizes > 0, (points - self.points + turns) / sizes, 0.0)
        gram = self.turns @ self.turns.mT + 1e-10 * np.eye(_MEMORY)
        shares = solve_each(gram, self.turns @ np.where(is_defined, steps, 0.0)[..., None])
        ahead = points + steps - (shares.mT @ self.shifts)[:, 0]
        # A point outside the divergence's domain falls back towards the last one inside.
        ahead = np.where(is_defined, ahead, (points + self.points) / 2)
        self.points = np.where(is_defined, points, self.points)
        self.steps = np.where(is_defined, steps, self.steps)
        self.count += 1
        return ahead

    def keep(self, chosen: Array) -> None:
        self.points, self.steps = self.points[chosen], self.steps[chosen]
        self.turns, self.shifts = self.turns[chosen], self.shifts[chosen]


def _inverse_root(matrix: Array) -> Array:
    return np.linalg.inv(np.linalg.cholesky(matrix)).T
