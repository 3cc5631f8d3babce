"""A functional of the rows, seen as one of the design's independent units."""

from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.functional.base import Functional
from elinfer.resources import stop_if_cancelled
from elinfer.sampling.design import Design, Pooling

#: What a statistic may raise where it does not exist.
FAILURES = (InputError, ConvergenceError, np.linalg.LinAlgError)


class UnitWeights:
    """Takes masses on the units, of any total, to a value and to each unit's influence on it."""

    def __init__(self, functional: Functional, mass: Array, design: Design) -> None:
        """`mass` is that of the rows."""
        self.functional, self.design = functional, design
        self.pooling = design if isinstance(design, Pooling) else None
        self.mass = self.row_mass = mass
        if self.pooling is not None:
            own = self.pooling.mass
            self.mass = np.ones(self.pooling.count) if own is None else own

    def pooled(self, columns: Array) -> Array:
        """Return the units' columns from the rows'."""
        return self.design.pool(columns.T).T

    def _on_rows(self, mass: Array) -> tuple[Array, Array]:
        """Return the rows' weights, and for each row what its sample's masses add up to."""
        rows, samples = self.design.spread(mass), self.functional.samples
        totals = rows.sum(keepdims=True) if samples is None else np.bincount(samples, rows)
        if not totals.min() > 0:
            raise InputError("a sample is left without any weight")
        totals = totals if samples is None else totals[samples]
        return rows / totals, totals

    def weights(self, mass: Array) -> Array:
        """Return the rows' weights, which sum to 1 in each sample."""
        return self._on_rows(mass)[0]

    def value(self, mass: Array, start: Array | None = None) -> Array:
        return self.functional.value(self.weights(mass), start)

    def influence(self, mass: Array, value: Array, rows: Array | None = None) -> Array:
        """Return the units' influence on ``rows @ value``. Its mean under the masses is zero."""
        if self.functional.step is not None:
            found = self._differences(mass, value, self.functional.step)
            return found if rows is None else found @ rows.T
        (weights, totals), samples = self._on_rows(mass), self.functional.samples
        if rows is None:
            gradient = self.functional.gradient(weights, value)
        else:
            gradient = self.functional.projected_gradient(weights, value, rows)
        if samples is None:
            means = weights @ gradient
        else:
            means = np.array([np.bincount(samples, weights * each) for each in gradient.T]).T
            means = means[samples]
        return self.pooled((gradient - means) * (mass.sum() / totals)[:, None])

    def touch(self, mass: Array) -> tuple[Array, Array]:
        return (value := self.value(mass)), self.influence(mass, value).T

    def _differences(self, mass: Array, value: Array, step: float) -> Array:
        """Add a little mass to one unit after another. Units without any keep none."""
        total, values = mass.sum(), np.tile(value, (len(mass), 1))
        shares, added = mass / (total * (1 + step)), step / (1 + step)
        are_weights = self.pooling is None and self.functional.samples is None
        evaluate = self.functional.value if are_weights else self.value
        stop_if_cancelled()
        for unit in np.flatnonzero(mass).tolist():
            moved = shares.copy()
            moved[unit] += added
            values[unit] = evaluate(moved, value)
        slopes = (values - value) / step
        return slopes - mass @ slopes / total

    @cached_property
    def strata(self) -> Array | None:
        """Each unit's sample, if there are several and no unit spans two."""
        samples = self.functional.samples
        if samples is None or self.pooling is None:
            return samples
        is_member = self.pooled(np.eye(samples.max() + 1)[samples]) > 1e-9
        return is_member.argmax(axis=1) if np.all(is_member.sum(axis=1) == 1) else None
