"""Solve for the weights, and check them against every margin."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.data.dataset import Chunk, Reader
from elinfer.errors import ConvergenceError, InputError, listed
from elinfer.models.margins import MarginError
from elinfer.program.dispatch import solve_program
from elinfer.program.divergences import Divergence, DivergenceLike, as_divergence
from elinfer.program.penalties import Penalty, Ridge
from elinfer.program.solution import Solution
from elinfer.program.status import Status
from elinfer.reweighting.diagnosis import refusal
from elinfer.reweighting.encoding import MarginEncoding
from elinfer.reweighting.problem import Problem

_SURVEY_NAMES = {"raking": "et", "entropy": "et", "linear": "chi2"}


def survey_divergence(choice: DivergenceLike) -> Divergence:
    """Return a divergence, which may go by its name in survey sampling."""
    is_name = isinstance(choice, str)
    return as_divergence(_SURVEY_NAMES.get(str(choice).lower(), choice) if is_name else choice)


@dataclass(frozen=True, eq=False)
class Scores:
    """Reads λ′g + γ. A reader of its own, so that weights and curvatures share one product."""

    encoding: MarginEncoding
    multiplier: Array
    offset: float

    def __call__(self, chunk: Chunk) -> Array:
        return chunk[self.encoding] @ self.multiplier + self.offset


@dataclass(frozen=True, eq=False)
class RowShares:
    """Reads each row's weight as a share of the population, or the curvature behind it."""

    mass: Reader
    scores: Scores
    divergence: Divergence
    total: float
    gives_curvature: bool = False
    #: Each row's largest share, for rows in memory. At it, a row does not respond to the targets.
    ceiling: Array | None = None

    def times(self, factor: float) -> "RowShares":
        ceiling = None if self.ceiling is None else self.ceiling * factor
        return replace(self, total=self.total / factor, ceiling=ceiling)

    def __call__(self, chunk: Chunk) -> Array:
        mass = chunk[self.mass]
        scores = np.where(mass != 0, chunk[self.scores], 0.0)
        link = self.divergence.curvature if self.gives_curvature else self.divergence.weight
        values = mass * link(scores) / self.total
        if self.ceiling is None:
            return values
        if not self.gives_curvature:
            return np.minimum(values, self.ceiling)
        shares = mass * self.divergence.weight(scores) / self.total
        return np.where(shares < self.ceiling * (1 - 1e-8), values, 0.0)


class WeightTotals(NamedTuple):
    """What the shares add up to, and the range of their ratios to the base mass."""

    total: float
    squares: float
    sums: Array
    n_negative: int
    lowest: float
    highest: float


@dataclass(frozen=True, eq=False)
class Weighting:
    """Weights that were checked."""

    #: The problem as it was posed, and as it was solved, without the rows that must get no weight.
    posed: Problem
    problem: Problem
    shares: RowShares
    outcome: WeightTotals
    #: The columns that the weights respond to.
    columns: Array
    penalty: Penalty | None = None
    #: For these columns, standardized: the ridge that gives the same weights as the penalty.
    ridge: Array | None = None

    @property
    def effective_sample_size(self) -> float:
        return self.outcome.total**2 / self.outcome.squares

    @property
    def misses(self) -> Array:
        return self.outcome.sums - self.problem.goal


def find_weights(posed: Problem, penalty: Penalty | None, solver: str) -> Weighting:
    """Return weights that meet the margins, or say why there are none."""
    if not posed.moments.total > 0:
        raise InputError("design_weights are all zero")
    posed.encoding.check_categories(posed.table, posed.mass, may_be_empty=penalty is not None)
    problem = _without_excluded_categories(posed)
    if isinstance(penalty, Ridge) and penalty.rho is None:
        penalty = Ridge(problem.encoding.width / problem.moments.n_rows)
    if penalty is None or not problem.encoding.width:
        return _exact(posed, problem, solver)
    program = problem.program(problem.everything, penalty)
    if program.penalty is None:
        return _exact(posed, problem, solver)
    solution = solve_program(program, solver)
    if not solution.status.has_weights:
        raise _failure(problem, solution, penalty)
    return _relaxed(posed, problem, solution)


def _without_excluded_categories(problem: Problem) -> Problem:
    targets = problem.targets
    is_present = problem.moments.mean + problem.encoding.origin > 0
    is_excluded = targets.is_share & (targets.values == 0) & is_present
    if not is_excluded.any():
        return problem
    reduced = problem.on_face(is_excluded.astype(float))
    if problem.divergence.weight_range[0] > 0 or not reduced.moments.n_rows:
        labels = [targets.labels[j] for j in np.flatnonzero(is_excluded)]
        owners = targets.each([margin.name for margin in targets.margins])[is_excluded]
        cause = (
            "the bounds keep every weight above 0" if reduced.moments.n_rows else "no row is left"
        )
        raise MarginError(
            f"the target of {listed(labels)} is 0, but {cause}", dict.fromkeys(map(str, owners))
        )
    return reduced


def _exact(posed: Problem, problem: Problem, solver: str) -> Weighting:
    solved = problem
    while True:
        columns = solved.independent(solved.everything)
        if np.any(np.abs(solved.implied(columns) - solved.goal) > solved.tolerances):
            # Columns that are only nearly dependent are for the solver's finer test of rank.
            columns = np.flatnonzero(np.diagonal(solved.covariance) > 0)
            if solved.encoding.is_sparse:
                raise refusal(problem)
        solution = solved.solve(columns, solver) if columns.size else None
        if solution is None or solution.status is Status.OPTIMAL:
            break
        face = _face(solved, columns, solution)
        if face is None:
            raise _failure(problem, solution)
        solved = face
    weighting = _checked(posed, solved, columns, solution)
    if solution is not None and solution.solver != "newton" and not _is_met(weighting):
        polished = solved.solve(columns, "newton", solution.point)
        if polished.status is Status.OPTIMAL:
            weighting = _checked(posed, solved, columns, polished)
    if not _is_met(weighting):
        raise refusal(problem)
    return weighting


def _is_met(weighting: Weighting) -> bool:
    return bool(np.all(np.abs(weighting.misses) <= weighting.problem.tolerances))


def _face(problem: Problem, columns: Array, solution: Solution) -> Problem | None:
    """If the targets lie on the edge of the rows' range, keep only the rows on that edge."""
    if solution.direction is None or problem.divergence.weight_range[0] != 0:
        return None
    normal = np.zeros(problem.encoding.width)
    normal[columns] = solution.direction
    face = problem.on_face(normal)
    is_smaller = problem.targets.has_size and 0 < face.moments.n_rows < problem.moments.n_rows
    return face if is_smaller else None


def _failure(problem: Problem, solution: Solution, penalty: Penalty | None = None) -> Exception:
    error = refusal(problem, penalty)
    if solution.status.is_certified:
        return error
    return ConvergenceError(
        f"no solver could certify weights, so none are given. It seems that {error}"
    )


def _checked(
    posed: Problem,
    problem: Problem,
    columns: Array,
    solution: Solution | None,
    units: Any = 1.0,
) -> Weighting:
    """Compute the weights from the multipliers, and measure what they reach."""
    multiplier, offset = np.zeros(problem.encoding.width), 0.0
    if solution is not None and solution.point is not None:
        found, offset = solution.program.split(solution.point)
        multiplier[columns] = found / units
        offset -= float(problem.goal @ multiplier) if problem.targets.has_size else 0.0
    scores = Scores(problem.encoding, multiplier, offset)
    shares = RowShares(problem.mass, scores, problem.divergence, problem.moments.total)
    outcome = measure(posed, shares)
    if problem.targets.has_size and abs((total := outcome.total) - 1) > 1e-14:
        shares = replace(shares, total=shares.total * total)
        outcome = WeightTotals(
            1.0, outcome.squares / total**2, outcome.sums / total, outcome.n_negative,
            outcome.lowest / total, outcome.highest / total,
        )  # fmt: skip
    return Weighting(posed, problem, shares, outcome, columns)


def measure(posed: Problem, shares: RowShares) -> WeightTotals:
    """Add up the shares, and compare them with the mass that was posed."""
    mass, total = posed.mass, posed.moments.total

    def of_chunk(chunk: Chunk) -> WeightTotals:
        weights, base = chunk[shares], chunk[mass]
        ratios = weights[base > 0] / base[base > 0] * total
        return WeightTotals(
            float(weights.sum()), float(weights @ weights), weights @ chunk[posed.encoding],
            int(np.sum(weights < 0)), ratios.min(initial=np.inf), ratios.max(initial=-np.inf),
        )  # fmt: skip

    return posed.table.fold(of_chunk, _join)


def _join(left: WeightTotals, right: WeightTotals) -> WeightTotals:
    total, squares, sums, n_negative = (a + b for a, b in zip(left[:4], right[:4], strict=True))  # type: ignore[operator]
    lowest, highest = min(left.lowest, right.lowest), max(left.highest, right.highest)
    return WeightTotals(total, squares, sums, n_negative, lowest, highest)  # type: ignore[arg-type]


def _relaxed(posed: Problem, problem: Problem, solution: Solution) -> Weighting:
    weighting = _checked(posed, problem, problem.everything, solution, problem.scales)
    penalty, pulls = solution.penalty, np.abs(weighting.shares.scores.multiplier * problem.scales)
    columns = problem.everything
    if isinstance(penalty, Ridge) and np.ndim(penalty.rho) == 2:
        return replace(weighting, penalty=penalty, ridge=penalty.rho)
    if isinstance(penalty, Ridge):
        ridge = np.broadcast_to(penalty.rho, len(columns))
    else:
        # At a ridge's optimum each miss is ρ times its multiplier.
        misses = np.abs(weighting.misses) / problem.scales
        is_selected = np.asarray(solution.is_selected)
        ridge = np.divide(misses, pulls, out=np.full(len(pulls), np.inf), where=is_selected)
    columns = columns[np.isfinite(ridge)]
    return replace(weighting, columns=columns, penalty=penalty, ridge=np.diag(ridge[columns]))


def check_answers(weighting: Weighting) -> None:
    """Rows without a value meet any target, so they must not be all that has weight."""
    targets = weighting.posed.targets
    if (is_void := weighting.posed.answered(weighting.shares) < 1e-6).any():
        names = dict.fromkeys(
            targets.each([each.name for each in targets.margins])[is_void].tolist()
        )
        raise MarginError(f"no weights meet {listed(names)} among the rows with a value", names)
