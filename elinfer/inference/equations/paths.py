"""Minimizing the statistic over the parameters that a hypothesis leaves free.

That problem is not convex, and is infinite outside the hull. So a minimum is followed to the
hypothesis in strides, each warm-started from the last. Many paths run as one batch. In a round
each tries one point: a stride onward if it is near its minimum, and else a step down to that.
"""

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.equations.continuation import REACH, Continuation, Hypotheses, Moves
from elinfer.inference.equations.objective import State, take_masses

# Lengths are in standard errors. Beyond the first, the safe stride is a share of the distance.
_SAFE_STRIDE, _SHORTEST_STRIDE = 0.05, 1e-7
#: How far a minimum may lie from its prediction, as a share of the stride.
_DRIFT = 0.25
_MAX_ROUNDS, _MAX_DESCENTS, _LONG_DESCENT, _LEAST_DAMPING = 400, 100, 8, 1e-7
# The predicted fall is subtracted, and a last stride is added, so errors are far below these.
_TOLERANCE, _WAYPOINT_TOLERANCE, _CEILING_TOLERANCE = 1e-8, 1e-4, 1e-5


@np.errstate(all="ignore")
def follow(
    continuation: Continuation,
    state: State,
    hypotheses: Hypotheses,
    ceilings: Array | float = np.inf,
    *,
    owners: Array | None = None,
    floor: float | None = None,
    masses: Array | None = None,
    tolerance: float = _TOLERANCE,
    steps: int = _MAX_DESCENTS,
) -> Array:
    """Follow the minimum from each state to its hypothesis, in place. Return the minima.

    They are NaN where a path broke off, or has taken `steps` steps down in one place. They are
    infinite where it rose past its ceiling, or past what another path of its owner has found.
    Given the `floor` of all statistics, a path stops exactly at its ceiling, or below the floor.
    """
    minima = np.where(np.isfinite(state.statistics), np.nan, np.inf)
    ceilings = np.full(len(minima), ceilings)
    if not (places := np.flatnonzero(np.isnan(minima))).size:
        return minima
    paths = _Paths(continuation, places, state.take(places), hypotheses.take(places))
    while len(places := paths.places):
        here, falls, limits = paths.here, paths.moves.falls, ceilings[places]
        heights, scale = np.maximum(here.statistics - falls, 0), 1 + here.statistics
        gaps = limits - heights
        # Unless it is to stop there, a path aims a little past its ceiling.
        past = np.where(gaps > 0, gaps + 0.1 * limits + 1, np.inf)
        changes, is_lost = paths.plan(past if floor is None else gaps), paths.are_lost(steps)
        # Rounding can hide a fall of a millionth from every step.
        allowed = np.where(is_lost, max(tolerance, 1e-6), tolerance)
        is_level = falls <= allowed * scale + continuation.noise**2
        is_done = is_level & paths.is_there
        if floor is None:
            is_past = paths.is_rising & paths.is_striding & (gaps + falls < 0)
            # A long descent that still lags behind may be on its way to infinity.
            is_past |= paths.is_there & (paths.descents >= _LONG_DESCENT) & (gaps + 4 * falls < 0)
        else:
            slack = _CEILING_TOLERANCE * (limits - floor) + 1e-13 * scale
            is_past = is_level & (abs(gaps) <= slack)
            is_done |= here.statistics < floor - 1e-4 * (1 + floor)
            here.thetas[is_past] += changes[is_past]
        is_over = is_done | is_past | is_lost
        if not is_over.any():
            paths.advance(changes, take_masses(masses, places))
            continue
        state.put(places[is_over], here.take(is_over))
        minima[places[is_past]], minima[places[is_done]] = np.inf, heights[is_done]
        if owners is not None:
            lowest = np.full(owners.max() + 1, np.inf)
            np.fmin.at(lowest, owners, minima)
            ceilings = np.minimum(ceilings, lowest[owners])
        paths.keep(~is_over)
    return minima


class _Paths:
    """The paths that are still under way. Each array has an entry for each."""

    def __init__(
        self, continuation: Continuation, places: Array, here: State, goal: Hypotheses
    ) -> None:
        self.continuation, self.places, self.here, self.rounds = continuation, places, here, 0
        self.goal = goal = continuation.framed(here.thetas, goal)
        self.moves, distances = continuation.moves(here, goal), continuation.distances(here.thetas)
        lengths = np.linalg.norm(continuation.split(here.thetas, goal)[0], axis=1)
        self.is_there = lengths <= continuation.noise * (1 + distances)
        self.is_rising = np.zeros(len(places), dtype=bool)
        #: How long the next stride may be, and the next step down.
        self.strides, self.radii = np.maximum(REACH, distances), np.full(len(places), np.inf)
        #: The steps down since the last stride.
        self.descents = 0 * places

    def keep(self, chosen: Array) -> None:
        self.here, self.goal = self.here.take(chosen), self.goal.take(chosen)
        self.moves = Moves(*[each[chosen] for each in self.moves])
        for name in ("places", "is_there", "is_rising", "strides", "radii", "descents"):
            setattr(self, name, getattr(self, name)[chosen])

    def are_lost(self, steps: int) -> Array:
        is_stuck = (self.descents >= steps) | (self._dampings < _LEAST_DAMPING)
        return is_stuck | ~(self.strides > _SHORTEST_STRIDE) | (self.rounds >= _MAX_ROUNDS)

    def plan(self, gaps: Array) -> Array:
        """Return the changes in θ to try. A stride aims no higher than its gap in the statistic."""
        here, moves, lengths = self.here, self.moves, self.continuation.lengths
        values, offsets = self.goal.at(here.thetas), lengths(moves.corrections)
        misses = self.goal.values - values
        ways = (misses[:, None] @ moves.tangents)[:, 0]
        slopes = np.vecdot(here.gradients, ways)
        bends = np.vecdot((ways[:, None] @ here.hessians)[:, 0], ways)
        room = slopes + np.sqrt(np.maximum(slopes**2 + bends * gaps, 0))
        most = self.strides / (whole := lengths(ways))
        shares = np.fmin(gaps / np.where(room > 0, room, np.nan), 1.0).clip(-most, most)

        is_near = (offsets <= _DRIFT * self.strides) & (moves.falls <= _most_fall(here))
        is_near |= moves.falls <= _WAYPOINT_TOLERANCE * (1 + here.statistics)
        self.is_striding = is_near & ~self.is_there
        shares = np.where(self.is_striding, shares, 0.0)
        self._dampings = np.where(self.is_striding, 1.0, np.fmin(self.radii / offsets, 1.0))
        self._is_last = self.is_there | (shares == 1)
        self._shifts = shares[:, None] * misses
        self._values = np.where(self._is_last[:, None], self.goal.values, values + self._shifts)
        self._lengths = np.where(self.is_striding, abs(shares) * whole, self._dampings * offsets)
        return self._dampings[:, None] * moves.corrections + shares[:, None] * ways

    def advance(self, changes: Array, masses: Array | None) -> None:
        """Try the plan, and go where it has held."""
        here, moves, continuation, lengths = self.here, self.moves, self.continuation, self._lengths
        trial = continuation.moved(here, changes, self.goal._replace(values=self._values), masses)
        onward, scale = continuation.moves(trial, self.goal), 1 + here.statistics
        errors = self._errors(changes, trial, onward)
        safe = _SAFE_STRIDE * np.maximum(distances := continuation.distances(here.thetas), 1.0)
        is_strode = np.where(lengths <= 1.01 * safe, errors < np.inf, errors <= 1)
        is_strode &= self.is_striding
        rounding = np.where(self._dampings == 1, -1e-12, 1e-14) * scale
        least = 1e-4 * self._dampings * moves.falls + rounding
        is_lowered = ~self.is_striding & (trial.statistics <= here.statistics - least)
        is_taken = is_strode | is_lowered

        # Where a basin ends, the strides shrink until one is short enough to drop into the next.
        fitting = lengths * (0.8 / errors).clip(1 / 3, 2)
        fitting = np.where(is_strode, np.fmax(fitting, np.minimum(2 * lengths, safe)), fitting)
        fitting = np.where(errors < 0.8, np.maximum(fitting, self.strides), fitting)
        longest = np.maximum(REACH, distances + is_strode * lengths)
        self.strides = np.where(self.is_striding, np.minimum(fitting, longest), self.strides)
        self.radii = np.where(self.is_striding, np.inf, lengths * np.where(is_lowered, 3, 1 / 3))
        self.descents = (self.descents + is_lowered) * ~is_strode
        self.is_rising[is_strode] = (trial.statistics > here.statistics)[is_strode]
        self.is_there, self.rounds = self.is_there | (is_strode & self._is_last), self.rounds + 1
        for old, new in zip((*here, *moves), (*trial, *onward), strict=True):
            np.copyto(old.T, new.T, where=is_taken)

    def _errors(self, changes: Array, trial: State, onward: Moves) -> Array:
        """Return how far strides have missed, over what is allowed. It grows with their length."""
        here, lengths = self.here, self.continuation.lengths
        bend = np.vecdot((changes[:, None] @ here.hessians)[:, 0], changes)
        predicted = here.statistics + np.maximum(2 * np.vecdot(here.gradients, changes) + bend, 0)
        errors = np.zeros(len(changes))
        if self.goal.values.shape[1] < changes.shape[1]:
            # Within one basin, each end of a stride predicts the other.
            moved = trial.thetas + onward.corrections - here.thetas
            back = self.moves.corrections + (self._shifts[:, None] @ onward.tangents)[:, 0]
            drift = np.maximum(lengths(moved - changes), lengths(moved - back))
            steepness = (onward.falls / _most_fall(trial)) ** 0.25
            errors = np.fmax(drift / (_DRIFT * self._lengths), steepness)
        return np.where(trial.statistics <= 2 * predicted + 4, np.fmin(errors, 1e9), np.inf)


def _most_fall(state: State) -> Array:
    """Beside the hull a short move can still lead far down, and Newton's model then says little."""
    return 0.5 + 0.02 * state.statistics
