"""The linearization under a design that sets the variance, and knows its degrees of freedom."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.linearization import Curve, Estimated, Linearization, involves
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.sampling.domains import SmallDomains
from elinfer.sampling.spread import JointSpread, Spread
from elinfer.sampling.survey import Survey, SurveyRows
from elinfer.sampling.variance import DesignVariance, ErrorSource, Sandwich, total_variance


@dataclass(eq=False)
class SurveyLinearization(Linearization):
    """The design's variance, with what the working model's terms show of few units and of skew."""

    owner: Estimated
    #: That of the weighted rows, taken as independent. The other fields are the profile's.
    working: Linearization
    sources: list[ErrorSource]
    loading: Array
    rows: Sandwich | None
    lone: Array | None
    domains: SmallDomains | None
    curve: Curve | None
    survey: Survey | None = None

    objection, is_rescaled = None, True

    def __post_init__(self) -> None:
        self.limits, self.may_be_at_limits = self.working.limits, self.working.may_be_at_limits
        self.likelihood = self.working.likelihood

    @cached_property
    def _grouped(self) -> list[Linearization]:
        """The working linearization under each of the design's groupings."""
        if (design := self.rows) is None:
            return [] if self.working.objection else [self.working]
        # A mean keeps its single rows, which are all that a survey in chunks can give it.
        groupings = design.groupings if self.working.has_leverage else [None]
        return [self.working.grouped(each, design.has_weights) for each in groupings]

    def variance(self, rows: Array) -> DesignVariance:
        """Return the design's variance of some linear functions."""
        leverages = [
            x for each in self._grouped if self.rows and (x := each.leverage(rows)) is not None
        ]
        factors = self.rows.unshrinking(leverages) if self.rows and leverages else None
        variance = total_variance(self.sources, loading := rows @ self.loading, factors)
        return self.domains.corrected(variance, loading) if self.domains else variance

    def is_unknown(self, rows: Array | None = None) -> Array:
        if self.lone is not None:
            loading = self.loading if rows is None else rows @ self.loading
            if (domains := self.domains) is None:
                return involves(loading, self.lone)
            # A domain without spread loses only its own interval.
            is_flat = self.lone & np.isfinite(domains.most_df) & (domains.variances == 0)
            return involves(loading, self.lone & ~is_flat) | (
                involves(loading, is_flat) & ~involves(loading, ~is_flat)
            )
        assert self.rows is not None
        is_lone = any(x is not None and np.ptp(x) == 0 for x in self.rows.groupings)
        return np.any([each.is_unknown(rows) for each in self._grouped], axis=0) | is_lone

    def freedom(self, k: int) -> tuple[float, float]:
        counted = float(self._counted_df[self.owner.errors > 0].min())
        # With too few clusters the covariance is singular, though no parameter is fixed.
        wanted = len(self.working.owner.root) if k < self.owner.size and k > counted - 1e-6 else k
        if counted < wanted - 1e-6:
            raise InputError(
                f"the design has {counted:.3g} degrees of freedom, too few to test "
                f"{wanted} parameters at once"
            )
        return counted, counted - k + 1

    @cached_property
    def _counted_df(self) -> Array:
        return self.owner.variance.counted_df  # type: ignore[attr-defined]

    def spread(self, rows: Array) -> Spread:
        return self._with_terms(rows, [each.spread(rows) for each in self._grouped])

    def _with_terms(self, rows: Array, terms: list[Spread]) -> Spread:
        # The factors for leverage, and two-way clusters' correction, differ between functions.
        each = [self.variance(row[None]) for row in rows]
        plain, restored, df, kurtosis_df = np.array([[x.item() for x in v] for v in each]).T
        if self.domains is not None:
            df = np.minimum(df, self.domains.df(rows @ self.loading))
        for own in terms:
            df = np.fmin(df, own.df)
        error = np.sqrt(restored)
        below, above = np.sum([x.growth(rows @ self.loading) for x in self.sources], axis=0)
        inflation = 2 - plain / np.maximum(restored, plain + 1e-300)
        spread = Spread(error, np.maximum(df, 1.0), error, below, above, inflation, kurtosis_df)
        return Spread(*np.max([spread, *map(spread.with_finer, terms)], axis=0))

    def joint(self, rows: Array, directions: Array) -> tuple[JointSpread, Spread]:
        k, variance = len(rows), self.owner.variance  # type: ignore[attr-defined]
        counted, residual = self.freedom(k)
        harmonic = 1 / float(np.mean(1 / variance.estimated_df[self.owner.errors > 0]))
        found = [each.joint(rows, directions) for each in self._grouped]
        df = min([counted, *(own.df for own, _ in found)])
        if self.domains is not None:
            df = min(df, (k + 1) / 2 * float(self.domains.df(self.loading).mean()))
        restored = rows @ variance.corrected @ rows.T
        inflation = 2 - k / max(float(np.trace(restored)), k)
        kurtosis_df = residual * min(harmonic / counted, 1.0) + k - 1
        single = self._with_terms(directions, [own for _, own in found])
        return JointSpread(restored, df, inflation, kurtosis_df), single

    def reweighted(self) -> Reweighted:
        if self.rows is not None:
            return self.working.reweighted()._replace(design=self.rows)
        if (survey := self.survey) is None:
            raise InputError(
                "a shift needs weights that are not negative, and a population whose size does not "
                "matter; in place of a total or of several quantiles, bound a mean or one quantile"
            )
        own = self.working.reweighted()
        return own._replace(design=SurveyRows(survey, own.kept), table=survey.table.head)

    def influence(self, rows: Array | None = None) -> tuple[Array, Array | None] | None:
        found = self.working.influence(rows) if self.rows else None
        if found is None or found[1] is None:
            return found
        return found[0] * found[1][:, None], None
