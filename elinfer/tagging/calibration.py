"""Exponents that make probabilities match held-out frequencies."""

import math
from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize_scalar

from elinfer.arrays import Array


def _best_positive(loss: Callable[[float], float], guess: float) -> tuple[float, float]:
    found = minimize_scalar(
        lambda x: loss(guess * math.exp(x)), bounds=(-6, 8), options={"xatol": 5e-3}
    )
    return guess * math.exp(found.x), float(found.fun)


def fit_sharpness(scores: Array, labels: Array) -> tuple[float, float]:
    """Return the β for which softmax(β·scores) predicts the labels best, and its log loss."""
    scores = scores - scores.max(axis=1, keepdims=True)
    spread = -scores.mean()
    if not spread > 0:
        return 1.0, math.log(scores.shape[1])
    # Platt's smoothing of the labels keeps β finite when every one of them is predicted.
    doubt = 1 / (len(labels) + 2)
    observed = (1 - doubt) * scores[np.arange(len(labels)), labels].mean() - doubt * spread
    return _best_positive(
        lambda beta: np.log(np.exp(beta * scores).sum(axis=1)).mean() - beta * observed, 1 / spread
    )


def fit_sentence_exponent(log_products: Array, is_right: Array) -> float:
    """Return the γ for which (Π word confidences)^γ predicts best that a sentence is all right."""
    log_products = np.minimum(log_products, -1e-12)

    def loss(gamma: float) -> float:
        wrong = np.log(-np.expm1(gamma * log_products[~is_right])).sum()
        # The last term is a prior: with few sentences, errors count as independent.
        return -gamma * log_products[is_right].sum() - wrong + 5 * math.log(gamma) ** 2

    return _best_positive(loss, 1.0)[0]
