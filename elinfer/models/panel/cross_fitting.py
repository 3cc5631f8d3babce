"""Cross-fitting (Chernozhukov and others, "Double/debiased machine learning").

The response, regressors and instruments each lose what a learner predicts of them from the
controls. A row's prediction comes from the other folds, so the learner cannot fit its noise.
"""

from collections.abc import Iterator
from copy import deepcopy
from inspect import signature
from typing import Any

import numpy as np

from elinfer.arrays import Array, Matrix, is_sparse, to_dense
from elinfer.errors import InputError
from elinfer.models.model_matrix import ModelMatrix
from elinfer.models.panel.lasso import PostLasso
from elinfer.resources import require_memory
from elinfer.sampling.absorbed import Absorbed

_FOLDS, _FACTORS, _POWER_STEPS, _FLIPS = 10, 20, 4, 100
#: Among independent controls, the first component varies up to twice as much as the last found.
_STANDS_OUT = 3.0
#: A normal score that one or two sparse designs in a hundred pass by chance.
_MISSED = 2.7


class Folds:
    """Folds that the rows' values fix. A cluster stays in one, and so do the copies of a row."""

    def __init__(
        self, matrix: ModelMatrix, columns: Array, controls: Matrix, effects: Absorbed
    ) -> None:
        sample, call, n = matrix.sample, matrix.call, columns.shape[1]
        self.effects, self.has_effects, self.options = effects, bool(matrix.effects), call.options
        counts = call.counts(sample)
        self.counts = 1.0 * (effects.weights > 0) if counts is None else counts
        weights = effects.weights / np.where(self.counts > 0, self.counts, 1.0)
        #: Those of one copy of each row. They average 1, as a learner's penalty expects.
        self.weights = weights / np.average(weights, weights=self.counts)
        self.order = self.units = np.arange(n)
        self.codes = self.units * min(_FOLDS, n) // n
        if call.blocks is None:
            digest = (controls @ np.cos(np.arange(controls.shape[1]))).astype(np.float32)
            ranks = np.unique(np.vstack([columns, digest]).T, axis=0, return_inverse=True)[
                1
            ].ravel()
            keys = call.options.generator(2**28).integers(2**30, size=ranks.max() + 1)[ranks]
            clusters = sample.clusters
            if call.design is not None:
                clusters = call.design_of(sample, lambda: columns.T).clusters
            if clusters is not None:
                keys = (np.bincount(clusters, keys * self.counts) % 2**30)[clusters]
            self.order, self.units = np.argsort(ranks, stable=True), np.unique_inverse(keys)[1]
            self.codes = self.units % _FOLDS
        self.count = self.codes.max() + 1
        if self.count < 3:
            raise InputError("cross-fitting needs at least 3 different rows or clusters")

    def __iter__(self) -> Iterator[tuple[Array, Array]]:
        """Yield the rows to learn from, and those to predict."""
        for fold in range(self.count):
            yield self.order[self.codes[self.order] != fold], np.flatnonzero(self.codes == fold)

    def within(self, controls: Matrix) -> Matrix:
        """Take the effects out of the controls. Without any, sparse ones stay as they are."""
        if is_sparse(controls) and not self.has_effects:
            return controls
        require_memory(controls.shape[0], controls.shape[1], "absorbing effects from the controls")
        return self.effects.within(to_dense(controls).T).T


class ByLasso:
    """Least squares on the controls' factors, and on all that the lasso selects beside them.

    The factors are the principal components that stand out, if any do. They carry dense
    coefficients on controls that move together, and the lasso finds the sparse ones.
    """

    def __init__(self, folds: Folds, controls: Matrix) -> None:
        self.folds, self.controls = folds, folds.within(controls)
        self.whole = PostLasso(self.controls, folds.counts, folds.weights)
        count = min(_FACTORS, controls.shape[1] // 4 + 1, folds.units.max() // 4 + 1)
        axes = np.random.default_rng(0).normal(size=(controls.shape[1], count))
        for _ in range(_POWER_STEPS):
            axes = np.linalg.qr(self._products(self._combined(axes).T).T).Q
        scores = self._combined(axes)
        variances, turn = np.linalg.eigh(scores.T * self.whole.masses @ scores)
        turn = turn[
            :, is_factor := variances > max(_STANDS_OUT * variances[0], 1e-12 * variances[-1])
        ]
        self.axes, self.factors = axes @ turn, scores @ turn / np.sqrt(variances[is_factor])

    def _combined(self, axes: Array) -> Array:
        """Return combinations of the standardized controls, which are never formed."""
        axes = axes / np.sqrt(self.whole.spreads)[:, None]
        return self.controls @ axes - self.whole.means @ axes

    def _products(self, centred: Array) -> Array:
        return (centred * self.whole.masses) @ self.controls / np.sqrt(self.whole.spreads)

    def residuals(self, targets: Array) -> tuple[Array, str]:
        from scipy import sparse

        folds, controls, factors = self.folds, self.controls, self.factors
        loadings, targets = factors.T * self.whole.masses, folds.effects.within(targets)
        if is_sparse(controls):
            columns = sparse.hstack([controls, factors], format="csr")
        else:
            columns = np.hstack([controls - factors @ (loadings @ controls), factors])
        rests, always = targets - targets @ loadings.T @ factors.T, np.arange(-factors.shape[1], 0)
        left, sizes = np.empty(targets.shape), []
        for seen, new in folds:
            lasso = PostLasso(columns[seen], folds.counts[seen], folds.weights[seen])
            centred, own = (
                x - np.average(x[:, seen], 1, lasso.masses)[:, None] for x in (targets, rests)
            )
            chosen = np.unique(
                np.concatenate([always % columns.shape[1], *map(lasso.select, own[:, seen])])
            )
            slopes = lasso.least_squares(chosen, centred[:, seen].T)
            left[:, new] = centred[:, new] - (lasso.columns(columns[new], chosen) @ slopes).T
            sizes.append(len(chosen) - len(always))
        said = f"lasso, which keeps {np.mean(sizes):.1f} controls on average"
        return folds.effects.within(left), said + f", and {len(always)} factors" * bool(len(always))

    def has_missed(self, residuals: Array, response: Array) -> bool:
        """Whether the controls still fit a regressor's residuals, alone or with the response's.

        The yardstick is how well they fit them with random signs.
        """
        units, effects = self.folds.units, self.folds.effects
        signs = np.random.default_rng(0).choice([-1.0, 1.0], (_FLIPS + 1, units.max() + 1))
        signs[0] = 1.0
        flipped = np.array([effects.within(signs[:, units] * x) for x in (residuals, response)])
        products = np.array([*map(self._products, flipped)])
        products -= products @ self.axes @ self.axes.T  # The factors would hide all the rest.
        sizes = np.sqrt(flipped**2 @ self.whole.masses) + 1e-150
        fits = np.sum(products[0] * products, axis=2) / (sizes[0] * sizes)
        own, shared = fits[:, 0] - fits[:, 1:].mean(axis=1)
        return bool(np.any([own, abs(shared)] > _MISSED * fits[:, 1:].std(axis=1)))


def by_learners(
    folds: Folds, controls: Matrix, targets: Array, learner: Any, response: int
) -> tuple[Array, str]:
    """Return the residuals, and the learners' names. The first of a pair is for the response."""
    pair = tuple(learner) if isinstance(learner, list | tuple) else (learner, learner)
    is_usable = (
        hasattr(each, "fit") and hasattr(each, "predict") and not isinstance(each, type)
        for each in pair
    )
    if len(pair) != 2 or not all(is_usable):
        raise TypeError(
            "learner must be 'lasso', an object with fit and predict, as in scikit-learn, or a "
            f"pair of them for the response and the regressors; got {learner!r}"
        )
    if folds.has_effects:  # A curve needs the controls as they are, and a slope their changes.
        controls = np.hstack([to_dense(controls), folds.within(controls)])
    left = [_residuals(folds, controls, x, pair[int(k != response)]) for k, x in enumerate(targets)]
    names = " and ".join(dict.fromkeys(map(_name, pair)))
    return folds.effects.within(np.array(left)), names


def _residuals(folds: Folds, controls: Matrix, target: Array, learner: Any) -> Array:
    name, has_chances = _name(learner), hasattr(learner, "predict_proba")
    is_classifier = has_chances or _is_classifier(learner)
    if is_classifier and not np.isin(target, (0, 1)).all():
        raise InputError(
            f"{name} is a classifier, but not all that it must predict is 0 or 1; pass "
            "learner=(one for the response, one for the regressors)"
        )
    if is_classifier and not has_chances:
        raise InputError(
            f"{name} predicts labels, and the fit needs probabilities; wrap it in scikit-learn's "
            "CalibratedClassifierCV"
        )
    if folds.has_effects and not is_classifier:
        target = folds.effects.residuals(target)
    left, weights, rng = target.copy(), folds.counts * folds.weights, folds.options.generator(2**27)
    key = _weights_key(learner) if np.ptp(weights) else None
    for seen, new in folds:
        own = _fresh(learner, rng)
        own.fit(controls[seen], target[seen], **({key: weights[seen]} if key else {}))
        if is_classifier:
            left[new] -= own.predict_proba(controls[new]) @ np.unique(target[seen])
        else:
            left[new] -= np.ravel(own.predict(controls[new]))
    if not np.isfinite(left).all():
        raise InputError(f"the learner {name} predicts values that are not finite")
    return left


def _name(learner: Any) -> str:
    """A pipeline goes by its last step."""
    steps = getattr(learner, "steps", None)
    return _name(steps[-1][1]) if steps else type(learner).__name__


def _is_classifier(learner: Any) -> bool:
    if hasattr(learner, "__sklearn_tags__"):
        return bool(learner.__sklearn_tags__().estimator_type == "classifier")
    return getattr(learner, "_estimator_type", None) == "classifier"


def _fresh(learner: Any, rng: np.random.Generator) -> Any:
    """Return a copy that has learned nothing, with a seed wherever the user has set none."""
    if not hasattr(learner, "__sklearn_clone__"):
        return deepcopy(learner)
    own = learner.__sklearn_clone__()
    unset = [k for k, v in own.get_params().items() if k.endswith("random_state") and v is None]
    return own.set_params(**{name: int(rng.integers(2**31)) for name in unset})


def _weights_key(learner: Any) -> str:
    """Return the keyword of `fit` for the weights. A pipeline hands them to its last step."""
    if steps := getattr(learner, "steps", None):
        return f"{steps[-1][0]}__{_weights_key(steps[-1][1])}"
    parameters = signature(learner.fit).parameters.values()
    if any(each.kind is each.VAR_KEYWORD for each in parameters):  # A search passes them on.
        inner = getattr(learner, "estimator", None)
        return _weights_key(inner) if hasattr(learner, "refit") else "sample_weight"
    if all(each.name != "sample_weight" for each in parameters):
        raise InputError(f"the rows have weights, and {type(learner).__name__} takes none")
    return "sample_weight"
