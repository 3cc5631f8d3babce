"""Putting columns on one scale, without the bias that their standard deviations would bring.

A column's standard deviation moves with its mean when the data are skewed, so dividing by it
shifts every column's term the same way, and d such shifts add up. The scale used here is a
geometric mean of distances from the hypothesis. Its logarithm is a sum over rows, so leaving two
rows out of it multiplies each of them by a factor of its own, and one matrix serves all pairs.
"""

from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.compilation import compiled
from elinfer.data.sample import Labels, as_vector
from elinfer.errors import InputError
from elinfer.inference.penalized.lattice import lattice
from elinfer.inference.penalized.observations import Observations
from elinfer.resources import require_memory, thread_map

#: With fewer rows, an estimated scale is mostly noise.
FEWEST_ROWS = 10
_FEWEST_UNASKED = 16
# Scales follow the hypothesis up to this typical t statistic. Beyond, only the distance grows.
_FURTHEST = 3.0
# Rescaling makes a sparse matrix dense, so it is done unasked only up to this many cells.
_LARGEST_SPARSE = 25_000_000
# Mean fourth power of the scales over their squared mean square. Raw units lose its root in z.
_UNEVENNESS = 1.5
# One column this many times larger or smaller than the rest is taken to be in another unit.
_OTHER_UNIT = 20
# Distances below this part of the mean distance count as that much, which tames the logarithm.
_FLOOR = 0.1
# The floor does not leave rows out. For lognormal data it adds about 1.4·floor·√d/n to z.
_FLOOR_PER_BIAS = 0.025
# If two lognormal samples' log ratio of spreads has variance τ² over the columns, estimated scales
# add about 4τ²√d/n to z. This allows 0.3.
_LARGEST_RATIO_VARIANCE = 0.075
# The mean distance from the mean over the median one from the median is 2.1 for lognormal data.
_TAIL_OVER_BULK, _SHARE_IN_TAILS, _COLUMNS_SEEN = 5, 0.1, 1000
KEPT_NOTE = (
    "The columns' scales differ, but were kept: the data's tails and spreads would bias "
    "estimated ones. Small columns count for little; transform the data, or pass scale=."
)


def check_scale(scale: Any, d: int, labels: Labels) -> Any:
    """Return None, ``"estimate"``, or what to divide each column by."""
    if scale is None or (isinstance(scale, str) and scale == "estimate"):
        return scale
    if isinstance(scale, str):
        raise InputError(
            f"scale must be 'estimate', a number or one for each column, got {scale!r}"
        )
    if hasattr(scale, "keys") and labels.columns and set(scale.keys()) >= set(labels.columns):
        scale = [scale[name] for name in labels.columns]
    scales = as_vector(scale, "scale", d if np.ndim(scale) else 1) * np.ones(d)
    if not np.all(scales > 0):
        position = int(scales.argmin())
        raise InputError(
            f"scale must be positive, got {scales[position]:g} for {labels.column(position)}"
        )
    return scales


def scales_differ(rows: Observations) -> bool:
    """Whether the columns' scales differ by enough to pay for estimating them."""
    columns, n = rows.columns, rows.n
    is_varying = columns.variances > 0
    if n < _FEWEST_UNASKED or np.count_nonzero(is_varying) < 2:
        return False
    variances, fourths = columns.variances[is_varying], columns.fourth_moments[is_varying]
    # A rare event is not a small unit. Unlike a variance, this is the size of the events.
    entries = np.sqrt(fourths / variances)
    if columns.share_of_zeros > 0.5:
        is_small = n * rows.n_columns <= _LARGEST_SPARSE
        return is_small and bool(entries.max() > _OTHER_UNIT * np.median(entries))
    # Products of different rows, so that one outlier is not taken for a large scale.
    squared = (n * variances**2 - fourths) / (n - 1)
    if squared.mean() > _UNEVENNESS * variances.mean() ** 2:
        return True
    return bool(_OTHER_UNIT * entries.min() < np.median(entries))


def may_be_biased(rows: Observations) -> bool:
    """Whether tails are so heavy, and columns so many, that estimated scales shift the z-score.

    Lognormal columns are, from d = n²/16; exponential ones are not.
    """
    columns, is_varying = rows.columns, rows.columns.variances > 0
    if 16 * rows.n_columns < rows.n**2 or not is_varying.any():
        return False
    kurtoses = columns.fourth_moments[is_varying] / columns.variances[is_varying] ** 2
    return bool(kurtoses.mean() > 1.1 * rows.n**0.5)


def would_mislead(rows: Observations) -> bool:
    """Whether scales must not be estimated unasked.

    If two heavy-tailed samples differ much in spread, their pooled mean moves with their
    difference, and every scale moves with it.
    """
    if len(rows.members) == 1:
        return _means_lie_in_tails(rows)
    if not may_be_biased(rows):
        return False
    ratios = _halves_log_ratios(rows)
    if (d := ratios.shape[1]) < 2:
        return False
    # The halves' errors are independent, so their covariance is that of the true ratios.
    covariance = np.cov(ratios)
    noise = (covariance[0, 0] * covariance[1, 1] / d) ** 0.5
    return bool(covariance[0, 1] > max(_LARGEST_RATIO_VARIANCE * rows.n / d**0.5, 3 * noise))


def _means_lie_in_tails(rows: Observations) -> bool:
    """Whether rare, huge values carry the means of many columns.

    A sample that misses them in a column has a tiny scale there, and seems far from the truth.
    """
    residuals = rows.residuals(slice(None, None, rows.n_columns // _COLUMNS_SEEN + 1))[rows.origin]
    bulk = _medians(np.abs(residuals - _medians(residuals)))
    is_in_tail = (np.abs(residuals).mean(axis=0) > _TAIL_OVER_BULK * bulk) & (bulk > 0)
    return bool(is_in_tail.mean() > _SHARE_IN_TAILS)


def _medians(columns: Array) -> Array:
    """Sort, which is vectorized, and so is several times quicker here than `np.median`."""
    ordered, n = np.sort(columns, axis=0), len(columns)
    return (ordered[(n - 1) // 2] + ordered[n // 2]) / 2


def _halves_log_ratios(rows: Observations) -> Array:
    """Return the columns' log ratios of the two samples' spreads, from each half of the rows."""
    deviations = np.sqrt(np.where(rows.columns.variances > 0, rows.columns.variances, np.inf))
    ranked = rows.origin[rows.order]
    halves = [ranked[rows.group[ranked] == group][half::2] for group in (0, 1) for half in (0, 1)]

    def spreads(tile: slice) -> Array:
        residuals = rows.residuals(tile)
        return np.array([residuals[half].std(axis=0) for half in halves]) / deviations[tile]

    found = np.hstack(thread_map(spreads, rows.tiles()))
    logs = np.log(found[:, np.all(found > 1e-9, axis=0)])
    return logs[:2] - logs[2:]


def rescaling_notes(rows: Observations, was_asked: bool) -> list[str]:
    """Say that the scales were estimated, and whether that may mislead."""
    said = "The columns were put on a common scale, so their units do not matter."
    notes = [said if was_asked else f"{said} Their scales differ; scale=1 keeps them."]
    if may_be_biased(rows):
        notes.append(
            "With tails this heavy and so many columns, estimated scales can overstate the "
            "evidence. Transform the data, or pass fixed scales."
        )
    return notes


def dominance_notes(rows: Observations, labels: Labels) -> list[str]:
    """Name the few columns that hold three quarters of the total variance, if any do."""
    variances = rows.columns.variances
    few = min(len(variances) // 5, 5)
    if few == 0 or not variances.any():
        return []
    largest = np.argpartition(-variances, few)[:few]
    largest = largest[np.argsort(-variances[largest])]
    shares = np.cumsum(variances[largest]) / variances.sum()
    if (last := int(np.searchsorted(shares, 0.75))) == few:
        return []
    named = ", ".join(labels.column(int(j)) for j in largest[: last + 1])
    return [
        f"A few columns dominate the test, with {shares[last]:.0%} of the variance ({named}). "
        "If that comes from their units, pass scale=."
    ]


class Rescaler:
    """Turns a hypothesis into rows that have no units, and mean zero if it is true."""

    def __init__(self, rows: Observations) -> None:
        require_memory(len(rows.counts), rows.n_columns, "estimating the columns' scales")
        self.rows = rows.densified()
        self._steps = lattice(self.rows.matrix)[1]
        self._floor, self._loadings = _FLOOR, rows.loadings
        if len(rows.members) == 1:
            self._floor = min(_FLOOR, _FLOOR_PER_BIAS * rows.n / rows.n_columns**0.5)
        else:
            self._loadings = _precision_loadings(self.rows)

    def rescale(self, departure: Array) -> tuple[Observations, Array]:
        """Return the rescaled rows, and each column's scale."""
        rows = self.rows
        matrix, scales = np.empty(rows.matrix.shape), np.empty(rows.n_columns)
        plausible = departure / max(self._typical_t(departure) / _FURTHEST, 1.0)

        def fill(tile: slice) -> None:
            scales[tile] = self._fill(matrix, tile, departure[tile], plausible[tile])

        thread_map(fill, rows.tiles())
        return rows.rescaled(matrix), scales

    def _typical_t(self, departure: Array) -> float:
        """Return the root mean square of the t statistics of the columns that vary."""
        variances = self.rows.columns.variances * np.sum(1 / self.rows.information)
        t = departure[variances > 0] / np.sqrt(variances[variances > 0])
        return float(np.hypot.reduce(t, initial=0.0)) / max(len(t), 1) ** 0.5

    def _fill(self, matrix: Array, tile: slice, departure: Array, plausible: Array) -> Array:
        rows, distances = self.rows, np.ascontiguousarray(self.rows.residuals(tile))
        near = np.clip(plausible, *self._bulk(distances))
        mean_distances = _shift(distances, self._loadings, near, rows.counts) / rows.n
        floors = np.maximum(self._floor * mean_distances, self._steps[tile] / 2)
        floors[floors == 0] = 1.0
        # Single precision is ample for a scale, and its logarithms are several times quicker.
        logs = _squares_plus_one(distances, 1 / floors)
        totals = rows.counts @ np.log(logs, out=logs)
        logs -= totals / 2
        logs *= 1 / (rows.n - 2)
        scales = floors * np.exp(totals / (2 * rows.n))
        beyond = np.clip((departure - near) / scales, -1e9, 1e9)
        _assemble(matrix, tile.start, distances, np.exp(logs, out=logs), self._loadings, beyond)
        return scales

    def _bulk(self, residuals: Array) -> tuple[Array, Array]:
        """Return the departures past which the scale stays put, so that evidence keeps growing.

        They are the means of the residuals on either side, widened for few rows so that normal
        data have four standard errors of room.
        """
        rows, mass = self.rows, self.rows.counts * self.rows.sizes
        excess, above = _positive_parts(residuals, rows.counts, mass)
        sides = excess / np.maximum([above, mass.sum() - above], rows.sizes.min())
        low, high = sides * max(
            1.0, 5 * float(np.sum(1 / rows.information)) ** 0.5 * rows.sizes.mean()
        )
        if len(rows.members) == 2:  # The samples move in opposite directions, and in either order.
            low = high = np.maximum(low, high)
        return -low, high


@compiled
def _positive_parts(residuals: Array, counts: Array, mass: Array) -> tuple[Array, Array]:
    """Return each column's sum of positive residuals, and the mass of their rows."""
    excess, above = np.zeros(residuals.shape[1]), np.zeros(residuals.shape[1])
    for i in range(len(counts)):
        row, count, weight = residuals[i], counts[i], mass[i]
        for j in range(len(row)):
            excess[j] += count * max(row[j], 0.0)
            above[j] += weight * (row[j] > 0)
    return excess, above


@compiled
def _shift(residuals: Array, loadings: Array, departure: Array, counts: Array) -> Array:
    """Turn residuals into distances from a hypothesis, and return their absolute sums."""
    sums = np.zeros(len(departure))
    for i in range(len(counts)):
        row, loading, count = residuals[i], loadings[i], counts[i]
        for j in range(len(row)):
            row[j] += loading * departure[j]
            sums[j] += count * abs(row[j])
    return sums


@compiled
def _squares_plus_one(distances: Array, factors: Array) -> Array:
    """Multiply the columns by `factors`, in place, and return 1 + their squares."""
    result = np.empty(distances.shape, dtype=np.float32)
    for i in range(len(distances)):
        row, out = distances[i], result[i]
        for j in range(len(row)):
            row[j] *= factors[j]
            out[j] = 1 + row[j] * row[j]
    return result


@compiled
def _assemble(
    matrix: Array, start: int, distances: Array, factors: Array, loadings: Array, beyond: Array
) -> None:
    for i in range(len(matrix)):
        out, row, factor = matrix[i, start : start + len(beyond)], distances[i], factors[i]
        for j in range(len(row)):
            out[j] = row[j] * factor[j] + loadings[i] * beyond[j]


def _precision_loadings(rows: Observations) -> Array:
    """Pool two samples by precision, so that their pooled mean is unrelated to their difference.

    The weights are the same for all columns: a column's own would move with its mean.
    """
    totals, weights = np.zeros(2), rows.members * rows.counts
    for tile in rows.tiles():
        variances = rows.columns.variances[tile]
        totals += weights @ rows.residuals(tile) ** 2 @ (1 / np.where(variances, variances, np.inf))
    if not totals.any():
        return rows.loadings
    errors = totals / (weights.sum(axis=1) - 1) / rows.information
    return rows.signs * errors / errors.sum() @ rows.design
