"""The learned weights, laid out for scoring."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from elinfer.arrays import Array
from elinfer.compilation import compiled
from elinfer.resources import require_memory
from elinfer.tagging.hashing import ABSENT, KeyIndex, locate


@dataclass(frozen=True)
class Weights:
    """The feature `keys[j]` has `scales[j]` times the row `rows[j]` of a CSR matrix as weights."""

    keys: Array
    rows: Array
    scales: Array
    indptr: Array
    tags: Array
    values: Array
    history_pairs: Array
    history: Array

    @cached_property
    def _tables(self) -> tuple[Array, Array]:
        """Return the index and dense rows: most features met in a text have most of the tags."""
        used, rows = np.unique(self.rows, return_inverse=True)
        shape = len(self.indptr) - 1, self.history.shape[1]
        require_memory(len(used), shape[1], "tagging", copies=1)
        table = sparse.csr_array((self.values, self.tags, self.indptr), shape)[used]
        table.resize(len(used) + 1, shape[1])  # The row −1, of features that have no weights.
        return KeyIndex(self.keys, rows, self.scales).slots, table.toarray()

    def scores(self, keys: Array, values: Array) -> Array:
        """Return each word's score for each tag, from its features' hashes and values."""
        return _add_rows(keys, values, *self._tables)


@compiled
def _add_rows(keys: Array, values: Array, slots: Array, table: Array) -> Array:
    scores = np.empty((len(keys), table.shape[1]))
    sums, size = np.empty(table.shape[1], np.float32), keys.shape[1] + 4
    present, places = np.empty(size, np.uint64), np.empty(size, np.uint64)
    rows, scales = np.zeros(size, np.int32), np.empty(size, np.float32)
    for i in range(len(keys)):
        count = 0
        for template in range(keys.shape[1]):
            present[count], scales[count] = keys[i, template], values[i, template]
            count += keys[i, template] != ABSENT
        locate(slots, present[:count], places)
        for k in range(count):
            rows[k] = slots[places[k]].row
            scales[k] *= slots[places[k]].scale
        scales[count : count + 4] = 0
        sums[:] = 0
        # Four rows are fetched at once, to hide latency.
        for k in range(0, count, 4):
            j0, j1, j2, j3 = rows[k], rows[k + 1], rows[k + 2], rows[k + 3]
            x0, x1, x2, x3 = scales[k], scales[k + 1], scales[k + 2], scales[k + 3]
            for tag in range(len(sums)):
                pair = x0 * table[j0, tag] + x1 * table[j1, tag]
                sums[tag] += pair + x2 * table[j2, tag] + x3 * table[j3, tag]
        for tag in range(len(sums)):
            scores[i, tag] = sums[tag]
    return scores
