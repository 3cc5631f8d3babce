"""What makes a radius readable: the covariates that a shift moves, and the data's own shifts."""

from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.columns import as_frame, is_category
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.inference.sensitivity.search import divergence
from elinfer.program.api import solve
from elinfer.program.penalties import Ridge
from elinfer.resources import require_memory

#: Text with more levels names rows, and not groups. Numbers with more values are cut in two.
_MOST_LEVELS, _MOST_VALUES = 50, 10
#: A smaller group would differ from the others by its noise alone.
_LEAST_SHARE = 0.05


def aligned(covariates: Any, rows: Reweighted, index: Any) -> Any:
    """Return the covariates of the rows in use: the caller's, or else the fit's own."""
    if (given := rows.table if covariates is None else covariates) is None:
        return None
    table = as_frame(given.to_frame() if hasattr(given, "to_frame") else given, "covariates")
    is_labelled = hasattr(covariates, "iloc") and index is not None and table.index.is_unique
    if is_labelled and index.isin(table.index).all():
        table = table.loc[index]
    if rows.kept is not None and len(table) == len(rows.kept):
        table = table[rows.kept]
    if len(table) != len(rows.mass):
        raise InputError(f"covariates has {len(table):,} rows, but the fit uses {len(rows.mass):,}")
    return table.copy()


class Covariates:
    """A table's numbers and indicators, standardized. A missing number counts as the mean."""

    def __init__(self, table: Any, shares: Array) -> None:
        columns: dict[tuple[Any, Any], Array] = {}
        self.groups, self.shares = [], shares
        for name, column in table.items():
            count, is_text = column.nunique(), is_category(column)
            if count < 2 or (count > _MOST_LEVELS if is_text else column.dtype.kind not in "fiub"):
                continue
            if is_text or count <= _MOST_VALUES:
                codes, levels = column.factorize(sort=True)
                groups = {f"{name} = {level}": codes == k for k, level in enumerate(levels)}
            else:
                values, middle = column.to_numpy(float, na_value=np.nan), column.median()
                groups = {f"{name} <= {middle:g}": values <= middle}
                groups[f"{name} > {middle:g}"] = values > middle
            self.groups += [
                (name, *each) for each in groups.items() if shares @ each[1] >= _LEAST_SHARE
            ]
            own = groups if is_text else {name: column.to_numpy(float, na_value=np.nan)}
            columns |= {(name, label): each for label, each in own.items()}
        require_memory(len(table), len(columns), "the covariates", copies=4)
        self.sources, self.labels = ([key[k] for key in columns] for k in (0, 1))
        matrix = 1.0 * np.reshape(list(columns.values()), (len(columns), len(table)))
        is_known = np.isfinite(matrix)
        self.means = np.where(is_known, matrix, 0) @ shares / (is_known @ shares + 1e-300)
        matrix = np.where(is_known, matrix - self.means[:, None], 0.0)
        self.spreads = np.sqrt(matrix**2 @ shares)
        self.matrix = matrix / np.where(self.spreads > 0, self.spreads, np.inf)[:, None]

    def shifts(self, shifted: dict[str, Array]) -> Any:
        import pandas as pd

        moves = {name: self.matrix @ shares for name, shares in shifted.items()}
        table = {"sample": self.means} | {
            k: self.means + self.spreads * x for k, x in moves.items()
        }
        table["std_shift"] = np.abs(list(moves.values())).max(axis=0)
        found = pd.DataFrame(table, self.labels)
        return found.sort_values("std_shift", ascending=False, kind="stable")

    def benchmarks(self, influence: Array) -> Any:
        """Return the least shift that gives all rows each group's means of the other columns."""
        import pandas as pd

        radii, own = {}, influence / np.sqrt(self.shares @ influence**2)
        for source, label, members in self.groups:
            others = np.vstack([self.matrix[[each != source for each in self.sources]], own]).T
            centred = others - np.average(others, axis=0, weights=self.shares * members)
            # On the edge of the rows' range, where a group's means may lie, it takes a ridge.
            weights = solve(centred, "et", Ridge(1e-8), base_weights=self.shares).weights
            if weights is None:
                raise ConvergenceError(f"no weights were found for the group {label}")
            radii[label] = divergence(weights / weights.sum(), self.shares)
        return pd.Series(radii, name="radius", dtype=float).sort_values(ascending=False)
