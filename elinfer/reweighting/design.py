"""How the rows were sampled, and the variance of a sum over them."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from elinfer.arrays import Array, Matrix, to_dense
from elinfer.errors import InputError
from elinfer.models.margins import categories, listed
from elinfer.reweighting.table import Chunk, Complete, Field, Reader, Table


class Spread(NamedTuple):
    """The covariance of some sums, and the degrees of freedom of each one's variance."""

    covariance: Array
    df: Array


def group_sums(groups: Array, count: int, values: Matrix) -> Matrix:
    """Add up the rows of a matrix by group, leaving out those of group -1."""
    from scipy.sparse import csr_array

    rows = np.flatnonzero(groups >= 0)
    return csr_array((np.ones(len(rows)), (groups[rows], rows)), (count, len(groups))) @ values


@dataclass(eq=False)
class Cells:
    """Reads each row's cell, or -1: its cluster if there are clusters, and else its stratum."""

    complete: Complete
    #: The fields among "strata", "clusters" and "fpc" that were given.
    fields: dict[str, Field]
    known: Any = None

    def _found(self, chunk: Chunk) -> tuple[Array, Any]:
        columns = {
            role: chunk[field] if role == "fpc" else field.series(chunk).array
            for role, field in self.fields.items()
        }
        return categories(pd.DataFrame(columns), tuple(columns))

    def count(self, chunk: Chunk) -> Counter[Any]:
        codes, seen = self._found(chunk)
        counts = np.bincount(codes[chunk[self.complete]], minlength=len(seen))
        return Counter(dict(zip(seen[counts > 0], counts[counts > 0].tolist(), strict=True)))

    def __call__(self, chunk: Chunk) -> Array:
        if not self.fields:
            return np.where(chunk[self.complete], 0, -1)
        codes, seen = self._found(chunk)
        cells = np.append(self.known.get_indexer(seen), -1)[codes]
        return np.where(chunk[self.complete], cells, -1)


@dataclass(eq=False)
class DesignWeights:
    """Reads the design weights, with zero for the rows that were dropped."""

    cells: Cells
    field: Field | None
    #: Without a field: the weight of each cell's rows.
    by_cell: Array
    expansion: float

    def __call__(self, chunk: Chunk) -> Array:
        if self.field is None:
            return np.append(self.by_cell * self.expansion, 0.0)[chunk[self.cells]]
        weights = np.where(chunk[self.cells.complete], chunk[self.field], 0.0)
        if (is_negative := weights < 0).any():
            row = int(is_negative.argmax())
            raise InputError(
                f"{self.field.role} must not be negative, got {weights[row]:g} "
                f"in row {chunk.frame.index[row]}"
            )
        return weights * self.expansion


class Design:
    """Units (clusters, or else rows) drawn independently in each stratum.

    Clusters are nested in strata, so labels may repeat from one stratum to the next. Rows with a
    missing value in the design, or in the `needed` fields, are refused or dropped.
    """

    def __init__(
        self,
        table: Table,
        needed: list[Field],
        missing: str,
        *,
        design_weights: Any = None,
        clusters: Any = None,
        strata: Any = None,
        fpc: Any = None,
        single_unit: str = "raise",
    ) -> None:
        if single_unit not in ("raise", "centre"):
            raise InputError(f"single_unit must be 'raise' or 'centre', got {single_unit!r}")
        self.table, self._single_unit = table, single_unit
        self.has_weights = design_weights is not None or fpc is not None
        self.has_clusters, self.has_strata = clusters is not None, strata is not None
        is_constant = isinstance(fpc, Real) and fpc not in table.head.columns
        given = {"strata": strata, "clusters": clusters, "fpc": None if is_constant else fpc}
        fields = {role: table.field(each, role) for role, each in given.items() if each is not None}
        own = [] if design_weights is None else [table.field(design_weights, "design_weights")]
        if table.drawn_from is not None and any(
            each is not None for each in (clusters, strata, fpc)
        ):
            raise InputError("subsample takes no clusters, strata or fpc: it draws single rows")
        self.complete = Complete((*needed, *own, *fields.values()), missing)
        self.cells = Cells(self.complete, fields)
        self._count_units(float(fpc) if is_constant else None)
        by_stratum = 1 / np.where(self._fractions > 0, self._fractions, 1.0)
        self.weights = DesignWeights(
            self.cells, own[0] if own else None, by_stratum[self._strata], table.expansion
        )

    def _count_units(self, fpc: float | None) -> None:
        cells, complete = self.cells, self.complete

        def count(chunk: Chunk) -> tuple[Any, ...]:
            found = cells.count(chunk) if cells.fields else Counter()
            return len(chunk), int(chunk[complete].sum()), found

        n_rows, n_complete, counts = self.table.fold(count) or (0, 0, Counter())
        self.n_rows = int(n_complete)
        self.n_dropped = n_rows - self.n_rows
        if not self.n_rows:
            raise InputError(f"{self.table.name} has no row without a missing value")
        keys = list(counts) if len(cells.fields) > 1 else [(key,) for key in counts]
        cells.known = pd.Index(list(counts), dtype=object, tupleize_cols=False)
        layout = pd.DataFrame(keys, columns=list(cells.fields), dtype=object)
        sizes = np.array(list(counts.values()) or [self.n_rows])
        self.n_cells = len(sizes)
        self._strata, self._names = np.zeros(len(sizes), dtype=int), pd.Index(["the sample"])
        if self.has_strata:
            self._strata, self._names = pd.factorize(layout["strata"])
        self._sizes = np.bincount(self._strata, None if self.has_clusters else sizes).astype(float)
        self._fractions = np.zeros(len(self._sizes))
        if fpc is not None or "fpc" in layout:
            stated = layout["fpc"].to_numpy(float) if fpc is None else np.full(len(sizes), fpc)
            self._fractions = self._sampling_fractions(stated)

    def _sampling_fractions(self, by_cell: Array) -> Array:
        """Read fpc as the units in each stratum's population or, if none exceeds 1, as shares."""
        stated = np.empty(len(self._sizes))
        stated[self._strata] = by_cell
        if not np.all((by_cell > 0) & np.isfinite(by_cell)):
            raise InputError("fpc must be positive and finite")
        if (differs := stated[self._strata] != by_cell).any():
            where = listed(self._names[np.unique(self._strata[differs])])
            raise InputError(f"fpc must be the same throughout a stratum, but varies in {where}")
        if stated.max() <= 1:
            return stated
        if (is_short := stated < self._sizes).any():
            h = int(is_short.argmax())
            raise InputError(
                f"fpc says that the population has {stated[h]:g} {self._unit}s in "
                f"{listed([self._names[h]])}, but {self._sizes[h]:g} were sampled there"
            )
        return self._sizes / stated

    @property
    def _unit(self) -> str:
        return "cluster" if self.has_clusters else "row"

    @property
    def n_units(self) -> int:
        return int(self._sizes.sum())

    @property
    def df(self) -> int:
        """The units less the strata."""
        return max(self.n_units - len(self._sizes), 1)

    @property
    def description(self) -> str:
        text = f"{self.n_units:,} {self._unit}s"
        text += f" in {len(self._sizes):,} strata" if self.has_strata else ""
        if (available := self.table.drawn_from) is not None:
            text += f", a random subsample of {available:,}"
        return text + (", from a finite population" if self._fractions.any() else "")

    def cluster_sums(self, values: Reader) -> Matrix:
        """Add up a matrix with one row for each row of the table, cluster by cluster."""
        cells, count = self.cells, self.n_cells
        return self.table.fold(lambda chunk: (group_sums(chunk[cells], count, values(chunk)),))[0]

    def spread(self, values: Reader) -> Spread:
        """Return the sampling variance of the columns' sums."""
        self._check_sizes()
        visit, sizes = self._visitor(values), self._sizes
        sums = visit(lambda units, strata: (group_sums(strata, len(sizes), units),))[0]
        centres = np.where(sizes[:, None] > 1, sums / sizes[:, None], sums.sum(0) / sizes.sum())
        factors = np.sqrt((1 - self._fractions) * sizes / np.maximum(sizes - 1, 1))

        def powers(units: Array, strata: Array) -> tuple[Array, Array]:
            deviations = (units - centres[strata]) * factors[strata, None]
            squares = deviations * deviations
            return deviations.T @ deviations, np.einsum("ij,ij->j", squares, squares)

        covariance, fourth = visit(powers)
        # Satterthwaite's rule, with the variance of the variance taken from the units' squares.
        squared = np.diagonal(covariance) ** 2
        excess = fourth - squared / self.n_units
        df = np.divide(2 * squared, excess, out=np.full(len(excess), np.inf), where=excess > 0)
        return Spread(covariance, np.minimum(df, self.df))

    def _visitor(self, values: Reader) -> Callable[[Any], Any]:
        """Return a way to add up a function of the units' values and their strata."""
        cells, strata = self.cells, self._strata
        if self.has_clusters:
            totals = to_dense(self.cluster_sums(values))
            return lambda task: task(totals, strata)

        def units(chunk: Chunk) -> tuple[Array, Array]:
            is_kept = chunk[cells] >= 0
            return chunk[values][is_kept], strata[chunk[cells][is_kept]]

        return lambda task: self.table.fold(lambda chunk: task(*units(chunk)))

    def _check_sizes(self) -> None:
        is_single = (self._sizes == 1) & (self._fractions < 1)
        if is_single.any() and self.n_units == 1:
            raise InputError(f"a standard error needs at least 2 {self._unit}s, and there is 1")
        if is_single.any() and self._single_unit == "raise":
            raise InputError(
                f"a standard error needs 2 {self._unit}s in each stratum, and there is only one in "
                f"{listed(self._names[is_single])}; merge strata, or pass single_unit='centre'"
            )
