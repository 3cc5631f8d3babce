"""Published tables are rounded, so their sums differ. By how much may they?"""

from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import listed
from elinfer.models.margins import SUM_TOLERANCE, MarginError

_MOST_DIGITS = 12


class Sum(NamedTuple):
    """The sum of a margin's values, and how far their rounding can have moved it."""

    name: str
    value: float
    slack: float

    @classmethod
    def of(cls, name: str, values: Array) -> "Sum":
        total, count = float(values.sum()), len(values)
        # Trailing zeros may be exact, so no table counts as coarser than whole percents.
        unit = min(_last_place(values), total / 99)
        # Many roundings mostly cancel: √count units are 3.5 of their standard deviations.
        return cls(name, total, unit * min(count / 2, count**0.5))

    def is_near(self, size: float, slack: float = 0.0) -> bool:
        return abs(self.value - size) <= self.slack + slack + SUM_TOLERANCE * size

    @property
    def is_relative(self) -> bool:
        """Whether the values can be percentages or shares."""
        return self.is_near(100) or self.is_near(1)


def _last_place(values: Array) -> float:
    """Return the largest power of ten of which every value is a multiple."""
    for unit in 10.0 ** (np.floor(np.log10(values.max())) - np.arange(_MOST_DIGITS)):
        if np.allclose(values, np.round(values / unit) * unit, rtol=1e-13, atol=0):
            return float(unit)
    return 0.0


def common_sum(sums: list[Sum], rescale: bool, is_stated: bool) -> tuple[float, list[str]]:
    """Return the sum that all margins are given, and a note if any had another.

    If `is_stated`, the first is the population's size.
    """
    first = sums[0] if is_stated else next((s for s in sums if not s.is_relative), sums[0])
    size = first.value
    differing = [each for each in sums if abs(each.value - size) > SUM_TOLERANCE * size]
    faulty = [s for s in differing if not (s.is_near(size, first.slack) or s.is_relative)]
    if faulty or (differing and not rescale):
        named = faulty or differing
        shown = ", ".join(f"{each.name!r} gives {each.value:.12g}" for each in named[:8])
        advice = (
            ", which is more than rounding explains; look for a mistyped or missing category"
            if faulty
            else f"; correct them, or pass rescale=True to scale each to {size:.12g}"
        )
        raise MarginError(
            f"the margins have different sums: {first.name!r} gives {size:.12g} but {shown}, so "
            f"one is missed by at least {max(abs(s.value - size) for s in named):.6g}{advice}",
            [first.name, *(each.name for each in named)],
        )
    return size, _note(differing, size)


def check_shares(sums: list[Sum], rescale: bool) -> list[str]:
    """Refuse shares that do not sum to one, and return a note on those that will be made to."""
    differing = [each for each in sums if abs(each.value - 1) > SUM_TOLERANCE]
    for each in differing:
        if not (rescale and each.is_relative):
            advice = (
                "1; if that is rounding, or they are percentages, pass rescale=True"
                if each.is_relative
                else "1 or 100, and rounding does not explain that; counts belong among the totals"
            )
            message = f"means: the shares of {each.name!r} sum to {each.value:.9g}, not {advice}"
            raise MarginError(message, [each.name])
    return _note(differing, 1.0)


def _note(rescaled: list[Sum], size: float) -> list[str]:
    changes = [f"{listed([each.name])} from {each.value:,.10g}" for each in rescaled]
    return [f"Rescaled to a sum of {size:,.10g}: {', '.join(changes)}."] if changes else []
