"""A first guess for the solver, from passes that need no Hessian.

With dozens of margins a Hessian costs several gradients. The covariance is known already and is
the Hessian at zero, so a few BFGS steps from it leave the solver one step, which certifies them.
SciPy's BFGS is slower here, because its line search needs the objective as well as the gradient.
"""

import numpy as np

from elinfer.arrays import Array
from elinfer.program.blocks import Block
from elinfer.program.divergences import ET
from elinfer.program.problem import Program

_FEWEST_COLUMNS, _FEWEST_CELLS = 16, 500_000
_MOST_PASSES = 20
#: The squared length of a step, relative to the first, after which one Newton step is enough.
_NEAR_ENOUGH = 2e-9


def quasi_newton_start(program: Program) -> Array | None:
    """Return λ and γ near the optimum of an unpenalized program, or None if it would not pay."""
    rows, source = program.rows, program.rows.source
    if source.moments is None or rows.n_columns < _FEWEST_COLUMNS or source.is_sparse:
        return None
    if rows.n_rows * rows.n_columns < _FEWEST_CELLS:
        return None
    mean = source.moments[0] - (0.0 if rows.shift is None else rows.shift)
    hessian = np.block([[rows.second_moment(), mean[:, None]], [mean, 1.0]])
    scales = np.sqrt(np.diagonal(hessian))
    inverse = np.linalg.pinv(hessian / scales / scales[:, None], hermitian=True)
    inverse = inverse / scales / scales[:, None]
    point, gradient = np.zeros(program.size), -np.append(mean, 0.0)
    step = inverse @ gradient
    first = gradient @ step
    for _ in range(_MOST_PASSES):
        if not gradient @ step > _NEAR_ENOUGH * first:
            return point + step
        new_gradient = _gradient(program, point + step)
        # The slope along the step has turned, and grown: that is far past the top.
        if not (np.isfinite(new_gradient).all() and new_gradient @ step > -gradient @ step):
            step = step / 2
            continue
        if program.divergence == ET:  # γ only rescales these weights, so its best value is known.
            total = 1 - new_gradient[-1]
            step[-1] -= np.log(total)
            new_gradient = np.append(new_gradient[:-1] / total, 0.0)
        inverse = _updated(inverse, step, gradient - new_gradient)
        point, gradient = point + step, new_gradient
        step = inverse @ gradient
    return point


def _gradient(program: Program, point: Array) -> Array:
    (multiplier, offset), divergence = program.split(point), program.divergence

    def sums(block: Block) -> Array:
        with np.errstate(all="ignore"):
            weights = block.mass * divergence.weight(block.scores(multiplier) + offset)
            return np.append(block.weighted_sum(weights), weights.sum())

    gradient = -program.rows.average(sums)
    gradient[-1] += 1
    return gradient


def _updated(inverse: Array, step: Array, change: Array) -> Array:
    curvature = step @ change
    if not curvature > 0:
        return inverse
    turn = np.eye(len(step)) - np.outer(step, change) / curvature
    return turn @ inverse @ turn.T + np.outer(step, step) / curvature
