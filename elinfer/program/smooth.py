"""Newton's method on a smooth program: compiled for small rows, in blocked passes for the rest."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, is_sparse
from elinfer.data.sources import InMemory
from elinfer.program import basis, newton
from elinfer.program.blocks import Block
from elinfer.program.divergences import Divergence
from elinfer.program.problem import Program
from elinfer.resources import require_memory

MAX_ITERATIONS = 60
_RUNS, _STEPS_PER_RUN = 12, 12
#: Up to here a whole problem stays in the cache of one core.
SMALL_CELLS = 2**17
# BLAS overtakes the compiled Hessian at about this width.
WIDEST_COMPILED = 64
NO_MASS = np.empty(0)
#: How many more small programs this process solves without the kernel. They take about as long as
#: loading it does, and a tenth of the time to compile it.
interpreted_left = 1500


class NewtonResult(NamedTuple):
    """Why Newton's method stopped, the dual's value there, and the multipliers with γ last."""

    code: int
    value: float
    point: Array
    iterations: int


def run_newton(
    program: Program, start: Array | None = None, max_iterations: int = MAX_ITERATIONS
) -> NewtonResult:
    """Maximize the dual, on the columns as they are. A ridge must be diagonal."""
    result, power = _run(program, start, max_iterations), program.divergence.power_kernel
    if result.code == newton.CONVERGED and power and power.alpha > 2:
        # Weights rise infinitely steeply from zero, so they settle a step later than the value.
        polished = _run(program, result.point, max_iterations)
        if polished.code == newton.CONVERGED:
            return polished._replace(iterations=result.iterations + polished.iterations)
    return result


def _run(program: Program, start: Array | None, max_iterations: int) -> NewtonResult:
    point = np.zeros(program.size) if start is None else np.array(start, dtype=float)
    rows, power, size = program.rows, program.divergence.power_kernel, program.size
    is_small = isinstance(rows.source, InMemory) and rows.n_rows * size <= SMALL_CELLS
    is_compiled = not is_small or _is_kernel_due(rows.n_rows * size)
    if power and is_small and is_compiled and size <= WIDEST_COMPILED:
        from elinfer.program import kernels

        matrix, shift, mass = _kernel_inputs(rows.whole())
        result = np.empty((1, 3))
        kernels.batch_kernel()(
            matrix[None], shift[None], mass[None], *power, program.terms(), max_iterations,
            point[None], result,
        )  # fmt: skip
        code, value, iterations = result[0].tolist()
        return NewtonResult(int(code), value, point, int(iterations))
    require_memory(size, size, "Newton's method", copies=8)
    dual = _BlockwiseDual(program, is_compiled)
    scratch = np.empty((6, size)), np.empty((2, size, size))
    with np.errstate(all="ignore"):
        code, value, iterations = newton.maximize(dual, point, max_iterations, *scratch)
    return NewtonResult(code, float(value), point, iterations)


def _is_kernel_due(cells: int) -> bool:
    global interpreted_left
    interpreted_left -= 1 + cells // 10_000
    return interpreted_left < 0


def _kernel_inputs(block: Block) -> tuple[Array, Array, Array]:
    matrix, shift = (block.dense, None) if is_sparse(block.matrix) else (block.matrix, block.shift)
    return (
        np.asarray(matrix, dtype=float),
        np.zeros(matrix.shape[1]) if shift is None else shift,
        NO_MASS if block.has_unit_mass else block.mass,
    )


class _BlockwiseDual:
    """The dual as a `newton.DualObjective`, summed over the blocks of any source."""

    def __init__(self, program: Program, is_compiled: bool) -> None:
        self.program, self.total, self.is_compiled = program, program.total, is_compiled
        self.target, self.ridge = program.terms()
        self.has_intercept = program.probability
        self.can_separate = program.penalty is None and program.divergence.weight_range[0] >= 0
        self.largest_cost = program.largest_cost()
        self.noise, rows = np.zeros(program.size), program.rows
        if rows.shift is not None and rows.basis is None and program.penalty is None:
            self.noise[: rows.n_columns] = rows.total * (newton.SHIFT_NOISE * rows.shift) ** 2

    def evaluate(self, point: Array, gradient: Array, hessian: Array) -> tuple[float, float]:
        task = partial(_block_sums, self.program.divergence, point.copy(), self.is_compiled)
        gain, top, gradient[:], hessian[:] = self.program.rows.fold(task, _join_sums)
        return gain, top


def _join_sums(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return left[0] + right[0], max(left[1], right[1]), left[2] + right[2], left[3] + right[3]


def _block_sums(
    divergence: Divergence, point: Array, is_compiled: bool, block: Block
) -> tuple[float, float, Array, Array]:
    """Return a block's gain, largest score, gradient, and negated Hessian (lower triangle)."""
    size, d = len(point), block.matrix.shape[1]
    gradient, hessian = np.zeros(size), np.zeros((size, size))
    is_compiled &= isinstance(block.matrix, np.ndarray) and size <= WIDEST_COMPILED
    if is_compiled and (power := divergence.power_kernel):
        from elinfer.program import kernels

        gain, top = kernels.block_kernel()(*_kernel_inputs(block), *power, point, gradient, hessian)
        return gain, top, gradient, hessian
    scores = block.scores(point[:d]) + point[d:].sum()
    # No sum is looked at before the last is asked for, so that a device finds them together.
    with np.errstate(all="ignore"):
        gain, top = block.mass @ divergence.gain(scores), scores.max(initial=-math.inf)
        if isinstance(gain, float) and not math.isfinite(gain):
            return -math.inf, top, gradient, hessian
        weights = block.mass * divergence.weight(scores)
        curvatures = block.mass * divergence.curvature(scores)
        moment, gram = block.weighted_sum(weights), block.weighted_gram(curvatures)
        if size > d:
            carried, cross, bent = weights.sum(), block.weighted_sum(curvatures), curvatures.sum()
            gradient[d], hessian[d] = -carried, np.append(cross, bent)
    gradient[:d], hessian[:d, :d] = -moment, gram
    return float(gain) if math.isfinite(gain) else -math.inf, top, gradient, hessian


def preconditioned_runs(program: Program) -> Iterator[NewtonResult]:
    """Yield the end of each of several short runs, each in a basis that whitens its first Hessian.

    Near the hull's boundary the Hessian's condition number passes 10¹⁸ in any fixed basis.
    """
    current, point, iterations, d = program, np.zeros(program.size), 0, program.rows.n_columns
    coordinates = None
    for _ in range(_RUNS):
        if iterations and not basis.keeps_sparse(program.rows):
            whitening = _whiten_hessian(current, point)
            if whitening.rank == d:
                point[:d] = whitening.root @ point[:d]
                coordinates = (
                    whitening.basis if coordinates is None else coordinates @ whitening.basis
                )
                current = basis.change_basis(program, coordinates)
        code, value, point, steps = run_newton(current, point, _STEPS_PER_RUN)
        iterations += max(steps, 1)
        multiplier = point[:d] if coordinates is None else coordinates @ point[:d]
        yield NewtonResult(code, value, np.append(multiplier, point[d:]), iterations)


def _whiten_hessian(program: Program, point: Array) -> basis.Whitening:
    (multiplier, offset), divergence = program.split(point), program.divergence
    # Where weights can stop at a bound, a little of the old metric keeps the full rank.
    floor = 1e-8 if (power := divergence.power_kernel) and power.alpha > 1 else 1e-30
    return basis.whiten(
        program.rows,
        lambda b: b.mass * (divergence.curvature(b.scores(multiplier) + offset) + floor),
    )
