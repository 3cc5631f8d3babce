"""From a hypothesis to a p-value. The program is solved only if something needs it."""

import math
from functools import cached_property, partial

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.inference.wide import bounds, resampling
from elinfer.inference.wide.frame import Case
from elinfer.inference.wide.leave_two_out import Component, LeaveTwoOut
from elinfer.inference.wide.plan import BOUND, LEAVE_TWO_OUT, NORMAL, SIGN_FLIP, is_quadratic
from elinfer.inference.wide.tails import SMALLEST_PVALUE
from elinfer.inference.wide.tester import Tester
from elinfer.program.batch import solve_batch
from elinfer.program.dispatch import solve_program
from elinfer.program.divergences import CHI2
from elinfer.program.penalties import Bartolucci, LahiriMukhopadhyay, Ridge
from elinfer.program.problem import pose
from elinfer.program.smooth import WIDEST_COMPILED
from elinfer.program.solution import Solution

# With this share on the diagonal, a test at 5% has a size below 3%.
_LARGEST_DIAGONAL_SHARE = 0.25
# With fewer comparable eigenvalues than this, the statistic is visibly skewed.
_FEWEST_TERMS = 8
# In standard deviations of the statistic.
_LARGEST_REMAINDER = 0.5


class Evidence:
    """Everything that one hypothesis leads to."""

    def __init__(self, tester: Tester, hypothesis: Array) -> None:
        self.tester, self.hypothesis, self.plan = tester, hypothesis, tester.plan
        self.case: Case | None = None
        #: The columns' estimated scales, if they were rescaled.
        self.scales: Array | None = None
        if self.plan.rescales:
            self.case, self.scales = tester.rescaled_case(hypothesis, tester.ridge)
        elif is_quadratic(self.plan.penalty):
            self.case = tester.case(hypothesis)

    @property
    def ridge_case(self) -> Case:
        assert self.case is not None
        return self.case

    @cached_property
    def solution(self) -> Solution:
        """The program's solution, certified or not; with a ridge, on the rotated rows."""
        tester, penalty = self.tester, self.plan.penalty
        if self.case is None:
            return tester.solve(tester.conditions(self.hypothesis), penalty)
        assert penalty is not None
        return tester.solve(self.case.reduced_rows, Ridge(self.case.rho), penalty.needs_probability)

    @cached_property
    def multiplier(self) -> Array | None:
        if self.case is None or self.solution.weights is None:
            return self.solution.multiplier
        return self._multiplier_of(self.solution.weights)

    @cached_property
    def approximate_multiplier(self) -> Array:
        """−(S + ρI)⁻¹ḡ, which is the multiplier of the χ² divergence."""
        case = self.ridge_case
        return self._multiplier_of(
            solve_program(pose(case.reduced_rows, CHI2, Ridge(case.rho))).weights
        )

    def _multiplier_of(self, weights: Array) -> Array:
        case = self.ridge_case
        return self.tester.unwhiten(0.0 - case.moment(weights) / case.rho)

    @cached_property
    def zscore(self) -> float:
        case = self.ridge_case
        if len(self.tester.rows.members) == 2:
            return self.components[0].zscore
        return case.hat.zscore(case.span.blocks(self.tester.seed))

    @cached_property
    def pvalue(self) -> float:
        calibration = self.plan.calibration
        if calibration == LEAVE_TWO_OUT:
            return self._leave_two_out[0].pvalue(self.components)
        if calibration == NORMAL:
            normalized = self.ridge_case.hat.normalized_statistic
            return max(float(special.ndtr(-normalized)), SMALLEST_PVALUE)
        if calibration == BOUND:
            return max(self._bound(), SMALLEST_PVALUE)
        return self._sign_flip() if calibration == SIGN_FLIP else self._subsampling()

    @cached_property
    def components(self) -> list[Component]:
        test, position = self._leave_two_out
        if (events := self.tester.events) is not None:
            return test.components(
                position, partial(events.least_error, hypothesis=self.hypothesis)
            )
        return test.components(position)

    @cached_property
    def _leave_two_out(self) -> tuple[LeaveTwoOut, Array]:
        case, penalty = self.ridge_case, self.plan.penalty
        rho = case.rho
        if isinstance(penalty, Bartolucci):
            # Its ridge only divides Hotelling's statistic by a constant.
            rho = 1e-7 * case.span.unit**2
        elif isinstance(penalty, LahiriMukhopadhyay):
            # Its variances do not leave rows out, so they give way to scales that do.
            case = self.tester.rescaled_case(self.hypothesis, Ridge())[0]
            variance = case.span.unit**2 / self.tester.rows.n_columns
            rho = variance * case.span.n / (2 * penalty.k) if penalty.k else math.inf
            rho = max(rho, 1e-7 * case.span.unit**2)
        rhos = (rho, math.inf) if self.plan.combines and rho < math.inf else (rho,)
        return case.frame.leave_two_out(rhos), case.position

    @property
    def _has_centred_rho(self) -> bool:
        """Whether ρ would change if rows changed sign, which flips and bounds do not allow."""
        return self.tester.ridge.rho is None and self.tester.ridge.centred

    def _bound(self) -> float:
        if self.case is None:
            hotelling = solve_program(pose(self.tester.conditions(self.hypothesis), CHI2))
            return bounds.pinelis_bound(hotelling.statistic, hotelling.rank)
        hat = self.case.hat_at(math.inf) if self._has_centred_rho else self.case.hat
        return bounds.ridge_bound(hat.total, *hat.norms, hat.largest_eigenvalue)

    def _sign_flip(self) -> float:
        tester, case, penalty = self.tester, self.case, self.plan.penalty
        if case is None or not isinstance(penalty, Ridge):
            rows = tester.conditions(self.hypothesis)
        else:
            rho = case.span.ledoit_wolf(case.position) if self._has_centred_rho else case.rho
            if tester.divergence == CHI2 or math.isinf(rho):
                return resampling.flip_quadratic(case.hat_at(rho), tester.n_resamples, tester.seed)
            rows, penalty = case.reduced_rows, Ridge(rho)

        def statistics(matrices: Array) -> Array:
            solved = solve_batch(matrices, tester.divergence, penalty=penalty, solver=tester.solver)
            return solved.statistics

        # Only compiled solves gain from a batch; the others gain from stopping early.
        is_smooth = penalty is None or isinstance(penalty, Ridge)
        batch = 20 if is_smooth and rows.n_columns <= WIDEST_COMPILED else 1
        return resampling.flip_solved(rows, statistics, batch, tester.n_resamples, tester.seed)

    def _subsampling(self) -> float:
        tester, case = self.tester, self.case
        if case is None:
            reference, observed = tester.subsampled_statistics(), self.solution.statistic
            return resampling.sequential_pvalue(observed, reference, tester.n_resamples)
        rho = case.span.ledoit_wolf() if case.frame.ridge.rho is None else case.rho
        zscore = case.frame.leave_two_out((rho,)).distances[0].zscore(case.position)
        return float(1 + np.sum(tester.subsampled_zscores >= zscore)) / (tester.n_resamples + 1)

    def theorem_failures(self) -> list[str]:
        """Say which conditions of Theorem 2.2's normal limit the data contradict."""
        hat, failures = self.ridge_case.hat, []
        if (share := hat.diagonal_share) > _LARGEST_DIAGONAL_SHARE:
            failures.append(
                f"the diagonal of H holds {share:.0%} of tr H², so the test rejects too seldom"
            )
        if 0 < hat.norms[1] ** 2 < _FEWEST_TERMS * hat.largest_eigenvalue**2:
            failures.append("a few directions dominate, so the statistic is not normal")
        hotelling, spread = hat.statistic, hat.effective_dimensions[1]
        if abs(self.solution.statistic - hotelling) > _LARGEST_REMAINDER * math.sqrt(2) * spread:
            failures.append(
                f"the statistic is {self.solution.statistic:.4g}, far from the quadratic form "
                f"({hotelling:.4g}) whose law the theorem gives and whose p-value this is"
            )
        return failures
