"""The profile of linear functions of the means of one or two samples with a known support."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, NoReturn

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.linearization import Linearization
from elinfer.inference.options import Options
from elinfer.inference.profile import Evaluation, Profile, Units
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.inference.support.image import Image
from elinfer.inference.support.linewise import Linewise
from elinfer.inference.support.tilting import Bounded, Path, Slacks
from elinfer.program.status import Status
from elinfer.sampling.design import INDEPENDENT
from elinfer.sampling.spread import Spread
from elinfer.sampling.terms import Terms

_POINTS_DRAWN = 5000


class Supported(NamedTuple):
    """A sample whose columns have known limits, and its part in the parameters."""

    #: d×n.
    columns: Array
    slacks: Slacks
    #: A row of low and high for each column.
    support: Array
    #: For each parameter, the coefficients of this sample's means.
    lhs: Array
    #: Importance weights that multiply the columns. `slacks` says that their means are 1.
    factors: Array | None = None

    def column(self, parameter: int) -> Bounded:
        """Return a parameter's combination of the means, which has known limits too."""
        used, slacks = np.flatnonzero(self.lhs[parameter]), self.slacks
        row = self.lhs[parameter, used, None]
        values, ends = self.columns[used] * row, np.sort(self.support[used] * row)
        factors = np.ones((1, 1)) if self.factors is None else self.factors[used]
        # Weight that lies on no row could have any value. The estimate gives it the rows' mean.
        weights = factors * (slacks.shares * slacks.ratios)
        shifts = np.vecdot(weights, values - values[:, :1]) / weights.sum(axis=1)
        means = np.clip(values[:, 0] + shifts, *ends.T)[:, None]
        centred, below, above = (
            (factors * each).sum(axis=0)
            for each in (values - means, values - ends[:, :1], ends[:, 1:] - values)
        )
        low, high = ends.sum(axis=0).tolist()
        return Bounded(slacks, means.sum(), slacks.influence(centred), low, high, (below, above))


@dataclass(eq=False)
class SupportProfile(Linewise):
    """The statistic with weight allowed at the corners, less its value at the estimate."""

    samples: Sequence[Supported]
    options: Options
    #: Returns the profile of a sum of means without their supports, for resampling.
    without_support: Callable[[Sequence[Bounded]], Profile] | None = None
    #: Whether the first sample's margins are estimates, whose error the second stands for.
    is_estimated: bool = False

    def __post_init__(self) -> None:
        self.size = len(self.samples[0].lhs)
        self.n = min(each.slacks.n for each in self._own if each.lhs.any())

    @property
    def _own(self) -> Sequence[Supported]:
        return self.samples[:1] if self.is_estimated else self.samples

    @cached_property
    def limits(self) -> Array:
        return np.sum([Linear(each.lhs).image(each.support) for each in self._own], axis=0)

    @cached_property
    def lines(self) -> list["SupportProfile"]:
        """The profile of each parameter."""
        if self.size == 1:
            return [self]
        return [
            replace(self, samples=[each._replace(lhs=each.lhs[[j]]) for each in self.samples])
            for j in range(self.size)
        ]

    @cached_property
    def columns(self) -> list[Bounded]:
        """The independent columns whose means add up to the only parameter."""
        assert self.size == 1
        return [each.column(0) for each in self.samples if each.lhs.any()]

    def path_to(self, value: float) -> Path:
        return Path(self.columns, 1 if value > self.estimate[0] else -1)

    @cached_property
    def estimate(self) -> Array:
        return np.array([sum(each.mean for each in line.columns) for line in self.lines])

    @cached_property
    def plain_errors(self) -> Array:
        return np.array([np.hypot.reduce([c.error for c in line.columns]) for line in self.lines])

    @cached_property
    def errors(self) -> Array:
        """Rows without spread get the error of one row at an end, which gives searches a scale."""
        steps = [sum((c.high - c.low) / c.n for c in line.columns) for line in self.lines]
        return np.where(self.plain_errors > 0, self.plain_errors, steps)

    @cached_property
    def linearization(self) -> Linearization:
        return _OfSupported(self)

    def statistic(self, value: float) -> float:
        if self.is_estimated and not self.limits[0, 0] <= value <= self.limits[0, 1]:
            return np.inf
        return self.path_to(value).pull_to(value)[1]

    def restrict(self, contrast: Contrast) -> Linewise:
        if (lhs := contrast.lhs) is None:
            return Image(self, contrast)
        return replace(self, samples=[each._replace(lhs=lhs @ each.lhs) for each in self.samples])

    @cached_property
    def _ends(self) -> dict[float, Array]:
        return {}

    def ends(self, critical: float) -> Array:
        if critical not in self._ends:
            found = [Path(self.columns, side).crossing(critical) for side in (-1, 1)]
            self._ends[critical] = np.clip(found, *self.limits[0])
        return self._ends[critical].copy()

    def points(self) -> Any:
        sample = self.samples[0]
        if len(self.samples) > 1 or sample.factors is not None:
            return None
        seen = np.flatnonzero(sample.slacks.mass)
        return (sample.lhs @ sample.columns[:, seen[:: len(seen) // _POINTS_DRAWN + 1]]).T

    def units(self) -> Units | None:
        """The support can only lower the statistic, so resamples of the plain one serve for it."""
        if self.without_support is None or not all(each.error > 0 for each in self.columns):
            return None
        return self.without_support(self.columns).units()

    def overidentification(self, kind: str) -> Profile | None:
        slacks = self.samples[0].slacks
        if self.is_estimated or len(slacks.scaled) == 1:
            return None
        if kind != "lr":
            raise InputError("with known limits, the margins are tested by kind='lr' only")
        return _Misfit(slacks, self.options)


class _Misfit(Profile):
    """How far the known means lie from the rows' own."""

    def __init__(self, slacks: Slacks, options: Options) -> None:
        self.slacks, self.options, self.n = slacks, options, slacks.n
        self.size = max(len(slacks.axes), 1)

    estimate = property(lambda self: np.zeros(self.size))
    root = property(lambda self: np.eye(self.size))

    def at(self, value: Array) -> Evaluation:
        return Evaluation(max(self.slacks.misfit, 0.0), Status.OPTIMAL, self.size)

    def restrict(self, contrast: Contrast) -> Profile:
        raise InputError("the margins are tested all at once")


def refuse_shift() -> NoReturn:
    raise InputError(
        "a fit with predictions has only summed up the unlabelled rows, so it cannot shift them; "
        "bound the fit of the labels alone"
    )


class _OfSupported(Linearization):
    objection = None

    def __init__(self, profile: SupportProfile) -> None:
        self.owner = self._profile = profile
        self.limits = profile.limits

    @cached_property
    def _terms(self) -> tuple[Array, Array]:
        """The rows' terms in each parameter's error, and their masses."""
        lines, parts = self._profile.lines, []
        for k, sample in enumerate(self._profile.samples):
            parts.append(np.zeros((len(lines), len(sample.slacks.mass))))
            for j in np.flatnonzero(sample.lhs.any(axis=1)):
                place = sum(each.lhs[j].any() for each in self._profile.samples[:k])
                parts[-1][j] = lines[j].columns[place].influence / sample.slacks.n
        return np.hstack(parts), np.concatenate([x.slacks.mass for x in self._profile.samples])

    @cached_property
    def reported(self) -> Array:  # type: ignore[override]
        terms, mass = self._terms
        return np.where(self._profile.plain_errors > 0, (terms * np.sqrt(mass)).T, np.nan)

    def influence(self, rows: Array | None = None) -> tuple[Array, Array | None]:
        terms, mass = self._terms
        return (terms if rows is None else rows @ terms).T * mass.sum(), mass

    def reweighted(self) -> Reweighted:
        if self._profile.is_estimated:
            refuse_shift()
        terms, mass = self._terms
        own = Terms(terms, mass, float(mass.sum()))
        return Reweighted(self._touch, mass, INDEPENDENT, own, np.eye(len(terms)))

    def _touch(self, shares: Array) -> tuple[Array, Array]:
        samples = []
        for each in self._profile.samples:
            own, shares = np.split(shares, [len(each.slacks.mass)])
            slacks = Slacks(own, each.slacks.scaled, np.ones(len(each.slacks.scaled)))
            samples.append(each._replace(slacks=slacks))
        moved = replace(self._profile, samples=samples)
        return moved.estimate, _OfSupported(moved)._terms[0]

    def spread(self, rows: Array) -> Spread:
        """Only the law of the likelihood ratio is asked for: the corners need no Student's test."""
        (terms, mass), first = self._terms, self._profile.samples[0].slacks
        squares, n = np.square(rows @ terms), self.owner.n
        variance = squares @ mass
        with np.errstate(invalid="ignore"):
            excess = np.nan_to_num(np.square(squares) @ mass / variance**2 - 1 / n, nan=1.0)
        df, error = 2 / np.maximum(excess, 2 / n), np.sqrt(variance)
        inflation = 1 + (variance > 0) * (1 + len(first.axes)) / n
        return Spread(error, df, error, 0 * df, 0 * df, inflation, df)
