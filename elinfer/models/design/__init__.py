"""The data of a regression, from a formula and a table or from arrays."""

from typing import Any

from elinfer.models.calls import Call
from elinfer.models.design.from_arrays import design_from_arrays
from elinfer.models.design.from_table import design_from_table
from elinfer.models.design.matrix import OFFSET, RESPONSE, Design

__all__ = ["OFFSET", "RESPONSE", "Design", "design_of"]


def design_of(
    model: Any, data: Any, call: Call, instruments: Any = None, offset: Any = None
) -> Design:
    """Read a formula with its table, or a response with its regressors."""
    if data is None:
        raise TypeError("give a formula and a table, or a response and a matrix of regressors")
    if isinstance(model, str):
        return design_from_table(model, data, instruments, offset, call)
    return design_from_arrays([model, offset, data, instruments], call)
