"""The groups' curves, and fits of survival probabilities and areas under them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

from elinfer.arrays import Array
from elinfer.errors import InputError
from elinfer.inference.fit import Fit
from elinfer.inference.functional.base import Functional
from elinfer.inference.proportions.exact import Count
from elinfer.models.statistics.fitting import fit_functional
from elinfer.models.survival import hazards
from elinfer.models.survival.reading import FollowUp
from elinfer.models.survival.risk_sets import RiskSets
from elinfer.program.divergences import EL
from elinfer.resources import require_memory
from elinfer.sampling.terms import GroupTerms, Terms

Trials = tuple[Array, Array] | None


class SumsOfSurvival(Functional):
    """Linear functions of the curves, with one row of coefficients for each slot."""

    def __init__(
        self, sets: RiskSets, coefficients: Array, groups: Array, trials: Trials = None
    ) -> None:
        self.sets, self.coefficients, self._trials = sets, coefficients, trials
        self.groups, self.samples = groups, groups if groups.any() else None
        self.bounds = (0.0, coefficients.sum(axis=0))

    def value(self, weights: Array, start: Array | None = None) -> Array:
        return self.sets.product_limit(weights).survival @ self.coefficients

    def gradient(self, weights: Array, value: Array) -> Array:
        return self.projected_gradient(weights, value, np.eye(len(value)))

    def projected_gradient(self, weights: Array, value: Array, rows: Array) -> Array:
        steps = self.sets.product_limit(weights)
        return self.sets.log_gradient(steps, steps.survival[:, None] * (self.coefficients @ rows.T))

    def terms(self, influence: Array, mass: Array, value: Array) -> Terms:
        is_member = self.sets.strata[self.coefficients.argmax(axis=0), None] == self.groups
        return GroupTerms(influence, mass, mass.sum(), is_member / (is_member @ mass)[:, None])

    def trials(self, mass: Array) -> Trials:
        return self._trials


class Group:
    """One curve. Its step 0 is the origin, and step k starts at the k-th event time."""

    def __init__(self, curves: "Curves", number: int) -> None:
        rows, self.slots = curves.rows, curves.sets.slots_of(number)
        self.times = np.maximum(curves.sets.times[self.slots], 0.0)
        self.at_risk, self.surviving, self.survival = (each[self.slots] for each in curves.steps)
        #: The curve that is shown.
        self.heights = self.survival
        own = np.flatnonzero((rows.strata == number) & (rows.mass > 0))
        own = own[np.argsort(rows.time[own])]
        self.time, self.event, self.entry = rows.time[own], rows.event[own], rows.entry[own]
        self.counts, self.end = rows.counts[own], float(self.time.max())
        self.counted = curves.counted[own]

    def step_at(self, times: Any) -> Array:
        return np.searchsorted(self.times, times, "right") - 1

    def count_before(self, clock: Array, times: Any, side: Any = "left", of: Any = 1.0) -> Array:
        """Count the people whose `clock` is below each of some times or, on the right, at it."""
        order = np.argsort(clock, kind="stable")  # It is quick on rows that are in order.
        totals = np.append(0.0, np.cumsum((self.counts * of)[order]))
        return totals[np.searchsorted(clock[order], times, side)]

    def number_at_risk(self, times: Any) -> Array:
        entered = self.count_before(self.entry, np.maximum(times, np.nextafter(0, 1)))
        return entered - self.count_before(self.time, times)

    def followed(self, times: Array) -> Array:
        """Count those who were seen from the first entry up to each of some times."""
        is_early = self.entry == self.entry.min()
        return self.counts @ is_early - self.count_before(self.time, times, of=is_early)

    def trials(self, times: Array) -> Array:
        """Return how many uncensored rows a survival of 1 or 0 at each of some times is worth.

        At 1, they are those who were followed. At 0, they are as many as would have left the last
        risk set without any censoring.
        """
        last = int(self.survival.argmin())
        emptied = np.floor(self.at_risk[last] / self.survival[max(last - 1, 0)] * (1 + 1e-9))
        return np.where(self.survival[self.step_at(times)] == 0, emptied, self.followed(times))

    def statistic(self, step: int, value: float) -> float:
        """Return the closed-form statistic for survival on a step after the origin."""
        if not 0 < value < 1:
            return 0.0 if value == self.survival[step] else np.inf
        return hazards.statistic(self.at_risk[1 : step + 1], self.surviving[1 : step + 1], value)

    def limits(self, critical: float) -> Array:
        """Return the closed-form limits of each step after the origin."""
        if len(self.times) == 1:
            return np.empty((0, 2))
        own = self.at_risk[1:], self.surviving[1:]
        return np.column_stack([hazards.limits(*own, critical, side) for side in (-1.0, 1.0)])

    def intervals(self, times: Array, alpha: float) -> Array:
        """Return closed-form limits or, where the curve is at 1 or 0, those of a proportion."""
        ends = np.vstack([np.ones(2), self.limits(float(special.chdtri(1, alpha)))])
        ends = ends[steps := self.step_at(times)]
        if len(edges := np.flatnonzero((steps == 0) | (self.survival[steps] == 0))):
            for row, count in zip(edges, self.trials(times[edges]), strict=True):
                lower = Count(round(count), round(count)).lower_end(alpha)
                ends[row] = (0.0, 1 - lower) if steps[row] else (lower, 1.0)
        return ends


class Curves:
    """Everything that the results of one call of `survival` share."""

    def __init__(
        self, rows: FollowUp, names: list[Any] | None, counted: Array | None = None
    ) -> None:
        self.rows, self.names, self.sets = rows, names, rows.risk_sets()
        #: The events that the curves are about: all, unless other causes compete.
        self.counted = rows.event if counted is None else counted
        self.steps = self.sets.product_limit(rows.mass)
        self.groups = [Group(self, k) for k in range(rows.strata.max() + 1)]
        call = rows.call
        is_independent = all(each is None for each in (call.clusters, call.blocks, call.design))
        #: Whether survival probabilities have Thomas and Grunkemeier's closed form.
        self.is_closed = is_independent and call.options.divergence == EL
        #: Whether they also have the χ² law, as they do by default.
        self.is_plain = self.is_closed and call.options.calibration_name in ("auto", "chi2")

    def label(self, number: int) -> str:
        return "the sample" if self.names is None else f"group {self.names[number]!r}"

    def check_followed(self, time: float, role: str) -> None:
        if time < 0:
            raise InputError(f"{role} must not be negative, got {time:g}")
        for number, group in enumerate(self.groups):
            if time > group.end and group.survival[-1] > 0:
                raise InputError(
                    f"{role} {time:g} is past the follow-up of {self.label(number)}, which ends at "
                    f"{group.end:g} with a survival of {group.survival[-1]:.3g}. The curve is "
                    "unknown from there on"
                )

    def trials(self, times: Array) -> Trials:
        """Return those of each group at each time, and the groups' numbers."""
        counts = np.concatenate([self._trials(group, times) for group in self.groups])
        return counts, np.repeat(np.arange(len(self.groups)), len(times))

    def _trials(self, group: Group, times: Array) -> Array:
        return group.trials(times)

    def _functional(self, coefficients: Array, trials: Trials) -> SumsOfSurvival:
        return SumsOfSurvival(self.sets, coefficients, self.rows.strata, trials)

    def probabilities(
        self, title: str, places: Sequence[tuple[int, Any]], names: Any, trials: Trials = None
    ) -> Fit:
        """Fit survival on some steps, each given by its group's number and its own."""
        coefficients = self._zeros(len(places))
        for column, (number, step) in enumerate(places):
            coefficients[self.groups[number].slots.start + step, column] = 1.0
        return self._fit(title, coefficients, names, self.is_closed, trials)

    def areas(self, title: str, horizon: float, names: Any) -> Fit:
        coefficients = self._zeros(len(self.groups))
        for column, group in enumerate(self.groups):
            coefficients[group.slots, column] = np.diff(
                group.times.clip(max=horizon), append=horizon
            )
        # An area is at its bound if nobody has had the event just before the horizon.
        trials = self.trials(np.array([np.nextafter(horizon, 0)]))
        return self._fit(title, coefficients, names, False, trials)

    def _zeros(self, count: int) -> Array:
        require_memory(len(self.rows.time), count, "the curves' influence values", copies=6)
        return np.zeros((len(self.sets.times), count))

    def _fit(
        self, title: str, coefficients: Array, names: Any, is_parametric: bool, trials: Trials
    ) -> Fit:
        rows, call, functional = self.rows, self.rows.call, self._functional(coefficients, trials)
        functional.is_parametric = is_parametric
        return fit_functional(title, functional, rows.sample, call, names)
