"""A file of known margins, matched to the columns and the categories of the data."""

import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from elinfer.cli.options import TableOptions
from elinfer.cli.tables import Table, numbers, read_table
from elinfer.cli.tables.table import clean, loosely
from elinfer.errors import InputError

_VARIABLE, _LEVEL = ("variable", "column", "margin"), ("level", "category")
#: For each name of a column of values: the argument that it fills, and its unit.
_VALUES = {
    "total": ("totals", 1), "count": ("totals", 1), "mean": ("means", 1), "share": ("means", 1),
    "proportion": ("means", 1), "percent": ("means", 100),
}  # fmt: skip
_SHARES, _PERCENT_SIGN = ("share", "proportion", "percent"), r"\d\s*%\s*$"
_CROSS = "*"
_SUMS = ("total", "sum", "all")


class Entry(NamedTuple):
    place: str
    kind: str
    variable: str
    level: str | None
    value: Any


@dataclass
class Margins:
    """The arguments of `reweight`, with the data's columns that they use."""

    stated: dict[str, Any] = field(default_factory=dict)
    numbers: list[str] = field(default_factory=list)
    categories: list[str] = field(default_factory=list)


def read_margins(path: str, data: Table, options: TableOptions) -> Margins:
    """Read a table with one target a row, or a JSON object with totals, means and population."""
    is_json = Path(path).suffix.lower() == ".json"
    margins, spellings = Margins(), _Spellings(data)
    entries = list((_json_entries if is_json else _table_entries)(path, options))
    for position, entry in enumerate(entries):
        if _is_population(entry, data):
            if not is_json:
                _check_not_a_footer(entry, entries[:position])
            home, key = margins.stated, "population"
        elif entry.level is None:
            home, key = margins.stated.setdefault(entry.kind, {}), data.column(entry.variable).name
            margins.numbers.append(key)
        else:
            columns, key = spellings.cell(entry)
            variable = columns if len(columns) > 1 else columns[0]
            home = margins.stated.setdefault(entry.kind, {}).setdefault(variable, {})
            margins.categories += columns
            if loosely(entry.level) in _SUMS and not spellings.is_known(columns[0], key):
                _check_sum(entry, home)
                continue
        if not isinstance(home, dict) or (entry.level is None and isinstance(home.get(key), dict)):
            raise InputError(
                f"{entry.place}: {entry.variable!r} is given both with and without a level; "
                "if a label such as NA is a level, pass --na-values with nothing after it"
            )
        if key in home:
            level = "" if entry.level is None else f", level {entry.level!r},"
            raise InputError(
                f"{entry.place}: {entry.variable!r}{level} is given twice; "
                "each row of a category needs a level of its own"
            )
        home[key] = entry.value
    if not margins.stated:
        raise InputError(f"{path} gives no margins")
    return margins


def _is_population(entry: Entry, data: Table) -> bool:
    is_named = loosely(entry.variable) in ("population", "total") and entry.level is None
    return is_named and (entry.kind == "population" or not data.has(entry.variable))


def _check_not_a_footer(entry: Entry, above: list[Entry]) -> None:
    """Refuse a row named Total that adds up several margins, which is no population's size."""
    is_one_category = len({each.variable for each in above}) == 1 and above[0].level is not None
    is_sum = math.isclose(sum(each.value for each in above), entry.value, rel_tol=1e-6)
    if loosely(entry.variable) == "total" and is_sum and not is_one_category:
        raise InputError(
            f"{entry.place}: {entry.variable!r} adds up the margins above it; remove the row or, "
            "if it is the sum of the weights, name it population"
        )


def _check_sum(entry: Entry, above: Any) -> None:
    """Check a row that only adds up the levels above it."""
    values: list[Any] = [entry.value, *above.values()] if isinstance(above, dict) else [None]
    if not all(isinstance(each, int | float) for each in values):
        raise InputError(f"{entry.place}: the values of {entry.variable!r} must be numbers")
    # Published tables round each level, so their sums are seldom exact.
    if abs(sum(values[1:]) - entry.value) > 0.01 * abs(entry.value):
        raise InputError(
            f"{entry.place}: {entry.level!r} is {entry.value:.10g}, but the levels of "
            f"{entry.variable!r} above it sum to {sum(values[1:]):.10g}"
        )


def other_file(options: TableOptions) -> TableOptions:
    """Keep the options that describe the user's locale, and not those of one file's layout."""
    return replace(options, separator=None, sheet=None, header=None, skip_rows=0, skip_footer=0)


def _table_entries(path: str, options: TableOptions) -> Iterator[Entry]:
    table = read_table(path, replace(other_file(options), keep_totals=True))
    variable, level = (next(filter(table.has, names), None) for names in (_VARIABLE, _LEVEL))
    values = list(filter(table.has, _VALUES))
    if variable is None or not values:
        raise InputError(
            f"{table.name} needs the columns variable, level, and one of {', '.join(_VALUES)}; "
            f"it has {', '.join(table.names)}"
        )
    # Two variables may spell their levels alike but for the case.
    table.options = replace(table.options, exact_labels=True)
    table, has_sign = _without_percent_signs(table)
    texts = [variable] if level is None else [variable, level]
    frame = table.frame([*texts, *values], numeric=values, text=texts, missing="drop")
    frame[variable] = frame[variable].ffill()  # Spreadsheets name a variable on its first row.
    for line, row, is_percent in zip(frame.index, frame.to_dict("records"), has_sign, strict=True):
        place, given = f"{table.name}, {table.unit} {line}", [v for v in values if pd.notna(row[v])]
        if pd.isna(row[variable]) or len(given) != 1:
            raise InputError(f"{place} needs a variable and one value, in {' or '.join(values)}")
        kind, unit = _VALUES[given[0]]
        label = None if level is None or pd.isna(row[level]) else row[level]
        yield Entry(
            place, kind, row[variable], label, row[given[0]] / (100 if is_percent else unit)
        )


def _without_percent_signs(table: Table) -> tuple[Table, np.ndarray]:
    """Return the table with 60 for a share of 60%, and which rows had the sign."""
    columns, has_sign = [], np.zeros(len(table.lines), dtype=bool)
    for column in table.columns:
        cells = column.cells
        if column.is_text and loosely(column.name) in _SHARES:
            is_signed = numbers.matches(cells, _PERCENT_SIGN)
            cells = pc.if_else(is_signed, pc.replace_substring(cells, "%", ""), cells)
            has_sign |= is_signed
        columns.append(replace(column, cells=cells))
    return replace(table, columns=columns), has_sign


def _json_entries(path: str, options: TableOptions) -> Iterator[Entry]:
    try:
        stated = json.loads(Path(path).read_text(options.encoding), object_pairs_hook=tuple)
    except (ValueError, LookupError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}") from None
    for kind, margins in stated if isinstance(stated, tuple) else [(None, None)]:
        if kind == "population":
            yield Entry(path, kind, kind, None, margins)
            continue
        if kind not in ("totals", "means") or not isinstance(margins, tuple):
            raise InputError(f'{path} must be an object with "totals", "means" or "population"')
        for variable, values in margins:
            for level, value in values if isinstance(values, tuple) else [(None, values)]:
                yield Entry(path, kind, variable, level, value)


class _Spellings:
    """Finds the data's spelling of a category: in another letter case, or 1.0 for 1."""

    def __init__(self, data: Table) -> None:
        self._data = data
        self._known: dict[str, dict[Any, str]] = {}

    def cell(self, entry: Entry) -> tuple[tuple[str, ...], Any]:
        """Return the columns of an entry, and its category."""
        names, levels = [entry.variable], [str(entry.level)]
        if not self._data.has(entry.variable):
            names, levels = entry.variable.split(_CROSS), levels[0].split(_CROSS)
        columns = tuple(self._data.column(name).name for name in names)
        if len(levels) != len(columns):
            raise InputError(
                f"{entry.place}: {entry.variable!r} needs {len(columns)} levels joined by {_CROSS}"
            )
        cell = tuple(map(self.label, columns, levels))
        return columns, cell if len(cell) > 1 else cell[0]

    def is_known(self, column: str, label: Any) -> bool:
        return label in self._known[column]

    def label(self, column: str, level: str) -> str:
        if column not in self._known:
            seen = pd.Series(self._data.labels(self._data.column(column))).dropna().unique()
            self._known[column] = {_key(each): each for each in seen} | {
                each: each for each in seen
            }
        known = self._known[column]
        return known.get(clean(level)) or known.get(_key(level)) or clean(level)


def _key(label: str) -> tuple[Any]:
    try:
        return (float(label),)
    except ValueError:
        return (loosely(label),)


def respelled(labels: Any, data: Table, column: str) -> Any:
    """Return another file's labels as the data spell them."""
    spellings = _Spellings(data)
    return labels.map({each: spellings.label(column, each) for each in labels.dropna().unique()})
