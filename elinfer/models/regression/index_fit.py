"""The fit of a mean μ(x′b), as predictions, effects and residuals read it."""

from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import source_of
from elinfer.errors import InputError
from elinfer.inference.links import IDENTITY, Link
from elinfer.models.model_matrix import OFFSET, RESPONSE
from elinfer.models.regression.formula_fit import FormulaFit


class IndexFit(FormulaFit):
    """It knows its link, and each row's fitted mean."""

    #: The family of statsmodels, or None for a linear model.
    family: Any = None
    #: The coefficients and the rows' shares in a shifted population, which averages then use.
    _shifted: tuple[Array, Array] | None = None
    #: The family of a response with levels.
    _outcome: Any = None
    #: Whether effects or controls, which are no parameters, give each row a level of its own.
    _is_partialled: ClassVar[bool] = False
    #: False for a model of a quantile, or of the chances of levels.
    _is_of_mean: ClassVar[bool] = True

    @cached_property
    def _link(self) -> Link:
        return IDENTITY if self.family is None else Link.of(self.family.link)

    @property
    def fittedvalues(self) -> Any:
        """The fitted mean of each row in use; with `trials`, that of one trial."""
        return self._by_row(is_residual=False)

    @property
    def resid(self) -> Any:
        """The response less its fitted mean, for each row in use."""
        return self._by_row(is_residual=True)

    @cached_property
    def rsquared(self) -> float:
        """The share of the response's weighted variance that `lm` explains; NaN for other models.

        Absorbed effects and controls count among what explains it.
        """
        matrix, estimate, centre = self._matrix, self._profile.estimate, self._response_mean
        own, is_weighted, source = matrix.regressors, matrix.is_weighted, source_of(matrix.sample)
        if self.family is not None or matrix.instruments != own or not self._is_of_mean:
            return np.nan
        known = np.nan_to_num(np.asarray(self.resid)) if self._is_partialled else None

        def squares(block: Array, mass: Array | None) -> tuple[Array, Array]:
            y, weights = block[:, RESPONSE], row_weights(block, mass, is_weighted)
            left = y - block[:, own] @ estimate - block[:, OFFSET] if known is None else known
            return (weights * left**2).sum(), (weights * (y - centre) ** 2).sum()

        left, whole = source.fold(squares) if known is None else squares(*source.whole())
        return float(1 - left / whole) if whole else np.nan

    @cached_property
    def _response_mean(self) -> float:
        is_weighted = self._matrix.is_weighted

        def sums(block: Array, mass: Array | None) -> tuple[Array, Array]:
            weights = row_weights(block, mass, is_weighted)
            return (weights * block[:, RESPONSE]).sum(), weights.sum()

        total, weight = source_of(self._matrix.sample).fold(sums)
        return float(total / weight)

    def _by_row(self, is_residual: bool) -> Any:
        own, link, estimate = self._matrix.regressors, self._link, self._profile.estimate
        if self._matrix.call.subsample is not None:
            raise InputError("a fit to a subsample has not kept the other rows; use predict")

        def values(block: Array, mass: Array | None) -> Array:
            means = link.mean(block[:, own] @ estimate + block[:, OFFSET])
            return block[:, RESPONSE] - means if is_residual else means

        return self._matrix.sample.labels.by_row(source_of(self._matrix.sample).rowwise(values))

    @property
    def _predictors(self) -> list[Any]:
        """The columns that new rows need after a formula."""
        encoding = self._matrix.encoding
        used = [x for each in (encoding.regressors, encoding.offset) if each for x in each.columns]
        used += [x for each in self._matrix.effects for x in each.columns]
        return list(dict.fromkeys(used))

    def _absorbs(self, values: Any) -> bool:
        """Whether absorbed effects take all the variation of a column of the table."""
        return False


def row_weights(block: Array, mass: Array | None, is_weighted: bool) -> Array:
    """Return the product of a block's masses and its weights."""
    weights = block[:, -1] if is_weighted else np.ones_like(block[:, RESPONSE])
    return weights if mass is None else weights * np.asarray(mass)
