"""The calibration of shares, which holds with few events or none."""

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.laws import chi2_pvalue
from elinfer.inference.profile import Profile
from elinfer.inference.proportions.profile import ProportionProfile
from elinfer.inference.proportions.restricted import RestrictedRisks


class Binomial(Calibration):
    """Blaker's exact test for one count; else the likelihood ratio, checked by Pearson's score."""

    name = "binomial"
    allows_penalty = is_inherited = False

    def objection(self, profile: Profile) -> str | None:
        is_offered = self.name in (profile.calibrations or ())
        return None if is_offered else "it is for means of columns of zeros and ones; use 'auto'"

    def law(self, profile: Profile) -> None:
        return None

    def pvalue(self, profile: Profile, value: Array) -> float:
        from elinfer.inference.calibrated import Calibrated
        from elinfer.inference.calibrations.automatic import choose

        assert isinstance(profile, ProportionProfile)
        if not profile.halves:
            return profile.restricted.pvalue(value)
        # A constant is uncorrelated with the rest, so the two tests' χ² scores add up.
        tests = [Calibrated(half, *choose(half)).test(value[own]) for own, half in profile.halves]
        counted = [test for test in tests if test.df and test.pvalue < 1]
        if any(test.pvalue == 0 for test in tests):
            return 0.0
        score = sum(special.chdtri(test.df, test.pvalue) for test in counted)
        # A risk of 0 that meets no events has tested nothing.
        return chi2_pvalue(score, tests[0].df * (tests[0].statistic > 0) + tests[1].df)

    def interval(self, profile: Profile, alpha: float) -> Array:
        lower, upper = (_restricted(profile).end(side, alpha) for side in (-1, 1))
        # Past a pole, as of one over a difference, the accepted values run out on both sides.
        return np.array([lower, upper] if lower <= upper else [-np.inf, np.inf])

    def one_sided_pvalue(self, profile: Profile, value: Array, side: int) -> float | None:
        restricted = _restricted(profile)
        return restricted.tail(value, side) if restricted.count else None

    def bound(self, profile: Profile, alpha: float, side: int) -> float | None:
        restricted = _restricted(profile)
        return restricted.bound(-side, alpha) if restricted.count else None


def _restricted(profile: Profile) -> RestrictedRisks:
    assert isinstance(profile, ProportionProfile)
    return profile.restricted
