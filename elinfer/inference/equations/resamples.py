"""A model's statistic under other masses on its units, as a bootstrap needs it."""

from collections.abc import Callable
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.equations.continuation import Hypotheses
from elinfer.inference.equations.estimation import enter
from elinfer.inference.equations.objective import State
from elinfer.inference.equations.paths import follow
from elinfer.inference.equations.setting import Setting
from elinfer.inference.profile import Units
from elinfer.program.basis import whiten
from elinfer.program.rows import Rows
from elinfer.resources import spans
from elinfer.sampling.order import Distinct, canonical_ranks

# The predicted fall is subtracted, which leaves an error far below the Monte Carlo error.
_RESAMPLE_TOLERANCE = 0.02
_CELLS_AT_ONCE = 2**18


class Resamples:
    def __init__(self, setting: Setting, contrast: Contrast) -> None:
        self.setting, self.contrast, self.fitted = setting, contrast, setting.fitted
        self.continuation, self.objective = setting.fitted.continuation, setting.objective

    @cached_property
    def _mass(self) -> Array:
        """The masses under which the conditions hold: the implied ones, if there are more."""
        objective = self.objective.local()
        if not self.setting.n_overidentifying:
            return np.ones(objective.n_rows) if objective.mass is None else objective.mass
        shares = np.maximum(self.setting.solution(self.fitted.state).weights[: objective.n_rows], 0)
        return shares * objective.n / shares.sum()

    def units_for(self, statistics: Callable[[Array], Array]) -> Units:
        """Return the different units, for a function that takes masses on all of them."""
        objective, strata = self.objective.local(), self.setting.strata
        ranks = np.arange(objective.n_rows)
        if not self.setting.design.is_ordered:
            (conditions, mass), theta = self.setting.conditions(), self.fitted.theta
            white = conditions @ whiten(Rows.of(conditions, mass)).basis
            # Units are equal only if their conditions also agree beside the estimate.
            beside = objective.stencil.centres(theta + 100 * objective.stencil.steps)
            moved = np.nan_to_num(objective.model.moments(beside[None])[0].T)
            slopes = self.contrast.jacobian(theta[None])[0]
            raw = np.column_stack(
                [self.fitted.influence @ slopes.T, np.hypot.reduce(moved, axis=1)]
            )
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
        minima = follow(
            self.continuation, state, hypotheses, masses=masses, tolerance=_RESAMPLE_TOLERANCE
        )
        return np.where(np.isfinite(minima), minima, state.statistics)

    def statistics(self, masses: Array) -> Array:
        """Return the statistic of the estimate under each row of masses."""
        count, theta = len(masses), self.fitted.theta
        values = self.contrast.value(theta[None]).repeat(count, axis=0)
        if values.shape[1] == len(theta) and not self.setting.n_overidentifying:
            batch = self.objective.solve(theta[None], np.zeros((count, len(theta))), masses)
            return np.where(batch.has_weights, batch.statistics, np.inf)
        hypotheses = Hypotheses(
            self.contrast, np.tile(np.eye(values.shape[1]), (count, 1, 1)), values
        )
        restricted = self.minimize(hypotheses, masses).statistics
        if not self.setting.n_overidentifying:
            return restricted
        lowest = self.minimize(hypotheses.unconstrained(), masses).statistics
        with np.errstate(invalid="ignore"):
            return np.where(np.isinf(restricted), np.inf, np.maximum(restricted - lowest, 0))
