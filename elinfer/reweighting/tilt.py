"""The cost of tilting finished weights until an estimate takes another value."""

from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array, to_dense
from elinfer.program.basis import independent_columns
from elinfer.program.dispatch import solve_program
from elinfer.program.divergences import CressieRead
from elinfer.program.problem import pose
from elinfer.program.rows import Rows
from elinfer.program.solution import Solution
from elinfer.reweighting.problem import select
from elinfer.reweighting.residuals import Residuals
from elinfer.reweighting.table import Chunk
from elinfer.reweighting.weighting import Weighting

# With more margins than this, the condition on the residuals stands in for them. The two
# statistics agree to first order, and the second needs no matrix of the margins' size.
_MOST_MARGINS_HELD = 100


class Tilt:
    """The program whose base is the weights, and whose conditions are the margins and y − θ."""

    def __init__(self, weighting: Weighting, residuals: Residuals, loading: Array) -> None:
        self._weighting, self._residuals, self._loading = weighting, residuals, loading
        problem = weighting.problem
        self._holds_margins = (
            weighting.penalty is None
            and problem.targets.has_size
            and len(weighting.columns) <= _MOST_MARGINS_HELD
        )
        self._held = weighting.columns if self._holds_margins else weighting.columns[:0]
        # Bounds restrain the weights that are used, not the populations that are plausible.
        is_unbounded = isinstance(problem.divergence, CressieRead)
        self._divergence = problem.divergence if is_unbounded else CressieRead(1.0)

    @staticmethod
    def applies(weighting: Weighting) -> bool:
        """Whether the weights can be a base measure. If not, the statistic is the quadratic one."""
        return weighting.problem.divergence.weight_range[0] >= 0

    def _rows(self, chosen: Array, offset: Array | None = None) -> Rows:
        weighting, held, loading = self._weighting, self._held, self._loading[chosen]
        problem, shares, variable = weighting.problem, weighting.shares, self._residuals.variable
        values = variable if self._holds_margins else self._residuals
        # Ratios that are tested one by one move exactly; anything else moves as its linearization.
        is_exact = self._holds_margins and np.all(np.count_nonzero(loading, axis=1) == 1)
        count = problem.moments.n_rows
        factor = count / weighting.outcome.total

        def rows(chunk: Chunk) -> tuple[Array, Array]:
            conditions = chunk[values] @ loading.T
            if offset is not None:
                slopes = variable.slopes(chunk) if is_exact else 1.0
                conditions -= offset * (slopes @ (loading != 0).T if np.ndim(slopes) else slopes)
            margins = to_dense(select(chunk[shares.scores.encoding], held))
            return np.hstack([margins, conditions]), chunk[shares] * factor

        return Rows(problem.table.source(rows, len(held) + len(loading), count, False))

    @cached_property
    def _quadratic(self) -> tuple[Array, Array, Array]:
        """Return the conditions that the margins leave free, all means, and λ for unit offsets."""
        k, rows = len(self._held), self._rows(np.arange(len(self._loading)))
        mean = rows.mean()
        moment = rows.shifted(mean).second_moment()
        scales = np.sqrt(np.diagonal(moment))
        scales[scales == 0] = 1.0
        unit = moment / scales / scales[:, None]
        left = unit[k:, k:] - unit[k:, :k] @ np.linalg.lstsq(unit[:k, :k], unit[:k, k:])[0]
        free = np.flatnonzero(np.diagonal(left) > 1e-9)
        free = free[independent_columns(left[np.ix_(free, free)])] if free.size else free
        used = np.concatenate([np.arange(k), k + free])
        inverse = np.linalg.pinv(unit[np.ix_(used, used)], hermitian=True)
        return free, mean[used], (inverse / scales[used] / scales[used, None])[:, k:]

    def inflation(self, offset: Array) -> tuple[Any, Solution | None]:
        """Return the statistic at an offset from the estimate, over its quadratic approximation."""
        free, mean, slopes = self._quadratic
        start = slopes @ offset[free]
        quadratic = self._weighting.problem.moments.n_rows * start[len(self._held) :] @ offset[free]
        if not quadratic > 1e-12:
            return 1.0, None
        program = pose(self._rows(free, offset[free]), self._divergence, None, True, mean)
        solution = solve_program(program, "auto", np.append(start, 0.0))
        return solution.statistic / quadratic, solution
