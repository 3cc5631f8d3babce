"""The fit of a regression whose response has levels, and its predictions of their chances."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.sources import source_of
from elinfer.errors import InputError
from elinfer.inference.contrasts import positions, selector
from elinfer.inference.derived.combinations import Combinations, combined
from elinfer.inference.fit import Fit
from elinfer.inference.links import LOGIT, Link
from elinfer.models.after_fit.counterfactuals import ByLevel
from elinfer.models.after_fit.predictions import Predictions, rows_to_predict
from elinfer.models.model_matrix import RESPONSE
from elinfer.models.regression.fit import RegressionFit
from elinfer.models.regression.levels import LevelFamily
from elinfer.resources import require_memory


class LevelPredictions(Predictions):
    """The `Predictions` of each level's chance in each row, named as in ``"0[high]"``.

    Intervals are those of the log odds, taken as linear in the coefficients.

    Examples
    --------
    See `CategoricalFit`.
    """

    #: The same estimates as a data frame, with a column for each level.
    probabilities: Any

    def _points(self, x: Any) -> None:
        return None


class CategoricalFit(RegressionFit):
    """The `RegressionFit` of an ordinal or a multinomial model.

    Predictions, marginal effects, adjusted means and contrasts are of each level's chance. The
    level ends a name, as in ``"age[high]"``, and ``"age"`` stands for all such names.

    References
    ----------
    McCullagh, *Regression models for ordinal data*. McFadden, *Conditional logit analysis of
    qualitative choice behavior*.

    Examples
    --------
    >>> import elinfer
    >>> data = {"y": [1, 1, 2, 3, 1, 2, 3, 3], "x": [0, 0, 0, 0, 1, 1, 1, 1]}
    >>> elinfer.glm("y ~ x", data, "multinomial").predict({"x": [0, 1]}).probabilities.round(2)
          1     2     3
    0  0.50  0.25  0.25
    1  0.25  0.25  0.50
    """

    _outcome: LevelFamily
    #: What the matrix holds for each level.
    _values: Array

    _is_of_mean: ClassVar[bool] = False
    _response_mean: ClassVar[float] = np.nan

    @property
    def levels(self) -> list[Any]:
        """The response's levels: from low to high, or with the base level first."""
        return list(self._outcome.levels)

    @cached_property
    def _link(self) -> Link:
        return self._outcome.link

    def _log_odds(self, x: Any, offset: Array) -> Any:
        family, theta = self._outcome, self._profile.estimate
        own = x.to_numpy()[:, family.used].T
        return (family.log_odds(theta, own, offset, k) for k in range(len(family.levels)))

    def _by_row(self, is_residual: bool) -> Any:
        """Return a column for each level."""
        x, _, offset = rows_to_predict(self, None, None)
        values = special.expit(np.column_stack([odds for odds, _ in self._log_odds(x, offset)]))
        if is_residual:
            values = (
                source_of(self._matrix.sample).whole()[0][:, [RESPONSE]] == self._values
            ) - values
        return self._table(values, x.index, self.levels)

    def predict(
        self, new_rows: Any = None, *, offset: Any = None, scale: str = "response"
    ) -> LevelPredictions:
        """Return the fit of each level's chance at some rows, as in `RegressionFit.predict`."""
        if scale != "response":
            raise InputError("this model predicts chances; for an index, use model_matrix")
        if offset is not None and self.family == "multinomial":
            raise InputError("the multinomial family takes no offset")
        x, table, offset = rows_to_predict(self, new_rows, offset)
        count, response = len(self.levels), self._matrix.names[RESPONSE]
        require_memory(len(x) * count, len(self.names), "the predictions", copies=4)
        odds, slopes = (np.array(each) for each in zip(*self._log_odds(x, offset), strict=True))
        rows = slopes.transpose(2, 0, 1).reshape(-1, len(self.names))
        combinations = Combinations(rows, odds.T.ravel() - rows @ self._profile.estimate, LOGIT)
        names = [f"{row}[{level}]" for row in x.index for level in self.levels]
        table = table.iloc[np.arange(len(x)).repeat(count)].copy()
        table[response] = [str(level) for level in self.levels] * len(x)
        return combined(
            self, combinations, LevelPredictions, _table_of_rows=table,
            description=self._description.about(f"Predicted chance of each {response}", names),
            probabilities=self._table(special.expit(odds.T), x.index, self.levels),
        )  # fmt: skip

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        """Refuse: this is for one mean, and the model has a chance for each level."""
        raise InputError(
            "this needs one residual for each row, and the model has one for each level; see "
            "fittedvalues and resid, or fit one level against the rest with family='binomial'"
        )

    with_residuals = specification_test = _refuse

    @property
    def _slopes(self) -> list[Any]:
        """The parameters but for thresholds and intercepts, if there are any others."""
        names = self._matrix.encoding.names
        is_slope = self._outcome.restrictions(np.diag([name != "Intercept" for name in names]))
        return [self.names[j] for j in np.flatnonzero(is_slope.any(axis=0))] or self.names

    def _exponentiated(self, title: str, params: Any) -> Fit:
        return super()._exponentiated(title, self._slopes if params is None else params)

    def plot_coefficients(
        self, params: Any = None, alpha: float = 0.05, simultaneous: bool = False, ax: Any = None
    ) -> Any:
        """Plot as `Fit.plot_coefficients` does, by default without thresholds and intercepts."""
        params = self._slopes if params is None else params
        return super().plot_coefficients(params, alpha, simultaneous, ax)

    @property
    def _terms(self) -> Any:
        """What knows the terms behind the parameters' names."""
        if self.family == "ordinal":
            return super()
        return ByLevel(self._matrix.encoding.regressors, self.levels)

    def _term(self, name: Any) -> list[Any]:
        return [each for each in self._terms._term(name) if each in self.names]

    def _levels_of(self, term: Any) -> dict[Any, Any] | None:
        return self._terms._levels_of(term)

    def _relabelled(self, key: Any, labels: Mapping[Any, str]) -> dict[Any, str]:
        return {x: y for x, y in self._terms._relabelled(key, labels).items() if x in self.names}

    def _restrictions(self, name: Any) -> Array:
        if len(lhs := super()._restrictions(name)):
            return self._outcome.restrictions(lhs)
        names = self._term(name)  # One column of a term, or of an array.
        return selector(positions(names, self.names), len(self.names)) if names else lhs
