"""The leave-two-out test: a standardized distance for each ridge, and one p-value for all."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.inference.penalized.pairs import Pairs
from elinfer.inference.penalized.principal_axes import PrincipalAxes

#: The fewest rows in a group that leave a degree of freedom for the variance.
FEWEST_ROWS = 4
# A sample that misses the long tail of a skewed factor understates its variance, and its third
# moment too. Theory gives 1 for a known third moment; this holds the level for lognormal factors.
_TILT_FACTOR = 2.5
#: A continuous approximation never proves a hypothesis impossible.
SMALLEST_PVALUE = 1e-300
# A quadratic form in normal variables is no more skewed than one squared variable.
_LARGEST_SKEWNESS = math.sqrt(8)


class Component(NamedTuple):
    """The test for one ridge."""

    rho: float
    zscore: float
    skewness: float
    pvalue: float


class Distance:
    """One ridge's estimate of the squared distance, with the moments of its null law."""

    def __init__(self, pairs: Pairs, variance: float, third: float, shares: Array) -> None:
        axes, self.pairs = pairs.axes, pairs
        # Rows that are all orthogonal leave only rounding errors.
        rounding = 1e-9 * float(pairs.metric.squared_norms.mean()) / axes.n
        self.deviation = max(math.sqrt(variance), rounding)
        self.skewness, self._tilt = 0.0, np.zeros(axes.rank + 1)
        if self.deviation == 0:
            return
        # Centring the metric adds the square of the sum to the sum, which skews it further.
        feedback = axes.information * pairs.metric.strength / np.mean(1 / pairs.slack) ** 2
        self.skewness = float(third / self.deviation**3 + 6 * feedback * self.deviation)
        influence = (axes.rows.signs / (axes.members @ axes.sizes))[axes.group]
        covariances = shares * influence @ axes.scores * pairs.metric.damping
        self._tilt = -_TILT_FACTOR * math.sqrt(2) * covariances / self.deviation

    def error(self, position: Array) -> float:
        """Return the standard error, raised if the hypothesis lies towards a long tail."""
        return self.deviation * (1 + max(float(self._tilt @ position), 0.0))

    def zscore(self, position: Array, least_error: float = 0.0) -> float:
        if self.deviation == 0 and not position.any():  # Every row is the hypothesis.
            return -math.inf
        error = max(self.error(position), least_error)
        return self.pairs.distance(position) / error if error else math.inf


class DistanceTest:
    """Tests that the distance to a hypothesis is zero: with one ridge, or the better of two."""

    def __init__(self, axes: PrincipalAxes, rhos: Sequence[float], seed: int = 0) -> None:
        blocks = axes.blocks(seed)
        all_pairs = [Pairs(axes, rho, blocks) for rho in rhos]
        covariance, thirds, shares = _null_moments(all_pairs)
        self.distances = [
            Distance(pairs, covariance[k, k], thirds[k], shares[k])
            for k, pairs in enumerate(all_pairs)
        ]
        spread = self.distances[0].deviation * self.distances[-1].deviation
        self._correlation = covariance[0, -1] / spread if spread else 1.0
        self._df = _welch_df(axes)

    def components(self, position: Array, least_errors: Sequence[float]) -> list[Component]:
        """Test a hypothesis with each ridge, whose standard error is at least the one given."""
        pairs = zip(self.distances, least_errors, strict=True)
        scores = [(each, each.zscore(position, least)) for each, least in pairs]
        return [
            Component(d.pairs.metric.rho, z, d.skewness, upper_tail(z, d.skewness, self._df))
            for d, z in scores
        ]

    def pvalue(self, components: Sequence[Component]) -> float:
        smallest = min(component.pvalue for component in components)
        if len(components) == 1:
            return smallest
        return adjust_smaller(smallest, self._correlation)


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


def _null_moments(all_pairs: Sequence[Pairs]) -> tuple[Array, Array, Array]:
    """Return the estimates' covariance and third moments, and each row's share of a variance."""
    axes, blocks, k = all_pairs[0].axes, all_pairs[0].blocks, len(all_pairs)
    covariance, thirds, shares = np.zeros((k, k)), np.zeros(k), np.zeros((k, axes.n))
    interactions = np.zeros(k)
    for block in blocks:
        noises = [pairs.noise(block) for pairs in all_pairs]
        covariance += [[2 * np.vdot(left, right) for left in noises] for right in noises]
        for index, noise in enumerate(noises):
            squares = noise * noise
            # Cubes vanish for symmetric rows, and a negative estimate would only cost level.
            cubes = max(np.vdot(squares, noise), 0.0) * len(block) / axes.n
            thirds[index] += 8 * np.vdot(noise @ noise.T, noise) + 4 * cubes
            shares[index, block] += squares.sum(axis=1)
            interactions[index] += all_pairs[index].interaction(block, noise) / len(blocks)
    # Products that share one row, or none, are correlated through the metric. The two terms that
    # this adds are exact for a population of many distinct types, and vanish for symmetric rows.
    x = np.maximum(interactions, 0.0)
    covariance[np.diag_indices(k)] *= 1 + 2 * x + x**2 / 2
    totals = shares.sum(axis=1, keepdims=True)
    return covariance / len(blocks), thirds / len(blocks), shares / np.where(totals, totals, 1)


def _welch_df(axes: PrincipalAxes) -> float:
    """Return the degrees of freedom of the estimate's covariance: n − 1 for one sample."""
    counts = axes.members.sum(axis=1)
    variances = axes.members @ axes.squared_norms / (axes.members @ axes.sizes) ** 2
    if not variances.any():
        return float(counts.min() - 1)
    return float(variances.sum() ** 2 / np.sum(variances**2 / (counts - 1)))
