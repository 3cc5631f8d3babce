"""A regression's conditions, corrected by those at the predictions.

Let h be the conditions of the same model, fitted to the predictions on all rows, so that Σh = 0.
If a share π of the rows has a label, each of those has the conditions g(θ) − λ(1 − π)h, and each
other row λπh. That is valid for any λ, and λ is the one with the least variance.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sample import Sample
from elinfer.data.sources import InMemory
from elinfer.errors import ConvergenceError, InputError
from elinfer.inference.equations.assembly import Equations
from elinfer.inference.equations.model import Derivatives, Model, Optimum, Stencil
from elinfer.models.predicted.labels import UNSEEN, WHAT, Predicted
from elinfer.models.regression.index_model import IndexModel
from elinfer.sampling.terms import Form, RegressionTerms, Terms

#: So many pairs of rows on each axis stand for any number of unlabelled ones.
_PAIRS = 25
_MAX_STEPS = 60


class Corrected(Model):
    """The labelled rows' conditions plus `shifts`, whose further columns are the other rows'."""

    def __init__(self, inner: IndexModel, shifts: Array) -> None:
        self.inner, self.shifts, self.count = inner, shifts, len(inner.y)

    def _padded(self, values: Array) -> Array:
        padded = np.zeros((*values.shape[:-1], self.shifts.shape[1]))
        padded[..., : self.count] = values
        return padded

    def moments(self, thetas: Array) -> Array:
        return self._padded(self.inner.moments(thetas)) + self.shifts

    def derivatives(
        self, thetas: Array, multipliers: Array, weights: Array, stencil: Stencil
    ) -> Derivatives:
        inner = self.inner.derivatives(thetas, multipliers, weights[:, : self.count], stencil)
        return inner._replace(slopes=self._padded(inner.slopes))

    def terms(self, optimum: Optimum, mass: Array | None) -> Terms:
        inner, influence = (
            self.inner.terms(optimum, None),
            optimum.inverse.T @ self.moments(optimum.theta[None])[0],
        )
        assert isinstance(inner, RegressionTerms)
        loadings, _, _, bends, has_tail, _ = inner.form
        sizes = np.maximum(np.sum(loadings**2, axis=0), 1e-300)
        residuals = np.sum(loadings * influence[:, : self.count], axis=0)[None] / sizes
        a, e, counted = map(self._padded, (loadings, residuals, np.ones_like(residuals)))
        form = Form(a, e, counted, None if bends is None else self._padded(bends), has_tail)
        terms = RegressionTerms(self._padded(inner.regressors), form, None, self.count)
        terms.influence = influence
        return terms


class Correction(NamedTuple):
    equations: Equations
    #: The labelled rows, followed by those that stand for the others.
    sample: Sample
    #: The share of each unit's variance that fitting λ has left.
    overfit: Array
    facts: dict[str, str]


def corrected(equations: Equations, sample: Sample, predicted: Predicted) -> Correction:
    own, theta, places = equations.build(sample.matrix), equations.starts[0], predicted.labelled
    if not isinstance(own, IndexModel) or own.instruments is not own.x:
        raise InputError(f"{WHAT} needs one numeric response, and no instruments")
    labelled, share = Predicted(sample, places), len(places) / len(predicted.rows.matrix)
    values, slopes = own.residual.value_and_slope(own.y, theta @ own.x + own.offset)
    alone, inverse = labelled.unit_sums(own.z * values), -np.linalg.inv((own.z * slopes) @ own.x.T)
    sizes = np.abs(np.linalg.eigvals(inverse @ alone @ alone.T))
    if sizes.min() <= 1e-13 * sizes.max():
        raise InputError(
            "the labels cannot show every error: there are too few labelled rows or clusters, or "
            "a level has only one. Label more, or drop a term"
        )
    controls, refitted = _controls(equations, predicted, theta, _typical(values))
    on_labelled, controls[:, places] = controls[:, places], 0.0
    # Unlabelled rows in a cluster with labels belong to its sum. The other units stand alone.
    others, codes = predicted.unit_sums(controls), predicted.rows.clusters
    shared = places if codes is None else np.unique(codes[places])
    beside, others[:, shared], count = others[:, shared], 0.0, others.shape[1] - len(shared)
    total, inside = others.sum(axis=1), labelled.unit_sums(on_labelled) + beside
    # Centring costs the others one unit's variance, which is all that a lone one has.
    lost = inside @ inside.T / len(shared) - np.outer(total, total) / count if count else 0.0
    outside = share**2 * (others @ others.T + lost)

    moves = (1 - share) * labelled.unit_sums(refitted) - share * beside
    lengths = np.sum(moves * (inverse @ moves), axis=0)
    length = lengths.sum() + np.sum(inverse * outside) + 1e-300
    weight = np.sum(alone * (inverse @ moves)) / length
    # A correction that takes the fitted means out of their range is too strong.
    while (start := _root(own, theta, -weight * on_labelled.sum(axis=1))[0]) is None:
        if not abs(weight := weight / 2) > 1e-12:
            raise ConvergenceError("the estimate with the predictions was not found")
    left, outside = alone - weight * moves, weight**2 * outside
    labels, guesses = sample.matrix[:, 0], predicted.rows.matrix[places, 0]
    outside += _unseen(own, start, labels, guesses, left @ left.T + outside, alone @ alone.T)

    sizes, axes = np.linalg.eigh(outside)
    pairs = int(np.clip(count / (2 * len(theta)), 2, _PAIRS))
    root = axes * np.sqrt(np.maximum(sizes, 0.0) / (2 * pairs))
    extra = np.hstack([root, -root]).repeat(pairs, axis=1)
    extra += weight * share * total[:, None] / extra.shape[1]
    mixed = np.flatnonzero(beside.any(axis=0))
    shifts = weight * (share - 1) * on_labelled, weight * share * beside[:, mixed], extra
    model = Corrected(own, np.hstack(shifts))
    rows = Sample(np.zeros((model.shifts.shape[1], 1)))
    if sample.clusters is not None:
        rows.clusters = np.concatenate(
            [sample.clusters, mixed, len(shared) + np.arange(extra.shape[1])]
        )
    assert equations.contrast is not None
    loadings = equations.contrast.jacobian(start[None])[0] @ inverse
    before, after = (
        np.sum(loadings @ x * loadings, axis=1) for x in (alone @ alone.T, left @ left.T + outside)
    )
    overfit = np.pad(
        np.maximum(1 - lengths / length, 0.1) ** 2, (0, extra.shape[1]), constant_values=1
    )
    equations = replace(
        equations, source=InMemory(rows.matrix), build=lambda _: model, starts=start[None],
        is_rowwise=False,
    )  # fmt: skip
    return Correction(equations, rows, overfit[None], predicted.facts(before / after))


def _controls(
    equations: Equations, predicted: Predicted, theta: Array, size: float
) -> tuple[Array, Array]:
    """Return h on all rows, and on the labelled ones if the predictions are fitted to those alone.

    The second is to the first as the labels' residuals are to their errors, so λ is read from it.
    """
    found = []
    for rows in (predicted.rows.matrix, predicted.rows.matrix[predicted.labelled]):
        model = equations.build(rows)
        assert isinstance(model, IndexModel)
        fitted, residuals = _root(model, theta, 0.0)
        if fitted is None:
            raise InputError(
                "the model cannot be fitted to the predictions; give them on the response's "
                "scale, such as chances for a response of 0 and 1"
            )
        # Predictions that the regressors explain leave only rounding, which must not count.
        found.append(model.z * (residuals if _typical(residuals) > 1e-8 * size else 0.0))
    return found[0], found[1]


def _typical(values: Array) -> float:
    return float(np.sqrt(values @ values / len(values)))


@np.errstate(all="ignore")
def _root(model: IndexModel, theta: Array, added: Array | float) -> tuple[Array | None, Array]:
    """Return where the conditions' sum plus a constant is zero, and the residuals there."""
    if model.is_affine:
        values = model.y - model.offset
        theta = np.linalg.lstsq(model.z @ model.x.T, model.z @ values + added)[0]
        values -= np.dot(theta, model.x)
        return theta, values
    step, least, tolerance = 0 * theta, np.inf, None
    for _ in range(_MAX_STEPS):
        eta = np.dot(theta + step, model.x) + model.offset
        values, slopes = model.residual.value_and_slope(model.y, eta)
        miss = model.z @ values + added
        tolerance = tolerance or 1e-10 * len(values) * (_typical(values) + 1e-4 * _typical(model.y))
        if (size := float(np.linalg.norm(miss))) <= tolerance:
            return theta + step, values
        if size < least:
            theta, least = theta + step, size
            step = -np.linalg.lstsq((model.z * slopes) @ model.x.T, miss)[0]
        else:
            step = step / 2
    return None, values


def _unseen(
    model: IndexModel, theta: Array, labels: Array, guesses: Array, seen: Array, alone: Array
) -> Array:
    """Return the variance that brings every direction up to `UNSEEN` disagreements.

    A disagreement is the least step between two labels: 1 for events, counts and ratings, and next
    to nothing for a measurement. But exact agreements show nothing of an error's size, so for their
    share it is the gap between two rows. No direction gets more variance than the labels have.
    """
    from scipy.linalg import eigh

    eta, levels = theta @ model.x + model.offset, np.unique(labels)
    low, high = (model.residual.value(np.full(len(eta), x), eta) for x in levels[[0, -1]])
    jumps = model.z * (high - low)
    # One disagreement is spread over the rows by their leverage, so a small group gets its part.
    x = model.regressors(theta, np.ones(len(eta)))
    one = (jumps * np.sum(x * np.linalg.solve(x @ x.T, x), axis=0)) @ jumps.T / len(x)
    counts, axes = eigh(seen, one)
    gap = 2 * (_typical(model.residual.value(model.y, eta)) / _typical(high - low)) ** 2
    exact = np.isclose(labels, guesses, rtol=0, atol=1e-6 * np.ptp(levels)).mean()
    least = UNSEEN * max((np.diff(levels).min() / np.ptp(levels)) ** 2, exact * gap)
    lacking = np.minimum(least, np.sum(axes * (alone @ axes), axis=0)) - counts
    return (one @ axes * np.maximum(lacking, 0.0)) @ axes.T @ one
