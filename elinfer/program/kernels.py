"""Compiled passes for the Cressie–Read family on dense rows.

Rows are first gathered into columns, so that every loop over them vectorizes.
"""

import math
from collections import namedtuple
from functools import cache
from typing import Any

import numba
import numpy as np
from numba.extending import overload, register_jitable

from elinfer.arrays import Array
from elinfer.compilation import OPTIONS, compiled
from elinfer.program import newton
from elinfer.program.newton import SHIFT_NOISE

_TILE = 256

inlined = register_jitable(_nrt=False, **OPTIONS)
for _function in newton.COMPILED:
    inlined(_function)

_CompiledDual = namedtuple(
    "_CompiledDual",
    "total target ridge has_intercept can_separate largest_cost noise "
    "columns count has_unit_mass alpha is_signed scratch",
)
# The rows of `scratch`.
_MASS, _WEIGHT, _CURVATURE, _PRODUCT = range(4)


@inlined
def _gather(matrix: Array, shift: Array, mass: Array, columns: Array, scratch: Array) -> int:
    """Copy the shifted rows that have mass into `columns`, and count them."""
    count = 0
    for i in range(matrix.shape[0]):
        for j in range(matrix.shape[1]):
            columns[j, count] = matrix[i, j] - shift[j]
        scratch[_MASS, count] = mass[i] if len(mass) else 1.0
        count += scratch[_MASS, count] > 0
    return count


@inlined
def _sum_of_logs(values: Array, count: int) -> float:
    """Take one logarithm for every eight values; they are far from overflow."""
    total, stride = 0.0, count // 8
    for i in range(stride):
        product = 1.0
        for k in range(8):
            product *= values[i + k * stride]
        total += math.log(product)
    product = 1.0
    for i in range(8 * stride, count):
        product *= values[i]
    return total + math.log(product)


@inlined
def _weigh(scratch: Array, count: int, has_unit_mass: bool, alpha: float, is_signed: bool) -> float:
    """Turn the scores into weights and curvatures, times the masses, and return the gain."""
    mass, weight = scratch[_MASS], scratch[_WEIGHT]
    curvature, score = scratch[_CURVATURE], scratch[_PRODUCT]
    gain = 0.0
    if alpha == 0:
        for i in range(count):
            score[i] = 1 - score[i]
            inverse = 1 / score[i]
            weight[i], curvature[i] = mass[i] * inverse, mass[i] * inverse * inverse
        if has_unit_mass:
            return _sum_of_logs(score, count)
        for i in range(count):
            gain += mass[i] * math.log(score[i])
    elif alpha == 2:
        for i in range(count):
            x = score[i] if is_signed else max(score[i], -1.0)
            weight[i] = mass[i] * (1 + x)
            curvature[i] = mass[i] if is_signed or x > -1 else 0.0
            gain -= mass[i] * (x + x * x / 2)
    elif alpha == 0.5:
        for i in range(count):
            root = 2 / (2 - score[i])
            weight[i], curvature[i] = mass[i] * root * root, mass[i] * root * root * root
            gain -= mass[i] * score[i] * root
    elif alpha == 1:
        for i in range(count):
            weight[i] = curvature[i] = mass[i] * math.exp(score[i])
            gain += mass[i] - weight[i]
    else:
        for i in range(count):
            bracket = max((alpha - 1) * score[i], -1.0)
            rise = math.expm1(alpha / (alpha - 1) * math.log1p(bracket))
            inverse = 1 / (1 + bracket) if bracket > -1 else 0.0
            weight[i] = mass[i] * (1 + rise) * inverse
            curvature[i] = weight[i] * inverse
            gain -= mass[i] * rise / alpha
    return gain


@inlined
def _add_derivatives(
    columns: Array, count: int, scratch: Array, gradient: Array, hessian: Array
) -> None:
    """Add to the gradient and to the Hessian's lower triangle."""
    weight, curvature, product = scratch[_WEIGHT], scratch[_CURVATURE], scratch[_PRODUCT]
    for j in range(len(gradient)):
        column, moment, square = columns[j], 0.0, 0.0
        for i in range(count):
            moment += weight[i] * column[i]
            product[i] = curvature[i] * column[i]
            square += product[i] * column[i]
        gradient[j] -= moment
        hessian[j, j] += square
        for k in range(0, j - 3, 4):  # Four at a time, to save loads.
            a, b, c, d = columns[k], columns[k + 1], columns[k + 2], columns[k + 3]
            sum_a = sum_b = sum_c = sum_d = 0.0
            for i in range(count):
                sum_a += product[i] * a[i]
                sum_b += product[i] * b[i]
                sum_c += product[i] * c[i]
                sum_d += product[i] * d[i]
            hessian[j, k] += sum_a
            hessian[j, k + 1] += sum_b
            hessian[j, k + 2] += sum_c
            hessian[j, k + 3] += sum_d
        for k in range(j - j % 4, j):
            other, cross = columns[k], 0.0
            for i in range(count):
                cross += product[i] * other[i]
            hessian[j, k] += cross


@inlined
def _add_sums(
    columns: Array,
    count: int,
    scratch: Array,
    has_unit_mass: bool,
    alpha: float,
    is_signed: bool,
    point: Array,
    gradient: Array,
    hessian: Array,
) -> tuple[float, float]:
    """Add the gathered rows to the derivatives. Return their gain and their largest score."""
    score = scratch[_PRODUCT]
    for i in range(count):
        score[i] = 0.0
    for j in range(len(point)):
        column, coefficient = columns[j], point[j]
        for i in range(count):
            score[i] += coefficient * column[i]
    top = -math.inf
    for i in range(count):
        top = score[i] if score[i] > top else top
    if alpha < 1 and (1 - alpha) * top >= 1:
        return -math.inf, top
    gain = _weigh(scratch, count, has_unit_mass, alpha, is_signed)
    _add_derivatives(columns, count, scratch, gradient, hessian)
    return gain, top


@overload(newton.evaluate, jit_options={"_nrt": False, **OPTIONS})
def _compiled_evaluate(objective, point, gradient, hessian):  # type: ignore[no-untyped-def]
    def evaluate(objective, point, gradient, hessian):  # type: ignore[no-untyped-def]
        for j in range(len(point)):
            gradient[j] = 0.0
            for k in range(j + 1):
                hessian[j, k] = 0.0
        return _add_sums(
            objective.columns, objective.count, objective.scratch, objective.has_unit_mass,
            objective.alpha, objective.is_signed, point, gradient, hessian,
        )  # fmt: skip

    return evaluate


@overload(newton.newton_step, jit_options={"_nrt": False, **OPTIONS})
def _compiled_newton_step(hessian, gradient, floor, factor, step):  # type: ignore[no-untyped-def]
    def newton_step(hessian, gradient, floor, factor, step):  # type: ignore[no-untyped-def]
        size = len(gradient)
        for j in range(size):
            pivot, forward = hessian[j, j], gradient[j]
            for k in range(j):
                entry = hessian[j, k]
                for m in range(k):
                    entry -= factor[j, m] * factor[k, m]
                factor[j, k] = entry * factor[k, k]  # The diagonal holds reciprocals.
                pivot -= factor[j, k] * factor[j, k]
                forward -= factor[j, k] * step[k]
            if not pivot > max(newton.SMALLEST_PIVOT * hessian[j, j], floor[j], 1e-290):
                return False
            factor[j, j] = 1 / math.sqrt(pivot)
            step[j] = forward * factor[j, j]
        for j in range(size - 1, -1, -1):
            step[j] *= factor[j, j]
            for k in range(j):
                step[k] -= factor[j, k] * step[j]
        return True

    return newton_step


def _block_sums(
    matrix: Array,
    shift: Array,
    mass: Array,
    alpha: float,
    is_signed: bool,
    point: Array,
    gradient: Array,
    hessian: Array,
) -> tuple[float, float]:
    """Add one block of a tall matrix to the derivatives, in tiles that stay in the cache."""
    columns, scratch = np.empty((len(point), _TILE + 8)), np.empty((4, _TILE + 8))
    for i in range(_TILE):
        columns[-1, i] = 1.0
    gain, top = 0.0, -math.inf
    for start in range(0, len(matrix), _TILE):
        stop = start + _TILE
        count = _gather(matrix[start:stop], shift, mass[start:stop], columns, scratch)
        tile_gain, tile_top = _add_sums(
            columns, count, scratch, len(mass) == 0, alpha, is_signed, point, gradient, hessian
        )
        gain, top = gain + tile_gain, max(top, tile_top)
    return gain, top


def _solve_each(
    matrices: Array,
    shifts: Array,
    masses: Array,
    alpha: float,
    is_signed: bool,
    terms: Array,
    max_iterations: int,
    points: Array,
    results: Array,
) -> None:
    """Run Newton's method from each of `points`, and write its code, value and step count.

    The matrices, shifts and masses hold one entry for each point, or one for all. `terms` holds
    the target and the ridge, and has one more column than a matrix if there is an intercept.
    """
    n, d = matrices.shape[1:]
    size = points.shape[1]
    columns, scratch = np.empty((size, n + 1)), np.empty((4, n + 1))
    vectors, squares, noise = np.empty((6, size)), np.empty((2, size, size)), np.empty(size)
    can_separate = not is_signed and terms[1, 0] == 0
    noise[-1] = 0.0
    for i in range(n):
        columns[-1, i] = 1.0
    for b in range(len(points)):
        shift, mass = shifts[b % len(shifts)], masses[b % len(masses)]
        count = _gather(matrices[b % len(matrices)], shift, mass, columns, scratch)
        total = 0.0
        for i in range(count):
            total += scratch[_MASS, i]
        for j in range(d):
            noise[j] = total * (SHIFT_NOISE * shift[j]) * (SHIFT_NOISE * shift[j])
        objective = _CompiledDual(
            total, terms[0], terms[1], size > d, can_separate, math.inf, noise,
            columns, count, len(mass) == 0, alpha, is_signed, scratch,
        )  # fmt: skip
        results[b, 0], results[b, 1], results[b, 2] = newton.maximize(
            objective, points[b], max_iterations, vectors, squares
        )


def _input(ndim: int) -> Any:
    return numba.types.Array(numba.float64, ndim, "A", readonly=True)


_VECTOR, _TABLE, _DIVERGENCE = numba.float64[::1], numba.float64[:, ::1], (numba.float64, numba.b1)


# Each kernel is compiled, or loaded from disk, only when a problem first needs it.
@cache
def block_kernel() -> Any:
    inputs = _input(2), _input(1), _input(1)
    return compiled(_block_sums, (*inputs, *_DIVERGENCE, _VECTOR, _VECTOR, _TABLE))


@cache
def batch_kernel() -> Any:
    inputs = _input(3), _input(2), _input(2)
    return compiled(_solve_each, (*inputs, *_DIVERGENCE, _TABLE, numba.int64, _TABLE, _TABLE))
