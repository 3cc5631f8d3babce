"""The resampling loop, and the calibrations that put random masses on the units."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from numbers import Integral

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError, TooLargeError
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.laws import Law, Resampled
from elinfer.inference.options import Options
from elinfer.inference.profile import Profile, Units
from elinfer.progress import with_progress
from elinfer.resources import require_memory, thread_count, thread_map

MAX_RESAMPLES = 10_000_000
_CELLS_PER_BATCH = 2**17
_BATCHES_PER_THREAD = 4

#: Takes random numbers and a count, and returns one result for each of so many resamples.
Resampler = Callable[[np.random.Generator, int], Array]


def resample(
    resampler: Resampler, n_resamples: int, cells: int, options: Options, is_threaded: bool = True
) -> Iterator[Array]:
    """Yield the results of resamples of so many cells each, batch by batch.

    Every batch has random numbers of its own, so the results do not depend on the number of
    threads. A caller that has seen enough may stop at any batch.
    """
    size = max(_CELLS_PER_BATCH // cells, 1)
    starts = range(0, n_resamples, size)
    step = _BATCHES_PER_THREAD * thread_count() if is_threaded else 1

    def run(start: int) -> Array:
        return resampler(options.generator(start), min(size, n_resamples - start))

    if len(starts) <= step:
        yield from thread_map(run, starts)
        return
    with with_progress(range(0, len(starts), step), "resampling", None) as rounds:
        for first in rounds:
            yield from thread_map(run, starts[first : first + step])


@dataclass(frozen=True)
class Resampling(Calibration):
    """A calibration that recomputes a statistic on random versions of the data."""

    n_resamples: int = 1999

    def __post_init__(self) -> None:
        if not isinstance(self.n_resamples, Integral) or self.n_resamples < 1:
            raise InputError(f"n_resamples must be a positive integer, got {self.n_resamples!r}")
        if self.n_resamples > MAX_RESAMPLES:
            raise TooLargeError(f"n_resamples is limited to {MAX_RESAMPLES:,}")


@dataclass(frozen=True)
class RandomMasses(Resampling):
    """Resampling that draws masses for the units, and tests the estimate under them."""

    @abstractmethod
    def draw(self, rng: np.random.Generator, mass: Array, count: int) -> Array:
        """Return `count` rows of masses for the units of one sample."""

    def inflation(self, n: float) -> float:
        return 1.0

    def objection(self, profile: Profile) -> str | None:
        if profile.units() is None:
            return (
                "only independent rows, clusters or blocks that are in memory can be resampled; "
                "use 'auto', 'chi2' or 'f'"
            )
        return None

    def law(self, profile: Profile) -> Law:
        units = profile.units()
        assert units is not None
        require_memory(units.size, 4, "resampling")
        batches = resample(
            lambda rng, count: units.statistics(self._masses(rng, units, count)),
            self.n_resamples, units.size, profile.options, units.is_thread_safe,
        )  # fmt: skip
        return Resampled(np.concatenate(list(batches)) * self.inflation(profile.n))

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
class Bootstrap(RandomMasses):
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

    def objection(self, profile: Profile) -> str | None:
        if profile.euclidean() is None:
            return "it is for means, without a survey design; use 'auto' or 'f'"
        return super().objection(profile)

    def deciding(self, profile: Profile) -> Profile:
        return profile.euclidean() or profile


@dataclass(frozen=True)
class Subsampling(RandomMasses):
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

    def objection(self, profile: Profile) -> str | None:
        if (units := profile.units()) is None:
            return super().objection(profile)
        if units.mass is not None and np.any(units.mass != np.round(units.mass)):
            return (
                "it needs whole frequencies, and so neither blocks nor over-identified models; "
                "use 'bootstrap'"
            )
        if self.size is not None and (self.size >= profile.n or units.strata is not None):
            return f"its size must be below the {profile.n:g} rows, and left out for groups"
        return None

    def draw(self, rng: np.random.Generator, mass: Array, count: int) -> Array:
        size = self.size or int(mass.sum()) // 2
        return rng.multivariate_hypergeometric(mass.astype(int), size, size=count).astype(float)

    def inflation(self, n: float) -> float:
        # A subsample shares its rows with the estimate, and so lies nearer to it.
        return 1 / (1 - (self.size or n // 2) / n)
