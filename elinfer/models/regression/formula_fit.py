"""What the fits of all regressions share: they know the terms behind their coefficients."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.contrasts import as_hypothesis
from elinfer.inference.derived.combinations import exponentiated
from elinfer.inference.fit import Fit
from elinfer.inference.results import Test
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.models.model_matrix import ModelMatrix


class FormulaFit(Fit):
    """The name of a column, factor or term stands for all its coefficients."""

    _matrix: ModelMatrix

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

    def test_term(self, name: str) -> Test:
        """Test that a column, a factor or a term such as ``"a:b"`` does not matter.

        A column or factor is tested in all terms that hold it. ``test(name)`` does the same,
        unless a single coefficient has that name.
        """
        if not len(lhs := self._restrictions(name)):
            raise InputError(f"the formula has no column, factor or term {name!r}")
        return self.test(lhs=lhs)

    def _reweighted(self) -> Reweighted:
        own, matrix = super()._reweighted(), self._matrix
        table, x = matrix.encoding.table, matrix.sample.matrix
        if table is None and isinstance(x, np.ndarray):
            table = dict(zip(matrix.encoding.names, x[:, matrix.regressors].T, strict=True))
        is_by_row = x.shape[0] == len(own.mass)
        return own._replace(table=table, kept=matrix.sample.kept) if is_by_row else own

    def _term(self, name: Any) -> list[Any]:
        encoder = self._matrix.encoding.regressors
        if encoder is None or not isinstance(name, str) or name in self.names:
            return []
        return [encoder.names[j] for j in encoder.places(name)]

    def _hypothesis(self, value: Any, lhs: Any) -> tuple[Array | None, Array]:
        if lhs is None and self._term(value):
            value, lhs = None, self._restrictions(value)
        return as_hypothesis(value, lhs, self.names)

    def _levels_of(self, term: Any) -> dict[Any, Any] | None:
        encoder = self._matrix.encoding.regressors
        if encoder is None or not self._term(term) or not (places := encoder.dummies(term)):
            return None
        return {level: None if j is None else encoder.names[j] for level, j in places.items()}

    def _relabelled(self, key: Any, labels: Mapping[Any, str]) -> dict[Any, str]:
        encoder = self._matrix.encoding.regressors
        return {} if encoder is None else dict(encoder.relabelled(key, labels))

    def _restrictions(self, name: Any) -> Array:
        encoder = self._matrix.encoding.regressors
        return np.empty((0, len(self.names))) if encoder is None else encoder.restrictions(name)

    def _exponentiated(self, title: str, params: Any) -> Fit:
        chosen = self._chosen(params)
        if params is None and len(chosen) > 1:
            chosen = [j for j in chosen if self.names[j] != "Intercept"]
        description = self._description.about(title, [self.names[j] for j in chosen], self)
        return exponentiated(self, chosen, description)
