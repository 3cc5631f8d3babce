"""The profile of a few coefficients, with all other regressors and effects partialled out.

With x̃ and ỹ the residuals of a coefficient's column and of the response on everything else, its
one condition is x̃(ỹ − x̃b). So a test needs only more units than it has equations, however many
coefficients the model has.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import InMemory
from elinfer.errors import InputError
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.augmentation import augmented
from elinfer.inference.contrasts import Contrast, Linear, selector
from elinfer.inference.crossings import RayStatistics
from elinfer.inference.equations.assembly import Equations, objective_of, profile_of
from elinfer.inference.equations.linearization import given
from elinfer.inference.equations.model import Model
from elinfer.inference.linearization import Linearization, OfRows
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.options import Options
from elinfer.inference.overlap import Overlap
from elinfer.inference.pieces import scan, tangent_grid
from elinfer.inference.profile import Evaluation, Profile, Units
from elinfer.inference.sensitivity.reweighted import Reweighted, regression_at
from elinfer.program.batch import solve_batch
from elinfer.program.rows import Rows
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.design import INDEPENDENT, Design, Pooling
from elinfer.sampling.terms import Form, RegressionTerms, Terms

#: So many standard errors stand for infinity.
_FAR = 1e7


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
    #: For a generalized linear model: the `Form` fields of its family.
    bends: Array | None = None
    has_tail: bool = True
    events: Array | None = None
    overlap: Overlap | None = None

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

    @cached_property
    def terms(self) -> RegressionTerms:
        """The terms of one copy of each row."""
        mass = 1.0 if self.mass is None else np.where(self.mass > 0, self.mass, np.inf)
        x, a, e = (self.regressors, self.loadings, self.residuals[None])
        if self.mass is not None:
            x, a, e = (each / np.sqrt(mass) for each in (x, a, e))
        total = len(self.residuals) if self.mass is None else float(self.mass.sum())
        form = Form(a, e, None, self.bends, self.has_tail, self.events)
        terms = RegressionTerms(x, form, self.mass, total)
        terms.absorbed = self.absorbed
        return terms.instrumented(self.gram) if self.is_instrumented else terms


class RegressionLinearization(OfRows):
    """That of coefficients whose terms are at hand."""

    def __init__(self, owner: Profile, terms: Terms, design: Design) -> None:
        super().__init__(owner, InMemory(terms.influence.T, terms.mass), design)
        self.terms = terms

    def is_unknown(self, rows: Array | None = None) -> Array:
        own = self.in_terms(rows)
        seen, alike = (np.sum(own @ each * own, axis=1) for each in self._covariances)
        return self.rests_on_one(rows) | (seen <= 1e-14 * alike)

    def refit(self, mass: Array) -> Array:
        """Solve the same conditions under other masses, with all else still partialled out."""
        if not isinstance(terms := self.terms, RegressionTerms):
            return super().refit(mass)
        jacobian = terms.loadings * mass @ (terms.regressors + terms.endogenous).T
        sizes = np.linalg.norm(terms.loadings, axis=1)
        move = np.linalg.lstsq(jacobian * sizes / sizes[:, None], terms.influence @ mass / sizes)[0]
        return self.owner.estimate + move * sizes

    def reweighted(self) -> Reweighted:
        return regression_at(super().reweighted(), self.owner.estimate)

    @cached_property
    def _covariances(self) -> tuple[Array, Array]:
        """That of the rows' terms, and that which residuals of one size would give."""
        influence, mass = self.terms.influence, self.terms.mass
        seen = (influence if mass is None else influence * mass) @ influence.T
        if (gram := self._gram) is None:
            return seen, np.diag(np.diagonal(seen))
        return seen, gram * np.max(np.diagonal(seen) / np.diagonal(gram))


class AffineConditions(Model):
    """The units' q×n influences, less q×q×n slopes times the distance from the estimate."""

    def __init__(self, levels: Array, slopes: Array) -> None:
        self.levels, self.slopes = levels, slopes

    def moments(self, thetas: Array) -> Array:
        return self.levels - np.tensordot(thetas, self.slopes, 1)


class OverlappingConditions(AffineConditions):
    """The same, with their mean shrunk to allow for a variance that the units do not show."""

    def __init__(
        self, inner: AffineConditions, mass: Array | None, hidden: Callable[[Array], Array]
    ) -> None:
        super().__init__(inner.levels, inner.slopes)
        self.mass, self.hidden = np.ones(self.levels.shape[1]) if mass is None else mass, hidden

    def moments(self, thetas: Array) -> Array:
        values, n = super().moments(thetas), self.mass.sum()
        means = values @ self.mass[:, None] / n
        shown = (values - means) * self.mass @ (values - means).mT / n**2
        with np.errstate(invalid="ignore"):
            full, plain = (
                means.mT @ np.linalg.pinv(each, hermitian=True) @ means
                for each in (shown + self.hidden(thetas), shown)
            )
            return values - means * np.nan_to_num(1 - np.sqrt(full / plain))


class CoefficientProfile(Profile):
    """A function of a regression's coefficients, with one condition for each of its values."""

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
    def _influence(self) -> tuple[Array, Array | None]:
        """Return each unit's influence and the masses. They are also the conditions."""

    def units(self) -> Units | None:
        return MeanProfile(InMemory(*self._influence()), self.options).units()

    def _spread(self) -> Array:
        values, mass = self._influence()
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

    def __init__(self, regression: Regression, contrast: Contrast | None = None) -> None:
        super().__init__(regression, regression.estimate, contrast)
        self._used = np.flatnonzero(self._jacobian.any(axis=0))
        self._jacobian = self._jacobian[:, self._used]

    def restrict(self, contrast: Contrast) -> "PartialledProfile":
        part = PartialledProfile(self.regression, self.contrast.then(contrast))
        part.linearization = self.linearization.map(contrast)
        return part

    @cached_property
    def linearization(self) -> Linearization:
        return RegressionLinearization(self, self.regression.terms, self.design)

    def _combined(self, rows: Array) -> Array:
        """Turn one row for each coefficient into one for each of the function's values."""
        return self._jacobian @ (rows if len(self._used) == len(rows) else rows[self._used])

    def _influence(self) -> tuple[Array, Array | None]:
        return self._combined(self.regression.influence).T, self.regression.unit_mass

    @cached_property
    def errors(self) -> Array:
        return np.linalg.norm(self._spread(), axis=0)

    @cached_property
    def _moves(self) -> Array:
        """How the coefficients follow each of the function's values, in standard errors."""
        spread = self._combined(self.regression.gram)
        inner = spread[:, self._used] @ self._jacobian.T
        sizes = np.sqrt(np.diagonal(inner))
        is_regular = sizes.all() and np.linalg.eigvalsh(inner / sizes / sizes[:, None])[0] >= 1e-14
        self._check_testable(not is_regular)
        return self.errors[:, None] * np.linalg.inv(inner)

    def _conditions(self) -> AffineConditions:
        """Return the conditions of the linearized function. Both sides are in standard errors."""
        regression, errors = self.regression, self.errors[:, None]
        movers = self._moves @ self._combined(regression.movers)
        loadings = self._combined(regression.loadings) / errors
        slopes = np.array([regression.pooled(loadings * each) for each in movers])
        own = AffineConditions(self._influence()[0].T / errors, slopes)
        if regression.overlap is None:
            return own
        return OverlappingConditions(own, regression.unit_mass, self._hidden)

    def _hidden(self, thetas: Array) -> Array:
        regression, overlap = self.regression, self.regression.overlap
        assert overlap is not None
        first = regression.influence[overlap.places[0]]
        unit = np.average(first**2, weights=regression.unit_mass) / self.n
        rows = self._combined(np.eye(len(regression.estimate))) / self.errors[:, None]
        offsets = thetas @ self._moves @ self._combined(regression.gram)
        return unit * overlap.variances(rows, offsets)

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
            InMemory(model.levels.T, regression.unit_mass), partial(given, model),
            np.zeros((1, flat.size)), contrast, is_rowwise=False,
        )  # fmt: skip
        objective = objective_of(equations, self.options, needs_all_rows=True)
        return profile_of(equations, objective, equations.starts, INDEPENDENT)

    def _programs(self, conditions: AffineConditions, offsets: Array) -> tuple[Array, Array | None]:
        """Return the matrices and masses of hypotheses at some offsets from the estimate."""
        matrices, mass = conditions.moments(offsets / self.errors).mT, self.regression.unit_mass
        return augmented(self.options.augment, matrices, None if mass is None else mass[None])

    def at(self, value: Array) -> Evaluation:
        if not self._is_linear:
            return self._curved.at(value)
        matrices, masses = self._programs(self._conditions(), (value - self.estimate)[None])
        solution = self.options.solve(Rows.of(matrices[0], None if masses is None else masses[0]))
        return Evaluation(solution.statistic, solution.status, self.df, solution)

    def _along(self, directions: Array, criticals: Array) -> RayStatistics:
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

    def _accepted(self, critical: float) -> AcceptedSet:
        criticals = np.array([critical])
        if not self._is_linear:
            return self._curved.accepted(np.eye(1), criticals)[0]
        directions = np.array([-self.errors, self.errors])
        distances = self.reach(directions, criticals.repeat(2))
        if np.isfinite(distances).all() or (drift := self.linearization.drift(np.eye(1))) is None:
            return AcceptedSet(self.estimate + directions[:, 0] * distances)
        # With weak instruments the set can be two half-lines, around the statistic's peak.
        tilt, bend = drift
        grid = tangent_grid(tilt / bend, np.sqrt(max(bend - tilt**2, 1e-12)) / bend)
        grid = np.unique([*grid, -_FAR, 0, _FAR, np.clip(1 / (tilt or 1), -_FAR, _FAR)])
        conditions, options = self._conditions(), self.options

        def statistics(_: Array, values: Array) -> Array:
            matrices, masses = self._programs(conditions, values[:, None] * self.errors)
            batch = solve_batch(matrices, options.divergence, masses=masses, solver=options.solver)
            return batch.statistics

        return AcceptedSet(self.estimate + self.errors * scan(statistics, [grid], criticals)[0])

    def statistics(self, rows: Array, values: Array, ceilings: Array) -> Array:
        if self.regression.is_instrumented and np.isfinite(ceilings).any():
            return np.full(len(rows), np.nan)  # It can fall again beyond a ceiling.
        return super().statistics(rows, values, ceilings)
