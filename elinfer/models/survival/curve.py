"""Kaplan and Meier's curves, and what can be asked of any curve of censored times."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, ClassVar, Self, Unpack

import numpy as np

from elinfer.arrays import Array
from elinfer.data.sample import check_level
from elinfer.display import Report, Table, plain_data
from elinfer.errors import InputError
from elinfer.inference.fit import Fit
from elinfer.inference.results import Frozen
from elinfer.models.calls import Keywords
from elinfer.models.quantiles.unconditional import as_probs
from elinfer.models.survival import drawing
from elinfer.models.survival.band import SurvivalBand, band_of
from elinfer.models.survival.fits import SurvivalFit, SurvivalQuantileFit, described
from elinfer.models.survival.product_limit import Curves
from elinfer.models.survival.quantiles import Quantile, QuantilesProfile
from elinfer.models.survival.reading import checked_call, read_columns

#: Without survival's closed form each time needs its own search, so a whole curve gets this many.
_MOST_SEARCHED = 100


class Curve(Frozen, ABC):
    """A chance that changes at the times of events, in each group."""

    _fields = ("groups", "nobs", "n_events", "n_dropped")

    _quantity: ClassVar[str]
    _title: ClassVar[str]

    _curves: Curves
    _time_name: Any = "time"

    @classmethod
    def _of(cls, curves: Curves, time: Any, **own: Any) -> Self:
        if not curves.is_plain:  # A design or a calibration that cannot be used is refused now.
            curves.probabilities("", [(0, len(curves.groups[0].times) // 2)], None)
        return cls(_curves=curves, _time_name=getattr(time, "name", None) or "time", **own)

    @property
    def groups(self) -> list[Any] | None:
        """The groups' labels, or None if there is one curve."""
        return self._curves.names and list(self._curves.names)

    @property
    def nobs(self) -> int:
        """The number of rows used, counted with their frequencies."""
        return round(self._curves.rows.counts.sum())

    @property
    def n_events(self) -> int:
        """The number of events among them."""
        return round(float(self._curves.rows.counts @ self._curves.counted))

    @property
    def n_dropped(self) -> int:
        """The number of rows that ``missing="drop"`` removed."""
        return self._curves.rows.sample.n_dropped

    def at(self, time: Any) -> SurvivalFit:
        """Return the fit of the curve at a time, or at each of several.

        A time beyond a group's follow-up is refused, unless its survival has reached zero.
        """
        curves, times = self._curves, self._checked(time)
        for each in (times.min(), times.max()):
            curves.check_followed(each, "the time")
        places = [(k, step) for k, own in enumerate(curves.groups) for step in own.step_at(times)]
        suffixes, names = [""], curves.names or [self._quantity]
        title = f"{self._quantity.title()} at {times[0]:g}"
        if np.ndim(time):
            title, suffixes = self._quantity.title(), [f" at {each:g}" for each in times]
            names = [f"{name}{suffix}" for name in names for suffix in suffixes]
        fit = curves.probabilities(title, places, names, curves.trials(times))
        return self._as(fit, _suffixes=suffixes)

    def _area(self, horizon: float, title: str) -> SurvivalFit:
        if not (end := float(self._curves.rows.on_clock(horizon, "horizon", 1)[0])) > 0:
            raise InputError(f"the horizon must be positive, got {end:g}")
        self._curves.check_followed(end, "the horizon")
        names = self._curves.names or ["mean"]
        return self._as(self._curves.areas(f"{title} to {end:g}", end, names))

    def _as(self, fit: Fit, **own: Any) -> SurvivalFit:
        facts = {"events": f"{self.n_events:,}"}
        description = described(fit, self._curves.rows, facts, self._notes)
        return SurvivalFit(fit._profile, description, _curves=self._curves, **own)

    def _checked(self, times: Any) -> Array:
        if ((values := self._curves.rows.on_clock(times, "the times")) < 0).any() or not len(
            values
        ):
            raise InputError(f"the times must be one or more, and not negative, got {times!r}")
        return values

    def table(self, times: Any = None, alpha: float = 0.05) -> Any:
        """Return the curves with pointwise intervals, as a data frame.

        Parameters
        ----------
        times : array_like, optional
            By default each group's event times. For an incidence, and with clusters, a design,
            another divergence or another calibration, each time needs a search, and 100 are spread
            over the events.
        alpha : float
            One minus the confidence level.

        Returns
        -------
        data frame
            `group` (if there are groups), `time`, `at_risk`, `events` since the row before,
            `survival` or `incidence`, `lower` and `upper`. The last three are NaN past the
            follow-up.
        """
        import pandas as pd

        alpha, given = (
            check_level(alpha),
            None if times is None else np.unique(self._checked(times)),
        )
        parts, heads = [], (self._quantity, "lower", "upper")
        for number, group in enumerate(self._curves.groups):
            own = self._shown_times(number) if given is None else given
            events = np.diff(group.count_before(group.time, own, "right", group.counted), prepend=0)
            values = np.column_stack(
                [group.heights[group.step_at(own)], self._ends(number, own, alpha)]
            )
            values[(own > group.end) & (group.survival[-1] > 0)] = np.nan
            names = self._curves.names
            columns: dict[str, Any] = {} if names is None else {"group": [names[number]] * len(own)}
            columns |= {"time": own, "at_risk": np.rint(group.number_at_risk(own)).astype(int)}
            columns["events"] = np.rint(events).astype(int)
            parts.append(columns | dict(zip(heads, values.T, strict=True)))
        frames = [pd.DataFrame(part) for part in parts if len(part["time"])]
        if len(frames) > 1:
            return pd.concat(frames, ignore_index=True)
        return frames[0] if frames else pd.DataFrame(parts[0])

    def _shown_times(self, number: int) -> Array:
        group = self._curves.groups[number]
        times = np.unique(group.time[group.counted > 0])
        if len(times) <= _MOST_SEARCHED:
            return times
        return times[np.linspace(0, len(times) - 1, _MOST_SEARCHED).round().astype(int)]

    @abstractmethod
    def _ends(self, number: int, times: Array, alpha: float) -> Array:
        """Return one group's pointwise intervals."""

    def plot(
        self,
        alpha: float | None = 0.05,
        *,
        marks: bool = True,
        at_risk: bool = True,
        ax: Any = None,
    ) -> Any:
        """Draw the curves, and return the Matplotlib axes.

        Parameters
        ----------
        alpha : float or None
            One minus the level of the pointwise intervals; None leaves them out.
        marks : bool
            Mark the censored times.
        at_risk : bool
            Write the numbers at risk under the axis.
        ax : axes, optional
            Where to draw.

        Returns
        -------
        axes
        """
        shades, label = None, ""
        if alpha is not None:
            level, shades = check_level(alpha), []
            for number, group in enumerate(self._curves.groups):
                times = self._shown_times(number)
                shades.append((np.append(times, group.end), self._ends(number, times, level)))
            label = f", with {100 * (1 - level):g}% pointwise intervals"
        names = self._time_name, self._quantity + label
        return drawing.draw(self._curves, shades, names, marks, at_risk, ax)

    @cached_property
    def _notes(self) -> tuple[str, ...]:
        curves, notes = self._curves, []
        for number, group in enumerate(curves.groups):
            if not group.counted.any():
                notes.append(f"There are no events in {curves.label(number)}.")
            elif (
                group.survival[-1] == 0
                and (zero := group.times[group.survival.argmin()]) < group.end
            ):
                notes.append(
                    f"Survival in {curves.label(number)} falls to zero at {zero:g}, before others "
                    "enter. Start later, by raising the earliest entries and leaving out the rows "
                    "that end before then."
                )
        if (first := max(group.entry.min() for group in curves.groups)) > 0:
            notes.append(
                f"A curve is conditional on surviving to its first entry, at the latest {first:g}."
            )
        return tuple(notes)

    def _counts(self) -> dict[str, Any]:
        groups = self._curves.groups
        return {
            "rows": [round(each.counts.sum()) for each in groups],
            "events": [round(float(each.counts @ each.counted)) for each in groups],
            "followed to": [each.end for each in groups],
        }

    def report(self) -> Report:
        table = Table(self._curves.names or ["all"], self._counts())
        dropped = [f"{self.n_dropped:,} rows were dropped for missing values."] * bool(
            self.n_dropped
        )
        notes = [*dropped, *self._curves.rows.sample.notes, *self._notes]
        return Report(self._title, {}, [table], notes)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"notes": plain_data(self.report().notes)}


class SurvivalCurve(Curve):
    """Kaplan and Meier's estimate of the chance of no event by each time, in each group.

    Examples
    --------
    See `survival`.
    """

    _quantity: ClassVar[str] = "survival"
    _title: ClassVar[str] = "Kaplan–Meier survival"

    def restricted_mean(self, horizon: float) -> SurvivalFit:
        """Return the fit of the mean time without an event, up to a horizon within follow-up."""
        return self._area(horizon, "Restricted mean")

    def quantile(self, prob: Any = 0.5) -> SurvivalFit:
        """Return the fit of the first time by which a share, or each of several, has had the event.

        If a curve never falls so far, the estimate is infinite. So is an end of its interval.
        """
        curves, probs = self._curves, as_probs(prob)
        quantiles = [Quantile(curves, k, each) for k in range(len(curves.groups)) for each in probs]
        title = "Median survival" if probs[0] == 0.5 else f"Survival quantile at {probs[0]:g}"
        suffixes, names = [""], curves.names or ["median" if probs[0] == 0.5 else "quantile"]
        if np.ndim(prob):
            title, suffixes = "Survival quantiles", [f" at {each:g}" for each in probs]
            names = [f"{name}{end}" for name in curves.names or ["quantile"] for end in suffixes]
        fit = curves.probabilities(title, [(q.number, q.anchor) for q in quantiles], names)
        notes = [
            f"The curve of {curves.label(q.number)} never falls to {q.level:g}, so the estimate "
            f"is infinite: it lies past the follow-up, which ends at {q.group.end:g}."
            for q in quantiles
            if q.estimate == np.inf
        ]
        description = described(fit, curves.rows, notes=[*self._notes, *notes])
        profile = QuantilesProfile.of(quantiles, fit._profile)
        return SurvivalQuantileFit(profile, description, _curves=curves, _suffixes=suffixes)

    def _shown_times(self, number: int) -> Array:
        is_plain, group = self._curves.is_plain, self._curves.groups[number]
        return group.times[1:] if is_plain else super()._shown_times(number)

    def _ends(self, number: int, times: Array, alpha: float) -> Array:
        curves, group = self._curves, self._curves.groups[number]
        ends = (
            group.intervals(times, alpha) if curves.is_closed else np.full((len(times), 2), np.nan)
        )
        if not curves.is_plain:
            steps = group.step_at(times)
            for step in np.unique(steps[(steps > 0) & (group.survival[steps] > 0)]):
                fit = curves.probabilities("", [(number, step)], None)
                ends[steps == step] = fit._own_intervals([0], alpha)[0]
        return ends

    def band(self, alpha: float = 0.05, start: Any = None, end: Any = None) -> SurvivalBand:
        """Return a band that holds a group's whole curve with chance 1 − alpha.

        Parameters
        ----------
        alpha : float
            One minus the confidence level, for each group.
        start, end : float, optional
            The times to cover; by default from the first event to the last. A shorter stretch
            has a narrower band.

        Returns
        -------
        SurvivalBand
        """
        return band_of(self._curves, check_level(alpha), start, end, self._time_name)

    def summary(self, alpha: float = 0.05) -> Report:
        """Return each group's counts, and its median with an interval, ready to print."""
        median, level = self.quantile(), f"{100 * (1 - check_level(alpha)):g}%"
        ends = median._own_intervals(median._chosen(None), alpha)
        columns = self._counts() | {"median": np.asarray(median.params)}
        columns |= {f"lower {level}": ends[:, 0], f"upper {level}": ends[:, 1]}
        facts = median._facts() | {"calibration": median.calibration}
        table = Table(self._curves.names or ["all"], columns)
        return Report(self._title, facts, [table], median._notes())


def survival(
    time: Any, event: Any, groups: Any = None, entry: Any = None, **options: Unpack[Keywords]
) -> SurvivalCurve:
    """Estimate survival curves from right-censored times.

    Parameters
    ----------
    time : array_like
        The time of each row's event, or the last at which it was seen without one.
    event : array_like
        1, True or yes for an event, and 0, False or no for a censored time.
    groups : array_like, optional
        Each row's group, of at most 100.
    entry : array_like, optional
        The time after which each row was at risk, if it came under observation late.
    **options
        Those of `mean`.

    Returns
    -------
    SurvivalCurve

    References
    ----------
    Thomas and Grunkemeier, *Confidence interval estimation of survival probabilities for censored
    data*.

    Examples
    --------
    >>> import elinfer
    >>> from statsmodels.datasets import heart
    >>> data = heart.load_pandas().data
    >>> elinfer.survival(data["survival"], data["censors"]).at(365).conf_int().round(2)
              lower  upper
    survival   0.32   0.55
    """
    rows, names = read_columns(time, event, groups, entry, checked_call(options, "survival"))
    return SurvivalCurve._of(Curves(rows, names), time)
