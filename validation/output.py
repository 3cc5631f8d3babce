"""Where tables and figures go, and how they are written."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import pandas as pd

from elinfer.files import atomic_path
from validation import pages

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

Rows: TypeAlias = pd.DataFrame | Iterable[Mapping[str, Any]]


@dataclass(frozen=True)
class Marked:
    """A cell whose figure, or the first in its text, is followed by a footnote's mark."""

    figure: float | str
    mark: str


@dataclass
class Output:
    """The files of one study or benchmark, which all start with its name."""

    name: str
    folder: Path
    quick: bool

    def size(self, full: Any, quick: Any) -> Any:
        """Choose a number of replications, a grid or any other setting for this kind of run."""
        return quick if self.quick else full

    def table(self, label: str, rows: Rows, note: str = "", digits: int = 3) -> None:
        """Print a Markdown table and write it as NAME-label. A named index is kept."""
        self._publish(label, markdown(rows, digits) + (f"\n{note}\n" if note else ""))

    def figure(self, label: str, figure: "Figure | Axes") -> None:
        """Write a figure to NAME-label.png, and close it."""
        from matplotlib import pyplot

        whole: Any = figure.figure
        with atomic_path(self._path(label, ".png")) as path:
            whole.savefig(path, dpi=110, bbox_inches="tight")
        pyplot.close(whole)

    def _publish(self, label: str, text: str) -> None:
        print(f"\n{text}", flush=True)
        self._write(label, text)

    def _write(self, label: str, text: str) -> None:
        name = f"{self.name}-{label}"
        if self.folder == pages.RESULTS and pages.rewrite(self.folder.parent, name, text):
            return
        with atomic_path(self._path(label, ".md")) as path:
            path.write_text(text, encoding="utf-8")

    def _path(self, label: str, suffix: str) -> Path:
        return self.folder / f"{self.name}-{label}{suffix}"


def as_frame(rows: Rows) -> pd.DataFrame:
    """Return the rows as a table, in which a named index has become columns."""
    frame = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(list(rows))
    return frame.reset_index() if any(name is not None for name in frame.index.names) else frame


def markdown(rows: Rows, digits: int = 3) -> str:
    """Return a Markdown table, with `digits` decimals and with numbers aligned to the right."""
    frame = as_frame(rows)
    rule = ["--:" if all(map(_is_number, column)) else "---" for _, column in frame.items()]
    body = [[_cell(value, digits) for value in row] for row in frame.itertuples(index=False)]
    lines = [[_cell(name, digits) for name in frame.columns], rule, *body]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _is_number(value: Any) -> bool:
    return isinstance(value.figure if isinstance(value, Marked) else value, Real)


def _cell(value: Any, digits: int) -> str:
    if isinstance(value, Marked):
        figure, space, rest = _cell(value.figure, digits).partition(" ")
        return figure + value.mark + space + rest
    if isinstance(value, float):
        if math.isnan(value):
            return ""
        if math.isinf(value):
            return "∞" if value > 0 else "−∞"
        return f"{value:.1e}" if 0 < abs(value) < 10**-digits / 2 else f"{value:,.{digits}f}"
    if isinstance(value, int) and not isinstance(value, bool):
        return f"{value:,}"
    return "" if value is None else re.sub(r"([|*<])", r"\\\1", str(value))
