"""The profile of any function of a model's parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.calibrations import BY_NAME, Calibration, Resampling
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.equations.estimation import Estimate, enter, no_hypotheses
from elinfer.inference.equations.rays import Rays
from elinfer.inference.equations.surface import MemorySurface, State, implied, solve_each
from elinfer.inference.equations.walk import Hypotheses
from elinfer.inference.laws import ChiSquare, Resampled
from elinfer.inference.profile import Evaluation, Profile, Units
from elinfer.inference.results import Test
from elinfer.program.dispatch import solve_program
from elinfer.program.problem import Program
from elinfer.program.solution import Solution
from elinfer.program.status import Status

_RANDOM_STARTS, _DESCENTS = 200, 8
# The predicted fall is subtracted, which leaves an error far below the Monte Carlo error.
_RESAMPLE_TOLERANCE = 0.02


@dataclass(frozen=True)
class Setting:
    """What the profiles of one fitted model share."""

    fitted: Estimate
    #: Takes a multiplier from the engine's conditions to the user's, if they differ.
    condition_basis: Array | None = None
    strata: Array | None = None
    #: The calibrations that "auto" must use.
    calibrations: tuple[str, ...] | None = None


class ModelProfile(Profile):
    """The statistic minimized over all parameters with a given value of a contrast."""

    def __init__(self, setting: Setting, contrast: Contrast) -> None:
        self.setting, self.contrast = setting, contrast
        self.fitted, self.walker = setting.fitted, setting.fitted.walker
        self.surface = surface = self.walker.surface
        self.options, self.n, self.size = surface.options, surface.n, len(self.estimate)
        self.n_overidentifying = surface.n_conditions - len(self.fitted.theta)
        self._is_local = isinstance(surface, MemorySurface)
        self.is_thread_safe = isinstance(contrast, Linear) and surface.local().model.is_thread_safe
        if not isinstance(contrast, Linear):
            self._check_derivative()

    def _check_derivative(self) -> None:
        sizes = np.where(self.errors > 0, self.errors, 1.0)
        is_finite = np.isfinite(sizes).all()
        if not is_finite or np.linalg.matrix_rank(self._spread / sizes, 1e-9) < self.size:
            raise InputError(
                "the function's derivative at the estimate is singular or not finite, so it has "
                "no likelihood-ratio test; drop outputs that the others determine"
            )

    @cached_property
    def estimate(self) -> Array:
        return self.contrast.value(self.fitted.state.thetas)[0]

    @cached_property
    def _spread(self) -> Array:
        return (self.contrast.jacobian(self.fitted.state.thetas)[0] @ self.walker.basis).T

    @cached_property
    def root(self) -> Array:
        return np.asarray(np.linalg.qr(self._spread, mode="r"))

    @property
    def errors(self) -> Array:
        return np.hypot.reduce(self._spread, axis=0, initial=0.0)

    @property
    def df(self) -> int:
        return self.size

    @property
    def residual_df(self) -> float:
        n_groups = 1 if self.setting.strata is None else self.setting.strata.max() + 1
        return self.smallest_group - self.n_conditions / n_groups

    @property
    def smallest_group(self) -> float:
        if self.setting.strata is None:
            return self.n
        return float(np.bincount(self.setting.strata, self.surface.local().mass).min())

    @property
    def n_conditions(self) -> int:
        return self.surface.n_conditions

    @property
    def n_resampled_rows(self) -> float:
        # Each parameter's interval has a bootstrap of its own.
        return (1 + self.size) * self.surface.n_rows if self._is_local else np.inf

    def restrict(self, contrast: Contrast) -> Profile:
        return ModelProfile(self.setting, self.contrast.then(contrast))

    def _hypotheses(self, values: Array, rows: Array | None = None) -> Hypotheses:
        rows = np.tile(np.eye(self.size), (len(values), 1, 1)) if rows is None else rows
        return Hypotheses(self.contrast, rows, values)

    def at(self, value: Array) -> Evaluation:
        hypothesis, state = self._hypotheses(value[None]), self.fitted.copies(1)
        nearest, is_allowed = self.walker.restore(state.thetas, hypothesis)
        is_linear = isinstance(self.contrast, Linear)
        if is_linear and not is_allowed[0] and self.walker.has_bounds:
            raise InputError(f"the hypothesis {value} lies outside the parameters' bounds")
        if is_linear and self.size == len(nearest[0]):
            return self._at_point(nearest[0])
        minimum = self.walker.walk(state, hypothesis)[0]
        if not np.isfinite(minimum):
            reached = max(float(state.statistics[0]) - self.fitted.minimum, 0.0)
            starts = self._starts(nearest[0], hypothesis)
            if not len(starts):
                return Evaluation(np.inf, Status.OUTSIDE_HULL, self.df)
            minimum, state, status = self._best_of(starts, value)
            if not np.isfinite(minimum):
                return Evaluation(np.nan, status, self.df, lower_bound=reached)
        statistic = max(float(minimum) - self.fitted.minimum, 0.0)
        return Evaluation(statistic, Status.OPTIMAL, self.df, self._solution(state))

    def _at_point(self, theta: Array) -> Evaluation:
        rows = self.surface.rows(theta)
        with np.errstate(all="ignore"):
            is_defined = np.isfinite(rows.mean_squares()).all()
        if not is_defined:
            raise InputError("the conditions are not finite at the hypothesis")
        solution = solve_program(Program(rows, self.options.divergence), self.options.solver)
        statistic = np.maximum(solution.statistic - self.fitted.minimum, 0.0)
        return Evaluation(float(statistic), solution.status, self.df, self._restated(solution))

    def _starts(self, nearest: Array, hypothesis: Hypotheses) -> Array:
        """Return places to search again after a failed walk; none if the model proves it futile."""
        free = self.walker.basis @ self.walker.split(nearest[None], hypothesis)[1][0]
        needs_hull = self.options.divergence.weight_range[0] >= 0 and not self.options.augment
        if isinstance(self.contrast, Linear) and needs_hull and self._is_local:
            starts = self.surface.local().model.feasible_starts(nearest, free)
            if starts is not None:
                return starts
        count = _RANDOM_STARTS if self._is_local else 1
        spreads = np.linspace(0, 3 + self.walker.distances(nearest[None])[0], count)[:, None]
        noise = self.options.generator(2**30).standard_normal((count, free.shape[1]))
        return np.nan_to_num(nearest + spreads * noise @ free.T)

    def _best_of(self, starts: Array, value: Array) -> tuple[float, State, Status]:
        hypotheses = self._hypotheses(np.tile(value, (len(starts), 1)))
        thetas, is_there = self.walker.restore(starts, hypotheses)
        state = self.surface.evaluate(thetas)
        state.statistics[~is_there] = np.inf
        best = np.argsort(state.statistics)[:_DESCENTS]
        state = state.take(best)
        minima = np.nan_to_num(
            self.walker.descend(state, hypotheses.take(best)), nan=np.inf, posinf=np.inf
        )
        was_found = np.isfinite(state.statistics).any()
        status = Status.NOT_CONVERGED if was_found else Status.NO_FEASIBLE_POINT_FOUND
        return minima.min(), state.take([minima.argmin()]), status

    def _solution(self, state: State) -> Solution:
        program = Program(self.surface.rows(state.thetas[0]), self.options.divergence)
        solution = Solution(
            float(state.statistics[0]), Status.OPTIMAL, self.options.solver, self.n_conditions,
            program, state.multipliers[0],
        )  # fmt: skip
        return self._restated(solution)

    def _restated(self, solution: Solution) -> Solution:
        """Express a solution in the conditions as the user knows them."""
        if (basis := self.setting.condition_basis) is None:
            return solution
        sizes = np.hypot.reduce(basis, axis=1)
        sizes[sizes == 0] = 1.0
        rows = solution.program.rows.transformed(np.linalg.pinv(basis / sizes[:, None]) / sizes)
        point, direction = (
            None if each is None else basis @ each for each in (solution.point, solution.direction)
        )
        program = replace(solution.program, rows=rows)
        return replace(solution, program=program, point=point, direction=direction)

    def reach(self, directions: Array, criticals: Array) -> Array:
        origins = self._hypotheses(np.tile(self.estimate, (len(directions), 1)))
        return Rays(self.fitted, origins, directions, criticals).ends()

    def intervals(self, rows: Array, criticals: Array) -> Array:
        """Search all ends as one batch. Rays 2k and 2k + 1 are opposites."""
        errors = np.hypot.reduce(self._spread @ rows.T, axis=0, initial=0.0)
        directions = np.column_stack([-errors, errors]).reshape(-1, 1)
        both = np.repeat(rows, 2, axis=0)[:, None]
        origins = self._hypotheses(both @ self.estimate, both)
        rays = Rays(self.fitted, origins, directions, np.repeat(criticals, 2))
        distances = rays.ends()
        # With weak identification the set can be two half-lines, joined through infinity.
        for ray in np.flatnonzero(np.isinf(distances)).tolist():
            if np.isfinite(distances[ray ^ 1]) and rays.returns_as(ray, ray ^ 1):
                distances[ray ^ 1] = np.inf
        return (origins.values + distances[:, None] * directions).reshape(-1, 2)

    def defaults(self) -> list[Calibration] | None:
        names = self.setting.calibrations
        return None if names is None else [BY_NAME[name] for name in names]

    def units(self) -> Units:
        return self._units if self._is_local else super().units()

    @cached_property
    def _units(self) -> Units:
        surface = self.surface.local()
        mass = surface.mass
        if self.n_overidentifying:  # The conditions hold under the implied probabilities only.
            shares = np.maximum(self._solution(self.fitted.state).weights[: surface.n_rows], 0)
            mass = shares * self.n / shares.sum()
        return Units(surface.n_rows, mass, self.setting.strata)

    def _minimize(self, hypotheses: Hypotheses, masses: Array) -> State:
        """Minimize in resamples, from where a linear model puts each minimum."""
        pulls, mass = self.fitted.pulls, self.units().mass
        shifts = (masses - (1.0 if mass is None else mass)) @ pulls / masses.sum(axis=1)[:, None]
        thetas, is_there = self.walker.restore(self.fitted.theta + shifts, hypotheses)
        thetas[~is_there] = self.fitted.theta
        state = self.surface.evaluate(thetas, None, masses)
        if (lost := np.flatnonzero(np.isinf(state.statistics))).size:
            thetas = np.tile(self.fitted.theta, (len(lost), 1))
            state.put(lost, enter(self.walker, thetas, hypotheses.take(lost), masses[lost]))
        return state._replace(statistics=self._descend(state, hypotheses, masses))

    def _descend(self, state: State, hypotheses: Hypotheses, masses: Array) -> Array:
        """Return the minima. A search that stalls leaves a value too large, which is safe."""
        minima = self.walker.descend(state, hypotheses, masses, _RESAMPLE_TOLERANCE)
        return np.where(np.isfinite(minima), minima, state.statistics)

    def resample(self, masses: Array) -> Array:
        count, theta = len(masses), self.fitted.theta
        if self.size == len(theta) and not self.n_overidentifying:
            batch = self.surface.solve(theta[None], np.zeros((count, self.n_conditions)), masses)
            return np.where(batch.has_weights, batch.statistics, np.inf)
        hypotheses = self._hypotheses(np.tile(self.estimate, (count, 1)))
        restricted = self._minimize(hypotheses, masses).statistics
        if not self.n_overidentifying:
            return restricted
        lowest = self._minimize(hypotheses.unconstrained(), masses).statistics
        with np.errstate(invalid="ignore"):
            return np.where(np.isinf(restricted), np.inf, np.maximum(restricted - lowest, 0))

    def conditions(self) -> tuple[Array, Array | None]:
        return self.surface.local().varied(augment=None).rows(self.fitted.theta).source.whole()

    def influence(self) -> tuple[Array, Array | None]:
        if not self._is_local:
            return super().influence()
        slopes = self.contrast.jacobian(self.fitted.state.thetas)[0]
        return self.fitted.pulls @ slopes.T, self.surface.local().mass

    def overidentification(self, kind: str, calibration: Calibration) -> Test:
        if not self.n_overidentifying:
            return super().overidentification(kind, calibration)
        measure = self._misfit(kind)

        def resampled(masses: Array) -> Array:
            free = no_hypotheses(len(masses), len(self.fitted.theta))
            return measure(self._minimize(free, masses), masses)

        df, state = self.n_overidentifying, self.fitted.state
        evaluation = Evaluation(
            float(measure(state, None)[0]), Status.OPTIMAL, df, self._solution(state)
        )
        title = f"{kind.upper()} test of the over-identifying conditions"
        if isinstance(calibration, Resampling):
            law = Resampled(calibration.run(self, resampled))
            return Test.of(evaluation, law, calibration.name, title=title)
        if calibration.name == "f":
            return Test.of(evaluation, self.fisher_law(df), "f", title=title)
        return Test.of(evaluation, ChiSquare(df), "chi2", title=title)

    def _misfit(self, kind: str) -> Callable[[State, Array | None], Array]:
        def measure(state: State, masses: Array | None) -> Array:
            if kind == "lr":
                return state.statistics
            mean, second_moment, _ = implied(self.surface, state.thetas, state.multipliers, masses)
            vectors = (state.multipliers if kind == "lm" else mean)[..., None]
            image = second_moment @ vectors if kind == "lm" else solve_each(second_moment, vectors)
            statistics = self.n * (vectors.mT @ image)[:, 0, 0]
            return np.where(np.isfinite(state.statistics), statistics, np.inf)

        return measure
