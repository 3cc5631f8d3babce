"""The ridge program at one hypothesis, on the principal axes of the rows."""

from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.penalized.hat import Hat
from elinfer.inference.penalized.observations import Observations
from elinfer.inference.penalized.principal_axes import Metric, PrincipalAxes
from elinfer.program.penalties import Ridge
from elinfer.program.rows import Rows


class RidgeProgram:
    """The rows are in units in which the ridge is ρI, for a given ρ or Ledoit and Wolf's.

    `departure` is the estimate less the hypothesis, and `scales` the estimated scales, if any.
    """

    def __init__(
        self, axes: PrincipalAxes, ridge: Ridge, departure: Array, scales: Array | None = None
    ) -> None:
        self.axes, self.rows, self.departure, self.scales = axes, axes.rows, departure, scales
        self.position = axes.coordinates(departure)
        self.is_estimated = ridge.rho is None
        self.rho = ridge.rho or axes.ledoit_wolf(None if ridge.centred else self.position)
        #: Whether ρ would change if rows changed sign, which flips and bounds do not allow.
        self.has_centred_rho = self.is_estimated and ridge.centred

    @cached_property
    def _factors(self) -> Array:
        """What turns two samples' rows into one sample whose mean is their difference."""
        totals = self.rows.design @ self.rows.counts
        return (self.rows.signs * np.sqrt(totals[::-1] / totals))[self.rows.group]

    @cached_property
    def conditions(self) -> Rows:
        """The moment conditions, rotated into at most min(n, d) + 1 columns."""
        rows, axes = self.rows, self.axes
        firsts = np.searchsorted(rows.origin, np.arange(len(rows.counts)))
        matrix = axes.scores[firsts] + np.outer(rows.loadings, self.position)
        matrix *= axes.unit * self._factors[:, None]
        return Rows.of(matrix, None if axes.n == len(firsts) else rows.counts)

    def multiplier(self, weights: Array) -> Array:
        """Return the multiplier of the columns before rotation, from the optimal weights."""
        rows, weights = self.rows, weights * self._factors
        fitted = rows.design @ weights / rows.information @ rows.design * rows.counts
        moment = (weights - fitted) @ rows.near_origin() + weights @ rows.loadings * self.departure
        return 0.0 - moment / self.rho

    def hat_at(self, rho: float) -> Hat:
        if len(self.rows.members) == 1:
            return Hat(Metric(self.axes, rho), self.position)
        joined = Observations.plain(self.conditions.whole().dense[self.rows.origin])
        axes = PrincipalAxes(joined, rho)
        return Hat(Metric(axes, rho), axes.coordinates(joined.departure(np.zeros(1))))

    @cached_property
    def hat(self) -> Hat:
        return self.hat_at(self.rho)
