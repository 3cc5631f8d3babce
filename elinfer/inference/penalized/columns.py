"""Profiles from which columns can be taken at a cost that does not grow with their number."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from elinfer.arrays import Array, to_dense
from elinfer.data.sources import InMemory
from elinfer.inference.contrasts import Linear
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.profile import Profile


class Columnwise(Profile):
    """A profile with one parameter for each column of the data."""

    #: Whether the parameters are differences between two samples.
    is_difference = False

    @abstractmethod
    def take(self, columns: Sequence[int]) -> "Columnwise":
        """Return the profile of some columns alone."""

    @abstractmethod
    def combine(self, lhs: Array) -> "Columnwise":
        """Return the profile of linear functions of the columns, however many they are."""

    @property
    def has_interval(self) -> Array:
        """Which columns can be given an interval."""
        return np.ones(self.size, dtype=bool)

    @property
    def holds_events(self) -> Array:
        """Which columns are fitted as proportions when they are picked out, and need no spread."""
        return np.zeros(self.size, dtype=bool)


class ColumnMeans(MeanProfile, Columnwise):
    """The means of one sample that is in memory."""

    def take(self, columns: Sequence[int]) -> "ColumnMeans":
        matrix, mass = self.data.whole()
        part = np.asarray(to_dense(matrix[:, columns]), dtype=float)
        return type(self)(InMemory(part, mass), self.options, self.design)

    def combine(self, lhs: Array) -> "ColumnMeans":
        part = super().restrict(Linear(lhs))
        assert isinstance(part, MeanProfile)
        return type(self)(part.data, self.options, self.design)
