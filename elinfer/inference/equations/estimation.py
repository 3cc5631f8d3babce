"""The point estimate: from a consistent one to the minimum of the statistic."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.contrasts import Linear
from elinfer.inference.equations.continuation import Continuation, Hypotheses
from elinfer.inference.equations.objective import Objective, State, implied
from elinfer.program.divergences import CHI2, CressieRead


@dataclass(frozen=True)
class Estimate:
    """The minimum, and a continuation whose coordinates have unit covariance there."""

    state: State
    continuation: Continuation

    @property
    def theta(self) -> Array:
        return self.state.thetas[0]

    @property
    def minimum(self) -> float:
        return float(self.state.statistics[0])

    def copies(self, count: int) -> State:
        """Return a batch of states at the estimate, for paths to start from."""
        return self.state.take(np.zeros(count, dtype=int))

    @cached_property
    def influence_map(self) -> Array:
        """The d×p matrix that takes a unit's conditions to its influence on θ."""
        plain, basis = self.continuation.objective.varied(augment=None), self.continuation.basis
        _, (moment,), (jacobian,) = implied(plain, self.state.thetas, 0 * self.state.multipliers)
        weighted = np.linalg.solve(moment, jacobian @ basis)
        return -weighted @ np.linalg.solve((jacobian @ basis).T @ weighted, basis.T)

    @cached_property
    def influence(self) -> Array:
        """Each unit's influence on θ: to first order, their mean is the estimate's error."""
        plain = self.continuation.objective.local().varied(augment=None)
        return plain.rows(self.theta).source.whole()[0] @ self.influence_map

    @cached_property
    def self_influence(self) -> Array:
        """How far each unit's influence falls as θ follows it. In least squares it is leverage."""
        objective = self.continuation.objective.local()
        stencil, total = objective.stencil, np.zeros(objective.n_rows)
        centre = stencil.centres(self.theta)
        for j, move in enumerate(np.diag(stencil.steps)):
            ahead, behind = objective.model.moments(centre + np.array([move, -move]))
            total += self.influence_map[:, j] @ (behind - ahead) / (2 * stencil.steps[j])
        return total / objective.n

    def refit(self, mass: Array) -> Array:
        """Return θ under other masses on the units. Only an exact root allows negative ones."""
        objective, basis = copy(self.continuation.objective.local()), self.continuation.basis
        objective.mass = mass * objective.n / mass.sum()
        if objective.n_conditions > len(basis):
            if np.any(mass < 0):
                raise InputError("an over-identified model cannot take negative weights")
            return _minimum(Continuation(objective, self.theta, basis), self.state.thetas).thetas[0]
        zero = 0 * self.state.multipliers
        with suppress(np.linalg.LinAlgError):
            theta = _root(objective, self.theta, basis)
            (mean,), _, (jacobian,) = implied(objective, theta[None], zero)
            # Where the weights leave a parameter without rows, any value of it is a root.
            step = np.linalg.solve(jacobian @ basis, mean)
            if np.linalg.norm(step) < 1e-6 and np.linalg.cond(jacobian @ basis) < 1e8:
                return theta
        raise ConvergenceError(
            "the model has no single estimate; some level or term may have lost all its rows"
        )


def covariance_basis(
    objective: Objective, theta: Array, multiplier: Array, names: Sequence[Any]
) -> Array:
    """Return W with WW′ the estimate's covariance, or name the parameters that have none."""
    _, (second_moment,), (jacobian,) = implied(objective, theta[None], multiplier[None])
    if not (np.isfinite(second_moment).all() and np.isfinite(jacobian).all()):
        raise InputError("the conditions or their derivatives are not finite at the estimate")
    values, vectors = np.linalg.eigh(second_moment)
    if values[0] <= 1e-13 * values[-1]:
        raise InputError(
            "the conditions are linearly dependent at the estimate, so some combination of the "
            "parameters has no error to measure. Look for a level, dummy or group that has one row "
            "or no spread, or for too few rows or clusters"
        )
    whitened = (vectors / np.sqrt(values)).T @ jacobian
    sizes = np.hypot.reduce(whitened, axis=0)
    _, values, vectors = np.linalg.svd(
        whitened / np.where(sizes > 0, sizes, 1), full_matrices=False
    )
    if values[-1] <= 1e-7 * values[0]:
        loose = [
            repr(name) for name, share in zip(names, vectors[-1], strict=True) if abs(share) > 0.05
        ]
        raise InputError(
            f"the conditions do not identify {', '.join(loose)}: their Jacobian is singular"
        )
    return vectors.T / values / sizes[:, None] / np.sqrt(objective.n)


def estimate(objective: Objective, starts: Array, names: Sequence[Any]) -> Estimate:
    """Minimize the statistic from each of some consistent estimates, and keep the best."""
    plain, zero = objective.varied(augment=None), np.zeros(objective.n_conditions)
    theta, is_exact = starts[0], objective.n_conditions == starts.shape[1]
    basis = covariance_basis(plain, theta, zero, names)
    if is_exact:
        # Where the conditions have a root, every divergence has the same estimate.
        theta = _root(plain, theta, basis)
        basis = basis if theta is starts[0] else covariance_basis(plain, theta, zero, names)
        state = plain.varied(solver="auto").evaluate(theta[None])
        is_on_bound = np.any(
            (theta <= objective.stencil.lower) | (theta >= objective.stencil.upper)
        )
        if state.statistics[0] < 1e-9:
            state.statistics[0] = 0.0
            return Estimate(state, Continuation(objective, theta, basis))
        if not is_on_bound:
            raise ConvergenceError(
                "no parameters were found at which the conditions average zero. They may have no "
                "root, or the start may be too far from it"
            )
        starts = theta[None]
    continuation = Continuation(objective, theta, basis)
    # Starts within half a standard error of the first lie in its valley.
    state = _minimum(continuation, np.vstack([theta, starts[continuation.distances(starts) > 0.5]]))
    theta, multiplier = state.thetas[0], state.multipliers[0]
    try:
        basis = covariance_basis(objective, theta, multiplier, names)
    except InputError:
        if objective.options.divergence.weight_range[0] >= 0:
            raise
        # Negative weights can leave the implied second moment indefinite.
        basis = covariance_basis(plain, theta, zero, names)
    return Estimate(state, Continuation(objective, theta, basis))


def _root(objective: Objective, theta: Array, basis: Array) -> Array:
    """Polish a root by Newton's method."""
    zero, inverse = np.zeros((1, objective.n_conditions)), np.linalg.inv(basis)
    for _ in range(20):
        (mean,), _, (jacobian,) = implied(objective, theta[None], zero)
        change = np.linalg.solve(jacobian, mean) if np.isfinite(jacobian).all() else np.nan * mean
        if not np.linalg.norm(inverse @ change) > 1e-9:
            break
        moved = np.clip(theta - change, objective.stencil.lower, objective.stencil.upper)
        if not np.array_equal(moved, theta - change) or np.array_equal(moved, theta):
            break
        theta = moved
    return theta


def no_hypotheses(count: int, size: int) -> Hypotheses:
    return Hypotheses(Linear(np.eye(size)), np.empty((count, 0, size)), np.empty((count, 0)))


def enter(
    continuation: Continuation, thetas: Array, hypotheses: Hypotheses, masses: Array | None
) -> State:
    """Evaluate at points on their hypotheses; those without weights first look for some.

    The χ² statistic is finite everywhere, and its minimum is a likely place to find weights.
    """
    objective = continuation.objective
    state = objective.evaluate(thetas, None, masses)
    lost = np.flatnonzero(np.isinf(state.statistics))
    if lost.size and thetas.shape[1] > hypotheses.values.shape[1]:
        own = None if masses is None else masses[lost]
        relaxed = objective.varied(divergence=CHI2, solver="auto")
        found = relaxed.evaluate(thetas[lost], None, own)
        Continuation(relaxed, continuation.centre, continuation.basis).descend(
            found, hypotheses.take(lost), own, 1e-3
        )
        state.put(lost, objective.evaluate(found.thetas, None, own))
    return state


def _minimum(continuation: Continuation, starts: Array) -> State:
    free = no_hypotheses(*starts.shape)
    state = enter(continuation, starts, free, None)
    if np.isinf(state.statistics).all():
        divergence = continuation.objective.options.divergence
        other = "" if divergence == CressieRead(2) else ", divergence='chi2'"
        raise ConvergenceError(
            "no parameters were found at which weights meet all the conditions. The data may "
            "contradict them, or known margins may fix a parameter exactly. With many "
            f"conditions, try a penalty{other} or augment='adjusted'"
        )
    minima = continuation.descend(state, free, None, 1e-17)
    if not np.isfinite(minima).any():
        raise ConvergenceError(
            "the statistic has no minimum near the start: it keeps falling as the parameters "
            "move away. They are barely identified, as with very weak instruments"
        )
    return state.take([np.nanargmin(minima)])
