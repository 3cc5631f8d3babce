"""Domains in which no row has the outcome. They stay in the table, with NaN."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError, listed
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.contrasts import Contrast, Linear, by_name
from elinfer.inference.fit import Fit
from elinfer.inference.linearization import Linearization, involves
from elinfer.inference.profile import Evaluation, Profile
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.models.survey.fit import SurveyFit
from elinfer.models.survey.ratios import Sizes


def _padded(values: Array, is_known: Array, otherwise: float = np.nan) -> Array:
    """Spread the last axis over all estimates."""
    whole = np.full((*values.shape[:-1], len(is_known)), otherwise)
    whole[..., is_known] = values
    return whole


class _Padded(Profile):
    """Another profile's parameters, among which stand some that nothing is known of."""

    def __init__(self, inner: Profile, is_known: Array) -> None:
        self.inner, self.is_known, self.size = inner, is_known, len(is_known)
        self.n, self.options, self.kind = inner.n, inner.options, inner.kind

    @property
    def estimate(self) -> Array:
        return _padded(self.inner.estimate, self.is_known)

    @property
    def root(self) -> Array:
        return _padded(self.inner.root, self.is_known, 0.0)

    @property
    def errors(self) -> Array:
        return _padded(self.inner.errors, self.is_known, 0.0)

    def at(self, value: Array) -> Evaluation:
        raise InputError("a domain without values has no test")

    def restrict(self, contrast: Contrast) -> Profile:
        assert contrast.lhs is not None
        return self.inner.restrict(Linear(contrast.lhs[:, self.is_known]))

    @cached_property
    def linearization(self) -> Linearization:
        return _OfPadded(self)


class _OfPadded(Linearization):
    def __init__(self, profile: _Padded) -> None:
        super().__init__(profile)
        self._inner, self._is_known = profile.inner.linearization, profile.is_known
        if (reported := self._inner.reported) is not None:
            self.reported = _padded(reported, self._is_known, 0.0)
        if (limits := self._inner.limits) is not None:
            self.limits = _padded(limits.T, self._is_known).T

    def is_unknown(self, rows: Array | None = None) -> Array:
        if rows is None:
            return _padded(self._inner.is_unknown(), self._is_known, True)
        return involves(rows, ~self._is_known) | self._inner.is_unknown(rows[:, self._is_known])

    def reweighted(self) -> Reweighted:
        padding = Linear(np.eye(self.owner.size)[:, self._is_known])
        return self._inner.reweighted().map(padding, self.owner.estimate[self._is_known])


class _WithEmpty(SurveyFit):
    #: The fit of the other domains.
    _inner: SurveyFit
    _is_known: Array

    def __post_init__(self) -> None:
        """The other fit has checked the calibration."""

    @cached_property
    def _whole(self) -> Calibrated:
        return self._inner._whole

    def _note_on_errors(self) -> str:
        names = listed(self.names[j] for j in np.flatnonzero(~self._is_known))
        others = f" {self._inner._note_on_errors()}" if self._inner._lacks_error().any() else ""
        return f"No row of {names} has a value, so there is no estimate.{others}"

    def transform(self, function: Callable[[Any], Any], names: Any = None, null: Any = None) -> Fit:
        whole = partial(_of_all, by_name(function, self.names), self._is_known)
        return self._inner.transform(whole, names, null)


def _of_all(function: Callable[[Array], Any], is_known: Array, values: Any) -> Any:
    return function(_padded(np.asarray(values), is_known))


def _sizes(fit: SurveyFit, is_known: Array) -> Sizes:
    rows, variances = fit._sizes()
    return Sizes(_padded(rows, is_known, 0), _padded(variances, is_known))


def with_empty_domains(fit: SurveyFit, names: list[Any]) -> SurveyFit:
    """Return the fit of all these estimates, given that of those which have rows."""
    if len(names) == len(fit.names):
        return fit
    known = set(fit.names)
    is_known = np.array([name in known for name in names])
    return _WithEmpty(
        _Padded(fit._profile, is_known), fit._description.named(names), _inner=fit,
        _is_known=is_known, _sizes=partial(_sizes, fit, is_known), _has_domains=True,
    )  # fmt: skip
