"""Null distributions. Each gives p-values and critical values, which therefore always agree."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.errors import InputError

# Statistics that differ by rounding alone are ties.
_TIE = 1 + 1e-10
_NODES = 100


class Law(ABC):
    """The distribution of a statistic under the hypothesis.

    Examples
    --------
    See `Calibration`.
    """

    #: The smallest p-value that the law can resolve.
    resolution = 0.0

    @abstractmethod
    def pvalue(self, statistic: float) -> float:
        """Return the chance of a statistic at least this large."""

    @abstractmethod
    def critical(self, alpha: float) -> float:
        """Return the statistic above which the p-value is at most alpha."""


def chi2_pvalue(statistic: float, df: float) -> float:
    if df == 0:  # The data have no spread, so they either meet the hypothesis or refute it.
        return math.nan if math.isnan(statistic) else float(statistic <= 0)
    return float(special.chdtrc(df, statistic))


@dataclass
class ChiSquare(Law):
    df: float
    scale: float = 1.0

    def pvalue(self, statistic: float) -> float:
        return chi2_pvalue(statistic / self.scale, self.df)

    def critical(self, alpha: float) -> float:
        return self.scale * float(special.chdtri(self.df, alpha)) if self.df else 0.0


@dataclass
class Fisher(Law):
    """A multiple of F(df, residual_df), as `hotelling` builds it."""

    df: int
    residual_df: float
    scale: float
    #: For the χ² divergence, whose statistic is first centred: the number of observations.
    n: float | None = None

    def pvalue(self, statistic: float) -> float:
        if (n := self.n) is not None:
            statistic = math.inf if statistic >= n else (n - 1) * statistic / (n - statistic)
        return float(special.fdtrc(self.df, self.residual_df, statistic / self.scale))

    def critical(self, alpha: float) -> float:
        share = float(special.betaincinv(self.residual_df / 2, self.df / 2, alpha))
        critical = self.scale * self.residual_df / self.df * (1 - share) / max(share, 1e-290)
        return critical if self.n is None else self.n * critical / (self.n - 1 + critical)


def hotelling(
    k: int,
    df: float,
    residual_df: float | None = None,
    inflation: float = 1.0,
    n: float | None = None,
) -> Fisher:
    """Return the law of T² for k restrictions, when the covariance has df degrees of freedom.

    `residual_df` is df − k + 1 by default, and `inflation` the true covariance over the estimate.
    """
    if residual_df is None:
        residual_df = (df := max(df, k)) - k + 1
    return Fisher(k, residual_df, inflation * k * df / residual_df, n)


class Resampled(Law):
    """The law of B resampled statistics and the observed one."""

    def __init__(self, statistics: Array) -> None:
        self.statistics = np.sort(np.where(np.isnan(statistics), np.inf, statistics))
        self.resolution = 1 / (len(statistics) + 1)

    def pvalue(self, statistic: float) -> float:
        if math.isnan(statistic):
            return math.nan
        count = len(self.statistics)
        return (1 + count - int(np.searchsorted(self.statistics, statistic / _TIE))) / (count + 1)

    def critical(self, alpha: float) -> float:
        rank = math.floor(alpha * _TIE * (len(self.statistics) + 1))
        if rank < 1:
            raise InputError(
                f"alpha={alpha:.3g} is finer than {len(self.statistics):,} resamples can resolve; "
                f"use calibration=elinfer.Bootstrap(n_resamples={math.ceil(10 / alpha):_}) "
                "or calibration='f'"
            )
        return float(self.statistics[-min(rank, len(self.statistics))]) * _TIE


class Conditional(Law):
    """Moreira's law, for so many instruments beyond those needed and of such a strength.

    The statistic exceeds s if one with the law `base` exceeds s(1 − Q/strength), where Q is χ².
    """

    def __init__(self, base: Law, n_extra: int, strength: float) -> None:
        extra = special.chdtri(n_extra, (np.arange(_NODES) + 0.5) / _NODES)
        self.base, self.shares = base, np.maximum(1 - extra / strength, 0.0).tolist()

    def pvalue(self, statistic: float) -> float:
        return sum(self.base.pvalue(statistic * s) if s else 1.0 for s in self.shares) / _NODES

    def critical(self, alpha: float) -> float:
        from scipy.optimize import brentq

        low = self.base.critical(alpha)
        if not self.pvalue(1e6 * low) < alpha:
            return math.inf
        return low / float(brentq(lambda u: self.pvalue(low / u) - alpha, 1e-6, 2, xtol=1e-14))


class Discrete(Law):
    """A statistic with finitely many values, whose chances are known."""

    def __init__(self, statistics: Array, chances: Array) -> None:
        order = np.argsort(statistics)
        self.statistics = statistics[order]
        self.tails = np.minimum(np.append(np.cumsum(chances[order][::-1])[::-1], 0.0), 1.0)

    def pvalue(self, statistic: float) -> float:
        if math.isnan(statistic):
            return math.nan
        return float(self.tails[np.searchsorted(self.statistics, statistic / (1 + 1e-7) - 1e-12)])

    def critical(self, alpha: float) -> float:
        return float(self.statistics[np.count_nonzero(self.tails > alpha) - 1]) * (1 + 1e-7) + 1e-12
