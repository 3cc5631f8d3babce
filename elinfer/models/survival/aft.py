"""Accelerated failure times, by least squares with Kaplan and Meier's weights (Stute)."""

from dataclasses import replace
from typing import Any, Unpack

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.functional.base import Functional
from elinfer.models.calls import Keywords
from elinfer.models.survival.fits import AftFit, censored_regression
from elinfer.models.survival.reading import checked_call, read_formula
from elinfer.models.survival.risk_sets import RiskSets, Steps, reciprocal

# If the curve ends above this, too much of the distribution was never seen to pass in silence.
_NOTED_TAIL = 0.05


class CensoredLeastSquares(Functional):
    """Each event counts with its share of the curve's drop at its time."""

    def __init__(self, sets: RiskSets, y: Array, x: Array, basis: Array) -> None:
        self.sets, self.y, self.x, self.basis = sets, y, x @ basis, basis

    def _drops(self, weights: Array) -> tuple[Steps, Array]:
        """Return the curve, and its drop for each unit of a row's weight."""
        steps = self.sets.product_limit(weights)
        return steps, self.sets.at_own_event(np.roll(steps.survival, 1) * reciprocal(steps.at_risk))

    def _products(self, shares: Array) -> Array:
        products = (self.x.T * shares) @ self.x
        if not np.isfinite(products).all() or np.linalg.eigvalsh(products)[0] < 1e-12:
            raise InputError("the regressors are collinear among the events that have weight")
        return products

    def value(self, weights: Array, start: Array | None = None) -> Array:
        shares = weights * self._drops(weights)[1]
        return self.basis @ np.linalg.solve(self._products(shares), (shares * self.y) @ self.x)

    def gradient(self, weights: Array, value: Array) -> Array:
        return self.projected_gradient(weights, value, np.eye(len(value)))

    def projected_gradient(self, weights: Array, value: Array, rows: Array) -> Array:
        steps, drops = self._drops(weights)
        columns = self.x @ np.linalg.solve(self._products(weights * drops), (rows @ self.basis).T)
        residuals = self.y - self.x @ np.linalg.solve(self.basis, value)
        own = (drops * residuals)[:, None] * columns
        sums = self.sets.at_events(weights[:, None] * own)
        # A weight also moves the risk sets that it is in, and the curve ahead of each later drop.
        exposed = self.sets.while_at_risk(sums * reciprocal(steps.at_risk)[:, None])
        return own - exposed + self.sets.log_gradient(steps, np.roll(sums, -1, axis=0))

    def leverage(self, weights: Array, value: Array) -> Array:
        shares = weights * self._drops(weights)[1]
        return shares * np.sum(self.x @ np.linalg.inv(self._products(shares)) * self.x, axis=1)


def aft(formula: str, data: Any, event: Any, **options: Unpack[Keywords]) -> AftFit:
    """Fit an accelerated failure time model, with no assumption about the errors' distribution.

    Censoring must not depend on the regressors, and follow-up must reach the longest lives. The
    largest time counts as an event, as in statsmodels' ``emplikeAFT``.

    Parameters
    ----------
    formula : str
        Such as ``"log(time) ~ age"``. The response is any increasing function of the time.
    data, event
        As in `cox`.
    **options
        Those of `mean`.

    Returns
    -------
    AftFit
        Its errors and intervals allow for the estimated weights.

    Examples
    --------
    >>> import elinfer
    >>> from statsmodels.datasets import heart
    >>> fit = elinfer.aft("log10(survival) ~ age", heart.load_pandas().data, event="censors")
    >>> fit.params.round(3).to_dict()
    {'Intercept': 3.777, 'age': -0.033}
    """
    call = checked_call(options, "aft")
    rows, matrix = read_formula(formula, data, event, None, None, call, is_time=False)
    tail = rows.risk_sets().product_limit(rows.mass).survival[-1]
    is_event = (rows.event > 0) | (rows.time == rows.time[rows.mass > 0].max())
    events = matrix._replace(sample=replace(rows.sample, mass=rows.counts * is_event))
    if (count := rows.counts @ is_event) <= len(names := matrix.encoding.names):
        raise InputError(f"{count:g} events cannot support {len(names)} coefficients")
    basis = events.whitening(matrix.regressors, "regressors of the events").basis
    x, sets = rows.sample.matrix[:, matrix.regressors], rows._replace(event=is_event).risk_sets()
    note = (
        f"The survival curve ends at {tail:.0%}, and that share is placed at the largest time. "
        "The fit describes times that are cut off there, which tends to shrink the slopes."
    )
    return censored_regression(
        AftFit, "Accelerated failure time regression",
        CensoredLeastSquares(sets, rows.time, x, basis), rows, matrix, names,
        notes=(note,) * bool(tail > _NOTED_TAIL),
    )  # fmt: skip
