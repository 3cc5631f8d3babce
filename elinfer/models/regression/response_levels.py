"""The levels of a response: their labels, their order, and which of them occur."""

import re
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from elinfer.arrays import Array, is_chunked, is_on_device, to_host
from elinfer.data.columns import as_column, as_frame, column_of, is_category
from elinfer.data.formulas import factors_of, parse_model, split_effects
from elinfer.data.sources import source_of
from elinfer.errors import InputError, listed
from elinfer.models.calls import Call
from elinfer.models.model_matrix import RESPONSE, ModelMatrix
from elinfer.models.regression.index_fit import row_weights

_MOST_LEVELS = 50
_LEFT_SIDE = re.compile(r"""(?:`[^`]*`|"[^"]*"|'[^']*'|[^~])*""")


def with_codes(formula: Any, data: Any, call: Call, is_ordinal: bool) -> tuple[Any, Any, Any, Call]:
    """Replace a response's labels by their positions, and also return the labels."""
    if not isinstance(formula, str):
        y, x = (to_host(each) if is_on_device(each) else each for each in (formula, data))
        if is_chunked(y) or np.ndim(y) != 1 or not is_category(column := as_column(y)):
            return y, x, None, call
        labels = _labels(column, None, is_ordinal)
        codes = _coded(labels, column)
        return codes if hasattr(y, "iloc") else codes.to_numpy(), x, labels, call
    if split_effects(formula)[1]:
        raise InputError("only the Poisson family absorbs effects; write them as C(firm)")
    frame = data if is_chunked(data) else as_frame(data, "data")
    factor, *others = factors_of(parse_model(formula, list(getattr(frame, "columns", ())))[0])
    if others or factor.column is None:
        return formula, frame, None, call
    if not (is_category(column := column_of(frame, factor.column, "data")) or factor.is_coded):
        return formula, frame, None, call
    seen = column.drop_duplicates().compute() if is_chunked(frame) else column
    labels = _labels(as_column(seen), factor.coding(), is_ordinal)
    if is_chunked(frame):
        codes = column.map_partitions(partial(_coded, labels), meta=(column.name, float))
    else:  # Margins and clusters may speak of the response's own labels.
        codes, call = _coded(labels, column), call.with_columns_of(frame)
    formula = _LEFT_SIDE.sub(lambda _: f"`{factor.column}` ", formula, count=1)
    return formula, frame.assign(**{factor.column: codes}), labels, call


def _labels(column: Any, coding: tuple[Any, Any] | None, is_ordinal: bool) -> list[Any]:
    """Return the levels in the order of C(levels=), of a categorical, or sorted."""
    import pandas as pd

    (contrasts, stated), name = coding or (None, None), column.name or "y"
    found = pd.Categorical(column)
    _check_count(seen := found.remove_unused_categories().categories.tolist(), name)
    if is_ordinal and not (stated or found.ordered or found.categories.dtype.kind in "fiub"):
        raise InputError(
            f"the response {name!r} has the labels {listed(seen)}, which have no order. List them "
            f"from low to high, as in C({name}, levels=[...]), or make it an ordered Categorical"
        )
    labels = stated or found.categories.tolist()
    if len(set(labels)) < len(labels) or not set(seen) <= set(labels):
        raise InputError(f"levels must list each value of {name!r} once: {listed(seen)}")
    if not is_ordinal and isinstance(base := getattr(contrasts, "base", None), str | Real):
        if base not in labels:
            raise InputError(f"the base level {base!r} is none of {listed(labels)}")
        return sorted(labels, key=lambda label: label != base)
    return labels


def _coded(labels: list[Any], column: Any) -> Any:
    import pandas as pd

    codes = pd.Index(labels).get_indexer(column)
    return pd.Series(np.where(codes < 0, np.nan, codes), column.index, name=column.name)


def _check_count(levels: list[Any], name: Any) -> None:
    if len(levels) < 2:
        raise InputError(f"the response {name!r} needs two levels or more, has [{listed(levels)}]")
    if len(levels) > _MOST_LEVELS:
        raise InputError(
            f"the response {name!r} has more than {_MOST_LEVELS} different values; group them, or "
            "use lm or quantile_regression"
        )


def levels_in_use(matrix: ModelMatrix, labels: Any) -> tuple[list[Any], Array, Array]:
    """Return the levels of the rows that count, what the matrix holds for each, and its share."""
    is_weighted = matrix.is_weighted

    def totals(values: Array, weights: Array) -> tuple[Array, Array]:
        found, codes = np.unique(values[weights > 0], return_inverse=True)
        return found, np.bincount(codes, weights[weights > 0])

    values, sums = source_of(matrix.sample).fold(
        lambda block, mass: totals(block[:, RESPONSE], row_weights(block, mass, is_weighted)),
        lambda *both: totals(*map(np.concatenate, zip(*both, strict=True))),
    )
    levels = [labels[int(x)] if labels else int(x) if x % 1 == 0 else x for x in values.tolist()]
    _check_count(levels, matrix.names[RESPONSE])
    return levels, values, sums / sums.sum()
