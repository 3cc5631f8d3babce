"""Linear combinations of a fit's parameters, each taken through one link: predictions and ratios.

There may be far more of them than parameters. Each has the tests of its own combination.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.contrasts import Contrast, Linear, selector
from elinfer.inference.derived.image import ImageProfile
from elinfer.inference.description import Description
from elinfer.inference.fit import Fit
from elinfer.inference.links import IDENTITY, LOG, Link
from elinfer.inference.profile import AT_ONCE, Evaluation
from elinfer.inference.results import Test
from elinfer.inference.sensitivity.reweighted import Reweighted
from elinfer.inference.student import Student, student_pvalue, student_reach
from elinfer.program.status import Status
from elinfer.resources import spans

#: So many different combinations always get a search each. More do if their number times the work
#: of one, which is that of the rows and of this many more, stays within the limit.
_ALWAYS_SEARCHED, _OVERHEAD_ROWS, _MOST_WORK = 200, 2000, 1e7
_PROBES = 48


@dataclass(eq=False)
class Combinations(Contrast):
    """θ ↦ μ(Lθ + offset)."""

    matrix: Array
    offset: Array
    link: Link

    def index(self, thetas: Array) -> Array:
        return thetas @ self.matrix.T + self.offset

    def value(self, thetas: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.link.mean(self.index(thetas))

    def jacobian(self, thetas: Array) -> Array:
        with np.errstate(all="ignore"):
            return self.link.slope(self.index(thetas))[..., None] * self.matrix

    def then(self, outer: Contrast) -> Contrast:
        if self.link is IDENTITY:
            return Linear(self.matrix, self.offset).then(outer)
        if not isinstance(outer, Linear):
            return super().then(outer)
        used = outer.matrix.any(axis=0)
        some = Combinations(self.matrix[used], self.offset[used], self.link)
        return Contrast.then(some, Linear(outer.matrix[:, used], outer.offset))


class CombinationsFit(Fit):
    """The fit of some combinations. Their intervals never leave the link's range."""

    _source: Fit
    _combinations: Combinations

    def __post_init__(self) -> None:
        """The source has checked the calibration."""

    @cached_property
    def _whole(self) -> Calibrated:
        return Calibrated(self._profile, self._source._whole.calibration)

    def _part(self, lhs: Array | None) -> Calibrated:
        if self._single(lhs) is not None:
            return self._calibrate(
                self._profile.restrict(Linear(np.eye(1) if lhs is None else lhs))
            )
        if (part := super()._part(lhs)) is self._whole:
            return self._calibrate(self._profile.joint)  # type: ignore[attr-defined]
        return part

    def _lines(self, rows: Array) -> list[Calibrated]:
        own, source = self._combinations.matrix, self._source
        singles = [self._single(row[None]) for row in rows]
        return [
            self._part(row[None]) if j is None else source._part(own[[j]] if own[j].any() else None)
            for row, j in zip(rows, singles, strict=True)
        ]

    def _is_joint(self, line: Calibrated) -> bool:
        return False

    def _sided(self, lhs: Array | None) -> None:
        return None

    def _limits(self, place: int) -> Array:
        return self._combinations.link.interval(
            self._index[[place]], np.array([[-np.inf, np.inf]])
        )[0]

    def _method(self) -> dict[str, str]:
        return self._source._method()

    def _reweighted(self) -> Reweighted:
        return self._source._reweighted().map(self._combinations, self._source._profile.estimate)

    def _single(self, lhs: Array | None) -> int | None:
        """Return the one combination that a hypothesis speaks of, if there is only one."""
        if lhs is None:
            return 0 if self._profile.size == 1 else None
        return int(np.abs(lhs).argmax()) if np.count_nonzero(lhs) == len(lhs) == 1 else None

    def _lacks_error(self, rows: Array | None = None) -> Array:
        if rows is None:
            return self._each_lacks_error
        used = rows.any(axis=0)
        slopes = self._combinations.link.slope(self._index[used])
        return self._source._lacks_error(rows[:, used] * slopes @ self._combinations.matrix[used])

    @cached_property
    def _each_lacks_error(self) -> Array:
        return self._source._lacks_error(self._combinations.matrix)

    @cached_property
    def _index(self) -> Array:
        return self._combinations.index(self._source._profile.estimate)

    def _test(self, lhs: Array | None, value: Array) -> Test:
        if (j := self._single(lhs)) is None:
            return super()._test(lhs, value)
        own = self._combinations
        goal = own.link.index_of(value if lhs is None else value / lhs[0, j]) - own.offset[j]
        if np.isnan(goal[0]) or not own.matrix[j].any():
            statistic = 0.0 if goal[0] == 0 else np.inf
            evaluation = Evaluation(
                statistic, Status.INFEASIBLE if statistic else Status.OPTIMAL, 1
            )
            return Test(
                pvalue=float(statistic == 0), calibration=self.calibration, _evaluation=evaluation
            )
        return self._source._test(own.matrix[[j]], goal)

    def _own_intervals(self, chosen: list[int], alpha: float) -> Array:
        own, source = self._combinations, self._source
        self._profile.confirm()
        rows, places = _distinct(own.matrix[chosen], _most_searched(source))
        ends, varies = np.zeros((len(rows), 2)), rows.any(axis=1)
        if wald := self._wald(rows[varies]):
            ends[varies] = wald.intervals(alpha)
        else:
            ends[varies] = source._checked_intervals(rows[varies], alpha)
        return own.link.interval(self._index[chosen], ends[places] + own.offset[chosen, None])

    def _sets(self, rows: Array, alpha: float) -> list[AcceptedSet]:
        def accepted(row: Array) -> AcceptedSet:
            if (j := self._single(row[None])) is None:
                return self._part(row[None]).accepted(alpha)
            own, span = self._combinations, self._own_intervals([j], alpha)[0]
            gaps = np.empty(0)
            if own.matrix[j].any():
                gaps = self._source._checked_sets(own.matrix[[j]], alpha)[0].gaps.ravel()
            cuts = np.sort(np.append(span, own.link.mean(gaps + own.offset[j])))
            return AcceptedSet(cuts).image(lambda values: row[j] * values)

        return [accepted(row) for row in rows]

    def _pvalues(self, chosen: list[int], floor: float = 0.0) -> Array:
        own, found = self._combinations, np.zeros(len(chosen))
        goals = own.link.index_of(np.array(self._null)) - own.offset[chosen]
        found[(goals == 0) & ~own.matrix[chosen].any(axis=1)] = 1.0
        if (is_open := ~np.isnan(goals) & own.matrix[chosen].any(axis=1)).any():
            both = np.column_stack([own.matrix[chosen], goals])[is_open]
            both, places = _distinct(both, _most_searched(self._source))
            rows, values = both[:, :-1], both[:, -1]
            if wald := self._wald(rows):
                found[is_open] = wald.pvalues(values)[places]
            else:
                errors, test = _errors(self._source, rows), self._source._pvalues_at
                parts = [
                    test(rows[x], values[x], errors[x], floor) for x in spans(len(rows), AT_ONCE)
                ]
                found[is_open] = np.concatenate(parts)[places]
        return np.where(self._each_lacks_error[chosen], np.nan, found)

    def _wald(self, rows: Array) -> "_Wald | None":
        """Return what replaces the searches, if they would take many seconds."""
        if len(rows) <= _most_searched(self._source) or self._source._lacks_error(rows).all():
            return None
        wald = _Wald(self._source, rows)
        return wald if all(line.law for line in wald.lines) else None


def _most_searched(source: Fit) -> int:
    return max(_ALWAYS_SEARCHED, int(_MOST_WORK / (source.nobs + _OVERHEAD_ROWS)))


def _distinct(rows: Array, most: int) -> tuple[Array, Array]:
    """Return the different rows and each row's place among them, by hashing and not by sorting."""
    import pandas as pd

    first = rows[: 2 * most]
    if len(first) < len(rows) and len(_distinct(first, most)[0]) > most + 1:
        return rows, np.arange(len(rows))  # None will be searched, so merging saves nothing.
    places = pd.DataFrame(rows).groupby(list(range(rows.shape[1])), sort=False).ngroup().to_numpy()
    return rows[np.unique(places, return_index=True)[1]], places


def _errors(source: Fit, rows: Array) -> Array:
    spread = source._profile.root @ rows.T
    return np.where(
        source._lacks_error(rows), np.nan, np.sqrt(np.einsum("ij,ij->j", spread, spread))
    )


class _Wald:
    """Wald's statistic for very many combinations, each calibrated as the nearest of a few."""

    def __init__(self, source: Fit, rows: Array) -> None:
        self.estimate = rows @ source._profile.estimate
        self.errors = _errors(source, rows)
        directions = source._profile.root @ rows.T
        directions /= self.errors
        self.nearest, probes = np.zeros(len(rows), dtype=int), [int(np.nanargmax(self.errors))]
        closeness = 0 * self.errors
        # Each level of a factor can have degrees of freedom of its own.
        for k in range(np.clip(2 * rows.shape[1], _PROBES, _ALWAYS_SEARCHED)):
            own = np.abs(directions[:, probes[k]] @ directions)
            np.putmask(self.nearest, own > closeness, k)
            np.maximum(own, closeness, out=closeness)
            probes.append(int(np.nanargmin(closeness)))
        self.lines = source._lines(rows[probes[:-1]])
        #: Whether each combination rises with its probe.
        self._is_alike = np.sum(directions * directions[:, probes][:, self.nearest], axis=0) > 0

    def intervals(self, alpha: float) -> Array:
        reach = np.array([self._reach(line, alpha) for line in self.lines])[self.nearest]
        reach = np.where(self._is_alike[:, None], reach, reach[:, ::-1])
        return self.estimate[:, None] + reach * self.errors[:, None] * [-1, 1]

    @staticmethod
    def _reach(line: Calibrated, alpha: float) -> Array:
        assert line.law is not None
        reach = np.full(2, np.sqrt(line.law.critical(alpha)))
        for each in _students(line):
            reach = np.maximum(reach, student_reach(each.spread, each.growths, alpha))
        return reach

    def pvalues(self, values: Array) -> Array:
        scores = (values - self.estimate) / self.errors
        found, sides = np.empty(len(scores)), 1 * ((scores > 0) == self._is_alike)
        for k, line in enumerate(self.lines):
            assert line.law is not None
            own = self.nearest == k
            found[own] = [line.law.pvalue(score**2) for score in scores[own]]
            for each in _students(line):
                least = student_pvalue(each.spread, each.growths[sides[own]], np.abs(scores[own]))
                found[own] = np.maximum(found[own], least)
        return found


def _students(line: Calibrated) -> list[Student]:
    return [each for each in line.reference.safeguards if isinstance(each, Student)]


def combined(
    source: Fit, combinations: Combinations, kind: type[Any] = CombinationsFit, /, **own: Any
) -> Any:
    """Return the fit of some combinations. `own` holds its description and its further fields."""
    profile = ImageProfile(source._profile, combinations, len(combinations.matrix))
    return kind(profile, own.pop("description"), _source=source, _combinations=combinations, **own)


def exponentiated(fit: Fit, chosen: list[int], description: Description) -> Fit:
    """Return the fit of the exponentials of some parameters: ratios, tested against one."""
    combinations = Combinations(selector(chosen, len(fit.names)), np.zeros(len(chosen)), LOG)
    return combined(fit, combinations, description=description, _null=1.0)
