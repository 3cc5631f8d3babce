"""Pseudo-rows that keep zero inside the convex hull."""

from typing import Any

import numpy as np

from elinfer.arrays import Array

#: The distance of the balanced pseudo-rows, in standard deviations (Emerson and Owen's s).
_BALANCED_REACH = 1.9


def augment(kind: str, matrices: Array, masses: Array | None) -> Array:
    """Append the pseudo-rows to B×n×d conditions with B×n masses."""
    weights = np.ones((1, matrices.shape[1])) if masses is None else masses
    totals = weights.sum(axis=1)[:, None, None]
    means = weights[:, None, :] @ matrices / totals
    if kind == "adjusted":
        extra = -np.log(totals) / 2 * means
    else:
        outward = _BALANCED_REACH * _in_standard_deviations(means, matrices, weights, totals)
        extra = np.concatenate([-outward, 2 * means + outward], axis=1)
    matrices = np.broadcast_to(matrices, (len(extra), *matrices.shape[1:]))
    return np.concatenate([matrices, extra], axis=1)


def extended_masses(kind: str, masses: Any) -> Any:
    """Give each pseudo-row a mass of one. None stands for a mass of one on every row."""
    extra = 1 if kind == "adjusted" else 2
    return None if masses is None else np.pad(masses, ((0, 0), (0, extra)), constant_values=1.0)


def augmented(kind: str | None, matrices: Array, masses: Array | None) -> tuple[Array, Any]:
    """Return the conditions and their masses, with pseudo-rows if a kind is given."""
    if kind is None:
        return matrices, masses
    return augment(kind, matrices, masses), extended_masses(kind, masses)


def _in_standard_deviations(means: Array, matrices: Array, weights: Array, totals: Array) -> Array:
    """Scale each mean to a Mahalanobis length of one."""
    centred = np.nan_to_num(matrices - means) * np.sqrt(weights[:, :, None] / totals)
    scales = np.linalg.norm(centred, axis=1, keepdims=True)
    scales[scales == 0] = 1.0
    centred /= scales
    precision = np.linalg.pinv(centred.mT @ centred, hermitian=True, rtol=1e-12)
    lengths = np.sqrt(np.abs((means / scales) @ precision @ (means / scales).mT))
    return means / np.where(lengths > 0, lengths, np.inf)
