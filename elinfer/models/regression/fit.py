"""The fit of a regression, with all that can be asked of it beyond its coefficients."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from elinfer.errors import InputError
from elinfer.inference.derived.combinations import exponentiated
from elinfer.inference.description import describe
from elinfer.inference.equations.assembly import Equations
from elinfer.inference.fit import Fit
from elinfer.inference.kernels.results import KernelTest
from elinfer.inference.links import LOG, LOGIT, Link
from elinfer.inference.profile import Profile
from elinfer.inference.results import Test
from elinfer.models.after_fit import effects, predictions, specification
from elinfer.models.after_fit.first_stage import FirstStage, first_stage
from elinfer.models.after_fit.predictions import Predictions
from elinfer.models.after_fit.residuals import with_residuals
from elinfer.models.fitting import fit_equations
from elinfer.models.model_matrix import ModelMatrix
from elinfer.models.panel.partialling import PartialledFit, fit_many_terms, has_many_terms
from elinfer.models.regression.index_fit import IndexFit
from elinfer.sampling.design import INDEPENDENT


class RegressionFit(IndexFit):
    """The `Fit` of `lm`, `glm` and `iv`. It predicts, and gives effects on the response's scale.

    The name of a column, factor or term stands for all its coefficients, in `test` and in `params`.

    Examples
    --------
    >>> import elinfer
    >>> data = {"y": [1, 3, 2, 5, 4, 7], "x": [0, 1, 2, 3, 4, 5], "g": list("ababba")}
    >>> elinfer.lm("y ~ center(x) + g", data).model_matrix({"x": [10], "g": ["b"]})
       Intercept  center(x)  g[T.b]
    0        1.0        7.5     1.0
    """

    #: The fit of the estimating equations. With many instruments it has a test of its own.
    _equations: Fit

    def with_residuals(self, data: Any, names: Sequence[str] = ("fitted", "resid")) -> Any:
        """Return a table with each row's fitted mean and residual, or NaN if it is incomplete.

        Parameters
        ----------
        data : data frame or Dask frame
            Rows with the formula's columns. After arrays, absorbed effects or controls, the rows
            that the fit was given.
        names : pair of str
            The new columns' names.

        Returns
        -------
        data frame or Dask frame

        Examples
        --------
        >>> import elinfer
        >>> data = {"y": [1, 3, None, 2, 6], "x": [0, 0, 1, 1, 1]}
        >>> fit = elinfer.lm("y ~ x", data, missing="drop")
        >>> fit.with_residuals(data)["resid"].round(6).tolist()
        [-1.0, 1.0, nan, -2.0, 2.0]
        """
        return with_residuals(self, data, names)

    def predict(
        self, new_rows: Any = None, *, offset: Any = None, scale: str = "response"
    ) -> Predictions:
        """Return the fit of the mean at each of some rows.

        Parameters
        ----------
        new_rows : data frame or array_like, optional
            As for `model_matrix`; by default the fit's own rows.
        offset : float or array_like, optional
            Their offset. By default the fit's term is computed from them.
        scale : {"response", "link"}
            Whether to give the mean or the linear predictor.

        Returns
        -------
        Predictions
        """
        return predictions.predict(self, new_rows, offset, scale)

    def marginal_effects(self, columns: Any = None, *, at: Any = None) -> Fit:
        """Return the fit of each column's effect on the mean, averaged over the rows.

        A number's effect is the derivative, through every term that holds it. That of a category,
        or of a column of 0 and 1, is the change from its base level. The average uses the fit's
        weights and trials, and its intervals count the sampling of the rows.

        Parameters
        ----------
        columns : str or list of str, optional
            Columns of the table; by default all that the regressors use.
        at : mapping, optional
            Columns to set to one value in every row, as in ``{"age": 40}``.

        Returns
        -------
        Fit

        Examples
        --------
        >>> import elinfer
        >>> from statsmodels.datasets import spector
        >>> fit = elinfer.glm("GRADE ~ GPA + PSI", spector.load_pandas().data, family="binomial")
        >>> fit.marginal_effects().params.round(2).to_dict()
        {'GPA': 0.4, 'PSI': 0.36}
        """
        return effects.marginal_effects(self, columns, at)

    def adjusted_means(self, column: Any, values: Any = None, *, at: Any = None) -> Fit:
        """Return the fit of the mean over the rows, had all of them one value of a column.

        Parameters
        ----------
        column : str
            A column of the table that the regressors use.
        values : list, optional
            The values to set it to; by default its levels.
        at : mapping, optional
            As for `marginal_effects`.

        Returns
        -------
        Fit
            One parameter for each value. Its `pairwise` compares them.
        """
        return effects.adjusted_means(self, column, values, at)

    def contrast(
        self,
        column: Any,
        values: Any = None,
        *,
        control: Any = None,
        kind: str = "difference",
        at: Any = None,
    ) -> Fit:
        """Return the fit of each level's adjusted mean against that of a control.

        After a logistic regression these are adjusted risk differences or risk ratios.

        Parameters
        ----------
        column, values, at
            As for `adjusted_means`.
        control : optional
            The value to compare with; by default the base level, or the first of `values`.
        kind : {"difference", "ratio"}
            Ratios have p-values against one.

        Returns
        -------
        Fit
        """
        found = effects.contrast(self, column, values, control, kind, at)
        if kind == "difference":
            return found
        return exponentiated(found, list(range(len(found.names))), found._description)

    def odds_ratios(self, params: Any = None) -> Fit:
        """Return the fit of a logistic model's odds ratios, with p-values against one."""
        return self._ratios(LOGIT, "Odds ratios", params)

    def rate_ratios(self, params: Any = None) -> Fit:
        """Return the fit of the ratios of means under a log link, with p-values against one."""
        return self._ratios(LOG, "Rate ratios", params)

    def _ratios(self, link: Link, title: str, params: Any) -> Fit:
        if self._link is not link:
            raise InputError(
                f"{title.lower()} need the {link.name} link, and this fit has the "
                f"{self._link.name} link; contrast(column, kind='ratio') works with any"
            )
        return self._exponentiated(title, params)

    @cached_property
    def _first_stage(self) -> FirstStage | None:
        if isinstance(self._equations, PartialledFit):
            return self._equations._instruments and self._equations._instruments.stage
        has_instruments = self._matrix.instruments != self._matrix.regressors
        return first_stage(self._matrix, self._profile) if has_instruments else None

    def first_stage(self) -> Any:
        """Return a data frame of the instruments' strength for each endogenous regressor.

        `F` is Wald's statistic for each excluded instrument, with the fit's own kind of standard
        errors, and `partial_r2` the share that they explain of what the controls leave. Both
        allow for the other endogenous regressors, as Sanderson and Windmeijer do. Where the
        jackknife joins the instruments into one, both are for that one, and noise adds nothing.
        Two-stage least squares has Montiel Olea and Pflueger's effective F.
        """
        import pandas as pd

        if (stage := self._first_stage) is None:
            raise InputError("this fit has no instruments, and so no first stage")
        return pd.DataFrame({"F": stage.strengths, "partial_r2": stage.shares}, stage.endogenous)

    def _facts(self) -> dict[str, Any]:
        return super()._facts() | (self._first_stage.facts() if self._first_stage else {})

    def _overidentified(self) -> Test | None:
        fit = self._equations
        if isinstance(fit, PartialledFit) and fit._instruments and fit._instruments.misfit:
            return fit.overid_test()
        return super()._overidentified()

    def _remarks(self) -> tuple[str, ...]:
        return tuple(self._first_stage.notes()) if self._first_stage else ()

    def specification_test(self, kernel: Any = "gaussian", n_resamples: int = 1999) -> KernelTest:
        """Test that the residuals have mean zero given the regressors, or given the instruments.

        It allows for unequal variances, the estimated coefficients and effects, and for clusters.

        Parameters
        ----------
        kernel : {"gaussian", "laplace"}, Kernel or array_like
            A matrix covers the rows in use.
        n_resamples : int
            B. The smallest p-value is 1/(B + 1).

        Returns
        -------
        KernelTest
            Its `plot` shows the misfit.

        Examples
        --------
        >>> import numpy as np, elinfer
        >>> a, b, noise = np.random.default_rng(0).normal(size=(3, 200))
        >>> fit = elinfer.lm("y ~ a + b", {"y": a + a * b + noise, "a": a, "b": b})
        >>> fit.specification_test().pvalue < 0.01
        True
        """
        return specification.specification_test(self, kernel, n_resamples)

    def overid_test(self, kind: str = "lr") -> Test:
        """Test the over-identifying conditions with ``"lr"``, ``"lm"`` or ``"j"``."""
        return self._equations.overid_test(kind)


def fit_regression(
    title: str,
    equations: Equations,
    matrix: ModelMatrix,
    family: Any = None,
    facts: Mapping[str, Any] | None = None,
    notes: Sequence[str] = (),
) -> RegressionFit:
    names = matrix.encoding.names if matrix.encoding.has_labels else None
    if equations.likelihood and equations.likelihood.is_saturated:
        fit = _saturated(title, equations.likelihood, matrix, names)
    elif has_many_terms(matrix):
        fit = fit_many_terms(title, equations, matrix)
    else:
        fit = fit_equations(title, equations, matrix.sample, matrix.call, names)
    description = fit._description.plus(facts or {}, notes)
    return RegressionFit(
        fit._profile, description, _parts=fit._parts, _matrix=matrix, family=family, _equations=fit
    )


def _saturated(title: str, likelihood: Profile, matrix: ModelMatrix, names: Any) -> Fit:
    """If each row is fitted exactly, only the trials can show an error."""
    matrix.call.refuse(
        "a saturated model", "each row is fitted exactly", "clusters", "blocks", "margins"
    )
    note = "The model is saturated, so its errors assume that all trials are independent."
    description = describe(title, matrix.sample, likelihood.size, INDEPENDENT)
    return Fit(likelihood, description.named(names).plus(notes=[note]))
