"""Rows in the units in which a ridge is ρI, and what follows from a hypothesis about them."""

from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.wide.hat import Hat
from elinfer.inference.wide.leave_two_out import LeaveTwoOut
from elinfer.inference.wide.observations import Observations
from elinfer.inference.wide.span import Metric, Span
from elinfer.program.penalties import Ridge
from elinfer.program.rows import Rows


class Frame:
    """Keeps what does not depend on the hypothesis. The ridge is a number, or Ledoit and Wolf's."""

    def __init__(self, rows: Observations, ridge: Ridge, seed: int) -> None:
        self.rows, self.ridge, self.seed = rows, ridge, seed
        self.span = Span(rows, np.inf if ridge.rho is None else ridge.rho)
        self._last_test: tuple[tuple[float, ...], LeaveTwoOut] | None = None

    def leave_two_out(self, rhos: tuple[float, ...]) -> LeaveTwoOut:
        last = self._last_test
        if last is None or last[0] != rhos:
            last = self._last_test = rhos, LeaveTwoOut(self.span, rhos, self.seed)
        return last[1]


class Case:
    """One hypothesis in a frame."""

    def __init__(self, frame: Frame, departure: Array) -> None:
        self.frame, self.span, self.departure = frame, frame.span, departure
        self.position = self.span.locate(departure)

    @cached_property
    def rho(self) -> float:
        ridge = self.frame.ridge
        if ridge.rho is not None:
            return float(ridge.rho)
        return self.span.ledoit_wolf(None if ridge.centred else self.position)

    @cached_property
    def _factors(self) -> Array:
        """What turns two samples' rows into one sample whose mean is their difference."""
        rows = self.frame.rows
        totals = rows.design @ rows.counts
        return (rows.signs * np.sqrt(totals[::-1] / totals))[rows.group]

    @cached_property
    def reduced_rows(self) -> Rows:
        """The moment conditions, rotated into at most min(n, d) + 1 columns."""
        rows, span = self.frame.rows, self.span
        firsts = np.searchsorted(rows.origin, np.arange(len(rows.counts)))
        matrix = span.scores[firsts] + np.outer(rows.loadings, self.position)
        matrix *= span.unit * self._factors[:, None]
        return Rows.of(matrix, None if span.n == len(firsts) else rows.counts)

    def moment(self, weights: Array) -> Array:
        """Return the weighted sum of the moment conditions, in the original columns."""
        rows, weights = self.frame.rows, weights * self._factors
        fitted = rows.design @ weights / rows.information @ rows.design * rows.counts
        return (weights - fitted) @ rows.near_origin() + weights @ rows.loadings * self.departure

    def hat_at(self, rho: float) -> Hat:
        if len(self.frame.rows.members) == 1:
            return Hat(Metric(self.span, rho), self.position)
        joined = Observations.plain(self.reduced_rows.whole().dense[self.frame.rows.origin])
        span = Span(joined, rho)
        return Hat(Metric(span, rho), span.locate(joined.departure(np.zeros(1))))

    @cached_property
    def hat(self) -> Hat:
        return self.hat_at(self.rho)
