"""Linear, instrumental and Poisson regression with absorbed effects."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import ConvergenceError, InputError, listed
from elinfer.models.model_matrix import OFFSET, RESPONSE, ModelMatrix
from elinfer.models.panel.fit import PanelFit, panel_fit
from elinfer.models.panel.partialling import (
    Solved,
    check_precision,
    fit_partialled,
    row_weights,
    solve,
)
from elinfer.sampling.absorbed import Absorbed

_MAX_STEPS = 200
#: A fitted mean below this share of the smallest positive response is on its way to zero.
_VANISHING = 1e-9


def fit_linear(
    title: str, matrix: ModelMatrix, estimator: str = "jackknife", absorbed: Absorbed | None = None
) -> PanelFit:
    """`absorbed` holds controls, if there are any beside the effects."""
    block = checked_block(matrix, "a formula with a bar")
    response, weights = block[:, RESPONSE] - block[:, OFFSET], row_weights(matrix, block)
    facts, effects, others = effect_facts(matrix), None, "the controls"
    if absorbed is None:
        absorbed = effects = Absorbed([each.codes for each in matrix.effects], weights)
        others = _named(matrix)
    solved, residuals, size = _within(matrix, response, absorbed, others, estimator)
    fit = fit_partialled(title, matrix, solved, size, absorbed)
    return panel_fit(
        fit, matrix, block[:, RESPONSE] - residuals, facts, lone_notes(matrix), effects
    )


def fit_generalized(title: str, matrix: ModelMatrix, family: Any) -> PanelFit:
    kinds = type(family).__name__, type(family.link).__name__
    if kinds == ("Gaussian", "Identity"):
        return fit_linear(title, matrix)
    if kinds != ("Poisson", "Log"):
        raise InputError(
            f"the {kinds[0]} family with the {kinds[1]} link cannot absorb effects, because small "
            "levels would bias its slopes. Use lm or family='poisson'; or, if every level has "
            "many rows, write it as C(firm)"
        )
    return _fit_poisson(title, matrix, family)


def _fit_poisson(title: str, matrix: ModelMatrix, family: Any) -> PanelFit:
    """Fit by Newton's method, each step of which is weighted least squares with the effects."""
    block, codes = checked_block(matrix, "a formula with a bar"), [e.codes for e in matrix.effects]
    y, offset, weights = block[:, RESPONSE], block[:, OFFSET], row_weights(matrix, block)
    if not weights @ y > 0:
        raise InputError(f"the response {matrix.names[RESPONSE]!r} is 0 in every row with weight")
    # A level without events has an effect of minus infinity, and says nothing about the slopes.
    is_live = np.all([np.bincount(each, weights * y)[each] > 0 for each in codes], axis=0)
    eta, least = np.log((y + np.average(y, weights=weights)) / 2), _VANISHING * y[y > 0].min()
    is_separated = False
    for _ in range(_MAX_STEPS):
        mean = np.exp(eta)
        if (is_gone := is_live & (y == 0) & (mean < least)).any():
            is_live, is_separated = is_live & ~is_gone, True
        absorbed = Absorbed(codes, weights * mean * is_live)
        working = eta - offset + (surplus := y / mean - 1)
        try:
            solved, residuals, size = _within(matrix, working, absorbed, _named(matrix))
        except InputError as error:
            if not is_separated:
                raise
            raise InputError(
                f"separation: some terms predict zeros of {matrix.names[RESPONSE]!r} perfectly, "
                f"so an estimate is infinite. In the other rows, {error}"
            ) from None
        step = (surplus - residuals) * is_live
        eta += np.clip(step, -30, 3)  # A long step up would overshoot by far.
        if np.abs(step[weights > 0]).max() <= 1e-9:
            break
    else:
        raise ConvergenceError(f"the Poisson fit with effects did not settle in {_MAX_STEPS} steps")
    notes = lone_notes(matrix)
    if not is_live.all():
        why = "hold zeros that the effects predict exactly, as in a level without events"
        notes.append(_silent_rows(matrix, ~is_live, why))
    fitted, own = np.exp(eta) * is_live, matrix.weights_of(block)
    events = np.array([y - fitted, fitted]) * (1.0 if own is None else own)
    solved = solved._replace(bends=(is_live * np.exp(-eta / 2))[None], events=events)
    fit = fit_partialled(title, matrix, solved, size, absorbed)
    return panel_fit(fit, matrix, fitted, effect_facts(matrix), notes, absorbed, family)


def checked_block(matrix: ModelMatrix, what: str) -> Array:
    matrix.call.refuse(what, "each coefficient has one condition", "margins", "penalty")
    matrix.call.refuse(what, "all rows serve to partial out the rest", "subsample")
    if not isinstance(block := matrix.sample.matrix, np.ndarray):
        raise InputError(f"{what} needs the rows in memory")
    return block


def model_places(matrix: ModelMatrix) -> list[int]:
    """Return where the matrix has the response, the regressors and the instruments."""
    return [j for j in range(matrix.instruments.stop) if j != OFFSET]


def length(column: Array, weights: Array) -> float:
    """Return the weighted length about the mean, or what rounding could leave of the mean."""
    mean = weights @ column / (total := weights.sum())
    return float(np.sqrt(weights @ (column - mean) ** 2 + 1e-10 * total * mean**2))


def _within(
    matrix: ModelMatrix,
    response: Array,
    absorbed: Absorbed,
    others: str,
    estimator: str = "jackknife",
) -> tuple[Solved, Array, float]:
    """Return the solution, the residuals, and the response's length."""
    block, weights = matrix.sample.matrix, absorbed.weights
    columns = np.zeros((matrix.instruments.stop, len(block)))
    sizes = np.zeros(len(columns))
    for j in model_places(matrix):
        column = response if j == RESPONSE else block[:, j]
        columns[j], sizes[j] = absorbed.residuals(column), length(column, weights)
    scaled = columns if np.all(weights == 1) else columns * np.sqrt(weights)
    solved = solve(matrix, scaled, sizes, others, absorbed, estimator)
    check_precision(matrix, scaled, weights, others)
    residuals = columns[RESPONSE] - solved.estimate @ columns[matrix.regressors]
    return solved, residuals, sizes[RESPONSE]


def _named(matrix: ModelMatrix) -> str:
    return f"the effects of {listed(each.name for each in matrix.effects)}"


def effect_facts(matrix: ModelMatrix) -> dict[str, str]:
    return {f"absorbed {each.name}": f"{len(each.levels):,} levels" for each in matrix.effects}


def lone_notes(matrix: ModelMatrix) -> list[str]:
    """Name the rows that are alone in a level, or become so without other such rows."""
    mass, codes = matrix.sample.mass, [each.codes for each in matrix.effects]
    is_lone = np.zeros(len(matrix.sample.matrix), dtype=bool)
    is_counted = mass is not None and matrix.call.design is None
    counts = mass.copy() if is_counted else np.ones(len(is_lone))  # type: ignore[union-attr]
    while (found := _alone(codes, counts)).size:
        is_lone[found], counts[found] = True, 0.0
    why = "are alone in their level, whose effect fits them exactly"
    return [_silent_rows(matrix, is_lone, why)] if is_lone.any() else []


def _alone(codes: Sequence[Array], counts: Array) -> Array:
    for each in codes:
        if (is_single := np.bincount(each, counts) == 1).any():
            return np.flatnonzero(is_single[each] & (counts > 0))
    return np.empty(0, dtype=int)


def _silent_rows(matrix: ModelMatrix, is_silent: Array, why: str) -> str:
    rows = listed(matrix.sample.labels.index[is_silent])
    return f"{is_silent.sum():,} of the rows ({rows}) {why}. They say nothing about the slopes."
