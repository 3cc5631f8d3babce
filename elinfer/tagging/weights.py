"""The learned weights, laid out for scoring."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse

from elinfer.arrays import Array
from elinfer.compilation import compiled
from elinfer.tagging.hashing import KeyIndex

# `start` is a row of the dense table if `length` is 0, and otherwise an entry of the sparse one.
_PLACE = np.dtype([("start", "u8"), ("length", "u4"), ("scale", "f4")])
_ENTRY = np.dtype([("tag", "u4"), ("value", "f4")])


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
    def _index(self) -> KeyIndex:
        return KeyIndex(self.keys)

    @cached_property
    def _tables(self) -> tuple[Array, Array, Array]:
        """Common features have weights for most tags, and are added faster as dense rows."""
        lengths, n_tags = np.diff(self.indptr), self.history.shape[1]
        is_dense = (lengths == 0) | (8 * lengths > n_tags + 16)
        table = sparse.csr_array((self.values, self.tags, self.indptr), (len(lengths), n_tags))
        thin = table[~is_dense]
        starts = np.cumsum(is_dense) - 1
        starts[~is_dense] = thin.indptr[:-1]
        places, entries = np.empty(len(self.keys), _PLACE), np.empty(thin.nnz, _ENTRY)
        places["start"], places["scale"] = starts[self.rows], self.scales
        places["length"] = np.where(is_dense, 0, lengths)[self.rows]
        entries["tag"], entries["value"] = thin.indices, thin.data
        return places, entries, table[is_dense].toarray()

    def scores(self, keys: Array, values: Array) -> Array:
        """Return each word's score for each tag, from its features' hashes and values."""
        return _add_rows(self._index.find(keys), values, *self._tables)


@compiled
def _add_rows(features: Array, values: Array, places: Array, entries: Array, dense: Array) -> Array:
    scores = np.empty((len(features), dense.shape[1]))
    sums, found = np.empty(dense.shape[1], np.float32), np.empty(features.shape[1], places.dtype)
    for i in range(len(features)):
        # Fetching all of a word's places first lets their cache misses overlap.
        count = 0
        for template in range(features.shape[1]):
            if features[i, template] >= 0:
                found[count] = places[features[i, template]]
                found[count].scale *= values[i, template]
                count += 1
        sums[:] = 0
        for k in range(count):
            start, length, scale = found[k].start, found[k].length, found[k].scale
            if length == 0:
                for tag in range(len(sums)):
                    sums[tag] += scale * dense[start, tag]
            for entry in range(start, start + length):
                sums[entries[entry].tag] += scale * entries[entry].value
        for tag in range(len(sums)):
            scores[i, tag] = sums[tag]
    return scores
