"""Feature templates: conjunctions of the attributes of a word and its neighbours."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled
from elinfer.tagging.hashing import ABSENT, mix, salt

_OUTSIDE = salt("outside the sentence")
_MOST_PARTS = 3


class Templates:
    """Templates such as ``"lower@-1 suffix2"``: the previous word with this word's suffix.

    Each has a value. Each attribute has a strength, which multiplies it.
    Attributes such as ``inner#1`` and ``inner#2`` form a bag: their features are shared.
    """

    def __init__(self, values: Mapping[str, float], attributes: Sequence[str]) -> None:
        self.parts = np.full((len(values), _MOST_PARTS, 2), -1, dtype=np.int64)
        self.values = np.array(list(values.values()), dtype=np.float32)
        self.salts = np.array([salt(re.sub(r"#\d+", "", name)) for name in values])
        for row, template in zip(self.parts, values, strict=True):
            for slot, part in enumerate(template.split()):
                name, _, offset = part.partition("@")
                row[slot] = attributes.index(name), int(offset or 0)

    def apply(self, starts: Array, attributes: Array, strengths: Array) -> tuple[Array, Array]:
        """Return the hash and the value of each template at each word."""
        return _combine(starts, attributes, strengths, self.parts, self.salts, self.values)


@compiled
def _combine(
    starts: Array, attributes: Array, strengths: Array, parts: Array, salts: Array, scales: Array
) -> tuple[Array, Array]:
    keys = np.empty((len(attributes), len(parts)), np.uint64)
    values = np.empty(keys.shape, np.float32)
    for sentence in range(len(starts) - 1):
        start, stop = starts[sentence], starts[sentence + 1]
        for i in range(start, stop):
            for template in range(len(parts)):
                key, value = salts[template], scales[template]
                for slot in range(parts.shape[1]):
                    column, j = parts[template, slot, 0], i + parts[template, slot, 1]
                    if column < 0:
                        break
                    is_inside = start <= j < stop
                    attribute = attributes[j, column] if is_inside else _OUTSIDE
                    value *= strengths[j, column] if is_inside else np.float32(1)
                    if attribute == ABSENT:
                        key = ABSENT
                        break
                    key = mix(key, attribute)
                keys[i, template], values[i, template] = key, value
    return keys, values
