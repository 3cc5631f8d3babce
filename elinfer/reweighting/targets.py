"""From stated totals, means and a population size to targets for each member."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError, TooLargeError
from elinfer.models.margins import KnownMargin, parse_margins
from elinfer.reweighting.rounding import Sum, check_shares, common_sum

MAX_TARGETS = 10_000


@dataclass(frozen=True)
class Targets:
    """Means and shares. Only if `has_size` is false are they totals, of numbers alone."""

    margins: list[KnownMargin]
    #: For each margin: "totals", "means" or "reference".
    kinds: list[str]
    population: float | None = None
    #: What was done to the values as they were stated.
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if (count := sum(len(margin.values) for margin in self.margins)) > MAX_TARGETS:
            largest = max(self.margins, key=lambda margin: len(margin.values))
            raise TooLargeError(
                f"there are {count:,} targets, of which {largest.name!r} has "
                f"{len(largest.values):,}; the limit is {MAX_TARGETS:,}"
            )

    @property
    def has_size(self) -> bool:
        """Whether the sum of the weights is fixed."""
        return self.population is not None or "totals" not in self.kinds

    def each(self, values: Any) -> Array:
        """Repeat one value for each margin into one for each target."""
        return np.repeat(np.asarray(values), [len(margin.values) for margin in self.margins])

    @property
    def values(self) -> Array:
        return np.concatenate([np.empty(0), *(margin.values for margin in self.margins)])

    @property
    def labels(self) -> list[str]:
        return [label for margin in self.margins for label in margin.labels]

    @property
    def is_share(self) -> Array:
        return self.each([margin.is_categorical for margin in self.margins]).astype(bool)

    def of_kind(self, kind: str) -> Array:
        return self.each([each == kind for each in self.kinds]).astype(bool)

    def extended(self, margins: list[KnownMargin], kind: str) -> "Targets":
        """Add means or shares."""
        if margins and not self.has_size:
            raise InputError(f"totals of numbers together with {kind} need population=")
        joined = [*self.margins, *margins]
        keys = [(frozenset(margin.columns), margin.is_categorical) for margin in joined]
        if len(set(keys)) < len(keys):
            twice = next(each for i, each in enumerate(joined) if keys[i] in keys[:i])
            raise InputError(f"the margin {twice.name!r} is given twice")
        return replace(self, margins=joined, kinds=[*self.kinds, *[kind] * len(margins)])


def stated_targets(head: Any, totals: Any, means: Any, population: Any, rescale: bool) -> Targets:
    """Check the margins against each other, and divide the totals by the population."""
    is_number = isinstance(population, Real) and not isinstance(population, bool)
    if population is not None and not (is_number and 0 < population < np.inf):
        raise InputError(f"population must be a positive number, got {population!r}")
    counted, averaged = _parsed(head, totals, "totals"), _parsed(head, means, "means")
    stated = [] if population is None else [Sum.of("population", np.array([float(population)]))]
    notes: list[str] = []
    if sums := stated + _sums(counted):
        population, notes = common_sum(sums, rescale, bool(stated))
        counted = [
            _normalized(each) if each.is_categorical else each.with_values(each.values / population)
            for each in counted
        ]
    notes += check_shares(_sums(averaged), rescale)
    averaged = [_normalized(each) if each.is_categorical else each for each in averaged]
    targets = Targets(counted, ["totals"] * len(counted), population, tuple(notes))
    return targets.extended(averaged, "means")


def _sums(margins: list[KnownMargin]) -> list[Sum]:
    return [Sum.of(each.name, each.values) for each in margins if each.is_categorical]


def _normalized(margin: KnownMargin) -> KnownMargin:
    return margin.with_values(margin.values / margin.values.sum())


def _parsed(head: Any, margins: Any, role: str) -> list[KnownMargin]:
    if margins is None:
        return []
    if isinstance(margins, list | tuple | np.ndarray):
        if len(margins) != len(head.columns):
            raise InputError(
                f"{role} has {len(margins)} values for {len(head.columns)} columns; "
                "give one for each, or a mapping from columns to values"
            )
        margins = dict(zip(head.columns, margins, strict=True))
    return parse_margins(head, margins, role)
