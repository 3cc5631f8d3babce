"""A grid of text as plain text, HTML, Markdown or LaTeX. No label is ever read as markup."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

from elinfer.display import html_text

#: The method of `Grid` for each suffix of a file.
FORMATS = {".txt": "text", ".html": "html", ".htm": "html", ".md": "markdown", ".tex": "latex"}
_LATEX = {each: f"\\{each}" for each in "&%$#_{}"} | {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\textquotedbl{}",
    "`": r"\textasciigrave{}", "≤": r"$\leq$", "≥": r"$\geq$", "∞": r"$\infty$",
    "×": r"$\times$", "²": r"$^2$",
    # After the end of a row, these two would be taken as its options.
    "[": "{[}", "*": "{*}",
}  # fmt: skip


class Grid(NamedTuple):
    """Rows of cells, of which the first in each row is its label."""

    header: Sequence[str]
    body: Sequence[Sequence[str]]
    footer: Sequence[Sequence[str]]
    note: str

    def text(self) -> str:
        header, *rows = _padded([self.header, *self.body, *self.footer])
        head, rule = "  ".join(header), "-" * _width("  ".join(header))
        lines, cut = ["  ".join(row).rstrip() for row in rows], len(self.body)
        return "\n".join([head, rule, *lines[:cut], rule, *lines[cut:], "", self.note]).rstrip()

    def html(self) -> str:
        def row(cells: Sequence[str], tag: str) -> str:
            rest = (f'<{tag} style="text-align: right">{html_text(x)}</{tag}>' for x in cells[1:])
            return (
                f'<tr><th style="text-align: left">{html_text(cells[0])}</th>{"".join(rest)}</tr>'
            )

        lines = ["<table>", "<thead>", row(self.header, "th"), "</thead>"]
        for tag, rows in (("tbody", self.body), ("tfoot", self.footer)):
            lines += [f"<{tag}>", *(row(cells, "td") for cells in rows), f"</{tag}>"]
        page = "\n".join([*lines, "</table>", f"<p>{html_text(self.note)}</p>"])
        # A fragment cannot declare its encoding.
        return page.encode("ascii", "xmlcharrefreplace").decode()

    def markdown(self) -> str:
        cells = [self.header, *self.body, *self.footer]
        header, *rows = _padded([list(map(_markdown, row)) for row in cells])
        first, *others = ("-" * max(_width(cell) - 1, 2) for cell in header)
        rule = [f":{first}", *(f"{each}:" for each in others)]
        lines = [f"| {' | '.join(row)} |" for row in (header, rule, *rows)]
        return "\n".join([*lines, "", _markdown(self.note)]).rstrip()

    def latex(self) -> str:
        def rows(block: Sequence[Sequence[str]]) -> list[str]:
            lines = [" & ".join(map(_latex, row)) + r" \\" for row in block]
            return [*lines, r"\hline"] if lines else []

        count = len(self.header)
        notes = filter(None, re.split(r"(?<=\.) ", self.note))
        return "\n".join([
            rf"\begin{{tabular}}{{l{'r' * (count - 1)}}}", r"\hline",
            *rows([self.header]), *rows(self.body), *rows(self.footer),
            *(rf"\multicolumn{{{count}}}{{l}}{{\footnotesize {_latex(x)}}} \\" for x in notes),
            r"\end{tabular}",
        ])  # fmt: skip


def _width(text: str) -> int:
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(unicodedata.combining(each) > 0 for each in text)


def _padded(rows: Sequence[Sequence[str]]) -> list[list[str]]:
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    gaps = [[" " * (w - _width(x)) for w, x in zip(widths, row, strict=True)] for row in rows]
    return [
        [row[0] + gap[0], *map(str.__add__, gap[1:], row[1:])]
        for row, gap in zip(rows, gaps, strict=True)
    ]


def _markdown(text: str) -> str:
    # Every dialect reads entities, but not all of them let a backslash escape these.
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "$": "&#36;", "~": "&#126;", "^": "&#94;"}
    return re.sub(
        r"[\\`*_\[\]|&<>$~^]", lambda found: entities.get(found[0], f"\\{found[0]}"), text
    )


def _latex(text: str) -> str:
    def escaped(found: re.Match[str]) -> str:
        if found["minus"]:
            return "$-$"
        match unicodedata.name(found[0], "").split():
            case ["GREEK", "SMALL", "LETTER", letter] if letter != "OMICRON":
                return f"$\\{letter.lower().replace('lamda', 'lambda')}$"
        return _LATEX.get(found[0], found[0])

    return re.sub(r"(?P<minus>(?<![\w-])-(?=[\d∞]))|.", escaped, text)
