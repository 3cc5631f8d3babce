"""Write a table back with more columns, changing none of its cells."""

import datetime
import math
import re
import warnings
import zipfile
from collections.abc import Collection, Mapping
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from elinfer.errors import ElinferWarning, InputError
from elinfer.files import atomic_path
from elinfer.table_files.datafile import DataFile
from elinfer.table_files.delimited import COMPRESSED
from elinfer.table_files.numbers import matches
from elinfer.table_files.opening import NOT_TEXT, PARQUET, to_pandas
from elinfer.table_files.times import clock_text
from elinfer.table_files.workbook import SheetOrigin

_SHEET_ROWS, _SHEET_COLUMNS, _SHEET_CHARACTERS = 2**20, 2**14, 2**15 - 1
# Characters that XML forbids, and text that spreadsheets read as the escape of one.
_NOT_IN_A_SHEET = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]|_x[0-9A-Fa-f]{4}_")
_FORMULA = r"(?s)^\s*(?:=.|[-+@].*(?:[A-Za-z]\(|\|.*!))"


def write_with_columns(
    file: DataFile, path: str, columns: Mapping[str, Any], text: Collection[str] = ()
) -> None:
    """Write every row and column of a file, and more columns: a number or NaN for each row.

    The suffix of `path` gives the format. The columns in `text` are known to hold labels.
    """
    numbers = {name: np.asarray(values, dtype=float) for name, values in columns.items()}
    added = pd.DataFrame(numbers, file.cells.index)
    suffix, origin = Path(path).suffix.lower(), file.origin
    for name in filter(file.has, columns):
        raise InputError(f"{file.name} already has a column {name!r}; choose another name")
    if path == "-" or suffix in {*NOT_TEXT, *COMPRESSED} - {*PARQUET, ".xlsx"}:
        raise InputError(f"cannot write {path}: name a .csv, .tsv, .parquet or .xlsx file")
    is_sheet = isinstance(origin, SheetOrigin)
    if is_sheet and Path(path).exists() and origin.path.samefile(path):
        raise InputError(f"cannot write over {path}: its formulas and charts would be lost")
    with atomic_path(path) as scratch:
        if suffix in PARQUET:
            _write_parquet(file, added, text, scratch)
        elif suffix != ".xlsx":
            _write_text(file, added, scratch)
        elif is_sheet and origin.path.suffix.lower() in (".xlsx", ".xlsm"):
            _save(_extended_workbook(file, added), scratch)
        else:
            own = [*_typed_columns(file, text), *(added[name] for name in added)]
            _save(_new_workbook(file, own), scratch)


def _typed_columns(file: DataFile, text: Collection[str] = ()) -> list[pd.Series]:
    """Return the columns with the file's types. Delimited text gives numbers where it can."""
    if isinstance(file.origin, pa.Table):
        return [column for _, column in to_pandas(file.origin).items()]
    # A code such as -99 is a cell like any other here, even if it stands for a missing value.
    file, columns = replace(file, options=replace(file.options, na_values=None)), []
    for column in file.columns:
        is_untyped = file.separator is not None and column.name not in text
        has_digits = is_untyped and matches(file.text(column), r"\d").any()
        if has_digits and (values := file.lossless_floats(column)) is not None:
            column = pd.Series(values, column.index, name=column.name).convert_dtypes()
        columns.append(column.mask(column == "") if column.dtype == object else column)
    return columns


def _write_parquet(file: DataFile, added: pd.DataFrame, text: Collection[str], path: Path) -> None:
    from pyarrow.parquet import write_table

    if isinstance(data := file.origin, pa.Table):
        added = added.reindex(range(1, len(data) + 1))
    else:
        columns = _typed_columns(file, text)
        # A column of Parquet has one type, and text can hold any mixture.
        kinds = ({type(cell) for cell in column.dropna()} for column in columns)
        is_mixed = [len(kind) > 1 and kind != {int, float} for kind in kinds]
        arrays = [
            x.astype("string") if mixed else x for x, mixed in zip(columns, is_mixed, strict=True)
        ]
        data = pa.table(list(map(pa.array, arrays)), names=list(file.cells))
    for name, column in added.items():
        data = data.append_column(name, pa.array(column))
    with path.open("wb") as out:
        write_table(data, out)


def _write_text(file: DataFile, added: pd.DataFrame, path: Path) -> None:
    separator = "\t" if path.suffix.lower() == ".tsv" else ","
    if file.separator is None:
        columns = _typed_columns(file)
        problem = "would run as a formula from a text file; write a .xlsx or .parquet file"
        for column in columns:
            cells = pd.concat([pd.Series([column.name], ["of names"]), file.text(column)])
            cells = cells.rename(column.name).astype("string")
            file.refuse(cells, matches(cells, _FORMULA), problem)
        columns = [_with_clocks(column) for column in columns]
    else:
        # Semicolons with nothing but whole numbers come from a spreadsheet that expects commas.
        marks = file.decimal_marks or {"," if file.separator == ";" else "."}
        decimal = file.options.decimal or ("," if marks == {","} else ".")
        added = added.map(lambda x: repr(float(x)).replace(".", decimal)).where(added.notna(), "")
        is_renamed = path.suffix.lower() == ".csv" and ".csv" not in file.name.lower()
        if not (is_renamed if file.separator == "\t" else separator == "\t"):
            path.write_bytes(_extended_text(file, added))
            return
        columns = file.columns
    table = pd.concat([*columns, added], axis=1)
    table.to_csv(path, sep=separator, index=False, lineterminator="\r\n")


def _with_clocks(column: pd.Series) -> pd.Series:
    if infer_dtype(column) not in ("timedelta", "timedelta64", "mixed"):
        return column
    return column.map(
        lambda x: clock_text(pd.Timedelta(x)) if isinstance(x, datetime.timedelta) else x
    )


def _extended_text(file: DataFile, added: pd.DataFrame) -> bytes:
    """Return the file's own bytes, with more cells in the header and in each data row."""
    lines, encoding, header, rows = file.origin
    lines, separator = lines.copy(), str(file.separator)
    cells = dict(zip(added.index, added.to_numpy().tolist(), strict=True))
    last_lines = dict(zip(rows, [*(start - 1 for start in rows), len(lines)][1:], strict=True))
    counts = {line: max(len(rows[line]), 1) for line in cells}
    if header:  # The header of R's write.table is one cell short, and has to stay so.
        cells[header] = list(added)
        counts[header] = len(rows[header]) + (len(file.columns) > len(rows[header]))
    width = max(counts.values())
    special = re.compile(f'["\r\n{re.escape(separator)}]')
    for line, own in cells.items():
        cell = separator.join(
            '"' + each.replace('"', '""') + '"' if special.search(each) else each for each in own
        )
        end = last_lines[line] - 1
        body = lines[end].rstrip("\r\n")
        lines[end] = body + separator * (width - counts[line] + 1) + cell + lines[end][len(body) :]
    try:
        return "".join(lines).encode(encoding)
    except UnicodeEncodeError:
        raise InputError(f"the name {added.columns[0]!r} cannot be written in {encoding}") from None


def _extended_workbook(file: DataFile, added: pd.DataFrame) -> Any:
    from openpyxl import load_workbook

    path, title, header = file.origin
    # Formulas would be saved without their values, and other programs would read empty cells.
    book, replaced = load_workbook(path, data_only=True, rich_text=True), 0
    for sheet in load_workbook(path).worksheets:
        for formula in (cell for row in sheet.rows for cell in row if cell.data_type == "f"):
            cell = book[sheet.title][formula.coordinate]
            replaced += cell.value is not None
            if cell.value is None:
                cell.value = formula.value
    if replaced:
        message = f"the output has the saved values in place of formulas (cells: {replaced:,})"
        warnings.warn(message, ElinferWarning, stacklevel=2)
    sheet = book[title]
    taken = [cell.column for row in sheet.rows for cell in row if cell.value is not None]
    taken += [area.max_col for area in sheet.merged_cells if area.max_row >= (header or 1)]
    for position, name in enumerate(added, max(taken) + 1):
        _fill(file, sheet, position, added[name], header, added.index)
    return book


def _new_workbook(file: DataFile, columns: list[pd.Series]) -> Any:
    from openpyxl import Workbook

    book, lines = Workbook(), columns[0].index
    for position, column in enumerate(columns, 1):
        _fill(file, book.active, position, column.reindex(lines), 1, range(2, len(lines) + 2))
    return book


def _fill(file: DataFile, sheet: Any, at: int, column: Any, header: int | None, rows: Any) -> None:
    """Put a column's name and cells in a sheet, and refuse what a sheet cannot hold."""
    fix = "write a .csv or .parquet file"
    if rows[-1] > _SHEET_ROWS or at > _SHEET_COLUMNS:
        size = f"{_SHEET_ROWS:,} rows and {_SHEET_COLUMNS:,} columns"
        raise InputError(f"{file.name} does not fit in a sheet of {size}; {fix}")
    cells = [*zip(rows, column.index, column.astype(object).where(column.notna()), strict=True)]
    for row, line, value in [(header, "of names", column.name)] * bool(header) + cells:
        if isinstance(value, str):
            is_held = len(value) <= _SHEET_CHARACTERS and not _NOT_IN_A_SHEET.search(value)
        else:
            is_held = pd.api.types.is_scalar(value) and not isinstance(value, bytes)
        if not is_held:
            place = f"{file.place(line)}, column {column.name!r}"
            raise InputError(f"{place}: a sheet cannot hold {value!r:.40}; {fix}")
        if not pd.isna(value):
            cell = sheet.cell(row, at, str(value) if _needs_text(value) else value)
            if isinstance(cell.value, str):
                cell.data_type = "s"  # Not a formula, even if it starts with "=".


def _needs_text(value: Any) -> bool:
    """Say whether a sheet would round a value: it has 15 digits, no time zones and no infinity."""
    if isinstance(value, int | Decimal):
        return len(Decimal(value).as_tuple().digits) > 15
    if isinstance(value, datetime.date | datetime.time | datetime.timedelta):
        parts = "tzinfo", "microsecond", "nanosecond", "microseconds", "nanoseconds"
        return getattr(value, "year", 1900) < 1900 or any(getattr(value, x, 0) for x in parts)
    return isinstance(value, float) and math.isinf(value)


def _save(book: Any, path: Path) -> None:
    from lxml.etree import SerialisationError
    from openpyxl.writer.excel import ExcelWriter

    for cell in (cell for sheet in book.worksheets for row in sheet.rows for cell in row):
        if type(cell.value) in (int, float):  # openpyxl writes 16 digits, and a float may need 17.
            cell.value, cell.data_type = repr(cell.value), "n"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        try:
            ExcelWriter(book, archive).write_data()
        except SerialisationError as error:  # Each sheet is first written to the temporary folder.
            raise OSError(f"a temporary file cannot be written ({error})") from None
