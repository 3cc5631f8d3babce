"""The profile of any function of a model's parameters."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import Source
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.crossings import UNCERTIFIED
from elinfer.inference.equations.chord import Chord
from elinfer.inference.equations.continuation import Hypotheses
from elinfer.inference.equations.estimation import Estimate, enter, without
from elinfer.inference.equations.objective import MemoryObjective, State
from elinfer.inference.equations.rays import Rays
from elinfer.inference.equations.search import Search
from elinfer.inference.equations.two_groups import Pairs
from elinfer.inference.laws import Law
from elinfer.inference.profile import Evaluation, Profile, Units
from elinfer.program.basis import whiten
from elinfer.program.blocks import Block
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.program.solution import Solution
from elinfer.program.status import Status
from elinfer.resources import spans
from elinfer.sampling.design import INDEPENDENT, Design, Pooling
from elinfer.sampling.leverage import ROUGH_LEVERAGE, FarUnits, Leverage, far_units
from elinfer.sampling.order import Distinct, canonical_ranks

# The predicted fall is subtracted, which leaves an error far below the Monte Carlo error.
_RESAMPLE_TOLERANCE = 0.02
_CELLS_AT_ONCE = 2**18
# EL's statistic for each unit where the typical weight has shrunk ten million times.
_MOST_PER_UNIT, _ALWAYS_SOUGHT = 32.0, 1000.0


@dataclass(frozen=True)
class Setting:
    """What the profiles of one fitted model share."""

    fitted: Estimate
    #: Takes a multiplier from the engine's conditions to the user's, if they differ.
    condition_basis: Array | None = None
    strata: Array | None = None
    design: Design = INDEPENDENT
    #: Rows along which the parameters of interest can move without the data showing an error.
    blind: Array | None = None
    #: The rows, before any pooling.
    source: Source | None = None

    @cached_property
    def chord(self) -> Chord | None:
        return Chord.of(self.fitted)

    @cached_property
    def pairs(self) -> Pairs | None:
        return Pairs.of(self.fitted.continuation.objective)

    def shortcut(self, slopes: Array) -> Chord | Pairs | None:
        """Return what searches many linear functions at once, ahead of the continuation."""
        are_pairs = np.all(np.count_nonzero(slopes, axis=1) == 2)
        return self.pairs if are_pairs and self.pairs else self.chord

    @cached_property
    def row_leverage(self) -> Array:
        assert self.regressors is not None
        return np.einsum("ij,ij->j", self.regressors[0], self.regressors[0])[:, None]

    @cached_property
    def far_units(self) -> FarUnits | None:
        if self.regressors is None or self.fitted.form is not None:
            return None
        if not isinstance(self.design, Pooling):
            mass = self.fitted.continuation.objective.local().mass
            return far_units(self.regressors[0], None, mass)
        clusters = self.design.clusters
        return None if clusters is None else far_units(self.regressors[0], clusters.clip(0), None)

    @cached_property
    def aside(self) -> State | None:
        """The fit without the far units. It lies in a valley where those have little weight."""
        if self.far_units is None:
            return None
        objective = self.fitted.continuation.objective
        thetas = without(objective.varied(augment=None), self.fitted.theta, self.far_units.places)
        state = objective.evaluate(thetas) if len(thetas) else None
        return state if state is not None and np.isfinite(state.statistics[0]) else None

    @cached_property
    def regressors(self) -> tuple[Array, Array] | None:
        """The model's regressors as orthonormal rows, and the matrix that made them so."""
        objective = self.fitted.continuation.objective
        if self.source is None or not isinstance(objective, MemoryObjective):
            return None
        mass = self.source.rowwise(lambda x, m: np.ones(x.shape[0]) if m is None else m)
        if (regressors := objective.model.regressors(self.fitted.theta, mass)) is None:
            return None
        values, vectors = np.linalg.eigh(regressors @ regressors.T)
        is_signal = values > 1e-14 * values[-1]
        whitening = vectors[:, is_signal] / np.sqrt(values[is_signal])
        return whitening.T @ regressors, whitening


class ModelProfile(Profile):
    """The statistic minimized over all parameters with a given value of a contrast."""

    searches_jointly = has_influence = True
    own_calibrations = ("influence",)

    def __init__(self, setting: Setting, contrast: Contrast) -> None:
        self.setting, self.contrast = setting, contrast
        self.fitted, self.continuation = setting.fitted, setting.fitted.continuation
        self.objective = objective = self.continuation.objective
        self.options, self.n, self.size = objective.options, objective.n, len(self.estimate)
        self.n_overidentifying = objective.n_conditions - len(self.fitted.theta)
        self._is_local = isinstance(objective, MemoryObjective)
        self.design = setting.design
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
    def _spread(self) -> Array:
        return (self.contrast.jacobian(self.fitted.state.thetas)[0] @ self.continuation.basis).T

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
        part = ModelProfile(self.setting, self.contrast.then(contrast))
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
            hypotheses = self._hypotheses(values[hard, None], rows[hard, None])
            state, lowest = self.fitted.copies(len(hard)), self.fitted.minimum
            minima = self.continuation.follow(state, hypotheses, lowest + ceilings[hard])
            found[hard] = np.minimum(self.fitted.excess(minima, state.thetas), ceilings[hard])
            nearest = self.continuation.restore(self.fitted.copies(len(hard)).thetas, hypotheses)[0]
            found[hard[self._search.is_steep(found[hard], nearest)]] = np.nan
        return np.where(found <= self.fitted.trusted, found, np.nan)

    def _hypotheses(self, values: Array, rows: Array | None = None) -> Hypotheses:
        rows = np.tile(np.eye(self.size), (len(values), 1, 1)) if rows is None else rows
        return Hypotheses(self.contrast, rows, values)

    def at(self, value: Array) -> Evaluation:
        hypothesis, state = self._hypotheses(value[None]), self.fitted.copies(1)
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
        return Evaluation(float(statistic), solution.status, self.df, self._restated(solution))

    def solution(self, state: State) -> Solution:
        program = Program(self.objective.rows(state.thetas[0]), self.options.divergence)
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
        return self._units if self._is_local else None

    @cached_property
    def _mass(self) -> Array:
        """The masses under which the conditions hold: the implied ones, if there are more."""
        objective = self.objective.local()
        if not self.n_overidentifying:
            return np.ones(objective.n_rows) if objective.mass is None else objective.mass
        shares = np.maximum(self.solution(self.fitted.state).weights[: objective.n_rows], 0)
        return shares * self.n / shares.sum()

    @cached_property
    def _units(self) -> Units:
        return self.units_for(self._resampled)

    def units_for(self, statistics: Callable[[Array], Array]) -> Units:
        """Return the different units, for a function that takes masses on all of them."""
        objective, strata = self.objective.local(), self.setting.strata
        ranks = np.arange(objective.n_rows)
        if not self.design.is_ordered:
            (conditions, mass), theta = self.conditions(), self.fitted.theta
            white = conditions @ whiten(Rows.of(conditions, mass)).basis
            # Units are equal only if their conditions also agree beside the estimate.
            beside = objective.stencil.centres(theta + 100 * objective.stencil.steps)
            moved = np.nan_to_num(objective.model.moments(beside[None])[0].T)
            raw = np.column_stack([self.influence()[0], np.hypot.reduce(moved, axis=1)])  # type: ignore[index]
            ranks = canonical_ranks(white, raw, strata)
        positions, mass = Distinct.of(ranks, self._mass)

        def on_all_units(masses: Array) -> Array:
            found = []
            for span in spans(len(masses), _CELLS_AT_ONCE // objective.n_rows):
                spread = np.zeros((len(masses[span]), objective.n_rows))
                spread[:, positions] = masses[span]
                found.append(statistics(spread))
            return np.concatenate(found)

        is_safe = isinstance(self.contrast, Linear) and objective.model.is_thread_safe
        return Units(on_all_units, mass, None if strata is None else strata[positions], is_safe)

    def minimize(self, hypotheses: Hypotheses, masses: Array) -> State:
        """Minimize in resamples, from where a linear model puts each minimum."""
        influence = self.fitted.influence
        shifts = (masses - self._mass) @ influence / masses.sum(axis=1)[:, None]
        thetas, is_there = self.continuation.restore(self.fitted.theta + shifts, hypotheses)
        thetas[~is_there] = self.fitted.theta
        state = self.objective.evaluate(thetas, None, masses)
        if (lost := np.flatnonzero(np.isinf(state.statistics))).size:
            thetas = np.tile(self.fitted.theta, (len(lost), 1))
            state.put(lost, enter(self.continuation, thetas, hypotheses.take(lost), masses[lost]))
        return state._replace(statistics=self._descend(state, hypotheses, masses))

    def _descend(self, state: State, hypotheses: Hypotheses, masses: Array) -> Array:
        """Return the minima. A search that stalls leaves a value too large, which is safe."""
        minima = self.continuation.descend(state, hypotheses, masses, _RESAMPLE_TOLERANCE)
        return np.where(np.isfinite(minima), minima, state.statistics)

    def _resampled(self, masses: Array) -> Array:
        count, theta = len(masses), self.fitted.theta
        if self.size == len(theta) and not self.n_overidentifying:
            batch = self.objective.solve(theta[None], np.zeros((count, self.n_conditions)), masses)
            return np.where(batch.has_weights, batch.statistics, np.inf)
        hypotheses = self._hypotheses(np.tile(self.estimate, (count, 1)))
        restricted = self.minimize(hypotheses, masses).statistics
        if not self.n_overidentifying:
            return restricted
        lowest = self.minimize(hypotheses.unconstrained(), masses).statistics
        with np.errstate(invalid="ignore"):
            return np.where(np.isinf(restricted), np.inf, np.maximum(restricted - lowest, 0))

    def conditions(self) -> tuple[Array, Array | None]:
        return self.objective.local().varied(augment=None).rows(self.fitted.theta).source.whole()

    def influence(self) -> tuple[Array, Array | None] | None:
        self.confirm()
        if not self._is_local:
            return None
        slopes = self.contrast.jacobian(self.fitted.state.thetas)[0]
        return self.fitted.influence @ slopes.T, self.objective.local().mass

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
        slopes = self.contrast.jacobian(self.fitted.state.thetas)[0] @ whitening
        return Leverage(regressors, clusters).of(slopes)

    def far_units(self) -> FarUnits | None:
        return self.setting.far_units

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
        slopes = self.fitted.influence_map @ self.contrast.jacobian(self.fitted.state.thetas)[0].T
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
