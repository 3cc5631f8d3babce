"""Averages over a sample's rows of values that also depend on a fit's parameters.

Such an average errs twice: other rows would give other parameters, and other values to average.
Each unit's influence holds both parts, and the profile is that of the mean of the influences.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import InMemory
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.description import Description
from elinfer.inference.fit import Fit
from elinfer.inference.linearization import OfRows
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.profile import Kind, Profile
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.inference.survey.profile import SurveyProfile, under_design
from elinfer.sampling.design import Design
from elinfer.sampling.terms import BorrowedTerms

#: The limits of a value that has none.
ANY = np.array([-np.inf, np.inf])


class Averages(NamedTuple):
    """Each field has a row for each average."""

    estimate: Array
    #: What each row adds at fixed parameters. Its mean is zero.
    spread: Array
    #: The derivative in the parameters.
    slopes: Array
    #: The same, less the part that a row which is fitted exactly has in its own value.
    reliance: Array
    #: The least and the greatest possible value.
    limits: Array

    def times(self, matrix: Array) -> "Averages":
        used = matrix.any(axis=0)
        *linear, limits = self
        products = [matrix[:, used] @ each[used] for each in linear]
        return Averages._make([*products, Linear(matrix).image(limits)])

    def log(self) -> "Averages":
        relative = [each / self.estimate[:, None] for each in self[1:-1]]
        return Averages._make([np.log(self.estimate), *relative, 0 * self.estimate[:, None] + ANY])


class _Units(Design):
    """The units of another design, whose values are already pooled."""

    def __init__(self, design: Design) -> None:
        self.variance_name, self.is_ordered = design.variance_name, design.is_ordered


class AveragesProfile(MeanProfile):
    """The mean of the units' influence values, with the model's loadings and leverage."""

    def __init__(self, model: Profile, averages: Averages, is_linear: bool) -> None:
        self.model, self.averages, self.is_linear = model, averages, is_linear
        self.size, self.n = len(averages.estimate), model.n
        own = model.linearization
        assert isinstance(own, OfRows)
        self.linearization = _Averaged(self, own, averages)
        influence = self.linearization.influence()
        assert influence is not None
        values, mass = influence
        values = averages.estimate + (values - np.average(values, axis=0, weights=mass))
        super().__init__(InMemory(values, mass), model.options, _Units(model.design))

    @cached_property
    def estimate(self) -> Array:
        return self.averages.estimate

    def confirm(self) -> None:
        self.model.confirm()

    def restrict(self, contrast: Contrast) -> Profile:
        if not isinstance(contrast, Linear):
            return super().restrict(contrast)
        averages = self.averages.times(contrast.matrix)
        limits = contrast.image(self.averages.limits)
        averages = averages._replace(estimate=averages.estimate + contrast.offset, limits=limits)
        return _profile(self.model, averages, self.is_linear)


class _Averaged(OfRows):
    """A model's terms, with what each row adds to the averages at fixed parameters."""

    def __init__(self, owner: Profile, model: OfRows, averages: Averages) -> None:
        super().__init__(owner, model.source, model.design)
        self.limits, self.grouping = averages.limits, model.grouping
        slopes = model.in_terms(averages.slopes)
        self.terms = BorrowedTerms(model.terms.values(slopes), model.terms, slopes)
        further = model.terms.n_rows - averages.spread.shape[1]  # They stand for unlabelled rows.
        self.terms.unfitted = np.pad(averages.spread, [(0, 0), (0, further)]) / model.terms.n
        self.weakness = model.weakness
        own = Linear(averages.slopes, averages.estimate - averages.slopes @ model.owner.estimate)
        self.likelihood = model.likelihood and model.likelihood.restrict(own)


def _profile(model: Profile, averages: Averages, is_linear: bool) -> Profile:
    """An average that is the same linear function in every row has that function's profile."""
    spread, slopes = np.abs(averages.spread).max(axis=1), averages.slopes
    is_same = is_linear and np.all(spread <= 1e-9 * np.abs(slopes) @ np.abs(model.estimate))
    # The cells of a saturated table are fixed, so only the parameters have an error.
    is_fixed = model.kind is Kind.PARAMETRIC
    if (is_same or is_fixed) and np.linalg.matrix_rank(slopes) == len(slopes):
        return model.restrict(Linear(slopes, averages.estimate - slopes @ model.estimate))
    return AveragesProfile(model, averages, is_linear)


class AveragesFit(Fit):
    _source: Fit
    _averages: Averages
    #: Takes the source as it would be in a shifted population, and returns the same averages.
    _again: Callable[[Any], Any] | None

    def _lacks_error(self, rows: Array | None = None) -> Array:
        reliance = self._averages.reliance
        return self._source._lacks_error(reliance if rows is None else rows @ reliance)

    def _reweighted(self) -> Reweighted:
        own, model = super()._reweighted(), self._source._reweighted()
        if self._again is None:
            return own
        touch = partial(_shifted, self._source, self._again, model)
        return model._replace(touch=touch, terms=own.terms, slopes=own.slopes)


def _shifted(source: Any, again: Any, model: Reweighted, shares: Array) -> tuple[Array, Array]:
    parameters, gradient = model.touch(shares)
    found = again(replace(source, _shifted=(parameters, shares)))._averages
    return found.estimate, found.slopes @ gradient + found.spread


def averaged(
    source: Fit,
    averages: Averages,
    is_linear: bool,
    description: Description,
    again: Callable[[Any], Any] | None = None,
) -> AveragesFit:
    """Return the fit of averages whose `spread` has a value for each row.

    `is_linear` says that an average without spread is a linear function of the parameters.
    """
    profile = source._profile
    model = profile.working if isinstance(profile, SurveyProfile) else profile
    profile = under_design(_profile(model, averages, is_linear), model.design)
    return AveragesFit(profile, description, _source=source, _averages=averages, _again=again)
