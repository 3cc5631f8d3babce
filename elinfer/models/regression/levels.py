"""The two families for a response with levels: ordinal and multinomial.

Regressors are p×n here. A level is given by its position.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.inference.equations.model import ALL
from elinfer.inference.links import LOGIT, Link
from elinfer.models.regression.multi_index import MultiIndex

#: The threshold beyond the lowest and the highest level. Its square is still finite.
_FAR = 1e100
_SIDES = np.array([[1.0], [-1.0]])


class Coordinates(NamedTuple):
    """Whitened regressors are ``basis.T @ (x - centre)``, and `contrast` undoes that in θ."""

    centre: Array
    basis: Array
    contrast: Array


class LevelFamily(ABC):
    """The chances of some levels, given regressors with these names."""

    #: The parameters' names, and the positions of the regressors that have coefficients.
    names: list[Any]
    used: list[int]

    def __init__(self, levels: Sequence[Any], link: Link) -> None:
        self.levels, self.link = list(levels), link

    @abstractmethod
    def model(self, codes: Array, x: Array, offset: Array) -> MultiIndex:
        """Return the likelihood of rows at these levels."""

    @abstractmethod
    def log_odds(self, theta: Array, x: Array, offset: Array, level: int) -> tuple[Array, Array]:
        """Return each row's log odds of one level against all others, and their gradient in θ."""

    @abstractmethod
    def coordinates(self, triangle: Array) -> Coordinates:
        """Whiten the regressors, given the triangular root of the moments of `spanned`."""

    @abstractmethod
    def start(self, shares: Array) -> Array:
        """Return parameters at which every level has some chance."""

    @abstractmethod
    def margins(self, codes: Array, x: Array) -> Array:
        """Return rows whose product with a step in θ is never negative, if it helps every row."""

    @abstractmethod
    def restrictions(self, lhs: Array) -> Array:
        """Restate restrictions on the regressors for the parameters."""

    def spanned(self, x: Array) -> Array:
        """Return the columns that must not be collinear."""
        return x


class Ordinal(LevelFamily):
    """P(y ≤ k) = F(cₖ − x′b). The parameters are b, and then the thresholds c."""

    def __init__(self, levels: Sequence[Any], link: Link, regressors: Sequence[Any]) -> None:
        super().__init__(levels, link)
        self.used = [j for j, name in enumerate(regressors) if name != "Intercept"]
        cuts = [f"{low}|{high}" for low, high in pairwise(levels)]
        self.names = [*(regressors[j] for j in self.used), *cuts]

    def _ends(self, codes: Array, x: Array, offset: Array) -> tuple[Array, Array]:
        """Return the regressors and offsets of cₖ − x′b, above each row's level and below it."""
        places, count = codes - np.arange(2)[:, None], len(self.levels) - 1
        is_finite = (places >= 0) & (places < count)
        is_own = places[:, None] == np.arange(count)[:, None]
        z = np.concatenate([-x * is_finite[:, None], is_own], axis=1)
        return z, np.where(is_finite, -offset, _FAR * _SIDES)

    def model(self, codes: Array, x: Array, offset: Array) -> MultiIndex:
        kind = _OrderedLogit if self.link is LOGIT else _OrderedProbit
        return kind(*self._ends(codes, x, offset))

    def log_odds(self, theta: Array, x: Array, offset: Array, level: int) -> tuple[Array, Array]:
        z, offsets = self._ends(np.full(len(offset), level), x, offset)
        ends, kind = theta @ z + offsets, _OrderedLogit if self.link is LOGIT else _OrderedProbit
        inside, outside = kind.log_chance(*ends), np.logaddexp(*kind.log_cdf(-_SIDES * ends))
        upper, lower = np.exp(kind.log_density(ends) - inside - outside)
        return inside - outside, upper * z[0] - lower * z[1]

    def coordinates(self, triangle: Array) -> Coordinates:
        centre, basis = triangle[0, 1:] / triangle[0, 0], np.linalg.inv(triangle[1:, 1:])
        contrast = np.eye(len(self.names))
        contrast[:, : len(basis)] = centre @ basis
        contrast[: len(basis), : len(basis)] = basis
        return Coordinates(centre, basis, contrast)

    def start(self, shares: Array) -> Array:
        return np.append(np.zeros(len(self.used)), self.link.linear(shares.cumsum()[:-1]))

    def margins(self, codes: Array, x: Array) -> Array:
        upper, lower = self._ends(codes, x, np.zeros(len(codes)))[0].mT
        return np.vstack([upper[codes < len(self.levels) - 1], -lower[codes > 0]])

    def restrictions(self, lhs: Array) -> Array:
        return np.pad(lhs[:, self.used], [(0, 0), (0, len(self.levels) - 1)])

    def spanned(self, x: Array) -> Array:
        return np.vstack([np.ones(x.shape[1]), x])


class _Ordered(MultiIndex):
    """D is F(upper end) − F(lower end), for a symmetric F."""

    sign = 1
    log_cdf: Any
    log_density: Any

    def __init__(self, z: Array, offsets: Array) -> None:
        self.blocks, self.size = [(ALL, each) for each in z], z.shape[1]
        self.offsets, self.y = offsets, np.broadcast_to(0.0, offsets.shape)

    @classmethod
    def log_chance(cls, upper: Array, lower: Array) -> Array:
        """Subtract in the lower tail, which keeps its digits."""
        high, low = cls.log_cdf(np.minimum(upper, -lower)), cls.log_cdf(np.minimum(lower, -upper))
        return high + np.log(-np.expm1(low - high))


class _OrderedLogit(_Ordered):
    log_cdf = special.log_expit

    @staticmethod
    def log_density(ends: Array) -> Array:
        return 2 * special.log_expit(ends) - ends

    def ratios(self, indices: Array) -> tuple[Array, Array]:
        gaps, second = indices[:, :1] - indices[:, 1:], np.tanh(-0.5 * indices)
        narrowness = np.where(gaps > 0, 1 / np.expm1(np.minimum(gaps, 700)), np.nan)
        return 0.5 * second + _SIDES * (0.5 + narrowness), second

    def third(self, second: Array | float) -> Array | float:
        return 1.5 * second * second - 0.5


class _OrderedProbit(_Ordered):
    log_cdf = special.log_ndtr

    @staticmethod
    def log_density(ends: Array) -> Array:
        return -0.5 * (ends * ends + np.log(2 * np.pi))

    def ratios(self, indices: Array) -> tuple[Array, Array]:
        chance = self.log_chance(indices[:, :1], indices[:, 1:])
        return _SIDES * np.exp(self.log_density(indices) - chance), -indices

    def third(self, second: Array | float) -> Array | float:
        return second * second - 1


class Multinomial(LevelFamily):
    """The log odds of level k against the first are x′bₖ."""

    def __init__(self, levels: Sequence[Any], link: Link, regressors: Sequence[Any]) -> None:
        super().__init__(levels, link)
        self.used = list(range(len(regressors)))
        self.names = [f"{name}[{level}]" for level in levels[1:] for name in regressors]

    def model(self, codes: Array, x: Array, offset: Array) -> MultiIndex:
        return _Softmax(1.0 * (codes == np.arange(1, len(self.levels))[:, None]), x)

    def log_odds(self, theta: Array, x: Array, offset: Array, level: int) -> tuple[Array, Array]:
        indices = np.vstack([offset, theta.reshape(-1, len(x)) @ x])
        own, indices[level] = indices[level].copy(), -np.inf
        top = indices.max(axis=0)
        slopes = -np.exp(indices - top)
        total = -slopes.sum(axis=0)
        slopes[level] = total
        return own - top - np.log(total), (slopes[1:, None] / total * x).reshape(len(theta), -1)

    def coordinates(self, triangle: Array) -> Coordinates:
        basis = np.linalg.inv(triangle)
        return Coordinates(np.zeros(len(basis)), basis, self.restrictions(basis))

    def start(self, shares: Array) -> Array:
        return np.zeros(len(self.names))

    def margins(self, codes: Array, x: Array) -> Array:
        units, parts = np.eye(len(self.levels))[:, 1:], []
        for level, unit in enumerate(units):
            leads, others = (units[codes] - unit)[codes != level], x.T[codes != level]
            parts.append((leads[..., None] * others[:, None]).reshape(-1, len(self.names)))
        return np.vstack(parts)

    def restrictions(self, lhs: Array) -> Array:
        return np.kron(np.eye(len(self.levels) - 1), lhs)


class _Softmax(MultiIndex):
    """D is 1 + Σ exp(η)."""

    sign = -1

    def __init__(self, y: Array, x: Array) -> None:
        self.blocks = [(slice(k * len(x), (k + 1) * len(x)), x) for k in range(len(y))]
        self.size, self.offsets, self.y = len(y) * len(x), np.broadcast_to(0.0, y.shape), y

    def ratios(self, indices: Array) -> tuple[Array, float]:
        top = np.maximum(indices.max(axis=1, keepdims=True), 0.0)
        odds = np.exp(indices - top)
        odds *= 1 / (odds.sum(axis=1, keepdims=True) + np.exp(-top))
        return odds, 1.0

    def third(self, second: Array | float) -> float:
        return 1.0
