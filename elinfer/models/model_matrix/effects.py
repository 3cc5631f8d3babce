"""The factors after a formula's bar, as a code for each row."""

from collections.abc import Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.data.factors import Factor
from elinfer.data.formulas import Terms, columns_of
from elinfer.errors import InputError, listed


class Effect(NamedTuple):
    term: tuple[Factor, ...]
    #: Each row's place in `levels`, which is a pandas index.
    codes: Array
    levels: Any

    @property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.term)

    @property
    def columns(self) -> list[Any]:
        return columns_of((self.term,))

    def codes_of(self, frame: Any) -> Array:
        """Return the levels' places for other rows."""
        labels = _joint_labels(self.term, frame)
        codes = self.levels.get_indexer(labels)
        if (codes < 0).any():
            row = int(codes.argmin())
            raise InputError(
                f"the effect {self.name!r} has the level {listed(labels[row : row + 1].tolist())} "
                f"in row {frame.index[row]}, which the fit has not seen; its levels are "
                f"{listed(self.levels.tolist())}"
            )
        return codes

    def determines(self, column: Any) -> bool:
        """Whether a column of the fit's rows has one value within each level."""
        values = column.factorize()[0]
        last = np.empty(len(self.levels), dtype=values.dtype)
        last[self.codes] = values
        return np.array_equal(last[self.codes], values)


def effect_codes(terms: Terms, frame: Any) -> tuple[Effect, ...]:
    """Number the levels of each term. Every value is a label, be it a number, a date or text."""
    effects = tuple(Effect(term, *_joint_labels(term, frame).factorize()) for term in terms)
    for each in effects:
        if (each.codes < 0).any():
            row = frame.index[each.codes.argmin()]
            raise InputError(f"the effect {each.name!r} is nan in row {row}")
    return effects


def absorbed_terms(terms: Terms, frame: Any, effects: Sequence[Effect]) -> Terms:
    """Return the intercept, and the unwritten parts of interactions that an effect spans.

    Beside the effects of states, ``treated:C(year)`` needs a base year, as it does beside
    ``treated``.
    """
    written = set(map(frozenset, terms))
    parts = {
        frozenset(part): part
        for term in terms
        for size in range(1, len(term))
        for part in combinations(term, size)
        if frozenset(part) not in written
    }
    fixed = [
        {name for name in columns_of(tuple(parts.values())) if effect.determines(frame[name])}
        for effect in effects
    ]
    return (), *(x for x in parts.values() if any(map(set(columns_of((x,))).issubset, fixed)))


def _joint_labels(term: tuple[Factor, ...], frame: Any) -> Any:
    import pandas as pd

    columns = [_labels(factor, frame) for factor in term]
    return pd.Index(columns[0]) if len(term) == 1 else pd.MultiIndex.from_arrays(columns)


def _labels(factor: Factor, frame: Any) -> Any:
    if factor.columns == [factor.name]:
        return frame[factor.name]
    if isinstance(values := factor.values(frame, {}), dict):
        raise InputError(f"{factor.name!r} is no factor, and so cannot follow the bar")
    return values
