"""A statistic as a function of the parameters under test, with the others profiled out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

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
from elinfer.sampling.design import INDEPENDENT, Design
from elinfer.sampling.leverage import FarUnits
from elinfer.sampling.small_groups import Spread

#: The most linear functions that a profile is asked to search at once.
AT_ONCE = 128


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The statistic at one hypothesis."""

    statistic: float
    status: Status
    df: int
    solution: Solution | None = None
    #: If the search failed: the statistic at the nearest hypothesis that it reached.
    lower_bound: float | None = None


class Units(NamedTuple):
    """The different independent units that resampling draws from, in canonical order."""

    #: Takes rows of masses on the units, and returns the statistic at the estimate under each.
    statistics: Callable[[Array], Array]
    #: How many draws each unit expects.
    mass: Array
    #: The sample that each unit belongs to, if there are several of fixed size.
    strata: Array | None = None
    #: False if users' own code runs inside `statistics`.
    is_thread_safe: bool = True


class Profile(ABC):
    """What calibrations, intervals and regions need to know of a statistic.

    The methods from `units` on return None where a profile and its `proxy` lack what they ask
    for. Whoever needs it then refuses, with the reason.
    """

    options: Options
    design: Design = INDEPENDENT
    #: The number of parameters.
    size: int
    #: The number of independent observations.
    n: float
    #: Whether the statistic is that of a plain mean of the conditions, with nothing profiled out.
    is_mean = False
    #: Whether this is the profile of the penalized tests, to which Wilks's theorem does not apply.
    is_penalized = False
    #: What "auto" tries in place of the general rule, unless the design has its own.
    own_calibrations: tuple[str, ...] | None = None
    #: Whether `intervals` is quicker for many functions at once than for one after another.
    searches_jointly = False
    #: Whether `influence` or else `kurtosis` describes independent units.
    has_influence = False
    #: Whether some parameters rest on columns of zeros and ones.
    has_shares = False
    #: Whether `restrict` takes a contrast without an `lhs`: a curve, or a line with an offset.
    takes_curves = True
    #: Whether the truth may lie on one of the `limits`, as it may on a bound that the user set.
    may_be_at_limits = False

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

    @cached_property
    def df(self) -> int:
        """The rank of `root`. A profile that knows it beforehand sets it."""
        return len(self.root)

    @property
    def n_conditions(self) -> int:
        return self.size

    @property
    def calibrations(self) -> tuple[str, ...] | None:
        """The calibrations that "auto" must try, if the general rule does not apply."""
        return self.design.calibrations or self.own_calibrations

    @property
    def largest_statistic(self) -> float:
        """A critical value from here up accepts every hypothesis."""
        is_bounded = self.options.divergence == CHI2
        return self.n * (1 - 1e-6) if is_bounded else np.inf

    @property
    def errors(self) -> Array:
        """The standard errors."""
        return np.hypot.reduce(self.root, axis=0, initial=0.0)

    @property
    def proxy(self) -> "Profile | None":
        """A profile of the same hypotheses, whose units and laws serve for this one too."""
        return None

    def estimates(self, rows: Array) -> Array:
        """Return some linear functions of the estimate. Override it if that can be infinite."""
        return rows @ self.estimate

    def linearized(self) -> Array | None:
        """Return the root of the covariance to report, if `root` is only a scale for searches."""
        return None

    def fisher_law(self) -> Law:
        """Return Hotelling's law for the statistic."""
        if self.proxy:
            return self.proxy.fisher_law()
        return self._hotelling(self.n, self.n - self.df)

    def _hotelling(self, n: float, residual_df: float) -> Law:
        if residual_df <= 0:
            raise InputError("calibration='f' needs more independent rows than conditions")
        is_uncentred = self.options.divergence == CHI2 and self.options.augment is None
        return Fisher(self.df, residual_df, self.df * (n - 1) / residual_df, self.n, is_uncentred)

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

    def gaps(self, rows: Array, criticals: Array) -> list[Array]:
        """Return the rejected stretches inside each of the `intervals`, as rows in order."""
        return [np.empty((0, 2))] * len(rows)

    def confirm(self) -> None:  # noqa: B027
        """Raise if a search has shown that the estimate is not the minimum."""

    def statistics(self, rows: Array, values: Array, ceilings: Array) -> Array:
        """Return the statistic for each hypothesis ``row @ θ = value``, or NaN if it is hard.

        A search may stop where it passes its ceiling, and return that.
        """
        pairs = zip(rows[:, None], values[:, None], strict=True)
        return np.array([self.restrict(Linear(row)).at(value).statistic for row, value in pairs])

    def is_blind(self, rows: Array | None = None) -> Array:
        """Say for which parameters, or linear functions of them, the data cannot show an error."""
        return involves(rows, self.errors == 0)

    def refit(self, mass: Array) -> Array:
        """Return the estimate under other masses on the units, by default to first order."""
        influence = self.influence()
        assert influence is not None
        return self.estimate + mass @ influence[0] / mass.sum()

    def units(self) -> Units | None:
        """Return what resampling needs, if the units are independent and in memory."""
        return self.proxy.units() if self.proxy else None

    def influence(self) -> tuple[Array, Array | None] | None:
        """Return each unit's influence on the estimate, whose mean is its error, and the masses."""
        return self.proxy.influence() if self.proxy else None

    def leverage(self, clusters: Array | None) -> Array | None:
        """Return the share of each row's or cluster's influence that fitting a model has hidden.

        There is a column for each parameter, or one for all. None stands for that of a mean.
        """
        return self.proxy.leverage(clusters) if self.proxy else None

    def far_units(self) -> FarUnits | None:
        """Return the units that each outweigh all others in a regression, if there are any."""
        return None

    def small_groups(self) -> list[Spread]:
        """Describe the groups of a few units whose range confines the statistic."""
        return []

    def limits(self) -> Array | None:
        """Return the least and the greatest possible value of each parameter, if they are known."""
        return None

    def curved_wald(self) -> "Profile | None":
        """Return Wald's statistic profiled along a curved function, as in Fieller's interval."""
        return None

    def kurtosis(self) -> float | None:
        """Return Mardia's kurtosis of the influence values, if they are too many to gather."""
        return self.proxy.kurtosis() if self.proxy else None

    def weakness(self) -> tuple[int, float] | None:
        """Return the instruments beyond those needed and their strength, if that is not ample."""
        return None

    def satterthwaite_law(self) -> Law | None:
        """Return the F law whose degrees of freedom the units' contributions suggest."""
        return self.proxy.satterthwaite_law() if self.proxy else None

    def conditions(self) -> tuple[Array, Array | None] | None:
        """Return the conditions at the estimate (a sample, if in chunks) and their masses."""
        return self.proxy.conditions() if self.proxy else None

    def euclidean(self) -> "Profile | None":
        """Return the same profile with the χ² divergence."""
        return self.proxy.euclidean() if self.proxy else None

    def exact(self) -> "ExactProfile | None":
        """Return a statistic of the same hypotheses whose null distribution can be enumerated."""
        return None

    def overidentification(self, kind: str) -> "Profile | None":
        """Return the profile of the conditions that no parameter fits. They hold at zero."""
        return None

    def points(self) -> Any:
        """Return the observations to draw a region over, if they live in the parameters' space."""
        return self.proxy.points() if self.proxy else None


def involves(rows: Array | None, is_marked: Array) -> Array:
    """Say which linear functions involve a marked parameter. None stands for the parameters."""
    return is_marked if rows is None else np.asarray(rows[:, is_marked].any(axis=1))


class Joined(Profile):
    """Parameters that have tests of their own, and whose joint tests are another profile's."""

    joint: Profile

    @property
    def estimate(self) -> Array:
        return self.joint.estimate

    @property
    def root(self) -> Array:
        return self.joint.root

    def at(self, value: Array) -> Evaluation:
        return self.joint.at(value)

    def reach(self, directions: Array, criticals: Array) -> Array:
        return self.joint.reach(directions, criticals)

    def fisher_law(self) -> Law:
        return self.joint.fisher_law()


class ExactProfile(Profile):
    """A statistic that depends only on counts, and so knows its own null distribution."""

    largest_statistic = np.inf

    @abstractmethod
    def law(self) -> Law:
        """Return the distribution of the statistic at the truth."""

    def tail(self, value: float, side: int) -> float | None:
        """Return the p-value against "less" (−1) or "greater" (1), if the tails are unequal."""
        return None

    def bound(self, alpha: float, side: int) -> float | None:
        """Return the end of the one-sided interval that inverts `tail`."""
        return None
