"""Several comparisons at once, with the family-wise error controlled."""

from collections.abc import Sequence
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.sample import check_level
from elinfer.display import Report, Table
from elinfer.errors import InputError
from elinfer.inference import contrasts
from elinfer.inference.calibrations.resampling import resample
from elinfer.inference.contrasts import selector
from elinfer.inference.options import Options
from elinfer.inference.profile import AT_ONCE
from elinfer.inference.results import Frozen
from elinfer.resources import spans

if TYPE_CHECKING:
    from elinfer.inference.fit import Fit

_DRAWS = 200_000
_MAX_SIMULATED = 1000


class Family:
    """Turns a comparison's own p-value into a family-wise one, and back.

    The comparisons' signed roots are jointly normal in the limit, so the smallest p-value has a
    known law. Šidák's inequality bounds it, and takes over where simulation is too coarse.
    """

    def __init__(self, count: int, root: Array | None, options: Options) -> None:
        self.count = count
        self._smallest = None
        if root is None or not 1 < count <= _MAX_SIMULATED or not root.size:
            return
        lengths = np.linalg.norm(root, axis=0)
        root = root / np.where(lengths > 0, lengths, np.inf)
        largest = resample(
            lambda rng, size: np.abs(rng.standard_normal((size, len(root))) @ root).max(axis=1),
            _DRAWS, max(root.shape), options,
        )  # fmt: skip
        smallest = np.sort(2 * special.ndtr(-np.concatenate(list(largest))))[200::200]
        chances = np.arange(201, _DRAWS + 1, 200) / _DRAWS
        self._smallest = smallest
        self._chances = np.clip(chances, smallest, _sidak(smallest, count))

    def adjust(self, pvalues: Array) -> Array:
        bound = _sidak(pvalues, self.count)
        if self._smallest is None:
            return bound
        simulated = np.interp(pvalues, *self._curve)
        return np.where(np.isnan(pvalues), np.nan, simulated)

    def level(self, alpha: float) -> float:
        """Return the level for each comparison that gives the family the level alpha."""
        if self._smallest is None:
            return float(_sidak(alpha, 1 / self.count))
        own, familywise = self._curve
        return float(np.interp(alpha, familywise, own))

    @property
    def _curve(self) -> tuple[Array, Array]:
        assert self._smallest is not None
        # Below the simulation's range the curve runs into Bonferroni's line.
        start = self._chances[0] / (2 * self.count)
        own = np.concatenate([[0.0, start], self._smallest, [1.0]])
        return own, np.concatenate([[0.0, start * self.count], self._chances, [1.0]])


def _sidak(pvalues: Any, count: float) -> Any:
    with np.errstate(divide="ignore"):
        return -np.expm1(count * np.log1p(-pvalues))


class Comparisons(Frozen):
    """Estimates, simultaneous intervals and adjusted p-values for several comparisons.

    Attributes
    ----------
    names : list of str
        The comparisons.
    estimate, lower, upper, statistic : array
        One value for each.
    pvalue : array
        Adjusted, so that rejecting at ``pvalue <= alpha`` errs anywhere with chance alpha.

    Examples
    --------
    >>> import numpy as np, elinfer
    >>> x = np.random.default_rng(0).normal([0, 0, 1], size=(60, 3))
    >>> (elinfer.mean(x).pairwise().pvalue < 0.05).tolist()
    [False, True, True]
    """

    _fields = ("names", "estimate", "lower", "upper", "statistic", "pvalue", "alpha", "calibration")

    names: Sequence[str]
    estimate: Array
    lower: Array
    upper: Array
    statistic: Array
    pvalue: Array
    alpha: float
    calibration: str

    def _columns(self) -> dict[str, Array]:
        return {name: getattr(self, name) for name in self._fields[1:6]}

    @property
    def table(self) -> Any:
        """The comparisons as a pandas data frame."""
        import pandas as pd

        return pd.DataFrame(self._columns(), index=list(self.names))

    def report(self) -> Report:
        facts = {"family-wise level": self.alpha, "calibration": self.calibration}
        return Report("Simultaneous comparisons", facts, [Table(self.names, self._columns(), 4)])


def compare(fit: "Fit", lhs: Any, rhs: Any, alpha: float, names: Any) -> Comparisons:
    if contrasts.is_text(lhs):
        if rhs is not None:
            raise InputError("equations hold their own right sides; leave rhs out")
        names = names or (None if isinstance(lhs, str) else lhs)
        lhs, rhs = contrasts.parse(lhs, fit.names)
    alpha, rows = check_level(alpha), contrasts.as_lhs(lhs, fit.names)
    values = contrasts.right_side(rhs, "rhs", len(rows))
    if names is not None and len(names) != len(rows):
        raise InputError(f"names must have length {len(rows)}, but has length {len(names)}")
    family = fit._family(len(rows), lambda root: root @ rows.T)
    statistics, pvalues, calibration = _each_test(fit, rows, values)
    lower, upper = fit._checked_intervals(rows, family.level(alpha)).T
    return Comparisons(
        names=list(names or (f"row {k}" for k in range(len(rows)))),
        estimate=fit._profile.estimates(rows), lower=lower, upper=upper,
        statistic=statistics, pvalue=family.adjust(pvalues), alpha=alpha,
        calibration=calibration,
    )  # fmt: skip


def _each_test(fit: "Fit", rows: Array, values: Array) -> tuple[Array, Array, str]:
    """Return each equation's statistic and p-value, and the first one's calibration."""
    statistics, pvalues = np.full((2, len(rows)), np.nan)
    if fit._profile.searches_jointly and fit._whole.deciding is fit._profile:
        shown = np.flatnonzero(~fit._is_blind(rows))
        for own in (shown[span] for span in spans(len(shown), AT_ONCE)):
            ceilings = np.full(len(own), np.inf)
            statistics[own] = fit._statistics(rows[own], values[own], ceilings)
    for k in range(len(rows)):
        # Only a test names its calibration, so the first is always run.
        if k and not np.isnan(statistics[k]) and (law := fit._part(rows[[k]]).law):
            pvalues[k] = law.pvalue(statistics[k])
            continue
        test = fit._checked_test(rows[[k]], values[[k]])
        statistics[k], pvalues[k] = test.statistic, test.pvalue
        if k == 0:
            calibration = test.calibration
    return statistics, pvalues, calibration


def pairwise(fit: "Fit", alpha: float, params: Any, control: Any) -> Comparisons:
    chosen = fit._chosen(params)
    if control is not None:
        base = contrasts.positions([control], fit.names)
        chosen = base + [j for j in chosen if j not in base]
    if not 2 <= len(chosen) <= 100:
        raise InputError(f"pairwise compares 2 to 100 parameters, got {len(chosen)}")
    pairs = [pair for pair in combinations(chosen, 2) if control is None or chosen[0] in pair]
    first, second = zip(*pairs, strict=True)
    names = [f"{fit.names[b]} - {fit.names[a]}" for a, b in zip(first, second, strict=True)]
    size = fit._profile.size
    return fit.compare(selector(second, size) - selector(first, size), None, alpha, names)
