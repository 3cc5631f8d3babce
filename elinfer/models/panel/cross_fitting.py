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
from elinfer.resources import require_memory
from elinfer.sampling.absorbed import Absorbed

_FOLDS = 10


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
        #: How many different rows there are.
        self.n_rows = n
        self.order = self.units = np.arange(n)
        self.codes = self.units * min(_FOLDS, n) // n
        if call.blocks is None:
            digest = (controls @ np.cos(np.arange(controls.shape[1]))).astype(np.float32)
            rows = np.vstack([columns, digest]).T
            ranks = np.unique(rows, axis=0, return_inverse=True)[1].ravel()
            self.n_rows = len(np.unique(ranks[effects.weights > 0]))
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
            raise InputError(
                "so many controls, or a learner, need at least 3 different rows or clusters"
            )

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


def by_learners(folds: Folds, controls: Matrix, targets: Array, learner: Any) -> tuple[Array, str]:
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
    left = [_residuals(folds, controls, x, pair[k > 0]) for k, x in enumerate(targets)]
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
