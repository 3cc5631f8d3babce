"""Aalen and Johansen's cumulative incidence of one cause, where others may come first."""

from dataclasses import replace
from functools import cached_property
from numbers import Real
from typing import Any, ClassVar, Unpack

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.data.columns import as_column, is_category
from elinfer.display import Report
from elinfer.errors import InputError, listed
from elinfer.models.calls import Keywords
from elinfer.models.survival import cause_hazards
from elinfer.models.survival.curve import Curve
from elinfer.models.survival.fits import SurvivalFit
from elinfer.models.survival.product_limit import Curves, Group, SumsOfSurvival, Trials
from elinfer.models.survival.reading import CAUSE, FollowUp, checked_call, read_columns
from elinfer.models.survival.risk_sets import RiskSets, Steps, reciprocal

_MOST_CAUSES = 100


def _parts(sets: RiskSets, is_own: Array, weights: Array) -> tuple[Steps, Array, Array]:
    """Return the steps of survival from all causes, its value before each, and the own hazard."""
    steps = sets.product_limit(weights)
    hazards = sets.at_events(weights * is_own) * reciprocal(steps.at_risk)
    return steps, np.roll(steps.survival, 1), hazards


def _incidence(sets: RiskSets, is_own: Array, weights: Array) -> Array:
    _, before, hazards = _parts(sets, is_own, weights)
    return sets.running(before * hazards)


class _SumsOfIncidence(SumsOfSurvival):
    """Linear functions of the curves Σ S(t−)·(own events)/(at risk)."""

    is_own: Array

    def value(self, weights: Array, start: Array | None = None) -> Array:
        return _incidence(self.sets, self.is_own, weights) @ self.coefficients

    def projected_gradient(self, weights: Array, value: Array, rows: Array) -> Array:
        sets, (steps, before, hazards) = self.sets, _parts(self.sets, self.is_own, weights)
        # What one unit of hazard at each slot adds. It is zero at an origin, where curves meet.
        worth = sets.running(self.coefficients @ rows.T, True) * before[:, None]
        each = worth * reciprocal(steps.at_risk)[:, None]
        direct = sets.at_own_event(each) * self.is_own[:, None]
        direct -= sets.while_at_risk(each * hazards[:, None])
        return direct + sets.log_gradient(steps, np.roll(worth * hazards[:, None], -1, axis=0))


class _Incidences(Curves):
    def __init__(self, rows: FollowUp, names: list[Any] | None) -> None:
        super().__init__(rows, names, rows.event * rows.sample.matrix[:, CAUSE])
        heights = _incidence(self.sets, self.counted, rows.mass)
        for group in self.groups:
            group.heights = np.minimum(heights[group.slots], 1.0)

    def _functional(self, coefficients: Array, trials: Trials) -> SumsOfSurvival:
        functional = _SumsOfIncidence(self.sets, coefficients, self.rows.strata, trials)
        functional.is_own = self.counted
        return functional

    def _trials(self, group: Group, times: Array) -> Array:
        """Without an event of the cause, a row that had another is a trial too."""
        is_settled = (group.entry == group.entry.min()) * (group.event - group.counted)
        others = group.count_before(group.time, times, of=is_settled)
        is_zero = group.heights[group.step_at(times)] == 0
        return np.where(is_zero, group.followed(times) + others, group.trials(times))


class IncidenceCurve(Curve):
    """The chance of having had an event of one cause by each time, in each group.

    Examples
    --------
    See `incidence`.
    """

    _quantity: ClassVar[str] = "incidence"
    _title: ClassVar[str] = "Aalen–Johansen cumulative incidence"

    #: Notes on how the causes were read.
    _remarks: tuple[str, ...]

    def time_lost(self, horizon: float) -> SurvivalFit:
        """Return the fit of the mean time lost to the cause up to a horizon: the curve's area."""
        return self._area(horizon, "Mean time lost")

    def _ends(self, number: int, times: Array, alpha: float) -> Array:
        curves, group = self._curves, self._curves.groups[number]
        own = curves.sets.at_events(curves.rows.mass * curves.counted)[group.slots]
        steps = np.maximum.accumulate(np.arange(len(own)) * (own > 0))[group.step_at(times)]
        is_closed = curves.is_plain & (steps > 0) & (group.survival[steps] > 0)
        ends, critical = np.empty((len(times), 2)), special.chdtri(1, alpha)
        counts = group.at_risk, group.surviving, own
        ends[is_closed] = cause_hazards.limits(*counts, steps[is_closed], critical)
        for k in np.flatnonzero(~is_closed):
            trials = curves._trials(group, times[[k]]), np.zeros(1)
            fit = curves.probabilities("", [(number, steps[k])], None, trials)
            ends[k] = fit._own_intervals([0], alpha)[0]
        return ends

    @cached_property
    def _notes(self) -> tuple[str, ...]:
        return *self._remarks, *super()._notes

    def _counts(self) -> dict[str, Any]:
        counts, groups = super()._counts(), self._curves.groups
        others = [round(float(each.counts @ (each.event - each.counted))) for each in groups]
        last = {"followed to": counts.pop("followed to")}
        return counts | {"other causes": others} | last

    def summary(self, alpha: float = 0.05) -> Report:
        """Return each group's counts, and its incidence at the quartiles of the rows' times."""
        rows, end = self._curves.rows, min(group.end for group in self._curves.groups)
        times = np.quantile(rows.time, [0.25, 0.5, 0.75], weights=rows.mass, method="inverted_cdf")
        fit = self.at(np.unique(np.minimum(times, end)))
        found = replace(fit, _null=np.nan).summary(alpha)
        return replace(found, title=self._title, tables=[*self.report().tables, *found.tables])


def incidence(
    time: Any,
    cause: Any,
    of: Any = 1,
    groups: Any = None,
    entry: Any = None,
    *,
    censored: Any = 0,
    **options: Unpack[Keywords],
) -> IncidenceCurve:
    """Estimate the chance of an event of one cause by each time, where other causes compete.

    One less Kaplan and Meier's curve overstates that chance, since it counts those who had another
    event as if they could still have this one.

    Parameters
    ----------
    time : array_like
        The time of each row's first event of any cause, or the last at which it was seen without.
    cause : array_like
        The cause of that event, as numbers or labels.
    of : number or label
        The cause whose incidence is wanted.
    groups, entry : array_like, optional
        As in `survival`.
    censored : number or label
        What `cause` holds for a row without an event; None if no row is censored.
    **options
        Those of `mean`.

    Returns
    -------
    IncidenceCurve

    References
    ----------
    Aalen and Johansen, *An empirical transition matrix for non-homogeneous Markov chains based on
    censored observations*.

    Examples
    --------
    >>> import elinfer
    >>> time, cause = [2, 3, 5, 6, 8, 9, 11, 12], [1, 2, 0, 1, 2, 1, 0, 0]
    >>> elinfer.incidence(time, cause, of=1).at(10).params.round(3).to_dict()
    {'incidence': 0.425}
    """
    call = checked_call(options, "incidence")
    if np.ndim(cause) != 1:
        raise InputError("cause must be one column, with a value for each row")
    column = as_column(cause)
    remarks = _check_causes(column, of, censored)
    is_event = ~column.isin([censored]).to_numpy(bool)
    is_own = column.isin([of]).astype(float).mask(column.isna())
    is_own = is_own if hasattr(cause, "iloc") else is_own.to_numpy()
    curves = _Incidences(*read_columns(time, is_event, groups, entry, call, is_own))
    return IncidenceCurve._of(curves, time, _remarks=remarks)


def _check_causes(column: Any, of: Any, censored: Any) -> tuple[str, ...]:
    """A number may be absent from a sample by chance, but an unknown label is a mistake."""
    known = getattr(column.dtype, "categories", column.dropna().unique()).tolist()
    if len(known) > _MOST_CAUSES:
        raise InputError(f"cause may have {_MOST_CAUSES} different values, and has {len(known):,}")
    if np.ndim(of) or np.ndim(censored) or of is None or of == censored:
        raise InputError(f"of must be one cause, other than censored={censored!r}; got {of!r}")
    absent = {k: x for k, x in (("of", of), ("censored", censored)) if x not in (*known, None)}
    for role, value in absent.items():
        if is_category(column) or not isinstance(value, Real):
            raise InputError(f"{role}={value!r} is none of the causes, which are {listed(known)}")
    said = {"of": "No event counts", "censored": "No row is censored"}
    return tuple(
        f"{said[role]}, since none has the cause {value!r}; see {role}=."
        for role, value in absent.items()
    )
