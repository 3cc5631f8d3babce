"""The statistic of each column's own mean, at any value near it, from one pass over tall rows.

The pass finds power sums and extremes. Radau's two quadrature rules, with a node at either extreme,
are a few weighted rows with the same power sums. Each derivative of a Cressie–Read gain keeps its
sign, so the statistic of all rows lies between those of the two rules (Markov's inequalities).
"""

from functools import cached_property, partial
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import Source
from elinfer.inference.options import Options
from elinfer.program.batch import solve_batch
from elinfer.program.blocks import Block
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.program.solution import Solution
from elinfer.program.status import Status

# Of the statistic's root.
_TOLERANCE = 1e-9
# From so many rows, six powers are enough for long tails. Fewer rows take ten.
_MANY_ROWS = 3e7
# Up to here, a column in memory is copied and solved on its own.
_COPIED_ROWS = 2**24
_SMALLEST_PIVOT = 1e-9


class Quadrature:
    """The rules of all columns of a source, which are found when the first is needed."""

    def __init__(self, source: Source, options: Options) -> None:
        self._source, self._divergence = source, options.divergence
        is_tall = not source.is_local or (source.n_rows > _COPIED_ROWS and not source.is_sparse)
        is_newton = options.solver in ("auto", "newton")
        self._applies = is_tall and is_newton and self._divergence.power_kernel is not None

    @cached_property
    def _scales(self) -> tuple[Array, Array]:
        """The columns' means and standard deviations."""
        if (moments := self._source.moments) is None:
            means = Rows(self._source).mean()
            variances = Rows(self._source, means).mean_squares()
        else:
            means, variances = moments[0], np.diagonal(moments[1])
        return means, np.sqrt(np.where(variances > 0, variances, 1.0))

    @cached_property
    def _rules(self) -> list[tuple[Array, Array] | None]:
        (means, units), total = self._scales, self._source.total
        task = partial(_sums, scales=1 / units, order=6 if total > _MANY_ROWS else 10)
        lows, highs, sums = Rows(self._source, means).fold(task, _join)
        return list(
            map(_radau_rules, np.vstack([np.ones(len(means)), sums / total]).T, lows, highs)
        )

    def stand_in(self, column: int) -> tuple[Array, Array] | None:
        """Return a few centred values, and masses, with a column's first four power sums."""
        if not self._applies or (rules := self._rules[column]) is None:
            return None
        nodes, masses = rules[0] * self._scales[1][column], rules[1] * self._source.total
        low, high = np.sum(rules[1] * rules[0] ** 4, axis=1)
        return (nodes[0], masses[0]) if abs(high - low) <= 1e-9 * high else None

    def solve(self, rows: Rows, column: int = 0) -> Solution | None:
        """Solve on one column less a value, or return None if the bounds do not meet."""
        if not self._applies or rows.n_columns > 1 or rows.shift is None:
            return None
        if (rules := self._rules[column]) is None:
            return None
        divergence, (mean, unit) = self._divergence, (each[column] for each in self._scales)
        nodes, masses = rules[0] - (rows.shift - mean) / unit, rules[1] * rows.total
        batch = solve_batch(nodes[..., None], divergence, masses=masses, is_careful=False)
        # The solver's own value has the rounding of a logarithm, times these large masses.
        with np.errstate(all="ignore"):
            roots = np.sqrt(2 * np.abs(np.sum(masses * divergence.gain(batch.points * nodes), 1)))
            is_smooth = np.all(divergence.weight(batch.points * nodes) > 0)
        if not (batch.has_weights.all() and is_smooth and np.ptp(roots) <= _TOLERANCE):
            return None
        statistic, multiplier = float(roots.mean() ** 2), batch.points.mean(axis=0) / unit
        return Solution(
            statistic, Status.OPTIMAL, "newton", 1, Program(rows, divergence), multiplier
        )


def _sums(block: Block, scales: Array, order: int) -> tuple[Any, ...]:
    power = z = block.dense * scales
    sums = [block.mass @ z]
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(order - 1):
            sums.append(block.mass @ (power := power * z))
    return z.min(axis=0, initial=np.inf), z.max(axis=0, initial=-np.inf), np.array(sums)


def _join(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return np.minimum(left[0], right[0]), np.maximum(left[1], right[1]), left[2] + right[2]


def _radau_rules(moments: Array, low: float, high: float) -> tuple[Array, Array] | None:
    """Return both rules' nodes and weights. A column with few values supports fewer nodes."""
    for count in range(len(moments) // 2 * bool(low < high), 0, -1):
        rules = [_radau(moments[: 2 * count + 1], end) for end in (low, high)]
        if rules[0] is not None and rules[1] is not None:
            return np.array([rules[0][0], rules[1][0]]), np.array([rules[0][1], rules[1][1]])
    return None


def _radau(moments: Array, end: float) -> tuple[Array, Array] | None:
    """The free nodes are Gauss's for the rows weighted by their distance from the end."""
    tilted, count = np.sign(end) * (end * moments[:-1] - moments[1:]), len(moments) // 2
    orders = np.add.outer(np.arange(count), np.arange(count))
    try:
        root = np.linalg.cholesky(tilted[orders])
    except np.linalg.LinAlgError:
        return None
    if not np.all(np.diagonal(root) ** 2 > _SMALLEST_PIVOT * abs(end) * moments[:-1:2]):
        return None
    inverse = np.linalg.inv(root)
    nodes, vectors = np.linalg.eigh(inverse @ tilted[orders + 1] @ inverse.T)
    weights = tilted[0] * vectors[0] ** 2 / np.abs(end - nodes)
    return np.append(nodes, end), np.append(weights, max(1 - weights.sum(), 1e-300))
