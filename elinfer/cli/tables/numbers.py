"""Numbers as people write them: with a decimal point or comma, and with marks between thousands."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_OTHER_MARK = {".": ",", ",": "."}
_SPACES = " \u00a0\u2009\u202f'’"


def _pattern(decimal: str) -> str:
    mark, other = re.escape(decimal), re.escape(_OTHER_MARK[decimal])
    grouped = rf"[1-9]\d{{0,2}}(?:(?:{other}\d{{3}})+|(?:[{_SPACES}]\d{{3}})+)"
    digits = rf"(?:(?:\d+|{grouped})(?:{mark}\d*)?|{mark}\d+)"
    return rf"(?i)^[-+−]?(?:{digits}(?:e[-+−]?\d+)?|inf|infinity)$"


_PATTERNS = {decimal: _pattern(decimal) for decimal in ".,"}
# Amounts such as $12, (3.5), 7% or 12 kg, which would otherwise pass for labels.
_NEARLY_NUMBER = rf"^[^\pL\pN]{{0,3}}\pN[\pN.,{_SPACES}]*(?:[^\pL\pN]{{0,3}}| \pL{{1,3}})$"
_DOTTED_DATE = r"^\d{1,4}\. ?\d\d?\. ?\d{1,4}\.?$"


def is_number(text: str, decimals: str = ".,") -> bool:
    """Say whether one cell is a number, with any of the decimal marks."""
    return any(re.match(_PATTERNS[decimal], text) for decimal in decimals)


def matches(cells: pa.Array, pattern: str) -> np.ndarray:
    """Say which cells match a regular expression. Missing cells do not."""
    return pc.match_substring_regex(cells, pattern).fill_null(False).to_numpy(zero_copy_only=False)


def holds(cells: pa.Array, mark: str) -> bool:
    """Say whether any cell holds a character."""
    return bool(pc.any(pc.match_substring(cells, mark)).as_py())


def nearly_numbers(cells: pa.Array) -> np.ndarray:
    """Say which cells hold a number, perhaps with a symbol or a unit beside it."""
    return matches(cells, _NEARLY_NUMBER) & ~matches(cells, _DOTTED_DATE)


@dataclass(frozen=True)
class Readings:
    """Which cells of a column are numbers with a decimal point, and which with a decimal comma."""

    valid: dict[str, np.ndarray]

    @classmethod
    def of(cls, cells: pa.Array) -> "Readings":
        return cls({decimal: matches(cells, pattern) for decimal, pattern in _PATTERNS.items()})

    @property
    def either(self) -> np.ndarray:
        return self.valid["."] | self.valid[","]

    @property
    def proofs(self) -> dict[str, int]:
        """For each decimal mark that some cell needs, the first such cell."""
        only = {mark: self.valid[mark] & ~self.valid[other] for mark, other in _OTHER_MARK.items()}
        return {mark: int(cells.argmax()) for mark, cells in only.items() if cells.any()}


def plain_floats(cells: pa.Array) -> np.ndarray | None:
    """Return the values if every cell is written as programs write numbers; NaN where missing."""
    try:
        return pc.cast(cells, pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return None


def to_floats(cells: pa.Array, decimal: str) -> np.ndarray:
    """Return the values of cells that are all valid with a decimal mark."""
    cells = pc.replace_substring_regex(cells, f"[{_SPACES}{_OTHER_MARK[decimal]}+]", "")
    cells = pc.replace_substring(pc.replace_substring(cells, "−", "-"), ",", ".")
    return pc.cast(cells, pa.float64()).to_numpy(zero_copy_only=False)


def guess_decimal(mark: str, elsewhere: set[str], separator: str | None) -> str | None:
    """Settle a column whose numbers all look like 1.234 or 1,234, or return None if nothing does.

    `mark` is the one in its cells, and `elsewhere` holds the decimal marks of the other columns.
    """
    if elsewhere == {"."} or (elsewhere == {","} and (mark == "," or separator == ";")):
        return next(iter(elsewhere))
    if mark == "." and (separator == "," or (not elsewhere and separator != ";")):
        return "."
    return None
