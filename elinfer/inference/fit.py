"""The fit that every entry point returns."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sample import NO_LABELS, Labels, Sample, check_level
from elinfer.display import Report, Table, plain_data
from elinfer.errors import ElinferWarning, InputError, listed
from elinfer.inference import comparisons, contrasts
from elinfer.inference.calibrated import Calibrated
from elinfer.inference.calibrations.automatic import choose, requested
from elinfer.inference.comparisons import Comparisons, Family
from elinfer.inference.contrasts import Linear, as_hypothesis, selector
from elinfer.inference.influence import Influence
from elinfer.inference.laws import Law
from elinfer.inference.profile import AT_ONCE, Evaluation, Profile
from elinfer.inference.regions import Region
from elinfer.inference.reports import plots, tables
from elinfer.inference.results import Frozen, Test
from elinfer.program.status import Status
from elinfer.progress import working
from elinfer.resources import require_memory, spans
from elinfer.sampling.design import Clusters, Design, Pooling

_ALTERNATIVES = {"two-sided": 0, "greater": 1, "less": -1}


class Description(NamedTuple):
    """What a fit says about itself."""

    title: str
    nobs: float
    #: The parameters' names as columns, and the rows' labels.
    labels: Labels = NO_LABELS
    n_dropped: int = 0
    facts: Mapping[str, Any] = {}
    notes: tuple[str, ...] = ()
    #: The regression whose coefficients' names these estimates keep, and with them its factors.
    regression: "Fit | None" = None
    #: The clusters' labels, if clusters are the units.
    units: Any = None

    def named(self, names: Any) -> "Description":
        """Give the parameters other names, or none."""
        columns = None if names is None else tuple(names)
        return self._replace(labels=self.labels._replace(columns=columns))

    def about(self, title: str, names: Any, regression: "Fit | None" = None) -> "Description":
        """Describe other estimates from the same rows."""
        return self.named(names)._replace(title=title, regression=regression)

    def plus(self, facts: Mapping[str, Any] = {}, notes: Sequence[str] = ()) -> "Description":
        """Add facts and notes."""
        return self._replace(facts={**self.facts, **facts}, notes=(*self.notes, *notes))


def describe(title: str, sample: Sample, nobs: float, design: Design) -> Description:
    # Where rows are pooled, weights and influence belong to units, and have no row's label.
    labels = sample.labels._replace(index=None) if isinstance(design, Pooling) else sample.labels
    units = sample.unit_labels if isinstance(design, Clusters) else None
    return Description(
        title, nobs, labels, sample.n_dropped, design.facts, sample.notes, None, units
    )


class Fit(Frozen):
    """Estimates, with their tests, intervals and regions.

    All three come from one statistic and one calibration, so they never contradict each other.

    Examples
    --------
    >>> import elinfer
    >>> fit = elinfer.mean(range(1, 11), calibration="chi2")
    >>> fit.params, fit.conf_int().round(2)
    (array([5.5]), array([[3.76, 7.24]]))
    """

    _fields: ClassVar[tuple[str, ...]] = (
        "names", "params", "bse", "nobs", "n_dropped", "divergence", "calibration",
    )  # fmt: skip

    _profile: Profile = field(kw_only=False)
    _description: Description = field(kw_only=False)
    #: The value of no effect, which p-values test.
    _null: float = 0.0
    _parts: dict[bytes, Calibrated] = field(default_factory=dict)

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
        root = self._profile.linearized()
        errors = self._profile.errors if root is None else np.linalg.norm(root, axis=0)
        return np.where(self._is_blind(), np.nan, errors)

    def _is_blind(self, rows: Array | None = None) -> Array:
        return self._profile.is_blind(rows)

    @property
    def pvalues(self) -> Any:
        """The p-value of each parameter against zero.

        Zero can lie so far out that no weights are found for it. The p-value is then that of the
        last value on the way which had some, which errs upwards, if that is below 0.05.
        """
        return self._description.labels.by_column(self._pvalues(self._chosen(None)))

    def _pvalues(self, chosen: list[int], floor: float = 0.0) -> Array:
        """Return p-values against zero. One below `floor` may come from a nearer value."""
        found = np.full(len(chosen), np.nan)
        # A share without events reports no error, but it has a p-value.
        scales = np.where(self._is_blind(), np.nan, self._profile.errors)
        for span in spans(len(chosen), AT_ONCE):
            rows, errors = selector(chosen[span], self._profile.size), scales[chosen[span]]
            goals = np.full(len(rows), self._null)
            found[span] = self._pvalues_at(rows, goals, errors, floor)
        return found

    @working("p-values")
    def _pvalues_at(self, rows: Array, goals: Array, errors: Array, floor: float) -> Array:
        """Test ``row @ θ = goal`` for each linear function whose standard error is not NaN."""
        found, places = np.full(len(rows), np.nan), np.flatnonzero(np.isfinite(errors))
        known = {k: law for k in places if (law := self._line(rows[k]).law)}
        for k in set(places) - set(known):
            found[k] = self._far_pvalue(rows[[k]], goals[[k]], None)
        places, laws = np.array([*known], dtype=int), [*known.values()]
        rows, values, ceilings = rows[places], goals[places], np.full(len(laws), np.inf)
        if floor and laws and all(law.resolution < floor for law in laws):
            # A far hypothesis is slow to reach, and the p-value only falls on the way.
            ceilings = 1.001 * np.array([law.critical(floor) for law in laws])
            estimate = self._profile.estimates(rows)
            reach = 1.5 * np.sqrt(ceilings) * errors[places]
            values = np.clip(values, estimate - reach, estimate + reach)
        statistics = self._statistics(rows, values, ceilings)
        for place, row, law, value, statistic in zip(
            places, rows, laws, values, statistics, strict=True
        ):
            pvalue = law.pvalue(statistic)
            if np.isnan(pvalue) or (value != goals[place] and pvalue >= floor):
                pvalue = self._far_pvalue(row[None], goals[[place]], law)
            found[place] = pvalue
        return found

    def _statistics(self, rows: Array, values: Array, ceilings: Array) -> Array:
        """Return the deciding statistics of many hypotheses, or NaN where that is no quicker."""
        if len(rows) and (deciding := self._whole.deciding).searches_jointly:
            return deciding.statistics(rows, values, ceilings)
        parts = (self._part(row[None]) for row in rows)
        pairs = zip(parts, values[:, None], strict=True)
        return np.array([part.score(value) if part.law else np.nan for part, value in pairs])

    def _far_pvalue(self, row: Array, goal: Array, law: Law | None) -> float:
        try:
            test = self._test(row, goal)
        except InputError:  # Zero is outside the parameter's bounds, or the conditions' domain.
            return np.nan
        if test.lower_bound is None or law is None:
            return test.pvalue
        bound = law.pvalue(test.lower_bound)
        return bound if bound < 0.05 else np.nan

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
        """The calibration in use. ``"auto"`` chooses it once, from the data alone."""
        return self._whole.calibration.name

    def cov_params(self) -> Any:
        """Return the estimates' covariance matrix."""
        self._profile.confirm()
        require_memory(self._profile.size, self._profile.size, "the covariance", copies=2)
        root = self._profile.linearized()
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
        return Calibrated(self._profile, *choose(self._profile))

    def _calibrate(self, profile: Profile) -> Calibrated:
        """Calibrate the profile of a part of the parameters, as the whole if it has no own way."""
        if profile.calibrations is not None or not self._whole.calibration.is_inherited:
            return Calibrated(profile, *choose(profile))
        return Calibrated(profile, self._whole.calibration)

    def _part(self, lhs: Array | None) -> Calibrated:
        size = self._profile.size
        if lhs is None or (len(lhs) == size and np.array_equal(lhs, np.eye(size))):
            return self._whole
        key = b"".join(each.tobytes() for each in (*np.nonzero(lhs), lhs[lhs != 0]))
        if key not in self._parts:
            self._parts[key] = self._calibrate(self._profile.restrict(Linear(lhs)))
        return self._parts[key]

    def _line(self, row: Array) -> Calibrated:
        """Return what decides the tests of one linear function."""
        return self._part(row[None])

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
            value = np.full(self._profile.size, self._null)
        matrix, vector = self._hypothesis(value if rhs is None else rhs, lhs)
        if (side := _side(alternative)) and len(vector) > 1:
            raise InputError(f"a one-sided test takes one equation, and this has {len(vector)}")
        test = self._checked_test(matrix, vector)
        if not side:
            return test
        has_own_sides = self._profile.has_shares or self._whole.calibration.has_own_sides
        if has_own_sides and not np.isnan(test.pvalue):
            part = self._part(matrix)
            if (exact := part.calibration.one_sided_pvalue(part.profile, vector, side)) is not None:
                return replace(test, pvalue=exact, alternative=alternative)
        estimate = self._profile.estimate if matrix is None else self._profile.estimates(matrix)
        half = test.pvalue / 2
        pvalue = half if side * (estimate - vector)[0] > 0 else 1 - half
        return replace(
            test, pvalue=pvalue, alternative=alternative, _resolution=test._resolution / 2
        )

    def _hypothesis(self, value: Any, lhs: Any) -> tuple[Array | None, Array]:
        return as_hypothesis(value, lhs, self.names)

    def _checked_test(self, lhs: Array | None, value: Array) -> Test:
        # A joint test of means counts a column without spread as known, and says so.
        is_spared = len(value) > 1 and (self._profile.is_mean or self._profile.is_penalized)
        if is_spared or not self._is_blind(lhs).any():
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
            ``"greater"`` gives a lower bound, and ``"less"`` an upper one.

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
            warnings.warn(self._blind_note(), ElinferWarning, stacklevel=2)
        if side:
            ends[~np.isnan(ends[:, 0]), int(side > 0)] = side * np.inf
            for k in np.flatnonzero(~np.isnan(ends[:, 0]) & self._profile.has_shares):
                part = self._part(selector([chosen[k]], self._profile.size))
                if (bound := part.calibration.bound(part.profile, alpha / 2, side)) is not None:
                    ends[k, int(side < 0)] = bound
        return self._table(ends, [self.names[j] for j in chosen], ["lower", "upper"])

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
        rows = selector(chosen, self._profile.size)
        gaps = [] if np.isnan(ends).any() else self._gaps(rows, alpha)[0].ravel().tolist()
        cuts = [float(ends[0]), *gaps, float(ends[1])]
        return list(zip(cuts[::2], cuts[1::2], strict=True))

    def _gaps(self, rows: Array, alpha: float) -> list[Array]:
        return self._searched(rows, alpha, self._whole.deciding.gaps, Calibrated.gaps)

    def _searched(
        self, rows: Array, alpha: float, together: Callable[..., Any], alone: Callable[..., Array]
    ) -> list[Array]:
        """Search at once for the functions that have a critical value, and singly for the rest."""
        parts, is_joint = map(self._part, rows[:, None]), self._whole.deciding.searches_jointly
        singly = dict(enumerate(parts))
        joint = [k for k, part in singly.items() if is_joint and part.law is not None]
        criticals = np.array([singly.pop(k).threshold(alpha) for k in joint])
        found = dict(zip(joint, together(rows[joint], criticals), strict=True)) if joint else {}
        found |= {k: alone(part, alpha) for k, part in singly.items()}
        return [found[k] for k in range(len(rows))]

    @working("intervals")
    def _own_intervals(self, chosen: list[int], alpha: float) -> Array:
        self._profile.confirm()
        size, known = self._profile.size, self._ends
        wanted = [j for j in chosen if (j, alpha) not in known]
        for span in spans(len(wanted), AT_ONCE):
            ends = self._checked_intervals(selector(wanted[span], size), alpha)
            known.update(((j, alpha), pair) for j, pair in zip(wanted[span], ends, strict=True))
        return np.array([known[j, alpha] for j in chosen]).reshape(-1, 2)

    @cached_property
    def _ends(self) -> dict[tuple[int, float], Array]:
        """The intervals found so far, by parameter and level."""
        return {}

    def _checked_intervals(self, rows: Array, alpha: float) -> Array:
        ends = np.full((len(rows), 2), np.nan)
        shown = np.flatnonzero(~self._is_blind(rows))
        for span in spans(len(shown), AT_ONCE):
            ends[shown[span]] = self._intervals(rows[shown[span]], alpha)
        return ends

    def _intervals(self, rows: Array, alpha: float) -> Array:
        together = self._whole.deciding.intervals
        return np.array(self._searched(rows, alpha, together, Calibrated.interval))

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
        if (
            not (self._profile.is_mean or self._profile.is_penalized)
            and self._is_blind()[chosen].any()
        ):
            raise InputError(f"{self._blind_note()} Leave it out of params")
        part = self._part(None if params is None else selector(chosen, self._profile.size))
        names = [self.names[j] for j in chosen]
        part.threshold(alpha)  # An alpha that the resamples cannot resolve is refused now.
        return Region(alpha=alpha, names=names, _part=part, _n_points=n_points)

    @working("comparisons")
    def compare(
        self, lhs: Any, rhs: Any = None, alpha: float = 0.05, names: Sequence[str] | None = None
    ) -> Comparisons:
        """Test each row of Lθ = rhs on its own, with the family-wise error held at alpha.

        Parameters
        ----------
        lhs : array_like or list of str
            One row, or one linear equation, for each comparison.
        rhs : array_like, optional
            Zeros by default.
        alpha : float
            The family-wise level.
        names : list of str, optional
            A name for each comparison.

        Returns
        -------
        Comparisons
        """
        return comparisons.compare(self, lhs, rhs, alpha, names)

    def pairwise(self, alpha: float = 0.05, params: Any = None, control: Any = None) -> Comparisons:
        """Compare all pairs of parameters, or each with a control, at a family-wise alpha."""
        return comparisons.pairwise(self, alpha, params, control)

    def transform(self, function: Callable[[Any], Any], names: Any = None) -> "Fit":
        """Return a fit for a smooth function of the parameters, such as a ratio.

        Parameters
        ----------
        function : callable
            Takes the parameters, indexable by position or by name, and returns one or more numbers.
        names : str or list of str, optional
            Names for those numbers.

        Returns
        -------
        Fit

        Examples
        --------
        >>> import numpy as np, elinfer
        >>> x = np.random.default_rng(0).exponential([2, 1], size=(300, 2))
        >>> ratio = elinfer.mean(x, calibration="chi2").transform(lambda m: m[0] / m[1])
        >>> ratio.test(2).pvalue > 0.05
        True
        """
        from elinfer.inference.derived.transformed import transformed

        return transformed(self, function, names)

    def overid_test(self, kind: str = "lr") -> Test:
        """Test the over-identifying conditions with ``"lr"``, ``"lm"`` or ``"j"``."""
        if not isinstance(kind, str) or kind.lower() not in ("lr", "lm", "j"):
            raise InputError(f"kind must be 'lr', 'lm' or 'j', got {kind!r}")
        if (misfit := self._misfit(kind.lower())) is None:
            raise InputError(
                "there are as many conditions as parameters, so no over-identifying ones to test"
            )
        test = misfit.test(np.zeros(misfit.profile.size))
        return replace(test, title=f"{kind.upper()} test of the over-identifying conditions")

    def _misfit(self, kind: str) -> Calibrated | None:
        profile = self._profile.overidentification(kind)
        return None if profile is None else self._calibrate(profile)

    def influence(self) -> Influence:
        """Return how far each row, or each cluster, moves the estimate."""
        about = self._description
        return Influence.of(self._profile, self.names, about.labels, about.units)

    def tidy(self, alpha: float = 0.05, params: Any = None) -> Any:
        """Return a data frame of `estimate`, `std_err`, `pvalue`, `lower` and `upper`."""
        return tables.tidy(self, alpha, params)

    def plot_coefficients(
        self, params: Any = None, alpha: float = 0.05, simultaneous: bool = False, ax: Any = None
    ) -> Any:
        """Plot estimates with their intervals, and return the Matplotlib axes.

        An intercept is left out unless `params` names it. If `params` is a regression's factor
        whose levels are numbers, they form the horizontal axis, as in an event study.
        """
        return plots.plot_coefficients(self, params, alpha, simultaneous, ax)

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

    @working("profile")
    def plot_profile(self, param: Any = 0, alpha: float = 0.05, ax: Any = None) -> Any:
        """Plot one parameter's statistic with its interval, and return the Matplotlib axes."""
        return plots.plot_profile(self, param, alpha, ax)

    def _notes(self) -> tuple[str, ...]:
        dropped = self.n_dropped
        said = (
            f"{dropped:,} {'row was' if dropped == 1 else 'rows were'} dropped for missing values."
        )
        blind = [self._blind_note()] if self._is_blind().any() else []
        return (*[said] * bool(dropped), *self._description.notes, *blind)

    def _remarks(self) -> tuple[str, ...]:
        """Return the notes that a summary shows, and that tests need not repeat."""
        return ("The p-values test a ratio of 1.",) if self._null else ()

    def _blind_note(self) -> str:
        names = listed(self.names[j] for j in np.flatnonzero(self._is_blind()))
        return (
            f"The data cannot show the error of {names}: such an estimate rests on one row or "
            "cluster, or on values without spread. Its error, p-value and interval are NaN."
        )

    def _facts(self) -> dict[str, Any]:
        facts = {"rows": f"{self.nobs:,}", **self._description.facts, "divergence": self.divergence}
        if self._profile.options.augment:
            facts["augmentation"] = self._profile.options.augment
        return facts

    @working("summary")
    def summary(self, alpha: float = 0.05) -> Report:
        """Return the estimates, errors, p-values against zero and intervals, ready to print."""
        return tables.summary(self, alpha)

    def report(self) -> Report:
        columns = {"estimate": self._profile.estimate, "std err": self._errors}
        table = Table(self.names, columns)
        return Report(
            self._description.title, self._facts(), [table], self._notes() + self._remarks()
        )

    def to_dict(self) -> dict[str, Any]:
        notes = self._notes() + self._whole.calibration.notes_on(self._whole.profile)
        return super().to_dict() | {"notes": plain_data(notes)}


def _side(alternative: str) -> int:
    if not isinstance(alternative, str) or alternative not in _ALTERNATIVES:
        raise InputError(f"alternative must be one of {listed(_ALTERNATIVES)}, got {alternative!r}")
    return _ALTERNATIVES[alternative]
