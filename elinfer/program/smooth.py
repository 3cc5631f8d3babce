"""Newton's method on a smooth program: compiled for small rows, in blocked passes for the rest."""

import math
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, is_sparse
from elinfer.program import basis, kernels, newton
from elinfer.program.blocks import Block
from elinfer.program.divergences import Divergence
from elinfer.program.problem import Program
from elinfer.program.sources import InMemory
from elinfer.resources import require_memory

MAX_ITERATIONS = 60
#: Up to here a whole problem stays in the cache of one core.
SMALL_CELLS = 2**17
# BLAS overtakes the compiled Hessian at about this width.
WIDEST_COMPILED = 64
NO_MASS = np.empty(0)


class Climb(NamedTuple):
    """How the driver ended: its code, the dual's value, and the multipliers with γ last."""

    code: int
    value: float
    point: Array
    iterations: int


def climb(
    program: Program, start: Array | None = None, max_iterations: int = MAX_ITERATIONS
) -> Climb:
    """Run the driver once, on the columns as they are. A ridge must be diagonal."""
    result, power = _run(program, start, max_iterations), program.divergence.power_kernel
    if result.code == newton.CONVERGED and power and power.alpha > 2:
        # Weights rise infinitely steeply from zero, so they settle a step later than the value.
        polished = _run(program, result.point, max_iterations)
        if polished.code == newton.CONVERGED:
            return polished._replace(iterations=result.iterations + polished.iterations)
    return result


def _run(program: Program, start: Array | None, max_iterations: int) -> Climb:
    point = np.zeros(program.size) if start is None else np.array(start, dtype=float)
    rows, power, size = program.rows, program.divergence.power_kernel, program.size
    if (
        power
        and isinstance(rows.source, InMemory)
        and rows.n_rows * size <= SMALL_CELLS
        and size <= WIDEST_COMPILED
    ):
        matrix, shift, mass = _kernel_inputs(rows.whole())
        result = np.empty((1, 3))
        kernels.batch_kernel()(
            matrix[None], shift[None], mass[None], *power, program.terms(), max_iterations,
            point[None], result,
        )  # fmt: skip
        code, value, iterations = result[0].tolist()
        return Climb(int(code), value, point, int(iterations))
    require_memory(size, size, "Newton's method", copies=8)
    with np.errstate(all="ignore"):
        code, value, iterations = newton.maximize(
            _Blocked(program), point, max_iterations, np.empty((5, size)), np.empty((2, size, size))
        )
    return Climb(code, float(value), point, iterations)


def _kernel_inputs(block: Block) -> tuple[Array, Array, Array]:
    matrix, shift = (block.dense, None) if is_sparse(block.matrix) else (block.matrix, block.shift)
    return (
        np.asarray(matrix, dtype=float),
        np.zeros(matrix.shape[1]) if shift is None else shift,
        NO_MASS if block.has_unit_mass else block.mass,
    )


class _Blocked:
    """The driver's objective, as sums over the blocks of any source."""

    def __init__(self, program: Program) -> None:
        self.program, self.total = program, program.total
        self.target, self.ridge = program.terms()
        self.has_intercept = program.probability
        self.can_separate = program.penalty is None and program.divergence.weight_range[0] >= 0
        self.ceiling = program.ceiling()
        self.noise, rows = np.zeros(program.size), program.rows
        if rows.shift is not None and rows.basis is None and program.penalty is None:
            self.noise[: rows.n_columns] = rows.total * (kernels.SHIFT_NOISE * rows.shift) ** 2

    def evaluate(self, point: Array, gradient: Array, hessian: Array) -> tuple[float, float]:
        task = partial(block_sums, divergence=self.program.divergence, point=point.copy())
        gain, top, gradient[:], hessian[:] = self.program.rows.fold(task, _join_sums)
        return gain, top


def _join_sums(left: tuple[Any, ...], right: tuple[Any, ...]) -> tuple[Any, ...]:
    return left[0] + right[0], max(left[1], right[1]), left[2] + right[2], left[3] + right[3]


def block_sums(
    block: Block, divergence: Divergence, point: Array
) -> tuple[float, float, Array, Array]:
    """Return a block's gain, largest score, gradient, and negated Hessian (lower triangle)."""
    size, d = len(point), block.matrix.shape[1]
    gradient, hessian = np.zeros(size), np.zeros((size, size))
    if (
        (power := divergence.power_kernel)
        and size <= WIDEST_COMPILED
        and not is_sparse(block.matrix)
    ):
        gain, top = kernels.block_kernel()(*_kernel_inputs(block), *power, point, gradient, hessian)
        return gain, top, gradient, hessian
    scores = block.scores(point[:d]) + point[d:].sum()
    with np.errstate(all="ignore"):
        gain, top = float(block.mass @ divergence.gain(scores)), scores.max(initial=-math.inf)
        if not math.isfinite(gain):
            return -math.inf, top, gradient, hessian
        weights = block.mass * divergence.weight(scores)
        curvatures = block.mass * divergence.curvature(scores)
        gradient[:d] = -block.weighted_sum(weights)
        hessian[:d, :d] = block.weighted_gram(curvatures)
    if size > d:
        gradient[d] = -weights.sum()
        hessian[d] = np.append(block.weighted_sum(curvatures), curvatures.sum())
    return gain, top, gradient, hessian


class Recentred:
    """Newton's method in rounds, each in a basis that whitens the Hessian where it starts.

    Near the hull's boundary the Hessian's condition number passes 10¹⁸ in any fixed basis.
    """

    ROUNDS, _STEPS_PER_ROUND = 12, 12

    def __init__(self, program: Program) -> None:
        self.program = program
        self._basis: Any = None
        self._last = Climb(newton.STALLED, 0.0, np.zeros(program.size), 0)

    def advance(self) -> Climb:
        """Run one more round, and return where it ended in the program's own coordinates."""
        if self._last.iterations and not basis.keeps_sparse(self.program.rows):
            self._recentre()
        result = climb(self._current(), self._last.point, self._STEPS_PER_ROUND)
        self._last = result._replace(iterations=self._last.iterations + max(result.iterations, 1))
        point = result.point.copy()
        if self._basis is not None:
            point[: len(self._basis)] = self._basis @ point[: len(self._basis)]
        return self._last._replace(point=point)

    def finish(self) -> Climb:
        """Run rounds until one of them ends the search."""
        for _ in range(self.ROUNDS):
            result = self.advance()
            if result.code not in (newton.ILL_CONDITIONED, newton.STALLED):
                break
        return result

    def _current(self) -> Program:
        if self._basis is None:
            return self.program
        return basis.change_basis(self.program, self._basis)

    def _recentre(self) -> None:
        program, point = self._current(), self._last.point
        (multiplier, offset), divergence = program.split(point), program.divergence
        # Where weights can stop at a bound, a little of the old metric keeps the full rank.
        floor = 1e-8 if (power := divergence.power_kernel) and power.alpha > 1 else 1e-30

        def curvatures(block: Block) -> Array:
            return block.mass * (divergence.curvature(block.scores(multiplier) + offset) + floor)

        whitening = basis.whiten(program.rows, curvatures)
        if whitening.rank == len(multiplier):
            point[: len(multiplier)] = whitening.root @ multiplier
            self._basis = whitening.basis if self._basis is None else self._basis @ whitening.basis
