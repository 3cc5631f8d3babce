"""The terms of an imputation estimate, with each cluster's exact leverage.

Let P predict all rows from the effects that the untreated rows show, R hold the regressors less
that prediction, and A the loadings. The residuals are (I − P − R′A)y. That is no orthogonal
projection: a treated row's residual also holds the error of its prediction.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.partialled import Regression
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.grouping import Grouping
from elinfer.sampling.leverage import ROUGHLY_LONE
from elinfer.sampling.terms import Form, RegressionTerms, padded


@dataclass(eq=False, kw_only=True)
class ImputedRegression(Regression):
    """Its last coefficients are those of groups of rows, such as the treated rows of a cohort."""

    #: The effects, under weights that are zero in the treated rows.
    untreated: Absorbed
    weights: Array
    is_adopter: Array
    #: Which rows are in each group.
    members: Array

    @cached_property
    def terms(self) -> "ImputedTerms":
        return ImputedTerms(self)


class ImputedTerms(RegressionTerms):
    def __init__(self, regression: ImputedRegression) -> None:
        self.regression, mass = regression, regression.mass
        form, n = Form(regression.loadings, regression.residuals[None]), len(regression.weights)
        super().__init__(regression.regressors, form, mass, n if mass is None else mass.sum())
        self.imputing = regression.untreated, regression.weights  # A worst case refits them.

    def sides(self, forms: Sequence[Form]) -> Array:
        """Adopters may vary more than the other units, since their effects differ."""
        return self.regression.is_adopter[None]

    @cached_property
    def _left(self) -> Array:
        """(I − P)A′, with a column for each coefficient."""
        own, roots = self.regression, np.sqrt(self.regression.weights)
        unscaled = self.loadings / np.where(roots > 0, roots, 1.0)
        return np.column_stack([own.untreated.residuals(each) * roots for each in unscaled])

    def leverage(self, rows: Array, shares: Array, grouping: Grouping) -> Array:
        if grouping.codes is None:
            return super().leverage(rows, shares, grouping)
        hidden = np.array([self._hidden(a, grouping) for a in rows @ self.loadings])
        return hidden / padded(grouping.add(shares, 2))

    def _hidden(self, a: Array, grouping: Grouping) -> Array:
        """Return ‖a‖² − ‖(I − P − R′A)′a‖², for each cluster's part of some loadings."""
        own, codes = self.regression, grouping.codes
        assert codes is not None
        fitted, predicted = (
            own.untreated.spanned(a, codes, weights=weights)
            for weights in (own.untreated.weights, own.weights - own.untreated.weights)
        )
        moves, left = (grouping.products(a, each, 1) for each in (self._columns[0], self._left))
        return fitted - predicted + np.sum(moves * (2 * left - moves @ own.gram), axis=1)

    def lone(self, grouping: Grouping) -> Array:
        """A group shows no error if it lies in one cluster, or if a cluster is fitted exactly."""
        own, codes = self.regression, grouping.codes
        assert codes is not None
        rows = np.diag(np.sqrt(np.diagonal(own.gram)))[-len(own.members) :]
        leverage = self.leverage(rows, (rows @ self.loadings) ** 2, grouping)
        is_single = np.array([np.ptp(codes[each]) == 0 for each in own.members])
        return rows[is_single | (leverage.max(axis=1) > 1 - ROUGHLY_LONE)]
