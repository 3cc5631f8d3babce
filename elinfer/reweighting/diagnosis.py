"""Why no weights meet the margins: which of them are at fault, and how near one can get."""

from typing import Any

import numpy as np

from elinfer.arrays import Array, to_dense
from elinfer.data.dataset import Chunk
from elinfer.errors import listed
from elinfer.models.margins import MarginError
from elinfer.program.dispatch import solve_program
from elinfer.program.divergences import EL
from elinfer.program.penalties import Penalty, Ridge
from elinfer.reweighting.problem import Problem

_MOST_SHOWN = 6
# Finding a smallest conflict takes a solve for each margin in it.
_MOST_DELETIONS = 16


def refusal(problem: Problem, penalty: Penalty | None = None) -> MarginError:
    """Explain a problem that is known to have no solution."""
    if penalty is None and (error := _out_of_range(problem)):
        return error
    columns, cause = problem.everything, f"even as relaxed by {penalty!r}"
    reached = _nearest(problem, columns)
    if penalty is None:
        columns = _smallest_conflict(problem, np.abs(reached - problem.goal) / problem.scales)
        reached, cause = _nearest(problem, columns), _cause(problem, columns)
    return _error(problem, columns, reached, cause)


def _cause(problem: Problem, columns: Array) -> str:
    misses = np.abs(problem.implied(problem.independent(columns)) - problem.goal)
    outside = np.setdiff1d(columns, problem.independent(columns))
    if np.any(misses[outside] > problem.tolerances[outside]):
        return "because every row obeys a linear relation that the targets break"
    low, high = problem.divergence.weight_range
    if low > 0 or high < np.inf:
        return "within the bounds on the weights"
    return "because the targets lie outside the range of the rows"


def _out_of_range(problem: Problem) -> MarginError | None:
    """Find a number whose target lies beyond all its values."""
    columns = np.flatnonzero(~problem.targets.is_share)
    if not problem.targets.has_size or not columns.size:
        return None
    encoding, mass = problem.encoding, problem.mass

    def extremes(chunk: Chunk) -> Array:
        values = chunk[encoding][chunk[mass] > 0][:, columns]
        if not values.shape[0]:
            return np.full((2, len(columns)), -np.inf)
        return np.array([-to_dense(values.min(axis=0)).ravel(), to_dense(values.max(0)).ravel()])

    low, high = problem.table.fold(extremes, np.maximum) * [[-1], [1]]
    nearest = np.clip(problem.goal[columns], low, high)
    is_out = np.abs(nearest - problem.goal[columns]) > problem.tolerances[columns]
    if problem.divergence.weight_range[0] < 0:
        is_out &= low == high
    if not is_out.any():
        return None
    cause = f"because no row lies beyond {'its' if is_out.sum() == 1 else 'their'} nearest value"
    return _error(problem, columns[is_out], nearest[is_out], cause)


def _nearest(problem: Problem, columns: Array) -> Array:
    """Project the targets on the means that weights can reach, by ever smaller ridges."""
    # EL's cost is a barrier, which makes this an interior-point method.
    is_positive = problem.divergence.weight_range == EL.weight_range
    program = problem.program(columns, Ridge(1.0), EL if is_positive else None)
    reached, start = problem.moments.mean[columns], None
    for rho in 10.0 ** -np.arange(9):
        program.penalty = Ridge(rho)
        solution = solve_program(program, "newton", start)
        if solution.point is None:
            break
        start = solution.point
        reached = problem.goal[columns] + solution.moment * problem.scales[columns]
    return reached


def _smallest_conflict(problem: Problem, misses: Array) -> Array:
    """Return the columns of a few margins that cannot be met together."""
    owners = problem.targets.each(range(len(problem.targets.margins)))
    suspects = list(np.argsort(-np.bincount(owners, misses**2), kind="stable"))

    def conflicts(margins: list[Any]) -> bool:
        columns = np.flatnonzero(np.isin(owners, margins))
        kept = problem.independent(columns)
        if np.any((np.abs(problem.implied(kept) - problem.goal) > problem.tolerances)[columns]):
            return True
        return bool(kept.size) and not problem.solve(kept, "newton").status.has_weights

    count = 1
    while count < len(suspects) and not conflicts(suspects[:count]):
        count *= 2
    suspects = suspects[:count]
    for margin in suspects[::-1] if 1 < len(suspects) <= _MOST_DELETIONS else []:
        if conflicts(rest := [each for each in suspects if each != margin]):
            suspects = rest
    return np.flatnonzero(np.isin(owners, suspects))


def _error(problem: Problem, columns: Array, reached: Array, cause: str) -> MarginError:
    targets, goal = problem.targets, problem.goal[columns]
    size = targets.population or problem.per_unit
    units = np.where(targets.of_kind("totals"), size, 1.0)[columns]
    wanted, nearest = (
        units * (each + problem.encoding.origin[columns]) for each in (goal, reached)
    )
    misses = np.abs(reached - goal) / problem.scales[columns]
    labels = np.array(targets.labels, dtype=object)[columns]
    names = targets.each([margin.name for margin in targets.margins])[columns]
    order = np.argsort(-misses.round(6), kind="stable")
    order = order[misses[order] >= 1e-3 * misses.max()]
    margins = list(
        dict.fromkeys(map(str, names if len(set(names)) <= _MOST_DELETIONS else names[order]))
    )
    shown = "; ".join(
        f"{labels[j]}: {_digits(nearest[j], wanted[j])} for a target of {wanted[j]:.10g}"
        for j in order[:_MOST_SHOWN]
    )
    which = (
        f"margin {listed(margins)}" if len(margins) == 1 else f"margins {listed(margins)} together"
    )
    return MarginError(
        f"no weights meet the {which}, {cause}. The nearest that they get is {shown}",
        margins,
        zip(labels, nearest.tolist(), strict=True),
    )


def _digits(value: float, other: float) -> str:
    """Write a value with enough digits to tell it from another."""
    lost = np.log10(max(abs(value) / (abs(value - other) or 1.0), 1.0))
    return f"{round(value, 12) + 0.0:.{min(max(int(lost) + 4, len(f'{abs(value):.0f}')), 15)}g}"
