"""Checks on the sentences that callers pass."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import repeat
from typing import Any, TypeAlias

from elinfer.errors import InputError

Words: TypeAlias = Sequence[str]
TaggedSentence: TypeAlias = Sequence[tuple[str, str]]


def _as_list(items: Any, name: str, expected: str) -> list[Any]:
    if type(items) is list:
        return items
    if isinstance(items, str | bytes):
        raise TypeError(f"{name} must be {expected}, not the string {items[:30]!r}")
    if isinstance(items, Set | Mapping) or not isinstance(items, Iterable):
        raise TypeError(f"{name} must be {expected}, got {type(items).__name__}")
    return list(items)


def as_words(words: Any, name: str = "words") -> list[str]:
    """Return one untagged sentence as a list of strings."""
    words = _as_list(words, name, "a list of words, such as text.split()")
    if not all(map(isinstance, words, repeat(str))):
        wrong = next(word for word in words if not isinstance(word, str))
        raise TypeError(f"{name} must hold strings, got {wrong!r}")
    return words


def as_sentences(sentences: Any, name: str = "sentences") -> list[list[str]]:
    """Return untagged sentences as lists of strings."""
    sentences = _as_list(sentences, name, "a list of sentences, each a list of words")
    return [as_words(words, f"{name}[{i}]") for i, words in enumerate(sentences)]


def as_tagged(sentences: Any, name: str = "sentences") -> list[list[tuple[str, str]]]:
    """Return tagged sentences as lists of pairs of strings, with at least one pair among them."""
    sentences = _as_list(sentences, name, "a list of sentences, each a list of (word, tag) pairs")
    tagged = [_as_pairs(sentence, f"{name}[{i}]") for i, sentence in enumerate(sentences)]
    if not any(tagged):
        raise InputError(f"{name} has no tagged word")
    return tagged


def _as_pairs(sentence: Any, name: str) -> list[tuple[str, str]]:
    pairs = []
    for token in _as_list(sentence, name, "a list of (word, tag) pairs"):
        try:
            word, tag = None if isinstance(token, str) else token  # type: ignore[misc]
        except (TypeError, ValueError):
            raise TypeError(f"{name} must hold (word, tag) pairs, got {token!r}") from None
        if not (isinstance(word, str) and isinstance(tag, str)):
            raise TypeError(f"{name}: a word and its tag must be strings, got {token!r}")
        if not tag:
            raise InputError(f"{name}: the word {word!r} has an empty tag")
        pairs.append((word, tag))
    return pairs


def normal_form(word: str) -> str:
    return unicodedata.normalize("NFC", word)


def untag(sentences: Iterable[TaggedSentence]) -> list[list[str]]:
    return [[word for word, _ in sentence] for sentence in sentences]


def as_unlabelled(sentences: Any) -> list[list[str]]:
    filled = [words for words in as_sentences(sentences, "unlabelled") if words]
    if not filled:
        raise InputError("unlabelled has no words")
    return filled
