"""Features as 64-bit hashes, so that no string is built for a token.

Model files hold these hashes: a change to `mix` or `salt` needs a new file version.
"""

from functools import cache
from hashlib import blake2b

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled

#: The hash of a feature that a token does not have.
ABSENT = np.uint64(0)

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
_HALF = np.uint64(32)
_TOP_BIT = np.uint64(1 << 63)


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
    """The positions of distinct hashes, in a table with open addressing."""

    def __init__(self, keys: Array) -> None:
        self.keys = np.ascontiguousarray(keys, dtype=np.uint64)
        self._slots = _fill(self.keys, 1 << (2 * len(keys)).bit_length())

    def find(self, keys: Array) -> Array:
        """Return the position of each hash, or −1."""
        return _find(self._slots, keys.ravel()).reshape(keys.shape)


@compiled
def _fill(keys: Array, size: int) -> Array:
    slots = np.zeros((size, 2), np.uint64)
    for position, key in enumerate(keys):
        slot = np.int64(key) & (size - 1)
        while slots[slot, 0] != ABSENT:
            slot = (slot + 1) & (size - 1)
        slots[slot, 0], slots[slot, 1] = key, position
    return slots


@compiled
def _find(slots: Array, keys: Array) -> Array:
    positions, mask = np.empty(len(keys), np.int32), np.uint64(len(slots) - 1)
    # A first look with no branch lets the cache misses of many keys overlap.
    for i, key in enumerate(keys):
        positions[i] = slots[key & mask, 0] != ABSENT
    for i, key in enumerate(keys):
        is_taken, slot = positions[i] and key != ABSENT, key & mask
        positions[i] = -1
        while is_taken:
            if slots[slot, 0] == key:
                positions[i] = slots[slot, 1]
                break
            slot = (slot + np.uint64(1)) & mask
            is_taken = slots[slot, 0] != ABSENT
    return positions
