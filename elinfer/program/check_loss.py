"""The exact minimum of the check loss, by a simplex method with long steps.

An interval takes dozens of these linear programs, each close to the last. SciPy's HiGHS cannot be
started near a solution; this method can, and then looks only at the rows near the plane.
"""

from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError

_PIVOTS_PER_COLUMN = 500
# For whitened columns and masses that add up to one.
_LEAST_SLOPE, _LEAST_PIVOT = 1e-13, 1e-9
_NO_ROWS = np.empty(0, dtype=int)


class Vertex(NamedTuple):
    """A solution, and the proof of it: scores that are orthogonal to the columns."""

    coefficients: Array
    #: The rows that the plane passes through.
    basis: Array
    #: The regression rank scores: prob above the plane, prob − 1 below, and between on it.
    scores: Array


def minimize_check_loss(
    x: Array, y: Array, mass: Array, probs: Array, start: Array | Vertex | None = None
) -> Vertex:
    """Minimize Σ mass·r·(prob − [r < 0]) for r = y − xb, with one prob for each row.

    The columns must be whitened, and y free of exact ties. `start` is a point near the solution
    or, better, the solution for nearly the same y.
    """
    (n, p), mass, basis = x.shape, mass / mass.sum(), _NO_ROWS
    size = n if start is None else 100 + 2 * int(np.sqrt(n * p))
    if isinstance(start, Vertex):
        basis, start = start.basis, np.linalg.solve(x[start.basis], y[start.basis])
    point = np.zeros(p) if start is None else start
    residuals = y - x @ point
    if p == 0:
        return Vertex(point, basis, probs - (residuals < 0))
    distances = np.abs(residuals)
    distances[basis] = -1.0
    while True:
        near = np.arange(n) if size >= n else np.sort(distances.argpartition(size)[:size])
        scores = probs - (residuals < 0)
        scores[near] = 0.0
        rows = x[near], residuals[near], mass[near], probs[near]
        found = _descend(*rows, (mass * scores) @ x, near.searchsorted(basis))
        # The other rows were taken to stay on their sides of the plane.
        if found is not None and np.all(scores * (residuals - x @ found.coefficients) >= 0):
            scores[near] = found.scores
            return Vertex(point + found.coefficients, near[found.basis], scores)
        if size >= n:
            raise ConvergenceError("the check loss has no minimum: the regressors are collinear")
        size *= 4


def _descend(
    x: Array, y: Array, mass: Array, probs: Array, pull: Array, basis: Array
) -> Vertex | None:
    """Follow the steepest edges from zero, with `pull` from other rows. None means unbounded."""
    p = x.shape[1]
    residuals, sides, point = y.copy(), np.where(y < 0, -1.0, 1.0), np.zeros(p)
    if len(basis):
        held, rises, sides[basis], n_vacant = x[basis], mass[basis] / 2, 0.0, 0
    else:  # The coordinates hold the point at first, and rows take their places one by one.
        held, rises, basis, n_vacant = np.eye(p), np.zeros(p), np.full(p, -1), p
    middle, halves = (mass * (probs - 0.5)) @ x + pull, x.T * (mass / 2)
    for pivot in range(_PIVOTS_PER_COLUMN * p):
        edges = np.linalg.inv(held)
        falls = (middle + halves @ sides) @ edges
        lengths, excess = np.sqrt((edges * edges).sum(axis=0)), np.abs(falls) - rises
        steepness = excess / lengths
        j = (steepness if pivot >= n_vacant else np.where(basis < 0, steepness, -1)).argmax()
        if pivot >= n_vacant and steepness[j] <= _LEAST_SLOPE:
            scores = probs - (sides < 0)
            scores[basis] += np.clip(-falls / mass[basis], -0.5, 0.5) - 0.5
            return Vertex(point, basis, scores)
        sign = 1.0 if falls[j] >= 0 else -1.0
        edge = sign * edges[:, j]
        moves = x @ edge
        (ahead,) = (moves * sides > _LEAST_PIVOT * lengths[j]).nonzero()
        # Each row that the plane passes makes the loss fall more slowly. Stop where it turns.
        ahead = ahead[(residuals[ahead] / moves[ahead]).argsort()]
        stop = np.abs(mass * moves)[ahead].cumsum().searchsorted(excess[j])
        if stop == len(ahead):
            return None
        row = ahead[stop]
        step = residuals[row] / moves[row]
        residuals -= step * moves
        point += step * edge
        sides[ahead[:stop]] *= -1
        if basis[j] >= 0:
            sides[basis[j]] = -sign
        basis[j], held[j], sides[row], rises[j] = row, x[row], 0.0, mass[row] / 2
    raise ConvergenceError("the simplex method for the check loss did not end")


def stable_range(x: Array, y: Array, vertex: Vertex, shift: Array) -> tuple[float, float]:
    """Return the t between which the scores stay as they are, if y becomes y − t·shift."""
    moves = shift - x @ np.linalg.solve(x[vertex.basis], shift[vertex.basis])
    moves *= np.abs(moves) > _LEAST_PIVOT * np.abs(shift).max()
    moves[vertex.basis] = 0.0
    rates = np.sign(vertex.scores) * moves / np.maximum(np.abs(y - x @ vertex.coefficients), 1e-200)
    return -1 / max(-rates.min(), 1e-200), 1 / max(rates.max(), 1e-200)
