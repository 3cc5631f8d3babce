"""Where zero lies in the convex hull of the rows, with a proof.

Empirical likelihood finds the analytic centre of the feasible weights. If zero is inside, it
converges. If not, its multiplier runs off along a separating direction, and the rows that keep
their weight are the face that holds zero. The direction is then made exact and checked.
"""

import math

import numpy as np

from elinfer.arrays import Array
from elinfer.program import basis, newton
from elinfer.program.blocks import Block
from elinfer.program.divergences import EL
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.program.smooth import NewtonResult, preconditioned_runs

#: A row whose angle to a hyperplane is below this lies in it: the rest is rounding.
_FLAT = 1e-13


def locate(rows: Rows) -> tuple[NewtonResult, Array | None]:
    """Return EL's last iterate and, unless zero is inside, a direction that proves it is not.

    The columns must be independent and of unit size.
    """
    for result in preconditioned_runs(Program(rows, EL)):
        if result.code == newton.SEPARATED:
            return result, result.point / np.linalg.norm(result.point)
        direction = _separating_direction(rows, result.point)
        if direction is not None or result.code == newton.CONVERGED:
            break
    return result, direction


def face(rows: Rows, direction: Array) -> Rows:
    """Return the rows that lie in the hyperplane normal to a unit direction."""
    return rows.restricted(lambda block: _cosines(block, direction) >= -_tolerance(direction))


def _tolerance(direction: Array) -> float:
    return _FLAT * math.sqrt(len(direction))


def _lengths(block: Block) -> Array:
    return np.sqrt(np.maximum(block.squared_norms(), 1e-300))


def _cosines(block: Block, direction: Array) -> Array:
    return block.scores(direction) / _lengths(block)


def _range(rows: Rows, values: basis.RowWeights) -> tuple[float, float]:
    def extremes(block: Block) -> Array:
        found = values(block)
        return np.array([-found.min(initial=math.inf), found.max(initial=-math.inf)])

    depth, height = rows.fold(extremes, np.maximum)
    return -depth, height


def _separating_direction(rows: Rows, multiplier: Array) -> Array | None:
    lowest, _ = _range(rows, lambda block: block.scores(multiplier))
    if not -math.inf < lowest < -100:
        return None
    # Scores off the face double with every step, and those on it stay put.
    cutoff = -math.sqrt(-lowest)

    def on_face(block: Block) -> Array:
        return (block.scores(multiplier) > cutoff) / _lengths(block)

    direction = multiplier / np.linalg.norm(multiplier)
    span = _span(rows, on_face)
    for _ in range(2):  # The second pass removes the rounding of the first.
        direction = direction - span.T @ (span @ direction)
    if np.linalg.norm(direction) < 0.5:
        return None
    direction /= np.linalg.norm(direction)
    low, high = _range(rows, lambda block: _cosines(block, direction))
    return direction if high <= _tolerance(direction) < -low else None


def _span(rows: Rows, scales: basis.RowWeights) -> Array:
    """Return orthonormal rows that span the scaled rows."""
    if basis.keeps_sparse(rows):
        gram = rows.fold(lambda block: block.weighted_gram(scales(block) ** 2), np.add)
        values, vectors = np.linalg.eigh(gram)
        return vectors[:, values > 1e-12 * values[-1]].T
    _, values, vectors = np.linalg.svd(basis.r_factor(rows, scales), full_matrices=False)
    return vectors[values > _FLAT * values[0]]
