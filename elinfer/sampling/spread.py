"""How well a sample shows the variance of an estimate, from sums over its units' terms.

The sums add up over blocks of rows, so that rows in chunks get the same answer.
"""

from typing import NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.sampling.grouping import Grouping
from elinfer.sampling.leverage import kept_share
from elinfer.sampling.terms import Form, Terms

#: The square of the normal quantile for 95%.
_Z2 = 3.84
#: A cluster that keeps less of its variance than this is left out exactly, by degrees.
_LITTLE_KEPT = 0.1


class Spread(NamedTuple):
    """Each field has a value for each of some linear functions."""

    #: The standard error with leverage restored (HC2 or CR2), and its degrees of freedom.
    restored: Array
    df: Array
    #: The jackknife's standard error, or the least that the family allows.
    jackknife: Array
    #: How fast the variance grows as the hypothesis moves down, and as it moves up.
    growth_below: Array
    growth_above: Array
    #: The restored variance over the plain one, to first order in the leverage.
    inflation: Array
    #: The degrees of freedom that the terms' kurtosis leaves to the variance.
    kurtosis_df: Array

    def take(self, chosen: Array | int) -> "Spread":
        return Spread(*(each[chosen] for each in self))

    @np.errstate(divide="ignore", invalid="ignore")
    def with_finer(self, finer: "Spread") -> "Spread":
        """Add what smaller units show: a far row, or a missed tail, can hide in a cluster's sum."""
        # Strata, known margins and a finite population shrink the variance, and so its growth.
        share = np.fmin(self.restored / finer.restored, 1.0)
        excess = np.fmax(finer.jackknife**2 - finer.restored**2, 0.0)
        return self._replace(
            jackknife=np.sqrt(self.jackknife**2 + excess),
            growth_below=np.fmax(self.growth_below, share * finer.growth_below),
            growth_above=np.fmax(self.growth_above, share * finer.growth_above),
        )


class JointSpread(NamedTuple):
    """The same for k functions at once, whose plain covariance is the identity."""

    restored: Array
    df: float
    inflation: float
    kurtosis_df: float
    #: The part of that inflation which skewness adds to the mean of Hotelling's statistic.
    skew_factor: float = 1.0


def spread_sums(terms: Terms, grouping: Grouping, rows: Array) -> tuple[Array, ...]:
    """Return one block's sums for `spread_of`."""
    total, values = grouping.total, terms.values(rows)
    forms = terms.forms(rows, values)
    shares = terms.shares(rows, forms)
    kept = kept_share(terms.leverage(rows, shares, grouping)) * terms.overfit
    is_up = terms.sides(forms)
    ups = None if is_up is None else (grouping.add(values * is_up), grouping.add(shares * is_up, 2))
    values, shares = grouping.add(values), grouping.add(shares, 2)
    squares, inverse = values * values, 1 / kept
    restored, jackknife = total(squares, inverse), total(squares, inverse * inverse)
    sides = (0 * restored,) * len(_Sides._fields)
    if ups is not None:
        up, part = ups
        sides = (
            total(up * up, inverse), total((values - up) ** 2, inverse), total(part),
            total(part * part, inverse), total(part * shares, inverse),
        )  # fmt: skip
    if terms.unfitted is not None:
        rest = grouping.add(rows @ terms.unfitted)
        restored = total((values * np.sqrt(inverse) + rest) ** 2)
        jackknife, squares = total((values * inverse + rest) ** 2), (values + rest) ** 2
    jackknife = jackknife + _hidden_moves(terms, grouping, rows, values * inverse, kept)
    first, noise = 2 - kept, shares * shares
    shapes = [each for form in forms for each in _shape_sums(form, kept, grouping)]
    return (
        total(np.ones_like(kept[:1])), total(kept), restored, jackknife, terms.least_variance(rows),
        total(squares), total(squares, first), total(squares * squares, first * first),
        total(shares), total(shares, kept), total(shares, inverse), total(noise, inverse),
        total(noise), total(noise, (inverse - 1) ** 2), *_event_sums(forms[0], grouping),
        *sides, *shapes,
    )  # fmt: skip


def _hidden_moves(
    terms: Terms, grouping: Grouping, rows: Array, moves: Array, kept: Array
) -> Array:
    """Return what leaving out the clusters of most leverage adds to the jackknife's variance.

    A cluster's one leverage is an average, in which its other rows can hide its far ones.
    """
    found = np.zeros(len(rows))
    if not grouping.is_pooled:
        return found
    weights = np.maximum(1 - kept / _LITTLE_KEPT, 0.0)
    weights = weights * (1.0 if grouping.mass is None else grouping.mass)
    for unit in np.flatnonzero(weights.any(axis=0)):
        members = grouping.rows_of(int(unit))
        if members is not None and (move := terms.left_out(members)) is not None:
            found += weights[:, unit] * np.maximum((rows @ move) ** 2 - moves[:, unit] ** 2, 0.0)
    return found


def _event_sums(form: Form, grouping: Grouping) -> tuple[Array, ...]:
    """Events are counted in rows. Clusters get the result through `Spread.with_finer`."""
    if form.events is None or grouping.is_pooled:
        return (np.zeros(1),) * 3
    squares, expected = grouping.add(form.events[:1]) ** 2, grouping.add(form.events[1:], 2)
    return tuple(map(grouping.total, (squares, squares * squares, expected)))


class _Sides(NamedTuple):
    """Sums for the rows that raise an estimate, and those that lower it: two groups, at most."""

    up: Array
    down: Array
    #: Over the raising rows' shares s: Σs, and Σs² and Σs·(all shares) with leverage restored.
    shares: Array
    noise: Array
    overlap: Array

    def welch_df(self, shares: Array, noise: Array) -> Array:
        """Let each side have a variance of its own. Both arguments are sums over both sides."""
        high = np.where(self.shares > 1e-12 * shares, self.up / self.shares, 0.0)
        rest = shares - self.shares
        low = np.where(rest > 1e-12 * shares, self.down / rest, high)
        gap = high - low
        return (self.up + self.down) ** 2 / (
            low**2 * noise + 2 * low * gap * self.overlap + gap**2 * self.noise
        )


class _Shape(NamedTuple):
    """Sums over the units: of the residuals' powers 0 to 4, and of a² and a³."""

    n: Array
    first: Array
    second: Array
    third: Array
    fourth: Array
    bends: Array
    squares: Array
    cubes: Array

    @property
    def moments(self) -> tuple[Array, Array, Array]:
        """The central moments 2 to 4."""
        mean, m2, m3, m4 = (each / np.maximum(self.n, 1e-300) for each in self[1:5])
        return (
            np.maximum(m2 - mean**2, 0.0),
            m3 - 3 * mean * m2 + 2 * mean**3,
            m4 - 4 * mean * m3 + 6 * mean**2 * m2 - 3 * mean**4,
        )

    def growth(self, variance: Array) -> Array:
        """Borrow the skewness of all residuals: a group's own is least when it has missed the tail.

        A group that varies less than the others borrows less, unless the residuals vary only
        through rare large values. Pearson's inequality measures that: it is tight for two values.
        """
        m2, m3, m4 = self.moments
        rarity = np.clip(np.nan_to_num(m3**2 / (m2 * (m4 - m2**2))), 0.0, 1.0)
        borrowed = np.maximum(np.minimum(variance / (m2 * self.squares), 1.0) ** 0.25, rarity)
        skew = m3 / m2 - m2 * self.bends / self.n
        return np.nan_to_num(self.cubes / self.squares * skew * borrowed, posinf=0, neginf=0)


def _shape_sums(form: Form, kept: Array, grouping: Grouping) -> tuple[Array, ...]:
    """A cluster counts as one row, whose loading and residual are its sums over √size."""
    total, add = grouping.total, grouping.add
    a, e, counted, bends, has_tail, _ = form
    counted = add(np.ones_like(e[:1]) if counted is None else counted, 0)
    a, e, bends = add(a), add(e, 0), 0 * counted if bends is None else add(bends, 0)
    if grouping.is_pooled:
        roots = (counted > 1e-6) / np.sqrt(np.maximum(counted, 1e-6))
        a, e, bends, counted = a * roots, e * roots, bends * roots**3, 1.0 * (roots > 0)
    r = e / np.sqrt(kept)
    r2, a2 = r * r, a * a
    powers = total(counted), total(r), total(r2), total(r2 * r), total(r2 * r2)
    return *powers, total(bends), total(a2), has_tail * total(a2 * a)


@np.errstate(divide="ignore", invalid="ignore")
def spread_of(sums: tuple[Array, ...]) -> Spread:
    """Return the spread from the sums of all blocks."""
    n, kept, restored, jackknife, least, plain, first, fourth, *rest = sums
    shares, kept_shares, restored_shares, noise, own_noise, lost_noise, *rest = rest
    (seen, seen_squares, expected), sides, rest = rest[:3], _Sides(*rest[3:8]), rest[8:]
    # A few events may agree by chance. Up to z² of them keep the variance that the family expects.
    least = np.fmax(least, shares * seen / expected * np.minimum(_Z2 * seen_squares / seen**2, 1.0))
    size, typical = len(_Shape._fields), kept / n
    shapes = [_Shape(*rest[start : start + size]) for start in range(0, len(rest), size)]
    alike = np.max([shape.second / shape.n * shape.squares for shape in shapes], axis=0) / shares
    # Without a unit of high leverage the estimate has a larger error, which its move cannot show.
    unseen = typical**2 * restored_shares - 2 * typical * shares + kept_shares
    # Leverage that all units share, as that of absorbed effects, is already in `restored`.
    jackknife = typical * jackknife + np.nan_to_num(alike) * np.maximum(unseen, 0.0)
    growths = np.array([shape.growth(restored) for shape in shapes])
    # Two bounds on the noise in Bell and McCaffrey's degrees of freedom, which takes n² terms.
    # The first is exact for groups of like units, and the second for a single regressor.
    single = own_noise + np.maximum((restored_shares - shares) ** 2 - lost_noise, 0.0)
    df = np.fmin(shares**2 / noise, sides.welch_df(shares, noise)) * np.fmax(noise / single, 1.0)
    fields = (
        np.sqrt(restored), np.fmax(df, 1.0), np.sqrt(np.maximum(jackknife, least)),
        np.maximum(-growths.min(axis=0), 0.0), np.maximum(growths.max(axis=0), 0.0),
        np.fmax(first / plain, 1.0), _kurtosis_df(fourth / first**2, n, 1),
    )  # fmt: skip
    return Spread(*np.broadcast_arrays(*fields))


def _kurtosis_df(fourth: Array, n: Array, k: int) -> Array:
    """Match a Wishart matrix to a covariance whose whitened terms have Σ‖v‖⁴ = `fourth`."""
    return np.fmin(k * (k + 1) / np.maximum(fourth - k / n, 1e-300), n)


def joint_sums(
    terms: Terms, grouping: Grouping, rows: Array, whitening: Array | None
) -> tuple[Array, ...]:
    """Return one block's sums for `joint_spread_of`. `whitening` is that of the loadings."""
    total, values = grouping.total, terms.values(rows)
    forms = terms.forms(rows, values)
    shares = terms.shares(rows, forms)
    leverage, shares = terms.leverage(rows, shares, grouping), grouping.add(shares, 2)
    if len(leverage) > 1:
        leverage = (leverage * shares).sum(axis=0) / np.maximum(shares.sum(axis=0), 1e-300)
    kept = kept_share(leverage.reshape(1, -1)) * terms.overfit
    values, shares = grouping.add(values), shares.sum(axis=0)[None]
    restored = values / np.sqrt(kept)
    if terms.unfitted is not None:
        rest = grouping.add(rows @ terms.unfitted)
        values, restored = values + rest, restored + rest
    squares = (values * values).sum(axis=0)[None]
    lengths = squares * (2 - kept)
    noise = shares * shares
    if whitening is not None:
        # A unit's part W in Σ aa′ adds (tr W)² + tr W² to the variance of the covariance.
        white = whitening @ forms[0].loadings
        shares = grouping.add((white * white).sum(axis=0)[None], 2)
        noise = 2 * shares * shares
        if grouping.is_pooled:
            noise = shares**2 + sum(np.sum(grouping.add(white * a, 2) ** 2, axis=0) for a in white)
        noise = noise * len(white) / (len(white) + 1)
    covariance = (restored if grouping.mass is None else restored * grouping.mass) @ restored.T
    sums = np.ones_like(kept), lengths, lengths * lengths, shares, noise / kept
    return covariance, total(values, squares), *map(total, sums)


def joint_spread_of(sums: tuple[Array, ...]) -> JointSpread:
    """Return the joint spread, with Pustejovsky and Tipton's degrees of freedom."""
    restored, skews, n, first, fourth, shares, noise = sums
    k = len(restored)
    df = _kurtosis_df(fourth * (k / first) ** 2, n, k)
    inflation = max(float(first[0]) / k, 1.0)
    # A skewed column whose mean is too low also has too low a variance and kurtosis.
    skewed = 1 + 2 * float(skews @ skews) / k
    hotelling_df = float(shares[0] ** 2 / noise[0])
    return JointSpread(restored, hotelling_df, inflation * skewed, float(df[0]), skewed)
