"""Reference laws from the rows themselves: flipping their signs, and taking subsamples."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from elinfer.arrays import Array, to_dense
from elinfer.errors import ConvergenceError
from elinfer.inference.calibrations.resampling import Bootstrap
from elinfer.inference.wide.hat import Hat
from elinfer.inference.wide.leave_two_out import LeaveTwoOut
from elinfer.inference.wide.observations import Observations
from elinfer.inference.wide.span import Span
from elinfer.program.penalties import ElasticNet, Lasso, LInf, Margin, Penalty
from elinfer.program.rows import Rows
from elinfer.progress import with_progress
from elinfer.resources import require_memory

#: The penalties that let the moments miss zero by a radius, and the name of that radius.
RADII = {Margin: "delta", Lasso: "tau", LInf: "tau", ElasticNet: "tau"}

_SIGNS_AT_ONCE = 2**20
# Statistics from two solves that agree to the solver's accuracy count as tied.
_SOLVER_TIE = 1e-7


@dataclass(frozen=True)
class SignFlip:
    """Flip the rows' signs about the hypothesis: an exact test of a mean for symmetric data.

    Parameters
    ----------
    n_resamples : int
        B. The smallest p-value is 1/(B + 1). With few rows, every pattern is used instead.

    Examples
    --------
    >>> import elinfer
    >>> elinfer.mean(range(1, 21), calibration=elinfer.SignFlip(199)).test(0).pvalue
    0.005
    """

    name: ClassVar[str] = "sign-flip"
    n_resamples: int = 999

    def __post_init__(self) -> None:
        Bootstrap(self.n_resamples)  # The same counts are valid.


def _sign_batches(n: int, n_resamples: int, seed: int) -> Iterator[Array]:
    """Yield random signs, or every pattern but the data's own if there are few enough."""
    if _is_exhaustive(n, n_resamples):
        yield np.array([(1.0, *s) for s in itertools.product((1.0, -1.0), repeat=n - 1)])[1:]
        return
    rng, size = np.random.default_rng(seed), max(_SIGNS_AT_ONCE // n, 1)
    for start in range(0, n_resamples, size):
        yield rng.choice([1.0, -1.0], (min(size, n_resamples - start), n))


def _is_exhaustive(n: int, n_resamples: int) -> bool:
    return n - 1 <= math.log2(n_resamples + 1)


def flip_quadratic(hat: Hat, n_resamples: int, seed: int) -> float:
    """Return the sign-flip p-value of the regularized Hotelling statistic, which needs no solve."""
    batches = _sign_batches(hat.metric.span.n, n_resamples, seed)
    flipped = np.concatenate([hat.quadratic(signs) for signs in batches])
    return float(1 + np.sum(flipped >= hat.total * (1 - 1e-12))) / (len(flipped) + 1)


def flip_solved(
    rows: Rows, statistics: Callable[[Array], Array], batch: int, n_resamples: int, seed: int
) -> float:
    """Return the sign-flip p-value of any statistic, which takes up to `batch` matrices at once."""
    block = rows.whole()
    n = int(block.mass.sum())
    require_memory(n, rows.n_columns, "flipping the rows' signs")
    matrix = np.repeat(block.dense, block.mass.astype(int), axis=0)
    batch = max(min(batch, _SIGNS_AT_ONCE // matrix.size), 1)
    flipped = itertools.chain.from_iterable(
        statistics(matrix * signs[start : start + batch, :, None])
        for signs in _sign_batches(n, n_resamples, seed)
        for start in range(0, len(signs), batch)
    )
    limit = None if _is_exhaustive(n, n_resamples) else n_resamples
    with with_progress(flipped, "sign flips", limit) as shown:
        return sequential_pvalue(statistics(matrix[None])[0], shown, limit)


def sequential_pvalue(
    observed: float, statistics: Iterable[float], n_resamples: int | None
) -> float:
    """Return Besag and Clifford's p-value: it stops once a fiftieth of the resamples are as large.

    It is as valid as the full count, and coarser only above 0.02. None means never to stop.
    """
    enough = None if n_resamples is None else math.ceil(n_resamples / 50)
    if math.isnan(observed):
        raise ConvergenceError("no solver could certify the statistic")
    if observed <= _SOLVER_TIE:
        return 1.0
    seen = larger = 0
    for seen, statistic in enumerate(statistics, 1):
        if math.isnan(statistic):
            raise ConvergenceError("no solver could certify the statistic of a resample")
        larger += bool(statistic >= observed * (1 - _SOLVER_TIE))
        if larger == enough:
            return larger / seen
    return (larger + 1) / (seen + 1)


def subsampled_zscores(span: Span, rho: float, size: int, n_resamples: int, seed: int) -> Array:
    """Return the leave-two-out z-scores of subsamples, each tested at the whole sample's mean."""
    rng, distances, errors = np.random.default_rng(seed), [], []
    for _ in range(n_resamples):
        picks = rng.choice(span.n, size, replace=False)
        rows = Observations.plain(span.scores[picks] * span.unit, span.sizes[picks])
        part = Span(rows, rho)
        test = LeaveTwoOut(part, [rho]).distances[0]
        position = part.locate(rows.departure(np.zeros(1)))
        distances.append(test.pairs.distance(position) * part.unit**2)
        errors.append(test.error(position) * part.unit**2)
    # Drawing without replacement lowers the distances, and narrows their spread.
    spread = np.maximum(errors, 1e-300) * (1 - size / span.n)
    with np.errstate(over="ignore"):
        return np.subtract(distances, np.mean(distances)) / spread


def subsampled_program(
    rows: Observations, penalty: Penalty, size: int, seed: tuple[int, int]
) -> tuple[Rows, Penalty]:
    """Return a subsample at the whole sample's mean, and a radius as many standard errors wide."""
    name, rng = RADII[type(penalty)], np.random.default_rng(seed)
    widened = replace(penalty, **{name: getattr(penalty, name) * math.sqrt(rows.n / size)})  # type: ignore[type-var]
    picks = rng.choice(rows.origin, size, replace=False)
    part = to_dense(rows.matrix[picks]) - np.outer(rows.sizes[picks], rows.estimate)
    # Drawing without replacement narrows the spread of the subsample's mean.
    stretch = 1 / math.sqrt(1 - size / rows.n) - 1
    return Rows.of(part + stretch * part.mean(axis=0)), widened
