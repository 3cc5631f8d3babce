"""The first-order picture of some estimates: all that the default calibration reads of a model."""

from collections.abc import Callable
from copy import copy
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sources import Source, add
from elinfer.errors import InputError
from elinfer.inference.contrasts import Contrast, Linear
from elinfer.inference.sensitivity import reweighted
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.resources import spans
from elinfer.sampling.chunked_clusters import ChunkedClusters
from elinfer.sampling.design import INDEPENDENT, Design
from elinfer.sampling.grouping import Clustered, Grouping, grouping_of
from elinfer.sampling.spread import (
    JointSpread,
    Spread,
    joint_spread_of,
    joint_sums,
    spread_of,
    spread_sums,
)
from elinfer.sampling.terms import Terms

_CELLS_AT_ONCE = 2**18
#: Takes a block's terms and its units, and returns a tuple of sums.
TermsTask = Callable[[Terms, Grouping], tuple[Any, ...]]
#: Takes a block of rows and their masses, and returns their terms. It may be sent to a worker.
Builder = Callable[[Any, Array | None], Terms]


class Estimated(Protocol):
    """What a linearization reads of the profile that it belongs to."""

    size: int
    n: float

    @property
    def estimate(self) -> Array: ...

    @property
    def root(self) -> Array: ...

    @property
    def errors(self) -> Array: ...


class Curve(NamedTuple):
    """A function that bends, with the estimates that it is a function of."""

    contrast: Contrast
    estimate: Array
    root: Array
    limits: Array | None

    @classmethod
    def of(cls, contrast: Contrast, source: "Linearization") -> "Curve | None":
        """Return None for a linear function."""
        if isinstance(contrast, Linear):
            return None
        limits = None if source.may_be_at_limits else source.limits
        return cls(contrast, source.owner.estimate, source.owner.root, limits)


def involves(rows: Array | None, is_marked: Array) -> Array:
    """Say which linear functions involve a marked parameter. None stands for the parameters."""
    return is_marked if rows is None else np.asarray(rows[:, is_marked].any(axis=1))


class Linearization:
    """Estimates whose error is, to first order, a sum of independent units' terms.

    Every profile has one. This base class knows no terms, and says so in `objection`.

    Attributes
    ----------
    objection : str or None
        Why `spread` and `joint` cannot be had.
    limits : array or None
        The least and the greatest possible value of each parameter.

    Examples
    --------
    A calibration gets it from the profile:

    >>> import numpy as np, elinfer
    >>> from elinfer.inference.laws import hotelling
    >>> class Restored(elinfer.Calibration):
    ...     name = "restored"
    ...     def law(self, profile):
    ...         spread = profile.linearization.spread(1 / profile.errors[None])
    ...         return hotelling(1, spread.df[0], inflation=spread.restored[0] ** 2)
    >>> round(elinfer.mean(range(1, 11), calibration=Restored()).test(5).pvalue, 3)
    0.614
    """

    objection: str | None = "it is for smooth estimates; use 'auto'"
    limits: Array | None = None
    #: Whether the truth may lie on one of the limits, as it may on a bound that the user set.
    may_be_at_limits = False
    #: Whether a design has set the variance, and the statistic is rescaled to it.
    is_rescaled = False
    #: The root of the covariance to report, if the profile's is only a scale for searches.
    reported: Array | None = None
    #: For weak instruments: how many there are beyond those needed, and their strength.
    weakness: tuple[int, float] | None = None
    #: The profile of a parametric likelihood, if the true variance cannot be less than it assumes.
    likelihood: Any = None
    curve: Curve | None = None
    #: Whether the terms' leverage is more than that of a mean.
    has_leverage = False

    def __init__(self, owner: Estimated) -> None:
        self.owner = owner

    def map(self, contrast: Contrast) -> "Linearization":
        """Return the linearization of a function of the parameters."""
        return MappedLinearization(self, contrast)

    def is_unknown(self, rows: Array | None = None) -> Array:
        """Say for which parameters, or linear functions of them, the data cannot show an error."""
        return involves(rows, self.owner.errors == 0)

    def freedom(self, k: int) -> tuple[float, float]:
        """Count the degrees of freedom of a covariance, and those that k restrictions leave."""
        return self.owner.n - 1, self.owner.n - k

    def spread(self, rows: Array) -> Spread:
        """Describe the variance of linear functions, best scaled to a standard error of 1."""
        raise InputError(f"this fit has no linearization: {self.objection}")

    def joint(self, rows: Array, directions: Array) -> tuple[JointSpread, Spread]:
        """Describe uncorrelated functions of unit variance together, and some others singly."""
        raise InputError(f"this fit has no linearization: {self.objection}")

    def drift(self, row: Array) -> tuple[float, float] | None:
        """With instruments, b and c: d errors away the variance is 1 − 2bd + cd² times this."""
        return None

    def influence(self, rows: Array | None = None) -> tuple[Array, Array | None] | None:
        """Return each unit's influence, whose mean is the error, and the units' masses."""
        return None

    def refit(self, mass: Array) -> Array:
        """Return the estimate under other masses on the units, by default to first order."""
        influence = self.influence()
        assert influence is not None
        return self.owner.estimate + mass @ influence[0] / mass.sum()

    def reweighted(self) -> Reweighted:
        """Return the estimates as a function of the rows' weights."""
        raise InputError(reweighted.NOT_SMOOTH)

    def grouped(self, clusters: Array | None, has_weights: bool) -> "Linearization":
        """Return it for rows in such clusters, whose masses may be a survey's weights."""
        return self

    def leverage(self, rows: Array) -> Array | None:
        """Return each unit's leverage on some functions, unless it is that of a mean."""
        return None


class MappedLinearization(Linearization):
    """A function of another linearization's parameters or, without one, a view of them."""

    def __init__(self, inner: Linearization, contrast: Contrast | None = None) -> None:
        self.inner, self.contrast, self.objection = inner, contrast, inner.objection
        self.is_rescaled, self.weakness = inner.is_rescaled, inner.weakness
        self.may_be_at_limits, self.has_leverage = inner.may_be_at_limits, inner.has_leverage
        if contrast is None:
            self.limits, self.likelihood, self.curve = inner.limits, inner.likelihood, inner.curve
            return
        self.likelihood = inner.likelihood and inner.likelihood.restrict(contrast)
        self.curve = Curve.of(contrast, inner)
        if isinstance(contrast, Linear) and inner.limits is not None:
            self.limits = contrast.image(inner.limits)

    @cached_property
    def slopes(self) -> Array | None:
        if self.contrast is None:
            return None
        return self.contrast.jacobian(self.inner.owner.estimate[None])[0]

    def _inner(self, rows: Any) -> Any:
        return rows if self.slopes is None else self.slopes if rows is None else rows @ self.slopes

    def map(self, contrast: Contrast) -> Linearization:
        if self.contrast is None:
            return MappedLinearization(self, contrast)
        return MappedLinearization(self.inner, self.contrast.then(contrast))

    def is_unknown(self, rows: Array | None = None) -> Array:
        return self.inner.is_unknown(self._inner(rows))

    def freedom(self, k: int) -> tuple[float, float]:
        return self.inner.freedom(k)

    def spread(self, rows: Array) -> Spread:
        return self.inner.spread(self._inner(rows))

    def joint(self, rows: Array, directions: Array) -> tuple[JointSpread, Spread]:
        return self.inner.joint(self._inner(rows), self._inner(directions))

    def drift(self, row: Array) -> tuple[float, float] | None:
        return self.inner.drift(self._inner(row))

    def influence(self, rows: Array | None = None) -> tuple[Array, Array | None] | None:
        return self.inner.influence(self._inner(rows))

    def refit(self, mass: Array) -> Array:
        estimate = self.inner.refit(mass)
        return self.contrast.value(estimate[None])[0] if self.contrast else estimate

    def reweighted(self) -> Reweighted:
        own = self.inner.reweighted()
        return own.map(self.contrast, self.inner.owner.estimate) if self.contrast else own

    def grouped(self, clusters: Array | None, has_weights: bool) -> Linearization:
        other = copy(self)
        other.inner = self.inner.grouped(clusters, has_weights)
        return other

    def leverage(self, rows: Array) -> Array | None:
        return self.inner.leverage(self._inner(rows))


class OfRows(Linearization):
    """The linearization of a model whose rows' terms can be visited."""

    objection = None
    #: The parameters' derivative in the estimates that the terms describe; None for the identity.
    slopes: Array | None = None
    has_leverage = True
    #: Whether the units are others than those of the model's own program.
    is_regrouped = False

    def __init__(
        self,
        owner: Estimated,
        source: Source,
        design: Design = INDEPENDENT,
        is_whole: bool = True,
    ) -> None:
        """Unless `is_whole`, independent rows are read block by block."""
        self.owner, self.source, self.design = owner, source, design
        self._is_whole = source.is_local and (is_whole or design is not INDEPENDENT)
        self._grouped: list[tuple[Array | None, Linearization]] = []

    def builder(self) -> Builder:
        """Return what makes the terms of a block. One that sets `terms` itself needs none."""
        raise NotImplementedError

    @cached_property
    def terms(self) -> Terms:
        """The terms of all rows, which must be in memory."""
        return self.builder()(*self.source.whole())

    @cached_property
    def grouping(self) -> Grouping:
        design = self.design if self.terms.n_rows == self.source.n_rows else INDEPENDENT
        return grouping_of(design, self.terms.mass, self.terms.n_rows)

    def fold(self, task: TermsTask, combine: Callable[[Any, Any], Any] = add) -> Any:
        if self._is_whole:
            return task(self.terms, self.grouping)
        on_block = partial(_on_block, self.builder(), task)
        if isinstance(self.design, ChunkedClusters):
            return self.design.as_if_whole(self.source, on_block)
        return self.source.fold(on_block, combine)

    def in_terms(self, rows: Array | None) -> Array:
        """Restate linear functions of the parameters for the terms."""
        rows = np.eye(self.owner.size) if rows is None else rows
        return rows if self.slopes is None else rows @ self.slopes

    def spread(self, rows: Array) -> Spread:
        count = max(_CELLS_AT_ONCE // self.source.n_rows, 2) if self._is_whole else len(rows)
        tasks = (partial(spread_sums, rows=self.in_terms(rows[x])) for x in spans(len(rows), count))
        parts = [spread_of(self.fold(task)) for task in tasks]
        return self._with_rows(Spread(*np.concatenate(parts, axis=1)), rows)

    def _with_rows(self, spread: Spread, rows: Array) -> Spread:
        if not (self._is_whole and self.grouping.is_pooled):
            return spread
        return spread.with_finer(self.grouped(None, self.grouping.weights is not None).spread(rows))

    def joint(self, rows: Array, directions: Array) -> tuple[JointSpread, Spread]:
        own, whitening = self.in_terms(rows), None
        if self._gram is not None:
            values, vectors = np.linalg.eigh(own @ self._gram @ own.T)
            whitening = (vectors / np.sqrt(np.maximum(values, 1e-14 * values[-1]))).T
        sums = self.fold(partial(_both_sums, own, whitening, self.in_terms(directions)))
        return joint_spread_of(sums[:7]), self._with_rows(spread_of(sums[7:]), directions)

    def drift(self, row: Array) -> tuple[float, float] | None:
        if not np.ndim(getattr(self._some_terms, "endogenous", 0)) or (gram := self._gram) is None:
            return None
        plain, crossed, square = self.fold(partial(_drift_sums, self.in_terms(row), gram))
        return float(crossed[0] / np.sqrt(plain[0])), float(square[0])

    @cached_property
    def _some_terms(self) -> Terms:
        """Terms that show their kind, at no cost of a pass."""
        return self.terms if self._is_whole else self.builder()(*self.source.subsample(2).whole())

    @cached_property
    def _gram(self) -> Array | None:
        if self._is_whole:
            return self.terms.gram(self.grouping)
        if self._some_terms.gram(Grouping(None)) is None:
            return None
        task = partial(_on_block, self.builder(), lambda terms, grouping: (terms.gram(grouping),))
        return self.source.fold(task)[0]

    def rests_on_one(self, rows: Array | None) -> Array:
        """Say which functions move with a unit that is fitted exactly, and so shows no error."""
        own = self.in_terms(rows)
        if self._lone is None or not len(self._lone):
            return np.zeros(len(own), dtype=bool)
        gram = np.eye(own.shape[1]) if self._gram is None else self._gram
        return np.sum((own @ self._lone.T) ** 2, axis=1) > 1e-12 * np.sum(own @ gram * own, axis=1)

    @cached_property
    def _lone(self) -> Array | None:
        if isinstance(self.design, ChunkedClusters):
            raise InputError(
                "some combination of the estimates rests on one cluster, as with a dummy for it. "
                "Drop that term, or pass the rows in memory"
            )
        return self.fold(lambda terms, grouping: (terms.lone(grouping),), _stacked)[0]

    def influence(self, rows: Array | None = None) -> tuple[Array, Array | None] | None:
        if not self.source.is_local:
            return None
        terms = self.terms
        values = terms.influence if terms.unfitted is None else terms.influence + terms.unfitted
        if rows is not None or self.slopes is not None:
            values = self.in_terms(rows) @ values
        values = self.grouping.add(values)
        return (values * self.grouping.total(np.ones_like(values[:1]))).T, self.grouping.mass

    def reweighted(self) -> Reweighted:
        """To first order, which is exact for a mean. A model that can be fitted again says how."""
        if not self.source.is_local:
            raise InputError(reweighted.NOT_IN_MEMORY)
        terms, slopes = self.terms, self.in_terms(None)
        mass = np.ones(terms.n_rows) if terms.mass is None else terms.mass
        values = terms.influence if terms.unfitted is None else terms.influence + terms.unfitted
        values = mass.sum() * (values if self.slopes is None else slopes @ values)
        touch = partial(reweighted.linear, self.owner.estimate, values, mass / mass.sum())
        design = self.design if terms.n_rows == self.source.n_rows else INDEPENDENT
        note = reweighted.FIRST_ORDER * self.has_leverage
        return Reweighted(touch, mass, design, terms, slopes, note)

    def grouped(self, clusters: Array | None, has_weights: bool) -> Linearization:
        for known, found in self._grouped:
            if known is clusters:
                return found
        other = copy(self)
        vars(other).pop("_lone", None)
        vars(other).pop("_gram", None)
        other.terms, other._is_whole, other.is_regrouped = copy(self.terms), True, True
        other.terms.overfit, mass = 1.0, self.terms.mass
        other.grouping = Grouping(mass, has_weights)
        if clusters is not None:
            other.grouping = Clustered(clusters, mass, has_weights)
        self._grouped.append((clusters, other))
        return other

    def leverage(self, rows: Array) -> Array | None:
        if not self.has_leverage:
            return None
        own, terms = self.in_terms(rows), self.terms
        shares = terms.shares(own, terms.forms(own, terms.values(own)))
        return terms.leverage(own, shares, self.grouping).T


def _on_block(
    build: Builder,
    task: TermsTask,
    block: Any,
    mass: Array | None,
    grouping: Grouping | None = None,
) -> tuple[Any, ...]:
    return task(build(block, mass), grouping or Grouping(mass))


def _both_sums(
    rows: Array, whitening: Array | None, directions: Array, terms: Terms, grouping: Grouping
) -> tuple[Array, ...]:
    return *joint_sums(terms, grouping, rows, whitening), *spread_sums(terms, grouping, directions)


def _drift_sums(row: Array, gram: Array, terms: Any, grouping: Grouping) -> tuple[Array, ...]:
    """The residuals move with the part of the regressor that its instrument does not fit."""
    loadings = row @ terms.loadings
    unfitted = row @ gram @ terms.endogenous / (row @ gram @ row.T)
    values, slopes = grouping.add(terms.values(row)), grouping.add(loadings * unfitted)
    return tuple(map(grouping.total, (values * values, values * slopes, slopes * slopes)))


def _stacked(left: tuple[Any], right: tuple[Any]) -> tuple[Any]:
    return (None if left[0] is None else np.vstack([left[0], right[0]]),)
