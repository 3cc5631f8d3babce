"""What a word's characters say about it, in any script."""

import sys
import unicodedata
from collections.abc import Sequence
from itertools import accumulate, chain
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled
from elinfer.tagging.hashing import ABSENT, mix, salt
from elinfer.tagging.sentences import Words, normal_form

_END = 2**31
# Slices of the lower-case word: start, stop, and the shortest word that has the slice.
_SLICES = {
    "lower": (0, _END, 0),
    **{f"suffix{k}": (-k, _END, k) for k in range(1, 6)},
    **{f"prefix{k}": (0, k, k) for k in range(1, 6)},
    **{f"without_suffix{k}": (0, -k, k + 3) for k in range(1, 4)},
    **{f"without_prefix{k}": (k, _END, k + 3) for k in range(1, 3)},
    **{f"inner#{k}": (k, k + 3, k + 4) for k in range(1, 9)},
}
_SLICE_TABLE = np.array(list(_SLICES.values()), dtype=np.int64)
_WHOLE_WORD = (
    "form",
    "shape",
    "last_part",
    "length",
    "capital",
    "hyphen",
    "digit",
    "first",
    "last",
)

#: The columns of `Text.attributes`.
SPELLING = (*_SLICES, *_WHOLE_WORD)

_SEED = salt("spelling")
_CAPITAL, _DIGIT, _DASH, _APOSTROPHE = map(ord, "X9-'")
_LONGEST = 12
# For each character met so far: its lower case, and its kind plus one.
_CHARACTERS = np.zeros((sys.maxunicode + 1, 2), np.uint32)


def _lower(character: str) -> str:
    folded = character.casefold()
    return folded if len(folded) == 1 else character.lower()[0]


def _kind(character: str) -> str:
    category = unicodedata.category(character)
    if category in ("Lu", "Lt"):
        return "X"
    if character == "’":
        return "'"
    return "-" if category == "Pd" else {"L": "x", "M": "x", "N": "9"}.get(category[0], character)


class Text(NamedTuple):
    """Sentences laid end to end: where each starts, and a row of hashes for each word."""

    starts: Array
    attributes: Array

    def column(self, name: str) -> Array:
        return self.attributes[:, SPELLING.index(name)]

    def sentence_numbers(self) -> Array:
        return np.repeat(np.arange(len(self.starts) - 1), np.diff(self.starts))

    def select(self, is_chosen: Array) -> "Text":
        """Return the sentences that a mask over sentences chooses."""
        lengths = np.diff(self.starts)
        starts = np.concatenate([[0], np.cumsum(lengths[is_chosen])])
        return Text(starts, self.attributes[np.repeat(is_chosen, lengths)])


def spell(sentences: Sequence[Words]) -> Text:
    """Hash the spelling of each word. Composed and decomposed accents give the same hashes."""
    words = list(chain.from_iterable(sentences))
    joined = "".join(words)
    if not unicodedata.is_normalized("NFC", joined):
        words = list(map(normal_form, words))
        joined = "".join(words)
    codes = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4")
    word_starts, starts = _offsets(words), _offsets(sentences)
    while (hashes := _hash_words(codes, _CHARACTERS, word_starts, starts, _SLICE_TABLE)) is None:
        for character in set(joined):
            _CHARACTERS[ord(character)] = ord(_lower(character)), ord(_kind(character)) + 1
    return Text(starts, hashes)


def _offsets(items: Sequence[Sequence[str]]) -> Array:
    return np.fromiter(accumulate(map(len, items), initial=0), np.int64, len(items) + 1)


@compiled
def _hash_span(codes: Array, start: int, stop: int) -> np.uint64:
    state = _SEED
    for position in range(start, stop):
        state = mix(state, np.uint64(codes[position]))
    return state


@compiled
def _hash_whole_word(codes: Array, start: int, stop: int, out: Array) -> None:
    """Fill in `_WHOLE_WORD`. A yes or no is 1 or ABSENT; `capital` is always present."""
    kinds, shape, last_part = codes[2], _SEED, start
    for position in range(start, stop):
        kind = kinds[position]
        if position == start or kind != kinds[position - 1]:
            shape = mix(shape, np.uint64(kind))
        if (kind == _DASH or kind == _APOSTROPHE) and start < position < stop - 1:  # noqa: SIM109
            last_part = position + 1
        if kind == _DASH:
            out[5] = 1
        if kind == _DIGIT:
            out[6] = 1
    out[0] = _hash_span(codes[0], start, stop)
    out[1] = shape
    out[2] = _hash_span(codes[1], last_part, stop) if last_part > start else ABSENT
    out[3] = 1 + min(stop - start, _LONGEST)
    out[4] = 1 + (stop > start and kinds[start] == _CAPITAL)


@compiled
def _hash_words(
    given: Array, characters: Array, word_starts: Array, starts: Array, slices: Array
) -> Array | None:
    """Return the rows of a `Text`, or None if a character is not yet in the table."""
    codes = np.empty((3, len(given)), np.uint32)
    for i, code in enumerate(given):
        if characters[code, 1] == 0:
            return None
        codes[0, i], codes[1, i], codes[2, i] = code, characters[code, 0], characters[code, 1] - 1
    hashes = np.zeros((len(word_starts) - 1, len(slices) + len(_WHOLE_WORD)), np.uint64)
    for i in range(len(hashes)):
        start, stop = word_starts[i], word_starts[i + 1]
        for column in range(len(slices)):
            left, right = slices[column, 0], slices[column, 1]
            if stop - start >= slices[column, 2]:
                left += stop if left < 0 else start
                right = stop + right if right < 0 else min(start + right, stop)
                hashes[i, column] = _hash_span(codes[1], left, right)
        _hash_whole_word(codes, start, stop, hashes[i, len(slices) :])
    for sentence in range(len(starts) - 1):
        if starts[sentence] < starts[sentence + 1]:
            hashes[starts[sentence], -2] = hashes[starts[sentence + 1] - 1, -1] = 1
    return hashes
