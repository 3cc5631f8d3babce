"""Points on a hypothesis to descend from, found without following a path from the estimate."""

from collections.abc import Callable

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.equations.continuation import Continuation, Hypotheses
from elinfer.inference.equations.model import LinearForm
from elinfer.inference.equations.objective import Objective, implied

# Places on a half circle, whose two ends are the same point at infinity.
_PLACES = np.pi * np.concatenate([[0.002], np.arange(1, 12) / 12, [0.998]])
# In standard errors.
_RADII, _FAR = (1.5, 3.0, 5.0), 1e6
_RING_POINTS, _REFINEMENTS = 24, 16


def along_weakest(form: LinearForm, continuation: Continuation, hypotheses: Hypotheses) -> Array:
    """Return B×K×p points in order, on a line through restricted LIML on each linear hypothesis.

    Scaling all residuals changes no statistic, so the line closes through infinity. It runs in
    the direction that the instruments determine least.
    """
    centres = np.tile(continuation.centre, (len(hypotheses.values), 1))
    onto, free = continuation.split(centres, hypotheses)
    anchors, free = centres + onto @ continuation.basis.T, continuation.basis @ free
    if free.shape[2] == 0:
        return anchors[:, None]
    span = np.zeros((len(free), free.shape[1] + 1, free.shape[2] + 1))
    span[:, 0, 0], span[:, 1:, 0], span[:, 1:, 1:] = 1.0, anchors, free
    to_span = np.linalg.inv(np.linalg.qr(form.total @ span, mode="r"))
    explained = form.explained @ span @ to_span
    weakest = to_span @ np.linalg.eigh(explained.mT @ explained)[1][..., :2]
    infinity = np.arctan2(-weakest[:, 0, :1], weakest[:, 0, 1:])
    angles = infinity + np.sort(np.hstack([_PLACES + 0 * infinity, -infinity % np.pi]))
    points = np.stack([np.cos(angles), np.sin(angles)], axis=2) @ weakest.mT
    with np.errstate(all="ignore"):
        return anchors[:, None] + (points[..., 1:] / points[..., :1]) @ free.mT


def strength(form: LinearForm, objective: Objective, theta: Array) -> float:
    """Return Wald's statistic for the conditions infinitely far out in the weakest direction."""
    to_theta = np.linalg.inv(np.linalg.qr(form.total[:, 1:], mode="r"))
    direction = to_theta @ np.linalg.svd(form.explained[:, 1:] @ to_theta)[2][-1]
    far = theta + _FAR * np.linalg.norm(form.total @ np.append(1.0, theta)) * direction
    zero = np.zeros((1, objective.n_conditions))
    (mean,), (moment,), _ = implied(objective.varied(augment=None), far[None], zero)
    sizes = np.sqrt(np.diagonal(moment)) + 1e-300
    share = (mean / sizes) @ np.linalg.lstsq(moment / sizes / sizes[:, None], mean / sizes)[0]
    return float(objective.n * share / max(1 - share, 1e-12))


class Rings:
    """One nonlinear function on circles around the estimate, in the plane in which it bends.

    A ratio's values beyond its pole lie on them, though no path from the estimate gets there.
    """

    def __init__(self, continuation: Continuation, origin: Hypotheses) -> None:
        centre, basis, row = continuation.centre, continuation.basis, origin.rows[0, 0]
        self._function: Callable[[Array], Array] = lambda x: origin.contrast.value(x) @ row
        slope = row @ origin.contrast.jacobian(centre[None])[0] @ basis
        error = np.linalg.norm(slope)
        beside = centre + 0.01 * basis @ slope / error
        turned = np.nan_to_num(row @ origin.contrast.jacobian(beside[None])[0] @ basis)
        plane = np.linalg.qr(np.column_stack([slope, turned])).Q
        self._centre, self._axes = centre, basis @ plane
        self._angles = np.linspace(0, 2 * np.pi, _RING_POINTS + 1)
        points = self._points(_RADII[-1], self._angles)
        linear = self._function(centre[None]) + (points - centre) @ np.linalg.solve(basis.T, slope)
        #: Whether the function strays from its tangent plane by as much as that rises.
        self.is_bent = bool(np.any(np.abs(self._function(points) - linear) > _RADII[-1] * error))
        self._rings = [self._ring(radius) for radius in _RADII] if self.is_bent else []

    def _points(self, radius: float, angles: Array) -> Array:
        circle = np.column_stack([np.cos(angles), np.sin(angles)])[:, : self._axes.shape[1]]
        return self._centre + radius * circle @ self._axes.T

    def _ring(self, radius: float) -> tuple[Array, Array]:
        """Return points and values, ever closer together around the extremes and poles."""
        angles = self._angles
        values = self._function(self._points(radius, angles))
        for _ in range(_REFINEMENTS):
            with np.errstate(invalid="ignore"):
                rises = np.sign(np.diff(values))
            is_turn = rises * np.roll(rises, 1) < 0
            new = (angles[:-1] + np.diff(angles) / 2)[is_turn | np.roll(is_turn, -1)]
            if not 0 < len(new) <= _RING_POINTS:
                break
            angles, values = (
                np.append(angles, new),
                np.append(values, self._function(self._points(radius, new))),
            )
            angles, values = np.sort(angles), values[np.argsort(angles)]
        return self._points(radius, angles), values

    def landmarks(self) -> Array:
        """Return values that the function takes, spread as the parameters' error spreads them."""
        values = [self._function(self._points(radius, self._angles[1::2])) for radius in _RADII]
        return np.concatenate(values)

    def crossings(self, value: float) -> Array:
        """Return the points of the circles at which the function has about this value."""
        found = [np.empty((0, len(self._centre)))]
        for points, values in self._rings:
            with np.errstate(all="ignore"):
                shares = (value - values[:-1]) / np.diff(values)
            at = np.flatnonzero((shares >= 0) & (shares < 1))
            found.append(points[at] + shares[at, None] * (points[at + 1] - points[at]))
        return np.vstack(found)
