"""What the engine asks of a model, and the wrappers that pool, extend or rotate one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.augmentation import augment
from elinfer.sampling.design import Pooling


class Derivatives(NamedTuple):
    """For B parameter vectors, with J the d×p Jacobian of a row's conditions."""

    #: J′λ for each row: B×p×n.
    slopes: Array
    #: Σ w J: B×d×p.
    jacobian: Array
    #: Σ w ∇²(λ′g): B×p×p.
    curvature: Array


class Stencil(NamedTuple):
    """The steps for numerical derivatives, and the box that the parameters must stay in."""

    steps: Array
    lower: Array
    upper: Array

    def centres(self, thetas: Array) -> Array:
        """Move points just far enough from the bounds for a step to fit on both sides."""
        return np.clip(thetas, self.lower + self.steps, self.upper - self.steps)


class Model(ABC):
    """Moment conditions g(θ) for the rows of one data set. Only `moments` is required."""

    #: False if users' own code runs inside.
    is_thread_safe = True

    @abstractmethod
    def moments(self, thetas: Array) -> Array:
        """Return B×d×n conditions for B×p parameters, with NaN where they are undefined."""

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        """Differentiate, given B×d multipliers and B×n weights; numerically by default."""
        return _differences(
            self.moments, stencil.centres(thetas), multipliers, weights, stencil.steps
        )

    def check(self, theta: Array, stencil: Stencil) -> None:  # noqa: B027
        """Raise if the model's own derivatives are wrong near the estimate."""

    def feasible_starts(self, anchor: Array, basis: Array) -> Array | None:
        """Return points ``anchor + basis @ u`` at which positive weights meet the conditions.

        An empty array is a proof that there are none. None says that the model cannot tell.
        """
        return None

    def regressors(self, theta: Array, mass: Array) -> Array | None:
        """Return p×n values whose Gram matrix is the information on θ, as in least squares."""
        return None


def _differences(
    moments: Callable[[Array], Array],
    thetas: Array,
    multipliers: Array,
    weights: Array,
    steps: Array,
) -> Derivatives:
    def probe(move: Array) -> tuple[Array, Array]:
        conditions = moments(thetas + move)
        return (multipliers[:, None] @ conditions)[:, 0], (conditions @ weights[..., None])[..., 0]

    def level(scores: Array) -> Array:
        return np.sum(weights * scores, axis=1)

    moves, needs_curvature = np.diag(steps), multipliers.any()
    ahead, behind = [probe(move) for move in moves], [probe(-move) for move in moves]
    slopes = np.stack([a[0] - b[0] for a, b in zip(ahead, behind, strict=True)], axis=1)
    jacobian = np.stack([a[1] - b[1] for a, b in zip(ahead, behind, strict=True)], axis=2)
    curvature = np.zeros((len(thetas), len(steps), len(steps)))
    if needs_curvature:
        centre = level(probe(0 * steps)[0])
        rise = [level(scores) - centre for scores, _ in ahead]
        for j, (scores, _) in enumerate(behind):
            curvature[:, j, j] = rise[j] + level(scores) - centre
        for j, k in combinations(range(len(steps)), 2):
            joint = level(probe(moves[j] + moves[k])[0]) - centre
            curvature[:, j, k] = curvature[:, k, j] = joint - rise[j] - rise[k]
    return Derivatives(
        slopes / (2 * steps[:, None]), jacobian / (2 * steps), curvature / steps / steps[:, None]
    )


class _Wrapper(Model):
    """A model whose weights also meet the inner model's conditions, so its proofs carry over."""

    def __init__(self, inner: Model) -> None:
        self.inner, self.is_thread_safe = inner, inner.is_thread_safe

    def feasible_starts(self, anchor: Array, basis: Array) -> Array | None:
        return self.inner.feasible_starts(anchor, basis)

    def check(self, theta: Array, stencil: Stencil) -> None:
        self.inner.check(theta, stencil)

    def regressors(self, theta: Array, mass: Array) -> Array | None:
        return self.inner.regressors(theta, mass)


class Pooled(_Wrapper):
    """Conditions summed within clusters, or averaged over blocks."""

    def __init__(self, inner: Model, pooling: Pooling) -> None:
        super().__init__(inner)
        self.pooling = pooling

    def moments(self, thetas: Array) -> Array:
        return self.pooling.pool(self.inner.moments(thetas))

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        inner = self.inner.derivatives(thetas, multipliers, self.pooling.spread(weights), stencil)
        return inner._replace(slopes=self.pooling.pool(inner.slopes))


class Extended(_Wrapper):
    """A model with further conditions, k×n, that involve no parameter."""

    def __init__(self, inner: Model, known: Array) -> None:
        super().__init__(inner)
        self.known = known

    def moments(self, thetas: Array) -> Array:
        known = np.broadcast_to(self.known, (len(thetas), *self.known.shape))
        return np.concatenate([self.inner.moments(thetas), known], axis=1)

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        count = len(self.known)
        inner = self.inner.derivatives(thetas, multipliers[:, :-count], weights, stencil)
        return inner._replace(jacobian=np.pad(inner.jacobian, ((0, 0), (0, count), (0, 0))))


class Rotated(_Wrapper):
    """Conditions in another basis, which changes no statistic."""

    def __init__(self, inner: Model, basis: Array) -> None:
        super().__init__(inner)
        self.basis = basis

    def moments(self, thetas: Array) -> Array:
        return self.basis.T @ self.inner.moments(thetas)

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        inner = self.inner.derivatives(thetas, multipliers @ self.basis.T, weights, stencil)
        return inner._replace(jacobian=self.basis.T @ inner.jacobian)


class Confined(_Wrapper):
    """A model whose parameters are ``anchor + axes @ u``."""

    def __init__(self, inner: Model, anchor: Array, axes: Array) -> None:
        super().__init__(inner)
        self.anchor, self.axes = anchor, axes

    def moments(self, thetas: Array) -> Array:
        return self.inner.moments(self.anchor + thetas @ self.axes.T)

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        axes, full = self.axes, self.anchor + thetas @ self.axes.T
        slopes, jacobian, curvature = self.inner.derivatives(full, multipliers, weights, stencil)
        return Derivatives(axes.T @ slopes, jacobian @ axes, axes.T @ curvature @ axes)

    def feasible_starts(self, anchor: Array, basis: Array) -> Array | None:
        return None

    def regressors(self, theta: Array, mass: Array) -> Array | None:
        inner = self.inner.regressors(self.anchor + self.axes @ theta, mass)
        return None if inner is None else self.axes.T @ inner


class Augmented(Model):
    """A model with pseudo-rows, which depend on the masses of the batch at hand."""

    def __init__(self, inner: Model, kind: str, masses: Array | None) -> None:
        self.inner, self.kind, self.masses = inner, kind, masses

    def moments(self, thetas: Array) -> Array:
        return augment(self.kind, self.inner.moments(thetas).mT, self.masses).mT
