"""What a penalized fit keeps between hypotheses."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.wide import resampling
from elinfer.inference.wide.events import Events
from elinfer.inference.wide.frame import Case, Frame
from elinfer.inference.wide.leave_two_out import FEWEST_ROWS
from elinfer.inference.wide.observations import Observations
from elinfer.inference.wide.plan import LEAVE_TWO_OUT, Plan
from elinfer.inference.wide.units import Rescaler
from elinfer.program.dispatch import solve_program
from elinfer.program.divergences import Divergence
from elinfer.program.penalties import Penalty, Ridge
from elinfer.program.problem import pose
from elinfer.program.rows import Rows
from elinfer.program.solution import Solution


@dataclass(eq=False)
class Tester:
    """The rows, the plan, and the work that every hypothesis shares."""

    rows: Observations
    plan: Plan
    divergence: Divergence
    solver: str
    seed: int
    n_resamples: int
    subsample_size: int | None = None
    _solved: dict[int, float] = field(default_factory=dict)

    @cached_property
    def ridge(self) -> Ridge:
        """The quadratic penalty, checked, and with a matrix that the data define filled in."""
        penalty = self.plan.penalty
        if isinstance(penalty, Ridge) and np.ndim(penalty.rho) == 0:
            return penalty
        assert penalty is not None
        ridge = penalty.resolve(self.conditions(self.rows.estimate))
        assert isinstance(ridge, Ridge)
        return ridge

    @property
    def is_spherical(self) -> bool:
        """Whether the ridge is a multiple of the identity."""
        return np.ndim(self.ridge.rho) == 0

    @cached_property
    def events(self) -> Events | None:
        """The rows as zeros and ones, if they are and the leave-two-out test sees them so."""
        plan = self.plan
        is_plain = plan.calibration == LEAVE_TWO_OUT and not plan.rescales and self.is_spherical
        return Events.find(self.rows) if is_plain else None

    @cached_property
    def _whitening(self) -> Array:
        rho = self.ridge.rho
        return 1 / np.sqrt(rho) if rho.ndim == 1 else np.linalg.inv(np.linalg.cholesky(rho)).T

    @cached_property
    def frame(self) -> Frame:
        if self.is_spherical:
            return Frame(self.rows, self.ridge, self.seed)
        if self._whitening.ndim == 1:
            return Frame(self.rows.divided(1 / self._whitening), Ridge(1.0), self.seed)
        whitened = replace(self.rows, matrix=self.rows.near_origin() @ self._whitening)
        return Frame(whitened, Ridge(1.0), self.seed)

    def case(self, hypothesis: Array) -> Case:
        """Place a hypothesis among the rows as they were given."""
        departure = self.rows.departure(hypothesis)
        if not self.is_spherical:
            root = self._whitening
            departure = departure * root if root.ndim == 1 else departure @ root
        return Case(self.frame, departure)

    def unwhiten(self, multiplier: Array) -> Array:
        """Return a multiplier of the frame's columns for the original ones."""
        if self.is_spherical:
            return multiplier
        root = self._whitening
        return root * multiplier if root.ndim == 1 else root @ multiplier

    @cached_property
    def _rescaler(self) -> Rescaler:
        return Rescaler(self.rows)

    def rescaled_case(self, hypothesis: Array, ridge: Ridge) -> tuple[Case, Array]:
        """Place a hypothesis among rows that have no units. Also return the columns' scales."""
        rows, scales = self._rescaler.rescale(self.rows.departure(hypothesis))
        return Case(Frame(rows, ridge, self.seed), rows.departure(np.zeros(1))), scales

    def conditions(self, hypothesis: Array) -> Rows:
        """Return one sample's moment conditions."""
        rows = self.rows
        if np.all(rows.sizes == 1):
            counts = None if rows.n == len(rows.counts) else rows.counts
            return Rows.of(rows.matrix, counts, hypothesis)
        return Rows.of(rows.densified().matrix - np.outer(rows.sizes, hypothesis))

    def solve(self, rows: Rows, penalty: Penalty | None, probability: bool = False) -> Solution:
        return solve_program(pose(rows, self.divergence, penalty, probability), self.solver)

    def _subsample_size(self, default: int) -> int:
        size, n = self.subsample_size or default, self.rows.n
        if not FEWEST_ROWS <= size <= 3 * n // 4:
            raise InputError(
                f"a subsample of {n} rows needs {FEWEST_ROWS} to {3 * n // 4} of them, got {size}"
            )
        return size

    @cached_property
    def subsampled_zscores(self) -> Array:
        """The reference law for a ridge, which is the same for every hypothesis."""
        span, rho = self.frame.span, self.frame.ridge.rho
        size = self._subsample_size(min(max(span.n // 3, 10), round(2 * span.n ** (2 / 3))))
        rho = span.ledoit_wolf() if rho is None else rho
        return resampling.subsampled_zscores(span, rho, size, self.n_resamples, self.seed)

    def subsampled_statistics(self) -> Iterator[float]:
        """Yield the reference law for other penalties, solving each subsample only once."""
        assert self.plan.penalty is not None
        size = self._subsample_size(self.rows.n // 2)
        for index in range(self.n_resamples):
            if index not in self._solved:
                seed = self.seed, index
                program = resampling.subsampled_program(self.rows, self.plan.penalty, size, seed)
                self._solved[index] = self.solve(*program).statistic
            yield self._solved[index]
