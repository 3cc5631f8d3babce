"""The profile of ratios of weighted sums, such as the means of domains."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial, reduce
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import InMemory, Mapped, Source, add
from elinfer.errors import InputError
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.equations.assembly import Equations, objective_of, profile_of
from elinfer.inference.equations.ratios import Ratios
from elinfer.inference.linearization import Builder, Linearization, OfRows, TermsTask
from elinfer.inference.mean_profile import quadratic_profile
from elinfer.inference.options import Options
from elinfer.inference.profile import Evaluation, Profile
from elinfer.inference.sensitivity.reweighted import NOT_IN_MEMORY, Reweighted, mapped, ratios
from elinfer.program.basis import independent_columns, whiten
from elinfer.program.rows import Rows
from elinfer.sampling.design import INDEPENDENT
from elinfer.sampling.grouping import Grouping
from elinfer.sampling.spread import Spread
from elinfer.sampling.terms import GroupTerms, Terms

#: Takes the positions of some ratios Σa/Σb, and returns rows with two columns for each: first all
#: residuals a − θ̂b, then all b, both divided by the mean of b.
Columns = Callable[[Array], Source]


def _free_ratios(free: Array, k: int, scales: Array, block: Array) -> Ratios:
    return Ratios(block[:, free].T / scales[:, None], block[:, k + free].T)


def _inside(source: Source) -> tuple[Source, int] | None:
    """Join the rows that are all zero into a last one, and count those of them that have mass."""
    if not isinstance(source, InMemory):
        return None
    rows, mass = source.whole()
    if (is_inside := reduce(np.logical_or, rows.T != 0)).all():
        return None
    mass = np.ones(len(rows)) if mass is None else mass
    inside, own = np.pad(rows[is_inside], ((0, 1), (0, 0))), mass[is_inside]
    count = np.count_nonzero(mass) - np.count_nonzero(own)
    return InMemory(inside, np.append(own, mass @ ~is_inside)), int(count)


class RatioProfile(Profile):
    """Each ratio has a condition of its own, so only those that a function involves are read."""

    def __init__(
        self,
        terms: Columns,
        sampled: Columns,
        ratios: Array,
        n: float,
        options: Options,
        contrast: Contrast | None = None,
    ) -> None:
        """`sampled` leaves out any rows that `terms` adds to the sample."""
        self.sampled = sampled
        #: How many rows the last one stands for, and the brief rows of single ratios.
        self._outside, self._briefs = 0, dict[bytes, tuple[Source, int]]()
        self.terms, self.ratios, self.n, self.options = terms, ratios, n, options
        self.contrast = contrast or Linear(np.eye(len(ratios)))
        slopes = self.contrast.jacobian(ratios[None])[0]
        self.size, self._used = len(slopes), np.flatnonzero(slopes.any(axis=0))
        self._slopes = slopes[:, self._used]
        self._is_plain = isinstance(self.contrast, Linear) and np.array_equal(
            self._slopes, np.eye(self.size)
        )

    def restrict(self, contrast: Contrast) -> Profile:
        composed = self.contrast.then(contrast)
        part = RatioProfile(self.terms, self.sampled, self.ratios, self.n, self.options, composed)
        part._briefs = self._briefs
        return part

    def _line(self, row: Array) -> "RatioProfile":
        line = super()._line(row)
        assert isinstance(line, RatioProfile)
        return line._brief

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
        if (found := self._briefs.get(key := self._used.tobytes())) is None:
            if (found := _inside(self.terms(self._used))) is None:
                return self
            if len(self._used) == 1:
                self._briefs[key] = found
        brief = copy(self)
        vars(brief).pop("linearization", None)
        (brief._source, brief._outside), brief._brief = found, brief
        return brief

    def accepted(self, rows: Array, criticals: Array) -> list[AcceptedSet]:
        if self.size > 1:
            return super().accepted(rows, criticals)
        return (super().accepted if self._is_plain else self._model.accepted)(rows, criticals)

    @cached_property
    def linearization(self) -> Linearization:
        return _OfRatios(self)


class _OfRatios(OfRows):
    """The terms of the weighted rows. Their clusters are left to the design."""

    def __init__(self, profile: RatioProfile) -> None:
        self.owner = self._profile = profile
        self.design, self.slopes, self._is_whole = INDEPENDENT, profile._slopes, False

    @cached_property
    def source(self) -> Source:  # type: ignore[override]
        own = self._profile
        return own._source if own._outside else own.sampled(own._used)

    def builder(self) -> Builder:
        return partial(_weighted_terms, self.source.total)

    def fold(self, task: TermsTask, combine: Callable[[Any, Any], Any] = add) -> Any:
        on_block = partial(_on_weighted, self.builder(), task)
        sums = self.source.fold(on_block, combine)
        if (more := self._profile._outside - 1) > 0:  # The last row has counted as one unit.
            zero = on_block(np.zeros((1, self.source.n_columns)), None)
            sums = combine(sums, tuple(x if x is None else more * x for x in zero))
        return sums

    def spread(self, rows: Array) -> Spread:
        """Read only the rows of each function's own domains, if it has one or two."""
        own, counts = self._profile, np.count_nonzero(self.in_terms(rows), axis=1)
        if own._outside or counts.max() > 2 or not own._line(rows[0])._outside:
            return super().spread(rows)
        lines = (own._line(row).linearization for row in rows)
        return Spread(*np.hstack([line.spread(np.eye(1)) for line in lines]))

    def reweighted(self) -> Reweighted:
        """Rows outside every domain are no part of the population."""
        if not self.source.is_local:
            raise InputError(NOT_IN_MEMORY)
        own, (block, mass) = self._profile, self.source.whole()
        mass = np.ones(len(block)) if mass is None else mass
        kept = block.any(axis=1) & (mass > 0)
        block, mass = block[kept] * (mass @ kept / mass.sum()), mass[kept] / mass[kept].mean()
        moves = Linear(np.eye(len(own.ratios))[:, own._used], own.ratios).then(own.contrast)
        touch = partial(mapped, partial(ratios, *np.split(block.T, 2)), moves)
        terms = _weighted_terms(len(mass), block, mass)
        return Reweighted(touch, mass, INDEPENDENT, terms, own._slopes, kept=kept)


def _weighted_terms(n: float, block: Array, mass: Array | None) -> Terms:
    residuals, members = np.split(block.T / n, 2)
    return GroupTerms(residuals, mass, n, members)


def _on_weighted(build: Builder, task: TermsTask, block: Array, mass: Array | None) -> Any:
    return task(build(block, mass), Grouping(mass, is_weighted=True))
