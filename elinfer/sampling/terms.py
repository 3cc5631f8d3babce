"""An estimate's error as a sum Σ aᵢeᵢ over the rows, of loadings a times residuals e.

The loadings show how few rows an estimate rests on, whatever the residuals happen to be. Each
class here holds one block of rows, and describes any linear functions of p estimates.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array, Matrix, as_floats, to_dense
from elinfer.sampling.absorbed import Absorbed
from elinfer.sampling.grouping import Grouping
from elinfer.sampling.leverage import LONE, ROUGH_LEVERAGE, ROUGHLY_LONE, lone_directions


class Form(NamedTuple):
    """One way to write the errors as Σ aᵢeᵢ. Each field has a row for each function, or one."""

    loadings: Array
    residuals: Array
    #: 1 for the rows whose residuals belong to the function, or None for all.
    counted: Array | None = None
    #: The residuals' skewness that a link's curvature already allows for.
    bends: Array | None = None
    #: False if the family fixes the residuals' range, so that no tail can have been missed.
    has_tail: bool = True
    #: If the response counts events: its raw residuals, and the variances that the family expects.
    events: Array | None = None


class Terms:
    """Rows that all count alike, with the influence values as their residuals."""

    #: The leverage that over-identifying conditions add to each unit, as a share kept.
    overfit: Array | float = 1.0
    #: A part of the p×n influence that no fitting has shrunk.
    unfitted: Array | None = None
    #: Each row's leverage and share, as one row, where the rows do not all count alike.
    leverages: Array | None = None
    own_shares: Array | None = None
    #: Whether the loadings' signs tell groups apart.
    has_sides = False

    def __init__(self, influence: Array, mass: Array | None, n: float) -> None:
        """The errors are the sums of the p×n influence under the masses, which add up to n."""
        self.influence, self.mass, self.n = influence, mass, n

    @property
    def n_rows(self) -> int:
        return self.influence.shape[1]

    def values(self, rows: Array) -> Array:
        """Return each row's term in the errors of some functions."""
        return rows @ self.influence

    def forms(self, rows: Array, values: Array) -> list[Form]:
        """Return the ways to split those values. The most cautious will stand on each side."""
        return [Form(np.ones_like(values[:1]), values)]

    def shares(self, rows: Array, forms: Sequence[Form]) -> Array:
        """Return each row's part in the variance if all residuals varied alike, up to a factor."""
        return forms[0].loadings ** 2 if self.own_shares is None else self.own_shares

    def sides(self, forms: Sequence[Form]) -> Array | None:
        """Say which rows raise each function, if those that lower it may vary more or less."""
        return forms[-1].loadings > 0 if self.has_sides else None

    def leverage(self, rows: Array, shares: Array, grouping: Grouping) -> Array:
        """Return the share of each unit's variance that fitting has hidden."""
        own = np.ones_like(shares[:1]) / self.n if self.leverages is None else self.leverages
        if not grouping.is_pooled or self.leverages is None:
            return grouping.add(own)
        # Leverages add up at most, and a unit has at least that of the rows that carry it.
        carried = mean_over(grouping, own, shares)
        return np.maximum(np.minimum(grouping.add(own), ROUGH_LEVERAGE), carried)

    def gram(self, grouping: Grouping) -> Array | None:
        """Return Σ aa′, if all estimates share one residual in each row."""
        return None

    def lone(self, grouping: Grouping) -> Array | None:
        """Return rows along which the estimates move with one unit alone."""
        return None

    def left_out(self, members: Array) -> Array | None:
        """Return how far the estimates move without some rows, if that is known."""
        return None

    def least_variance(self, rows: Array) -> Array:
        """Return this block's part in a variance that a family knows, whatever its residuals."""
        return np.zeros(len(rows))


def mean_over(grouping: Grouping, values: Array, shares: Array) -> Array:
    """Average the rows' leverages within each unit, by their shares."""
    return grouping.add(values * shares, 3) / np.maximum(grouping.add(shares, 2), 1e-300)


class MeanTerms(Terms):
    """The terms of the columns' means. Only the columns that a function uses are read."""

    def __init__(self, block: Matrix, mass: Array | None, mean: Array, n: float) -> None:
        self.block, self.mass, self.mean, self.n = block, mass, mean, n

    @property
    def n_rows(self) -> int:
        return self.block.shape[0]

    @property
    def influence(self) -> Array:  # type: ignore[override]
        return (as_floats(to_dense(self.block)) - self.mean).T / self.n

    def values(self, rows: Array) -> Array:
        used = np.flatnonzero(rows.any(axis=0))
        block = self.block if len(used) == len(self.mean) else self.block[:, used]
        return (rows[:, used] / self.n) @ (as_floats(to_dense(block)) - self.mean[used]).T


class GroupTerms(Terms):
    """Estimates that are each a mean over some of the rows.

    `members` holds each row's share in each of them. It is negative where the estimate falls as
    the row's value grows.
    """

    has_sides = True

    def __init__(self, influence: Array, mass: Array | None, n: float, members: Array) -> None:
        super().__init__(influence, mass, n)
        self.members = members

    def forms(self, rows: Array, values: Array) -> list[Form]:
        sizes = np.sqrt(rows**2 @ self.members**2)
        loadings = np.where(rows @ self.members < 0, -sizes, sizes)
        return [Form(loadings, values / np.where(sizes > 0, loadings, 1.0), 1.0 * (sizes > 0))]

    def leverage(self, rows: Array, shares: Array, grouping: Grouping) -> Array:
        # Each sign stands for one group, whose own mean is fitted.
        spanned = 0.0
        for side in (np.maximum(self.members, 0.0), np.maximum(-self.members, 0.0)):
            spanned = spanned + grouping.add(side * side, 2) * grouping.add(side)
        return rows**2 @ spanned / np.maximum(rows**2 @ grouping.add(self.members**2, 2), 1e-300)

    def lone(self, grouping: Grouping) -> Array:
        shares = [grouping.add(np.maximum(side * self.members, 0.0)) for side in (-1, 1)]
        is_lone = np.max(shares, axis=(0, 2)) > 1 - ROUGHLY_LONE
        return np.eye(len(is_lone))[is_lone]


class SampleTerms(Terms):
    """Any statistic of independent samples, which may rise or fall with each one's values."""

    has_sides = True

    def __init__(self, influence: Array, mass: Array, samples: Array) -> None:
        super().__init__(influence, mass, float(mass.sum()))
        self.samples, self._shares = samples, 1 / np.bincount(samples, mass)[samples]

    def forms(self, rows: Array, values: Array) -> list[Form]:
        seen = np.array([np.bincount(self.samples, each**2) for each in values])
        # Numerical derivatives leave a trace in a sample that a function does not use.
        is_used = seen > 1e-10 * seen.sum(axis=1, keepdims=True)
        is_first = self.samples == is_used.argmax(axis=1)[:, None]
        counted = 1.0 * is_used[:, self.samples]
        ways = self._shares, np.where(is_first, self._shares, -self._shares)
        return [Form(counted * each, counted * values / each, counted) for each in ways]

    def leverage(self, rows: Array, shares: Array, grouping: Grouping) -> Array:
        members = (self.samples == np.arange(self.samples.max() + 1)[:, None]) * self._shares
        return grouping.add(members).max(axis=0, keepdims=True)


class RegressionTerms(Terms):
    """A regression, whose hat matrix is ``regressors.T @ form.loadings``. Both are p×n."""

    #: The effects that the rows are already free of.
    absorbed: Absorbed | None = None
    #: With instruments: what those do not fit of the regressors, which then hold only the rest.
    endogenous: Array | float = 0.0
    has_sides = True

    def __init__(self, regressors: Array, form: Form, mass: Array | None, n: float) -> None:
        super().__init__(form.loadings * form.residuals, mass, n)
        self.regressors, self.form, self.loadings = regressors, form, form.loadings

    def instrumented(self, gram: Array) -> "RegressionTerms":
        """Take the instruments' leverage, given Σ aa′. Weak ones would make any other wild."""
        fitted = np.linalg.solve(gram, self.loadings)
        self.regressors, self.endogenous = fitted, self.regressors - fitted
        return self

    def forms(self, rows: Array, values: Array) -> list[Form]:
        return [self.form._replace(loadings=rows @ self.loadings)]

    @cached_property
    def _own(self) -> Array:
        """The leverage of one copy of each row."""
        if self.leverages is not None:
            return self.leverages
        return (self.regressors * self.loadings).sum(axis=0)[None] + self._of_effects

    @cached_property
    def _of_effects(self) -> Array | float:
        if self.absorbed is None:
            return 0.0
        spanned = self.absorbed.spanned(np.ones(self.n_rows), np.arange(self.n_rows))
        return spanned if self.mass is None else spanned / np.where(self.mass > 0, self.mass, 1.0)

    @cached_property
    def _columns(self) -> list[Array]:
        return [np.ascontiguousarray(each.T) for each in (self.regressors, self.loadings)]

    def leverage(self, rows: Array, shares: Array, grouping: Grouping) -> Array:
        """A unit's leverage on a function is a′Ha/a′a, over its own rows."""
        if not grouping.is_pooled:
            return grouping.add(self._own)
        (regressors, loadings), carriers = self._columns, rows @ self.loadings
        spanned = np.array([
            np.sum(grouping.products(a, regressors, 1) * grouping.products(a, loadings, 2), axis=1)
            for a in carriers
        ])  # fmt: skip
        found = spanned / padded(grouping.add(shares, 2))
        if self.leverages is not None:  # They know more of the rows that carry a unit.
            found = np.maximum(found, mean_over(grouping, self.leverages, shares))
        if self.absorbed is None:
            return found
        if (codes := grouping.codes) is None:
            return found + mean_over(grouping, self._of_effects + 0 * shares, shares)
        carriers = carriers if self.mass is None else carriers * np.sqrt(self.mass)
        is_nested = self.absorbed.is_nested(codes)
        spanned = np.array([self.absorbed.spanned(a, codes, is_nested) for a in carriers])
        return found + spanned / padded(np.array([np.bincount(codes, a**2) for a in carriers]))

    def gram(self, grouping: Grouping) -> Array:
        weights = self.mass if grouping.weights is None else grouping.weights**2
        return (self.loadings if weights is None else self.loadings * weights) @ self.loadings.T

    def left_out(self, members: Array) -> Array:
        mass = np.ones(self.n_rows) if self.mass is None else self.mass.copy()
        columns = np.vstack([self.regressors, self.form.residuals])
        if self.absorbed is not None:
            roots = np.sqrt(self.absorbed.weights / np.where(mass > 0, mass, 1.0))
            rest, plain = self.absorbed.without(members), columns / np.where(roots > 0, roots, 1.0)
            columns = np.array([*map(rest.residuals, plain)]) * roots
        mass[members], sizes = 0.0, np.linalg.norm(self.loadings, axis=1) + 1e-300
        sums = self.loadings * mass @ columns.T / sizes[:, None]
        return np.linalg.lstsq(sums[:, :-1] * sizes, sums[:, -1], LONE)[0] * sizes

    def lone(self, grouping: Grouping) -> Array:
        if grouping.codes is None:
            own = self._own if grouping.is_pooled else grouping.add(self._own)
            least = LONE if self.absorbed is None else ROUGHLY_LONE
            return self.loadings.T[np.abs(1 - own[0]) < least]
        scaled = self.loadings if self.mass is None else self.loadings * np.sqrt(self.mass)
        return lone_directions(scaled, grouping.codes, self.absorbed)


def padded(squares: Array) -> Array:
    """A unit that a function does not use has loadings of mere rounding."""
    return np.maximum(squares, 1e-14 * squares.sum(axis=1, keepdims=True) + 1e-300)


class BorrowedTerms(Terms):
    """Estimates with an influence of their own, which rest on rows as a model's functions do."""

    def __init__(self, influence: Array, model: Terms, slopes: Array) -> None:
        super().__init__(influence, model.mass, model.n)
        self.model, self.slopes, self.overfit = model, slopes, model.overfit
        self.has_sides = model.has_sides

    def forms(self, rows: Array, values: Array) -> list[Form]:
        return self.model.forms(rows @ self.slopes, values)

    def shares(self, rows: Array, forms: Sequence[Form]) -> Array:
        return self.model.shares(rows @ self.slopes, forms)

    def leverage(self, rows: Array, shares: Array, grouping: Grouping) -> Array:
        return self.model.leverage(rows @ self.slopes, shares, grouping)

    def gram(self, grouping: Grouping) -> Array | None:
        gram = self.model.gram(grouping) if len(self.slopes) <= self.slopes.shape[1] else None
        return None if gram is None else self.slopes @ gram @ self.slopes.T

    def lone(self, grouping: Grouping) -> Array | None:
        lone = self.model.lone(grouping)
        return None if lone is None else lone @ self.slopes.T

    def left_out(self, members: Array) -> Array | None:
        move = self.model.left_out(members)
        return None if move is None else self.slopes @ move

    def least_variance(self, rows: Array) -> Array:
        return self.model.least_variance(rows @ self.slopes)


class CorrelationTerms(Terms):
    """A correlation is the slope of either standardized column on the other."""

    def __init__(self, influence: Array, mass: Array | None, n: float, columns: Array, r: float):
        self.columns, self.r = columns, r
        super().__init__(influence, mass, n)
        self.leverages = (1 + np.maximum(columns[:1] ** 2, columns[1:] ** 2)) / n
        self.own_shares = (columns**2).sum(axis=0)[None]

    def forms(self, rows: Array, values: Array) -> list[Form]:
        # The variance of a correlation is that of the slope, times 1 − r².
        factors = rows * np.sqrt(max(1 - self.r**2, 0.0)) / self.n
        x, y = self.columns
        return [Form(factors * a, (b - self.r * a)[None]) for a, b in ((x, y), (y, x))]


class EquationTerms(Terms):
    """Any estimating equations. `slopes` holds each row's p×p part in their Jacobian, which is I.

    In least squares that part is (X′X)⁻¹xx′, and the formulas here give a² and the leverage if
    `covariance` is proportional to (X′X)⁻¹.
    """

    def __init__(
        self, influence: Array, mass: Array | None, n: float, slopes: Array, covariance: Array
    ) -> None:
        self.slopes, self.covariance = slopes, covariance
        size = len(slopes)
        traces = sum(slopes[j, j] for j in range(size))
        squares = sum((slopes[j] * slopes[:, j]).sum(axis=0) for j in range(size))
        # tr K²/tr K is the one eigenvalue that K has in a regression, and in a mean.
        own = np.minimum(squares / np.maximum(traces, 1e-300), traces)
        super().__init__(influence, mass, n)
        self.leverages = np.clip(own, 0.0, 1.0)[None]

    def shares(self, rows: Array, forms: Sequence[Form]) -> Array:
        moves = rows @ self.covariance
        parts = sum(rows[:, j, None] * (moves @ self.slopes[j]) for j in range(len(self.slopes)))
        return np.abs(parts)
