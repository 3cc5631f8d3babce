"""A convex quadratic with an ℓ1 penalty: x′Hx/2 − b′x + Σ levelⱼ|xⱼ|.

Coordinate descent finds the signs, and a Newton step on them finds the values. Either alone is slow
when about as many coordinates are in use as H has rank.
"""

from functools import cache
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled

_MOST_ROUNDS = 40


def minimize_lasso(
    hessian: Array, linear: Array, levels: Array, start: Array, tolerance: float
) -> tuple[Array, bool]:
    """Return a point no worse than `start`, and whether it is the minimum.

    It is, once no `excess` is above `tolerance` times the root of its diagonal entry of H.
    """
    hessian, point = np.ascontiguousarray(hessian, float), np.array(start, dtype=float)
    levels, limits = np.array(levels, dtype=float), tolerance * np.sqrt(np.diagonal(hessian))
    for round_ in range(_MOST_ROUNDS):
        slopes = linear - hessian @ point
        if round_ and np.all(excess(slopes, point, levels) <= limits):
            return point, True
        # These sweeps cost about as much as the factorization that they may save.
        if not _kernel()(hessian, levels, tolerance / 4, 10 + len(point) // 8, point, slopes):
            _step_on_signs(hessian, levels, point, slopes)
    return point, False


def sweep_lasso(matrix: Array, linear: Array, levels: Array, start: Array) -> Array:
    """Find roughly, by coordinate descent alone, the x that is a minimum if H is symmetric.

    Otherwise it solves the equations Hx = b, less the penalty's subgradient.
    """
    point, used = np.array(start, dtype=float), np.flatnonzero(start)
    slopes, diagonal = linear - matrix[:, used] @ point[used], np.diagonal(matrix)
    size = np.max(np.abs(linear) / np.sqrt(np.where(diagonal > 0, diagonal, np.inf)))
    _kernel()(np.ascontiguousarray(matrix.T), np.array(levels), 1e-4 * size, 200, point, slopes)
    return point


def excess(slopes: Array, point: Array, levels: Array) -> Array:
    """Return the distance of each downhill slope from the penalty's subdifferential."""
    free = np.maximum(np.abs(slopes) - levels, 0.0)
    return np.where(point == 0, free, np.abs(slopes - levels * np.sign(point)))


def _sweep(
    hessian: Array, levels: Array, tolerance: float, count: int, point: Array, slopes: Array
) -> bool:
    """Run coordinate descent in place, and say whether it has settled."""
    for _ in range(count):
        largest = 0.0
        for j in range(len(point)):
            row = hessian[j]
            if not row[j] > 0:
                continue
            free = point[j] * row[j] + slopes[j]
            new = np.sign(free) * max(abs(free) - levels[j], 0.0) / row[j]
            step, point[j] = new - point[j], new
            if step != 0:
                for k in range(len(point)):
                    slopes[k] -= step * row[k]
                largest = max(largest, step * step * row[j])
        if largest <= tolerance * tolerance:
            return True
    return False


@cache
def _kernel() -> Any:
    import numba

    vector, number = numba.float64[::1], numba.float64
    return compiled(_sweep, (numba.float64[:, ::1], vector, number, numba.int64, vector, vector))


def _step_on_signs(hessian: Array, levels: Array, point: Array, slopes: Array) -> None:
    """Go to the minimum with the present signs, holding at zero each coordinate that gets there."""
    from scipy.linalg.blas import dtrsv

    used = np.flatnonzero((point != 0) | (levels == 0))
    block, values = hessian[used][:, used], point[used]
    block[np.diag_indices_from(block)] *= 1 + 1e-12  # Along a flat direction, a zero ends the step.
    try:
        upper = np.linalg.cholesky(block).T
    except np.linalg.LinAlgError:
        return
    if not used.size:
        return

    def solved(vector: Array) -> Array:
        return dtrsv(upper, dtrsv(upper, vector, trans=1))

    signs = np.sign(values) * (levels[used] > 0)
    step = solved(slopes[used] - levels[used] * signs)
    held = np.empty_like(block)  # The inverse on the free coordinates is H⁻¹ less held′held.
    for count in range(len(used)):
        rates = step * signs
        room = np.divide(values * signs, -rates, out=np.full(len(used), np.inf), where=rates < 0)
        first = int(room.argmin())
        values += min(room[first], 1.0) * step
        if room[first] >= 1:
            break
        column = solved(np.eye(1, len(used), first)[0]) - held[:count, first] @ held[:count]
        values[first] = signs[first] = 0.0
        if not column[first] > 0:
            break
        held[count] = column / np.sqrt(column[first])
        step = (1 - room[first]) * (step - column * step[first] / column[first])
        step[(signs == 0) & (levels[used] > 0)] = 0.0
    move = values - point[used]
    rise = levels[used] @ (np.abs(values) - np.abs(point[used]))
    if move @ (block @ move / 2 - slopes[used]) + rise <= 0:  # Rounding can spoil the updates.
        point[used] = values
