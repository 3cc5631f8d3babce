"""The fit of a regression whose effects or controls are no parameters."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.fit import Fit
from elinfer.inference.links import IDENTITY
from elinfer.models.model_matrix import OFFSET, RESPONSE, ModelMatrix
from elinfer.models.regression_fit import RegressionFit
from elinfer.sampling.absorbed import Absorbed


class PanelFit(RegressionFit):
    """The `RegressionFit` of a model with absorbed effects or with `controls`.

    Examples
    --------
    >>> import elinfer
    >>> from statsmodels.datasets import grunfeld
    >>> fit = elinfer.lm("invest ~ value | firm", grunfeld.load_pandas().data, clusters="firm")
    >>> fit.effects["firm"].idxmax()
    'US Steel'
    """

    _fitted: Array
    _absorbed: Absorbed | None
    #: With instruments: the matrix, less what the effects and controls explain.
    _partialled: ModelMatrix | None

    def _by_row(self, is_residual: bool) -> Any:
        sample, fitted = self._matrix.sample, self._fitted
        values = sample.matrix[:, RESPONSE] - fitted if is_residual else fitted.copy()
        return sample.labels.by_row(values)

    def _within(self) -> ModelMatrix:
        return self._partialled or self._matrix

    def _refuse(self, what: str) -> NoReturn:
        raise InputError(
            f"{what} would rest on the {'absorbed effects' if self._matrix.effects else 'controls'}"
            ", whose errors this fit does not have. Use fittedvalues, params or rate_ratios; or "
            "write those terms in the formula, as in C(firm)"
        )

    def predict(self, new_rows: Any = None, **options: Any) -> NoReturn:
        """Refuse: the level of the response is not among the parameters."""
        self._refuse("predictions")

    def adjusted_means(self, column: Any, values: Any = None, *, at: Any = None) -> NoReturn:
        """Refuse: the level of the response is not among the parameters."""
        self._refuse("adjusted means")

    def specification_test(self, kernel: Any = "gaussian", n_resamples: int = 1999) -> NoReturn:
        """Refuse: the residuals depend on estimates that are not among the parameters."""
        self._refuse("a specification test")

    def marginal_effects(self, columns: Any = None, *, at: Any = None) -> Fit:
        """Return a linear model's average marginal effects, as `RegressionFit` does."""
        if self._link is not IDENTITY:
            self._refuse("marginal effects under a log link")
        return super().marginal_effects(columns, at=at)

    def contrast(
        self, column: Any, values: Any = None, *, kind: str = "difference", **options: Any
    ) -> Fit:
        """Return a linear model's adjusted differences, as `RegressionFit` does."""
        if self._link is not IDENTITY or kind == "ratio":
            self._refuse("a ratio of means, or a contrast under a log link,")
        return super().contrast(column, values, kind=kind, **options)

    @cached_property
    def effects(self) -> dict[str, Any]:
        """Each absorbed factor's effects by level; after the first, with a weighted mean of zero.

        A level whose rows have no weight, or no events in a Poisson model, gets NaN.
        """
        import pandas as pd

        if (absorbed := self._absorbed) is None:
            raise InputError(
                "effects needs absorbed factors, as in 'y ~ x | firm', and no controls"
            )
        block, index = self._matrix.sample.matrix, self._fitted
        index = index if self._link is IDENTITY else np.log(np.where(index > 0, index, 1.0))
        slopes = block[:, self._matrix.regressors] @ self._profile.estimate
        found = absorbed.coefficients(index - block[:, OFFSET] - slopes)
        sizes = [np.bincount(each, absorbed.weights) for each in absorbed.codes]
        for values, size in zip(found[1:], sizes[1:], strict=True):
            values -= (mean := np.average(values, weights=size))
            found[0] += mean
        return {
            factor.name: pd.Series(np.where(size > 0, values, np.nan), factor.levels).sort_index()
            for factor, values, size in zip(self._matrix.effects, found, sizes, strict=True)
        }


def panel_fit(
    fit: Fit,
    matrix: ModelMatrix,
    columns: Array,
    fitted: Array,
    facts: Mapping[str, Any],
    notes: Sequence[str],
    absorbed: Absorbed | None = None,
    family: Any = None,
) -> PanelFit:
    """`columns` holds the matrix's partialled columns as rows, and `fitted` each row's mean."""
    said, block, partialled = fit._description, matrix.sample.matrix, None
    said = said._replace(facts={**said.facts, **facts}, notes=(*said.notes, *notes))
    if matrix.instruments != matrix.regressors:
        within = np.hstack([columns.T, block[:, len(columns) :]])
        partialled = matrix._replace(sample=replace(matrix.sample, matrix=within))
    return PanelFit(
        fit._profile, said, _matrix=matrix, family=family, _equations=fit, _fitted=fitted,
        _absorbed=absorbed, _partialled=partialled,
    )  # fmt: skip
