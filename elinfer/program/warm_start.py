"""A first guess from a subsample, so that few passes over tall data remain."""

from dataclasses import replace

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import SUBSAMPLE_SIZE
from elinfer.program import newton
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.program.smooth import run_newton


def subsample_start(program: Program) -> Array | None:
    """Solve on a subsample that is given the mean and covariance of all rows.

    A plain subsample would do harm near the truth, where its own noise exceeds the multiplier.
    """
    rows = program.rows
    if rows.source.moments is None or rows.n_rows < 10 * SUBSAMPLE_SIZE:
        return None
    mean, covariance = rows.source.moments
    matrix, mass = rows.source.subsample(SUBSAMPLE_SIZE).whole()
    centred = Rows.of(matrix, mass).centred()
    try:
        own_root, root = np.linalg.cholesky([centred.second_moment(), covariance])
    except np.linalg.LinAlgError:
        return None
    block = centred.transformed(np.linalg.solve(own_root.T, root.T)).whole()
    matched = rows.on(Rows.of(block.dense + mean, block.mass).source)
    result = run_newton(replace(program, rows=matched, total=0.0))
    return result.point if result.code == newton.CONVERGED else None
