"""The bootstrap of a model's influence values, which needs no refit.

To second order, a profile statistic behaves as that of the mean of the units' influence values.
Fitting has shrunk those, so they are first restored by their leverage.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.sources import InMemory
from elinfer.inference.calibrations.base import Calibration
from elinfer.inference.calibrations.far_units import SettingAside
from elinfer.inference.calibrations.resampling import Bootstrap, resample
from elinfer.inference.laws import ChiSquare, Conditional, Fisher, Law, Warped
from elinfer.inference.mean_profile import MeanProfile
from elinfer.inference.options import Options
from elinfer.inference.profile import Profile
from elinfer.program.basis import whiten
from elinfer.program.batch import solve_batch
from elinfer.program.divergences import CHI2, EL
from elinfer.program.rows import Rows
from elinfer.sampling.leverage import kept_share
from elinfer.sampling.variance import Sandwich

_BOOTSTRAP = Bootstrap(999)
# One column is resampled in this many bins of its ranks. The extreme values each have their own.
_BINS = 48
# From so many degrees of freedom for each one tested, F is within the bootstrap's own error.
_AMPLE_DF = 150
# Multiplications in one Newton step on a resample, past which the bootstrap takes over a second.
_DEAREST_RESAMPLE = 1e6
# The resamples' quantiles are averaged between these tail chances.
_TAILS = np.array([1, 0.7, 0.45, 0.28, 0.17, 0.1, 0.062, 0.038, 0.02, 0.008])


class Restored(NamedTuple):
    """Whitened influence values, and by how much restoring them has raised their variance."""

    white: Array
    raw: Array
    mass: Array
    inflation: float


class InfluenceBootstrap(Calibration):
    """Resample the influence values or, where that adds nothing, match F to their kurtosis."""

    name = "influence"
    allows_penalty = False

    def objection(self, profile: Profile) -> str | None:
        is_dependent = profile.design.is_ordered or isinstance(profile.design, Sandwich)
        if is_dependent or not (profile.is_penalized or profile.has_influence):
            return "it is for smooth estimates from independent rows or clusters; use 'auto'"
        return super().objection(profile)

    def law(self, profile: Profile) -> Law:
        law, weakness = self._identified_law(profile), profile.weakness()
        return _with_far_units(law, profile) if weakness is None else Conditional(law, *weakness)

    def _identified_law(self, profile: Profile) -> Law:
        if not profile.df:
            return ChiSquare(0)
        if (restored := restore(profile)) is None:
            df = _matched_df(profile, profile.kurtosis())
            return _hotelling(profile, df, 1 + 1 / df)
        white, _, mass, inflation = restored
        df = _matched_df(profile, mass @ np.einsum("ij,ij->i", white, white) ** 2 / profile.n)
        smooth = _hotelling(profile, df, inflation)
        if df >= _AMPLE_DF * profile.df or (found := _resampled(restored, profile)) is None:
            return smooth
        own, reference = (_bin_means(np.sqrt(np.sort(each))) for each in found)
        is_finite = np.isfinite(own)
        if not is_finite[-3] or np.any(np.diff(own[is_finite], prepend=0) <= 0):
            return smooth  # Resamples of so few units often leave the hull, or all agree.
        tails = special.chdtrc(profile.df, reference[is_finite] ** 2)
        theirs = np.sqrt([smooth.critical(tail) for tail in tails])
        return Warped(smooth, own[is_finite] * np.sqrt(inflation), theirs)


def _with_far_units(law: Law, profile: Profile) -> Law:
    if not profile.df or (found := profile.far_units()) is None:
        return law
    _, far, highest, share = found
    # Leverages of at most h leave a variance at least 1/h degrees of freedom.
    others = _hotelling(profile, min(1 / highest, profile.n - 1), 1 / (1 - highest))
    # A far unit's error may grow with its distance, which is √(nh/(1 − h)) times a typical one.
    sizes = np.sqrt(profile.n) * far / (1 - far)
    # A far row's residual can be small by chance, and the variance then seems well estimated.
    least = _hotelling(profile, share**-2 + profile.df - 1, 1.0) if share > 0.5 else law
    return SettingAside((law, least), others, sizes, profile.options.divergence)


def restore(profile: Profile) -> Restored | None:
    """Undo what fitting took from each unit's influence. Return None for rows in chunks."""
    if (found := profile.influence()) is None:
        return None
    values, mass = found[0], np.ones(len(found[0])) if found[1] is None else found[1]
    clusters = profile.design.clusters
    if (leverage := profile.leverage(clusters)) is None:
        kept = np.full(len(mass), 1 - 1 / profile.n)
    else:
        kept = kept_share(leverage.mean(axis=1), mass)
    if (misfit := profile.overidentification("lr")) and (extra := misfit.influence()):
        # Further conditions act as control variates, whose slopes both fit and add noise.
        controls = extra[0] @ whiten(Rows.of(extra[0], mass)).basis
        kept *= np.maximum(1 - np.einsum("ij,ij->i", controls, controls) / profile.n, 0.1) ** 2
    raw = values / np.sqrt(kept)[:, None]
    raw -= mass @ raw / profile.n
    basis = whiten(Rows.of(raw, mass)).basis
    white, plain = raw @ basis, values @ basis
    inflation = np.trace(np.linalg.pinv((plain.T * mass) @ plain / profile.n)) / basis.shape[1]
    return Restored(white, raw, mass, float(inflation))


def _matched_df(profile: Profile, kurtosis: float | None) -> float:
    """Return the degrees of freedom of a Wishart matrix that varies as this covariance does."""
    assert kurtosis is not None
    q, n = profile.df, profile.n
    return min(n * q * (q + 1) / max(kurtosis - q, 1e-9), n - profile.n_conditions + q - 1)


def _hotelling(profile: Profile, df: float, inflation: float) -> Law:
    q, options = profile.df, profile.options
    residual = max(df - q + 1, 1.0)
    is_uncentred = options.divergence == CHI2 and options.augment is None
    return Fisher(
        q, residual, inflation * q * (residual + q - 1) / residual, profile.n, is_uncentred
    )


def _resampled(restored: Restored, profile: Profile) -> tuple[Array, Array] | None:
    """Return resampled statistics, and values with the same ranks whose law is χ²."""
    options, q, count = profile.options, profile.df, _BOOTSTRAP.n_resamples
    divergence = options.divergence if options.divergence.power_kernel else EL
    if q == 1:
        edges, masses, reference = _binned_resamples(round(profile.n), options.seed)
        column = _binned(restored.white[:, 0], restored.mass, edges)[None, :, None]
        return solve_batch(
            column, divergence, masses=masses, is_careful=False
        ).statistics, reference
    if profile.n * q * (q + 8) > _DEAREST_RESAMPLE:
        return None
    mean = MeanProfile(
        InMemory(restored.raw, restored.mass), Options(divergence, seed=options.seed)
    )
    return _BOOTSTRAP.statistics(mean), special.chdtri(q, (np.arange(count) + 0.5) / count)


@lru_cache(maxsize=8)
def _binned_resamples(n: int, seed: int) -> tuple[Array, Array, Array]:
    """Return bins of n ranks, resamples' counts in them, and the squared mean of normal scores.

    The last is nearly χ². It shares much of any column's Monte Carlo error, which so cancels.
    """
    steps = np.arange(_BINS // 2 + 1)
    half = np.maximum(steps, np.round((n / 2) ** (steps / steps[-1]) - 0.5))
    edges = np.arange(n + 1.0) if n <= _BINS else np.union1d(half, n - half)
    sizes = np.diff(edges)
    batches = resample(
        lambda rng, count: _BOOTSTRAP.draw(rng, sizes, count), _BOOTSTRAP.n_resamples, len(sizes),
        Options(seed=seed),
    )  # fmt: skip
    masses = np.concatenate(list(batches))
    scores = -np.diff(np.exp(-(special.ndtri(edges / n) ** 2) / 2)) / sizes
    return edges, masses, (masses @ scores) ** 2 / (sizes @ scores**2)


def _binned(column: Array, mass: Array, edges: Array) -> Array:
    """Return the mean of each bin of ranks, with the longer tail last whatever the sign."""
    column = column if mass @ column**3 >= 0 else -column
    order = np.argsort(column)
    counts, sums = (np.append(0.0, np.cumsum(each[order])) for each in (mass, mass * column))
    return np.diff(np.interp(edges, counts, sums)) / np.diff(edges)


def _bin_means(ordered: Array) -> Array:
    cuts = np.round((1 - _TAILS) * len(ordered)).astype(int)
    return np.add.reduceat(ordered[: cuts[-1]], cuts[:-1]) / np.diff(cuts)
