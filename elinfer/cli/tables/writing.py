"""Write a table back with one more column."""

import csv
import math
import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from elinfer.cli.tables import numbers, workbook
from elinfer.cli.tables.delimited import NOT_TEXT, TextOrigin
from elinfer.cli.tables.table import Column, Table
from elinfer.cli.tables.typed import PARQUET_SUFFIXES, ArrowOrigin
from elinfer.errors import ElinferWarning, InputError
from elinfer.files import atomic_path

_SHEET_ROWS, _SHEET_COLUMNS = 2**20, 2**14
# Codes such as 007 and +4420, and identifiers with more digits than a float keeps.
_CODE = r"^\s*(?:[0+]\d|\d{16,}\s*$)"


def write_with_column(
    table: Table, path: str | os.PathLike[str], name: str, values: ArrayLike
) -> None:
    """Write every row and column of a table, and `values`: one for each row, NaN for none.

    The suffix of `path` gives the format. In the format that was read, the rest of the file stays
    as it was; only a workbook's formulas become their saved values, if they have any.
    """
    added = np.asarray(values, dtype=float)
    if added.shape != table.lines.shape:
        raise ValueError(f"{added.size} values were given for {len(table.lines)} rows")
    if table.has(name):
        raise InputError(f"{table.name} already has a column {name!r}; choose another name")
    suffix, origin = Path(path).suffix.lower(), table.origin
    if suffix in NOT_TEXT or os.fspath(path) == "-":
        raise InputError(f"cannot write {path}: name a .csv, .tsv, .parquet or .xlsx file")
    if suffix in workbook.SUFFIXES and suffix != ".xlsx":
        raise InputError(f"cannot write {path}: the only kind of workbook written is .xlsx")
    is_sheet = isinstance(origin, workbook.SheetOrigin)
    if is_sheet and Path(path).exists() and origin.path.samefile(path):
        raise InputError(f"cannot write over {path}: its formulas and charts would be lost")
    with atomic_path(path) as scratch:
        if suffix in PARQUET_SUFFIXES:
            _write_parquet(_typed(table, name, added), scratch)
        elif suffix == ".xlsx" and is_sheet and origin.path.suffix.lower() in (".xlsx", ".xlsm"):
            _extend_workbook(table, name, added, scratch)
        elif suffix == ".xlsx":
            _write_workbook(_typed(table, name, added), scratch)
        elif not isinstance(origin, TextOrigin):
            _write_text(_inert_rows(_typed(table, name, added)), scratch, suffix)
        elif _keeps_separator(table, suffix):
            scratch.write_bytes(origin.with_column(name, _as_text(table, added)))
        else:
            cells = [*(column.cells for column in table.columns), _as_text(table, added)]
            names = [*(column.name for column in table.columns), name]
            _write_text(_rows(pa.table(cells, names=names)), scratch, suffix)


def _keeps_separator(table: Table, suffix: str) -> bool:
    if table.separator != "\t":
        return suffix != ".tsv"
    return suffix != ".csv" or Path(table.name).suffix.lower() == ".csv"


def _as_text(table: Table, values: np.ndarray) -> list[str]:
    # Semicolons with nothing but whole numbers come from a spreadsheet that expects commas.
    marks = table.decimal_marks or {"," if table.separator == ";" else "."}
    decimal = table.options.decimal or ("," if marks == {","} else ".")
    return [
        "" if math.isnan(each) else repr(each).replace(".", decimal) for each in values.tolist()
    ]


def _typed(table: Table, name: str, values: np.ndarray) -> pa.Table:
    if isinstance(table.origin, ArrowOrigin):
        data = table.origin.data
        padded = np.full(data.num_rows, np.nan)
        padded[table.lines - 1] = values
        return data.append_column(name, pa.array(padded, from_pandas=True))
    columns = [_typed_cells(table, column) for column in table.columns]
    names = [column.name for column in table.columns]
    return pa.table([*columns, pa.array(values, from_pandas=True)], names=[*names, name])


def _typed_cells(table: Table, column: Column) -> pa.Array:
    """Return numbers where that loses nothing, and otherwise the text as it stands."""
    codes = numbers.matches(column.cells, _CODE)
    if not codes.any() and numbers.nearly_numbers(column.cells).any():
        try:
            values = table.floats(column)
        except InputError:
            return column.cells
        cells = pa.array(values, from_pandas=True)
        is_whole = np.all(np.isnan(values) | (values == values.round()) & (abs(values) < 2**53))
        return cells.cast(pa.int64()) if is_whole else cells
    return column.cells


def _rows(data: pa.Table) -> Any:
    yield data.column_names
    for batch in data.to_batches(max_chunksize=2**14):
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _write_parquet(data: pa.Table, path: Path) -> None:
    from pyarrow.parquet import write_table

    with path.open("wb") as file:
        write_table(data, file)


def _write_text(rows: Iterable[Any], path: Path, suffix: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter="\t" if suffix == ".tsv" else ",").writerows(rows)


def _inert_rows(data: pa.Table) -> Any:
    """Keep a spreadsheet from running what was text as a formula when it opens the CSV file."""
    count = 0
    for row in _rows(data):
        marks = list(map(_looks_like_formula, row))
        count += sum(marks)
        yield [f"'{cell}" if mark else cell for cell, mark in zip(row, marks, strict=True)]
    if count:
        message = (
            f"an apostrophe was put before text that a spreadsheet would run as a formula "
            f"(cells: {count:,}); .xlsx and .parquet files keep it as it was"
        )
        warnings.warn(message, ElinferWarning, stacklevel=2)


def _looks_like_formula(cell: Any) -> bool:
    has_sign = isinstance(cell, str) and len(cell) > 1 and cell[0] in "=+-@\t\r"
    return has_sign and not numbers.is_number(cell)


def _extend_workbook(table: Table, name: str, values: np.ndarray, path: Path) -> None:
    from openpyxl import load_workbook
    from openpyxl.cell import MergedCell

    origin = table.origin
    # Formulas would be saved without their values, and other programs would read empty cells.
    book = load_workbook(origin.path, data_only=True)
    sheet, free, replaced = book[origin.sheet], origin.free_column, 0
    for title, formula in _formulas(origin.path):
        cell = book[title].cell(formula.row, formula.column)
        if cell.value is not None:
            replaced += 1
        elif not isinstance(cell, MergedCell):
            cell.value = formula.value
        if title == origin.sheet:
            free = max(free, formula.column + 1)
    if replaced:
        message = f"the output has the saved values in place of formulas (cells: {replaced:,})"
        warnings.warn(message, ElinferWarning, stacklevel=2)
    if origin.header is not None:
        _set(sheet.cell(origin.header, free), name)
    for row, value in zip(table.lines.tolist(), values.tolist(), strict=True):
        _set(sheet.cell(row, free), value)
    book.save(path)


def _formulas(path: Path) -> Iterable[tuple[str, Any]]:
    """Yield each cell that holds a formula, with the name of its sheet."""
    from openpyxl import load_workbook

    with path.open("rb") as file:
        for sheet in load_workbook(file, read_only=True).worksheets:
            sheet.reset_dimensions()  # Some programs state a wrong size.
            for row in sheet.rows:
                yield from ((sheet.title, cell) for cell in row if cell.data_type == "f")


def _write_workbook(data: pa.Table, path: Path) -> None:
    from openpyxl import Workbook

    if data.num_rows >= _SHEET_ROWS or data.num_columns > _SHEET_COLUMNS:
        raise InputError("the table is too large for a sheet; write a .csv or .parquet file")
    book = Workbook()
    sheet = book.worksheets[0]
    for row, cells in enumerate(_rows(data), 1):
        for column, value in enumerate(cells, 1):
            _set(sheet.cell(row, column), value)
    book.save(path)


def _set(cell: Any, value: Any) -> None:
    from openpyxl.utils.exceptions import IllegalCharacterError

    if isinstance(value, float) and not math.isfinite(value):
        value = None if math.isnan(value) else str(value)
    if getattr(value, "tzinfo", None) or (isinstance(value, int) and abs(value) >= 10**15):
        value = str(value)
    try:
        cell.value = value
    except (IllegalCharacterError, ValueError):
        raise InputError(
            f"a sheet cannot hold {value!r:.40}; write a .csv or .parquet file"
        ) from None
    if isinstance(value, str):
        cell.data_type = "s"  # Not a formula, even if it starts with "=".
