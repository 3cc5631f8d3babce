"""The calibration that holds at every sample size at once, for rows with a known support."""

import math
from abc import abstractmethod
from dataclasses import dataclass

from scipy import special

from elinfer.arrays import Array
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.laws import Law
from elinfer.inference.profile import Profile
from elinfer.inference.support.linewise import Linewise
from elinfer.inference.support.profile import SupportProfile


def log_regret(n: float, slacks: int = 2) -> float:
    """Return log C, where the likelihood ratio of n rows is at most C times a martingale.

    The ratio is the wealth of the best fixed portfolio of the slacks, each over its mean. So C is
    Cover and Ordentlich's constant for k assets: √π Γ(n + k/2)/(Γ(k/2) Γ(n + ½)).
    """
    more = (slacks - 1) / 2
    return float(special.betaln(0.5, more) - special.betaln(n + 0.5, more))


@dataclass(frozen=True)
class Ville(Law):
    """Ville's inequality: the statistic ever passes 2 log(C/α) with chance at most α."""

    log_regret: float

    def pvalue(self, statistic: float) -> float:
        return math.exp(min(self.log_regret - statistic / 2, 0.0))

    def critical(self, alpha: float) -> float:
        return 2 * (self.log_regret - math.log(alpha))


class Undivided(Calibration):
    """A bound that does not split between the tails, so that one side costs as much as both."""

    @abstractmethod
    def law(self, profile: Profile) -> Law:
        """Return the bound, which is the same for every hypothesis."""

    def one_sided_pvalue(self, profile: Profile, value: Array, side: int) -> float:
        if side * (profile.estimate - value)[0] <= 0:
            return 1.0
        return self.law(profile).pvalue(profile.at(value).statistic)

    def bound(self, profile: Profile, alpha: float, side: int) -> float:
        assert isinstance(profile, Linewise)
        return float(profile.ends(self.law(profile).critical(alpha))[int(side < 0)])


class SupportBound(Undivided):
    """What ``calibration="bound"`` means when the support is known."""

    name = "bound"
    notes = (
        "The level is guaranteed for independent rows within the support, at every sample size "
        "and however often the data are looked at.",
    )

    def law(self, profile: Profile) -> Law:
        assert isinstance(profile, SupportProfile)
        # The product of independent samples' martingales is one too.
        return Ville(sum(log_regret(each.n, each.slacks.count) for each in profile.columns))
