"""The statistic over the whole parameter space, with its gradient and Hessian."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import SUBSAMPLE_SIZE, Mapped, Source
from elinfer.inference.augmentation import extended_masses
from elinfer.inference.equations.model import Augmented, Model, PooledAffine, Rotated, Stencil
from elinfer.inference.equations.pooled_chunks import pooled_chunks
from elinfer.inference.options import Options
from elinfer.program.batch import Batch, solve_batch
from elinfer.program.divergences import EL, Divergence
from elinfer.program.rows import Rows
from elinfer.progress import count_step
from elinfer.sampling.chunked_clusters import ChunkedClusters
from elinfer.sampling.design import Design, Pooling

_CELLS_PER_BATCH = 2**17

#: Takes a model and masses for its rows (None for one each), and returns a tuple of sums.
ModelTask = Callable[[Model, Array | None], tuple[Any, ...]]


class State(NamedTuple):
    """A batch of parameter vectors, with the inner solution at each. Derivatives are of β."""

    thetas: Array
    multipliers: Array
    #: 2β; infinite where no weights were found.
    statistics: Array
    gradients: Array
    hessians: Array
    #: dλ/dθ.
    sensitivities: Array

    def take(self, chosen: Any) -> "State":
        return State(*[values[chosen] for values in self])

    def put(self, chosen: Any, other: "State") -> None:
        for values, new in zip(self, other, strict=True):
            values[chosen] = new


class Objective(ABC):
    """A model on its data."""

    options: Options
    stencil: Stencil
    #: The number of independent observations, of rows visited, and of conditions.
    n: float
    n_rows: int
    n_conditions: int
    #: How many rows of data there are to each of those rows, if they are pooled.
    pooled_rows = 1.0
    #: The objective of those rows of data, if they are in chunks.
    chunks: "ChunkedObjective | None" = None
    #: The masses of the rows in memory.
    mass: Array | None = None
    #: The last key, masses and sums of `recall`. Copies with other options share them.
    _latest: list[Any]

    @property
    def n_cells(self) -> float:
        """The number of values that one evaluation visits."""
        return self.n_rows * self.pooled_rows * self.n_conditions

    @abstractmethod
    def fold(self, task: ModelTask, masses: Array | None = None) -> tuple[Any, ...]:
        """Add up a task's sums over all rows."""

    @abstractmethod
    def solve(self, thetas: Array, starts: Array, masses: Array | None) -> Batch:
        """Solve the inner program at each parameter vector."""

    @abstractmethod
    def rows(self, theta: Array) -> Rows:
        """Return the conditions at one parameter vector."""

    @abstractmethod
    def wrapped(self, wrap: Callable[[Model], Model], n_conditions: int) -> Self:
        """Return the same objective with a wrapper around its model."""

    @abstractmethod
    def local(self) -> "MemoryObjective":
        """Return the objective of some rows, or of all, in memory."""

    def recall(self, key: tuple[Any, ...], task: ModelTask) -> Any:
        """Fold a task that `key` identifies. The rows are not read twice running for the same."""
        known, mass, sums = self._latest
        if known != key or mass is not self.mass:
            sums = self.fold(task)
            self._latest[:] = key, self.mass, sums
        return sums

    def varied(self, **options: Any) -> Self:
        other = copy(self)
        other.options = self.options._replace(**options)
        return other

    def rotated(self, basis: Array) -> Self:
        return self.wrapped(partial(Rotated, basis=basis), basis.shape[1])

    def under(self, design: Design) -> "Objective":
        """Return the objective whose rows are the design's independent units."""
        if not isinstance(design, Pooling):
            return self
        other = self.local().wrapped(lambda model: model.pooled(design), self.n_conditions)
        if not isinstance(other.model, PooledAffine):
            other.pooled_rows = self.n_rows / design.count
        other.mass, other.n_rows = design.mass, design.count
        other.n = float(design.count if design.mass is None else design.mass.sum())
        return other

    def evaluate(
        self, thetas: Array, starts: Array | None = None, masses: Array | None = None
    ) -> State:
        """Return the state at each parameter vector, under its own masses if they are given."""
        (count, p), d = thetas.shape, self.n_conditions
        starts = np.zeros((count, d)) if starts is None else starts
        state = State(
            thetas.copy(), np.zeros((count, d)), np.empty(count),
            np.zeros((count, p)), np.zeros((count, p, p)), np.zeros((count, d, p)),
        )  # fmt: skip
        size = max(int(_CELLS_PER_BATCH / self.n_cells), 1)
        with np.errstate(all="ignore"):
            for start in range(0, count, size):
                part = slice(start, start + size)
                self._fill(state.take(part), starts[part], take_masses(masses, part))
        return state

    def multiplier_curvature(self, state: State) -> Array:
        """Return the dual's negated second derivative in λ, at a batch of one."""
        divergence = self.options.divergence
        if not state.multipliers.any() and not self.options.augment:  # Chunks know this already.
            return self.n * implied(self, state.thetas, state.multipliers).second_moment[0]

        def sums(model: Model, masses: Array | None) -> tuple[Array]:
            conditions = model.moments(state.thetas)
            curvatures = _weigh(conditions, state.multipliers, masses, divergence)[1]
            return ((conditions[0] * curvatures) @ conditions[0].T,)

        return self.fold(sums)[0]

    def statistics(self, thetas: Array) -> Array:
        """Return only the statistics, which take no derivatives."""
        found, d = np.empty(len(thetas)), self.n_conditions
        size = max(_CELLS_PER_BATCH // (self.n_rows * d), 1)
        with np.errstate(all="ignore"):
            for start in range(0, len(thetas), size):
                own = thetas[start : start + size]
                batch = self.solve(own, np.zeros((len(own), d)), None)
                found[start : start + size] = np.where(batch.has_weights, batch.statistics, np.inf)
        return found

    def _fill(self, state: State, starts: Array, masses: Array | None) -> None:
        batch = self.solve(state.thetas, starts, masses)
        state.statistics[:], found = np.inf, np.flatnonzero(batch.has_weights)
        if not found.size:
            return
        thetas, points = state.thetas[found], batch.points[found]
        task = partial(
            _second_order_sums, thetas=thetas, multipliers=points,
            divergence=self.options.divergence, stencil=self.stencil,
        )  # fmt: skip
        inner, mixed, outer, gradients = self.fold(task, take_masses(masses, found))
        sensitivities = -solve_each(inner, mixed)
        hessians = -mixed.mT @ sensitivities - outer
        is_sound = np.isfinite(hessians).all(axis=(1, 2)) & np.isfinite(gradients).all(axis=1)
        sound = State(thetas, points, batch.statistics[found], gradients, hessians, sensitivities)
        state.put(found[is_sound], sound if is_sound.all() else sound.take(is_sound))


def take_masses(masses: Array | None, chosen: Any) -> Array | None:
    return None if masses is None else masses[chosen]


def solve_each(matrices: Array, right: Array) -> Array:
    """Solve a batch of systems, in the least-squares sense if one of them is singular."""
    try:
        return np.linalg.solve(matrices, right)
    except np.linalg.LinAlgError:
        return np.linalg.pinv(np.nan_to_num(matrices, posinf=0, neginf=0)) @ right


def _weigh(
    conditions: Array, multipliers: Array, masses: Array | None, divergence: Divergence
) -> tuple[Array, Array]:
    """Return the rows' weights and curvatures, times their masses."""
    scores = (multipliers[:, None] @ conditions)[:, 0]
    if masses is None:
        return divergence.weight(scores), divergence.curvature(scores)
    scores = np.where(masses > 0, scores, 0.0)  # A row without mass may lie outside φ's domain.
    return masses * divergence.weight(scores), masses * divergence.curvature(scores)


def first_order_sums(
    model: Model,
    masses: Array | None,
    thetas: Array,
    multipliers: Array,
    divergence: Divergence,
    stencil: Stencil,
) -> tuple[Array, ...]:
    """Return the dual's value, and its negated derivatives in λ and in θ."""
    gains, imbalances, theta_slopes = np.zeros(len(thetas)), 0 * multipliers, 0 * thetas
    with np.errstate(all="ignore"):
        for members, rows, scores, sums in model.tiles(thetas, multipliers, stencil):
            if masses is None:
                gain, weights = _total_gain(scores, divergence), divergence.weight(scores)
            else:
                mass = masses[0, rows]
                scores = scores if mass.all() else np.where(mass > 0, scores, 0.0)
                gain, weights = divergence.gain(scores) @ mass, divergence.weight(scores) * mass
            imbalance, theta_slope = sums(weights)
            gains[members] += gain
            imbalances[members] += imbalance
            theta_slopes[members] += theta_slope
    return gains, imbalances, theta_slopes


def _total_gain(scores: Array, divergence: Divergence) -> Array:
    """Logarithms are most of a processor's work, so EL takes one for every eight rows."""
    if divergence == EL and isinstance(scores, np.ndarray) and scores.shape[1] % 8 == 0:
        return np.log((1 - scores).reshape(len(scores), 8, -1).prod(axis=1)).sum(axis=1)
    return divergence.gain(scores).sum(axis=1)


def _second_order_sums(
    model: Model,
    masses: Array | None,
    thetas: Array,
    multipliers: Array,
    divergence: Divergence,
    stencil: Stencil,
) -> tuple[Array, ...]:
    """Return the dual's negated second derivatives (λλ, λθ, θθ), and its gradient in θ."""
    conditions = model.moments(thetas)
    weights, curvatures = _weigh(conditions, multipliers, masses, divergence)
    slopes, jacobian, curvature = model.derivatives(thetas, multipliers, weights, stencil)
    bent = conditions * curvatures[:, None]
    return (
        bent @ conditions.mT,
        jacobian + bent @ slopes.mT,
        (slopes * curvatures[:, None]) @ slopes.mT + curvature,
        -(multipliers[:, None] @ jacobian)[:, 0],
    )


class Implied(NamedTuple):
    """The conditions' plain mean, and their moments under the implied probabilities."""

    mean: Array
    second_moment: Array
    jacobian: Array


def implied(
    objective: Objective, thetas: Array, multipliers: Array, masses: Array | None = None
) -> Implied:
    """Return the moments behind standard errors and the LM and J statistics, for a batch."""
    divergence, stencil = objective.options.divergence, objective.stencil

    def sums(model: Model, masses: Array | None) -> tuple[Array, ...]:
        conditions = model.moments(thetas)
        weights = _weigh(conditions, multipliers, masses, divergence)[0]
        plain = np.broadcast_to(1.0 if masses is None else masses, weights.shape)
        return (
            plain.sum(axis=1)[:, None],
            weights.sum(axis=1)[:, None, None],
            (conditions @ plain[..., None])[..., 0],
            (conditions * weights[:, None]) @ conditions.mT,
            model.derivatives(thetas, 0 * multipliers, weights, stencil).jacobian,
        )

    places = (each.tobytes() for each in (thetas, multipliers, stencil.steps))
    key = divergence, objective.options.augment, *places
    with np.errstate(all="ignore"):
        sums_found = objective.recall(key, sums) if masses is None else objective.fold(sums, masses)
        count, total, first, second, jacobian = sums_found
        return Implied(first / count, second / total, jacobian / total)


def near_root(objective: Objective, theta: Array) -> State:
    """Return the state where λ is 0, and the statistic is quadratic in the conditions' mean."""
    zero, n = np.zeros((1, objective.n_conditions)), objective.n
    means, moments, jacobians = implied(objective, theta[None], zero)
    (step,), slopes = solve_each(moments, means[..., None]), solve_each(moments, jacobians)
    gradients, hessians = n * step.T @ jacobians[0], n * jacobians.mT @ slopes
    return State(theta[None].copy(), zero, n * means[0] @ step, gradients, hessians, -slopes)


class MemoryObjective(Objective):
    """All rows at once, and many parameter vectors at a time."""

    def __init__(
        self, model: Model, mass: Array | None, theta: Array, options: Options, stencil: Stencil
    ) -> None:
        self.model, self.mass, self.options, self.stencil = model, mass, options, stencil
        with np.errstate(all="ignore"):
            self.n_conditions, self.n_rows = model.moments(theta[None]).shape[1:]
        self.n, self._latest = float(self.n_rows if mass is None else mass.sum()), [None] * 3

    def _with_masses(self, masses: Array | None) -> tuple[Model, Array | None]:
        if masses is None and self.mass is not None:
            masses = self.mass[None]
        if (kind := self.options.augment) is None:
            return self.model, masses
        return Augmented(self.model, kind, masses), extended_masses(kind, masses)

    def fold(self, task: ModelTask, masses: Array | None = None) -> tuple[Any, ...]:
        count_step()
        return task(*self._with_masses(masses))

    def solve(self, thetas: Array, starts: Array, masses: Array | None) -> Batch:
        count_step()
        model, masses = self._with_masses(masses)
        conditions = model.moments(thetas)
        is_defined = np.isfinite(conditions.sum(axis=(1, 2)))
        if not is_defined.all():  # Rows of ones have no weights, whatever the solver.
            conditions = np.where(is_defined[:, None, None], conditions, 1.0)
        batch = solve_batch(
            conditions.mT, self.options.divergence, masses=masses, starts=starts,
            solver=self.options.solver, is_careful=False,
        )  # fmt: skip
        return batch._replace(has_weights=batch.has_weights & is_defined)

    def rows(self, theta: Array) -> Rows:
        model, masses = self._with_masses(None)
        with np.errstate(all="ignore"):
            return Rows.of(model.moments(theta[None])[0].T, take_masses(masses, 0))

    def wrapped(self, wrap: Callable[[Model], Model], n_conditions: int) -> Self:
        other = copy(self)
        other.model, other.n_conditions, other._latest = wrap(self.model), n_conditions, [None] * 3
        other.chunks = self.chunks and self.chunks.wrapped(wrap, n_conditions)
        return other

    def local(self) -> "MemoryObjective":
        return self


class ChunkedObjective(Objective):
    """One block of rows at a time. `build` makes the model of a block."""

    def __init__(
        self,
        source: Source,
        build: Callable[[Any], Model],
        theta: Array,
        options: Options,
        stencil: Stencil,
    ) -> None:
        self.source, self.build, self.options, self.stencil = source, build, options, stencil
        self.n, self.n_rows = source.total, source.n_rows
        block, mass = source.subsample(SUBSAMPLE_SIZE).whole()
        self._local = MemoryObjective(build(block), mass, theta, options, stencil)
        self.n_conditions = self._local.n_conditions
        self._latest = [None] * 3

    def under(self, design: Design) -> Objective:
        if not isinstance(design, ChunkedClusters):
            return super().under(design)
        pool = partial(pooled_chunks, self.source, self.build, design)
        other = self.local().wrapped(pool, self.n_conditions)
        other.chunks, other.mass, other.n_rows, other.n = self, None, design.count, design.count
        return other

    def fold(self, task: ModelTask, masses: Array | None = None) -> tuple[Any, ...]:
        build = self.build

        def run(block: Any, mass: Array | None) -> tuple[Any, ...]:
            with np.errstate(all="ignore"):
                return task(build(block), None if mass is None else mass[None])

        return self.source.fold(run)

    def rows(self, theta: Array) -> Rows:
        build = self.build

        def conditions(block: Any, mass: Array | None) -> tuple[Array, Array | None]:
            with np.errstate(all="ignore"):
                return build(block).moments(theta[None])[0].T, mass

        return Rows(Mapped(self.source, conditions, self.n_conditions))

    def solve(self, thetas: Array, starts: Array, masses: Array | None) -> Batch:
        batch = Batch(np.full(len(thetas), np.inf), 0 * starts, np.zeros(len(thetas), dtype=bool))
        for b, theta in enumerate(thetas):
            try:
                solution = self.options.solve(self.rows(theta), starts[b])
            except np.linalg.LinAlgError:  # The conditions are undefined there.
                continue
            if solution.point is not None:
                batch.statistics[b], batch.points[b] = solution.statistic, solution.point
                batch.has_weights[b] = True
        return batch

    def wrapped(self, wrap: Callable[[Model], Model], n_conditions: int) -> Self:
        other, build = copy(self), self.build
        other.build, other.n_conditions = lambda block: wrap(build(block)), n_conditions
        other._local, other._latest = self._local.wrapped(wrap, n_conditions), [None] * 3
        return other

    def local(self) -> MemoryObjective:
        local = copy(self._local)
        local.options, local.stencil = self.options, self.stencil
        return local
