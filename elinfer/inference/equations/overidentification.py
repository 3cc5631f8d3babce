"""The test of the conditions that are left when the parameters have been fitted."""

from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.contrasts import Contrast
from elinfer.inference.equations.continuation import no_hypotheses
from elinfer.inference.equations.objective import State, implied, solve_each
from elinfer.inference.equations.profile import ModelProfile
from elinfer.inference.laws import Law
from elinfer.inference.profile import Evaluation, Profile, Units
from elinfer.program.status import Status


class Overidentification(Profile):
    """The means of the combinations of conditions that no parameter moves. Only zero is tested."""

    has_influence = True

    def __init__(self, model: ModelProfile, kind: str) -> None:
        self.model, self.kind, self.state = model, kind, model.fitted.state
        self.design, self.df = model.design, model.n_overidentifying
        self.options, self.n, self.size = model.options, model.n, model.n_overidentifying

    @cached_property
    def _combinations(self) -> tuple[Array, Array, Array]:
        """A basis of those combinations, with their means and covariance."""
        plain, state = self.model.objective.varied(augment=None), self.state
        (mean,), (moment,), (jacobian,) = implied(plain, state.thetas, 0 * state.multipliers)
        basis = np.linalg.svd(jacobian @ self.model.continuation.basis)[0][:, -self.size :]
        return basis, mean @ basis, basis.T @ (moment - np.outer(mean, mean)) @ basis

    @property
    def estimate(self) -> Array:
        return self._combinations[1]

    @property
    def root(self) -> Array:
        return np.linalg.cholesky(self._combinations[2] / self.n).T

    def at(self, value: Array) -> Evaluation:
        statistic = float(self._measure(self.state, None)[0])
        return Evaluation(statistic, Status.OPTIMAL, self.df, self.model.solution(self.state))

    def restrict(self, contrast: Contrast) -> Profile:
        raise TypeError("the over-identifying conditions are tested together")

    def fisher_law(self) -> Law:
        return self._hotelling(*self.model.group_sizes)

    def kurtosis(self) -> float:
        basis = self._combinations[0] @ np.linalg.inv(self.root) / np.sqrt(self.n)
        rows = self.model.objective.rows(self.state.thetas[0]).transformed(basis)
        return float(rows.average(lambda block: block.mass @ block.squared_norms() ** 2))

    def influence(self) -> tuple[Array, Array | None] | None:
        if self.model.influence() is None:
            return None
        conditions, mass = self.model.conditions()
        return conditions @ self._combinations[0] - self.estimate, mass

    def units(self) -> Units | None:
        return self.model.units() and self.model.resamples.units_for(self._resampled)

    def _resampled(self, masses: Array) -> Array:
        free = no_hypotheses(len(masses), self.state.thetas.shape[1])
        return self._measure(self.model.resamples.minimize(free, masses), masses)

    def _measure(self, state: State, masses: Array | None) -> Array:
        if self.kind == "lr":
            return state.statistics
        mean, moment, _ = implied(self.model.objective, state.thetas, state.multipliers, masses)
        vectors = (state.multipliers if self.kind == "lm" else mean)[..., None]
        image = moment @ vectors if self.kind == "lm" else solve_each(moment, vectors)
        statistics = self.n * (vectors.mT @ image)[:, 0, 0]
        return np.where(np.isfinite(state.statistics), statistics, np.inf)
