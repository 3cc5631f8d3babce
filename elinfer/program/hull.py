"""Where zero lies in the convex hull of the rows, with a proof.

Empirical likelihood finds the analytic centre of the feasible weights. If zero is inside, it
converges. If not, its multiplier runs off along a separating direction, and the rows that keep
their weight are the face that holds zero. The direction is then made exact and checked.
"""

import math
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.program import basis, newton
from elinfer.program.blocks import Block
from elinfer.program.divergences import EL
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.program.smooth import Climb, Recentred

#: A row whose angle to a hyperplane is below this lies in it: the rest is rounding.
_FLAT = 1e-13


class Location(NamedTuple):
    """The end of EL's climb and, unless zero is inside, a direction that proves it is not."""

    centre: Climb
    direction: Array | None = None


def locate(rows: Rows) -> Location:
    """Locate zero among rows whose columns are independent and of unit size."""
    search = Recentred(Program(rows, EL))
    for _ in range(search.ROUNDS):
        centre = search.advance()
        if centre.code == newton.SEPARATED:
            return Location(centre, centre.point / np.linalg.norm(centre.point))
        if (direction := _separating_direction(rows, centre.point)) is not None:
            return Location(centre, direction)
        if centre.code == newton.CONVERGED:
            break
    return Location(centre)


def face(rows: Rows, direction: Array) -> Rows:
    """Return the rows that lie in the hyperplane normal to a unit direction."""
    return rows.restricted(lambda block: _cosines(block, direction) >= -_tolerance(direction))


def _tolerance(direction: Array) -> float:
    return _FLAT * math.sqrt(len(direction))


def _lengths(block: Block) -> Array:
    return np.sqrt(np.maximum(block.squared_norms(), 1e-300))


def _cosines(block: Block, direction: Array) -> Array:
    return block.scores(direction) / _lengths(block)


def _range(values: Array) -> tuple[float, float]:
    return values.min(initial=math.inf), values.max(initial=-math.inf)


def _widest(left: tuple[float, float], right: tuple[float, float]) -> tuple[float, float]:
    return min(left[0], right[0]), max(left[1], right[1])


def _separating_direction(rows: Rows, multiplier: Array) -> Array | None:
    lowest, _ = rows.fold(lambda block: _range(block.scores(multiplier)), _widest)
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
    low, high = rows.fold(lambda block: _range(_cosines(block, direction)), _widest)
    return direction if high <= _tolerance(direction) < -low else None


def _span(rows: Rows, scales: basis.RowWeights) -> Array:
    """Return orthonormal rows that span the scaled rows."""
    if basis.keeps_sparse(rows):
        gram = rows.fold(lambda block: block.weighted_gram(scales(block) ** 2), np.add)
        values, vectors = np.linalg.eigh(gram)
        return vectors[:, values > 1e-12 * values[-1]].T
    _, values, vectors = np.linalg.svd(basis.triangle(rows, scales), full_matrices=False)
    return vectors[values > _FLAT * values[0]]
