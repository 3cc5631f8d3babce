"""Minimizing the statistic over the parameters that a hypothesis leaves free.

That problem is not convex, and is infinite outside the hull. So it is followed from the estimate
to the hypothesis in steps, each warm-started from the last, and many such paths run as one batch.
"""

from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.equations.objective import Objective, State, take_masses

# Lengths are in standard errors.
_FIRST_STRIDE, _SAFE_STRIDE, _SHORTEST_STRIDE = 3.0, 0.05, 1e-7
#: How far a minimum may lie from its prediction, as a share of the stride.
_DRIFT = 0.25
_MAX_STRIDES, _MAX_DESCENTS, _MAX_HALVINGS = 200, 100, 25
# The predicted fall is subtracted, so the statistic's error is far below this.
_TOLERANCE, _WAYPOINT_TOLERANCE = 1e-8, 1e-4
_FROZEN = 1e10


class Hypotheses(NamedTuple):
    """For each member of a batch: ``rows @ contrast(θ) = values``."""

    contrast: Contrast
    rows: Array
    values: Array
    #: What `Continuation._frames` gives, while one continuation searches linear hypotheses.
    frames: tuple[Array, ...] = ()

    def take(self, chosen: Any) -> "Hypotheses":
        frames = tuple([each[chosen] for each in self.frames])
        return Hypotheses(self.contrast, self.rows[chosen], self.values[chosen], frames)

    def misses(self, thetas: Array) -> Array:
        return self.values - (self.rows @ self.contrast.value(thetas)[..., None])[..., 0]

    def unconstrained(self) -> "Hypotheses":
        return Hypotheses(self.contrast, self.rows[:, :0], self.values[:, :0])


def no_hypotheses(count: int, size: int) -> Hypotheses:
    return Hypotheses(Linear(np.eye(size)), np.empty((count, 0, size)), np.empty((count, 0)))


class Continuation:
    """Steps on an objective, in coordinates u with θ = centre + basis @ u and unit covariance."""

    def __init__(self, objective: Objective, centre: Array, basis: Array) -> None:
        self.objective, self.centre, self.basis = objective, centre, basis
        self._inverse = np.linalg.inv(basis)
        self._lower, self._upper = objective.stencil.lower, objective.stencil.upper
        self.has_bounds = bool(np.isfinite([self._lower, self._upper]).any())
        # Rounding in θ itself, in standard errors.
        self._noise = 1e-9 + 1e-15 * float(np.linalg.norm(np.abs(self._inverse) @ np.abs(centre)))

    def distances(self, thetas: Array) -> Array:
        return self.lengths(thetas - self.centre)

    def lengths(self, changes: Array) -> Array:
        return np.linalg.norm(changes @ self._inverse.T, axis=1)

    def split(self, thetas: Array, hypotheses: Hypotheses) -> tuple[Array, Array]:
        """Return the shortest move onto each hypothesis, and a basis of the moves along it."""
        inverse, free = hypotheses.frames or self._frames(thetas, hypotheses)
        with np.errstate(all="ignore"):
            return (hypotheses.misses(thetas)[:, None] @ inverse)[:, 0], free

    @np.errstate(all="ignore")
    def _frames(self, thetas: Array, hypotheses: Hypotheses) -> tuple[Array, Array]:
        """Return the matrices that take misses to the shortest moves, and the free directions."""
        (count, restrictions), size = hypotheses.values.shape, len(self.basis)
        if restrictions == 0:
            return np.empty((count, 0, size)), np.broadcast_to(np.eye(size), (count, size, size))
        normals = hypotheses.rows @ hypotheses.contrast.jacobian(thetas) @ self.basis
        lengths = np.linalg.norm(normals, axis=2, keepdims=True)
        left, values, right = np.linalg.svd(np.nan_to_num(normals / lengths, posinf=0, neginf=0))
        inverse = (left / lengths / values[:, None]) @ right[:, :restrictions]
        return inverse, right[:, restrictions:].mT

    def _framed(self, thetas: Array, hypotheses: Hypotheses) -> Hypotheses:
        """Factor linear hypotheses once for a whole search: they are the same everywhere."""
        if hypotheses.frames or not isinstance(hypotheses.contrast, Linear):
            return hypotheses
        return hypotheses._replace(frames=self._frames(thetas, hypotheses))

    @np.errstate(over="ignore")  # Newton's steps run off where a function cannot reach the value.
    def restore(self, thetas: Array, hypotheses: Hypotheses) -> tuple[Array, Array]:
        """Move points onto their hypotheses, within the bounds. Also say which got there."""
        thetas = np.clip(thetas, self._lower, self._upper)
        for _ in range(30):
            move = self.split(thetas, hypotheses)[0]
            lengths = np.linalg.norm(move, axis=1)
            is_there = lengths <= self._noise * (1 + self.distances(thetas))
            move[~np.isfinite(lengths)] = 0.0
            thetas = np.clip(thetas + move @ self.basis.T, self._lower, self._upper)
            if np.all(is_there | ~np.isfinite(lengths)):
                break
        return thetas, is_there

    def _newton_moves(self, state: State, hypotheses: Hypotheses) -> tuple[Array, Array]:
        """Return the move in θ to the model's minimum on the hypothesis, and the fall along it."""
        onto, free = self.split(state.thetas, hypotheses)
        onto = np.where(np.isfinite(onto), onto, 0.0)
        hessians = self.basis.T @ state.hessians @ self.basis
        gradients, reach = (
            state.gradients @ self.basis,
            _FIRST_STRIDE + self.distances(state.thetas),
        )
        moves, falls = _constrained_minimum(gradients, hessians, onto, free, reach)
        if not self.has_bounds:
            return moves @ self.basis.T, falls
        is_frozen = np.zeros(state.thetas.shape, dtype=bool)
        for _ in range(len(self.basis)):
            change = moves @ self.basis.T
            is_blocked = (state.thetas <= self._lower) & (change < 0)
            is_blocked |= (state.thetas >= self._upper) & (change > 0)
            if not np.any(is_blocked & ~is_frozen):
                break
            is_frozen |= is_blocked
            axes = self.basis / np.linalg.norm(self.basis, axis=1, keepdims=True)
            stiff = hessians + _FROZEN * (axes.T * is_frozen[:, None]) @ axes
            moves, falls = _constrained_minimum(gradients, stiff, onto, free, reach)
        changes = moves @ self.basis.T
        is_held = is_frozen & (np.abs(changes) < 1e-6 * np.linalg.norm(self.basis, axis=1))
        changes[is_held] = 0.0
        # What is left of the fall then presses against a bound.
        is_settled = is_held.any(axis=1) & (self.lengths(changes) < 1e-8)
        return changes, np.where(is_settled, 0.0, falls)

    def _try(
        self, state: State, changes: Array, hypotheses: Hypotheses, masses: Array | None
    ) -> State:
        thetas, is_there = self.restore(state.thetas + changes, hypotheses)
        starts = state.multipliers + (state.sensitivities @ changes[..., None])[..., 0]
        trial = self.objective.evaluate(thetas, starts, masses)
        trial.statistics[~is_there] = np.inf
        return trial

    def descend(
        self,
        state: State,
        hypotheses: Hypotheses,
        masses: Array | None = None,
        tolerance: Array | float = _TOLERANCE,
        steps: int = _MAX_DESCENTS,
    ) -> Array:
        """Minimize on the hypotheses, in place, from points on them. Return the minima, or NaN."""
        minima = np.where(np.isfinite(state.statistics), np.nan, np.inf)
        tolerance = np.broadcast_to(tolerance, minima.shape)
        hypotheses = self._framed(state.thetas, hypotheses)
        active = np.flatnonzero(np.isfinite(state.statistics))
        for _ in range(steps):
            if not active.size:
                break
            current = state.take(active)
            changes, falls = self._newton_moves(current, hypotheses.take(active))
            is_done = falls <= tolerance[active] * (1 + current.statistics) + self._noise**2
            minima[active[is_done]] = np.maximum(current.statistics - falls, 0)[is_done]
            active, changes, falls = active[~is_done], changes[~is_done], falls[~is_done]
            is_stuck = self._search_line(state, active, changes, falls, hypotheses, masses)
            # Rounding can hide a fall this small from the line search.
            is_level = is_stuck & (falls <= 1e-6 * (1 + state.statistics[active]))
            minima[active[is_level]] = state.statistics[active[is_level]]
            active = active[~is_stuck]
        return minima

    def _search_line(
        self,
        state: State,
        active: Array,
        changes: Array,
        falls: Array,
        hypotheses: Hypotheses,
        masses: Array | None,
    ) -> Array:
        """Take each move, halved until it descends. Return which ones never did."""
        is_stuck = np.ones(len(active), dtype=bool)
        for halving in range(_MAX_HALVINGS):
            if not is_stuck.any():
                break
            share, members = 0.5**halving, active[is_stuck]
            current = state.take(members)
            trial = self._try(
                current, share * changes[is_stuck], hypotheses.take(members),
                take_masses(masses, members),
            )  # fmt: skip
            slack = 1e-12 * (1 + current.statistics) if halving == 0 else 0.0
            is_better = (
                trial.statistics <= current.statistics - 1e-4 * share * falls[is_stuck] + slack
            )
            state.put(members[is_better], trial.take(is_better))
            is_stuck[np.flatnonzero(is_stuck)[is_better]] = False
        return is_stuck

    def follow(
        self, state: State, hypotheses: Hypotheses, give_up: Array | float = np.inf
    ) -> Array:
        """Follow the minimum to each hypothesis, in place. Return the minima.

        They are NaN where the path broke off, and infinite where it rose past `give_up` on the way.
        """
        count = len(state.thetas)
        minima, active = np.full(count, np.nan), np.arange(count)
        give_up = np.broadcast_to(give_up, count)
        hypotheses = self._framed(state.thetas, hypotheses)
        strides = np.maximum(_FIRST_STRIDE, self.distances(state.thetas))
        for _ in range(_MAX_STRIDES):
            if not active.size:
                break
            current, goal = state.take(active), hypotheses.take(active)
            lengths = np.linalg.norm(self.split(current.thetas, goal)[0], axis=1)
            shares = np.minimum(strides[active] / np.maximum(lengths, 1e-300), 1.0)
            behind = (1 - shares[:, None]) * goal.misses(current.thetas)
            waypoints = goal._replace(values=goal.values - behind)
            is_last = shares == 1
            trial, reached = self._stride(current, waypoints, shares * lengths, is_last)
            is_taken = np.isfinite(reached)
            state.put(active[is_taken], trial.take(is_taken))

            longest = np.maximum(_FIRST_STRIDE, self.distances(trial.thetas))
            longer = np.minimum(2 * strides[active], longest)
            strides[active] = np.where(is_taken, longer, shares * lengths / 3)
            is_done = is_taken & is_last
            is_past = is_taken & (reached > np.maximum(give_up[active], current.statistics))
            minima[active[is_past]] = np.inf
            minima[active[is_done]] = reached[is_done]
            active = active[~is_done & ~is_past & (strides[active] > _SHORTEST_STRIDE)]
        return minima

    def _stride(
        self, current: State, waypoints: Hypotheses, lengths: Array, is_last: Array
    ) -> tuple[State, Array]:
        """Return the minima at the waypoints; not finite where they may lie in another basin."""
        changes = self._newton_moves(current, waypoints)[0]
        trial = self._try(current, changes, waypoints, None)
        predicted = _predicted(current, changes)
        trial.statistics[trial.statistics > 2 * predicted + 4] = np.inf
        tolerance = np.where(is_last, _TOLERANCE, _WAYPOINT_TOLERANCE)
        reached = self.descend(trial, waypoints, None, tolerance)
        # Within one basin, each end of the stride predicts the other. Where a basin ends, the
        # strides shrink until one is short enough to drop into the next.
        if waypoints.values.shape[1] < len(self.basis) and np.any(lengths > _SAFE_STRIDE):
            origins = waypoints._replace(values=waypoints.values - waypoints.misses(current.thetas))
            moved, back = trial.thetas - current.thetas, self._newton_moves(trial, origins)[0]
            drift = np.maximum(self.lengths(moved - changes), self.lengths(moved + back))
            is_near = drift <= _DRIFT * self.lengths(changes)
            reached[~is_near & (lengths > _SAFE_STRIDE)] = np.nan
        return trial, reached


def _predicted(state: State, changes: Array) -> Array:
    bend = (changes[:, None] @ state.hessians @ changes[..., None])[:, 0, 0]
    rise = 2 * np.sum(state.gradients * changes, axis=1) + bend
    return state.statistics + np.maximum(rise, 0)


def _constrained_minimum(
    gradients: Array, hessians: Array, onto: Array, free: Array, reach: Array
) -> tuple[Array, Array]:
    """Return Newton's move along the free directions, after `onto`, and the fall in 2β.

    Negative curvature is made positive, and a saddle gets a push along it.
    """
    if free.shape[2] == 0:
        return onto, np.zeros(len(onto))
    slopes = (gradients + (hessians @ onto[..., None])[..., 0])[:, None] @ free
    values, vectors = np.linalg.eigh(free.mT @ hessians @ free)
    slopes = (slopes @ vectors)[:, 0]
    steps = -slopes / np.maximum(np.abs(values), np.abs(slopes) / reach[:, None] + 1e-300)
    is_saddle = (values < -1e-3) & (np.abs(steps) < 0.1)
    is_saddle &= np.linalg.norm(onto, axis=1, keepdims=True) < 1e-6
    steps = np.where(is_saddle, np.copysign(0.1, steps), steps)
    falls = np.sum(np.abs(values) * steps**2 * is_saddle - slopes * steps, axis=1)
    return onto + (free @ vectors @ steps[..., None])[..., 0], falls
