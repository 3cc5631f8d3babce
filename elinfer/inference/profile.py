"""A statistic as a function of the parameters under test, with the others profiled out."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.crossings import RayStatistics, find_crossings
from elinfer.inference.laws import Fisher, Law
from elinfer.inference.options import Options
from elinfer.program.divergences import CHI2
from elinfer.program.solution import Solution
from elinfer.program.status import Status

if TYPE_CHECKING:
    from elinfer.inference.calibrations import Calibration
    from elinfer.inference.results import Test


class Evaluation(NamedTuple):
    """The statistic at one hypothesis."""

    statistic: float
    status: Status
    df: int
    solution: Solution | None = None
    #: If the search failed: the statistic at the nearest hypothesis that it reached.
    lower_bound: float | None = None


class Units(NamedTuple):
    """The independent units that resampling draws from."""

    size: int
    #: How many draws each unit expects; None for one each.
    mass: Array | None = None
    #: The sample that each unit belongs to, if there are several of fixed size.
    strata: Array | None = None


class Profile(ABC):
    """What calibrations, intervals and regions need to know of a statistic."""

    options: Options
    #: The number of parameters.
    size: int
    #: The number of independent observations.
    n: float
    #: False if users' own code runs inside `resample`.
    is_thread_safe = True
    #: Whether the statistic is that of a plain mean of the conditions, with nothing profiled out.
    is_mean = False
    n_overidentifying = 0
    #: What "auto" tries when χ² would reject too often.
    small_sample_calibrations: tuple[str, ...] = ("bootstrap", "f")

    @property
    @abstractmethod
    def estimate(self) -> Array:
        """Where the statistic is zero."""

    @property
    @abstractmethod
    def root(self) -> Array:
        """A df×size matrix whose Gram matrix is the estimate's covariance."""

    @abstractmethod
    def at(self, value: Array) -> Evaluation:
        """Return the statistic for one hypothesis."""

    @abstractmethod
    def restrict(self, contrast: Contrast) -> "Profile":
        """Return the profile of a function of the parameters."""

    @property
    def df(self) -> int:
        return len(self.root)

    @property
    def residual_df(self) -> float:
        """The denominator's degrees of freedom in the F calibration."""
        return self.n - self.df

    @property
    def smallest_group(self) -> float:
        """The units of the smallest sample. Welch's degrees of freedom are never below its own."""
        return self.n

    @property
    def n_conditions(self) -> int:
        return self.size

    @property
    def n_resampled_rows(self) -> float:
        """The rows that each resample visits; infinite if they are not in memory."""
        return self.n

    @property
    def largest_statistic(self) -> float:
        """A critical value from here up accepts every hypothesis."""
        is_bounded = self.options.divergence == CHI2
        return self.n * (1 - 1e-6) if is_bounded else np.inf

    @property
    def errors(self) -> Array:
        """The standard errors."""
        return np.hypot.reduce(self.root, axis=0, initial=0.0)

    def fisher_law(self, df: int) -> Law:
        """Return Hotelling's law for a statistic of this model with `df` degrees of freedom."""
        if self.residual_df <= 0:
            raise InputError("calibration='f' needs more independent rows than conditions")
        is_uncentred = self.options.divergence == CHI2 and self.options.augment is None
        scale = df * (self.smallest_group - 1) / self.residual_df
        return Fisher(df, self.residual_df, scale, self.n, is_uncentred)

    def along(self, directions: Array, criticals: Array) -> RayStatistics:
        """Return the statistics on rays from the estimate. Override it to use warm starts."""

        def statistics(rays: Array, distances: Array) -> Array:
            values = self.estimate + distances[:, None] * directions[rays]
            return np.array([self.at(value).statistic for value in values])

        return statistics

    def reach(self, directions: Array, criticals: Array) -> Array:
        """Return how far the region extends along directions one standard error long."""
        # The statistic may skip values, as it does at the hull for bounded divergences.
        return find_crossings(self.along(directions, criticals), criticals, may_jump=True)

    def intervals(self, rows: Array, criticals: Array) -> Array:
        """Return the lower and upper end for each linear function of the parameters."""
        ends = np.empty((len(rows), 2))
        for end, row, critical in zip(ends, rows, criticals, strict=True):
            line = self if self.size == 1 and row[0] == 1 else self.restrict(Linear(row[None]))
            end[:] = line.estimate[0]
            if line.df:
                directions = np.array([-line.errors, line.errors])
                end += directions[:, 0] * line.reach(directions, np.full(2, critical))
            elif critical == np.inf:
                end[:] = -np.inf, np.inf
        return ends

    def defaults(self) -> "list[Calibration] | None":
        """Return the calibrations that "auto" should try, if the general rule does not apply."""
        return None

    def units(self) -> Units:
        raise InputError("this fit cannot be resampled; use calibration='chi2' or 'f'")

    def resample(self, masses: Array) -> Array:
        """Return the statistic at the estimate for each row of masses on the units."""
        raise NotImplementedError

    def influence(self) -> tuple[Array, Array | None]:
        """Return each unit's influence on the estimate, whose mean is its error, and the masses."""
        raise InputError("this fit has no influence function")

    def conditions(self) -> tuple[Array, Array | None]:
        """Return the conditions at the estimate (a sample, if in chunks) and their masses."""
        raise NotImplementedError

    def euclidean(self) -> "Profile":
        """Return the same profile with the χ² divergence."""
        raise InputError("calibration='studentized' is for means; use 'bootstrap' or 'f'")

    def overidentification(self, kind: str, calibration: "Calibration") -> "Test":
        raise InputError(
            "there are as many conditions as parameters, so no over-identifying ones to test"
        )

    def points(self) -> Any:
        """Return the observations to draw a region over, if they live in the parameters' space."""
        return None
