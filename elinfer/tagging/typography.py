"""Quotes and brackets, which a text and a corpus often write in different ways."""

from collections.abc import Callable, Sequence

from elinfer.arrays import Array
from elinfer.tagging.sentences import Token

_STRAIGHT = str.maketrans("‘’“”„\u2010\u2011", '\'\'"""--')
_BRACKETS = {"(": "-LRB-", ")": "-RRB-", "{": "-LCB-", "}": "-RCB-"}
_MARKS = frozenset("'‘’\"“”„\u2010\u2011(){}")


def straightened(words: Sequence[str]) -> list[str]:
    """Return the words with a typewriter's quotes and hyphens."""
    return [word if word.isalnum() else word.translate(_STRAIGHT) for word in words]


def _spellings(word: str, is_opening: bool) -> list[str]:
    """Return the word, then as typed, as printed, and as the Penn Treebank has it."""
    typed = word.translate(_STRAIGHT)
    if typed == '"':
        return [word, typed, *(("“", "``") if is_opening else ("”", "''"))]
    return [word, typed, typed.replace("'", "’"), _BRACKETS.get(word, word)]


def familiar_words(
    sentences: Sequence[Sequence[Token]], knows: Callable[[list[str]], Array]
) -> list[list[str]]:
    """Return the words, each with its quotes as the training corpus has them, if it has."""
    chosen: dict[tuple[str, bool], str] = {}

    def familiar(word: str, is_opening: bool) -> str:
        if (word, is_opening) not in chosen:
            spellings = _spellings(word, is_opening)
            chosen[word, is_opening] = spellings[knows(spellings).argmax()]
        return chosen[word, is_opening]

    def is_opening(tokens: Sequence[Token], i: int) -> bool:
        return i == 0 or (bool(tokens[i - 1].after) and not tokens[i].after)

    return [
        [
            word if _MARKS.isdisjoint(word) else familiar(word, is_opening(tokens, i))
            for i, token in enumerate(tokens)
            for word in token.words
        ]
        for tokens in sentences
    ]
