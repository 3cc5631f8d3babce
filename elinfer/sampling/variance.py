"""The sources of a survey estimate's error, and the variance that they add up to."""

import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array, Matrix, is_sparse, to_dense
from elinfer.data.dataset import Chunk, Reader
from elinfer.sampling.design import Design
from elinfer.sampling.satterthwaite import Covariance, powers, satterthwaite
from elinfer.sampling.stages import Stages


class DesignVariance(NamedTuple):
    """A covariance as survey software gives it, and as corrected for small samples."""

    plain: Array
    corrected: Array
    #: For each estimate: the degrees of freedom by counting units, and by Satterthwaite's rule.
    counted_df: Array
    estimated_df: Array


class ErrorSource(ABC):
    """One sample's share in the error of some estimates. Different sources are independent."""

    df: float

    @abstractmethod
    def spread(self, loading: Array, factors: Any) -> tuple[Array, Covariance]:
        """Return the plain and the corrected variance of ``loading @ estimates``.

        `factors`, from `unshrinking`, undo what fitting a model took from the influence.
        """

    def growth(self, loading: Array) -> Array:
        """Return how fast each of those variances grows as the hypothesis moves down, and up."""
        return np.zeros((2, len(loading)))


class Sandwich(Design, ABC):
    """A design whose rows enter the program as independent, and which then sets the variance."""

    #: The number of independent units.
    n_units: float
    #: Each way in which the rows are grouped into clusters. None stands for single rows.
    groupings: Sequence[Array | None]
    #: Whether the rows' masses are weights, and not counts of copies.
    has_weights = True

    @abstractmethod
    def errors_of(
        self, estimate: Array, influence: Array, refit: Callable[[Array], Array]
    ) -> tuple[list[ErrorSource], Array]:
        """Return the sources of an error that is the weighted mean of the rows' influence.

        Also return the standard errors that rounding alone could give.
        """

    @abstractmethod
    def unshrinking(self, leverages: Sequence[Array]) -> Any:
        """Return the sources' factors for a model's leverage under each grouping."""


class InfluenceReaders(NamedTuple):
    """Readers of what each row adds to the estimates' error, plainly and with leverage."""

    plain: Reader
    corrected: Reader


@dataclass
class SummedInfluence(ErrorSource):
    """An error that is the sum of the rows' influences."""

    stages: Stages
    influences: list[InfluenceReaders]
    #: False for another sample than the one that a model was fitted to.
    is_own: bool = True
    #: Reads which rows each estimate is over, if its influence values do not sum to zero.
    members: Reader | None = None

    def __post_init__(self) -> None:
        self.df = self.stages.df

    def spread(self, loading: Array, factors: Array | None) -> tuple[Array, Covariance]:
        factors = factors if self.is_own else None
        if factors is not None or np.count_nonzero(loading, axis=1).max(initial=0) > 1:
            return self._spread(loading, factors)
        # Estimates that are asked for one by one share one pass over the rows.
        chosen, scales = np.abs(loading).argmax(axis=1), loading.sum(axis=1)
        (plain, (corrected, df)), block = self._whole, np.ix_(chosen, chosen)
        products = np.outer(scales, scales)
        return plain[block] * products, Covariance(corrected[block] * products, df[chosen])

    @cached_property
    def _whole(self) -> tuple[Array, Covariance]:
        return self._spread(None, None)

    def _spread(self, loading: Array | None, factors: Array | None) -> tuple[Array, Covariance]:
        plain, corrected = zip(*self.influences, strict=True)
        centres = [x if x is None or loading is None else x @ loading.T for x in self._centres]
        own = self.stages.spread(partial(_combined, plain, loading, None), centres[0])
        if factors is None and plain == corrected:
            return own.covariance, own
        raised = self.stages.spread(partial(_combined, corrected, loading, factors), centres[1])
        return own.covariance, raised

    @cached_property
    def _centres(self) -> list[Array | None]:
        """What lone units are compared with, for the plain and for the corrected influence."""
        if (members := self.members) is None:
            return [None, None]
        kinds = zip(*self.influences, strict=True)
        return [self.stages.centres(partial(_combined, x, None, None), members) for x in kinds]


def _combined(
    readers: Sequence[Reader], loading: Array | None, factors: Array | None, chunk: Chunk
) -> Matrix:
    def loaded(values: Matrix) -> Matrix:
        if loading is None:
            return values
        if is_sparse(values):
            return values @ loading.T
        used = np.flatnonzero(loading.any(axis=0))
        return values[:, used] @ loading[:, used].T

    values = reduce(operator.add, (loaded(chunk[reader]) for reader in readers))
    return values if factors is None else to_dense(values) * factors


@dataclass
class Replication(ErrorSource):
    """An error that replicate weights show: each one's scaled distance from the estimates."""

    deviations: Array
    df: float

    def spread(self, loading: Array, factors: Array | None) -> tuple[Array, Covariance]:
        # Each replicate was fitted anew, which has allowed for leverage.
        covariance, fourth = powers(self.deviations @ loading.T)
        return covariance, satterthwaite(covariance, fourth, len(self.deviations), self.df)


def total_variance(sources: Sequence[ErrorSource], loading: Array, factors: Any) -> DesignVariance:
    """Add up the sources' variances, and combine their degrees of freedom by Welch's rule."""
    p = len(loading)
    (plain, corrected), (counted, estimated) = np.zeros((2, p, p)), np.zeros((2, p))
    for source in sources:
        own, raised = source.spread(loading, factors)
        plain += own
        corrected += raised.covariance
        counted += np.diagonal(own) ** 2 / source.df
        estimated += np.diagonal(raised.covariance) ** 2 / raised.df
    return DesignVariance(plain, corrected, _df(plain, counted), _df(corrected, estimated))


def _df(covariance: Array, shares: Array) -> Array:
    squared = np.diagonal(covariance) ** 2
    return np.divide(squared, shares, out=np.full(len(squared), np.inf), where=shares > 0)
