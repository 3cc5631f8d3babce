"""Linear combinations of a fit's parameters, each taken through one link: predictions and ratios.

There may be far more of them than parameters. Each has the tests of its own combination.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.calibrations.student import widest_law
from elinfer.inference.contrasts import Contrast, Linear, selector
from elinfer.inference.far_rows import WithOthers
from elinfer.inference.fit import Description, Fit
from elinfer.inference.laws import ChiSquare, Law
from elinfer.inference.links import IDENTITY, LOG, Link
from elinfer.inference.profile import Evaluation, Profile
from elinfer.inference.results import Test
from elinfer.program.status import Status
from elinfer.resources import spans

#: With more different combinations than this in one request, none gets a search of its own.
MOST_SEARCHED = 200
_PROBES = 24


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


class CombinationsProfile(Profile):
    """It knows all estimates and errors, and leaves every test to the parameters' profile."""

    def __init__(self, source: Profile, combinations: Contrast, size: int) -> None:
        self.source, self.combinations, self.size = source, combinations, size
        self.options, self.design, self.n = source.options, source.design, source.n

    @cached_property
    def estimate(self) -> Array:
        return self.combinations.value(self.source.estimate[None])[0]

    @cached_property
    def _slopes(self) -> Array:
        return self.combinations.jacobian(self.source.estimate[None])[0]

    @cached_property
    def root(self) -> Array:
        return np.asarray(np.linalg.qr(self.source.root @ self._slopes.T, mode="r"))

    @cached_property
    def errors(self) -> Array:
        return np.linalg.norm(self._slopes @ self.source.root.T, axis=1)

    def restrict(self, contrast: Contrast) -> Profile:
        return self.source.restrict(self.combinations.then(contrast))

    @cached_property
    def joint(self) -> Profile:
        if np.linalg.matrix_rank(self.root / np.where(self.errors, self.errors, 1)) < self.size:
            raise InputError(
                f"some of these {self.size:,} values determine the others, so they have no joint "
                "test or region; choose fewer"
            )
        return self.restrict(Linear(np.eye(self.size)))

    def at(self, value: Array) -> Evaluation:
        return self.joint.at(value)

    def confirm(self) -> None:
        self.source.confirm()

    def influence(self) -> tuple[Array, Array | None] | None:
        found = self.source.influence()
        return None if found is None else (found[0] @ self._slopes.T, found[1])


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
        if (j := self._single(lhs)) is not None:
            row = self._combinations.matrix[[j]]
            law = self._source._part(row).law if row.any() else ChiSquare(0)
            line = self._profile.restrict(Linear(np.eye(1) if lhs is None else lhs))
            return Calibrated(line, self._whole.calibration, law)
        if (part := super()._part(lhs)) is self._whole:
            return self._calibrate(self._profile.joint)  # type: ignore[attr-defined]
        return part

    def _single(self, lhs: Array | None) -> int | None:
        """Return the one combination that a hypothesis speaks of, if there is only one."""
        if lhs is None:
            return 0 if self._profile.size == 1 else None
        return int(np.abs(lhs).argmax()) if np.count_nonzero(lhs) == len(lhs) == 1 else None

    def _is_blind(self, rows: Array | None = None) -> Array:
        if rows is None:
            return self._each_is_blind
        used = rows.any(axis=0)
        slopes = self._combinations.link.slope(self._index[used])
        return self._source._is_blind(rows[:, used] * slopes @ self._combinations.matrix[used])

    @cached_property
    def _each_is_blind(self) -> Array:
        return self._source._is_blind(self._combinations.matrix)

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
        rows, places = _distinct(own.matrix[chosen])
        ends, varies = np.zeros((len(rows), 2)), rows.any(axis=1)
        if walds := self._wald(rows[varies]):
            ends[varies] = np.sort(np.hstack([wald.intervals(alpha) for wald in walds]))[:, [0, -1]]
        else:
            for span in spans(int(varies.sum()), MOST_SEARCHED):
                ends[np.flatnonzero(varies)[span]] = source._checked_intervals(
                    rows[varies][span], alpha
                )
        return own.link.interval(self._index[chosen], ends[places] + own.offset[chosen, None])

    def _intervals(self, rows: Array, alpha: float) -> Array:
        def interval(row: Array) -> Array:
            if (j := self._single(row[None])) is None:
                return self._part(row[None]).interval(alpha)
            return np.sort(row[j] * self._own_intervals([j], alpha)[0])

        return np.array([interval(row) for row in rows])

    def _gaps(self, rows: Array, alpha: float) -> list[Array]:
        own, found = self._combinations, [np.empty((0, 2))] * len(rows)
        chosen = np.abs(rows).argmax(axis=1)
        places = np.flatnonzero(own.matrix[chosen].any(axis=1))
        for k, gaps in zip(
            places, self._source._gaps(own.matrix[chosen[places]], alpha), strict=True
        ):
            found[k] = np.sort(own.link.mean(gaps + own.offset[chosen[k]]), None).reshape(-1, 2)
        return found

    def _pvalues(self, chosen: list[int], floor: float = 0.0) -> Array:
        own, found = self._combinations, np.zeros(len(chosen))
        goals = own.link.index_of(np.array(self._null)) - own.offset[chosen]
        found[(goals == 0) & ~own.matrix[chosen].any(axis=1)] = 1.0
        if (is_open := ~np.isnan(goals) & own.matrix[chosen].any(axis=1)).any():
            both = np.column_stack([own.matrix[chosen], goals])[is_open]
            both, places = _distinct(both)
            rows, values = both[:, :-1], both[:, -1]
            if walds := self._wald(rows):
                found[is_open] = np.max([wald.pvalues(values) for wald in walds], axis=0)[places]
            else:
                errors = _errors(self._source, rows)
                found[is_open] = self._source._pvalues_at(rows, values, errors, floor)[places]
        return np.where(self._each_is_blind[chosen], np.nan, found)

    def _wald(self, rows: Array) -> list["_Wald"]:
        """Return what replaces too many searches: one for all rows, and one without far ones."""
        if len(rows) <= MOST_SEARCHED or self._source._is_blind(rows).all():
            return []
        fits, about = [self._source], self._source._description
        if isinstance(both := self._source._profile, WithOthers):
            fits = [Fit(each, about) for each in (both.joint, both.others)]
        walds = [_Wald(fit, rows) for fit in fits]
        return walds if all(all(wald.laws) for wald in walds) else []


def _distinct(rows: Array) -> tuple[Array, Array]:
    """Return the different rows and each row's place among them, by hashing and not by sorting."""
    import pandas as pd

    first = rows[: 2 * MOST_SEARCHED]
    if len(first) < len(rows) and len(_distinct(first)[0]) > MOST_SEARCHED + 1:
        return rows, np.arange(len(rows))  # None will be searched, so merging saves nothing.
    places = pd.DataFrame(rows).groupby(list(range(rows.shape[1])), sort=False).ngroup().to_numpy()
    return rows[np.unique(places, return_index=True)[1]], places


def _errors(source: Fit, rows: Array) -> Array:
    spread = source._profile.root @ rows.T
    return np.where(source._is_blind(rows), np.nan, np.sqrt(np.einsum("ij,ij->j", spread, spread)))


class _Wald:
    """Wald's statistic for many combinations, each under the law of the nearest among a few."""

    def __init__(self, source: Fit, rows: Array) -> None:
        self.estimate = rows @ source._profile.estimate
        self.errors = _errors(source, rows)
        directions = source._profile.root @ rows.T
        directions /= self.errors
        self.nearest, self.laws = np.zeros(len(rows), dtype=int), list[Law | None]()
        closeness, probe = 0 * self.errors, int(np.nanargmax(self.errors))
        # Each level of a factor can have a law of its own.
        for k in range(np.clip(2 * rows.shape[1], _PROBES, MOST_SEARCHED)):
            self.laws.append(widest_law(source._part(rows[[probe]])))
            own = np.abs(directions[:, probe] @ directions)
            np.putmask(self.nearest, own > closeness, k)
            np.maximum(own, closeness, out=closeness)
            probe = int(np.nanargmin(closeness))

    def intervals(self, alpha: float) -> Array:
        reach = np.sqrt([law.critical(alpha) for law in self.laws if law])[self.nearest]
        return self.estimate[:, None] + np.outer(reach * self.errors, [-1, 1])

    def pvalues(self, values: Array) -> Array:
        laws, statistics = [law for law in self.laws if law], (self.estimate - values) / self.errors
        return np.array(
            [laws[k].pvalue(z**2) for k, z in zip(self.nearest, statistics, strict=True)]
        )


def combined(
    source: Fit, combinations: Combinations, kind: type[Any] = CombinationsFit, /, **own: Any
) -> Any:
    """Return the fit of some combinations. `own` holds its description and its further fields."""
    profile = CombinationsProfile(source._profile, combinations, len(combinations.matrix))
    return kind(profile, own.pop("description"), _source=source, _combinations=combinations, **own)


def exponentiated(fit: Fit, chosen: list[int], description: Description) -> Fit:
    """Return the fit of the exponentials of some parameters: ratios, tested against one."""
    combinations = Combinations(selector(chosen, len(fit.names)), np.zeros(len(chosen)), LOG)
    return combined(fit, combinations, description=description, _null=1.0)
