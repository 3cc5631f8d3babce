"""The factors after a formula's bar, as a code for each row."""

from typing import Any, NamedTuple

from elinfer.arrays import Array
from elinfer.data.factors import Factor
from elinfer.data.formulas import Terms, columns_of
from elinfer.errors import InputError


class Effect(NamedTuple):
    name: str
    #: Each row's place in `levels`, which is a pandas index.
    codes: Array
    levels: Any


def effect_codes(terms: Terms, frame: Any, kept: Array | None) -> tuple[Effect, ...]:
    """Number the levels of each term. Every value is a label, be it a number, a date or text."""
    import pandas as pd

    if terms and kept is not None:
        frame = frame[columns_of(terms)][kept]
    effects = []
    for term in terms:
        name, columns = ":".join(f.name for f in term), [_labels(f, frame) for f in term]
        labels = pd.Index(columns[0]) if len(term) == 1 else pd.MultiIndex.from_arrays(columns)
        codes, levels = labels.factorize()
        if (codes < 0).any():
            raise InputError(f"the effect {name!r} is nan in row {frame.index[codes.argmin()]}")
        effects.append(Effect(name, codes, levels))
    return tuple(effects)


def _labels(factor: Factor, frame: Any) -> Any:
    if factor.columns == [factor.name]:
        return frame[factor.name]
    if isinstance(values := factor.values(frame, {}), dict):
        raise InputError(f"{factor.name!r} is no factor, and so cannot follow the bar")
    return values
