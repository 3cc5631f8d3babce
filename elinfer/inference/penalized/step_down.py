"""Which columns differ from a hypothesis: Romano and Wolf's step-down on the largest |t|."""

from functools import partial

import numpy as np

from elinfer.arrays import Array, Matrix, is_sparse, to_dense
from elinfer.inference.calibrations.resampling import Bootstrap, resample
from elinfer.inference.options import Options
from elinfer.inference.penalized.lattice import lattice
from elinfer.inference.penalized.observations import Observations
from elinfer.resources import require_memory, thread_map

_TILE_CELLS = 2**18


def step_down(
    rows: Observations, hypothesis: Array, n_resamples: int, options: Options
) -> tuple[Array, Array]:
    """Return each column's t statistic, and its p-value adjusted for all the columns."""
    require_memory(n_resamples, len(rows.counts), "the resamples of the rows")
    studentizer, draw = _Studentizer(rows), partial(_bootstrap_counts, rows)
    means, variances = studentizer.moments(rows.counts[None], slice(None))
    t = studentizer.t(rows.estimate - hypothesis, means, variances, slice(None))[0]
    weights = np.vstack(list(resample(draw, n_resamples, len(rows.counts), options)))
    order, width = np.argsort(np.abs(t), kind="stable"), max(_TILE_CELLS // n_resamples, 1)
    differences = np.tensordot(rows.signs, means, 1)

    def running_maxima(columns: Array) -> Array:
        if not rows.columns.variances[columns].any():
            return np.zeros((n_resamples, 1))
        drawn, spread = studentizer.moments(weights, columns)
        shifts = np.tensordot(rows.signs, drawn, 1) - differences[:, columns]
        shifts *= rows.columns.variances[columns] > 0
        return np.maximum.accumulate(np.abs(studentizer.t(shifts, drawn, spread, columns)), axis=1)

    exceeded, largest = np.empty(len(t)), np.zeros((n_resamples, 1))
    tiles = [order[start : start + width] for start in range(0, len(t), width)]
    for start in range(0, len(tiles), 16):
        batch = tiles[start : start + 16]
        for columns, maxima in zip(batch, thread_map(running_maxima, batch), strict=True):
            maxima = np.maximum(maxima, largest)
            exceeded[columns] = np.sum(maxima >= np.abs(t[columns]) * (1 - 1e-9), axis=0)
            largest = maxima[:, -1:]
    exceeded[order[::-1]] = np.maximum.accumulate(exceeded[order[::-1]])
    return t, (1 + exceeded) / (n_resamples + 1)


def _bootstrap_counts(rows: Observations, rng: np.random.Generator, count: int) -> Array:
    """Return how often each row is drawn, with replacement within its group."""
    return np.hstack([Bootstrap().draw(rng, rows.counts[each > 0], count) for each in rows.members])


def _ties_at_least(rows: Observations) -> Array:
    """Return each column's least value, and how far above it the other values lie on average.

    The distance is 0 unless a third of the rows share that value, as with logarithms of low counts.
    """
    matrix = rows.matrix.tocsc() if is_sparse(rows.matrix) else rows.matrix

    def measure(tile: slice) -> Array:
        block = to_dense(matrix[:, tile])
        least = block.min(axis=0)
        others = rows.counts @ (block > least)
        distances = rows.counts @ (block - least) / np.maximum(others, 1)
        return np.array([least, distances * (3 * others <= 2 * rows.n) * (rows.n - others > 1)])

    return np.hstack(thread_map(measure, rows.tiles()))


class _Studentizer:
    """Computes t statistics for many weightings of the rows at once."""

    def __init__(self, rows: Observations) -> None:
        self.rows, matrix = rows, rows.near_origin()
        self._matrix: Matrix = matrix.tocsc() if is_sparse(matrix) else matrix
        origins, steps = lattice(rows.matrix)
        self._is_lattice = steps > 0
        origins, steps = np.where(self._is_lattice, [origins, steps], _ties_at_least(rows))
        self._steps = steps * np.all(rows.sizes == 1)
        # What `near_origin` took from each group's mean, seen from a point of the lattice.
        shifted = rows.design * rows.counts @ matrix / rows.information[:, None]
        self._offsets = rows.columns.centres - shifted - origins
        self._loadings = rows.members @ (rows.loadings / rows.sizes) / rows.members.sum(axis=1)

    def moments(self, weights: Array, columns: Array | slice) -> tuple[Array, Array]:
        """Return the means and their variances, by group, weighting and column."""
        rows, means, variances = self.rows, [], []
        for members in rows.members:
            first, count = int(members.argmax()), int(members.sum())
            part, sizes = slice(first, first + count), rows.sizes[members > 0]
            block, mass = self._matrix[:, columns][part], weights[:, part]
            total, n = (mass @ sizes)[:, None], rows.counts[part].sum()
            mean = mass @ block / total
            squares = mass @ (block * block)
            if np.all(sizes == 1):
                squares -= total * mean**2
            else:
                squares -= mean * (2 * (mass * sizes @ block) - (mass @ sizes**2)[:, None] * mean)
            means.append(mean)
            variances.append(np.maximum(squares, 0) * (n / (n - 1) / total**2))
        return np.array(means), np.array(variances)

    def t(self, shifts: Array, means: Array, variances: Array, columns: Array | slice) -> Array:
        """Return shifts over standard errors, which cannot be less than the hypothesis implies.

        Values on a lattice whose mean lies between two of its points must vary. For 0/1 data this
        gives the binomial variance, so a column without events is not infinitely significant.
        The same holds between a least value that many rows share and the mean of the others.
        """
        steps = self._steps[columns]
        if steps.any():
            implied = (
                means + self._offsets[:, None, columns] - self._loadings[:, None, None] * shifts
            )
            implied /= np.where(steps, steps, np.inf)
            implied = np.abs(implied - np.floor(implied) * self._is_lattice[columns])
            least = implied * (1 - implied) * (steps**2 / self.rows.information[:, None, None])
            variances = np.maximum(variances, least)
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(shifts == 0, 0.0, shifts / np.sqrt(variances.sum(axis=0)))
