"""Wald's statistic for the hypotheses of any profile, on a scale that keeps them in range."""

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.contrasts import Contrast
from elinfer.inference.links import LOG, LOGIT
from elinfer.inference.mean_profile import quadratic_profile
from elinfer.inference.profile import Evaluation, Joined, Profile
from elinfer.program.status import Status


def wald_of(profile: Profile) -> Profile:
    if (limits := profile.limits()) is None:
        return profile.curved_wald() or quadratic_profile(profile.estimate, profile.root)
    if not np.isfinite(limits).any() or (profile.size > 1 and not profile.may_be_at_limits):
        return quadratic_profile(profile.estimate, profile.root)
    low, high = limits[0]
    if profile.may_be_at_limits or not -np.inf < low < profile.estimate[0] < high:
        return _Cut(profile, limits)
    return _Confined(profile, low, high)


class _InRange(Joined):
    largest_statistic = np.inf

    def __init__(self, own: Profile) -> None:
        self.joint, self.options, self.n, self.size = own, own.options, own.n, own.size

    def restrict(self, contrast: Contrast) -> Profile:
        return wald_of(self.joint.restrict(contrast))


class _Cut(_InRange):
    """The plain scale, cut off at the limits. A log scale could never accept a limit."""

    def __init__(self, own: Profile, limits: Array) -> None:
        super().__init__(own)
        self.plain, (self.low, self.high) = quadratic_profile(own.estimate, own.root), limits.T

    def at(self, value: Array) -> Evaluation:
        if np.any((value < self.low) | (value > self.high)):
            return Evaluation(np.inf, Status.INFEASIBLE, self.df)
        return self.plain.at(value)

    @np.errstate(divide="ignore", invalid="ignore")
    def reach(self, directions: Array, criticals: Array) -> Array:
        room = (np.where(directions > 0, self.high, self.low) - self.estimate) / directions
        room = np.where(directions == 0, np.inf, room).min(axis=1)
        return np.minimum(self.plain.reach(directions, criticals), room.clip(0))


class _Confined(_InRange):
    """One parameter, on the logit scale between two limits or the log scale above one."""

    def __init__(self, own: Profile, low: float, high: float) -> None:
        super().__init__(own)
        self.low, self.link, self.width = low, LOGIT, high - low
        if high == np.inf:
            self.link, self.width = LOG, 1.0
        self.centre = self._index(own.estimate)
        self.error = own.errors / self.width / self.link.slope(self.centre)

    def _index(self, value: Array) -> Array:
        return self.link.index_of((value - self.low) / self.width)

    def at(self, value: Array) -> Evaluation:
        if np.isnan(score := ((self._index(value) - self.centre) / self.error)[0]):
            return Evaluation(np.inf, Status.INFEASIBLE, 1)
        return Evaluation(float(score**2), Status.OPTIMAL, 1)

    @np.errstate(over="ignore")
    def reach(self, directions: Array, criticals: Array) -> Array:
        index = self.centre + np.sign(directions[:, 0]) * np.sqrt(criticals) * self.error
        return (self.low + self.width * self.link.mean(index) - self.estimate) / directions[:, 0]
