"""The model matrix of the rows that have a response, where all rows have a prediction of it."""

from typing import Any

import numpy as np

from elinfer.arrays import is_chunked, to_dense
from elinfer.data.columns import as_frame, check_aligned, column_of
from elinfer.data.encoding import Encoder
from elinfer.data.formulas import columns_of, parse_model, split_effects
from elinfer.data.sample import as_matrix
from elinfer.errors import InputError
from elinfer.models.calls import Call
from elinfer.models.model_matrix.from_arrays import as_numbers, matrix_from_arrays
from elinfer.models.model_matrix.from_table import as_response, matrix_from_table
from elinfer.models.model_matrix.matrix import ModelMatrix
from elinfer.models.predicted.labels import WHAT, check_call, split


def matrix_of_labelled(
    model: Any, data: Any, call: Call, offset: Any, predicted: Any, others: dict[str, Any]
) -> ModelMatrix:
    """Read all rows with the prediction as their response, so that all share one coding."""
    check_call(call)
    if given := [name for name, value in others.items() if value is not None]:
        raise InputError(f"{WHAT} takes no {given[0]}: every row counts alike, as it is")
    if is_chunked(data):
        raise InputError(f"{WHAT} needs the rows in memory; pass data.compute()")
    if isinstance(model, str):
        if split_effects(model)[1]:
            raise InputError(f"{WHAT} cannot absorb effects; write them as C(factor)")
        frame = as_frame(data, "data")
        matrix = matrix_from_table(model, frame, None, [offset, None, None], call, False, predicted)
        terms = as_response(parse_model(model, list(frame.columns))[0])
        known = [column_of(frame, label, "data").notna() for label in columns_of(terms)]
        is_labelled, name = np.all(known, axis=0), columns_of(terms)[0]
        labels = np.full(len(frame), np.nan)
        if is_labelled.any():
            encoder = Encoder(terms, frame[is_labelled], int(is_labelled.sum()))
            if len(encoder.names) != 1:
                raise InputError(f"{WHAT} needs one numeric response")
            labels[is_labelled], name = encoder.matrix(frame[is_labelled])[:, 0], encoder.names[0]
            parts = (encoder, *matrix.encoding.parts[1:])
            matrix = matrix._replace(encoding=matrix.encoding._replace(parts=parts))
    else:
        values, own = as_matrix(as_numbers(model), "y")
        check_aligned(predicted, "predicted", values.shape[0], own.index)
        check_aligned(model, "y", values.shape[0], data.index if hasattr(data, "iloc") else None)
        guesses = as_matrix(as_numbers(predicted), "predicted")[0][:, 0]
        matrix = matrix_from_arrays([{"predicted": guesses}, offset, data, None, None, None], call)
        labels, name = to_dense(values)[:, 0].astype(float), (own.columns or "y")[0]
    rows = matrix.sample
    if not isinstance(rows.matrix, np.ndarray):
        raise InputError(f"{WHAT} needs the rows in memory, and not in a file or on a device")
    sample, call = split(
        rows, labels if rows.kept is None else labels[rows.kept], repr(name), matrix.call
    )
    if (table := matrix.encoding.table) is not None:
        encoding = matrix.encoding._replace(table=table.iloc[call.predicted.labelled])
        matrix = matrix._replace(encoding=encoding)
    return matrix._replace(sample=sample, call=call, names=[name, *matrix.names[1:]])
