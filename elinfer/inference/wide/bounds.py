"""P-values that hold in every sample size, for independent rows that are symmetric about zero."""

import math

from scipy import special

_PINELIS_CONSTANT = 2 * math.e**3 / 9


def pinelis_bound(statistic: float, rank: int) -> float:
    """Bound P(T ≥ statistic) for the χ² statistic without a penalty."""
    if rank == 0:
        return 1.0
    return min(_PINELIS_CONSTANT * float(special.chdtrc(rank, statistic)), 1.0)


def ridge_bound(statistic: float, trace: float, norm: float, largest: float) -> float:
    """Bound P(T ≥ statistic) from the sum, the Euclidean norm and the largest of H's eigenvalues.

    It is e⁻ˣ for the x that solves statistic = trace + 2·norm·√x + 2·largest·x.
    """
    excess = statistic - trace
    if excess <= 0 or largest <= 0:
        return 1.0
    root = excess / (norm + math.sqrt(norm**2 + 2 * largest * excess))
    return math.exp(-(root**2))
