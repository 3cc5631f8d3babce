"""An order of the units that follows from their values, so that sorting rows changes nothing."""

from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array

# The first is far above rounding, and far below any difference in length that is not a tie.
_TIE_BREAK, _ROUNDING = 1e-7, 1e-13


def canonical_ranks(white: Array, raw: Array, strata: Array | None = None) -> Array:
    """Number the different rows in order, stratum by stratum. Equal rows get one number.

    The order is by length in `white`, which no linear change of whitened columns alters. Ties, as
    between a row and its negative, are broken by an arbitrary combination of the `raw` columns.
    """
    scales = np.abs(raw).max(axis=0, initial=1e-300)
    combination = raw @ (np.cos(np.arange(raw.shape[1])) / scales)
    keys = np.log1p(np.einsum("ij,ij->i", white, white)) + _TIE_BREAK * combination
    strata = np.zeros(len(keys), dtype=int) if strata is None else strata
    order, ranks = np.lexsort((keys, strata)), np.zeros(len(keys), dtype=int)
    is_new = (np.diff(keys[order]) > _ROUNDING) | (np.diff(strata[order]) > 0)
    ranks[order[1:]] = np.cumsum(is_new)
    return ranks


class Distinct(NamedTuple):
    """One unit for each set of equal ones, in canonical order, with the mass of all of them."""

    positions: Array
    mass: Array

    @classmethod
    def of(cls, ranks: Array, mass: Array | None) -> "Distinct":
        totals = np.bincount(ranks, mass).astype(float)
        return cls(np.unique(ranks, return_index=True)[1][totals > 0], totals[totals > 0])
