"""Newton's moves on the parameters that a hypothesis leaves free, for a batch of points."""

from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.equations.objective import Objective, State

#: In standard errors, the longest move from near the estimate. Further out, it may be longer.
REACH = 3.0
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

    def at(self, thetas: Array) -> Array:
        return (self.rows @ self.contrast.value(thetas)[..., None])[..., 0]

    def misses(self, thetas: Array) -> Array:
        return self.values - self.at(thetas)

    def unconstrained(self) -> "Hypotheses":
        return Hypotheses(self.contrast, self.rows[:, :0], self.values[:, :0])


def no_hypotheses(count: int, size: int) -> Hypotheses:
    return Hypotheses(Linear(np.eye(size)), np.empty((count, 0, size)), np.empty((count, 0)))


class Moves(NamedTuple):
    """Newton's moves in θ from a batch of points."""

    #: To the minimum at which the hypothesis's left side stays as it is, and the fall in 2β.
    corrections: Array
    falls: Array
    #: How that minimum moves with each value of the left side.
    tangents: Array


class Continuation:
    """Steps on an objective, in coordinates u with θ = centre + basis @ u and unit covariance."""

    def __init__(self, objective: Objective, centre: Array, basis: Array) -> None:
        self.objective, self.centre, self.basis = objective, centre, basis
        self._inverse = np.linalg.inv(basis)
        self._lower, self._upper = objective.stencil.lower, objective.stencil.upper
        self.has_bounds = bool(np.isfinite([self._lower, self._upper]).any())
        #: Rounding in θ itself, in standard errors.
        self.noise = 1e-9 + 1e-15 * float(np.linalg.norm(np.abs(self._inverse) @ np.abs(centre)))

    def distances(self, thetas: Array) -> Array:
        return self.lengths(thetas - self.centre)

    def lengths(self, changes: Array) -> Array:
        return _norms(changes @ self._inverse.T)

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

    def framed(self, thetas: Array, hypotheses: Hypotheses) -> Hypotheses:
        """Factor linear hypotheses once for a whole search: they are the same everywhere."""
        if hypotheses.frames or not isinstance(hypotheses.contrast, Linear):
            return hypotheses
        return hypotheses._replace(frames=self._frames(thetas, hypotheses))

    @np.errstate(over="ignore")  # Newton's steps run off where a function cannot reach the value.
    def restore(self, thetas: Array, hypotheses: Hypotheses) -> tuple[Array, Array]:
        """Move points onto their hypotheses, within the bounds. Also say which got there."""
        is_flat = isinstance(hypotheses.contrast, Linear) and not self.has_bounds
        thetas, is_there = thetas.clip(self._lower, self._upper), np.zeros(len(thetas), dtype=bool)
        left = np.arange(len(thetas))
        for _ in range(30):
            move = self.split(own := thetas[left], hypotheses)[0]
            is_finite = np.isfinite(lengths := _norms(move))
            move[~is_finite] = 0.0
            if is_flat:
                return thetas + move @ self.basis.T, is_finite
            is_there[left] = lengths <= self.noise * (1 + self.distances(own))
            thetas[left] = (own + move @ self.basis.T).clip(self._lower, self._upper)
            if not (is_open := is_finite & ~is_there[left]).any():
                break
            left, hypotheses = left[is_open], hypotheses.take(is_open)
        return thetas, is_there

    def moves(self, state: State, hypotheses: Hypotheses) -> Moves:
        frames = hypotheses.frames or self._frames(state.thetas, hypotheses)
        basis, reach = self.basis, REACH + self.distances(state.thetas)
        gradients, hessians = state.gradients @ basis, basis.T @ state.hessians @ basis
        moves = self._newton_moves(gradients, hessians, frames, reach)
        if not self.has_bounds:
            return moves
        is_frozen, axes = np.zeros(state.thetas.shape, dtype=bool), basis / _norms(basis)[:, None]
        for _ in range(len(basis)):
            is_blocked = (state.thetas <= self._lower) & (moves.corrections < 0)
            is_blocked |= (state.thetas >= self._upper) & (moves.corrections > 0)
            if not np.any(is_blocked & ~is_frozen):
                break
            is_frozen |= is_blocked
            stiff = hessians + _FROZEN * (axes.T * is_frozen[:, None]) @ axes
            moves = self._newton_moves(gradients, stiff, frames, reach)
        # What is left of the fall then presses against a bound.
        rest = self.lengths(self._held(state, moves.corrections))
        moves.falls[is_frozen.any(axis=1) & (rest < 1e-8)] = 0.0
        return moves

    def _newton_moves(
        self, gradients: Array, hessians: Array, frames: tuple[Array, ...], reach: Array
    ) -> Moves:
        """Negative curvature is made positive, and a saddle gets a push along it."""
        shortest, free = frames
        values, vectors = np.linalg.eigh(free.mT @ hessians @ free)
        axes, sizes = free @ vectors, abs(values)
        slopes = (gradients[:, None] @ axes)[:, 0]
        curvatures = np.maximum(sizes, abs(slopes) / reach[:, None] + 1e-300)
        steps = -slopes / curvatures
        is_saddle = (values < -1e-3) & (abs(steps) < 0.1)
        steps = np.where(is_saddle, np.copysign(0.1, steps), steps)
        falls = np.vecdot(sizes * steps * is_saddle - slopes, steps)
        tangents = shortest - (shortest @ hessians @ axes / curvatures[:, None]) @ axes.mT
        corrections = (axes @ steps[..., None])[..., 0]
        return Moves(corrections @ self.basis.T, falls, tangents @ self.basis.T)

    def _held(self, state: State, changes: Array) -> Array:
        """Keep frozen parameters from creeping off their bounds."""
        if not self.has_bounds:
            return changes
        is_on_bound = (state.thetas <= self._lower) | (state.thetas >= self._upper)
        return np.where(is_on_bound & (abs(changes) < 1e-6 * _norms(self.basis)), 0.0, changes)

    def moved(
        self, state: State, changes: Array, hypotheses: Hypotheses, masses: Array | None
    ) -> State:
        """Return the states after some changes in θ, back on their hypotheses."""
        thetas, is_there = self.restore(state.thetas + self._held(state, changes), hypotheses)
        starts = state.multipliers + (state.sensitivities @ changes[..., None])[..., 0]
        trial = self.objective.evaluate(thetas, starts, masses)
        trial.statistics[~is_there] = np.inf
        return trial


def _norms(rows: Array) -> Array:
    return np.sqrt(np.vecdot(rows, rows))
