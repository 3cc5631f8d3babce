"""Sentences and their tokens, and checks on those that callers pass."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence, Set
from itertools import repeat
from typing import Any, NamedTuple, TypeAlias

from elinfer.errors import InputError

Words: TypeAlias = Sequence[str]
#: A word that nobody has tagged has the tag None.
TaggedSentence: TypeAlias = Sequence[tuple[str, str | None]]


class Token(NamedTuple):
    """A stretch of text, and the words that it stands for: "du" is "de" and "le"."""

    form: str
    words: tuple[str, ...]
    after: str = " "  # the spaces that follow it
    before: str = ""  # only the first token of a text has any


class Sentence(list):
    """A list of (word, tag) that remembers how it was written, and its column in CoNLL-U."""

    def __init__(
        self, pairs: Iterable = (), tokens: Iterable[Token] = (), column: str = "upos"
    ) -> None:
        super().__init__(pairs)
        self.tokens, self.column = tuple(tokens), column


def words_of(tokens: Iterable[Token]) -> list[str]:
    return [word for token in tokens for word in token.words]


def tokens_of(sentence: TaggedSentence) -> tuple[Token, ...]:
    """Return how a sentence was written: nothing if that is unknown, or its words have changed."""
    tokens = sentence.tokens if isinstance(sentence, Sentence) else ()
    return tokens if words_of(tokens) == [word for word, _ in sentence] else ()


def text_of(tokens: Iterable[Token]) -> str:
    return "".join(token.before + token.form + token.after for token in tokens)


def is_tagged(sentence: TaggedSentence) -> bool:
    """Return whether any of its words has a tag."""
    return any(tag for _, tag in sentence)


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


def as_partly_tagged(sentences: Any, name: str = "sentences") -> list[TaggedSentence]:
    """Return sentences as lists of pairs: a word, and its tag or None."""
    sentences = _as_list(sentences, name, "a list of sentences, each a list of (word, tag) pairs")
    return [_as_pairs(sentence, f"{name}[{i}]") for i, sentence in enumerate(sentences)]


def as_tagged(sentences: Any, name: str = "sentences") -> list[TaggedSentence]:
    """Return those of the sentences that have a tag. There must be one."""
    tagged = list(filter(is_tagged, as_partly_tagged(sentences, name)))
    if not tagged:
        raise InputError(f"{name} has no tagged word")
    return tagged


def _as_pairs(sentence: Any, name: str) -> TaggedSentence:
    pairs = []
    for token in _as_list(sentence, name, "a list of (word, tag) pairs"):
        try:
            word, tag = None if isinstance(token, str) else token  # type: ignore[misc]
        except (TypeError, ValueError):
            raise TypeError(f"{name} must hold (word, tag) pairs, got {token!r}") from None
        if not (isinstance(word, str) and isinstance(tag, str | None)):
            raise TypeError(f"{name}: a word and its tag must be strings, got {token!r}")
        if tag == "":
            raise InputError(f"{name}: the word {word!r} has an empty tag; for no tag, give None")
        pairs.append((word, tag))
    if isinstance(sentence, Sentence):
        return Sentence(pairs, sentence.tokens, sentence.column)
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
