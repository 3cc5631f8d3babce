"""Reading a design's columns: each row's stratum, clusters, fpc and weight."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.columns import categories
from elinfer.data.dataset import Chunk, Complete, Dataset, Field
from elinfer.errors import InputError


@dataclass(eq=False)
class Cells:
    """Reads each row's cell, or -1. The rows of a cell share their stratum, clusters and fpc."""

    complete: Complete
    #: Those of the strata, the clusters and the fpc that are columns, by their roles.
    fields: dict[str, Field]
    known: Any = None

    def _found(self, chunk: Chunk) -> tuple[Array, Any]:
        import pandas as pd

        columns = {
            role: chunk[field] if role.startswith("fpc") else field.series(chunk).array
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


def by_stage(table: Dataset, clusters: Any, fpc: Any) -> dict[str, Any]:
    """Give each stage's clusters and fpc a role of its own."""
    clusters = list(clusters) if table.names_columns(clusters) else [clusters]
    is_short = isinstance(fpc, list | tuple) and len(fpc) <= len(clusters)
    fpc = list(fpc) if is_short or table.names_columns(fpc) else [fpc]
    if len(fpc) > len(clusters):
        raise InputError(f"fpc lists {len(fpc)} stages, so clusters needs a column for each")
    return {
        role + (f" of stage {stage}" if stage > 1 else ""): each
        for role, given in (("clusters", clusters), ("fpc", fpc))
        for stage, each in enumerate(given, 1)
    }


def check_weights_follow(given: dict[str, Any]) -> None:
    for role in given:
        if role.startswith("clusters") and given.get(role.replace("clusters", "fpc")) is None:
            raise InputError(
                f"the {role} have no fpc, so the weights do not follow from it; list an fpc for "
                "each stage, or pass design_weights"
            )
