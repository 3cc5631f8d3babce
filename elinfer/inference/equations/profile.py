"""The profile of any function of a model's parameters."""

from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.crossings import UNCERTIFIED
from elinfer.inference.equations.continuation import Hypotheses
from elinfer.inference.equations.objective import MemoryObjective, State
from elinfer.inference.equations.rays import Rays
from elinfer.inference.equations.resamples import Resamples
from elinfer.inference.equations.search import Search
from elinfer.inference.equations.setting import Setting
from elinfer.inference.laws import Law
from elinfer.inference.mean_profile import quadratic_profile
from elinfer.inference.profile import Evaluation, Profile, Units
from elinfer.program.blocks import Block
from elinfer.program.problem import Program
from elinfer.program.solution import Solution
from elinfer.program.status import Status
from elinfer.sampling.design import Pooling
from elinfer.sampling.leverage import ROUGH_LEVERAGE, FarUnits, Leverage
from elinfer.sampling.small_groups import Spread

# EL's statistic for each unit where the typical weight has shrunk ten million times.
_MOST_PER_UNIT, _ALWAYS_SOUGHT = 32.0, 1000.0


class ModelProfile(Profile):
    """The statistic minimized over all parameters with a given value of a contrast."""

    searches_jointly = has_influence = True
    own_calibrations = ("influence",)

    def __init__(self, setting: Setting, contrast: Contrast, limits: Array | None = None) -> None:
        self.setting, self.contrast, self._limits = setting, contrast, limits
        self.fitted, self.continuation = setting.fitted, setting.fitted.continuation
        self.objective = objective = self.continuation.objective
        self.options, self.n, self.size = objective.options, objective.n, len(self.estimate)
        self.n_overidentifying = objective.n_conditions - len(self.fitted.theta)
        self._is_local = isinstance(objective, MemoryObjective)
        self.design, self.df = setting.design, self.size
        self.may_be_at_limits = self.continuation.has_bounds
        #: The profile that this is a part of, and its place there.
        self._origin: tuple[ModelProfile, int] | None = None
        self._search = Search(self.fitted, contrast, setting.aside)
        self._sets: dict[tuple[bytes, str], Array] = {}
        if not isinstance(contrast, Linear) and setting.blind is None:
            self._check_derivative()

    def _check_derivative(self) -> None:
        sizes = np.where(self.errors > 0, self.errors, 1.0)
        is_finite = np.isfinite(sizes).all()
        if not is_finite or np.linalg.matrix_rank(self._spread / sizes, 1e-9) < self.size:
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
        """One far row can raise a critical value until the weights there would underflow."""
        return min(super().largest_statistic, max(_MOST_PER_UNIT * self.n, _ALWAYS_SOUGHT))

    @property
    def n_conditions(self) -> int:
        return self.objective.n_conditions

    @cached_property
    def group_sizes(self) -> tuple[float, float]:
        """The units of the smallest sample, and what its share of the conditions leaves of them.

        Welch's degrees of freedom are never below the second.
        """
        if (strata := self.setting.strata) is None:
            return self.n, self.n - self.n_conditions
        sizes = np.bincount(strata, self.objective.local().mass)
        return float(sizes.min()), float(sizes.min() - self.n_conditions / len(sizes))

    def fisher_law(self) -> Law:
        return self._hotelling(*self.group_sizes)

    def restrict(self, contrast: Contrast) -> Profile:
        limits = None
        if self._limits is not None and isinstance(contrast, Linear):
            limits = contrast.image(self._limits)
        part = ModelProfile(self.setting, self.contrast.then(contrast), limits)
        if isinstance(contrast, Linear) and np.count_nonzero(contrast.matrix) == part.size == 1:
            part._origin = self, int(np.abs(contrast.matrix).argmax())
        return part

    def is_blind(self, rows: Array | None = None) -> Array:
        if (blind := self.setting.blind) is None:
            return super().is_blind(rows)
        rows = np.eye(self.size) if rows is None else rows
        return np.any(np.abs(rows @ blind.T) > 1e-6 * np.abs(rows) @ np.abs(blind.T), axis=1)

    def statistics(self, rows: Array, values: Array, ceilings: Array) -> Array:
        found = np.full(len(rows), np.nan)
        if self.fitted.is_weak or self.setting.aside is not None:
            return found
        if isinstance(self.contrast, Linear):
            slopes = rows @ self.contrast.matrix
            if shortcut := self.setting.shortcut(slopes):
                found = shortcut.statistics(slopes, values - rows @ self.estimate, ceilings)
        if (hard := np.flatnonzero(np.isnan(found))).size:
            hypotheses = self.hypotheses(values[hard, None], rows[hard, None])
            state, lowest = self.fitted.copies(len(hard)), self.fitted.minimum
            minima = self.continuation.follow(state, hypotheses, lowest + ceilings[hard])
            found[hard] = np.minimum(self.fitted.excess(minima, state.thetas), ceilings[hard])
            nearest = self.continuation.restore(self.fitted.copies(len(hard)).thetas, hypotheses)[0]
            found[hard[self._search.is_steep(found[hard], nearest)]] = np.nan
        return np.where(found <= self.fitted.trusted, found, np.nan)

    def hypotheses(self, values: Array, rows: Array | None = None) -> Hypotheses:
        rows = np.tile(np.eye(self.size), (len(values), 1, 1)) if rows is None else rows
        return Hypotheses(self.contrast, rows, values)

    def at(self, value: Array) -> Evaluation:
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
            found, other, status = self._search.scattered(hypothesis)
            if not np.isfinite([found, statistic]).any() and status is not Status.OUTSIDE_HULL:
                found, other = self._search.detour(hypothesis, state)
            if np.isfinite(found) and not statistic <= found:
                statistic, state = found, other
            elif status is Status.OUTSIDE_HULL and not np.isfinite(statistic):
                return Evaluation(np.inf, status, self.df)
            elif not np.isfinite(statistic):
                return Evaluation(np.nan, status, self.df, lower_bound=reached)
        return Evaluation(float(statistic), Status.OPTIMAL, self.df, self.solution(state))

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

    def solution(self, state: State) -> Solution:
        program = Program(self.objective.rows(state.thetas[0]), self.options.divergence)
        solution = Solution(
            float(state.statistics[0]), Status.OPTIMAL, self.options.solver, self.n_conditions,
            program, state.multipliers[0],
        )  # fmt: skip
        return self.setting.restated(solution)

    def reach(self, directions: Array, criticals: Array) -> Array:
        origins = self.hypotheses(np.tile(self.estimate, (len(directions), 1)))
        ends, is_stalled = Rays(self.fitted, origins, directions, criticals).ends()
        if is_stalled.any():
            raise ConvergenceError(UNCERTIFIED)
        return ends

    def intervals(self, rows: Array, criticals: Array) -> Array:
        return np.array([(own[0, 0], own[-1, 1]) for own in self._pieces(rows, criticals)])

    def gaps(self, rows: Array, criticals: Array) -> list[Array]:
        return [own.ravel()[1:-1].reshape(-1, 2) for own in self._pieces(rows, criticals)]

    def _pieces(self, rows: Array, criticals: Array) -> list[Array]:
        """Return the accepted sets, which are kept because their ends and gaps are asked apart."""
        keys = [(row.tobytes(), f"{each:.12g}") for row, each in zip(rows, criticals, strict=True)]
        if new := [k for k, key in enumerate(keys) if key not in self._sets]:
            rows, criticals = rows[new], criticals[new]
            found = self._search.sets(rows, criticals, self._own_ends(rows, criticals))
            self._sets.update(zip((keys[k] for k in new), found, strict=True))
        self.confirm()
        return [self._sets[key] for key in keys]

    def _own_ends(self, rows: Array, criticals: Array) -> Array:
        """Return the ends of the estimate's own valley, with NaN where a scan must find them."""
        ends = np.full((len(rows), 2), np.nan)
        if self._search.is_cold:
            return ends
        if isinstance(self.contrast, Linear):
            slopes = rows @ self.contrast.matrix
            if shortcut := self.setting.shortcut(slopes):
                rises = shortcut.reach(np.vstack([-slopes, slopes]), np.tile(criticals, 2))
                ends = (rows @ self.estimate)[:, None] + rises.reshape(2, -1).T * [-1, 1]
        if (is_hard := np.isnan(ends).any(axis=1)).any():
            ends[is_hard] = self._search.own_ends(rows[is_hard], criticals[is_hard])
        return ends

    def units(self) -> Units | None:
        return self.resamples.units if self._is_local else None

    @cached_property
    def resamples(self) -> Resamples:
        return Resamples(self)

    def conditions(self) -> tuple[Array, Array | None]:
        return self.objective.local().varied(augment=None).rows(self.fitted.theta).source.whole()

    def influence(self) -> tuple[Array, Array | None] | None:
        self.confirm()
        if not self._is_local:
            return None
        return self.fitted.influence @ self._slopes.T, self.objective.local().mass

    def leverage(self, clusters: Array | None) -> Array | None:
        if not self._is_local:
            return None
        if self.setting.regressors is None:
            mass, own = self.objective.local().mass, self.fitted.self_influence
            own = np.clip(own, 0, ROUGH_LEVERAGE) * (1.0 if mass is None else mass)
            if clusters is not None and not isinstance(self.design, Pooling):
                own = np.bincount(clusters, own).clip(0, ROUGH_LEVERAGE)
            return own[:, None]
        regressors, whitening = self.setting.regressors
        if clusters is None:
            return self.setting.row_leverage
        return Leverage(regressors, clusters).of(self._slopes @ whitening)

    def far_units(self) -> FarUnits | None:
        if (far := self.setting.far_units) is None or self.design.clusters is not None:
            return far
        assert self.setting.regressors is not None
        regressors, whitening = self.setting.regressors
        slopes = self.contrast.jacobian(self.fitted.state.thetas)[0] @ whitening
        parts = np.linalg.qr(slopes.T).Q.T @ regressors[:, far.places]
        return far._replace(share=float(np.linalg.norm(parts, 2) ** 2))

    def small_groups(self) -> list[Spread]:
        found = self.setting.small_groups
        return [] if found is None else found[0].spreads(self._slopes @ found[1], self.influence)

    def limits(self) -> Array | None:
        return self._limits

    def curved_wald(self) -> Profile | None:
        if isinstance(self.contrast, Linear):
            return None
        return quadratic_profile(self.fitted.theta, self.continuation.basis.T).restrict(
            self.contrast
        )

    def weakness(self) -> tuple[int, float] | None:
        form, wald = self.fitted.form, self.fitted.strength + self.fitted.minimum
        if form is None or not self.n_overidentifying or wald > 100 * self.n_overidentifying:
            return None
        return self.n_overidentifying, wald * form.peak_over_limit()

    def kurtosis(self) -> float:
        if self._origin is not None:
            return float(self._origin[0]._kurtoses[1][self._origin[1]])
        return self._kurtoses[0]

    @cached_property
    def _kurtoses(self) -> tuple[float, Array]:
        """The joint kurtosis and each parameter's own, from one pass over the rows."""
        slopes = self.fitted.influence_map @ self._slopes.T
        slopes = slopes / (np.sqrt(self.n) * np.where(self.errors > 0, self.errors, 1.0))
        whitening = np.linalg.pinv(self.root / np.where(self.errors > 0, self.errors, 1.0))

        def fourth_powers(block: Block) -> Array:
            own = block.dense @ slopes
            return (
                block.mass @ np.column_stack([np.sum((own @ whitening) ** 2, axis=1), own**2]) ** 2
            )

        found = self.objective.rows(self.fitted.theta).average(fourth_powers)
        return float(found[0]), found[1:]

    def refit(self, mass: Array) -> Array:
        return self.contrast.value(self.fitted.refit(mass)[None])[0]

    def overidentification(self, kind: str) -> Profile | None:
        from elinfer.inference.equations.overidentification import Overidentification

        self.confirm()
        return Overidentification(self, kind) if self.n_overidentifying else None
