"""Features as 64-bit hashes, so that no string is built for a token.

Model files hold these hashes: a change to `mix` or `salt` needs a new file version.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from hashlib import blake2b

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled

#: The hash of a feature that a token does not have.
ABSENT = np.uint64(0)

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_TOP_BIT = np.uint64(1 << 63)
_SLOT = np.dtype([("key", "u8"), ("row", "i4"), ("scale", "f4")])


@compiled
def mix(state: np.uint64, value: np.uint64) -> np.uint64:
    """Fold one more value into a hash. The result is never ABSENT."""
    state = (state ^ value) * _MULTIPLIER
    state = (state ^ (state >> _HALF)) * _MULTIPLIER
    return (state ^ (state >> _HALF)) | _TOP_BIT


@cache
def salt(name: str) -> np.uint64:
    """Return a hash of a name that is the same in every process."""
    return np.uint64(int.from_bytes(blake2b(name.encode(), digest_size=8).digest(), "little"))


def number_keys(keys: Array) -> tuple[Array, Array]:
    """Return the distinct hashes in order of appearance, and each one's position; −1 if ABSENT."""
    from pandas import factorize

    codes, distinct = factorize(np.concatenate([[ABSENT], keys.ravel()]), size_hint=len(keys))
    return distinct[1:], (codes[1:] - 1).astype(np.int32).reshape(keys.shape)


class KeyIndex:
    """A table with open addressing, from distinct hashes to rows: by default, their positions.

    A slot also holds a scale, so that one cache miss fetches all there is to know of a feature.
    An empty slot has the row −1 and the scale 0.
    """

    def __init__(self, keys: Array, rows: Array | None = None, scales: Array | float = 1) -> None:
        entries = np.empty(len(keys), _SLOT)
        entries["key"], entries["scale"] = keys, scales
        entries["row"] = np.arange(len(keys)) if rows is None else rows
        self.slots = np.zeros(1 << (2 * len(keys)).bit_length(), _SLOT)
        self.slots["row"] = -1
        _fill(self.slots, entries)

    def find(self, keys: Array) -> Array:
        """Return the row of each hash, or −1."""
        return find_rows(self.slots, keys.ravel()).reshape(keys.shape)


@dataclass(frozen=True)
class Keyed:
    """Distinct hashes, which name the rows of a subclass's arrays."""

    keys: Array

    @cached_property
    def index(self) -> KeyIndex:
        return KeyIndex(self.keys)


@compiled
def _fill(slots: Array, entries: Array) -> None:
    for entry in entries:
        if entry.key != ABSENT:
            slots[_probe(slots, entry.key, slots[_home(slots, entry.key)].key)] = entry


@compiled
def _home(slots: Array, key: np.uint64) -> np.uint64:
    return key & np.uint64(len(slots) - 1)


@compiled
def _probe(slots: Array, key: np.uint64, occupant: np.uint64) -> np.uint64:
    """Return the key's slot or an empty one, given the occupant of its home."""
    slot = _home(slots, key)
    while (occupant != key) & (occupant != ABSENT):
        slot = _home(slots, slot + np.uint64(1))
        occupant = slots[slot].key
    return slot


@compiled
def locate(slots: Array, keys: Array, out: Array) -> None:
    """Fill `out` with each key's slot, or with an empty one."""
    # A first look with no branch lets the cache misses of many keys overlap.
    for i in range(len(keys)):
        out[i] = slots[_home(slots, keys[i])].key
    for i in range(len(keys)):
        out[i] = _probe(slots, keys[i], out[i])


@compiled
def find_rows(slots: Array, keys: Array) -> Array:
    places, rows = np.empty(len(keys), np.uint64), np.empty(len(keys), np.int32)
    locate(slots, keys, places)
    for i in range(len(keys)):
        rows[i] = slots[places[i]].row
    return rows
