"""The linearization of a functional, from its influence values."""

from contextlib import suppress
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import InMemory
from elinfer.errors import InputError
from elinfer.inference.functional.weighting import FAILURES, UnitWeights
from elinfer.inference.linearization import Estimated, OfRows
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.sampling.design import INDEPENDENT
from elinfer.sampling.grouping import Grouping, grouping_of
from elinfer.sampling.terms import SampleTerms, Terms
from elinfer.sampling.variance import Sandwich

#: So many units are left out in turn. The others have too little influence to hide much.
_MOST_JACKKNIFED = 20


class FunctionalLinearization(OfRows):
    """It has the rows' terms where the functional knows their form, and else the units'."""

    def __init__(
        self, owner: Estimated, weighting: UnitWeights, influence: Array, keys: Array
    ) -> None:
        """`keys` holds the rows' values."""
        rows = InMemory(np.empty((len(weighting.row_mass), 0)), weighting.row_mass)
        super().__init__(owner, rows, weighting.design)
        self.weighting, self._influence, functional = weighting, influence, weighting.functional
        self._keys = keys
        ends = np.broadcast_arrays(*functional.limits(), owner.estimate)[:2]
        self.limits = np.column_stack(ends).astype(float)

    @cached_property
    def _of_rows(self) -> Terms | None:
        weighting, value, influence = self.weighting, self.owner.estimate, self._influence
        if (functional := weighting.functional).step is not None:
            return None
        mass = weighting.row_mass
        if weighting.pooling is not None:
            influence = UnitWeights(functional, mass, INDEPENDENT).influence(mass, value)
        return functional.terms(influence.T / mass.sum(), mass, value)

    @cached_property
    def terms(self) -> Terms:
        if self._of_rows is not None:
            return self._of_rows
        weighting, mass = self.weighting, self.weighting.mass
        influence = self._influence.T / mass.sum()
        if weighting.strata is not None:
            return SampleTerms(influence, mass, weighting.strata)
        terms = Terms(influence, mass, float(mass.sum()))
        if weighting.functional.is_jackknifed and not isinstance(self.design, Sandwich):
            moves, kept = self._jackknifed()
            terms.influence = moves.T * kept / mass.sum()
            terms.leverages = terms.own_shares = 1 - kept[None]
        return terms

    @cached_property
    def grouping(self) -> Grouping:
        design = INDEPENDENT if self._of_rows is None else self.design
        return grouping_of(design, self.terms.mass, self.terms.n_rows)

    def _jackknifed(self) -> tuple[Array, Array]:
        """Return n times each unit's move when it is left out, and 1 less its leverage.

        In a regression that is the ratio of the influence to the move. A far row is fitted so
        closely that only its values give it away.
        """
        weighting, value, errors = self.weighting, self.owner.estimate, self.owner.errors
        mass, n = weighting.mass, float(weighting.mass.sum())
        scales = np.sqrt(n) * np.where(errors > 0, errors, np.inf)
        moves, kept = self._influence / (1 - 1 / n), np.full(len(mass), 1 - 1 / n)
        own = np.mean((self._influence / scales) ** 2, axis=1)
        sizes = np.maximum(own, self._distances) * (mass > 0)
        order = np.argsort(-sizes)
        # Each unit's own move fades out towards the last, so that none enters with a jump.
        last = np.append(sizes[order], 0.0)[np.sum(np.cumsum(mass[order]) <= _MOST_JACKKNIFED)]
        for unit in np.flatnonzero(sizes > last):
            with suppress(*FAILURES), np.errstate(all="ignore"):
                others = np.maximum(mass - (np.arange(len(mass)) == unit), 0.0)
                shown = n * (value - weighting.value(others, value)) / (mass - others)[unit]
                if np.isfinite(shown).all():
                    moves[unit] += (1 - last / sizes[unit]) * (shown - moves[unit])
        # The ratio of two terms that are both small says nothing.
        ratios = (own + 0.25) / (np.mean((moves / scales) ** 2, axis=1) + 0.25)
        return moves, np.minimum(kept, np.sqrt(ratios))

    @cached_property
    def _distances(self) -> Array:
        """Each unit's largest squared distance from the mean of a column, in variances."""
        mass = self.weighting.row_mass
        squares = (self._keys - np.average(self._keys, 0, mass)) ** 2 * (mass > 0)[:, None]
        squares, mass = self.weighting.pooled(squares), self.weighting.mass
        return np.max(squares / np.maximum(np.average(squares, 0, mass), 1e-300), axis=1)

    def is_unknown(self, rows: Array | None = None) -> Array:
        is_flat = super().is_unknown(rows)
        return is_flat | self.rests_on_one(rows) if self.is_regrouped else is_flat

    def freedom(self, k: int) -> tuple[float, float]:
        strata, mass = self.weighting.strata, self.weighting.mass
        smallest = float(mass.sum() if strata is None else np.bincount(strata, mass).min())
        return smallest - 1, smallest - k

    def influence(self, rows: Array | None = None) -> tuple[Array, Array | None]:
        mass = self.weighting.mass
        return self._influence @ self.in_terms(rows).T, None if np.all(mass == 1) else mass

    def reweighted(self) -> Reweighted:
        mass, slopes = self.weighting.row_mass, np.eye(self.owner.size)
        touch = UnitWeights(self.weighting.functional, mass, INDEPENDENT).touch
        terms = self.terms
        if terms.n_rows != len(mass):  # They are the units'.
            terms = Terms(touch(mass)[1] / mass.sum(), mass, float(mass.sum()))
        return Reweighted(touch, mass, self.design, terms, slopes)

    def refit(self, mass: Array) -> Array:
        if not np.isfinite(value := self.weighting.value(mass, self.owner.estimate)).all():
            raise InputError(f"the statistic is not finite: it is {value}")
        return value
