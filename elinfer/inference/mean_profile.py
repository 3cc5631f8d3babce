"""The profile of a mean. A part of it is the mean of fewer columns, so nothing is optimized."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from elinfer.arrays import Array, Matrix, as_floats, is_sparse, to_dense
from elinfer.data.sources import InMemory, Mapped, Source, take_rows
from elinfer.errors import InputError
from elinfer.inference.augmentation import augmented
from elinfer.inference.contrasts import Contrast, Linear, picked
from elinfer.inference.crossings import RayStatistics
from elinfer.inference.linearization import Builder, Linearization, OfRows, involves
from elinfer.inference.options import Options
from elinfer.inference.profile import Evaluation, Profile, Units
from elinfer.inference.quadrature import Quadrature
from elinfer.program.basis import Whitening, whiten
from elinfer.program.batch import Batch, solve_batch
from elinfer.program.divergences import CHI2
from elinfer.program.rows import Rows
from elinfer.program.smooth import SMALL_CELLS
from elinfer.program.status import Status
from elinfer.sampling.design import INDEPENDENT, Design, Pooling
from elinfer.sampling.grouping import Grouping
from elinfer.sampling.order import Distinct, canonical_ranks
from elinfer.sampling.spread import Spread, spread_of, spread_sums
from elinfer.sampling.terms import MeanTerms

_POINTS_DRAWN = 5000
_MANY_ROWS = 1e9
_ROWS_GLANCED_AT = 16


class MeanProfile(Profile):
    """The statistic of the rows x − μ, pooled and augmented as the options ask."""

    is_mean = True

    def __init__(
        self,
        data: Source,
        options: Options,
        design: Design = INDEPENDENT,
        sums: Array | None = None,
    ) -> None:
        self.data, self.options, self.design = data, options, design
        self.size = data.n_columns
        #: The units' sums, and how many rows are behind each if that varies.
        self.source, self.sizes = data, None
        if isinstance(design, Pooling):
            sums = design.sums(data) if sums is None else sums
            self.source, self.sizes = InMemory(sums, design.mass), design.sizes
        self.n = self.source.total
        self._is_shift = self.sizes is None and options.augment is None
        self._quadrature = Quadrature(self.source, options)
        self._near = self._quadrature.solve
        if options.augment and not data.is_local:
            raise InputError("augment needs the rows in memory; at this size it changes nothing")

    @cached_property
    def estimate(self) -> Array:
        source = self.source if self.sizes is None else self.data
        if source.moments is not None:
            return source.moments[0]
        rough = Rows(source).mean()
        return rough + Rows(source, rough).mean()  # The second pass removes the first's rounding.

    @cached_property
    def _centred(self) -> Rows:
        if self.sizes is None:
            return Rows(self.source, self.estimate)
        sums = self.source.whole()[0]
        means = sums / self.sizes[:, None]
        # A constant column must stay exactly constant, or its rounding would count as spread.
        is_flat = np.abs(means - self.estimate) <= 1e-14 * np.abs(self.estimate)
        return Rows.of(np.where(is_flat, 0.0, means - self.estimate) * self.sizes[:, None])

    @cached_property
    def _whitening(self) -> Whitening:
        return whiten(self._centred)

    @property
    def _typical_size(self) -> float:
        return 1.0 if self.sizes is None else float(self.sizes.mean())

    @cached_property
    def root(self) -> Array:
        return self._whitening.root / (np.sqrt(self.n) * self._typical_size)

    @cached_property
    def errors(self) -> Array:
        if self.size < self.source.n_rows and not self.source.is_sparse:
            return super().errors
        return np.sqrt(self._centred.mean_squares() / self.n) / self._typical_size

    @cached_property
    def linearization(self) -> Linearization:
        return _OfMeans(self)

    def _all_vary(self) -> bool:
        """Say if the first rows show spread in every column. The errors cost more than a test."""
        source = self.source
        if not isinstance(source, InMemory) or source.is_sparse:
            return False
        if source.mass is not None or self.sizes is not None:
            return False
        rows = as_floats(take_rows(source.matrix, slice(_ROWS_GLANCED_AT)))
        first, varies = rows[0], None
        rounding = 1e-9 * abs(first) + 1e-140
        for row in rows[1:]:
            is_apart = abs(row - first) > rounding
            varies = is_apart if varies is None else varies | is_apart
            if np.count_nonzero(varies) == self.size:
                return True
        return False

    def at(self, value: Array) -> Evaluation:
        if self._is_shift:
            rows = Rows(self.source, value)
        else:
            block = self._centred.whole()
            matrices, masses = self._moved(block.dense, (value - self.estimate)[None], self._mass)
            rows = Rows.of(matrices[0], None if masses is None else masses[0])
        solution = self._near(rows) or self.options.solve(rows)
        # Positive weights put the hypothesis among the rows, so both have the same rank.
        is_among_rows = solution.status is Status.OPTIMAL and self.options.divergence != CHI2
        df = solution.rank if is_among_rows and self._is_shift else self.df
        return Evaluation(solution.statistic, solution.status, df, solution)

    def conditions_at(self, values: Array) -> tuple[Array, Array | None] | None:
        if not self.source.is_local:
            return None
        return self._moved(self._centred.whole().dense, values - self.estimate, self._mass)

    @cached_property
    def _mass(self) -> Array | None:
        block = self._centred.whole()
        return None if block.has_unit_mass else block.mass[None]

    @cached_property
    def _white(self) -> Array:
        return self._centred.transformed(self._whitening.basis).whole().dense

    def _moved(
        self, centred: Array, offsets: Array, masses: Array | None
    ) -> tuple[Array, Array | None]:
        """Return the conditions for hypotheses at the given offsets from the estimate."""
        sizes = 1.0 if self.sizes is None else self.sizes[:, None]
        return augmented(self.options.augment, centred - sizes * offsets[:, None, :], masses)

    def _solve(self, offsets: Array, starts: Array) -> Batch:
        """Solve a batch in whitened coordinates."""
        divergence, masses = self.options.divergence, self._mass
        settings: dict[str, Any] = {"starts": starts, "solver": self.options.solver}
        if self._is_shift:
            return solve_batch(
                self._white[None], divergence, shifts=offsets, masses=masses, **settings
            )
        matrices, masses = self._moved(self._white, offsets, masses)
        return solve_batch(matrices, divergence, masses=masses, **settings)

    def _along(self, directions: Array, criticals: Array) -> RayStatistics:
        basis = self._whitening.basis
        offsets = directions @ basis
        # The multiplier is nearly proportional to the distance, so its ratio is the warm start.
        slopes = offsets * self._typical_size
        is_small = self.source.is_local and self.source.n_rows * self.df <= 4 * SMALL_CELLS

        def statistics(rays: Array, distances: Array) -> Array:
            lengths = distances[:, None]
            moves, starts = lengths * offsets[rays], lengths * slopes[rays]
            if is_small or not self._is_shift:
                batch = self._solve_in_parts(moves, starts)
            else:
                batch = self._solve_tall(self.estimate + lengths * directions[rays], starts)
            slopes[rays[batch.has_weights]] = (batch.points / lengths)[batch.has_weights]
            return batch.statistics

        return statistics

    def _solve_in_parts(self, offsets: Array, starts: Array) -> Batch:
        size = len(offsets) if self._is_shift else max(8 * SMALL_CELLS // self._white.size, 1)
        parts = [
            self._solve(offsets[i : i + size], starts[i : i + size])
            for i in range(0, len(offsets), size)
        ]
        return Batch(*map(np.concatenate, zip(*parts, strict=True)))

    def _solve_tall(self, values: Array, starts: Array) -> Batch:
        basis, root = self._whitening
        batch = Batch(np.empty(len(values)), starts, np.empty(len(values), dtype=bool))
        for b, value in enumerate(values):
            rows = Rows(self.source, value)
            solution = self._near(rows) or self.options.solve(rows, basis @ starts[b])
            batch.statistics[b] = solution.statistic
            batch.has_weights[b] = solution.point is not None
            if solution.point is not None:
                batch.points[b] = root @ solution.point
        return batch

    def restrict(self, contrast: Contrast) -> Profile:
        if not isinstance(contrast, Linear):
            return self._as_equations().restrict(contrast)
        matrix, offset = contrast.matrix, contrast.offset

        def project(block: Matrix, mass: Array | None) -> tuple[Array, Array | None]:
            used = np.flatnonzero(matrix.any(axis=0))
            return as_floats(to_dense(block[:, used])) @ matrix[:, used].T + offset, mass

        data: Source = Mapped(self.data, project, len(matrix))
        data.is_sparse = False
        if self.data.moments is not None:
            mean, covariance = self.data.moments
            data.moments = matrix @ mean + offset, matrix @ covariance @ matrix.T
        if data.is_local and data.n_rows * len(matrix) <= 2**24:
            data = InMemory(*data.whole())
        sums = None
        if self.sizes is not None and not data.is_local:  # That spares a pass.
            sums = self.source.whole()[0] @ matrix.T + np.outer(self.sizes, offset)
        part = MeanProfile(data, self.options, self.design, sums)
        if len(columns := picked(contrast.lhs)) == 1:
            part._near = partial(self._near, column=columns[0]) if self.size > 1 else self._near
        return part

    def _as_equations(self) -> Profile:
        """Hand over to the general engine, which can profile along a curved hypothesis."""
        from elinfer.inference.equations.ratios import profile_of_mean

        return profile_of_mean(self.data, self.design, self.options)

    def euclidean(self) -> Profile:
        """Return the same profile with the χ² divergence."""
        options = self.options._replace(divergence=CHI2, augment=None)
        return self if options == self.options else MeanProfile(self.data, options, self.design)

    def units(self) -> Units | None:
        return self._units if self.source.is_local else None

    @cached_property
    def _units(self) -> Units:
        block, ranks = self._centred.whole(), np.arange(len(self._white))
        if not self.design.is_ordered:
            ranks = canonical_ranks(self._white, block.dense)
        distinct = Distinct.of(ranks, block.mass)
        statistics = partial(self._resampled, self._white[None, distinct.positions])
        return Units(statistics, distinct.mass, studentized=self.euclidean)

    def _resampled(self, matrices: Array, masses: Array) -> Array:
        if self.df == 0:
            return np.zeros(len(masses))
        matrices, masses = augmented(self.options.augment, matrices, masses)
        divergence, solver = self.options.divergence, self.options.solver
        batch = solve_batch(matrices, divergence, masses=masses, solver=solver, is_careful=False)
        return batch.statistics

    def points(self) -> Array:
        matrix, mass = self.data.subsample(_POINTS_DRAWN).whole()
        matrix = matrix if mass is None else matrix[mass > 0]
        return matrix.toarray() if is_sparse(matrix) else matrix


class _OfMeans(OfRows):
    has_leverage = False

    def __init__(self, mean: MeanProfile) -> None:
        super().__init__(mean, mean.data, mean.design, is_whole=False)
        self._mean = mean

    def builder(self) -> Builder:
        return partial(MeanTerms, mean=self._mean.estimate, n=self._mean.data.total)

    def spread(self, rows: Array) -> Spread:
        """A tall column's spread follows from the power sums that its statistic needs anyway."""
        mean, (places, columns) = self._mean, np.nonzero(rows)
        are_columns = mean.design is INDEPENDENT and np.array_equal(places, range(len(rows)))
        parts = []
        for row, column in zip(rows, columns.tolist(), strict=True) if are_columns else ():
            if (found := mean._quadrature.stand_in(column)) is None:
                break
            terms = MeanTerms(found[0][:, None], found[1], np.zeros(1), mean.n)
            parts.append(spread_of(spread_sums(terms, Grouping(found[1]), row[None, [column]])))
        return Spread(*np.hstack(parts)) if len(parts) == len(rows) else super().spread(rows)

    def is_unknown(self, rows: Array | None = None) -> Array:
        mean = self._mean
        return involves(rows, np.zeros(mean.size, bool) if mean._all_vary() else mean.errors == 0)


def quadratic_profile(estimate: Array, root: Array | None = None) -> Profile:
    """Return the profile whose statistic is Wald's, for the covariance root′root or for none.

    It is that of the mean of very many rows, so its functions are profiled as any mean's are.
    """
    root = np.zeros((1, len(estimate))) if root is None or not len(root) else root
    rows = estimate + np.vstack([root, -root]) * np.sqrt(_MANY_ROWS * len(root))
    source = InMemory(rows, np.full(len(rows), _MANY_ROWS / len(rows)))
    source.moments = estimate, _MANY_ROWS * root.T @ root
    return MeanProfile(source, Options(CHI2))
