"""Known margins: how users state them, and the columns that they stand for."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.data.columns import categories, column_of
from elinfer.data.sample import numbers
from elinfer.data.times import days_of, holds_times
from elinfer.errors import InputError, listed
from elinfer.program.basis import independent_columns

#: Sums that differ by less than this share are the same sum, written with a few digits.
SUM_TOLERANCE = 1e-8
MISSING, UNLISTED = -1, -2
SPELLING = "Check the spelling, or merge categories"


class MarginError(InputError):
    """No weights can meet the margins.

    Attributes
    ----------
    margins : list of str
        Margins that conflict with the sample or with each other.
    nearest : dict
        For each of their targets, its value under weights that come nearest to all of them.

    Examples
    --------
    >>> import elinfer
    >>> try:
    ...     elinfer.reweight({"age": [20, 30, 40]}, means={"age": 45})
    ... except elinfer.MarginError as error:
    ...     print(error.margins, error.nearest)
    ['age'] {'age': 40.0}
    """

    def __init__(self, message: str, margins: Any = (), nearest: Any = ()) -> None:
        super().__init__(message)
        self.margins, self.nearest = list(margins), dict(nearest)


@dataclass(frozen=True, eq=False)
class KnownMargin:
    """What is known of one number, one category, or a table of several categories."""

    columns: tuple[Any, ...]
    #: The categories, as a pandas index; None for a number.
    levels: Any
    #: One value for a number, or one for each category.
    values: Array

    @property
    def name(self) -> str:
        return " × ".join(map(str, self.columns))

    @property
    def is_categorical(self) -> bool:
        return self.levels is not None

    @property
    def labels(self) -> list[str]:
        """A name for each value."""
        if self.levels is None:
            return [self.name]
        cells = self.levels if len(self.columns) > 1 else zip(self.levels)
        return [", ".join(map("{} = {}".format, self.columns, cell)) for cell in cells]

    def with_values(self, values: Array) -> "KnownMargin":
        return replace(self, values=values)

    def codes(self, frame: Any) -> Array:
        """Return each row's position among the levels, or MISSING, or UNLISTED."""
        codes, seen = categories(frame, self.columns)
        positions = self.levels.get_indexer(seen)
        return np.append(np.where(positions < 0, UNLISTED, positions), MISSING)[codes]

    def unlisted(self, frame: Any) -> list[Any]:
        """Return the categories that the frame has and the margin does not."""
        seen = categories(frame, self.columns)[1]
        return list(seen[self.levels.get_indexer(seen) < 0])


def columns_of(key: Any, frame: Any, role: str) -> tuple[Any, ...]:
    """Return the columns that a key names: one, or several in a tuple."""
    is_table = isinstance(key, tuple) and len(key) > 0 and key not in frame.columns
    columns = key if is_table else (key,)
    for column in columns:
        column_of(frame, column, role)
    return columns


def parse_margins(frame: Any, margins: Any, role: str) -> list[KnownMargin]:
    """Read a mapping from columns to a number, or to a mapping from categories to numbers."""
    if not hasattr(margins, "items"):
        raise TypeError(
            f"{role} must map columns to values, as in "
            f"{{'age': 41.2, 'sex': {{'f': 0.5, 'm': 0.5}}}}, got {type(margins).__name__}"
        )
    return [_parse(columns_of(key, frame, role), value, role) for key, value in margins.items()]


def _parse(columns: tuple[Any, ...], stated: Any, role: str) -> KnownMargin:
    import pandas as pd

    where = f"{role}: {' × '.join(map(str, columns))!r}"
    if isinstance(stated, pd.DataFrame):  # A table of categories, as from pandas.crosstab.
        if stated.index.nlevels + stated.columns.nlevels != len(columns):
            raise InputError(
                f"{where} got a data frame, which is read as a cross table; for a column of "
                "counts, pass table.set_index(categories)[counts]"
            )
        stated = stated.stack(list(range(stated.columns.nlevels)), future_stack=True)
    if isinstance(stated, pd.Series) and len(columns) > 1:
        stated = _in_order(stated, columns)
    if not isinstance(stated, Mapping | pd.Series):
        if len(columns) > 1:
            raise InputError(f"{where} needs a value for each combination of categories")
        return KnownMargin(columns, None, np.array([_number(stated, where)]))
    keys = list(stated.keys())
    if not keys:
        raise InputError(f"{where} lists no categories")
    if len(columns) > 1 and any(not isinstance(k, tuple) or len(k) != len(columns) for k in keys):
        raise InputError(f"{where} needs tuples of {len(columns)} categories as its keys")
    levels = pd.Index(keys, dtype=object, tupleize_cols=False)
    if levels.has_duplicates:
        raise InputError(f"{where} lists {listed(levels[levels.duplicated()])} twice")
    values = np.array([_number(value, f"{where}, {key!r},") for key, value in stated.items()])
    if np.any(values < 0):
        raise InputError(f"{where} is negative for {listed(levels[values < 0])}")
    if not values.any():
        raise InputError(f"{where} is zero for every category")
    return KnownMargin(columns, levels, values)


def _in_order(table: Any, columns: tuple[Any, ...]) -> Any:
    """Follow the names of a table's axes: with the same codes in each, nothing else would tell."""
    names = list(table.index.names)
    if len(names) != len(columns):
        return table
    others = (i for i, name in enumerate(names) if name not in columns or name in names[:i])
    order = [names.index(each) if each in names else next(others) for each in columns]
    return table.reorder_levels(order)


def _number(value: Any, where: str) -> float:
    if np.ndim(value) == 0 and holds_times(np.array([value])):
        value = days_of(value)
    if not (isinstance(value, Real) or hasattr(value, "as_integer_ratio")):
        raise InputError(f"{where} must be a number, got {value!r}")
    if not np.isfinite(float(value)):
        raise InputError(f"{where} must be finite, got {value}")
    return float(value)


def as_shares(margin: KnownMargin, role: str) -> KnownMargin:
    """Check that a category's shares sum to one, and remove the rounding."""
    if not margin.is_categorical:
        return margin
    total = margin.values.sum()
    if abs(total - 1) > SUM_TOLERANCE:
        message = f"{role}: the shares of {margin.name!r} sum to {total:.9g}, not 1"
        raise MarginError(message, [margin.name])
    return margin.with_values(margin.values / total)


def check_categories(margin: KnownMargin, counts: Array, unlisted: list[Any]) -> None:
    """Check that the sample and a margin have the same categories."""
    problems = []
    if (is_empty := (counts == 0) & (margin.values > 0)).any():
        share = margin.values[is_empty].sum() / margin.values.sum()
        problems.append(
            f"the sample has no row with {listed(margin.levels[is_empty])}, so weights can reach "
            f"at most {100 * (1 - share):.6g}% of the population"
        )
    if unlisted:
        problems.append(f"the sample has {listed(unlisted)}, which the margin does not list")
    if problems:
        advice = SPELLING + ("" if is_empty.any() else "; a target of 0 gives a category no weight")
        if set(map(str, unlisted)) & set(map(str, margin.levels)):
            advice = "These labels differ in type; make both text, as with astype(str)"
        message = f"margin {margin.name!r}: {', and '.join(problems)}. {advice}"
        labels = np.array(margin.labels, dtype=object)[is_empty]
        raise MarginError(message, [margin.name], dict.fromkeys(labels, 0.0))


def known_margins(frame: Any, margins: Any) -> list[KnownMargin]:
    """Read a model's `margins`, which is a mapping like `reweight`'s `means`."""
    if not (parsed := parse_margins(frame, margins, "margins")):
        raise InputError("margins is empty")
    return [as_shares(each, "margins") for each in parsed]


def known_conditions(frame: Any, margins: Any) -> tuple[Array, list[Any]]:
    """Return independent columns x − known mean, and the frame's columns that they use.

    Rows with a missing value are NaN.
    """
    parsed = known_margins(frame, margins)
    matrix = np.hstack([_deviations(frame, margin) for margin in parsed])
    is_complete = ~np.isnan(matrix).any(axis=1)
    matrix[~is_complete] = np.nan
    used = list(dict.fromkeys(column for margin in parsed for column in margin.columns))
    if not is_complete.any():
        raise InputError(f"margins: no row has a value in each of {listed(used)}")
    labels = np.array([label for margin in parsed for label in margin.labels], dtype=object)
    known = np.concatenate([margin.values for margin in parsed])
    return matrix[:, _informative(matrix[is_complete], known, labels)], used


def _deviations(frame: Any, margin: KnownMargin) -> Array:
    if not margin.is_categorical:
        return numbers(frame, margin.columns[0], "margins")[:, None] - margin.values
    codes = margin.codes(frame)
    indicators = codes[:, None] == np.arange(len(margin.values))
    check_categories(margin, indicators.sum(axis=0), margin.unlisted(frame))
    return np.where(codes[:, None] == MISSING, np.nan, indicators - margin.values)


def _informative(deviations: Array, known: Array, labels: Array) -> Array:
    """Return the columns that the others do not imply. Refuse means that the rows contradict."""
    low, high = deviations.min(axis=0), deviations.max(axis=0)
    is_met = np.maximum(-low, high) <= 1e-12 * np.abs(known)
    if (is_outside := ((low >= 0) | (high <= 0)) & ~is_met).any():
        j = int(is_outside.argmax())
        raise InputError(
            f"margins: the known mean of {labels[j]!r}, {known[j]:.9g}, is not strictly between "
            f"its smallest and largest value, {low[j] + known[j]:.9g} and {high[j] + known[j]:.9g}"
        )
    varying = np.flatnonzero(~is_met)
    if not varying.size:
        return varying
    scaled = deviations[:, varying] / (high - low)[varying]
    centred = scaled - scaled.mean(axis=0)
    kept = independent_columns(centred.T @ centred)
    slopes = np.linalg.lstsq(centred[:, kept], centred)[0]
    misses = np.abs(scaled.mean(axis=0) - scaled[:, kept].mean(axis=0) @ slopes)
    if misses.max() > 1e-6:
        worst = int(misses.argmax())
        involved = sorted([worst, *kept[np.abs(slopes[:, worst]) > 1e-6]])
        raise InputError(
            f"margins: {listed(labels[varying[involved]])} obey a linear relation in the sample "
            "that their known means break"
        )
    return varying[kept]
