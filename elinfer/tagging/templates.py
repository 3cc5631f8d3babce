"""Feature templates: conjunctions of the attributes of a word and its neighbours."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled
from elinfer.tagging.hashing import ABSENT, mix, salt

_OUTSIDE = salt("outside the sentence")
REACH = 2


class Templates(NamedTuple):
    """Templates such as ``"lower@-1 suffix2"``: the previous word with this word's suffix.

    Each has a value. Attributes beyond those of spelling have a strength, which multiplies it.
    Attributes such as ``inner#1`` and ``inner#2`` form a bag: their features are shared.
    """

    parts: Array  # a template, and the place of one of its attributes in the window round a word
    salts: Array
    values: Array

    @classmethod
    def of(cls, values: Mapping[str, float], attributes: Sequence[str]) -> "Templates":
        offsets = range(-REACH, REACH + 1)
        window = [f"{name}@{offset}" for offset in offsets for name in attributes]
        parts = sorted(  # By rank, so that no step waits for the one before.
            (rank, number, window.index(part if "@" in part else f"{part}@0"))
            for number, template in enumerate(values)
            for rank, part in enumerate(template.split())
        )
        return cls(
            np.array([part[1:] for part in parts], np.uint32),
            np.array([salt(re.sub(r"#\d+", "", name)) for name in values]),
            np.array(list(values.values()), np.float32),
        )


@compiled
def _padded(spelling: Array, attributes: Array, strengths: Array) -> tuple[Array, Array]:
    """Return a sentence's attributes and strengths end to end, with room outside it."""
    own = spelling.shape[1]
    shape = len(spelling) + 2 * REACH, own + attributes.shape[1]
    hashes, factors = np.full(shape, _OUTSIDE), np.ones(shape, np.float32)
    for i in range(len(spelling)):
        for column in range(own):
            hashes[REACH + i, column] = spelling[i, column]
        for column in range(attributes.shape[1]):
            hashes[REACH + i, own + column] = attributes[i, column]
            factors[REACH + i, own + column] = strengths[i, column]
    return hashes.ravel(), factors.ravel()


@compiled
def combine(
    starts: Array,
    spelling: Array,
    attributes: Array,
    strengths: Array,
    parts: Array,
    salts: Array,
    scales: Array,
) -> tuple[Array, Array]:
    """Return the hash and the value of each template at each word of a `Text`."""
    keys = np.empty((len(spelling), len(salts)), np.uint64)
    values, width = np.empty(keys.shape, np.float32), spelling.shape[1] + attributes.shape[1]
    for sentence in range(len(starts) - 1):
        start, stop = starts[sentence], starts[sentence + 1]
        rows = slice(start, stop)
        hashes, factors = _padded(spelling[rows], attributes[rows], strengths[rows])
        for i in range(stop - start):
            key, value, corner = keys[start + i], values[start + i], np.uint64(i * width)
            for template in range(len(salts)):
                key[template], value[template] = salts[template], scales[template]
            for part in range(len(parts)):
                number, place = parts[part, 0], corner + parts[part, 1]
                is_present = (hashes[place] != ABSENT) & (key[number] != ABSENT)
                key[number] = mix(key[number], hashes[place]) if is_present else ABSENT
                value[number] *= factors[place]
    return keys, values
