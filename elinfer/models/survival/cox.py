"""Cox's proportional hazards, as the root of his score under any weights."""

from functools import cached_property
from typing import Any, NamedTuple, Unpack

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError, listed
from elinfer.models.calls import Keywords
from elinfer.models.model_matrix import ModelMatrix
from elinfer.models.survival.fits import (
    CensoredRegression,
    CoxFit,
    censored_regression,
    with_far_subjects,
)
from elinfer.models.survival.reading import FollowUp, checked_call, read_formula
from elinfer.models.survival.risk_sets import reciprocal
from elinfer.resources import require_memory

# The regressors are whitened and the weights sum to 1, so these need no scale.
_TOLERANCE, _FLAT = 1e-12, 1e-10
_MOST_STEPS = 200


class _Point(NamedTuple):
    """The partial likelihood at some weights and coefficients."""

    weights: Array
    #: Each row's relative hazard, and the hazard that it has been exposed to.
    risk: Array
    exposure: Array
    #: For each of Efron's terms: its weight, and one over the risk in its set.
    shares: Array
    inverse: Array
    likelihood: float
    score: Array


class PartialLikelihood(CensoredRegression):
    """Efron gives k tied events k terms, and takes a share l/k of their risk out of the l-th.

    Weights change what each term counts, but not k, as in R's ``coxph``.
    """

    def __init__(self, rows: FollowUp, x: Array, basis: Array, names: list[Any]) -> None:
        from scipy.sparse import csr_array

        self.sets, self.basis, self.names = rows.risk_sets(), basis, names
        # Centring in each stratum changes no estimate, and keeps the relative hazards in range.
        sums = np.array([np.bincount(rows.strata, rows.mass * column) for column in x.T])
        self.centres = (sums * reciprocal(np.bincount(rows.strata, rows.mass))).T
        self.x, self.event = (x - self.centres[rows.strata]) @ basis, rows.event
        # The baseline hazard acts as an intercept.
        self.regression = np.insert(self.x, 0, 1.0, axis=1), np.insert(basis, 0, 0.0, axis=1)
        ties = np.rint(self.sets.at_events(rows.counts)).astype(int)
        require_memory(int(ties.sum()), len(names), "Efron's terms", copies=4)
        self.slots = np.repeat(np.arange(len(ties)), ties)
        terms = np.arange(len(self.slots))
        self.ties = ties[self.slots]
        self.removed = (terms - (np.cumsum(ties) - ties)[self.slots]) / self.ties
        self._by_slot = csr_array(
            (np.ones(len(terms)), (self.slots, terms)), (len(ties), len(terms))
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
        index, ended = self.x @ coefficients, weights * self.event
        shares = self.sets.at_events(weights)[self.slots] / self.ties
        with np.errstate(all="ignore"):
            risk = np.exp(index)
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
            "Merge levels, leave the term out, or make it a stratum"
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
        return residuals[:, None] * columns - own + point.risk[:, None] * faced

    def leverage(self, weights: Array, value: Array) -> Array:
        return self._leverage

    @cached_property
    def _leverage(self) -> Array:
        """Each row's share of the information, as in the equivalent Poisson regression."""
        point, white = self._fitted, self.x @ np.linalg.cholesky(self._inverse)
        means, hazards = self.means(point, white), point.shares * point.inverse
        squares = point.exposure * np.sum(white**2, axis=1)
        squares -= 2 * np.sum(white * self.in_rows(hazards[:, None] * means), axis=1)
        squares += self.in_rows(hazards * np.sum(means**2, axis=1))
        return point.weights * (1 + point.risk * squares)


def cox(
    formula: str,
    data: Any,
    event: Any,
    *,
    strata: Any = None,
    entry: Any = None,
    **options: Unpack[Keywords],
) -> CoxFit:
    """Fit Cox's proportional hazards model, with Efron's method for tied times.

    Parameters
    ----------
    formula : str
        Such as ``"time ~ age + C(stage)"``. The model has no intercept.
    data : data frame
        The formula's table.
    event : str or array_like
        1 if the time is that of the event, and 0 if it is censored: a column, a term such as
        ``"I(status == 2)"``, or values.
    strata : str, list of str or array_like, optional
        Groups that each have their own baseline hazard.
    entry : str or array_like, optional
        The time after which each row was at risk. For regressors that change over time, give a
        person one row for each stretch, and name the persons in `clusters`.
    **options
        Those of `mean`.

    Returns
    -------
    CoxFit
        The parameters are log hazard ratios, and `bse` is Lin and Wei's robust error.

    Examples
    --------
    >>> import elinfer
    >>> from statsmodels.datasets import heart
    >>> fit = elinfer.cox("survival ~ age", heart.load_pandas().data, event="censors")
    >>> fit.hazard_ratios().params.round(3).to_dict()
    {'age': 1.056}
    """
    call = checked_call(options, "cox")
    rows, matrix, _ = read_formula(formula, data, event, entry, strata, call, is_time=True)
    return with_far_subjects(_fit, rows, matrix)


def _fit(rows: FollowUp, matrix: ModelMatrix) -> CoxFit:
    matrix.whitening(matrix.regressors, "regressors")
    x, names = rows.sample.matrix[:, matrix.regressors][:, 1:], matrix.encoding.names[1:]
    root = np.sqrt(rows.mass / rows.mass.sum())
    basis = np.linalg.inv(np.linalg.qr(root[:, None] * (x - root**2 @ x), mode="r"))
    facts = {} if rows.layers is None else {"baseline hazards": f"{rows.strata.max() + 1:,}"}
    functional = PartialLikelihood(rows, x, basis, names)
    return censored_regression(CoxFit, "Cox regression", functional, rows, matrix, names, facts)
