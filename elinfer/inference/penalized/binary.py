"""Columns of zeros and ones, whose variances are fixed by a hypothesis about their means.

A sample with few events understates its own spread, most of all when events come together.
"""

import math
from dataclasses import dataclass

import numpy as np

from elinfer.arrays import Array, to_dense
from elinfer.inference.penalized.leave_two_out import Distance
from elinfer.inference.penalized.observations import Observations

_FEW_EVENTS = 2.5
# With few events, the rows that a sample missed are those with many events each, so its standard
# error is short by more than its variances are. The power is from simulation; below 2, evidence
# still grows with the distance.
_POWER_FOR_FEW = 1.5


@dataclass(frozen=True, eq=False)
class BinaryColumns:
    """One sample whose columns each take a low value, or that plus a step common to all."""

    rows: Observations
    lows: Array
    step: float

    @classmethod
    def find(cls, rows: Observations) -> "BinaryColumns | None":
        """Recognize zeros and ones, in any unit and from any origin."""
        if len(rows.members) == 2 or np.any(rows.sizes != 1):
            return None
        is_varying = rows.columns.variances > 0
        if not is_varying.any():
            return cls(rows, rows.estimate, 1.0) if np.isin(rows.estimate, (0, 1)).all() else None
        variances = rows.columns.variances[is_varying]
        # For two values this is their distance, which spares other data a pass over the matrix.
        steps = np.sqrt(rows.columns.fourth_moments[is_varying] / variances + 3 * variances)
        if np.ptp(steps) > 1e-6 * steps[0]:
            return None
        lows = to_dense(rows.matrix.min(axis=0)).ravel()
        above = (rows.estimate - lows)[is_varying]
        is_two_valued = np.allclose(above * (steps - above), variances, rtol=1e-5, atol=0)
        return cls(rows, lows, float(steps[0])) if is_two_valued else None

    @property
    def has_few_events(self) -> bool:
        """Whether the average column seldom takes its rarer value."""
        shares = (self.rows.estimate - self.lows) / self.step
        return round(self.rows.n * float(np.minimum(shares, 1 - shares).mean()), 6) < _FEW_EVENTS

    def least_error(self, distance: Distance, hypothesis: Array) -> float:
        """Return a floor for the standard error. With few events, it follows the hypothesis."""
        axes, variances = distance.pairs.axes, self.rows.columns.variances
        n, chances = axes.n, (hypothesis - self.lows) / self.step
        # A constant column may be at either of its two values.
        chances = np.clip(np.where(variances > 0, chances, np.abs(chances)), 0, 1)
        # A sample without events counts as having one.
        seen = max(float(variances.sum()) / self.step**2 * n / (n - 1), 1 / n)
        growth = max(float(chances @ (1 - chances)) / seen, 1.0)
        trace = float(distance.pairs.metric.squared_norms.mean()) if axes.rank else seen
        # tr Σ² is at least (tr Σ)²/d, even if no two rows of the sample share an event.
        deviation = max(distance.deviation, math.sqrt(2 / len(variances)) * trace / (n - 1))
        return deviation * growth**_POWER_FOR_FEW if self.has_few_events else deviation
