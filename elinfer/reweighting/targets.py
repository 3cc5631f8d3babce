"""From stated totals, means and a population size to targets for each member."""

from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError, TooLargeError
from elinfer.models.margins import SUM_TOLERANCE, KnownMargin, MarginError, as_shares, parse_margins

MAX_TARGETS = 10_000
_RESCALE = "; if that is rounding, or they are percentages, pass rescale=True"


@dataclass(frozen=True)
class Targets:
    """Means and shares. Only if `has_size` is false are they totals, of numbers alone."""

    margins: list[KnownMargin]
    #: For each margin: "totals", "means" or "reference".
    kinds: list[str]
    population: float | None = None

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
        return Targets(joined, [*self.kinds, *[kind] * len(margins)], self.population)


def stated_targets(head: Any, totals: Any, means: Any, population: Any, rescale: bool) -> Targets:
    """Check the margins against each other, and divide the totals by the population."""
    is_number = isinstance(population, Real) and not isinstance(population, bool)
    if population is not None and not (is_number and 0 < population < np.inf):
        raise InputError(f"population must be a positive number, got {population!r}")
    counted, averaged = _parsed(head, totals, "totals"), _parsed(head, means, "means")
    population = _common_sum(counted, population, rescale)
    if population is not None:
        counted = [
            _normalized(each) if each.is_categorical else each.with_values(each.values / population)
            for each in counted
        ]
    averaged = [
        _normalized(each) if rescale and each.is_categorical else as_shares(each, "means", _RESCALE)
        for each in averaged
    ]
    return Targets(counted, ["totals"] * len(counted), population).extended(averaged, "means")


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


def _common_sum(margins: list[KnownMargin], population: Any, rescale: bool) -> float | None:
    sums = [] if population is None else [("population", population)]
    sums += [(each.name, each.values.sum()) for each in margins if each.is_categorical]
    if not sums:
        return None
    (first, size), *others = sums
    differing = {name: s for name, s in others if abs(s - size) > SUM_TOLERANCE * size}
    if differing and not rescale:
        shown = ", ".join(f"{name!r} gives {s:.12g}" for name, s in list(differing.items())[:8])
        raise MarginError(
            f"the margins have different sums: {first!r} gives {size:.12g} but {shown}, so one is "
            f"missed by at least {max(abs(s - size) for s in differing.values()):.6g}; correct "
            f"them, or pass rescale=True to scale each to {size:.12g}",
            [first, *differing],
        )
    return float(size)
