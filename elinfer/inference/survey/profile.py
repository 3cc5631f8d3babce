"""Any profile under a survey or two-way clusters: its statistic, rescaled to their variance."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.contrasts import Contrast, Linear, selector
from elinfer.inference.linearization import Curve
from elinfer.inference.mean_profile import quadratic_profile
from elinfer.inference.options import Options
from elinfer.inference.profile import Evaluation, Profile
from elinfer.inference.survey.linearization import SurveyLinearization
from elinfer.program.basis import independent_columns
from elinfer.program.status import Status
from elinfer.sampling.design import Design
from elinfer.sampling.domains import SmallDomains
from elinfer.sampling.survey import Estimator, Survey
from elinfer.sampling.variance import DesignVariance, ErrorSource, Sandwich


def under_design(profile: Profile, design: Design) -> Profile:
    """Finish a profile. Other designs are already built into its rows."""
    if not isinstance(design, Sandwich):
        return profile
    influence = profile.linearization.influence()
    assert influence is not None
    sources, rounding = design.errors_of(
        profile.estimate, influence[0], profile.linearization.refit
    )
    rescaled = SurveyProfile(
        profile, profile.options, sources, np.eye(profile.size), rounding, design.n_units, design
    )
    _ = rescaled.root  # A design without a variance is refused now, not at printing.
    return rescaled


@dataclass(eq=False)
class SurveyProfile(Profile):
    """The pseudo-likelihood ratio, with Rao and Scott's kind of correction.

    The working profile treats the weighted rows as independent. Its statistic is multiplied by
    the design's Wald statistic over its own, so the design sets a region's size, and the data
    its shape. Along a ray from the estimate that factor is constant.
    """

    working: Profile
    options: Options
    sources: list[ErrorSource]
    #: The derivative of this profile's parameters in those whose error the sources describe.
    loading: Array
    #: The standard errors that rounding alone could give those.
    rounding: Array
    n: float
    #: The rows behind a model's working profile.
    rows: Sandwich | None = None
    #: Which of the sources' estimates rest on one unit, or on values without spread.
    lone: Array | None = None
    domains: SmallDomains | None = None
    #: What the parameters are a function of, if that function bends.
    curve: Curve | None = None
    #: The survey, if the working profile is that of ratios of its weighted sums.
    survey: Survey | None = None

    largest_statistic = np.inf

    def __post_init__(self) -> None:
        self.size, self.kind = self.working.size, self.working.kind

    @classmethod
    def of(
        cls,
        survey: Survey,
        estimator: Estimator,
        working: Profile | None,
        options: Options,
        *,
        lone: Array | None = None,
    ) -> "SurveyProfile":
        """Without a working profile, the statistic is Wald's."""
        estimate, sources = estimator.estimate, survey.error_sources(estimator)
        profile = cls(
            working or quadratic_profile(estimate), options, sources, np.eye(len(estimate)),
            survey.rounding(estimator), survey.stages.n_units, lone=lone,
            survey=None if working is None or estimator.is_total else survey,
        )  # fmt: skip
        root = profile.root  # A design without a variance is refused now, not at printing.
        if working is None:
            profile.working = quadratic_profile(estimate, root)
        return profile

    def restrict(self, contrast: Contrast) -> "SurveyProfile":
        loading = contrast.jacobian(self.estimate[None])[0] @ self.loading
        curve = (
            self.curve._replace(contrast=self.curve.contrast.then(contrast))
            if self.curve
            else Curve.of(contrast, self.linearization)
        )
        return replace(self, working=self.working.restrict(contrast), loading=loading, curve=curve)

    @property
    def estimate(self) -> Array:
        return self.working.estimate

    @cached_property
    def linearization(self) -> SurveyLinearization:
        return SurveyLinearization(
            self, self.working.linearization, self.sources, self.loading, self.rows, self.lone,
            self.domains, self.curve, self.survey,
        )  # fmt: skip

    @cached_property
    def variance(self) -> DesignVariance:
        return self.linearization.variance(np.eye(self.size))

    @cached_property
    def _noise(self) -> Array:
        return np.abs(self.loading) @ self.rounding

    @cached_property
    def errors(self) -> Array:
        errors = np.sqrt(np.diagonal(self.variance.plain))
        return np.where(errors > self._noise, errors, 0.0)

    @cached_property
    def _free(self) -> Array:
        """The parameters that vary, and that determine the others."""
        covariance = self.variance.plain * np.outer(self.errors > 0, self.errors > 0)
        return independent_columns(covariance) if covariance.any() else np.empty(0, dtype=int)

    @cached_property
    def root(self) -> Array:
        free, covariance = self._free, self.variance.plain * (self.errors > 0)
        scales = self.errors[free, None]
        factor = np.linalg.cholesky(covariance[np.ix_(free, free)] / scales / scales.T)
        return np.linalg.solve(factor, covariance[free] / scales)

    @cached_property
    def _shape(self) -> Profile:
        """The working profile of the free parameters."""
        if len(self._free) == self.size:
            return self.working
        return self.working.restrict(Linear(selector(self._free.tolist(), self.size)))

    def _factors(self, offsets: Array) -> Array:
        """Return the design's Wald statistic over the working one, for offsets that are not 0."""
        own, working = (
            _standardized(offsets[:, self._free], root)
            for root in (self.root[:, self._free], self._shape.root)
        )
        return np.sum(own**2, axis=1) / np.sum(working**2, axis=1)

    def at(self, value: Array) -> Evaluation:
        offset, free = value - self.estimate, self._free
        steps = _standardized(offset[None, free], self.root[:, free])[0]
        slack = 1e-7 * self.errors * (1 + np.abs(steps).sum()) + 1e-14 * np.abs(value)
        if np.any(np.abs(offset - steps @ self.root) > slack + 1e3 * self._noise):
            return Evaluation(np.inf, Status.INFEASIBLE, self.df)
        if not steps.any():
            return Evaluation(0.0, Status.OPTIMAL, self.df)
        found, factor = self._shape.at(value[free]), float(self._factors(offset[None])[0])
        bound = found.lower_bound and factor * found.lower_bound
        return replace(found, statistic=factor * found.statistic, df=self.df, lower_bound=bound)

    def reach(self, directions: Array, criticals: Array) -> Array:
        factors = self._factors(directions)
        steps = directions[:, self._free] * np.sqrt(factors)[:, None]
        return np.sqrt(factors) * self._shape.reach(steps, criticals / factors)

    def accepted(self, rows: Array, criticals: Array) -> list[AcceptedSet]:
        varies, scaled = self._scaled(rows, criticals)
        found = iter(self.working.accepted(rows[varies], scaled) if varies.any() else [])
        points = (AcceptedSet([value, value]) for value in rows @ self.estimate)
        return [next(found) if is_free else x for is_free, x in zip(varies, points, strict=True)]

    def _scaled(self, rows: Array, criticals: Array) -> tuple[Array, Array]:
        """Say which functions vary, and return their critical values for the working profile."""
        own, working = self._variances(rows)
        varies = np.sqrt(own) > np.abs(rows) @ (
            self._noise + 1e-7 * self.errors * (self.df < self.size)
        )
        return varies, (criticals * own)[varies] / working[varies]

    def confirm(self) -> None:
        self.working.confirm()

    def statistics(self, rows: Array, values: Array, ceilings: Array) -> Array:
        own, working = self._variances(rows)
        found, k = np.full(len(rows), np.nan), np.flatnonzero(own > 0)
        factors = working[k] / own[k]
        found[k] = factors * self.working.statistics(rows[k], values[k], ceilings[k] / factors)
        return found

    def _variances(self, rows: Array) -> list[Array]:
        # The working covariance of many domains would cost far more than their variances.
        working = np.array([self.working._line(row).errors[0] for row in rows])
        return [np.sum((self.root @ rows.T) ** 2, axis=0), working**2]

    def overidentification(self, kind: str) -> Profile | None:
        misfit = self.working.overidentification(kind)
        return under_design(misfit, self.rows) if misfit and self.rows else None


def _standardized(offsets: Array, root: Array) -> Array:
    """Return rows z with ``z @ root = offsets``."""
    scales = np.hypot.reduce(root, axis=0, initial=0.0)
    return np.linalg.lstsq((root / scales).T, (offsets / scales).T)[0].T
