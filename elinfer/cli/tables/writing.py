"""Write a table back with one more column."""

import csv
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike

from elinfer.cli.tables import numbers, workbook
from elinfer.cli.tables.delimited import TextOrigin
from elinfer.cli.tables.table import Column, Table
from elinfer.cli.tables.typed import PARQUET_SUFFIXES, ArrowOrigin
from elinfer.errors import InputError
from elinfer.files import atomic_path

_SHEET_ROWS, _SHEET_COLUMNS = 2**20, 2**14
# Codes such as 007, and identifiers with more digits than a float keeps.
_CODE = r"^\s*(?:0\d|\d{16,}\s*$)"


def write_with_column(
    table: Table, path: str | os.PathLike[str], name: str, values: ArrayLike
) -> None:
    """Write every row and column of a table, and `values`: one for each row, NaN for none.

    The suffix of `path` gives the format. In the format that was read, the rest of the file stays
    as it was; only a workbook's formulas become their values.
    """
    added = np.asarray(values, dtype=float)
    if added.shape != table.lines.shape:
        raise ValueError(f"{added.size} values were given for {len(table.lines)} rows")
    if table.has(name):
        raise InputError(f"{table.name} already has a column {name!r}; choose another name")
    suffix, origin = Path(path).suffix.lower(), table.origin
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
        elif isinstance(origin, TextOrigin) and (suffix != ".tsv" or origin.separator == "\t"):
            scratch.write_bytes(origin.with_column(name, _as_text(table, added)))
        else:
            _write_text(_typed(table, name, added), scratch, "\t" if suffix == ".tsv" else ",")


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


def _write_text(data: pa.Table, path: Path, separator: str) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, delimiter=separator)
        writer.writerows([_inert(cell) for cell in row] for row in _rows(data))


def _inert(cell: Any) -> Any:
    """Keep a spreadsheet from running text as a formula when it opens the CSV file."""
    is_formula = isinstance(cell, str) and len(cell) > 1 and cell[0] in "=+-@\t\r"
    return f"'{cell}" if is_formula and not numbers.is_number(cell) else cell


def _extend_workbook(table: Table, name: str, values: np.ndarray, path: Path) -> None:
    from openpyxl import load_workbook

    origin = table.origin
    # Formulas would be saved without their values, and other programs would read empty cells.
    book = load_workbook(origin.path, data_only=True)
    sheet = book[origin.sheet]
    if origin.header is not None:
        _set(sheet.cell(origin.header, origin.free_column), name)
    for row, value in zip(table.lines.tolist(), values.tolist(), strict=True):
        _set(sheet.cell(row, origin.free_column), value)
    book.save(path)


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
