"""Tail probabilities of standardized quadratic forms."""

import math

from scipy import special

#: A continuous approximation never proves a hypothesis impossible.
SMALLEST_PVALUE = 1e-300
# A quadratic form in normal variables is no more skewed than one squared variable.
_LARGEST_SKEWNESS = math.sqrt(8)


def upper_tail(zscore: float, skewness: float, df: float) -> float:
    """Return the p-value of a quadratic form whose covariance has `df` degrees of freedom.

    The law is Pearson's type III with that skewness, widened as Student's law widens the normal:
    once for the estimated covariance (χ² becomes F), and once for the estimated variance.
    """
    pairs = df * (df - 2) / 2
    deviate = math.copysign(math.sqrt(pairs * math.log1p(zscore**2 / pairs)), zscore)
    terms = 8 / min(max(skewness, 0.01), _LARGEST_SKEWNESS) ** 2
    ratio = max(1 + deviate * math.sqrt(2 / terms), 0.0)
    return max(float(special.fdtrc(terms, terms * df, ratio)), SMALLEST_PVALUE)


def adjust_smaller(pvalue: float, correlation: float) -> float:
    """Return the chance that either of two correlated normal scores has a p-value this small."""
    if pvalue >= 1:
        return 1.0
    correlation = min(max(correlation, 0.0), 1.0)
    slope = math.sqrt((1 - correlation) / (1 + correlation))
    return min(pvalue + 2 * float(special.owens_t(special.ndtri(pvalue), slope)), 1.0)
