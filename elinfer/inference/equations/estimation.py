"""The point estimate: from a consistent one to the minimum of the statistic."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.sources import Source
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.contrasts import Contrast
from elinfer.inference.equations import minima
from elinfer.inference.equations.cold_starts import strength
from elinfer.inference.equations.continuation import Continuation, Hypotheses, no_hypotheses
from elinfer.inference.equations.model import LinearForm
from elinfer.inference.equations.objective import (
    MemoryObjective,
    Objective,
    State,
    implied,
    near_root,
)
from elinfer.inference.equations.paths import follow
from elinfer.program.divergences import CHI2, CressieRead

# Instruments are weak if the statistic stays within this of its minimum infinitely far out.
_WEAK = 40.0
# With more units for each parameter, no few of them can open a basin of their own.
_FEW_UNITS = 20
_MOST_SEARCHES, _ROUGH_STEPS = 4, 6


@dataclass(frozen=True)
class Estimate:
    """The minimum, and a continuation whose coordinates have unit covariance there."""

    state: State
    continuation: Continuation
    #: The other local minima that are known, lowest first.
    rivals: State
    #: Takes θ to the parameters as the user knows them.
    contrast: Contrast
    #: For a linear model with instruments: its form, and about how far the statistic rises.
    form: LinearForm | None = None
    strength: float = np.inf
    _refutations: list[str] = field(default_factory=list)

    @property
    def is_weak(self) -> bool:
        return self.strength < _WEAK

    @property
    def has_few_units(self) -> bool:
        return len(self.theta) > 1 and self.continuation.objective.n <= _FEW_UNITS * len(self.theta)

    @property
    def confining(self) -> float:
        """The statistic below which the instruments confine θ to bounded basins."""
        return self.strength / 3

    @property
    def trusted(self) -> float:
        """The statistic below which no other basin can undercut the estimate's own."""
        return min(self.rivals.statistics.min(initial=np.inf) - self.minimum, self.confining)

    def excess(self, statistics: Array, thetas: Array) -> Array:
        """Subtract the minimum. A statistic below it, beyond rounding, refutes the estimate."""
        excess = statistics - self.minimum
        if np.any(excess < -1e-5 * (1 + self.minimum)):
            lowest = np.nanargmin(excess)
            better = [float(f"{each:.10g}") for each in self.contrast.value(thetas[[lowest]])[0]]
            self._refutations.append(
                f"the estimate is not the lowest minimum: the statistic is {self.minimum:.6g} "
                f"there, and {statistics[lowest]:.6g} at {better}. No number from this fit holds; "
                "fit again with those parameters as the start"
            )
        self.confirm()
        return np.maximum(excess, 0.0)

    def notes(self) -> tuple[str, ...]:
        """Name the next minimum, which may be the one that the user had in mind."""
        if self.form is not None or not len(self.rivals.thetas):
            return ()
        place = ", ".join(f"{each:.4g}" for each in self.contrast.value(self.rivals.thetas[:1])[0])
        return (
            f"The statistic has several minima. The estimate has the lowest, {self.minimum:.4g}, "
            f"and the next is {self.rivals.statistics[0]:.4g} at ({place}). Rule out values that "
            "make no sense with bounds.",
        )

    def confirm(self) -> None:
        if self._refutations:
            raise ConvergenceError(self._refutations[0])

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

    def refit(self, mass: Array) -> Array:
        """Return θ under other masses on the units. Only an exact root allows negative ones."""
        objective, basis = copy(self.continuation.objective.local()), self.continuation.basis
        objective.mass = mass * objective.n / mass.sum()
        if objective.n_conditions > len(basis):
            if np.any(mass < 0):
                raise InputError("an over-identified model cannot take negative weights")
            return _minima(Continuation(objective, self.theta, basis), self.state.thetas).thetas[0]
        zero = 0 * self.state.multipliers
        with suppress(np.linalg.LinAlgError):
            theta = _root(objective, self.theta, basis)
            (mean,), _, (jacobian,) = implied(objective, theta[None], zero)
            # Where the weights leave a parameter without rows, any value of it is a root.
            step = np.linalg.solve(jacobian @ basis, mean)
            distance = self.continuation.distances(theta[None])[0]
            left = np.abs(np.linalg.eigvals(self.influence_map.T @ jacobian)).min()
            if np.linalg.norm(step) < 1e-6 * (1 + distance) and left > 1e-11:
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
        raise InputError(
            "the conditions or their derivatives are not finite at the estimate, as happens after "
            "a poor start"
        )
    values, vectors = np.linalg.eigh(second_moment)
    if values[0] <= 1e-13 * values[-1]:
        raise InputError(
            "the conditions are linearly dependent at the estimate, so some combination of the "
            "parameters has no error to measure. Look for a level, dummy or group that has one row "
            "or no spread, for too few rows or clusters, or for a poor start"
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
            f"the conditions do not identify {', '.join(loose)}: their Jacobian is singular "
            "at the estimate, or where a poor start has led"
        )
    return vectors.T / values / sizes[:, None] / np.sqrt(objective.n)


def estimate(
    objective: Objective,
    starts: Array,
    names: Sequence[Any],
    contrast: Contrast,
    guesses: Array | None,
    source: Source,
) -> Estimate:
    """Minimize the statistic from some consistent estimates, and from wherever rivals may lie.

    A model that comes with a user's guess can have any shape, and so can one that the data
    reject. Both are searched from afar.
    """
    is_local = isinstance(objective, MemoryObjective) and source.is_local
    form = None
    if is_local:
        mass = source.rowwise(lambda x, m: np.ones(x.shape[0]) if m is None else m)
        form = objective.local().model.linear_form(mass)
    height = np.inf if form is None else strength(form, objective, starts[0])
    plain, zero = objective.varied(augment=None), np.zeros(objective.n_conditions)
    theta, is_exact = starts[0], objective.n_conditions == starts.shape[1]
    basis = covariance_basis(plain, theta, zero, names)
    if is_exact:
        # Where the conditions have a root, every divergence has the same estimate.
        if (root := _root(plain, theta, basis)) is not theta:
            theta, basis = root, covariance_basis(plain, root, zero, names)
        state = near_root(plain, theta)
        is_on_bound = np.any(
            (theta <= objective.stencil.lower) | (theta >= objective.stencil.upper)
        )
        if state.statistics[0] < 1e-9:
            state.statistics[0] = 0.0
            continuation = Continuation(objective, theta, basis)
            return Estimate(state, continuation, state.take([]), contrast, form, height)
        if not is_on_bound:
            raise ConvergenceError(
                "no parameters were found at which the conditions average zero. They may have no "
                "root, or the start may be too far from it"
            )
        starts = theta[None]
    continuation = Continuation(objective, theta, basis)
    # Starts within half a standard error of the first lie in its basin.
    starts = np.vstack([theta, starts[continuation.distances(starts) > 0.5]])
    if form is not None and height < _WEAK + 2 * objective.n_conditions:
        starts = np.vstack(
            [starts, minima.dips(form, continuation, no_hypotheses(1, len(theta)))[0]]
        )
    found = _minima(continuation, starts)
    continuation = _centred(objective, found, names)
    misfit = special.chdtrc(max(objective.n_conditions - len(theta), 1), found.statistics[0])
    if is_local and guesses is None and misfit < 0.01:
        # At zero a linear model's residuals are its response, whose outliers a wild start hides.
        points = [theta] if form is None else [theta, 0 * theta]
        robust = [_without_outlier(plain, point) for point in points]
        found = _minima(continuation, np.vstack([found.thetas, *robust]))
        continuation = _centred(objective, found, names)
    for _ in range(_MOST_SEARCHES if is_local and (guesses is not None or misfit < 0.01) else 0):
        others = minima.from_afar(continuation, starts if guesses is None else guesses)
        lowest, found = (
            found.statistics[0],
            State(*map(np.concatenate, zip(found, others, strict=True))),
        )
        if not np.any(others.statistics < lowest - 1e-6 * (1 + lowest)):
            break
        found = _minima(continuation, found.thetas)
        continuation = _centred(objective, found, names)
    rivals, height = minima.rivals_among(continuation, found), height - found.statistics[0]
    return Estimate(found.take([0]), continuation, rivals, contrast, form, height)


@np.errstate(all="ignore")
def without(objective: Objective, theta: Array, units: Array) -> Array:
    """Return, as a batch of one or none, a rough estimate from all but some units."""
    objective, zero = copy(objective.local()), np.zeros((1, objective.n_conditions))
    objective.mass = np.ones(objective.n_rows) if objective.mass is None else objective.mass.copy()
    objective.mass[units] = 0.0
    with suppress(np.linalg.LinAlgError):
        for _ in range(_ROUGH_STEPS):
            (mean,), (moment,), (jacobian,) = implied(objective, theta[None], zero)
            if len(mean) > len(theta):
                weighted = np.linalg.solve(moment, jacobian).T
                mean, jacobian = weighted @ mean, weighted @ jacobian
            theta = theta - np.linalg.solve(jacobian, mean)
        return theta[None][[np.isfinite(theta).all()]]
    return np.empty((0, len(theta)))


def _without_outlier(objective: Objective, theta: Array) -> Array:
    """One wild row can lead a closed-form start far from the lowest minimum."""
    rows = objective.rows(theta).source.whole()[0]
    sizes = np.linalg.norm(np.linalg.qr(rows).Q, axis=1)
    return without(objective, theta, sizes.argmax(keepdims=True))


def _centred(objective: Objective, state: State, names: Sequence[Any]) -> Continuation:
    """Return the continuation around the first of some states."""
    theta, multiplier = state.thetas[0], state.multipliers[0]
    try:
        basis = covariance_basis(objective, theta, multiplier, names)
    except InputError:
        if objective.options.divergence.weight_range[0] >= 0:
            raise
        # Negative weights can leave the implied second moment indefinite.
        basis = covariance_basis(objective.varied(augment=None), theta, 0 * multiplier, names)
    return Continuation(objective, theta, basis)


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
        guide = Continuation(relaxed, continuation.centre, continuation.basis)
        follow(guide, found, hypotheses.take(lost), masses=own, tolerance=1e-3)
        state.put(lost, objective.evaluate(found.thetas, None, own))
    return state


def _minima(continuation: Continuation, starts: Array) -> State:
    """Return the minima that the starts lead to, lowest first."""
    free = no_hypotheses(*starts.shape)
    state = enter(continuation, starts, free, None)
    if np.isinf(state.statistics).all():
        divergence = continuation.objective.options.divergence
        other = "" if divergence == CressieRead(2) else ", divergence='chi2'"
        within = " within the bounds" * continuation.has_bounds
        raise ConvergenceError(
            f"no parameters{within} were found at which weights meet all the conditions. The data "
            "may contradict them, a start may be too far off, or known margins may fix a parameter "
            f"exactly. With many conditions, try a penalty{other} or augment='adjusted'"
        )
    reached = follow(continuation, state, free, tolerance=1e-17)
    if not np.isfinite(reached).any():
        raise ConvergenceError(
            "the statistic has no minimum near the start: it keeps falling as the parameters "
            "move away. They are barely identified, as with very weak instruments"
        )
    return state.take(np.argsort(reached)[: np.isfinite(reached).sum()])
