"""Which columns differ from a hypothesis: Romano and Wolf's step-down on the largest |t|."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special

from elinfer.arrays import Array, Matrix, is_sparse, to_dense
from elinfer.inference.calibrations.resampling import Bootstrap, resample
from elinfer.inference.options import Options
from elinfer.inference.penalized.lattice import lattice
from elinfer.inference.penalized.observations import Observations
from elinfer.resources import require_memory, thread_map
from elinfer.sampling.order import Distinct

_TILE_CELLS = 2**18
# Resamples of a smaller group repeat so few rows that some column's variance all but vanishes.
_FEWEST_UNPOOLED = 20

#: Takes columns; gives the groups' means and their variances, by group, resample and column.
Resamples = Callable[[Array], tuple[Array, Array]]


class ColumnTests(NamedTuple):
    """Each column's t statistic, adjusted for the family-wise error and for false discoveries."""

    t: Array
    pvalue: Array
    qvalue: Array


def step_down(
    rows: Observations, hypothesis: Array, n_resamples: int, options: Options
) -> ColumnTests:
    """Test each column against the t statistics of all columns in resamples."""
    studentizer, counts = _Studentizer(rows), rows.members @ rows.counts
    means, variances = studentizer.moments(rows.counts[None], slice(None))
    t = studentizer.t(rows.estimate - hypothesis, means, variances, slice(None))[0]
    is_pooled = len(counts) == 2 and counts.min() < _FEWEST_UNPOOLED and np.all(rows.sizes == 1)
    if is_pooled:
        resamples = _pooled_resamples(rows, means, variances, n_resamples, options)
    else:
        resamples = _bootstrap_resamples(studentizer, n_resamples, options)
    differences = np.tensordot(rows.signs, means, 1)

    def null_statistics(columns: Array) -> Array:
        if not rows.columns.variances[columns].any():
            return np.zeros((n_resamples, 1))
        drawn, spread = resamples(columns)
        shifts = np.tensordot(rows.signs, drawn, 1) - differences[:, columns]
        shifts *= rows.columns.variances[columns] > 0
        return np.abs(studentizer.t(shifts, drawn, spread, columns))

    pvalues, chance_finds = _compare(np.abs(t), null_statistics, n_resamples)
    as_large = len(t) - np.searchsorted(np.sort(np.abs(t)), np.abs(t) * (1 - 1e-9))
    qvalues = _running(np.minimum, chance_finds / as_large, np.abs(t))
    if is_pooled:
        # A pool of so few rows has short tails, so what holds for normal data is a floor.
        is_varying = rows.columns.variances > 0
        holm, hochberg = _adjusted_welch(t[is_varying], variances[:, 0, is_varying], counts)
        pvalues[is_varying] = np.maximum(pvalues[is_varying], holm)
        qvalues[is_varying] = np.maximum(qvalues[is_varying], hochberg)
    return ColumnTests(t, np.minimum(pvalues, 1.0), np.minimum(qvalues, 1.0))


def _compare(
    observed: Array, null_statistics: Callable[[Array], Array], n_resamples: int
) -> tuple[Array, Array]:
    """Return the step-down p-values, and how many columns reach each statistic by chance."""
    order, width = np.argsort(observed, kind="stable"), max(_TILE_CELLS // n_resamples, 1)
    thresholds = observed * (1 - 1e-9)
    rising = thresholds[order]

    def summarize(columns: Array) -> tuple[Array, Array]:
        statistics = null_statistics(columns)
        pooled = np.sort(np.broadcast_to(statistics, (n_resamples, len(columns))), axis=None)
        reached = len(pooled) - np.searchsorted(pooled, rising)
        return np.maximum.accumulate(statistics, axis=1), reached

    (exceeded, finds), largest = np.zeros((2, len(order))), np.zeros((n_resamples, 1))
    tiles = [order[start : start + width] for start in range(0, len(order), width)]
    for start in range(0, len(tiles), 16):
        batch = tiles[start : start + 16]
        for columns, (maxima, reached) in zip(batch, thread_map(summarize, batch), strict=True):
            maxima = np.maximum(maxima, largest)
            exceeded[columns] = np.sum(maxima >= thresholds[columns], axis=0)
            finds[order] += reached
            largest = maxima[:, -1:]
    exceeded[order[::-1]] = np.maximum.accumulate(exceeded[order[::-1]])
    return (1 + exceeded) / (n_resamples + 1), (1 + finds) / (n_resamples + 1)


def _running(extreme: np.ufunc, values: Array, keys: Array) -> Array:
    """Return the least or the largest of the values whose keys come no later than each one's."""
    order, result = np.argsort(keys, kind="stable"), np.empty(len(values))
    result[order] = extreme.accumulate(values[order])
    return result


def _adjusted_welch(t: Array, variances: Array, counts: Array) -> tuple[Array, Array]:
    """Return Welch's p-values, as adjusted by Holm and by Benjamini and Hochberg."""
    shares = variances / variances.sum(axis=0)
    pvalues = 2 * special.stdtr(1 / (1 / (counts - 1) @ shares**2), -np.abs(t))
    d, ranks = len(t), np.argsort(np.argsort(pvalues, kind="stable")) + 1
    holm = _running(np.maximum, pvalues * (d + 1 - ranks), ranks)
    return holm, _running(np.minimum, pvalues * d / ranks, -ranks)


def _bootstrap_resamples(
    studentizer: "_Studentizer", n_resamples: int, options: Options
) -> Resamples:
    """Draw the rows with replacement within their groups."""
    rows = studentizer.rows
    require_memory(n_resamples, len(rows.counts), "the resamples of the rows")
    distinct = Distinct.of(rows.ranks, rows.counts)
    masses = [distinct.mass[each[distinct.positions] > 0] for each in rows.members]

    def draw(rng: np.random.Generator, count: int) -> Array:
        weights = np.zeros((count, len(rows.counts)))
        drawn = [Bootstrap().draw(rng, mass, count) for mass in masses]
        weights[:, distinct.positions] = np.hstack(drawn)
        return weights

    weights = np.vstack(list(resample(draw, n_resamples, len(distinct.mass), options)))
    return lambda columns: studentizer.moments(weights, columns)


def _pooled_resamples(
    rows: Observations, means: Array, variances: Array, n_resamples: int, options: Options
) -> Resamples:
    """Draw each group, without replacement, from the standardized residuals of both.

    The groups share a shape, as in a permutation test, but each keeps its own spread.
    """
    require_memory(2 * n_resamples, rows.n, "the resamples of the rows")
    counts, ranked = (rows.members @ rows.counts)[:, None, None], rows.origin[rows.order]

    def draw(rng: np.random.Generator, count: int) -> Array:
        members = np.broadcast_to(rows.members[:, None, ranked], (2, count, rows.n))
        return rng.permuted(members, axis=2)

    weights = np.hstack(list(resample(draw, n_resamples, 2 * rows.n, options))) / counts

    def resamples(columns: Array) -> tuple[Array, Array]:
        own = variances[:, :, columns]
        # Rounding must not give a spread to a group that is constant.
        is_varying = own * counts > 1e-9 * rows.columns.variances[columns]
        deviations = np.sqrt(np.where(is_varying, own * (counts - 1), np.inf))[:, 0]
        pool = (rows.residuals(columns) / deviations[rows.group])[ranked]
        pool /= np.maximum(pool.std(axis=0, ddof=1), 1e-300)
        centres = weights @ pool
        spreads = np.maximum(weights @ pool**2 - centres**2, 0) * (counts / (counts - 1))
        shifts = centres * np.sqrt(own * counts / (1 - counts / rows.n))
        return means[:, :, columns] + shifts, own * spreads

    return resamples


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
        shifted = rows.centres_of(matrix)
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
