"""Text files, saved web pages and folders of them."""

import os
import re
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

from elinfer.errors import ElinferWarning, InputError, TooLargeError, listed
from elinfer.files import decoded
from elinfer.text.pages import page_text
from elinfer.text.sentences import MOST_CHARACTERS, Text

Source: TypeAlias = Text | str | os.PathLike[str]

_PAGES = (".html", ".htm", ".xhtml")
_READ_IN_A_FOLDER = (".txt", ".md", *_PAGES)
_OTHER_FORMATS = (".doc", ".docx", ".epub", ".mht", ".mhtml", ".odt", ".pdf", ".rtf", ".webarchive")
_PAGE_START = re.compile(r"\s*<(?:!doctype\s+html|!--|\?xml|html|head|body)", re.IGNORECASE)


def read(path: str | os.PathLike[str], encoding: str = "utf-8", *, wrapped: bool = True) -> Text:
    """Read a text file or a saved web page.

    A page is a file that ends in .html, .htm or .xhtml, or that starts as one does. Its markup,
    scripts, styles, menus, footers and hidden parts are left out, and so is all that lies outside
    its ``<main>``, if it has one.

    Parameters
    ----------
    path : str or path
    encoding : str
    wrapped : bool
        Whether a sentence may run on over a line break.

    Returns
    -------
    Text

    Examples
    --------
    >>> from pathlib import Path
    >>> from elinfer.text import read
    >>> _ = Path("shop.html").write_text("<h1>Hours</h1><script>go()</script>We open at ten.")
    >>> [sentence.text for sentence in read("shop.html").sentences]
    ['Hours', 'We open at ten.']
    """
    name, suffix = os.fspath(path), Path(path).suffix.lower()
    if not os.path.exists(name):
        if len(name) > 200 or "\n" in name or (". " in name and not suffix[1:].isalnum()):
            raise InputError(f"{name[:40]!r} starts no file's name; pass a string as Text(string)")
        raise InputError(f"{name}: no such file")
    if os.path.isdir(name):
        raise InputError(f"{name} is a folder; give one file")
    if suffix in _OTHER_FORMATS:
        raise InputError(f"{name}: {suffix} files are not read; save it as plain text or as HTML")
    content = decoded(name, encoding, limit=MOST_CHARACTERS + 1).removeprefix("\ufeff")
    if len(content) >= MOST_CHARACTERS:
        raise TooLargeError(f"{name} is too long: the limit is {MOST_CHARACTERS:,} characters")
    is_page = suffix in _PAGES or _PAGE_START.match(content)
    text = Text(page_text(content, name) if is_page else content, name, wrapped=wrapped)
    if is_page and not text.sentences and "<script" in content.lower():
        raise InputError(
            f"{name} is empty without its scripts, which are not run; copy its text into a file"
        )
    return text


def as_text(source: Source) -> Text:
    return source if isinstance(source, Text) else read(source)


def read_all(sources: Source | Iterable[Source], encoding: str) -> Iterator[Text]:
    """Yield each text, and those that lie directly in each folder."""
    for source in [sources] if isinstance(sources, Text | str | os.PathLike) else sources:
        if isinstance(source, Text):
            yield source
        else:
            paths = _files_in(Path(source)) if os.path.isdir(source) else [source]
            yield from (read(path, encoding) for path in paths)


def _files_in(folder: Path) -> list[Any]:
    files = sorted(path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    texts = [path for path in files if path.suffix.lower() in _READ_IN_A_FOLDER]
    if not texts:
        raise InputError(
            f"the folder {folder} has no file that ends in {listed(_READ_IN_A_FOLDER)}"
        )
    if others := [path.name for path in files if path.suffix.lower() not in _READ_IN_A_FOLDER]:
        message = f"in {folder}, only text files and web pages were read, not {listed(others)}"
        warnings.warn(message, ElinferWarning, stacklevel=2)
    return texts
