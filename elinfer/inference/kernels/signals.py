"""What a kernel is asked to predict: the sample that a row came from, or its residual."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.progress import count_step
from elinfer.resources import spans
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.design import membership

#: Long data are resampled in random groups, of which there are at least this many.
ENOUGH_UNITS = 500
FEWEST_UNITS = 8
#: Absorbed levels with fewer rows than this, on average, are resampled whole.
_SHORT_LEVEL = 4
_ROWS_AT_ONCE = 4096
ALL_ALIKE = "the kernel cannot tell any two rows apart, so there is nothing to compare"


class Signal(ABC):
    """One number for each row. The hypothesis is that no function of the rows predicts it."""

    #: Their mean square is 1.
    values: Array
    #: Each row's cluster, numbered from 0.
    clusters: Array | None = None
    #: The number of rows, clusters or groups of them that are resampled whole.
    n_units: int
    #: Why nothing can be tested if `freed` leaves nothing.
    emptiness: str

    @abstractmethod
    def freed(self, features: Array) -> Array:
        """Take out of the features, in place, what the hypothesis says nothing about."""

    @abstractmethod
    def by_unit(self, features: Array) -> Array:
        """Return the rows whose sum, under random multipliers, resamples ``values @ features``."""

    def conditions(self, features: Array) -> Array:
        """Return the independent rows of the program."""
        if self.clusters is None:
            return features * self.values[:, None]
        return membership(self.clusters, self.clusters.max() + 1, self.values) @ features


class Membership(Signal):
    """Which of two samples a row is in. Under the hypothesis, any other split is as likely."""

    emptiness = ALL_ALIKE

    def __init__(self, is_first: Array, rng: np.random.Generator) -> None:
        self.values = (is_first - is_first.mean()) / is_first.std()
        small, large = sorted([np.flatnonzero(is_first), np.flatnonzero(~is_first)], key=len)
        # Permuting whole groups is as exact as permuting rows. The few left over stay put.
        size = max(len(small) // ENOUGH_UNITS, 1)
        #: The number of units in the smaller sample.
        self.n_drawn = len(small) // size
        self.n_units = self.n_drawn + len(large) // size
        #: The multiplier of a unit that is drawn for it.
        self.multiplier, self._units = self.values[small[0]] - self.values[large[0]], None
        if size > 1:
            small, large = rng.permutation(small), rng.permutation(large)
            groups = np.full(len(is_first), -1)
            grouped = np.append(small[: self.n_drawn * size], large[: len(large) // size * size])
            groups[grouped] = np.arange(len(grouped)) // size
            self._units = membership(groups, self.n_units)
        self._fixed = small[self.n_drawn * size :]

    def freed(self, features: Array) -> Array:
        features -= features.mean(axis=0)
        return features

    def by_unit(self, features: Array) -> Array:
        if self._units is None:
            return features
        return self._units @ features + features[self._fixed].sum(axis=0) / self.n_drawn


class Residuals(Signal):
    """A regression's residuals, whose sum in each row or cluster is as likely as its negative.

    `residuals` have unit variance if the model's own variances hold, and `scales` are what the
    regressors and instruments must be multiplied by to match them. `effects` holds the levels of
    absorbed factors, numbered from 0.
    """

    emptiness = (
        "the model is saturated: it can fit any function of its regressors or instruments, so "
        "there is no misfit to test"
    )

    def __init__(
        self, residuals: Array, scales: Array, regressors: Array, instruments: Array | None,
        clusters: Array | None, rng: np.random.Generator, effects: Sequence[Array] = (),
    ) -> None:  # fmt: skip
        groups = _short_levels(effects) if clusters is None else clusters
        units = np.arange(len(residuals)) if groups is None else groups
        if (total := int(units.max()) + 1) < FEWEST_UNITS:
            kind = "rows" if clusters is None else "clusters"
            raise InputError(f"the wild bootstrap needs {FEWEST_UNITS} {kind}, and has {total}")
        self._scales, self.clusters = scales / np.sqrt(np.mean(scales**2)), clusters
        self._absorbed = Absorbed(effects, self._scales**2) if effects else None
        x = self._axes = np.linalg.qr(self._within(regressors.copy())).Q
        if instruments is not None:
            z = np.linalg.qr(self._within(instruments.copy())).Q
            self._axes = z @ np.linalg.qr(z.T @ x).Q
        # The fitted values are `_response @ _axes.T` times the response.
        self._response = x @ np.linalg.inv(self._axes.T @ x)
        residuals = residuals - self._response @ (self._axes.T @ residuals)
        #: The residuals' root mean square.
        self.size = float(np.sqrt(np.mean(residuals**2)))
        self.values, self.n_units = residuals / self.size, min(total, 2 * ENOUGH_UNITS)
        restored = self._unshrunk(units, is_pooled=groups is not None and total == self.n_units)
        if total > self.n_units:
            units = rng.permutation(total)[units] % self.n_units
        self._units = membership(units, self.n_units, restored)

    def _within(self, columns: Array) -> Array:
        """Take the absorbed effects out of some columns and scale them, in place."""
        if self._absorbed is not None:
            for column in columns.T:
                count_step()
                column[:] = self._absorbed.residuals(column)
        columns *= self._scales[:, None]
        return columns

    def _unshrunk(self, units: Array, is_pooled: bool) -> Array:
        """Undo what leverage takes from the residuals, as HC2 does for rows and CR2 for clusters.

        Among very many clusters, the leverage of one is little more than its rows'.
        """
        values, axes, absorbed = self.values, self._axes, np.zeros(len(units))
        if self._absorbed is not None:
            # The effects take nothing from the sum of a cluster that holds their levels whole.
            probe = np.ones(len(units)) if units.max() + 1 == len(units) else values
            lengths = np.maximum(np.bincount(units, probe**2), 1e-300)
            absorbed = (self._absorbed.spanned(probe, units) / lengths)[units]
        if not is_pooled:
            return values * _inflation(np.einsum("ij,ij->i", axes, axes) + absorbed)
        restored, order = values.copy(), np.argsort(units, kind="stable")
        for rows in np.split(order, np.cumsum(np.bincount(units))[:-1]):
            vectors, lengths, _ = np.linalg.svd(axes[rows], full_matrices=False)
            restored[rows] += vectors @ ((_inflation(lengths**2) - 1) * (values[rows] @ vectors))
        return restored * _inflation(absorbed)

    def freed(self, features: Array) -> Array:
        """Make the features orthogonal to the regressors: no error in a coefficient then counts."""
        slopes = self._response.T @ self._within(features)
        for span in spans(len(features), _ROWS_AT_ONCE):
            features[span] -= self._axes[span] @ slopes
        return features

    def by_unit(self, features: Array) -> Array:
        return self._units @ features


def _short_levels(effects: Sequence[Array]) -> Array | None:
    """Return the levels of a factor whose effects tie each residual closely to a few others."""
    for codes in sorted(effects, key=np.max, reverse=True):
        if (count := codes.max() + 1) >= FEWEST_UNITS and len(codes) < _SHORT_LEVEL * count:
            return codes
    return None


def canonical_rows(ranks: Array, *groupings: Array | None) -> Array:
    """Sort rows by rank. Equal ones are told apart by the ranks that their groups hold."""
    order = np.argsort(ranks, kind="stable")
    marks = np.cos(ranks[order])  # Arbitrary numbers, added up in an order that the ranks fix.
    keys = [np.bincount(each[order], marks)[each] for each in groupings if each is not None]
    return np.lexsort((*keys, ranks))


def renumbered(groups: Array, rows: Array) -> Array:
    """Number the groups in the order in which they first appear among some rows."""
    import pandas as pd

    return pd.factorize(groups[rows])[0]


def _inflation(leverage: Array) -> Array:
    """What is fitted exactly has no residual to restore."""
    return np.where(leverage < 1 - 1e-9, 1 / np.sqrt(np.maximum(1 - leverage, 1e-9)), 0.0)
