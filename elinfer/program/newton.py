"""Newton's method with a line search, for the dual of the program.

The same source runs interpreted, on any object with the members of `DualObjective`, and compiled,
inside the kernels, which supply their own `evaluate` and `newton_step`.
"""

import math
from typing import Any, Protocol

import numpy as np

from elinfer.arrays import Array

CONVERGED, SEPARATED, INFEASIBLE, ILL_CONDITIONED, STALLED = range(5)

#: A pivot below this share of its diagonal entry has lost too many digits to be trusted.
SMALLEST_PIVOT = 1e-10
#: A column this small, relative to the shift that produced it, may be nothing but rounding.
SHIFT_NOISE = 1e-12
# Convergence is quadratic, so the last step leaves an error of about this size.
_SQUARED_STEP_TOLERANCE = 1e-10
# Newton's model holds if a step keeps this share of the curvature. A fading row keeps 1/e to 1/2.
_STEADY = 0.9
_MAX_DAMPED_STEPS = 8
_MAX_HALVINGS = 60


class DualObjective(Protocol):
    """The dual, target′λ + Σ mass·gain(λ′g) − Σ ridge·λ²/2, as `maximize` needs it."""

    total: float
    target: Array
    ridge: Array
    #: Whether the last multiplier is that of Σq = 1.
    has_intercept: bool
    #: Whether a direction with every score negative ends the search.
    can_separate: bool
    #: No feasible weights cost more than this.
    largest_cost: float
    #: The size that rounding alone gives to the second moment of a column.
    noise: Array

    def evaluate(self, point: Array, gradient: Array, hessian: Array) -> tuple[float, float]: ...


def evaluate(objective: Any, point: Array, gradient: Array, hessian: Array) -> tuple[float, float]:
    """Return the sum over rows and the largest score; write its gradient and negated Hessian."""
    return objective.evaluate(point, gradient, hessian)


def newton_step(hessian: Array, gradient: Array, floor: Array, factor: Array, step: Array) -> bool:
    """Solve for the step by Cholesky's method, or return False if a pivot is too small."""
    from scipy.linalg.blas import dtrsv

    try:  # SciPy's factorization would wake a second pool of threads, to fight with NumPy's.
        upper = np.linalg.cholesky(hessian).T
    except np.linalg.LinAlgError:
        return False
    smallest = np.maximum(SMALLEST_PIVOT * np.diagonal(hessian), floor)
    if not np.all(np.diagonal(upper) ** 2 > smallest):
        return False
    step[:] = dtrsv(upper, dtrsv(upper, gradient, trans=1))
    return True


def _dual(objective: Any, point: Array, gradient: Array, hessian: Array) -> tuple[float, float]:
    value, top = evaluate(objective, point, gradient, hessian)
    for j in range(len(point)):
        shrink = objective.ridge[j] * point[j]
        value += (objective.target[j] - shrink / 2) * point[j]
        gradient[j] += objective.target[j] - shrink
        hessian[j, j] += objective.ridge[j]
    return value, top


def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for j in range(len(left)):
        total += left[j] * right[j]
    return total


def _squared_length(vector: Array, metric: Array) -> float:
    total = 0.0
    for j in range(len(vector)):
        total += metric[j] * vector[j] * vector[j]
    return total


def _move(point: Array, direction: Array, distance: float, destination: Array) -> None:
    for j in range(len(point)):
        destination[j] = point[j] + distance * direction[j]


def _separates(objective: Any, point: Array, top: float, squared_length: float) -> bool:
    """Whether the dual rises without end, or to its limit, along the multiplier."""
    margin = 1e-9 * (1 + math.sqrt(squared_length / objective.total))
    lift = _dot(objective.target, point) / objective.total
    if objective.has_intercept:
        return top < lift - margin
    return top < -margin and lift >= 0


def maximize(
    objective: Any, point: Array, max_iterations: int, vectors: Array, matrices: Array
) -> tuple[int, float, int]:
    """Maximize from `point`, in place. Return how it ended, the dual's value and the step count.

    `vectors` (6×d) and `matrices` (2×d×d) are scratch space.
    """
    gradient, step, trial, metric, no_floor, diagonal = (
        vectors[0], vectors[1], vectors[2], vectors[3], vectors[4], vectors[5]
    )  # fmt: skip
    hessian, factor = matrices[0], matrices[1]
    value, top = _dual(objective, point, gradient, hessian)
    for shrinkage in (0.5, 1.0):  # A warm start must beat λ = 0, where the dual is 0.
        if not value >= -1e-3:
            _move(point, point, -shrinkage, point)
            value, top = _dual(objective, point, gradient, hessian)
    for j in range(len(point)):
        metric[j], no_floor[j], diagonal[j] = hessian[j, j], 0.0, math.inf
    rounding = 1e-20 * objective.total
    damped_steps = 0

    for iteration in range(max_iterations):
        length = _squared_length(point, metric)
        if objective.can_separate and _separates(objective, point, top, length):
            return SEPARATED, value, iteration
        if value > objective.largest_cost:
            return INFEASIBLE, value, iteration
        is_steady = True
        for j in range(len(point)):
            is_steady &= hessian[j, j] >= _STEADY * diagonal[j]
            diagonal[j] = hessian[j, j]
        floor = objective.noise if iteration == 0 else no_floor
        is_exact = newton_step(hessian, gradient, floor, factor, step)
        if not is_exact:
            damped_steps += 1
            for j in range(len(point)):
                hessian[j, j] += 1e-8 * (hessian[j, j] + metric[j])
            gives_up = iteration == 0 or damped_steps > _MAX_DAMPED_STEPS
            if gives_up or not newton_step(hessian, gradient, no_floor, factor, step):
                return ILL_CONDITIONED, value, iteration

        # A small decrement alone proves nothing: it also vanishes as λ escapes to infinity, or
        # jams against the edge of φ's domain. The step and the duality gap must vanish too.
        # All three are tiny while a huge row that is losing its weight still fills the Hessian.
        decrement = _dot(gradient, step)
        if (
            is_exact
            and is_steady
            and decrement <= _SQUARED_STEP_TOLERANCE * min(abs(value), 1e3) + rounding
            and _squared_length(step, metric) <= _SQUARED_STEP_TOLERANCE * length + rounding
            and abs(_dot(gradient, point)) <= 1e-4 * abs(value) + rounding
        ):
            _move(point, step, 1.0, point)
            return CONVERGED, max(value + decrement / 2, 0.0), iteration + 1

        distance, slack = 2.0, 1e-14 * (abs(value) + objective.total)
        for halving in range(_MAX_HALVINGS + 1):
            if halving == _MAX_HALVINGS:
                return STALLED, value, iteration
            distance /= 2
            _move(point, step, distance, trial)
            trial_value, top = _dual(objective, trial, gradient, hessian)
            if trial_value >= value + 1e-4 * distance * decrement - slack:
                break
        _move(trial, step, 0.0, point)
        value = trial_value
    return STALLED, value, max_iterations


#: What the kernels compile of this module.
COMPILED = (_dual, _dot, _squared_length, _move, _separates, maximize)
