"""Monotone maps between a mean and the scale on which it is linear."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import special

from elinfer.arrays import Array


class Link(NamedTuple):
    name: str
    #: From the mean μ to the index η, back, and μ′(η).
    linear: Callable[[Array], Array]
    mean: Callable[[Array], Array]
    slope: Callable[[Array], Array]

    @classmethod
    def of(cls, link: Any) -> "Link":
        """Restate a link of statsmodels, whose common ones clip or overflow far out."""
        name = type(link).__name__.lower()
        known = {each.name: each for each in (IDENTITY, LOG, LOGIT, PROBIT)}
        return known.get(name) or cls(name, link, link.inverse, link.inverse_deriv)

    def bend(self, index: Array) -> Array:
        """Return μ″(η)."""
        step = 1e-5 * np.maximum(np.abs(index), 1e-2 * np.abs(index).mean() + 1e-300)
        return (self.slope(index + step) - self.slope(index - step)) / (2 * step)

    def index_of(self, means: Array) -> Array:
        """Return η, or NaN for a value that no mean takes."""
        with np.errstate(all="ignore"):
            index = self.linear(means)
            is_taken = np.isclose(self.mean(index), means, rtol=1e-6, atol=0)
        return np.where(is_taken & np.isfinite(index), index, np.nan)

    def interval(self, index: Array, ends: Array) -> Array:
        """Map intervals around some η to the mean. An end beyond a pole becomes infinite."""
        with np.errstate(all="ignore"):
            sides = np.sign(self.slope(index) + 1e-300)[:, None] * np.array([-1, 1])
            means = self.mean(ends)
            is_beyond = ~((means - self.mean(index)[:, None]) * sides >= 0) & ~np.isnan(ends)
        return np.sort(np.where(is_beyond, sides * np.inf, means), axis=1)


def _logistic_density(index: Array) -> Array:
    tail = np.exp(-np.abs(index))
    return tail / (1 + tail) ** 2


def normal_density(index: Array | float) -> Array:
    return np.exp(-index * index / 2) / np.sqrt(2 * np.pi)


IDENTITY = Link("identity", np.positive, np.positive, np.ones_like)
LOG = Link("log", np.log, np.exp, np.exp)
LOGIT = Link("logit", special.logit, special.expit, _logistic_density)
PROBIT = Link("probit", special.ndtri, special.ndtr, normal_density)
