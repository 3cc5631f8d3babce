"""A model matrix from a formula and a table, in memory or in chunks."""

from dataclasses import replace
from typing import Any

import numpy as np

from elinfer.arrays import Array, is_chunked
from elinfer.data.columns import as_frame, check_aligned
from elinfer.data.formulas import Terms, parse_model, parse_side
from elinfer.data.reading import checked_blocks
from elinfer.data.sample import Sample, as_matrix
from elinfer.errors import InputError
from elinfer.models.calls import Call, complete_rows, margin_columns
from elinfer.models.model_matrix.matrix import OFFSET, ModelMatrix, Parts, joined
from elinfer.resources import require_memory

#: The terms of each part of a matrix, or None where it has none.
Sides = list[Terms | None]


def matrix_from_table(
    formula: str, data: Any, instruments: Any, offset: Any, call: Call
) -> ModelMatrix:
    if not is_chunked(data):
        data = as_frame(data, "data")
    elif not hasattr(data, "columns"):
        raise TypeError("a formula needs named columns; pass Dask arrays as (y, X)")
    sides = _parse(formula, instruments, offset, list(data.columns))
    offset_values = None if isinstance(offset, str) else offset
    if is_chunked(data):
        return ModelMatrix.of(*_in_chunks(sides, data, offset_values, call), call, has_labels=True)
    known, call = margin_columns(call.margins), call.with_columns_of(data)
    return ModelMatrix.of(
        *_in_memory(sides, data, offset_values, known, call), call, has_labels=True
    )


def _parse(formula: str, instruments: Any, offset: Any, columns: list[Any]) -> Sides:
    if instruments is not None and not isinstance(instruments, str):
        raise TypeError("with a formula, instruments must be one too, such as 'b + z1 + z2'")
    response, regressors = parse_model(formula, columns)
    shift = None
    if isinstance(offset, str):
        shift = parse_side(f"0 + `{offset}`" if offset in columns else f"0 + {offset}", columns)
    others = None if instruments is None else parse_side(instruments, columns)
    return [response, shift, regressors, others]


def _evaluate(sides: Sides, frame: Any) -> tuple[Array, Parts]:
    parts = [side.matrix(frame) if side else (np.zeros((len(frame), 0)), []) for side in sides]
    if sides[OFFSET] is None:
        parts[OFFSET] = np.zeros((len(frame), 1)), ["offset"]
    return np.hstack([matrix for matrix, _ in parts]), [names for _, names in parts]


def _used(sides: Sides) -> list[Any]:
    return list(dict.fromkeys(label for side in sides if side for label in side.columns))


def _in_memory(
    sides: Sides, frame: Any, offset: Any, known: list[Any], call: Call
) -> tuple[Sample, Parts]:
    complete, sample = complete_rows(frame, _used(sides) + known, call)
    matrix, parts = _evaluate(sides, _with_few_levels(complete, _used(sides)))
    if offset is not None:
        check_aligned(offset, "offset", len(frame), frame.index)
        values = as_matrix(offset, "offset")[0][:, 0]
        matrix[:, OFFSET] = values if sample.kept is None else values[sample.kept]
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        term = joined(parts)[column]
        raise InputError(f"the term {term!r} is {matrix[row, column]} in row {complete.index[row]}")
    return replace(sample, matrix=matrix), parts


def _with_few_levels(frame: Any, used: list[Any]) -> Any:
    """Drop the categories that no row has, and refuse text that cannot be a category."""
    texts = [label for label, dtype in frame.dtypes.items() if dtype.kind == "O" and label in used]
    if not texts:
        return frame
    frame, levels = frame[used].copy(), 0
    for label in texts:
        column = frame[label]
        if hasattr(column, "cat"):
            frame[label] = column.cat.remove_unused_categories()
        levels += (count := column.nunique())
        if count > max(len(column) / 2, 2):
            raise InputError(
                f"data: column {label!r} is text with {count:,} different values in "
                f"{len(column):,} rows, such as {column.iloc[0]!r}. If it holds numbers, convert it"
            )
    require_memory(len(frame), levels, "the dummies of the text columns", copies=8)
    return frame


def _in_chunks(sides: Sides, frame: Any, offset: Any, call: Call) -> tuple[Sample, Parts]:
    from elinfer.data.dask_source import with_known_categories

    call.refuse("a Dask frame", "it is read in chunks", "clusters", "blocks", "margins")
    if offset is not None:
        raise InputError("on a Dask frame, give the offset as a column's name")
    if any(side.is_stateful for side in sides if side):
        raise InputError(
            "on a Dask frame, compute terms that need a whole column (center, scale, poly, "
            "splines) beforehand"
        )
    used = _used(sides)
    categorical = [label for side in sides if side for label in side.categorical]
    frame = with_known_categories(frame, used, categorical)
    parts = _evaluate(sides, frame._meta_nonempty)[1]
    names = joined(parts)
    # A missing category gives dummies of zero, so it is marked in the first term that names it.
    marked = [next((j for j, name in enumerate(names) if each in name), 0) for each in used]

    def matrix(block: Any) -> Array:
        values = _evaluate(sides, block)[0]
        is_unmarked = ~np.isnan(values).any(axis=1)
        for label, column in zip(used, marked, strict=True):
            values[block[label].isna().to_numpy() & is_unmarked, column] = np.nan
        return values

    return checked_blocks(frame, "data", call.freq_weights, call.missing, matrix, names), parts
