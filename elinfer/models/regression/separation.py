"""Data in which a likelihood has no maximum, because some direction helps every row."""

from collections.abc import Callable

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import SUBSAMPLE_SIZE, Mapped, source_of
from elinfer.errors import InputError
from elinfer.models.model_matrix import RESPONSE, ModelMatrix
from elinfer.program.dispatch import solve_program
from elinfer.program.divergences import EL
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.program.status import Status


def check_separation(
    matrix: ModelMatrix, margins: Callable[[Array], Array], names: list[str], scales: Array
) -> None:
    """Refuse data in which some b has m′b ≥ 0 for all the `margins` m of the rows that count.

    Such a b proves that zero is not inside their hull. `scales` takes it to the part that each of
    the named parameters has in it.
    """

    def signed_rows(block: Array, mass: Array | None) -> tuple[Array, Array | None]:
        block = block if mass is None else block[mass > 0]
        block = block if (weights := matrix.weights_of(block)) is None else block[weights > 0]
        signed = margins(block)
        return signed, None if mass is None else np.ones_like(signed[:, 0])

    rows = Rows(Mapped(source_of(matrix.sample), signed_rows, scales.shape[1]))
    if rows.n_rows > SUBSAMPLE_SIZE:
        # No direction separates all rows if none separates some that span the space.
        some = solve_program(Program(rows.on(rows.source.subsample(SUBSAMPLE_SIZE)), EL), "newton")
        if some.status is Status.OPTIMAL and some.rank == rows.n_columns:
            return
    if (direction := solve_program(Program(rows, EL), "newton").direction) is None:
        return
    shares = np.abs(scales @ direction)
    involved = [repr(names[j]) for j in np.flatnonzero(shares > 1e-3 * shares.max())]
    raise InputError(
        f"separation: a combination of {', '.join(involved)} predicts {matrix.names[RESPONSE]!r} "
        "perfectly in some or all rows, so the estimate is infinite. Drop or merge such terms"
    )
