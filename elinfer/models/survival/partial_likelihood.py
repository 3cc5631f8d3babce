"""Cox's partial likelihood, as a function of the rows' weights."""

from contextlib import suppress
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError, listed
from elinfer.inference.functional.base import Functional
from elinfer.inference.functional.weighting import FAILURES
from elinfer.models.survival.reading import FollowUp
from elinfer.models.survival.risk_sets import quickest, reciprocal
from elinfer.resources import require_memory
from elinfer.sampling.leverage import kept_share
from elinfer.sampling.terms import BorrowedTerms, Form, RegressionTerms, Terms

# The regressors are whitened and the weights sum to 1, so these need no scale.
_TOLERANCE, _FLAT = 1e-12, 1e-10
_MOST_STEPS = 200
_HIGH_LEVERAGE = 0.25


class _Point(NamedTuple):
    """The partial likelihood at some weights and coefficients."""

    #: Times the user's own.
    weights: Array
    #: Each row's relative hazard, and the hazard that it has been exposed to.
    risk: Array
    exposure: Array
    #: For each of Efron's terms: its weight, and one over the risk in its set.
    shares: Array
    inverse: Array
    likelihood: float
    score: Array


class PartialLikelihood(Functional):
    """Efron gives k tied events k terms, and takes a share l/k of their risk out of the l-th.

    Weights change what each term counts, but not k, as in R's ``coxph``.
    """

    def __init__(
        self, rows: FollowUp, x: Array, basis: Array, names: list[Any], factors: Array | None = None
    ) -> None:
        """`factors` holds the user's weights, which multiply any others."""
        from scipy.sparse import csr_array

        self.factors = (
            np.ones(len(x)) if factors is None else factors / np.average(factors, weights=rows.mass)
        )
        self.sets, self.basis, self.names = rows.risk_sets(), basis, names
        # Centring in each stratum changes no estimate, and keeps the relative hazards in range.
        sums = np.array([np.bincount(rows.strata, rows.mass * column) for column in x.T])
        self.centres = (sums * reciprocal(np.bincount(rows.strata, rows.mass))).T
        self.x, self.event = (x - self.centres[rows.strata]) @ basis, rows.event
        self.x[rows.mass * self.factors == 0] = 0.0  # However far out, these cannot overflow.
        #: Each row's mass, and that of one of the people that it counts.
        self.mass, self._single = rows.mass, rows.mass * reciprocal(rows.counts)
        ties = np.rint(self.sets.at_events(rows.counts * (self.factors > 0))).astype(int)
        require_memory(int(ties.sum()), len(names), "Efron's terms", copies=4)
        self.slots = np.repeat(np.arange(len(ties)), ties)
        terms = np.arange(len(self.slots))
        self.ties = ties[self.slots]
        self.removed = (terms - (np.cumsum(ties) - ties)[self.slots]) / self.ties
        self._by_slot = quickest(
            csr_array((np.ones(len(terms)), (self.slots, terms)), (len(ties), len(terms)))
        )
        self._has_ties = bool(self.removed.any())
        weights = rows.mass / rows.mass.sum()
        start = self.point(weights, np.zeros(len(names)))
        sizes, axes = np.linalg.eigh(self._information(start))
        if sizes[0] < _FLAT:
            raise InputError(
                f"the coefficient of {self._involved(axes[:, 0])} cannot be estimated: it does not "
                "vary within any risk set, as when it is constant in each stratum"
            )
        self.estimate = self._maximum(weights, np.zeros(len(names)), None)
        self._fitted = self.point(weights, self.estimate)
        self._inverse = np.linalg.inv(self._information(self._fitted))

    def _involved(self, direction: Array) -> str:
        sizes = np.abs(self.basis @ direction) * np.linalg.norm(np.linalg.inv(self.basis), axis=0)
        return listed(self.names[j] for j in np.flatnonzero(sizes > 0.05 * sizes.max()))

    def _in_terms(self, values: Array) -> Array:
        """Sum the rows' values over the risk set of each term."""
        sums = self.sets.at_risk(values)[self.slots]
        if self._has_ties:
            sums -= (self.sets.at_events(values)[self.slots].T * self.removed).T
        return sums

    def in_rows(self, values: Array) -> Array:
        """Apply the transpose: sum the terms' values over those in which each row is at risk."""
        sums = self.sets.while_at_risk(self._by_slot @ values)
        if self._has_ties:
            sums -= self.sets.at_own_event(self._by_slot @ (values.T * self.removed).T)
        return sums

    def in_events(self, columns: Array) -> Array:
        """Give each event the mean of some columns over the terms of its time."""
        return self.sets.at_own_event(self._by_slot @ (columns / self.ties[:, None]))

    def point(self, weights: Array, coefficients: Array) -> _Point:
        weights = weights * self.factors
        index, ended = self.x @ coefficients, weights * self.event
        shares = self.sets.at_events(weights)[self.slots] / self.ties
        with np.errstate(all="ignore"):
            risk = np.exp(np.where(weights == 0, np.minimum(index, 300), index))
            totals = np.where(shares == 0, 1.0, self._in_terms(weights * risk))
            exposure = self.in_rows(shares / totals)
            likelihood = float(ended @ index - shares @ np.log(totals))
            score = (ended - weights * risk * exposure) @ self.x
            return _Point(weights, risk, exposure, shares, 1 / totals, likelihood, score)

    def means(self, point: _Point, columns: Array) -> Array:
        """Return the mean of some columns in each term's risk set, weighted by risk."""
        weighted = (point.weights * point.risk)[:, None] * columns
        return self._in_terms(weighted) * point.inverse[:, None]

    def _information(self, point: _Point) -> Array:
        means, expected = self.means(point, self.x), point.weights * point.risk * point.exposure
        return (self.x.T * expected) @ self.x - (means.T * point.shares) @ means

    def _maximum(self, weights: Array, coefficients: Array, inverse: Array | None) -> Array:
        """Run Newton's method, with the same information matrix for as long as that is quick."""
        point, last = self.point(weights, coefficients), np.inf
        direction = coefficients
        for _ in range(_MOST_STEPS):
            if inverse is None or np.abs(inverse @ point.score).max() > 0.1 * last:
                if not np.isfinite(information := self._information(point)).all():
                    break
                sizes, axes = np.linalg.eigh(information)
                if sizes[0] < _FLAT:
                    direction = axes[:, 0]
                    break
                inverse = axes / sizes @ axes.T
            step = inverse @ point.score
            size = float(np.abs(step).max())
            # Rounding in the score is all that is left when small steps stop shrinking.
            if (
                size * min(size / last if last < np.inf else 1, 1) <= _TOLERANCE
                or last <= size < 1e-8
            ):
                return coefficients + step
            for _ in range(30):
                trial = self.point(weights, coefficients + step)
                if (
                    np.isfinite(trial.score).all()
                    and np.inf > trial.likelihood >= point.likelihood - 1e-12
                ):
                    break
                step /= 2
            else:
                break
            direction = coefficients = coefficients + step
            point, last = trial, size
        raise InputError(
            f"the coefficient of {self._involved(direction)} is infinite: the partial likelihood "
            "is monotone, as when a level has no events, or a term predicts their order exactly. "
            "Merge levels, leave the term out, or make it a stratum. Check too for a far value, "
            "such as a code of 9999, whose hazard is beyond floating point"
        )

    def value(self, weights: Array, start: Array | None = None) -> Array:
        near = self.estimate if start is None else np.linalg.solve(self.basis, start)
        return self.basis @ self._maximum(weights, near, self._inverse)

    def gradient(self, weights: Array, value: Array) -> Array:
        return self.projected_gradient(weights, value, np.eye(len(value)))

    def projected_gradient(self, weights: Array, value: Array, rows: Array) -> Array:
        """Return the score residuals, which allow for each row's part in the risk sets."""
        point = self.point(weights, np.linalg.solve(self.basis, value))
        columns = self.x @ np.linalg.solve(self._information(point), (rows @ self.basis).T)
        means = self.means(point, columns)
        own = self.in_events(means)
        faced = self.in_rows(means * (point.shares * point.inverse)[:, None])
        residuals = self.event - point.risk * point.exposure
        slopes = residuals[:, None] * columns - own + point.risk[:, None] * faced
        return self.factors[:, None] * slopes

    def terms(self, influence: Array, mass: Array, value: Array) -> Terms:
        return BorrowedTerms(influence, self.poisson, np.insert(self.basis, 0, 0.0, axis=1))

    @cached_property
    def poisson(self) -> RegressionTerms:
        """The equivalent Poisson regression, whose intercept is the baseline hazard's level."""
        point, n = self._fitted, self.mass.sum()
        faced = self.in_rows((point.shares * point.inverse)[:, None] * self.means(point, self.x))
        centred = self.x - faced * reciprocal(point.exposure)[:, None]
        expected = np.maximum(point.risk * point.exposure, 0.0)
        x = np.insert(centred, 0, 1.0, axis=1).T * np.sqrt(expected * self.factors)
        loadings = np.vstack([x[0] / (point.weights @ expected), self._inverse @ x[1:]]) / n
        raised = self._raised(np.sum(x * loadings, axis=0) * self._single)
        events = np.array([self.event - expected, expected]) * self.factors
        # The model knows its residuals' variance, which is 1 less their leverage.
        form = Form(loadings, np.sqrt(kept_share(raised))[None], has_tail=False, events=events)
        terms = RegressionTerms(x, form, self.mass, n)
        terms.leverages = (raised * reciprocal(self._single))[None]
        return terms

    def _raised(self, leverage: Array) -> Array:
        """A far row also moves the risk sets' means, so refit without each one of high leverage."""
        n, root = self.mass.sum(), np.linalg.cholesky(self._inverse)
        weights = self.mass / n
        # One that makes up nearly all of its risk set is close to that mean, yet far from the rest.
        distances = np.maximum(leverage, np.sum(self.x**2, axis=1) * self._single / n)
        if not (far := np.flatnonzero((distances > _HIGH_LEVERAGE) & (self.mass > 0))).size:
            return leverage
        slopes = np.linalg.solve(self.basis @ root, np.eye(len(root)))
        influence = self.projected_gradient(weights, self.basis @ self.estimate, slopes)
        influence *= self._single[:, None] / n
        for row in far:
            others = np.maximum(weights - (np.arange(len(weights)) == row) * self._single / n, 0.0)
            kept = np.linalg.det(
                self._inverse @ self._information(self.point(others, self.estimate))
            )
            with suppress(*FAILURES):
                move = np.linalg.solve(
                    root, self._maximum(others, 0 * self.estimate, None) - self.estimate
                )
                kept = max(
                    kept**2, np.sqrt(influence[row] @ influence[row] / (move @ move + 1e-300))
                )
            # The refit counts fully from twice that leverage, so that it enters without a jump.
            share, own = (
                min(distances[row] / _HIGH_LEVERAGE - 1, 1.0),
                max(1 - leverage[row], 1e-12),
            )
            leverage[row] = 1 - own ** (1 - share) * np.clip(kept, 1e-12, own) ** share
        return leverage
