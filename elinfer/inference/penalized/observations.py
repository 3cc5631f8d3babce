"""One or two samples as independent rows, and the moments of their columns."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, Matrix, is_sparse, to_dense
from elinfer.compilation import compiled
from elinfer.errors import InputError
from elinfer.inference.mean_profile import MeanProfile
from elinfer.program.rows import Rows
from elinfer.resources import require_memory, spans, thread_map
from elinfer.sampling.design import Clusters
from elinfer.sampling.order import canonical_ranks

_TILE_CELLS = 2**17
# A mean of up to this many standard deviations costs an uncentred product five digits.
_HARMLESS_OFFSET = 300


class Columns(NamedTuple):
    """Each column's centre in each group, and its moments about those centres."""

    centres: Array
    variances: Array
    fourth_moments: Array
    share_of_zeros: float


@dataclass(frozen=True, eq=False)
class Observations:
    """Independent rows. Row i was seen `counts[i]` times and has mean `sizes[i]` × its group's.

    A row of size other than 1 is the sum of a cluster.
    """

    matrix: Matrix
    counts: Array
    sizes: Array
    #: 0 for the first sample and 1 for the second, in that order.
    group: Array
    #: Which of the caller's rows these are, if some had no weight.
    kept: Array | None = None
    #: The rows that these were rescaled from, and whose order they keep.
    unscaled: "Observations | None" = None
    #: An array on the device that the rows came from, which then takes their largest products.
    home: Any = None

    @classmethod
    def plain(cls, matrix: Matrix, sizes: Array | None = None) -> "Observations":
        ones = np.ones(matrix.shape[0])
        return cls(matrix, ones, ones if sizes is None else sizes, np.zeros(len(ones), dtype=int))

    @classmethod
    def of(cls, means: Sequence[MeanProfile], home: Any = None) -> "Observations":
        """Stack the rows behind one or two means, leaving out those without weight."""
        matrices, each_counts, each_sizes = zip(*map(_independent_rows, means), strict=True)
        counts, sizes = np.concatenate(each_counts), np.concatenate(each_sizes)
        group = np.repeat(np.arange(len(means)), [len(each) for each in each_counts])
        if (kept := counts > 0).all():
            return cls(_stacked(matrices), counts, sizes, group, home=home)
        matrices = tuple(m[c > 0] for m, c in zip(matrices, each_counts, strict=True))
        return cls(_stacked(matrices), counts[kept], sizes[kept], group[kept], kept, home=home)

    @cached_property
    def n(self) -> int:
        return int(self.counts.sum())

    @property
    def n_columns(self) -> int:
        return int(self.matrix.shape[1])

    @cached_property
    def origin(self) -> Array:
        """Each row's number, repeated as often as the row was seen."""
        return np.repeat(np.arange(len(self.counts)), self.counts.astype(int))

    @cached_property
    def ranks(self) -> Array:
        """Each row's place in an order that follows from the values. Equal rows share one."""
        if self.unscaled is not None:
            return self.unscaled.ranks
        lengths, combination = _standardized_summaries(self)
        raw = np.column_stack([combination, self.sizes])
        return canonical_ranks(np.sqrt(lengths)[:, None], raw, self.group)

    @cached_property
    def order(self) -> Array:
        """The positions in `origin`, by rank. Random numbers are dealt to the rows in this order.

        That makes every result the same for any order of the rows, and for counts of equal rows.
        """
        return np.argsort(self.ranks[self.origin], kind="stable")

    @cached_property
    def members(self) -> Array:
        """One row for each group, which marks its members with 1."""
        return (self.group == np.arange(self.group[-1] + 1)[:, None]).astype(float)

    @property
    def signs(self) -> Array:
        """How the groups' means combine into the parameter."""
        return np.array([1.0, -1.0])[: len(self.members)]

    @cached_property
    def design(self) -> Array:
        """The transposed design matrix of the regression of the rows on their groups."""
        return self.members * self.sizes

    @cached_property
    def information(self) -> Array:
        """Each group's sum of squared sizes: its number of rows, without clusters."""
        return self.design**2 @ self.counts

    @cached_property
    def loadings(self) -> Array:
        """How far each row's condition moves when the hypothesis moves by one unit.

        Under a hypothesis, row i is its residual plus ``loadings[i]`` times `departure`.
        """
        if len(self.members) == 1:
            return self.sizes
        return self.signs * self.information[::-1] / self.information.sum() @ self.design

    @cached_property
    def columns(self) -> Columns:
        with np.errstate(over="ignore", invalid="ignore"):
            columns = (_sparse_columns if is_sparse(self.matrix) else _dense_columns)(self)
            largest = columns.variances.max()
            is_representable = largest == 0 or 1e-140 < largest < 1e140
        if not is_representable:
            raise InputError("the data's spread is outside 1e-70 to 1e70; change its units")
        return columns

    @cached_property
    def estimate(self) -> Array:
        """The mean, or the difference of the two means."""
        if np.all(self.sizes == 1):
            return self.signs @ self.columns.centres
        shares = self.members * self.counts / (self.design @ self.counts)[:, None]
        return self.signs @ shares @ self.matrix

    def centres_of(self, matrix: Matrix) -> Array:
        """Return each group's least-squares centre of some columns on these rows."""
        return self.design * self.counts @ matrix / self.information[:, None]

    def departure(self, hypothesis: Array) -> Array:
        """Return how far the least-squares estimate is from a hypothesis."""
        return self.signs @ self.columns.centres - hypothesis

    def conditions(self, hypothesis: Array) -> Rows:
        """Return one sample's moment conditions."""
        if np.all(self.sizes == 1):
            counts = None if self.n == len(self.counts) else self.counts
            return Rows.of(self.matrix, counts, hypothesis)
        return Rows.of(self.densified().matrix - np.outer(self.sizes, hypothesis))

    def residuals(self, tile: Array | slice = slice(None)) -> Array:
        """Return some columns, dense and centred within the groups."""
        matrix, centres = to_dense(self.matrix[:, tile]), self.columns.centres[:, tile]
        if len(centres) == 1 and np.all(self.sizes == 1):
            return matrix - centres
        fitted = self.design.T @ centres
        return np.subtract(matrix, fitted, out=fitted)

    def near_origin(self) -> Matrix:
        """Return the matrix, shifted within groups if its offset would drown its spread."""
        centres = self.columns.centres
        is_far = centres**2 * self.sizes.mean() ** 2 > _HARMLESS_OFFSET**2 * self.columns.variances
        if not np.any(is_far):
            return self.matrix
        if not is_sparse(self.matrix):
            return self.residuals()
        from scipy.sparse import csr_array

        # Such columns have almost no zeros, so this fills nothing in.
        return self.matrix - csr_array(self.design.T) @ csr_array(centres * is_far)

    def densified(self) -> "Observations":
        if not is_sparse(self.matrix):
            return self
        require_memory(len(self.counts), self.n_columns, "a dense copy of the rows")
        return replace(self, matrix=self.matrix.toarray())

    def divided(self, scales: Array) -> "Observations":
        if is_sparse(self.matrix):
            return self.rescaled(self.matrix.multiply(1 / scales).tocsr())
        return self.rescaled(self.matrix / scales)

    def rescaled(self, matrix: Matrix) -> "Observations":
        """Return the same rows with other values."""
        return replace(self, matrix=matrix, unscaled=self.unscaled or self)

    def tiles(self) -> list[slice]:
        """Split the columns into runs that fit in a core's cache."""
        return spans(self.n_columns, max(_TILE_CELLS // len(self.counts), 16))


def _independent_rows(mean: MeanProfile) -> tuple[Matrix, Array, Array]:
    """Return a sample's rows or the sums of its clusters, with their counts and their sizes."""
    (matrix, mass), design = mean.data.whole(), mean.design
    if isinstance(design, Clusters):
        return design.matrix.tocsr() @ matrix, np.ones(design.count), design.matrix.sum(axis=1)
    if mass is not None and np.any(mass != np.round(mass)):
        raise InputError("a penalized test needs freq_weights that are whole numbers")
    ones = np.ones(matrix.shape[0])
    return matrix, ones if mass is None else mass, ones


def _stacked(matrices: Sequence[Matrix]) -> Matrix:
    if not any(map(is_sparse, matrices)):
        return np.asarray(matrices[0] if len(matrices) == 1 else np.vstack(matrices), dtype=float)
    from scipy.sparse import csr_array, vstack

    whole = matrices[0] if len(matrices) == 1 else vstack(list(map(csr_array, matrices)), "csr")
    is_mostly_full = 2 * np.count_nonzero(whole.data) >= whole.shape[0] * whole.shape[1]
    return whole.toarray() if is_mostly_full else whole


def _standardized_summaries(rows: Observations) -> Array:
    """Return the squared length of each standardized residual, and one combination of it."""
    variances = rows.columns.variances
    precisions = 1 / np.where(variances > 0, variances, np.inf)
    direction = np.cos(np.arange(rows.n_columns)) * np.sqrt(precisions)

    def summarize(tile: slice) -> Array:
        residuals = rows.residuals(tile)
        return np.array([residuals**2 @ precisions[tile], residuals @ direction[tile]])

    if not is_sparse(rows.matrix):
        return np.array(sum(map(summarize, rows.tiles())))
    matrix = rows.near_origin()
    centres = rows.centres_of(matrix)
    lengths = matrix.power(2) @ precisions + centres**2 @ precisions @ rows.design**2
    lengths -= 2 * np.sum(matrix @ (centres * precisions).T * rows.design.T, axis=1)
    combination = matrix @ direction - centres @ direction @ rows.design
    return np.array([np.maximum(lengths, 0.0), combination])


def _without_rounding(variances: Array, centres: Array, rows: Observations) -> Array:
    """Give constant columns a variance of exactly zero."""
    noise = 1e-14 * rows.sizes.max() * np.abs(centres).max(axis=0)
    return np.where(variances <= noise**2, 0.0, variances)


def _dense_columns(rows: Observations) -> Columns:
    centres, matrix = rows.centres_of(rows.matrix), rows.matrix
    k, is_by_column = len(centres), matrix.flags.f_contiguous and not matrix.flags.c_contiguous
    matrix = np.ascontiguousarray(matrix.T if is_by_column else matrix)
    sums = np.zeros((k + 3, rows.n_columns))
    kernel = _sum_by_column if is_by_column else _sum_by_row

    def add_up(tile: slice) -> None:
        stop = min(tile.stop, rows.n_columns)
        kernel(matrix, tile.start, stop, centres, rows.counts, rows.sizes, rows.group, sums)

    thread_map(add_up, rows.tiles())
    corrections = sums[:k] / rows.information[:, None]
    variances = (sums[k] - rows.information @ corrections**2) / rows.n
    variances = _without_rounding(variances, centres, rows)
    share_of_zeros = sums[k + 2].sum() / (rows.n * rows.n_columns)
    return Columns(centres + corrections, variances, sums[k + 1] / rows.n, share_of_zeros)


@compiled
def _sum_by_row(
    matrix: Array, start: int, stop: int, centres: Array, counts: Array, sizes: Array,
    group: Array, sums: Array,
) -> None:  # fmt: skip
    """Add up, for some columns: residuals by group, their squares and fourth powers, and zeros."""
    squares, fourths, zeros = sums[-3, start:stop], sums[-2, start:stop], sums[-1, start:stop]
    for i in range(len(counts)):
        row, count, size = matrix[i, start:stop], counts[i], sizes[i]
        centre, firsts = centres[group[i], start:stop], sums[group[i], start:stop]
        for j in range(len(row)):
            residual = row[j] - size * centre[j]
            square = residual * residual
            firsts[j] += count * size * residual
            squares[j] += count * square
            fourths[j] += count * square * square
            zeros[j] += count * (row[j] == 0)


@compiled
def _sum_by_column(
    transposed: Array, start: int, stop: int, centres: Array, counts: Array, sizes: Array,
    group: Array, sums: Array,
) -> None:  # fmt: skip
    """Do what `_sum_by_row` does in the memory order of a data frame."""
    for j in range(start, stop):
        first = second = squares = fourths = zeros = 0.0
        column, low, high = transposed[j], centres[0, j], centres[-1, j]
        for i in range(len(counts)):
            residual = column[i] - sizes[i] * (high if group[i] else low)
            square, term = residual * residual, counts[i] * sizes[i] * residual
            first += 0.0 if group[i] else term
            second += term if group[i] else 0.0
            squares += counts[i] * square
            fourths += counts[i] * square * square
            zeros += counts[i] * (column[i] == 0)
        sums[1, j] = second  # With one group, the next line overwrites it.
        sums[0, j], sums[-3, j], sums[-2, j], sums[-1, j] = first, squares, fourths, zeros


def _sparse_columns(rows: Observations) -> Columns:
    centres, matrix = rows.centres_of(rows.matrix), rows.matrix
    fitted = centres[np.repeat(rows.group, np.diff(matrix.indptr)), matrix.indices]
    fitted *= np.repeat(rows.sizes, np.diff(matrix.indptr))
    # Stored entries are centred one by one, which keeps a large offset harmless.
    squares, is_stored = (matrix.data - fitted) ** 2, _with_data(matrix, np.ones(matrix.nnz))

    def moment(order: int) -> Array:
        weights = rows.design**order * rows.counts
        absent = np.maximum(weights.sum(axis=1, keepdims=True) - weights @ is_stored, 0)
        stored = rows.counts @ _with_data(matrix, squares ** (order // 2))
        return (stored + np.sum(absent * (centres**2) ** (order // 2), axis=0)) / rows.n

    filled = np.repeat(rows.counts, np.diff(matrix.indptr)) @ (matrix.data != 0)
    share_of_zeros = 1 - filled / (rows.n * rows.n_columns)
    return Columns(centres, _without_rounding(moment(2), centres, rows), moment(4), share_of_zeros)


def _with_data(matrix: Matrix, data: Array) -> Matrix:
    return type(matrix)((data, matrix.indices, matrix.indptr), shape=matrix.shape)
