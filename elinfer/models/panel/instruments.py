"""Instruments beside absorbed effects or controls, or too many for one program.

Two-stage least squares is biased, because each row helps to fit its own instrument. Here each
endogenous regressor gets one instrument that is fitted to the other rows or clusters. Columns are
stored as rows, times the roots of their weights.
"""

from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.overlap import Overlap
from elinfer.models.after_fit.first_stage import FirstStage
from elinfer.models.model_matrix import RESPONSE, ModelMatrix
from elinfer.models.panel.instrument_span import Span, span_of
from elinfer.resources import require_memory
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.pairs import Known, Pairs, Units, units_of

#: The least share of a first stage that the other units must be able to fit.
_LEAST_SHARED = 0.02
ESTIMATORS = {"jackknife": "jackknife IV", "2sls": "two-stage least squares"}


class Instruments(NamedTuple):
    #: Orthonormal rows that span the exogenous regressors and one instrument for each other.
    axes: Array
    stage: FirstStage
    estimator: str
    notes: list[str]
    overlap: Overlap | None = None
    #: The statistic of the over-identification test, and its degrees of freedom.
    misfit: tuple[float, int] | None = None


def instrument(
    matrix: ModelMatrix, columns: Array, sizes: Array, absorbed: Absorbed | None, estimator: str
) -> Instruments:
    """`sizes` holds the columns' lengths before effects or controls were taken out."""
    require_memory(columns.shape[1], len(columns), "so many instruments", copies=6)
    counts = matrix.call.counts(matrix.sample)
    counts = np.ones(columns.shape[1]) if counts is None else np.where(counts > 0, counts, 1.0)
    span = span_of(matrix, columns, sizes, absorbed, counts)
    known, x, factor = span.known, span.regressors, span.factor
    y = columns[RESPONSE] - known.axes @ columns[RESPONSE] @ known.axes
    fitted, label = x @ factor @ factor.T, ESTIMATORS[estimator]
    design = matrix.call.design_of(matrix.sample, lambda: (fitted * _residuals(y, x, fitted)).T)
    units = units_of(design, counts)
    if factor.shape[1] == len(x) or not len(x):
        stage = _strength(span, fitted, units, np.zeros((len(x),) * 4))
        return Instruments(_joined(known, fitted), stage, "instrumental variables", span.notes)

    pairs = Pairs(factor, known, units)
    if fitted[0] @ pairs.others(fitted[0]) <= _LEAST_SHARED * np.sum((fitted[0] @ factor) ** 2):
        if estimator == "jackknife":
            raise InputError(
                "each instrument rests on one row or cluster, whose own error it cannot be told "
                "from. If the clusters are judges, say, and so are the instruments, use finer "
                "clusters"
            )
        stage = FirstStage(span.endogenous, span.excluded, *np.full((2, len(x)), np.nan))
        return Instruments(_joined(known, fitted), stage, label, span.notes)
    own = np.array([*map(pairs.others, x)])
    used = own if estimator == "jackknife" else fitted
    products = pairs.products(both := np.vstack([_residuals(y, x, used), x]))
    if estimator == "2sls":
        stage, overlap = _effective_strength(span, fitted, units), None
    else:
        stage = _strength(span, own, units, products[1:, 1:, 1:, 1:])
        slopes = np.linalg.inv(np.vstack([own, known.axes]) @ columns[matrix.regressors].T)
        slopes = slopes[:, : len(x)]
        parts = [each.variance(slopes[span.places[0]] @ own * both[0]) for each in units]
        scale = pairs.typical / max(sum(parts), parts[0], 1e-300)
        overlap = Overlap(span.places, slopes, products[1:, :, 1:] * scale)
    misfit = pairs.misfit(both, products)
    return Instruments(_joined(known, used), stage, label, span.notes, overlap, misfit)


def _residuals(y: Array, x: Array, instruments: Array) -> Array:
    return y - np.linalg.solve(instruments @ x.T, instruments @ y) @ x


def _joined(known: Known, instruments: Array) -> Array:
    return np.vstack([known.axes, np.linalg.qr(instruments.T).Q.T])


def _strength(span: Span, z: Array, units: list[Units], pairs: Array) -> FirstStage:
    """Judge each regressor's one instrument given the others, as Sanderson and Windmeijer do."""
    slopes = np.linalg.inv(z @ (x := span.regressors).T)
    loadings = slopes @ z
    gram = loadings @ loadings.T
    moves = gram / np.diagonal(gram)[:, None]
    strengths, shares = np.zeros((2, len(x)))
    for j, (a, move, weights) in enumerate(zip(loadings, moves, slopes, strict=True)):
        left = move @ x
        variance = max(sum(each.variance(a * (left - a / gram[j, j])) for each in units), 1e-300)
        variance += max(np.einsum("acbd,a,c,b,d", pairs, weights, move, weights, move), 0.0)
        # An instrument that is fitted to noise can come out with the wrong sign.
        is_upright = move @ z @ left > 0
        strengths[j], shares[j] = is_upright / variance, is_upright / (gram[j, j] * left @ left)
    return FirstStage(span.endogenous, span.excluded, strengths, shares)


def _effective_strength(span: Span, fitted: Array, units: list[Units]) -> FirstStage:
    """Return Montiel Olea and Pflueger's F, which falls as the bias of two stages grows."""
    factor, moves = span.factor, np.linalg.inv(fitted @ span.regressors.T)
    left = moves / np.diagonal(moves)[:, None] @ span.regressors
    explained, count = np.sum((left @ factor) ** 2, axis=1), factor.shape[1]
    errors = left - left @ factor @ factor.T
    parts = np.array([[sum(map(u.variance, factor.T * v)) for v in errors] for u in units])
    noise = np.maximum(parts.sum(axis=0), parts[0]) * (count - len(left) + 1) / count
    strengths, shares = explained / np.maximum(noise, 1e-300), explained / np.sum(left**2, axis=1)
    return FirstStage(span.endogenous, span.excluded, strengths, shares)
