"""The profile of ratios of weighted sums, such as the means of domains."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial, reduce

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import InMemory, Mapped, Source
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.equations.assembly import Equations, objective_of, profile_of
from elinfer.inference.equations.ratios import Ratios
from elinfer.inference.mean_profile import quadratic_profile
from elinfer.inference.options import Options
from elinfer.inference.profile import Evaluation, Profile
from elinfer.program.basis import independent_columns, whiten
from elinfer.program.rows import Rows
from elinfer.sampling.design import INDEPENDENT

#: Takes the positions of some ratios Σa/Σb, and returns rows with two columns for each: first all
#: residuals a − θ̂b, then all b, both divided by the mean of b.
Terms = Callable[[Array], Source]


def _free_ratios(free: Array, k: int, scales: Array, block: Array) -> Ratios:
    return Ratios(block[:, free].T / scales[:, None], block[:, k + free].T)


class RatioProfile(Profile):
    """Each ratio has a condition of its own, so only those that a function involves are read."""

    def __init__(
        self,
        terms: Terms,
        ratios: Array,
        n: float,
        options: Options,
        contrast: Contrast | None = None,
        is_scant: Array | None = None,
    ) -> None:
        """A ratio `is_scant` if its rows are too few for their range to bound it."""
        self.terms, self.ratios, self.n, self.options = terms, ratios, n, options
        self.contrast = contrast or Linear(np.eye(len(ratios)))
        slopes = self.contrast.jacobian(ratios[None])[0]
        self.size, self._used = len(slopes), np.flatnonzero(slopes.any(axis=0))
        self._slopes = slopes[:, self._used]
        self.is_scant = is_scant
        self._is_quadratic = is_scant is not None and bool(is_scant[self._used].any())
        is_selection = isinstance(self.contrast, Linear) and np.array_equal(
            self._slopes, np.eye(self.size)
        )
        self._is_plain = is_selection and not self._is_quadratic

    def restrict(self, contrast: Contrast) -> Profile:
        composed = self.contrast.then(contrast)
        return RatioProfile(self.terms, self.ratios, self.n, self.options, composed, self.is_scant)

    @cached_property
    def estimate(self) -> Array:
        return self.contrast.value(self.ratios[None])[0]

    @cached_property
    def _source(self) -> Source:
        return self.terms(self._used)

    def _conditions(self, offset: Array) -> Rows:
        k = len(offset)
        source = Mapped(self._source, lambda x, mass: (x[:, :k] - offset * x[:, k:], mass), k)
        return Rows(InMemory(*source.whole()) if isinstance(self._source, InMemory) else source)

    @cached_property
    def _spread(self) -> Array:
        return whiten(self._brief._conditions(np.zeros(len(self._used)))).root

    @cached_property
    def root(self) -> Array:
        return self._spread @ self._slopes.T / np.sqrt(self.n)

    @cached_property
    def df(self) -> int:
        scales = np.where(self.errors > 0, self.errors, 1.0)
        return int(np.linalg.matrix_rank(self.root / scales)) if self.root.size else 0

    @cached_property
    def _model(self) -> Profile:
        """The function's profile, over the ratios that the others do not determine."""
        if not len(spread := self._spread):
            return quadratic_profile(self.estimate)
        if self._is_quadratic:
            return quadratic_profile(self.estimate, self.root)
        free, k = independent_columns(spread.T @ spread), len(self._used)
        scales = np.hypot.reduce(spread[:, free], axis=0)
        moves = np.zeros((len(self.ratios), len(free)))
        moves[self._used] = np.linalg.lstsq(spread[:, free] / scales, spread)[0].T
        equations = Equations(
            self._source,
            partial(_free_ratios, free, k, scales),
            np.zeros((1, len(free))),
            Linear(moves, self.ratios).then(self.contrast),
        )
        objective = objective_of(equations, self.options, needs_all_rows=False)
        return profile_of(equations, objective, equations.starts, INDEPENDENT)

    def at(self, value: Array) -> Evaluation:
        if not self._is_plain:
            return self._model.at(value)
        solution = self.options.solve(self._conditions(value - self.estimate))
        return Evaluation(solution.statistic, solution.status, self.df, solution)

    def reach(self, directions: Array, criticals: Array) -> Array:
        if not self._is_plain:
            return self._model.reach(directions, criticals)
        return Profile.reach(self._brief, directions, criticals)

    @cached_property
    def _brief(self) -> "RatioProfile":
        """Return this profile with the rows outside its domains, which are all zero, as one row."""
        # The full rows are not kept: a table of many domains would hold a copy for each.
        if not isinstance(source := self.terms(self._used), InMemory):
            return self
        rows, mass = source.whole()
        if (is_inside := reduce(np.logical_or, rows.T != 0)).all():
            return self
        mass, brief = np.ones(len(rows)) if mass is None else mass, copy(self)
        brief._source = InMemory(
            np.pad(rows[is_inside], ((0, 1), (0, 0))), np.append(mass[is_inside], mass @ ~is_inside)
        )
        brief._brief = brief
        return brief

    def intervals(self, rows: Array, criticals: Array) -> Array:
        return (super().intervals if self._is_plain else self._model.intervals)(rows, criticals)

    def gaps(self, rows: Array, criticals: Array) -> list[Array]:
        return (super().gaps if self._is_plain else self._model.gaps)(rows, criticals)
