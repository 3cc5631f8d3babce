"""The text formats of corpora: telling them apart, and parsing them line by line."""

import csv
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

from elinfer.errors import InputError
from elinfer.tagging.conllu import BLANK, COLUMNS

FORMATS = ("conllu", "columns", "csv", "word/tag", "text")

_WORD_ID = re.compile(r"[0-9]+")
_OTHER_ID = re.compile(r"[0-9]+[-.][0-9]+")
_CONLLU_START = re.compile(r"[0-9]+([-.][0-9]+)?(\t[^\t]*){4}|[0-9]+( +\S+){9}$")
_CSV_LINE = re.compile(r'("[^"]*"|[^\s,;]*)[,;] ?\S*|".*"\t".*"')
_HEADER = re.compile(r"(word|token|form)s?\t(tag|pos|upos|xpos|label|pos.tag)s?", re.IGNORECASE)
_SAMPLE_LINES = 500
_TITLE_LINES = 5


class Word(NamedTuple):
    word: str
    tag: str  # as written; empty if the file gives none
    line: int  # counted from 0


class LineError(InputError):
    def __init__(self, line: int, problem: str, content: str) -> None:
        super().__init__(f"line {line + 1}: {problem}: {content[:60]!r}")


def detect(lines: Sequence[str], needs_tags: bool, tags: Collection[str] = ()) -> str:
    """Go by what most lines look like, so that a malformed one is then reported by its number.

    A model's `tags` tell a partly tagged file from plain text.
    """
    filled = (line for line in lines if line.strip(" \t") and not line.startswith("# "))
    sample = list(islice(filled, _SAMPLE_LINES))

    def share(items: Iterable[object]) -> float:
        flags = [bool(item) for item in items]
        return sum(flags) / max(len(flags), 1)

    tokens = [token for line in sample for token in line.split()]
    if share(_CONLLU_START.match(line) and "\t" in line for line in sample) >= 0.5:
        return "conllu"
    if share("/" in token[:-1] for token in tokens) > (0.6 if needs_tags else 0.9):
        return "word/tag"
    if share("\t" in line.strip("\t") for line in sample) >= 0.5:
        return "csv" if share(map(_CSV_LINE.fullmatch, sample)) > 0.6 else "columns"
    if share(_CONLLU_START.match(line) and (needs_tags or " _" in line) for line in sample) > 0.9:
        return "conllu"
    widths = [len(line.split()) for line in sample]
    has_breaks = len(sample) >= 4 and any(not line.strip() for line in lines[1:_SAMPLE_LINES][:-1])
    if share(map(_CSV_LINE.fullmatch, sample)) > 0.6 and (needs_tags or len(sample) >= 4):
        return "csv"
    if needs_tags and share(width == 2 for width in widths) > 0.6:
        return "columns"
    if partly := _partly_tagged(lines, tags, needs_tags and has_breaks, needs_tags):
        return partly
    if needs_tags:
        return "text"
    if set(widths) == {2} and (has_breaks or len(sample) >= 20):
        raise InputError(
            "every line has two words, so this may be two columns or plain text; "
            "give the format, 'columns' or 'text'"
        )
    return "columns" if set(widths) == {1} and has_breaks else "text"


def _partly_tagged(
    lines: Sequence[str], tags: Collection[str], has_columns: bool, needs_tags: bool
) -> str | None:
    """Return the format of a file in which only some words have tags, however few."""

    def are_tags(found: list[str]) -> bool:
        if not tags:
            return needs_tags and _are_capitals(found)
        # One letter or mark may be a tag by chance, as in "n/a".
        known = [tag for tag in found if tag in tags]
        return any(len(tag) > 1 for tag in known) or 2 * len(known) > len(found)

    rows = [line.split() for line in lines if not line.startswith("# ")]
    seconds = [row[1] for row in rows if len(row) == 2]
    if max(map(len, rows), default=0) == 2:
        is_tabbed = all("\t" in line for line in lines if len(line.split()) == 2)
        if is_tabbed or has_columns or are_tags(seconds):
            return "columns"
    return "word/tag" if are_tags(_after_slashes(rows)) else None


def _after_slashes(rows: Iterable[list[str]]) -> list[str]:
    endings = (item.rpartition("/")[2] for row in rows for item in row if "/" in item[:-1])
    return [ending for ending in endings if ending != BLANK]


def _are_capitals(tags: list[str]) -> bool:
    return sum(map(str.isupper, tags)) > sum(map(str.islower, tags))


def parse(
    lines: Sequence[str], format: str, column: str, tags: Collection[str] = ()
) -> list[list[Word]]:
    """Return the sentences of a file whose lines have lost their endings."""
    if format == "word/tag":
        return _slashed(lines, tags)
    if format == "text":
        words = ([Word(word, "", n) for word in line.split()] for n, line in enumerate(lines))
        return [sentence for sentence in words if sentence]
    if format == "conllu":
        return _grouped(_conllu(lines, COLUMNS[column]))
    return _grouped(_two_columns(lines, format))


def _grouped(tokens: Iterable[Word | None]) -> list[list[Word]]:
    """Return the runs of tokens between the Nones that stand for empty lines."""
    return [list(filter(None, run)) for is_sentence, run in groupby(tokens, bool) if is_sentence]


def _slashed(lines: Sequence[str], tags: Collection[str]) -> list[list[Word]]:
    """In a partly tagged file, "and/or" is one word: "or" is neither known nor in capitals."""
    rows = [(number, line.split()) for number, line in enumerate(lines) if line.strip()]
    is_partial = any("/" not in item[:-1] for _, items in rows for item in items)
    known = {BLANK, *(tag.upper() for tag in tags)}
    if is_partial and not tags:
        is_partial = _are_capitals(_after_slashes(items for _, items in rows))

    def cut(item: str, number: int) -> Word:
        word, slash, tag = item.rpartition("/")
        is_doubtful = is_partial and tag.upper() not in known and _is_wordlike(tag)
        if not (slash and tag) or (is_doubtful and not tag.isupper()):
            return Word(item, "", number)
        return Word(word, tag, number)

    return [[cut(item, number) for item in items] for number, items in rows]


def _is_wordlike(text: str) -> bool:
    return "=" not in text and any(map(str.isalnum, text))


def _conllu(lines: Sequence[str], column: int) -> Iterator[Word | None]:
    last_id = 0
    for number, line in enumerate(lines):
        if not line.strip():
            last_id = 0
            yield None
        elif not line.startswith("#"):
            fields = line.split("\t")
            if len(fields) < 10 or "".join(fields[10:]).strip():
                raise LineError(number, f"expected 10 fields between tabs, not {len(fields)}", line)
            if _WORD_ID.fullmatch(fields[0]):
                if int(fields[0][:18]) <= last_id:
                    raise LineError(number, "the id goes back; is an empty line missing", line)
                last_id, tag = int(fields[0][:18]), fields[column].strip()
                yield Word(fields[1], tag, number)
            elif not _OTHER_ID.fullmatch(fields[0]):
                raise LineError(number, "expected an id such as 1, 1-2 or 2.1", line)


def separator_of(lines: Sequence[str], format: str) -> str:
    sample = lines[:_SAMPLE_LINES]
    if format == "csv":
        return max(",;\t", key=lambda separator: sum(separator in line for line in sample))
    spaced = sum(" " in line.strip() and not line.startswith("# ") for line in sample)
    return "\t" if sum("\t" in line for line in sample) >= spaced else " "


def _header_line(lines: Sequence[str], separator: str) -> int:
    """Return the line of a header that has only a title above it, or else 0."""
    for number, line in enumerate(lines[:_TITLE_LINES]):
        cells = [cell for each in line.split(separator) if (cell := each.strip('" '))]
        if len(cells) > 1:
            return number if _HEADER.fullmatch("\t".join(cells)) else 0
    return 0


def _two_columns(lines: Sequence[str], format: str) -> Iterator[Word | None]:
    separator, is_first = separator_of(lines, format), True
    start = _header_line(lines, separator)
    for number, line in enumerate(lines[start:], start):
        if format == "csv":
            fields = _csv_fields(line, separator, number)
        else:
            fields = line.split(None if separator == " " else separator)
        fields = [field.strip(" ") for field in fields]
        while fields and not fields[-1]:
            fields.pop()
        if not fields:
            yield None
        elif line.startswith("# ") and len(fields) != 2:
            continue
        elif len(fields) > 2:
            raise LineError(number, f"expected a word and a tag, not {len(fields)} fields", line)
        elif is_first and _HEADER.fullmatch("\t".join(reversed(fields))):
            raise LineError(number, "the words must come before their tags", line)
        else:
            if not (is_first and _HEADER.fullmatch("\t".join(fields))):
                yield Word(fields[0], "".join(fields[1:]), number)
            is_first = False


def _csv_fields(line: str, separator: str, number: int) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True), [])
    except csv.Error as error:
        raise LineError(number, str(error), line) from None
