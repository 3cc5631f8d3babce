"""A fit's estimates as a function of its rows' weights: all that a worst case reads of a model."""

from collections.abc import Callable
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError
from elinfer.inference.contrasts import Contrast
from elinfer.inference.equations.model import Model, Pooled, PooledAffine, Stencil
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.design import Design
from elinfer.sampling.terms import RegressionTerms, Terms
from elinfer.sampling.variance import Sandwich

#: Takes the n rows' shares. Returns p estimates, and their p×n derivatives up to a constant.
Touch = Callable[[Array], tuple[Array, Array]]
FIRST_ORDER = "This model follows a shift to first order, so the bounds are for small radii."
NOT_SMOOTH = (
    "this estimate is no smooth function of one sample's weights. Bound what it was made from: a "
    "quantile before its transform, survival at a time, each imputation's fit, or the same model "
    "without select=, a moment bound, or a group whose rows are all alike"
)
NOT_IN_MEMORY = "a shift of the rows needs them in memory; fit a sample of them"
_STEPS = 50


class Reweighted(NamedTuple):
    """Estimates under any weights. The rows are shifted, whatever the design's units are."""

    touch: Touch
    mass: Array
    design: Design
    #: The rows' terms, which know their leverage, and the estimates' slopes in what they describe.
    terms: Terms
    slopes: Array
    #: Says how `touch` differs from fitting again, if it does.
    note: str = ""
    #: Which of the caller's rows these are, if not all; and their covariates, if the fit has any.
    kept: Array | None = None
    table: Any = None

    @property
    def shares(self) -> Array:
        return self.mass / self.mass.sum()

    def effective_size(self, shares: Array) -> float:
        """Return Kish's number of rows. A frequency counts for so many, unlike a weight."""
        is_weighted = isinstance(self.design, Sandwich) and self.design.has_weights
        return float(1 / np.sum(shares**2 / (1 if is_weighted else self.mass + (self.mass == 0))))

    def map(self, contrast: Contrast, estimate: Array) -> "Reweighted":
        """Return a function of the estimates."""
        slopes = contrast.jacobian(estimate[None])[0] @ self.slopes
        return self._replace(touch=partial(mapped, self.touch, contrast), slopes=slopes)


def mapped(touch: Touch, contrast: Contrast, shares: Array) -> tuple[Array, Array]:
    value, gradient = touch(shares)
    return contrast.value(value[None])[0], contrast.jacobian(value[None])[0] @ gradient


def linear(estimate: Array, influence: Array, own: Array, shares: Array) -> tuple[Array, Array]:
    return estimate + influence @ (shares - own), influence


def ratios(tops: Array, bottoms: Array, shares: Array) -> tuple[Array, Array]:
    values = tops @ shares / (sizes := bottoms @ shares)
    return values, (tops - values[:, None] * bottoms) / sizes[:, None]


def unpooled(model: Any) -> Model:
    """Return the model of the rows, from that of a design's units."""
    if isinstance(model, Pooled | PooledAffine):
        return model.inner
    if hasattr(model, "inner"):
        model = copy(model)
        model.inner = unpooled(model.inner)
    return model


def root(
    model: Model, theta: Array, combination: Array, stencil: Stencil, own: Array, shares: Array
) -> tuple[Array, Array]:
    """Solve p combinations of a model's conditions, from where the shares `own` have put θ."""

    def conditions(point: Array) -> Array:
        return combination.T @ model.moments(point[None])[0]

    values, zero = conditions(theta), np.zeros((1, len(combination)))
    # With more conditions than parameters, the estimate is only nearly a root of these.
    goal, sizes = values @ own, np.sqrt(values**2 @ own)
    sizes = np.maximum(sizes, 1e-6 * sizes.max())
    for _ in range(_STEPS):
        jacobian = model.derivatives(theta[None], zero, shares[None], stencil).jacobian[0]
        inverse, miss = np.linalg.inv(combination.T @ jacobian), values @ shares - goal
        if (length := np.linalg.norm(miss / sizes)) < 1e-11:
            return theta, -inverse @ values
        for stride in 0.5 ** np.arange(20):
            moved = np.clip(theta - stride * inverse @ miss, stencil.lower, stencil.upper)
            if np.linalg.norm(((values := conditions(moved)) @ shares - goal) / sizes) < length:
                break
        else:
            break
        theta = moved
    if length < 1e-7:  # Rounding has stopped the steps.
        return theta, -inverse @ conditions(theta)
    raise ConvergenceError("the model has no estimate under these weights")


def regression_at(own: Reweighted, estimate: Array) -> Reweighted:
    """Replace a first-order answer, if the terms hold all that fitting again takes."""
    if not isinstance(terms := own.terms, RegressionTerms):
        return own
    is_exact = terms.form.has_tail and (terms.form.bends is None or terms.absorbed is not None)
    touch = partial(_regression, terms, own.mass, estimate)
    return own._replace(touch=touch, note="" if is_exact else own.note)


def _regression(
    terms: RegressionTerms, mass: Array, estimate: Array, shares: Array
) -> tuple[Array, Array]:
    """Fit a linear model again with its absorbed effects; or Poisson's, by repeating that."""
    # An imputation's effects are fitted to some rows only, and it knows the weights of all.
    absorbed, weights = getattr(terms, "imputing", (terms.absorbed, mass))
    weights = (terms.absorbed.weights if terms.absorbed else weights) / (mass + (mass == 0))
    scales = np.sqrt(np.where(weights > 0, weights, np.inf))
    z = terms.loadings / scales
    columns = np.vstack([terms.regressors + terms.endogenous, terms.form.residuals]) / scales
    residuals, change = columns[-1].copy(), 0 * shares
    for _ in range(_STEPS):
        own, within, free = weights * np.exp(change), columns, z
        if absorbed is not None:
            effects = Absorbed(absorbed.codes, shares * own * (is_fitted := absorbed.weights > 0))
            within = np.array([effects.residuals(each) for each in columns])
            free = z - is_fitted * np.array([effects.effects_by_row(x, shares * own) for x in z])
        loadings = np.linalg.solve(free * (shares * own) @ within[:-1].T, free * own)
        left = within[-1] - (move := loadings @ (shares * within[-1])) @ within[:-1]
        step = (columns[-1] - left - change) * (weights > 0)
        if absorbed is None or terms.form.bends is None or np.abs(step).max() < 1e-8:
            return estimate + move, loadings * left
        change += np.minimum(step, 3)
        columns[-1] = change + (1 + residuals) * np.exp(-change) - 1
    raise ConvergenceError("the model has no estimate under these weights")
