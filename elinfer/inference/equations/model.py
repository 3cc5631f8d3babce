"""What the engine asks of a model, and the wrappers that pool, extend or rotate one."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.augmentation import augment
from elinfer.resources import spans
from elinfer.sampling.design import Pooling
from elinfer.sampling.terms import EquationTerms, Terms

#: Arrays of so many values stay in the processor's cache.
TILE_CELLS = 2**15
ALL = slice(None)


def row_tiles(values: Array, members: int) -> list[slice]:
    """Cut the last axis for a batch. A processor gains from its cache, a device from one call."""
    n = values.shape[-1]
    return spans(n, 8 * -(-TILE_CELLS // (8 * members)) if isinstance(values, np.ndarray) else n)


class Derivatives(NamedTuple):
    """For B parameter vectors, with J the d×p Jacobian of a row's conditions."""

    #: J′λ for each row: B×p×n.
    slopes: Array
    #: Σ w J: B×d×p.
    jacobian: Array
    #: Σ w ∇²(λ′g): B×p×p.
    curvature: Array


class Tile(NamedTuple):
    """Some members of a batch, on some rows."""

    members: slice
    rows: slice
    #: λ′g: members×rows.
    scores: Array
    #: Takes weights of that shape, and returns Σ w g and Σ w J′λ for each member.
    sums: Callable[[Array], tuple[Array, Array]]


class Stencil(NamedTuple):
    """The steps for numerical derivatives, and the box that the parameters must stay in."""

    steps: Array
    lower: Array
    upper: Array

    def centres(self, thetas: Array) -> Array:
        """Move points just far enough from the bounds for a step to fit on both sides."""
        return np.clip(thetas, self.lower + self.steps, self.upper - self.steps)


class LinearForm(NamedTuple):
    """Matrices that take (1, θ) to a vector as long as a linear model's residuals."""

    total: Array
    #: The same for the part of the residuals that the instruments explain.
    explained: Array

    def peak_over_limit(self) -> float:
        """Return the top of Anderson and Rubin's statistic on the weakest line, over its limit."""
        whole, far = (
            np.linalg.svd(
                self.explained[:, own] @ np.linalg.pinv(np.linalg.qr(self.total[:, own]).R)
            ).S
            ** 2
            for own in (slice(None), slice(1, None))
        )
        return float(whole[-2] / max(1 - whole[-2], 1e-12) * (1 - far[-1]) / far[-1])


class Optimum(NamedTuple):
    """What a model needs to know of its estimate, to give its rows' terms."""

    theta: Array
    #: The d×p matrix that takes a row's conditions to its term in the error of θ.
    inverse: Array
    covariance: Array
    stencil: Stencil
    #: What the masses of all rows add up to.
    n: float


class Model(ABC):
    """Moment conditions g(θ) for the rows of one data set. Only `moments` is required."""

    #: False if users' own code runs inside.
    is_thread_safe = True
    #: Whether the conditions are affine in θ, and the model has `affine_sums`.
    is_affine = False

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

    def tiles(self, thetas: Array, multipliers: Array, stencil: Stencil) -> Iterator[Tile]:
        """Cover a batch and the rows, for first-order sums. Most models need not form g for it."""

        def sums(own: slice, conditions: Array, weights: Array) -> tuple[Array, Array]:
            lambdas = multipliers[own]
            jacobian = self.derivatives(thetas[own], 0 * lambdas, weights, stencil).jacobian
            return (conditions @ weights[..., None])[..., 0], (lambdas[:, None] @ jacobian)[:, 0]

        own = slice(0, 1)
        while own.start < len(thetas):
            conditions = self.moments(thetas[own])
            scores = (multipliers[own, None] @ conditions)[:, 0]
            yield Tile(own, ALL, scores, partial(sums, own, conditions))
            own = slice(own.stop, own.stop + max(4 * TILE_CELLS // conditions[0].size, 1))

    def terms(self, optimum: Optimum, mass: Array | None) -> Terms:
        """Return the rows' terms in the error of θ. Override it if their form is known."""
        theta, inverse, covariance, stencil, n = optimum
        centre, slopes = stencil.centres(theta), []
        for step, move in zip(stencil.steps, np.diag(stencil.steps), strict=True):
            pair = self.moments(centre + np.array([move, -move]))
            slopes.append(inverse.T @ (pair[1] - pair[0]) / (2 * step))
        influence = inverse.T @ self.moments(theta[None])[0]
        # For a likelihood's scores, the inverse information ignores how the residuals fell.
        if inverse.shape == covariance.shape:
            scaled = inverse / np.sqrt(np.abs(np.outer(*[np.diagonal(inverse)] * 2)))
            is_symmetric = np.allclose(scaled, scaled.T, rtol=0, atol=1e-5)
            if is_symmetric and abs(np.sign(np.linalg.eigvalsh(scaled)).sum()) == len(theta):
                covariance = inverse
        return EquationTerms(influence, mass, n, np.stack(slopes, axis=1), covariance)

    def groups(self) -> tuple[Array, Array] | None:
        """Return each row's value and group, if the parameters are just the groups' means."""
        return None

    def pooled(self, pooling: Pooling) -> "Model":
        """Return the model of a design's units."""
        return Pooled(self, pooling)

    def affine_sums(self, pool: Callable[[Array], Array]) -> tuple[Array, Array]:
        """Return the pooled conditions at zero, and their slopes."""
        raise NotImplementedError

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

    def linear_form(self, mass: Array | None) -> LinearForm | None:
        """Describe a linear model with instruments, whose cold starts are closed forms."""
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

    def terms(self, optimum: Optimum, mass: Array | None) -> Terms:
        return self.inner.terms(optimum, mass)

    def regressors(self, theta: Array, mass: Array) -> Array | None:
        return self.inner.regressors(theta, mass)

    def linear_form(self, mass: Array | None) -> LinearForm | None:
        return self.inner.linear_form(mass)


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

    def tiles(self, thetas: Array, multipliers: Array, stencil: Stencil) -> Iterator[Tile]:
        def sums(own: slice, inner: list[Tile], weights: Array) -> tuple[Array, Array]:
            weights, totals = self.pooling.spread(weights), (0 * multipliers[own], 0 * thetas[own])
            for tile in inner:
                parts = tile.sums(weights[tile.members, tile.rows])
                for total, part in zip(totals, parts, strict=True):
                    total[tile.members] += part
            return totals

        # A unit's weight needs the scores of all its rows.
        n = len(self.pooling.spread(np.ones((1, self.pooling.count)))[0])
        for own in spans(len(thetas), 4 * TILE_CELLS // n):
            inner = list(self.inner.tiles(thetas[own], multipliers[own], stencil))
            scores = np.empty((len(thetas[own]), n))
            for tile in inner:
                scores[tile.members, tile.rows] = tile.scores
            yield Tile(own, ALL, self.pooling.pool(scores), partial(sums, own, inner))


class PooledAffine(_Wrapper):
    """Pooled conditions that are affine in θ: d×Q `levels` at zero, and p×d×Q `slopes`."""

    def __init__(self, inner: Model, levels: Array, slopes: Array) -> None:
        super().__init__(inner)
        self.levels, self.slopes = levels, slopes

    def moments(self, thetas: Array) -> Array:
        changes = thetas @ self.slopes.reshape(len(self.slopes), -1)
        return self.levels + changes.reshape(len(thetas), *self.levels.shape)

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        return Derivatives(
            (multipliers @ self.slopes).swapaxes(0, 1),
            (self.slopes @ weights.T).T,
            np.zeros((*thetas.shape, thetas.shape[1])),
        )


class Extended(_Wrapper):
    """A model with further conditions, k×n, that involve no parameter."""

    def __init__(self, inner: Model, known: Array) -> None:
        super().__init__(inner)
        self.known = known

    def terms(self, optimum: Optimum, mass: Array | None) -> Terms:
        own, known = np.split(optimum.inverse, [-len(self.known)])
        terms = self.inner.terms(optimum._replace(inverse=own), mass)
        terms.influence = terms.influence + known.T @ self.known
        return terms

    def moments(self, thetas: Array) -> Array:
        known = np.broadcast_to(self.known, (len(thetas), *self.known.shape))
        return np.concatenate([self.inner.moments(thetas), known], axis=1)

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        count = len(self.known)
        inner = self.inner.derivatives(thetas, multipliers[:, :-count], weights, stencil)
        return inner._replace(jacobian=np.pad(inner.jacobian, ((0, 0), (0, count), (0, 0))))

    def tiles(self, thetas: Array, multipliers: Array, stencil: Stencil) -> Iterator[Tile]:
        def sums(tile: Tile, weights: Array) -> tuple[Array, Array]:
            conditions, slopes = tile.sums(weights)
            return np.hstack([conditions, weights @ self.known[:, tile.rows].T]), slopes

        count = len(self.known)
        for tile in self.inner.tiles(thetas, multipliers[:, :-count], stencil):
            scores = tile.scores + multipliers[tile.members, -count:] @ self.known[:, tile.rows]
            yield tile._replace(scores=scores, sums=partial(sums, tile))


class Rotated(_Wrapper):
    """Conditions in another basis, which changes no statistic."""

    def __init__(self, inner: Model, basis: Array) -> None:
        super().__init__(inner)
        self.basis = basis

    def terms(self, optimum: Optimum, mass: Array | None) -> Terms:
        return self.inner.terms(optimum._replace(inverse=self.basis @ optimum.inverse), mass)

    def moments(self, thetas: Array) -> Array:
        return self.basis.T @ self.inner.moments(thetas)

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        inner = self.inner.derivatives(thetas, multipliers @ self.basis.T, weights, stencil)
        return inner._replace(jacobian=self.basis.T @ inner.jacobian)

    def tiles(self, thetas: Array, multipliers: Array, stencil: Stencil) -> Iterator[Tile]:
        def sums(tile: Tile, weights: Array) -> tuple[Array, Array]:
            conditions, slopes = tile.sums(weights)
            return conditions @ self.basis, slopes

        for tile in self.inner.tiles(thetas, multipliers @ self.basis.T, stencil):
            yield tile._replace(sums=partial(sums, tile))


class Shifted(Model):
    """Conditions to which ``level + tilt @ θ`` is added in every row."""

    def __init__(self, inner: Model, level: Array, tilt: Array) -> None:
        self.inner, self.level, self.tilt = inner, level, tilt
        self.is_thread_safe = inner.is_thread_safe

    def terms(self, optimum: Optimum, mass: Array | None) -> Terms:
        return self.inner.terms(optimum, mass)

    def moments(self, thetas: Array) -> Array:
        return self.inner.moments(thetas) + (self.level + thetas @ self.tilt.T)[..., None]

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        slopes, jacobian, curvature = self.inner.derivatives(thetas, multipliers, weights, stencil)
        added = weights.sum(axis=1)[:, None, None] * self.tilt
        return Derivatives(
            slopes + (multipliers @ self.tilt)[..., None], jacobian + added, curvature
        )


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

    def tiles(self, thetas: Array, multipliers: Array, stencil: Stencil) -> Iterator[Tile]:
        def sums(tile: Tile, weights: Array) -> tuple[Array, Array]:
            conditions, slopes = tile.sums(weights)
            return conditions, slopes @ self.axes

        for tile in self.inner.tiles(self.anchor + thetas @ self.axes.T, multipliers, stencil):
            yield tile._replace(sums=partial(sums, tile))

    def feasible_starts(self, anchor: Array, basis: Array) -> Array | None:
        return None

    def regressors(self, theta: Array, mass: Array) -> Array | None:
        inner = self.inner.regressors(self.anchor + self.axes @ theta, mass)
        return None if inner is None else self.axes.T @ inner

    def linear_form(self, mass: Array | None) -> LinearForm | None:
        span = np.vstack([np.eye(1, self.axes.shape[1] + 1), np.c_[self.anchor, self.axes]])
        inner = self.inner.linear_form(mass)
        return inner and LinearForm(inner.total @ span, inner.explained @ span)


class Augmented(Model):
    """A model with pseudo-rows, which depend on the masses of the batch at hand."""

    def __init__(self, inner: Model, kind: str, masses: Array | None) -> None:
        self.inner, self.kind, self.masses = inner, kind, masses

    def moments(self, thetas: Array) -> Array:
        return augment(self.kind, self.inner.moments(thetas).mT, self.masses).mT
