"""Calibrations whose null distribution has a formula."""

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.laws import ChiSquare, Law
from elinfer.inference.profile import ExactProfile, Profile
from elinfer.program.basis import whiten
from elinfer.program.divergences import EL
from elinfer.program.rows import Rows


class Asymptotic(Calibration):
    """Wilks's χ² law."""

    name = "chi2"
    allows_penalty = False

    def law(self, profile: Profile) -> Law:
        return ChiSquare(profile.df)


class F(Calibration):
    """Hotelling's law, which allows for the estimated covariance."""

    name = "f"
    allows_penalty = False

    def law(self, profile: Profile) -> Law:
        return profile.fisher_law() if profile.df else ChiSquare(0)


class Satterthwaite(Calibration):
    """F, with fewer degrees of freedom when a few units carry the variance, and with leverage."""

    name = "satterthwaite"
    allows_penalty = False

    def objection(self, profile: Profile) -> str | None:
        is_offered = self.name in (profile.calibrations or ())
        return (
            None
            if is_offered
            else "it is for smooth estimates under a survey design or two-way clusters"
        )

    def law(self, profile: Profile) -> Law | None:
        return profile.satterthwaite_law() if profile.df else ChiSquare(0)


class Bartlett(Calibration):
    """χ², scaled to the estimated mean of the statistic (DiCiccio, Hall and Romano)."""

    name = "bartlett"
    allows_penalty = False

    def objection(self, profile: Profile) -> str | None:
        if profile.options.divergence == EL and not profile.options.augment and profile.is_mean:
            return None
        return super().objection(profile) or (
            "it corrects only a mean with divergence='el', and neither augment nor design; "
            "use 'auto' or 'f'"
        )

    def law(self, profile: Profile) -> Law:
        rows, shares = standardized(profile)
        if rows.shape[1] == 0:
            return ChiSquare(0)
        skewness = sum(np.sum(((rows.T * (shares * column)) @ rows) ** 2) for column in rows.T)
        factor = (kurtosis(rows, shares) / 2 - skewness / 3) / rows.shape[1]
        return ChiSquare(rows.shape[1], 1 + factor / profile.n)


class Exact(Calibration):
    """The law of a count, by enumeration."""

    name = "exact"
    allows_penalty = False

    def objection(self, profile: Profile) -> str | None:
        return None if profile.exact() else "it is for a quantile of independent rows; use 'auto'"

    def deciding(self, profile: Profile) -> Profile:
        return profile.exact() or profile

    def law(self, profile: Profile) -> Law:
        assert isinstance(profile, ExactProfile)
        return profile.law()

    def one_sided_pvalue(self, profile: Profile, value: Array, side: int) -> float | None:
        exact = profile.exact()
        return exact.tail(value[0], side) if exact else None

    def bound(self, profile: Profile, alpha: float, side: int) -> float | None:
        exact = profile.exact()
        return exact.bound(alpha, side) if exact else None


def standardized(profile: Profile) -> tuple[Array, Array]:
    """Return the conditions centred and whitened, with each one's share of the mass."""
    conditions = profile.conditions()
    assert conditions is not None
    rows = Rows.of(*conditions).centred()
    block = rows.transformed(whiten(rows).basis).whole()
    return block.dense, block.mass / rows.total


def kurtosis(rows: Array, shares: Array) -> float:
    """Return Mardia's kurtosis of standardized rows."""
    return float(shares @ np.einsum("ij,ij->i", rows, rows) ** 2)
