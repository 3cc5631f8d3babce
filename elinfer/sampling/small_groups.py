"""Groups of a few rows or clusters that alone determine a coefficient, such as a rare level."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.sampling.design import Design
from elinfer.sampling.leverage import Leverage, kept_share, orthonormal
from elinfer.sampling.variance import Sandwich

#: The range of k units misses their median with chance 2¹⁻ᵏ, which is above 1% up to here.
MOST_UNITS = 7
# A group holds this share of the information on some combination of the coefficients, and each
# of its units so many times more than all units outside.
_ALONE, _APART = 0.99, 10
# With less of an estimate's variance in such groups, the other units give its interval room.
_LEAST_SHARE = 0.25
# Numerical derivatives leave less than this share of the variance to a sample that is not used.
_UNUSED = 1e-10
_MANY_DF = 1e6
_RESCALINGS, _TIED = 30, 1e-6


class Spread(NamedTuple):
    """How well the data show the variance of some combinations of a hypothesis's equations."""

    rows: Array
    df: float
    #: The true variance over the expected plain estimate of it.
    inflation: float


def spread_of_sample(size: int, n: float, design: Design) -> list[Spread]:
    """Return the spread of estimates to which all n units add alike, if those are few."""
    if not counts_units(design) or not 1 < n <= MOST_UNITS:
        return []
    return [Spread(np.eye(size), n - 1, n / (n - 1))]


def spread_of_samples(samples: Array, mass: Array, influence: Callable[[], Any]) -> list[Spread]:
    """Return the spread of estimates from independent samples, if one that they use is small.

    The estimate with the fewest degrees of freedom speaks for all.
    """
    counts = np.bincount(samples, mass)
    if not (is_small := (counts > 1) & (counts <= MOST_UNITS)).any():
        return []
    values, counts, spreads = influence()[0], np.maximum(counts, 2), []
    for column in values.T:
        seen = np.bincount(samples, mass * column**2) / (1 - 1 / counts)
        alike = (seen > _UNUSED * seen.sum()) / counts
        if alike[is_small].sum() > _LEAST_SHARE * alike.sum():
            shares = np.array([alike / alike.sum(), seen / seen.sum()])
            noise = shares**2 @ (is_small / (counts - 1))
            spreads.append((1 / float(noise.max()), 1 / float(shares[0] @ (1 - 1 / counts))))
    return [Spread(np.eye(values.shape[1]), *min(spreads))] if spreads else []


def counts_units(design: Design) -> bool:
    """Blocks overlap, so they are far more than n, and a survey's n is no count."""
    return not (design.is_ordered or isinstance(design, Sandwich))


def implied_regressors(
    influence: Array, leverage: Array, mass: Array
) -> tuple[Array, Array] | None:
    """Return orthonormal regressors for a model that names none, and its estimates' slopes in them.

    A unit's influence is its regressors times its residual, so rescaling each to its leverage
    removes the residual. Return None if no leverage is high enough for a small group.
    """
    if leverage.max() < _ALONE / MOST_UNITS:
        return None
    slopes = np.diag(sizes := np.maximum(np.abs(influence).max(axis=0), 1e-300))
    rows = (influence / sizes).T
    for _ in range(_RESCALINGS):
        rows = rows * np.sqrt(leverage * mass / np.maximum(np.sum(rows**2, axis=0), 1e-24))
        if not rows.any():
            return None
        rows, whitening = orthonormal(rows)
        slopes = slopes @ np.linalg.pinv(whitening.T)
    return rows, slopes


class _Group(NamedTuple):
    units: Array
    df: float


class SmallGroups:
    """The regressors are orthonormal rows. They alone decide which groups there are."""

    def __init__(self, regressors: Array, design: Design, mass: Array) -> None:
        clusters = design.groupings[0] if isinstance(design, Sandwich) else design.clusters
        self.regressors, self.clusters = regressors, None if clusters is None else clusters.clip(0)
        self._traces = self._by_unit(np.einsum("ij,ij->j", regressors, regressors))
        self._is_survey = isinstance(design, Sandwich)
        are_counts = clusters is None and not self._is_survey
        self._copies = np.maximum(mass, 1) if are_counts else np.ones(len(self._traces))

    def _by_unit(self, values: Array) -> Array:
        return values if self.clusters is None else np.bincount(self.clusters, values)

    @cached_property
    def _leverage(self) -> Leverage:
        return Leverage(self.regressors, self.clusters)

    @cached_property
    def _members(self) -> list[Array]:
        assert self.clusters is not None
        return np.split(self.clusters.argsort(kind="stable"), np.bincount(self.clusters).cumsum())

    def _block(self, units: Array) -> Array:
        if self.clusters is None:
            return self.regressors[:, units]
        return self.regressors[:, np.concatenate([self._members[k] for k in units])]

    @cached_property
    def groups(self) -> list[_Group]:
        """One unit alone is no group: it is left to `far_units`, or shows no error."""
        leverages, found = self._traces / self._copies, set[tuple[int, ...]]()
        is_open = leverages >= _ALONE / MOST_UNITS
        order = np.flatnonzero(is_open)[np.argsort(-leverages[is_open])]
        # Units of equal leverage all get their turn, or the order of the rows would choose one.
        for tied in np.split(order, np.flatnonzero(np.diff(leverages[order]) < -_TIED) + 1):
            seeds = tied[is_open[tied]]
            if self.clusters is None and len(seeds) > 1:
                seeds = seeds[np.unique(self._block(seeds).round(9), True, axis=1)[1]]
            for unit in seeds:
                is_open[units := self._group_of(unit)] = False
                found.add(tuple(np.sort(units)))
        members = (np.array(units, dtype=int) for units in sorted(found))
        return [self._counted(units) for units in members if self._copies[units].sum() > 1]

    def _counted(self, units: Array) -> _Group:
        fitted = 1
        if self.clusters is None:  # Each coefficient of its own costs the group one row.
            fitted = int(np.sum(np.linalg.svdvals(self._block(units)) ** 2 >= _ALONE))
        return _Group(units, max(self._copies[units].sum() - fitted, 1))

    def _group_of(self, unit: int) -> Array:
        """Start from the combination that a unit knows best, and move to what its peers know."""
        share, direction = _leading(self._block(units := np.array([unit])))
        for _ in range(3 * bool(share / self._copies[unit] >= _ALONE / MOST_UNITS)):
            shares = self._by_unit((direction @ self.regressors) ** 2)
            each = shares / self._copies
            units = np.argpartition(-each, min(MOST_UNITS, len(each) - 1))[: MOST_UNITS + 1]
            units = units[np.argsort(-each[units])]
            if (is_over := self._copies[units].cumsum() > MOST_UNITS).any():
                units = units[each[units] > each[units[is_over]][0] + _TIED]
            held = shares[units].cumsum()
            if (is_group := (held >= _ALONE) & (each[units] >= _APART * (1 - held))).any():
                return units[: is_group.argmax() + 1]
            if shares[units].sum() < 0.5:
                break
            direction = _leading(self._block(units), direction)[1]
        return units[:0]

    def spreads(self, slopes: Array, influence: Callable[[], Any]) -> list[Spread]:
        """Split some functions of the coefficients into uncorrelated parts, by what they rest on.

        The list is empty if none of them rests on a small group. `influence` gives their influence
        values and masses, as a profile does.
        """
        if not self.groups or not slopes.any():
            return []
        lengths = np.linalg.norm(slopes, axis=1)
        lengths[lengths == 0] = 1.0
        slopes = slopes / lengths[:, None]
        _, values, axes = np.linalg.svd(slopes, full_matrices=False)
        axes, parts = axes[values > 1e-9 * values[0]], []
        # The means of several columns share their regressors.
        is_shared, inverse = len(axes) < len(slopes), np.linalg.pinv(slopes, 1e-9) / lengths

        def place(group: _Group) -> tuple[float, ...]:
            """Put the smallest group first. The order of the rows must not settle a tie."""
            return group.df, *np.linalg.norm(slopes @ self._block(group.units), axis=1).round(6)

        groups = sorted(self.groups, key=place)
        members = [group.units for group in groups]
        # One function can rest on several groups together, as a difference of two does.
        for units in members if len(slopes) > 1 else [np.unique(np.concatenate(members))]:
            shares, vectors = np.linalg.eigh((own := axes @ self._block(units)) @ own.T)
            if (is_held := shares > _LEAST_SHARE).any():
                held, axes = vectors.T[is_held] @ axes, vectors.T[~is_held] @ axes
                (values, mass), rows = influence(), held @ inverse
                if is_shared:
                    rows = np.diag(1 / np.maximum(np.abs(values).max(axis=0), 1e-300))
                seen = self._variances(rows @ values.T, mass)
                parts.append(Spread(held @ inverse, *self._freedom(held, seen, groups)))
        if parts and is_shared:
            return [min(parts, key=lambda part: part.df)._replace(rows=np.eye(len(slopes)))]
        return parts + [Spread(axes @ inverse, _MANY_DF, 1.0)] * bool(parts and len(axes))

    def _variances(self, values: Array, mass: Array | None) -> Array:
        """Return what each unit adds to the estimated variance, from rows of influence values."""
        if not self._is_survey:
            return np.sum(values**2, axis=0) * (1.0 if mass is None else mass)
        values = values if mass is None else values * mass
        return np.sum([self._by_unit(each) ** 2 for each in values], axis=0)

    def _freedom(self, directions: Array, seen: Array, groups: list[_Group]) -> tuple[float, float]:
        """Return Satterthwaite's degrees of freedom, and the inflation.

        They are the fewer of those that errors of one size give, and Welch's from the errors seen.
        """
        alike = np.mean([self._by_unit(each**2) for each in directions @ self.regressors], axis=0)
        leverage = self._leverage.of(directions).mean(axis=1)
        kept = kept_share(leverage, self._copies)
        shares = np.array([alike, seen / kept / max(np.sum(seen / kept), 1e-300)])
        noise = np.full(2, 1 / _MANY_DF)
        for units, df in groups:
            noise += shares[:, units].sum(axis=1) ** 2 / df
            shares[:, units] = 0.0  # Groups can overlap.
        return 1 / float(noise.max()), 1 / float(alike @ kept)


def _leading(block: Array, near: Array | None = None) -> tuple[float, Array]:
    """Return the largest eigenvalue of a block's Gram matrix, and its vector closest to `near`."""
    is_wide = block.shape[1] > len(block)
    values, vectors = np.linalg.eigh(block @ block.T if is_wide else block.T @ block)
    is_top = values >= values[-1] * (1 - _TIED)
    top = vectors[:, is_top] if is_wide else block @ vectors[:, is_top] / np.sqrt(values[is_top])
    if near is None or (length := np.linalg.norm(near @ top)) < _TIED:
        return values[-1], top[:, -1]
    return values[-1], top @ (near @ top) / length
