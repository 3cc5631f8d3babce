"""Empirical likelihood for the difference of two groups' means, for many pairs at once.

The other groups keep their estimates. The statistic is the sum of the two groups' own, which is
convex along the hypothesis, and finite exactly where their ranges allow the difference.
"""

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.crossings import find_crossings
from elinfer.inference.equations.objective import MemoryObjective, Objective
from elinfer.program.batch import solve_batch
from elinfer.program.divergences import EL

_MAX_STEPS = 60
_TOLERANCE = 1e-11
# Past this many rows, groups are nearly quadratic, and the chord method needs less memory.
_LARGEST_GROUP = 2000


class TwoGroups:
    """Each group's values less their mean, as rows. Values without mass fill up the shorter."""

    def __init__(self, samples: Array, masses: Array) -> None:
        totals = masses.sum(axis=1)
        self.samples = samples - (np.sum(samples * masses, axis=1) / totals)[:, None]
        self.masses, self.variances = masses, np.sum(self.samples**2 * masses, axis=1) / totals**2

    @classmethod
    def of(cls, objective: Objective) -> "TwoGroups | None":
        """Return None unless the parameters are groups' means, under plain EL."""
        options = objective.options
        is_plain = options.divergence == EL and not options.augment and options.solver == "auto"
        if not (is_plain and isinstance(objective, MemoryObjective)):
            return None
        if (found := objective.model.groups()) is None:
            return None
        (column, groups), count = found, objective.n_conditions
        mass = np.ones(len(column)) if objective.mass is None else objective.mass
        members = [np.flatnonzero((groups == k) & (mass > 0)) for k in range(count)]
        if (width := max(map(len, members))) > _LARGEST_GROUP:
            return None
        return cls(
            np.array([np.resize(column[own], width) for own in members]),
            np.array([np.pad(mass[own], (0, width - len(own))) for own in members]),
        )

    def reach(self, slopes: Array, criticals: Array) -> Array:
        """Return how far each ``slope @ θ`` can rise before the statistic is critical."""
        errors = np.sqrt(slopes**2 @ self.variances)

        def statistics(rays: Array, distances: Array) -> Array:
            return self.statistics(slopes[rays], distances * errors[rays])

        return errors * find_crossings(statistics, criticals, may_jump=True)

    def statistics(self, slopes: Array, rises: Array, ceilings: Array | None = None) -> Array:
        """Return the statistic of each ``slope @ (θ − estimate) = rise``, or NaN on failure."""
        pairs = np.nonzero(slopes)[1].reshape(-1, 2)
        factors = np.take_along_axis(slopes, pairs, axis=1) * [1, -1]
        # In these units the hypothesis is that the two means are equal.
        samples, variances = (
            self.samples[pairs] * factors[..., None],
            self.variances[pairs] * factors**2,
        )
        samples[:, 1] += rises[:, None]
        starts = rises * variances[:, 0] / variances.sum(axis=1)
        return _equal_means(samples, self.masses[pairs], starts)


@np.errstate(all="ignore")
def _equal_means(samples: Array, masses: Array, means: Array) -> Array:
    """Minimize over the common mean of B×2×n samples, by Newton's method within a bracket."""
    low, high = samples.min(axis=2).max(axis=1), samples.max(axis=2).min(axis=1)
    found, active = np.where(low < high, np.nan, np.inf), np.flatnonzero(low < high)
    for _ in range(_MAX_STEPS):
        if not active.size:
            break
        means = np.where((low < means) & (means < high), means, (low + high) / 2)
        rows, mass = samples[active] - means[active, None, None], masses[active]
        batch = solve_batch(
            rows.reshape(2 * len(active), -1, 1), EL, masses=mass.reshape(2 * len(active), -1),
            is_careful=False,
        )  # fmt: skip
        multipliers, totals = batch.points.reshape(-1, 2), mass.sum(axis=2)
        bent = mass * EL.weight(multipliers[..., None] * rows) ** 2
        slopes = np.sum(totals * multipliers, axis=1)
        steps = -slopes / np.sum(totals * bent.sum(axis=2) / np.sum(bent * rows**2, axis=2), axis=1)
        statistics = batch.statistics.reshape(-1, 2).sum(axis=1)
        is_solved = np.isfinite(statistics)
        is_done = is_solved & (-slopes * steps <= _TOLERANCE * statistics + 1e-20)
        found[active[is_done]] = statistics[is_done]
        low[active], high[active] = np.where(
            slopes < 0, [means[active], high[active]], [low[active], means[active]]
        )
        means[active] += steps
        active = active[is_solved & ~is_done]
    return found
