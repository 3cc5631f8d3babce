"""Spreadsheets: xlsx, and the other kinds that calamine reads."""

import math
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from elinfer.cli.options import TableOptions
from elinfer.cli.tables.layout import SAMPLED_ROWS, Grid, find_layout
from elinfer.cli.tables.numbers import is_number
from elinfer.cli.tables.table import Table, loosely
from elinfer.errors import ElinferWarning, InputError

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


@dataclass(frozen=True)
class SheetOrigin:
    """The sheet that a table came from, its header's row, and the first free column."""

    is_laid_out: ClassVar[bool] = True

    path: Path
    sheet: str
    header: int | None
    free_column: int


def read_workbook(source: str, options: TableOptions) -> Table:
    """Read one sheet. A formula is read as the value that was saved with it."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with Path(source).open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        sheet = _choose_sheet(book, source, options.sheet)
        rows = _rows(book, sheet, skip_empty_area=False)
    except CalamineError as error:
        problem = f"cannot be read as a workbook: {error}"
        raise InputError(
            f"{source} {problem if Path(source).stat().st_size else 'is empty'}"
        ) from None
    name = source if len(book.sheet_names) == 1 else f"{source}, sheet {sheet!r}"
    cells = [cell for row in rows for cell in row]
    grid = Grid(
        name,
        "row",
        pa.array(map(_text, cells), pa.large_string()),
        np.array([len(row) for row in rows], dtype=int),
        np.arange(1, len(rows) + 1),
        np.array([cell if type(cell) in (int, float) else math.nan for cell in cells], dtype=float),
    )
    layout = find_layout(grid, options)
    header = None if layout.header is None else layout.header + 1
    origin = SheetOrigin(Path(source), sheet, header, int(grid.widths.max()) + 1)
    return Table(name, layout.columns, grid.lines[layout.rows], "row", options, origin=origin)


def _text(cell: Any) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _choose_sheet(book: Any, source: str, wanted: str | None) -> str:
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [each for each in book.sheets_metadata if each.typ == SheetTypeEnum.WorkSheet]
    listed = ", ".join(repr(each.name) for each in sheets)
    if wanted is not None:
        for each in sheets:
            if loosely(each.name) == loosely(wanted):
                return each.name
        raise InputError(f"{source} has no sheet {wanted!r}; its sheets are {listed}")
    visible = [each.name for each in sheets if each.visible == SheetVisibleEnum.Visible]
    if not visible:
        raise InputError(f"{source} has no visible sheet of cells; name one with --sheet")
    with_data = [name for name in visible if len(visible) == 1 or _has_data(book, name)] or visible
    if len(with_data) > 1:
        message = f"{source} has the sheets {listed}; read {with_data[0]!r}, as no --sheet is given"
        warnings.warn(message, ElinferWarning, stacklevel=2)
    return with_data[0]


def _has_data(book: Any, sheet: str) -> bool:
    rows = _rows(book, sheet, nrows=SAMPLED_ROWS)
    return sum(any(is_number(_text(cell).strip()) for cell in row) for row in rows) >= 2


def _rows(book: Any, sheet: str, **options: Any) -> list[list[Any]]:
    return book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(**options)
