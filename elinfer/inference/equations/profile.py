"""The profile of any function of a model's parameters."""

from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.crossings import UNCERTIFIED
from elinfer.inference.equations.continuation import Hypotheses
from elinfer.inference.equations.objective import MemoryObjective
from elinfer.inference.equations.overidentification import Overidentification
from elinfer.inference.equations.rays import ray_ends
from elinfer.inference.equations.resamples import Resamples
from elinfer.inference.equations.search import Search
from elinfer.inference.equations.setting import Setting
from elinfer.inference.profile import Evaluation, Profile, Units
from elinfer.program.status import Status

# EL's statistic for each unit where the typical weight has shrunk ten million times.
_MOST_PER_UNIT, _ALWAYS_SOUGHT = 32.0, 1000.0


class ModelProfile(Profile):
    """The statistic minimized over all parameters with a given value of a contrast."""

    def __init__(self, setting: Setting, contrast: Contrast) -> None:
        self.setting, self.contrast, self.design = setting, contrast, setting.design
        self.fitted, self.continuation = setting.fitted, setting.fitted.continuation
        self.objective = objective = self.continuation.objective
        self.options, self.n, self.size = objective.options, objective.n, len(self.estimate)
        self.df, self._search = self.size, Search(self.fitted, contrast, setting.far_start)
        if not isinstance(contrast, Linear) and not setting.is_confined:
            self._check_derivative()

    @property
    def _is_regular(self) -> bool:
        sizes = np.where(self.errors > 0, self.errors, 1.0)
        is_finite = np.isfinite(sizes).all()
        return bool(is_finite and np.linalg.matrix_rank(self._spread / sizes, 1e-9) == self.size)

    def _check_derivative(self) -> None:
        if not self._is_regular:
            raise InputError(
                "the function's derivative at the estimate is singular or not finite, so it has "
                "no likelihood-ratio test; drop outputs that the others determine"
            )

    def confirm(self) -> None:
        self.fitted.confirm()

    @property
    def estimate(self) -> Array:
        self.confirm()
        return self._estimate

    @cached_property
    def _estimate(self) -> Array:
        return self.contrast.value(self.fitted.state.thetas)[0]

    @cached_property
    def _slopes(self) -> Array:
        return self.contrast.jacobian(self.fitted.state.thetas)[0]

    @cached_property
    def _spread(self) -> Array:
        return (self._slopes @ self.continuation.basis).T

    @cached_property
    def root(self) -> Array:
        return np.asarray(np.linalg.qr(self._spread, mode="r"))

    @property
    def errors(self) -> Array:
        return np.hypot.reduce(self._spread, axis=0, initial=0.0)

    @property
    def largest_statistic(self) -> float:
        """Beyond this the weights would underflow."""
        return min(super().largest_statistic, max(_MOST_PER_UNIT * self.n, _ALWAYS_SOUGHT))

    def restrict(self, contrast: Contrast) -> Profile:
        part = ModelProfile(self.setting, self.contrast.then(contrast))
        part.linearization = self.linearization.map(contrast)
        return part

    def statistics(self, rows: Array, values: Array, ceilings: Array) -> Array:
        found = np.full(len(rows), np.nan)
        if isinstance(self.contrast, Linear) and self.setting.far_start is None:
            slopes = rows @ self.contrast.matrix
            if shortcut := self.setting.shortcut(slopes):
                found = shortcut.statistics(slopes, values - rows @ self.estimate, ceilings)
                found[~(found <= self.fitted.trusted)] = np.nan
        if (hard := np.flatnonzero(np.isnan(found))).size:
            hypotheses = self.hypotheses(values[hard, None], rows[hard, None])
            minima = self._search.minima(hypotheses, ceilings[hard])[0]
            found[hard] = np.minimum(minima, ceilings[hard])
            nearest = self.continuation.restore(self.fitted.copies(len(hard)).thetas, hypotheses)[0]
            if (is_steep := self._search.is_steep(found[hard], nearest)).any():
                others = self._search.scattered(hypotheses.take(is_steep))[0]
                found[hard[is_steep]] = np.fmin(found[hard[is_steep]], others)
        return found

    def hypotheses(self, values: Array, rows: Array | None = None) -> Hypotheses:
        rows = np.tile(np.eye(self.size), (len(values), 1, 1)) if rows is None else rows
        return Hypotheses(self.contrast, rows, values)

    def at(self, value: Array) -> Evaluation:
        if self.setting.is_confined and not self._is_regular:
            return Evaluation(np.nan, Status.ERROR_UNKNOWN, self.df)
        hypothesis, state = self.hypotheses(value[None]), self.fitted.copies(1)
        nearest, is_allowed = self.continuation.restore(state.thetas, hypothesis)
        is_linear = isinstance(self.contrast, Linear)
        if is_linear and not is_allowed[0] and self.continuation.has_bounds:
            raise InputError(f"the hypothesis {value} lies outside the parameters' bounds")
        if is_linear and self.size == len(nearest[0]):
            return self._at_point(nearest[0])
        (statistic,), state = self._search.minima(hypothesis)
        if not np.isfinite(statistic) or self._search.is_steep(statistic, nearest)[0]:
            reached = max(float(state.statistics[0]) - self.fitted.minimum, 0.0)
            (found,), other, (status,) = self._search.scattered(hypothesis)
            if not np.isfinite([found, statistic]).any() and status is not Status.OUTSIDE_HULL:
                found, other = self._search.detour(hypothesis, state)
            if np.isfinite(found) and not statistic <= found:
                statistic, state = found, other
            elif status is Status.OUTSIDE_HULL and not np.isfinite(statistic):
                return Evaluation(np.inf, status, self.df)
            elif not np.isfinite(statistic):
                return Evaluation(np.nan, status, self.df, lower_bound=reached)
        return Evaluation(float(statistic), Status.OPTIMAL, self.df, self.setting.solution(state))

    def _at_point(self, theta: Array) -> Evaluation:
        rows = self.objective.rows(theta)
        with np.errstate(all="ignore"):
            is_defined = np.isfinite(rows.mean_squares()).all()
        if not is_defined:
            raise InputError("the conditions are not finite at the hypothesis")
        solution = self.options.solve(rows)
        (statistic,) = self.fitted.excess(np.array([solution.statistic]), theta[None])
        return Evaluation(
            float(statistic), solution.status, self.df, self.setting.restated(solution)
        )

    def reach(self, directions: Array, criticals: Array) -> Array:
        origins = self.hypotheses(np.tile(self.estimate, (len(directions), 1)))
        starts = self.fitted.copies(len(directions))
        ends, is_stalled = ray_ends(self.fitted, starts, origins, directions, criticals)
        if is_stalled.any():
            raise ConvergenceError(UNCERTIFIED)
        return ends

    def accepted(self, rows: Array, criticals: Array) -> list[AcceptedSet]:
        ends = np.full((len(rows), 2), np.nan)
        if isinstance(self.contrast, Linear):
            slopes = rows @ self.contrast.matrix
            if shortcut := self.setting.shortcut(slopes):
                rises = shortcut.reach(np.vstack([-slopes, slopes]), np.tile(criticals, 2))
                ends = (rows @ self.estimate)[:, None] + rises.reshape(2, -1).T * [-1, 1]
        found = self._search.sets(rows, criticals, ends)
        self.confirm()
        return found

    def conditions_at(self, values: Array) -> tuple[Array, Array | None] | None:
        objective, theta = self.objective, self.fitted.theta
        is_fixed = isinstance(self.contrast, Linear) and self.size == len(theta)
        if not is_fixed or not isinstance(objective, MemoryObjective):
            return None
        thetas = theta + np.linalg.solve(self._slopes, (values - self.estimate).T).T
        is_inside = np.all(
            (thetas >= objective.stencil.lower) & (thetas <= objective.stencil.upper), 1
        )
        with np.errstate(all="ignore"):
            rows, masses = objective.fold(lambda model, masses: (model.moments(thetas).mT, masses))
        return np.where(is_inside[:, None, None], rows, np.nan), masses

    def units(self) -> Units | None:
        return self._units if isinstance(self.objective, MemoryObjective) else None

    @cached_property
    def _units(self) -> Units:
        resamples = Resamples(self.setting, self.contrast)
        return resamples.units_for(resamples.statistics)

    def overidentification(self, kind: str) -> Profile | None:
        self.confirm()
        return Overidentification(self.setting, kind) if self.setting.n_overidentifying else None
