"""Which regressors are endogenous, and what the instruments span beside all else in the model."""

from itertools import compress
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError, listed
from elinfer.models.model_matrix import ModelMatrix
from elinfer.program.basis import independent_columns
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.leverage import orthonormal
from elinfer.sampling.pairs import Known

#: What is left of a column, as a share of its length, if it is only rounding.
_ROUNDING = 1e-7


class Span(NamedTuple):
    known: Known
    #: The endogenous regressors' places and names, and what the exogenous ones leave of them.
    places: Array
    endogenous: list[str]
    regressors: Array
    #: The instruments that add something, and an n×K factor of the projection on what they add.
    excluded: list[str]
    factor: Array
    notes: list[str]


def span_of(
    matrix: ModelMatrix, columns: Array, sizes: Array, absorbed: Absorbed | None, counts: Array
) -> Span:
    """A regressor is exogenous if it is an instrument, or if instruments that are few span it."""
    x, rows = columns[matrix.regressors], np.arange(len(counts))
    z, names, dropped = _varying(matrix, columns, sizes, absorbed)
    is_same = np.isclose((x @ np.cos(rows))[:, None], z @ np.cos(rows), 1e-9, 0)
    for j, k in np.argwhere(is_same):
        is_same[j, k] = np.array_equal(x[j], z[k])
    places, is_excluded = np.flatnonzero(~is_same.any(axis=1)), np.all(~is_same, axis=0)
    if not is_excluded.all():
        z, names = z[is_excluded], list(compress(names, np.ravel(is_excluded)))
    while True:
        known = Known(np.linalg.qr(np.delete(x, places, axis=0).T).Q.T, absorbed)
        rest = x[places] - x[places] @ known.axes.T @ known.axes
        n = counts @ columns.any(axis=0) - known.spanned(np.ones(len(rows)), rows).sum()
        factor, kept, is_whole = _factor(z, known.axes, n)
        left = np.linalg.norm(rest - rest @ factor @ factor.T, axis=1)
        is_spanned = is_whole & (left <= _ROUNDING * np.linalg.norm(rest, axis=1))
        if not is_spanned.any():
            break
        places = places[~is_spanned]
    endogenous = [matrix.names[matrix.regressors][j] for j in places]
    dropped += [names[k] for k in np.setdiff1d(np.arange(len(names)), kept)]
    notes = [dropped_note(len(dropped), dropped)] * bool(dropped)
    if len(rest) and np.linalg.matrix_rank(orthonormal(rest)[0] @ factor, 1e-9) < len(rest):
        raise InputError(
            f"the instruments do not identify all of {listed(endogenous)}: some combination of "
            f"these is uncorrelated with every instrument. {''.join(notes)}".strip()
        )
    notes += ["The instruments are over half as many as the rows, so a ridge fits them."] * (
        not is_whole
    )
    return Span(known, places, endogenous, rest, [names[k] for k in kept], factor, notes)


def dropped_note(count: int, names: list[str]) -> str:
    which = f": {listed(names)}" if names else ""
    said = "instrument adds nothing to the other terms, and is"
    said = said if count == 1 else "instruments add nothing to the other terms, and are"
    return f"{count:,} {said} dropped{which}."


def _varying(
    matrix: ModelMatrix, columns: Array, sizes: Array, absorbed: Absorbed | None
) -> tuple[Array, list[str], list[str]]:
    """Return the instruments of which more than rounding is left, their names, and the rest."""
    part = matrix.instruments
    z, names = columns[part], matrix.names[part]
    lengths = np.linalg.norm(z, axis=1)
    is_gone = lengths <= 1e-9 * sizes[part]
    if absorbed is not None:
        block, weights = matrix.sample.matrix, absorbed.weights
        whole = np.sqrt(np.einsum("i,ij,ij->j", weights, block[:, part], block[:, part]))
        shares = np.where(is_gone, 1.0, lengths / np.maximum(whole, 1e-300))
        is_gone |= matrix.lost_in_rounding(np.diag(shares), part)
    if not is_gone.any():
        return z, names, []
    return z[~is_gone], list(compress(names, ~is_gone)), list(compress(names, is_gone))


def _factor(z: Array, exogenous: Array, n: float) -> tuple[Array, Array, bool]:
    """Return an n×K factor of P, the instruments in it, and whether it is a whole projection.

    As the instruments near the n degrees of freedom, each row's own part becomes all of P. So from
    half of n on, a ridge takes P's trace down again, which also favours what the instruments share.
    """
    from scipy.optimize import brentq

    before = np.linalg.norm(z, axis=1)
    z = z - z @ exogenous.T @ exogenous
    lengths = np.linalg.norm(z, axis=1)
    z /= np.where(lengths > _ROUNDING * before, lengths, np.inf)[:, None]
    if len(z) > z.shape[1]:
        values, factor = np.linalg.eigh(z.T @ z)
        kept = np.flatnonzero(z.any(axis=1))
        is_signal = values > 1e-10
        values, factor = values[is_signal], factor[:, is_signal]
    else:
        gram = z @ z.T
        kept = independent_columns(gram) if len(z) else np.empty(0, dtype=int)
        values, vectors = np.linalg.eigh(gram)
        values, vectors = values[len(z) - len(kept) :], vectors[:, len(z) - len(kept) :]
        factor = z.T @ (vectors / np.sqrt(values))
    if len(values) <= max(n / 2, 1):
        return factor, kept, True
    kept = np.flatnonzero(z.any(axis=1))
    trace = n / 2 * (n / 2 / (len(kept) if len(values) > n - 0.5 else len(values))) ** 2
    ridge = brentq(lambda r: np.sum(values / (values + r)) - trace, 0, values.sum() / trace)
    return factor * np.sqrt(values / (values + ridge)), kept, False
