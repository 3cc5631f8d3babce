"""The columns that stand for the margins, and their moments under any weights."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from elinfer.arrays import Array, Matrix
from elinfer.data.dataset import Chunk, Dataset, Reader
from elinfer.data.sample import numbers
from elinfer.models.margins import MISSING, UNLISTED, KnownMargin, check_categories
from elinfer.program.blocks import Block
from elinfer.program.rows import Rows
from elinfer.resources import require_memory, spans, thread_map
from elinfer.reweighting.households import Households
from elinfer.reweighting.targets import Targets

# Up to this many columns for each stored value of a row, dense products are the faster ones.
_DENSE_RATIO, _ALWAYS_DENSE = 6, 24
_CELLS_PER_THREAD = 2**20


@dataclass(frozen=True, eq=False)
class Codes:
    margin: KnownMargin

    def __call__(self, chunk: Chunk) -> Array:
        return self.margin.codes(chunk.frame)


class MarginEncoding:
    """Reads a column for each number, and an indicator for each category, less `origin`.

    Numbers are measured from their targets, so that no later sum loses digits to a large offset.
    With `keeps_gaps`, a missing value stands at its target, which then holds among the other rows.
    """

    def __init__(
        self,
        targets: Targets,
        head: Any,
        complete: Reader,
        keeps_gaps: bool = False,
        households: Households | None = None,
    ) -> None:
        self.margins, self._complete = targets.margins, complete
        self.keeps_gaps, self.households = keeps_gaps and bool(self.margins), households
        self._codes = [Codes(margin) for margin in self.margins]
        self._starts = np.cumsum([0, *(len(margin.values) for margin in self.margins)])
        self.width = int(self._starts[-1])
        thin = {label for label, dtype in head.dtypes.items() if isinstance(dtype, pd.SparseDtype)}
        stays_sparse = [each.is_categorical or each.columns[0] in thin for each in self.margins]
        stored = sum(
            margin.is_categorical or not sparse
            for margin, sparse in zip(self.margins, stays_sparse, strict=True)
        )
        self.is_sparse = self.width > max(_DENSE_RATIO * stored, _ALWAYS_DENSE)
        is_raw = targets.each(stays_sparse).astype(bool) & self.is_sparse | (not targets.has_size)
        numeric = [each.columns[0] for each in self.margins if not each.is_categorical]
        self._is_whole_table = numeric == list(head.columns) and len(numeric) == self.width
        self.origin = np.where(is_raw, 0.0, targets.values)

    def __call__(self, chunk: Chunk) -> Matrix:
        matrix = self._sparse(chunk) if self.is_sparse else self._dense(chunk)
        return matrix if self.households is None else self.households.averaged(matrix)

    def gaps(self, chunk: Chunk) -> list[Array]:
        """Say for each margin which rows lack its variable."""
        return [self._lacks(codes, chunk) for codes in self._codes]

    def _lacks(self, codes: Codes, chunk: Chunk) -> Array:
        if codes.margin.is_categorical:
            return chunk[codes] == MISSING
        return chunk.frame[codes.margin.columns[0]].isna().to_numpy()

    def _dense(self, chunk: Chunk) -> Array:
        require_memory(len(chunk), self.width, "the margins' columns", copies=2)
        if self._is_whole_table and chunk.finite_matrix is not None:
            return _subtract(chunk.finite_matrix, self.origin)
        columns = np.empty((self.width, len(chunk)))
        for margin, codes, start in zip(self.margins, self._codes, self._starts, strict=False):
            span = slice(start, start + len(margin.values))
            if margin.is_categorical:
                values = chunk[codes] == np.arange(len(margin.values))[:, None]
            else:
                values = numbers(chunk.frame, margin.columns[0], "margins")
            np.subtract(values, self.origin[span, None], out=columns[span])
            if self.keeps_gaps:
                at_target = margin.values - self.origin[span]
                columns[span, self._lacks(codes, chunk)] = at_target[:, None]
        columns[:, ~chunk[self._complete]] = 0.0
        return columns.T

    def _sparse(self, chunk: Chunk) -> Matrix:
        from scipy.sparse import csr_array

        entries, is_complete = [], chunk[self._complete]
        for margin, codes, start in zip(self.margins, self._codes, self._starts, strict=False):
            if margin.is_categorical:
                rows = np.flatnonzero(is_complete & (chunk[codes] >= 0))
                entries.append((np.ones(len(rows)), rows, start + chunk[codes][rows]))
            else:
                values, rows = _nonzero(chunk.frame, margin.columns[0], self.origin[start])
                is_kept = is_complete[rows]
                entries.append((values[is_kept], rows[is_kept], np.full(is_kept.sum(), start)))
            if self.keeps_gaps:
                rows = np.flatnonzero(is_complete & self._lacks(codes, chunk))
                own = start + np.arange(len(margin.values))
                require_memory(len(rows), len(own), f"the rows that lack {margin.name!r}", copies=6)
                at_target = np.tile(margin.values - self.origin[own], len(rows))
                entries.append((at_target, np.repeat(rows, len(own)), np.tile(own, len(rows))))
        stored, *places = zip(*entries, strict=True)
        indices = tuple(np.concatenate(each, dtype=np.int32) for each in places)
        return csr_array((np.concatenate(stored), indices), shape=(len(chunk), self.width))

    def check_categories(self, table: Dataset, mass: Reader, may_be_empty: bool) -> None:
        """Refuse categories that only the sample has, and those that only a margin has."""
        readers = [codes for codes in self._codes if codes.margin.is_categorical]
        if not readers:
            return

        def census(chunk: Chunk) -> tuple[Any, ...]:
            found, has_mass = [], chunk[mass] > 0
            for codes in readers:
                own, margin = chunk[codes][has_mass], codes.margin
                counts = np.bincount(own - UNLISTED, minlength=len(margin.values) - UNLISTED)
                unlisted = margin.unlisted(chunk.frame[has_mass]) if counts[0] else []
                found += [counts[-UNLISTED:], unlisted]
            return tuple(found)

        found = table.fold(census)
        for codes, counts, unlisted in zip(readers, found[::2], found[1::2], strict=True):
            check_categories(codes.margin, counts + may_be_empty, list(dict.fromkeys(unlisted)))


def _nonzero(frame: Any, column: Any, origin: float) -> tuple[Array, Array]:
    """Return the values that differ from the origin, less it, and their rows."""
    stored, rows = frame[column].array, None
    if isinstance(stored, pd.arrays.SparseArray) and stored.fill_value == origin:
        rows = stored.sp_index.to_int_index().indices
        frame = pd.DataFrame({column: stored.sp_values}, frame.index[rows])
    values = numbers(frame, column, "margins") - origin
    found = np.flatnonzero(np.abs(values) > 0)
    return values[found], found if rows is None else rows[found]


def _subtract(matrix: Array, origin: Array) -> Array:
    result = np.empty_like(matrix, dtype=float)
    parts = spans(len(matrix), _CELLS_PER_THREAD // len(origin))
    thread_map(lambda part: np.subtract(matrix[part], origin, out=result[part]), parts)
    return result


class Moments(NamedTuple):
    """The sum of some weights, and the columns' mean and second moments under them."""

    total: float
    mean: Array
    second: Array
    #: The number of rows with weight.
    n_rows: int

    def about(self, is_centred: bool) -> Array:
        """Return the covariance, in which a constant column is exactly 0, or `second`."""
        if not is_centred:
            return self.second
        covariance = self.second - np.outer(self.mean, self.mean)
        is_constant = np.diagonal(covariance) <= 1e-12 * np.diagonal(self.second)
        covariance[is_constant] = covariance[:, is_constant] = 0.0
        return covariance


def moments(table: Dataset, encoding: MarginEncoding, weights: Reader) -> Moments:
    """Return the columns' moments under weights that are not negative."""
    require_memory(encoding.width, encoding.width, "the margins' covariance", copies=8)
    is_sparse = encoding.is_sparse

    def sums(block: Block) -> tuple[Any, ...]:
        mass = block.mass
        is_plain = block.has_unit_mass and not is_sparse
        gram = block.dense.T @ block.dense if is_plain else block.weighted_gram(mass)
        return mass.sum(), block.weighted_sum(mass), gram, len(mass)

    source = table.source(
        lambda chunk: (chunk[encoding], chunk[weights]), encoding.width, 1.0, is_sparse
    )
    total, first, second, count = Rows(source).fold(sums)
    return Moments(float(total), first / (total or 1.0), second / (total or 1.0), int(count))
