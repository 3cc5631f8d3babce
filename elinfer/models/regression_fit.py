"""The fit of a regression, which can encode new rows as it encoded its own."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

from elinfer.inference.equations.assembly import Equations
from elinfer.inference.fit import Fit
from elinfer.inference.results import Test
from elinfer.models.fitting import fit_equations
from elinfer.models.model_matrix import ModelMatrix


class RegressionFit(Fit):
    """The `Fit` of `lm`, `glm` and `iv`. It keeps the encoding of its regressors.

    Examples
    --------
    >>> import elinfer
    >>> data = {"y": [1, 3, 2, 5, 4, 7], "x": [0, 1, 2, 3, 4, 5], "g": list("ababba")}
    >>> elinfer.lm("y ~ center(x) + g", data).model_matrix({"x": [10], "g": ["b"]})
       Intercept  center(x)  g[T.b]
    0        1.0        7.5     1.0
    """

    _matrix: ModelMatrix
    #: The family of statsmodels, or None for a linear model.
    family: Any = None
    #: The fit of the estimating equations. With many instruments it has a test of its own.
    _equations: Fit

    def model_matrix(self, new_rows: Any) -> Any:
        """Return the regressors of new rows, with the fitted levels, contrasts, means and knots.

        Parameters
        ----------
        new_rows : data frame or array_like
            The columns that the formula's right side uses. For a fit from arrays, the regressors.

        Returns
        -------
        data frame
            One column for each parameter. An absent column, a missing value and a level that
            the fit has not seen are refused.
        """
        return self._matrix.encoding.regressors_of(new_rows)

    def overid_test(self, kind: str = "lr") -> Test:
        """Test the over-identifying conditions with ``"lr"``, ``"lm"`` or ``"j"``."""
        return self._equations.overid_test(kind)


def fit_regression(
    title: str,
    equations: Equations,
    matrix: ModelMatrix,
    family: Any = None,
    facts: Mapping[str, Any] | None = None,
) -> RegressionFit:
    names = matrix.encoding.names if matrix.encoding.has_labels else None
    fit = fit_equations(title, equations, matrix.sample, matrix.call, names)
    shared = {each.name: getattr(fit, each.name) for each in fields(Fit)}
    shared["_description"] = fit._description._replace(
        facts={**fit._description.facts, **(facts or {})}
    )
    return RegressionFit(**shared, _matrix=matrix, family=family, _equations=fit)
