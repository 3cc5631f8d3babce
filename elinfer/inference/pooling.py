"""Dependent rows, pooled into units that are independent, or nearly so."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.sample import Sample

# The share of the long-run variance that automatic blocks may miss.
_TOLERATED_BIAS = 0.07
_FEWEST_BLOCKS = 6


class Pooling(ABC):
    """A linear map from n rows to Q units, applied along the last axis."""

    count: int
    #: The units' masses, or None for one each.
    mass: Array | None = None
    description: str

    @abstractmethod
    def pool(self, values: Array) -> Array:
        """Return the units' values from the rows' values."""

    @abstractmethod
    def spread(self, weights: Array) -> Array:
        """Apply the transpose: return the rows' weights from the units' weights."""


class Clusters(Pooling):
    """Sums within clusters."""

    def __init__(self, codes: Array, frequencies: Array | None) -> None:
        from scipy.sparse import csr_array

        frequencies = np.ones(len(codes)) if frequencies is None else frequencies
        matrix = csr_array((frequencies, (codes, np.arange(len(codes)))))
        self.matrix = matrix[matrix.sum(axis=1) > 0]
        self.count = self.matrix.shape[0]
        self.description = f"{self.count:,} clusters"
        if self.count < 2:
            raise InputError("clusters has one cluster; at least 2 are needed")

    def pool(self, values: Array) -> Array:
        flat = values.reshape(-1, values.shape[-1])
        return (self.matrix @ flat.T).T.reshape(*values.shape[:-1], self.count)

    def spread(self, weights: Array) -> Array:
        return (self.matrix.T @ weights.T).T


class Blocks(Pooling):
    """Means over all overlapping blocks. Their masses add up to n over the block length."""

    def __init__(self, n: int, length: int) -> None:
        self.length, self.count = length, n - length + 1
        self.mass = np.full(self.count, n / (self.count * length))
        self.description = f"{self.count:,} overlapping blocks of {length:,}"

    def pool(self, values: Array) -> Array:
        # Centring first keeps the running sums small, and so exact.
        centre = values.mean(axis=-1, keepdims=True)
        sums = np.cumsum(np.insert(values - centre, 0, 0.0, axis=-1), axis=-1)
        return (sums[..., self.length :] - sums[..., : -self.length]) / self.length + centre

    def spread(self, weights: Array) -> Array:
        return self.pool(np.pad(weights, ((0, 0), (self.length - 1, self.length - 1))))


def clusters_of(sample: Sample) -> Clusters | None:
    return None if sample.clusters is None else Clusters(sample.clusters, sample.mass)


def pooling_for(sample: Sample, blocks: Any, conditions: Callable[[], Array]) -> Pooling | None:
    """Return the pooling that a call asks for. `conditions` gives n×d rows near the estimate."""
    if blocks is None:
        return clusters_of(sample)
    if sample.clusters is not None or sample.mass is not None:
        raise InputError("blocks cannot be combined with clusters or freq_weights")
    if not hasattr(sample.matrix, "shape"):
        raise InputError("blocks needs the rows in memory, and these are in chunks")
    n = sample.matrix.shape[0]
    if isinstance(blocks, str) and blocks == "auto":
        return Blocks(n, _block_length(conditions()))
    if (
        isinstance(blocks, bool)
        or not isinstance(blocks, Integral)
        or not 1 <= int(blocks) <= n / 2
    ):
        raise InputError(f"blocks must be 'auto' or a length from 1 to {n // 2}, got {blocks!r}")
    return Blocks(n, int(blocks))


def _block_length(rows: Array) -> int:
    """Keep the variance's bias small, as judged by a first-order autoregression of each column."""
    n, d = rows.shape
    centred = rows - rows.mean(axis=0)
    squares = np.maximum(np.sum(centred**2, axis=0), 1e-300)
    correlation = min(np.max(np.abs(np.sum(centred[1:] * centred[:-1], axis=0)) / squares), 0.99)
    wanted = max(2 * correlation / (1 - correlation**2) / _TOLERATED_BIAS, n ** (1 / 3))
    return max(min(math.ceil(wanted), n // (_FEWEST_BLOCKS + 2 * (d - 1))), 1)
