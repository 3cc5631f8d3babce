"""The fits of censored data, with the comparisons and ratios that users ask of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError, listed
from elinfer.inference import contrasts
from elinfer.inference.contrasts import Contrast, Linear, selector
from elinfer.inference.derived.transformed import as_nulls
from elinfer.inference.description import Description
from elinfer.inference.fit import Fit, TransformedFit
from elinfer.inference.functional.base import Functional
from elinfer.models.model_matrix import ModelMatrix
from elinfer.models.regression.formula_fit import FormulaFit
from elinfer.models.statistics.fitting import fit_functional
from elinfer.models.survival.predicted import predicted
from elinfer.models.survival.product_limit import Curves
from elinfer.models.survival.quantiles import QuantilesProfile
from elinfer.models.survival.reading import FollowUp


@dataclass(eq=False)
class _Ratios(Contrast):
    tops: Array
    bottoms: Array

    def value(self, thetas: Array) -> Array:
        with np.errstate(all="ignore"):
            return thetas[:, self.tops] / thetas[:, self.bottoms]

    def jacobian(self, thetas: Array) -> Array:
        tops, bottoms = (np.eye(thetas.shape[1])[each] for each in (self.tops, self.bottoms))
        with np.errstate(all="ignore"):
            return (tops - self.value(thetas)[..., None] * bottoms) / thetas[:, self.bottoms, None]


class SurvivalFit(Fit):
    """The `Fit` of a summary of survival curves, with one parameter for each group.

    Examples
    --------
    >>> import elinfer
    >>> curve = elinfer.survival([2, 4, 6, 8, 3, 7, 9, 12], [1] * 8, list("aaaabbbb"))
    >>> curve.restricted_mean(8).difference().params.to_dict()
    {'b - a': 1.5}
    """

    _curves: Curves
    #: The times or probabilities, if each group has a parameter for each of several.
    _suffixes: Sequence[str] = ("",)

    def difference(self, control: Any = None) -> Fit:
        """Return the fit of each other group's value less the control's, by default the first's."""
        tops, bottoms, names = self._pairs(control, "-")
        size = self._profile.size
        contrast = Linear(selector(tops, size) - selector(bottoms, size))
        return self._derived(contrast, self._about("differences", names))

    def ratio(self, control: Any = None) -> Fit:
        """Return the fit of each other group's value over the control's, tested against one."""
        tops, bottoms, names = self._pairs(control, "/")
        if not self._profile.estimate[bottoms].all():
            raise InputError("the control's value is zero, so there is no ratio; use difference")
        about = self._about("ratios", names)
        return self._derived(_Ratios(np.array(tops), np.array(bottoms)), about, 1.0)

    def _pairs(self, control: Any, sign: str) -> tuple[list[int], list[int], list[str]]:
        groups, width = self._curves.names or [], len(self._suffixes)
        if len(groups) < 2:
            raise InputError("a comparison needs two groups or more; pass groups=")
        if control is not None and control not in groups:
            raise InputError(f"there is no group {control!r}; they are {listed(groups)}")
        base = 0 if control is None else groups.index(control)
        pairs = [(k, j) for k in range(len(groups)) if k != base for j in range(width)]
        names = [f"{groups[k]} {sign} {groups[base]}{self._suffixes[j]}" for k, j in pairs]
        return [k * width + j for k, j in pairs], [base * width + j for _, j in pairs], names

    def _about(self, kind: str, names: Any) -> Description:
        return self._description.about(f"{self._description.title}: {kind}", names)

    def _derived(self, contrast: Contrast, about: Description, null: float = 0.0) -> Fit:
        profile = self._profile.restrict(contrast)
        return Compared(profile, about, _null=null, _source=self, _function=contrast)


class Compared(TransformedFit):
    """Differences or ratios between groups. Each uses two, so none has a single group's tests."""

    def _curve(self, row: Array) -> None:
        return None

    def _note_on_errors(self) -> str:
        names = listed(self.names[j] for j in np.flatnonzero(self._lacks_error()))
        return (
            f"The data cannot show the error of {names}: a group's rows do not differ by then, as "
            "when none has had the event. Its error, p-value and interval are NaN."
        )


class SurvivalQuantileFit(SurvivalFit):
    """Its functions are searched on the curves' steps, and may be infinite."""

    _profile: QuantilesProfile = field(kw_only=False)

    def _derived(self, contrast: Contrast, about: Description, null: float = 0.0) -> Fit:
        profile = self._profile.restrict(contrast)
        return SurvivalQuantileFit(profile, about, _null=null, _curves=self._curves)

    def _pairs(self, control: Any, sign: str) -> tuple[list[int], list[int], list[str]]:
        if self._profile.outputs[0].contrast is not None:
            raise InputError("these values are already functions of the groups' quantiles")
        return super()._pairs(control, sign)

    def transform(self, function: Callable[[Any], Any], names: Any = None, null: Any = None) -> Fit:
        """Return a fit for a function that is monotone in one quantile, or in each of two."""
        profile = self._profile.transformed(contrasts.by_name(function, self.names))
        names = [names] if isinstance(names, str) else names
        if names is not None and len(names) != profile.size:
            raise InputError(
                f"function gives {profile.size} values, but there are {len(names)} names"
            )
        about = self._about("a function of the parameters", names)
        nulls = as_nulls(null, profile.size)
        return SurvivalQuantileFit(profile, about, _null=nulls, _curves=self._curves)


class _CensoredFit(FormulaFit):
    _model: Any
    _rows: FollowUp


class CoxFit(_CensoredFit):
    """The `Fit` of `cox`. The name of a column, factor or term stands for all its coefficients.

    Examples
    --------
    See `cox`.
    """

    def hazard_ratios(self, params: Any = None) -> Fit:
        """Return the fit of the hazard ratios, with p-values against one."""
        return self._exponentiated("Hazard ratios", params)

    def predict_survival(self, new_rows: Any, times: Any) -> Fit:
        """Return the fit of the chance that each of some new rows survives past each time.

        Parameters
        ----------
        new_rows : data frame
            The columns of the formula's right side, and those of the strata.
        times : float or array_like
            Within the follow-up.

        Returns
        -------
        Fit
            A parameter is named by its row's label and its time, as ``"0 at 365"``.
        """
        rows = self._rows
        own, names = predicted(self._model, rows, self.model_matrix(new_rows), new_rows, times)
        fit = fit_functional("Predicted survival", own, rows.sample, rows.call, names)
        return Fit(fit._profile, described(fit, rows))

    def model_matrix(self, new_rows: Any) -> Any:
        """Return the regressors of new rows, with one column for each parameter."""
        return super().model_matrix(new_rows).iloc[:, 1:]

    def _restrictions(self, name: Any) -> Array:
        return super()._restrictions(name)[:, 1:]


class AftFit(_CensoredFit):
    """The `Fit` of `aft`. The name of a column, factor or term stands for all its coefficients.

    Examples
    --------
    See `aft`.
    """

    def time_ratios(self, params: Any = None) -> Fit:
        """Return the fit of the factors by which terms stretch time, with p-values against one."""
        if not str(response := self._matrix.names[0]).removeprefix("np.").startswith("log("):
            raise InputError(f"time ratios need a response such as log(time), not {response!r}")
        return self._exponentiated("Time ratios", params)


def censored_regression(
    kind: type[Any],
    title: str,
    functional: Functional,
    rows: FollowUp,
    matrix: ModelMatrix,
    names: Sequence[Any],
    facts: Mapping[str, Any] | None = None,
    notes: tuple[str, ...] = (),
) -> Any:
    fit = fit_functional(title, functional, rows.sample, rows.call, names)
    description = described(fit, rows, facts, notes)
    return kind(fit._profile, description, _matrix=matrix, _model=functional, _rows=rows)


def described(
    fit: Fit, rows: FollowUp, facts: Mapping[str, Any] | None = None, notes: Sequence[str] = ()
) -> Description:
    own = fit._description
    return own._replace(
        facts={**rows.facts, **(facts or {}), **own.facts}, notes=(*own.notes, *notes)
    )
