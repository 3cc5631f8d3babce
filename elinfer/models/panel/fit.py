"""The fit of a regression whose effects or controls are no parameters."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from elinfer.arrays import Array
from elinfer.data.precision import rounding_errors
from elinfer.errors import InputError, listed
from elinfer.inference.fit import Fit
from elinfer.inference.kernels.results import KernelTest
from elinfer.inference.links import IDENTITY
from elinfer.models.after_fit.predictions import Predictions, as_rows, predict
from elinfer.models.model_matrix import OFFSET, RESPONSE, ModelMatrix
from elinfer.models.model_matrix.matrix import complete_frame
from elinfer.models.panel.partialling import row_weights
from elinfer.models.regression.fit import RegressionFit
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
    #: Why the data cannot show any coefficient's error, if they cannot.
    _doubt: str | None = None

    _is_partialled: ClassVar[bool] = True

    def _by_row(self, is_residual: bool) -> Any:
        sample, fitted = self._matrix.sample, self._fitted.copy()
        weights = row_weights(self._matrix, sample.matrix)
        for effect in self._matrix.effects:  # Nothing estimates a level without weight.
            fitted[np.bincount(effect.codes, weights)[effect.codes] == 0] = np.nan
        return sample.labels.by_row(sample.matrix[:, RESPONSE] - fitted if is_residual else fitted)

    def _lacks_error(self, rows: Array | None = None) -> Array:
        return super()._lacks_error(rows) | bool(self._doubt)

    def _note_on_errors(self) -> str:
        return self._doubt or super()._note_on_errors()

    def _absorbs(self, values: Any) -> bool:
        if not (effects := self._matrix.effects):
            return False
        if any(effect.determines(values) for effect in effects):
            return True
        if len(effects) == 1 or values.dtype.kind not in "fiu":
            return False
        # Age is the sum of an effect of the person and one of the year.
        column, weights = (
            values.to_numpy(float),
            row_weights(self._matrix, self._matrix.sample.matrix),
        )
        absorbed = self._absorbed or Absorbed([each.codes for each in effects], weights)
        left = absorbed.residuals(column)
        noise = 1e-14 * column.var() + rounding_errors(column) ** 2
        return bool(absorbed.weights @ left**2 <= absorbed.weights @ noise)

    def predict(
        self, new_rows: Any = None, *, offset: Any = None, scale: str = "response"
    ) -> Predictions:
        """Return the mean at some rows, as `RegressionFit` does, but with NaN for its error.

        New rows need the absorbed factors too, at levels that the fit has seen.
        """
        if new_rows is None:
            block = self._matrix.sample.matrix
            with np.errstate(divide="ignore"):
                index = self._link.linear(np.asarray(self.fittedvalues))
            slopes = block[:, self._matrix.regressors] @ self._profile.estimate
            return predict(self, None, offset, scale, index - slopes - block[:, OFFSET])
        if (absorbed := self._absorbed) is None:
            raise InputError(
                "what the controls predict is not kept, so this fit cannot predict new rows; "
                "use fittedvalues, adjusted_means or contrast"
            )
        effects = self._matrix.effects
        frame = complete_frame(as_rows(new_rows), [x for each in effects for x in each.columns])
        codes = [effect.codes_of(frame) for effect in effects]
        sums = sum(own[each] for own, each in zip(self._coefficients, codes, strict=True))
        # A level that has weight, and yet none in a Poisson fit, has no events.
        weights = row_weights(self._matrix, self._matrix.sample.matrix)
        is_zero = np.zeros(len(frame), dtype=bool)
        for effect, own, each in zip(effects, self._coefficients, codes, strict=True):
            is_zero |= (np.isnan(own) & (np.bincount(effect.codes, weights) > 0))[each]
        if not (is_known := is_zero | absorbed.identifies(codes)).all():
            raise InputError(
                f"the fit cannot predict row {frame.index[is_known.argmin()]}: no rows with weight "
                f"link its levels of {listed(effect.name for effect in effects)}"
            )
        return predict(self, frame, offset, scale, np.where(is_zero, -np.inf, sums))

    def specification_test(self, kernel: Any = "gaussian", n_resamples: int = 1999) -> KernelTest:
        """Test the mean as `RegressionFit` does, within the levels of the absorbed factors."""
        if self._absorbed is None:
            raise InputError(
                "a specification test would rest on the controls, whose errors this fit does not "
                "have; write those terms in the formula"
            )
        return super().specification_test(kernel, n_resamples)

    @cached_property
    def effects(self) -> dict[str, Any]:
        """Each absorbed factor's effects by level; after the first, with a weighted mean of zero.

        A level whose rows have no weight, or no events in a Poisson model, gets NaN.
        """
        import pandas as pd

        if self._absorbed is None:
            raise InputError(
                "effects needs absorbed factors, as in 'y ~ x | firm', and no controls"
            )
        pairs = zip(self._matrix.effects, self._coefficients, strict=True)
        return {each.name: pd.Series(own, each.levels).sort_index() for each, own in pairs}

    @cached_property
    def _coefficients(self) -> list[Array]:
        """The same effects, in the order of their codes."""
        absorbed, block, index = self._absorbed, self._matrix.sample.matrix, self._fitted
        assert absorbed is not None
        index = index if self._link is IDENTITY else np.log(np.where(index > 0, index, 1.0))
        slopes = block[:, self._matrix.regressors] @ self._profile.estimate
        found = absorbed.coefficients(index - block[:, OFFSET] - slopes)
        sizes = [np.bincount(each, absorbed.weights) for each in absorbed.codes]
        for values, size in zip(found[1:], sizes[1:], strict=True):
            values -= (mean := np.average(values, weights=size))
            found[0] += mean
        return [np.where(size > 0, own, np.nan) for own, size in zip(found, sizes, strict=True)]


def panel_fit(
    fit: Fit,
    matrix: ModelMatrix,
    fitted: Array,
    facts: Mapping[str, Any],
    notes: Sequence[str],
    absorbed: Absorbed | None = None,
    family: Any = None,
) -> PanelFit:
    """`fitted` holds each row's mean."""
    return PanelFit(
        fit._profile, fit._description.plus(facts, notes), _matrix=matrix, family=family,
        _equations=fit, _fitted=fitted, _absorbed=absorbed,
    )  # fmt: skip
