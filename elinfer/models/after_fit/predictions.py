"""The mean at new rows, and the plot of its curve."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from elinfer import plots
from elinfer.arrays import Array
from elinfer.data.columns import as_frame, check_aligned, column_of, is_category, is_table
from elinfer.data.sample import as_vector, check_level
from elinfer.data.sources import source_of
from elinfer.data.times import with_days
from elinfer.errors import InputError, listed
from elinfer.inference.derived.combinations import Combinations, CombinationsFit, combined
from elinfer.inference.links import IDENTITY
from elinfer.models.model_matrix import OFFSET, RESPONSE
from elinfer.models.regression.index_fit import IndexFit

_MOST_CURVES = 10


class Predictions(CombinationsFit):
    """The `Fit` of a regression's mean at some rows, with one parameter for each row.

    The intervals are for the mean, and not for a single new outcome. Where more than 200
    different rows are asked about at once, intervals and p-values are Wald's, on the link's scale
    and with the fit's calibration. `test`, and `conf_int` with fewer `params`, always profile.

    Examples
    --------
    >>> import elinfer
    >>> from statsmodels.datasets import engel
    >>> fit = elinfer.lm("foodexp ~ log(income)", engel.load_pandas().data)
    >>> fit.predict({"income": [500, 2000]}).params.round().tolist()
    [298.0, 1089.0]
    """

    _source: IndexFit
    #: The new rows' columns that the regressors use.
    _table_of_rows: Any

    def plot(
        self, x: Any = None, by: Any = None, alpha: float = 0.05, ax: Any = None, data: bool = True
    ) -> Any:
        """Plot the mean against one column with its pointwise band, and return the axes.

        Parameters
        ----------
        x, by : str, optional
            The column on the axis, and one whose values each get a curve. By default they are
            the columns that vary among the new rows.
        alpha : float
            One minus the confidence level.
        ax : Matplotlib axes, optional
            New ones by default.
        data : bool
            Also draw the fit's own rows, if they are on the curve's scale.
        """
        table, alpha = self._table_of_rows, check_level(alpha)
        counts = table.nunique().sort_values(ascending=False, kind="stable")
        varying = [name for name in counts.index[counts > 1] if name not in (x, by)]
        x = (varying.pop(0) if varying else table.columns[0]) if x is None else x
        values = column_of(table, x, "x")
        if by is None and values.duplicated().any() and varying:
            by = varying[0]
        groups = [(None, np.arange(len(table)))]
        if by is not None:
            members, labels = column_of(table, by, "by").factorize()
            groups = [(label, np.flatnonzero(members == k)) for k, label in enumerate(labels)]
        if len(groups) > _MOST_CURVES or not all(_is_curve(table.iloc[k], x) for _, k in groups):
            raise InputError(
                f"the new rows vary in {listed(counts.index[counts > 1])}, and a plot has one "
                f"axis and up to {_MOST_CURVES} curves; hold the others at one value"
            )
        everything = list(range(len(table)))
        bands = np.column_stack([self._profile.estimate, self._own_intervals(everything, alpha)])
        ticks = None
        if is_category(values) or values.dtype.kind == "b":
            codes, ticks = values.factorize()
        places = values.to_numpy(float) if ticks is None else codes.astype(float)
        curves = [(label, places[rows], bands[rows]) for label, rows in groups]
        points = self._points(x) if data and ticks is None else None
        names = x, self._description.title.removeprefix("Predicted "), by
        level = None if np.isnan(bands[:, 1:]).all() else f"{100 * (1 - alpha):g}%"
        return plots.curves(curves, ticks, points, names, level, ax)

    def _points(self, x: Any) -> Any:
        matrix = self._source._matrix
        is_same_scale = self._combinations.link.name == self._source._link.name
        if matrix.encoding.has_offset or not is_same_scale or matrix.call.subsample is not None:
            return None
        if not (source := source_of(matrix.sample)).is_local:
            return None
        block, table = source.whole()[0], matrix.encoding.table
        if table is not None and x not in table:  # An absorbed factor is on the axis.
            return None
        own = block[:, matrix.names.index(x, OFFSET + 1)] if table is None else with_days(table)[x]
        return np.column_stack([np.asarray(own, dtype=float), block[:, RESPONSE]])


class _WithoutErrors(Predictions):
    """Predictions that hold absorbed effects, or what a learner makes of the controls."""

    def _lacks_error(self, rows: Array | None = None) -> Array:
        return np.ones(self._profile.size if rows is None else len(rows), dtype=bool)

    def _own_intervals(self, chosen: list[int], alpha: float) -> Array:
        return np.full((len(chosen), 2), np.nan)

    def _pvalues(self, chosen: list[int], floor: float = 0.0) -> Array:
        return np.full(len(chosen), np.nan)

    def _note_on_errors(self) -> str:
        return (
            "These predictions hold absorbed effects, controls or a selection, whose errors the "
            "fit does not have, so their errors, p-values and intervals are NaN. Except after "
            "select=True, adjusted_means and contrast have intervals, and so has a model with the "
            "factors written out, as in C(firm)."
        )


def _is_curve(rows: Any, x: Any) -> bool:
    """Whether all columns are fixed or follow x, with no more turns than its cube would take."""
    rows = rows.drop_duplicates().sort_values(x)
    for name in rows.columns[rows.nunique() > 1].drop(x, errors="ignore"):
        if is_category(rows[name]):
            return False
        steps = np.sign(np.diff(rows[name].to_numpy(float)))
        if np.count_nonzero(np.diff(steps[steps != 0])) > 2:
            return False
    return not rows[x].duplicated().any()


def as_rows(new_rows: Any) -> Any:
    """Turn a mapping or a series of single values by column into a table of one row."""
    import pandas as pd

    is_named = isinstance(new_rows, pd.Series) and new_rows.index.inferred_type == "string"
    is_single = isinstance(new_rows, Mapping) and not any(map(np.ndim, new_rows.values()))
    if is_named or is_single:
        return {column: [value] for column, value in new_rows.items()}
    return new_rows


def rows_to_predict(fit: IndexFit, new_rows: Any, offset: Any) -> tuple[Any, Any, Array]:
    """Return the rows' regressors as a data frame, the columns behind those, and the offsets."""
    import pandas as pd

    matrix, encoding = fit._matrix, fit._matrix.encoding
    if (new_rows := as_rows(new_rows)) is None:
        if not (source := source_of(matrix.sample)).is_local or matrix.call.subsample is not None:
            raise InputError("after a fit to chunks or to a subsample, predict needs new_rows")
        block, table = source.whole()[0], encoding.table
        x = pd.DataFrame(block[:, matrix.regressors], matrix.sample.labels.index, encoding.names)
        offset = block[:, OFFSET] if offset is None else offset
    else:
        x, table = encoding.regressors_of(new_rows), None
        if encoding.regressors is not None:
            factors = [x for each in matrix.effects for x in each.columns]
            used = dict.fromkeys([*encoding.regressors.columns, *factors])
            table = with_days(as_frame(new_rows, "new_rows")[list(used)])
        offset = encoding.offset_of(new_rows) if offset is None else offset
    if np.ndim(offset):
        check_aligned(offset, "offset", len(x), x.index)
    return x, x if table is None else table, as_vector(offset, "offset") + np.zeros(len(x))


def predict(
    fit: IndexFit, new_rows: Any, offset: Any, scale: str, effects: Array | None = None
) -> Predictions:
    """`effects` holds what absorbed effects or controls add to each row's linear predictor."""
    if scale not in ("response", "link"):
        raise InputError(f"scale must be 'response' or 'link', got {scale!r}")
    x, table, offset = rows_to_predict(fit, new_rows, offset)
    link, name = fit._link if scale == "response" else IDENTITY, fit._matrix.names[RESPONSE]
    name = name if link is fit._link else f"{fit._link.name} of {name}"
    is_labelled = fit._matrix.encoding.has_labels or is_table(as_rows(new_rows))
    return combined(
        fit, Combinations(x.to_numpy(), offset if effects is None else offset + effects, link),
        Predictions if effects is None else _WithoutErrors,
        description=fit._description.about(f"Predicted {name}", x.index if is_labelled else None),
        _table_of_rows=table,
    )  # fmt: skip
