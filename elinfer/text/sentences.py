"""A text as its sentences and their words."""

import unicodedata
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import regex

from elinfer.errors import InputError, TooLargeError

MOST_CHARACTERS = 20_000_000

_WORD = regex.compile(r"\p{L}[\p{L}\p{M}]*(?:'\p{L}[\p{L}\p{M}]*)*")
_INVISIBLE = regex.compile(r"\p{Cf}")  # Such as a soft hyphen, which does not part a word.
_STRAIGHT_QUOTES = str.maketrans("‘’“”«»", '\'\'""""')
_ABBREVIATIONS = {"dr", "e.g", "i.e", "mr", "mrs", "ms", "prof", "st", "vs"}
_GAPS = (" ", "\n", "\n\n")


class Sentence(NamedTuple):
    """A sentence as written, its words in lower case, and the line ends before it (0 to 2)."""

    text: str
    words: tuple[str, ...]
    breaks: int


class Text:
    """Plain text, split into sentences. `read` gives that of a file or a saved web page.

    A blank line always ends a sentence, and a single line break is a space. Words are runs of
    letters, so numbers and marks are not counted, and a paragraph with no word is left out.

    Parameters
    ----------
    content : str
        The text itself.
    name : str
        What results and messages call it.

    Attributes
    ----------
    sentences : list
        Each has its ``text`` and its ``words``.
    n_words : int

    Examples
    --------
    >>> from elinfer.text import Text
    >>> text = Text("Dr. Okafor is away. She's back on 3 May.")
    >>> [sentence.words for sentence in text.sentences]
    [('dr', 'okafor', 'is', 'away'), ("she's", 'back', 'on', 'may')]
    """

    def __init__(self, content: str, name: str = "the text") -> None:
        if not isinstance(content, str):
            raise TypeError(f"content must be a string, got {type(content).__name__}")
        if len(content) > MOST_CHARACTERS:
            raise TooLargeError(f"{name} has more than {MOST_CHARACTERS:,} characters")
        self.name = name
        paragraphs = regex.split(r"\n\n+", "\n".join(map(str.strip, content.splitlines())))
        self.sentences = [each for paragraph in paragraphs for each in _sentences(paragraph)]
        self.n_words = sum(len(each.words) for each in self.sentences)

    def __repr__(self) -> str:
        return f"<Text {self.name!r}: {self.n_words:,} words, {len(self.sentences):,} sentences>"

    def require_sentences(self, purpose: str) -> None:
        """Refuse a text that has fewer than two different sentences."""
        if not self.sentences:
            raise InputError(f"{self.name} is empty: it has no words")
        if len({each.words for each in self.sentences}) == 1:
            repeated = ", repeated" if len(self.sentences) > 1 else ""
            raise InputError(
                f"{self.name} has only one sentence{repeated}, and {purpose} needs at least two; "
                "a sentence ends at . ? ! or a blank line"
            )

    def extract(self, kept: Iterable[int]) -> str:
        """Join the sentences at these positions, in their order and in their paragraphs."""
        chosen, breaks = set(kept), 0
        pieces: list[str] = []
        for position, sentence in enumerate(self.sentences):
            breaks = max(breaks, sentence.breaks)
            if position in chosen:
                pieces += [_GAPS[breaks], sentence.text]
                breaks = 0
        return "".join(pieces[1:])


@cache
def _splitter() -> Any:
    from nltk.tokenize.punkt import PunktParameters, PunktSentenceTokenizer

    parameters = PunktParameters()
    parameters.abbrev_types = _ABBREVIATIONS
    return PunktSentenceTokenizer(parameters)


def _words(text: str) -> tuple[str, ...]:
    folded = unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).casefold()
    return tuple(_WORD.findall(folded.translate(_STRAIGHT_QUOTES)))


def _sentences(paragraph: str) -> Iterator[Sentence]:
    """Split a paragraph. A piece with no word, such as the "2." of a list, joins a neighbour."""
    # Punkt would not end a sentence at a full stop that a no-break space follows.
    typed = regex.sub(r"[^\S\n]", " ", paragraph.translate(_STRAIGHT_QUOTES))
    stops = [b for a, b in _splitter().span_tokenize(typed) if _WORD.search(typed, a, b)]
    if not stops:
        return
    for start, stop in zip([0, *stops[:-1]], [*stops[:-1], len(paragraph)], strict=True):
        piece = paragraph[start:stop]
        breaks = int(piece.startswith("\n")) if start else 2
        yield Sentence(" ".join(piece.split()), _words(piece), breaks)
