"""CSV, TSV and their relatives."""

import csv
import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from elinfer.cli.options import TableOptions
from elinfer.cli.tables.layout import SAMPLED_ROWS, Grid, find_layout
from elinfer.cli.tables.numbers import is_number
from elinfer.cli.tables.table import Table
from elinfer.errors import InputError
from elinfer.resources import require_memory

PACKED = (".gz", ".bz2", ".xz", ".zst", ".zip")
_FOREIGN = (".dta", ".sav", ".sas7bdat", ".xpt", ".rds", ".rda", ".rdata", ".feather", ".npy")
NOT_TEXT = PACKED + _FOREIGN
# In order of preference: a decimal comma makes commas look regular in the other kinds of file.
_SEPARATORS = "\t;|,"
_EXCEL_HINT = re.compile(r'"?sep=([^\r\n"])"?\s*', re.IGNORECASE)
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")
_LEAST_REGULARITY = 0.25
_CELLS_AT_ONCE = 2**18
_LONGEST_CELL = 2**31 - 1


@dataclass(frozen=True)
class TextOrigin:
    """A file's text, and where a further column would go."""

    is_laid_out: ClassVar[bool] = True

    text: str
    encoding: str
    separator: str
    #: The last line of the header, if there is one, and the separators that it lacks.
    header: tuple[int, int] | None
    #: The same for each data row.
    ends: np.ndarray
    padding: np.ndarray

    def with_column(self, name: str, cells: list[str]) -> bytes:
        """Return the file with one more cell in the header and in each data row."""
        lines = _LINE.findall(self.text)
        places = list(zip(self.ends.tolist(), self.padding.tolist(), strict=True))
        if self.header is not None:
            places, cells = [self.header, *places], [name, *cells]
        for (end, padding), cell in zip(places, cells, strict=True):
            if self.separator in cell or re.search(r'["\r\n]', cell):
                cell = '"' + cell.replace('"', '""') + '"'
            body = lines[end - 1].rstrip("\r\n")
            added = self.separator * (padding + 1) + cell
            lines[end - 1] = body + added + lines[end - 1][len(body) :]
        try:
            return "".join(lines).encode(self.encoding)
        except UnicodeEncodeError:
            raise InputError(f"the name {name!r} cannot be written in {self.encoding}") from None


def read_delimited(source: str, options: TableOptions) -> Table:
    """Read a text file, or standard input for ``-``."""
    name = "standard input" if source == "-" else source
    # A byte order mark stays in `whole`, so that the file is written back as it was.
    encoding = options.encoding.removesuffix("-sig")
    whole = _read_text(source, name, encoding)
    text = whole.removeprefix("\ufeff")
    separator = options.separator or _find_separator(text, options)
    grid, ends = _split(text, separator, name)
    layout = find_layout(grid, options, separator)
    widths = grid.widths[layout.rows].clip(1)
    width, header = int(widths.max()), None
    if layout.header is not None:
        # The header of R's write.table is one cell short, and has to stay so.
        own = grid.widths[layout.header] + (len(layout.columns) > grid.widths[layout.header])
        width = max(width, own)
        header = int(ends[layout.header]), int(width - own)
    origin = TextOrigin(whole, encoding, separator, header, ends[layout.rows], width - widths)
    return Table(name, layout.columns, grid.lines[layout.rows], "line", options, separator, origin)


def _read_text(source: str, name: str, encoding: str) -> str:
    if source != "-":
        require_memory(Path(source).stat().st_size // 8, 1, f"reading {name}", copies=8)
    raw = sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes()
    try:
        return raw.decode(encoding)
    except LookupError:
        raise InputError(f"--encoding: there is no text encoding named {encoding!r}") from None
    except UnicodeError as error:
        advice = "name its encoding with --encoding, such as cp1252 or utf-16"
        raise InputError(f"{name} is not {encoding} text; {advice} ({error})") from None


def _reader(text: str, separator: str, strict: bool) -> Any:
    csv.field_size_limit(_LONGEST_CELL)
    return csv.reader(_lines(text), delimiter=separator, skipinitialspace=True, strict=strict)


def _lines(text: str) -> Iterator[str]:
    return (match.group() for match in _LINE.finditer(text))


def _find_separator(text: str, options: TableOptions) -> str:
    """Return the separator that splits most of the first rows into one number of fields."""
    head = list(islice((line for line in _lines(text) if line.strip()), SAMPLED_ROWS))
    if head and (hint := _EXCEL_HINT.fullmatch(head[0])):
        return hint.group(1)
    if len(head) > 1 and options.header != 0 and not set(head[0]) & set(_SEPARATORS):
        numbers = [line.strip() for line in head[1:] if "," in line]
        if numbers and all(map(is_number, numbers)):
            return ";"  # One column, whose commas belong to its numbers.
    scores = {separator: _regularity("".join(head), separator) for separator in _SEPARATORS}
    best = max(scores, key=scores.__getitem__)
    if scores[best] > _LEAST_REGULARITY:
        return best
    # Spaces also mark thousands, in a lone column of numbers.
    is_lone = 2 * sum(is_number(line.strip()) for line in head) >= len(head) - 1
    is_spaced = not is_lone and " " in head[0].strip() and _regularity("".join(head), " ") > 0.5
    return " " if is_spaced else ","


def _regularity(sample: str, separator: str) -> float:
    widths = Counter(len(row) for row in _reader(sample, separator, strict=False))
    usual = max((count for width, count in widths.items() if width > 1), default=0)
    return usual / max(widths.total(), 1)


def _split(text: str, separator: str, name: str) -> tuple[Grid, np.ndarray]:
    """Return the cells, and the last line of each row: a quoted cell can span several."""
    chunks, cells, widths, ends = [], [], [], []
    for row, end in _records(text, separator, name):
        cells += row
        widths.append(len(row))
        ends.append(end)
        if len(cells) > _CELLS_AT_ONCE:  # Python strings take several times Arrow's memory.
            chunks.append(pa.array(cells, pa.large_string()))
            cells = []
    joined = pa.concat_arrays([*chunks, pa.array(cells, pa.large_string())])
    lines = np.array([0, *ends[:-1]]) + 1
    return Grid(name, "line", joined, np.array(widths, dtype=int), lines), np.array(ends)


def _records(text: str, separator: str, name: str) -> Iterator[tuple[list[str], int]]:
    reader, end = _reader(text, separator, strict=True), 0
    try:
        for row in reader:
            is_hint = end == 0 and _EXCEL_HINT.fullmatch(separator.join(row))
            end = reader.line_num
            yield [] if is_hint else row, end
    except csv.Error:
        raise InputError(
            f"{name}, line {end + 1} has a quotation mark that is not closed at the end of its "
            'cell; inside a quoted cell, write "" for one'
        ) from None
