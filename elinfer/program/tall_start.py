"""A start for Newton's method on tall rows, found in memory to save passes over them."""

from dataclasses import replace
from functools import partial

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import SUBSAMPLE_SIZE
from elinfer.program import newton
from elinfer.program.problem import Program
from elinfer.program.rows import Rows
from elinfer.program.smooth import run_newton

#: With scores below this in a subsample, no row beyond it is likely to weigh much.
_MILD_SCORE = 0.25
_EXTREME_ROWS = 4000
_MOST_ROUNDS = 3


def subsample_start(program: Program) -> Array | None:
    """Solve on a subsample that is given the mean and the covariance of all rows.

    A plain subsample would do harm near the truth, where its own noise exceeds the multiplier.
    Far from it a few extreme rows carry great weight, and a pass fetches those.
    """
    rows = program.rows
    moments = rows.source.moments
    if moments is None or rows.basis is not None or rows.n_rows < 10 * SUBSAMPLE_SIZE:
        return None
    shift = np.zeros(rows.n_columns) if rows.shift is None else rows.shift
    drawn = rows.on(rows.source.subsample(SUBSAMPLE_SIZE)).whole()
    surrogate = partial(_solve_surrogate, program, moments[0] - shift, moments[1])
    extreme = np.empty((0, rows.n_columns + 1))
    point = surrogate(drawn.dense, drawn.mass, extreme)
    is_ordinary = np.ones(len(drawn.mass), dtype=bool)
    if point is None or drawn.scores(program.split(point)[0]).max() < _MILD_SCORE:
        return point
    for _ in range(_MOST_ROUNDS):
        multiplier = program.split(point)[0]
        found = _extreme_rows(rows, multiplier)
        scores = found[:, :-1] @ multiplier
        # Earlier rows above the cutoff have just been found again.
        extreme = np.vstack([extreme[extreme[:, :-1] @ multiplier < scores.min()], found])
        is_ordinary &= drawn.scores(multiplier) < scores.min()
        point = surrogate(drawn.dense[is_ordinary], drawn.mass[is_ordinary], extreme)
        if point is None:
            break
        # The rows just above the cutoff show how far those below it may have risen.
        moved = found[np.argsort(scores), :-1] @ program.split(point)[0]
        if moved[: len(moved) // 2].max() <= (np.median(moved) + moved.max()) / 2:
            break
    return point


def _extreme_rows(rows: Rows, multiplier: Array) -> Array:
    return rows.fold(
        lambda block: _highest(np.column_stack([block.dense, block.mass]), multiplier),
        lambda left, right: _highest(np.vstack([left, right]), multiplier),
    )


def _highest(rows: Array, multiplier: Array) -> Array:
    """Keep the rows with the highest scores. The last column holds their masses."""
    if len(rows) <= _EXTREME_ROWS:
        return rows
    return rows[np.argpartition(-(rows[:, :-1] @ multiplier), _EXTREME_ROWS)[:_EXTREME_ROWS]]


def _solve_surrogate(
    program: Program, mean: Array, covariance: Array, drawn: Array, mass: Array, extreme: Array
) -> Array | None:
    """Solve on the extreme rows, and on drawn ones that get the moments of all the others."""
    total, own, own_mass = program.total, extreme[:, :-1] - mean, extreme[:, -1]
    rest = total - own_mass.sum()
    centred = Rows.of(drawn, mass).centred()
    with np.errstate(all="ignore"):
        offset = -own_mass @ own / rest
        scatter = (total * covariance - (own.T * own_mass) @ own) / rest - np.outer(offset, offset)
        try:
            own_root, root = np.linalg.cholesky([centred.second_moment(), scatter])
        except np.linalg.LinAlgError:
            return None
    matched = centred.transformed(np.linalg.solve(own_root.T, root.T)).whole().dense + offset
    stand_in = Rows.of(
        np.vstack([matched, own]) + mean, np.append(mass * rest / mass.sum(), own_mass)
    )
    result = run_newton(replace(program, rows=stand_in), max_iterations=200)
    return result.point if result.code == newton.CONVERGED else None
