"""The weights that give a functional a value at least cost, or its extreme at a given cost.

Near some weights a functional is the weighted mean of its *tangent*: the units' influence plus its
value. The program for that mean gives new weights, and so a new tangent. At the fixed point the
conditions of optimality hold exactly. Everything here is measured from the estimate, in
coordinates in which the influence values have the identity as their covariance.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.options import Options
from elinfer.program.batch import solve_batch

_STEPS_PER_STAGE, _STEPS_IN_ALL = 60, 500
# A stage is given up after so many steps without progress, and the search if stages get so short.
_PATIENCE, _SHORTEST_STAGE = 20, 3e-3
# While the error falls this fast, acceleration is not worth its extra solve.
_FAST = 0.05
_MEMORY = 5
_SLOW, _FEW, _VERY_FEW = 12, 100, 30
# The multiple of an end's distance at which to look for another optimum.
_PAST = 1.5
# A step with the functional's curvature costs a tangent for each unit, of at most so many.
_MOST_CURVED = 40
# A test whose statistic has passed this is not worth such steps.
_REJECTED = 100.0
# In standard errors.
_INVISIBLE = 1e-4


class Tangent(NamedTuple):
    """A linear version of the functional."""

    #: One row for each unit.
    rows: Array
    #: The value where it touches: in the search's coordinates, and as the functional gives it.
    position: Array
    value: Array


class Trial(NamedTuple):
    """The solved program of a linear version."""

    rows: Array
    #: How far along the ray the hypothesis lies, in standard errors.
    distance: float
    statistic: float
    multiplier: Array
    #: The units' masses under the hypothesis.
    mass: Array
    #: What is sought, in standard errors: the root of the statistic, or the end's distance.
    answer: float


class Reached(NamedTuple):
    """The last point that a search settled on, and whether that is its goal."""

    trial: Trial | None
    is_reached: bool


@dataclass
class TangentSearch:
    """A search along one ray from the estimate."""

    #: Takes the units' masses and a nearby value. Returns None where the functional is undefined.
    touch: Callable[[Array, Array], Tangent | None]
    origin: Tangent
    mass: Array
    options: Options
    #: One standard error along the ray.
    direction: Array
    #: Whether the goal is the root of a critical value, and not a distance.
    seeks_end: bool
    tolerance: float

    def __post_init__(self) -> None:
        self._steps_left, self._near = _STEPS_IN_ALL, self.origin.value
        self._masses = None if np.all(self.mass == 1) else self.mass[None]

    def run(self, goal: float) -> Reached:
        """Reach a goal. With few units, or if that was slow, there may be several optima.

        A test and an end solve one problem from its two sides, but by different paths. So the
        other search then runs too, and whichever has found the cheaper weights decides.
        """
        outcome = trial, is_reached = self._furthest(goal)
        is_easy = self.mass.sum() > _FEW and _STEPS_IN_ALL - self._steps_left < _SLOW
        if trial is None or not is_reached or is_easy:
            return outcome
        sign = 1 if self.seeks_end else -1
        check = replace(self, seeks_end=not self.seeks_end, tolerance=max(self.tolerance, 1e-6))
        other, is_reached = check._furthest(trial.answer)
        if other is None or not is_reached or sign * (goal - other.answer) < 1e-4 * goal:
            return outcome
        better = self._settle(goal, other, self.tolerance)
        is_better = better is not None and sign * (better.answer - trial.answer) > 0
        return Reached(better, True) if is_better else outcome

    def _furthest(self, goal: float) -> Reached:
        """Reach a goal. With very few units, also look past an end for cheaper weights."""
        outcome = trial, is_reached = self.in_stages(goal)
        if not self.seeks_end or trial is None or not is_reached or len(self.mass) > _VERY_FEW:
            return outcome
        test = replace(self, seeks_end=False)
        beyond = test._settle(_PAST * trial.answer, None, max(self.tolerance, 1e-4))
        if beyond is None or beyond.answer >= goal:
            return outcome
        better = self._settle(goal, beyond, self.tolerance)
        return Reached(better, True) if better and better.answer > trial.answer else outcome

    def in_stages(self, goal: float) -> Reached:
        """Go straight for the goal or, if that fails, in stages that each start from the last."""
        settled, done, stride, is_hard = None, 0.0, goal, False
        while self._steps_left > 0 and stride > _SHORTEST_STAGE * min(goal, max(done, 1.0)):
            stage = min(done + stride, goal)
            tolerance = self.tolerance if stage == goal else max(self.tolerance, 1e-4)
            start = (is_hard and settled and self._curved(stage, settled)) or settled
            if (found := self._settle(stage, start, tolerance)) is None:
                stride, is_hard = (stage - done) / 3, True
            elif stage == goal or (is_hard and self._has_levelled(found, goal)):
                return Reached(found, True)
            else:
                settled, done, stride = found, stage, 1.5 * stride
        return Reached(settled, False)

    def _has_levelled(self, trial: Trial, goal: float) -> bool:
        """Whether the statistic rises so steeply that the end lies no visible distance further."""
        slope = 2 * trial.multiplier @ self.direction * trial.mass.sum()
        return self.seeks_end and goal**2 - trial.statistic < _INVISIBLE * slope

    def _settle(self, goal: float, start: Trial | None, tolerance: float) -> Trial | None:
        """Iterate to the fixed point. Return None unless it is reached."""
        trial = self._solve(self.origin.rows if start is None else start.rows, goal, start)
        history: list[tuple[Array, Array]] = []
        last_error = least_error = math.inf
        is_plain = is_on_edge = False
        idle, best, sign = 0, -math.inf, 1 if self.seeks_end else -1
        for _ in range(_STEPS_PER_STAGE):
            self._steps_left -= 1
            if trial is None or (tangent := self.touch(trial.mass, self._near)) is None:
                return None
            self._near, miss = tangent.value, self._miss(trial, tangent)
            allowed, error = tolerance * max(trial.answer, 1.0), math.inf
            if is_on_edge and miss <= allowed:
                return trial
            if (following := self._solve(tangent.rows, goal, trial)) is not None:
                error = max(miss, abs(following.answer - trial.answer))
                # The step just taken has shrunk the error again, about as the one before did.
                if error * (min(3 * error / last_error, 1.0) if is_plain else 1.0) <= allowed:
                    return following
            # While the weights leave a saddle the error grows, but the answer keeps improving.
            merit = -math.inf if following is None else sign * following.answer
            idle, best = (
                0 if error < 0.9 * least_error or merit > best else idle + 1,
                max(best, merit),
            )
            if idle == _PATIENCE:
                return None
            history = [*history[-_MEMORY:], (trial.rows, tangent.rows)]
            edge = None
            if following is not None and error > least_error / 2:
                edge = self._on_edge([rows for _, rows in history], trial, following, goal)
            is_plain, is_on_edge = error < _FAST * last_error and edge is None, edge is not None
            last_error, least_error = error, min(error, least_error)
            if not is_plain:
                following = (
                    edge
                    or self._solve(_accelerated(history, trial.mass), goal, trial)
                    or self._solve(0.7 * trial.rows + 0.3 * tangent.rows, goal, trial)
                )
            trial = following
        return None

    def _curved(self, goal: float, start: Trial) -> Trial | None:
        """Propose a start for `_settle`, by Newton's method on all conditions of optimality.

        With few units, a search can come near the functional's largest value. The tangent is
        almost flat there, and plain steps leap from one extreme weighting to another.
        """
        from scipy.optimize import root

        divergence, n = self.options.divergence, len(self.mass)
        if n > _MOST_CURVED or (start.statistic > _REJECTED and not self.seeks_end):
            return None

        def tangent_at(tilts: Array) -> Tangent | None:
            mass = self.mass * divergence.weight(tilts)
            is_valid = np.isfinite(mass + divergence.phi(tilts)).all()
            return self.touch(mass, self._near) if is_valid else None

        def misses(point: Array) -> Array:
            tilts, multiplier, shift = point[:n], point[n:-1], point[-1] * self.direction
            if (tangent := tangent_at(tilts)) is None:
                return np.full(len(point), 1e6)
            statistic = -2 * self.mass @ (tilts + divergence.phi(tilts))
            own = (tangent.rows - shift) @ multiplier * (self.mass > 0)
            last = statistic - goal**2 if self.seeks_end else point[-1] - goal
            return np.r_[tilts - own, n * (tangent.position - shift), last]

        tilts = (start.rows - start.distance * self.direction) @ start.multiplier * (self.mass > 0)
        with np.errstate(all="ignore"):
            found = root(
                misses, np.r_[tilts, start.multiplier, start.distance], tol=1e-13,
                options={"factor": 0.1, "maxfev": 20 * n + 100},
            )  # fmt: skip
            is_further = np.abs(found.fun).max() < 1e-6 and found.x[-1] > start.distance
            if not is_further or (tangent := tangent_at(found.x[:n])) is None:
                self._steps_left -= found.nfev // 4  # A step costs about four tangents.
                return None
        return start._replace(rows=tangent.rows, distance=found.x[-1], multiplier=found.x[n:-1])

    def _on_edge(
        self, tangents: list[Array], here: Trial, following: Trial, goal: float
    ) -> Trial | None:
        """Stop where the newest tangent crosses an earlier one that the plain step would break.

        At a kink, such as a trimmed mean has, the optimum belongs to a mixture of two tangents.
        Plain steps would hop between the two for ever.
        """
        from scipy.optimize import brentq

        *earlier, newest = tangents

        def excess(rows: Array, trial: Trial) -> float:
            return float(trial.mass @ (rows - newest) @ trial.multiplier)

        # A tangent that lies below the functional here does not limit it anywhere near.
        floor = -self.tolerance * max(here.statistic, 1.0)
        limits = [rows for rows in earlier if excess(rows, here) >= floor]
        other = min(limits, key=lambda rows: excess(rows, following), default=newest)

        @cache
        def mixed(share: float) -> Trial | None:
            return self._solve(newest + share * (other - newest), goal, here)

        def gap(share: float) -> float:
            return 1.0 if (trial := mixed(share)) is None else excess(other, trial)

        if not gap(0.0) < 0 < gap(1.0):
            return None
        return mixed(brentq(gap, 0.0, 1.0, xtol=self.tolerance, disp=False))

    def _miss(self, trial: Trial, tangent: Tangent) -> float:
        """Return by how many standard errors the weights miss their hypothesis."""
        offset = tangent.position - trial.distance * self.direction
        return math.sqrt(offset @ offset / (self.direction @ self.direction))

    def _solve(self, rows: Array, goal: float, near: Trial | None) -> Trial | None:
        """Solve the linear problem, by Newton's method in the distance if an end is sought."""
        if not self.seeks_end:
            return self._program(rows, goal, near)
        distance, inner, outer = goal if near is None else near.distance, 0.0, math.inf
        for _ in range(25):
            trial = self._program(rows, distance, near)
            if trial is None:
                outer, distance = distance, (inner + distance) / 2
                continue
            # By the envelope theorem, this is the derivative of the statistic's root.
            slope = trial.multiplier @ self.direction * trial.mass.sum() / max(trial.answer, 1e-300)
            miss = goal - trial.answer
            if slope > 0 and abs(miss) <= math.sqrt(self.tolerance) * goal:
                return trial._replace(answer=distance + miss / slope)
            inner, outer = (distance, outer) if miss > 0 or slope <= 0 else (inner, distance)
            near, step = trial, distance + (miss / slope if slope > 0 else goal)
            distance = step if inner < step < outer else (inner + outer) / 2
        return None

    def _program(self, rows: Array, distance: float, near: Trial | None) -> Trial | None:
        divergence, shift = self.options.divergence, distance * self.direction
        batch = solve_batch(
            rows[None], divergence, shifts=shift[None], masses=self._masses,
            starts=None if near is None else near.multiplier[None], solver=self.options.solver,
            is_careful=False,
        )  # fmt: skip
        if not batch.has_weights[0]:
            return None
        multiplier, statistic = batch.points[0], max(float(batch.statistics[0]), 0.0)
        weights = divergence.weight(np.where(self.mass > 0, (rows - shift).dot(multiplier), 0.0))
        mass = self.mass * weights
        return Trial(rows, distance, statistic, multiplier, mass, math.sqrt(statistic))


def _accelerated(history: list[tuple[Array, Array]], mass: Array) -> Array:
    """Return Anderson's mixture of the latest tangents: the one that should lead back to itself."""
    before, after = history[-1]
    if len(history) == 1:
        return (before + after) / 2
    scale = np.sqrt(np.abs(mass))[:, None]
    residuals = np.array([(scale * (new - old)).ravel() for old, new in history])
    shares = np.linalg.lstsq((residuals[-1] - residuals[:-1]).T, residuals[-1], rcond=1e-8)[0]
    mixed = after + sum(s * (new - after) for s, (_, new) in zip(shares, history, strict=False))
    # A step against the plain one heads for a fixed point that repels, which is no optimum.
    return mixed if (scale * (mixed - before)).ravel() @ residuals[-1] > 0 else after
