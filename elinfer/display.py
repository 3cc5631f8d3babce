"""How results show themselves: as text, as HTML and as plain data."""

import re
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from html import escape
from typing import Any, ClassVar

import numpy as np

_MAX_ROWS_SHOWN = 40
_IN_ASCII = {
    "χ²": "chi2", "²": "2", "−": "-", "–": "-", "×": "x", "…": "...", "≤": "<=", "≥": ">=",
    "±": "+/-", "∞": "inf", "λ": "lambda",
}  # fmt: skip


def read_only(values: Any) -> Any:
    """Protect an array that a frozen result keeps."""
    if isinstance(values, np.ndarray):
        values.flags.writeable = False
    return values


def format_value(value: Any, digits: int = 6) -> str:
    if isinstance(value, float | np.floating):
        return f"{value + 0.0:.{digits}g}"
    # Control characters in a label must not reach the terminal.
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(value))


def printable(text: str) -> str:
    """Spell out the characters that standard output cannot encode, as on Windows in a pipe."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"

    def spelled(found: re.Match[str]) -> str:
        escaped = found[0].encode(encoding, "backslashreplace").decode(encoding)
        if escaped == found[0] or found[0] in _IN_ASCII:
            return escaped if escaped == found[0] else _IN_ASCII[found[0]]
        match unicodedata.name(found[0], "").split():
            case ["GREEK", size, "LETTER", letter]:
                return letter.lower() if size == "SMALL" else letter.title()
        return escaped

    return re.sub(r"χ²|[^\0-\x7f]", spelled, text)


@dataclass(frozen=True)
class Table:
    """Labelled rows and named columns."""

    labels: Sequence[Any]
    columns: Mapping[str, Any]
    digits: int = 6

    def cells(self) -> list[list[str]]:
        shown = min(len(self.labels), _MAX_ROWS_SHOWN)
        columns = [list(self.labels), *map(list, self.columns.values())]
        body = [[format_value(each[row], self.digits) for each in columns] for row in range(shown)]
        if hidden := len(self.labels) - shown:
            body.append([f"({hidden:,} more)"] + [""] * len(self.columns))
        return [["", *map(format_value, self.columns)], *body]

    def text(self) -> str:
        cells = [list(map(printable, row)) for row in self.cells()]
        first, *widths = (max(map(len, column)) for column in zip(*cells, strict=True))
        return "\n".join(
            "  ".join([row[0].ljust(first), *map(str.rjust, row[1:], widths)]).rstrip()
            for row in cells
        )

    def html(self) -> str:
        header, *body = self.cells()
        rows = [_html_row(header, "th"), *(_html_row(row, "td") for row in body)]
        return f"<table>{''.join(rows)}</table>"


def _html_row(cells: Sequence[str], tag: str) -> str:
    rest = "".join(f"<{tag}>{html_text(cell)}</{tag}>" for cell in cells[1:])
    return f"<tr><th>{html_text(cells[0])}</th>{rest}</tr>"


def html_text(text: str) -> str:
    # Notebooks would read the text between two dollar signs as mathematics.
    return escape(text).replace("$", "<span>$</span>")


@dataclass(frozen=True, repr=False)
class Report:
    """A title, facts, tables and notes, which print in a terminal and in a notebook."""

    title: str
    facts: Mapping[str, Any]
    tables: Sequence[Table] = ()
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        facts = [(printable(name), format_value(value)) for name, value in self.facts.items()]
        width = max((len(name) for name, _ in facts), default=0)
        lines = [f"  {name:<{width}}  {value}" for name, value in facts]
        blocks = ["\n".join([format_value(self.title), *lines])]
        blocks += [table.text() for table in self.tables]
        if self.notes:
            blocks.append("\n".join(f"Note: {format_value(note)}" for note in self.notes))
        return printable("\n\n".join(blocks))

    def __contains__(self, text: str) -> bool:
        return printable(text) in repr(self)

    def _repr_html_(self) -> str:
        facts = "".join(_html_row([k, format_value(v)], "td") for k, v in self.facts.items())
        tables = "".join(table.html() for table in self.tables)
        notes = "".join(f"<p>Note: {html_text(note)}</p>" for note in self.notes)
        return f"<div><b>{html_text(self.title)}</b><table>{facts}</table>{tables}{notes}</div>"


class Reported:
    """A result that prints its `report` and lists its `_fields` as plain data."""

    _fields: ClassVar[tuple[str, ...]] = ()

    def report(self) -> Report:
        """Return what printing shows."""
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        """Return the main attributes as numbers, strings, lists and dictionaries."""
        return {name: plain_data(getattr(self, name)) for name in self._fields}

    def __repr__(self) -> str:
        return repr(self.report())

    def _repr_html_(self) -> str:
        return self.report()._repr_html_()


def plain_data(value: Any) -> Any:
    if isinstance(value, Reported):
        return value.to_dict()
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, list | tuple):
        return [plain_data(item) for item in value]
    return np.asarray(value).tolist() if hasattr(value, "shape") else value
