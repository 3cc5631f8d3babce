"""Find the table in a text file or a sheet: below its title, and between its empty rows."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from elinfer.cli.options import TableOptions
from elinfer.cli.tables.numbers import is_number, matches
from elinfer.cli.tables.table import Column, clean, totals_error
from elinfer.errors import InputError
from elinfer.resources import require_memory

SAMPLED_ROWS = 100
_TOTAL = r"(?i)^\s*(?:(?:grand|sub)[ -]?)?totals?:?\s*$"
_LAST_TOTAL = re.compile(
    r"(?i)(?:(?:grand |sub-?)?total(?:s|e|es)?|totaal|sum|summe|somme|suma|gesamt|insgesamt"
    r"|mean|average|итого|合計|合计|总计)(?:\s*[:(].*)?"
)
_YEAR = re.compile(r"(?:19|20)\d\d")


@dataclass
class Grid:
    """The rows of a file, which may differ in length, with their cells as text, end to end."""

    name: str
    unit: str
    cells: pa.Array
    widths: np.ndarray
    lines: np.ndarray
    #: In a workbook, the value of each cell that is stored as a number, and NaN for the others.
    stored: np.ndarray | None = None

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.widths) - self.widths

    @cached_property
    def reach(self) -> np.ndarray:
        """The width of each row up to its last filled cell."""
        lengths = pc.binary_length(pc.utf8_trim_whitespace(self.cells)).to_numpy()
        filled = np.append(-1, np.flatnonzero(lengths))
        last = filled[np.searchsorted(filled, self.starts + self.widths) - 1]
        return (last + 1 - self.starts).clip(0)

    def row(self, index: int) -> list[str]:
        cells = self.cells.slice(self.starts[index], self.reach[index]).to_pylist()
        return [cell.strip() for cell in cells]

    def place(self, index: int) -> str:
        return f"{self.name}, {self.unit} {self.lines[index]}"


@dataclass(frozen=True)
class Layout:
    """The rows of a grid that hold the names and the data, and the columns found there."""

    header: int | None
    rows: np.ndarray
    columns: list[Column]


def find_layout(grid: Grid, options: TableOptions, separator: str | None = None) -> Layout:
    """Find the header and the data rows, and refuse rows that do not fit."""
    rows = np.flatnonzero(grid.reach)
    if not len(rows):
        raise InputError(f"{grid.name} is empty")
    header = _header(grid, rows, options.header)
    rows = rows if header is None else rows[rows > header]
    rows = rows[options.skip_rows : max(len(rows) - options.skip_footer, 0)]
    if not len(rows):
        raise InputError(f"{grid.name} has no data rows")
    if header is None:
        names = [f"x{place + 1}" for place in range(grid.reach[rows].max())]
    else:
        names = [clean(name) for name in grid.row(header)]
        if separator in ("\t", " ") and (grid.widths[rows] == grid.widths[header] + 1).all():
            # R's write.table gives its row names no cell in the header.
            names = [""] * int(grid.reach[rows].max() > len(names)) + names
    if separator is not None:
        _check_widths(grid, rows, len(names), header)
    names += [""] * (grid.reach[rows].max() - len(names))
    if len(names) == 1:  # A lone column's empty cell is saved as an empty row.
        first = rows[0] if header is None or options.skip_rows else header + 1
        rows = np.arange(first, rows[-1] + 1)
    columns = _columns(grid, rows, names)
    if not options.keep_totals:
        _refuse_totals(grid, rows, columns)
    return Layout(header, rows, columns)


def _header(grid: Grid, rows: np.ndarray, line: int | None) -> int | None:
    if line == 0:
        return None
    if line is not None:
        if line not in grid.lines[rows]:
            raise InputError(f"--header {line}: that {grid.unit} of {grid.name} holds nothing")
        return int(np.searchsorted(grid.lines, line))
    sample = [grid.row(index) for index in rows[:SAMPLED_ROWS]]
    place = _header_place(sample, after_gap=np.diff(rows[:SAMPLED_ROWS], prepend=-1) > 1)
    if place + 1 < len(sample) and _is_like_data(sample[place], sample[place + 1]):
        raise InputError(
            f"{grid.place(rows[place])} holds numbers where the column names should be; pass "
            f"--no-header if it is data, or --header {grid.lines[rows[place]]} if it names them"
        )
    return int(rows[place])


def _header_place(sample: list[list[str]], after_gap: np.ndarray) -> int:
    """Return the row that names the most columns in use, among those above the data."""
    filled = np.zeros((len(sample), max(map(len, sample))), dtype=bool)
    for marks, row in zip(filled, sample, strict=True):
        marks[: len(row)] = [bool(cell) for cell in row]
    used = filled[len(sample) // 2 :].any(axis=0)
    filled = filled[:, used]
    cover = filled.sum(axis=1)
    has_numbers = np.array([any(map(is_number, row)) and not _are_years(row) for row in sample])
    is_data = has_numbers & (cover >= np.median(cover[len(sample) // 2 :]))
    if not is_data.any():  # Without numbers, only their coming first tells the names from the data.
        return int(np.argmax(2 * cover > used.sum()))
    first_data = int(is_data.argmax())
    cover += ~filled[:, 0] & filled[:, 1:].all(axis=1) & (cover > 0)  # Row names need no name.
    best = None
    for place in np.flatnonzero(~has_numbers[:first_data] & (2 * cover[:first_data] > used.sum())):
        is_apart = after_gap[place] or sample[best or 0][0].startswith("#")
        is_below_title = is_apart and not has_numbers[best:place].any()
        if best is None or cover[place] + is_below_title > cover[best]:
            best = int(place)
    return int(np.argmax(2 * cover > used.sum())) if best is None else best


def _are_years(row: list[str]) -> bool:
    years = [cell for cell in row if is_number(cell)]
    is_run = len(years) > 1 and all(map(_YEAR.fullmatch, years)) and years == sorted(set(years))
    return is_run and not is_number(row[0]) and int(years[-1]) - int(years[0]) <= 10 * len(years)


def _is_like_data(row: list[str], below: list[str]) -> bool:
    above = [cell for cell, under in zip(row, below, strict=False) if cell and is_number(under)]
    return 2 * sum(map(is_number, above)) > len(above) and not _are_years(row)


def _check_widths(grid: Grid, rows: np.ndarray, named: int, header: int | None) -> None:
    width = named if header is None else max(named, grid.widths[header])
    unfit = (grid.widths[rows] < named) | (grid.reach[rows] > width)
    if unfit.any():
        row = rows[unfit.argmax()]
        found = grid.widths[row]
        if found > width:
            hint = "put quotes around a cell that holds the separator, or pass --separator"
        elif unfit[unfit.argmax() :].all():
            hint = f"if the data end above it, pass --skip-footer {unfit.sum()}"
        else:
            hint = "give every row one field for each column"
        source = "other rows have" if header is None else f"line {grid.lines[header]} names"
        raise InputError(
            f"{grid.place(row)} has {found} field{'s' * int(found != 1)}, "
            f"but {source} {named}; {hint}"
        )


def _columns(grid: Grid, rows: np.ndarray, names: list[str]) -> list[Column]:
    require_memory(len(rows), len(names), f"reading {grid.name}", copies=4)
    places = np.arange(len(names))[:, None]
    outside = (places >= grid.widths[rows]).ravel()
    positions = np.where(outside, 0, (grid.starts[rows] + places).ravel())
    cells = grid.cells.take(pa.array(positions, mask=outside))
    stored = None if grid.stored is None else grid.stored[positions].reshape(len(names), -1)
    return [
        Column(name, cells.slice(j * len(rows), len(rows)), None if stored is None else stored[j])
        for j, name in enumerate(names)
    ]


def _refuse_totals(grid: Grid, rows: np.ndarray, columns: list[Column]) -> None:
    last = [cell for cell in grid.row(rows[-1]) if cell]
    if _LAST_TOTAL.fullmatch(last[0]) and any(map(is_number, last)):
        # A label that other rows have too is a category.
        cells = columns[grid.row(rows[-1]).index(last[0])].cells
        if pc.sum(pc.equal(pc.utf8_trim_whitespace(cells), last[0])).as_py() == 1:
            raise totals_error(grid.name, grid.unit, grid.lines[rows[-1]], f"says {last[0]!r}")
    first = next((column for column in columns if column.name), columns[0])
    if (labelled := matches(first.cells, _TOTAL)).any():
        row = int(labelled.argmax())
        said = first.cells[row].as_py().strip()
        raise totals_error(grid.name, grid.unit, grid.lines[rows[row]], f"says {said!r}")
