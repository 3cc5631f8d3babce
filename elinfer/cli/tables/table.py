"""A table's cells, and their reading as numbers or labels, with errors that name the cell."""

import difflib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from elinfer.cli.options import TableOptions
from elinfer.cli.tables import numbers
from elinfer.errors import InputError

_MISSING = ["na", "n/a", "nan", "<na>", "null", ".", "#n/a", "#div/0!", "#value!", "#num!", "#ref!"]
_BOOLEANS = pa.array(["false", "true"])
_NAMES_SHOWN = 12
_ROWS_SEARCHED = 10
_ENOUGH_NUMBERS = 20


def clean(text: str) -> str:
    """Return a name or a label without stray spaces, and with accents composed."""
    return unicodedata.normalize("NFC", " ".join(text.replace("\0", "").split()))


def loosely(text: str) -> str:
    """Return what two spellings of one name have in common."""
    return unicodedata.normalize("NFKC", clean(text)).casefold().rstrip(".")


@dataclass(frozen=True)
class Column:
    """A name, which may be empty, and cells: text as it stands in the file, or typed values."""

    name: str
    cells: pa.Array
    #: In a workbook, the values of the cells that are stored as numbers, and NaN for the others.
    stored: np.ndarray | None = None

    @property
    def is_text(self) -> bool:
        return self.cells.type in (pa.string(), pa.large_string())


@dataclass
class Table:
    """The data rows of a file. Columns are found by name, in any letter case."""

    name: str
    columns: list[Column]
    #: The place of each row in the file, from 1, and the word for it.
    lines: np.ndarray
    unit: str
    options: TableOptions
    separator: str | None = None
    #: What the reader keeps so that the file can be written back.
    origin: Any = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if not len(self.lines):
            raise InputError(f"{self.name} has no data rows")

    @property
    def names(self) -> list[str]:
        """The names of the columns that have one."""
        return [column.name for column in self.columns if column.name]

    def has(self, name: str) -> bool:
        """Say whether a name matches any column."""
        return loosely(name) in self._by_name

    def check_distinct(self, names: Iterable[str]) -> None:
        """Refuse names of which two match the same column."""
        seen = set()
        for name in names:
            if id(column := self.column(name)) in seen:
                raise InputError(f"the column {column.name!r} is named twice in the arguments")
            seen.add(id(column))

    def numeric_names(self, besides: Iterable[str] = ()) -> list[str]:
        """Return the names of the columns that hold numbers, apart from some."""
        left_out = {id(self.column(name)) for name in besides}
        named = (each for each in self.columns if each.name and id(each) not in left_out)
        return [column.name for column in named if self._holds_numbers(column)]

    def frame(
        self,
        names: Sequence[str] | None = None,
        *,
        numeric: Iterable[str] = (),
        text: Iterable[str] = (),
        missing: str = "raise",
    ) -> pd.DataFrame:
        """Return columns under the names asked for, with the file's lines as the index.

        Those in `numeric` must hold numbers, those in `text` are labels, and the others are what
        most of their cells are. A missing cell is refused, or is NaN with ``missing="drop"``.
        """
        numeric, text, values = set(numeric), set(text), {}
        for name in self.names if names is None else names:
            column = self.column(name)
            is_numeric = name in numeric or (name not in text and self._holds_numbers(column))
            values[name] = self.floats(column) if is_numeric else self.labels(column)
        for name, cells in values.items():
            if missing == "raise" and (absent := pd.isna(cells)).any():
                fix = "is a missing value; --missing drop leaves such rows out"
                raise self._cell_error(self.column(name), int(absent.argmax()), fix)
        frame = pd.DataFrame(values, index=pd.Index(self.lines, name=self.unit))
        self._refuse_sums(frame)
        return frame

    def column(self, name: str) -> Column:
        """Return the one column that a name matches."""
        found = self._by_name.get(loosely(name), [])
        found = [column for column in found if column.name == clean(name)] or found
        if len(found) > 1:
            raise InputError(f"{self.name} has {len(found)} columns named {name!r}; rename one")
        if found:
            return found[0]
        shown = ", ".join(map(repr, self.names[:_NAMES_SHOWN]))
        shown += ", ..." if len(self.names) > _NAMES_SHOWN else ""
        close = difflib.get_close_matches(name, self.names, 1)
        hint = f"; did you mean {close[0]!r}?" if close else ""
        for row, line in enumerate(self.lines[:_ROWS_SEARCHED]):
            if any(loosely(str(each.cells[row])) == loosely(name) for each in self.columns):
                hint = f"; if {self.unit} {line} holds the names, pass --header {line}"
                break
        raise InputError(f"{self.name} has no column {name!r}; its columns are {shown}{hint}")

    def floats(self, column: Column) -> np.ndarray:
        """Return a column's numbers, with NaN where one is missing. True and false are 1 and 0."""
        values = self._quick_numbers(column)
        if values is None:
            values = self._parse(column)
        if (infinite := np.isinf(values)).any():
            raise self._cell_error(column, int(infinite.argmax()), "is infinite")
        return values

    def labels(self, column: Column) -> np.ndarray:
        """Return a column's cells as text, with None where one is missing."""
        encoded = self._text(column).dictionary_encode()
        codes = encoded.indices.fill_null(-1).to_numpy()
        labels = [clean(label) for label in encoded.dictionary.to_pylist()]
        first: dict[str, int] = {}
        for code, label in enumerate([] if self.options.exact_labels else labels):
            other = first.setdefault(loosely(label), code)
            if labels[other] != label:
                line = self.lines[np.argmax(codes == other)]
                problem = (
                    f"is nearly {labels[other]!r} of {self.unit} {line}; "
                    "spell them alike, or pass --exact-labels if they do differ"
                )
                raise self._cell_error(column, int(np.argmax(codes == code)), problem)
        return np.array([*labels, None], dtype=object)[codes]

    @cached_property
    def _by_name(self) -> dict[str, list[Column]]:
        found: dict[str, list[Column]] = {}
        for column in self.columns:
            if column.name:
                found.setdefault(loosely(column.name), []).append(column)
        return found

    @cached_property
    def _missing_marks(self) -> pa.Array:
        marks = _MISSING if self.options.na_values is None else self.options.na_values
        return pa.array(["", *(mark.lower() for mark in marks)])

    @cached_property
    def decimal_marks(self) -> set[str]:
        """The decimal marks that the columns of numbers are proved to use."""
        marks: set[str] = set()
        for column in self.columns:
            if column.is_text and any(
                numbers.holds(column.cells, each) for each in {*".,"} - marks
            ):
                cells = self._unstored_text(column)
                readings = numbers.Readings.of(cells)
                if readings.either.sum() == len(cells) - cells.null_count:
                    marks |= set(readings.proofs)
        return marks

    def _text(self, column: Column) -> pa.Array:
        """Return the cells as trimmed text, and null where they are missing."""
        try:
            cells = pc.utf8_trim_whitespace(pc.cast(column.cells, pa.large_string()))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            kind = column.cells.type
            raise InputError(f"{self.name}: column {column.name!r} holds {kind}") from None
        return pc.if_else(pc.is_in(pc.utf8_lower(cells), self._missing_marks), None, cells)

    def _unstored_text(self, column: Column) -> pa.Array:
        cells = self._text(column)
        return cells if column.stored is None else pc.if_else(np.isnan(column.stored), cells, None)

    def _quick_numbers(self, column: Column) -> np.ndarray | None:
        """Return the values of a column that can be read in only one way."""
        if self.options.na_values:
            return None
        if column.stored is not None:
            return None if np.isnan(column.stored).any() else column.stored
        if not column.is_text:
            return numbers.plain_floats(column.cells)
        if self.options.decimal == ",":
            return None
        values = numbers.plain_floats(column.cells)
        if values is None or self.separator == "," or self.options.decimal:
            return values
        # Only 1.234 could also mean 1234, and one cell of another form rules that out.
        certain = (abs(values) < 1) & (values != 0) | (values != values.round(3))
        if (certain & np.isfinite(values)).any() or not numbers.holds(column.cells, "."):
            return values
        return (
            values
            if numbers.guess_decimal(".", self.decimal_marks, self.separator) == "."
            else None
        )

    def _holds_numbers(self, column: Column) -> bool:
        if numbers.plain_floats(column.cells) is not None:
            return True
        if not column.is_text:
            return False
        cells = self._text(column).drop_null()
        first = cells[:_ENOUGH_NUMBERS].to_pylist()
        if first and (all(map(numbers.is_number, first)) or _booleans(cells) is not None):
            return True
        found = numbers.Readings.of(cells).either | numbers.nearly_numbers(cells)
        return bool(2 * found.sum() > len(cells))

    def _parse(self, column: Column) -> np.ndarray:
        cells = self._unstored_text(column)
        values = _booleans(cells)
        if values is None:
            readings = numbers.Readings.of(cells)
            present = cells.is_valid().to_numpy(zero_copy_only=False)
            if (bad := present & ~readings.either).any():
                raise self._not_a_number(column, int(bad.argmax()))
            is_typed = not column.is_text
            decimal = "." if is_typed else self.options.decimal or self._decimal(column, readings)
            if (bad := present & ~readings.valid[decimal]).any():
                problem = f"is not a number with the decimal mark {decimal!r}"
                raise self._cell_error(column, int(bad.argmax()), problem)
            values = numbers.to_floats(cells, decimal)
        if column.stored is None:
            return values
        marked = self._text(column).is_null().to_numpy(zero_copy_only=False)
        return np.where(np.isnan(column.stored) | marked, values, column.stored)

    def _decimal(self, column: Column, readings: numbers.Readings) -> str:
        if proofs := readings.proofs:
            return min(proofs, key=proofs.__getitem__)
        cells = self._unstored_text(column)
        decimals = set()
        for mark in ".,":
            if (marked := numbers.matches(cells, re.escape(mark))).any():
                row = int(marked.argmax())
                decimals.add(numbers.guess_decimal(mark, self.decimal_marks, self.separator))
        if None in decimals or len(decimals) > 1:
            problem = (
                "could hold a decimal mark or a thousands mark; pass --decimal . or --decimal ,"
            )
            raise self._cell_error(column, row, problem)
        return next(iter(decimals), None) or "."

    def _not_a_number(self, column: Column, row: int) -> InputError:
        hint = ""
        is_words = not any(numbers.is_number(str(each.cells[row]).strip()) for each in self.columns)
        if is_words and self._holds_numbers(column):
            if row == 0:
                hint = "; pass --skip-rows 1 if this row holds units, "
                hint += f"or --header {self.lines[0]} if it holds the names"
            elif row == len(self.lines) - 1:
                hint = "; --skip-footer leaves out notes below the data"
        return self._cell_error(column, row, f"is not a number{hint}")

    def _cell_error(self, column: Column, row: int, problem: str) -> InputError:
        value = column.cells[row].as_py()
        if column.stored is not None and not np.isnan(column.stored[row]):
            value = column.stored[row]
        text = "" if value is None else str(value).strip()
        # The reader of workbooks gives errors such as #DIV/0! as empty cells.
        empty = "an empty cell" if column.stored is None else "an empty or error cell"
        shown = repr(text if len(text) <= 40 else text[:40] + "...") if text else empty
        place = f"{self.name}, {self.unit} {self.lines[row]}, column {column.name!r}"
        return InputError(f"{place}: {shown} {problem}")

    def _refuse_sums(self, frame: pd.DataFrame) -> None:
        """Refuse a last row of sums that has no label to give it away."""
        if self.options.keep_totals or not self.origin or not self.origin.is_laid_out:
            return
        values = frame.select_dtypes("float").to_numpy()
        rest, last = np.nan_to_num(values[:-1]), values[-1]
        is_sum = np.isclose(rest.sum(axis=0), last, rtol=1e-6, atol=0)
        stands_out = (np.count_nonzero(rest, axis=0) >= 4) & (abs(last) > abs(rest)).all(axis=0)
        if is_sum.all() and stands_out.any():
            raise totals_error(self.name, self.unit, self.lines[-1], "holds the sums of the others")


def totals_error(name: str, unit: str, line: int, evidence: str) -> InputError:
    """Return the refusal of a row that summarizes the others."""
    return InputError(
        f"{name}, {unit} {line} {evidence}, like a row of totals; remove it, "
        "leave out a last row with --skip-footer 1, or read it as data with --keep-totals"
    )


def _booleans(cells: pa.Array) -> np.ndarray | None:
    codes = pc.index_in(pc.utf8_lower(cells), _BOOLEANS)
    return numbers.plain_floats(codes) if codes.null_count == cells.null_count else None
