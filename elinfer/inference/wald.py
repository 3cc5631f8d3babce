"""Wald's statistic for the hypotheses of any profile, on a scale that keeps them in range."""

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.contrasts import Contrast
from elinfer.inference.links import LOG, LOGIT
from elinfer.inference.mean_profile import quadratic_profile
from elinfer.inference.profile import Evaluation, Profile
from elinfer.program.status import Status


def wald_of(profile: Profile) -> Profile:
    if profile.size == 1 and (limits := profile.limits()) is not None:
        low, high = limits[0]
        if low < profile.estimate[0] < high and np.isfinite(limits).any():
            return _Confined(profile, low, high)
    return profile.curved_wald() or quadratic_profile(profile.estimate, profile.root)


class _Confined(Profile):
    """One parameter, on the logit scale between two limits or the log scale beside one."""

    size, largest_statistic = 1, np.inf

    def __init__(self, own: Profile, low: float, high: float) -> None:
        self.own, self.options, self.n = own, own.options, own.n
        self.origin, self.link, self.width = low, LOGIT, high - low
        if high == np.inf:
            self.link, self.width = LOG, 1.0
        elif low == -np.inf:
            self.link, self.origin, self.width = LOG, high, -1.0
        self.centre = self._index(own.estimate)
        self.error = own.errors / self.width / self.link.slope(self.centre)

    def _index(self, value: Array) -> Array:
        return self.link.index_of((value - self.origin) / self.width)

    @property
    def estimate(self) -> Array:
        return self.own.estimate

    @property
    def root(self) -> Array:
        return self.own.root

    def restrict(self, contrast: Contrast) -> Profile:
        return wald_of(self.own.restrict(contrast))

    def at(self, value: Array) -> Evaluation:
        if np.isnan(score := ((self._index(value) - self.centre) / self.error)[0]):
            return Evaluation(np.inf, Status.INFEASIBLE, 1)
        return Evaluation(float(score**2), Status.OPTIMAL, 1)

    @np.errstate(over="ignore")
    def reach(self, directions: Array, criticals: Array) -> Array:
        index = self.centre + np.sign(directions[:, 0]) * np.sqrt(criticals) * self.error
        return (self.origin + self.width * self.link.mean(index) - self.estimate) / directions[:, 0]
