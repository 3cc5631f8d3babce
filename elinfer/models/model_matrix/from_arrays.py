"""A model matrix from arrays, in memory, memory-mapped, in chunks or on a device."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from elinfer.arrays import Matrix, is_chunked, is_on_device, namespace, to_dense
from elinfer.data.columns import as_column, check_aligned, column_of, is_category
from elinfer.data.device import Device
from elinfer.data.device_source import stays_on_device
from elinfer.data.factors import as_events
from elinfer.data.reading import JoinedColumns, block_numbers, checked_blocks
from elinfer.data.sample import NO_LABELS, Labels, Sample, as_matrix
from elinfer.errors import InputError
from elinfer.models.calls import Call
from elinfer.models.model_matrix.matrix import (
    OFFSET,
    REGRESSORS,
    RESPONSE,
    SINGLE,
    Encoding,
    ModelMatrix,
    Parts,
    joined,
)
from elinfer.resources import require_memory

_ROLES = ("y", "offset", "x", "z", "weights", "trials")


def matrix_from_arrays(arrays: list[Any], call: Call) -> ModelMatrix:
    """Join the response, offset, regressors, instruments, weights and trials; some may be None."""
    regressors = arrays[REGRESSORS]
    for part, role in SINGLE.items():
        if isinstance(arrays[part], str):
            raise InputError(f"without a formula, give the {role} as values and not by name")
    has_labels = hasattr(regressors, "columns") or hasattr(regressors, "to_frame")
    has_offset = arrays[OFFSET] is not None
    are_independent = call.clusters is None and call.blocks is None and call.design is None
    if is_chunked(regressors):
        sample, parts = _in_chunks(arrays, call)
    elif stays_on_device(regressors) and are_independent:
        sample, parts = _on_device(arrays, call)
    else:
        call = call.with_columns_of(regressors) if hasattr(regressors, "columns") else call
        matrices, parts, index = _aligned(arrays)
        is_mapped = any(isinstance(array, np.memmap) for array in arrays)
        if is_mapped and are_independent:
            sample = _checked(JoinedColumns(matrices), parts, call)
        else:
            sample = _in_memory(matrices, joined(parts), index, call)
    return ModelMatrix.of(sample, parts, call, Encoding(parts[REGRESSORS], has_labels, has_offset))


def _aligned(arrays: list[Any]) -> tuple[list[Matrix], Parts, Any]:
    """Return the parts as matrices of one length, with their names and the rows' labels."""
    import pandas as pd

    response, labels = as_matrix(as_numbers(arrays[RESPONSE]), "y")
    n, index = response.shape[0], labels.index
    matrices, parts = [response], [list(labels.columns or _default_names("y", response.shape[1]))]
    for array, role in zip(arrays[OFFSET:], _ROLES[OFFSET:], strict=True):
        absent = np.broadcast_to(0.0, (n, int(role == "offset"))), NO_LABELS
        matrix, labels = absent if array is None else as_matrix(array, role)
        if matrix.shape[0] != n:
            raise InputError(f"y has {n} rows, but {role} has {matrix.shape[0]}")
        if labels.index is not None:
            index = labels.index if index is None else index
            check_aligned(pd.Series(0, labels.index), role, n, index)
        matrices.append(matrix)
        parts.append(list(labels.columns or _default_names(role, matrix.shape[1])))
    return matrices, parts, index


def as_numbers(response: Any) -> Any:
    """Return a response of yes and no as 1 and 0."""
    is_numeric = getattr(getattr(response, "dtype", None), "kind", "O") in "fiub"
    if is_numeric or isinstance(response, str) or is_chunked(response) or is_on_device(response):
        return response
    is_vector = np.ndim(np.asarray(response, dtype=object)) == 1
    if not is_vector or not is_category(column := as_column(response)):
        return response
    events = as_events(column.array, column.name or "y")
    return (
        type(column)(events, column.index, name=column.name)
        if hasattr(response, "iloc")
        else events
    )


def _default_names(role: str, count: int) -> list[str]:
    is_single = role not in ("x", "z") and count == 1
    return [role] if is_single else [f"{role}{j}" for j in range(count)]


def _in_memory(matrices: list[Matrix], names: list[Any], index: Any, call: Call) -> Sample:
    import pandas as pd

    require_memory(matrices[RESPONSE].shape[0], len(names), "the regression", copies=2)
    whole = pd.DataFrame(np.hstack([to_dense(each) for each in matrices]), index, names, copy=False)
    sample = call.sample(whole, "the data")
    return replace(sample, labels=Labels(index=None if index is None else sample.labels.index))


def _in_chunks(arrays: list[Any], call: Call) -> tuple[Sample, Parts]:
    from elinfer.data.dask_source import stack_columns

    call.refuse("a Dask array", "it is read in chunks", "blocks", "design")
    if arrays[OFFSET] is None:
        arrays[OFFSET] = (arrays[RESPONSE] == 0) * 0  # Zeros, in the response's chunks.
    arrays = [each.to_frame() if hasattr(each, "to_frame") else each for each in arrays]
    parts = _names(arrays)
    whole = stack_columns([array for array in arrays if array is not None])
    if isinstance(label := call.freq_weights, str) and hasattr(whole, "columns"):
        call = call._replace(freq_weights=column_of(arrays[REGRESSORS], label, "freq_weights"))
    return _checked(whole, parts, call), parts


def _on_device(arrays: list[Any], call: Call) -> tuple[Sample, Parts]:
    x = arrays[REGRESSORS]
    if arrays[OFFSET] is None:
        xp = namespace(x)
        arrays[OFFSET] = xp.zeros(x.shape[0], dtype=xp.bool, device=Device(x).place)
    arrays = [
        each if each is None or is_on_device(each) else as_matrix(each, role)[0]
        for each, role in zip([as_numbers(arrays[RESPONSE]), *arrays[OFFSET:]], _ROLES, strict=True)
    ]
    parts = _names(arrays)
    return _checked(
        JoinedColumns([each for each in arrays if each is not None]), parts, call
    ), parts


def _names(arrays: list[Any]) -> Parts:
    widths = [0 if array is None else (*np.shape(array), 1)[1] for array in arrays]
    return [
        list(getattr(array, "columns", _default_names(role, width)))
        for array, role, width in zip(arrays, _ROLES, widths, strict=True)
    ]


def _checked(whole: Any, parts: Parts, call: Call) -> Sample:
    names = joined(parts)
    convert = partial(block_numbers, name="the data", columns=names)
    return checked_blocks(
        whole, "the data", call.freq_weights, call.missing, convert, names, clusters=call.clusters
    )
