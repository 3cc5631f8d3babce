"""The core of every fit: tests of hypotheses, and the values that they accept."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sample import check_level
from elinfer.display import Report, Table, plain_data
from elinfer.errors import ElinferWarning, InputError, listed
from elinfer.inference import contrasts
from elinfer.inference.accepted import AcceptedSet
from elinfer.inference.calibrated import USUAL_LEVEL, Calibrated, ceiling_of
from elinfer.inference.calibrations.auto import choose, requested
from elinfer.inference.contrasts import Linear, as_hypothesis, selector
from elinfer.inference.description import Description
from elinfer.inference.family import Family
from elinfer.inference.profile import AT_ONCE, Evaluation, Kind, Profile
from elinfer.inference.regions import Region
from elinfer.inference.results import Frozen, Test
from elinfer.program.status import Status
from elinfer.progress import working
from elinfer.resources import require_memory, spans

_ALTERNATIVES = {"two-sided": 0, "greater": 1, "less": -1}
# No decision rests on the digits of a smaller p-value, and they would take a long search.
_NEGLIGIBLE = 1e-10


class Estimates(Frozen):
    """The estimates of a fit, with their tests and intervals. `Fit` adds what builds on them."""

    _fields: ClassVar[tuple[str, ...]] = (
        "names", "params", "bse", "nobs", "n_dropped", "divergence", "calibration",
    )  # fmt: skip

    _profile: Profile = field(kw_only=False)
    _description: Description = field(kw_only=False)
    #: The value of no effect, which p-values test: one, or one for each parameter. NaN if unknown.
    _null: Any = 0.0
    _parts: dict[bytes, Calibrated] = field(default_factory=dict)
    _known_sets: dict[tuple[bytes, float], AcceptedSet] = field(default_factory=dict, init=False)
    _known_pvalues: dict[int, float] = field(default_factory=dict, init=False)

    def __post_init__(self) -> None:
        requested(self._profile)  # A calibration that does not apply is refused at once.

    @cached_property
    def names(self) -> list[Any]:
        """The parameters' names; x0, x1, … for data without labels."""
        columns = self._description.labels.columns
        return [f"x{j}" for j in range(self._profile.size)] if columns is None else list(columns)

    @property
    def params(self) -> Any:
        """The estimates."""
        return self._description.labels.by_column(self._profile.estimate.copy())

    @property
    def bse(self) -> Any:
        """The standard errors; NaN where the data cannot show one."""
        self._profile.confirm()
        return self._description.labels.by_column(self._errors.copy())

    @cached_property
    def _errors(self) -> Array:
        root = self._profile.linearization.reported
        errors = self._profile.errors if root is None else np.linalg.norm(root, axis=0)
        return np.where(self._lacks_error(), np.nan, errors)

    def _lacks_error(self, rows: Array | None = None) -> Array:
        return self._profile.linearization.is_unknown(rows)

    @property
    def pvalues(self) -> Any:
        """The p-value of each parameter against zero, or against the `null` of `transform`.

        Zero can lie so far out that no weights are found for it. The p-value is then that of the
        last value on the way which had some, which errs upwards, if that is below 0.05. Where the
        default's is below 10⁻¹⁰, it is that of Student's test alone.
        """
        return self._description.labels.by_column(self._pvalues(self._chosen(None)))

    def _pvalues(self, chosen: list[int], floor: float = 0.0) -> Array:
        """Return p-values against zero. One below `floor` may come from a nearer value."""
        found = self._known_pvalues.copy()
        new = [j for j in chosen if j not in found]
        # A share without events reports no error, but it has a p-value.
        scales = np.where(self._lacks_error() | np.isnan(self._nulls), np.nan, self._profile.errors)
        for some in (new[span] for span in spans(len(new), AT_ONCE)):
            tests = selector(some, self._profile.size), self._nulls[some], scales[some]
            found.update(zip(some, self._pvalues_at(*tests, floor), strict=True))
        self._known_pvalues.update({j: found[j] for j in new if found[j] > floor})
        return np.array([found[j] for j in chosen])

    @property
    def _nulls(self) -> Array:
        return np.broadcast_to(np.asarray(self._null, dtype=float), self._profile.size)

    @working("p-values")
    def _pvalues_at(self, rows: Array, goals: Array, errors: Array, floor: float) -> Array:
        """Test ``row @ θ = goal`` for each linear function whose standard error is not NaN."""
        found, known = np.full(len(rows), np.nan), np.flatnonzero(np.isfinite(errors))
        found[known] = self._quick_tests(rows[known], goals[known], floor)[1]
        for k in known[np.isnan(found[known])]:
            found[k] = self._searched_pvalue(rows[[k]], goals[[k]])
        return found

    def _quick_tests(
        self, rows: Array, goals: Array, floor: float | None = None
    ) -> tuple[Array, Array]:
        """Search many hypotheses at once, for statistics and p-values. NaN is left to a test.

        Given a floor, only p-values are wanted, and a search stops where they are settled.
        """
        (statistics, pvalues), lines = np.full((2, len(rows)), np.nan), self._lines(rows)
        laws = {k: line.law for k, line in enumerate(lines) if self._is_joint(line) and line.law}
        if not laws or (floor is None and self._whole.deciding is not self._profile):
            return statistics, pvalues
        own = np.array([*laws])
        least = np.array([lines[k].least_pvalue(goals[[k]]) for k in own])
        tiny, ceilings = 0 * least, least + np.inf
        if floor is not None:
            tiny = _NEGLIGIBLE * np.array([bool(lines[k].reference.safeguards) for k in own])
            floors = floor * np.array([law.resolution < floor for law in laws.values()])
            ceilings = np.array(
                [*map(ceiling_of, laws.values(), np.max([floors, least, tiny], axis=0))]
            )
        statistics[own] = self._whole.deciding.statistics(rows[own], goals[own], ceilings)
        found = np.array([law.pvalue(statistics[k]) for k, law in laws.items()])
        pvalues[own] = np.where(found < tiny, least, np.maximum(found, least))
        return statistics, pvalues

    def _is_joint(self, line: Calibrated) -> bool:
        """Whether the whole profile can search this function together with others."""
        is_same = line.calibration is self._whole.calibration
        return is_same and type(line.profile) is type(self._profile) and line.law is not None

    def _estimates(self, rows: Array) -> Array:
        """Return linear functions of the estimates. An infinite one spoils only its own."""
        with np.errstate(invalid="ignore"):
            return np.sum(rows * np.where(rows != 0, self._profile.estimate, 0.0), axis=1)

    def _searched_pvalue(self, row: Array, goal: Array) -> float:
        try:
            test = self._test(row, goal)
        except InputError:  # Zero is outside the parameter's bounds, or the conditions' domain.
            return np.nan
        return test._at_most if test._at_most < USUAL_LEVEL else test.pvalue

    @property
    def nobs(self) -> int:
        """The number of rows used, counted with their frequencies."""
        return round(self._description.nobs)

    @property
    def n_dropped(self) -> int:
        """The number of rows that ``missing="drop"`` removed."""
        return self._description.n_dropped

    @property
    def divergence(self) -> str:
        """The divergence's name."""
        return self._profile.options.divergence.name

    @property
    def calibration(self) -> str:
        """The name of the calibration in use."""
        return self._whole.calibration.name

    def cov_params(self) -> Any:
        """Return the estimates' covariance matrix."""
        self._profile.confirm()
        require_memory(self._profile.size, self._profile.size, "the covariance", copies=2)
        root = self._profile.linearization.reported
        root = self._profile.root if root is None else root
        root = np.where(np.isnan(self._errors), np.nan, root)
        return self._table(root.T @ root, self.names, self.names)

    def _table(self, values: Array, index: Sequence[Any], columns: Sequence[Any]) -> Any:
        if self._description.labels.columns is None:
            return values
        import pandas as pd

        return pd.DataFrame(values, index=list(index), columns=list(columns))

    @cached_property
    def _whole(self) -> Calibrated:
        return self._calibrate(self._profile)

    def _calibrate(self, profile: Profile) -> Calibrated:
        return Calibrated(profile, choose(profile))

    def _part(self, lhs: Array | None) -> Calibrated:
        size = self._profile.size
        if lhs is None or (len(lhs) == size and np.array_equal(lhs, np.eye(size))):
            return self._whole
        return self._restricted(lhs)

    def _restricted(self, lhs: Array) -> Calibrated:
        if (key := _key(lhs)) not in self._parts:
            self._parts[key] = self._calibrate(self._profile.restrict(Linear(lhs)))
        return self._parts[key]

    def _lines(self, rows: Array) -> list[Calibrated]:
        """Return what decides the tests of each linear function. They share one pass."""
        lines, whole = [self._part(row[None]) for row in rows], self._whole
        new = [
            k
            for k, line in enumerate(lines)
            if "reference" not in vars(line)
            and line.calibration is whole.calibration
            and type(line.profile) is type(self._profile)
        ]
        profiles = [lines[k].profile for k in new]
        found = whole.calibration.references(self._profile, rows[new], profiles) if new else None
        for k, reference in zip(new, found or (), strict=False):
            lines[k].reference = reference
        return lines

    def _sided(self, lhs: Array | None) -> Calibrated | None:
        """Return what to ask whether a function's two tails are unequal."""
        return self._part(lhs)

    def test(
        self, value: Any = None, lhs: Any = None, *, rhs: Any = None, alternative: str = "two-sided"
    ) -> Test:
        """Test a hypothesis. Parameters that it does not fix are profiled out.

        Parameters
        ----------
        value : array_like, mapping or str, optional
            A value for every parameter (zeros by default), values for some by name, linear
            equations such as ``"a = 2*b, c = 0"``, or the right side for `lhs`.
        lhs : array_like, optional
            The matrix L of the hypothesis Lθ = value.
        rhs : array_like, optional
            Another name for `value`.
        alternative : {"two-sided", "greater", "less"}
            For a hypothesis of one equation: the side on which the left side may truly lie.

        Returns
        -------
        Test
        """
        if rhs is not None and value is not None:
            raise InputError("give value or rhs, not both")
        if value is None and rhs is None and lhs is None:
            value = np.nan_to_num(self._nulls)
        matrix, vector = self._hypothesis(value if rhs is None else rhs, lhs)
        if (side := _side(alternative)) and len(vector) > 1:
            raise InputError(f"a one-sided test takes one equation, and this has {len(vector)}")
        test = self._checked_test(matrix, vector)
        if not side:
            return test
        if not np.isnan(test.pvalue) and (part := self._sided(matrix)):
            exact = part.calibration.one_sided_pvalue(part.profile, vector, side)
            if exact is not None:
                return replace(test, pvalue=exact, alternative=alternative)
        estimate = self._profile.estimate if matrix is None else self._estimates(matrix)
        half = test.pvalue / 2
        pvalue = half if side * (estimate - vector)[0] > 0 else 1 - half
        return replace(
            test, pvalue=pvalue, alternative=alternative, _resolution=test._resolution / 2
        )

    def _hypothesis(self, value: Any, lhs: Any) -> tuple[Array | None, Array]:
        return as_hypothesis(value, lhs, self.names)

    @property
    def _is_of_means(self) -> bool:
        return self._profile.is_mean or self._profile.kind is Kind.PENALIZED

    def _checked_test(self, lhs: Array | None, value: Array) -> Test:
        # A joint test of means counts a column without spread as known, and says so.
        is_spared = len(value) > 1 and self._is_of_means
        if is_spared or not self._lacks_error(lhs).any():
            return self._test(lhs, value)
        evaluation = Evaluation(np.nan, Status.ERROR_UNKNOWN, len(value))
        return Test(
            pvalue=np.nan, calibration=self.calibration, notes=self._notes(), _evaluation=evaluation
        )

    def _test(self, lhs: Array | None, value: Array) -> Test:
        part, labels = self._part(lhs), self._description.labels
        if lhs is not None or not part.profile.is_mean:
            labels = labels._replace(columns=None)
        return part.test(value, labels, self._notes())

    def _chosen(self, params: Any) -> list[int]:
        if params is None:
            return list(range(self._profile.size))
        given = [params] if np.ndim(params) == 0 else params
        return contrasts.positions([x for k in given for x in self._term(k) or [k]], self.names)

    def conf_int(
        self,
        alpha: float = 0.05,
        params: Any = None,
        simultaneous: bool = False,
        *,
        alternative: str = "two-sided",
    ) -> Any:
        """Return a profile interval for each parameter: one row of lower and upper end.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.
        params : name, position or list, optional
            The parameters; all by default.
        simultaneous : bool
            Make all intervals cover together with chance 1 − alpha.
        alternative : {"two-sided", "greater", "less"}
            ``"greater"`` gives a lower bound, and ``"less"`` an upper one. The other end is that of
            the parameter's range.

        Returns
        -------
        array or data frame
            No value outside an interval is accepted; `conf_set` leaves out the rejected ones
            inside it. Both ends are NaN if the data cannot show the parameter's error.
        """
        alpha, chosen = check_level(alpha), self._chosen(params)
        if side := _side(alternative):
            if not (alpha := 2 * alpha / (len(chosen) if simultaneous else 1)) < 1:
                raise InputError("a one-sided interval needs an alpha below 0.5")
        elif simultaneous:
            alpha = self._family(len(chosen), lambda root: root[:, chosen]).level(alpha)
        ends = self._own_intervals(chosen, alpha)
        if np.isnan(ends).any():
            warnings.warn(self._note_on_errors(), ElinferWarning, stacklevel=2)
        for k in np.flatnonzero(~np.isnan(ends[:, 0]) & bool(side)):
            ends[k, int(side > 0)] = self._limits(chosen[k])[int(side > 0)]
            part = self._sided(selector([chosen[k]], self._profile.size))
            bound = part and part.calibration.bound(part.profile, alpha / 2, side)
            ends[k, int(side < 0)] = ends[k, int(side < 0)] if bound is None else bound
        return self._table(ends, [self.names[j] for j in chosen], ["lower", "upper"])

    def _limits(self, place: int) -> Array:
        """Return the least and the greatest value that one parameter can have."""
        limits = self._profile.linearization.limits
        return np.array([-np.inf, np.inf]) if limits is None else limits[place]

    def conf_set(self, param: Any, alpha: float = 0.05) -> list[tuple[float, float]]:
        """Return the values of one parameter that `test` accepts, as intervals in order.

        Weak instruments, a ratio whose denominator may be zero, and a second minimum can give
        several pieces. `conf_int` spans them.

        Parameters
        ----------
        param : name or position
            The parameter.
        alpha : float
            One minus the confidence level.

        Returns
        -------
        list of (lower, upper)

        Examples
        --------
        >>> import numpy as np, elinfer
        >>> x = np.random.default_rng(0).normal([1, 0], size=(100, 2))
        >>> ratio = elinfer.mean(x, calibration="chi2").transform(lambda m: m[0] / m[1])
        >>> len(ratio.conf_set(0))
        2
        """
        if len(chosen := self._chosen(param)) != 1 or param is None:
            raise InputError(f"conf_set takes the name or position of one parameter, got {param!r}")
        ends = np.asarray(self.conf_int(alpha, param))[0]
        if np.isnan(ends).any():
            return [(np.nan, np.nan)]
        (found,) = self._checked_sets(selector(chosen, self._profile.size), alpha)
        return [(low, high) for low, high in found.pieces.tolist()]

    @working("intervals")
    def _own_intervals(self, chosen: list[int], alpha: float) -> Array:
        self._profile.confirm()
        parts = (selector(chosen[span], self._profile.size) for span in spans(len(chosen), AT_ONCE))
        return np.vstack([np.empty((0, 2)), *(self._checked_intervals(x, alpha) for x in parts)])

    def _checked_intervals(self, rows: Array, alpha: float) -> Array:
        return np.array([each.span for each in self._checked_sets(rows, alpha)]).reshape(-1, 2)

    def _checked_sets(self, rows: Array, alpha: float) -> list[AcceptedSet]:
        """Return each linear function's set, which is empty if the data cannot show its error."""
        known, keys = self._known_sets, [(_key(row[None]), alpha) for row in rows]
        new = np.flatnonzero([key not in known for key in keys])
        new = new[~self._lacks_error(rows[new])] if len(new) else new
        for some in (new[span] for span in spans(len(new), AT_ONCE)):
            known.update(zip((keys[k] for k in some), self._sets(rows[some], alpha), strict=True))
        return [known.get(key) or AcceptedSet() for key in keys]

    def _sets(self, rows: Array, alpha: float) -> list[AcceptedSet]:
        """Search at once for the functions that have a critical value, and singly for the rest."""
        lines, found = self._lines(rows), {}
        if joint := [
            k for k, x in enumerate(lines) if self._is_joint(x) and not x.accepts_all(alpha)
        ]:
            criticals = np.array([lines[k].threshold(alpha) for k in joint])
            own = self._whole.deciding.accepted(rows[joint], criticals)
            found = {k: lines[k].safeguarded(x, alpha) for k, x in zip(joint, own, strict=True)}
        return [found.get(k) or line.accepted(alpha) for k, line in enumerate(lines)]

    def _family(self, count: int, combine: Callable[[Array], Array]) -> Family:
        profile = self._profile
        root = combine(profile.root) if profile.size < profile.n else None
        if root is not None and root.size:  # Of all roots, this one does not depend on the solver.
            root = np.linalg.qr(root).R
            root *= np.where(np.diagonal(root) < 0, -1, 1)[:, None]
        return Family(count, root, profile.options)

    def conf_region(self, alpha: float = 0.05, params: Any = None, n_points: int = 100) -> Region:
        """Return the joint confidence region of all parameters, or of some.

        Parameters
        ----------
        alpha : float
            One minus the confidence level.
        params : list, optional
            Names or positions. Pick two to get a boundary and a plot.
        n_points : int
            The number of points on the boundary, from 3 to 100,000.

        Returns
        -------
        Region
        """
        alpha, chosen = check_level(alpha), self._chosen(params)
        if not isinstance(n_points, int | np.integer) or not 3 <= n_points <= 100_000:
            raise InputError(f"n_points must be an integer from 3 to 100,000, got {n_points!r}")
        if not self._is_of_means and self._lacks_error()[chosen].any():
            raise InputError(f"{self._note_on_errors()} Leave it out of params")
        part = self._part(None if params is None else selector(chosen, self._profile.size))
        names = [self.names[j] for j in chosen]
        part.threshold(alpha)  # An alpha that the resamples cannot resolve is refused now.
        return Region(alpha=alpha, names=names, _part=part, _n_points=n_points)

    def _term(self, name: Any) -> list[Any]:
        """Return the parameters that a name stands for, if it is not that of one of them."""
        if (regression := self._description.regression) is None or name in self.names:
            return []
        return [each for each in regression._term(name) if each in self.names]

    def _levels_of(self, term: Any) -> dict[Any, Any] | None:
        """Return the parameter of each level of a factor, and None for the base level."""
        if (regression := self._description.regression) is None or not self._term(term):
            return None
        levels = regression._levels_of(term) or {}
        return {key: name for key, name in levels.items() if name in (None, *self.names)} or None

    def _relabelled(self, key: Any, labels: Mapping[Any, str]) -> dict[Any, str]:
        """Return what to call the parameters of a regression's term or factor, given its label."""
        if (regression := self._description.regression) is None:
            return {}
        return {x: y for x, y in regression._relabelled(key, labels).items() if x in self.names}

    def _notes(self) -> tuple[str, ...]:
        unknown = [self._note_on_errors()] if self._lacks_error().any() else []
        return (*self._dropped_note(), *self._description.notes, *unknown)

    def _dropped_note(self) -> list[str]:
        dropped = self.n_dropped
        said = (
            f"{dropped:,} {'row was' if dropped == 1 else 'rows were'} dropped for missing values."
        )
        return [said] * bool(dropped)

    def _remarks(self) -> tuple[str, ...]:
        """Return the notes that a summary shows, and that tests need not repeat."""
        if np.isnan(nulls := self._nulls).all() or not nulls.any():
            return ()
        if np.ndim(self._null):
            return (f"The p-values test {', '.join(f'{each:g}' for each in nulls)}.",)
        return ("The p-values test a ratio of 1.",)

    def _note_on_errors(self) -> str:
        names = listed(self.names[j] for j in np.flatnonzero(self._lacks_error()))
        return (
            f"The data cannot show the error of {names}: such an estimate rests on one row or "
            "cluster, or on values without spread. Its error, p-value and interval are NaN."
        )

    def _facts(self) -> dict[str, Any]:
        facts = {"rows": f"{self.nobs:,}", **self._description.facts, "divergence": self.divergence}
        if self._profile.options.augment:
            facts["augmentation"] = self._profile.options.augment
        return facts

    def _method(self) -> dict[str, str]:
        """Say how tests and intervals are found, in the field's words."""
        method = self._whole.calibration.method(self._whole.profile)
        return {"calibration": self.calibration} if method is None else {"method": method}

    def report(self) -> Report:
        columns = {"estimate": self._profile.estimate, "std err": self._errors}
        table = Table(self.names, columns)
        return Report(
            self._description.title, self._facts(), [table], self._notes() + self._remarks()
        )

    def to_dict(self) -> dict[str, Any]:
        notes = self._notes() + self._whole.calibration.notes_on(self._whole.profile)
        return super().to_dict() | {"notes": plain_data(notes)}


def _key(lhs: Array) -> bytes:
    return b"".join(each.tobytes() for each in (*np.nonzero(lhs), lhs[lhs != 0]))


def _side(alternative: str) -> int:
    if not isinstance(alternative, str) or alternative not in _ALTERNATIVES:
        raise InputError(f"alternative must be one of {listed(_ALTERNATIVES)}, got {alternative!r}")
    return _ALTERNATIVES[alternative]
