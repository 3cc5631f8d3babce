"""Averages over a sample's rows of values that also depend on a fit's parameters.

Such an average errs twice: other rows would give other parameters, and other values to average.
Each unit's influence holds both parts, and the profile is that of the mean of the influences.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import InMemory
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.equations.profile import ModelProfile
from elinfer.inference.far_rows import of_all_rows
from elinfer.inference.fit import Description, Fit
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.profile import Profile
from elinfer.inference.survey.profile import SurveyProfile, under_design
from elinfer.sampling.design import Design, Pooling
from elinfer.sampling.leverage import kept_share
from elinfer.sampling.small_groups import Spread

#: The limits of a value that has none.
ANY = np.array([-np.inf, np.inf])


class Averages(NamedTuple):
    """Each field has a row for each average."""

    estimate: Array
    #: What each row or unit adds at fixed parameters. Its mean is zero.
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
        self.calibrations, self.is_ordered = design.calibrations, design.is_ordered


class AveragesProfile(MeanProfile):
    own_calibrations = ("influence",)

    def __init__(self, model: Profile, averages: Averages, is_linear: bool) -> None:
        self.model, self.averages, self.is_linear = model, averages, is_linear
        self._own = model.restrict(Linear(averages.slopes))
        influence, mass = _influence(self._own)
        #: The parameters' part in each unit's influence.
        self._fitted = influence - np.average(influence, axis=0, weights=mass)
        values = averages.estimate + averages.spread.T + self._fitted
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

    def small_groups(self) -> list[Spread]:
        return self._own.small_groups()

    def limits(self) -> Array:
        return self.averages.limits

    def leverage(self, clusters: Array | None) -> Array | None:
        """Fitting has shrunk only the parameters' part of the influence."""
        is_pooled = isinstance(self.model.design, Pooling)
        leverage = self._own.leverage(self.model.design.clusters if is_pooled else clusters)
        if leverage is None:
            return None
        parts, mass = [self.averages.spread.T, self._fitted], self.source.whole()[1]
        copies = np.ones(len(self._fitted)) if mass is None else mass
        if clusters is not None:
            parts = [np.array([np.bincount(clusters, copies * x) for x in p.T]).T for p in parts]
            copies = np.ones(len(leverage))
        copies = np.maximum(copies, 1)[:, None]
        spread, fitted = (each**2 + 1e-300 for each in parts)
        restored = spread / (1 - 1 / self.n) + fitted / kept_share(leverage, copies)
        return copies * (1 - (spread + fitted) / restored)


def _influence(profile: Profile) -> tuple[Array, Array | None]:
    """Return the influence values, also of a model that visits its many rows in blocks."""
    if (found := profile.influence()) is not None:
        return found
    assert isinstance(profile, ModelProfile)
    fitted = profile.fitted
    slopes = fitted.influence_map @ profile.contrast.jacobian(fitted.state.thetas)[0].T
    conditions, mass = profile.objective.rows(fitted.theta).source.whole()
    return conditions @ slopes, mass


def _profile(model: Profile, averages: Averages, is_linear: bool) -> Profile:
    """An average that is the same linear function in every row has that function's profile."""
    spread, slopes = np.abs(averages.spread).max(axis=1), averages.slopes
    is_same = is_linear and np.all(spread <= 1e-9 * np.abs(slopes) @ np.abs(model.estimate))
    if is_same and np.linalg.matrix_rank(slopes) == len(slopes):
        return model.restrict(Linear(slopes, averages.estimate - slopes @ model.estimate))
    return AveragesProfile(model, averages, is_linear)


class AveragesFit(Fit):
    _source: Fit
    _reliance: Array

    def _is_blind(self, rows: Array | None = None) -> Array:
        return self._source._is_blind(self._reliance if rows is None else rows @ self._reliance)


def averaged(
    source: Fit, averages: Averages, is_linear: bool, description: Description
) -> AveragesFit:
    """Return the fit of averages whose `spread` has a value for each row.

    `is_linear` says that an average without spread is a linear function of the parameters.
    """
    profile = of_all_rows(source._profile)
    model = profile.working if isinstance(profile, SurveyProfile) else profile
    if isinstance(design := model.design, Pooling):
        size = np.average(design.pool(np.ones(averages.spread.shape[1])), weights=design.mass)
        averages = averages._replace(spread=design.pool(averages.spread) / size)
    profile = under_design(_profile(model, averages, is_linear), design)
    return AveragesFit(profile, description, _source=source, _reliance=averages.reliance)
