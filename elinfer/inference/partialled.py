"""The profile of a few coefficients, with all other regressors and effects partialled out.

With x̃ and ỹ the residuals of a coefficient's column and of the response on everything else, its
one condition is x̃(ỹ − x̃b). So a test needs only more units than it has equations, however many
coefficients the model has.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import InMemory
from elinfer.errors import InputError
from elinfer.inference.augmentation import augmented
from elinfer.inference.contrasts import Contrast, Linear, selector
from elinfer.inference.crossings import RayStatistics, find_crossings
from elinfer.inference.equations.assembly import Equations, objective_of, profile_of
from elinfer.inference.equations.model import Model
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.options import Options
from elinfer.inference.profile import Evaluation, Profile, Units
from elinfer.program.batch import solve_batch
from elinfer.program.rows import Rows
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.design import INDEPENDENT, Design, Pooling
from elinfer.sampling.leverage import Leverage


@dataclass(eq=False)
class Regression:
    """A fitted regression, whose p×n rows are scaled by the roots of their masses and weights."""

    estimate: Array
    residuals: Array
    regressors: Array
    #: Orthonormal rows that span the regressors or, with instruments, their fitted values.
    axes: Array
    mass: Array | None
    design: Design
    options: Options
    #: The effects that the rows are already free of.
    absorbed: Absorbed | None = None
    is_instrumented: bool = False
    _leverages: list[tuple[Array | None, Leverage]] = field(default_factory=list)

    def __post_init__(self) -> None:
        #: The estimate is ``slopes @ axes @ response``.
        self.slopes = np.linalg.inv(self.axes @ self.regressors.T)
        self.gram, self.loadings = self.slopes @ self.slopes.T, self.slopes @ self.axes
        #: Divided by its entry of `gram`, each row is that coefficient's x̃.
        self.movers = self.loadings
        if self.is_instrumented:
            self.movers = self.gram @ self.regressors
        rows = float(len(self.residuals) if self.mass is None else self.mass.sum())
        self.unit_mass, self.n, self._scale = self.mass, rows, rows
        if isinstance(design := self.design, Pooling):
            self.unit_mass = design.mass
            self.n = design.count if design.mass is None else float(design.mass.sum())
            self._scale = rows / np.average(
                design.pool(np.ones(len(self.residuals))), 0, design.mass
            )

    def pooled(self, values: Array) -> Array:
        """Return values for the units, whose mean is the sum of the given ones over the rows."""
        if self.mass is not None:
            values = values / np.where(self.mass > 0, self.mass, 1.0)
        return self._scale * self.design.pool(values)

    @cached_property
    def influence(self) -> Array:
        return np.array([self.pooled(each * self.residuals) for each in self.loadings])

    def leverage(self, clusters: Array | None) -> Leverage:
        for known, found in self._leverages:
            if known is clusters:
                return found
        self._leverages.append((clusters, Leverage(self.axes, clusters, self.absorbed)))
        return self._leverages[-1][1]

    @cached_property
    def blind(self) -> Array:
        """Rows along which the coefficients move with one unit alone."""
        clusters = self.design.clusters if isinstance(self.design, Pooling) else None
        units, directions = self.leverage(clusters).confined
        if clusters is None and self.mass is not None and self.design is INDEPENDENT:
            directions = directions[self.mass[units] <= 1]  # Copies of a row are several units.
        return directions @ self.slopes.T


class _Conditions(Model):
    """The units' q×n influences, less q×q×n slopes times the distance from the estimate."""

    def __init__(self, levels: Array, slopes: Array) -> None:
        self.levels, self.slopes = levels, slopes

    def moments(self, thetas: Array) -> Array:
        return self.levels - np.tensordot(thetas, self.slopes, 1)


class CoefficientProfile(Profile):
    """A function of a regression's coefficients, with one condition for each of its values."""

    has_influence = True

    def __init__(self, regression: Regression, estimate: Array, contrast: Contrast | None) -> None:
        self.regression, self.n = regression, regression.n
        self.options, self.design = regression.options, regression.design
        self.contrast, self._coefficients = contrast or Linear(np.eye(len(estimate))), estimate
        self._jacobian = self.contrast.jacobian(estimate[None])[0]
        self.size = self.df = len(self._jacobian)
        self._is_linear = isinstance(self.contrast, Linear)

    @cached_property
    def estimate(self) -> Array:
        return self.contrast.value(self._coefficients[None])[0]

    @abstractmethod
    def influence(self) -> tuple[Array, Array | None]:
        """Return each unit's influence and the masses. They are also the conditions."""

    def conditions(self) -> tuple[Array, Array | None]:
        return self.influence()

    def units(self) -> Units | None:
        return MeanProfile(InMemory(*self.influence()), self.options).units()

    def _spread(self) -> Array:
        values, mass = self.influence()
        return (values if mass is None else values * np.sqrt(mass)[:, None]) / self.n

    @cached_property
    def root(self) -> Array:
        return np.asarray(np.linalg.qr(self._spread(), mode="r"))

    def _check_testable(self, is_singular: bool) -> None:
        if self.size >= self.n:
            raise InputError(
                f"{self.n:g} independent rows or clusters cannot support a test of {self.size} "
                "coefficients at once; test fewer"
            )
        if is_singular:
            raise InputError(
                "the function's derivative at the estimate is singular, so it has no "
                "likelihood-ratio test; drop outputs that the others determine"
            )


class PartialledProfile(CoefficientProfile):
    """The other coefficients stay where least squares puts them, given the function's value."""

    own_calibrations = ("influence",)

    def __init__(self, regression: Regression, contrast: Contrast | None = None) -> None:
        super().__init__(regression, regression.estimate, contrast)
        self._used = np.flatnonzero(self._jacobian.any(axis=0))
        self._jacobian = self._jacobian[:, self._used]

    def restrict(self, contrast: Contrast) -> "PartialledProfile":
        return PartialledProfile(self.regression, self.contrast.then(contrast))

    def _combined(self, rows: Array) -> Array:
        """Turn one row for each coefficient into one for each of the function's values."""
        return self._jacobian @ (rows if len(self._used) == len(rows) else rows[self._used])

    def influence(self) -> tuple[Array, Array | None]:
        return self._combined(self.regression.influence).T, self.regression.unit_mass

    @cached_property
    def errors(self) -> Array:
        return np.linalg.norm(self._spread(), axis=0)

    def leverage(self, clusters: Array | None) -> Array:
        return self.regression.leverage(clusters).of(self._combined(self.regression.slopes))

    def is_blind(self, rows: Array | None = None) -> Array:
        jacobian, used = self._jacobian if rows is None else rows @ self._jacobian, self._used
        sizes = np.abs(jacobian) @ np.sqrt(np.diagonal(self.regression.gram)[used])
        return np.linalg.norm(jacobian @ self.regression.blind[:, used].T, axis=1) > 1e-6 * sizes

    @cached_property
    def _moves(self) -> Array:
        """How the coefficients follow each of the function's values, in standard errors."""
        spread = self._combined(self.regression.gram)
        inner = spread[:, self._used] @ self._jacobian.T
        sizes = np.sqrt(np.diagonal(inner))
        is_regular = sizes.all() and np.linalg.eigvalsh(inner / sizes / sizes[:, None])[0] >= 1e-14
        self._check_testable(not is_regular)
        return self.errors[:, None] * np.linalg.inv(inner)

    def _conditions(self) -> _Conditions:
        """Return the conditions of the linearized function. Both sides are in standard errors."""
        regression, errors = self.regression, self.errors[:, None]
        movers = self._moves @ self._combined(regression.movers)
        loadings = self._combined(regression.loadings) / errors
        slopes = np.array([regression.pooled(loadings * each) for each in movers])
        return _Conditions(self.influence()[0].T / errors, slopes)

    @cached_property
    def _curved(self) -> Profile:
        """The profile of a curved function, over the coefficients in it if they are few."""
        regression, p = self.regression, len(self.regression.estimate)
        rows = np.zeros((self.size, p))
        rows[:, self._used] = self._jacobian
        if 2 * len(self._used) < self.n and len(self._used) <= 20:
            rows = selector(self._used.tolist(), p)
        flat = PartialledProfile(regression, Linear(rows))
        model, moves = flat._conditions(), flat._moves @ flat._combined(regression.gram)
        contrast = Linear(moves.T, regression.estimate).then(self.contrast)
        equations = Equations(
            InMemory(model.levels.T, regression.unit_mass), partial(_given, model),
            np.zeros((1, flat.size)), contrast, is_rowwise=False,
        )  # fmt: skip
        objective = objective_of(equations, self.options, needs_all_rows=True)
        return profile_of(equations, objective, equations.starts, INDEPENDENT)

    def _programs(self, conditions: _Conditions, offsets: Array) -> tuple[Array, Array | None]:
        """Return the matrices and masses of hypotheses at some offsets from the estimate."""
        matrices, mass = conditions.moments(offsets / self.errors).mT, self.regression.unit_mass
        return augmented(self.options.augment, matrices, None if mass is None else mass[None])

    def at(self, value: Array) -> Evaluation:
        if not self._is_linear:
            return self._curved.at(value)
        matrices, masses = self._programs(self._conditions(), (value - self.estimate)[None])
        solution = self.options.solve(Rows.of(matrices[0], None if masses is None else masses[0]))
        return Evaluation(solution.statistic, solution.status, self.df, solution)

    def along(self, directions: Array, criticals: Array) -> RayStatistics:
        conditions, options = self._conditions(), self.options
        # The multiplier is nearly proportional to the distance, so its ratio is the warm start.
        ratios = np.zeros(directions.shape)

        def statistics(rays: Array, distances: Array) -> Array:
            lengths = distances[:, None]
            matrices, masses = self._programs(conditions, lengths * directions[rays])
            batch = solve_batch(
                matrices, options.divergence, masses=masses, starts=lengths * ratios[rays],
                solver=options.solver,
            )  # fmt: skip
            ratios[rays] = batch.points / lengths
            return batch.statistics

        return statistics

    def reach(self, directions: Array, criticals: Array) -> Array:
        return (super().reach if self._is_linear else self._curved.reach)(directions, criticals)

    def intervals(self, rows: Array, criticals: Array) -> Array:
        if self._is_linear:
            ends = super().intervals(rows, criticals)
            # With weak instruments the set can be two half-lines, joined through infinity.
            ends[np.isinf(ends).any(axis=1)] = -np.inf, np.inf
            return ends
        parts = (self.restrict(Linear(row[None]))._curved for row in rows)
        pairs = zip(parts, criticals[:, None], strict=True)
        return np.vstack([part.intervals(np.eye(1), critical) for part, critical in pairs])

    def gaps(self, rows: Array, criticals: Array) -> list[Array]:
        if self._is_linear and not self.regression.is_instrumented:
            return super().gaps(rows, criticals)
        pairs = zip(rows, criticals[:, None], strict=True)
        return [self.restrict(Linear(row[None]))._gap(critical) for row, critical in pairs]

    def _gap(self, critical: Array) -> Array:
        """Return the stretch between two half-lines, whose far end is found from infinity."""
        if not self._is_linear:
            return self._curved.gaps(np.eye(1), critical)[0]
        directions = np.array([-self.errors, self.errors])
        distances = self.reach(directions, np.repeat(critical, 2))
        if np.isinf(distances).sum() != 1:
            return np.empty((0, 2))
        side = int(distances.argmin())
        near, along = distances[side], self.along(directions, critical)

        def inwards(rays: Array, steps: Array) -> Array:
            return along(rays + side, near * (1 + 1 / steps))

        far = near * (1 + 1 / find_crossings(inwards, critical, may_jump=True)[0])
        return np.sort(self.estimate + directions[side] * [near, far])[None]


def _given(model: Model, _: Array) -> Model:
    return model
