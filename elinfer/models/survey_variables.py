"""The quantities to estimate: means, ratios and totals, overall or in domains."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from elinfer.arrays import Array
from elinfer.data.columns import categories, is_category
from elinfer.data.dataset import Chunk, Complete, Dataset, Field, Reader
from elinfer.errors import InputError, TooLargeError, listed
from elinfer.models.margins import KnownMargin
from elinfer.resources import require_memory

MAX_ESTIMATES = 2_000


def observed(
    table: Dataset, columns: tuple[Any, ...], mass: Reader, own: Any = None
) -> KnownMargin:
    """Return the categories of the rows with mass, in order, and the mass of each."""

    def tally(chunk: Chunk) -> tuple[list[Any], list[float]]:
        codes, seen = categories(chunk.frame if own is None else own, columns)
        counts = (codes >= 0) & (chunk[mass] != 0)
        is_seen = np.bincount(codes[counts], minlength=len(seen)) > 0
        sums = np.bincount(codes[counts], chunk[mass][counts], len(seen))
        return list(seen[is_seen]), sums[is_seen].tolist()

    sums: dict[Any, float] = {}
    for level, value in zip(*table.fold(tally), strict=True):
        sums[level] = sums.get(level, 0.0) + value
    dtype = (table.head if own is None else own)[columns[0]].dtype
    if len(columns) == 1 and getattr(dtype, "ordered", False):
        order = [level for level in dtype.categories if level in sums]
    else:
        order = sorted(sums, key=_sort_key)
    levels = pd.Index(order, dtype=object, tupleize_cols=False)
    return KnownMargin(columns, levels, np.array([sums[level] for level in order]))


def _sort_key(level: Any) -> list[Any]:
    parts = level if isinstance(level, tuple) else (level,)
    return [(0, each) if pd.api.types.is_number(each) else (1, str(each)) for each in parts]


@dataclass(frozen=True, eq=False)
class Columns:
    """Reads a number as one column, or a category as one indicator for each level."""

    field: Field
    margin: KnownMargin

    @classmethod
    def of(cls, table: Dataset, field: Field, mass: Reader, as_category: bool) -> "Columns":
        if as_category:
            return cls(field, observed(table, (field.label,), mass, field.own))
        return cls(field, KnownMargin((field.label,), None, np.zeros(1)))

    @property
    def labels(self) -> list[Any]:
        return self.margin.labels if self.margin.is_categorical else [self.field.label]

    def __call__(self, chunk: Chunk) -> Array:
        if not self.margin.is_categorical:
            return chunk[self.field][:, None]
        codes = self.margin.codes(self.field.frame(chunk))
        return codes[:, None] == np.arange(len(self.margin.values))


class Terms(NamedTuple):
    numerators: Array
    denominators: Array


@dataclass(frozen=True, eq=False)
class Variables:
    """Reads the numerator and the denominator of each estimate. Both are 0 outside its domain."""

    columns: list[Columns]
    complete: Complete
    denominator: Field | None = None
    domains: Columns | None = None

    @classmethod
    def of(
        cls, table: Dataset, shares: Reader, y: Any, missing: str, by: Any = None, over: Any = None
    ) -> "Variables":
        """Read what a caller asks for. Only rows with weight need to have values."""
        if isinstance(y, tuple | pd.Index) and table.names_columns(list(y)):
            y = list(y)
        is_several = isinstance(y, list) and all(
            np.isscalar(each) and (isinstance(each, str) or each in table.head.columns)
            for each in y
        )
        fields = [table.field(each, "y") for each in (y if is_several else [y])]
        if not fields:
            raise InputError("y names no column")
        group = None if by is None else table.field(by, "by")
        denominator = None if over is None else table.field(over, "denominator")
        needed = (*fields, *(each for each in (group, denominator) if each is not None))
        complete, head = Complete(needed, missing, shares), Chunk(table.head)
        columns = [Columns.of(table, f, complete, is_category(f.series(head))) for f in fields]
        domains = None if group is None else Columns.of(table, group, complete, True)
        variables = cls(columns, complete, denominator, domains)
        if (count := len(variables.names)) > MAX_ESTIMATES:
            raise TooLargeError(
                f"that asks for {count:,} estimates; the limit is {MAX_ESTIMATES:,}"
            )
        if not count:
            raise InputError(f"no row with weight has a value in {listed(f.label for f in needed)}")
        return variables

    @property
    def names(self) -> list[Any]:
        names = [label for columns in self.columns for label in columns.labels]
        if self.denominator is not None:
            names = [f"{name} / {self.denominator.label}" for name in names]
        if self.domains is None:
            return names
        if len(names) == 1:
            return list(self.domains.margin.levels)
        return [f"{name} | {domain}" for name in names for domain in self.domains.labels]

    def __call__(self, chunk: Chunk) -> Terms:
        require_memory(len(chunk), len(self.names), "the estimates' columns", copies=10)
        counts = chunk[self.complete][:, None]
        values = np.where(counts, np.hstack([each(chunk) for each in self.columns]), 0.0)
        base = 1.0 if self.denominator is None else chunk[self.denominator][:, None]
        base = np.where(counts, base, 0.0)
        if self.domains is None:
            return Terms(values, np.broadcast_to(base, values.shape))
        # Each estimate's column is read on its own, so it is stored in one piece.
        members = np.ascontiguousarray(self.domains(chunk).T)
        numerators = np.vstack([column * members for column in values.T])
        return Terms(numerators.T, np.tile(base.T * members, (values.shape[1], 1)).T)
