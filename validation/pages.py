"""The manual's tables stand in its pages, so that a page reads whole wherever it is shown.

A page marks a table's place with the lines ``<!--table:NAME-->`` and ``<!--end-->``.
"""

import re
from pathlib import Path

from elinfer.files import atomic_path

#: Figures go here, and so does a table that no page has a place for yet.
RESULTS = Path(__file__).parents[1] / "docs" / "results"
_TABLE = re.compile(r"^<!--table:(\S+)-->\n\n(.*?)\n<!--end-->$", re.MULTILINE | re.DOTALL)


def tables(manual: Path) -> list[tuple[Path, re.Match[str]]]:
    """Return each table's page, and a match whose groups are its name and its text."""
    pages = (page for page in sorted(manual.rglob("*.md")) if "_build" not in page.parts)
    return [(page, x) for page in pages for x in _TABLE.finditer(page.read_text(encoding="utf-8"))]


def rewrite(manual: Path, name: str, text: str) -> bool:
    """Replace a table in its page, and say whether one has it."""
    for page, found in tables(manual):
        if found[1] == name:
            whole = found.string[: found.start(2)] + text + found.string[found.end(2) :]
            with atomic_path(page) as path:
                path.write_text(whole, encoding="utf-8")
            return True
    return False
