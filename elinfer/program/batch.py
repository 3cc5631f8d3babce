"""Many small programs of one shape, solved at once, as for a bootstrap or a confidence region."""

from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.program import newton, smooth
from elinfer.program.dispatch import solve_program
from elinfer.program.divergences import Divergence
from elinfer.program.penalties import Penalty
from elinfer.program.problem import Program, pose
from elinfer.program.rows import Rows
from elinfer.program.smooth import MAX_ITERATIONS, NO_MASS, SMALL_CELLS, WIDEST_COMPILED
from elinfer.resources import spans, thread_count, thread_map

# Below this many multiplications, handing work to threads costs more than it saves.
_THREADED_WORK = 2**21
# Compiled code cannot be interrupted, so one call takes on no more than this for each Newton step.
_WORK_PER_CALL, _ROWS_PER_CALL = 2**24, 2**19


class Batch(NamedTuple):
    """One entry for each program. Where none has weights, the point is zero."""

    statistics: Array
    points: Array
    has_weights: Array


def solve_batch(
    matrices: Array,
    divergence: Divergence,
    *,
    shifts: Array | None = None,
    masses: Array | None = None,
    starts: Array | None = None,
    penalty: Penalty | None = None,
    solver: str = "auto",
    is_careful: bool = True,
) -> Batch:
    """Solve on ``matrices[b] - shifts[b]`` with ``masses[b]``, for every b.

    Each of the three holds one entry for each program, or one for all. Where the compiled
    Newton's method does not converge, `is_careful` hands the program to `solve_program`, whose
    failure is NaN. Without it, such a program's statistic is infinite.
    """
    n, d = matrices.shape[1:]
    shifts = np.zeros((1, d)) if shifts is None else shifts
    masses = NO_MASS[None] if masses is None else masses
    count = max(len(matrices), len(shifts), len(masses))
    size = d + (penalty is not None and penalty.needs_probability)
    points = np.zeros((count, size)) if starts is None else np.array(starts, order="C")
    statistics, has_weights = np.full(count, np.inf), np.zeros(count, dtype=bool)
    is_open = np.ones(count, dtype=bool)

    def program(b: int) -> Program:
        mass = masses[b % len(masses)] if masses.size else None
        rows = Rows.of(matrices[b % len(matrices)], mass, shifts[b % len(shifts)])
        return pose(rows, divergence, penalty)

    power, ridge = divergence.power_kernel, 0.0 if penalty is None else penalty.quadratic_form
    if (
        power
        and (penalty is None or _is_finite_diagonal(ridge))
        and solver in ("auto", "newton")
        and 0 < d <= WIDEST_COMPILED
        and n * d <= 16 * SMALL_CELLS
        and (n <= _ROWS_PER_CALL or power.alpha in (0, 0.5, 1, 2))  # Other powers are far slower.
    ):
        terms = np.zeros((2, d))
        terms[1] = ridge * (masses[0].sum() if masses.size else n)
        if 0 < count < smooth.interpreted_left and n * d <= SMALL_CELLS:
            runs = [smooth.run_newton(program(b), points[b]) for b in range(count)]
            results, points = np.array([x[:2] for x in runs]), np.array([x.point for x in runs])
        else:
            results = _solve_compiled((matrices, shifts, masses), (*power, terms), points)
        has_weights = results[:, 0] == newton.CONVERGED
        statistics[has_weights] = 2 * results[has_weights, 1]
        is_settled = has_weights | ((results[:, 0] == newton.SEPARATED) & (power.alpha <= 0))
        is_open = ~is_settled & is_careful
        points[~has_weights] = 0.0

    for b in np.flatnonzero(is_open).tolist():
        solution = solve_program(program(b), solver, points[b])
        has_weights[b] = solution.point is not None
        statistics[b] = solution.statistic if has_weights[b] or is_careful else np.inf
        points[b] = solution.point if has_weights[b] else 0.0
    return Batch(statistics, points, has_weights)


def _is_finite_diagonal(ridge: Any) -> bool:
    return ridge is not None and np.ndim(ridge) < 2 and bool(np.isfinite(ridge).all())


def _solve_compiled(inputs: tuple[Array, ...], settings: tuple[Any, ...], points: Array) -> Array:
    """Solve from each of `points`, in place. Return each program's code, value and step count."""
    from elinfer.program import kernels

    smooth.interpreted_left = 0
    count, (n, d) = len(points), inputs[0].shape[1:]
    results, kernel = np.empty((count, 3)), kernels.batch_kernel()

    def run(span: slice) -> None:
        own = (each if len(each) == 1 else each[span] for each in inputs)
        kernel(*own, *settings, MAX_ITERATIONS, points[span], results[span])

    work = n * d * (d + 8)
    parts = thread_count() if count * work > _THREADED_WORK else 1
    thread_map(
        run, spans(count, min(-(-count // parts), _WORK_PER_CALL // work, _ROWS_PER_CALL // n))
    )
    return results
