"""The primal and the dual, stated as they are written and solved by cvxpy."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from elinfer.arrays import Array, is_sparse
from elinfer.errors import TooLargeError
from elinfer.program.divergences import EL
from elinfer.program.problem import Program

MAX_ROWS, MAX_COLUMNS, MAX_CELLS = 200_000, 100_000, 5_000_000

_TIGHT = {"tol_gap_abs": 1e-12, "tol_gap_rel": 1e-12, "tol_feas": 1e-12, "tol_ktratio": 1e-9}
# Interior-point steps sometimes stall on exponential and power cones. Shorter ones get through.
_ATTEMPTS = (
    _TIGHT,
    _TIGHT | {"max_step_fraction": 0.8, "max_iter": 400},
    {"max_step_fraction": 0.5, "max_iter": 600, "equilibrate_enable": False},
)


#: λ with γ last and, from the primal, the weights w. Both are None if nothing is feasible.
Answer = tuple[Array | None, Array | None]


def why_too_large(program: Program) -> str | None:
    """Return the reason that cvxpy cannot take a program, if there is one."""
    rows = program.rows
    if not rows.source.is_local:
        return "the cvxpy solvers need the rows in memory, and these are in chunks or on a device"
    cells = rows.source.whole()[0].nnz if rows.source.is_sparse else rows.n_rows * rows.n_columns
    if rows.n_rows <= MAX_ROWS and rows.n_columns <= MAX_COLUMNS and cells <= MAX_CELLS:
        return None
    return (
        f"the cvxpy solvers take at most {MAX_ROWS:,} rows, {MAX_COLUMNS:,} columns and "
        f"{MAX_CELLS:,} stored values, and this program is {rows.n_rows:,} × {rows.n_columns:,}"
    )


class ConvexForm:
    """A program in cvxpy's terms, with columns of unit size.

    `typical` holds the rough size of each EL weight where these span many orders of magnitude.
    Variables are measured in those units, which changes no optimum.
    """

    def __init__(self, program: Program, typical: Array | None = None) -> None:
        if reason := why_too_large(program):
            raise TooLargeError(reason)
        self.program, self.block = program, program.rows.whole()
        self.typical = typical
        assert typical is None or program.divergence == EL
        scale = np.sqrt(program.rows.mean_squares()) if typical is None else 1.0
        self.scale = np.where(scale > 0, scale, 1.0) * np.ones(program.rows.n_columns)
        self.target = np.zeros(len(self.scale)) if program.target is None else program.target
        block = self.block
        if is_sparse(block.matrix):
            self.matrix = block.matrix.multiply(1 / self.scale).tocsr()
            self.shift = None if block.shift is None else block.shift / self.scale
        else:
            self.matrix, self.shift = block.dense / self.scale, None

    def dual(self) -> Iterator[Answer]:
        """Yield the dual's solution, then again with more careful settings."""
        import cvxpy as cp

        program, mass = self.program, self.block.mass
        scaled = cp.Variable(len(self.scale))
        offset = cp.Variable() if program.probability else cp.Constant(0.0)
        multiplier = cp.multiply(1 / self.scale, scaled)
        level = offset if self.shift is None else offset - self.shift @ scaled
        if self.typical is None:
            scores = self.matrix @ scaled + level
            gain = -scores - program.divergence.phi_expression(scores)
        else:
            gain = cp.log(
                self.typical * (1 - level) - (self.typical[:, None] * self.matrix) @ scaled
            )
        objective = mass @ gain + program.total * (offset + self.target @ multiplier)
        if program.penalty is not None:
            objective -= program.total * program.penalty.dual_expression(multiplier)
        for is_feasible in attempts(cp.Problem(cp.Maximize(objective))):
            yield self._point(scaled.value, offset.value) if is_feasible else None, None

    def primal(self) -> Iterator[Answer]:
        """Yield the primal's solution, then again with more careful settings."""
        import cvxpy as cp

        program, mass, total = self.program, self.block.mass, self.program.total
        variable = cp.Variable(len(mass))
        if self.typical is None:
            weights = variable
            cost = mass @ program.divergence.conjugate_expression(weights - 1)
        else:
            weights = cp.multiply(self.typical, variable)
            cost = mass @ (weights - cp.log(variable))
        low, high = program.divergence.weight_range
        constraints = [variable >= low] if np.isfinite(low) else []
        constraints += [variable <= high] if np.isfinite(high) else []
        carried = cp.multiply(mass, weights)
        sums = self.matrix.T @ carried - total * self.target / self.scale
        if self.shift is not None:
            sums -= cp.sum(carried) * self.shift
        slack: Any = 0.0
        if program.penalty is not None:
            slack = cp.Variable(len(self.scale))
            relaxation, limits = program.penalty.primal_expression(cp.multiply(self.scale, slack))
            cost, constraints = cost + total * relaxation, constraints + limits
        balance, unit_mass = sums == total * slack, cp.sum(carried) == total
        constraints += [balance, unit_mass] if program.probability else [balance]
        for is_feasible in attempts(cp.Problem(cp.Minimize(cost), constraints)):
            if is_feasible:
                offset = -unit_mass.dual_value if program.probability else 0.0
                yield self._point(-balance.dual_value, offset), np.clip(weights.value, low, high)
            else:
                yield None, None

    def _point(self, scaled: Array, offset: float) -> Array:
        multiplier = scaled / self.scale
        return np.append(multiplier, offset) if self.program.probability else multiplier


def attempts(problem: Any) -> Iterator[bool]:
    """Solve with each setting in turn, and yield whether the weights have a solution."""
    import cvxpy as cp

    for settings in _ATTEMPTS:
        # These are the steps of `problem.solve`, less its warning of inaccuracy. The caller checks
        # every answer, and a warning filter would silence other threads too.
        with np.errstate(all="ignore"):
            data, chain, inverse = problem.get_problem_data(cp.CLARABEL, solver_opts=settings)
            found = chain.solve_via_data(problem, data, solver_opts=dict(settings))
            solution = chain.invert(found, inverse)
            is_solved = solution.status in (cp.OPTIMAL, cp.OPTIMAL_INACCURATE)
            if is_solved:
                problem.unpack(solution)
        if is_solved or solution.status in (cp.INFEASIBLE, cp.UNBOUNDED):
            yield is_solved
