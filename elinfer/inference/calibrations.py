"""Calibrations: the ways to get a null distribution for a profile."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from numbers import Integral
from typing import Any, ClassVar

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError, TooLargeError
from elinfer.inference.laws import ChiSquare, Law, Resampled
from elinfer.inference.profile import Profile, Units
from elinfer.program.basis import whiten
from elinfer.program.divergences import EL
from elinfer.program.rows import Rows
from elinfer.resources import require_memory, thread_map

MAX_RESAMPLES = 10_000_000
_CELLS_PER_DRAW = 2**17


class Calibration(ABC):
    """A way to get the null distribution of a statistic. Subclass it to add one.

    Examples
    --------
    >>> import elinfer
    >>> from elinfer.inference.laws import ChiSquare
    >>> class Inflated(elinfer.Calibration):
    ...     name = "inflated"
    ...     def law(self, profile): return ChiSquare(profile.df, scale=1 + 4 / profile.n)
    >>> round(elinfer.mean(range(1, 11), calibration=Inflated()).test(5).pvalue, 3)
    0.641
    """

    name: ClassVar[str]
    #: What every result under this calibration should say.
    notes: ClassVar[tuple[str, ...]] = ()

    @abstractmethod
    def law(self, profile: Profile) -> Law:
        """Return the distribution of the profile's statistic at the truth."""

    def deciding(self, profile: Profile) -> Profile:
        """Return the profile whose statistic decides: the one given, for almost all."""
        return profile


class Asymptotic(Calibration):
    name = "chi2"

    def law(self, profile: Profile) -> Law:
        return ChiSquare(profile.df)


class F(Calibration):
    name = "f"

    def law(self, profile: Profile) -> Law:
        return profile.fisher_law(profile.df) if profile.df else ChiSquare(0)


class Bartlett(Calibration):
    name = "bartlett"

    def law(self, profile: Profile) -> Law:
        if profile.options.divergence != EL or profile.options.augment or not profile.is_mean:
            raise InputError(
                "calibration='bartlett' corrects only a mean with divergence='el' and no augment; "
                "use 'bootstrap' or 'f'"
            )
        rows, shares = standardized(*profile.conditions())
        if rows.shape[1] == 0:
            return ChiSquare(0)
        skewness = sum(np.sum(((rows.T * (shares * column)) @ rows) ** 2) for column in rows.T)
        factor = (kurtosis(rows, shares) / 2 - skewness / 3) / rows.shape[1]
        return ChiSquare(rows.shape[1], 1 + factor / profile.n)


def standardized(matrix: Array, mass: Array | None) -> tuple[Array, Array]:
    """Return the rows centred and whitened, with each one's share of the mass."""
    rows = Rows.of(matrix, mass).centred()
    block = rows.transformed(whiten(rows).basis).whole()
    return block.dense, block.mass / rows.total


def kurtosis(rows: Array, shares: Array) -> float:
    """Return Mardia's kurtosis of standardized rows."""
    return float(shares @ np.einsum("ij,ij->i", rows, rows) ** 2)


@dataclass(frozen=True)
class Resampling(Calibration):
    """A calibration that recomputes the statistic under random masses on the units."""

    n_resamples: int = 1999

    def __post_init__(self) -> None:
        if not isinstance(self.n_resamples, Integral) or self.n_resamples < 1:
            raise InputError(f"n_resamples must be a positive integer, got {self.n_resamples!r}")
        if self.n_resamples > MAX_RESAMPLES:
            raise TooLargeError(f"n_resamples is limited to {MAX_RESAMPLES:,}")

    @abstractmethod
    def draw(self, rng: np.random.Generator, mass: Array, count: int) -> Array:
        """Return `count` rows of masses for the units of one sample."""

    def inflation(self, n: float) -> float:
        return 1.0

    def law(self, profile: Profile) -> Law:
        return Resampled(self.run(profile, profile.resample) * self.inflation(profile.n))

    def run(self, profile: Profile, statistics: Any) -> Array:
        """Apply a function to every resample's masses, a few at a time."""
        units = profile.units()
        require_memory(units.size, 4, "resampling")
        size = max(_CELLS_PER_DRAW // units.size, 1)

        def run_part(start: int) -> Array:
            count = min(size, self.n_resamples - start)
            return statistics(self._masses(profile.options.generator(start), units, count))

        starts = range(0, self.n_resamples, size)
        if profile.is_thread_safe:
            return np.concatenate(thread_map(run_part, starts))
        return np.concatenate([run_part(start) for start in starts])

    def _masses(self, rng: np.random.Generator, units: Units, count: int) -> Array:
        mass = np.ones(units.size) if units.mass is None else units.mass
        if units.strata is None:
            return self.draw(rng, mass, count)
        masses = np.empty((count, units.size))
        for stratum in np.unique(units.strata):
            is_member = units.strata == stratum
            masses[:, is_member] = self.draw(rng, mass[is_member], count)
        return masses


@dataclass(frozen=True)
class Bootstrap(Resampling):
    """Resample the rows with replacement, and test the estimate in each resample.

    Parameters
    ----------
    n_resamples : int
        B. The smallest p-value, and so the smallest alpha, is 1/(B + 1).

    Examples
    --------
    >>> import elinfer
    >>> fit = elinfer.mean(range(30), calibration=elinfer.Bootstrap(n_resamples=999))
    >>> fit.test(25).pvalue
    0.001
    """

    name = "bootstrap"

    def draw(self, rng: np.random.Generator, mass: Array, count: int) -> Array:
        n, total = len(mass), max(round(float(mass.sum())), 1)
        if np.ptp(mass) > 0 or total > 4 * n:
            return rng.multinomial(total, mass / mass.sum(), size=count).astype(float)
        picks = rng.integers(n, size=(count, total)) + n * np.arange(count)[:, None]
        return np.bincount(picks.ravel(), minlength=count * n).reshape(count, n).astype(float)


@dataclass(frozen=True)
class Studentized(Bootstrap):
    """The bootstrap of Hotelling's statistic, which has no convex hull to fall out of."""

    name = "studentized"
    notes = (
        "P-values and intervals come from the bootstrap of Hotelling's statistic, because "
        "resamples of so few rows often leave the hull. The intervals are symmetric, and may be "
        "very wide.",
    )

    def deciding(self, profile: Profile) -> Profile:
        return profile.euclidean()


@dataclass(frozen=True)
class Subsampling(Resampling):
    """Draw subsamples without replacement, and test the estimate in each.

    Parameters
    ----------
    n_resamples : int
        The number of subsamples.
    size : int, optional
        The rows in each; half of them by default.

    Examples
    --------
    >>> import elinfer
    >>> elinfer.mean(range(60), calibration=elinfer.Subsampling(size=20)).test(29).pvalue > 0.5
    True
    """

    name = "subsampling"
    size: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.size is not None and (not isinstance(self.size, Integral) or self.size < 2):
            raise InputError(f"Subsampling: size must be an integer from 2 up, got {self.size!r}")

    def law(self, profile: Profile) -> Law:
        units = profile.units()
        if units.mass is not None and np.any(units.mass != np.round(units.mass)):
            raise InputError(
                "calibration='subsampling' needs whole frequencies, and so neither blocks nor "
                "over-identified models; use 'bootstrap'"
            )
        if self.size is not None and (self.size >= profile.n or units.strata is not None):
            raise InputError(
                f"Subsampling: size must be below the {profile.n:g} rows, and left out for groups"
            )
        return super().law(profile)

    def draw(self, rng: np.random.Generator, mass: Array, count: int) -> Array:
        size = self.size or int(mass.sum()) // 2
        return rng.multivariate_hypergeometric(mass.astype(int), size, size=count).astype(float)

    def inflation(self, n: float) -> float:
        # A subsample shares its rows with the estimate, and so lies nearer to it.
        return 1 / (1 - (self.size or n // 2) / n)


BY_NAME: dict[str, Calibration] = {
    each.name: each
    for each in (Asymptotic(), F(), Bartlett(), Bootstrap(), Studentized(), Subsampling())
}
