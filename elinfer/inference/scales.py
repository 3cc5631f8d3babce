"""Scales on which Student's test measures distances, so that it keeps a parameter in its range.

Distances are in plain standard errors.
"""

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.contrasts import Contrast, Linear, selector
from elinfer.inference.linearization import Curve
from elinfer.inference.mean_profile import quadratic_profile
from elinfer.inference.profile import Profile

_SIDES = np.array([-1.0, 1.0])


class InRange(Contrast):
    """From indices to values: the exponential beyond one limit, and the logistic between two.

    A parameter without limits is its own index, and so is one whose estimate lies on a limit.
    """

    def __init__(self, limits: Array, estimate: Array) -> None:
        is_inside = (limits[:, 0] < estimate) & (estimate < limits[:, 1])
        self.low, self.high = np.where(is_inside[:, None], limits, _SIDES * np.inf).T
        self._has_low, self._has_high = np.isfinite([self.low, self.high])

    @np.errstate(all="ignore")
    def value(self, thetas: Array) -> Array:
        between = self.low + (self.high - self.low) * special.expit(thetas)
        above = np.where(self._has_high, between, self.low + np.exp(thetas))
        below = np.where(self._has_high, self.high - np.exp(-thetas), thetas)
        return np.where(self._has_low, above, below)

    @np.errstate(all="ignore")
    def index(self, values: Array) -> Array:
        """Invert `value`. Past a limit the index is NaN."""
        lower = np.where(self._has_low, np.log(values - self.low), 0.0)
        upper = np.where(self._has_high, np.log(self.high - values), 0.0)
        return np.where(self._has_low | self._has_high, lower - upper, values)

    @np.errstate(divide="ignore")
    def slopes(self, values: Array) -> Array:
        """Return the derivatives in the indices, at some values."""
        steepness = 1 / (values - self.low) + 1 / (self.high - values)
        return np.where(self._has_low | self._has_high, 1 / steepness, 1.0)

    def jacobian(self, thetas: Array) -> Array:
        return self.slopes(self.value(thetas))[..., None] * np.eye(len(self.low))


class Scale:
    """The plain scale, cut off at any limits."""

    #: The growth of the variance that the scale itself allows for, below and above.
    stretch = np.zeros(2)

    def __init__(self, estimate: float, error: float, limits: Array) -> None:
        self.estimate, self.error, (self.low, self.high) = estimate, error, limits

    def distance(self, value: float) -> float:
        return abs(value - self.estimate) / self.error if self.low <= value <= self.high else np.inf

    def within(self, distances: Array) -> AcceptedSet:
        """Return the values up to two distances: one below the estimate, and one above."""
        ends = self.estimate + _SIDES * distances * self.error
        return AcceptedSet(np.clip(ends, self.low, self.high))


class _Logarithmic(Scale):
    """The logarithm of the distance from one limit, or the logit between two."""

    def __init__(self, estimate: float, error: float, limits: Array) -> None:
        super().__init__(estimate, error, limits)
        self.link = InRange(limits[None], centre := np.array([estimate]))
        self.centre, self.step = self.link.index(centre), error / self.link.slopes(centre)
        bend = 1 / (estimate - self.low) - 1 / (self.high - estimate)
        self.stretch = np.maximum(2 * error * bend * _SIDES, 0.0)

    def distance(self, value: float) -> float:
        distance = abs(self.link.index(np.array([value])) - self.centre) / self.step
        return np.inf if np.isnan(distance[0]) else float(distance[0])

    def within(self, distances: Array) -> AcceptedSet:
        return AcceptedSet(self.link.value(self.centre + _SIDES * distances * self.step))


class _AndersonRubin(Scale):
    """With instruments, a distance is in the errors that the hypothesis itself implies."""

    def __init__(self, estimate: float, error: float, drift: tuple[float, float]) -> None:
        super().__init__(estimate, error, _SIDES * np.inf)
        self.tilt, self.bend = drift

    def distance(self, value: float) -> float:
        d = (value - self.estimate) / self.error
        return abs(d) / np.sqrt(max(1 - 2 * self.tilt * d + self.bend * d * d, 1e-300))

    @np.errstate(divide="ignore", invalid="ignore")
    def within(self, distances: Array) -> AcceptedSet:
        # On each side, an end's inverse solves a quadratic. One below zero lies past infinity.
        tilts, root = _SIDES * self.tilt, np.sqrt(self.tilt**2 - self.bend + 1 / distances**2)
        near, far = (1 / np.fmax(tilts + each, 0.0) for each in (root, -root))
        pieces = [(0 * _SIDES, near), (np.where(np.isinf(far), np.nan, far), far + np.inf)]
        ends = self.estimate + self.error * _SIDES * np.array(pieces)
        return AcceptedSet(np.sort(ends.transpose(0, 2, 1)))


class _Fieller(Scale):
    """The least distance of the parameters from those at which a curve has a value."""

    def __init__(self, estimate: float, curve: Curve) -> None:
        (contrast, centre, root, limits), self.estimate = curve, estimate
        size, errors = len(centre), np.linalg.norm(root, axis=0)
        beside = centre + 0.1 * errors * (2 + np.cos(np.arange(size)))
        is_used = (contrast.jacobian(np.array([centre, beside])) != 0).any(axis=(0, 1))
        among: Contrast = Linear(
            selector(np.flatnonzero(is_used).tolist(), size).T, centre * ~is_used
        )
        centre, root = centre[is_used], root[:, is_used]
        if limits is not None:
            link = InRange(limits[is_used], centre)
            centre, root, among = link.index(centre), root / link.slopes(centre), link.then(among)
        self.wald = quadratic_profile(centre, np.linalg.qr(root).R).restrict(among.then(contrast))

    def distance(self, value: float) -> float:
        statistic = self.wald.at(np.array([value])).statistic
        return np.inf if np.isnan(statistic) else float(np.sqrt(statistic))

    def within(self, distances: Array) -> AcceptedSet:
        different = np.unique(distances)
        sets = self.wald.accepted(np.ones((len(different), 1)), different**2)
        below, above = (sets[k] for k in np.searchsorted(different, distances))
        return below.within(-np.inf, self.estimate) | above.within(self.estimate, np.inf)


def scale_of(profile: Profile) -> Scale:
    """Return the scale of a profile's only parameter."""
    own, estimate = profile.linearization, float(profile.estimate[0])
    if own.curve is not None:
        return _Fieller(estimate, own.curve)
    if (drift := own.drift(np.eye(1))) is not None:
        return _AndersonRubin(estimate, float(profile.errors[0]), drift)
    limits = _SIDES * np.inf if own.limits is None else own.limits[0]
    is_inside = np.isfinite(limits).any() and limits[0] < estimate < limits[1]
    # The truth may lie on a bound that the user set, which a logarithm could never reach.
    kind = _Logarithmic if is_inside and not own.may_be_at_limits else Scale
    return kind(estimate, float(profile.errors[0]), limits)
