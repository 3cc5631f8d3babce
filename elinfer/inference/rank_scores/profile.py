"""The profile of quantile regression, from the rank scores of the fit under each hypothesis.

Minimizing the check loss under Lβ = c gives each row a score s. The conditions are L H⁻¹x·s, where
H is the curvature of the expected loss. That makes them insensitive to the other coefficients. A
density enters H, but it only sets the weights of the rows: its level cancels from the statistic.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from scipy import linalg, special

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.crossings import RayStatistics
from elinfer.inference.equations.model import Derivatives, Model, Stencil
from elinfer.inference.linearization import Linearization, involves
from elinfer.inference.partialled import CoefficientProfile, RegressionLinearization
from elinfer.inference.profile import Evaluation, Kind
from elinfer.inference.rank_scores.planes import Plane, Planes
from elinfer.inference.sensitivity.reweighted import Reweighted, mapped, root
from elinfer.program.batch import solve_batch
from elinfer.program.check_loss import Vertex, minimize_check_loss, stable_range
from elinfer.program.rows import Rows
from elinfer.program.status import Status
from elinfer.resources import require_memory
from elinfer.sampling.design import Pooling
from elinfer.sampling.terms import BorrowedTerms

# In standard errors. Where the statistic jumps, a hypothesis gets the value on the estimate's side.
_NUDGE = 1e-7
# From further away than this, a solution's rows are a worse start than its coefficients.
_NEAR = 0.1
_TANGENT_ROUNDS = 100


class _Step(NamedTuple):
    """A stretch of a ray on which the statistic is constant."""

    low: float
    high: float
    statistic: float
    vertex: Vertex | None


class RestrictedFits:
    """The fits under Lβ = c for one L, as functions of c's distance from the estimate."""

    def __init__(self, planes: Planes, lhs: Array) -> None:
        self.planes, (n, p), self.size = planes, planes.x.shape, len(lhs)
        blocks = lhs.reshape(len(lhs), -1, p) @ planes.basis
        chosen = np.flatnonzero(blocks.any(axis=(0, 2)))
        self.used: list[Plane] = [planes.each[k] for k in chosen]
        require_memory(n * len(chosen), p * len(chosen), "a test across quantiles", copies=3)
        self._lhs = blocks[:, chosen].reshape(len(lhs), -1)
        self._loadings = self._lhs @ linalg.block_diag(*(each.inverse for each in self.used))

    @cached_property
    def carriers(self) -> Array:
        """For each probability, what multiplies the rows' scores in the conditions."""
        return self.planes.x @ np.stack(np.split(self._loadings.T, len(self.used)))

    def conditions(self, scores: Array) -> Array:
        return np.einsum("knq,kn->nq", self.carriers, scores.reshape(len(self.used), -1))

    @cached_property
    def influence(self) -> Array:
        return self.conditions(np.array([each.scores for each in self.used]))

    @cached_property
    def _program(self) -> tuple[Array, Array, Array, Array, Array]:
        """The stacked rows: free columns, residuals, masses, probabilities, and c's columns."""
        planes, sizes = self.planes, np.linalg.norm(self._lhs, axis=1)[:, None]
        lhs, loadings = self._lhs / sizes, self._loadings / sizes
        # The other coefficients follow c as the expected loss says, which is nearly right.
        path = loadings.T @ np.linalg.inv(lhs @ loadings.T) / sizes.T
        free, moved = (
            np.hstack([part.T @ planes.x.T for part in np.split(columns, len(self.used))]).T
            for columns in (np.linalg.svd(lhs)[2][len(lhs) :].T, path)
        )
        residuals = np.concatenate([each.residuals for each in self.used])
        probs = np.repeat([each.prob for each in self.used], len(planes.x))
        return free, residuals, np.tile(planes.shares, len(self.used)), probs, moved

    def solve(self, offset: Array, start: Array | Vertex | None = None) -> Vertex:
        x, residuals, mass, probs, moved = self._program
        start = np.zeros(x.shape[1]) if start is None else start
        return minimize_check_loss(x, residuals - moved @ offset, mass, probs, start)

    def stable_range(self, offset: Array, vertex: Vertex, direction: Array) -> tuple[float, float]:
        x, residuals, *_, moved = self._program
        return stable_range(x, residuals - moved @ offset, vertex, moved @ direction)

    @cached_property
    def _whitening(self) -> Array:
        """Whitens the mean of the conditions, if each score has the law that the model gives it."""
        planes, probs = self.planes, np.array([each.prob for each in self.used])
        roots = np.linalg.cholesky(np.minimum.outer(probs, probs) - np.outer(probs, probs))
        rows = np.tensordot(roots.T, self.carriers, 1) * np.sqrt(planes.shares)[:, None]
        whitening = np.linalg.inv(np.linalg.qr(rows.reshape(-1, self.size), "r"))
        return whitening * np.sqrt(planes.total / self._design_effect(whitening))

    def _design_effect(self, whitening: Array) -> float:
        planes, regression = self.planes, self.planes.least_squares
        if not isinstance(planes.design, Pooling):
            return 1.0
        squares = np.sum((planes.on_units(self.influence) @ whitening) ** 2, axis=1)
        pooled = np.average(squares, weights=regression.unit_mass) / regression.n
        single = planes.shares @ np.sum((self.influence @ whitening) ** 2, axis=1) / planes.total
        return float(pooled / single) if pooled > 1e-12 * single else 1.0

    def rows_and_cap(self, vertex: Vertex) -> tuple[Array, float]:
        """Return the units' conditions, and the classical rank-score statistic.

        That caps the likelihood ratio. Where few rows should lie beyond a plane, often none does,
        and the rows alone would then claim that the scores cannot vary.
        """
        conditions = self.conditions(vertex.scores) @ self._whitening
        return self.planes.on_units(conditions), float(
            np.sum((self.planes.shares @ conditions) ** 2)
        )


class RankScoreProfile(CoefficientProfile):
    """A function of the coefficients at all probabilities. Its statistic moves in steps."""

    kind = Kind.STEPS

    def __init__(self, planes: Planes, contrast: Contrast | None = None) -> None:
        super().__init__(planes.least_squares, planes.estimate, contrast)
        self.planes, self._mass = planes, planes.least_squares.unit_mass

    def restrict(self, contrast: Contrast) -> "RankScoreProfile":
        part = RankScoreProfile(self.planes, self.contrast.then(contrast))
        part.linearization = self.linearization.map(contrast)
        return part

    @cached_property
    def linearization(self) -> Linearization:
        return _OfPlanes(self)

    def _by_plane(self, rows: Array) -> Array:
        return rows.reshape(len(rows), len(self.planes.each), -1).swapaxes(0, 1)

    @cached_property
    def _on_distinct_rows(self) -> Array:
        planes, values = self.planes, np.zeros((len(self.planes.x), self.size))
        for plane, rows in zip(planes.each, self._by_plane(self._jacobian), strict=True):
            own = rows.any(axis=1)
            carriers = planes.x @ (rows[own] @ planes.basis @ plane.inverse).T
            values[:, own] += carriers * plane.scores[:, None]
        return values

    @cached_property
    def _on_units(self) -> Array:
        return self.planes.on_units(self._on_distinct_rows)

    def _influence(self) -> tuple[Array, Array | None]:
        return self._on_units, self._mass

    @cached_property
    def _linear(self) -> RestrictedFits:
        rows = (self._by_plane(self._jacobian) @ self.planes.basis).swapaxes(0, 1)
        rows = rows.reshape(self.size, -1)
        sizes = np.linalg.norm(rows, axis=1)[:, None]
        is_regular = sizes.all() and np.linalg.matrix_rank(rows / sizes, 1e-9) == self.size
        self._check_testable(not is_regular)
        return RestrictedFits(self.planes, self._jacobian)

    @cached_property
    def _covariance(self) -> Array:
        root = RankScoreProfile(self.planes).root
        return root.T @ root

    def _flattened(self, value: Array) -> tuple[RestrictedFits, Array] | None:
        """Return a hypothesis as a linear one: a curved one's tangent, nearest to the estimate."""
        restricted, centre = self._linear, self.planes.estimate
        if self._is_linear:
            return restricted, value - self.estimate
        point, scales = centre, np.sqrt(np.diagonal(self._covariance))
        for _ in range(_TANGENT_ROUNDS):
            slopes = self.contrast.jacobian(point[None])[0]
            offset = value - self.contrast.value(point[None])[0] + slopes @ (point - centre)
            moves = self._covariance @ slopes.T
            if not (np.isfinite(moves).all() and np.isfinite(offset).all()):
                break
            step = centre + moves @ np.linalg.pinv(slopes @ moves) @ offset - point
            if (length := np.max(np.abs(step) / scales)) < 1e-6:
                return (RestrictedFits(self.planes, slopes), offset) if slopes.any() else None
            # Short steps keep a ratio from leaping over its pole.
            point = point + step * min(1.0, 1 / np.sqrt(length))
        return None

    def at(self, value: Array) -> Evaluation:
        if (flat := self._flattened(value)) is None:
            return Evaluation(np.nan, Status.NO_FEASIBLE_POINT_FOUND, self.df)
        distance = np.max(np.abs(value - self.estimate) / np.where(self.errors, self.errors, 1.0))
        if distance <= _NUDGE:
            return Evaluation(0.0, Status.OPTIMAL, self.df)
        restricted, offset = flat
        rows, cap = restricted.rows_and_cap(restricted.solve(offset * (1 - _NUDGE / distance)))
        solution = self.options.solve(Rows.of(rows, self._mass))
        found = Evaluation(solution.statistic, solution.status, self.df, solution)
        if solution.statistic == np.inf:
            return Evaluation(cap, Status.OPTIMAL, self.df)
        return replace(found, statistic=cap) if cap < solution.statistic else found

    def _along(self, directions: Array, criticals: Array) -> RayStatistics:
        if not self._is_linear:
            return super()._along(directions, criticals)
        restricted, options = self._linear, self.options
        masses = None if self._mass is None else self._mass[None]
        known = [[_Step(0.0, 0.0, 0.0, None)] for _ in directions]

        def statistic(ray: int, distance: float) -> float:
            if distance < _NUDGE / 100:  # Only broken ties lie this near to the estimate.
                return 0.0
            gaps = [max(step.low - distance, distance - step.high) for step in known[ray]]
            nearest, offset = known[ray][gaps.index(min(gaps))], distance * directions[ray]
            if min(gaps) <= 0:
                return nearest.statistic
            start = nearest.vertex
            vertex = restricted.solve(
                offset, start.coefficients if start and min(gaps) > _NEAR else start
            )
            rows, cap = restricted.rows_and_cap(vertex)
            batch = solve_batch(
                rows[None], options.divergence, masses=masses, solver=options.solver
            )
            found = float(np.minimum(batch.statistics[0], cap))
            low, high = restricted.stable_range(offset, vertex, directions[ray])
            known[ray].append(_Step(distance + low, distance + high, found, vertex))
            return found

        return lambda rays, distances: np.array(list(map(statistic, rays, distances)))

    def reach(self, directions: Array, criticals: Array) -> Array:
        if self._is_linear:
            return super().reach(directions, criticals)
        # A ray stays open if it is still accepted where tangents fail, as beside a ratio's pole.
        found = np.full(len(directions), np.inf)
        for k in range(len(found)):
            with suppress(ConvergenceError):
                found[k] = super().reach(directions[[k]], criticals[[k]])[0]
        return found

    def _accepted(self, critical: float) -> AcceptedSet:
        ends, (centre,), (error,) = super()._accepted(critical).span, self.estimate, self.errors
        if not self._is_linear and np.isinf(ends).any():  # A ratio's set can return from afar.
            ends[:] = -np.inf, np.inf
        if error > 0:  # Rounding removes the trace of broken ties: 2 is not 1.999999999999.
            low, high = np.round(ends, int(np.ceil(-np.log10(_NUDGE * error)))) + 0.0
            ends[:] = min(low, centre), max(high, centre)
        return AcceptedSet(ends)


class _OfPlanes(RegressionLinearization):
    """Each probability's coefficients rest on the rows as those of least squares do."""

    def __init__(self, profile: RankScoreProfile) -> None:
        planes, regression = profile.planes, profile.regression
        self.planes, self._slopes = planes, profile._by_plane(profile._jacobian)
        self._contrast = profile.contrast
        influence = planes.on_rows(profile._on_distinct_rows)
        terms = BorrowedTerms(influence, regression.terms, self._slopes.sum(axis=0))
        super().__init__(profile, terms, profile.design)

    def is_unknown(self, rows: Array | None = None) -> Array:
        rows, planes = np.eye(self.owner.size) if rows is None else rows, self.planes
        inverses = planes.basis @ np.array([plane.inverse for plane in planes.each])
        usual = np.linalg.norm(rows @ self._slopes @ inverses, axis=(0, 2)) / np.sqrt(planes.total)
        is_flat = np.linalg.norm(rows @ self.owner.root.T, axis=1) < 1e-9 * usual
        # A difference between probabilities has no slope in least squares, but rests on its parts.
        is_lone = (
            self.rests_on_one(rows)
            if len(planes.each) == 1
            else involves(rows, self.rests_on_one(None))
        )
        return is_lone | is_flat

    def reweighted(self) -> Reweighted:
        own, planes, size = super().reweighted(), self.planes, len(self.planes.estimate)
        free = Stencil(np.zeros(size), np.full(size, -np.inf), np.full(size, np.inf))
        moves = Linear(np.kron(np.eye(len(planes.each)), planes.basis), planes.estimate)
        touch = partial(root, _Smoothed(planes), np.zeros(size), np.eye(size), free, own.shares)
        return own._replace(
            touch=partial(mapped, touch, moves.then(self._contrast)),
            note="The quantiles' steps are smoothed, so the bounds are approximate.",
        )


class _Smoothed(Model):
    """The planes' conditions as they move, with a logistic curve in place of each row's step."""

    def __init__(self, planes: Planes) -> None:
        self.x, self.probs = planes.x[planes._places].T, np.array([x.prob for x in planes.each])
        self.residuals = planes._y - planes.estimate.reshape(len(self.probs), -1) @ planes._raw.T
        # About √(np) rows lie on the slope: enough to hold p coefficients, and yet a small share.
        share, sizes = min(2 * np.sqrt(len(self.x) / planes.n_rows), 0.5), np.abs(self.residuals)
        weights = planes.shares * (sizes > 1e-9 * sizes.mean())
        widths = np.quantile(sizes, share, axis=1, method="inverted_cdf", weights=weights)
        self.widths, self.residuals = widths[:, None] / 2, self.residuals[:, planes._places]

    def _below(self, thetas: Array) -> Array:
        moves = thetas.reshape(len(self.probs), -1) @ self.x
        return special.expit((moves - self.residuals) / self.widths)

    def moments(self, thetas: Array) -> Array:
        scores = self.probs[:, None] - self._below(thetas)
        return (scores[:, None] * self.x).reshape(1, thetas.size, -1)

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        slopes = (below := self._below(thetas)) * (below - 1) / self.widths * weights
        jacobian = linalg.block_diag(*(self.x * each @ self.x.T for each in slopes))[None]
        return Derivatives(np.empty(0), jacobian, np.empty(0))
