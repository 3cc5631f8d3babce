"""The linearization of a fitted model, from its rows' terms."""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.contrasts import Contrast
from elinfer.inference.equations.model import Model, Optimum
from elinfer.inference.equations.objective import ChunkedObjective, Objective, implied
from elinfer.inference.equations.setting import Setting
from elinfer.inference.linearization import Builder, Estimated, OfRows
from elinfer.inference.sensitivity.reweighted import Reweighted, mapped, root, unpooled
from elinfer.sampling.design import Pooling
from elinfer.sampling.terms import Terms


class Silent(NamedTuple):
    """A model before it lost the conditions that every unit meets exactly."""

    objective: Objective
    contrast: Contrast
    #: The fit's θ stands for this model's ``anchor + axes @ θ``.
    anchor: Array
    axes: Array


class ModelLinearization(OfRows):
    """That of the parameters of interest. A group without spread still counts in their terms."""

    def __init__(
        self, owner: Estimated, setting: Setting, silent: Silent | None, terms: Builder | None
    ) -> None:
        self.setting, self.silent, self._terms = setting, silent, terms
        fitted = setting.fitted
        self.objective, self.theta = setting.objective, fitted.theta
        self.contrast, self.may_be_at_limits = fitted.contrast, fitted.continuation.has_bounds
        if silent is not None:
            self.objective, self.contrast = silent.objective, silent.contrast
            self.theta = silent.anchor + silent.axes @ fitted.theta
        is_whole = not isinstance(self.objective, ChunkedObjective)
        super().__init__(owner, setting.source, setting.design, is_whole)
        self.slopes = None if terms else self.contrast.jacobian(self.theta[None])[0]
        extra, wald = setting.n_overidentifying, fitted.strength + fitted.minimum
        if fitted.form is not None and extra and wald <= 100 * extra:
            self.weakness = extra, wald * fitted.form.peak_over_limit()

    def builder(self) -> Builder:
        if self._terms is not None:
            return self._terms
        objective, misfit = self.objective, self.setting.misfit_basis
        if isinstance(objective, ChunkedObjective):
            return partial(_block_terms, objective.build, self._optimum, misfit, objective.n)
        model = objective.local().model
        if objective.chunks is not None:
            overfit = _overfit(model, self.theta, misfit, objective.n)
            return partial(_cluster_terms, objective.chunks.build, self._optimum, overfit)
        return partial(_block_terms, partial(given, model), self._optimum, misfit, objective.n)

    @cached_property
    def _optimum(self) -> Optimum:
        fitted, objective, total = self.setting.fitted, self.objective, self.source.total
        inverse, basis = fitted.influence_map, fitted.continuation.basis
        if self.silent is not None:
            zero = np.zeros((1, len(self.theta)))
            jacobian = implied(objective.varied(augment=None), self.theta[None], zero).jacobian[0]
            inverse, basis = -np.linalg.inv(jacobian).T, self.silent.axes @ basis
        rows_per_unit = 1.0
        if isinstance(design := self.design, Pooling):
            sizes = design.sizes
            sizes = design.pool(np.ones(self.source.n_rows)) if sizes is None else sizes
            rows_per_unit = float(np.average(sizes, weights=design.mass))
        inverse = inverse * rows_per_unit / total
        return Optimum(self.theta, inverse, basis @ basis.T, objective.stencil, total)

    def is_unknown(self, rows: Array | None = None) -> Array:
        if self.silent is None and not self.is_regrouped:
            return super().is_unknown(rows)
        own, is_flat = self.in_terms(rows), False
        if self.silent is not None and self.slopes is not None:
            varying = np.linalg.norm(own @ self.silent.axes, axis=1)
            is_flat = varying <= 1e-6 * np.linalg.norm(own, axis=1)
        return self.rests_on_one(rows) | is_flat

    def freedom(self, k: int) -> tuple[float, float]:
        return self.setting.freedom

    def influence(self, rows: Array | None = None) -> tuple[Array, Array | None] | None:
        self.setting.fitted.confirm()
        return super().influence(rows)

    def refit(self, mass: Array) -> Array:
        fitted = self.setting.fitted
        return fitted.contrast.value(fitted.refit(mass)[None])[0]

    def reweighted(self) -> Reweighted:
        own, objective = super().reweighted(), self.objective
        model = objective.local().model
        if isinstance(objective, ChunkedObjective):
            model = objective.build(self.source.whole()[0])
        theta, inverse, _, stencil, _ = self._optimum
        touch = partial(root, unpooled(model), theta, inverse, stencil, own.shares)
        return own._replace(touch=partial(mapped, touch, self.contrast), note="")


def given(model: Model, _: Any) -> Model:
    return model


def _block_terms(
    build: Callable[[Any], Model],
    optimum: Optimum,
    misfit: Array | None,
    n_units: float,
    block: Any,
    mass: Array | None,
) -> Terms:
    model = build(block)
    with np.errstate(all="ignore"):
        terms = model.terms(optimum, mass)
    if terms.n_rows != block.shape[0]:  # The model has pooled the rows itself.
        terms.mass, terms.n = None, n_units
    terms.overfit = _overfit(model, optimum.theta, misfit, n_units)
    return terms


def _cluster_terms(
    build: Callable[[Any], Model], optimum: Optimum, overfit: Any, block: Any, mass: Array | None
) -> Terms:
    terms = build(block).terms(optimum, mass)
    terms.overfit = overfit
    return terms


def _overfit(model: Model, theta: Array, misfit: Array | None, n_units: float) -> Array | float:
    """Further conditions act as control variates, whose slopes both fit noise and add it."""
    if misfit is None:
        return 1.0
    controls = misfit.T @ model.moments(theta[None])[0]
    return np.maximum(1 - (controls * controls).sum(axis=0) / n_units, 0.1)[None] ** 2
