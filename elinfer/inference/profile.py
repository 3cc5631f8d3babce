"""A statistic as a function of the parameters under test, with the others profiled out."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.crossings import RayStatistics, find_crossings
from elinfer.inference.laws import Law
from elinfer.inference.linearization import Linearization
from elinfer.inference.options import Options
from elinfer.program.divergences import CHI2
from elinfer.program.solution import Solution
from elinfer.program.status import Status
from elinfer.sampling.design import INDEPENDENT, Design

#: The most linear functions that a profile is asked to search at once.
AT_ONCE = 128


class Kind(Enum):
    """What a statistic is, as far as its null distribution depends on that."""

    #: The likelihood ratio of a smooth function of the rows' weights.
    SMOOTH = auto()
    #: The same with weight allowed at known limits, which stand for the rows not seen.
    SUPPORTED = auto()
    #: The ratio of a parametric likelihood, such as the binomial one of a survival curve's steps.
    PARAMETRIC = auto()
    #: That of shares which have few events, or are counts from separate groups.
    SHARES = auto()
    #: That of the count below one quantile of independent rows.
    COUNT = auto()
    #: Any other that moves in steps.
    STEPS = auto()
    #: That of the penalized program, to which Wilks's theorem does not apply.
    PENALIZED = auto()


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
    #: For a mean: returns the profile of the same units with Hotelling's statistic.
    studentized: Callable[[], "Profile"] | None = None


class Profile(ABC):
    """The exact statistic of some parameters, as a calibration sees it.

    Attributes
    ----------
    size : int
        The number of parameters.
    n : float
        The number of independent observations.

    Examples
    --------
    See `Calibration`.
    """

    options: Options
    design: Design = INDEPENDENT
    size: int
    n: float
    #: What "auto" chooses the calibration by.
    kind = Kind.SMOOTH
    #: Whether the statistic is that of a plain mean of the conditions, with nothing profiled out.
    is_mean = False
    #: Whether `restrict` takes a contrast without an `lhs`: a curve, or a line with an offset.
    takes_curves = True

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
    def linearization(self) -> Linearization:
        """The first-order picture of the estimates."""
        return Linearization(self)

    @cached_property
    def df(self) -> int:
        """The rank of `root`. A profile that knows it beforehand sets it."""
        return len(self.root)

    @property
    def largest_statistic(self) -> float:
        """A critical value from here up accepts every hypothesis."""
        is_bounded = self.options.divergence == CHI2
        return self.n * (1 - 1e-6) if is_bounded else np.inf

    @property
    def errors(self) -> Array:
        """The standard errors."""
        return np.hypot.reduce(self.root, axis=0, initial=0.0)

    def _along(self, directions: Array, criticals: Array) -> RayStatistics:
        """Return the statistics on rays from the estimate. Override it to use warm starts."""

        def statistics(rays: Array, distances: Array) -> Array:
            values = self.estimate + distances[:, None] * directions[rays]
            return np.array([self.at(value).statistic for value in values])

        return statistics

    def reach(self, directions: Array, criticals: Array) -> Array:
        """Return how far the region extends along directions one standard error long."""
        # The statistic may skip values, as it does at the hull for bounded divergences.
        return find_crossings(self._along(directions, criticals), criticals, may_jump=True)

    def _line(self, row: Array) -> "Profile":
        return self if self.size == 1 and row[0] == 1 else self.restrict(Linear(row[None]))

    def accepted(self, rows: Array, criticals: Array) -> list[AcceptedSet]:
        """Return the values of each linear function whose statistic is at most its critical one."""
        pairs = zip(rows, criticals, strict=True)
        return [self._line(row)._accepted(critical) for row, critical in pairs]

    def _accepted(self, critical: float) -> AcceptedSet:
        """Return the set of the only parameter. Override this, or `accepted` to search jointly."""
        if not self.df:
            return AcceptedSet([-np.inf, np.inf] if critical == np.inf else self.estimate[[0, 0]])
        directions = np.array([-self.errors, self.errors])
        distances = self.reach(directions, np.full(2, critical))
        return AcceptedSet(self.estimate[0] + directions[:, 0] * distances)

    def statistics(self, rows: Array, values: Array, ceilings: Array) -> Array:
        """Return the statistic for each hypothesis ``row @ θ = value``, or NaN if it is hard.

        A search may stop where it passes its ceiling, and return that.
        """
        found = []
        for row, value, ceiling in zip(rows, values[:, None], ceilings, strict=True):
            line = self._line(row)
            statistic = line.at(near := on_the_way(line, value, ceiling)).statistic
            is_known = near == value or statistic >= ceiling
            found.append(statistic if is_known else line.at(value).statistic)
        return np.array(found)

    def confirm(self) -> None:  # noqa: B027
        """Raise if a search has shown that the estimate is not the minimum."""

    def units(self) -> Units | None:
        """Return what resampling needs, if the units are independent and in memory."""
        return None

    def overidentification(self, kind: str) -> "Profile | None":
        """Return the profile of the conditions that no parameter fits. They hold at zero."""
        return None

    def points(self) -> Any:
        """Return the observations to draw a region over, if they live in the parameters' space."""
        return None


def on_the_way(line: Profile, value: Array, ceiling: float) -> Array:
    """Return a hypothesis, or a nearer one at which the statistic should be past a ceiling.

    A far hypothesis is slow to reach, and the statistic only rises on the way.
    """
    if np.isinf(ceiling) or not np.isfinite(line.estimate + line.errors).all():
        return value
    reach = 1.5 * np.sqrt(ceiling) * line.errors
    return np.clip(value, line.estimate - reach, line.estimate + reach)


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

    def units(self) -> Units | None:
        return self.joint.units()

    def accepted(self, rows: Array, criticals: Array) -> list[AcceptedSet]:
        lines = (self.restrict(Linear(row[None])) for row in rows)
        pairs = zip(lines, criticals[:, None], strict=True)
        return [line.accepted(np.eye(1), critical)[0] for line, critical in pairs]


@runtime_checkable
class HasConditions(Protocol):
    """A profile whose statistic is that of one matrix, once all parameters are fixed."""

    def conditions_at(self, values: Array) -> tuple[Array, Array | None] | None:
        """Return the B×n×d conditions at B hypotheses that fix them, and the 1×n masses."""


def conditions_of(profile: Profile, values: Array) -> tuple[Array, Array | None] | None:
    return profile.conditions_at(values) if isinstance(profile, HasConditions) else None


class Counted(Profile):
    """A profile that may have a statistic of the same hypotheses whose law can be enumerated."""

    @abstractmethod
    def exact(self) -> "ExactProfile | None":
        """Return that statistic, if the rows are independent."""


class ExactProfile(Profile):
    """A statistic that depends only on counts, and so knows its own null distribution."""

    largest_statistic = np.inf

    @abstractmethod
    def law(self) -> Law:
        """Return the distribution of the statistic at the truth."""

    @abstractmethod
    def tail(self, value: float, side: int) -> float:
        """Return the p-value against "less" (−1) or "greater" (1)."""

    @abstractmethod
    def bound(self, alpha: float, side: int) -> float:
        """Return the end of the one-sided interval that inverts `tail`."""
