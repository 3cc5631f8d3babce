"""The data of a regression, as one checked matrix: response, offset, regressors, instruments."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, is_chunked, to_dense
from elinfer.errors import InputError
from elinfer.models.calls import Call, complete_rows, margin_columns
from elinfer.models.formulas import Terms, parse_model, parse_side
from elinfer.program.basis import Whitening, whiten
from elinfer.program.reading import SideBySide, checked_blocks
from elinfer.program.rows import Rows
from elinfer.program.sources import Mapped, source_of
from elinfer.resources import require_memory
from elinfer.sample import Labels, Sample, as_frame, as_matrix, check_aligned

RESPONSE, OFFSET = 0, 1


class Design(NamedTuple):
    sample: Sample
    call: Call
    #: The names of all columns of the matrix.
    names: list[Any]
    regressors: slice
    instruments: slice
    has_labels: bool

    def rows(self, columns: Any) -> Rows:
        width = len(np.array(self.names, dtype=object)[columns])
        return Rows(Mapped(source_of(self.sample), lambda x, mass: (x[:, columns], mass), width))

    def whitening(self, columns: slice, role: str) -> Whitening:
        """Whiten some columns, or name those that are collinear."""
        rows, names = self.rows(columns), self.names[columns]
        if rows.total <= rows.n_columns:
            raise InputError(f"{rows.total:g} rows cannot support {rows.n_columns} {role}")
        whitening = whiten(rows)
        if whitening.rank < rows.n_columns:
            sizes = np.sqrt(rows.mean_squares())
            null = np.linalg.svd(whitening.root / np.where(sizes > 0, sizes, np.inf))[2][
                whitening.rank :
            ]
            tied = [
                repr(name)
                for name, share in zip(names, np.abs(null).max(axis=0), strict=True)
                if share > 1e-6
            ]
            raise InputError(f"the {role} {', '.join(tied)} are collinear or all zero; drop one")
        return whitening


def design_of(
    model: Any, data: Any, call: Call, instruments: Any = None, offset: Any = None
) -> Design:
    """Read a formula with its table, or a response with its regressors."""
    if data is None:
        raise TypeError("give a formula and a table, or a response and a matrix of regressors")
    if not isinstance(model, str):
        parts, has_labels = (
            [model, offset, data, instruments],
            hasattr(data, "columns") or hasattr(data, "to_frame"),
        )
        if is_chunked(data):
            sample, names, widths = _from_chunked_arrays(parts, call)
        else:
            call = call.with_columns_of(data) if hasattr(data, "columns") else call
            sample, names, widths = _from_arrays(parts, call)
    else:
        has_labels = True
        if not is_chunked(data):
            data = as_frame(data, "data")
        elif not hasattr(data, "columns"):
            raise TypeError("a formula needs named columns; pass Dask arrays as (y, X)")
        columns = list(data.columns)
        response, regressors = parse_model(model, columns)
        if instruments is not None and not isinstance(instruments, str):
            raise TypeError("with a formula, instruments must be one too, such as 'b + z1 + z2'")
        shift = (
            parse_side(f"0 + {offset if offset not in columns else f'`{offset}`'}", columns)
            if isinstance(offset, str)
            else None
        )
        sides = [response, shift, regressors, instruments and parse_side(instruments, columns)]
        given = None if shift else offset
        if is_chunked(data):
            sample, names, widths = _from_chunked_frame(sides, data, given, call)
        else:
            extra = margin_columns(call.margins)
            call = call.with_columns_of(data)
            sample, names, widths = _from_frame(sides, data, given, extra, call)
    if widths[RESPONSE] != 1 or widths[OFFSET] != 1:
        raise InputError(
            f"the {'response' if widths[RESPONSE] != 1 else 'offset'} must be one numeric column; "
            f"text becomes several ({', '.join(map(str, names[:3]))}). Code it as 0 and 1"
        )
    if widths[2] == 0:
        raise InputError("the model has no regressors")
    own = slice(2, 2 + widths[2])
    others = slice(own.stop, len(names)) if instruments is not None else own
    return Design(call.thinned(sample), call, names, own, others, has_labels)


Built = tuple[Sample, list[Any], list[int]]


def _evaluate(sides: list[Terms | None], frame: Any) -> tuple[Array, list[Any], list[int]]:
    parts = [side.matrix(frame) if side else (np.zeros((len(frame), 0)), []) for side in sides]
    if sides[OFFSET] is None:
        parts[OFFSET] = np.zeros((len(frame), 1)), ["offset"]
    names = [name for _, own in parts for name in own]
    return np.hstack([matrix for matrix, _ in parts]), names, [len(own) for _, own in parts]


def _used(sides: list[Terms | None]) -> list[Any]:
    return list(dict.fromkeys(label for side in sides if side for label in side.columns))


def _from_frame(
    sides: list[Terms | None], frame: Any, offset: Any, extra: list[Any], call: Call
) -> Built:
    complete, sample = complete_rows(frame, _used(sides) + extra, call)
    complete = complete[_used(sides)].copy()
    levels = 0
    for label, column in complete.items():
        if hasattr(column, "cat"):
            complete[label] = column.cat.remove_unused_categories()
        if column.dtype.kind == "O":
            levels += _count_levels(column)
    require_memory(len(complete), levels, "the dummies of the text columns", copies=8)
    matrix, names, widths = _evaluate(sides, complete)
    if offset is not None:
        check_aligned(offset, "offset", len(frame), frame.index)
        values = as_matrix(offset, "offset")[0][:, 0]
        matrix[:, OFFSET] = values if sample.kept is None else values[sample.kept]
    if not np.isfinite(matrix).all():
        row, column = np.argwhere(~np.isfinite(matrix))[0]
        raise InputError(
            f"the term {names[column]!r} is {matrix[row, column]} in row {complete.index[row]}"
        )
    return replace(sample, matrix=matrix), names, widths


def _count_levels(column: Any) -> int:
    count = column.nunique()
    if count > max(len(column) / 2, 2):
        raise InputError(
            f"data: column {column.name!r} is text with {count:,} different values in "
            f"{len(column):,} rows, such as {column.iloc[0]!r}. If it holds numbers, convert it"
        )
    return int(count)


_ROLES = ("y", "offset", "x", "z")


def _from_arrays(parts: list[Any], call: Call) -> Built:
    import pandas as pd

    read = [
        None if part is None else as_matrix(part, role)
        for part, role in zip(parts, _ROLES, strict=True)
    ]
    assert read[RESPONSE] is not None
    n = read[RESPONSE][0].shape[0]
    index = next((each[1].index for each in read if each and each[1].index is not None), None)
    matrices, names = [], []
    for part, each, role in zip(parts, read, _ROLES, strict=True):
        matrix, labels = each or (np.broadcast_to(0.0, (n, int(role == "offset"))), Labels())
        if matrix.shape[0] != n:
            raise InputError(f"y has {n} rows, but {role} has {matrix.shape[0]}")
        if labels.index is not None:
            check_aligned(pd.Series(0, labels.index), role, n, index)
        matrices.append(matrix)
        names += labels.columns or _default_names(role, matrix.shape[1])
    widths = [matrix.shape[1] for matrix in matrices]
    if (
        any(isinstance(part, np.memmap) for part in parts)
        and call.clusters is None
        and call.blocks is None
    ):
        joined = SideBySide(matrices)
        return (
            checked_blocks(joined, "the data", call.freq_weights, call.missing, np.asarray, names),
            names,
            widths,
        )
    require_memory(n, len(names), "the regression", copies=2)
    whole = pd.DataFrame(np.hstack([to_dense(each) for each in matrices]), index, names, copy=False)
    sample = call.sample(whole, "the data")
    return (
        replace(sample, labels=Labels(index=None if index is None else sample.labels.index)),
        names,
        widths,
    )


def _default_names(role: str, count: int) -> list[str]:
    return [role] if role in _ROLES[:2] and count == 1 else [f"{role}{j}" for j in range(count)]


def _from_chunked_arrays(parts: list[Any], call: Call) -> Built:
    from elinfer.program.dask_source import stack_columns

    if parts[OFFSET] is None:
        parts[OFFSET] = (parts[RESPONSE] == 0) * 0  # Zeros, in the response's chunks.
    widths = [0 if part is None else (*part.shape, 1)[1] for part in parts]
    names = [
        name
        for part, role, width in zip(parts, _ROLES, widths, strict=True)
        for name in getattr(part, "columns", _default_names(role, width))
    ]
    call.refuse("a Dask array", "it is read in chunks", "clusters", "blocks")
    whole = stack_columns([part for part in parts if part is not None])
    return (
        checked_blocks(whole, "the data", call.freq_weights, call.missing, np.asarray, names),
        names,
        widths,
    )


def _from_chunked_frame(sides: list[Terms | None], frame: Any, offset: Any, call: Call) -> Built:
    from elinfer.program.dask_source import with_known_categories

    call.refuse("a Dask frame", "it is read in chunks", "clusters", "blocks", "margins")
    if offset is not None or any(side.is_stateful for side in sides if side):
        raise InputError(
            "on a Dask frame, give the offset by name, and compute terms that need a whole column "
            "(center, scale, poly, splines) beforehand"
        )
    used = _used(sides)
    frame = with_known_categories(
        frame, used, [label for side in sides if side for label in side.categorical]
    )
    _, names, widths = _evaluate(sides, frame._meta_nonempty)

    def matrix(block: Any) -> Array:
        values = _evaluate(sides, block)[0]
        values[block[used].isna().any(axis=1).to_numpy()] = np.nan
        return values

    return (
        checked_blocks(frame, "data", call.freq_weights, call.missing, matrix, names),
        names,
        widths,
    )
