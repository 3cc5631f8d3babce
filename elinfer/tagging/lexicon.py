"""Which tags a word, its stem or its affixes had in a tagged text."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled
from elinfer.tagging.hashing import Keyed, find_rows, number_keys, salt
from elinfer.tagging.spelling import SPELLING, Text
from elinfer.tagging.templates import Templates, combine

_ENDINGS = [f"suffix{k} capital" for k in (4, 3, 2, 1)]
_N_ENDINGS = len(_ENDINGS)
_COUNTED = ["form", "lower", *_ENDINGS, "prefix4", "prefix5"]
# Parts of a word that are looked up as if they were words.
_STEMS = [name for name in SPELLING if name.startswith("without_")] + ["last_part"]
_LOOKUPS = Templates.of(dict.fromkeys(_COUNTED + _STEMS, 1), SPELLING)
_LOOKUPS.salts[len(_COUNTED) :] = _LOOKUPS.salts[_COUNTED.index("lower")]
# "word" is the form, or else the lower case; "guess" falls back further, on the longest ending.
_SOURCES = [*_COUNTED, *_STEMS, "word", "guess"]

RANKS = 3
_FIELDS = ["tags", "best", "rare", *(f"share#{rank}" for rank in range(RANKS))]
_SHARED = {
    "form": "form",
    "lower": "lower",
    "suffix3": "suffix3 capital",
    "suffix4": "suffix4 capital",
    "prefix4": "prefix4",
    "prefix5": "prefix5",
    "guess": "guess",
}
_ATTRIBUTES = {
    "tags": ("word", "tags"),  # the set of tags that each have 5% of the word or more
    "lower_tags": ("lower", "tags"),
    "best": ("form", "best"),
    "guess": ("guess", "best"),
    "rare": ("form", "rare"),
    **{f"best_{stem}": (stem, "best") for stem in _STEMS},
    **{
        f"share_{name}#{rank}": (source, f"share#{rank}")
        for name, source in _SHARED.items()
        for rank in range(RANKS)
    },
}
_COLUMNS = np.array(
    [(_SOURCES.index(s), _FIELDS.index(field), s in _STEMS) for s, field in _ATTRIBUTES.values()]
)

#: The columns of `Lexicon.attributes`.
LEXICAL = tuple(_ATTRIBUTES)

_UNKNOWN = salt("unknown")
_LEAST_SHARE = 0.05
_RARE_COUNT = 2
_RELIABLE_ENDING = 2.5


@dataclass(frozen=True)
class Lexicon(Keyed):
    """Tag counts: `counts[i]` is how often the entry `keys[entries[i]]` had the tag `tags[i]`."""

    entries: Array
    tags: Array
    counts: Array

    @cached_property
    def _totals(self) -> Array:
        # One row more than there are keys: −1, for "not found", reads it.
        return np.bincount(self.entries, self.counts, len(self.keys) + 1)

    @cached_property
    def _fields(self) -> tuple[Array, Array]:
        order = np.lexsort((self.tags, -self.counts, self.entries))
        entries, counts = self.entries[order], self.counts[order]
        names = np.array([salt(f"tag {tag}") for tag in range(self.tags.max(initial=0) + 1)])
        tags, totals = names[self.tags[order]], self._totals[entries]
        ranks = np.arange(len(entries)) - np.searchsorted(entries, entries)
        is_common = counts >= _LEAST_SHARE * totals
        hashes = np.zeros((len(self._totals), len(_FIELDS)), np.uint64)
        strengths = np.ones(hashes.shape, np.float32)
        hashes[:, :2] = _UNKNOWN
        np.bitwise_xor.at(hashes[:, 0], entries[is_common], tags[is_common])
        hashes[entries[ranks == 0], 1] = tags[ranks == 0]
        hashes[:, 2] = self._totals <= _RARE_COUNT
        top = is_common & (ranks < RANKS)
        hashes[entries[top], 3 + ranks[top]] = tags[top]
        strengths[entries[top], 3 + ranks[top]] = np.sqrt(counts / (totals + 0.5))[top]
        return hashes, strengths

    def knows(self, text: Text) -> Array:
        """Return for each word whether the lexicon has its very form."""
        return self.index.find(_lookup_keys(*text, *_LOOKUPS)[:, 0]) >= 0

    def attributes(self, text: Text) -> tuple[Array, Array]:
        """Return the hashes and strengths of `LEXICAL` for each word."""
        tables = self.index.slots, self._totals, *self._fields
        return _look_up(*text, *_LOOKUPS, *tables, _COLUMNS)


@compiled
def _lookup_keys(starts: Array, spelling: Array, parts: Array, salts: Array, ones: Array) -> Array:
    no_hashes, no_strengths = np.empty((0, 0), np.uint64), np.empty((0, 0), np.float32)
    return combine(starts, spelling, no_hashes, no_strengths, parts, salts, ones)[0]


@compiled
def _look_up(
    starts: Array,
    spelling: Array,
    parts: Array,
    salts: Array,
    ones: Array,
    slots: Array,
    totals: Array,
    hashes: Array,
    strengths: Array,
    columns: Array,
) -> tuple[Array, Array]:
    keys = _lookup_keys(starts, spelling, parts, salts, ones)
    found = find_rows(slots, keys.ravel()).reshape(keys.shape)
    shape = len(found), len(columns)
    own_hashes, own_strengths = np.zeros(shape, np.uint64), np.ones(shape, np.float32)
    rows = np.empty(found.shape[1] + 2, np.int64)
    for i in range(len(found)):
        for source in range(found.shape[1]):
            rows[source] = found[i, source]
        rows[-2] = rows[-1] = rows[0] if rows[0] >= 0 else rows[1]
        for ending in range(2, 2 + _N_ENDINGS):
            if rows[-1] < 0 and totals[rows[ending]] > _RELIABLE_ENDING:
                rows[-1] = rows[ending]
        for column in range(len(columns)):
            row, field, is_stem = rows[columns[column, 0]], columns[column, 1], columns[column, 2]
            if row >= 0 or not is_stem:
                own_hashes[i, column] = hashes[row, field]
                own_strengths[i, column] = strengths[row, field]
    return own_hashes, own_strengths


class TagCounts:
    """Counts of a tagged text, from which the lexicon of any part of it is quickly drawn."""

    def __init__(self, text: Text, labels: Array) -> None:
        self._keys, entries = number_keys(_lookup_keys(*text, *_LOOKUPS)[:, : len(_COUNTED)])
        # Affixes serve to guess unknown words, so they count each word once, however frequent.
        masses = np.ones(entries.shape)
        masses[:, 2:] = 1 / np.bincount(entries[:, 0])[entries[:, :1]]
        self._tokens, _ = present = np.nonzero(entries >= 0)
        self._masses, n_tags = masses[present], labels.max() + 1
        pairs = entries[present].astype(np.int64) * n_tags + labels[self._tokens]
        pairs, self._pairs = np.unique(pairs, return_inverse=True)
        self._entries, self._tags = np.divmod(pairs, n_tags)

    def lexicon(self, is_counted: Array | None = None) -> Lexicon:
        """Return the lexicon of the words that a mask chooses, or of all."""
        masses = self._masses if is_counted is None else self._masses * is_counted[self._tokens]
        counts = np.bincount(self._pairs, masses)
        kept = counts > 0
        used, entries = np.unique(self._entries[kept], return_inverse=True)
        tags = self._tags[kept].astype(np.int32)
        return Lexicon(self._keys[used], entries.astype(np.int32), tags, counts[kept].astype("f4"))
