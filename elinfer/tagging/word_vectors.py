"""Word features from unlabelled text: words with the same neighbours get similar vectors."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from elinfer.arrays import Array, Matrix
from elinfer.tagging.hashing import Keyed, number_keys
from elinfer.tagging.spelling import Text

DIMENSIONS = 32

#: The columns of `WordVectors.attributes`.
VECTOR = tuple(f"vector{axis}" for axis in range(DIMENSIONS))

# How many of the commonest values of an attribute are counted on each side of a word.
_NEIGHBOURS = {"lower": 250, "suffix2": 100}


@dataclass(frozen=True)
class WordVectors(Keyed):
    """A unit vector for each lower-case word in `keys`."""

    vectors: Array

    def attributes(self, text: Text) -> tuple[Array, Array]:
        """Return the hashes and strengths of `VECTOR` for each word."""
        rows = self.index.find(text.column("lower"))
        is_present = np.repeat(rows[:, None] >= 0, DIMENSIONS, axis=1)
        return is_present.astype(np.uint64), self.vectors[rows]


def learn_word_vectors(text: Text, labels: Array) -> WordVectors:
    """Return the leading singular vectors of the counts of neighbouring words, endings and tags."""
    keys, words = number_keys(text.column("lower"))
    kinds = [_commonest(text.column(name), limit) for name, limit in _NEIGHBOURS.items()]
    sentences = text.sentence_numbers()
    blocks = [
        _neighbour_counts(words, kind, sentences, side)
        for kind in [*kinds, labels]
        for side in (-1, 1)
    ]
    profiles = sparse.hstack(blocks, format="csr")
    _, axes = np.linalg.eigh((profiles.T @ profiles).toarray())
    leading = profiles @ axes[:, ::-1][:, :DIMENSIONS]
    vectors = np.zeros((len(keys), DIMENSIONS), np.float32)
    vectors[:, : leading.shape[1]] = leading
    return WordVectors(keys, vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-6))


def _commonest(hashes: Array, limit: int) -> Array:
    """Return the rank by frequency of each hash, or −1 past the limit."""
    _, codes = number_keys(hashes)
    counts = np.bincount(codes[codes >= 0])
    ranks = np.append(np.argsort(np.argsort(-counts, kind="stable")), -1)
    return np.where(ranks < limit, ranks, -1)[codes]


def _neighbour_counts(words: Array, kinds: Array, sentences: Array, side: int) -> Matrix:
    edge = kinds.max() + 1
    is_inside = np.roll(sentences, -side) == sentences
    is_inside[0 if side < 0 else -1] = False
    neighbours = np.where(is_inside, np.roll(kinds, -side), edge)
    kept = neighbours >= 0
    counts = sparse.csr_array(
        (np.ones(kept.sum()), (words[kept], neighbours[kept])), shape=(words.max() + 1, edge + 1)
    ).log1p()
    return sparse.diags_array(1 / np.sqrt(counts.power(2).sum(axis=1)).clip(1e-6)) @ counts
