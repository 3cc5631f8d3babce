"""The data of a regression, from a formula and a table or from arrays."""

from typing import Any

from elinfer.models.calls import Call
from elinfer.models.model_matrix.from_arrays import matrix_from_arrays
from elinfer.models.model_matrix.from_table import matrix_from_table
from elinfer.models.model_matrix.labelled import matrix_of_labelled
from elinfer.models.model_matrix.matrix import OFFSET, RESPONSE, Encoding, ModelMatrix

__all__ = ["OFFSET", "RESPONSE", "Encoding", "ModelMatrix", "model_matrix"]


def model_matrix(
    model: Any,
    data: Any,
    call: Call,
    instruments: Any = None,
    offset: Any = None,
    weights: Any = None,
    trials: Any = None,
    has_controls: bool = False,
    predicted: Any = None,
) -> ModelMatrix:
    """Read a formula with its table, or a response with its regressors."""
    if data is None:
        raise TypeError("give a formula and a table, or a response and a matrix of regressors")
    if predicted is not None:
        others = {"weights": weights, "trials": trials, "controls": has_controls or None}
        return matrix_of_labelled(model, data, call, offset, predicted, others)
    if isinstance(model, str):
        singles = [offset, weights, trials]
        return matrix_from_table(model, data, instruments, singles, call, has_controls)
    return matrix_from_arrays([model, offset, data, instruments, weights, trials], call)
